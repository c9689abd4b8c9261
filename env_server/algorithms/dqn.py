"""DQN (`learning.method=dqn`): the pair is the Q-network, and a critic may shape its rewards."""

from collections.abc import Mapping
from typing import ClassVar

from bitspeak_core.arrays import Floats
from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from bitspeak_core.seeding import derive_seed
from env_server.algorithms.base import MIN_DISCOUNT, TrainingBatch
from env_server.algorithms.off_policy import OffPolicyAlgorithm
from env_server.algorithms.value_critic import ValueCritic, ValueEstimates
from env_server.buffers.replay_buffer import ReplaySample
from env_server.envs.base import Team
from env_server.envs.episodes import PolicyOutput, Transition
from env_server.policies.normalizer import RunningNormalizer
from protos.agents_pb2 import ExplorerReply, Lesson, Update
from protos.packing import pack_actions, pack_flags, pack_floats, unpack_floats

MAX_DISCOUNT = 0.995
HORIZONS_PER_EPISODE = 5  # where a horizon is 1 / (1 − γ) steps


class DqnAlgorithm(OffPolicyAlgorithm):
    """Sends the Explorer one-step transitions, and trains a `ValueCritic` on its TD errors."""

    uses_agent_targets = True
    explorer_abilities: ClassVar[Mapping[int, str]] = {}
    critic: ValueCritic | None = None

    def __init__(
        self, settings: Settings, team: Team, normalizer: RunningNormalizer, episode_limit: int
    ) -> None:
        if team.needs_logits:
            raise BadInput(
                "learning.method=dqn supports neither action masks nor actions with several "
                f"branches, and the team '{team.name}' has one of these. Use the default preset, "
                "with learning.method=distillation"
            )
        if team.slot_count or settings.is_recurrent:
            feature = "receives messages from its teammates" if team.slot_count else "has memory"
            raise BadInput(
                f"the team '{team.name}' {feature}, but learning.method=dqn replays single "
                "transitions of single agents. Use the default preset, with "
                "learning.method=distillation"
            )
        super().__init__(settings, team, normalizer, episode_limit)
        if settings.critic.enabled:
            critic_seed = derive_seed(*self._seed_keys, "critic")
            self.critic = ValueCritic(settings, team, self.discount, critic_seed)
        # The critic's update is deferred, so that it overlaps the Observer's next forward pass.
        self._pending_estimates: ValueEstimates | None = None
        self._pending_update: tuple[Floats, Update] | None = None

    @staticmethod
    def compute_default_discount(episode_limit: int) -> float:
        return max(min(1 - HORIZONS_PER_EPISODE / episode_limit, MAX_DISCOUNT), MIN_DISCOUNT)

    def store_transition(self, transition: Transition, policy_output: PolicyOutput) -> None:
        """Store the transition normalized, since DQN keeps the random rollout's statistics."""
        normalizer = self._normalizer
        observations = normalizer.normalize_observations(transition.time_step.observations)
        rewards = normalizer.normalize_rewards(transition.result.rewards)
        normalized = Transition(
            time_step=transition.time_step._replace(observations=observations),
            actions=transition.actions,
            result=transition.result._replace(rewards=rewards),
            next_observations=normalizer.normalize_observations(transition.next_observations),
        )
        self._replay_buffer.add(normalized, off_policy=None)

    def sample_transitions(self, batch_size: int, delay: int) -> ReplaySample | None:
        return self._replay_buffer.sample(batch_size, delay)

    def compute_targets(self, batch: TrainingBatch) -> Lesson:
        """Return the batch's actions, rewards and terminations. A critic shapes the rewards."""
        transitions = batch.transitions
        rewards = transitions.rewards
        if self.critic:
            self.apply_pending_updates()
            estimates = self.critic.estimate_values(transitions)
            self._pending_estimates = estimates
            self._check_divergence(estimates.values.detach().numpy(), "critic's values")
            rewards = estimates.shaped_rewards
        return Lesson(
            id=batch.id,
            actions=pack_actions(transitions.choices),
            rewards=pack_floats(rewards),
            terminated=pack_flags(transitions.terminated),
        )

    def process_reply(self, batch: TrainingBatch, reply: ExplorerReply) -> None:
        td_errors = unpack_floats(reply.td_errors, 1, "TD errors", batch.update.batch_size)[:, 0]
        self._record_td_errors(td_errors)
        self.update_count += 1
        self._pending_update = (td_errors, batch.update.to_proto(self._settings.critic.rate_scale))

    def apply_pending_updates(self) -> None:
        if self.critic and self._pending_estimates and self._pending_update:
            td_errors, update = self._pending_update
            self.critic.update(self._pending_estimates, td_errors, update)
        self._pending_estimates = None
        self._pending_update = None
