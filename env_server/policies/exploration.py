"""Exploration: the actions that replace the Explorer's during training."""

import numpy as np

from bitspeak_core.arrays import Bools, Floats, Ints
from bitspeak_core.config.schema import Settings
from bitspeak_core.run_directory.log_schema import CRITIC, EXPLORING, GREEDY
from bitspeak_core.training.serialization import StateDict, copy_arrays_into
from env_server.algorithms import schedules
from env_server.envs.base import Team
from env_server.envs.episodes import PolicyOutput, TimeStep

ZIPF_EXPONENT = 2.0
# After an action with a larger gap, the rewards are a poor estimate of the critic's own return.
OFF_POLICY_ACTION_GAP = 1.0


def assign_rollout_modes(settings: Settings, has_critic_policy: bool) -> Ints:
    """Return GREEDY, EXPLORING or CRITIC for each training environment.

    The critic acts in some environments, so that it learns even if the channel transmits nothing.
    """
    env_count = settings.worlds.count
    modes = np.full(env_count, EXPLORING)
    if has_critic_policy:
        critic_env_count = int(env_count * settings.epsilon.critic_worlds)
        modes[env_count - critic_env_count :] = CRITIC
    greedy_env_count = int(env_count * settings.epsilon.greedy_worlds)
    modes[:greedy_env_count] = GREEDY
    return modes


class EpsilonGreedy:
    """Temporally extended ε-greedy exploration (Dabney et al. 2021).

    A random action is repeated for a Zipf-distributed number of steps, up to `epsilon.hold`.
    Independent random actions cancel out, and never reach the goal of a task such as MountainCar.
    """

    def __init__(
        self, settings: Settings, team: Team, rollout_modes: Ints, rng: np.random.Generator
    ) -> None:
        self._settings = settings
        self._team = team
        self._rng = rng

        # These arrays have a row for each agent in each environment.
        self._modes = rollout_modes.repeat(len(team.agents))
        self._row_count = len(self._modes)
        self._can_explore = self._modes != GREEDY
        self._is_critic_row = self._modes == CRITIC
        # Half the environments never repeat, since fine control is learned from short deviations.
        env_indices = np.arange(self._row_count) // len(team.agents)
        self._max_durations = np.where(env_indices % 2, 1, settings.epsilon.hold)
        self._repeated_actions: Ints = np.zeros(self._row_count, int)
        self._remaining_steps: Ints = np.zeros(self._row_count, int)

    def apply_exploration(
        self,
        greedy_output: PolicyOutput,
        action_gaps: Floats | None,
        time_step: TimeStep,
        tick: int,
    ) -> PolicyOutput:
        """Return `greedy_output` with the actions to execute, and their exploration flags.

        Args:
            greedy_output: the pair's messages and actions.
            action_gaps: [rows, logits] the critic's, or None if it has no action values.
            time_step: the observations that the actions are for.
            tick: the current tick, which determines ε.
        """
        action_spec = self._team.action_spec
        random_actions, is_random = self._sample_random_actions(time_step, tick)

        greedy_actions = greedy_output.actions
        if action_gaps is not None:
            action_mask = time_step.observations.action_mask
            critic_actions = action_spec.select_greedy(-action_gaps, action_mask)
            greedy_actions = np.where(self._is_critic_row, critic_actions, greedy_actions)
        actions = np.where(is_random, random_actions, greedy_actions)

        off_policy = actions != greedy_actions
        if action_gaps is not None:
            columns = action_spec.get_action_columns(actions)
            selected_gaps = np.take_along_axis(action_gaps, columns, axis=1)
            off_policy |= selected_gaps.max(axis=1) > OFF_POLICY_ACTION_GAP
        return greedy_output._replace(
            actions=actions,
            explored=is_random | self._is_critic_row,
            off_policy=off_policy,
            behavior_indices=self._modes,
        )

    def _sample_random_actions(self, time_step: TimeStep, tick: int) -> tuple[Ints, Bools]:
        """Return a random action for every row, and the mask of the rows that execute it."""
        action_spec = self._team.action_spec
        action_mask = time_step.observations.action_mask
        epsilon = schedules.compute_epsilon(self._settings, tick)

        explore_samples, action_samples = self._rng.random((2, self._row_count))
        is_random = (explore_samples < epsilon) & self._can_explore
        if self._team.needs_logits:
            actions = action_spec.sample_uniform(self._row_count, action_mask, self._rng)
        else:
            actions = (action_samples * action_spec.action_count).astype(int)
        if self._settings.epsilon.hold <= 1:
            return actions, is_random

        # A repetition stops at the end of an episode, or when its action becomes invalid.
        is_repeating = (self._remaining_steps > 0) & (time_step.agent_steps > 0)
        if action_mask is not None:
            columns = action_spec.get_action_columns(self._repeated_actions)
            is_repeating &= np.take_along_axis(action_mask, columns, axis=1).all(axis=1)
        durations = np.minimum(self._rng.zipf(ZIPF_EXPONENT, self._row_count), self._max_durations)
        new_durations = np.where(is_random, durations, 0)
        self._remaining_steps = np.where(is_repeating, self._remaining_steps, new_durations) - 1
        self._repeated_actions = np.where(is_repeating, self._repeated_actions, actions)
        return self._repeated_actions, is_random | is_repeating

    def state_dict(self) -> StateDict:
        return {"held": self._repeated_actions, "left": self._remaining_steps}

    def load_state_dict(self, state: StateDict) -> None:
        copy_arrays_into(self.state_dict(), state)
