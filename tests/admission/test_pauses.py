"""The cluster changes, and other work runs, at every pause. See docs/design/pauses.md. SEEDS=2000 runs more."""

import os
import random
import sys
from datetime import timedelta
from functools import partial
from itertools import count

import pytest
from greenlet import greenlet

from tests.support.builders import attribute, claim, device_class, gpus, node, pod, policy, request, resource_slice
from tests.support.offline import NOW, context_of, review
from tests.support.random_cluster import KEYS, random_cluster, random_manifest, random_object, random_policies
from webhook.admission.decide import mutate, validate
from webhook.admission.offline import prepare
from webhook.admission.review import review_of
from webhook.cluster.state import ClusterState
from webhook.conflicts.reservation_risks import reservation_reports
from webhook.model import budget
from webhook.model.budget import OutOfTime
from webhook.model.memo import Memo
from webhook.model.nodes.absent_hardware import AbsentHardware
from webhook.queue.cycle import run_cycle
from webhook.queue.history import History
from webhook.queue.reports.shares import share_reports
from webhook.rules.device_limit.usage import LimitUsageIndex
from webhook.workloads.index import WorkloadIndex

SEEDS = range(int(os.environ.get("SEEDS", "32")))
MOST_CHANGES = 200
"""An index that goes stale at every pause would never catch up."""
UNKNOWN = {"capacity-unknown", "hold-unknown"}
LATER = NOW + timedelta(seconds=5)


def forget_shared_results():
    """What modules remember would spare later seeds their pauses, and hand a fresh context the same mistakes."""
    for name, module in list(sys.modules.items()):
        for memo in vars(module).values() if name.startswith("webhook.") else ():
            if isinstance(memo, Memo):
                memo.clear()


def verdict(obj, context, pause=None, now=NOW):
    """For each policy that has something to say, its codes and what came of them."""
    decision, said = validate(review_of(review(obj)["request"]), context, now, pause), {}
    for outcome, findings in decision.outcomes:
        for finding in findings:
            said.setdefault(finding.policy.name, set()).add((outcome, finding.code))
    return said


def mutated(obj, context, pause=None, now=NOW):
    return mutate(review_of(review(obj)["request"]), context, now, pause).mutated or obj


def refusals(said):
    return {code for outcome, code in said if outcome == "refused"}


class Scenario:
    """One context, whose cluster changes while work is paused."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.policies, self.states = random_policies(self.rng), [random_cluster(self.rng)]
        self.context = context_of(self.policies, self.states[0].values())

    def fresh(self, state):
        return context_of(self.policies, state.values())

    def manifest(self):
        """As validation sees it, after defaults and mutation."""
        obj = prepare(random_manifest(self.rng), ClusterState(), "default")[2]
        return mutated(obj, self.fresh(self.states[-1]))

    def interleave(self, *works, out_of_time=False):
        """Gives each result with the states that its work lived through.

        Only a few objects change, between a few versions: among very many states, any verdict would find an excuse.
        """
        rng, results = self.rng, {}
        slots = [(kind, rng.choice(KEYS[kind])) for kind in rng.choices(list(KEYS), k=rng.randint(1, 3))]
        versions = {slot: [self.states[-1].get(slot), *(random_object(rng, *slot) for _ in "ab")] for slot in slots}
        scheduler, first = greenlet.getcurrent(), {}

        def pause():
            scheduler.switch()
            if out_of_time and rng.random() < 0.2:
                raise OutOfTime

        def run(work):
            first[work] = len(self.states) - 1
            try:
                results[work] = work(pause), self.states[first[work] :]
            except OutOfTime:
                results[work] = None, []

        forget_shared_results()
        running = [greenlet(partial(run, work)) for work in works]
        changes = MOST_CHANGES
        while running:
            rng.choice(running).switch()
            running = [task for task in running if not task.dead]
            if (changes := changes - 1) >= 0:
                slot = rng.choice(slots)
                self.change(slot, rng.choice(versions[slot]))
        return [results[work] for work in works]

    def change(self, slot, obj):
        if obj:
            self.context.cluster.apply(obj)
        else:
            self.context.cluster.remove(*slot)
        self.states.append({key: value for key, value in (self.states[-1] | {slot: obj}).items() if value})

    def assert_justified(self, obj, said, states, skip=()):
        distinct = {frozenset(map(id, state.values())): state for state in states}
        possible = [verdict(obj, self.fresh(state)) for state in distinct.values()]
        for name in sorted({manifest["metadata"]["name"] for manifest in self.policies} - set(skip)):
            own, others = said.get(name, set()), [refusals(other.get(name, ())) for other in possible]
            assert refusals(own) <= set().union(*others), f"no state justifies the refusal by {name}"
            if not refusals(own) and not UNKNOWN & {code for _, code in own}:
                assert not all(others), f"no state justifies the admission by {name}"

    def fresh_at_end(self):
        """Only the pools that have gone are not in the final objects."""
        context = self.fresh(self.states[-1])
        context.cluster.known_pools = self.context.cluster.known_pools
        return context

    def assert_like_fresh(self):
        manifests = [self.manifest() for _ in range(4)]
        lived = answers(self.context, manifests)
        forget_shared_results()
        assert lived == answers(self.fresh_at_end(), manifests)


def answers(context, manifests):
    """Without the wording, which may name any one of several alike nodes."""
    usage = context.index(LimitUsageIndex, LATER)
    usage.refresh()
    return {
        "verdicts": [verdict(obj, context, now=LATER) for obj in manifests],
        "mutations": [mutated(obj, context, now=LATER) for obj in manifests],
        "totals": {name: account.by_namespace for name, account in usage.accounts.items()},
        "shares": share_reports(context, LATER),
        "held": [report.nodes for report in reservation_reports(context, LATER)],
    }


def queue_of(index):
    index.refresh()
    return {key: (info.share.name, info.waits, info.charge) for key, info in index.members.items()}, set(
        index.waiting[index.no_share]
    )


@pytest.fixture
def scenario(seed, monkeypatch):
    monkeypatch.setattr(budget, "PAUSE_EVERY", (0, 10, 40, 100)[seed % 4])
    # A fresh context cannot know what hardware has left, so none is remembered.
    observe = AbsentHardware.observe_node
    monkeypatch.setattr(AbsentHardware, "observe_allocation", lambda *_: None)
    monkeypatch.setattr(
        AbsentHardware,
        "observe_node",
        lambda own, node, devices: own.forget_node(node.name) or observe(own, node, devices),
    )
    return Scenario(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_some_state_of_the_cluster_justifies_each_verdict(scenario):
    for concurrent in (1, 1, 1, 2):
        manifests = [scenario.manifest() for _ in range(concurrent)]
        results = scenario.interleave(*(partial(verdict, obj, scenario.context) for obj in manifests))
        for obj, (said, states) in zip(manifests, results, strict=True):
            # While one review chooses the nodes to hold, another goes by their marks or by the last choice.
            scenario.assert_justified(obj, said, states, skip=["hold"] if concurrent > 1 else [])
    scenario.assert_like_fresh()


@pytest.mark.parametrize("seed", SEEDS)
def test_interrupted_work_leaves_nothing_wrong_behind(scenario):
    context, history = scenario.context, History()
    index = WorkloadIndex(context, NOW)

    def cycle(pause):
        index.refresh(pause)
        return run_cycle(index, history, NOW, pause)

    for out_of_time in (False, True, False):
        scenario.interleave(
            cycle,
            partial(reservation_reports, context, NOW),
            partial(share_reports, context, NOW),
            partial(mutated, random_manifest(scenario.rng), context),
            partial(verdict, scenario.manifest(), context),
            out_of_time=out_of_time,
        )
    scenario.assert_like_fresh()
    assert queue_of(index) == queue_of(WorkloadIndex(scenario.fresh_at_end(), NOW))


def test_a_count_that_the_deadline_cuts_short_is_neither_a_verdict_nor_kept(monkeypatch):
    monkeypatch.setattr(budget, "PAUSE_EVERY", 0)
    one_of_two = claim(request(count="All", where=f"{attribute('index')} == 0"))
    cluster = [device_class(), node(), resource_slice("node", gpus(2)), one_of_two]
    context = context_of([policy("DeviceLimit", maxPerPod=1)], cluster)

    def too_late():
        raise OutOfTime

    forget_shared_results()
    with pytest.raises(OutOfTime):
        verdict(pod(claims=["claim"]), context, too_late)
    assert verdict(pod(claims=["claim"]), context) == {}


@pytest.mark.parametrize("pauses_before", range(4))
def test_a_node_that_changes_its_hardware_during_the_search_is_not_missed(pauses_before, monkeypatch):
    monkeypatch.setattr(budget, "PAUSE_EVERY", 0)
    cluster = [device_class(), node(), resource_slice("node", gpus(2))]
    context, pauses = context_of([policy("CapacityCheck", whenBusy="Deny")], cluster), count()
    assert verdict(claim(request(count=2)), context) == {}

    def grow():
        if next(pauses) == pauses_before:
            context.cluster.apply(resource_slice("node", gpus(4)))

    forget_shared_results()
    assert verdict(claim(request(count=2)), context, grow) == {}
    assert next(pauses) > pauses_before
