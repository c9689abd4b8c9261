"""Evaluation of the greedy policy on seeded episodes, with separate environments and channels."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from bitspeak_core.arrays import Bits
from bitspeak_core.faults.schedule import check_fault_agents, parse_faults
from bitspeak_core.seeding import create_rng, derive_seed
from env_server.channel.channel import Channel
from env_server.clients.pair import AgentPair
from env_server.envs.base import VectorEnv
from env_server.envs.episodes import (
    EpisodeRunner,
    EpisodeSeeds,
    Policy,
    PolicyOutput,
    TimeStep,
    Transition,
)
from env_server.policies.intervention import InterventionPolicy
from env_server.policies.pair_policies import CriticPolicy, GreedyPolicy, TrainingPolicy
from env_server.policies.scripted import create_scripted_policies
from env_server.recording.info_means import InfoAverager
from env_server.recording.message_log import MessageLogBuffer, build_log_schema
from env_server.recording.vocabulary import VocabularyCounter
from env_server.tick import run_tick
from protos import FULL_SIGHT
from protos.control_pb2 import EvaluateRequest, EvaluateResponse

MAX_WARMUP_ROUNDS = 128
STEP_LIMIT_NOTE = "Some episodes were truncated at the step limit, which worlds.max_steps sets."


class Evaluator:
    """Runs one evaluation: exhaust `run_episodes`, and then call `build_response`.

    Args:
        request: the episodes, faults and scripts to evaluate with.
        envs: new environments.
        training_policies: by team name. Their agents are used, and their state is unchanged.
    """

    _runner: EpisodeRunner

    def __init__(
        self,
        request: EvaluateRequest,
        envs: VectorEnv,
        training_policies: dict[str, TrainingPolicy],
    ) -> None:
        self._request = request
        self._envs = envs
        self._training_policies = training_policies
        self._team_names = [team.name for team in envs.teams]
        self._space = next(iter(training_policies.values())).pair.space

        policies = self._create_baseline_policies()
        observer_index = request.observer_index if request.HasField("observer_index") else None
        explorer_index = request.explorer_index if request.HasField("explorer_index") else None
        pairs = {
            name: policy.pair.copy_for_rollout(observer_index, explorer_index)
            for name, policy in training_policies.items()
            if name not in policies
        }
        self._intervention_policies: dict[str, InterventionPolicy] = {}
        channels = {name: self._create_channel(pair) for name, pair in pairs.items()}
        for name, pair in pairs.items():
            if request.intervene:
                rng = create_rng(request.seed, name, "others")
                self._intervention_policies[name] = InterventionPolicy(pair, channels[name], rng)
                policies[name] = self._intervention_policies[name]
            else:
                policies[name] = GreedyPolicy(pair, channels[name])
        self._policies = [policies[name] for name in self._team_names]
        self._shuffle_faults = [
            fault for channel in channels.values() for fault in channel.shuffle_faults
        ]

        self._info_averagers = {name: InfoAverager() for name in self._team_names}
        self._vocabularies = {name: VocabularyCounter(self._space) for name in pairs}
        self._symbol_counts: Counter[str] = Counter()
        self._message_counts: Counter[str] = Counter()
        self._indices_by_item: dict[bytes, int] = {}
        self._episode_item_indices = np.zeros(request.episodes, "<i8")

    def _create_baseline_policies(self) -> dict[str, Policy]:
        """Return the policy of each team that `request.scripts` names: a script, or its critic."""
        policies: dict[str, Policy] = {}
        script_names = {}
        for name, script in self._request.scripts.items():
            if script == FULL_SIGHT and name in self._training_policies:
                policies[name] = CriticPolicy(self._training_policies[name].algorithm)
            else:
                script_names[name] = script
        policies |= create_scripted_policies(script_names, self._envs.teams, self._request.seed)
        return policies

    def _create_channel(self, pair: AgentPair) -> Channel:
        team_name = pair.team.name
        specs = [*self._request.faults, self._request.team_faults.get(team_name, "none")]
        faults = parse_faults(specs, self._space.length)
        sender_names = [name for team in self._envs.teams for name in team.sender_names]
        check_fault_agents(faults, sender_names)
        channel = pair.create_channel(faults, self._request.seed, team_name, "evaluation")
        channel.set_tick(0)
        return channel

    def run_episodes(
        self, make_warmup_envs: Callable[[], VectorEnv], shuffle_pool_size: int
    ) -> Iterator[pa.Table | None]:
        """Run every episode. After each step, yield a table of log rows if one is ready, or None.

        Args:
            make_warmup_envs: returns the environments that generate a `shuffle` fault's messages.
            shuffle_pool_size: the minimum number of those messages.
        """
        request = self._request
        if self._shuffle_faults:
            with closing(make_warmup_envs()) as warmup_envs:
                yield from self._fill_shuffle_pools(warmup_envs, shuffle_pool_size)

        seeds = EpisodeSeeds.for_evaluation(request.seed)
        self._runner = EpisodeRunner(self._envs, seeds, request.episodes)
        is_population = any(
            policy.pair.is_population for policy in self._training_policies.values()
        )
        schema = build_log_schema(self._envs.teams, self._space, is_population)
        log = MessageLogBuffer(self._envs.teams, self._space, seeds, schema)

        while not self._runner.is_finished:
            transitions, policy_outputs = run_tick(self._runner, self._policies)
            self._record_statistics(transitions, policy_outputs)
            if request.log:
                log.add(request.tick, transitions, policy_outputs)
            should_flush = request.log and (log.is_full or self._runner.is_finished)
            yield log.pop_table() if should_flush else None

        for policy in self._intervention_policies.values():
            yield from policy.run_interventions()

    def _record_statistics(
        self, transitions: list[Transition], policy_outputs: list[PolicyOutput]
    ) -> None:
        for name, transition, output in zip(
            self._team_names, transitions, policy_outputs, strict=True
        ):
            self._info_averagers[name].add(transition.result.infos)
            if output.sent is not None:
                messages = output.sent[transition.time_step.alive_rows]
                self._vocabularies[name].add(messages)
                self._symbol_counts[name] += int(np.count_nonzero(messages))  # 0 is padding
                self._message_counts[name] += len(messages)
        if self._request.held_out:
            self._record_items(transitions[0].time_step)

    def _record_items(self, time_step: TimeStep) -> None:
        """Record the index of each episode's item, which is the start of a game's observation."""
        item_size = self._envs.teams[0].layout[0].size
        items = time_step.observations.vectors[time_step.alive_rows, :item_size]
        episode_ids = time_step.episode_ids[time_step.alive_rows]
        self._episode_item_indices[episode_ids] = [
            self._indices_by_item.setdefault(item.tobytes(), len(self._indices_by_item))
            for item in items
        ]

    def _fill_shuffle_pools(self, warmup_envs: VectorEnv, min_pool_size: int) -> Iterator[None]:
        """Fill each `shuffle` fault's pool from other complete episodes, run without that fault."""
        warmup = Evaluator(self._request, warmup_envs, self._training_policies)
        pools: list[list[Bits]] = [[] for _ in self._shuffle_faults]
        for fault, pool in zip(warmup._shuffle_faults, pools, strict=True):
            fault.recorded_messages = pool

        for round_number in range(1, MAX_WARMUP_ROUNDS + 1):
            seed = derive_seed(self._request.seed, "rehearsal", round_number)
            seeds = EpisodeSeeds.for_training(seed)
            runner = EpisodeRunner(warmup_envs, seeds, warmup_envs.env_count)
            while not runner.is_finished:
                run_tick(runner, warmup._policies)
                yield None
            if all(sum(map(len, pool)) >= min_pool_size for pool in pools):
                break

        for fault, pool in zip(self._shuffle_faults, pools, strict=True):
            fault.set_pool(np.concatenate(pool))

    def build_response(self) -> EvaluateResponse:
        """Return each team's results, with the returns in the order of the episode ids."""
        # The columns are the episode id, each team's return, and the environment index.
        finished_episodes = self._runner.pop_returns()
        order = finished_episodes[:, 0].argsort()
        returns_by_team = finished_episodes[order, 1:-1].T

        response = EvaluateResponse()
        for name, returns in zip(self._team_names, returns_by_team, strict=True):
            team = response.teams.add(name=name, returns=returns.astype("<f8").tobytes())
            team.info.update(self._info_averagers[name].compute_means())
            response.notes.extend(self._info_averagers[name].get_notes())
            if self._request.held_out:
                team.item_indices = self._episode_item_indices.tobytes()
            if name in self._intervention_policies:
                pseudovalues = self._intervention_policies[name].pseudovalues
                team.listening = pseudovalues.astype("<f8").tobytes()
            if name in self._vocabularies:
                team.vocabulary = len(self._vocabularies[name].get_distinct_messages())
            if self._space.variable_length and self._message_counts[name]:
                team.length = self._symbol_counts[name] / self._message_counts[name]
        if self._envs.hit_step_limit:
            response.notes.append(STEP_LIMIT_NOTE)
        return response
