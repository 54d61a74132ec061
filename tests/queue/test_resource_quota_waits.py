"""Later Jobs do not keep a namespace's ResourceQuota from a workload that is ahead of them."""

import random
from datetime import timedelta

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.queue.test_recovery import GROUPS, TIMEOUT
from tests.queue.with_controllers import WithControllers
from tests.support.builders import I915, node, policy
from tests.support.workloads import asking, controlled_by, custom, job_set, ray_spec, replicated_job
from webhook.adapters.marks import QUEUED

NAME = f"requests.{I915}"


def set_resource_quota(queue, hard, not_yet_given_back=0):
    """As the quota controller would."""
    used = not_yet_given_back + sum(sum(each.spec.extended.values()) for each in queue.cluster.device_pods.values())
    amounts = {"spec": {"hard": {NAME: hard}}, "status": {"hard": {NAME: hard}, "used": {NAME: used}}}
    queue.cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "a", "name": "q"}} | amounts
    )


def sweep_and_urgent_group(running, gated, hard, **share):
    queue = Simulation([cohort(**share), team("a", 16), policy("Placement", groups="Auto")], [node(gpus=16)])
    sweep = queue.submit_job("a", pods=12, completionMode="NonIndexed")
    queue.step()
    pods = queue.create_pods(sweep, running)
    queue.step()
    queue.create_pods(sweep, gated)
    set_resource_quota(queue, hard)
    return queue, sweep, pods, queue.submit_job("a", gpus=4, pods=2, template={"priority": 10})


def test_a_later_job_that_runs_nothing_is_suspended_and_does_not_take_the_quota_again():
    queue, sweep, pods, group = sweep_and_urgent_group(running=1, gated=11, hard=12)
    queue.delete(pods[0])
    queue.step()
    assert queue.is_suspended(sweep)
    for key in list(queue.cluster.pods):
        queue.delete(key)
    set_resource_quota(queue, 12, not_yet_given_back=8)
    queue.step()
    assert queue.is_suspended(sweep)
    set_resource_quota(queue, 12)
    queue.step()
    assert not queue.is_suspended(group)


@pytest.mark.parametrize(("preempt", "is_stopped"), [("LowerPriority", True), ("Never", False)])
def test_running_work_makes_way_only_under_preempt(preempt, is_stopped):
    queue, sweep, _, _ = sweep_and_urgent_group(running=8, gated=0, hard=8, preempt=preempt)
    queue.step()
    assert bool(queue.is_suspended(sweep)) == is_stopped


def test_nobody_makes_way_for_a_workload_that_the_resource_quota_could_never_hold():
    queue, sweep, _, _ = sweep_and_urgent_group(running=6, gated=0, hard=7, preempt="LowerPriority")
    queue.step()
    assert not queue.is_suspended(sweep)


@pytest.mark.parametrize(("strategy", "most_released"), [("BestEffortFIFO", 8 + 1), ("StrictFIFO", 0)])
def test_a_sweep_that_refills_the_quota_is_held_back_and_then_suspended(strategy, most_released):
    queue, sweep, _, group = sweep_and_urgent_group(running=6, gated=0, hard=6 + 4, queueingStrategy=strategy)
    before = len(queue.released)
    for _ in range(20):
        if running := queue.running("a"):
            queue.delete(running[0].key)
            queue.create_pods(sweep, 1)
            set_resource_quota(queue, 10)
            queue.step()
    assert queue.is_suspended(sweep)
    assert len(queue.released) - before <= most_released
    assert queue.is_suspended(group)


def test_in_strict_order_pods_that_cannot_be_suspended_run_and_so_free_the_quota():
    queue = Simulation([cohort(queueingStrategy="StrictFIFO"), team("a", 16)], [node(gpus=16)])
    queue.submit_job("a", gpus=8)
    bare = queue.submit("a", 4)
    set_resource_quota(queue, 8)
    queue.step()
    assert queue.released == [bare]


def two_groups_of_one_second(names=("one", "two")):
    queue = Simulation([cohort(), team("a", 16), policy("Placement", groups="Auto")], [node(gpus=16)])
    set_resource_quota(queue, 10)
    keys = [queue.submit_job("a", pods=8, name=name) for name in names]
    for key in keys:
        queue.jobs[key]["metadata"]["creationTimestamp"] = queue.jobs[keys[0]]["metadata"]["creationTimestamp"]
        queue.api.put(queue.jobs[key])
    queue.step()
    assert queue.resumed == keys[:1]
    return queue, *keys


@pytest.mark.parametrize("names", [("one", "two"), ("train", "train-2")])
def test_a_job_keeps_its_place_before_one_of_the_same_second_while_its_pods_are_created(names):
    queue, first, second = two_groups_of_one_second(names)
    for count in (3, 5):
        queue.create_pods(first, count)
        set_resource_quota(queue, 10)
        queue.step()
        assert (bool(queue.is_suspended(first)), bool(queue.is_suspended(second))) == (False, True)
    assert len(queue.running()) == 8


def test_a_resumed_job_that_has_lost_its_room_keeps_the_resource_quota_for_its_pods():
    queue, first, _ = two_groups_of_one_second()
    queue.start("other", 9)
    small = queue.submit_job("a", pods=4)
    queue.step()
    assert (queue.resumed, queue.reason(small).code) == ([first], "resource-quota")


@pytest.mark.parametrize("holder", ["b", "unshared"])
def test_a_small_job_finishes_behind_a_group_that_has_no_room(holder):
    queue = WithControllers([cohort(), team("a", 8), team("b", 8), GROUPS], [node(gpus=8)], {"a": 4})
    queue.start(holder, 1)
    queue.job("large", 2, pods=4)
    queue.finish_a_turn()
    small = queue.job("small", 1)
    for _ in range(48):
        queue.finish_a_turn()
    assert small.done, (queue.requeues, queue.reason("a/large"))


def test_a_ray_cluster_whose_head_runs_is_not_suspended_under_preempt_never():
    queue = Simulation([cohort(), team("a", 8), team("b", 8)], [node(gpus=8)])
    workers = {"groupName": "gpu", "replicas": 1, "minReplicas": 0, "template": asking(4)}
    ray = custom("RayCluster", ray_spec(asking(0), workers) | {"enableInTreeAutoscaling": True}, "ray", namespace="a")
    ray["metadata"] |= {"uid": "ray-uid", "generation": 1, "creationTimestamp": queue.now.isoformat()}
    queue.api.put(ray)
    queue.start("b", 8)
    for key, labels in (
        (queue.start("a", 0, name="head"), {"ray.io/node-type": "head"}),
        (queue.submit("a", 4, name="worker"), {"ray.io/group": "gpu"}),
    ):
        queue.api.put(controlled_by(queue.manifests[key], ray, labels | {"ray.io/cluster": "ray"}))
    set_resource_quota(queue, 8 + 8)  # The helper counts the other team's 8 too.
    queue.step()
    queue.submit_job("a", 8)
    queue.step()
    assert not queue.api.objects["RayCluster"]["a/ray"]["spec"].get("suspend"), queue.api.events


def test_a_job_does_not_fail_on_its_deadline_while_its_resource_quota_refuses_its_pods():
    """An earlier sweep takes back each pod's worth of the quota, which is free for a moment whenever a pod ends."""
    queue = WithControllers([cohort(), team("a", 8), GROUPS], [node(gpus=8)], {"a": 4})
    sweep = queue.job("sweep", 1, 4, 100)
    queue.run_seconds(5)
    queue.job("short", 1, activeDeadlineSeconds=120)
    queue.run_seconds(5)
    queue.kubernetes.succeed(sweep, queue.running("a")[0].key)
    queue.kubernetes.count_pods("a")
    for _ in range(4):
        queue.run_seconds(3)
        queue.now += timedelta(minutes=1)
    assert not queue.kubernetes.harm
    assert not queue.requeues


def test_a_job_that_backfills_keeps_the_resource_quota_while_the_large_one_lacks_its_share():
    queue = WithControllers([cohort(), team("a", 8), GROUPS], [node(gpus=16)], {"a": 5})
    queue.job("first", 4, turns=99, activeDeadlineSeconds=7200)
    queue.run_seconds(5)
    queue.job("large", 2, pods=4)
    small = queue.job("small", 1, activeDeadlineSeconds=600)
    queue.finish_a_turn()
    assert small.done
    assert not queue.requeues


def test_a_group_is_not_resumed_into_what_a_sweep_is_still_filling():
    queue = WithControllers([cohort(), team("a", 16), GROUPS], [node(gpus=16)], {"a": 10}, pods_per_sync=1)
    sweep, group = queue.job("sweep", 1, 10, 20), queue.job("train", 1, 4, activeDeadlineSeconds=400)
    queue.run_seconds(15)
    assert [len(queue.kubernetes.pods_of(each)) for each in (sweep, group)] == [10, 0]
    for _ in range(5):
        queue.finish_a_turn(minutes=1)
    assert (sweep.is_over, group.is_over, queue.kubernetes.harm) == (True, True, [])


def test_a_workload_that_must_reclaim_still_gets_the_resource_quota_of_a_later_job():
    queue = WithControllers([cohort(reclaim="Evict"), team("a", 8), team("b"), GROUPS], [node(gpus=8)], {"a": 4})
    queue.job("borrower", 6, turns=99, namespace="b")
    queue.run_seconds(5)
    sweep = queue.job("sweep", 1, 2, 40)
    queue.run_seconds(5)
    urgent = queue.job("urgent", 2, 4, fields={"priority": 10})
    for _ in range(10):
        queue.finish_a_turn()
    assert (urgent.is_over, sweep.is_over) == (True, False)


@pytest.mark.parametrize("seed", range(20))
def test_jobs_of_one_second_all_finish_and_are_seldom_suspended(seed):
    rng = random.Random(seed)
    root = cohort(preempt=rng.choice(["Never", "Never", "LowerPriority"]), reclaim=rng.choice(["Never", "Evict"]))
    a = team("a", rng.choice([8, 12]), queueingStrategy=rng.choice(["BestEffortFIFO"] * 2 + ["StrictFIFO"]))
    nodes = [node("one", gpus=8), node("two", gpus=8)]
    queue = WithControllers(
        [root, a, team("b", 4), GROUPS], nodes, {"a": rng.choice([4, 6, 8])}, rng.choice([1, 2, 99]), seed
    )
    works, dies = [], rng.choice([0, 0.1])
    for turn in range(150):
        for _ in range(rng.randint(2, 5) if turn in (0, 2, 4) else 0):
            pods, sweep = rng.choice([1, 2, 3, 4]), rng.choice([1, 1, 3])
            spec = {"activeDeadlineSeconds": 3600} if sweep == 1 and rng.random() < 0.4 else {}
            size, fields = rng.choice([1, 2, 4] if pods < 4 else [1, 2]), {"priority": rng.choice([0, 0, 10])}
            name = f"job-{rng.randrange(10**6)}"
            works.append(
                queue.job(name, size, pods, pods * sweep, rng.randint(1, 3), rng.choice("aaab"), fields, **spec)
            )
        for _ in range(14):
            queue.run_seconds(1)
            if rng.random() < dies:
                queue.change_leader(rng.random() < 0.5)
        queue.finish_a_turn(0)
        if turn > 4 and all(work.is_over for work in works):
            break
    assert not queue.kubernetes.harm
    assert all(work.is_over for work in queue.kubernetes.works), queue.requeues
    assert max(queue.requeues.values(), default=0) < 4, queue.requeues
    assert not [why for _, why in queue.requeues if "not all created" in why or "whole" in why], queue.requeues


def queued(queue, manifest):
    manifest["metadata"] |= {"namespace": "a", "uid": "own-uid", "generation": 1, "annotations": {QUEUED: "1"}}
    manifest["metadata"]["creationTimestamp"] = queue.now.isoformat()
    queue.api.put(manifest)
    queue.step()
    return manifest


def test_an_operators_workers_that_have_succeeded_are_not_booked_again():
    queue = Simulation([cohort(), team("a", 16), GROUPS], [node(gpus=16)])
    set_resource_quota(queue, 8)
    roles = {"Chief": {"replicas": 1, "template": asking()}, "Worker": {"replicas": 7, "template": asking()}}
    job = queued(queue, custom("TFJob", {"tfReplicaSpecs": roles, "runPolicy": {"suspend": True}}))
    keys = [queue.submit("a") for _ in range(8)]
    for key, role in zip(keys, ["chief", *["worker"] * 7], strict=True):
        labels = {"training.kubeflow.org/job-name": "app", "training.kubeflow.org/replica-type": role}
        queue.api.put(controlled_by(queue.manifests[key], job, labels))
    queue.settle()
    assert set(keys) <= set(queue.released)
    for key in keys[1:]:
        queue.edit(key, "status", phase="Succeeded")
    set_resource_quota(queue, 8)
    later = queue.submit_job("a", 7)
    queue.step()
    assert not queue.is_suspended(later)


def test_a_long_first_stage_keeps_the_resource_quota_only_as_long_as_its_room():
    queue = Simulation([cohort(), team("a", 16), GROUPS], [node(gpus=16)])
    set_resource_quota(queue, 8)
    train = replicated_job("train", asking(8), dependsOn=[{"name": "data", "status": "Complete"}])
    queued(queue, job_set(replicated_job("data", asking(0)), train, suspend=True))
    later = queue.submit_job("a")
    queue.step()
    assert queue.is_suspended(later)
    queue.now += TIMEOUT
    queue.step()
    assert not queue.is_suspended(later)


def test_a_pod_is_not_released_in_the_cycle_that_suspends_its_job():
    queue = Simulation([cohort(), team("a", 8)], [node(gpus=8)])
    set_resource_quota(queue, 1)
    later = queue.submit_job("a", name="later")
    queue.cycle()
    queue.create_pods(later, 1)
    set_resource_quota(queue, 1)
    queue.submit_job("a", name="ahead", template={"priority": 10})
    plan = queue.plan()
    assert [requeue.stop.owner.name for requeue in plan.requeues] == ["later"]
    assert not plan.starts
