import json

import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import node, pod, policy, workload
from tests.support.offline import gpuwarden, write
from tests.support.scheduling import mounts, volume_claim
from webhook.adapters.marks import EXPECTED_RUNTIME, QUEUED, QUEUED_VERSION
from webhook.kube.credentials import context_namespace

NOW = "2027-01-15T12:00:00Z"
GATED = [{"name": "gpuwarden.dev/queue"}]
SHARES = [cohort(reclaim="Evict"), team("a", 8), team("b", 8), policy("Placement", groups="Auto")]
NODES = [node("n1", 8), node("n2", 8)]


def running(name, namespace, on, gpus=8, hours=None, **fields):
    limit = {"activeDeadlineSeconds": hours * 3600} if hours else {}
    manifest = pod(name=name, namespace=namespace, gpus=gpus, nodeName=on, **limit, **fields)
    return manifest | {"status": {"phase": "Running", "startTime": "2027-01-15T11:00:00Z"}}


def waiting(name, namespace="a", gpus=8, pods=1, minute=0, **fields):
    counts = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    job = workload("Job", pod(namespace=namespace, gpus=gpus, **fields), name, suspend=True, **counts)
    created = f"2027-01-15T11:{minute:02}:00Z"
    job["metadata"] |= {"uid": name, "creationTimestamp": created, "annotations": {QUEUED: QUEUED_VERSION}}
    return job


@pytest.fixture
def run(tmp_path):
    def run(*arguments, cluster, policies=SHARES):
        return gpuwarden(*arguments, "--now", NOW, "-c", write(tmp_path / "all.yaml", *NODES, *cluster, *policies))

    return run


@pytest.fixture
def why(run):
    return lambda name, **given: json.loads(run("why", name, "-n", "a", "-o", "json", **given).stdout)


@pytest.fixture
def plan(run, tmp_path):
    def plan(*new, flags=(), **given):
        result = run("plan", "-p", write(tmp_path / "new.yaml", *new), "-o", "json", *flags, **given)
        lists = json.loads(result.stdout)
        return result.exit_code, {key: [change["name"] for change in changes] for key, changes in lists.items()}

    return plan


BUSY = [running("first", "a", "n1", hours=3), running("other", "b", "n2", hours=9)]
LINE = [waiting("next", activeDeadlineSeconds=7200), waiting("last", minute=1)]


def test_why_says_what_holds_a_workload_and_when_it_starts(run):
    assert run("why", "job/last", "-n", "a", cluster=[*BUSY, *LINE]).stdout.splitlines() == [
        'job/last waits in share "a", at position 2.',
        '  Why:     it asks for 8 gpu, and share "root" uses 16 of 16',
        "  Held by: pod/first: 8 cards, until Fri 15 Jan 14:00 UTC (in 2h1m)",
        "           pod/other in b: 8 cards, until Fri 15 Jan 20:00 UTC (in 8h1m)",
        "  Starts:  by Fri 15 Jan 16:01 UTC (in 4h1m)",
    ]


def test_why_and_status_agree(run, why):
    entries = json.loads(run("status", "-o", "json", cluster=[*BUSY, *LINE]).stdout)["queue"]
    assert len(entries) == 2
    for entry in entries:
        answer = why(f"job/{entry['name']}", cluster=[*BUSY, *LINE])
        assert all(answer[key] == entry[key] for key in ("share", "position", "reason", "estimatedStart"))


def test_work_without_a_known_end_gives_no_estimate_unless_its_author_expects_one(why):
    other = running("other", "b", "n2")
    answer = why("job/next", cluster=[running("first", "a", "n1"), other, *LINE])
    assert (answer["estimatedStart"], answer["estimateNote"]) == (None, "it waits for work with no known end")
    expected = running("first", "a", "n1", annotations={EXPECTED_RUNTIME: "4h"})
    assert why("job/next", cluster=[expected, other, *LINE])["estimatedStart"] == "2027-01-15T15:00:00Z"


HOLD = policy("Reservation", start="2027-01-15T11:00:00Z", duration="3h", nodes="All")
REASONS = {
    "room": ([running("one", "none", "n1"), running("two", "none", "n2"), waiting("it")], [], "no node has room"),
    "a hold": ([waiting("it")], [HOLD], "held by a Reservation"),
    "a volume": ([volume_claim(), waiting("it", volumes=mounts("typo"))], [], '"typo" does not exist'),
    "a stop policy": ([waiting("it")], [team("a", 8, stopPolicy="Hold")], "stopPolicy Hold"),
}


@pytest.mark.parametrize(("cluster", "policies", "words"), REASONS.values(), ids=list(REASONS))
def test_why_covers_each_kind_of_wait(why, cluster, policies, words):
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in (*SHARES, *policies)}
    answer = why("job/it", cluster=cluster, policies=by_name.values())
    assert words in answer["reason"]
    assert answer["estimatedStart"] == ("2027-01-15T14:00:00Z" if HOLD in policies else None)


def test_why_for_what_does_not_wait(run, why):
    cluster = [*BUSY, pod(name="plain", namespace="a")]
    assert [why(name, cluster=cluster)["state"] for name in ("pod/first", "pod/plain")] == ["Running", "NotQueued"]
    missing = run("why", "job/typo", "-n", "a", cluster=cluster)
    assert missing.exit_code == 2
    assert "job/typo" in missing.stderr


def on_pool(name):
    return {"nodeSelector": {"pool": name}}


POOLS = [
    {"name": name, "nominal": 8, "devices": {"nodeSelector": {"matchLabels": {"pool": name}}}} for name in ("t4", "l4")
]
POOL_NODES = [node(name, 8, labels={"pool": name}) for name in ("t4", "l4")]
POOL_SHARES = [cohort(quotas=POOLS), team("a", quotas=[]), team("b", quotas=[])]


def test_why_names_only_those_that_hold_the_quota_that_is_short(why):
    cluster = [*POOL_NODES, running("on-t4", "b", "t4"), running("on-l4", "b", "l4"), waiting("it", **on_pool("l4"))]
    answer = why("job/it", cluster=cluster, policies=POOL_SHARES)
    assert ([blocker["name"] for blocker in answer["blockers"]], answer["otherCards"]) == (["on-l4"], 0)


def replica(name, on):
    manifest = running(name, "b", on, labels={"pod-template-hash": "5d"})
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve-5d", "uid": "set", "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


def test_the_replicas_of_a_deployment_are_one_workload(why, plan):
    cluster = [replica("serve-5d-1", "n1"), replica("serve-5d-2", "n2"), waiting("it", gpus=4)]
    (blocker,) = why("job/it", cluster=cluster, policies=[cohort(), *SHARES[1:]])["blockers"]
    assert (blocker["kind"], blocker["name"], blocker["cards"]) == ("Deployment", "serve", 16)
    assert plan(policy("DeviceLimit", maxPerPod=4), cluster=cluster[:2])[1]["refused"] == ["serve"]


@pytest.mark.parametrize(("until", "is_told"), [("12:00:12", True), ("11:59:50", False), ("18:00:00", False)])
def test_why_knows_a_back_off_that_is_too_short_for_the_record(why, until, is_told):
    job, reason = waiting("it"), f"it is tried again at {until} UTC: its release was refused"
    job["metadata"]["annotations"]["gpuwarden.dev/wait-reason"] = reason
    assert (why("job/it", cluster=[job])["reason"] == reason) is is_told


def test_a_remark_that_holds_on_every_model_is_made_once(why):
    shares = [cohort(quotas=[], reclaim="Evict", minRuntime="2h"), team("a", quotas=POOLS), team("b", quotas=[])]
    cluster = [*POOL_NODES, running("on-t4", "b", "t4"), running("on-l4", "b", "l4"), waiting("it")]
    reason = why("job/it", cluster=cluster, policies=shares)["reason"]
    assert (reason.count("on pool="), reason.count("minRuntime")) == (2, 1)


def test_the_namespace_is_that_of_the_kubeconfig(tmp_path):
    config = tmp_path / "config"
    config.write_text("current-context: c\ncontexts: [{name: c, context: {namespace: a}}]\nclusters: []\nusers: []")
    assert context_namespace(str(config)) == "a"
    config.write_text("current-context: [")
    assert context_namespace(str(config)) is None


def test_plan_says_when_the_new_tree_is_broken(run, tmp_path):
    result = run("plan", "-p", write(tmp_path / "new.yaml", team("a", 8, parent="typo")), cluster=BUSY)
    assert '[share-broken] the parent "typo" of "a" does not exist' in result.stderr


def test_plan_promises_no_room_to_what_leaves_the_queue(run, tmp_path):
    cap = write(tmp_path / "new.yaml", policy("DeviceLimit", maxPerPod=8))
    assert "no policy queues it any more" in run("plan", "-p", cap, "--prune", cluster=[*BUSY, *LINE]).stdout


def test_plan_names_what_moving_a_quota_stops_and_starts(plan):
    moved = team("a", 16), team("b", 0)
    assert plan(*moved, cluster=[*BUSY, *LINE]) == (1, {"starts": ["next"], "stops": ["other"], "refused": []})
    assert plan(*SHARES, cluster=[*BUSY, *LINE]) == (0, {"starts": [], "stops": [], "refused": []})


def test_plan_names_what_would_be_refused(plan):
    cap = policy("DeviceLimit", maxPerPod=4, match={"namespaces": ["b"]})
    assert plan(cap, cluster=[*BUSY, *LINE]) == (0, {"starts": [], "stops": [], "refused": ["other"]})
    group = waiting("group", gpus=4, pods=2)
    assert plan(team("a", 4, borrowingLimit=0), cluster=[*BUSY, group])[1]["refused"] == ["group", "first"]


def test_plan_keeps_the_other_policies_unless_it_prunes(plan):
    cluster, cap = [running("first", "a", "n1"), *LINE[:1]], policy("DeviceLimit", maxPerPod=8)
    held = [cohort(stopPolicy="Hold"), *SHARES[1:]]
    assert plan(cap, cluster=cluster, policies=held)[1]["starts"] == []
    assert plan(cap, flags=["--prune"], cluster=cluster, policies=held)[1]["starts"] == ["next"]


def test_the_timeline_marks_each_estimated_start(run):
    page = run("status", "-o", "html", cluster=[*BUSY, *LINE]).stdout
    assert 'title="14:00 a/next"' in page
    assert 'title="16:01 a/last"' in page
