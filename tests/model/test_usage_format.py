import json

import pytest

from tests.support.card_hours import stored
from webhook.cluster.state import ClusterState
from webhook.model.past_usage import PastUsage, UsagePeriod
from webhook.model.usage_format import (
    CURRENT_NAME,
    DAY,
    HOUR,
    OTHER,
    UsageRecord,
    as_data,
    coarsened,
    in_order,
    month_name,
    read_record,
    summed,
)

T = 1_798_761_600  # 2027-01-01
ONE = UsagePeriod(T, T + HOUR, {"team-a": 7200}, {"research": 3600})


def periods(count, names, step=HOUR, length=20, shares=0):
    used = {f"{index:x>{length}}": 86400.0 + index for index in range(names)}
    in_shares = dict(list(used.items())[:shares])
    return tuple(UsagePeriod(T + at * step, T + (at + 1) * step, used, in_shares) for at in range(count))


def reread(record):
    data = as_data(record)
    assert sum(len(key) + len(text) for key, text in data.items()) < 1 << 20
    return read_record({"data": data})


def test_version_1_reads_as_it_is_written_here():
    period = {"start": T, "end": T + HOUR, "namespaces": {"team-a": 7200}, "shares": {"research": 3600}}
    totals = {"through": T + HOUR, "namespaces": {"team-a": [7200, T + HOUR]}, "faded": {"research": [1] * 40}}
    record = read_record({"data": {"v1.20270101T000000Z": json.dumps(period), "v1.totals": json.dumps(totals)}})
    assert (record.periods, record.totals.namespaces["team-a"].card_seconds, record.garbled) == ((ONE,), 7200, ())
    assert reread(record) == record
    assert month_name(T) == "gpuwarden-usage-09"


def test_a_months_name_is_not_used_again_for_fourteen_more():
    assert len({month_name(T + day * DAY) for day in range(15, 15 * 30, 30)}) == 15


GARBLED = [
    *("", "{", "null", "[" * 100_000, None, 7),
    json.dumps({"start": T + HOUR, "end": T, "through": -1}),
    json.dumps({"start": T + HOUR, "end": T + 9 * DAY, "through": T + 9 * DAY}),
    json.dumps({"start": T + HOUR, "end": T + DAY, "through": T, "namespaces": {"a": -1}}),
    json.dumps({"start": T + HOUR, "end": T + DAY, "through": T, "shares": {"a": float("nan")}}),
]


@pytest.mark.parametrize("text", GARBLED, ids=range(len(GARBLED)))
@pytest.mark.parametrize("key", ["v1.totals", "v1.20270101T010000Z", "note"])
def test_what_is_garbled_costs_nothing_else(key, text):
    record = read_record(stored(CURRENT_NAME, ONE, **{key: text, "v2.totals": "?"}), now=T + DAY)
    assert record == UsageRecord((ONE,), None, (key,), {"v2.totals": "?"})
    assert as_data(record).keys() == {"v1.20270101T000000Z", "v2.totals"}


def test_a_cluster_keeps_the_last_good_totals():
    good = stored(CURRENT_NAME, totals=PastUsage().after(ONE))
    cluster = ClusterState.of([good, stored(CURRENT_NAME, **{"v1.totals": "{"}), good | {"data": []}])
    assert cluster.past_usage.shares["research"].card_seconds == 3600


def test_old_hours_become_days_and_a_filed_hour_counts_once():
    hours = periods(96, names=2)
    kept = coarsened(hours, now=T + 4 * DAY + 1)
    assert [period.end - period.start for period in kept] == [DAY] * 2 + [HOUR] * 48
    assert summed(period.namespaces for period in kept) == summed(period.namespaces for period in hours)
    assert in_order((*hours, *kept)) == kept


@pytest.mark.parametrize(("names", "kept"), [(900, 31), (5000, 5)])
def test_a_full_month_loses_days_before_names(names, kept):
    days = periods(31, names, DAY)
    record = reread(UsageRecord(days))
    assert len(record.periods) >= kept
    assert summed(period.namespaces for period in record.periods) == summed(period.namespaces for period in days)


def test_the_current_record_has_room_for_the_stated_sizes():
    first, second = periods(2, names=5000, shares=600)
    record = reread(UsageRecord((first, second), PastUsage().after(first).after(second)))
    assert record.periods == (first, second)
    assert (len(record.totals.namespaces), len(record.totals.shares), len(record.totals.faded)) == (5000, 600, 600)


def test_past_them_the_smallest_are_summed():
    first, second = periods(2, names=10_000, length=63, shares=2000)
    record = reread(UsageRecord((first, second), PastUsage().after(first).after(second)))
    for period in record.periods:
        assert sum(period.namespaces.values()) == sum(first.namespaces.values())
        assert {OTHER, max(first.namespaces, key=first.namespaces.get)} <= period.namespaces.keys()
    assert len(record.periods) == 2
