"""The assignment of services to CPU cores."""

import os
import sys

import pytest

from orchestrator.processes.cores import claim_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CPU affinity requires Linux")

# Core IDs that neither a real run nor another test process would claim.
FIRST_CORE = 10**6 + 2 * os.getpid()
SECOND_CORE = FIRST_CORE + 1


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {FIRST_CORE, SECOND_CORE})


def test_claim_cores_gives_each_env_server_a_separate_core_until_released(two_cores):
    with claim_cores() as first, claim_cores() as second, claim_cores() as third:
        assert first == {"env": FIRST_CORE, "observer": SECOND_CORE, "explorer": SECOND_CORE}
        assert second == {"env": SECOND_CORE, "observer": FIRST_CORE, "explorer": FIRST_CORE}
        assert third == {}
    with claim_cores() as after_release:
        assert after_release == first


def test_claim_cores_one_core_pins_all_services_together(two_cores):
    with claim_cores(one_core=True) as first, claim_cores(one_core=True) as second:
        assert set(first.values()) == {FIRST_CORE}
        assert set(second.values()) == {SECOND_CORE}


@pytest.mark.parametrize("available_cores", [{0}, {0, 1, 2}])
def test_claim_cores_other_core_counts_pins_nothing(monkeypatch, available_cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: available_cores)
    with claim_cores() as assignment:
        assert assignment == {}
