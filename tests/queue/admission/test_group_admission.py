"""Groups that could never start, at apply."""

import random

import pytest

from tests.queue.simulation import Simulation, cohort, in_group
from tests.support.builders import (
    I915,
    NAMESPACE,
    NVIDIA,
    claim,
    container,
    device_class,
    first_available,
    gpus,
    mig_card,
    node,
    pod,
    policy,
    request,
    resource_slice,
    subrequest,
    template,
    workload,
)
from tests.support.kueue import INSTALLED
from tests.support.offline import NOW, check, codes, context_of, review
from tests.support.workloads import (
    controlled_by,
    custom,
    job_set,
    kubeflow_job,
    leader_worker_set,
    ray_spec,
    replicated_job,
)
from webhook.admission.decide import validate
from webhook.admission.offline import admit
from webhook.admission.review import read_review
from webhook.model.budget import Budget, OutOfTime
from webhook.model.pods.pod import read_pod
from webhook.placement.checker import WhatIfChecker
from webhook.queue.admission.group_trial import GroupTrial
from webhook.workloads.sizing import Sizer

RACK, HOSTNAME = "example.com/rack", "kubernetes.io/hostname"
NODES = [node(f"n{at}", gpus=8, labels={RACK: f"r{at // 2}"}) for at in range(4)]
DRA = [device_class(), *(node(f"n{at}") for at in range(2)), *(resource_slice(f"n{at}", gpus(4)) for at in range(2))]
CHECK, AUTO = policy("CapacityCheck", "capacity"), policy("Placement", "auto", groups="Auto")
ONE_RACK = policy("Placement", "auto", groups="Auto", keepTogether=[{"key": RACK, "required": True}])


def member(*containers, group=None, **fields):
    """A pod template."""
    metadata = {"labels": {"app": "app"}}
    if group:
        metadata = in_group("run", group)
        metadata["labels"]["app"] = "app"
    return {"metadata": metadata, "spec": pod(*containers, **fields)["spec"]}


def job(pods, *containers, group=None, mode="Indexed", **fields):
    spec = {"template": member(*containers, group=group, **fields), "parallelism": pods, "completions": pods}
    return workload("Job", pod()) | {"spec": spec | {"completionMode": mode}}


def replicated(kind, replicas, group, **spec):
    return workload(kind, pod()) | {"spec": {"template": member(gpus=1, group=group), "replicas": replicas, **spec}}


def apart(key=HOSTNAME, **fields):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": "app"}}, **fields}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def pytorch(master, workers, worker):
    return kubeflow_job("PyTorchJob", {"Master": (1, master), "Worker": (workers, worker)})


def said(result):
    decision = getattr(result, "decision", result)
    return [f.code for f in decision.violations], [f.code for f in decision.notices]


def refused(*found):
    return list(found), []


def warned(*found):
    return [], list(found)


FINE = [], []
PORT = container(gpus=1, ports=[{"containerPort": 80, "hostPort": 80}])
CAPACITY = {
    "as many as there are nodes": (AUTO, job(4, gpus=8), FINE),
    "one more": (AUTO, job(5, gpus=8), refused("never-fits")),
    "enough GPUs in all, but not on any node": (AUTO, job(5, gpus=5), refused("never-fits")),
    "CPUs run out first": (AUTO, job(9, container(gpus=1, limits={"cpu": "16"})), refused("never-fits")),
    "labels need no Auto": (policy("Placement"), job(5, gpus=8, group=5), refused("never-fits")),
    "labels under a share": (cohort(nominal=99), job(5, gpus=8, group=5), refused("never-fits")),
    "without Auto a Job is no group": (policy("Placement"), job(5, gpus=8), FINE),
    "without a queue a label means nothing": (policy("DeviceLimit", maxPerPod=8), job(5, gpus=8, group=5), FINE),
    "a Job that is not Indexed": (AUTO, job(5, gpus=8, mode="NonIndexed"), FINE),
    "a size of 1 opts out": (AUTO, job(5, gpus=8, group=1), FINE),
    "only the first pods go together": (AUTO, job(50, gpus=8, group=4), FINE),
    "one to a node": (AUTO, job(4, gpus=1, affinity=apart()), FINE),
    "one to a node, and one more": (AUTO, job(5, gpus=1, affinity=apart()), refused("never-fits")),
    "one to a rack": (AUTO, job(3, gpus=1, affinity=apart(RACK)), refused("never-fits")),
    "anti-affinity by labels that pods get later": (
        AUTO,
        job(5, gpus=1, affinity=apart(matchLabelKeys=["index"])),
        warned("capacity-unknown"),
    ),
    "a host port": (AUTO, job(5, PORT), refused("never-fits")),
    "a rack": (ONE_RACK, job(2, gpus=8), FINE),
    "more than a rack": (ONE_RACK, job(3, gpus=8), refused("never-fits")),
    "a rack if possible": (policy("Placement", groups="Auto", keepTogether=[{"key": RACK}]), job(3, gpus=8), FINE),
    "a node selector": (AUTO, job(3, gpus=8, nodeSelector={RACK: "r0"}), refused("never-fits")),
    "a pod that fits nowhere is said once": (AUTO, job(5, gpus=9), refused("never-fits")),
    "a master like its workers": (AUTO, pytorch(member(gpus=8), 4, member(gpus=8)), refused("never-fits")),
    "a master with less CPU": (
        AUTO,
        pytorch(member(gpus=8), 4, member(container(gpus=8, limits={"cpu": "4"}))),
        refused("never-fits"),
    ),
    "workers that are too many by themselves": (
        AUTO,
        pytorch(member(gpus=1), 5, member(gpus=8)),
        refused("never-fits"),
    ),
    "a master without GPUs is no member": (AUTO, pytorch(member(), 4, member(gpus=8)), FINE),
    "unlike pods, which another order might place": (
        AUTO,
        job_set(replicated_job("a", member(gpus=5), pods=4), replicated_job("b", member(gpus=4), pods=1)),
        warned("capacity-unknown"),
    ),
    "each replica of a LeaderWorkerSet is a group": (AUTO, leader_worker_set(4, member(gpus=8), replicas=9), FINE),
    "a replica that is too large": (AUTO, leader_worker_set(5, member(gpus=8)), refused("never-fits")),
    "a Placement that only warns": (
        policy("Placement", groups="Auto", mode="Warn"),
        job(5, gpus=8),
        warned("never-fits"),
    ),
}


@pytest.mark.parametrize(("queue", "manifest", "expected"), CAPACITY.values(), ids=list(CAPACITY))
def test_capacity(queue, manifest, expected):
    assert said(check([queue, CHECK], manifest, cluster=NODES)) == expected


@pytest.mark.parametrize(
    ("queue", "manifest", "reason"),
    [
        (AUTO, job(64, gpus=8), "there is room for only 4 of its 64 pods"),
        (AUTO, job(5, PORT), "there is room for only 4 of its 5 pods, which host ports or anti-affinity keep apart"),
        (ONE_RACK, job(3, gpus=8), f"no one value of {RACK} has room for its 3 pods"),
    ],
)
def test_the_refusal_has_both_numbers(queue, manifest, reason):
    assert check([queue, CHECK], manifest, cluster=NODES).decision.message == (
        'CapacityCheck "capacity": [never-fits] group "app" can never be scheduled: '
        f"even on an empty cluster, {reason} (if its pods can run one by one, annotate the pod template with "
        'gpuwarden.dev/group-size: "1"; otherwise use fewer or smaller pods)'
    )


SPARE = {"node": node("spare", gpus=8)}
CHECKS = {
    "no CapacityCheck": ([], warned("never-fits")),
    "whenNever: Warn": ([policy("CapacityCheck", whenNever="Warn")], warned("never-fits")),
    "whenNever: Allow": ([policy("CapacityCheck", whenNever="Allow")], FINE),
    "an autoscaler": ([policy("CapacityCheck", scaledToZero=[SPARE])], warned("needs-scale-up")),
    "a share that counts on one": ([CHECK, cohort(nominal=99, whenNoRoom="Release")], warned("needs-scale-up")),
    "that share alone": ([cohort(nominal=99, whenNoRoom="Release")], FINE),
    "an autoscaler of smaller nodes": (
        [policy("CapacityCheck", scaledToZero=[{"node": node("spare", gpus=4)}])],
        refused("never-fits"),
    ),
}


@pytest.mark.parametrize(("checks", "expected"), CHECKS.values(), ids=list(CHECKS))
@pytest.mark.parametrize("queue", [AUTO, ONE_RACK], ids=["anywhere", "one rack"])
def test_only_a_capacity_check_refuses_for_room(queue, checks, expected):
    assert said(check([queue, *checks], job(5, gpus=8), cluster=NODES)) == expected


def test_running_pods_and_passing_faults_take_no_room():
    cluster = [
        node("n0", gpus=8),
        node("n1", gpus=8, unschedulable=True),
        node("n2", gpus=8, ready=False, taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]),
        pod(PORT, name="running", nodeName="n0"),
    ]
    assert said(check([AUTO, CHECK], job(3, PORT), cluster=cluster)) == warned("busy")


@pytest.mark.parametrize("queue", [AUTO, ONE_RACK], ids=["anywhere", "one rack"])
def test_a_device_plugin_that_is_down_only_warns(queue):
    down = node("down", labels={RACK: "r0"})
    down["status"]["allocatable"][I915] = "0"
    assert said(check([queue, CHECK], job(3, gpus=8), cluster=[*NODES[:2], down])) == warned("capacity-unknown")


def test_a_driver_that_restarts_only_warns():
    context = context_of([AUTO, CHECK], [*DRA, template(request(count=4))])
    context.cluster.remove("ResourceSlice", f"n1-{NVIDIA}")
    assert said(admit(job(2, templates=["template"]), context, NOW)) == warned("capacity-unknown")


def test_a_trial_gives_the_allocators_doubt():
    context = context_of([AUTO], [*DRA, template(request(where="device.driver =="))])
    stored = read_pod(pod(templates=["template"]))
    part = Sizer(context, NOW).size(stored, context.match_input_of(stored), Budget.unlimited(), True)
    checker = WhatIfChecker(context, NOW, Budget.unlimited())
    trial = GroupTrial(checker, context.cluster.availability)
    assert not trial.run([part.times(2)])
    assert trial.doubt == checker.fit(part, context.cluster.availability).reasons(False)[0]


def test_a_stale_cache_only_warns():
    context = context_of([AUTO, CHECK], NODES)
    context.cache_age = lambda: 600
    assert said(admit(job(5, gpus=8), context, NOW)) == warned("capacity-unknown")


def test_tolerations_that_pods_get_later_count():
    tainted = node("tainted", gpus=8, taints=[{"key": I915, "effect": "NoSchedule"}])
    assert said(check([AUTO, CHECK], job(5, gpus=8), cluster=[*NODES, tainted])) == FINE


CLAIMS = {
    "as many as there are devices": (template(request(count=2)), 4, FINE),
    "one more": (template(request(count=2)), 5, refused("never-fits")),
    "the larger of two requests is too much": (
        template(request("a", count=3), request("b")),
        3,
        refused("never-fits"),
    ),
    "only both requests are": (template(request("a"), request("b")), 5, warned("capacity-unknown")),
    "alternatives": (
        template(first_available(subrequest("a", count=4), subrequest("b"))),
        3,
        warned("capacity-unknown"),
    ),
}


@pytest.mark.parametrize(("asked", "pods", "expected"), CLAIMS.values(), ids=list(CLAIMS))
def test_claims(asked, pods, expected):
    assert said(check([AUTO, CHECK], asked, job(pods, templates=["template"]), cluster=DRA)) == expected


def test_partitions_of_a_card_only_warn():
    partitions, counters = mig_card("card")
    cluster = [device_class(), node("n0"), resource_slice("n0", partitions[::-1], counters=counters), template()]
    assert said(check([AUTO, CHECK], job(7, templates=["template"]), cluster=cluster)) == warned("capacity-unknown")


def test_a_shared_claim_counts_once():
    policies = [AUTO, CHECK, cohort(nominal=4), policy("DeviceLimit", maxTotal=4)]
    assert said(check(policies, claim(request(count=4)), job(8, claims=["claim"]), cluster=DRA)) == FINE


def reservation(pods):
    spec = {"schedule": "0 3 * * *", "duration": "1h", "pods": pods, "perPod": {"devices": 8}}
    return policy("Reservation", "nightly", **spec, **{"for": {"namespaces": [NAMESPACE]}})


COSTS = {
    "the whole share": ([cohort(nominal=24)], FINE),
    "over the share": ([cohort(nominal=23)], refused("share-too-small")),
    "with what it can borrow": ([cohort(nominal=16), cohort("team", 8, parent="root")], FINE),
    "protected pods cannot borrow": (
        [cohort(nominal=16), cohort("team", 8, parent="root", protected={"namespaces": [NAMESPACE]})],
        refused("share-too-small"),
    ),
    "a Reservation for the rest": ([cohort(nominal=8), reservation(2)], warned("share-too-small")),
    "a Reservation for too few": ([cohort(nominal=8), reservation(1)], refused("share-too-small")),
    "the whole total": ([policy("DeviceLimit", maxTotal=24, maxPerNamespace=24)], FINE),
    "over a namespace's total": ([policy("DeviceLimit", maxPerNamespace=23)], refused("namespace-total")),
    "over the cluster's total": ([policy("DeviceLimit", maxTotal=23)], refused("cluster-total")),
    "another namespace's total": ([policy("DeviceLimit", maxTotal=8, match={"namespaces": ["b"]})], FINE),
    "a pod that is too large is said once": ([cohort(nominal=7)], refused("share-too-small")),
}


@pytest.mark.parametrize(("policies", "expected"), COSTS.values(), ids=list(COSTS))
@pytest.mark.parametrize("group", [None, 3], ids=["auto", "labelled"])
def test_shares_and_totals(policies, expected, group):
    result = check([AUTO, *policies], job(3, gpus=8, group=group), cluster=NODES)
    assert said(result) == expected
    assert "exceeded quota" not in result.decision.message


def test_each_template_counts_at_its_own_size():
    manifest = pytorch(member(gpus=8, group=5), 4, member(gpus=1, group=5))
    assert said(check([cohort(nominal=12)], manifest)) == FINE
    assert 'the 5 pods of group "run" ask for 12 gpu, and' in check([cohort(nominal=11)], manifest).decision.message


def test_kueues_workloads_are_no_groups():
    manifest = job(5, gpus=8)
    manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "queue"}
    assert said(check([AUTO, CHECK], manifest, cluster=[*NODES, INSTALLED])) == FINE


INCOMPLETE = {
    "an ordered StatefulSet": (replicated("StatefulSet", 3, 3), "podManagementPolicy: Parallel"),
    "a parallel one": (replicated("StatefulSet", 3, 3, podManagementPolicy="Parallel"), None),
    "too few replicas": (replicated("Deployment", 2, 3), "starts only with 3 pods, and this Deployment runs only 2"),
    "too little parallelism": (job(2, gpus=1, group=3), "this Job runs only 2 at once"),
    "scaled to zero": (replicated("Deployment", 0, 3), None),
    "a kind that states no number": (replicated("DaemonSet", None, 3), None),
}


@pytest.mark.parametrize(("manifest", "warning"), INCOMPLETE.values(), ids=list(INCOMPLETE))
def test_a_workload_that_cannot_make_its_group_whole_is_told_why(manifest, warning):
    result = check([cohort(nominal=8)], manifest)
    assert said(result) == (warned("group-incomplete") if warning else FINE)
    assert all(warning in text for text in result.decision.warnings)


def lone(name, gpus, size):
    return pod(name=name, gpus=gpus, **in_group("run", size))


def in_turn(policies, *manifests, cluster=NODES):
    context = context_of(policies, cluster)
    return [said(admit(manifest, context, NOW)) for manifest in manifests]


def test_a_pod_is_refused_if_its_peers_could_not_have_a_card_each():
    assert "at least 71 gpu" in check([cohort(nominal=70)], lone("a", 8, 64)).decision.message
    assert said(check([cohort(nominal=71)], lone("a", 8, 64))) == warned("share-too-small")
    weighted = cohort(quotas=[{"name": "gpu", "nominal": 70, "devices": {"weights": {"nvidia.com/mig-1g.5gb": 0.1}}}])
    assert said(check([weighted], lone("a", 8, 64))) == warned("share-too-small")


@pytest.mark.parametrize(
    ("limit", "code", "warning"),
    [(CHECK, "never-fits", "capacity-unknown"), (policy("DeviceLimit", maxTotal=32), "cluster-total", "cluster-total")],
)
def test_lone_pods_are_warned_until_their_group_is_known_to_be_too_large(limit, code, warning):
    results = in_turn([AUTO, limit], *(lone(name, 8, 6) for name in "abcde"))
    assert [refusals for refusals, _ in results] == [[], [], [], [], [code]]
    assert all(warning in warnings for _, warnings in results[:4])
    assert in_turn([AUTO, limit], lone("leader", 8, 5), *(lone(name, 1, 5) for name in "abcd"))[1:] == [FINE] * 4


SERVING = {"tier": "serving"}
PROTECTING = [cohort(nominal=24), cohort("team", 8, parent="root", protected={"selector": {"matchLabels": SERVING}})]


def serving(manifest):
    manifest["metadata"]["labels"] |= SERVING
    return manifest


def test_protected_lone_pods_are_refused_once_they_pass_their_share_s_own_quota():
    results = in_turn(PROTECTING, *(serving(lone(name, 4, 3)) for name in "abc"))
    assert results == [warned("share-too-small")] * 2 + [refused("share-too-small")]
    first, second, third = (lone(name, 4, 3) for name in "abc")
    assert in_turn(PROTECTING, first, serving(second), serving(third)) == [FINE] * 3


@pytest.mark.parametrize(("workers", "expected"), [(2, FINE), (3, refused("share-too-small"))])
def test_only_the_protected_pods_of_a_group_must_fit_the_share_s_own_quota(workers, expected):
    manifest = pytorch(member(gpus=8, group=workers + 1), workers, serving(member(gpus=4, group=workers + 1)))
    assert said(check(PROTECTING, manifest)) == expected


def test_a_pod_that_joins_a_running_group_passes():
    running = lone("running", 8, 64)
    running["spec"]["nodeName"] = "n0"
    assert in_turn([cohort(nominal=16), CHECK], lone("b", 8, 64), cluster=[*NODES, running]) == [FINE]


def test_the_pods_of_a_workload_are_not_judged_again():
    owned = controlled_by(lone("a", 8, 64), job(64), in_group("run", 64)["labels"])
    assert in_turn([cohort(nominal=8), CHECK], owned) == [FINE]


def updated(old, new):
    return said(validate(read_review(review(new, "UPDATE", old)), context_of([AUTO, CHECK], NODES), NOW))


def test_scaling_and_unrelated_updates_pass():
    assert updated(job(2, gpus=8), job(64, gpus=8)) == FINE
    assert updated(job(64, gpus=8), job(64, gpus=8, priority=5)) == FINE


def test_an_update_of_one_template_is_judged_with_the_others():
    before, after = (pytorch(member(gpus=count), 4, member(gpus=7)) for count in (1, 7))
    assert updated(before, after) == refused("never-fits")


def test_a_group_is_tried_once_until_the_hardware_changes(monkeypatch):
    trials, run = [], GroupTrial.run
    monkeypatch.setattr(GroupTrial, "run", lambda trial, parts: trials.append(parts) or run(trial, parts))
    context = context_of([AUTO, CHECK], NODES)
    assert all(said(admit(lone(f"pod-{at}", 1, 32), context, NOW)) == FINE for at in range(32))
    assert len(trials) == 1
    context.cluster.remove("Node", "n0")
    assert codes(admit(job(32, gpus=1), context, NOW)) == ["never-fits"]


def test_a_group_that_is_too_large_to_try_only_warns():
    assert said(check([AUTO, CHECK], job(2**31 - 1, gpus=1), cluster=NODES)) == refused("never-fits")
    large = [node(f"n{at}", gpus=100) for at in range(99)]
    assert said(check([AUTO, CHECK], job(10_000, gpus=1), cluster=large)) == warned("capacity-unknown")


def test_a_trial_that_the_deadline_ends_is_not_remembered():
    context, asked, pauses = context_of([AUTO, CHECK], NODES), read_review(review(job(33, gpus=1))), iter(range(10))

    def pause():
        if next(pauses, None) is None:
            raise OutOfTime

    assert said(validate(asked, context, NOW, pause)) == warned("capacity-unknown")
    assert said(validate(asked, context, NOW)) == refused("never-fits")


def can_be_packed(pods, free):
    if not pods:
        return True
    others = ([*free[:at], room - pods[0], *free[at + 1 :]] for at, room in enumerate(free) if room >= pods[0])
    return any(can_be_packed(pods[1:], rest) for rest in {tuple(sorted(rest)) for rest in others})


@pytest.mark.parametrize("seed", range(60))
def test_what_is_refused_cannot_be_packed_and_what_passes_silently_is_released(seed):
    chance = random.Random(seed)
    sizes = [8, *(chance.choice((2, 4, 6, 8)) for _ in range(chance.randint(0, 2)))]
    sets = [(chance.randint(1, 5), chance.randint(2, 4)) for _ in range(chance.randint(1, 2))]
    nodes, pods = [node(f"n{at}", gpus=size) for at, size in enumerate(sizes)], [g for g, n in sets for _ in range(n)]
    manifest = job_set(*(replicated_job(f"j{at}", member(gpus=g), pods=n) for at, (g, n) in enumerate(sets)))
    refusals, warnings = said(check([AUTO, CHECK], manifest, cluster=nodes))
    simulation = Simulation([AUTO], nodes)
    for size in pods:
        simulation.submit("a", size, **in_group("run", len(pods)))
    assert simulation.step() == (not refusals and not warnings)
    assert not (refusals and can_be_packed(pods, sizes))
    assert len(sets) > 1 or not warnings


@pytest.mark.parametrize("limit", [cohort(nominal=8), policy("DeviceLimit", maxTotal=8), CHECK])
def test_a_refused_sweep_is_told_how_to_opt_out(limit):
    sweep = job(50, gpus=1)
    assert 'gpuwarden.dev/group-size: "1"' in check([AUTO, limit], sweep, cluster=NODES).decision.message
    sweep["spec"]["template"]["metadata"]["annotations"] = {"gpuwarden.dev/group-size": "1"}
    assert said(check([AUTO, limit], sweep, cluster=NODES)) == FINE


def test_a_kind_that_cannot_run_in_part_is_not():
    result = check([AUTO, cohort(nominal=8)], pytorch(member(gpus=1), 9, member(gpus=1)), cluster=NODES)
    assert codes(result) == ["share-too-small"]
    assert "group-size" not in result.decision.message


WHOLE_NODE = member(gpus=8)
RAY_WORKERS = {"groupName": "gpu", "replicas": 4, "minReplicas": 1, "template": WHOLE_NODE}
RUN_WHOLE = {
    "RayJob": custom("RayJob", {"rayClusterSpec": ray_spec(member(), RAY_WORKERS), "shutdownAfterJobFinishes": True}),
    "Volcano": custom("VolcanoJob", {"minAvailable": 4, "tasks": [{"replicas": 4, "template": WHOLE_NODE}]}),
    "JAXJob": kubeflow_job("JAXJob", {"Worker": (4, WHOLE_NODE)}),
    "XGBoostJob": kubeflow_job("XGBoostJob", {"Master": (1, WHOLE_NODE), "Worker": (3, WHOLE_NODE)}),
}


@pytest.mark.parametrize("manifest", RUN_WHOLE.values(), ids=list(RUN_WHOLE))
def test_a_share_alone_refuses_a_kind_that_needs_all_its_pods(manifest):
    result = check([cohort(nominal=16)], manifest, cluster=NODES)
    assert codes(result) == ["share-too-small"]
    assert 'the 4 pods of group "app" ask for 32 gpu' in result.decision.message
