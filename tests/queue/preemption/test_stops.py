"""How victims are chosen among equals, and how they are stopped."""

import json
from datetime import timedelta

import pytest

from tests.queue.simulation import Simulation, cohort, in_group, team
from tests.support.builders import container, node, policy
from tests.support.offline import review
from webhook.admission.decide import mutate
from webhook.admission.review import read_review
from webhook.controller.queue.job_pods import TRACKING_FINALIZER
from webhook.kube.transport import ApiError
from webhook.queue.history import Standing
from webhook.queue.record import read_queue_record

BUDGET_REFUSES = ApiError(429, "TooManyRequests", "Cannot evict pod as it would violate the pod's disruption budget.")


def contested(*policies, **root):
    return Simulation([cohort(reclaim="Evict", **root), team("a"), team("b", 8), *policies], [node(gpus=8)])


def running_job(queue, gpus, pods, **spec):
    key = queue.submit_job("a", gpus, pods, **spec)
    queue.step()
    keys = queue.create_pods(key, pods)
    queue.step()
    return key, keys


def failing(queue, error, verb="evict", only=None):
    def fail(sent, kind, key):
        if sent in (verb, "dry run") and only in (None, key):
            raise error

    queue.api.on_write = fail


def test_a_group_is_suspended_whole_and_keeps_its_place_in_line():
    queue = contested(policy("Placement", groups="Auto"))
    key, pods = running_job(queue, 4, 2)
    queue.submit_job("a", 4, 2)
    owner = queue.submit("b")
    queue.step()
    assert (queue.is_suspended(key), queue.evicted) == (True, [])
    for each in pods:
        queue.delete(each)
    queue.step()
    queue.delete(owner)
    queue.step()
    assert queue.resumed == [key, key]


def test_pods_that_a_suspended_jobs_controller_leaves_running_are_evicted():
    queue = contested(policy("Placement", groups="Auto"))
    _, pods = running_job(queue, 4, 2)
    queue.submit("b")
    queue.step()
    queue.now += timedelta(seconds=30)
    queue.step()
    assert sorted(queue.evicted) == pods


def test_a_sweep_loses_single_pods_and_does_not_count_them():
    queue = contested()
    key, pods = running_job(queue, 2, 4)
    queue.submit("b", 2)
    queue.step()
    counted = [each for each in pods if TRACKING_FINALIZER in queue.manifests[each]["metadata"]["finalizers"]]
    assert (queue.is_suspended(key), len(queue.evicted), sorted([*counted, *queue.evicted])) == (False, 1, pods)


def test_a_disruption_budget_steers_the_choice_and_cannot_keep_an_owner_from_its_quota():
    queue = contested()
    plain, covered = queue.start("a", 4), queue.start("a", 4, labels={"app": "web"})
    metadata, selector = {"namespace": "a", "name": "web"}, {"matchLabels": {"app": "web"}}
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata,
        "spec": {"selector": selector},
    }
    queue.cluster.apply(budget | {"status": {"disruptionsAllowed": 0}})
    queue.submit("b", 4)
    queue.step()
    assert queue.evicted == [plain]

    def refuse(verb, kind, key):
        if verb == "evict":
            raise BUDGET_REFUSES

    queue.api.on_write = refuse
    queue.submit("b", 4)
    queue.step()
    assert queue.evicted == [plain, covered]


@pytest.mark.parametrize("was_deleted", [False, True], ids=["running", "deleted by its author"])
def test_no_victim_takes_longer_to_stop_than_max_grace_period(was_deleted):
    queue = contested(maxGracePeriod="1m")
    slow = queue.start("a", 8, terminationGracePeriodSeconds=86400)
    if was_deleted:
        queue.api.terminate(slow)
    queue.submit("b")
    queue.step()
    assert queue.manifests[slow]["metadata"]["deletionGracePeriodSeconds"] == 60


def test_a_later_group_label_shields_nobody():
    queue = contested(minRuntime="10m")
    old = queue.submit("a", 4)
    queue.step()
    queue.now += timedelta(hours=1)
    young = queue.submit("a", 4)
    queue.step()
    for key in (old, young):
        queue.edit(key, "metadata", **in_group("shield", 2))
    queue.submit("b", 4)
    queue.step()
    assert old in queue.evicted


def test_nobody_is_stopped_if_one_of_the_victims_cannot_be():
    queue = contested()
    queue.start("a", 4)
    failing(queue, ApiError(403, "Forbidden", "a policy denies it"), only=queue.start("a", 4))
    queue.submit("b", 8)
    for _ in range(3):
        queue.step()
    assert queue.evicted == []


def test_another_victim_is_chosen_after_a_refusal():
    queue = contested()
    other = queue.start("a", 4)
    failing(queue, ApiError(403, "Forbidden", "a policy denies it"), only=queue.start("a", 4))
    queue.submit("b", 4)
    for _ in range(2):
        queue.step()
    assert queue.evicted == [other]


def test_a_new_leader_finishes_a_preemption_and_gives_the_room_to_its_preemptor():
    def die_after_one(verb, kind, key):
        if queue.evicted:
            raise ApiError(0, "Timeout", "cut off")

    queue = contested()
    queue.submit("a", 2, times=4, **in_group("job", 4))
    queue.step()
    owner, queue.api.on_write = queue.submit("b", 2), die_after_one
    queue.cycle()
    queue.api.on_write = lambda *_: None
    queue.change_leader(in_good_order=False)
    assert len(queue.evicted) == 1
    queue.settle()
    assert (len(queue.evicted), queue.released[4]) == (4, owner)


def test_a_record_of_version_1_opens_whole():
    pods = {"uid": {"immuneTo": ["a"], "final": True, "evictedInVain": 1, "overtook": ["b"], "nominated": True}}
    record = read_queue_record(json.dumps({"version": 1, "pods": pods}))
    assert record.pods == {"uid": Standing(frozenset("a"), True, 1, frozenset("b"), True)}


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version": 3}', '{"version": 2, "stops": [1]}', "[" * 100_000])
def test_a_garbled_record_is_an_empty_one(text):
    assert read_queue_record(text) == read_queue_record('{"version": 2}')


def test_a_group_that_loses_all_but_its_protected_pod_does_not_take_the_room_back():
    queue = Simulation(
        [cohort(reclaim="Evict", protected={"selector": {"matchLabels": {"head": "yes"}}}), team("a", 2), team("b", 6)],
        [node(gpus=8)],
    )
    head = in_group("job", 4)
    queue.submit("a", 2, **head | {"labels": head["labels"] | {"head": "yes"}})
    queue.submit("a", 2, times=3, **head)
    queue.settle()
    queue.submit("b", 6)
    queue.step()
    queue.step()
    queue.settle()
    assert (len(queue.evicted), queue.gpus("a", "b")) == (3, [2, 6])


def test_an_eviction_that_is_only_throttled_is_not_turned_into_a_deletion():
    queue = Simulation([cohort(reclaim="Evict"), team("a", 8), team("b")], [node(gpus=8)])
    queue.start("b", 8)
    queue.submit("a", 8)

    def throttle(verb, *_):
        if verb == "evict":
            raise ApiError(429, "TooManyRequests", "Too many requests, please try again later.")

    queue.api.on_write = throttle
    queue.step()
    assert "delete" not in [verb for verb, _, _ in queue.api.writes]


def admit(queue, api_version, kind, namespace, name, spec):
    meta = {"namespace": namespace, "name": name, "uid": f"{name}-uid", "generation": 1}
    obj = {"apiVersion": api_version, "kind": kind, "spec": spec}
    obj["metadata"] = meta | {"creationTimestamp": queue.now.isoformat()}
    queue.api.put(mutate(read_review(review(obj)), queue.context, queue.now).mutated or obj)
    return lambda: queue.api.objects[kind][f"{namespace}/{name}"]


def of(count):
    return {"spec": {"containers": [container(gpus=count)]}}


def ray(workers, fewest, head=1):
    group = {"groupName": "gpu", "replicas": workers, "minReplicas": fewest, "template": of(1)}
    return {"enableInTreeAutoscaling": True, "headGroupSpec": {"template": of(head)}, "workerGroupSpecs": [group]}


def test_a_ray_job_is_suspended_and_keeps_its_head_while_a_surplus_worker_is_stopping():
    queue = Simulation([cohort(reclaim="Evict"), team("a", 3), team("b")], [node(gpus=3)])
    spec = {"shutdownAfterJobFinishes": True, "rayClusterSpec": ray(2, 1)}
    job = admit(queue, "ray.io/v1", "RayJob", "b", "job", spec)
    queue.step()
    owner = {"apiVersion": "ray.io/v1", "kind": "RayJob", "name": "job", "uid": "job-uid", "controller": True}
    meta = {"namespace": "b", "name": "cluster", "uid": "cluster", "ownerReferences": [owner], "generation": 1}
    queue.api.put({"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": meta, "spec": ray(2, 1)})
    for name, kind in (("head", "head"), ("worker-0", "worker"), ("worker-1", "worker")):
        labels = {"ray.io/cluster": "cluster", "ray.io/node-type": kind, "ray.io/group": "gpu"}
        queue.submit("b", 1, name, controller="cluster", controller_kind="RayCluster", labels=labels)
    queue.step()
    queue.step()
    assert queue.gpus("b") == [3]
    queue.submit("a", 1)
    queue.step()
    assert queue.evicted == ["b/worker-1"]
    queue.submit("a", 1)
    queue.step()
    assert ("b/head" in queue.evicted, job()["spec"]["suspend"]) == (False, True)
