"""Third-party agents, users' networks and environments, and the permission to run them."""

import sys

import numpy as np
import pytest

import bitspeak
from bitspeak_core.errors import BadInput
from protos import agents_pb2 as pb
from tests.conftest import CUSTOM_NETWORKS_FILE
from tests.helpers.commands import (
    QUICK_SETTINGS,
    ROOT,
    assert_same_run,
    format_set_options,
    run_command,
    run_json_command,
    start_service,
)
from tests.helpers.recording_proxy import RecordingProxy

REPLY_CLASSES = {"observer": pb.ObserverReply, "explorer": pb.ExplorerReply}


@pytest.mark.parametrize("role", ["observer", "explorer"])
def test_check_builtin_agent_passes(addresses, role):
    assert run_json_command("check", role, addresses[role])["passed"]


def negate_gradient(reply):
    reply.feedback.gradient = (-np.frombuffer(reply.feedback.gradient, "<f4")).tobytes()


def double_td_errors(reply):
    reply.td_errors = (2 * np.frombuffer(reply.td_errors, "<f4")).tobytes()


def set_padding_bit(reply):
    reply.act = bytes(byte | 1 for byte in reply.act)


def replace_state_with_pickle(reply):
    reply.save.data = b"\x80\x04N."


@pytest.mark.parametrize(
    ("role", "corrupt_reply", "failed_rules"),
    [
        ("explorer", negate_gradient, ["feedback", "follows"]),
        ("explorer", double_td_errors, ["td_errors"]),
        ("explorer", replace_state_with_pickle, ["saves"]),
        ("observer", set_padding_bit, ["shapes"]),
    ],
)
def test_check_corrupted_replies_names_failed_rules(addresses, role, corrupt_reply, failed_rules):
    def transform_reply(raw_reply):
        reply = REPLY_CLASSES[role].FromString(raw_reply)
        corrupt_reply(reply)
        return reply.SerializeToString()

    with RecordingProxy(role, addresses[role]) as proxy:
        proxy.transform_reply = transform_reply
        output = run_command("check", role, proxy.address, status=1).stdout
    for rule in failed_rules:
        assert f"FAILED  {rule}:" in output
    assert "ok      handshake:" in output


def test_numpy_explorer_example_passes_check_and_learns_with_dqn(train, addresses):
    example = ROOT / "examples" / "numpy_explorer.py"
    with start_service(example, "127.0.0.1:0", program=[sys.executable]) as explorer:
        report = bitspeak.check("explorer", explorer.address)
        assert [rule for rule in report["rules"] if not rule["passed"]] == []

        options = {
            "services": None,
            "env_server": addresses["env"],
            "observer": addresses["observer"],
            "explorer": explorer.address,
        }
        assert train(base={"ticks": 400}, **options)["teams"]["agent"]["return_mean"] > -8

        with pytest.raises(BadInput, match=r"lacks ABILITY_POLICY_LESSONS.*learning\.method=dqn"):
            train(env="CartPole-v1", **options)
        assert train({"learning.method": "dqn"}, env="CartPole-v1", **options)["updates"] == 59


def test_train_custom_networks_learns_deterministically(train):
    settings = {
        "observer.network": f"{CUSTOM_NETWORKS_FILE}:Network",
        "explorer.network": f"{CUSTOM_NETWORKS_FILE}:Network",
        "ticks": 200,
        "worlds.count": 64,
    }
    result = train(settings)
    assert result["teams"]["agent"]["return_mean"] > -25
    assert_same_run(result["run"], train(settings | {"checkpoint.ticks": 30})["run"])


def test_train_custom_network_with_wrong_output_shape_raises(train):
    with pytest.raises(BadInput, match=r"to \(5, 8\), got \(5, 9\)"):
        train({"observer.network": f"{CUSTOM_NETWORKS_FILE}:WrongShape"})


def test_custom_env_is_imported_only_when_user_names_it(tmp_path, service_options):
    import_marker = tmp_path / "imported"
    (tmp_path / "my_env.py").write_text(
        f"open({str(import_marker)!r}, 'w').close()\nfrom mpe2.simple_v3 import parallel_env\n"
    )
    spec = "my_env:parallel_env"
    agent_options = [option for option in service_options if not option.startswith("--env-server")]

    # A running server imports only what its own --allow names, whatever a client requests.
    rejected = run_command("train", "--env", spec, *service_options, status=2, cwd=tmp_path)
    assert f"--allow {spec}" in rejected.stderr
    assert not import_marker.exists()

    set_options = format_set_options(QUICK_SETTINGS)
    run_command("train", "--env", spec, *set_options, "--out=run", *agent_options, cwd=tmp_path)
    import_marker.unlink()

    for command in (
        "eval run",
        "stress run",
        "train --from run",
        "train --resume run",
        "train --config run/config.toml",
    ):
        assert "--trust-code" in run_command(*command.split(), status=2, cwd=tmp_path).stderr
    assert not import_marker.exists()

    run_command("eval", "run", "--env", spec, *agent_options, cwd=tmp_path)
    assert import_marker.exists()
    resume_command = run_json_command("status", "run", cwd=tmp_path)["resume"]
    assert resume_command.endswith(f"--resume run --allow {spec}")


def test_env_server_with_tls_gives_same_run_and_rejects_socket_paths(train, addresses, tmp_path):
    tls_directory = run_json_command("certs", tmp_path / "certs")["folder"]
    with start_service("serve", "env", "--listen=127.0.0.1:0", f"--tls={tls_directory}") as server:
        options = {"services": None, "env_server": server.address, "tls": tls_directory}
        assert_same_run(train(**options)["run"], train()["run"])
        with pytest.raises(BadInput, match="does not open a socket file"):
            train(observer=addresses["observer"], explorer=addresses["explorer"], **options)
