"""Restarting lost services, and retrying the work that they interrupted."""

from collections.abc import Callable

from bitspeak_core.config.schema import SupervisionSettings
from bitspeak_core.errors import BitspeakError, ServiceLostError
from bitspeak_core.rpc.client import SERVICE_TITLES
from orchestrator.processes.services import Services, describe_lost_services


def run_with_recovery[T](
    attempt: Callable[[], T],
    services: Services,
    limits: SupervisionSettings,
    add_note: Callable[[str], None],
    get_saved_tick: Callable[[], int] = lambda: 0,
    on_recovery: Callable[[str], None] = lambda _: None,
) -> T:
    """Return the result of `attempt`, which is called again after each ServiceLostError.

    Args:
        attempt: does the work.
        services: those that have died are restarted before the next attempt.
        limits: after more than `limits.restarts` consecutive failures, BitspeakError is raised.
        add_note: receives a note for each recovery.
        get_saved_tick: returns the latest checkpoint's tick. A rise resets the failure count.
        on_recovery: receives the cause of each failure that is retried.
    """
    failure_count = 0
    max_saved_tick = get_saved_tick()
    while True:
        try:
            return attempt()
        except ServiceLostError as error:
            saved_tick = get_saved_tick()
            if saved_tick > max_saved_tick:
                max_saved_tick = saved_tick
                failure_count = 0
            failure_count += 1
            log_tails = services.restart_dead(limits.health_seconds)
            cause = describe_lost_services(log_tails) if log_tails else str(error)
            if failure_count > limits.restarts:
                details = _format_failure_details(log_tails)
                raise BitspeakError(
                    f"{cause}, {failure_count} time(s) in a row.{details}"
                ) from None
            on_recovery(cause)
            add_note(f"Recovering: {cause}.")


def _format_failure_details(log_tails: dict[str, str]) -> str:
    if not log_tails:
        return " If it is only slow, raise supervision.reply_seconds."
    return "".join(
        f"\nThe {SERVICE_TITLES[role]}'s last lines:\n{log_tail}"
        for role, log_tail in log_tails.items()
    )
