"""Means of the numeric values in each agent's final `info` of an episode, such as `success`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping


class InfoAverager:
    """Averages each key of `info` over episodes.

    A key whose only value is 1 is a flag, as `success` often is, and counts as 0 where it is
    missing. Any other key is averaged over the episodes that have it.
    """

    def __init__(self) -> None:
        self._sums: dict[str, float] = {}
        self._counts: Counter[str] = Counter()
        self._non_flag_keys: set[str] = set()
        self._episode_count = 0

    def add(self, infos: Iterable[Mapping[str, float]]) -> None:
        for info in infos:
            self._episode_count += 1
            for key, value in info.items():
                self._sums[key] = self._sums.get(key, 0) + value
                self._counts[key] += 1
                if value != 1:
                    self._non_flag_keys.add(key)

    def compute_means(self) -> dict[str, float]:
        means = {}
        for key, total in self._sums.items():
            count = self._counts[key] if key in self._non_flag_keys else self._episode_count
            means[key] = total / count
        return means

    def get_notes(self) -> Iterator[str]:
        """Yield a note for each key that is missing from some episodes."""
        for key, count in self._counts.items():
            if count == self._episode_count:
                continue
            if key in self._non_flag_keys:
                yield f"Some episodes end with no info['{key}']. Its mean excludes them."
            else:
                yield f"Some episodes end with no info['{key}']. They count as 0."
