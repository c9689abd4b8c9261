"""Packaging, generated files, imports and the public API."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

import bitspeak
from bitspeak.cli import app
from tests.helpers.commands import (
    QUICK_SETTINGS,
    ROOT,
    format_set_options,
    send_http_request,
    start_process,
)
from tests.helpers.generated_files import generate_files

PIP_COMMAND = [sys.executable, "-m", "pip", "--quiet"]
PRIVATE_LIBRARY_NAME = re.compile(r"\b(torch|np|grpc|pa)(\.\w+)*\._[A-Za-z]")


def test_generated_files_are_current():
    for path, text in generate_files().items():
        assert (ROOT / path).read_text(encoding="utf-8") == text, "run: python3 dev.py generate"


def test_minimum_dependency_versions_match_generated_code():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    message_code = (ROOT / "protos/agents_pb2.py").read_text()
    service_code = (ROOT / "protos/agents_pb2_grpc.py").read_text()
    protobuf_version = re.search("Protobuf Python Version: (.+)", message_code)[1]
    grpc_version = re.search(r"GENERATED_VERSION = .([0-9.]+)", service_code)[1]
    assert f"protobuf>={protobuf_version}" in dependencies
    assert f"grpcio>={grpc_version}" in dependencies


@pytest.fixture
def shadowing_directory(tmp_path):
    """Return a directory whose modules have the names of bitspeak's packages."""
    directory = tmp_path / "project"
    (directory / "protos").mkdir(parents=True)
    for name in ("analysis.py", "protos/__init__.py"):
        (directory / name).write_text("raise SystemExit('a file of the user was imported')")
    return directory


def list_ignored_names(directory, names):
    """Return the `names` in `directory` that an installation does not need."""
    patterns = [".*", "__pycache__"]
    if Path(directory) == ROOT:
        patterns.append("runs")  # Training output, unlike the package orchestrator/runs.
    return shutil.ignore_patterns(*patterns)(directory, names)


def build_wheel(source_directory, output_directory):
    command = [*PIP_COMMAND, "wheel", "--no-deps", "-w", output_directory, source_directory]
    subprocess.run(command, check=True)
    (wheel,) = output_directory.glob("*.whl")
    return wheel


def create_git_repository(directory):
    """Commit the files of `directory` to a new repository, and return its URL for pip."""
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
        subprocess.run([*git, *arguments], check=True)
    return f"git+{directory.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_with_shadowing_modules_and_http_proxy_works(
    source, tmp_path, shadowing_directory
):
    source_directory = tmp_path / "source"
    install_directory = tmp_path / "installed"
    shutil.copytree(ROOT, source_directory, ignore=list_ignored_names)
    if source == "wheel":
        package = build_wheel(source_directory, tmp_path)
    else:
        package = create_git_repository(source_directory)
    subprocess.run(
        [*PIP_COMMAND, "install", "--no-deps", "--target", install_directory, package], check=True
    )

    proxies = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], "http://127.0.0.1:9")
    variables = os.environ | proxies | {"PYTHONPATH": str(install_directory), "no_proxy": ""}
    if source == "git":
        # This case also covers a TMPDIR that is too long for a socket path.
        long_directory = tmp_path / ("x" * 100)
        long_directory.mkdir()
        variables["TMPDIR"] = str(long_directory)
    import_command = [sys.executable, "-P", "-c", "import env_server; print(env_server.__file__)"]
    module_path = subprocess.check_output(import_command, env=variables, text=True)
    assert module_path.startswith(str(install_directory))

    executable = install_directory / "bin" / "bitspeak"
    process_options = {"cwd": shadowing_directory, "env": variables}
    train_command = [executable, "train", *format_set_options(QUICK_SETTINGS), "--report"]
    process = subprocess.run(train_command, **process_options, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "trained pair" in process.stdout
    (run,) = shadowing_directory.glob("runs/*")
    assert len(list(run.glob("checkpoints/*/manifest.json"))) == 2
    assert "Action given message" in (run / "report.html").read_text("utf-8")

    with start_process("watch", run, "--json", program=[executable], **process_options) as console:
        url = json.loads(console.stdout.readline())["url"]
        assert b"Current language" in send_http_request(url, "/")[1]
        assert json.loads(send_http_request(url)[1])["tick"] == QUICK_SETTINGS["ticks"]


def test_import_with_shadowing_module_names_that_file(shadowing_directory):
    command = [sys.executable, "-c", "import bitspeak"]
    process = subprocess.run(command, cwd=shadowing_directory, capture_output=True, text=True)
    assert f"{shadowing_directory / 'analysis.py'} shadows bitspeak's package" in process.stderr


def test_import_cli_loads_no_slow_library():
    script = "import sys, bitspeak.cli; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "typer" in modules
    assert not modules & {"torch", "numpy", "grpc", "pyarrow", "pydantic", "matplotlib"}


def test_python_api_exports_every_cli_command():
    commands = set(typer.main.get_command(app).commands)
    other_exports = {"load", "Services", "faults", "metrics", "BadInput", "BitspeakError"}
    assert set(dir(bitspeak)) == commands | other_exports
    assert all(callable(getattr(bitspeak, name)) for name in commands)


def test_source_uses_no_private_library_name():
    for path in ROOT.glob("[!.]*/**/*.py"):
        if "_pb2" not in path.name:
            assert not PRIVATE_LIBRARY_NAME.search(path.read_text("utf-8")), path
