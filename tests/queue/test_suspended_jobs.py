"""A Job waits suspended, and its room is booked from the moment that it is resumed."""

import copy
from datetime import timedelta

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import container, node, pod, policy
from tests.support.offline import review
from tests.support.scheduling import HOST, ephemeral, near, storage_class, term, volume_claim
from webhook.adapters.marks import GRANT, PAUSED, QUEUED
from webhook.admission.decide import mutate
from webhook.admission.review import read_review
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE
from webhook.kube.transport import ApiError
from webhook.model.pods.pod import WAIT_REASON
from webhook.queue.reports.waiting import queue_order
from webhook.workloads.index import WorkloadIndex

GROUPS = policy("Placement", groups="Auto")


def pool(*policies, quota=8, **root):
    return Simulation([cohort(nominal=quota, **root), team("a"), team("b"), *policies], [node(gpus=8)])


def edited(queue, key, change):
    """The Job as admission lets its author's edit through."""
    new = copy.deepcopy(old := queue.jobs[key])
    change(new)
    return mutate(read_review(review(new, "UPDATE", old)), queue.context, queue.now).mutated or new


@pytest.mark.parametrize(
    ("namespace", "gpus", "spec", "is_queued"),
    [("a", 1, {}, True), ("other", 1, {}, False), ("a", 0, {}, False), ("a", 1, {"suspend": True}, False)],
    ids=["in a share", "in none", "without devices", "suspended by its author"],
)
def test_only_a_job_whose_pods_would_be_gated_enters_the_queue(namespace, gpus, spec, is_queued):
    queue = pool()
    key = queue.submit_job(namespace, gpus, **spec)
    assert bool(queue.is_suspended(key)) == is_queued
    queue.step()
    assert queue.resumed == [key] * is_queued


def test_a_job_is_not_suspended_if_it_could_not_be_resumed():
    queue = pool()
    queue.cluster.forbidden = frozenset({"Job"})
    assert not queue.is_suspended(queue.submit_job("a"))


@pytest.mark.parametrize(("policies", "resumed"), [([GROUPS], 1), ([], 3)], ids=["groups", "sweeps"])
def test_a_group_waits_for_all_its_room_and_a_sweep_for_that_of_one_pod(policies, resumed):
    queue = pool(*policies)
    keys = [queue.submit_job("a", 2, pods=3) for _ in range(3)]
    for _ in range(2):
        queue.step()
        queue.change_leader()
    assert queue.resumed == keys[:resumed]


def test_the_pods_of_a_resumed_job_go_before_an_older_one_of_higher_priority():
    queue = pool(GROUPS)
    key = queue.submit_job("a", 4, pods=2)
    queue.step()
    urgent = queue.submit("a", 1, priority=9)
    first = queue.create_pods(key, 1)
    assert not queue.step()
    rest = queue.create_pods(key, 1)
    queue.step()
    assert (queue.released, queue.reason(urgent).code) == ([*first, *rest], "quota")


def test_a_grant_covers_no_more_than_was_granted():
    queue = pool(GROUPS)
    key = queue.submit_job("a", 1, pods=2)
    queue.step()
    older = queue.submit("a", 8, priority=1)
    queue.create_pods(key, 2, gpus=4)
    queue.step()
    assert queue.released == [older]
    assert queue.is_suspended(key)


def test_a_job_whose_pods_turn_out_larger_waits_by_their_real_size_from_then_on():
    queue = pool(GROUPS)
    running = queue.start("b", 4)
    key = queue.submit_job("a", 1, pods=2)
    queue.step()
    pods = queue.create_pods(key, 2, gpus=4)
    queue.step()
    for each in pods:
        queue.delete(each)
    for _ in range(3):
        queue.now += timedelta(minutes=1)
        queue.step()
    assert (queue.resumed, queue.reason(key).code) == ([key], "quota")
    queue.delete(running)
    queue.step()
    assert queue.resumed == [key, key]


def test_a_job_whose_pods_never_come_gives_its_room_back():
    queue = pool(GROUPS)
    idle, next_one = queue.submit_job("a", 8), queue.submit_job("a", 8)
    queue.step()
    queue.step()  # The leader sees its own resume.
    queue.now += timedelta(minutes=5)
    for _ in range(3):
        queue.step()
    assert (queue.resumed, queue.reason(idle).code) == ([idle, next_one], "backoff")
    assert (idle, "Requeued") in [event[:2] for event in queue.api.events]


def test_a_deadline_does_not_run_while_all_pods_of_a_sweep_wait():
    queue = pool()
    key = queue.submit_job("a", 8, completions=2, activeDeadlineSeconds=60)
    queue.step()
    (first,) = queue.create_pods(key, 1)
    queue.settle()
    queue.delete(first)
    queue.start("b", 8)
    queue.jobs[key]["status"] = {"startTime": queue.now.isoformat()}
    (second,) = queue.create_pods(key, 1)
    queue.step()
    assert queue.is_suspended(key)
    for each in list(queue.manifests):
        queue.delete(each)
    for _ in range(2):
        queue.step()
    assert (queue.resumed, queue.jobs[key]["status"]) == ([key, key], {})
    assert second not in queue.released


def test_two_groups_do_not_share_a_resource_quota_that_holds_only_one():
    queue = pool(GROUPS)
    limit = {"hard": {"requests.cpu": "6"}}
    metadata = {"namespace": "a", "name": "cpu"}
    queue.cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": limit, "status": limit}
    )
    own = {"containers": [container(gpus=1, limits={"cpu": "2"})]}
    first, second = (queue.submit_job("a", pods=2, template=own) for _ in range(2))
    for _ in range(2):
        queue.step()
    assert (queue.resumed, queue.reason(second).code) == ([first], "resource-quota")


def test_a_paused_job_is_passed_over_until_its_author_says_otherwise():
    queue = pool()
    key = queue.submit_job("a")
    for value in ("true", "false"):
        assert queue.resumed == []
        queue.api.put(
            edited(queue, key, lambda job, value=value: job["metadata"]["annotations"].update({PAUSED: value}))
        )
        queue.step()
    assert queue.resumed == [key]


@pytest.mark.parametrize(
    "change", [lambda job: job["spec"].update(suspend=False), lambda job: job["metadata"].pop("annotations")]
)
def test_a_second_apply_leaves_a_waiting_job_as_it_is(change):
    queue = pool(quota=0)
    key = queue.submit_job("a")
    assert edited(queue, key, change) == queue.jobs[key]


def test_a_running_job_that_its_author_suspends_is_outside_the_queue_until_its_author_resumes_it():
    queue = pool()
    key = queue.submit_job("a")
    queue.step()
    queue.api.put(edited(queue, key, lambda job: job["spec"].update(suspend=True)))
    assert not {QUEUED, GRANT} & queue.jobs[key]["metadata"]["annotations"].keys()
    assert not queue.step()
    queue.api.put(edited(queue, key, lambda job: job["spec"].update(suspend=False)))
    assert queue.is_suspended(key)


def test_a_job_is_resumed_at_once_when_no_policy_queues_it_any_more():
    queue = pool(GROUPS, quota=0)
    key = queue.submit_job("a", 8, pods=9)
    without = Simulation([], [node(gpus=8)])
    without.api.put(queue.jobs[key])
    without.step()
    assert without.resumed == [key]


def test_a_job_that_cannot_be_resumed_holds_up_no_other():
    def refuse(verb, kind, key):
        if key == refused:
            raise ApiError(403, "Forbidden", "a policy denies it")

    queue = pool()
    refused, other = queue.submit_job("a", 8), queue.submit_job("b", 8)
    queue.api.on_write = refuse
    for _ in range(2):
        queue.cycle()
    assert (queue.is_suspended(refused), queue.is_suspended(other)) == (True, False)


def test_status_lists_a_suspended_job_with_its_kind_and_size():
    queue = pool(GROUPS)
    queue.start("b", 8)
    queue.submit_job("a", 2, pods=3, name="train")
    (entry,) = queue_order(queue.context, queue.now)
    assert (entry.kind, entry.name, entry.pods, entry.position) == ("Job", "train", 3, 1)
    assert "its group asks for 6 gpu" in entry.reason


@pytest.mark.parametrize(
    ("master_gpus", "partner"),
    [(1, {"training.kubeflow.org/job-name": "train"}), (0, {"role": "master"}), (1, {"role": "master"})],
    ids=["its operator's label", "its master without devices", "its smaller master"],
)
def test_affinity_to_its_own_pods_does_not_keep_a_workload_suspended(master_gpus, partner):
    def role(replicas, manifest):
        return {"replicas": replicas, "template": {"metadata": manifest["metadata"], "spec": manifest["spec"]}}

    queue = Simulation([cohort(nominal=8), team("a")], [node(gpus=8, labels={HOST: "node"})])
    master = role(1, pod(namespace="a", gpus=master_gpus, labels={"role": "master"}))
    workers = role(2, pod(namespace="a", gpus=2, affinity=near(term(**partner))))
    metadata = {"name": "train", "namespace": "a", "uid": "train", "annotations": {QUEUED: "1"}}
    spec = {"runPolicy": {"suspend": True}, "pytorchReplicaSpecs": {"Master": master, "Worker": workers}}
    queue.cluster.apply({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": metadata, "spec": spec})
    assert [start.workload.id for start in queue.plan().starts] == ["train"]


def test_a_group_keeps_its_room_while_its_ephemeral_volumes_are_provisioned():
    queue = pool(GROUPS)
    for each in (storage_class(mode="Immediate"), volume_claim()):
        queue.cluster.apply(each)
    key = queue.submit_job("a", gpus=4, pods=2, template={"volumes": [ephemeral()]})
    queue.step()
    queue.create_pods(key, 2)
    later = queue.submit("b", 4)
    queue.step()
    assert (queue.is_suspended(key), queue.reason(later).code) == (False, "quota")
    queue.now += timedelta(minutes=6)
    queue.step()
    assert queue.is_suspended(key)


def test_a_job_whose_priority_class_is_missing_waits_and_evicts_nobody():
    def priority_class(name):
        return {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": 5}

    queue = pool(preempt="LowerPriority")
    queue.cluster.apply(priority_class("high"))
    queue.start("a", 8, priority=-1)
    key = queue.submit_job("a", 8, template={"priorityClassName": "typo"})
    queue.step()
    assert (queue.reason(key).text, queue.evicted) == ('PriorityClass "typo" does not exist yet', [])
    queue.cluster.apply(priority_class("typo"))
    queue.step()
    assert queue.evicted


def test_a_deadline_does_not_run_while_a_slow_pod_outside_the_shares_stops():
    queue = pool()
    victim = queue.start("outside", 8, terminationGracePeriodSeconds=50)
    key = queue.submit_job("a", 8, template={"priority": 10}, activeDeadlineSeconds=30)
    for _ in range(2):
        queue.step()
    assert (queue.evicted, queue.resumed) == ([victim], [])
    queue.delete(victim)
    queue.step()
    assert queue.resumed == [key]


def test_a_deadline_does_not_run_while_a_job_that_had_begun_is_paused():
    queue = pool()
    key = queue.submit_job("a", 8, activeDeadlineSeconds=600)
    queue.step()
    (first,) = queue.create_pods(key, 1)
    queue.step()
    queue.api.put(edited(queue, key, lambda job: job["metadata"]["annotations"].update({PAUSED: "true"})))
    queue.edit(first, "metadata", finalizers=[])
    queue.delete(first)
    queue.create_pods(key, 1)
    queue.step()
    assert queue.is_suspended(key)


def test_groups_of_several_jobs_do_not_each_take_part_of_a_resource_quota():
    queue = pool()
    limit = {"hard": {"pods": "4"}}
    metadata = {"namespace": "a", "name": "pods"}
    queue.cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": limit, "status": limit}
    )
    for name in ("x1", "y1", "x2", "y2"):
        queue.submit_job("a", pods=2, name=name, template={"labels": {GROUP_LABEL: name[0], GROUP_SIZE: "4"}})
        queue.step()
    assert [key for key in queue.jobs if not queue.is_suspended(key)] == ["a/x1", "a/x2"]


def test_a_job_that_lacks_quota_is_told_so_at_admission_and_one_that_may_start_is_told_nothing():
    queue = Simulation([cohort(), team("a", 4)])
    queue.start("a", 3)
    WorkloadIndex.current(queue.context, queue.now)
    reasons = [queue.jobs[queue.submit_job("a", gpus)]["metadata"]["annotations"].get(WAIT_REASON) for gpus in (1, 2)]
    assert reasons == [None, 'it asks for 2 gpu, and share "root" uses 3 of 4']
