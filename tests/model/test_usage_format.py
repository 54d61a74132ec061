import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.card_hours import VERSION_1, period, stored
from webhook.cluster.state import ClusterState
from webhook.model.card_hours.itemized_usage import (
    DAY,
    HOUR,
    OTHER,
    ItemizedPeriod,
    ModelTotals,
    UsageAccount,
    in_order,
    periods_between,
    summed,
    summed_by,
)
from webhook.model.card_hours.past_usage import PastUsage
from webhook.model.card_hours.stored_format import (
    CURRENT_NAME,
    UsageRecord,
    as_data,
    month_name,
    read_record,
    with_period,
)

T = 1_798_761_600  # 2027-01-01
ONE = period(T, T + HOUR, {("team-a", "research", "H100"): 1, ("team-a", "", "L4"): 1})
MODELS = ("NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-L40S", "Tesla-T4")


def periods(count, names, step=HOUR, length=20, shares=1, models=2):
    """Names and amounts are random, so that they compress no better than real ones."""
    chance = random.Random(0)
    named = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=length)) for _ in range(names)]
    accounts = [
        UsageAccount(name, named[at % shares], model) for at, name in enumerate(named) for model in MODELS[:models]
    ]
    return tuple(
        ItemizedPeriod(T + at * step, T + (at + 1) * step, {each: chance.randint(1, 8 * step) for each in accounts})
        for at in range(count)
    )


def reread(record):
    data = as_data(record)
    assert sum(len(text.encode()) for text in data.values()) <= 1_000_000
    return read_record({"data": data})


def sums(some_periods, *keys):
    return summed_by(summed(each.used for each in some_periods), keys)


def current(first, second):
    totals = PastUsage().after(first.without_models()).after(second.without_models())
    nodes = {(f"ip-10-{at * 7919 % 65536}-{at}.ec2.internal", "nvidia.com/gpu"): MODELS[at % 4] for at in range(5000)}
    return UsageRecord((first, second), totals, ModelTotals().after(first).after(second), nodes)


def test_version_2_reads_as_it_is_written_here():
    used = {"research": {"team-a": {"H100": 3600}}, "": {"team-a": {"L4": 3600}}}
    values = {
        "v2.20270101T000000Z": {"start": T, "end": T + HOUR, "used": used},
        "v2.models": [["share", "research", "H100", [3600, T + HOUR]]],
        "v2.nodes": [["node", "nvidia.com/gpu", "H100"]],
    }
    record = read_record({"data": {key: json.dumps(value) for key, value in values.items()}})
    assert (record.periods, record.node_models, record.garbled) == ((ONE,), {("node", "nvidia.com/gpu"): "H100"}, ())
    assert record.model_totals.shares["research", "H100"].card_seconds == 3600
    assert reread(record) == record
    assert month_name(T) == "gpuwarden-usage-09"


def test_what_version_1_stored_is_written_back_as_it_was():
    for config_map in json.loads(VERSION_1.read_text())["items"]:
        written = as_data(read_record(config_map))
        assert {key: json.loads(text) for key, text in written.items()} == {
            key: json.loads(text) for key, text in config_map["data"].items()
        }


def test_past_use_is_what_the_release_of_version_1_made_of_it():
    past = ClusterState.of(json.loads(VERSION_1.read_text())["items"]).past_usage
    now = datetime.fromtimestamp(past.through, UTC)
    decayed = {share: past.decayed(share, timedelta(days=1), now) for share in past.faded}
    assert decayed == pytest.approx({"root": 231.484665, "perception": 199.871899, "nlp": 31.583043})


def test_leaders_of_both_versions_may_take_turns_within_an_hour():
    old = ItemizedPeriod.of_version_1(ONE.without_models())
    between = ONE._replace(start=T + 60, end=T + 120)
    assert len(with_period([old._replace(end=T + 60)], between)) == 2
    assert sums(reread(UsageRecord(in_order((old, between, old, between)))).periods, "share") == {("research",): 7200}


def test_a_months_name_is_not_used_again_for_fourteen_more():
    assert len({month_name(T + day * DAY) for day in range(15, 15 * 30, 30)}) == 15


GARBLED = [
    *("", "{", "null", "[" * 100_000, None, 7, "eJyr", "é", {}),
    json.dumps({"start": T + HOUR, "end": T + DAY, "used": {"": {"a": {"L4": -1}}}, "shares": 0}),
    json.dumps({"start": T + HOUR, "end": T, "through": -1}),
    json.dumps({"start": T + HOUR, "end": T + 9 * DAY, "through": T + 9 * DAY}),
    json.dumps({"start": T + HOUR, "end": T + DAY, "through": T, "namespaces": {"a": -1}}),
    json.dumps({"start": T + HOUR, "end": T + DAY, "through": T, "shares": {"a": float("nan")}}),
]


@pytest.mark.parametrize("text", GARBLED, ids=range(len(GARBLED)))
@pytest.mark.parametrize(
    "key", ["v1.totals", "v1.20270101T010000Z", "v2.20270101T010000Z", "v2.models", "v2.nodes", "note"]
)
def test_what_is_garbled_costs_nothing_else(key, text):
    record = read_record(stored(CURRENT_NAME, ONE, **{key: text, "v3.totals": "?"}), now=T + DAY)
    assert record == UsageRecord((ONE,), garbled=(key,), other_versions={"v3.totals": "?"})
    assert as_data(record).keys() == {"v2.20270101T000000Z", "v3.totals"}


def test_a_cluster_keeps_the_last_good_totals():
    good = stored(CURRENT_NAME, totals=PastUsage().after(ONE.without_models()))
    cluster = ClusterState.of([good, stored(CURRENT_NAME, **{"v1.totals": "{"}), good | {"data": []}])
    assert cluster.past_usage.shares["research"].card_seconds == 3600


def test_a_small_cluster_keeps_every_hour_and_a_filed_hour_counts_once():
    hours = periods(31 * 24, names=8, shares=5)
    assert reread(UsageRecord(hours)).periods == hours == in_order((*hours, *hours[-2:]))


def test_the_hours_in_which_a_month_starts_or_ends_somewhere_are_merged_last():
    hours = periods(31 * 24, names=40)
    kept = reread(UsageRecord(hours)).periods
    assert len(kept) < len(hours)
    for cut in (T + 12 * HOUR, T + 5 * DAY, T + 31 * DAY - 14 * HOUR):
        exact, reported = (sums(periods_between(each, 0, cut, T + 40 * DAY), "model") for each in (hours, kept))
        assert reported == exact


@pytest.mark.parametrize(("names", "models", "kept"), [(700, 2, 31), (5000, 4, 3)])
def test_a_full_month_loses_days_before_names_or_models(names, models, kept):
    days = periods(31, names, DAY, models=models)
    record = reread(UsageRecord(days))
    assert len(record.periods) >= kept
    assert sums(record.periods, "namespace", "model") == sums(days, "namespace", "model")


def test_a_month_that_version_1_has_filled_takes_version_2_and_leaves_room_for_a_rollback():
    days = periods(31, 3000, DAY)
    mixed = (*(ItemizedPeriod.of_version_1(day.without_models()) for day in days[:15]), *days[15:])
    assert sums(reread(UsageRecord(mixed)).periods, "namespace") == sums(days, "namespace")
    assert sum(map(len, as_data(UsageRecord(days)).values())) <= 800_000


def test_the_current_record_has_room_for_the_stated_sizes():
    full = current(*periods(2, names=5000, shares=600, models=2))
    record = reread(full)
    assert (record.periods, record.node_models) == (full.periods, full.node_models)
    assert (len(record.totals.namespaces), len(record.totals.shares), len(record.totals.faded)) == (5000, 600, 600)
    assert len(record.model_totals.shares) == 1200


def test_past_them_the_smallest_lose_their_model_and_then_their_name():
    full = current(*periods(2, names=10_000, length=63, shares=2000, models=4))
    for written, read in zip(full.periods, reread(full).periods, strict=True):
        largest = max(written.used, key=written.used.get)
        assert read.used[largest] == written.used[largest]
        assert (OTHER, OTHER) in sums([read], "namespace", "model")
        for key in ("namespace", "share"):
            assert sum(sums([read], key).values()) == sum(written.used.values())
