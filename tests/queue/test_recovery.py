"""No GPU is held for long by something that cannot run."""

from datetime import timedelta

import pytest

from tests.queue.simulation import UNSCHEDULABLE, Simulation, cohort, in_group, team
from tests.support.builders import allocated, claim, device_class, gpus, node, policy, request, resource_slice, template
from tests.support.offline import review
from tests.support.scheduling import ephemeral, mounts, storage_class, volume_claim
from webhook.admission.decide import validate
from webhook.admission.review import read_review
from webhook.kube.transport import ApiError

GROUPS = policy("Placement", groups="Auto")
TIMEOUT = timedelta(minutes=5)
UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}


def waiting_in(reason):
    return [{"name": "main", "state": {"waiting": {"reason": reason}}}]


def pool(**root):
    return Simulation([cohort(nominal=8, **root), team("a"), team("b"), GROUPS], [node(gpus=4), node("other", gpus=4)])


def running_job(queue):
    key = queue.submit_job("a", 4, pods=2)
    queue.step()
    pods = queue.create_pods(key, 2)
    queue.step()
    return key, pods


def wait(queue, length):
    queue.step()
    queue.now += length
    queue.step()


BREAKS = {
    "a lost member": lambda queue, key: queue.delete(key),
    "an image": lambda queue, key: queue.edit(key, "status", containerStatuses=waiting_in("ImagePullBackOff")),
    "a lost node": lambda queue, key: queue.cluster.apply(node(queue.cluster.pods[key].node, gpus=4, ready=False)),
}


@pytest.mark.parametrize("breaks", BREAKS.values(), ids=list(BREAKS))
def test_a_broken_group_is_requeued_after_its_timeout_also_under_a_new_leader(breaks):
    queue = pool()
    key, pods = running_job(queue)
    breaks(queue, pods[0])
    wait(queue, TIMEOUT - timedelta(seconds=1))
    assert not queue.is_suspended(key)
    queue.change_leader()
    wait(queue, timedelta(seconds=1))
    assert queue.is_suspended(key)
    assert (key, "GroupBroken") in [event[:2] for event in queue.api.events]


@pytest.mark.parametrize("reason", ["ContainerCreating", "PodInitializing"])
def test_a_slow_start_is_no_fault(reason):
    queue = pool()
    key, pods = running_job(queue)
    queue.edit(pods[0], "status", containerStatuses=waiting_in(reason))
    wait(queue, 10 * TIMEOUT)
    assert not queue.is_suspended(key)


def test_a_member_that_has_succeeded_is_not_missed_and_its_room_is_free():
    queue = pool()
    key, pods = running_job(queue)
    queue.edit(pods[0], "status", phase="Succeeded")
    other = queue.submit("b", 4)
    wait(queue, 10 * TIMEOUT)
    assert (queue.is_suspended(key), queue.released[-1]) == (False, other)


def test_a_lost_members_room_is_kept_for_its_replacement_against_every_share():
    queue = pool()
    key, pods = running_job(queue)
    rival = queue.submit("b", 4, priority=9)
    queue.delete(pods[0])
    wait(queue, timedelta(minutes=1))
    replacement = queue.create_pods(key, 1)
    queue.step()
    assert queue.released == [*pods, *replacement]
    assert queue.reason(rival).code == "quota"


def test_it_waits_longer_each_time():
    queue, waits = pool(), []
    key = queue.submit_job("a", 4, pods=2)
    for _ in range(3):
        began = queue.now
        while queue.is_suspended(key):
            wait(queue, timedelta(seconds=20))
        waits.append(queue.now - began)
        pods = queue.create_pods(key, 2)
        queue.step()
        queue.delete(pods[0])
        wait(queue, TIMEOUT)
        queue.delete(pods[1])
    assert [length // timedelta(minutes=1) for length in waits] == [0, 1, 2]


@pytest.mark.parametrize(("root", "evicted"), [({}, 0), ({"reclaim": "Evict"}, 1)])
def test_bare_pods_are_stopped_only_where_their_share_evicts(root, evicted):
    queue = pool(**root)
    last = queue.submit("a", 4, times=2, **in_group("job", 2))
    queue.settle()
    queue.delete(last)
    wait(queue, TIMEOUT)
    assert len(queue.evicted) == evicted
    assert [event[1] for event in queue.api.events] == ["GroupBroken"]


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
def test_a_group_that_is_scaled_down_keeps_running_and_soon_keeps_no_room(kind):
    queue = pool()
    last = queue.submit("a", 4, times=2, controller="web", controller_kind=kind, **in_group("job", 2))
    queue.settle()
    queue.delete(last)
    other = queue.submit("b", 4)
    wait(queue, TIMEOUT)
    assert (queue.evicted, queue.released[-1]) == ([], other)


def test_a_group_that_is_refused_in_part_starts_over_at_once():
    def refuse(verb, kind, key):
        if key == pods[1]:
            raise ApiError(403, "Forbidden", "a policy denies it")

    queue = pool()
    key = queue.submit_job("a", 4, pods=2)
    queue.step()
    pods, queue.api.on_write = queue.create_pods(key, 2), refuse
    for _ in range(2):
        queue.step()
    assert queue.is_suspended(key)


def test_no_bare_pod_of_a_group_is_released_if_one_would_be_refused():
    def refuse(verb, kind, key):
        if key == last:
            raise ApiError(422, "Invalid", "a policy denies it")

    queue = pool()
    last, queue.api.on_write = queue.submit("a", 4, times=2, **in_group("job", 2)), refuse
    other = queue.submit("b", 4)
    for _ in range(2):
        queue.step()
    assert queue.released == [other]


def test_a_new_leader_finishes_a_release_before_another_share_gets_the_room():
    def die_after_one(verb, kind, key):
        if any(not each.is_queued for each in queue.cluster.pods.values()):
            raise ApiError(0, "Timeout", "cut off")

    queue = pool()
    queue.submit("a", 4, times=2, **in_group("job", 2))
    queue.api.on_write = die_after_one
    queue.cycle()
    queue.submit("b", 4, priority=9)
    queue.api.on_write = lambda *_: None
    queue.change_leader(in_good_order=False)
    queue.step()
    assert queue.gpus("a", "b") == [8, 0]


def turned_away(**fields):
    queue = pool()
    key = queue.submit("a", 4, **fields)
    queue.step(bind=False)
    queue.edit(key, "status", conditions=UNSCHEDULABLE)
    wait(queue, timedelta(seconds=15))
    return queue, key


def test_a_pod_that_the_scheduler_turns_away_is_left_to_its_controller():
    queue, key = turned_away(controller="web", controller_kind="ReplicaSet")
    assert queue.evicted == [key]


def test_a_bare_pod_is_withdrawn_instead_cannot_be_bound_and_is_released_again():
    queue, key = turned_away()
    metadata = queue.manifests[key]["metadata"]
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": "node"}}

    def refusals():
        return [each.code for each in validate(read_review(review(binding)), queue.context, queue.now).violations]

    assert (queue.evicted, queue.gpus("a"), refusals()) == ([], [0], ["queue-withdrawn"])
    wait(queue, timedelta(seconds=15))
    assert (queue.gpus("a"), refusals()) == ([4], [])


def test_nothing_is_stopped_where_eviction_is_forbidden():
    queue = pool()
    key, pods = running_job(queue)
    queue.cluster.forbidden = frozenset({"Pod"})
    queue.delete(pods[0])
    wait(queue, TIMEOUT)
    assert (queue.is_suspended(key), queue.evicted) == (False, [])


def test_a_pod_without_a_share_that_can_never_run_holds_no_total():
    queue = Simulation([policy("Placement"), policy("DeviceLimit", maxTotal=8)], [node(gpus=4)])
    queue.submit("a", 8)
    possible = queue.submit("a", 4)
    queue.step()
    assert queue.released == [possible]


def test_a_new_leader_remembers_that_a_bare_group_has_lost_a_member():
    queue = pool(reclaim="Evict")
    last = queue.submit("a", 4, times=2, **in_group("job", 2))
    queue.settle()
    queue.delete(last)
    wait(queue, TIMEOUT / 2)
    queue.change_leader()
    wait(queue, TIMEOUT / 2)
    assert len(queue.evicted) == 1


def test_a_missing_volume_is_the_reason_even_where_quota_is_short_too():
    queue = pool(reclaim="Evict")
    queue.start("b", 4, times=2)
    queue.cluster.apply(volume_claim(namespace="a"))
    key = queue.submit("a", volumes=mounts("misspelled"))
    assert (queue.step(), queue.reason(key).text) == (False, 'PersistentVolumeClaim "misspelled" does not exist')


def test_a_job_does_not_wait_for_its_pod_on_a_lost_node():
    queue = pool()
    queue.cluster.apply(node("spare", gpus=4))
    key, (lost, alive) = running_job(queue)
    queue.cluster.apply(node(queue.cluster.pods[lost].node, gpus=4, ready=False, taints=[UNREACHABLE]))
    wait(queue, TIMEOUT)
    assert queue.is_suspended(key)
    for each in (lost, alive):
        queue.edit(each, "metadata", finalizers=[])
        queue.api.terminate(each)
    queue.delete(alive)
    wait(queue, timedelta(minutes=2))
    queue.step()
    assert not queue.is_suspended(key)


def test_a_withdrawn_pod_keeps_lower_priorities_off_its_nodes_and_fails_after_its_third_release():
    queue = Simulation([cohort(nominal=8), team("a"), team("b")], [node(gpus=4)])
    stuck = queue.submit("a", 4, priority=100)
    queue.step(bind=False)
    queue.edit(stuck, "status", conditions=UNSCHEDULABLE)
    other = queue.submit("b", 4)
    for _ in range(40):
        queue.now += timedelta(seconds=5)
        queue.step(bind=False)
        assert queue.cluster.pods[other].is_queued or queue.cluster.pods[stuck].finished
    assert (queue.released.count(stuck), queue.manifests[stuck]["status"]["reason"]) == (3, "NotBound")
    assert other in queue.released


def test_a_replacement_keeps_its_room_while_its_ephemeral_volume_is_provisioned():
    queue = pool()
    for each in (storage_class(mode="Immediate"), volume_claim()):
        queue.cluster.apply(each)
    queue.apply_policies(cohort(nominal=16), team("a"), team("b"), GROUPS)
    key, (lost, _) = running_job(queue)
    queue.edit(lost, "metadata", finalizers=[])
    queue.delete(lost)
    queue.jobs[key]["spec"]["template"]["spec"]["volumes"] = [ephemeral()]
    queue.create_pods(key, 1)
    other = queue.submit("b", 4)
    queue.step()
    assert other not in queue.released


def test_a_withdrawn_pod_that_gets_devices_out_of_turn_gives_them_back_and_waits_on():
    hardware = [device_class(), node(), resource_slice("node", gpus(2)), template(request(count=1), namespace="a")]
    queue = Simulation([cohort(), team("a", 1, borrowingLimit=0)], hardware)
    by_claim = {"gpus": 0, "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "template"}]}
    stuck = queue.submit("a", **by_claim)
    queue.step(bind=False)
    queue.edit(stuck, "status", conditions=UNSCHEDULABLE)
    wait(queue, timedelta(seconds=15))
    queue.submit("a", **by_claim)
    queue.step(bind=False)
    generated = allocated(claim(request(count=1), name="own", namespace="a"), "node", "gpu-0")
    generated["metadata"]["ownerReferences"] = [
        {"kind": "Pod", "uid": queue.cluster.pods[stuck].uid, "controller": True}
    ]
    generated["metadata"]["resourceVersion"] = "1"
    queue.api.put(generated)
    queue.edit(stuck, "status", resourceClaimStatuses=[{"name": "gpu", "resourceClaimName": "own"}])
    queue.now += timedelta(seconds=15)
    queue.step(bind=False)
    assert queue.cluster.claims["a/own"].allocation is None
    assert queue.cluster.pods[stuck].withdrawn
    assert not queue.cluster.pods[stuck].finished


def test_a_group_whose_member_gets_no_container_for_an_hour_is_requeued():
    queue = pool()
    key, pods = running_job(queue)
    queue.edit(pods[0], "status", containerStatuses=waiting_in("ContainerCreating"))
    wait(queue, timedelta(minutes=59))
    assert not queue.is_suspended(key)
    wait(queue, timedelta(minutes=1))
    wait(queue, TIMEOUT)
    assert queue.is_suspended(key)
