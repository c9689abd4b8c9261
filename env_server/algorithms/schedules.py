"""Hyperparameter schedules. None depends on the faults, since that would confound recovery."""

from typing import NamedTuple

from bitspeak_core.config.reset_schedule import ResetEvent, get_reset_event, get_reset_interval
from bitspeak_core.config.schema import Settings
from protos.agents_pb2 import Update


class UpdateParameters(NamedTuple):
    """The hyperparameters of one gradient update."""

    batch_size: int
    learning_rate: float
    target_mix: float  # the Polyak coefficient τ of the target networks; 0 leaves them unchanged
    curiosity: float = 0  # the coefficient of the critic's novelty bonus; negative for a penalty
    entropy_bonus: float = 0
    length_cost: float = 0
    last_reset: ResetEvent | None = None  # the most recent replacement of a population member

    def to_proto(self, rate_scale: float) -> Update:
        """Return the `Update` for a network whose learning rate is multiplied by `rate_scale`."""
        return Update(learning_rate=self.learning_rate * rate_scale, target_mix=self.target_mix)


def _compute_exploration_remaining(settings: Settings, tick: int) -> float:
    """Return a value that decays linearly from 1 to 0 over `epsilon.span` of the run."""
    decay_ticks = settings.epsilon.span * settings.ticks
    return 1 - tick / decay_ticks if tick < decay_ticks else 0


def compute_epsilon(settings: Settings, tick: int) -> float:
    """Return ε at `tick`: a linear decay, multiplied by `epsilon.factor` after each round."""
    epsilon = settings.epsilon
    remaining = _compute_exploration_remaining(settings, tick)
    linear = epsilon.end + (epsilon.start - epsilon.end) * remaining
    return linear * epsilon.factor ** (tick // settings.learning.every)


def compute_learning_rate(settings: Settings, tick: int) -> float:
    """Return the learning rate at `tick`. The schedule restarts when a member is replaced."""
    if settings.learning.schedule == "constant" or not settings.ticks:
        return settings.learning.rate
    interval = get_reset_interval(settings, tick)
    progress_remaining = 1 - (tick - interval.start) / len(interval)
    factors = {
        "linear": progress_remaining,
        "quadratic": progress_remaining**2,
        "decay": min(1, 2 * progress_remaining),
    }
    return settings.learning.rate * factors[settings.learning.schedule]


def compute_observer_coefficients(settings: Settings, tick: int) -> tuple[float, float]:
    """Return the Observer's entropy bonus and length cost at `tick`.

    The bonus decays linearly to 0. The cost decays geometrically from `observer.first_length_cost`
    to `length_cost`. A high initial cost assigns short messages to frequent items before they
    converge to long ones, which are local optima.
    """
    progress_remaining = 1 - tick / max(settings.ticks, 1)
    entropy_bonus = settings.observer.entropy * progress_remaining
    final_cost = settings.length_cost
    if not final_cost:
        return entropy_bonus, 0.0
    initial_cost = max(settings.observer.first_length_cost, final_cost)
    return entropy_bonus, final_cost * (initial_cost / final_cost) ** progress_remaining


def schedule_updates(settings: Settings, tick: int) -> list[UpdateParameters]:
    """Return the gradient updates to run at `tick`.

    There is one round every `learning.every` ticks. It splits `learning.samples` transitions into
    batches, and the target networks are updated only after the last. In a population the round is
    repeated, so that each member gets about as many updates as a single agent would.
    """
    learning = settings.learning
    round_count, ticks_into_round = divmod(tick + 1, learning.every)
    if ticks_into_round:
        return []

    learning_rate = compute_learning_rate(settings, tick)
    target_mix = learning.target_mix if round_count % learning.target_every == 0 else 0.0
    novelty_bonus = settings.epsilon.curiosity * _compute_exploration_remaining(settings, tick)
    entropy_bonus, length_cost = compute_observer_coefficients(settings, tick)
    last_reset = get_reset_event(settings, get_reset_interval(settings, tick).start)

    updates = []
    for remaining_samples in range(learning.samples or learning.batch, 0, -learning.batch):
        is_last_batch = remaining_samples <= learning.batch
        update = UpdateParameters(
            batch_size=min(remaining_samples, learning.batch),
            learning_rate=learning_rate,
            target_mix=target_mix if is_last_batch else 0.0,
            curiosity=novelty_bonus - settings.epsilon.caution,
            entropy_bonus=entropy_bonus,
            length_cost=length_cost,
            last_reset=last_reset,
        )
        updates.append(update)
    return updates * max(settings.population.member_counts.values())
