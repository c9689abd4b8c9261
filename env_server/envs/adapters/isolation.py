"""Detecting state that outlives an episode, or that copies of an environment share.

Training, evaluation and each baseline use different copies, and a resume replays episodes from
their seeds. So an episode must depend on its seed and actions alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import accumulate, cycle
from typing import NamedTuple, Protocol

from bitspeak_core.errors import BitspeakError
from env_server.envs.adapters.benign_state import ShuffleRestorer, is_periodic_timer
from env_server.envs.adapters.layers import API_WRAPPERS, get_layers
from env_server.envs.adapters.mpe_channel import NoChannelWrapper
from env_server.envs.adapters.rollouts import Rollout, RolloutEnv
from env_server.envs.adapters.single_agent import SingleAgentWrapper

MIN_REFERENCE_EPISODES = 3
MAX_REFERENCE_EPISODES = 32
MIN_REFERENCE_STEPS = 96
# Unseeded randomness differs between trials. If n episodes each have an outcome of probability p,
# the same mismatch recurs in every trial with a probability of about
# (p(1 - p)^(2n - 1))^TRIAL_COUNT.
TRIAL_COUNT = 5
ADAPTER_WRAPPERS = (SingleAgentWrapper.__name__, NoChannelWrapper.__name__)
SHARED_STATE_ERROR = (
    "{name} has state that all its copies share: an episode changes when another copy is "
    "created or stepped. Keep state in attributes of self that __init__ or reset creates, and not "
    "in class attributes, module variables or an inner environment created outside the function"
)
PERSISTENT_STATE_ERROR = (
    "{name} has state that outlives an episode, in {layer}: the same seed and actions give other "
    "observations or rewards in a used copy than in a new one. Evaluation uses new copies, so it "
    "would not measure what was trained. "
    "Make reset(seed=...) restore all state and reseed every generator. Remove running "
    "normalization, which worlds.scale does and saves with the pair. For a curriculum, train each "
    "level with --from. If the state is intended, --set worlds.check=false accepts it"
)


class EnvSource(Protocol):
    name: str

    def reload_code(self) -> None:
        """Import the environment's code again, which resets its class and module variables."""

    def make_rollout_env(self, depth: int = 0) -> RolloutEnv:
        """Return a new copy, without its `depth` outermost wrappers."""


class EpisodePlan(NamedTuple):
    seed: int
    max_steps: int | None  # None runs the complete episode


class RolloutComparison(NamedTuple):
    expected: list[Rollout]
    actual: list[Rollout]  # empty if the environment raised an exception

    @property
    def differs(self) -> bool:
        return not _match_all(self.expected, self.actual)


class IsolationResult(NamedTuple):
    is_repeatable: bool  # whether each episode depended on its seed and actions alone
    error: str | None = None  # None too if the cause is randomness, or acts like it


class _OrderRestoringSource:
    """An `EnvSource` whose copies undo their in-place shuffles before each reset."""

    def __init__(self, source: EnvSource) -> None:
        self.name = source.name
        self._source = source
        with closing(source.make_rollout_env()) as env:
            self._restorer = ShuffleRestorer(env)

    def reload_code(self) -> None:
        self._source.reload_code()

    def make_rollout_env(self, depth: int = 0) -> RolloutEnv:
        env = self._source.make_rollout_env(depth)
        self._restorer.attach_to(env)
        return env


def check_isolation(source: EnvSource, env: RolloutEnv, rollouts: list[Rollout]) -> IsolationResult:
    """Replay the first episodes in the used copy, and in a new one beside another.

    Args:
        source: makes further copies. Its code is reloaded only to confirm a mismatch.
        env: a copy that has run `rollouts` and nothing else.
        rollouts: its episodes, in order.
    """
    plans = [
        EpisodePlan(rollout.seed, None if rollout.is_complete else rollout.step_count)
        for rollout in rollouts
    ]
    reference_count = _count_reference_episodes(rollouts)
    expected = rollouts[:reference_count]
    reference_plans = plans[:reference_count]
    used_copy = RolloutComparison(expected, _replay_reversed(env, reference_plans))
    interleaved = RolloutComparison(expected, _run_interleaved(source, reference_plans))
    if not interleaved.differs:
        if not used_copy.differs:
            return IsolationResult(is_repeatable=True)
        if is_periodic_timer(env, used_copy.expected, used_copy.actual):
            return IsolationResult(is_repeatable=False)
    try:
        error = _diagnose_mismatch(_OrderRestoringSource(source), plans, reference_count)
    finally:
        source.reload_code()
    return IsolationResult(is_repeatable=False, error=error)


def _diagnose_mismatch(
    source: EnvSource, plans: list[EpisodePlan], reference_count: int
) -> str | None:
    """Return an error message, or None if the mismatch is random or harmless."""
    if _is_reproducible(source, lambda: _compare_interleaved(source, plans[:reference_count])):
        return SHARED_STATE_ERROR.format(name=source.name)
    if not _is_reproducible(source, lambda: _compare_used_copy(source, plans, reference_count)):
        return None
    # An environment may clean up as an episode ends, which the plans can skip.
    complete_plans = [EpisodePlan(plan.seed, None) for plan in plans]
    source.reload_code()
    if (
        complete_plans != plans
        and not _compare_used_copy(source, complete_plans, reference_count).differs
    ):
        return None
    layer = _find_stateful_layer(source, plans, reference_count)
    return PERSISTENT_STATE_ERROR.format(name=source.name, layer=layer)


def _count_reference_episodes(rollouts: list[Rollout]) -> int:
    """Return how many of the first episodes are compared. The others only age the copy."""
    totals = accumulate(rollout.step_count for rollout in rollouts[:MAX_REFERENCE_EPISODES])
    return max(sum(total <= MIN_REFERENCE_STEPS for total in totals), MIN_REFERENCE_EPISODES)


def _is_reproducible(source: EnvSource, compare: Callable[[], RolloutComparison]) -> bool:
    """Return whether every trial, each from newly imported code, shows the same mismatch."""
    first_trial = None
    for _ in range(TRIAL_COUNT):
        source.reload_code()
        trial = compare()
        if first_trial is None:
            first_trial = trial
        if not (trial.differs and all(map(_match_all, trial, first_trial, strict=True))):
            return False
    return True


def _compare_interleaved(source: EnvSource, plans: list[EpisodePlan]) -> RolloutComparison:
    with closing(source.make_rollout_env()) as env:
        expected = [env.run_episode(*plan) for plan in plans]
    return RolloutComparison(expected, _run_interleaved(source, plans))


def _compare_used_copy(
    source: EnvSource, plans: list[EpisodePlan], reference_count: int, depth: int = 0
) -> RolloutComparison:
    with closing(source.make_rollout_env(depth)) as env:
        rollouts = [env.run_episode(*plan) for plan in plans]
        replayed = _replay_reversed(env, plans[:reference_count])
        return RolloutComparison(expected=rollouts[:reference_count], actual=replayed)


def _find_stateful_layer(source: EnvSource, plans: list[EpisodePlan], reference_count: int) -> str:
    """Remove wrappers one by one, and name the one whose removal ends the mismatch."""
    with closing(source.make_rollout_env()) as env:
        names = [type(layer).__name__ for layer in get_layers(env.env)]
    names = [name for name in names if name not in ADAPTER_WRAPPERS]
    for depth in range(1, len(names)):
        source.reload_code()
        try:
            if not _compare_used_copy(source, plans, reference_count, depth).differs:
                return f"the wrapper {names[depth - 1]}"
        except BitspeakError:  # the inner environment's spaces or API may be unsupported
            return " or ".join(name for name in names[depth - 1 :] if name not in API_WRAPPERS)
    return names[-1]


def _replay_reversed(env: RolloutEnv, plans: list[EpisodePlan]) -> list[Rollout]:
    """Return the rollouts of `plans`, or none if the environment raises an exception.

    They run in reverse order, so that state with a short period cannot repeat by coincidence.
    """
    try:
        return [env.run_episode(*plan) for plan in reversed(plans)][::-1]
    except BitspeakError:
        return []


def _run_interleaved(source: EnvSource, plans: list[EpisodePlan]) -> list[Rollout]:
    """Run `plans` in a new copy, while a second copy runs other episodes between its steps."""
    rollouts = [Rollout(plan.seed) for plan in plans]
    with closing(source.make_rollout_env()) as env, closing(source.make_rollout_env()) as other:
        other_steps = _iterate_forever(other, [*plans[1:], plans[0]])
        try:
            for plan, rollout in zip(plans, rollouts, strict=True):
                for _ in env.iterate_steps(rollout):
                    if rollout.step_count == plan.max_steps:
                        break
                    next(other_steps)
        except BitspeakError:
            return []
    return rollouts


def _iterate_forever(env: RolloutEnv, plans: list[EpisodePlan]) -> Iterator[None]:
    for plan in cycle(plans):
        rollout = Rollout(plan.seed)
        for _ in env.iterate_steps(rollout):
            if rollout.step_count == plan.max_steps:
                break
            yield


def _match_all(expected: Sequence[Rollout], actual: Sequence[Rollout]) -> bool:
    if len(expected) != len(actual):
        return False
    return all(map(Rollout.matches, expected, actual, strict=True))
