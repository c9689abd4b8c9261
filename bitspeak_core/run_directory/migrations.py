"""Everything that depends on an older stored format.

Each `migrate_` function takes what any release stored, and returns or updates it to be what this
release stores. Stored files are never rewritten by opening them. Format 1 is release 0.1.0's, and
format 2 is 0.2.0's.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bitspeak_core.errors import BadInput
from bitspeak_core.run_directory.log_schema import EXPLORING, PLAY_MODES

FORMAT_VERSION = 3

FORMAT_1_RENAMED_KEYS = {
    "critic.stakes": "critic.normalise",
    "critic.least_stakes": "critic.least_scale",
}
# The behavior of format 1, in the settings that later releases added.
FORMAT_1_IMPLICIT_SETTINGS = {
    "learning.method": "dqn",
    "learning.stop_early": False,
    "epsilon.hold": 1,
    "epsilon.greedy_worlds": 0.0,
    "observer.sees": "all",
    "explorer.sees": "none",
    "worlds.own_channel": True,
}
# Their observations are flat vectors already, so `worlds.flatten` makes no difference.
FORMAT_1_BUILTIN_ENVS = ("simple", "simple_tag", "simple_spread")
# It measured the normalization statistics on 50 ticks of 16 environments.
FORMAT_1_NORMALIZER_SAMPLE_COUNT = 800
# The value for a log without the column `play`. In format 1 every environment explores.
DEFAULT_PLAY = PLAY_MODES[EXPLORING]

OUTDATED_LISTENING_NOTE = (
    "The run stores a biased estimate of listening, which is omitted. "
    "To measure it, run bitspeak eval RUN --json."
)
OUTDATED_HELD_OUT_NOTE = (
    "The run stores a held-out interval that treats repeats of an item as independent, which is "
    "omitted. To measure it, run bitspeak eval RUN."
)


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a run's settings, by dotted key, in the current format.

    A user's own file is returned unchanged: only a run's has the key `generation`.
    """
    if "pending" in config:  # format 2 has this key, and clipped one gradient without a setting
        clips_gradient = config.get("learning.method") == "distillation"
        current = {key: value for key, value in config.items() if key != "pending"}
        return {"critic.max_grad_norm": 1.0 if clips_gradient else 0.0} | current
    is_format_1 = "generation" in config and "learning.method" not in config
    if not is_format_1:
        return config
    renamed = {FORMAT_1_RENAMED_KEYS.get(key, key): value for key, value in config.items()}
    flatten = config.get("env") not in FORMAT_1_BUILTIN_ENVS
    return FORMAT_1_IMPLICIT_SETTINGS | {"worlds.flatten": flatten} | renamed


def has_provenance(record: Mapping[str, Any]) -> bool:
    """Return whether a run.json has `made_by`. A format 1 run has only its library versions."""
    return "made_by" in record


def is_unbiased_listening(listening: Mapping[str, Any] | None) -> bool:
    """Return False for release 0.2.0's plug-in estimate from 16 draws, which names no estimator."""
    return listening is not None and "estimator" in listening


def migrate_summary(summary: dict[str, Any]) -> None:
    """Replace, in place, each estimate that release 0.2.0 computed wrongly by a note."""
    notes = list(summary.get("notes", []))
    for team in summary.get("teams", {}).values():
        if "listening" in team and not is_unbiased_listening(team["listening"]):
            del team["listening"]
            notes.append(OUTDATED_LISTENING_NOTE)
        held_out = team.get("held_out")
        if held_out and "gap_interval" not in held_out:
            held_out["return_interval"] = [None, None]
            held_out["gap_interval"] = [None, None]
            notes.append(OUTDATED_HELD_OUT_NOTE)
    summary["notes"] = list(dict.fromkeys(notes))


def check_sweep_is_resumable(plan: Mapping[str, Any], directory: object) -> None:
    """Raise BadInput for a format 1 sweep, whose plan does not record what made its runs."""
    if plan["format_version"] == 1:
        raise BadInput(
            f"{directory} was made by bitspeak 0.1.0. Old and new results would mix. "
            "Choose another directory with --out"
        )


def migrate_learner_state(
    state: dict[str, Any], parameter_shapes: Mapping[str, tuple[int, ...]], weights_only: bool
) -> None:
    """Update a learner's saved state in place. Formats 1 and 2 have flat vectors of all weights.

    Args:
        state: an agent's or critic's state.
        parameter_shapes: by name, the shapes of the trainable parameters in the module's order.
        weights_only: leave out the training state, which may be that of other shapes.
    """
    if "adam" not in state:
        return
    for key in ("weights", "target"):
        state[key] = _join_split_keys(state[key])
    if weights_only:
        return

    adam = state.pop("adam")
    state["pass_count"] = 0
    state["optimizer"] = {}
    if adam["steps"]:
        first_moments = _split_flat_vector(adam["mean"], parameter_shapes)
        second_moments = _split_flat_vector(adam["square"], parameter_shapes)
        for name in parameter_shapes:
            state["optimizer"][name] = {
                "step": adam["steps"],
                "exp_avg": first_moments[name],
                "exp_avg_sq": second_moments[name],
            }
    for queued in state.pop("steps", {}).values():  # there is at most one
        state["pending_update"] = {
            "learning_rate": queued["rate"],
            "target_mix": queued["target_mix"],
            "gradients": _split_flat_vector(queued["gradient"], parameter_shapes),
        }


def _join_split_keys(arrays: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return arrays by name. A "/" in a name was stored as if it separated the keys of a path."""
    joined: dict[str, Any] = {}
    for key, value in arrays.items():
        if isinstance(value, dict):
            joined |= _join_split_keys(value, f"{prefix}{key}/")
        else:
            joined[prefix + key] = value
    return joined


def _split_flat_vector(vector: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    boundaries = np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1]
    parts = np.split(vector, boundaries)
    return {
        name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }


def migrate_observer_state(state: dict[str, Any]) -> None:
    """Update the Observer's own entries of its saved state in place."""
    # In format 1 the target network shares the online network's logit statistics.
    state.setdefault("target_statistics", state["statistics"])


def migrate_normalizer_state(state: dict[str, Any]) -> None:
    """Update a checkpoint's `scale` part in place."""
    state.setdefault("moments", np.array([state["mean"], state["deviation"] ** 2]))
    state.setdefault("count", FORMAT_1_NORMALIZER_SAMPLE_COUNT)
    # Weights from 0.2.0 and earlier were trained on clipped outliers and unscaled pixels.
    state.setdefault("is_clipping", True)
    state.setdefault("max_pixel", 255)


def migrate_trainer_state(state: dict[str, Any]) -> None:
    """Update a checkpoint's `env` part in place."""
    # A finished episode has its number, each team's return, and its environment's index.
    # Format 1 lacks the last.
    finished = state["play"]["finished"]
    missing_column_count = 2 + len(state["teams"]) - finished.shape[1]
    state["play"]["finished"] = np.pad(finished, [(0, 0), (0, missing_column_count)])
    for team in state["teams"].values():
        if "replay" not in team:  # a scripted team
            continue
        team.setdefault("update_statistics", {})
        replay = team["replay"]
        replay.setdefault("off_policy", np.zeros(len(replay.get("rows", ())), bool))
        no_history = {
            "recent": np.zeros(0),
            "rows": np.zeros((0, 4)),
            "extremes": np.array([np.inf, -np.inf]),
            "since": 0,
        }
        team.setdefault("convergence", no_history)
