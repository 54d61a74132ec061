"""Nodes in racks and blocks, and a leader that keeps guard pods on a cluster in memory."""

from tests.rules.reservation.nightly import at
from tests.support.builders import node, policy
from tests.support.offline import context_of
from webhook.conflicts.reservation_risks import reservation_reports
from webhook.controller.reservation.guards import desired_guards
from webhook.manifests.guard_pod import guard_pod
from webhook.rules.reservation.holds import HoldIndex
from webhook.rules.reservation.pending_pods import ActiveHold

RACK, BLOCK = {"key": "rack"}, {"key": "block"}
ONE_RACK, ONE_BLOCK = RACK | {"required": True}, BLOCK | {"required": True}


def racked(names, gpus=8, block=None, **fields):
    """A node's rack is the first letter of its name. One whose name starts with `x` has no such label."""

    def labels(name):
        return ({} if name[0] == "x" else {"rack": name[0]}) | ({"block": block} if block else {})

    return [node(name, gpus=gpus, labels=labels(name), **fields) for name in names.split()]


def placement(*levels, name="placement", **spec):
    return policy("Placement", name, keepTogether=list(levels), **spec)


class Leader:
    """With `forgets`, every round is that of a new leader, which knows only what the cluster has stored."""

    def __init__(self, policies, objects, forgets=False):
        self.policies, self.forgets, self.objects = policies, forgets, {}
        self.context = context_of(policies)
        self.apply(*objects)

    def apply(self, *objects):
        for obj in objects:
            metadata = obj["metadata"]
            self.objects[obj["kind"], "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))] = obj
            self.context.cluster.apply(obj)

    def remove(self, kind, key):
        del self.objects[kind, key]
        self.context.cluster.remove(kind, key)

    def reconcile(self, minutes=0, deletes=True):
        """Return the held nodes of the only Reservation, as one text, and its risks' reasons."""
        if self.forgets:
            self.context = context_of(self.policies, self.objects.values())
        now = at(minutes)
        (report,) = reservation_reports(self.context, now)
        index = self.context.index(HoldIndex, now)
        hold = ActiveHold(report.policy, index.windows[report.name], ())
        desired = dict(
            desired_guards(hold, index.selections(now)[report.name], index.guard_states[report.name], True, now)
        )
        for name, (state, terms) in desired.items():
            self.apply(guard_pod(f"guard-{name}", "gpuwarden", {"name": name, "uid": name}, state, terms, "pause"))
        for key, pod in list(self.context.cluster.guards.get("gpuwarden", {}).items()):
            if deletes and pod.node not in desired:
                self.remove("Pod", key)
        return " ".join(report.nodes), [risk.reason for risk in report.risks]
