"""One team's channel, which applies the active faults to messages.

The layouts rows, edges and slots are defined in graph.py.
"""

import copy
from collections import Counter, deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bitspeak_core.arrays import Bits, Bools, Ints
from bitspeak_core.faults.kinds import (
    MAX_DELAY,
    Fault,
    PassBack,
    Shuffle,
    Traffic,
    times,
)
from bitspeak_core.faults.schedule import FaultSpec
from bitspeak_core.plugins.loading import CodeAllowlist
from bitspeak_core.seeding import create_rng
from bitspeak_core.training.serialization import StateDict
from env_server.channel.fault_loader import FaultLoader, apply_custom_fault
from env_server.channel.graph import CommunicationGraph
from env_server.envs.episodes import TimeStep
from protos.message_space import MessageSpace

SENT_STAGE = "sent"  # the history's key for the messages before any fault


class BackwardStage(NamedTuple):
    """The backward pass through one fault."""

    backward: PassBack  # maps feedback on the fault's output to feedback on its input
    edge_mask: Bools | None = None  # from `CommunicationGraph.get_fault_mask`
    delay: int = 0  # the feedback belongs to the messages sent this many steps earlier


class Channel:
    """Applies a schedule of faults to one team's messages, in the schedule's order.

    Args:
        space: the message space.
        faults: the fault schedule.
        seed: with a fault's name, determines that fault's random draws.
        agent_names: the teammates that communicate, as in `CommunicationGraph`.
        fault_loader: creates the faults. The default has only the built-in ones.

    Attributes:
        label: the active faults, as the log records them.
        delay: the total delay of the active faults, in ticks.
    """

    def __init__(
        self,
        space: MessageSpace,
        faults: Sequence[FaultSpec],
        *seed: int | str,
        agent_names: Sequence[str] = (),
        fault_loader: FaultLoader | None = None,
    ) -> None:
        self._fault_loader = fault_loader or FaultLoader(CodeAllowlist())
        self.graph = CommunicationGraph(agent_names)
        self.label = ""
        self.delay = 0
        self._space = space
        self._seed = seed
        self._fault_schedule: dict[str, FaultSpec] = {}
        self._active_faults: dict[str, Fault] = {}
        # The faults that have a state: the active ones, or those loaded from a checkpoint.
        self._fault_instances: dict[str, Fault] = {}
        # For each recent tick, the messages as sent and after each fault. It is recorded even with
        # no delay, so that an injected delay has the same history as a scheduled one.
        self._history: deque[dict[str, Bits]] = deque(maxlen=MAX_DELAY)
        self.set_fault_schedule(faults)

    def set_fault_schedule(self, faults: Sequence[FaultSpec]) -> None:
        """Replace the schedule. It takes effect at the next `set_tick`."""
        # A fault's name seeds it, so it omits the end tick and the index, which injections change.
        name_counts: Counter[str] = Counter()
        self._fault_schedule = {}
        for spec in faults:
            # The name is a key of the state dict, where "/" would separate the parts of a path.
            name = f"{spec.untimed_spec}@{spec.start}".replace("/", " ")
            name_counts[name] += 1
            self._fault_schedule[f"{name}#{name_counts[name]}"] = spec

    def set_tick(self, tick: int) -> None:
        """Activate the faults that are scheduled for `tick`, and discard the others' state."""
        names = [name for name, spec in self._fault_schedule.items() if spec.is_active(tick)]
        if names == list(self._active_faults):
            return
        self._active_faults = {name: self._get_or_create_fault(name) for name in names}
        self._fault_instances = dict(self._active_faults)
        self.label = "+".join(self._fault_schedule[name].untimed_spec for name in names)
        self.delay = sum(fault.delay for fault in self._active_faults.values())

    @property
    def shuffle_faults(self) -> list[Shuffle]:
        """The active `shuffle` faults."""
        return [fault for fault in self._active_faults.values() if isinstance(fault, Shuffle)]

    def _get_or_create_fault(self, name: str) -> Fault:
        if name not in self._fault_instances:
            spec = self._fault_schedule[name]
            rng = create_rng(*self._seed, name)
            self._fault_instances[name] = self._fault_loader.create_fault(spec, self._space, rng)
        return self._fault_instances[name]

    def copy_for_replay(self) -> Channel:
        """Return a channel that shares the faults' RNGs, with an empty history and fault state."""
        replay_channel = copy.copy(self)
        replay_channel._history = deque(maxlen=MAX_DELAY)
        replay_channel._active_faults = {
            name: copy.copy(fault) for name, fault in self._active_faults.items()
        }
        for fault in replay_channel._active_faults.values():
            fault.state = {}
        return replay_channel

    def transmit_rollout(self, sent: Bits, time_step: TimeStep) -> Bits:
        """Return the [slots, length] messages received for the [rows, length] sent in a rollout."""
        sender_indices = time_step.observations.sender_indices
        if sender_indices is not None and self._active_faults:
            time_step = self._expand_to_edges(time_step, sender_indices)
        received, _ = self.transmit_messages(sent, time_step.agent_steps, sender_indices, time_step)
        return received

    def _expand_to_edges(self, time_step: TimeStep, sender_indices: Ints) -> TimeStep:
        """Return `time_step` with one entry for each edge in the fields that faults read."""
        _, active_edges = self.graph.get_active_edges(sender_indices)
        is_active = np.zeros(len(sender_indices) * self.graph.group_size, bool)
        is_active[active_edges] = True
        return time_step._replace(
            alive=is_active,
            episode_ids=self.graph.broadcast_to_edges(time_step.episode_ids),
            episode_steps=self.graph.broadcast_to_edges(time_step.episode_steps),
        )

    def transmit_messages(
        self,
        sent: Bits,
        agent_steps: Ints,
        sender_indices: Ints | None = None,
        time_step: TimeStep | None = None,
        sequential: bool = True,
    ) -> tuple[Bits, list[BackwardStage]]:
        """Return the [slots, length] received messages, and the stages of the backward pass.

        Args:
            sent: [rows, length] messages.
            agent_steps: [rows] steps since each agent entered its episode, at reception.
            sender_indices: [rows, slot_count], as in graph.py.
            time_step: the rollout's time step, or None for replayed messages.
            sequential: whether this call is the time step after the previous call. If not, the
                history is neither read nor written: the replay buffer has applied the delays.
        """
        messages = self.graph.broadcast_to_edges(sent)
        messages_by_stage = {SENT_STAGE: sent}
        backward_stages = []
        remaining_delay = 0 if sequential else self.delay
        for name, fault in self._active_faults.items():
            if sequential:
                get_past_messages = partial(self._get_past_messages, name, messages)
                feedback_delay = fault.delay
            else:
                get_past_messages = None
                feedback_delay = 0
                remaining_delay -= fault.delay
            steps_at_fault = self.graph.broadcast_to_edges(agent_steps) - remaining_delay
            traffic = Traffic(steps_at_fault, time_step, get_past_messages)
            spec = self._fault_schedule[name]
            if spec.is_custom:
                corrupted, backward = apply_custom_fault(fault, spec.name, messages, traffic)
            else:
                corrupted, backward = fault.apply(messages, traffic)
            edge_mask = self.graph.get_fault_mask(spec, len(messages))
            messages = corrupted if edge_mask is None else np.where(edge_mask, corrupted, messages)
            messages_by_stage[name] = messages
            backward_stages.append(BackwardStage(backward, edge_mask, feedback_delay))
        if sequential:
            self._history.append(messages_by_stage)

        if backward_stages and self._space.variable_length:
            # A fault may have inserted an end symbol. The symbols that it cuts off get no feedback.
            truncated = self._space.zero_after_end(messages)
            backward_stages.append(BackwardStage(times(truncated == messages)))
            messages = truncated
        return self.graph.gather_slots(messages, sender_indices), backward_stages

    def _get_past_messages(self, fault_name: str, current_messages: Bits, ticks_ago: int) -> Any:
        """Return the [edges, length] input of a fault at an earlier tick, or zeros before any."""
        if ticks_ago > len(self._history):
            return np.zeros_like(current_messages)
        messages_by_stage = self._history[-ticks_ago]
        fault_names = list(self._fault_schedule)
        # Its input is the output of the nearest preceding fault that was active at that tick.
        for name in reversed(fault_names[: fault_names.index(fault_name)]):
            if name in messages_by_stage:
                return messages_by_stage[name]
        return self.graph.broadcast_to_edges(messages_by_stage[SENT_STAGE])

    def state_dict(self) -> StateDict:
        """Return each fault's RNG and state, and the message history."""
        faults = {
            name: {"random": fault.rng.bit_generator.state, "memory": fault.state}
            for name, fault in self._fault_instances.items()
        }
        history = {
            str(index): {name: self._pack_history(messages) for name, messages in stages.items()}
            for index, stages in enumerate(self._history)
        }
        return {"faults": faults, "history": history}

    def load_state_dict(self, state: StateDict) -> None:
        """Load `state` into a new channel. Faults that are no longer scheduled are skipped."""
        for name, saved in state["faults"].items():
            if name in self._fault_schedule:
                fault = self._get_or_create_fault(name)
                fault.rng.bit_generator.state = saved["random"]
                fault.state = saved["memory"]
        for index in range(len(state["history"])):
            stages = state["history"][str(index)]
            self._history.append(
                {name: self._unpack_history(packed) for name, packed in stages.items()}
            )

    def _pack_history(self, messages: Bits) -> Bits:
        return np.packbits(messages, axis=1) if self._space.is_bits else messages

    def _unpack_history(self, packed: Any) -> Bits:
        if self._space.is_bits:
            return np.unpackbits(packed, axis=1, count=self._space.length)
        return np.asarray(packed)
