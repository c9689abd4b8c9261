"""Handshakes, malformed requests, addresses and TLS, on real sockets."""

import threading
from contextlib import ExitStack, closing, suppress

import grpc
import pytest

import bitspeak
from bitspeak_core.errors import BadInput, BitspeakError, ServiceLostError
from bitspeak_core.rpc.addresses import MAX_GRPC_MESSAGE_BYTES, Address, TlsCredentials
from bitspeak_core.rpc.agent_connection import AgentConnection
from bitspeak_core.rpc.client import is_reachable
from bitspeak_core.rpc.server import MAX_STREAMS, ServerOptions, run_server
from protos import agents_pb2 as pb
from tests.helpers.commands import run_command, wait_until
from tests.helpers.recording_proxy import RecordingProxy


def make_hello(**overrides):
    terms = {"version": 1, "role": pb.ROLE_EXPLORER, "bits": 8, "actions": 5}
    return pb.Hello(terms=pb.Terms(**terms | overrides))


def connect_explorer(address, timeout=30):
    return closing(AgentConnection("explorer", Address.parse(address), None, timeout))


def is_serving(address):
    with connect_explorer(address) as connection:
        connection.perform_handshake(make_hello())
        return len(connection.send_and_receive(pb.ExplorerFrame(act=b"ab")).act) == 8


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"version": 2}, "wrong version"),
        ({"role": pb.ROLE_OBSERVER}, "wrong role"),
        ({"bits": 257}, "terms.bits must be from"),
        ({"actions": 0}, "terms.actions must be from"),
    ],
)
def test_handshake_invalid_terms_error_names_the_field(addresses, overrides, message):
    with (
        connect_explorer(addresses["explorer"]) as connection,
        pytest.raises(BadInput, match=message),
    ):
        connection.perform_handshake(make_hello(**overrides))


def test_handshake_wrong_service_error_names_its_role(addresses):
    with (
        connect_explorer(addresses["observer"]) as connection,
        pytest.raises(BadInput, match="is an Observer"),
    ):
        connection.perform_handshake(make_hello())


def test_handshake_mismatched_reply_is_rejected(addresses):
    proxy = RecordingProxy("explorer", addresses["explorer"])
    proxy.transform_reply = lambda _: pb.ExplorerReply(
        terms=make_hello(bits=4).terms
    ).SerializeToString()
    with (
        proxy,
        connect_explorer(proxy.address) as connection,
        pytest.raises(BadInput, match=r"shape \(bits\)"),
    ):
        connection.perform_handshake(make_hello())


def test_handshake_without_reply_times_out(addresses):
    proxy = RecordingProxy("explorer", addresses["explorer"])
    timed_out = threading.Event()

    def delay_reply(reply):
        timed_out.wait(90)
        return reply

    proxy.transform_reply = delay_reply
    with proxy, connect_explorer(proxy.address, timeout=0.5) as connection:
        with pytest.raises(ServiceLostError, match="no answer"):
            connection.perform_handshake(make_hello())
        timed_out.set()


@pytest.mark.parametrize(
    ("make_request", "status"),
    [
        (lambda: b"\xff\xff\xff", "INTERNAL"),
        (lambda: bytes(MAX_GRPC_MESSAGE_BYTES + 1), "RESOURCE_EXHAUSTED"),
        (
            lambda: pb.ExplorerFrame(learn=pb.Lesson(messages=b"a")).SerializeToString(),
            "INVALID_ARGUMENT",
        ),
        (
            lambda: pb.ExplorerFrame(
                restore={"chunk": {"data": b"?", "last": True}}
            ).SerializeToString(),
            "INVALID_ARGUMENT",
        ),
    ],
    ids=["garbage", "oversized", "short", "state"],
)
def test_server_malformed_request_ends_only_its_stream(addresses, make_request, status):
    requests = [pb.ExplorerFrame(hello=make_hello()).SerializeToString(), make_request()]
    with grpc.insecure_channel(addresses["explorer"]) as channel:
        call = channel.stream_stream("/bitspeak.v1.Explorer/Listen")(iter(requests), timeout=60)
        with pytest.raises(grpc.RpcError) as error:
            list(call)
    assert error.value.code().name == status
    assert is_serving(addresses["explorer"])


def test_server_streams_above_limit_are_rejected_as_busy(addresses):
    with ExitStack() as stack, pytest.raises(BitspeakError, match="busy"):
        for _ in range(MAX_STREAMS + 1):
            stack.enter_context(connect_explorer(addresses["explorer"])).perform_handshake(
                make_hello()
            )

    def has_free_stream():
        with suppress(BitspeakError):  # the server frees the streams some time after they close
            return is_serving(addresses["explorer"])

    assert wait_until(has_free_stream)


def test_run_server_address_in_use_is_rejected(addresses):
    with run_server(
        ServerOptions(Address("127.0.0.1", 0)), "test", lambda _: None
    ) as bound_address:
        for address in (bound_address, Address.parse(addresses["observer"])):
            with pytest.raises(BadInput, match="cannot listen"):
                run_server(ServerOptions(address), "test", lambda _: None).__enter__()


def test_serve_non_loopback_address_requires_tls():
    assert "mutual TLS" in run_command("serve", "observer", "--listen=0.0.0.0:0", status=2).stderr


def test_tls_accepts_only_clients_of_same_certificate_authority(tmp_path):
    trusted = TlsCredentials.load(bitspeak.certs(tmp_path / "a")["folder"])
    untrusted = TlsCredentials.load(bitspeak.certs(tmp_path / "b")["folder"])
    assert (tmp_path / "a" / "key.pem").stat().st_mode & 0o077 == 0
    wrong_certificate = TlsCredentials(
        tmp_path, trusted.ca_certificate, untrusted.certificate, untrusted.key
    )
    no_certificate = TlsCredentials(tmp_path, trusted.ca_certificate, None, None)
    options = ServerOptions(Address("127.0.0.1", 0), trusted)
    with run_server(options, "test", lambda _: None) as address:
        assert is_reachable(address, trusted, timeout=10)
        assert not is_reachable(address, None, timeout=10)
        assert not is_reachable(address, wrong_certificate, timeout=10)
        assert not is_reachable(address, no_certificate, timeout=10)
