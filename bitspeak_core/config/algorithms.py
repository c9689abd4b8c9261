"""The registry of training algorithms. To add one, write its class and add its entry here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bitspeak_core.config.schema import Settings

ConfigLayer = dict[str, Any]  # values by dotted key, which override those of earlier layers


@dataclass(frozen=True)
class AlgorithmEntry:
    """What the processes that do not train need to know of an algorithm.

    Attributes:
        implementation: `module:Class` of its subclass of `Algorithm`.
        description: completes "The pair was trained by", in methods.md.
        defaults: its overrides of the schema's defaults, the first config layer.
        finetune: the overrides for a run that continues in its parent's environment.
        specific_keys: the settings, or prefixes of them, that it reads and some algorithm does not.
        list_techniques: returns a phrase for each of its features that can shape the language.
    """

    implementation: str
    description: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    finetune: Mapping[str, Any] = field(default_factory=dict)
    specific_keys: tuple[str, ...] = ()
    list_techniques: Callable[[Settings], list[str]] = lambda _: []


def _list_dqn_techniques(settings: Settings) -> list[str]:
    techniques = []
    if settings.critic.enabled:
        techniques.append("reward shaping by a state-value critic")
        if settings.critic.normalise:
            techniques.append("per-state advantage normalization")
    return techniques


CRITIC_KEYS = (
    "learning.discount",
    "learning.target_mix",
    "learning.target_every",
    "critic.hidden",
    "critic.activation",
    "critic.layer_norm",
    "critic.rate_scale",
    "critic.start_scale",
    "critic.weight_decay",
    "critic.max_grad_norm",
    "critic.precision",
)

# By the value of `learning.method`.
ALGORITHMS = {
    "distillation": AlgorithmEntry(
        implementation="env_server.algorithms.distillation:DistillationAlgorithm",
        description=(
            "policy distillation (Rusu et al. 2016) from a dueling double DQN critic that has the "
            "full observation"
        ),
        defaults={
            "observer.hidden": [64, 64, 64],
            "observer.activation": ["relu"],
            "observer.layer_norm": True,
            "observer.noise": 0.1,
            "explorer.hidden": [],
            "explorer.rate_scale": 1.5,
            "critic.hidden": [64, 64, 64],
            "critic.activation": ["relu"],
            "critic.layer_norm": True,
            "critic.rate_scale": 0.5,
            "critic.start_scale": 0.0,
            # A first reward could otherwise inflate Adam's second moment, and shrink later steps.
            "critic.max_grad_norm": 1.0,
        },
        finetune={
            "ticks": 2000,
            "learning.rate": 0.005,
            "epsilon.span": 0.0,
            "explorer.frozen_gain": 0.0,
        },
        specific_keys=(
            *CRITIC_KEYS,
            "learning.steps",
            "learning.temperature",
            "learning.weighting",
            "epsilon.curiosity",
            "epsilon.caution",
            "epsilon.critic_worlds",
        ),
        list_techniques=lambda _: ["distillation from a critic with the full observation"],
    ),
    "answers": AlgorithmEntry(
        implementation="env_server.algorithms.supervised:SupervisedAlgorithm",
        description="cross-entropy with the environment's labels",
        defaults={
            "ticks": 1000,
            "worlds.count": 64,
            "observer.hidden": [],
            "observer.sharpness": 1.6,
            "observer.weight_decay": 0.15,
            "observer.first_length_cost": 0.5,
            "explorer.hidden": [],
            "explorer.weight_decay": 0.012,
            "learning.stop_early": False,
            "learning.rate": 0.5,
            "learning.momentum": 0.7,
            "learning.lag": 0,
            "epsilon.end": 0.0,
            "epsilon.span": 0.0,
            "epsilon.hold": 1,
            "epsilon.greedy_worlds": 1.0,
        },
        finetune={"explorer.frozen_gain": 0.0},
        list_techniques=lambda _: ["cross-entropy on the environment's labels"],
    ),
    "dqn": AlgorithmEntry(
        implementation="env_server.algorithms.dqn:DqnAlgorithm",
        description="DQN (Mnih et al. 2015), with the two agents as one Q-network",
        defaults={
            "ticks": 3000,
            "worlds.count": 16,
            "explorer.frozen_gain": 0.135,
            "learning.stop_early": False,
            "learning.rate": 0.005,
            "learning.batch": 512,
            "learning.target_mix": 0.2,
            "learning.memory": 100_000,
            "learning.schedule": "decay",
            "epsilon.end": 0.1,
            "epsilon.span": 0.4,
            "epsilon.hold": 1,
        },
        finetune={
            "ticks": 300,
            "learning.rate": 0.003,
            "epsilon.span": 0.0,
            "explorer.frozen_gain": 0.0,
        },
        specific_keys=(
            *CRITIC_KEYS,
            "explorer.centre",
            "critic.enabled",
            "critic.normalise",
            "critic.least_scale",
            "learning.loss",
            "learning.beta",
            "learning.loss_per_action",
        ),
        list_techniques=_list_dqn_techniques,
    ),
}
