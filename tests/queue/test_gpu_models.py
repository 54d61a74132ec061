"""A pod that names no GPU model gets one."""

import random
from collections import Counter

import pytest

from tests.queue.simulation import GATE, PREFERENCE, Simulation, in_group, pins_of
from tests.support.builders import node, policy, workload
from tests.support.gpu_models import (
    GPU,
    PRODUCT,
    asking,
    gpu_node,
    gpu_pod,
    layouts,
    of_model,
    quotas_by_model,
    requiring,
)
from tests.support.offline import NOW, check, codes
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE
from webhook.model.budget import Budget
from webhook.model.pods.podspec import MOST_VALUES
from webhook.placement.assign import would_assign
from webhook.placement.checker import FitChecker
from webhook.placement.snapshot import Snapshot
from webhook.queue.reports.waiting import queue_order

LAYOUTS = layouts(H100=2, L4=3)
NODES = [gpu_node("H100-1", "H100"), gpu_node("H100-2", "H100"), gpu_node("L4-1", "L4"), gpu_node("L4-2", "L4")]
TREES = LAYOUTS["a tree for each model"]
SEEDS_THAT_TEMPT_STALLS = (46, 196, 213)
each_layout = pytest.mark.parametrize("policies", LAYOUTS.values(), ids=list(LAYOUTS))


def models_of(queue, namespace=None):
    return Counter(each.node.partition("-")[0] for each in queue.running(namespace))


def may_run_on(queue, key, name, labels):
    own = queue.cluster.pods[key].spec.node_constraints
    labels = {"kubernetes.io/hostname": name, **labels}
    is_selected = all(one.accepts(labels.get(one.key)) for one in own.node_selector)
    return is_selected and (own.affinity is None or own.affinity.accepts(name, labels))


def two_teams(**root):
    def team(name):
        quotas = quotas_by_model(H100=2, L4=2)
        return policy("FairShare", name, parent="root", match={"namespaces": [name]}, quotas=quotas)

    return Simulation([policy("FairShare", "root", **root), team("a"), team("b")], [NODES[0], NODES[2]])


@each_layout
@pytest.mark.parametrize("fields", [{}, {"affinity": PREFERENCE}], ids=["steered", "left to the scheduler"])
def test_seven_pods_end_as_two_three_and_two_waiting(policies, fields):
    queue = Simulation(policies, NODES)
    last = queue.submit("a", times=7, **asking(), **fields)
    queue.settle()
    assert (models_of(queue), len(queue.index.lines.of_pod)) == ({"H100": 2, "L4": 3}, 2)
    text = queue.reason(last).text
    assert all(part in text for part in (f"{PRODUCT}=H100", "2 of 2", f"{PRODUCT}=L4", "3 of 3")), text
    assert [each.reason for each in queue_order(queue.context, NOW)] == [text, text]
    queue.delete(next(each.key for each in queue.running() if each.node.startswith("L4")))
    queue.settle()
    assert (models_of(queue), len(queue.index.lines.of_pod)) == ({"H100": 2, "L4": 3}, 1)


@each_layout
def test_released_pods_hold_their_model_until_they_are_bound(policies):
    queue = Simulation(policies, NODES)
    queue.submit("a", times=7, **asking())
    for _ in range(3):
        queue.step(bind=False)
        queue.change_leader()
    for key in queue.released:
        queue.edit(key, "status", nominatedNodeName="")
        queue.bind(key)
    queue.settle()
    assert models_of(queue) == {"H100": 2, "L4": 3}


def test_a_pod_whose_pin_cannot_be_read_holds_quota_on_every_model():
    queue = Simulation(TREES, NODES)
    huge = requiring([("disk", "NotIn", *map(str, range(MOST_VALUES)))])
    queue.submit("a", times=7, schedulingGates=[*GATE, {"name": "example.com/own"}], **asking(), **huge)
    for _ in range(4):
        queue.step(bind=False)
    assert 0 < len(queue.released) <= 5
    for key in list(queue.manifests):
        queue.delete(key)
    queue.plan()
    assert [queue.index.usage.of(share, "gpu") for share in queue.index.trees.shares] == [0, 0]


def test_a_release_that_the_cache_does_not_show_yet_counts_on_its_model():
    queue = Simulation(TREES, NODES)
    queue.submit("a", times=7, **asking())
    queue.api.lags = True
    assert [len(queue.cycle().starts) for _ in range(2)] == [5, 0]


@each_layout
def test_a_model_without_room_is_passed_over(policies):
    queue = Simulation(policies, NODES[1:])
    queue.start("kube-system", on="H100-2", **asking(4))
    queue.submit("a", times=3, **asking())
    queue.settle()
    assert models_of(queue, "a") == {"L4": 3}


def test_a_pod_that_names_its_model_waits_for_it_and_is_not_edited():
    queue = Simulation(TREES, NODES)
    last = queue.submit("a", times=4, nodeSelector={PRODUCT: "L4"}, **asking())
    assert not any(pins_of(queue.plan()).values())
    queue.settle()
    assert (models_of(queue), queue.reason(last).code) == ({"L4": 3}, "quota")


def test_a_model_without_a_quota_is_only_for_pods_that_have_no_other():
    queue = Simulation(TREES, [*NODES, gpu_node("T4-1", "T4", gpus=8, **{"topology.kubernetes.io/zone": "far"})])
    queue.submit("a", times=7, **asking())
    queue.submit("a", nodeSelector={"topology.kubernetes.io/zone": "far"}, **asking())
    queue.settle()
    assert models_of(queue) == {"H100": 2, "L4": 3, "T4": 1}


def test_a_model_that_arrives_is_offered_to_waiting_pods():
    queue = Simulation(LAYOUTS["totals under a share"], NODES[:1])
    queue.submit("a", times=7, **asking())
    queue.settle()
    for arrival in (NODES[2], gpu_node("T4-1", "T4")):
        queue.cluster.apply(arrival)
        queue.settle()
    assert models_of(queue) == {"H100": 2, "L4": 3, "T4": 2}


class TestPins:
    def released(self, cluster, *policies):
        queue = Simulation([*TREES, *policies], cluster)
        key = queue.submit("a", **asking())
        queue.step(bind=False)
        assert queue.released == [key]
        return lambda name, **labels: may_run_on(queue, key, name, labels)

    def test_they_allow_the_whole_model_and_outlast_its_label(self):
        allows = self.released(NODES)
        assert [allows(name) for name in ("H100-1", "H100-2", "L4-1", "new")] == [True, True, False, False]
        assert allows("H100-1", **{PRODUCT: "H100-SHARED"})

    def test_a_node_without_a_hostname_label_is_named(self):
        bare = gpu_node("H100-1", "H100")
        del bare["metadata"]["labels"]["kubernetes.io/hostname"]
        allows = self.released([bare, NODES[2]])
        assert (allows("H100-1"), allows("L4-1")) == (True, False)

    def test_a_pod_for_an_autoscaler_is_kept_off_the_others(self):
        spare = policy("CapacityCheck", scaledToZero=[{"node": gpu_node("spare", "H100")}])
        allows = self.released([gpu_node("unlabelled", None)], spare)
        assert allows("new", **{PRODUCT: "H100"})
        assert allows("new")
        assert not allows("new", **{PRODUCT: "L4"})
        assert not allows("unlabelled")

    def test_pods_that_are_released_without_room_keep_to_their_quotas(self):
        share = policy("FairShare", quotas=quotas_by_model(H100=2, L4=3), whenNoRoom="Release")
        queue = Simulation([share], [node()])
        queue.submit("a", times=7, **asking())
        queue.settle()
        for arrival in NODES:
            queue.cluster.apply(arrival)
        queue.settle()
        for key in queue.released:
            queue.bind(key)
        assert models_of(queue) == {"H100": 2, "L4": 3}

    def test_free_capacity_goes_before_an_autoscaler(self):
        spare = policy("CapacityCheck", scaledToZero=[{"node": gpu_node("spare", "H100")}])
        assert self.released([NODES[2]], spare)("L4-1", **{PRODUCT: "L4"})


class TestGroups:
    @each_layout
    def test_a_group_gets_one_model(self, policies):
        queue = Simulation(policies, NODES)
        queue.submit("a", times=3, **asking(), **in_group("three", 3))
        too_large = queue.submit("a", times=4, **asking(), **in_group("four", 4))
        queue.settle()
        assert (models_of(queue), queue.reason(too_large).code) == ({"L4": 3}, "never")

    @each_layout
    def test_a_replacement_joins_its_group(self, policies):
        queue = Simulation(policies, NODES)
        first = queue.submit("a", times=3, **asking(), **in_group("three", 3))
        queue.settle()
        queue.delete(first)
        queue.submit("a", **asking(), **in_group("three", 3))
        queue.settle()
        assert models_of(queue) == {"L4": 3}

    def test_a_member_that_names_a_model_decides_for_all(self):
        queue = Simulation(TREES, NODES)
        queue.submit("a", **asking(), **in_group("two", 2))
        queue.submit("a", nodeSelector={PRODUCT: "L4"}, **asking(), **in_group("two", 2))
        queue.settle()
        assert models_of(queue) == {"L4": 2}

    @pytest.mark.parametrize("layout", ["a tree for each model", "one share with a quota for each"])
    def test_members_may_name_different_models_of_one_share(self, layout):
        queue = Simulation(LAYOUTS[layout], NODES)
        keys = [
            queue.submit("a", nodeSelector={PRODUCT: each}, **asking(), **in_group("two", 2)) for each in ("L4", "H100")
        ]
        queue.settle()
        if layout == "a tree for each model":
            assert "in one share" in queue.reason(keys[0]).text
        else:
            assert models_of(queue) == {"H100": 1, "L4": 1}


class TestBorrowing:
    def test_a_team_uses_its_own_quota_of_each_model_first(self):
        queue = two_teams()
        queue.submit("a", times=4, **asking())
        queue.settle()
        assert models_of(queue) == {"H100": 2, "L4": 2}

    def test_nobody_is_evicted_while_another_model_has_room(self):
        queue = two_teams(reclaim="Evict")
        queue.submit("a", times=4, nodeSelector={PRODUCT: "H100"}, **asking())
        queue.settle()
        queue.submit("b", times=4, **asking())
        queue.step()
        assert (queue.evicted, models_of(queue, "b")) == ([], {"L4": 4})
        queue.submit("b", **asking())
        queue.step()
        assert [queue.cluster.pods[key].node for key in queue.evicted] == ["H100-1"]

    def test_a_pod_reclaims_on_one_model_only(self):
        queue = two_teams(reclaim="Evict")
        queue.submit("a", times=8, **asking())
        queue.settle()
        queue.submit("b", **asking())
        for _ in range(3):
            queue.step()
        queue.settle()
        assert (len(queue.evicted), queue.gpus("a", "b")) == (1, [7, 1])

    def test_an_urgent_pod_evicts_one_of_its_own_team(self):
        share = policy("FairShare", quotas=quotas_by_model(H100=2, L4=3), preempt="LowerPriority")
        queue = Simulation([share], NODES)
        queue.submit("a", times=5, **asking())
        queue.settle()
        urgent = queue.submit("a", priority=10, **asking())
        for _ in range(3):
            queue.step()
        queue.settle()
        assert (len(queue.evicted), models_of(queue)) == (1, {"H100": 2, "L4": 3})
        assert queue.cluster.pods[urgent].node

    @pytest.mark.parametrize("owners", ["a", "b", "ab"])
    def test_own_quota_on_one_model_costs_no_turn_to_borrow_another(self, owners):
        policies = []
        for model, own in (("H100", 0), ("L4", 2)):
            pool = [{"name": "gpu", "nominal": 8 - own * len(owners)}]
            policies.append(policy("FairShare", model.lower(), devices=of_model(model), quotas=pool))
            for name in "ab":
                spec = {"match": {"namespaces": [name]}, "quotas": [{"name": "gpu", "nominal": own * (name in owners)}]}
                policies.append(policy("FairShare", f"{name}-{model.lower()}", parent=model.lower(), **spec))
        queue = Simulation(policies, NODES)
        for name in "ab":
            queue.submit(name, times=20, **asking())
        queue.settle()
        assert [models_of(queue, name)["H100"] for name in "ab"] == [4, 4]

    @pytest.mark.parametrize("seed", [*range(10), *SEEDS_THAT_TEMPT_STALLS])
    def test_quotas_hold_evictions_end_and_no_model_idles(self, seed):
        draw, policies = random.Random(seed), [policy("DeviceLimit", devices=of_model("H100"), maxTotal=5)]
        evicting = {"reclaim": "Evict", "preempt": draw.choice(["Never", "LowerPriority"])}
        for model in ("H100", "L4"):
            policies.append(policy("FairShare", model.lower(), devices=of_model(model), **evicting))
            for name in "ab":
                own = {"match": {"namespaces": [name]}, "quotas": [{"name": "gpu", "nominal": 3}]}
                policies.append(policy("FairShare", f"{name}-{model.lower()}", parent=model.lower(), **own))
        queue = Simulation(policies, NODES)
        for turn in range(15):
            fields = draw.choice([{}, {}, {"affinity": PREFERENCE}, {"nodeSelector": {PRODUCT: "L4"}}])
            fields = fields | draw.choice([{}, {"times": 2, **in_group(f"group-{turn}", 2)}])
            queue.submit(draw.choice("ab"), priority=draw.choice([0, 0, 5]), **asking(draw.randint(1, 2)), **fields)
            queue.settle()
            cards, groups = Counter(), {}
            for each in queue.running():
                cards[model := each.node.partition("-")[0]] += each.spec.extended[GPU]
                assert groups.setdefault(each.labels.get("gpuwarden.dev/group", each.key), model) == model
            assert cards <= Counter(H100=5, L4=6)
            index = queue.index
            snapshot = Snapshot(
                FitChecker(queue.context, NOW, Budget.unlimited()), queue.cluster.availability, index.quotas(NOW)
            )
            for key, waiting in index.lines.of_pod.items():
                fitting = (option for option in waiting.options or (waiting,) if would_assign(option, snapshot).fits)
                is_excused = waiting.obstacle or index.groups.troubled
                assert is_excused or not any(fitting) or "kept" in queue.reason(key).text
            if queue.running() and draw.random() < 0.4:
                queue.delete(draw.choice(queue.running()).key)


class TestAdmission:
    @pytest.mark.parametrize("layout", list(LAYOUTS)[:3])
    def test_a_share_is_too_small_only_if_every_model_is(self, layout):
        def verdict(gpus, cluster=NODES, **fields):
            return set(codes(check(LAYOUTS[layout], gpu_pod(gpus, **fields), cluster=cluster)))

        assert verdict(3) == verdict(3, NODES[:2]) == verdict(3, [node()]) == set()
        assert verdict(4) == verdict(3, nodeSelector={PRODUCT: "H100"}) == {"share-too-small"}

    @each_layout
    def test_a_group_is_judged_by_the_best_model(self, policies):
        def is_refused(size):
            member = gpu_pod(labels={GROUP_LABEL: "all", GROUP_SIZE: str(size)})
            return bool(codes(check(policies, workload("Job", member, parallelism=size), cluster=NODES)))

        assert (is_refused(3), is_refused(4)) == (False, True)

    @each_layout
    def test_the_pods_of_a_group_are_admitted_one_by_one(self, policies):
        members = [gpu_pod(name=f"pod-{index}", **in_group("all", 3)) for index in range(3)]
        assert codes(check(policies, *members, cluster=NODES)) == []

    def test_a_protected_pod_needs_own_quota_on_one_model(self):
        own = {"parent": "root", "quotas": quotas_by_model(H100=1, L4=2), "protected": {"namespaces": ["*"]}}
        shares = [policy("FairShare", "root", quotas=quotas_by_model(H100=8, L4=8)), policy("FairShare", **own)]
        assert [codes(check(shares, gpu_pod(gpus), cluster=NODES)) for gpus in (2, 3)] == [[], ["share-too-small"]]

    def test_a_pod_on_a_model_without_a_quota_is_not_queued(self):
        result = check(TREES, gpu_pod(9, nodeSelector={PRODUCT: "T4"}), cluster=NODES)
        assert (codes(result), result.obj["spec"].get("schedulingGates")) == ([], None)

    def test_a_quota_keeps_the_nodes_of_its_policy(self):
        quotas = [{"name": "gpu", "nominal": 1, "devices": {"resources": [GPU]}}]
        share = policy("FairShare", devices=of_model("H100"), quotas=quotas)
        verdicts = [codes(check([share], gpu_pod(2, nodeSelector={PRODUCT: each}))) for each in ("H100", "L4")]
        assert verdicts == [["share-too-small"], []]
