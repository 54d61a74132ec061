import math
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhook.model.card_hours.past_usage import IDLE_SECONDS, PastUsage, UsagePeriod

START = 1_800_000_000
WEEK = timedelta(days=7)


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(0, 64)), max_size=20), st.integers(24, 8000))
def test_decay_follows_the_integral(steps, half_life_hours):
    past, end, exact, rate = PastUsage(), START, 0, math.log(2) / half_life_hours
    for hours, cards in [*steps, (1, 1)]:
        past = past.after(UsagePeriod(end, end := end + hours * 3600, shares={"a": cards * hours * 3600}))
        exact = exact * math.exp(-rate * hours) - cards * math.expm1(-rate * hours) / rate
    # Much use long ago beside a little just now is the worst case, and errs high.
    assert exact * 0.999 <= past.decayed("a", timedelta(hours=half_life_hours), at(end)) <= exact * 1.6


@pytest.mark.parametrize("hours", [0.1, 1, 24, 168, 720])
def test_steady_use_settles_at_its_rate_times_the_mean_life(hours):
    past = PastUsage().after(UsagePeriod(0, START, shares={"a": 8 * START}))
    assert past.decayed("a", timedelta(hours=hours), at(START)) == pytest.approx(8 * hours / math.log(2), rel=0.02)


def test_use_halves_with_each_half_life_and_counts_for_ancestors():
    past = PastUsage().after(UsagePeriod(START - 60, START, shares={"a": 3600, "b": 7200}), {"a": ("r",), "b": ("r",)})
    assert past.decayed("a", WEEK, at(START) + WEEK) == pytest.approx(0.5, rel=0.001)
    assert past.decayed("r", WEEK, at(START) + 2 * WEEK) == pytest.approx(0.75, rel=0.001)
    assert past.decayed("new", WEEK, at(START)) == past.decayed("a", timedelta(0), at(START)) == 0


def test_totals_add_up_and_idle_ones_are_dropped():
    past = PastUsage().after(UsagePeriod(0, 10, {"a": 1, "b": 1})).after(UsagePeriod(10, 20, {"a": 2}))
    past = past.after(UsagePeriod(20, 10 + IDLE_SECONDS))
    assert {name: total.card_seconds for name, total in past.namespaces.items()} == {"a": 3}
