"""The resolved settings that differ between the cells of a sweep or the stages of an experiment."""

import json
from collections.abc import Mapping
from typing import Any

from bitspeak_core.config.parsing import get_recorded_config
from bitspeak_core.run_directory.layout import RunDirectory
from orchestrator.sweeps.runner import SweepRunner

# By dotted key, the value in each cell. It is None in a cell that does not have the setting.
Differences = dict[str, dict[str, Any]]


def find_differences(runner: SweepRunner, run_names: Mapping[str, str]) -> Differences:
    """Return the settings that differ between runs, as their config.toml files have them.

    Args:
        runner: has executed the runs. The planned settings stand in for those of a failed one.
        run_names: by cell, the name of one run. All have the same seed.
    """
    configs = {}
    for cell, name in run_names.items():
        plan = runner.planned_runs[name]
        settings = plan.settings
        if "error" not in runner.results[name]:
            settings = RunDirectory(runner.get_run_directory(name)).read_settings()
        configs[cell] = get_recorded_config(settings)
        if plan.parent_name:
            configs[cell]["parent"] = plan.parent_name
    differences = {}
    for key in dict.fromkeys(key for config in configs.values() for key in config):
        values = {cell: config.get(key) for cell, config in configs.items()}
        if len(set(map(json.dumps, values.values()))) > 1:
            differences[key] = values
    return differences
