"""A stream of small pods overtakes a large workload only for a while, wherever they come from."""

import pytest

from tests.support.builders import policy
from tests.support.control_plane import RequestFailed
from tests.support.live_cluster import AUTO_GROUPS, A, B, gang, group, on_both_routes, root, share


def cards_that_overtake(cluster, waiting, running, gpus, **fields):
    """One small pod arrives, and then the oldest leaves, so that by chance there is never room for all of `waiting`."""

    def overtakes(name):
        try:
            pod = cluster.create(cluster.pod(name, gpus, B, **fields))
        except RequestFailed as error:
            if "is kept for one that does" not in error.message:
                raise
            return None
        cluster.wait(lambda: cluster.running(pod) or any("kept" in text for text in cluster.events(pod)))
        return pod if cluster.running(pod) else None

    cards = 0
    while running:
        assert cards < 24, "it is still being overtaken"
        if pod := overtakes(f"small-{cards}-{len(running)}"):
            running.append(pod)
            cards += gpus
        cluster.delete(oldest := running.pop(0))
        cluster.wait(lambda oldest=oldest: not cluster.get(oldest))
    cluster.wait(lambda: all(map(cluster.running, waiting)))
    return cards


@on_both_routes
@pytest.mark.parametrize("kind", ["pod", "job"])
def test_a_large_workload_is_not_starved_by_another_tree(cluster, kind):
    cluster.add_nodes("n1", 4)
    cluster.enforce(share(A, 4, parent=None), share(B, 4, parent=None), AUTO_GROUPS)
    running = [cluster.start(cluster.pod("first", 1, B))]
    large = cluster.queue(cluster.pod("large", 4) if kind == "pod" else gang(cluster.pod("large", 2), 2))
    assert cards_that_overtake(cluster, [large], running, 1) == 4


@on_both_routes
def test_a_group_is_not_starved_by_lone_pods_under_a_placement_alone(cluster):
    cluster.add_nodes("n1 n2", 4)
    cluster.enforce(policy("Placement"))
    running = [cluster.start(cluster.pod("first", 2, B))]
    members = [cluster.create(cluster.pod(f"member-{index}", 4, labels=group("pair", 2))) for index in range(2)]
    cluster.wait_until_told(members[-1], "pods fit")
    assert cards_that_overtake(cluster, members, running, 2) == 8


def test_pods_that_name_their_node_do_not_take_what_is_kept_for_another_team(cluster):
    """Only the scheduler allocates claims, so such a pod cannot get devices by one of its own."""
    cluster.add_nodes("n1", 4)
    cluster.enforce(root(), share(A, 4), share(B))
    running = [cluster.start(cluster.pod("first", 1, B, nodeName="n1"))]
    large = cluster.queue(cluster.pod("large", 4))
    # Admission learns of what is kept from the leader's record, a moment later.
    assert cards_that_overtake(cluster, [large], running, 1, nodeName="n1") <= 12
