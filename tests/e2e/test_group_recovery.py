"""A broken group gets its member back or gives up its GPUs, on nodes whose kubelets really start and stop the pods."""

from contextlib import ExitStack

import pytest

from tests.e2e.reservations import in_seconds, sleep_until
from tests.support.builders import NVIDIA, gpus, resource_slice
from tests.support.kubelet import Kubelet
from tests.support.live_cluster import AUTO_GROUPS, A, B, gang, group, on_both_routes, root, share
from tests.support.other_webhooks import refusing, rule

WHOLE = 4
SHORT = "2s"


@pytest.fixture(scope="module")
def real_kubelets(kubelet_bin, furnished_plane):
    with ExitStack() as stack:
        kubelets = (Kubelet(furnished_plane, name, gpus=WHOLE, dra_driver=NVIDIA) for name in ("n1", "n2"))
        yield {kubelet.name: stack.enter_context(kubelet) for kubelet in kubelets}


@pytest.fixture
def real(real_kubelets, cluster):
    for name in real_kubelets if cluster.route == "dra" else ():
        cluster.create(resource_slice(name, gpus(WHOLE)))
    yield cluster
    # Gracefully, so that the kubelets have the GPUs back before the next test.
    for team in (A, B):
        cluster.plane.kubectl("delete", "jobs,pods", "--all", "--namespace", team)


def two_teams(cluster, timeout, **spec):
    cluster.enforce(root(2 * WHOLE, groupTimeout=timeout, **spec), share(A), share(B), AUTO_GROUPS)


def pod_on(cluster, obj, node):
    return next(pod for pod in cluster.pods_of(obj) if pod["spec"].get("nodeName") == node)


@on_both_routes
def test_a_group_whose_image_cannot_be_pulled_gives_way_and_is_tried_again(real):
    two_teams(real, SHORT)
    member = real.pod("train", WHOLE)
    member["spec"]["containers"][0]["image"] = "no/Such:image:"
    train = real.create(gang(member, 2, backoffLimit=0))
    real.wait(lambda: real.states(train) == {"bound": 2})
    other = real.start(real.pod("other", WHOLE, B))
    real.wait_until_told(train, "waits in InvalidImageName", "GroupBroken")
    real.wait(lambda: real.is_suspended(train))
    real.plane.kubectl("delete", "pod", other["metadata"]["name"], "--namespace", B)
    real.wait(lambda: real.states(train) == {"bound": 2})
    assert real.failures(train) == []


@on_both_routes
def test_a_lost_members_room_is_kept_for_its_replacement(real):
    two_teams(real, "5m")
    train = real.start(gang(real.pod("train", WHOLE), 2), 2)
    notebook = real.queue(real.pod("notebook", 1, B))
    survivor = pod_on(real, train, "n1")["metadata"]["uid"]
    lost = pod_on(real, train, "n2")
    # The Job counts a failure, and replaces the pod after its back-off of 10 seconds.
    real.plane.kubectl("delete", "pod", lost["metadata"]["name"], "--namespace", A)
    real.wait_until_running(train, 2)
    assert survivor in real.uids(train)
    assert real.states(notebook) == {"gated": 1}


def survivor_of_bare_pair(cluster, name):
    members = [cluster.create(cluster.pod(f"member-{index}", WHOLE, labels=group(name, 2))) for index in range(2)]
    cluster.wait(lambda: cluster.states(*members) == {"running": 2})
    cluster.plane.kubectl("delete", "pod", "member-1", "--namespace", A)
    cluster.wait_until_told(members[0], "has lost 1 of its 2 pods", "GroupBroken")
    return members[0]


def test_a_group_that_could_not_come_back_is_stopped_where_its_share_evicts(real):
    two_teams(real, SHORT, reclaim="Evict")
    survivor = survivor_of_bare_pair(real, "stopped")
    real.start(gang(real.pod("other", WHOLE, B), 2), 2)
    assert real.running(survivor) == []


def test_a_group_that_could_not_come_back_runs_on_until_a_policy_edit_lets_its_share_evict(real):
    two_teams(real, SHORT)
    survivor = survivor_of_bare_pair(real, "spared")
    real.start(real.pod("other", WHOLE, B))
    assert real.states(survivor) == {"running": 1}
    two_teams(real, SHORT, reclaim="Evict")
    real.wait(lambda: not real.running(survivor), 15)


@on_both_routes
def test_a_group_that_loses_a_node_gives_way_and_comes_back_with_it(real, real_kubelets):
    two_teams(real, SHORT)
    train = real.start(gang(real.pod("train", WHOLE), 2, backoffLimit=0), 2)
    other = real.queue(real.pod("other", WHOLE, B))
    real_kubelets["n2"].kill()
    try:
        # As the node lifecycle controller would, which does not run here.
        silent = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
        real.plane.patch("Node", "n2", None, {"status": silent}, "strategic", subresource="status")
        real.wait(lambda: real.nodes_of(other) == ["n1"])
        real.wait_until_told(train, "is on the lost node n2", "GroupBroken")
    finally:
        real_kubelets["n2"].start()
    if real.route == "dra":  # A kubelet that starts deletes its node's slice.
        real.wait(lambda: len(real.plane.list("ResourceSlice")) == 1)
        real.create(resource_slice("n2", gpus(WHOLE)))
    real.plane.kubectl("delete", "pod", "other", "--namespace", B)
    real.wait_until_running(train, 2)
    assert real.failures(train) == []


@pytest.fixture
def pretend(cluster):
    """Nodes on whose pods a test reports itself. The pods of `train` and `other` go to no others."""
    cluster.add_nodes("p1 p2", WHOLE, pool="pretend")
    two_teams(cluster, SHORT)
    fields = {"nodeSelector": {"pool": "pretend"}}
    return gang(cluster.pod("train", WHOLE, **fields), 2), cluster.pod("other", WHOLE, B, **fields)


def test_a_slow_start_and_a_finished_member_break_no_group_but_a_failing_pull_does(cluster, pretend):
    train, other = pretend
    with cluster.kubelets.stalled():
        train = cluster.create(train)
        cluster.wait(lambda: cluster.states(train) == {"bound": 2})
        slow, quick = cluster.pods_of(train)
        cluster.kubelets.report(slow, "Pending", {"waiting": {"reason": "ContainerCreating"}})
        cluster.kubelets.exit(quick, 0)
    sleep_until(in_seconds(4))
    assert cluster.states(train) == {"bound": 1, "succeeded": 1}
    cluster.start(other)
    cluster.kubelets.report(slow, "Pending", {"waiting": {"reason": "ImagePullBackOff"}})
    cluster.wait_until_told(train, "waits in ImagePullBackOff", "GroupBroken")


@on_both_routes
def test_a_group_whose_node_is_deleted_gives_way_without_failing(cluster, pretend):
    train, other = pretend
    train = cluster.start(train, 2)
    lost = pod_on(cluster, train, "p2")
    cluster.plane.delete("Node", "p2")
    cluster.delete(lost)
    assert cluster.nodes_of(cluster.start(other)) == ["p1"]
    cluster.wait(lambda: cluster.is_suspended(train))
    assert set(cluster.failures(train)) <= {"retry"}


@on_both_routes
def test_a_group_that_the_scheduler_binds_in_part_is_stopped_and_starts_whole_later(cluster, pretend):
    train, _ = pretend
    with refusing(cluster.plane, rule("pods/binding", "CREATE"), "request.name.startsWith('train-1')"):
        train = cluster.create(train)
        cluster.wait_until_told(train, 'only 1 of the 2 pods of group "train" are bound', "GroupPartlyBound")
    cluster.wait_until_running(train, 2)
    assert cluster.failures(train) == []
