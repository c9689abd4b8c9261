"""Unusual file systems, and errors that must reach the user from another process."""

import os
import shutil
import tempfile

import pytest

import bitspeak
from bitspeak_core.errors import BitspeakError
from tests.conftest import CUSTOM_CODE_FILE
from tests.helpers.commands import QUICK_SETTINGS, format_set_options, run_subprocess

# prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE) makes file permissions apply to root too.
DROP_PERMISSION_OVERRIDE = "import ctypes; ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)"


@pytest.fixture(scope="module")
def finished_run(train):
    return train()["run"]


@pytest.mark.parametrize("command", ["stress", "analyze", "train --resume"])
def test_command_read_only_run_is_rejected_before_any_work(finished_run, tmp_path, command):
    run = shutil.copytree(finished_run, tmp_path / "run")
    run.chmod(0o555)
    stderr = run_subprocess(*command.split(), run, status=2, first=DROP_PERMISSION_OVERRIDE).stderr
    assert "Permission denied" in stderr
    assert len(stderr.splitlines()) == 1


def test_train_url_characters_in_tmpdir_are_used_in_socket_path(tmp_path):
    with tempfile.TemporaryDirectory(prefix="%41 #?", dir="/tmp") as temporary_directory:
        environment = os.environ | {"TMPDIR": temporary_directory}
        options = format_set_options(QUICK_SETTINGS)
        run_subprocess("train", *options, "--out", tmp_path, env=environment)
    assert f"unix:{temporary_directory}" in (tmp_path / "logs" / "env.log").read_text()


def test_train_long_non_ascii_env_error_reaches_caller(train):
    with pytest.raises(BitspeakError, match=r"(?s)custom_code\.py.*廊下廊下"):
        train({"env_args.quirk": "rants"}, env=f"{CUSTOM_CODE_FILE}:Corridor")


def test_train_missing_socket_reports_cause_and_creates_no_run(tmp_path):
    addresses = dict.fromkeys(("observer", "explorer", "env_server"), f"unix:{tmp_path}/s")
    settings = {"supervision.health_seconds": 3}
    with pytest.raises(BitspeakError, match="No such file"):
        bitspeak.train(settings=settings, out=tmp_path / "run", **addresses)
    assert not (tmp_path / "run").exists()
