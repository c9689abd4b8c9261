"""Deterministic cooperative scheduling: while one team awaits an agent, the others continue."""

from collections.abc import Callable, Coroutine, Generator, Iterable


class PendingReply[T]:
    """The reply to a request that has been sent. Awaiting it first lets the other coroutines run.

    Attributes:
        result: blocks until the reply arrives, and returns it. Call it only once.
    """

    def __init__(self, result: Callable[[], T]) -> None:
        self.result = result

    def __await__(self) -> Generator[None, None, T]:
        yield
        return self.result()


def run_round_robin[T](coroutines: Iterable[Coroutine[None, None, T]]) -> list[T]:
    """Return the coroutines' results, in their order.

    Each runs to its next `await` in a fixed order, so that no result depends on timing.
    """
    running = dict(enumerate(coroutines))
    results: dict[int, T] = {}
    while running:
        for index, coroutine in list(running.items()):
            try:
                coroutine.send(None)
            except StopIteration as stop:
                results[index] = stop.value
                del running[index]
    return [results[index] for index in range(len(results))]
