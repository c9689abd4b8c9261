"""The interface of the training algorithms, and the batch that one update uses."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from bitspeak_core.arrays import Ints
from bitspeak_core.config.algorithms import ALGORITHMS
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.seeding import create_rng
from bitspeak_core.training.serialization import StateDict
from env_server.algorithms.schedules import UpdateParameters
from env_server.buffers.replay_buffer import ReplaySample
from env_server.envs.base import ObservationBatch, Team
from env_server.envs.episodes import PolicyOutput, TimeStep, Transition
from env_server.policies.normalizer import RunningNormalizer
from protos import agents_pb2 as pb

if TYPE_CHECKING:
    from bitspeak_core.training.learner import Learner

# `Lesson` holds DQN's transitions, and `PolicyLesson` holds target action probabilities.
ExplorerTargets = pb.Lesson | pb.PolicyLesson

# Below this, a sparse reward is too small a few steps away, and languages collapse.
MIN_DISCOUNT = 0.9
# Above this, a Q-critic is slow to separate the actions' values.
MAX_DISCOUNT = 0.99


class TrainingBatch(NamedTuple):
    """The data and hyperparameters of one update."""

    id: int
    transitions: ReplaySample
    update: UpdateParameters
    member_indices: dict[str, int]  # by role: the population member that trains on this batch

    @property
    def row_count(self) -> int:
        return len(self.transitions.agent_steps)


class Critic(Protocol):
    """What a checkpoint and the run's records need from a critic."""

    learner: Learner

    def state_dict(self) -> StateDict: ...

    def load_state_dict(self, state: StateDict, weights_only: bool) -> pb.Restored: ...


class Algorithm(ABC):
    """One team's training algorithm. It owns the buffer, exploration, critic and update schedule.

    In each tick, `TrainingPolicy` and `exchange_messages` call:

        for update in schedule_updates(tick):
            batch = sample_batch(update, delay)
            compute_targets(batch), update_critic(batch), process_reply(batch, reply)
        apply_exploration(...), store_transition(...)

    Args:
        settings: the run's settings.
        team: the team that is trained.
        normalizer: the team's observation and reward normalizer.
        episode_limit: the maximum number of steps in an episode.

    Attributes:
        uses_agent_targets: whether its batches read the agents' target networks.
        explorer_abilities: each `Ability` that it requires, with advice for an Explorer without it.
        has_critic_policy: whether it overrides `select_critic_actions`.
        critic: saved as a checkpoint part of its own, and transferred by `--from`.
        rollout_modes: [envs] GREEDY, EXPLORING or CRITIC, for the log and the learning curve.
        discount: `learning.discount`, with `auto` resolved.
        update_count: the number of updates so far, which a subclass increments.
        td_error_sum: the sum over those of the mean absolute TD error, if it has one.
    """

    uses_agent_targets: ClassVar[bool] = False
    explorer_abilities: ClassVar[Mapping[int, str]] = {
        pb.ABILITY_POLICY_LESSONS: "To run without it, add --set learning.method=dqn"
    }
    has_critic_policy: ClassVar[bool] = False
    critic: Critic | None = None
    rollout_modes: Ints

    def __init__(
        self, settings: Settings, team: Team, normalizer: RunningNormalizer, episode_limit: int
    ) -> None:
        self._settings = settings
        self._team = team
        self._normalizer = normalizer
        self._seed_keys = (settings.seed, settings.generation, team.name)
        # The normalization of a frozen agent's inputs must not change.
        explorer_has_view = any(part.shown for part in team.layout)
        self._updates_normalizer = settings.freeze == "none" or (
            settings.freeze == "explorer" and not explorer_has_view
        )
        if settings.learning.discount == "auto":
            self.discount = self.compute_default_discount(episode_limit)
        else:
            self.discount = settings.learning.discount
        self.update_count = 0
        self.td_error_sum = 0.0

    @staticmethod
    def compute_default_discount(episode_limit: int) -> float:
        """Return the γ whose horizon, 1 / (1 − γ), is one episode."""
        return max(min(1 - 1 / episode_limit, MAX_DISCOUNT), MIN_DISCOUNT)

    @abstractmethod
    def schedule_updates(self, tick: int) -> list[UpdateParameters]:
        """Return the gradient updates to run at `tick`."""

    @abstractmethod
    def sample_transitions(self, batch_size: int, delay: int) -> ReplaySample | None:
        """Return normalized transitions from the buffer, or None if it has none yet.

        Args:
            batch_size: the number of transitions.
            delay: the channel's delay in ticks.
        """

    @abstractmethod
    def compute_targets(self, batch: TrainingBatch) -> ExplorerTargets:
        """Return the Explorer's training targets. Its client adds the messages and views."""

    def update_critic(self, batch: TrainingBatch) -> None:  # noqa: B027
        """Do the part of the update that does not depend on the Explorer's reply."""

    def process_reply(self, batch: TrainingBatch, reply: pb.ExplorerReply) -> None:
        """Do the part of the update that depends on the Explorer's reply, and count the update."""
        self.update_count += 1

    def apply_pending_updates(self) -> None:  # noqa: B027
        """Apply any critic update that was deferred until the next batch."""

    @abstractmethod
    def apply_exploration(
        self, greedy_output: PolicyOutput, time_step: TimeStep, tick: int
    ) -> PolicyOutput:
        """Return the pair's output with the actions to execute, and their exploration flags."""

    def compute_epsilon(self, tick: int) -> float | None:
        """Return the probability of a random action, if exploration is ε-greedy."""
        return None

    @abstractmethod
    def store_transition(self, transition: Transition, policy_output: PolicyOutput) -> None:
        """Add one tick's transitions to the buffer."""

    def select_critic_actions(self, observations: ObservationBatch) -> Ints:
        """Return the critic's [rows] greedy actions for unnormalized observations."""
        raise BadInput(
            "the script full_sight requires a critic that selects actions: expected "
            f"learning.method=distillation, got {self._settings.learning.method}"
        )

    def sample_batch(self, update: UpdateParameters, delay: int) -> TrainingBatch | None:
        """Return the batch for `update`, or None if the buffer has no transitions yet."""
        transitions = self.sample_transitions(update.batch_size, delay)
        if transitions is None:
            return None
        return TrainingBatch(self.update_count, transitions, update, self._select_members())

    def _select_members(self) -> dict[str, int]:
        """Return the member of each role to update. Each round visits every pair once."""
        population = self._settings.population
        round_index, pair_index = divmod(self.update_count, population.pair_count)
        if population.pair_count > 1:
            rng = create_rng(*self._seed_keys, "pairs", round_index)
            pair_index = int(rng.permutation(population.pair_count)[pair_index])
        observer_index, explorer_index = divmod(pair_index, population.explorers)
        return {"observer": observer_index, "explorer": explorer_index}

    def _update_normalizer(self, time_step: TimeStep) -> None:
        if self._updates_normalizer:
            self._normalizer.update_moments(time_step.observations.vectors[time_step.alive_rows])
            self._normalizer.update_max_pixel(time_step.observations.pixels)

    def state_dict(self) -> StateDict:
        """Return all state but the critic's, which is a separate checkpoint part."""
        return {"updates": self.update_count, "td_total": self.td_error_sum}

    def load_state_dict(self, state: StateDict) -> None:
        self.update_count = int(state["updates"])
        self.td_error_sum = float(state["td_total"])


def create_algorithm(
    settings: Settings, team: Team, normalizer: RunningNormalizer, episode_limit: int
) -> Algorithm:
    """Return an instance of the registry's class for `learning.method`."""
    algorithm_class = pkgutil.resolve_name(ALGORITHMS[settings.learning.method].implementation)
    algorithm: Algorithm = algorithm_class(settings, team, normalizer, episode_limit)
    return algorithm
