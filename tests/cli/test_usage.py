import csv
import json
from itertools import pairwise, permutations

import pytest

from tests.support.card_hours import VERSION_1, at, period, stored
from tests.support.offline import gpuwarden, write
from webhook.model.card_hours.itemized_usage import DAY, HOUR
from webhook.model.card_hours.stored_format import CURRENT_NAME, month_name

NOW = 1_800_000_000 // DAY * DAY


def day(ago, **hours):
    used = {(name, "research", "H100"): amount for name, amount in hours.items()}
    return period(NOW - ago * DAY, NOW - (ago - 1) * DAY, used)


@pytest.fixture
def usage(tmp_path):
    def run(*flags, objects=None):
        days = day(400, a=100), day(40, a=10, b=20), day(1, b=1.5)
        months = [stored(month_name(each.start), each) for each in days]
        current = stored(CURRENT_NAME, period(NOW - HOUR, NOW, {("b", "", "H100"): 1}))
        tenants = stored(CURRENT_NAME, day(2, a=5), namespace="team-a")
        path = write(tmp_path / "cluster.yaml", *(objects or [*months, current, tenants]))
        return gpuwarden("usage", "-c", path, "--now", at(NOW), *flags)

    return run


CASES = {
    "over 13 months": (["--since", "400d"], [("a", 110), ("b", 21.5)]),
    "largest first": (["--since", "60d"], [("b", 21.5), ("a", 10)]),
    "by share": (["--since", "60d", "--by", "share"], [("research", 31.5)]),
    "since rounds down": (["--since", at(NOW - HOUR)], [("b", 1.5)]),
    "and so does until": (["--since", "60d", "--until", at(NOW - HOUR)], [("b", 20), ("a", 10)]),
    "nothing": (["--since", at(NOW)], []),
}


@pytest.mark.parametrize(("flags", "rows"), CASES.values(), ids=list(CASES))
def test_sums(usage, flags, rows):
    assert json.loads(usage(*flags, "-o", "json").stdout) == [{"name": name, "cardHours": used} for name, used in rows]


def test_text_says_what_it_covers(usage):
    words = f"NAMESPACE CARD-HOURS b 1.50 from {at(NOW - DAY)} to {at(NOW)}"
    assert usage("--since", "12h").stdout.split() == words.split()


NAMES = {"=1+1": "'=1+1", "-1": "'-1", " @a": "' @a", "a;+1": "a;'+1", "\t=a\r\n": r"\t=a\r\n", 'a-b,"c"': 'a-b,"c"'}


@pytest.mark.parametrize(("name", "cell"), NAMES.items())
def test_csv_holds_no_formula(usage, name, cell):
    printed = usage("--since", "1d", "-o", "csv", objects=[stored(CURRENT_NAME, day(1, **{name: 0.00001}))]).stdout
    assert list(csv.reader(printed.splitlines())) == [["name", "cardHours"], [cell, "0.000010"]]


def test_what_is_left_out_is_said(usage):
    result = usage("--since", "1d", "-o", "json", objects=[stored(CURRENT_NAME, day(1, a=1), x="?", **{"v3.y": ""})])
    assert (result.exit_code, len(json.loads(result.stdout))) == (0, 1)
    assert "as garbled: x" in result.stderr
    assert "as from a later release: v3.y" in result.stderr
    assert "no use is recorded in namespace other" in usage("--since", "1d", "--namespace", "other").stderr


@pytest.mark.parametrize("flags", [["soon"], ["2027-01-01"], ["99999d"], ["-1d"], ["1d", "--until", "2d"]])
def test_a_bad_time_is_a_usage_error(usage, flags):
    result = usage("--since", *flags)
    assert (result.exit_code, "--since" in result.stderr) == (2, True)


MIXED = {("a", "ml", "H100"): 8, ("a", "ml", "L4"): 4, ("b", "ml", "H100"): 2, ("b", "", "=L4"): 1}
BY = {
    "model": [["H100", 10], ["L4", 4], ["=L4", 1]],
    "share,model": [["ml", "H100", 10], ["ml", "L4", 4]],
    "model, share": [["H100", "ml", 10], ["L4", "ml", 4]],
    "namespace,share": [["a", "ml", 12], ["b", "ml", 2], ["b", "", 1]],
    "namespace,share,model": [[*names, hours] for names, hours in MIXED.items()],
}


@pytest.mark.parametrize(("by", "rows"), BY.items())
def test_the_first_key_is_the_name_and_the_others_are_fields(usage, by, rows):
    objects = [stored(CURRENT_NAME, period(NOW - HOUR, NOW, MIXED))]
    printed = {
        form: usage("--since=1d", "--by", by, "-o", form, objects=objects).stdout for form in ("json", "csv", "text")
    }
    keys = by.replace(" ", "").split(",")
    fields = ["name", *keys[1:], "cardHours"]
    assert json.loads(printed["json"]) == [dict(zip(fields, row, strict=True)) for row in rows]
    cells = [[*(name.replace("=", "'=") for name in names), f"{hours:f}"] for *names, hours in rows]
    assert list(csv.reader(printed["csv"].splitlines())) == [fields, *cells]
    lines = [[*(name or "(none)" for name in names), f"{hours:.2f}"] for *names, hours in rows]
    assert [line.split() for line in printed["text"].splitlines()[:-2]] == [
        [*map(str.upper, keys), "CARD-HOURS"],
        *lines,
    ]


@pytest.mark.parametrize("by", ["", "quota", "share,", "share,share", "share model"])
def test_a_bad_key_is_a_usage_error(usage, by):
    result = usage("--since", "1d", "--by", by)
    assert (result.exit_code, "--by" in result.stderr) == (2, True)


def total(result):
    return sum(row["cardHours"] for row in json.loads(result.stdout))


def test_ranges_add_up_though_the_hour_that_they_cut_grew_between_the_reports(usage):
    cut, before = at(NOW - HOUR // 2), period(NOW - 2 * HOUR, NOW - HOUR, {("a", "", "L4"): 8})
    then = stored(CURRENT_NAME, before, period(NOW - HOUR, NOW - HOUR // 2 - 20, {("a", "", "L4"): 1}))
    later = stored(CURRENT_NAME, before, period(NOW - HOUR, NOW, {("a", "", "L4"): 2}))
    first = usage("--now", cut, "--since", "1d", "--until", cut, "-o", "json", objects=[then])
    assert (total(first), total(usage("--since", cut, "-o", "json", objects=[later]))) == (8, 2)


RECORDED_UNTIL = 1_798_907_907
# As the release that wrote the file printed them.
REPORTED = {
    "namespace": {"vision": 640.037778, "speech": 139.666667, "nlp": 35.894444, "unshared": 29},
    "share": {"perception": 779.704444, "nlp": 35.894444},
}


def of_version_1(*flags):
    return gpuwarden("usage", "-c", VERSION_1, "--now", at(RECORDED_UNTIL), "-o", "json", *flags)


@pytest.mark.parametrize("keys", list(permutations(("namespace", "share", "model"))))
def test_version_1_is_read_whole_with_the_rest_unknown(keys):
    result = of_version_1("--since", "30d", "--by", ",".join(keys))
    known = next(key for key in keys if key != "model")
    rows = [dict(zip((*keys, "hours"), row.values(), strict=True)) for row in json.loads(result.stdout)]
    assert {row.pop(known): row.pop("hours") for row in rows} == REPORTED[known]
    assert ({name for row in rows for name in row.values()}, result.stderr) == ({"(unknown)"}, "")


@pytest.mark.parametrize("step", [5 * HOUR + 1234, DAY, 2 * DAY + 1])
def test_adjacent_ranges_add_up_wherever_they_cut(step):
    cuts = map(at, range(RECORDED_UNTIL - 5 * DAY, RECORDED_UNTIL + step + 1, step))
    parts = [total(of_version_1("--since", since, "--until", until, "--by=model")) for since, until in pairwise(cuts)]
    assert sum(parts) == pytest.approx(sum(REPORTED["namespace"].values()))
