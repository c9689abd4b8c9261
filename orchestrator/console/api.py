"""The console's JSON endpoints. All except `change_faults` only read the run."""

import shlex
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import grpc
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.report.viewer.episodes import MAX_STEPS, StepEncoder, encode_run_episodes
from analysis.report.viewer.recent_messages import (
    MAX_RECENT_TRANSMISSIONS,
    encode_recent_transmissions,
    summarize_recent_language,
)
from analysis.report.viewer.transmissions import parse_fixing_faults
from analysis.statistics.verdict import get_baseline_labels
from bitspeak_core.config.env_names import format_env_name
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.faults.kinds import FAULT_CLASSES, Fault
from bitspeak_core.faults.schedule import get_active_specs, parse_faults
from bitspeak_core.run_directory.layout import RunDirectory
from bitspeak_core.run_directory.log_schema import unpack_rows
from bitspeak_core.run_directory.metrics import GREEDY_PLAY, read_metrics, select_return_column
from orchestrator.commands.fault import fault
from orchestrator.commands.status import status
from orchestrator.console.log_segment import LogSegment
from orchestrator.runs.live import connect_to_run
from orchestrator.runs.recent_rows import MAX_RECENT_ROWS
from orchestrator.storage import checkpoints
from orchestrator.storage.run_writer import get_furthest_tick
from protos import control_pb2 as pb
from protos.message_space import MessageSpace

Json = dict[str, Any]

MAX_CURVE_POINTS = 200
MAX_VIEWER_BYTES = 2_000_000
MAX_SEGMENT_ROWS = 200_000
POLL_TIMEOUT_SECONDS = 5.0


class ConsoleApi:
    """Handles the requests of `templates/console.js` for one run, which may be live."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        # Both are from the last `get_state`. The second is None unless the run accepted requests.
        self._cached_settings: Settings | None = None
        self._live_run_json: Json | None = None
        self._fault_lock = threading.Lock()

    @property
    def settings(self) -> Settings:
        return self._cached_settings or self._run.working_directory.read_settings()

    def get_state(self, team: str = "") -> Json:
        """Return the run's status and the other data that changes slowly.

        Args:
            team: the team whose curves are returned. The default is the first that learns.
        """
        run_status = status(self._run.path)
        directory = self._run.working_directory
        run_json = directory.read_run_json()
        settings = directory.read_settings()
        is_live = run_status["state"] == "running" and "control" in run_json
        self._cached_settings = settings
        self._live_run_json = run_json if is_live else None
        teams = _list_learning_teams(run_json, settings)
        if team not in teams:
            team = teams[0] if teams else ""
        space = settings.message_space
        health = self._poll_run(pb.PollRequest(health=True)).health
        return run_status | {
            "name": self._run.path.resolve().name,
            "description": f"{format_env_name(*settings.task)}, {space}, seed {settings.seed}",
            "is_unpaced": is_live and "pace" not in run_json,
            "teams": teams,
            "team": team,
            "space": {"length": space.length, "is_bits": space.is_bits, "unit": space.unit},
            "health": dict(health),
            "recovery": _describe_recovery(run_json.get("recovery")),
            "watch_command": shlex.join(["bitspeak", "watch", str(self._run.path)]),
            "fixed_positions": _get_fixed_positions(settings, run_json),
            "fault_spans": [(spec.start, spec.end, spec.untimed_spec) for spec in settings.faults],
            "fault_examples": {
                kind: _get_example_argument(fault_class, space)
                for kind, fault_class in FAULT_CLASSES.items()
            },
            "baselines": self._read_baselines(run_json, team),
            "curves": self._read_curves(team),
        }

    def get_messages(self, team: str, tick: int) -> Json:
        """Return recent transmissions and language statistics, or {} if there are no rows.

        For a stopped run, they are those at `tick`. For a live run they are the latest, once it
        has reached `tick`.
        """
        settings = self.settings
        packed_rows = self._poll_run(pb.PollRequest(tick=tick)).rows
        if packed_rows:
            rows = unpack_rows(packed_rows, check_schema=False).filter(pc.field("team") == team)
        elif self._live_run_json:  # the run is starting or recovering
            return {}
        else:
            tick_count = max(MAX_RECENT_ROWS // settings.worlds.count, MAX_RECENT_TRANSMISSIONS)
            rows = self._open_log_segment(team, tick, tick_count).read_messages()
        if len(rows) == 0:
            return {}
        (last_row,) = rows.slice(len(rows) - 1).to_pylist()
        encoder = StepEncoder(rows.schema, team, settings)
        return {
            "tick": last_row["tick"],
            "faults": last_row["faults"],
            "transmissions": encode_recent_transmissions(rows),
            **summarize_recent_language(rows, encoder, settings.message_space),
        }

    def get_episodes(self, team: str, tick: int) -> Json:
        """Return the episode viewer's data for the team's latest episodes up to `tick`."""
        rows = self._open_log_segment(team, tick, tick_count=MAX_STEPS).read_latest_episodes()
        encoder = StepEncoder(rows.schema, team, self.settings)
        episodes = encode_run_episodes(rows, encoder, MAX_VIEWER_BYTES, is_training=True)
        return {"is_bits": encoder.is_bits, "episodes": list(episodes)}

    def change_faults(
        self, specs: Sequence[str] = (), mend: Sequence[str] = (), clear: bool = False
    ) -> Json:
        """Call `bitspeak.fault`, and return its result with the new `fixed_positions`.

        Args:
            specs: the faults to add.
            mend: the faults to remove.
            clear: whether to remove all faults.
        """
        with self._fault_lock:
            if not mend and not clear:
                self._reject_duplicates(specs)
            result = fault(self._run.path, specs, mend=mend, clear=clear)
            directory = self._run.working_directory
            positions = _get_fixed_positions(directory.read_settings(), directory.read_run_json())
            return result | {"fixed_positions": positions}

    def _reject_duplicates(self, specs: Sequence[str]) -> None:
        """Raise BadInput if one of `specs` is already active.

        A repeated request, as from a second tab, must not double a fault's strength.
        """
        directory = self._run.working_directory
        settings = directory.read_settings()
        run_json = directory.read_run_json()
        if run_json["state"] != "running":
            return
        tick = get_furthest_tick(run_json)
        for added in parse_faults(specs, settings.message_space.length):
            for existing in settings.faults:
                is_same = existing.untimed_spec == added.untimed_spec and existing.end == added.end
                if is_same and existing.is_active(max(added.start, tick)):
                    command = shlex.join(["bitspeak", "fault", str(self._run.path), str(added)])
                    raise BadInput(
                        f"The channel already has {existing}. To apply it twice, use: {command}"
                    )

    def _read_baselines(self, run_json: Json, team: str) -> dict[str, float]:
        """Return the team's baseline returns by label: the final ones, or else the initial ones."""
        labels = get_baseline_labels(self.settings.env)
        baselines = run_json.get("summary", {}).get("teams", {}).get(team, {}).get("baselines")
        if baselines is None:
            initial_results = checkpoints.read_initial_results(self._run.working_directory)
            approximate = initial_results.get("rough", {})  # from fewer episodes
            initial_baselines = initial_results.get("baselines", {}) | approximate
            baselines = {
                key: returns[team] for key, returns in initial_baselines.items() if team in returns
            }
            for key in approximate:
                labels[key] += ", roughly"
        return {
            label: baselines[key]
            for key, label in labels.items()
            if key in baselines and key != "shuffle"
        }

    def _read_curves(self, team: str) -> Json:
        directory = self._run.working_directory
        if not directory.metrics.exists():
            return {}
        metrics = read_metrics(directory, team)
        policy_name, returns = select_return_column(metrics)
        count_column = "greedy_episodes" if policy_name == GREEDY_PLAY else "episodes"
        episode_counts = metrics[count_column].to_numpy()
        episode_counts = episode_counts[episode_counts > 0]
        episodes_per_point = 0
        if len(episode_counts):
            window_size = _get_window_size(len(episode_counts))
            episodes_per_point = round(episode_counts.mean() * window_size)
        return {
            "policy_name": policy_name,
            "episodes_per_point": episodes_per_point,
            "returns": _downsample_curve(metrics["tick"], returns),
            "vocabulary": _downsample_curve(metrics["tick"], metrics["vocabulary"]),
        }

    def _poll_run(self, request: pb.PollRequest) -> pb.PollResponse:
        """Return the live run's response, or an empty one if the run has stopped."""
        run_json = self._live_run_json  # another request's thread may replace it
        if run_json:
            with suppress(grpc.RpcError, BadInput), connect_to_run(run_json) as stub:
                response: pb.PollResponse = stub.Poll(request, timeout=POLL_TIMEOUT_SECONDS)
                return response
        return pb.PollResponse()

    def _open_log_segment(self, team: str, last_tick: int, tick_count: int) -> LogSegment:
        max_tick_count = max(MAX_SEGMENT_ROWS // self.settings.worlds.count, 1)
        tick_count = min(tick_count, max_tick_count)
        return LogSegment(self._run.working_directory, team, last_tick, tick_count)


def _list_learning_teams(run_json: Json, settings: Settings) -> list[str]:
    teams = [name for name in run_json.get("observations", ()) if name not in settings.script]
    return teams or list(run_json.get("summary", {}).get("teams", ()))


def _describe_recovery(recovery: Json | None) -> str:
    if recovery is None:
        return ""
    text = f"{recovery['time']} Recovering: {recovery['cause']}."
    if recovery["restored_tick"] is not None:
        text += f" Restored the checkpoint of tick {recovery['restored_tick']:,}."
    return text


def _get_example_argument(fault_class: type[Fault], space: MessageSpace) -> str:
    """Return the fault's argument of median strength for this message space."""
    arguments = list(fault_class.strengths(space).values()) or [fault_class.example]
    return arguments[(len(arguments) - 1) // 2]


def _get_fixed_positions(settings: Settings, run_json: Json) -> dict[int, list[str]]:
    """Return, for each position that is masked or stuck for all agents, the specs to remove.

    A recovery does not change them, so a click means the same before, during and after one.
    """
    tick = min(get_furthest_tick(run_json), settings.final_tick)
    specs_by_position = defaultdict(set)
    for spec in parse_fixing_faults(get_active_specs(settings.faults, tick)):
        if spec.sender or spec.receiver:
            continue
        for position in map(int, spec.values):
            specs_by_position[position].add(f"{spec.kind}:{position}")
    return {position: sorted(specs) for position, specs in specs_by_position.items()}


def _get_window_size(point_count: int) -> int:
    """Return how many consecutive points are averaged to leave at most MAX_CURVE_POINTS."""
    return point_count // MAX_CURVE_POINTS + 1


def _downsample_curve(ticks: pa.ChunkedArray, values: pa.ChunkedArray) -> list[Any]:
    """Return [tick, value] pairs, each the mean of a window of the points that have a value."""
    points = np.column_stack([ticks.to_numpy(), values.to_numpy()])
    points = points[np.isfinite(points[:, 1])]
    if len(points) == 0:
        return []
    window_starts = np.arange(0, len(points), _get_window_size(len(points)))
    window_sizes = np.diff(window_starts, append=len(points))
    means = np.add.reduceat(points, window_starts) / window_sizes[:, None]
    return list(means.tolist())
