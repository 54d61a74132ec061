"""`fit` and `whatif` against the nodes that kube-scheduler 1.34.3 found for pods. See tests/data/README.md."""

import random
from collections import Counter
from functools import partial

import pytest

from tests.allocator.rule_replay import (
    apply_changes,
    cluster_of,
    disagreements,
    feasible_nodes,
    recorded,
    stored_requirements,
)
from webhook.allocator.fit import fit
from webhook.allocator.peer_filter import repelled_by
from webhook.allocator.requirements import requirements_of
from webhook.allocator.whatif import place, reinstate, unplace, vacate
from webhook.cluster.listings import listing_of
from webhook.cluster.state import ClusterState
from webhook.model.pods.pod import read_pod
from webhook.model.storage.index import STORAGE_READERS

RULES = (
    *("does not exist", "is being deleted", "is not bound", "has lost", "was not made for", "is in another zone"),
    *("allowedTopologies", "is being provisioned", "reports no capacity", "matches no available", "ReadWriteOncePod"),
    *("attach limit", "another pod uses iSCSI", "another pod uses RBD", "host port", "matches its pod affinity"),
    *("matches its anti-affinity", "another pod's anti-affinity", "maxSkew", "no label", "is already allocated"),
)


@pytest.fixture(scope="module")
def records():
    return recorded()


def tries(record):
    return [step for step in record["steps"] if "pod" in step]


def answers(record, cluster, availability=None):
    return [feasible_nodes(stored_requirements(step, cluster), cluster, availability) for step in tries(record)]


def test_every_set_of_nodes_agrees(records):
    assert sum(len(tries(record)) for record in records) == 1920
    assert [difference for record in records for difference in disagreements(record)] == []


def test_every_rule_keeps_some_pods_from_some_nodes(records):
    pods = Counter()
    for record in records:
        cluster = cluster_of(record)
        for step in record["steps"]:
            if "pod" in step:
                refused = ~cluster.nodes.named(step["feasible"])
                reasons = " ".join(fit(stored_requirements(step, cluster), cluster, among=refused).reasons(False))
                pods.update(rule for rule in RULES if rule in reasons)
            apply_changes(step, cluster)
    assert {rule: pods[rule] for rule in RULES if pods[rule] < 5} == {}


@pytest.mark.parametrize("seed", range(20))
def test_undoing_in_any_order_restores_every_answer(records, seed):
    record, rng = records[seed], random.Random(seed)
    cluster = cluster_of(record)
    before, fork, undos = answers(record, cluster), cluster.availability.fork(), []
    moves = [*tries(record), *(pod for pod in cluster.pods.values() if pod.node)]
    for move in rng.sample(moves, len(moves)):
        if not isinstance(move, dict):
            undos.append(partial(reinstate, vacate(move, cluster, fork)))
        elif (found := fit(requirements := stored_requirements(move, cluster), cluster, None, fork)).node:
            place(requirements, found, fork)
            undos.append(partial(unplace, requirements, found))
    changed, second = answers(record, cluster, fork), fork.fork()
    for undo in rng.sample(undos, len(undos)):
        undo(second)
    assert answers(record, cluster, second) == before != changed
    assert second.allocations == cluster.availability.allocations
    assert (answers(record, cluster, fork), answers(record, cluster)) == (changed, before)


@pytest.mark.parametrize("seed", range(20))
def test_the_order_in_which_objects_come_and_go_does_not_matter(records, seed):
    record, rng = records[seed], random.Random(seed)
    objects, others = record["objects"], records[seed + 1]["objects"]
    cluster = ClusterState.of([*others, *(listing_of(kind, True) for kind in STORAGE_READERS)])
    answers(records[seed + 1], cluster)
    wanted = cluster_of(record)
    gone = [(kind, key) for kind in {obj["kind"] for obj in others} for key in cluster.keys(kind)]
    changes = [*objects, *sorted((kind, key) for kind, key in gone if wanted.version(kind, key) is None)]
    for change in rng.sample(changes, len(changes)):
        cluster.apply(change) if isinstance(change, dict) else cluster.remove(*change)
        fit(requirements_of(read_pod(rng.choice(tries(record))["pod"]), cluster), cluster)
    assert answers(record, cluster) == answers(record, wanted)


def test_pods_of_one_shape_get_the_same_nodes(records):
    alike = 0
    for record in records:
        cluster, by_shape = cluster_of(record), {}
        for step in tries(record):
            requirements = stored_requirements(step, cluster)
            key = requirements.shape, repelled_by(requirements, cluster.availability)
            alike += key in by_shape
            nodes = feasible_nodes(requirements, cluster)
            assert by_shape.setdefault(key, nodes) == nodes
    assert alike > 20
