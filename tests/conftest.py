import gc
import itertools
import os
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings as hypothesis_settings
from playwright.sync_api import expect

import bitspeak
from tests.helpers.browser import launch_chromium
from tests.helpers.commands import NO_TIMED_CHECKPOINTS, QUICK_SETTINGS, ROOT
from tests.helpers.recording_proxy import RecordingProxy

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
hypothesis_settings.load_profile("seeded")

# As in the command: the garbage collector would otherwise scan torch and pandas repeatedly.
gc.set_threshold(100_000)

PROXIED_RUN_BITS = 11
SHORT_CARTPOLE = {"env": "CartPole-v1", "env_args.max_episode_steps": 18}
CUSTOM_CODE_FILE = ROOT / "tests" / "fixtures" / "custom_code.py"
CUSTOM_NETWORKS_FILE = ROOT / "tests" / "fixtures" / "custom_networks.py"
EXTENSIONS_FILE = ROOT / "examples" / "extensions.py"
ENVS_FILE = ROOT / "tests" / "fixtures" / "envs.py"
STORED_RUNS = ROOT / "tests" / "fixtures" / "runs"
STORED_CODE = STORED_RUNS / "format-2" / "user_code.py"
PLUGIN_NAMES_BY_FILE = {
    STORED_CODE: ["QuadrantEnv", "make_network"],
    ENVS_FILE: [
        "Objects",
        "Cue",
        "ImageEnv",
        "Clock",
        "Mixed",
        "make_unseen_objects_env",
        "make_long_limit_env",
        "make_late_cue_env",
    ],
    CUSTOM_CODE_FILE: [
        "Corridor",
        "Switches",
        "Sums",
        "Relay",
        "penalize_ones",
        "penalize_logits",
        "return_constant",
        "return_detached",
    ],
    CUSTOM_NETWORKS_FILE: ["Network", "WrongShape", "make_batch_norm", "make_spectral_batch_norm"],
    EXTENSIONS_FILE: ["Rotate", "measure_usage"],
    ROOT / "tests" / "fixtures" / "image_team.py": ["ImageTeamEnv"],
    ROOT / "examples" / "residual.py": ["Residual"],
    ROOT / "examples" / "harbour.py": ["Harbour"],
    ROOT / "examples" / "losses.py": ["few_ones", "modest"],
    ROOT / "examples" / "spelling.py": ["Spelling"],
}
ALLOWED_PLUGINS = [
    f"{file}:{name}" for file, names in PLUGIN_NAMES_BY_FILE.items() for name in names
]
# The slowest tests start first, so that both xdist workers finish together.
DIRECTORY_ORDER = ["docs", "integration", "learning", "unit"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send tests that share a run to one worker, and order the directories by DIRECTORY_ORDER."""
    for item in items:
        if "objects_run" in item.fixturenames or item.name.endswith("[objects_run]"):
            group = "objects_run"
        else:
            group = item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: DIRECTORY_ORDER.index(item.path.relative_to(ROOT).parts[1]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Fail a skipped test if BITSPEAK_NO_SKIPS is set, unless it lacks the paper's results."""
    report = yield
    if (
        report.skipped
        and "BITSPEAK_NO_SKIPS" in os.environ
        and "REFERENCE" not in str(report.longrepr)
    ):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def services():
    with bitspeak.Services(
        allow=ALLOWED_PLUGINS, one_core="PYTEST_XDIST_WORKER" in os.environ
    ) as started:
        yield started


@pytest.fixture(scope="session")
def addresses(services):
    return {role: str(address) for role, address in services.wait_for_addresses(60).items()}


@pytest.fixture(scope="session")
def service_options(addresses):
    """The command-line options that select the shared services."""
    names = {"env": "env-server", "observer": "observer", "explorer": "explorer"}
    return [f"--{names[role]}={address}" for role, address in addresses.items()]


@pytest.fixture(scope="session")
def train(services, tmp_path_factory):
    """A function that trains a short run on the shared services. The result's `run` is a Path."""
    runs_directory = tmp_path_factory.mktemp("runs")
    run_indices = itertools.count()

    def run(settings=None, *, base=QUICK_SETTINGS, **options):
        merged = {k: v for k, v in (base | (settings or {})).items() if k not in options}
        if not options.keys() & {"resume", "config"}:
            merged = NO_TIMED_CHECKPOINTS | merged
        options = {
            "services": services,
            "report": False,
            "out": runs_directory / str(next(run_indices)),
        } | options
        result = bitspeak.train(settings=merged, progress=False, **options)
        return result | {"run": Path(result["run"])}

    return run


@pytest.fixture(scope="session")
def train_with_proxies(train, addresses):
    def run(settings, **space):
        space = space or {"bits": PROXIED_RUN_BITS}
        with ExitStack() as stack:
            proxies = {
                role: stack.enter_context(RecordingProxy(role, addresses[role]))
                for role in ("observer", "explorer")
            }
            proxy_addresses = {role: proxy.address for role, proxy in proxies.items()}
            result = train(
                settings, **space, services=None, env_server=addresses["env"], **proxy_addresses
            )
        return SimpleNamespace(run=result["run"], **proxies)

    return run


@pytest.fixture(scope="session")
def evaluate(services):
    def run(run_directory, **options):
        options = {"services": services, "baselines": False} | options
        return bitspeak.eval(run_directory, progress=False, **options)

    return run


@pytest.fixture(scope="session")
def default_run(train):
    """A run with default settings."""
    return train(base={})


@pytest.fixture(scope="session")
def objects_run(train):
    """A run that has learned to name all 48 training objects."""
    return train(base={}, env=f"{ENVS_FILE}:Objects")


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as launched:
        expect.set_options(timeout=30_000)
        yield launched


@pytest.fixture
def open_page(browser):
    """A function that opens a file or URL. A script error or an external request fails the test."""
    errors = []
    with browser.new_context() as context:

        def open_location(location):
            url = str(location)
            if not url.startswith("http:"):
                url = Path(location).resolve().as_uri()
            allowed_prefixes = (url.partition("?")[0], "data:")

            def check_request(request):
                if not request.url.startswith(allowed_prefixes):
                    errors.append(request.url)

            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error.stack))
            page.on("request", check_request)
            page.goto(url)
            return page

        yield open_location
    assert errors == []


@pytest.fixture
def reference_directory():
    if "BITSPEAK_REFERENCE" not in os.environ:
        pytest.skip("BITSPEAK_REFERENCE does not name the paper's published results")
    return Path(os.environ["BITSPEAK_REFERENCE"])
