"""Preemption costs a job only time, and nothing keeps a team from its own quota."""

import pytest

from tests.e2e.reservations import condition, in_seconds, reservation, sleep_until, status_of
from tests.support.helm import render
from tests.support.kubelet import behaviour
from tests.support.live_cluster import (
    AUTO_GROUPS,
    OUTSIDE,
    TENANT,
    A,
    B,
    gang,
    group,
    job,
    on_both_routes,
    root,
    share,
)
from tests.support.offline import gpuwarden
from tests.support.pretend_kubelets import TERMINATED
from tests.support.workloads import controlled_by, custom, definition, ray_spec
from webhook.queue.state import ENDS_TOGETHER

SOONER_THAN_BACKOFF = 9
"""After a failure, a Job makes no pod for 10 seconds."""
URGENT = {"priorityClassName": "urgent"}
FRAGILE = {
    "backoffLimit": 0,
    "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [TERMINATED]}}]},
}


@pytest.fixture(scope="module")
def furnished_plane(furnished_plane):
    furnished_plane.create(definition("RayCluster"))
    return furnished_plane


def lend(cluster, own, lent, **spec):
    """Team A has `own` GPUs, and may borrow team B's until B wants them."""
    cluster.enforce(root(reclaim="Evict", **spec), share(A, own), share(B, lent), AUTO_GROUPS)


def hold(**spec):
    return reservation(name="hold", **{"nodeSelector": None, "for": {"namespaces": [OUTSIDE]}, **spec})


@on_both_routes
def test_reclaim_takes_only_the_borrowed_pods_of_a_sweep_and_uses_no_retry(cluster):
    cluster.add_nodes("n1 n2 n3", 4)
    lend(cluster, 8, 4)
    sweep = cluster.start(job(cluster.pod("sweep"), 12, completions=100, backoffLimit=0), 12)
    before = cluster.uids(sweep)
    owner = cluster.start(job(cluster.pod("owner", namespace=B), 4), 4)
    cluster.wait(lambda: cluster.states(sweep) == {"running": 8, "gated": 4}, SOONER_THAN_BACKOFF)
    assert cluster.uids(sweep) < before
    cluster.finish(owner)
    cluster.wait_until_running(sweep, 12)
    assert cluster.failures(sweep) == []


@on_both_routes
def test_a_reclaimed_group_keeps_its_finished_indexes_and_its_place_in_line(cluster):
    cluster.add_nodes("n1 n2", 4)
    lend(cluster, 0, 8)
    ignoring = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    train = cluster.start(gang(cluster.pod("train", 2), 4, podFailurePolicy=ignoring), 4)
    later = cluster.queue(gang(cluster.pod("younger", 2), 4))
    cluster.finish(train, 1)
    cluster.wait(lambda: cluster.get(train)["status"]["completedIndexes"] == "0")

    owner = cluster.start(gang(cluster.pod("owner", 4, B), 2), 2)
    assert (cluster.get(train)["spec"]["suspend"], cluster.states(train)) == (True, {"succeeded": 1})
    assert any('share "team-b" gets its part' in text for text in cluster.events(train, "Reclaimed"))
    cluster.finish(owner)
    cluster.wait_until_running(train, 3, SOONER_THAN_BACKOFF)
    assert [pod["spec"]["hostname"] for pod in cluster.running(train)] == ["train-1", "train-2", "train-3"]
    assert cluster.is_suspended(later)
    cluster.finish(train)
    cluster.wait(lambda: cluster.get(train)["status"]["completionTime"])
    assert cluster.failures(train) == []


def by_reclaim(cluster):
    return [cluster.start(cluster.pod("owner", 8, B))]


def by_priority(cluster):
    return [cluster.start(cluster.pod("urgent", 8, **URGENT))]


def by_reservation(cluster):
    cluster.enforce(window := hold(start=in_seconds(1), perPod={"devices": 8}, atStart="Evict"))
    cluster.wait(lambda: status_of(cluster.plane, "hold")["phase"] == "Open")
    return [cluster.start(cluster.pod("owner", 8, OUTSIDE)), window]


@pytest.mark.parametrize(
    ("stop", "route"),
    [(by_reclaim, "plugin"), (by_reclaim, "dra"), (by_priority, "plugin"), (by_reservation, "plugin")],
)
def test_jobs_that_any_failure_would_end_survive(cluster, stop):
    cluster.add_nodes("n1", 8)
    lend(cluster, 0, 8, preempt="LowerPriority")
    kinds = {"group": (gang, FRAGILE), "sweep": (job, FRAGILE)}
    kinds |= {f"plain-{name}": (kind, {"backoffLimit": 0}) for name, (kind, _) in kinds.items()}
    jobs = [cluster.create(kind(cluster.pod(name), 2, **spec)) for name, (kind, spec) in kinds.items()]
    cluster.wait(lambda: cluster.states(*jobs) == {"running": 8})
    in_the_way = stop(cluster)
    assert cluster.running(*jobs) == []
    for each in in_the_way:
        cluster.delete(each)
    cluster.wait(lambda: cluster.states(*jobs) == {"running": 8}, SOONER_THAN_BACKOFF)
    for each in jobs:
        cluster.finish(each)
    cluster.wait(lambda: all(cluster.get(each)["status"]["completionTime"] for each in jobs))
    assert [cluster.failures(each) for each in jobs] == [[]] * 4


def test_a_deadline_does_not_run_while_a_job_is_preempted(cluster):
    cluster.add_nodes("n1", 8)
    lend(cluster, 0, 8)
    seconds = ENDS_TOGETHER.seconds + 10  # The queue waits for a Job that is about to end, and does not preempt it.
    deadline = {"activeDeadlineSeconds": seconds}
    jobs = [gang(cluster.pod("group", 2), 2, **deadline), job(cluster.pod("lone", 4), **deadline)]
    jobs = list(map(cluster.create, jobs))
    cluster.wait(lambda: cluster.states(*jobs) == {"running": 3})
    past_deadline = in_seconds(seconds + 1)
    (owner,) = by_reclaim(cluster)
    sleep_until(past_deadline)
    cluster.finish(owner)
    cluster.wait(lambda: cluster.states(*jobs) == {"running": 3})
    assert [cluster.failures(each) for each in jobs] == [[], []]


@on_both_routes
def test_only_a_worker_above_the_minimum_goes_from_an_elastic_job(cluster):
    cluster.add_nodes("n1", 4)
    lend(cluster, 2, 2)
    workers = {"groupName": "gpu", "replicas": 4, "minReplicas": 2, "template": {"spec": cluster.pod("any")["spec"]}}
    spec = ray_spec({"spec": cluster.pod("head", 0)["spec"]}, workers) | {"enableInTreeAutoscaling": True}
    ray = cluster.create(custom("RayCluster", spec, "ray"))
    cluster.wait(lambda: not cluster.get(ray)["spec"]["suspend"])
    labels = {"app": "ray", "ray.io/cluster": "ray", "ray.io/node-type": "worker", "ray.io/group": "gpu"}
    for index in range(4):  # As its operator would.
        cluster.create(controlled_by(cluster.pod(f"worker-{index}"), ray, labels))
    cluster.wait_until_running(ray, 4)
    cluster.start(cluster.pod("owner", namespace=B))
    cluster.let_the_queue_decide()
    assert (cluster.states(ray), cluster.get(ray)["spec"]["suspend"]) == ({"running": 3}, False)


@on_both_routes
def test_a_team_reclaims_on_the_other_nodes_while_one_is_held(cluster):
    cluster.add_nodes("n1 n2", 8)
    cluster.add_nodes("held", 8, pool="training")
    lend(cluster, 8, 8)
    cluster.enforce(hold(nodeSelector={"matchLabels": {"pool": "training"}}, perPod={"devices": 8}))
    cluster.wait(lambda: status_of(cluster.plane, "hold")["nodes"] == ["held"])
    borrower = cluster.start(job(cluster.pod("borrower", 8), 2), 2)
    own = cluster.start(cluster.pod("bare", 4, B)), cluster.start(job(cluster.pod("train", 4, B)))
    assert {*cluster.nodes_of(borrower, *own)} == {"n1", "n2"}


@on_both_routes
def test_a_job_waits_out_maintenance_and_is_not_refused(cluster):
    cluster.add_nodes("n1", 8)
    maintenance = hold(nodes="All", perPod=None, **{"for": None})
    cluster.enforce(share(A, 8, parent=None), maintenance)
    cluster.wait(lambda: status_of(cluster.plane, "hold")["nodes"] == ["n1"])
    train, bare = cluster.create(job(cluster.pod("train"), 2)), cluster.queue(cluster.pod("bare"), "Reservation")
    cluster.wait_until_told(train, "Reservation")
    assert cluster.is_suspended(train)
    cluster.delete(maintenance)
    cluster.wait(lambda: cluster.states(train, bare) == {"running": 3})
    assert cluster.events(train, "FailedCreate") == []


def with_a_budget(cluster):
    budget = {"minAvailable": 8, "selector": {"matchLabels": {"tenant": "a"}}}
    budget = cluster.create(
        {"kind": "PodDisruptionBudget", "metadata": {"name": "all", "namespace": A}, "spec": budget}
    )
    cluster.wait(lambda: cluster.get(budget)["status"]["currentHealthy"] == 4)


def with_a_later_group_label(cluster):
    labels = [f"{key}={value}" for key, value in group("all", 4).items()]
    cluster.plane.kubectl(TENANT, "label", "pods", "--all", "--namespace", A, *labels)


@on_both_routes
@pytest.mark.parametrize(("shield", "left"), [(with_a_budget, 2), (with_a_later_group_label, 0)])
def test_a_borrower_cannot_shield_itself(cluster, shield, left):
    """Pods that it has declared a group go together, without the protected one."""
    cluster.add_nodes("n1", 4)
    lend(cluster, 1, 3, protected={"selector": {"matchLabels": {"tier": "serving"}}})
    serving = cluster.start(cluster.pod("serving", labels={"tenant": "a", "tier": "serving"}))
    others = [cluster.create(cluster.pod(f"other-{index}", labels={"tenant": "a"})) for index in range(3)]
    cluster.wait(lambda: cluster.states(*others) == {"running": 3})
    shield(cluster)
    cluster.start(cluster.pod("owner", namespace=B))
    assert (cluster.states(serving), len(cluster.running(*others))) == ({"running": 1}, left)


@on_both_routes
def test_a_long_grace_period_is_cut_short(cluster):
    def slow(name):
        return cluster.pod(name, env=behaviour(stop_after=86400), terminationGracePeriodSeconds=86400)

    cluster.add_nodes("n1", 8)
    lend(cluster, 0, 8, maxGracePeriod="2s")
    stubborn = [cluster.create(each) for each in (slow("bare"), job(slow("sweep")), gang(slow("group"), 2))]
    cluster.wait(lambda: cluster.states(*stubborn) == {"running": 4})
    by_reclaim(cluster)
    assert cluster.running(*stubborn) == []
    assert [cluster.failures(each) for each in stubborn[1:]] == [[], []]


@pytest.mark.parametrize(("obstacles", "route"), [("cpu", "plugin"), ("cpu gpu", "plugin"), ("cpu gpu", "dra")])
def test_one_search_frees_borrowed_gpus_and_the_cpus_of_a_pod_of_lower_priority(cluster, obstacles):
    def sized(name, gpus, cpu, namespace, **fields):
        return cluster.pod(name, gpus, namespace, limits={"cpu": cpu}, **fields)

    cluster.add_nodes("n1", 8)
    lend(cluster, 0, 8)
    bystander = cluster.start(sized("bystander", 0, "2", OUTSIDE))
    sizes = {"cpu": (0, "20"), "gpu": (8, "1")}
    victims = [cluster.start(sized(name, *sizes[name], A, priorityClassName="low")) for name in obstacles.split()]
    cluster.start(sized("owner", 8, "20", B))
    assert (cluster.states(*victims), cluster.states(bystander)) == ({}, {"running": 1})


@on_both_routes
def test_small_urgent_pods_preempt_on_one_node_so_that_a_large_one_can_have_the_other(cluster):
    cluster.add_nodes("n1 n2", 4)
    cluster.enforce(share(A, 8, parent=None, preempt="LowerPriority"), AUTO_GROUPS)
    low = [cluster.create(cluster.pod(f"low-{index}", on=f"n{1 + index % 2}")) for index in range(8)]
    cluster.wait(lambda: cluster.states(*low) == {"running": 8})
    for index, pod in enumerate(low):  # As on a busy cluster, the nodes' pods have started in turns.
        cluster.patch(pod, {"status": {"startTime": in_seconds(60 * index - 3600).isoformat()}}, subresource="status")
    small = [cluster.start(cluster.pod(f"small-{index}", **URGENT)) for index in range(2)]
    assert len(set(cluster.nodes_of(*small))) == 1
    cluster.start(cluster.pod("large", 4, **URGENT))
    assert cluster.states(*small, *low) == {"running": 4}


@pytest.fixture
def without_eviction(cluster):
    def install(eviction):
        cluster.warden.stop()
        for obj in render("--show-only", "templates/rbac.yaml", eviction=eviction):
            cluster.plane.apply(obj)
        cluster.warden.start()

    install(False)
    yield
    install(True)


@pytest.mark.usefixtures("without_eviction")
def test_a_policy_that_may_not_evict_says_so_from_the_start(cluster):
    plane = cluster.plane
    cluster.add_nodes("n1", 8)
    for evicting in (root(reclaim="Evict"), hold(atStart="Evict", leadTime="1s")):
        assert "eviction-forbidden" in plane.kubectl("apply", "-f", "-", input=evicting).stderr
    lend(cluster, 4, 4)
    conditions = {each["type"]: each["status"] for each in cluster.get(root())["status"]["conditions"]}
    assert conditions["CanEvict"] == "False"
    cluster.wait(lambda: condition(plane, "hold", "CanEvict")["status"] == "False")

    borrower = cluster.start(gang(cluster.pod("borrower", 4), 2), 2)
    cluster.queue(cluster.pod("owner", 4, B), "gpuwarden is not allowed to preempt")
    shown = gpuwarden("status", "--kubeconfig", plane.kubeconfig).output
    assert "gpuwarden may not evict pods" in shown
    assert "have to stop first" not in shown
    assert cluster.states(borrower) == {"running": 2}
