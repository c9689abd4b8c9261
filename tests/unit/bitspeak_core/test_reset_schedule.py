"""The ticks at which a population resets its members."""

from hypothesis import given
from hypothesis import strategies as st

from bitspeak_core.config.parsing import parse_settings
from bitspeak_core.config.reset_schedule import get_reset_event, get_reset_interval


@given(st.integers(1, 9), st.integers(2, 60))
def test_reset_intervals_partition_run_and_span_at_least_one_period(period, tick_count):
    settings = parse_settings({"ticks": tick_count, "population.replace_every": period})
    ticks = list(range(tick_count))
    intervals = list(dict.fromkeys(get_reset_interval(settings, tick) for tick in ticks))
    reset_ticks = [tick for tick in ticks if get_reset_event(settings, tick)]
    assert [tick for interval in intervals for tick in interval] == ticks
    assert reset_ticks == [interval.start for interval in intervals[1:]]
    assert min(map(len, intervals)) >= min(period, tick_count)
