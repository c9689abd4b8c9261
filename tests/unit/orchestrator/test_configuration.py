"""Settings that `build_settings` derives from others, and reads from a config file."""

from orchestrator.runs.configuration import build_settings


def test_build_settings_many_envs_grows_replay_buffer_unless_set():
    default_capacity = build_settings({}).learning.memory
    assert build_settings({"worlds.count": 4096}).learning.memory == 409_600
    assert build_settings({"worlds.count": 4096, "learning.memory": 5000}).learning.memory == 5000
    assert build_settings({"worlds.count": 1}).learning.memory == default_capacity


def test_build_settings_fault_after_last_tick_extends_ticks():
    assert build_settings({"fault": "mask:2-7@600.."}).ticks == 600 + 400
    assert build_settings({"fault": "mask:2-7@100..", "ticks": 200}).ticks == 200
    assert build_settings({"fault": "mask:2-7"}).ticks == build_settings({}).ticks


def test_build_settings_config_with_bom_crlf_and_mixed_case_is_parsed(tmp_path):
    path = tmp_path / "config.toml"
    text = "\ufeff# note\r\n\r\nBits = 4\r\nPRESET = 'Paper'\r\n[Learning]\r\nTarget-Mix = 0.5\r\n"
    path.write_bytes(text.encode())
    expected = build_settings({"bits": 4, "preset": "paper", "learning.target_mix": 0.5})
    assert build_settings({}, path) == expected
    assert build_settings({"bits": 6}, path).explorer.hidden == [6, 48]
