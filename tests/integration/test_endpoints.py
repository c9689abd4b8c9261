"""Only the user who starts the services can reach them and the run's fault endpoint."""

import sys
import tempfile
from pathlib import Path

import pytest

import bitspeak
from bitspeak_core.errors import BadInput
from bitspeak_core.rpc.addresses import Address, TlsCredentials
from bitspeak_core.rpc.client import is_reachable
from orchestrator.processes import endpoints
from tests.helpers.commands import (
    QUICK_SETTINGS,
    read_run_record,
    send_http_request,
    start_process,
    start_service,
    wait_until,
)

TRAIN_WITHOUT_SOCKETS = f"""
import sys, bitspeak
from orchestrator.processes import endpoints
endpoints.HAS_UNIX_SOCKETS = False
bitspeak.train(settings={QUICK_SETTINGS | {"ticks": 10**5}}, pace=10, out=sys.argv[1])
"""


@pytest.fixture
def long_tmpdir(tmp_path, monkeypatch):
    directory = tmp_path / ("x" * 96)
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def test_endpoints_long_tmpdir_uses_private_socket_directory(long_tmpdir):
    private_endpoints = endpoints.PrivateEndpoints()
    mode = private_endpoints.directory.stat().st_mode
    private_endpoints.directory.rmdir()
    assert mode & 0o077 == 0
    assert Address.parse(str(private_endpoints.get_address("observer"))).is_socket
    assert list(long_tmpdir.iterdir()) == []


def test_services_no_short_directory_uses_tls_with_plaintext_agent(long_tmpdir, monkeypatch, train):
    monkeypatch.setattr(endpoints, "SHORT_TEMPORARY_DIRECTORY", str(long_tmpdir / "missing"))
    with (
        start_service("serve", "explorer", "--listen=127.0.0.1:0") as explorer,
        bitspeak.Services(explorer=explorer.address) as services,
    ):
        assert train({"ticks": 5}, services=services)["tick"] == 5
        assert not is_reachable(services.wait_for_addresses(60)["env"], None, 30)
    assert list(long_tmpdir.iterdir()) == []


def test_services_no_sockets_and_plaintext_server_on_socket_raises(monkeypatch, addresses):
    monkeypatch.setattr(endpoints, "HAS_UNIX_SOCKETS", False)
    with pytest.raises(BadInput, match="no certificates for a port"):
        bitspeak.Services(env_server=addresses["env"]).__enter__()


def test_train_no_unix_sockets_requires_certificates_on_every_port(tmp_path):
    with start_process("-c", TRAIN_WITHOUT_SOCKETS, tmp_path, program=[sys.executable]):
        wait_until(lambda: read_run_record(tmp_path).get("tick"))
        run_record = read_run_record(tmp_path)
        directory = Path(run_record["control_tls"])
        assert directory.stat().st_mode & 0o077 == 0
        services = [service["address"] for service in run_record["services"].values()]
        for address in map(Address.parse, [run_record["control"], *services]):
            assert address.host_or_path == "127.0.0.1"
            assert is_reachable(address, TlsCredentials.load(directory), 30)
            assert not is_reachable(address, None, 30)
        assert bitspeak.fault(tmp_path, "mask:0")["faults"] == ["mask:0"]
        assert send_http_request(bitspeak.watch(tmp_path)["url"])[1].count(b'"running"') == 4
    wait_until(lambda: not directory.exists())
