"""A random cluster under every policy kind, with controllers and a scheduler that picks any node that it may."""

import random
from dataclasses import dataclass, field
from datetime import timedelta

from tests.queue.simulation import PREFERENCE, Simulation, cohort, in_group, team
from tests.rules.reservation.nightly import OWNER, nightly
from tests.support.builders import (
    NVIDIA,
    allocated,
    attribute,
    claim,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
    subrequest,
)
from webhook.admission.offline import admit
from webhook.allocator.fit import fit
from webhook.allocator.requirements import requirements_of
from webhook.rules.reservation.holds import nodes_closed_to

FIRST_TWO = f"{attribute('index')} < 2"
TEAMS = ("a", "b", "c")
NAMESPACES = (*TEAMS, OWNER, "unshared")
RACK, MODEL = "example.com/rack", "example.com/model"
SERVING = {"tier": "serving"}
MIN_RUNTIME = timedelta(minutes=12)
TURN = timedelta(minutes=5)


@dataclass(eq=False)
class Job:
    name: str
    namespace: str
    gpus: int
    pods: int
    turns: int
    """For how many it has yet to run."""
    by_claim: bool
    fields: dict
    one_per_node: bool = False
    keys: list = field(default_factory=list)


class AllKinds(Simulation):
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.quotas = {name: rng.choice([0, 4, 8]) for name in (*TEAMS, OWNER)}
        self.pool, self.borrowing_limit = rng.choice([4, 12, 24]), rng.choice([None, 6])
        self.totals = {"maxPerNamespace": rng.choice([12, 16, 40]), "maxTotal": rng.choice([20, 32, 60])}
        self.needs_rack = rng.random() < 0.5
        self.root = {
            "reclaim": rng.choice(["Never", "Evict", "Evict"]),
            "preempt": rng.choice(["Never", "LowerPriority", "LowerPriority"]),
            "minRuntime": rng.choice([None, f"{MIN_RUNTIME.seconds}s"]),
            "usageHalfLife": rng.choice([None, "2h"]),
            "protected": {"selector": {"matchLabels": SERVING}},
        }
        shares = [team(name, quota, borrowingLimit=self.borrowing_limit) for name, quota in self.quotas.items()]
        self.big_limit, self.big_is_quota = rng.choice([None, 6, 12]), rng.random() < 0.5
        """Of the cards of one model, as a total or as a quota that the root lends."""
        root, big = cohort(nominal=self.pool, **self.root), {"nodeSelector": {"matchLabels": {MODEL: "big"}}}
        if self.big_limit and self.big_is_quota:
            root["spec"]["quotas"].append({"name": "big", "nominal": self.big_limit, "devices": big})
        elif self.big_limit:
            shares.append(policy("DeviceLimit", "big", devices=big, maxTotal=self.big_limit))
        policies = [
            root,
            *shares,
            policy("DeviceLimit", "totals", maxPerPod=8, maxRuntime="48h", **self.totals),
            policy("CapacityCheck"),
            policy(
                "ClaimDefaults", requests={"deviceClassName": NVIDIA}, prefer=[subrequest("first", where=FIRST_TWO)]
            ),
            policy("Placement", groups="Auto", keepTogether=[{"key": RACK, "required": self.needs_rack}]),
            nightly(leadTime="30m", whenBlocked="Wait", release=rng.choice(["WhenBound", "AtEnd"])),
        ]
        self.labels = {f"n{n}": {RACK: f"r{n % 2}", MODEL: "big" if n < 3 else "small"} for n in range(7)}
        self.installed = {False: {f"n{n}": rng.choice([4, 8, 8]) for n in range(5)}, True: {"n5": 4, "n6": 4}}
        """By whether they are asked for by claim."""
        plugin = [node(name, count, labels=self.labels[name]) for name, count in self.installed[False].items()]
        by_claim = [node(name, labels=self.labels[name]) for name in self.installed[True]]
        slices = [resource_slice(name, gpus(count)) for name, count in self.installed[True].items()]
        super().__init__(policies, [*plugin, *by_claim, *slices, device_class()])
        self.jobs, self.job_of, self.refused = [], {}, []
        self.bound_at, self.evictions, self.preempted = {}, [], []

    def arrive(self):
        rng, name = self.rng, f"job-{next(self._serial)}"
        pods, by_claim = rng.choice([1, 1, 1, 2, 3]), rng.random() < 0.25
        fields = in_group(name, pods) if pods > 1 else {"labels": {}}
        fields["labels"] |= {"job": name} | (SERVING if rng.random() < 0.15 else {})
        fields["priority"] = rng.choice([0, 0, 10, 100])
        if rng.random() < 0.2:
            fields["nodeSelector"] = {MODEL: rng.choice(["big", "small"])}
        if one_per_node := pods > 1 and rng.random() < 0.4:
            term = {"labelSelector": {"matchLabels": {"job": name}}, "topologyKey": "kubernetes.io/hostname"}
            fields["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        elif pods == 1 and rng.random() < 0.15:
            fields["affinity"] = PREFERENCE
        size = rng.choice([1, 1, 2, 4] if by_claim else [1, 1, 2, 4, 8])
        self.submit_job(
            Job(name, rng.choice(NAMESPACES), size, pods, rng.randint(1, 6), by_claim, fields, one_per_node)
        )

    def submit_job(self, job):
        job.keys = []
        for _ in range(job.pods):
            name = f"{job.name}-{next(self._serial)}"
            if job.by_claim:
                wanted = admit(
                    claim(request(count=job.gpus), name=name, namespace=job.namespace), self.context, self.now
                )
                self.manifests[f"claim/{name}"] = wanted.obj
            asks = {"claims": [name]} if job.by_claim else {"gpus": job.gpus}
            manifest = pod(name=name, namespace=job.namespace, **asks, **job.fields)
            manifest["metadata"] |= {"uid": name, "creationTimestamp": self.now.isoformat()}
            checked = admit(manifest, self.context, self.now)
            if not checked.decision.allowed:
                print(*checked.decision.violations)
                self.refused.append(job)
                return self.remove(job)
            job.keys.append(key := f"{job.namespace}/{name}")
            self.manifests[key], self.job_of[key] = checked.obj, job
        self.jobs.append(job)
        return None

    def remove(self, job):
        for key in job.keys:
            self.delete(key)
            self.cluster.remove("ResourceClaim", key)
        self.jobs = [other for other in self.jobs if other is not job]

    def bind(self, key):
        stored, job = self.cluster.pods[key], self.job_of[key]
        peers = [self.node_of(peer) or self.nominated[peer] for peer in job.keys if job.one_per_node and peer != key]
        free = self._free_for(stored)
        closed = nodes_closed_to(stored, self.context, self.now) | self.cluster.nodes.named(peers)
        for name in (self.nominated.get(key, ""), *self.rng.sample(sorted(self.labels), len(self.labels))):
            among = self.cluster.nodes.named([name]) & ~closed
            if (found := fit(requirements_of(stored, self.cluster), self.cluster, availability=free, among=among)).node:
                for allocation in found.allocations.values():
                    devices = allocation.allocated_devices
                    names, asked = [each.device for each in devices], devices[0].request
                    self.cluster.apply(allocated(self.manifests[f"claim/{stored.name}"], name, *names, request=asked))
                self.manifests[key]["status"] = {"startTime": self.now.isoformat()}
                self.bound_at[key] = self.now
                self.edit(key, "spec", nodeName=name)
                return
        if victims := self._victims_for(stored, closed):
            for victim in {self.job_of[each.key] for each in victims}:
                self.preempted.append(victim)
                self.remove(victim)
                self.submit_job(victim)
            self.bind(key)

    def _free_for(self, stored):
        """The scheduler keeps a nominated pod's room from pods of no higher priority."""
        free = self.cluster.availability.fork()
        for key, other in self.cluster.unbound_device_pods.items():
            if other is not stored and self.nominated.get(key) and other.spec.priority >= stored.spec.priority:
                free.occupy(self.nominated[key], other.spec.requests)
        return free

    def _victims_for(self, preemptor, closed):
        """As the scheduler chooses: as few as will do on each node, and then the node with the least important."""
        choices, wanted = [], requirements_of(preemptor, self.cluster)
        for name in self.installed[False]:
            among, free, victims = self.cluster.nodes.named([name]) & ~closed, self._free_for(preemptor), []
            for other in sorted(self.cluster.pods_on.get(name, {}).values(), key=lambda each: each.spec.priority):
                if other.spec.priority < preemptor.spec.priority:
                    free.occupy(name, other.spec.requests, -1)
                    victims.append(other)
                    if fit(wanted, self.cluster, availability=free, among=among).node:
                        choices.append((other.spec.priority, self.rng.random(), victims))
                        break
        return min(choices, default=[None])[-1]

    def plan(self):
        return super().plan(avoid_races=True)

    def step(self, bind=True):
        """The scheduler sees the pods that it was told a node for first, as it keeps their room from others."""
        before, preempted = len(self.evicted), len(self.preempted)
        acted = super().step(bind=False)
        self.evictions += [(self.job_of[key], key, self.now) for key in self.evicted[before:]]
        pending = [key for job in self.jobs for key in job.keys if self.is_released(key) and not self.node_of(key)]
        for key in sorted(pending, key=lambda key: not self.nominated.get(key)):
            if key in self.manifests:
                self.bind(key)
        return acted or len(self.preempted) > preempted

    def replace_evicted(self):
        for job in [job for job in self.jobs if any(self.cluster.pods[key].deleting for key in job.keys)]:
            assert all(self.cluster.pods[key].deleting for key in job.keys), "a group was evicted in part"
            self.remove(job)
            self.submit_job(job)

    def let_a_turn_pass(self):
        self.record_usage(TURN)
        for job in [job for job in self.jobs if all(map(self.node_of, job.keys))]:
            job.turns -= 1
            if job.turns <= 0:
                self.remove(job)

    def is_released(self, key):
        return not self.cluster.pods[key].spec.gates

    def node_of(self, key):
        return self.cluster.pods[key].node

    def cards(self, jobs):
        return sum(job.gpus for job in jobs for key in job.keys if self.is_released(key))
