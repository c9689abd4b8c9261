"""Expands the varied settings and seeds into planned runs, all validated before any starts."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from bitspeak_core.config.inheritance import MESSAGE_SPACE_KEYS
from bitspeak_core.config.parsing import flatten_config, parse_settings
from bitspeak_core.config.schema import Settings
from bitspeak_core.config.unused import check_settings_used
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.schedule import (
    make_fault_paths_absolute,
    parse_faults,
    parse_untimed_faults,
)
from bitspeak_core.run_directory.layout import SWEEP_PLAN_FILE, PathLike, RunDirectory, read_config
from orchestrator.progress import Progress
from orchestrator.runs.configuration import (
    RunRequest,
    authorize_code,
    list_code_specs,
    list_override_keys,
    list_user_code_specs,
    load_new_run_items,
    merge_overrides,
)
from orchestrator.runs.inspection import EnvInspector
from orchestrator.runs.provenance import compute_provenance
from orchestrator.runs.repeatability import check_repeatable, compute_parent_checksum
from orchestrator.storage.run_writer import format_config
from orchestrator.sweeps.runner import check_run_count, read_plan
from orchestrator.sweeps.worker import PlannedRun

DEFAULT_SEED_COUNT = 5
MAX_CELL_NAME_LENGTH = 80  # in the name of a run's directory
INHERITED_KEYS = frozenset({*MESSAGE_SPACE_KEYS, "preset"})  # a run has these from its parent
GridCell = dict[str, Any]  # one combination of the varied settings, by dotted key


class _ParentCell(NamedTuple):
    """A cell of the sweep that `--from` names. Both fields are empty if it names no sweep."""

    values: GridCell
    directory_by_seed: dict[int, Path]


@dataclass(frozen=True)
class SweepGrid:
    """The arguments of `bitspeak.sweep` that determine its runs."""

    overrides: Mapping[str, Any]  # the settings that all runs share
    config: PathLike | None
    vary: Mapping[str, Sequence[Any]]  # the values of each varied setting
    seed_count: int | None
    eval_faults: Sequence[str]  # the channel of each additional evaluation
    allow: Sequence[str]  # the user code that may run
    trust_code: bool
    report: bool  # whether each run gets a report

    def plan_runs(self, inspector: EnvInspector) -> Iterator[tuple[GridCell, PlannedRun]]:
        """Yield each run, with the varied values of its cell as JSON scalars."""
        vary = flatten_config({key: list(values) for key, values in self.vary.items()})
        for key, values in vary.items():
            if len(set(map(repr, values))) < len(values):
                raise BadInput(f"--vary {key} lists a value twice, in {values}")
        parents = self._read_parent_cells()
        seeds = self._list_seeds(vary.pop("seed", None), list(parents[0].directory_by_seed))
        check_run_count(math.prod(map(len, vary.values())) * len(parents) * len(seeds))
        cells = [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]
        matches = _match_parents(cells, parents)
        check_run_count(len(matches) * len(seeds))

        peer_faults = _list_timed_faults(vary.get("fault", []))
        resolved_settings = []
        for cell_index, (cell, parent) in enumerate(matches):
            labels = {f"parent.{key}": _to_scalar(value) for key, value in parent.values.items()}
            labels |= {key: _to_scalar(value) for key, value in cell.items()}
            template: PlannedRun | None = None
            for seed in seeds:
                # A cell's seeds share one validated plan, unless each has a different parent.
                if template is None or parent.directory_by_seed:
                    parent_override = _get_parent_override(parent.directory_by_seed, seed)
                    template = self._plan_template(cell, parent_override, inspector, peer_faults)
                    resolved_settings.append(template.settings)
                name = _format_run_name(cell_index, labels, seed)
                settings = template.settings.model_copy(update={"seed": seed})
                yield labels, replace(template, name=name, settings=settings)
        specified_keys = [*vary, *list_override_keys(self.overrides, self.config)]
        check_settings_used(specified_keys, resolved_settings)

    def _plan_template(
        self,
        cell: GridCell,
        parent_override: dict[str, str],
        inspector: EnvInspector,
        peer_faults: list[str],
    ) -> PlannedRun:
        """Return a validated run of `cell`, which still needs its name and seed."""
        overrides = merge_overrides(self.overrides, **cell) | parent_override
        request = RunRequest(overrides, self.config, allow=self.allow)
        format_config(request.settings)  # raises if config.toml could not hold them
        fault_code = list_code_specs({"fault": list(self.eval_faults)})
        allowed_specs = [*self.allow, *list_user_code_specs(overrides, self.config), *fault_code]
        allowed_code = authorize_code(
            request.settings, allowed_specs, self.trust_code, fault_code=fault_code
        )
        evaluations = {}
        for spec in self.eval_faults:
            length = request.settings.message_space.length
            label = "+".join(parse_untimed_faults(spec, length)) or "none"
            faults = make_fault_paths_absolute(parse_faults(spec, length))
            evaluations[label] = {"fault": faults}
        no_progress = Progress(False)
        items = load_new_run_items(request.settings, overrides, self.config, no_progress)
        settings = request.resolve(inspector.bind(allowed_code, items), peer_faults).settings
        provenance = compute_provenance(settings, compute_parent_checksum(settings), items)
        check_repeatable(self.config, settings, provenance, False, no_progress)
        return PlannedRun(
            name="",
            settings=settings,
            provenance=provenance,
            allowed_code=tuple(allowed_code),
            evaluations=evaluations,
            report=self.report,
            items=items,
        )

    def _read_parent_cells(self) -> list[_ParentCell]:
        parent = self.overrides.get("parent")
        if not parent or not Path(parent, SWEEP_PLAN_FILE).exists():
            return [_ParentCell(values={}, directory_by_seed={})]
        directory = Path(parent)
        runs = read_plan(directory)["runs"]
        if not runs:
            raise BadInput(f"{directory} is a reproduction. Start from one of the runs in it")
        parent_cells: dict[str, _ParentCell] = {}
        for run in runs:
            cell = parent_cells.setdefault(json.dumps(run["cell"]), _ParentCell(run["cell"], {}))
            cell.directory_by_seed[run["seed"]] = directory / "runs" / run["name"]
        return list(parent_cells.values())

    def _list_seeds(self, varied_seeds: list[Any] | None, parent_seeds: list[int]) -> list[int]:
        """Return the seeds of `--vary seed=...`, of `--seed` and `--seeds`, or of the parent."""
        config_values = read_config(Path(self.config)) if self.config else {}
        if varied_seeds is not None:
            if self.seed_count is not None or "seed" in self.overrides:
                raise BadInput("give --vary seed=... or --seed and --seeds, not both")
            return [_validate_seed(seed) for seed in varied_seeds]
        specified_values = config_values | dict(self.overrides)
        if parent_seeds and self.seed_count is None and "seed" not in specified_values:
            return parent_seeds
        seed_count = DEFAULT_SEED_COUNT if self.seed_count is None else self.seed_count
        check_run_count(seed_count)
        first_seed = _validate_seed(specified_values.get("seed", 0))
        last_seed = _validate_seed(first_seed + seed_count - 1)
        return list(range(first_seed, last_seed + 1))


def _match_parents(
    cells: list[GridCell], parents: list[_ParentCell]
) -> list[tuple[GridCell, _ParentCell]]:
    """Return every combination of a cell and a parent that agree on INHERITED_KEYS."""
    matches = [
        (cell, parent) for parent in parents for cell in cells if _can_inherit(cell, parent.values)
    ]
    for cell in cells:
        if not any(_can_inherit(cell, parent.values) for parent in parents):
            raise BadInput(f"no run to start from has the bits and preset of {cell}")
    return matches


def _can_inherit(cell: GridCell, parent_values: GridCell) -> bool:
    shared_keys = cell.keys() & parent_values.keys() & INHERITED_KEYS
    return all(cell[key] == parent_values[key] for key in shared_keys)


def _list_timed_faults(varied_faults: list[Any]) -> list[str]:
    """Return the specs among the unvalidated values of `--vary fault` that have a tick range."""
    spec_lists = (value if isinstance(value, list | tuple) else [value] for value in varied_faults)
    return [spec for specs in spec_lists for spec in specs if isinstance(spec, str) and "@" in spec]


def _validate_seed(value: object) -> int:
    settings: Settings = parse_settings({"seed": value})
    return settings.seed


def _get_parent_override(directory_by_seed: Mapping[int, Path], seed: int) -> dict[str, str]:
    """Return the `parent` setting for `seed`, or no setting if there is no parent sweep."""
    if not directory_by_seed:
        return {}
    if seed not in directory_by_seed:
        raise BadInput(
            f"the sweep to start from has no seed {seed}, only {sorted(directory_by_seed)}"
        )
    run = RunDirectory(directory_by_seed[seed])
    if not run.run_json.exists() or run.read_run_json()["state"] != "finished":
        raise BadInput(f"{run.path} has not finished. Run its sweep's command again first")
    return {"parent": str(run.path)}


def _format_run_name(cell_index: int, labels: GridCell, seed: int) -> str:
    """Return a directory name such as `3-bits=8-seed=0`."""
    cell_name = "-".join(f"{key}={value}" for key, value in labels.items())
    cell_name = re.sub(r"[^\w.=-]+", "_", cell_name, flags=re.ASCII)[:MAX_CELL_NAME_LENGTH]
    return "-".join(filter(None, [str(cell_index), cell_name, f"seed={seed}"]))


def _to_scalar(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else json.dumps(value, default=str)
