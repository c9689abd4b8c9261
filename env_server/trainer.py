"""The state of a training run, and the method that advances it by one tick."""

from bitspeak_core.config.schema import Settings
from bitspeak_core.faults.schedule import FaultSpec
from bitspeak_core.plugins.loading import CodeAllowlist
from bitspeak_core.seeding import derive_seed
from bitspeak_core.training.serialization import StateDict
from env_server.envs.base import VectorEnv
from env_server.envs.episodes import EpisodeRunner, EpisodeSeeds, Policy
from env_server.policies.pair_policies import TrainingPolicy
from env_server.policies.random_rollout import RandomRollout
from env_server.policies.scripted import create_scripted_policies
from env_server.recording.recorder import TrainingRecorder
from env_server.tick import run_tick


class Trainer:
    """Runs every team's policy in the training environments, and records the results.

    Args:
        settings: the run's settings.
        envs: the training environments.
        training_policies: by team name, for the teams that are not scripted.
        random_rollout: the source of the probes' observations and the episode limit.
        allowlist: the user code that this service may run.
    """

    def __init__(
        self,
        settings: Settings,
        envs: VectorEnv,
        training_policies: dict[str, TrainingPolicy],
        random_rollout: RandomRollout,
        allowlist: CodeAllowlist,
    ) -> None:
        self.tick = 0
        self._total_ticks = settings.ticks
        self._team_names = [team.name for team in envs.teams]
        seed_keys = (settings.seed, settings.generation)

        self.training_policies = training_policies
        # The key is a string, as in the names of checkpoint parts.
        self.policies_by_team_index = {
            str(self._team_names.index(name)): policy for name, policy in training_policies.items()
        }
        self._scripted_policies = create_scripted_policies(settings.script, envs.teams, *seed_keys)
        policies: dict[str, Policy] = {**self._scripted_policies, **training_policies}
        self._policies = [policies[name] for name in self._team_names]

        episode_seeds = EpisodeSeeds.for_training(derive_seed(*seed_keys, "episodes"))
        self._runner = EpisodeRunner(envs, episode_seeds)
        self.recorder = TrainingRecorder(
            settings, self._runner, training_policies, random_rollout, allowlist
        )

    @property
    def is_finished(self) -> bool:
        return self.tick >= self._total_ticks or self.recorder.has_converged(self.tick)

    def set_fault_schedule(self, faults: list[FaultSpec]) -> None:
        self.recorder.faults = faults
        for policy in self.training_policies.values():
            policy.channel.set_fault_schedule(faults)

    def train_tick(self) -> None:
        """Run this tick's gradient updates, step the environments, and record the transitions."""
        if self.tick == 0:
            self.recorder.record_probes(0)
        transitions, policy_outputs = run_tick(self._runner, self._policies)
        self.recorder.record_tick(self.tick, transitions, policy_outputs)
        self.tick += 1

    def apply_pending_updates(self) -> None:
        for policy in self.training_policies.values():
            policy.apply_pending_updates()

    def state_dict(self) -> StateDict:
        """Return the checkpoint's `env` part, which has all the state but the networks."""
        team_states = {}
        for index, name in enumerate(self._team_names):
            if name in self.training_policies:
                policy_state = self.training_policies[name].state_dict()
                team_states[str(index)] = policy_state | self.recorder.state_dict(name)
            else:
                rng = self._scripted_policies[name].rng
                team_states[str(index)] = {"random": rng.bit_generator.state}
        return {"tick": self.tick, "play": self._runner.state_dict(), "teams": team_states}

    def load_state_dict(self, state: StateDict) -> bool:
        """Load `state`, and return False if the episodes in progress could not be restored."""
        self.tick = int(state["tick"])
        for index, name in enumerate(self._team_names):
            team_state = state["teams"][str(index)]
            if name in self.training_policies:
                self.training_policies[name].load_state_dict(team_state, self.tick)
                self.recorder.load_state_dict(name, team_state)
            else:
                self._scripted_policies[name].rng.bit_generator.state = team_state["random"]
        return self._runner.load_state_dict(state["play"])
