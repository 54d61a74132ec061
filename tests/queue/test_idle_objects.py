"""An object that runs nothing uses up no GPUs, ResourceQuota or deadline, and no setback of its lasts for ever."""

import copy
from datetime import timedelta

import pytest

from tests.queue.simulation import GATE, Simulation, cohort, in_group, team
from tests.queue.test_backfill import HOUR
from tests.queue.test_recovery import GROUPS, TIMEOUT, pool, wait, waiting_in
from tests.queue.test_resource_quota_waits import set_resource_quota
from tests.queue.with_controllers import WithControllers
from tests.support.builders import container, node
from tests.support.scheduling import ephemeral, storage_class
from tests.support.workloads import asking, controlled_by, job_set, replicated_job
from webhook.adapters.marks import QUEUED

MINUTE = timedelta(minutes=1)
RUNNING = [{"name": "main", "state": {"running": {}}}]


def passes(queue, minutes, each=1):
    for _ in range(minutes // each):
        wait(queue, each * MINUTE)


def clear(queue, keys):
    for key in keys:
        if key in queue.manifests:
            queue.delete(key)


def test_groups_that_restart_do_not_deadlock_on_a_resource_quota():
    queue = Simulation([cohort(), team("a", 16), GROUPS], [node(gpus=16)])
    set_resource_quota(queue, 4)
    first, second = (queue.submit_job("a", 1, pods=3) for _ in range(2))
    for job in (first, second):  # Each runs in turn, and all its pods fail, as they do when one rank dies.
        queue.step()
        assert not queue.is_suspended(job)
        pods = queue.create_pods(job, 3)
        queue.step()
        queue.step()
        assert set(pods) <= set(queue.released)
        for key in pods:
            queue.edit(key, "status", phase="Failed")
        set_resource_quota(queue, 4)
    for job in (first, second):  # Both controllers retry, and the quota admits four of the six pods.
        queue.create_pods(job, 2)
    set_resource_quota(queue, 4)
    passes(queue, 24 * 60, 30)
    assert queue.is_suspended(first) or queue.is_suspended(second), "a day later, each has 2 of its 3 pods"


def test_a_restarted_group_that_cannot_create_all_its_pods_does_not_use_up_its_deadline():
    queue = pool()
    job = queue.submit_job("a", 1, pods=3, activeDeadlineSeconds=HOUR)
    queue.step()
    pods = queue.create_pods(job, 3)
    passes(queue, 1)
    for key in pods:
        queue.edit(key, "status", phase="Failed")
    queue.create_pods(job, 1)
    passes(queue, 59)
    assert queue.is_suspended(job)


def test_a_job_whose_pods_were_refused_for_a_while_reclaims_once_that_is_mended():
    queue = Simulation([cohort(reclaim="Evict"), team("a", 8), team("b")], [node(gpus=8)])
    borrower = queue.submit("b", 8, controller="service", controller_kind="ReplicaSet")
    queue.step()
    job = queue.submit_job("a", 8)
    for _ in range(2):  # Its ServiceAccount is missing, so no pod is created.
        while queue.is_suspended(job):
            wait(queue, MINUTE)
            if borrower in queue.evicted:
                queue.delete(borrower)
                borrower = queue.submit("b", 8, controller="service", controller_kind="ReplicaSet")
        wait(queue, TIMEOUT)
        queue.step()
        assert queue.is_suspended(job)
        assert borrower in queue.released
    queue.change_leader()
    passes(queue, 7 * 24 * 60, 12 * 60)
    assert borrower in queue.evicted, f"a week later: {queue.reason(job)}"


def test_a_group_that_cannot_mount_a_volume_waits_longer_each_time():
    queue, waits = pool(), []
    job = queue.submit_job("a", 4, pods=2)
    for _ in range(4):
        began = queue.now
        while queue.is_suspended(job):
            wait(queue, timedelta(seconds=20))
        waits.append((queue.now - began) // MINUTE)
        pods = queue.create_pods(job, 2)
        queue.step()
        for key in pods:
            queue.edit(key, "status", containerStatuses=waiting_in("ContainerCreating"))
        while not queue.is_suspended(job):
            wait(queue, MINUTE)
        clear(queue, pods)
    assert waits == [0, 1, 2, 4]


@pytest.mark.parametrize(("pods", "extra"), [(1, [GROUPS]), (2, [])], ids=["one pod", "quotas only"])
def test_a_job_that_cannot_pull_its_image_gives_its_gpus_back(pods, extra):
    queue = Simulation([cohort(nominal=8), team("a"), team("b"), *extra], [node(gpus=8)])
    job = queue.submit_job("a", 8 // pods, pods=pods)
    queue.step()
    keys = queue.create_pods(job, pods)
    queue.step()
    for key in keys:
        queue.edit(key, "status", containerStatuses=waiting_in("ImagePullBackOff"))
    queue.submit("b", 8)
    passes(queue, 24 * 60, 60)
    assert queue.is_suspended(job) or queue.evicted


@pytest.mark.parametrize("event", ["nothing", "policy edit", "new leader"])
def test_a_job_between_two_pods_is_not_taken_for_one_that_never_started(event):
    queue = pool()
    job = queue.submit_job("a", 4)
    queue.step()
    (key,) = queue.create_pods(job, 1)
    passes(queue, 10)
    queue.delete(key)  # As by a drain. The Job backs off before it creates the next.
    if event == "policy edit":
        queue.apply_policies(cohort(nominal=8), team("a", weight=2), team("b"), GROUPS)
    if event == "new leader":
        queue.change_leader()
    queue.step()
    assert not queue.is_suspended(job), queue.api.events


def test_a_job_that_its_resource_quota_can_never_hold_does_not_block_a_strict_share():
    queue = Simulation([cohort(), team("a", 16, queueingStrategy="StrictFIFO"), GROUPS], [node(gpus=16)])
    set_resource_quota(queue, 4)
    queue.submit_job("a", 4, pods=2)
    small = queue.submit_job("a", 1)
    passes(queue, 24 * 60, 60)
    assert small in queue.resumed, queue.reason(small)


def sized_by_its_pods(queue, job, **changes):
    queue.step()
    written = queue.jobs[job]["spec"]["template"]["spec"]
    queue.jobs[job]["spec"]["template"]["spec"] = written | changes
    keys = queue.create_pods(job, 2)
    queue.jobs[job]["spec"]["template"]["spec"] = written
    queue.step()
    assert queue.is_suspended(job)
    clear(queue, keys)


def test_a_job_that_a_faulty_webhook_has_changed_is_tried_again():
    queue = pool()
    job = queue.submit_job("a", 4, pods=2)
    sized_by_its_pods(queue, job, nodeSelector={"pool": "misspelled"})
    passes(queue, 7 * 24 * 60, 12 * 60)
    assert queue.resumed.count(job) > 1, queue.reason(job)


def test_a_template_edit_resizes_a_job_that_was_sized_by_its_pods():
    queue = pool()
    job = queue.submit_job("a", 4, pods=2)
    sized_by_its_pods(queue, job, containers=[container(gpus=8)])
    edited = copy.deepcopy(queue.jobs[job])
    edited["spec"]["template"]["spec"]["containers"] = [container(gpus=2)]
    edited["metadata"]["generation"] += 1
    queue.api.put(edited)
    passes(queue, 2)
    assert queue.resumed.count(job) == 2


def test_a_job_that_was_sized_by_its_pods_follows_its_namespace_to_another_share():
    def share(name, nominal):
        return team(name, nominal, borrowingLimit=0, match={"namespaceSelector": {"matchLabels": {"team": name}}})

    def namespace(name):
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a", "labels": {"team": name}}}

    queue = Simulation([cohort(), share("small", 8), share("large", 16)], [node(gpus=16), namespace("small")])
    queue.apply_policies(cohort(), share("small", 8), share("large", 16), GROUPS)
    job = queue.submit_job("a", 4, pods=2)
    sized_by_its_pods(queue, job, containers=[container(gpus=8)])
    queue.step()
    queue.cluster.apply(namespace("large"))
    passes(queue, 120, 30)
    assert queue.resumed.count(job) > 1, queue.reason(job)


def test_a_bare_group_that_loses_a_member_as_the_leader_changes_is_stopped():
    queue = pool(reclaim="Evict")
    lost = queue.submit("a", 4, times=2, **in_group("run", 2))
    queue.step()
    queue.delete(lost)
    wait(queue, timedelta(seconds=10))
    queue.change_leader()
    passes(queue, 24 * 60, 60)
    assert queue.evicted


def test_a_sweep_goes_on_while_one_of_its_pods_runs():
    queue = pool()
    job = queue.submit_job("a", 4, pods=2, completionMode="NonIndexed")
    queue.step()
    stalled, _ = queue.create_pods(job, 2)
    queue.step()
    queue.edit(stalled, "status", containerStatuses=waiting_in("ImagePullBackOff"))
    passes(queue, 180, 30)
    assert (queue.is_suspended(job), queue.evicted) == (False, [])


def test_a_job_behind_another_gate_gives_its_quota_back_after_an_hour():
    queue, gates = pool(), [{"name": "example.com/data"}]
    job = queue.submit_job("a", 4, pods=2, template={"schedulingGates": gates})
    queue.step()
    for _ in range(2):
        key = queue.submit("a", 4, controller=queue.jobs[job]["metadata"]["uid"], schedulingGates=gates + GATE)
        queue.edit(key, "metadata", creationTimestamp=queue.now.isoformat())
    queue.step(bind=False)
    passes(queue, 60, 5)
    assert not queue.is_suspended(job)
    passes(queue, 5)
    assert queue.is_suspended(job)


@pytest.mark.parametrize(("kind", "is_stopped"), [("StatefulSet", True), ("Job", False)])
def test_the_waits_of_a_crash_loop_add_up_unless_a_job_counts_them(kind, is_stopped):
    queue = pool()
    key = queue.submit("a", 4, times=2, controller="owner", controller_kind=kind, **in_group("run", 2))
    queue.step()
    for _ in range(4):
        queue.edit(key, "status", containerStatuses=waiting_in("CrashLoopBackOff"))
        wait(queue, timedelta(seconds=100))
        queue.edit(key, "status", containerStatuses=RUNNING)
        wait(queue, timedelta(seconds=5))
    assert bool(queue.evicted) == is_stopped


def test_crashes_that_are_far_apart_do_not_add_up():
    queue = pool()
    key = queue.submit("a", 4, times=2, controller="owner", controller_kind="StatefulSet", **in_group("run", 2))
    queue.step()
    for _ in range(4):
        queue.edit(key, "status", containerStatuses=waiting_in("CrashLoopBackOff"))
        wait(queue, timedelta(seconds=100))
        queue.edit(key, "status", containerStatuses=RUNNING)
        wait(queue, 10 * MINUTE)
    assert not queue.evicted


def test_jobs_that_form_one_group_get_their_deadline_anew_while_they_wait_at_the_gate():
    queue = pool()
    queue.submit("b", 4, times=2)
    queue.step()
    jobs = [queue.submit_job("a", 4, template=in_group("run", 2), activeDeadlineSeconds=HOUR) for _ in range(2)]
    queue.step()
    pods = [queue.submit("a", 4, controller=queue.jobs[job]["metadata"]["uid"], **in_group("run", 2)) for job in jobs]
    for job in jobs:
        queue.api.put(queue.jobs[job] | {"status": {"startTime": queue.now.isoformat()}})
    passes(queue, 5)
    assert not any(map(queue.is_suspended, jobs))
    passes(queue, 1)
    assert all(map(queue.is_suspended, jobs))
    clear(queue, pods)
    passes(queue, 1)
    assert [(queue.is_suspended(job), queue.jobs[job]["status"]) for job in jobs] == [(False, {})] * 2


def test_a_job_with_a_deadline_is_suspended_when_its_last_pod_is_preempted():
    queue = Simulation([cohort(reclaim="Evict"), team("a", 4), team("b")], [node(gpus=4)])
    job = queue.submit_job("b", 4, activeDeadlineSeconds=HOUR)
    queue.step()
    queue.create_pods(job, 1)
    queue.step()
    queue.submit("a", 4)
    queue.step()
    assert queue.is_suspended(job)


def test_the_pod_of_a_work_queue_that_is_ending_is_the_last_victim():
    queue = Simulation([cohort(reclaim="Evict"), team("a", 8), team("b")], [node(gpus=8)])
    older = queue.submit("b", 4, controller="service", controller_kind="ReplicaSet")
    job = queue.submit_job("b", 4, completionMode="NonIndexed", completions=None)
    queue.step()
    queue.now += MINUTE
    queue.create_pods(job, 1)
    queue.step()
    queue.api.put(queue.jobs[job] | {"status": {"succeeded": 1}})
    queue.submit("a", 4)
    queue.step()
    assert queue.evicted == [older]


@pytest.mark.parametrize(
    ("init", "main", "is_stopped"),
    [
        ({"terminated": {"exitCode": 0}}, "ImagePullBackOff", True),
        ({"running": {}}, "ImagePullBackOff", True),
        ({"running": {}}, "PodInitializing", False),
    ],
    ids=["finished init container", "sidecar", "long download"],
)
def test_an_init_container_does_not_hide_a_misspelled_image(init, main, is_stopped):
    queue = Simulation([cohort(nominal=8), team("a"), team("b")], [node(gpus=8)])
    job = queue.submit_job("a", 8)
    queue.step()
    (key,) = queue.create_pods(job, 1)
    queue.step()
    queue.edit(
        key, "status", initContainerStatuses=[{"name": "init", "state": init}], containerStatuses=waiting_in(main)
    )
    queue.submit("b", 8)
    passes(queue, 24 * 60, 60)
    assert bool(queue.is_suspended(job) or queue.evicted) == is_stopped


@pytest.mark.parametrize("volumes", [[], [ephemeral()]], ids=["plain", "ephemeral"])
@pytest.mark.parametrize("pods", [1, 2])
def test_a_sweep_with_a_deadline_resumes_as_soon_as_there_is_room(volumes, pods):
    queue = WithControllers([cohort(), team("a", 4)], [node(gpus=4), storage_class()])
    sweep = queue.job("sweep", 4 // pods, pods, 3 * pods, fields={"volumes": volumes}, activeDeadlineSeconds=36000)
    queue.run_seconds(6)
    urgent = queue.job("urgent", 4, fields={"priority": 10})
    queue.finish_a_turn(minutes=1)
    queue.finish_a_turn(minutes=1)
    assert urgent.done
    assert queue.requeues
    queue.run_seconds(20)
    assert queue.running("a"), (queue.reason(sweep.key), queue.requeues)


@pytest.mark.parametrize("minutes_to_ready", [3, 7])
@pytest.mark.parametrize("deadline", [600, 36000])
def test_a_job_set_with_a_deadline_and_a_slow_first_stage_runs_on_a_busy_cluster(minutes_to_ready, deadline):
    """Its CPU stage must be Ready before its GPU pod is created. Later pods of 20 minutes each keep coming."""
    queue = Simulation([cohort(), team("a", 8), GROUPS], [node(gpus=8)])
    train = replicated_job("train", asking(8), dependsOn=[{"name": "data", "status": "Ready"}])
    train["template"]["spec"]["activeDeadlineSeconds"] = deadline
    manifest = job_set(replicated_job("data", asking(0)), train, name="set", annotations={QUEUED: "1"}, suspend=True)
    created = (queue.now - timedelta(days=2)).isoformat()
    manifest["metadata"] |= {"namespace": "a", "uid": "set-uid", "generation": 1, "creationTimestamp": created}
    queue.api.put(manifest)
    labels = {f"jobset.sigs.k8s.io/{k}": v for k, v in {"jobset-name": "set", "jobset-uid": "set-uid"}.items()}

    def create(role, gpus, **fields):
        child = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": asking(gpus)}}
        child["metadata"] = {"namespace": "a", "name": role, "uid": f"{role}-uid"}
        queue.api.put(controlled_by(child, manifest))
        key = queue.submit("a", gpus, **fields)
        own = labels | {"jobset.sigs.k8s.io/replicatedjob-name": role}
        queue.api.put(controlled_by(queue.manifests[key], child, own))
        return key

    own, since, others, ran = [], 0, {}, False
    queue.submit("a", 8, times=40)
    for minute in range(8 * 60):
        queue.step()
        if queue.api.objects["JobSet"]["a/set"]["spec"]["suspend"]:
            while own:
                queue.delete(own.pop())
        elif not own:
            own, since = [create("data", 0, schedulingGates=[], nodeName="node")], minute
        elif minute - since == minutes_to_ready:
            own.append(create("train", 8))
        for each in queue.running("a"):
            ran |= each.key in own
            if minute - others.setdefault(each.key, minute) >= 20:
                queue.delete(each.key)
        if ran:
            break
        queue.now += timedelta(minutes=1)
    assert queue.resumed.count("a/set") <= 2
    assert ran, (queue.resumed.count("a/set"), len(others), {e[2] for e in queue.api.events if e[0] == "a/set"})


def test_a_job_whose_pods_are_refused_is_suspended_before_a_short_deadline():
    queue = pool()
    job = queue.submit_job("a", 4, activeDeadlineSeconds=120)
    queue.step()
    assert not queue.is_suspended(job)
    passes(queue, 1)
    assert queue.is_suspended(job)
