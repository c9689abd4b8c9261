"""Supervised learning (`learning.method=answers`) on the labels in `info["answer"]`."""

import numpy as np

from bitspeak_core.config.schema import Settings
from bitspeak_core.errors import BadInput
from env_server.algorithms.base import TrainingBatch
from env_server.algorithms.off_policy import OffPolicyAlgorithm
from env_server.buffers.replay_buffer import ReplaySample
from env_server.envs.base import NO_LABEL, Team
from env_server.envs.episodes import PolicyOutput, Transition
from env_server.policies.normalizer import RunningNormalizer
from protos.agents_pb2 import PolicyLesson
from protos.packing import pack_flags, pack_floats


class SupervisedAlgorithm(OffPolicyAlgorithm):
    """Trains the pair by cross-entropy with the labeled action. It uses no reward or critic."""

    def __init__(
        self, settings: Settings, team: Team, normalizer: RunningNormalizer, episode_limit: int
    ) -> None:
        if not team.has_labels:
            raise BadInput(
                "learning.method=answers requires the correct action as info['answer'], but "
                f"reset returned none for the team '{team.name}'"
            )
        super().__init__(settings, team, normalizer, episode_limit)

    def store_transition(self, transition: Transition, policy_output: PolicyOutput) -> None:
        """Store the label as the action. Transitions with no label are excluded from the loss."""
        labels = transition.time_step.observations.labels
        if labels is not None:
            self._replay_buffer.add(
                transition._replace(actions=labels.clip(0)),
                off_policy=None,
                hidden_states=policy_output.hidden_states,
                loss_mask=labels != NO_LABEL,
            )
        self._update_normalizer(transition.time_step)

    def sample_transitions(self, batch_size: int, delay: int) -> ReplaySample | None:
        transitions = self._replay_buffer.sample(batch_size, delay)
        if transitions is None:
            return None
        return self._normalize_agent_inputs(transitions, delay)

    def compute_targets(self, batch: TrainingBatch) -> PolicyLesson:
        """Return the labels as [rows, logits] probabilities, one-hot in each action branch."""
        transitions = batch.transitions
        action_spec = self._team.action_spec
        probabilities = np.zeros((len(transitions.choices), action_spec.logit_count), np.float32)
        label_columns = action_spec.get_choice_columns(transitions.choices)
        np.put_along_axis(probabilities, label_columns, 1, axis=1)

        action_mask = transitions.observations.action_mask
        if action_mask is not None:
            if transitions.window:
                # A row with no label holds action 0, which its mask may exclude.
                probabilities[~transitions.window.loss_mask] = 0
            if probabilities[~action_mask].any():
                raise BadInput(
                    f"the environment's info['answer'] for the team '{self._team.name}' is an "
                    "action that its action_mask forbids"
                )
        return PolicyLesson(
            id=batch.id,
            chances=pack_floats(probabilities),
            legal=b"" if action_mask is None else pack_flags(action_mask),
            weights=self._pack_loss_weights(transitions),
        )
