"""What administrators and authors can do about the order: stop policies, StrictFIFO, priorities and bumps."""

from datetime import timedelta

import pytest

from tests.queue.simulation import Simulation, cohort, in_group, team
from tests.support.builders import node, pod, policy, workload
from tests.support.offline import check, codes, review
from webhook.adapters.marks import BUMPED, PRIORITY, PRIORITY_CLASS_LABEL
from webhook.admission.decide import mutate, validate
from webhook.admission.review import read_review
from webhook.queue.reports.waiting import queue_order

GROUPS = policy("Placement", groups="Auto")


def pool(quota=8, a=(), **root):
    return Simulation([cohort(nominal=quota, **root), team("a", **dict(a)), team("b"), GROUPS], [node(gpus=16)])


def annotate(queue, key, **annotations):
    job = queue.jobs[key]
    queue.api.put(job | {"metadata": job["metadata"] | {"annotations": job["metadata"]["annotations"] | annotations}})


def test_a_held_share_accepts_work_starts_none_and_lends_its_quota():
    queue = pool(0, a={"nominal": 8, "stopPolicy": "Hold"})
    running, job, lone = queue.start("a", 2), queue.submit_job("a"), queue.submit("a")
    borrower = queue.submit("b", 6)
    queue.settle()
    assert (queue.released, queue.resumed, queue.evicted) == ([borrower], [], [])
    assert {queue.reason(job).code, queue.reason(lone).code} == {"held"}
    assert running in queue.manifests


@pytest.mark.parametrize(("own", "starts"), [({}, 0), ({"stopPolicy": "None"}, 1)])
def test_a_stop_policy_is_inherited_unless_it_is_given(own, starts):
    queue = pool(a=own, stopPolicy="Hold")
    queue.submit("a")
    assert len(queue.plan().starts) == starts


@pytest.mark.parametrize(("fields", "expected"), [({}, []), ({"nodeName": "node"}, ["share-held"])])
def test_a_held_share_refuses_only_a_pod_that_cannot_wait(fields, expected):
    result = check([cohort(), team("team-a", 8, stopPolicy="Hold")], pod(gpus=1, **fields))
    assert (codes(result), "share-held" in str(result.decision.outcomes)) == (expected, True)


def test_a_running_group_of_a_held_share_still_gets_its_replacement():
    queue = pool()
    key = queue.submit_job("a", pods=2)
    queue.step()
    first, _ = queue.create_pods(key, 2)
    queue.settle()
    queue.apply_policies(cohort(nominal=8, stopPolicy="Hold"), team("a"), GROUPS)
    queue.delete(first)
    replacement = queue.create_pods(key, 1)
    queue.step()
    assert queue.released[2:] == replacement


def test_a_drained_share_stops_all_but_its_protected_pods_and_its_jobs_come_back_in_order():
    protected = {"protected": {"selector": {"matchLabels": {"tier": "serving"}}}}
    queue = pool(a={"nominal": 1}, minRuntime="1h", **protected)
    jobs = [queue.submit_job("a", pods=2), queue.submit_job("a", pods=2, completions=9)]
    queue.step()
    pods = [key for job in jobs for key in queue.create_pods(job, 2)]
    bare, _, _ = queue.submit("a"), queue.submit("a", labels={"tier": "serving"}), queue.submit("b")
    queue.settle()
    queue.apply_policies(cohort(nominal=8, **protected), team("a", 1, stopPolicy="HoldAndDrain"), team("b"), GROUPS)
    queue.step()
    assert (list(map(queue.is_suspended, jobs)), queue.evicted) == ([True, True], [bare])
    for key in (*pods, bare):
        queue.delete(key)
    assert not any(queue.step() for _ in range(3))
    queue.apply_policies(cohort(nominal=8), team("a", 1), team("b"), GROUPS)
    queue.step()
    assert queue.resumed == jobs * 2


@pytest.mark.parametrize(("strategy", "overtakers"), [("BestEffortFIFO", ["a", "b"]), ("StrictFIFO", ["b"])])
def test_under_strict_fifo_nothing_overtakes_within_a_share(strategy, overtakers):
    queue = pool(queueingStrategy=strategy)
    running = queue.start("b", 4)
    large, small = queue.submit("a", 6), queue.submit("a")
    queue.submit("b")
    queue.step()
    assert sorted(key[0] for key in queue.released) == overtakers
    queue.delete(running)
    queue.step()
    assert {large, small} <= set(queue.released)


def test_under_strict_fifo_the_next_goes_in_the_same_cycle_and_a_hopeless_head_stops_nobody():
    queue = pool(queueingStrategy="StrictFIFO")
    queue.submit("a", 9)
    queue.submit("a", annotations={"gpuwarden.dev/paused": "true"})
    queue.submit("a", **in_group("never-whole", 2))
    possible = [queue.submit("a", size) for size in (1, 2, 4)]
    _, behind = queue.submit("a", 4), queue.submit("a")
    queue.step()
    assert (queue.released, queue.reason(behind).code) == (possible, "behind")


def test_an_author_moves_a_waiting_job_forward_in_its_own_share_and_in_no_other():
    queue = pool(0)
    other, older, newer = queue.submit_job("b"), queue.submit_job("a"), queue.submit_job("a")
    queue.plan()
    annotate(queue, newer, **{PRIORITY: "100"})
    queue.apply_policies(cohort(nominal=8), team("a"), team("b"), GROUPS)
    queue.step()
    assert queue.resumed == [other, newer, older]


@pytest.mark.parametrize(("preempt", "victims"), [(None, 0), ("LowerPriority", 1)])
def test_a_stated_priority_preempts_only_its_own_share_and_only_where_that_preempts(preempt, victims):
    queue = Simulation([cohort(nominal=8, preempt=preempt), team("a"), team("b")], [node(gpus=3)])
    for name, fields in (("outside", {}), ("b", {}), ("a", {"priority": 50, "annotations": {PRIORITY: "1"}})):
        own = queue.start(name, **fields)
    queue.submit("a", times=2, annotations={PRIORITY: "2"})
    queue.step()
    assert queue.evicted == [own] * victims


def test_pods_without_a_share_cannot_rank_themselves():
    queue = Simulation([policy("Placement"), policy("DeviceLimit", maxTotal=1)])
    older, _ = queue.submit("a"), queue.submit("b", annotations={PRIORITY: "9"})
    queue.step()
    assert queue.released == [older]


def test_kueues_priority_class_label_keeps_its_effect():
    queue = pool(1, priorityClasses={"high": 1000, "low": "-5"})
    keys = [queue.submit("a", labels={PRIORITY_CLASS_LABEL: name}) for name in ("low", "unknown", "high")]
    assert [f"a/{entry.name}" for entry in queue_order(queue.context, queue.now)] == keys[::-1]


@pytest.mark.parametrize("on_template", [False, True])
def test_a_priority_that_is_no_number_is_refused_with_its_field(on_template):
    bad = {PRIORITY: "high"}
    job = workload("Job", pod(gpus=1))
    (job["spec"]["template"] if on_template else job)["metadata"]["annotations"] = bad
    (finding,) = check([cohort(), team("team-a", 8)], job).decision.violations
    assert (finding.code, finding.path[-3:]) == ("bad-annotation", ("metadata", "annotations", PRIORITY))


def test_a_bumped_job_goes_first_in_its_whole_tree_has_room_kept_and_evicts_nobody():
    queue = pool(4, a={"nominal": 4})
    running = queue.start("a", 4)
    bumped = queue.submit_job("b", 4, pods=2)
    queue.plan()
    annotate(queue, bumped, **{BUMPED: "true"})
    waiting = queue.submit("a", priority=9)
    queue.step()
    assert (queue.released, queue.evicted, queue.reason(waiting).code) == ([], [], "kept")
    queue.delete(running)
    queue.step()
    assert (queue.resumed, queue.released) == ([bumped], [])


def test_a_bump_passes_no_limit_and_keeps_nothing_for_what_can_never_run():
    queue = pool(a={"borrowingLimit": 2})
    queue.submit("a", 4, annotations={BUMPED: "true"})
    other = queue.submit("b", 8)
    for _ in range(2):
        queue.step()
        queue.now += timedelta(minutes=1)
    assert queue.released == [other]


def test_a_bump_in_a_template_counts_for_nothing():
    queue = pool(1)
    older = queue.submit_job("a")
    newer = queue.submit_job("a")
    queue.jobs[newer]["spec"]["template"]["metadata"]["annotations"] = {BUMPED: "true"}
    queue.jobs[newer]["metadata"]["generation"] += 1
    queue.api.put(queue.jobs[newer])
    queue.step()
    assert queue.resumed == [older]


def test_a_job_whose_pods_get_a_lower_priority_does_not_preempt_its_preemptor():
    queue = pool(preempt="LowerPriority")
    job = queue.submit_job("a", 4, pods=2, template={"priority": 100})
    queue.settle()
    for _ in range(2):
        queue.submit("a", 4, controller=queue.jobs[job]["metadata"]["uid"], priority=0)
    queue.settle()
    lowered, urgent = list(queue.released), queue.submit("a", 8, priority=50)
    queue.step()
    for key in lowered:
        queue.delete(key)
    queue.settle()
    assert (queue.released, queue.is_suspended(job), queue.resumed) == ([*lowered, urgent], True, [job])


def test_a_workload_is_overtaken_only_by_those_who_take_what_it_lacks():
    queue = pool(16, a={"nominal": 1, "borrowingLimit": 0})
    queue.start("a")
    queue.submit("a")
    for _ in range(3):
        queue.submit("b")
        queue.settle()
    assert not queue.history.observed.overtaken


@pytest.mark.parametrize(("annotations", "victims"), [({}, 0), ({BUMPED: "true"}, 1)])
def test_only_a_bumped_workload_of_its_share_preempts_a_bumped_one(annotations, victims):
    queue = pool(1, preempt="LowerPriority")
    bumped = queue.start("a", annotations={BUMPED: "true"})
    queue.submit("a", priority=9, annotations=annotations)
    queue.step()
    assert queue.evicted == [bumped] * victims


def test_an_owner_reclaims_from_a_bumped_borrower_last():
    queue = pool(0, a={"nominal": 2}, reclaim="Evict")
    ordinary, bumped = queue.start("b", priority=9), queue.start("b", annotations={BUMPED: "true"})
    for victims in ([ordinary], [ordinary, bumped]):
        queue.submit("a")
        queue.settle()
        assert queue.evicted == victims


def test_a_controllers_pod_is_created_without_the_bump_of_its_template():
    created = pod(gpus=1, namespace="a", annotations={BUMPED: "true"})
    created["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "job", "uid": "uid", "controller": True}]
    queue = pool()
    assert mutate(read_review(review(created)), queue.context, queue.now).mutated["metadata"]["annotations"] == {}


@pytest.mark.parametrize(
    ("kind", "key", "in_template", "is_ignored"),
    [
        ("Job", BUMPED, True, True),
        ("Job", PRIORITY, False, False),
        ("Deployment", PRIORITY, False, True),
        ("Deployment", PRIORITY, True, False),
        ("CronJob", PRIORITY, False, True),
    ],
)
def test_an_annotation_in_a_place_where_it_does_nothing_gets_a_warning(kind, key, in_template, is_ignored):
    obj = workload(kind, pod(gpus=1))
    (obj["spec"]["template"] if in_template else obj)["metadata"]["annotations"] = {key: "1"}
    result = check([cohort(), team("team-a", 8)], obj)
    assert (codes(result), "ignored-annotation" in str(result.decision.outcomes)) == ([], is_ignored)


@pytest.mark.parametrize(
    ("strategy", "waiting_gpus", "expected"),
    [("StrictFIFO", 4, ["queue-node-name"]), ("StrictFIFO", 5, []), ("BestEffortFIFO", 4, [])],
)
def test_under_strict_fifo_a_pod_cannot_overtake_by_naming_its_node(strategy, waiting_gpus, expected):
    queue = pool()
    queue.start("a", 1)
    queue.submit("a", waiting_gpus)
    policies, cluster = [cohort(nominal=4), team("a", queueingStrategy=strategy)], queue.manifests.values()
    assert codes(check(policies, pod(gpus=1, namespace="a", nodeName="node"), cluster=cluster)) == expected


def test_a_drain_says_which_pods_will_not_come_back():
    queue = pool(a={"stopPolicy": "HoldAndDrain"})
    queue.start("a")
    queue.start("a", controller="replicas", controller_kind="ReplicaSet")
    outcomes = sorted(take_back.stop.message.partition(", since")[0] for take_back in queue.plan().requeues)
    assert outcomes == ["evicted, and nothing will create it again", "stopped and requeued"]


def test_a_drain_that_may_not_evict_is_warned_of():
    queue = pool()
    queue.cluster.forbidden |= {"Pod"}
    drained = read_review(review(team("a", stopPolicy="HoldAndDrain")))
    assert "eviction-forbidden" in [notice.code for notice in validate(drained, queue.context, queue.now).notices]
