"""The API leaves its caller's global state unchanged. A subprocess also covers imports."""

import os
import subprocess
import sys

from tests.helpers.commands import QUICK_SETTINGS

SCRIPT = f"""
import gc, logging, os, random, signal, sys
import matplotlib
from matplotlib import font_manager
import bitspeak

def get_global_state():
    loggers = map(logging.getLogger, ["", "bitspeak", "tornado", "tornado.application", "bokeh"])
    return dict(
        environment=dict(os.environ),
        random=random.getstate(),
        loggers=[(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
        signals=list(map(signal.getsignal, signal.valid_signals())),
        matplotlib=[matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"],
        fonts=len(font_manager.fontManager.ttflist),
        gc=(gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        main=sys.modules["__main__"],
    )

matplotlib.rcParams["text.usetex"] = True
initial_state = get_global_state()
settings = {QUICK_SETTINGS | {"ticks": 5}}
bitspeak.train(settings=settings, out="run")
bitspeak.watch("run")
bitspeak.sweep(settings=settings, seeds=1, workers=1, out="sweep")
try:
    bitspeak.serve("env", "unix:/no-such-directory/socket")
except bitspeak.BadInput as error:
    assert "cannot listen" in str(error)
print([name for name, value in get_global_state().items() if value != initial_state[name]])
"""


def test_api_calls_leave_global_state_unchanged(tmp_path):
    variables = {name: value for name, value in os.environ.items() if "_THREADS" not in name}
    command = [sys.executable, "-c", SCRIPT]
    assert subprocess.check_output(command, cwd=tmp_path, env=variables, text=True) == "[]\n"
