"""Every release and preemption ends whole or is undone, also by the next leader."""

import pytest

from tests.support.builders import policy
from tests.support.live_cluster import AUTO_GROUPS, OUTSIDE, A, B, gang, group, job, on_both_routes, root, share
from tests.support.other_webhooks import hanging, refusing, rule
from tests.support.scheduling import ZONE, mounts
from webhook.model.pods.pod import WITHDRAWN

POD_UPDATES = rule("pods", "UPDATE")
RELEASES = "has(oldObject.spec.schedulingGates) && !has(object.spec.schedulingGates)"
SECOND_HALF = "!request.dryRun && request.name >= 'member-4'"
POLITE = {"kind": "PriorityClass", "metadata": {"name": "polite"}, "value": 0, "preemptionPolicy": "Never"}


def members(cluster, namespace):
    labels = group("all", 8)
    return [cluster.create(cluster.pod(f"member-{index}", 1, namespace, labels=labels)) for index in range(8)]


def is_withdrawn(cluster, pod):
    return any(each["type"] == WITHDRAWN for each in cluster.get(pod)["status"].get("conditions", ()))


@on_both_routes
def test_pods_whose_release_is_refused_hold_nothing_and_leave_no_group_in_part(cluster):
    cluster.add_nodes("n1", 8)
    cluster.enforce(root(), share(A, 4), share(B, 4))
    first = cluster.start(job(cluster.pod("first", 4), 2), 2)
    # The queue remembers the refusals of a group by its name, and tells only of the first.
    unlabelled = group(f"pair-{cluster.route}", 2)
    labelled = unlabelled | {"cost-centre": "7"}
    pair = [cluster.create(cluster.pod(name, labels=own)) for name, own in (("a", labelled), ("b", unlabelled))]
    lone = [cluster.create(cluster.pod(f"lone-{index}", 2)) for index in range(3)]
    with refusing(cluster.plane, POD_UPDATES, f"{RELEASES} && !object.metadata.?labels['cost-centre'].hasValue()"):
        cluster.finish(first)
        for refused in (pair[1], *lone):
            cluster.wait_until_told(refused, "another policy refuses this", "ReleaseFailed")
        own = cluster.start(job(cluster.pod("own", 4, B, labels={"cost-centre": "9"}), 2), 2)
        assert cluster.states(*pair, *lone) == {"gated": 5}
        assert [cluster.get(each)["status"].get("nominatedNodeName") for each in (*pair, *lone)] == [None] * 5
    cluster.finish(own)
    cluster.wait(lambda: cluster.states(*pair, *lone) == {"running": 5})


@on_both_routes
def test_a_job_of_which_one_pod_is_refused_is_suspended_again_and_starts_whole_later(cluster):
    cluster.add_nodes("n1", 4)
    cluster.enforce(root(4, groupTimeout="10s"), share(A), share(B), AUTO_GROUPS)
    with refusing(cluster.plane, POD_UPDATES, f"{RELEASES} && request.name.startsWith('train-1')"):
        train = cluster.create(gang(cluster.pod("train", 2), 2, backoffLimit=0))
        cluster.wait(lambda: cluster.events(train, "GroupPartlyBound") or cluster.events(train, "GroupBroken"), 8)
        other = cluster.start(cluster.pod("other", 4, B))
    cluster.finish(other)
    cluster.wait_until_running(train, 2)
    assert cluster.failures(train) == []


def test_a_webhook_that_hangs_for_one_namespace_delays_no_other(cluster):
    cluster.add_nodes("n1 n2", 72)
    cluster.enforce(root(), share(A), share(B, 4))
    cluster.start(cluster.pod("first", 4, B))
    for index in range(140):
        cluster.create(cluster.pod(f"slow-{index}"))
    with hanging(cluster.plane, POD_UPDATES, f"request.namespace == '{A}' && {RELEASES}"):
        cluster.enforce(root(139), share(B, 5))
        cluster.wait(lambda: cluster.get(share(A))["status"]["usage"] == {"gpu": "140"})
        cluster.delete(cluster.pod("first", 4, B))
        cluster.wait_until_running(cluster.create(cluster.pod("own", 4, B)), timeout=5)
        assert all(pod["spec"]["schedulingGates"] for pod in cluster.plane.list("Pod", A))
        cluster.plane.request("DELETE", f"/api/v1/namespaces/{A}/pods", {"gracePeriodSeconds": 0})


@on_both_routes
def test_the_next_leader_finishes_the_release_of_a_group_before_anything_else(cluster):
    cluster.add_nodes("n1 n2", 4)
    cluster.enforce(root(8), share(A), share(B))
    with hanging(cluster.plane, POD_UPDATES, f"{SECOND_HALF} && {RELEASES}"):
        whole = members(cluster, A)
        cluster.wait(lambda: cluster.states(*whole) == {"running": 4, "gated": 4})
        others = [cluster.create(cluster.pod(f"b-{index}", 1, B)) for index in range(4)]
        cluster.warden.kill()
    assert cluster.states(*whole) == {"running": 4, "gated": 4}
    cluster.warden.start()
    cluster.wait(lambda: cluster.states(*whole) == {"running": 8})
    assert cluster.states(*others) == {"gated": 4}


@on_both_routes
def test_the_next_leader_finishes_the_eviction_of_a_group(cluster):
    cluster.add_nodes("n1 n2", 4)
    cluster.enforce(root(reclaim="Evict"), share(A, 8), share(B))
    whole = members(cluster, B)
    cluster.wait(lambda: cluster.states(*whole) == {"running": 8})
    is_real = "request.name >= 'member-4' && !request.dryRun && !object.?deleteOptions.?dryRun.hasValue()"
    with hanging(cluster.plane, rule("pods/eviction", "CREATE"), is_real):
        owner = cluster.create(cluster.pod("owner"))
        cluster.wait(lambda: cluster.states(*whole) == {"running": 4})
        cluster.warden.kill()
    assert cluster.states(*whole) == {"running": 4}
    cluster.warden.start()
    cluster.wait_until_running(owner)
    cluster.wait(lambda: not cluster.states(*whole))


def test_a_pod_that_may_not_preempt_keeps_no_node_that_it_cannot_use(cluster):
    cluster.add_nodes("n1", 8, **{ZONE: "a"})
    cluster.add_volume(ZONE, "b")
    cluster.create(POLITE)
    cluster.enforce(AUTO_GROUPS)
    first = cluster.create(cluster.pod("first", 8, priorityClassName="polite", volumes=mounts("data")))
    cluster.wait_until_told(first, "PersistentVolume's node affinity", "FailedScheduling")
    cluster.start(cluster.pod("second"))
    assert "nominatedNodeName" not in cluster.get(first)["status"]


@pytest.fixture
def overtake(cluster):
    """Creates an object, and has a pod that passes the queue by take node n1 between the release and the scheduler."""

    def overtake(obj):
        cluster.plane.stop_scheduler()
        try:
            stored = cluster.create(obj)
            cluster.wait(lambda: cluster.states(stored) == {"pending": 1})
            intruder = cluster.start(cluster.pod("intruder", 0, OUTSIDE, limits={"cpu": "32"}, nodeName="n1"))
        finally:
            cluster.plane.start_scheduler()
        return stored, intruder

    return overtake


def late(cluster, **fields):
    return cluster.pod("late", 4, on="n1", limits={"cpu": "1"}, **fields)


@on_both_routes
def test_a_bare_pod_that_stays_unbound_is_withdrawn_and_later_released(cluster, overtake):
    cluster.add_nodes("n1 n2", 4)
    cluster.enforce(share(A, 4, parent=None, groupTimeout="2s"))
    bare, intruder = overtake(late(cluster))
    cluster.wait_until_told(bare, "released, but not bound", "Requeued")
    other = cluster.start(cluster.pod("other", 4, on="n2"))
    assert is_withdrawn(cluster, bare)
    # The scheduler tries a pod that it could not bind again only after up to 10 seconds.
    cluster.enforce(share(A, 4, parent=None))

    # It has no gate, and its room is back, but its quota is taken.
    cluster.delete(intruder)
    cluster.wait_until_told(bare, "queue-withdrawn", "FailedScheduling")
    cluster.finish(cluster.start(cluster.pod("neighbour", 4, B, on="n1")))
    assert cluster.states(bare) == {"pending": 1}
    cluster.finish(other)
    cluster.wait_until_running(bare)
    assert not is_withdrawn(cluster, bare)


@on_both_routes
def test_a_jobs_pod_that_stays_unbound_is_requeued_and_uses_no_retry(cluster, overtake):
    cluster.add_nodes("n1 n2", 4)
    cluster.enforce(share(A, 4, parent=None, groupTimeout="2s"))
    train, intruder = overtake(job(late(cluster), backoffLimit=0))
    cluster.finish(cluster.start(cluster.pod("other", 4)))
    cluster.wait(lambda: cluster.states(train) == {"gated": 1})
    cluster.delete(intruder)
    cluster.wait_until_running(train)
    assert cluster.failures(train) == []


def test_a_nomination_is_taken_back_from_a_released_pod_that_has_lost_its_room(cluster, overtake):
    cluster.add_nodes("n1", 4)
    cluster.enforce(policy("Placement"))
    cluster.create(POLITE)
    since = cluster.plane.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
    first, _ = overtake(late(cluster, priorityClassName="polite"))
    cluster.start(cluster.pod("second"))
    assert "nominatedNodeName" not in cluster.get(first)["status"]
    earlier = [each["object"] for each in cluster.plane.history("Pod", A, since)]
    assert any(each["metadata"]["name"] == "late" and each["status"].get("nominatedNodeName") for each in earlier)
