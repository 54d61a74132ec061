"""A restarting driver changes no count, and a pod that a lost node never lets go of stops counting."""

import random
from datetime import timedelta
from fractions import Fraction

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import (
    allocated,
    claim,
    device,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
)
from tests.support.offline import NOW, check, codes, context_of
from webhook.manifests.redaction import redacted
from webhook.queue.reports.shares import share_reports
from webhook.rules.device_limit.usage import LimitUsageIndex

QUARTERS = [device(f"part-{index}", consumes={f"card-{index // 4}": {"memory": "10Gi"}}) for index in range(8)]
CARDS = {f"card-{index}": {"memory": "40Gi"} for index in range(2)}
TOTAL = policy("DeviceLimit", "total", maxTotal=4)


def slices(generation=1, devices=QUARTERS):
    """Counters and devices apart, as drivers publish them after Kubernetes 1.34."""
    pool = {"generation": generation, "slices": 2}
    return [
        resource_slice("node", [], name="counters", counters=CARDS, **pool),
        resource_slice("node", devices, name="devices", **pool),
    ]


def holding(index, namespace="team-a"):
    own = allocated(claim(name=f"c{index}", namespace=namespace), "node", f"part-{index}")
    return [own, pod(name=f"p{index}", namespace=namespace, claims=[f"c{index}"], nodeName="node")]


def total(context, now=NOW):
    return LimitUsageIndex.current(context, now).accounts["total"].total


@pytest.mark.parametrize("seed", range(20))
def test_no_step_of_a_restart_changes_a_count(seed):
    rng, running = random.Random(seed), [*holding(0), *holding(7)]
    waiting = [claim(name="one"), claim(request(count="All"), name="all"), pod(claims=["one", "all"])]
    context = context_of([TOTAL], [device_class(), node(), *slices(), *running, *waiting])
    for _ in range(12):
        match rng.randrange(4):
            case 0:
                context.cluster.remove("ResourceSlice", rng.choice(("counters", "devices")))
            case 1:
                context.cluster.apply(rng.choice(slices(rng.randint(1, 3))))
            case 2:
                context.cluster.apply(rng.choice(running))
            case 3:
                context = type(context)(context.policies, context.cluster)
        assert total(context) == Fraction(2 + 1 + 8, 4)


def test_an_allocated_device_keeps_its_size_when_it_is_withdrawn_or_its_node_goes():
    context = context_of([TOTAL], [device_class(), node(), *slices(), *holding(7)])
    context.cluster.apply(slices(devices=QUARTERS[:4])[1])
    assert total(context) == Fraction(1, 4)
    for kind, name in (("ResourceSlice", "devices"), ("ResourceSlice", "counters"), ("Node", "node")):
        context.cluster.remove(kind, name)
        context.cluster.apply(holding(7)[1])
        assert total(context) == Fraction(1, 4)
    context.cluster.remove("ResourceClaim", "team-a/c7")
    remembered = (value for value in vars(context.cluster.known_pools).values() if isinstance(value, dict | set))
    assert not any(remembered)


def test_a_device_that_was_never_seen_is_a_card_until_it_is_published():
    context = context_of([TOTAL], [device_class(), node(), *holding(0)])
    assert total(context) == 1
    for published in slices():
        context.cluster.apply(published)
    assert total(context) == Fraction(1, 4)


def test_new_hardware_in_a_pool_replaces_the_old():
    context = context_of([TOTAL], [device_class(), node(), resource_slice("node", gpus(2), name="devices")])
    for obj in (claim(), pod(claims=["claim"]), *slices(generation=2)):
        context.cluster.apply(obj)
    assert total(context) == Fraction(1, 4)


@pytest.mark.parametrize("was_seen", [True, False], ids=["remembered", "after gpuwarden restarted too"])
@pytest.mark.parametrize("other_borrows", [False, True])
def test_nobody_is_evicted_over_a_missing_slice(was_seen, other_borrows):
    shares = [cohort(reclaim="Evict"), team("team-a", 1), team("team-b", 3), team("team-c")]
    running = [obj for index in range(4) for obj in holding(index)]
    simulation = Simulation(shares, [device_class(), node(gpus=8), *(slices() if was_seen else ()), *running])
    if other_borrows:
        simulation.start("team-c")
    for name in ("counters", "devices"):
        simulation.cluster.remove("ResourceSlice", name)
    simulation.submit("team-b")
    assert not simulation.plan().preemptions


def deleted(manifest, grace=30):
    deletion = {"deletionTimestamp": NOW.isoformat(), "deletionGracePeriodSeconds": grace}
    return manifest | {"metadata": manifest["metadata"] | deletion}


def after(seconds):
    return NOW + timedelta(seconds=seconds)


def test_a_deleted_pod_counts_as_long_as_under_a_resource_quota():
    stuck = redacted(deleted(pod(name="stuck", gpus=3, nodeName="node")))
    context = context_of([TOTAL, cohort(), team("team-a", 4)], [node(gpus=4), stuck])

    def counts(now):
        return total(context, now), share_reports(context, now)[1].quotas["gpu"].usage

    assert [counts(after(seconds)) for seconds in (0, 30, 31)] == [(3, 3), (3, 3), (0, 0)]
    context.cluster.apply(stuck)
    assert counts(after(32)) == (0, 0)
    context.cluster.apply(pod(name="stuck", gpus=2, nodeName="node"))
    assert counts(after(33)) == (2, 2)


@pytest.mark.parametrize(("grace", "expected"), [(30, []), (None, ["cluster-total"]), (2**63 - 1, ["cluster-total"])])
def test_check_goes_by_its_own_time(grace, expected):
    stuck = deleted(pod(name="stuck", gpus=4, nodeName="node"), grace)
    assert codes(check([TOTAL], pod(gpus=1), cluster=[stuck], now=after(60))) == expected


def test_an_overdue_pod_gives_back_its_quota_but_not_its_node():
    stuck = deleted(pod(name="stuck", gpus=4, nodeName="node"))
    simulation = Simulation([cohort(), team("team-a", 4)], [node(gpus=4), stuck])
    waiting = simulation.submit("team-a", 4)
    simulation.cluster.apply(node("spare", gpus=4))
    assert not simulation.step()
    simulation.cluster.remove("Node", "spare")
    simulation.now = after(31)
    assert not simulation.step()
    simulation.cluster.apply(node("spare", gpus=4))
    simulation.step()
    assert simulation.released == [waiting]
