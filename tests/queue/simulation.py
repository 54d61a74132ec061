"""Builders for shares, and the production leader at work on a cluster in memory."""

import asyncio
from datetime import timedelta
from itertools import count

from tests.queue.memory_api import MemoryApi
from tests.support.builders import container, node, pod, policy, workload
from tests.support.offline import NOW, context_of, review
from webhook.adapters.marks import QUEUED
from webhook.admission.decide import mutate
from webhook.admission.review import read_review
from webhook.allocator.fit import fit
from webhook.allocator.requirements import requirements_of
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE
from webhook.controller.binding_rules import BindingRules
from webhook.controller.queue.job_pods import TRACKING_FINALIZER
from webhook.controller.queue.leader import QueueLeader, Surroundings
from webhook.model.card_hours.past_usage import UsagePeriod
from webhook.model.pods.pod import QUEUE_GATE
from webhook.queue.cycle import run_cycle
from webhook.rules.context import DEFAULT_NAMESPACE, PolicyContext
from webhook.rules.exemptions import NO_EXEMPTIONS

run = asyncio.new_event_loop().run_until_complete

GATE = [{"name": QUEUE_GATE}]
UNSCHEDULABLE = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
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


def releases(plan):
    return {release.pod_set.pod.key: release for start in plan.starts for release in start.pods}


def nominations(plan):
    """Of the pods that it releases."""
    return {key: release.node for key, release in releases(plan).items() if release.node}


def pins_of(plan):
    return {key: {pin.key: pin.values for pin in release.pins} for key, release in releases(plan).items()}


def victims(plan):
    stops = [stop for preemption in plan.preemptions for stop in preemption.stops]
    return [f"{stop.namespace}/{name}" for stop in stops for name, _ in stop.pods]


async def _book_all(releases):
    return [each for release in releases for each in release.pods]


class Simulation:
    def __init__(self, policies, cluster=None, exempt=NO_EXEMPTIONS):
        self.context = context_of(policies, [node(gpus=100)] if cluster is None else cluster, exempt)
        self.cluster, self.now = self.context.cluster, NOW
        self.api = MemoryApi(self.cluster, lambda: self.now)
        self.manifests, self.jobs = self.api.objects["Pod"], self.api.objects["Job"]
        self.evicted, self.released, self.resumed = [], [], []
        self.api.on_delete = lambda gone: self.evicted.append("{namespace}/{name}".format(**gone["metadata"]))
        self._serial, self.leader = count(), None
        self.change_leader()

    @property
    def history(self):
        return self.leader.history

    @property
    def index(self):
        return self.leader.refreshed_index(self.context, self.now)

    def change_leader(self, in_good_order=True):
        """Unless `in_good_order`, the old one is cut off in the middle of its writes."""

        async def change():
            if self.leader and in_good_order:
                await self.leader.writes.until_done()
                await self.leader.record.save()
            if self.leader:
                await self.leader.close()
            self.api.catch_up()
            rules = BindingRules(self.api)
            around = Surroundings(self.cluster, DEFAULT_NAMESPACE, lambda: self.now, _book_all, rules, "pause")
            self.leader = QueueLeader(self.api, around)
            await self.leader.open()

        run(change())

    def apply_policies(self, *policies):
        self.context.close()
        self.context = PolicyContext(context_of(policies).policies, self.cluster)

    def submit(self, namespace, gpus=1, name=None, times=1, controller=None, controller_kind="Job", **fields):
        """Returns the key of the last pod."""
        for _ in range(times):
            serial = next(self._serial)
            fields = {"schedulingGates": GATE} | fields
            manifest = pod(namespace=namespace, name=name or f"pod-{serial}", gpus=gpus, **fields)
            created = NOW - timedelta(days=1) + timedelta(seconds=serial)
            manifest["metadata"] |= {"uid": f"uid-{serial}", "creationTimestamp": created.isoformat()}
            if controller:
                manifest["metadata"]["ownerReferences"] = [
                    {"kind": controller_kind, "uid": controller, "controller": True}
                ]
            key = f"{namespace}/{manifest['metadata']['name']}"
            self.api.put(manifest)
        return key

    def submit_job(self, namespace, gpus=1, pods=1, name=None, template=(), **spec):
        """An Indexed Job, through admission. No controller runs here. Returns its key."""
        serial, counts = next(self._serial), {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
        job = workload(
            "Job", pod(namespace=namespace, gpus=gpus, **dict(template)), name or f"job-{serial}", **counts | spec
        )
        created = NOW - timedelta(days=1) + timedelta(seconds=serial)
        job["metadata"] |= {"uid": f"uid-{serial}", "generation": 1, "creationTimestamp": created.isoformat()}
        self.api.put(mutate(read_review(review(job)), self.context, self.now).mutated or job)
        return f"{namespace}/{job['metadata']['name']}"

    def is_suspended(self, key):
        """By the queue."""
        return self.jobs[key]["spec"].get("suspend", False) and QUEUED in self.jobs[key]["metadata"].get(
            "annotations", ()
        )

    def create_pods(self, job_key, count, gpus=None):
        """As the Job's controller would. With `gpus`, as if a webhook had changed them."""
        job = self.jobs[job_key]
        spec = job["spec"]["template"]["spec"] | ({"containers": [container(gpus=gpus)]} if gpus else {})
        keys = [
            self.submit(job["metadata"]["namespace"], controller=job["metadata"]["uid"], **spec) for _ in range(count)
        ]
        for key in keys:
            self.edit(key, "metadata", finalizers=[TRACKING_FINALIZER])
        return keys

    def start(self, namespace, gpus=1, on="node", **fields):
        return self.submit(namespace, gpus, schedulingGates=[], nodeName=on, **fields)

    def edit(self, key, part, **fields):
        self.manifests[key][part] = self.manifests[key].get(part, {}) | fields
        self.api.put(self.manifests[key])

    def delete(self, key):
        self.api.remove("Pod", key)

    def plan(self, **options):
        """What a cycle would decide. Nothing is carried out."""
        index = self.leader.refreshed_index(self.context, self.now, options.get("pause"))
        return run_cycle(index, self.history, self.now, **options)

    def cycle(self, ticks=None, **options):
        """One cycle with its writes or, with `ticks`, with as many turns of the event loop. Returns its plan."""

        async def carry_out():
            plan = run_cycle(index := self.index, self.history, self.now, **options)
            await self.leader.carry_out(plan, index)
            for _ in range(ticks or 0):
                await asyncio.sleep(0)
            if ticks is None:
                await self.leader.writes.until_done()
            return plan

        return run(carry_out())

    def step(self, bind=True):
        """One round, which takes a second cycle for pods that are nominated first. Whether it did anything."""
        plans = [self.cycle()]
        if any(plans[0].nominations.values()) and not victims(plans[0]):
            plans.append(self.cycle())
        starts = [start for plan in plans for start in plan.starts]
        going = [key for plan in plans for key in releases(plan) if not self.cluster.pods[key].is_queued]
        self.released += going
        self.resumed += [start.workload.owner.key for start in starts if start.grant]
        for key in going if bind else ():
            self.bind(key)
        return bool(starts) or any(victims(plan) or plan.requeues or plan.withdrawals for plan in plans)

    def bind(self, key):
        """As the scheduler would: the nominated node first."""
        stored = self.cluster.pods[key]
        for among in (self.cluster.nodes.named([stored.nominated]), -1):
            if on := fit(requirements_of(stored, self.cluster), self.cluster, among=among).node:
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
        return [
            each for each in pods if not (each.spec.gates or each.withdrawn) and namespace in (None, each.namespace)
        ]

    def gpus(self, *namespaces):
        return [sum(sum(each.spec.extended.values()) for each in self.running(name)) for name in namespaces]

    def reason(self, key):
        """Why a pod, or a suspended Job, waits."""
        plan, index = self.plan(), self.index
        return plan.reason_for(index.lines.of_pod.get(key) or index.objects.suspended["Job", key])
