"""The queue releases a pod only onto room that the real scheduler accepts, and packs only where it is asked to."""

import pytest

from tests.support.builders import node, policy, workload
from tests.support.kubelet import GPU
from tests.support.live_cluster import AUTO_GROUPS, A, B, gang, group, job, on_both_routes, root, share
from tests.support.scheduling import HOST, ZONE, mounts, near, spread, term


@on_both_routes
def test_a_pod_whose_volume_is_on_a_full_node_costs_another_team_nothing(cluster):
    cluster.add_nodes("n1 n2", 8)
    cluster.add_volume(HOST, "n1")
    cluster.enforce(root(), share(A, 8), share(B, 8, protected={"selector": {"matchLabels": {"tier": "serving"}}}))
    # The scheduler takes no claimed device from a pod, but it would preempt this one for its CPUs.
    cpus = {"limits": {"cpu": "20"}}
    serving = cluster.start(cluster.pod("serving", 8, B, on="n1", labels={"tier": "serving"}, **cpus))
    train = cluster.pod("train", 8, priorityClassName="urgent", volumes=mounts("data"), **cpus)
    train = cluster.queue(train, "no node has room")
    assert (cluster.states(serving), cluster.states(train)) == ({"running": 1}, {"gated": 1})
    cluster.finish(serving)
    cluster.wait(lambda: cluster.nodes_of(train) == ["n1"])


@on_both_routes
def test_pods_with_a_misspelled_volume_claim_hold_nothing_until_it_exists(cluster):
    cluster.add_nodes("n1 n2", 4)
    cluster.enforce(root(), share(A, 4), share(B, 4))
    sweep = cluster.create(job(cluster.pod("sweep", volumes=mounts("data")), 8))
    bare = cluster.queue(cluster.pod("bare", 4, volumes=mounts("data")), '"data"')
    cluster.wait_until_told(sweep, '"data"')
    cluster.start(cluster.pod("own", 4, B, on="n1"))
    assert (cluster.is_suspended(sweep), cluster.states(bare)) == (True, {"gated": 1})
    cluster.delete(bare)
    cluster.add_volume(HOST, "n2")
    cluster.wait(lambda: cluster.nodes_of(sweep) == ["n2"] * 4)


@on_both_routes
def test_nobody_is_evicted_for_a_pod_that_could_not_start(cluster):
    cluster.add_nodes("n1", 8)
    cluster.enforce(root(reclaim="Evict"), share(A, 8), share(B))
    borrower = cluster.start(cluster.pod("borrower", 8, B))
    typo = cluster.pod("typo", 8, volumes=mounts("data"))
    for waiting in [cluster.create(typo), cluster.create(job(typo))]:
        cluster.wait_until_told(waiting, '"data"')
    cluster.let_the_queue_decide()
    assert cluster.states(borrower) == {"running": 1}
    cluster.add_volume(HOST, "n1")
    cluster.wait(lambda: not cluster.running(borrower))


PEERS = {"app": "train"}
RULES = {
    "volume": (2, 8, {"volumes": mounts("data")}, "a2"),
    "spread": (4, 4, {"topologySpreadConstraints": [spread(**PEERS)]}, "b1"),
    "affinity": (2, 8, {"affinity": near(term(ZONE, **PEERS))}, "a2"),
}


@on_both_routes
@pytest.mark.parametrize(("size", "gpus", "rule", "needed"), RULES.values(), ids=list(RULES))
def test_a_group_that_a_rule_keeps_from_free_nodes_holds_nothing_and_then_starts_whole(
    cluster, size, gpus, rule, needed
):
    for name in ("a1", "a2", "b1", "c1"):
        cluster.add_nodes(name, 8, **{ZONE: name[0]})
    cluster.add_volume(ZONE, "a")
    cluster.enforce(root(32), share(A), share(B), policy("Placement"))
    others = {name: cluster.create(cluster.pod(name, 8, B, on=name)) for name in ("a2", "b1")}
    cluster.wait(lambda: cluster.states(*others.values()) == {"running": 2})
    labels = PEERS | group("train", size)
    members = [cluster.create(cluster.pod(f"train-{index}", gpus, labels=labels, **rule)) for index in range(size)]
    cluster.wait_until_told(members[-1], "pods fit")
    assert cluster.states(*members) == {"gated": size}
    cluster.finish(others[needed])
    cluster.wait(lambda: cluster.states(*members) == {"running": size})


def test_a_group_with_hamis_amounts_waits_for_room_like_any_other(cluster):
    cluster.add_nodes("n1", 8)
    cluster.enforce(AUTO_GROUPS)
    hami = {"limits": {"nvidia.com/gpucores": "100"}}
    members = [cluster.create(cluster.pod(f"hami-{index}", 8, labels=group("hami", 2), **hami)) for index in range(2)]
    train = cluster.queue(gang(cluster.pod("train", 8, **hami), 2), "only 1 of its group's 2 pods fit")
    cluster.wait_until_told(members[-1], "only 1 of its group's 2 pods fit")
    assert (cluster.states(*members), cluster.is_suspended(train)) == ({"gated": 2}, True)
    cluster.create(node("n2", 8, GPU))
    # The default scheduler then finds no gpucores on any node. HAMi's own would bind them.
    cluster.wait(lambda: cluster.states(*members) == {"pending": 2})


def service(cluster):
    return cluster.start(workload("Deployment", cluster.pod("web", limits={"cpu": "4"}), "web", replicas=4), 4)


@on_both_routes
def test_a_share_alone_spreads_pods_as_the_scheduler_would(cluster):
    cluster.add_nodes("n1 n2 n3 n4", 8)
    cluster.enforce(share(A, 32, parent=None), policy("Placement", exclude=[{"namespaces": [A]}]))
    assert cluster.nodes_of(service(cluster)) == ["n1", "n2", "n3", "n4"]


@on_both_routes
def test_a_packed_service_still_uses_two_nodes(cluster):
    cluster.add_nodes("n1 n2 n3 n4", 8)
    cluster.enforce(policy("Placement"))
    assert len(set(cluster.nodes_of(service(cluster)))) == 2
