"""Invariants of the queue, over random trees and histories."""

import random
from collections import Counter

import pytest

from tests.queue.simulation import Simulation, in_group
from tests.support.builders import I915, container, node, policy
from webhook.allocator.fit import fit
from webhook.queue.reports.shares import report_on
from webhook.workloads.index import WorkloadIndex

RESOURCES = {"intel": I915, "amd": "amd.com/gpu"}
LEAVES = "abcd"
SEEDS = range(40)
SEEDS_THAT_TEMPT_CYCLES = (133, 160, 185, 226)


def random_tree(rng, reclaim):
    def share(name, parent, **spec):
        quotas = [
            {
                "name": quota,
                "nominal": rng.choice([0, 0, 2, 4] if parent else [2, 8]),
                "borrowingLimit": rng.choice([None, None, None, 0, 3]),
                "lendingLimit": rng.choice([None, None, None, 0, 2]),
                "devices": {"resources": [resource]},
            }
            for quota, resource in RESOURCES.items()
        ]
        return policy("FairShare", name, parent=parent, weight=rng.choice([0, 0.5, 1, 1, 3]), quotas=quotas, **spec)

    inner = [share("root", None, reclaim=reclaim), share("x", "root"), share("y", rng.choice(["root", "x"]))]
    parents = ["x", "y", *rng.choices(["root", "x", "y"], k=2)]
    return inner + [
        share(name, above, match={"namespaces": [name]}) for name, above in zip(LEAVES, parents, strict=True)
    ]


def histories(seed, reclaim="Never"):
    """Yields the tree and the simulation after each random change."""
    rng = random.Random(seed)
    tree, nodes = random_tree(rng, reclaim), [node(f"node-{i}", gpus=rng.choice([4, 8])) for i in range(3)]
    for each in nodes:
        each["status"]["allocatable"]["amd.com/gpu"] = "4"
    simulation = Simulation(tree, nodes)
    for turn in range(20):
        for key in rng.sample(sorted(simulation.manifests), len(simulation.manifests) // 8):
            simulation.delete(key)
        sorts = rng.choice([[I915], [I915], ["amd.com/gpu"], RESOURCES.values()])
        asks, times = {resource: rng.choice([1, 1, 2, 4]) for resource in sorts}, rng.randint(1, 4)
        group = in_group(f"group-{turn}", times) if rng.random() < 0.2 else {}
        simulation.submit(rng.choice(LEAVES), containers=[container(limits=asks)], times=times, **group)
        if rng.random() < 0.1:
            simulation.change_leader()
        yield tree, simulation


def within_limits(tree, pods):
    """The definitions, worked out from the manifests alone."""

    def totals(share, position, resource):
        name, spec = share["metadata"]["name"], share["spec"]
        given = spec["quotas"][position]
        quota, used = given["nominal"], sum(p.spec.extended.get(resource, 0) for p in pods if p.namespace == name)
        fine = True
        for child in (each for each in tree if each["spec"]["parent"] == name):
            lent, passed_up, child_is_fine = totals(child, position, resource)
            quota, used, fine = quota + lent, used + passed_up, fine and child_is_fine
        keeps = 0 if given["lendingLimit"] is None else max(0, quota - given["lendingLimit"])
        limit = given["borrowingLimit"] if spec["parent"] else 0
        return quota - keeps, max(0, used - keeps), fine and (limit is None or used <= quota + limit)

    return all(totals(tree[0], position, resource)[2] for position, resource in enumerate(RESOURCES.values()))


@pytest.mark.parametrize("reclaim", ["Never", "Evict"])
def test_limits_hold_and_every_released_pod_finds_room(reclaim):
    for seed in SEEDS:
        for tree, simulation in histories(seed, reclaim):
            simulation.replace_evicted()
            simulation.step()
            assert within_limits(tree, simulation.running()), seed
            assert all(each.node or each.labels for each in simulation.running()), seed


def test_no_quota_idles_unless_it_is_kept_for_a_starving_pod():
    waits = Counter()
    for seed in SEEDS:
        for tree, simulation in histories(seed):
            simulation.settle()
            for key, entry in list(simulation.index.lines.of_pod.items()):
                member = entry.first
                if not member.group and within_limits(tree, [*simulation.running(), member.pod]):
                    code = simulation.reason(key).code
                    waits[code] += 1
                    crowded = simulation.index.groups.troubled or any(not each.node for each in simulation.running())
                    assert (
                        code == "kept" or crowded or fit(member.requirements, simulation.cluster).verdict != "fits"
                    ), seed
    assert waits["kept"]
    assert waits["room"]


def test_reclaim_comes_to_rest_and_every_claimant_gets_in():
    evictions = 0
    for seed in (*SEEDS, *SEEDS_THAT_TEMPT_CYCLES):
        for _, simulation in histories(seed, "Evict"):
            simulation.step()
            claimants = [
                simulation.index.by_id[id].pod.key for id, one in simulation.history.standings.items() if one.nominated
            ]
            simulation.replace_evicted()
            simulation.settle(rounds=30)
            assert set(claimants) <= set(simulation.released), seed
        evictions += len(simulation.evicted)
    assert evictions > len(SEEDS)


def test_a_new_leader_rebuilds_the_same_state():
    def state(index):
        index.refresh()
        entries = {key: [each.pod.key for each in entry.pod_sets] for key, entry in index.lines.of_pod.items()}
        return [report_on(share, index) for share in index.trees.shares], entries, index.unbound.keys()

    for seed in SEEDS[:15]:
        for _, simulation in histories(seed, "Evict"):
            simulation.step()
            assert state(simulation.index) == state(WorkloadIndex(simulation.context, simulation.now)), seed


def test_eviction_ends_even_if_every_cycle_has_a_new_leader():
    for seed in SEEDS_THAT_TEMPT_CYCLES:
        for _, simulation in histories(seed, "Evict"):
            simulation.settle(rounds=30, new_leaders=True)
        assert simulation.evicted, seed
