import json
from datetime import datetime
from html.parser import HTMLParser

import pytest

from tests.queue.simulation import cohort, in_group, team
from tests.support.builders import (
    NVIDIA,
    allocated,
    claim,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
)
from tests.support.card_hours import period, stored
from tests.support.offline import gpuwarden, write
from webhook.model.card_hours.stored_format import CURRENT_NAME

NOW = "2027-01-15T01:00:00Z"
ODD = "<b>[red]\x1b[2J"
GATED = [{"name": "gpuwarden.dev/queue"}]
CLUSTER = [
    device_class(NVIDIA),
    node("h100", labels={"pool": "training"}),
    resource_slice("h100", gpus(4), pool=ODD),
    allocated(claim(request(count=1), namespace="other"), ODD, "gpu-0"),
    node("intel", gpus=4),
    pod(name="running", gpus=3, nodeName="intel"),
    pod(name="waiting", gpus=2, schedulingGates=GATED),
]
POLICIES = [
    policy(
        "Reservation",
        "nightly",
        schedule="0 3 * * *",
        timeZone="Europe/Berlin",
        duration="1h",
        leadTime="2h",
        nodeSelector={"matchLabels": {"pool": "training"}},
        perPod={"devices": 4},
        **{"for": {"namespaces": ["ml"]}},
    ),
    policy("FairShare", "root", quotas=[{"name": "gpu", "nominal": 3}]),
    policy(
        "FairShare", "team", parent="root", match={"namespaces": ["team-a"]}, quotas=[{"name": "gpu", "nominal": 1}]
    ),
]


@pytest.fixture
def status(tmp_path):
    def run(output, cluster=CLUSTER, policies=POLICIES, *flags):
        snapshot = write(tmp_path / "all.yaml", *cluster, *policies)
        result = gpuwarden("status", "-o", output, "--now", NOW, "-c", snapshot, *flags)
        assert result.exit_code == 0
        return result.stdout

    return run


def test_json(status):
    shown = json.loads(status("json"))
    assert shown["pools"] == [{"driver": NVIDIA, "pool": ODD, "utilization": 0.25, "autoscalerUtilization": 0.25}]
    assert [shown["reservations"][0][key] for key in ("name", "phase", "start", "end", "nodes")] == [
        "nightly",
        "Holding",
        "2027-01-15T02:00:00Z",
        "2027-01-15T03:00:00Z",
        ["h100"],
    ]
    assert [(each["name"], each["share"], each["usage"]) for each in shown["shares"]] == [
        ("root", 0, {"gpu": 3}),
        ("team", 500, {"gpu": 3}),
    ]
    assert [(each["namespace"], each["name"]) for each in shown["queue"]] == [("team-a", "waiting")]


def test_tables_show_local_time_and_utc_and_keep_text_as_text(status):
    shown = status("text")
    for expected in (
        "<b>[red]\\x1b[2J",
        "████░░░░░░░░░░░░ 1 of 4",
        "3 of 4",
        "03:00 to 04:00 CET",
        "02:00 to 03:00 UTC",
        "team-a/waiting",
    ):
        assert expected in shown


def test_many_pools_are_summed_by_driver(status):
    assert "50 pools" in status("text", [resource_slice(f"node-{index}", gpus(2)) for index in range(50)], [])


def test_the_page_is_self_contained_and_keeps_text_as_text(status):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed(status("html"))
    assert not [tag for tag, attributes in tags if tag in ("b", "script", "link") or {"src", "href"} & set(attributes)]
    assert {"<b>[red]\\x1b[2J", "nightly", "team", "team-a/waiting"} <= set(texts)
    windows = [attributes for _, attributes in tags if attributes.get("class") == "window" and "title" in attributes]
    assert len(windows) == 7 + 1, "a week of them, and the next one on the timeline"


@pytest.mark.parametrize("output", ["text", "html"])
def test_an_empty_cluster(status, output):
    assert "obody is waiting" in status(output, [], [])


def run(name, size, controller, **spec):
    member = pod(name=name, gpus=4, **in_group("run", size), **spec)
    member["metadata"]["ownerReferences"] = [{"kind": "Job", "uid": controller, "controller": True}]
    return member


GROUPS = [
    *(node(f"n{at}", gpus=4) for at in range(2)),
    run("half-0", 2, "half", nodeName="n0"),
    run("half-1", 2, "half"),
    *(run(f"large-{at}", 3, "large", schedulingGates=GATED) for at in range(3)),
    run("short-0", 2, "short", schedulingGates=GATED),
]
PLACEMENT = [policy("Placement", "training")]


def test_json_has_each_pod_of_a_group_that_waits_without_a_share(status):
    shown = json.loads(status("json", GROUPS, PLACEMENT))
    assert sorted((each["name"], each["share"], each["placement"], each["group"]) for each in shown["queue"]) == [
        *((f"large-{at}", "", "training", {"name": "run", "size": 3}) for at in range(3)),
        ("short-0", "", "training", {"name": "run", "size": 2}),
    ]
    assert shown["partlyBound"] == [{"namespace": "team-a", "name": "run", "size": 2, "bound": 1}]


@pytest.mark.parametrize("output", ["text", "html"])
def test_each_run_of_a_group_is_one_row(status, output):
    shown = status(output, GROUPS, PLACEMENT)
    assert shown.count("team-a/run (group)") == 2
    assert "large-0" not in shown
    for expected in ("1 of 2", "Whole nodes free: 1 of 2", "team-a/run: only 1 of the group's 2 pods are bound"):
        assert expected in shown


def test_whole_nodes(status):
    unhealthy = node("unhealthy", gpus=4)
    unhealthy["status"]["allocatable"] = unhealthy["status"]["allocatable"] | {"gpu.intel.com/i915": "3"}
    cluster = [
        *CLUSTER[:1],
        *(node(name, labels={"pool": "training"}) for name in ("held", "claimed", "cpu")),
        *(resource_slice(name, gpus(4)) for name in ("held", "claimed")),
        allocated(claim(namespace="other"), "claimed", "gpu-0"),
        *(node(name, gpus=4) for name in ("free", "used")),
        pod(name="no-gpus", nodeName="free"),
        pod(name="one-gpu", gpus=1, nodeName="used"),
        node("cordoned", gpus=4, unschedulable=True),
        node("down", gpus=4, ready=False),
        unhealthy,
    ]
    assert json.loads(status("json", cluster, POLICIES[:1]))["nodes"] == {"total": 7, "free": 2, "held": 1}


TEAMS = [cohort(), team("team-a", 1), team("team-b", 1), policy("DeviceLimit", "total", maxPerNamespace=6)]


def test_a_tenant_is_shown_its_own_part_and_no_pod_of_another(status):
    cluster = [
        *CLUSTER[:3],
        node("intel", gpus=4),
        pod(name="secret-running", namespace="team-b", gpus=2, nodeName="intel"),
        pod(name="secret-on-held", namespace="team-b", claims=["claim"], nodeName="h100"),
        allocated(claim(namespace="team-b"), ODD, "gpu-0"),
        pod(name="secret-waiting", namespace="team-b", gpus=1, schedulingGates=GATED),
        *(pod(name=name, gpus=1, schedulingGates=GATED) for name in ("first", "second")),
    ]
    policies = [POLICIES[0], *TEAMS]
    assert "secret-on-held" in status("json", cluster, policies)
    for output in ("text", "html", "json"):
        shown = status(output, cluster, policies, "-n", "team-a")
        assert "secret" not in shown
    own = json.loads(shown)
    assert [(each["name"], each["position"]) for each in own["queue"]] == [("first", 1), ("second", 2)]
    assert [each["name"] for each in own["shares"]] == ["root", "team-a"]
    assert own["limits"][0]["namespaces"] == {"team-a": 0}


def test_a_misspelled_namespace_is_said(tmp_path):
    result = gpuwarden("status", "-n", "taem-a", "-c", write(tmp_path / "all.yaml", *CLUSTER, *POLICIES))
    assert "there is no namespace taem-a" in result.stderr


def recorded(hours):
    """Yesterday's use, and as much again from too long ago."""
    starts = (int(datetime.fromisoformat(NOW).timestamp()) - days * 86400 for days in (9, 1))
    return [*CLUSTER, stored(CURRENT_NAME, *(period(start, start + 3600, hours) for start in starts))]


@pytest.mark.parametrize("output", ["text", "html"])
def test_card_hours_of_the_last_week(status, output):
    shown = status(output, recorded({("team-a", "team", "H100"): 1000, ("team-a", "team", "L4"): 234}))
    assert shown.count("1,234") == 3, "the namespace, its share, and the share above"
    assert "H100 1,000.0, L4 234.0" in shown


@pytest.mark.parametrize("output", ["text", "html", "json"])
def test_a_tenant_sees_its_card_hours_and_no_others_of_its_share(status, output):
    cluster = recorded({("team-a", "team", "A30"): 321.25, ("secret", "team", "B200"): 555})
    shown = status(output, cluster, POLICIES, "-n", "team-a")
    assert [text in shown for text in ("A30", "321.25", "secret", "B200", "555", "876")] == [True] * 2 + [False] * 4
    if output == "json":
        assert json.loads(shown)["cardHours"] == [{"share": "team", "model": "A30", "cardHours": 321.25}]


def test_a_long_queue_is_summed_by_reason_and_hides_no_share(status):
    backlog = [pod(name=f"sweep-{at}", gpus=1, schedulingGates=GATED) for at in range(500)]
    cluster = [
        node(gpus=2),
        pod(name="running", gpus=2, nodeName="node"),
        pod(name="hopeless", namespace="team-b", gpus=5, schedulingGates=GATED),
    ]
    shown = status("text", cluster + backlog, TEAMS)
    assert len(shown.splitlines()) < 70
    for expected in ("team-b/hopeless", "and 471 more", '500  it asks for 1 gpu, and share "root" uses 2 of 2'):
        assert expected in shown


def test_a_narrow_terminal_gets_the_figures_without_bars(status, monkeypatch):
    for name, value in (("FORCE_COLOR", "1"), ("TERM", "xterm"), ("COLUMNS", "80")):
        monkeypatch.setenv(name, value)
    shown = status("text")
    assert "3 of 4 gpu" in shown
    assert "░" not in shown


def test_a_column_that_says_nothing_is_left_out(status):
    assert "FAIRSHARE" in status("text")
    assert "FAIRSHARE" not in status("text", GROUPS, PLACEMENT)


@pytest.mark.parametrize("caps", [{}, {"maxPerPod": 2}])
def test_a_tenant_is_shown_its_time_limit(status, caps):
    limit = [policy("DeviceLimit", defaultRuntime="8h", maxRuntime="24h", **caps)]
    assert "8h by default, 24h at most" in status("text", CLUSTER, limit, "-n", "team-a")
    (shown,) = json.loads(status("json", CLUSTER, limit, "-n", "team-a"))["limits"]
    assert (shown["defaultRuntimeSeconds"], shown["maxRuntimeSeconds"]) == (8 * 3600, 24 * 3600)
