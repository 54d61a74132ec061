import random
from datetime import UTC, datetime

import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import (
    allocated,
    claim,
    container,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
    workload,
)
from tests.support.card_hours import at, ran
from tests.support.gpu_models import GPU, gpu_node, layouts
from tests.support.kueue import POD_SET, kueue_workload
from tests.support.offline import context_of
from tests.support.workloads import controlled_by
from webhook.model.card_hours.past_usage import PastUsage
from webhook.quota.card_hours.meter import Meter

T = 1_800_000_000
SHARES = (cohort(nominal=64), team("team-a"))


class Metered:
    """Times are seconds after T."""

    def __init__(self, policies=SHARES):
        self.context = context_of(policies, [node(), device_class(), resource_slice("node", gpus(4))])
        self.cluster, self.now, self.lag = self.context.cluster, 0, 0
        self.meter = Meter(self.cluster, lambda: T + self.now, lambda: self.lag)

    def see(self, now, obj, start=0, end=None, refresh=True, **status):
        self.now = now
        meta = {"uid": obj["metadata"]["name"]} | obj["metadata"]
        bound = {"metadata": meta, "spec": {"nodeName": "node"} | obj["spec"]}
        self.cluster.apply(obj | bound | {"status": ran(T + start, end and T + end) | status})
        if refresh:
            self.refresh()

    def delete(self, now, name="pod"):
        self.now = now
        self.cluster.remove("Pod", f"team-a/{name}")

    def refresh(self):
        self.meter.refresh(self.context, datetime.fromtimestamp(T + self.now, UTC))

    def used(self, start=0, end=1000):
        period = self.measure(start, end).without_models()
        return period.namespaces, period.shares

    def measure(self, start=0, end=1000, stored_models=None):
        self.refresh()
        return self.meter.measure(T + start, T + end, self.meter.node_models(stored_models or {}))


def both(card_seconds):
    return {"team-a": card_seconds}, {"team-a": card_seconds}


def test_a_pod_counts_by_its_own_times_however_late_they_arrive():
    metered = Metered()
    metered.see(15, pod(gpus=2), start=10)
    metered.lag = 500
    metered.see(530, pod(gpus=2), start=10, end=110)
    metered.delete(600)
    assert metered.used() == both(200)
    assert metered.used(50, 60) == both(20)
    assert metered.meter.first_use(T) == T + 10
    assert metered.meter.first_use(T + 110) == float("inf")


def test_a_pod_that_is_first_seen_finished_counts_once():
    metered = Metered()
    for now in (500, 600):
        metered.see(now, pod(gpus=2), start=10, end=110)
    assert metered.used() == both(200)


def test_a_pod_that_vanishes_ends_when_it_was_last_known_to_run():
    metered = Metered()
    metered.see(0, pod(gpus=1), refresh=False)
    metered.lag = 60
    metered.delete(100)
    assert metered.used() == both(40)


@pytest.mark.parametrize("state", [{"running": {}}, {"terminated": {"finishedAt": "1970-01-01T00:00:00Z"}}])
def test_an_init_containers_end_is_not_the_pods(state):
    metered = Metered()
    metered.see(0, pod(gpus=1))
    init = ran(T, T + 5)["containerStatuses"]
    metered.see(100, pod(gpus=1), phase="Failed", initContainerStatuses=init, containerStatuses=[{"state": state}])
    assert metered.used() == both(100)


def test_a_pod_that_never_stops_counts_until_it_is_overdue():
    metered, stuck = Metered(), pod(gpus=1)
    stuck["metadata"] |= {"deletionTimestamp": at(T + 100), "deletionGracePeriodSeconds": 30}
    metered.see(70, stuck)
    assert metered.used() == both(130)


def test_a_new_pod_of_the_same_name_is_another():
    metered, second = Metered(), pod(gpus=3)
    second["metadata"]["uid"] = "second"
    metered.see(0, pod(gpus=1))
    metered.see(100, second, start=100)
    assert metered.used(0, 110) == both(130)


def test_a_pod_that_changes_share_leaves_its_past_there():
    urgent = team("a-urgent")
    urgent["spec"]["match"] = {"selector": {"matchLabels": {"urgent": "yes"}}}
    metered = Metered((*SHARES, urgent))
    metered.see(0, pod(gpus=1))
    metered.see(100, pod(gpus=1, labels={"urgent": "yes"}))
    metered.see(120, pod(gpus=1, labels={"urgent": "yes"}))
    assert metered.used(0, 130) == ({"team-a": 130}, {"team-a": 100, "a-urgent": 30})


def test_a_shared_claim_counts_once():
    metered = Metered()
    metered.cluster.apply(allocated(claim(request(count=2)), "node", "gpu-0", "gpu-1"))
    for name, start, end in (("a", 0, 100), ("b", 50, 150), ("c", 200, 210)):
        metered.see(300, pod(name=name, claims=["claim"]), start, end)
    assert metered.used() == both(320)


def test_what_holds_no_card_is_free_and_pods_outside_shares_count_for_their_namespace():
    metered = Metered()
    metered.cluster.apply(pod(name="waits", gpus=1))
    metered.see(0, pod(container(gpus=1, resource="gpu.intel.com/i915_monitoring"), name="monitor"))
    metered.see(0, pod(gpus=8, namespace="gpuwarden", labels={"gpuwarden.dev/guard": "nightly"}))
    metered.see(0, pod(gpus=1, namespace="kube-system"))
    job = workload("Job", pod(gpus=2))
    metered.cluster.apply(kueue_workload(job, gpus=2))
    metered.see(0, controlled_by(pod(gpus=2), job, POD_SET))
    assert metered.used(0, 10) == ({"kube-system": 10, "team-a": 20}, {})


def test_a_device_weighs_what_its_quota_says_and_memory_is_no_card():
    quotas = [
        {"name": "gpu", "nominal": 8, "devices": {"weights": {"nvidia.com/gpu": "0.5"}}},
        {"name": "memory", "nominal": 80000, "devices": {"resources": ["nvidia.com/gpumem"]}},
    ]
    share = cohort("team-a")
    share["spec"]["quotas"] = quotas
    metered = Metered([share])
    metered.see(0, pod(container(limits={"nvidia.com/gpu": "1", "nvidia.com/gpumem": "4000"})))
    assert metered.used(0, 10) == both(5)


@pytest.mark.parametrize("seed", range(20))
def test_periods_add_up_to_the_pods_times_wherever_they_are_cut(seed):
    chance, metered, events, exact, recorded = random.Random(seed), Metered(), [], 0, 0
    for index in range(30):
        start, end = sorted(chance.sample(range(1, 990), 2))
        obj = pod(name=f"pod-{index}", gpus=(cards := chance.randint(1, 8)))
        events += [(start, obj, start, None), (end, obj, start, chance.choice((end, "deleted")))]
        exact += cards * (end - start)
    through = 0
    for now, obj, start, end in sorted(events, key=lambda event: event[0]):
        if end == "deleted":
            metered.delete(now, obj["metadata"]["name"])
        else:
            metered.see(now, obj, start, end, refresh=chance.random() < 0.5)
        if chance.random() < 0.2:
            recorded += sum(metered.used(through, through := now)[1].values())
            metered.cluster.past_usage = PastUsage(T + through)
    assert recorded + sum(metered.used(through)[1].values()) == exact


def test_a_pod_counts_once_for_the_share_of_its_nodes_model():
    metered = Metered(layouts(H100=2, L4=3)["a tree for each model"])
    for model in ("H100", "L4"):
        metered.cluster.apply(gpu_node(f"{model}-1", model))
    metered.see(0, pod(container(gpus=1, resource=GPU), namespace="a", nodeName="L4-1"))
    namespaces, shares = metered.used(0, 10)
    assert (namespaces, [("l4" in name.lower(), used) for name, used in shares.items()]) == ({"a": 10}, [(True, 10)])


@pytest.mark.parametrize("devices", [{}, {"fractions": "Whole"}, {"resources": [GPU]}])
def test_a_slice_is_its_part_of_a_card_whatever_the_quota_counts(devices):
    metered = Metered([policy("FairShare", "team-a", devices=devices, quotas=[{"name": "gpu", "nominal": 8}])])
    metered.cluster.apply(node(gpus=8, resource=GPU, labels={f"{GPU}.replicas": "4"}))
    metered.see(0, pod(container(gpus=1, resource=GPU)))
    assert metered.used(0, 100) == both(25)
