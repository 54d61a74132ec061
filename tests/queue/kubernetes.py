"""Stand-ins for the Job and ReplicaSet controllers, the scheduler and the kubelets, for a cluster in memory.

They behave as the real ones do in tests/e2e, and note everything that would have cost a workload more than time.
"""

import copy
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tests.queue.memory_api import key_of
from tests.support.builders import allocated, claim, offered, request, workload
from tests.support.offline import review
from tests.support.scheduling import volume_claim
from webhook.admission.decide import mutate, validate
from webhook.admission.review import read_review
from webhook.allocator import whatif
from webhook.allocator.fit import fit
from webhook.allocator.requirements import requirements_of
from webhook.controller.queue.job_pods import TRACKING_FINALIZER
from webhook.rules.reservation.holds import nodes_closed_to

FAIL_ON_STOP = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [143]}}]}
UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}


@dataclass(eq=False)
class Work:
    """What a user submits. Each of its `completions` takes `turns`, and `pods` of them run at once."""

    kind: str
    name: str
    template: dict
    gpus: int
    pods: int
    completions: int
    turns: int
    by_claim: bool = False
    spec: dict = field(default_factory=dict)
    done: int = 0
    has_begun: bool = False
    is_lost: bool = False

    @property
    def namespace(self):
        return self.template["metadata"]["namespace"]

    @property
    def key(self):
        return f"{self.namespace}/{self.name}"

    @property
    def is_group(self):
        return self.kind != "ReplicaSet" and 1 < self.pods == self.completions

    @property
    def is_over(self):
        return self.is_lost or self.done >= self.completions


class Kubernetes:
    def __init__(self, api, context, rng):
        """`context` has the cluster as it truly is, and serves admission."""
        self.api, self.context, self.cluster, self.rng = api, context, context.cluster, rng
        self.works, self.refused, self.work_of = [], [], {}
        self.harm, self.preempted = [], []
        self.turns_run, self.bound_at, self.by_accident = {}, {}, set()
        self.lost_nodes, self.stranded = set(), set()
        self.most_pods = {}
        """The ResourceQuota of each namespace that has one."""
        self.pods_per_sync = 10**9
        """How many pods the Job controller creates at a time. The real one starts slowly."""
        self._serial = 0

    @property
    def now(self):
        return self.api.clock()

    def pods_of(self, work):
        return [each for key, each in self.api.objects["Pod"].items() if self.work_of.get(key) is work]

    def submit(self, work):
        job = workload(
            "Job", work.template, work.name, parallelism=work.pods, completions=work.completions, **work.spec
        )
        job["spec"]["completionMode"], job["metadata"]["generation"] = "Indexed", 1
        if work.kind == "Pod" and work.pods > self._pods_left(work.namespace):
            return
        is_admitted = self._create(job) if work.kind == "Job" else self._create_pods(work, work.pods)
        (self.works if is_admitted else self.refused).append(work)

    def run_controllers(self):
        for namespace in self.most_pods:
            self.count_pods(namespace)
        for work in [work for work in self.works if not work.is_over]:
            pods = self.pods_of(work)
            if work.kind == "Job":
                self._reconcile_job(work, pods)
            elif work.kind == "ReplicaSet":
                active = sum("deletionTimestamp" not in each["metadata"] for each in pods)
                self._create_pods(work, min(work.pods, work.completions - work.done) - active)

    def run_kubelets(self, part=1.0):
        """Ends that part of the pods that are stopping. One without a node ends at once."""
        for key, each in list(self.api.objects["Pod"].items()):
            meta, is_bound = each["metadata"], "nodeName" in each["spec"]
            if each["spec"].get("nodeName") in self.lost_nodes:
                continue
            if "deletionTimestamp" not in meta or meta.get("finalizers") or (is_bound and self.rng.random() >= part):
                continue
            work, was_stopped = self.work_of.get(key), is_bound and key not in self.by_accident
            if work and was_stopped and meta.get("ownerReferences") and "podFailurePolicy" in work.spec:
                self.harm.append(f"{work.key} failed on the exit code of {key}")
            if work and work.kind == "Pod":
                work.is_lost = True
            self._remove(key)

    def run_scheduler(self, part=1.0):
        pending = [each for each in self.cluster.pods.values() if not (each.node or each.spec.gates or each.deleting)]
        self.rng.shuffle(pending)
        for each in sorted(pending, key=lambda each: -each.spec.priority):
            if self.rng.random() < part:
                self._schedule(each)

    def finish_a_turn(self):
        """A group gets on only while all of it runs."""
        for work in self.works:
            pods = [each for each in self.pods_of(work) if "deletionTimestamp" not in each["metadata"]]
            running = [key_of(each) for each in pods if "nodeName" in each["spec"]]
            for key in running if not work.is_group or len(running) + work.done >= work.pods else ():
                self.turns_run[key] = self.turns_run.get(key, 0) + 1
            for key in (key for key in running if self.turns_run.get(key, 0) >= work.turns):
                self.succeed(work, key)
            # Its author clears away the rest of a bare group that has lost a pod.
            for each in pods if work.is_lost else ():
                self.api.terminate(key_of(each))

    def lose(self, key):
        """A fault that is none of the queue's."""
        self.by_accident.add(key)
        self.api.terminate(key)

    def set_ready(self, name, is_ready):
        """The pods of a lost node are deleted, and stay until it is back."""
        stored = copy.deepcopy(self.api.objects["Node"][name])
        stored["status"]["conditions"] = [{"type": "Ready", "status": "True" if is_ready else "Unknown"}]
        taints = [taint for taint in stored["spec"].get("taints", ()) if taint != UNREACHABLE]
        stored["spec"]["taints"] = taints if is_ready else [*taints, UNREACHABLE]
        self.api.put(stored)
        (self.lost_nodes.discard if is_ready else self.lost_nodes.add)(name)
        for key in () if is_ready else list(self.cluster.pods_on.get(name, ())):
            self.stranded.add(key)
            self.lose(key)

    def succeed(self, work, key):
        each = self.api.objects["Pod"][key]
        is_counted = work.kind != "Job" or TRACKING_FINALIZER in each["metadata"]["finalizers"]
        each["status"]["phase"] = "Succeeded"
        self.api.put(each)
        self._remove(key)
        work.done += is_counted
        if work.kind == "Job":
            conditions = [{"type": "Complete", "status": "True"}] if work.is_over else []
            self._set_status(self.api.objects["Job"][work.key], succeeded=work.done, conditions=conditions)

    def _reconcile_job(self, work, pods):
        job = self.api.objects["Job"][work.key]
        is_suspended, started = job["spec"].get("suspend"), job.get("status", {}).get("startTime")
        owned = [each for each in pods if each["metadata"].get("ownerReferences")]
        for each in owned:
            key, is_stopping = key_of(each), "deletionTimestamp" in each["metadata"]
            if is_stopping and each["metadata"]["finalizers"] and key not in self.by_accident:
                self.harm.append(f"{work.key} counted {key} as failed")
            if (is_stopping or is_suspended) and each["metadata"]["finalizers"]:
                each["metadata"]["finalizers"] = []
                self.api.put(each)
            if is_suspended:
                self.api.terminate(key)
        if is_suspended:
            return
        deadline = timedelta(seconds=work.spec.get("activeDeadlineSeconds", 10**9))
        if not started:
            self._set_status(job, startTime=self.now.isoformat())
        elif self.now - datetime.fromisoformat(started) > deadline:
            self.harm.append(f"{work.key} passed its deadline")
        active = sum("deletionTimestamp" not in each["metadata"] for each in owned)
        missing = min(work.pods, work.completions - work.done) - active
        self._create_pods(work, min(missing, self.pods_per_sync), job["metadata"]["uid"])

    def _create_pods(self, work, count, owner_uid=None):
        for _ in range(min(count, self._pods_left(work.namespace))):
            self._serial += 1
            each = copy.deepcopy(work.template)
            name = each["metadata"]["name"] = f"{work.name}-{self._serial}"
            if work.kind != "Pod":
                owner = {"kind": work.kind, "name": work.name, "uid": owner_uid or work.key, "controller": True}
                each["metadata"] |= {
                    "ownerReferences": [owner],
                    "finalizers": [TRACKING_FINALIZER] * (work.kind == "Job"),
                }
            self.work_of[key := f"{work.namespace}/{name}"] = work
            if not self._create(each):
                return False
            if work.by_claim:
                self._generate_claim(work, self.api.objects["Pod"][key])
            if any("ephemeral" in volume for volume in each["spec"].get("volumes", ())):
                self._generate_volume_claim(self.api.objects["Pod"][key])
            if work.namespace in self.most_pods:
                self.count_pods(work.namespace)
        return True

    def _pods_left(self, namespace):
        return self.most_pods.get(namespace, 10**9) - self._pods_in(namespace)

    def _pods_in(self, namespace):
        return sum(key.startswith(f"{namespace}/") for key in self.api.objects["Pod"])

    def count_pods(self, namespace):
        """Admission counts a new pod at once. One that has gone is counted until the quota controller runs."""
        hard = {"hard": {"pods": self.most_pods[namespace]}}
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": namespace, "name": "pods"}}
        quota |= {"spec": hard, "status": hard | {"used": {"pods": self._pods_in(namespace)}}}
        if quota != self.api.objects["ResourceQuota"].get(key_of(quota)):
            self.api.put(quota)

    def _generate_volume_claim(self, each):
        meta = each["metadata"]
        generated = volume_claim(f"{meta['name']}-scratch", meta["namespace"])
        owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"], "controller": True}
        generated["metadata"]["ownerReferences"] = [owner]
        self.api.put(generated)

    def _generate_claim(self, work, each):
        name, (ref,) = each["metadata"]["name"], each["spec"]["resourceClaims"]
        generated = offered(claim(request(count=work.gpus), name=name, namespace=work.namespace), each, ref["name"])
        self.api.put(mutate(read_review(review(generated)), self.context, self.now).mutated or generated)
        self._set_status(each, resourceClaimStatuses=[{"name": ref["name"], "resourceClaimName": name}])

    def _create(self, obj):
        obj["metadata"] |= {"uid": f"{key_of(obj)}-uid", "creationTimestamp": self.now.isoformat()}
        obj = mutate(read_review(review(obj)), self.context, self.now).mutated or obj
        if is_allowed := validate(read_review(review(obj)), self.context, self.now).allowed:
            self.api.put(obj)
        return is_allowed

    def _remove(self, key):
        self.api.remove("Pod", key)
        for kind, generated in (("ResourceClaim", key), ("PersistentVolumeClaim", f"{key}-scratch")):
            if generated in self.api.objects[kind]:
                self.api.remove(kind, generated)

    def _set_status(self, obj, **fields):
        if (status := obj.get("status", {}) | fields) != obj.get("status"):
            self.api.put(obj | {"status": status})

    def _schedule(self, pod):
        stored, needs, free = self.api.objects["Pod"][pod.key], requirements_of(pod, self.cluster), self._free_for(pod)
        is_open, named = ~nodes_closed_to(pod, self.context, self.now), self.cluster.nodes.named
        names = self.rng.sample(sorted(self.cluster.nodes.by_name), len(self.cluster.nodes.by_name))
        for name in (pod.nominated, *names):
            if (found := fit(needs, self.cluster, None, free, named([name]) & is_open)).node:
                if not pod.withdrawn:
                    self._bind(stored, found)
                return
        kept = [each for each in stored.get("status", {}).get("conditions", ()) if each["type"] != "PodScheduled"]
        failed = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        self._set_status(
            stored, conditions=[*kept, failed], nominatedNodeName=self._preempt(pod, needs, names, is_open)
        )

    def _bind(self, stored, found):
        for key, allocation in found.allocations.items():
            devices = allocation.allocated_devices
            names, generated = [each.device for each in devices], self.api.objects["ResourceClaim"][key]
            self.api.put(allocated(generated, found.node, *names, request=devices[0].request))
        stored["spec"]["nodeName"], self.bound_at[key_of(stored)] = found.node, self.now
        self._set_status(stored, startTime=self.now.isoformat(), conditions=[], nominatedNodeName="")

    def _free_for(self, pod):
        """A nominated pod's room is kept from pods of no higher priority, even while it is gated."""
        free = self.cluster.availability.fork()
        for other in self.cluster.unbound_device_pods.values():
            if other.key != pod.key and other.nominated and other.spec.priority >= pod.spec.priority:
                free.occupy(other.nominated, other.spec.requests)
        return free

    def _preempt(self, pod, needs, names, is_open):
        """Returns the node to nominate. It takes no claimed devices, and waits for its earlier victims."""
        if any(other.deleting for other in self.cluster.pods_on.get(pod.nominated, {}).values()):
            return pod.nominated
        choices = []
        for name in names:
            free, victims = self._free_for(pod), []
            residents = sorted(self.cluster.pods_on.get(name, {}).values(), key=lambda other: other.spec.priority)
            for other in (
                other for other in residents if other.spec.priority < pod.spec.priority and not other.spec.claims
            ):
                whatif.vacate(other, self.cluster, free)
                victims.append(other)
                if fit(needs, self.cluster, None, free, self.cluster.nodes.named([name]) & is_open).node:
                    choices.append((other.spec.priority, name, victims))
                    break
        _, name, victims = min(choices, key=lambda choice: choice[0], default=(0, "", []))
        for victim in (victim for victim in victims if not victim.deleting):
            self.preempted.append((pod, victim))
            self.lose(victim.key)
        return name
