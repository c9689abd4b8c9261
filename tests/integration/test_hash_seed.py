"""A run does not depend on the caller's PYTHONHASHSEED."""

import os
import sys

import bitspeak
from tests.helpers.commands import (
    BITSPEAK_EXECUTABLE,
    QUICK_SETTINGS,
    ROOT,
    assert_same_run,
    read_log,
    start_service,
)

ENV = f"{ROOT / 'tests' / 'fixtures' / 'set_order.py'}:SetOrderEnv"
SETTINGS = QUICK_SETTINGS | {"env": ENV, "ticks": 20}
SERVE_SCRIPT = "import sys, bitspeak; bitspeak.serve('env', sys.argv[1], allow=sys.argv[2:])"


def test_train_any_hash_seed_and_server_launch_gives_same_run(
    train, addresses, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    agent_addresses = {role: addresses[role] for role in ("observer", "explorer")}
    expected_run = train(SETTINGS, services=None, **agent_addresses)["run"]

    address_prefix = addresses["env"] + "-hash"
    commands = [
        [BITSPEAK_EXECUTABLE, "serve", "env", f"--listen={address_prefix}1", f"--allow={ENV}"],
        [sys.executable, "-c", SERVE_SCRIPT, f"{address_prefix}2", ENV],
    ]
    for hash_seed, command in enumerate(commands, start=2):
        variables = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        with start_service(program=command, env=variables) as server:
            result = train(SETTINGS, services=None, env_server=server.address, **agent_addresses)
        assert_same_run(expected_run, result["run"])

    monkeypatch.delenv("PYTHONHASHSEED")
    bitspeak.sweep(seeds=1, settings=SETTINGS, workers=1, out=tmp_path, progress=False)
    (sweep_run,) = (tmp_path / "runs").iterdir()
    assert read_log(sweep_run).to_json() == read_log(expected_run).to_json()
