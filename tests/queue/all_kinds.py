"""A random cluster under every policy kind, whose leader has a lagging cache, writes that fail, and a short life."""

import copy
import random
from datetime import timedelta

from tests.queue.kubernetes import FAIL_ON_STOP, Kubernetes, Work
from tests.queue.simulation import PREFERENCE, Simulation, cohort, in_group, team
from tests.rules.reservation.nightly import OWNER, nightly
from tests.support.builders import (
    NVIDIA,
    attribute,
    container,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
    subrequest,
    template,
)
from tests.support.offline import context_of
from tests.support.scheduling import (
    apart,
    bound,
    ephemeral,
    mounts,
    on_nodes,
    persistent_volume,
    storage_class,
    term,
    volume_claim,
)
from webhook.adapters.marks import BUMPED, PAUSED, PRIORITY
from webhook.kube.transport import ApiError

FIRST_TWO = f"{attribute('index')} < 2"
TEAMS = ("a", "b", "c")
NAMESPACES = (*TEAMS, OWNER, "unshared")
RACK, MODEL = "example.com/rack", "example.com/model"
SERVING = {"tier": "serving"}
MIN_RUNTIME = timedelta(minutes=12)
TURN = timedelta(minutes=5)
BIG_TAINT = {"key": MODEL, "value": "big", "effect": "NoSchedule"}
ERRORS = (ApiError(403, "Forbidden", "denied"), ApiError(500, "InternalError", "etcd"), ApiError(0, "Timeout", "lost"))


class AllKinds(Simulation):
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.quotas = {name: rng.choice([0, 4, 8]) for name in (*TEAMS, OWNER)}
        self.pool, self.borrowing_limit = rng.choice([4, 12, 24]), rng.choice([None, 6])
        self.totals = {"maxPerNamespace": rng.choice([12, 16, 40]), "maxTotal": rng.choice([20, 32, 60])}
        self.needs_rack = rng.random() < 0.5
        self.big_limit, self.big_is_quota = rng.choice([None, 6, 12]), rng.random() < 0.5
        """Of the cards of one model, as a total or as a quota that the root lends."""
        self.labels = {f"n{n}": {RACK: f"r{n % 2}", MODEL: "big" if n < 3 else "small"} for n in range(7)}
        self.installed = {False: {f"n{n}": rng.choice([4, 8, 8]) for n in range(5)}, True: {"n5": 4, "n6": 4}}
        """By whether they are asked for by claim."""
        self.cpu_each, self.is_tainted = (
            rng.choice([None, 8, 24]),
            self.big_limit and self.big_is_quota and rng.random() < 0.5,
        )
        """The nominal CPU of each team, and whether the big model's nodes need its quota's toleration."""
        policies, objects = self._policies(), self._objects()
        self.policies = policies
        super().__init__(policies, objects)
        self.truth = context_of(policies, objects)
        self.api.truth, self.api.lags = self.truth.cluster, True
        self.kubernetes = Kubernetes(self.api, self.truth, rng)
        self.api.objects["Node"] = {each["metadata"]["name"]: each for each in objects if each["kind"] == "Node"}
        self.kubernetes.most_pods = {name: rng.choice([3, 4, 6]) for name in TEAMS if rng.random() < 0.4}
        self.kubernetes.pods_per_sync = rng.choice([1, 10**9])
        self.trouble = 0.0
        """How likely a write is to fail, and the leader to die."""
        self.stopped = []
        self.api.on_write = lambda *_: self._maybe_fail(ERRORS)
        self.api.after_write = lambda *_: self._maybe_fail(ERRORS[1:])

    def arrive(self):
        rng, name = self.rng, f"work-{next(self._serial)}"
        kind = rng.choice(["Job", "Job", "Job", "ReplicaSet", "Pod"])
        pods, by_claim = rng.choice([1, 1, 2, 3]), rng.random() < 0.25
        size = rng.choice([1, 1, 2, 4] if by_claim else [1, 1, 2, 4, 8])
        work = Work(
            kind, name, {}, size, pods, pods * (1 if kind == "Pod" else rng.choice([1, 1, 2])), rng.randint(1, 4)
        )
        fields = in_group(name, pods) if kind == "Pod" and pods > 1 else {"labels": {}}
        fields["labels"] |= {"work": name} | (SERVING if rng.random() < 0.15 else {})
        fields["priority"] = rng.choice([0, 0, 10, 100])
        if rng.random() < 0.2:
            fields["annotations"] = fields.get("annotations", {}) | {PRIORITY: str(rng.choice([-5, 50, 500]))}
        if rng.random() < 0.2:
            fields["nodeSelector"] = {MODEL: rng.choice(["big", "small"])}
        if rng.random() < 0.2:
            fields["volumes"] = mounts(rng.choice(["r0", "r0", "r1", "r1", "misspelled"]))
        elif rng.random() < 0.2:
            fields["volumes"] = [ephemeral()]
        if rng.random() < 0.3:
            fields["affinity"] = apart(term(work=name)) if pods > 1 else PREFERENCE
        asks = {"claims": [f"x{size}"]} if by_claim else {"gpus": size}
        own = container(limits={"cpu": rng.choice(["1", "1", "8"])}, **asks)
        work.template = pod(own, namespace=rng.choice(NAMESPACES), templates=asks.get("claims", ()), **fields)
        work.by_claim = by_claim
        if kind == "Job" and rng.random() < 0.3:
            work.spec["podFailurePolicy"] = FAIL_ON_STOP
        # Without a share, a lone pod waits at the scheduler as it would without the queue.
        if kind == "Job" and work.completions == pods and work.namespace != "unshared" and rng.random() < 0.4:
            work.spec["activeDeadlineSeconds"] = (2 * work.turns + 4) * TURN.seconds
        self.limit_time(work)
        self.kubernetes.submit(work)

    def limit_time(self, work):
        """Some may backfill. The limit is generous, since nothing here enforces it."""
        if work.kind != "ReplicaSet" and self.rng.random() < 0.6:
            work.template["spec"]["activeDeadlineSeconds"] = (2 * work.turns + 4) * TURN.seconds

    def administer(self):
        """Bumps a Job, or changes the stop policy of one team."""
        rng, jobs = self.rng, self.api.objects["Job"]
        if jobs and rng.random() < 0.5:
            job = jobs[rng.choice(sorted(jobs))]
            job["metadata"].setdefault("annotations", {})[BUMPED] = "true"
            self.api.put(job)
        else:
            self.set_stop_policy(rng.choice(["None", "None", "Hold", "HoldAndDrain"]))

    def edit_a_job(self):
        """Its author pauses it, lets it go on, or halves the GPUs of one that is suspended and has no pods."""
        rng, kubernetes = self.rng, self.kubernetes
        if not (works := [work for work in kubernetes.works if work.kind == "Job" and not work.is_over]):
            return
        work = rng.choice(works)
        job = copy.deepcopy(self.jobs[work.key])
        if job["spec"].get("suspend") and work.gpus > 1 and not (work.by_claim or kubernetes.pods_of(work)):
            work.gpus //= 2
            cpu = work.template["spec"]["containers"][0]["resources"]["limits"]["cpu"]
            for spec in (work.template["spec"], job["spec"]["template"]["spec"]):
                spec["containers"] = [container(limits={"cpu": cpu}, gpus=work.gpus)]
            job["metadata"]["generation"] += 1
        else:
            annotations = job["metadata"].setdefault("annotations", {})
            annotations[PAUSED] = "false" if annotations.get(PAUSED) == "true" else "true"
        self.api.put(job)

    def lose_or_mend_a_node(self):
        lost = self.kubernetes.lost_nodes
        self.kubernetes.set_ready(min(lost, default=self.rng.choice(sorted(self.labels))), bool(lost))

    def mend_everything(self):
        self.set_stop_policy("None")
        for name in list(self.kubernetes.lost_nodes):
            self.kubernetes.set_ready(name, True)
        for job in list(self.jobs.values()):
            if job["metadata"].get("annotations", {}).pop(PAUSED, None):
                self.api.put(job)

    def set_stop_policy(self, value):
        next(each for each in self.policies if each["metadata"]["name"] == "b")["spec"]["stopPolicy"] = value
        self.apply_policies(*self.policies)

    def add_neighbour(self):
        """It has no devices, and lasts for a turn."""
        own = pod(container(limits={"cpu": "20"}), namespace="neighbours", priority=self.rng.choice([-1, 50]))
        self.kubernetes.submit(Work("Pod", f"neighbour-{next(self._serial)}", own, 0, 1, 1, 1))

    def round(self):
        """The leader and each part of Kubernetes get on a little, in any order."""
        rng, kubernetes, is_calm = self.rng, self.kubernetes, not self.trouble
        parts = [
            kubernetes.run_controllers,
            lambda: kubernetes.run_scheduler(1 if is_calm else 0.7),
            lambda: kubernetes.run_kubelets(1 if is_calm else 0.5),
            self.lead,
        ]
        for part in rng.sample(parts, len(parts)):
            part()
        self.now += timedelta(seconds=1)

    def lead(self):
        self.api.catch_up(self.rng if self.trouble else None)
        is_in_burst = self.rng.random() < self.trouble if self.trouble else False
        ticks = self.rng.randint(0, 12) if self.trouble else None
        plan = self.cycle(ticks=ticks, may_end_early=True, may_borrow=not is_in_burst)
        self.stopped += [stop for preemption in plan.preemptions for stop in preemption.stops]
        if self.rng.random() < self.trouble:
            self.change_leader(in_good_order=False)

    def _maybe_fail(self, errors):
        if self.rng.random() < self.trouble / 2:
            raise self.rng.choice(errors)

    def _policies(self):
        rng = self.rng
        self.root = {
            "reclaim": rng.choice(["Never", "Evict", "Evict"]),
            "preempt": rng.choice(["Never", "LowerPriority", "LowerPriority"]),
            "minRuntime": rng.choice([None, f"{MIN_RUNTIME.seconds}s"]),
            "usageHalfLife": rng.choice([None, "2h"]),
            "protected": {"selector": {"matchLabels": SERVING}},
        }
        shares = [team(name, quota, borrowingLimit=self.borrowing_limit) for name, quota in self.quotas.items()]
        shares[TEAMS.index("c")]["spec"]["queueingStrategy"] = rng.choice(["BestEffortFIFO", "StrictFIFO"])
        for share in shares if self.cpu_each else ():
            share["spec"]["quotas"].append({"name": "cpu", "resource": "cpu", "nominal": self.cpu_each})
        root, big = cohort(nominal=self.pool, **self.root), {"nodeSelector": {"matchLabels": {MODEL: "big"}}}
        if self.big_limit and self.big_is_quota:
            root["spec"]["quotas"].append(
                {"name": "big", "nominal": self.big_limit, "devices": big, "tolerations": [BIG_TAINT]}
            )
        elif self.big_limit:
            shares.append(policy("DeviceLimit", "big", devices=big, maxTotal=self.big_limit))
        return [
            root,
            *shares,
            policy("DeviceLimit", "totals", maxPerPod=8, maxPerDevice={"cpu": 8}, maxRuntime="48h", **self.totals),
            policy("CapacityCheck"),
            policy(
                "ClaimDefaults", requests={"deviceClassName": NVIDIA}, prefer=[subrequest("first", where=FIRST_TWO)]
            ),
            policy("Placement", groups="Auto", keepTogether=[{"key": RACK, "required": self.needs_rack}]),
            nightly(leadTime="30m", release=rng.choice(["WhenBound", "AtEnd"])),
        ]

    def _objects(self):
        objects = [node(name, count, labels=self.labels[name]) for name, count in self.installed[False].items()]
        for each in objects[:3] if self.is_tainted else ():
            each["spec"]["taints"] = [BIG_TAINT]
        for name, count in self.installed[True].items():
            objects += node(name, labels=self.labels[name]), resource_slice(name, gpus(count))
        for namespace in NAMESPACES:
            objects += (template(request(count=size), name=f"x{size}", namespace=namespace) for size in (1, 2, 4))
            for rack in ("r0", "r1"):
                volume = persistent_volume(f"{namespace}-{rack}", on_nodes(RACK, rack), modes=["ReadWriteMany"])
                objects += bound(volume_claim(rack, namespace, modes=["ReadWriteMany"]), volume)
        return [*objects, device_class(), storage_class()]
