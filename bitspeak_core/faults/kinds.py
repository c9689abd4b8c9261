"""The fault classes. Each parses its argument, corrupts messages and has a backward pass.

Defining a subclass of `Fault` here registers it. Its name in lower case is the fault's name on the
command line, and its one-line docstring is its row in docs/faults.md. What is said of a bit also
holds for a symbol. Feedback is [messages, length] for bits, and [messages, length, vocab_size]
for symbols.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bitspeak_core.arrays import Bits, Bools, Floats, Ints
from bitspeak_core.faults.arguments import FaultValues, format_positions, number, parse_positions
from bitspeak_core.seeding import hash_counters
from protos.message_space import MessageSpace

MAX_DELAY = 100
FAULT_CLASSES: dict[str, type[Fault]] = {}
# A backward function: it maps the feedback on a fault's output to the feedback on its input.
PassBack = Callable[[Floats], Floats]


def times(factor: Any) -> PassBack:
    """Return the backward function of an elementwise fault.

    Args:
        factor: the derivative of each output bit, broadcastable to [messages, length].
    """

    def scale_feedback(feedback: Floats) -> Floats:
        has_vocab_axis = feedback.ndim > 2
        return feedback * (np.expand_dims(factor, -1) if has_vocab_axis else factor)

    return scale_feedback


class Traffic(NamedTuple):
    """The context of a batch of messages.

    Attributes:
        agent_steps: [messages] steps since each agent entered its episode.
        time_step: the environments' `TimeStep`, with each row's `episode_ids`, `episode_steps`
            and `alive`. It is None for replayed messages.
        get_past_messages: returns this fault's input of the given number of ticks ago. It is
            None for replayed transitions that are not part of a sequence.
    """

    agent_steps: Ints
    time_step: Any = None
    get_past_messages: Callable[[int], Bits] | None = None


class Fault:
    """The base class of channel faults. A subclass defines `apply`.

    Attributes:
        example: a valid argument, for error messages and the docs.
        unit: the axis label for the fault's strength in the figure of `stress`.
        values: the parsed argument.
        state: arrays that persist between ticks, and are saved in checkpoints.
    """

    example: ClassVar[str]
    unit: ClassVar[str]

    def __init_subclass__(cls, base: bool = False) -> None:
        if cls.__module__ == __name__ and not base:
            FAULT_CLASSES[cls.__name__.lower()] = cls

    def __init__(self, values: FaultValues, space: MessageSpace, rng: np.random.Generator) -> None:
        self.values = values
        self.space = space
        self.rng = rng
        self.state: dict[str, Any] = {}

    @staticmethod
    def read(argument: str, length: int) -> FaultValues:
        """Parse `argument` for messages of `length`. Raise ValueError if it is invalid.

        The default accepts any comma-separated numbers, or none.
        """
        return tuple(float(text) for text in argument.split(",")) if argument else ()

    @staticmethod
    def format_argument(values: FaultValues) -> str:
        """Return the canonical argument that `read` parses to `values`."""
        return ",".join(repr(float(value)).removesuffix(".0") for value in values)

    @classmethod
    def strengths(cls, space: MessageSpace) -> dict[float, str]:
        """Return the arguments that `stress` evaluates, by their strength."""
        return {1: cls.example}

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        """Return the corrupted [messages, length] array, and the backward function."""
        raise NotImplementedError

    @property
    def delay(self) -> int:
        """The number of steps by which the fault delays a message."""
        return 0


class Chance(Fault, base=True):
    """The base class of faults whose argument is a probability."""

    example = "0.1"
    unit = "probability per bit"

    @staticmethod
    def read(argument: str, length: int) -> FaultValues:
        return (number(argument, "probability", 0, 1),)

    @classmethod
    def strengths(cls, space: MessageSpace) -> dict[float, str]:
        return {probability: str(probability) for probability in (0.05, 0.1, 0.2, 0.35, 0.5)}

    def sample_keep_mask(self, *shape: int) -> Bools:
        """Return a mask of `shape` in which each element is False with the fault's probability."""
        return self.rng.random(shape, np.float32) >= self.values[0]

    def map_symbols(self, messages: Bits, mapping: Callable[[Any], Ints]) -> tuple[Bits, PassBack]:
        """Substitute each symbol, and return the result with its backward function.

        Args:
            messages: [messages, length] sent symbols.
            mapping: takes symbols that broadcast to [messages, length, n], and returns the
                symbols that would be received for them, in that shape.
        """

        def map_feedback(feedback: Floats) -> Floats:
            received_by_symbol = mapping(np.arange(self.space.vocab_size))
            if self.space.is_bits:
                derivative: Any = received_by_symbol[..., 1] - received_by_symbol[..., 0]
                return np.asarray(feedback * derivative)
            return np.take_along_axis(feedback, received_by_symbol, axis=2)

        received = mapping(messages[..., None])[..., 0]
        return received.astype(messages.dtype), map_feedback


class Mask(Fault):
    """The listed bits are set to 0, and get no feedback."""

    example = "8-15"
    unit = "last bits masked"
    read = staticmethod(parse_positions)
    format_argument = staticmethod(format_positions)

    @classmethod
    def strengths(cls, space: MessageSpace) -> dict[float, str]:
        counts = sorted({math.ceil(space.length * eighths / 8) for eighths in range(1, 9)})
        return {count: f"{space.length - count}-{space.length - 1}" for count in counts}

    @cached_property
    def keep_mask(self) -> Bools:
        """[length], True at the positions that the fault leaves unchanged."""
        return ~np.isin(np.arange(self.space.length), self.values)

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        return messages * self.keep_mask, times(self.keep_mask)


class Stuck(Mask):
    """The listed bits are set to 1, and get no feedback."""

    example = "2,5"
    unit = "last bits stuck at 1"

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        return np.where(self.keep_mask, messages, 1), times(self.keep_mask)


class Flip(Chance):
    """Binary symmetric channel: each bit flips with this probability, which negates feedback."""

    unit = "probability per binary digit"

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        vocab_size = self.space.vocab_size
        bits_per_symbol = (vocab_size - 1).bit_length()
        bit_values = 2 ** np.arange(bits_per_symbol)
        is_flipped = ~self.sample_keep_mask(*messages.shape, bits_per_symbol)
        xor_mask = (is_flipped * bit_values).sum(axis=2, keepdims=True)
        return self.map_symbols(messages, lambda sent: (sent ^ xor_mask) % vocab_size)


class Swap(Chance):
    """Substitution: each symbol becomes another with this probability. Feedback is mapped back."""

    @classmethod
    def strengths(cls, space: MessageSpace) -> dict[float, str]:
        if space.is_bits:  # it would duplicate `flip`
            return {}
        return super().strengths(space)

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        vocab_size = self.space.vocab_size
        shape = (*messages.shape, 1)
        is_swapped = ~self.sample_keep_mask(*shape)
        offsets = is_swapped * self.rng.integers(1, vocab_size, shape)
        return self.map_symbols(messages, lambda sent: (sent + offsets) % vocab_size)


class Erase(Chance):
    """Erasure: each bit is set to 0 with this probability, and then gets no feedback."""

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        keep_mask = self.sample_keep_mask(*messages.shape)
        return messages * keep_mask, times(keep_mask)


class Drop(Chance):
    """Packet loss: a whole message is set to 0 with this probability, and then gets no feedback."""

    unit = "probability per message"

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        keep_mask = self.sample_keep_mask(len(messages), 1)
        return messages * keep_mask, times(keep_mask)


class Burst(Drop):
    """Burst loss: outages drop this fraction of the messages, and have this mean length."""

    example = "0.05,4"
    unit = "loss rate, in outages of 4 steps"

    @staticmethod
    def read(argument: str, length: int) -> FaultValues:
        rate_text, _, length_text = argument.partition(",")
        loss_rate = number(rate_text, "loss rate", 0, 1)
        mean_length = number(length_text, "mean outage length", 1, 1e6)
        # At least one message is delivered between two outages.
        max_loss_rate = mean_length / (mean_length + 1)
        if loss_rate > max_loss_rate:
            raise ValueError(
                f"with a mean outage length of {mean_length:g}, the loss rate must be at most "
                f"{max_loss_rate:.3g}, got {loss_rate:g}"
            )
        return loss_rate, mean_length

    @classmethod
    def strengths(cls, space: MessageSpace) -> dict[float, str]:
        return {loss_rate: f"{loss_rate},4" for loss_rate in Chance.strengths(space)}

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        # Each agent's link is a two-state Markov chain (the Gilbert model). Transitions that are
        # replayed singly are dropped independently, at its stationary loss rate.
        if traffic.get_past_messages is None:
            return super().apply(messages, traffic)
        loss_rate, mean_length = self.values
        down_probability: Any = loss_rate
        if "down" in self.state:
            stay_down_probability = 1 - 1 / mean_length
            go_down_probability = loss_rate / (mean_length * (1 - loss_rate))
            down_probability = np.where(
                self.state["down"], stay_down_probability, go_down_probability
            )
        self.state["down"] = self.rng.random((len(messages), 1)) < down_probability
        keep_mask = ~self.state["down"]
        return messages * keep_mask, times(keep_mask)


class Delay(Fault):
    """Latency: a message arrives this many steps late, after zeros. Feedback goes back to it."""

    example = "2"
    unit = "steps"

    @staticmethod
    def read(argument: str, length: int) -> FaultValues:
        step_count = number(argument, "delay", 0, MAX_DELAY)
        if not step_count.is_integer():
            raise ValueError(f"the delay must be an integer number of steps, got {argument}")
        return (step_count,)

    @classmethod
    def strengths(cls, space: MessageSpace) -> dict[float, str]:
        return {step_count: str(step_count) for step_count in (1, 2, 3, 5, 8)}

    @property
    def delay(self) -> int:
        return int(self.values[0])

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        # Without a history `messages` are already delayed: replay selects earlier observations.
        if traffic.get_past_messages and self.delay:
            messages = traffic.get_past_messages(self.delay)
        has_arrived = (traffic.agent_steps >= self.delay)[:, None]
        return messages * has_arrived, times(has_arrived)


class Shuffle(Fault):
    """A message from a random step of another episode arrives instead. There is no feedback."""

    # The pool holds complete episodes. The environments step in lockstep, so a pool of the latest
    # messages would leak the step number.
    example = ""
    POOL_SIZE = 4096
    SOURCE_ROW_COUNT = 16  # in training, only the episodes of these first rows enter the pool

    def __init__(self, values: FaultValues, space: MessageSpace, rng: np.random.Generator) -> None:
        super().__init__(values, space, rng)
        # While this is a list, messages pass unchanged and are appended to it, for `set_pool`.
        self.recorded_messages: list[Bits] | None = None
        self._has_fixed_pool = False
        self._hash_key = rng.integers(2**63, dtype=np.uint64)

    @staticmethod
    def read(argument: str, length: int) -> FaultValues:
        if argument:
            raise ValueError(f"shuffle takes no argument, got '{argument}'")
        return ()

    @classmethod
    def strengths(cls, space: MessageSpace) -> dict[float, str]:
        return {}

    def set_pool(self, messages: Bits) -> None:
        """Fix the pool to [messages, length], for a rollout that has no earlier episodes."""
        self.state["pool"] = messages
        self._has_fixed_pool = True

    def apply(self, messages: Bits, traffic: Traffic) -> tuple[Bits, PassBack]:
        no_feedback = times(0)
        time_step = traffic.time_step
        if time_step is None:
            return self._rotate_rows(messages), no_feedback
        if self.recorded_messages is not None:
            self.recorded_messages.append(messages[time_step.alive])
            return messages, no_feedback
        if not self._has_fixed_pool:
            self._update_pool(messages, time_step)
        return self._sample_pool(messages, time_step), no_feedback

    def _rotate_rows(self, messages: Bits) -> Bits:
        """Return a replayed batch with each row replaced by another, or zeros if it has one row."""
        shift = self.rng.integers(1, max(len(messages), 2))
        if len(messages) <= 1:
            return np.zeros_like(messages)
        return np.roll(messages, shift, axis=0)

    def _sample_pool(self, messages: Bits, time_step: Any) -> Bits:
        """Return one message of the pool for each row, or zeros while the pool is empty."""
        pool: Bits = self.state["pool"]
        if not len(pool):
            return np.zeros_like(messages)
        episode_ids = time_step.episode_ids
        agent_count = np.count_nonzero(episode_ids == episode_ids[0])
        agent_indices = np.arange(len(messages)) % agent_count
        # Unlike sequential draws, a hash is independent of the other episodes in the batch.
        hashes = hash_counters(self._hash_key, episode_ids, time_step.episode_steps, agent_indices)
        return pool[hashes % len(pool)]

    def _update_pool(self, messages: Bits, time_step: Any) -> None:
        """Buffer this tick's messages, and move those of finished episodes into the pool.

        In `state`, "pool" and "episodes" are the pool's messages and their episode ids. The keys
        "open pool" and "open episodes" are the same for the episodes that are still running.
        """
        state = self.state
        source_rows = np.flatnonzero(time_step.alive[: self.SOURCE_ROW_COUNT])
        for key, column in (("pool", messages), ("episodes", time_step.episode_ids)):
            state.setdefault(key, column[:0])
            buffered = state.get(f"open {key}", column[:0])
            state[f"open {key}"] = np.concatenate([buffered, column[source_rows]])

        running_ids = time_step.episode_ids[: self.SOURCE_ROW_COUNT]
        is_finished = (state["open episodes"][:, None] != running_ids).all(axis=1)
        if not is_finished.any():
            return
        episode_order = state["open episodes"][is_finished].argsort(kind="stable")
        finished_rows = np.flatnonzero(is_finished)[episode_order]
        for key in ("pool", "episodes"):
            state[key] = np.concatenate([state[key], state[f"open {key}"][finished_rows]])
            state[f"open {key}"] = state[f"open {key}"][~is_finished]

        # Keep the newest POOL_SIZE messages, extended back to the start of an episode.
        episode_ids = state["episodes"]
        oldest_id = episode_ids[max(len(episode_ids) - self.POOL_SIZE, 0)]
        first_row = np.argmax(episode_ids == oldest_id)
        state["pool"] = state["pool"][first_row:]
        state["episodes"] = episode_ids[first_row:]
