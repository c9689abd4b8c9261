"""The policies of a trainable team: training, greedy, and its critic's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bitspeak_core.config.reset_schedule import ResetEvent, get_reset_event
from bitspeak_core.config.schema import Settings
from bitspeak_core.training.serialization import StateDict
from env_server.algorithms.base import Algorithm
from env_server.algorithms.schedules import UpdateParameters
from env_server.channel.channel import Channel
from env_server.clients.agent import AnyAgentConnection
from env_server.clients.pair import AgentPair
from env_server.envs.episodes import Policy, PolicyOutput, TimeStep, Transition
from env_server.tick import exchange_messages

CreateMember = Callable[[ResetEvent], AnyAgentConnection]


@dataclass
class CriticPolicy(Policy):
    """The critic's greedy policy, which uses no channel. It is the `full_sight` baseline."""

    algorithm: Algorithm

    async def select_actions(self, time_step: TimeStep) -> PolicyOutput:
        return PolicyOutput(self.algorithm.select_critic_actions(time_step.observations))


@dataclass
class GreedyPolicy(Policy):
    """The pair's policy, with no exploration and no training."""

    pair: AgentPair
    channel: Channel

    async def select_actions(self, time_step: TimeStep) -> PolicyOutput:
        return await exchange_messages(self.pair, self.channel, time_step)


class TrainingPolicy(Policy):
    """The pair's exploring policy, which also runs the gradient updates of each tick.

    Args:
        settings: the run's settings.
        pair: the team's agents.
        algorithm: the team's algorithm.
        create_member: returns the connection to a newly initialized population member.
    """

    _last_output: PolicyOutput

    def __init__(
        self,
        settings: Settings,
        pair: AgentPair,
        algorithm: Algorithm,
        create_member: CreateMember,
    ) -> None:
        self._settings = settings
        self._create_member = create_member
        self.pair = pair
        self.tick = 0

        seed_keys = (settings.seed, settings.generation, pair.team.name)
        self.channel = pair.create_channel(settings.faults, *seed_keys)
        self.algorithm = algorithm

    async def select_actions(self, time_step: TimeStep) -> PolicyOutput:
        """Run this tick's updates, and return the actions after exploration."""
        self.channel.set_tick(self.tick)
        reset_event = get_reset_event(self._settings, self.tick)
        if reset_event:
            self._replace_member(reset_event)

        # Acting shares the requests of the tick's last update, which saves a round trip.
        updates = self.algorithm.schedule_updates(self.tick)
        for update in updates[:-1]:
            await self._act_and_train(time_step=None, update=update)
        last_update = updates[-1] if updates else None
        greedy_output = await self._act_and_train(time_step, last_update)
        self._last_output = self.algorithm.apply_exploration(greedy_output, time_step, self.tick)
        return self._last_output

    def _replace_member(self, reset_event: ResetEvent) -> None:
        members: list[Any] = self.pair.get_population(reset_event.role).members
        index = reset_event.member_index
        members[index] = members[index].replace_connection(self._create_member(reset_event))

    async def _act_and_train(
        self, time_step: TimeStep | None, update: UpdateParameters | None
    ) -> PolicyOutput:
        batch = self.algorithm.sample_batch(update, self.channel.delay) if update else None
        return await exchange_messages(self.pair, self.channel, time_step, self.algorithm, batch)

    def store_transition(self, transition: Transition) -> None:
        self.algorithm.store_transition(transition, self._last_output)
        self.tick += 1

    def apply_pending_updates(self) -> None:
        """Finish the last update now. The next tick would do so first, so results are unchanged."""
        self.algorithm.apply_pending_updates()
        self.pair.observer.apply_pending_updates()

    def state_dict(self) -> StateDict:
        state: StateDict = {
            "channel": self.channel.state_dict(),
            "update_statistics": self.pair.update_statistics.state_dict(),
        }
        if self.pair.is_recurrent:
            state["observer"] = self.pair.observer.members[0].state_dict()
            state["explorer"] = {"carries": self.pair.explorer.hidden_states.values}
        return state | self.algorithm.state_dict()

    def load_state_dict(self, state: StateDict, tick: int) -> None:
        self.channel.load_state_dict(state["channel"])
        self.algorithm.load_state_dict(state)
        if self.pair.is_recurrent:
            for member in self.pair.observer.members:
                member.load_state_dict(state["observer"])
            self.pair.explorer.hidden_states.values = state["explorer"]["carries"].copy()
        self.pair.update_statistics.load_state_dict(state["update_statistics"])
        self.tick = tick
