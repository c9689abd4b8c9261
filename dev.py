"""Install bitspeak into .venv if needed, then run a command there.

python3 dev.py train [OPTIONS]   any bitspeak command
python3 dev.py test [OPTIONS]    the linters and all tests; options go to pytest
python3 dev.py test --quick      the unit tests alone
python3 dev.py generate          the gRPC code, and the docs' tables of settings and faults
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / "python"
LOCK_FILE = ROOT / "requirements.lock"
UV_DIRECTORY = ROOT / ".uv"
UV_REQUIREMENT = "uv>=0.14,<0.15"
DEV_EXTRAS = "[dev]"
PYTEST_WORKER_OPTIONS = ["--numprocesses=2", "--dist=loadgroup", "--no-loadscope-reorder"]


def run_command(*command, env=None):
    """Run `command` in the repository, and exit with its status if it fails."""
    exit_status = subprocess.call(command, cwd=ROOT, env=env)
    if exit_status:
        sys.exit(exit_status)


def fetch_uv():
    """Return the path of uv, after installing it into UV_DIRECTORY if it is not there."""
    search_path = UV_DIRECTORY / "bin"
    if not shutil.which("uv", path=search_path):
        pip_install = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
        pip_install.append("--root-user-action=ignore")
        run_command(*pip_install, "--target", UV_DIRECTORY, UV_REQUIREMENT)
    return shutil.which("uv", path=search_path)


def has_current_venv():
    """Return whether VENV exists, and has the Python version that the project requires."""
    version = (ROOT / ".python-version").read_text().strip()
    return PYTHON.exists() and f"= {version}" in (VENV / "pyvenv.cfg").read_text()


def install_project(extras):
    """Install the project with `extras` into VENV, unless its requirements are unchanged."""
    requirement_files = [ROOT / "pyproject.toml", ROOT / ".python-version", LOCK_FILE]
    checksum = hashlib.sha256(bytes(ROOT))
    for path in requirement_files:
        checksum.update(path.read_bytes())
    stamp = VENV / f"installed{extras}"
    # The development extras include everything that a command needs.
    for path in (stamp, VENV / f"installed{DEV_EXTRAS}"):
        if path.exists() and path.read_text() == checksum.hexdigest():
            return

    print(f"Installing bitspeak into {VENV}. This takes up to a minute, once.", file=sys.stderr)
    uv = [shutil.which("uv") or fetch_uv(), "--quiet"]
    # The system's certificates include a proxy's. Box2D compiles faster without optimization.
    env = {"UV_SYSTEM_CERTS": "1", "CFLAGS": "-O1 -g0", "CXXFLAGS": "-O1 -g0", **os.environ}
    if not has_current_venv():
        run_command(*uv, "venv", "--clear", "--seed", VENV, env=env)
    install = [*uv, "pip", "install", "--python", PYTHON, "--constraints", LOCK_FILE]
    install += ["--editable", f"{ROOT}{extras}"]
    # PyTorch's own index has a build for this machine's hardware. Where that index is unreachable,
    # the default one has a build that also works, with gigabytes of CUDA libraries on Linux.
    first_attempt = subprocess.run(
        install,
        cwd=ROOT,
        env={"UV_TORCH_BACKEND": "auto", "UV_HTTP_RETRIES": "0", **env},
        capture_output=True,
    )
    if first_attempt.returncode:
        run_command(*install, env=env)
    stamp.write_text(checksum.hexdigest())


def install_system_browser():
    """Return whether the system has Chromium, after installing Debian's if this user is root."""
    if any(shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")):
        return True
    if not Path("/etc/debian_version").exists() or os.geteuid() != 0:
        return False
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    run_command("apt-get", "update", "-qq")
    run_command("apt-get", "install", "-y", "-qq", "--no-install-recommends", "chromium", env=env)
    return True


def run_unit_tests(pytest_options):
    install_project(DEV_EXTRAS)
    run_command(PYTHON, "-m", "pytest", *PYTEST_WORKER_OPTIONS, "tests/unit", *pytest_options)


def run_all_checks(pytest_options):
    with ThreadPoolExecutor() as executor:
        has_browser = executor.submit(install_system_browser)
        install_project(DEV_EXTRAS)
    if not has_browser.result():
        run_command(PYTHON, "-m", "playwright", "install", "--only-shell", "chromium")
    run_command(BIN / "ruff", "check")
    run_command(BIN / "ruff", "format", "--check")
    with subprocess.Popen([BIN / "mypy"], cwd=ROOT) as mypy:
        run_command(BIN / "lint-imports")
        run_command(PYTHON, "-m", "pytest", *PYTEST_WORKER_OPTIONS, "-rs", *pytest_options)
    if mypy.returncode:
        sys.exit("mypy found errors, which are listed above.")


def run_tests(options):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, and both cores have work
    pytest_options = [option for option in options if option != "--quick"]
    if "--quick" in options:
        run_unit_tests(pytest_options)
    else:
        run_all_checks(pytest_options)


def run_bitspeak(arguments):
    install_project("")
    if os.name != "nt":
        os.execv(BIN / "bitspeak", ["bitspeak", *arguments])
    # On Windows execv returns at once, and leaves the command running.
    with subprocess.Popen([BIN / "bitspeak", *arguments]) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command gets Ctrl-C too, and saves
        sys.exit(process.wait())


def main(arguments):
    # uv compiles no bytecode, so each module must be cached when it is first imported.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    command = arguments[0] if arguments else "--help"
    if command == "test":
        run_tests(arguments[1:])
    elif command == "generate":
        install_project(DEV_EXTRAS)
        run_command(PYTHON, "-m", "tests.helpers.generated_files")
    else:
        run_bitspeak(arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
