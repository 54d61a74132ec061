"""Builders for shares, and a queue whose plans are carried out on a cluster in memory."""

from datetime import timedelta
from itertools import count

from tests.support.builders import node, pod, policy
from tests.support.offline import NOW, context_of
from webhook.allocator.fit import fit
from webhook.allocator.requirements import requirements_of
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE
from webhook.controller.queue.preemption_record import encode, restore
from webhook.model.past_usage import UsagePeriod
from webhook.model.pods import QUEUE_GATE
from webhook.quota.membership import QuotaTrees
from webhook.rules.queue.cycle import run_cycle
from webhook.rules.queue.index import QueueIndex
from webhook.rules.queue.pins import pin_patch
from webhook.rules.queue.plan import CycleHistory

GATE = [{"name": QUEUE_GATE}]
_PREFERRED = {"weight": 1, "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}}
PREFERENCE = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [_PREFERRED]}}
"""An affinity that only the scheduler's scoring can honour."""


def cohort(name="root", nominal=0, borrowingLimit=None, lendingLimit=None, **spec):
    quota = {"name": "gpu", "nominal": nominal, "borrowingLimit": borrowingLimit, "lendingLimit": lendingLimit}
    return policy("FairShare", name, **{"quotas": [quota], **spec})


def team(name, nominal=0, **spec):
    """A leaf for the namespace of the same name."""
    return cohort(name, nominal, **{"parent": "root", "match": {"namespaces": [name]}, **spec})


def in_group(name, size):
    return {"labels": {GROUP_LABEL: name}, "annotations": {GROUP_SIZE: str(size)}}


class Simulation:
    def __init__(self, policies, cluster=None):
        self.context = context_of(policies, [node(gpus=100)] if cluster is None else cluster)
        self.cluster, self.now = self.context.cluster, NOW
        self.manifests, self.evicted, self.released = {}, [], []
        self.nominated = {}
        self._serial = count()
        self.history = CycleHistory()
        self.change_leader()

    def change_leader(self):
        record = encode(self.history)
        self.index, self.history = QueueIndex(self.context, self.now), CycleHistory()
        restore(record, self.history, self.cluster, self.now)

    def submit(self, namespace, gpus=1, name=None, times=1, controller=None, **fields):
        """Returns the key of the last pod."""
        for _ in range(times):
            serial = next(self._serial)
            fields = {"schedulingGates": GATE} | fields
            manifest = pod(namespace=namespace, name=name or f"pod-{serial}", gpus=gpus, **fields)
            created = NOW - timedelta(days=1) + timedelta(seconds=serial)
            manifest["metadata"] |= {"uid": f"uid-{serial}", "creationTimestamp": created.isoformat()}
            if controller:
                manifest["metadata"]["ownerReferences"] = [{"kind": "Job", "uid": controller, "controller": True}]
            key = f"{namespace}/{manifest['metadata']['name']}"
            self.manifests[key] = manifest
            self.cluster.apply(manifest)
        return key

    def start(self, namespace, gpus=1, on="node", **fields):
        return self.submit(namespace, gpus, schedulingGates=[], nodeName=on, **fields)

    def edit(self, key, part, **fields):
        self.manifests[key][part] = self.manifests[key].get(part, {}) | fields
        self.cluster.apply(self.manifests[key])

    def delete(self, key):
        del self.manifests[key]
        self.cluster.remove("Pod", key)

    def plan(self, **options):
        self.context.index(QuotaTrees, self.now)
        self.index.refresh()
        return self.plan_without_refresh(**options)

    def plan_without_refresh(self, **options):
        return run_cycle(self.index, self.history, self.now, **options)

    def step(self, bind=True):
        """One round. Whether it did anything."""
        plan = self.plan()
        going = [member.pod.key for entry in plan.releases for member in entry.members]
        victims = [member.pod.key for members in plan.preemptors.values() for member in members]
        for key in going:
            pinned = pin_patch(
                self.cluster.pods[key], plan.pins.get(key, ()), self.manifests[key]["spec"].get("affinity")
            )
            if "affinity" in pinned:
                pinned["affinity"] = self.manifests[key]["spec"].get("affinity", {}) | pinned["affinity"]
            if "nodeSelector" in pinned:
                pinned["nodeSelector"] |= self.manifests[key]["spec"].get("nodeSelector", {})
            self.edit(key, "spec", schedulingGates=[], **pinned)
            self.nominated[key] = plan.nodes.get(key, "")
            if bind:
                self.bind(key)
        for key in victims:
            self.edit(key, "metadata", deletionTimestamp=self.now.isoformat())
        self.released += going
        self.evicted += victims
        return bool(going or victims)

    def bind(self, key):
        """As the scheduler would: the nominated node first."""
        requirements = requirements_of(self.cluster.pods[key], self.cluster)
        for among in (self.cluster.nodes.named([self.nominated.get(key, "")]), -1):
            if on := fit(requirements, self.cluster, among=among).node:
                scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": self.now.isoformat()}
                self.manifests[key]["status"] = {"conditions": [scheduled]}
                self.edit(key, "spec", nodeName=on)
                return

    def replace_evicted(self):
        """As a Job would."""
        for key in [key for key, each in self.cluster.pods.items() if each.deleting]:
            gone = self.cluster.pods[key]
            containers = self.manifests[key]["spec"]["containers"]
            self.delete(key)
            self.submit(gone.namespace, containers=containers, labels=gone.labels, annotations=dict(gone.annotations))

    def settle(self, rounds=200, new_leaders=False):
        for _ in range(rounds):
            if new_leaders:
                self.change_leader()
            if not self.step() and not any(each.deleting for each in self.cluster.pods.values()):
                return
            self.replace_evicted()
        raise AssertionError("the queue never comes to rest")

    def record_usage(self, length):
        """Let time pass, and record what the shares held meanwhile."""
        leaves = {share.name: share for share in self.index.trees.shares if share.is_leaf}
        held = {name: float(self.index.usage.of(share, "gpu")) for name, share in leaves.items()}
        start, self.now = int(self.now.timestamp()), self.now + length
        seconds = {name: cards * length.total_seconds() for name, cards in held.items()}
        ancestors = {name: tuple(above.name for above in share.path[1:]) for name, share in leaves.items()}
        period = UsagePeriod(start, int(self.now.timestamp()), shares=seconds)
        self.cluster.past_usage = self.cluster.past_usage.after(period, ancestors)
        return held

    def running(self, namespace=None):
        pods = self.cluster.device_pods.values()
        return [each for each in pods if not each.spec.gates and namespace in (None, each.namespace)]

    def gpus(self, *namespaces):
        return [sum(sum(each.spec.extended.values()) for each in self.running(name)) for name in namespaces]

    def reason(self, key):
        plan = self.plan()
        return plan.reason_for(self.index.entry_of[key])
