"""Whether the scheduler could preempt a Reservation's guard pods, and so open their nodes to other pods."""

from collections.abc import Collection

from webhook.model.text import listed
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.guards import GUARD_PRIORITY_CLASS, guards_in

HIGHEST_USER_PRIORITY = 1_000_000_000
"""Only Kubernetes' two system classes are above it. No guard pod could outrank those, so they are not reported."""


def why_guards_are_preemptible(reservation: str, held_nodes: Collection[str], context: PolicyContext) -> str:
    """Return why a tenant's pod could preempt the guard pods on `held_nodes`, or those yet to be made.

    Return "" if none could, or if the cluster is a snapshot without PriorityClasses.
    """
    cluster = context.cluster
    if not cluster.lists("PriorityClass"):
        return ""
    if (guard_class := cluster.priority_classes.get(GUARD_PRIORITY_CLASS)) is None:
        remedy = "upgrade the chart, or apply `gpuwarden manifests` again"
        return f"the PriorityClass {GUARD_PRIORITY_CLASS} is missing, so other pods can preempt guard pods ({remedy})"
    if preemptors := _preemptors_of(guard_class.value, context):
        problem = f"the PriorityClass {GUARD_PRIORITY_CLASS} has the value {guard_class.value}"
        return f"{problem}, so {preemptors} can preempt guard pods (recreate it with {HIGHEST_USER_PRIORITY})"
    # A pod keeps the priority that it was created with. While a guard is being replaced, its node has two.
    priorities: dict[str, int] = {}
    for guard in guards_in(context):
        if guard.is_live and guard.state and guard.state.reservation == reservation:
            priority = guard.pod.spec.priority
            priorities[guard.pod.node] = max(priority, priorities.get(guard.pod.node, priority))
    lowest, node = min(((priorities[node], node) for node in held_nodes if node in priorities), default=(0, ""))
    if node and (preemptors := _preemptors_of(lowest, context)):
        return f"the guard pod on {node} has the priority {lowest}, so {preemptors} can preempt it"
    return ""


def _preemptors_of(priority: int, context: PolicyContext) -> str:
    """Describe the pods that may preempt a pod of this priority. Return "" if there are none."""
    classes = context.cluster.priority_classes
    higher = sorted(
        name
        for name, priority_class in classes.items()
        if priority < priority_class.value <= HIGHEST_USER_PRIORITY and priority_class.preemption_policy != "Never"
    )
    if higher:
        return f"pods of the PriorityClass {listed(higher)}"
    has_default = any(priority_class.global_default for priority_class in classes.values())
    return "pods without a PriorityClass" if priority < 0 and not has_default else ""
