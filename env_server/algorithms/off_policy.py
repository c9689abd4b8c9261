"""The base class of the algorithms that have a replay buffer and ε-greedy exploration."""

import numpy as np

from bitspeak_core.arrays import Floats
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import DivergenceError
from bitspeak_core.seeding import create_rng
from bitspeak_core.training.serialization import StateDict
from env_server.algorithms import schedules
from env_server.algorithms.base import Algorithm
from env_server.buffers.replay_buffer import ReplayBuffer, ReplaySample
from env_server.envs.base import ObservationBatch, Team
from env_server.envs.episodes import PolicyOutput, TimeStep
from env_server.policies.exploration import EpsilonGreedy, assign_rollout_modes
from env_server.policies.normalizer import RunningNormalizer
from protos.packing import pack_floats

# No return is this many times larger than a typical reward, so such a value has diverged.
DIVERGENCE_FACTOR = 1e6


class OffPolicyAlgorithm(Algorithm):
    """A subclass defines `store_transition`, `sample_transitions` and `compute_targets`."""

    def __init__(
        self, settings: Settings, team: Team, normalizer: RunningNormalizer, episode_limit: int
    ) -> None:
        super().__init__(settings, team, normalizer, episode_limit)
        buffer_size = settings.learning.memory
        hidden_size = settings.observer.memory + settings.explorer.memory
        self._replay_buffer = ReplayBuffer(
            buffer_size=None if buffer_size == "auto" else buffer_size,
            rows_per_tick=settings.worlds.count * len(team.agents),
            team=team,
            rng=create_rng(*self._seed_keys, "replay"),
            window_length=min(settings.learning.window, episode_limit) if hidden_size else 1,
            hidden_size=hidden_size,
        )
        self.rollout_modes = assign_rollout_modes(settings, self.has_critic_policy)
        self._exploration_rng = create_rng(*self._seed_keys, "epsilon")
        self._exploration = EpsilonGreedy(settings, team, self.rollout_modes, self._exploration_rng)

    def schedule_updates(self, tick: int) -> list[schedules.UpdateParameters]:
        return schedules.schedule_updates(self._settings, tick)

    def apply_exploration(
        self, greedy_output: PolicyOutput, time_step: TimeStep, tick: int
    ) -> PolicyOutput:
        action_gaps = self.compute_action_gaps(time_step.observations)
        return self._exploration.apply_exploration(greedy_output, action_gaps, time_step, tick)

    def compute_epsilon(self, tick: int) -> float:
        return schedules.compute_epsilon(self._settings, tick)

    def compute_action_gaps(self, observations: ObservationBatch) -> Floats | None:
        """Return the critic's [rows, logits] action gaps, or None if it has no action values."""
        return None

    def _normalize_agent_inputs(self, transitions: ReplaySample, delay: int) -> ReplaySample:
        """Normalize the agents' observations, for an update that needs no next-step messages."""
        normalize = self._normalizer.normalize_observations
        observations = normalize(transitions.observations)
        sender_observations = observations
        if delay and not transitions.window:
            sender_observations = normalize(transitions.sender_observations)
        return transitions._replace(
            observations=observations,
            sender_observations=sender_observations,
            next_sender_observations=None,
        )

    @staticmethod
    def _pack_loss_weights(transitions: ReplaySample, importance: Floats | float = 1) -> bytes:
        """Return a window's [rows] loss weights, scaled to a mean of 1, or b"" with no window."""
        if not transitions.window:
            return b""
        weights = transitions.window.loss_mask * importance
        return pack_floats(weights / (weights.mean() or 1))

    def _record_td_errors(self, td_errors: Floats) -> None:
        self._check_divergence(td_errors, "TD errors")
        self.td_error_sum += float(np.abs(td_errors).sum()) / len(td_errors)

    def _check_divergence(self, values: Floats, description: str) -> None:
        typical_reward = 1 if self._normalizer.enabled else max(self._normalizer.reward_scale, 1)
        largest = np.abs(values).max()
        # The negated comparison is also true for NaN.
        if not largest < DIVERGENCE_FACTOR * typical_reward:
            raise DivergenceError(
                f"the {description} of team '{self._team.name}' reached {largest:.3g}"
            )

    def state_dict(self) -> StateDict:
        return super().state_dict() | {
            "replay": self._replay_buffer.state_dict(),
            "random": self._exploration_rng.bit_generator.state,
            "exploration": self._exploration.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self._replay_buffer.load_state_dict(state["replay"])
        self._exploration_rng.bit_generator.state = state["random"]
        if self._settings.epsilon.hold > 1:
            self._exploration.load_state_dict(state["exploration"])
