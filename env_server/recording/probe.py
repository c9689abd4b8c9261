"""Probes: a pair's messages and actions for observations that are the same in every run."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from bitspeak_core.arrays import Bits, Floats, Ints
from bitspeak_core.faults.schedule import FaultSpec
from env_server.channel.channel import Channel
from env_server.clients.pair import AgentPair
from env_server.clients.scheduling import run_round_robin
from env_server.envs.base import ObservationBatch, StepResult, Team
from env_server.envs.episodes import EpisodeSeeds, TimeStep, Transition
from env_server.policies.random_rollout import ENV_COUNT, SEEDS, RandomRollout
from env_server.recording.message_log import MessageLogBuffer, build_log_schema
from env_server.tick import exchange_messages

PROBE_TICKS = 25


class _MultiTickChannel(Channel):
    """Transmits several ticks' messages in one call, so that a probe needs only one request."""

    time_steps: list[TimeStep]  # the ticks that the next call's rows consist of

    def transmit_rollout(self, sent: Bits, time_step: TimeStep) -> Bits:
        has_faults = bool(self.label)
        if not has_faults and len(self.time_steps) > 1:
            return sent
        for shuffle in self.shuffle_faults:
            shuffle.set_pool(sent[time_step.alive_rows])
        sent_by_tick = np.split(sent, len(self.time_steps))
        received = []
        for tick_sent, tick_time_step in zip(sent_by_tick, self.time_steps, strict=True):
            received.append(super().transmit_rollout(tick_sent, tick_time_step))
        return np.concatenate(received)


def _concatenate_time_steps(time_steps: list[TimeStep]) -> TimeStep:
    alive = np.concatenate([step.alive for step in time_steps])
    return TimeStep(
        observations=ObservationBatch.concatenate([step.observations for step in time_steps]),
        alive=alive,
        alive_rows=np.flatnonzero(alive),
        episode_ids=np.concatenate([step.episode_ids for step in time_steps]),
        episode_steps=np.concatenate([step.episode_steps for step in time_steps]),
        agent_steps=np.concatenate([step.agent_steps for step in time_steps]),
    )


class Probe:
    """Queries a pair on the first steps of the random rollout's first episodes.

    The actions are not executed, so the rows have no reward.
    """

    def __init__(self, random_rollout: RandomRollout, teams: list[Team], pair: AgentPair) -> None:
        self._pair = pair
        self._teams = teams
        self._episode_count = ENV_COUNT
        if random_rollout.episode_limit == 1:
            self._episode_count = ENV_COUNT * PROBE_TICKS

        team_index = teams.index(pair.team)
        time_steps = []
        for transitions in random_rollout.ticks[:PROBE_TICKS]:
            time_step = transitions[team_index].time_step
            alive = time_step.alive & (time_step.episode_ids < self._episode_count)
            time_steps.append(time_step._replace(alive=alive, alive_rows=np.flatnonzero(alive)))

        # Each request's input, and the ticks that it consists of.
        if pair.is_recurrent or pair.team.slot_count:
            self._requests = [(step, [step]) for step in time_steps if step.alive.any()]
        else:
            self._requests = [(_concatenate_time_steps(time_steps), time_steps)]

    def collect_messages(self) -> tuple[Ints, Floats]:
        """Return the first Observer's [rows, length] messages, and what it observed for each.

        The observations are [rows, features]: its unnormalized vector, and then any pixels.
        """
        pair = self._pair.copy_for_rollout(observer_index=0, explorer_index=0)
        selector = pair.team.make_selector("observer")
        channel = _MultiTickChannel(pair.space, [], agent_names=pair.team.sender_names)
        messages = []
        features = []
        for time_step, tick_time_steps in self._requests:
            channel.time_steps = tick_time_steps
            (output,) = run_round_robin([exchange_messages(pair, channel, time_step)])
            messages.append(cast(Bits, output.sent)[time_step.alive_rows])
            observations = time_step.observations.select_rows(time_step.alive_rows)
            parts: list[Any] = [observations.vectors[:, selector.vector_columns]]
            if selector.pixel_columns is not None and observations.pixels is not None:
                parts.append(observations.pixels[:, selector.pixel_columns])
            features.append(np.hstack(parts))
        return np.concatenate(messages).astype(int), np.concatenate(features)

    def collect_rows(
        self, probe_index: int, tick: int, faults: Sequence[FaultSpec], *seed_keys: int
    ) -> pa.Table:
        """Return one probe's log rows. In a population each Observer is paired with one Explorer.

        Args:
            probe_index: the probe's number in the run, which determines its episode ids.
            tick: the value of the `tick` column.
            faults: the faults to apply, which must be active from tick 0.
            seed_keys: seed the channel, together with the team's name and `tick`.
        """
        team = self._pair.team
        space = self._pair.space
        # Each probe gives the same episodes new ids, and their seeds are unchanged.
        first_episode_id = probe_index * self._episode_count
        episode_seeds = EpisodeSeeds(SEEDS.base, SEEDS.offset - first_episode_id)
        schema = build_log_schema(self._teams, space, self._pair.is_population)
        log = MessageLogBuffer([team], space, episode_seeds, schema)

        for observer_index in range(len(self._pair.observer.members)):
            explorer_index = observer_index % len(self._pair.explorer.members)
            pair = self._pair.copy_for_rollout(observer_index, explorer_index)
            channel = _MultiTickChannel(
                space,
                faults,
                *seed_keys,
                team.name,
                "probe",
                tick,
                agent_names=team.sender_names,
                fault_loader=pair.fault_loader,
            )
            channel.set_tick(0)
            for time_step, tick_time_steps in self._requests:
                channel.time_steps = tick_time_steps
                (output,) = run_round_robin([exchange_messages(pair, channel, time_step)])
                episode_ids = time_step.episode_ids + first_episode_id
                transition = Transition(
                    time_step=time_step._replace(episode_ids=episode_ids),
                    actions=output.actions,
                    result=_make_empty_result(len(time_step.alive)),
                    next_observations=time_step.observations,
                )
                log.add(tick, [transition], [output])

        table = log.pop_table()
        reward_index = table.schema.get_field_index("reward")
        return table.set_column(reward_index, "reward", pa.nulls(len(table), pa.float64()))


def _make_empty_result(row_count: int) -> StepResult:
    return StepResult(
        rewards=np.zeros(row_count),
        terminated=np.zeros(row_count, bool),
        truncated=np.zeros(row_count, bool),
    )
