"""`whenNoRoom: Auto`: an autoscaler sees stand-in pods for what has quota and lacks only room."""

import pytest

from tests.support.api import config_map
from tests.support.helm import NAMESPACE as OWN_NAMESPACE
from tests.support.kubelet import GPU
from tests.support.live_cluster import AUTO_GROUPS, A, B, gang, on_both_routes, root, share
from webhook.model.pods.pod import STAND_IN_LABEL

KARPENTER = {"karpenter.sh/nodepool": "gpu"}
ASKED = "an autoscaler has been asked"


def stand_ins(cluster):
    return cluster.plane.list("Pod", OWN_NAMESPACE, labelSelector=STAND_IN_LABEL)


def asked_for(cluster):
    """The GPUs of each pod that an autoscaler would add a node for."""

    def gpus(pod):
        where, own = pod["metadata"]["namespace"], pod["spec"].get("resourceClaims", ())
        claims = [cluster.plane.get("ResourceClaim", each["resourceClaimName"], where) for each in own]
        claimed = sum(claim["spec"]["devices"]["requests"][0]["exactly"]["count"] for claim in filter(None, claims))
        return claimed + int(pod["spec"]["containers"][0]["resources"].get("limits", {}).get(GPU, 0))

    return [
        gpus(pod)
        for pod in cluster.plane.list("Pod", fieldSelector="spec.nodeName=")
        if [each.get("reason") for each in pod["status"].get("conditions", ())] == ["Unschedulable"]
        and "nominatedNodeName" not in pod["status"]
    ]


def assert_all_gone(cluster):
    cluster.wait(lambda: not stand_ins(cluster) and not cluster.plane.list("ResourceClaim", OWN_NAMESPACE))


@on_both_routes
@pytest.mark.parametrize("sizes", [[4], [2, 2]], ids=["a pod", "a suspended job"])
def test_nodes_are_asked_for_as_far_as_quota_goes_and_the_workload_starts_on_them(cluster, sizes):
    cluster.add_nodes("n1", 4, **KARPENTER)
    cluster.enforce(share(A, 8, parent=None), AUTO_GROUPS)
    cluster.start(cluster.pod("first", 4))
    within = cluster.pod("a-within", sizes[0])
    within = cluster.queue(gang(within, len(sizes)) if sizes[1:] else within, ASKED)
    over = cluster.queue(cluster.pod("b-over", 4))
    cluster.wait(lambda: asked_for(cluster) == sizes)
    assert (len(stand_ins(cluster)), cluster.states(within)) == (len(sizes), {} if sizes[1:] else {"gated": 1})

    cluster.add_nodes("n2", 4, **KARPENTER)
    cluster.wait(lambda: cluster.nodes_of(within) == ["n2"] * len(sizes))
    assert_all_gone(cluster)
    assert cluster.states(over) == {"gated": 1}


@on_both_routes
def test_stand_ins_go_when_their_job_is_deleted_or_its_share_would_rather_wait(cluster):
    cluster.add_nodes("n1", 4, **KARPENTER)
    cluster.enforce(root(), share(A, 8), share(B, 4), AUTO_GROUPS)
    cluster.start(cluster.pod("first", 4))
    train, _ = cluster.create(gang(cluster.pod("train", 2), 2)), cluster.create(cluster.pod("other", 4, B))
    cluster.wait(lambda: sorted(asked_for(cluster)) == [2, 2, 4])
    cluster.delete(train)
    cluster.wait(lambda: asked_for(cluster) == [4])
    cluster.enforce(root(whenNoRoom="Wait"))
    assert_all_gone(cluster)


@on_both_routes
def test_an_urgent_pod_that_needs_a_new_node_costs_another_team_nothing(cluster):
    cpus = {"limits": {"cpu": "20"}}
    cluster.add_nodes("n1", 4, **KARPENTER)
    cluster.enforce(root(), share(A, 4), share(B, 4))
    other = cluster.start(cluster.pod("other", 4, B, priorityClassName="low", **cpus))
    urgent = cluster.create(cluster.pod("urgent", 4, priorityClassName="urgent", **cpus))
    cluster.wait(lambda: asked_for(cluster) == [4])
    cluster.add_nodes("n2", 4, **KARPENTER)
    cluster.wait_until_running(urgent)
    assert cluster.nodes_of(other, urgent) == ["n1", "n2"]


def test_nodes_are_asked_for_only_once_cluster_autoscaler_is_seen(cluster):
    cluster.add_nodes("n1", 4)
    cluster.enforce(share(A, 8, parent=None))
    cluster.start(cluster.pod("first", 4))
    cluster.queue(cluster.pod("second", 4), "no node has room")
    assert stand_ins(cluster) == []
    cluster.create(config_map("kube-system", "cluster-autoscaler-status"))
    cluster.warden.stop()  # It looks at its start, and then every half minute.
    cluster.warden.start()
    cluster.wait(lambda: asked_for(cluster) == [4])
    cluster.warden.stop()  # The next server must not have seen it.
