"""A Reservation is at risk while a tenant's pod could preempt its guard pods, and the leader replaces weak guards."""

import pytest

from tests.rules.reservation.nightly import guard, nightly, nodes, report
from tests.support.offline import NOW, context_of
from webhook.controller.reservation.guards import DesiredGuard, GuardChanges
from webhook.kinds.reading import read_policy
from webhook.manifests.guard_pod import guard_priority_class
from webhook.model.budget import Budget
from webhook.rules.reservation.guards import new_state


def priority_class(name, value, **fields):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
        **fields,
    }


def guard_with(priority, name="guard-a"):
    obj = guard("a")
    obj["metadata"]["name"], obj["spec"]["priority"] = name, priority
    return obj


SYSTEM, URGENT = priority_class("system-cluster-critical", 2_000_000_000), priority_class("urgent", 1000)
INSTALLED, LOWERED = guard_priority_class(), guard_priority_class() | {"value": 10}
CASES = {
    "as installed": ([SYSTEM, INSTALLED, URGENT, priority_class("highest", 10**9), guard_with(10**9)], ""),
    "a snapshot without PriorityClasses": ([guard_with(0)], ""),
    "the class is missing": ([SYSTEM], "the PriorityClass gpuwarden-guard is missing"),
    "another is higher": ([LOWERED, URGENT], "has the value 10, so pods of the PriorityClass urgent can preempt"),
    "but never preempts": ([LOWERED, URGENT | {"preemptionPolicy": "Never"}], ""),
    "it is below zero": ([INSTALLED | {"value": -1}], "pods without a PriorityClass can preempt"),
    "a guard is older than its class": ([INSTALLED, URGENT, guard_with(0)], "the guard pod on a has the priority 0"),
    "but has its successor": ([INSTALLED, URGENT, guard_with(10**9, "successor"), guard_with(0)], ""),
}


@pytest.mark.parametrize(("objects", "problem"), CASES.values(), ids=list(CASES))
def test_risk(objects, problem):
    risks = report(nightly(), [*nodes("a"), *objects]).risks
    assert [(risk.reason, problem in risk.message) for risk in risks] == (
        [("GuardPreemptible", True)] if problem else []
    )


@pytest.mark.parametrize(("mode", "reasons"), [("Enforce", ["GuardPreemptible"]), ("Warn", [])])
def test_it_is_told_before_the_hold_if_there_will_be_guards(mode, reasons):
    assert [risk.reason for risk in report(nightly(mode=mode), [*nodes("a"), SYSTEM], -300).risks] == reasons


class FakeApi:
    """Stores pods in the cluster's state, and gives each the same priority."""

    def __init__(self, cluster, priority):
        self.cluster, self.priority, self.calls = cluster, priority, []

    async def get(self, kind, name):
        return {"metadata": {"name": name, "uid": name}}

    async def create(self, pod):
        self.calls.append(("create", pod["spec"]["priorityClassName"]))
        self.cluster.apply(pod | {"spec": pod["spec"] | {"priority": self.priority}})

    async def delete(self, kind, name, namespace, uid):
        self.calls.append(("delete", name))
        self.cluster.remove(kind, f"{namespace}/{name}")


@pytest.mark.parametrize("priority", [10**9, 0], ids=["as asked", "lowered by another webhook"])
async def test_a_guard_below_its_class_is_replaced_once_and_without_a_gap(priority):
    context = context_of([nightly()], [*nodes("a"), INSTALLED, guard_with(0)])
    api, desired = FakeApi(context.cluster, priority), {"a": DesiredGuard(new_state(read_policy(nightly()), 1), [])}
    for _ in range(4):
        changes = GuardChanges(api, context, "pause").compare(desired, NOW, Budget.unlimited())
        assert changes.guarded == {"a"}
        for call in (*changes.writes, *changes.deletions):
            await call()
    assert api.calls == [("create", "gpuwarden-guard"), ("delete", "guard-a")]
