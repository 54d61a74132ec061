"""An administrator's and a tenant's daily work, with every policy kind on, and only the documented rights."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import kueue_queues
from tests.support.builders import node, policy, subrequest
from tests.support.control_plane import eventually
from tests.support.helm import render
from tests.support.kubelet import GPU
from tests.support.live_cluster import AUTO_GROUPS, A, B, gang, job, root, share
from tests.support.offline import gpuwarden
from tests.support.warden import wait_until_observed
from webhook.adapters.marks import BUMPED, PRIORITY, PRIORITY_CLASS_LABEL
from webhook.model.pods.pod import WAIT_REASON

IN_A_WEEK = (datetime.now(UTC) + timedelta(days=7)).strftime("%Y-%m-%dT%H:%M:00Z")
OTHER_KINDS = (
    AUTO_GROUPS,
    policy("DeviceLimit", maxPerDevice={"cpu": 8}, maxTotal=100, maxRuntime="24h"),
    policy("CapacityCheck"),
    policy("ClaimDefaults", fallback=[subrequest("any")]),
    policy("Reservation", start=IN_A_WEEK, duration="1h", leadTime="1h", **{"for": {"namespaces": [B]}}),
)
TAINT = {"key": "pool", "value": "h100", "effect": "NoSchedule"}


class User:
    """Runs kubectl and gpuwarden with a ServiceAccount's own credentials."""

    def __init__(self, plane, name, cluster_roles, roles):
        self.plane, account = plane, f"--serviceaccount={A}:{name}"
        plane.create({"kind": "ServiceAccount", "metadata": {"name": name, "namespace": A}})
        for role in cluster_roles:
            plane.kubectl("create", "clusterrolebinding", f"{name}-{role}", f"--clusterrole={role}", account)
        for role in roles:
            plane.kubectl("create", "rolebinding", f"{name}-{role}", "-n", A, f"--clusterrole={role}", account)
        self.kubeconfig = plane.kubeconfig_for(A, name)
        eventually(lambda: not self.refusal("auth", "can-i", "patch", "jobs"))

    def refusal(self, *arguments, objects=None):
        """Run kubectl in team A's namespace. Return its error, or nothing if it succeeds."""
        where = () if objects else ("-n", A)
        done = self.plane.kubectl("--kubeconfig", self.kubeconfig, *where, *arguments, input=objects, check=False)
        return done.stderr or done.stdout if done.returncode else ""

    def kubectl(self, *arguments, objects=None):
        assert self.refusal(*arguments, objects=objects) == ""

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", objects=list(objects))

    def enforce(self, *policies):
        self.apply(*policies)
        for applied in policies:
            wait_until_observed(self.plane, self.plane.get(applied["kind"], applied["metadata"]["name"]))

    def gpuwarden(self, *arguments):
        return gpuwarden(*arguments, "--kubeconfig", self.kubeconfig)

    def view(self):
        return json.loads(self.gpuwarden("status", "-n", A, "-o", "json").stdout)


@pytest.fixture(scope="module")
def admin(furnished_plane, shared_warden):
    rules = [
        {"apiGroups": ["gpuwarden.dev"], "resources": ["*"], "verbs": ["get", "create", "patch"]},
        {"apiGroups": ["gpuwarden.dev"], "resources": ["fairshares"], "verbs": ["release"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["get", "patch"]},
    ]
    furnished_plane.create({"kind": "ClusterRole", "metadata": {"name": "gpu-admin"}, "rules": rules})
    return User(furnished_plane, "admin", ["gpu-admin"], [])


@pytest.fixture(scope="module")
def tenant(furnished_plane):
    furnished_plane.create(*render("--show-only", "templates/view-policies.yaml"))
    return User(furnished_plane, "tenant", ["gpuwarden-view-policies"], ["edit"])


def marked(obj, labels=None, **annotations):
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations, "labels": labels or {}}}


def wait_until_told(cluster, obj, text):
    cluster.wait(lambda: text in cluster.annotations(obj).get(WAIT_REASON, ""))


def metric(cluster, name, **labels):
    families = text_string_to_metric_families(cluster.warden.get("/metrics"))
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return next(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_cpu_and_memory_are_shared_on_a_tainted_pool(cluster, admin, tenant):
    cluster.kubelets.nodes.add("n1")
    cluster.create(node("n1", 8, GPU, taints=[TAINT]))
    meanings = [{"name": "gpu", "nominal": 8, "tolerations": [TAINT]}]
    meanings += [{"name": name, "resource": name} for name in ("cpu", "memory")]
    owned = [{"name": "cpu", "nominal": 6}, {"name": "memory", "nominal": "8Gi"}]
    teams = (policy("FairShare", name, parent="root", match={"namespaces": [name]}, quotas=owned) for name in (A, B))
    admin.enforce(*OTHER_KINDS, policy("FairShare", "root", quotas=meanings, reclaim="Evict"), *teams)

    def asking(name, cpu, memory="1Gi", namespace=A):
        return cluster.pod(name, namespace=namespace, limits={"cpu": cpu, "memory": memory})

    assert "[per-device-cap]" in tenant.refusal("create", "-f", "-", objects=[job(asking("hog", "9"))])
    assert "[share-too-small]" in tenant.refusal("create", "-f", "-", objects=[asking("huge", "1", "17Gi")])
    notebook, borrower, third = asking("notebook", "4", "4Gi"), gang(asking("borrower", "4"), 2), job(asking("c", "1"))
    tenant.apply(notebook, borrower)
    cluster.wait(lambda: cluster.states(notebook, borrower) == {"running": 3})
    tenant.apply(notebook, borrower, third)
    wait_until_told(cluster, third, 'it asks for 1 cpu, and share "root" uses 12 of 12')
    usage = {"gpu": 3, "cpu": 12, "memory": 6 << 30}
    cluster.wait(lambda: tenant.view()["shares"][1]["usage"] == usage)
    assert metric(cluster, "gpuwarden_share_usage", share=A, quota="memory") == 6 << 30
    assert metric(cluster, "gpuwarden_share_quota", share=A, resource="cpu", bound="nominal") == 6
    assert metric(cluster, "gpuwarden_share", share=A) == 500

    cluster.start(job(asking("owner", "6", namespace=B)))
    cluster.wait(lambda: cluster.is_suspended(borrower))
    assert (len(cluster.running(notebook)), cluster.failures(borrower)) == (1, [])


def test_an_administrator_bumps_and_a_tenant_orders_only_its_own_jobs(cluster, admin, tenant):
    cluster.add_nodes("n1", 2)
    admin.enforce(*OTHER_KINDS, root(2, preempt="LowerPriority"), share(A), share(B))
    blocker = cluster.start(gang(cluster.pod("blocker", namespace=B), 2), pods=2)
    oldest = cluster.queue(gang(cluster.pod("oldest", namespace=B), 2))
    cluster.wait(lambda: datetime.now(UTC).strftime("%FT%TZ") > oldest["metadata"]["creationTimestamp"])
    ordinary, urgent, last = (gang(cluster.pod(name), 2) for name in ("a-ordinary", "b-urgent", "c-last"))
    gated = cluster.pod("gated", 2)
    ordinary["spec"]["template"]["metadata"]["annotations"] = {BUMPED: "now"}
    tenant.apply(ordinary, urgent, last, gated)

    for new in (marked(job(cluster.pod("job")), **{BUMPED: "now"}), marked(cluster.pod("pod"), **{BUMPED: "now"})):
        assert "verb `release`" in tenant.refusal("create", "-f", "-", objects=[new])
    for stored in ("job/c-last", "pod/gated"):
        assert "verb `release`" in tenant.refusal("annotate", stored, f"{BUMPED}=now")
    assert "verb `release`" in tenant.gpuwarden("bump", "job/c-last", "-n", A).stderr
    patch = json.dumps({"spec": {"template": {"metadata": {"annotations": {BUMPED: "now"}}}}})
    tenant.kubectl("patch", "job/b-urgent", "-p", patch)  # Its pods are created without it.
    assert "a whole number" in tenant.refusal("annotate", "job/b-urgent", f"{PRIORITY}=high")

    tenant.kubectl("annotate", "job/b-urgent", f"{PRIORITY}=1000000")
    assert admin.gpuwarden("bump", "job/c-last", "-n", A).exit_code == 0
    tenant.apply(last)
    places = [("c-last", True, 0), ("b-urgent", False, 1000000), ("a-ordinary", False, 0), ("gated", False, 0)]
    cluster.wait(lambda: [(row["name"], row["bumped"], row["priority"]) for row in tenant.view()["queue"]] == places)
    assert metric(cluster, "gpuwarden_queue_bumped_pods", share=A) == 2
    assert cluster.states(blocker) == {"running": 2}
    # Team A has the highest priority, and team B's older Job still goes before it.
    for ending, following in ((blocker, last), (last, oldest), (oldest, urgent)):
        cluster.finish(ending)
        cluster.wait_until_running(following, 2)
    assert {pod["spec"]["priority"] for pod in cluster.running(urgent)} == {0}
    assert not any(BUMPED in cluster.annotations(pod) for pod in cluster.running(urgent))


def test_a_team_is_held_drained_and_resumed(cluster, admin, tenant):
    cluster.add_nodes("n1", 8)
    admin.enforce(*OTHER_KINDS, root(8), share(A), share(B))
    training, sweep = gang(cluster.pod("training"), 2, backoffLimit=0), job(cluster.pod("sweep"), 2, backoffLimit=0)
    tenant.apply(training, sweep)
    neighbour = cluster.start(job(cluster.pod("neighbour", namespace=B)))
    cluster.wait(lambda: cluster.states(training, sweep) == {"running": 4})
    cluster.finish(sweep, 1)

    admin.enforce(share(A, stopPolicy="Hold"))
    tenant.apply(late := job(cluster.pod("late")))
    wait_until_told(cluster, late, "stopPolicy Hold")
    assert cluster.states(training, sweep) == {"running": 3, "succeeded": 1}
    assert metric(cluster, "gpuwarden_share_stop_policy", share=A, stop_policy="Hold") == 1

    admin.enforce(share(A, stopPolicy="HoldAndDrain"))
    cluster.wait(lambda: cluster.is_suspended(training) and cluster.states(sweep) == {"succeeded": 1})
    tenant.kubectl("patch", "job/training", "-p", '{"spec": {"suspend": false}}')
    wait_until_told(cluster, training, "stopPolicy HoldAndDrain")
    answer = json.loads(tenant.gpuwarden("why", "job/training", "-n", A, "-o", "json").stdout)
    assert (answer["state"], answer["estimatedStart"], "HoldAndDrain" in answer["reason"]) == ("Waiting", None, True)
    assert tenant.view()["shares"][1]["stopPolicy"] == "HoldAndDrain"
    assert cluster.states(training, late, neighbour) == {"running": 1}

    admin.enforce(share(A))
    cluster.wait(lambda: len(cluster.running(training, sweep, late)) == 4)
    for resumed in (training, sweep):
        cluster.finish(resumed)
    cluster.wait(lambda: all("completionTime" in cluster.get(resumed)["status"] for resumed in (training, sweep)))
    assert cluster.failures(training) == cluster.failures(sweep) == []


def test_an_imported_queue_is_strict_and_keeps_its_priority_classes(cluster, admin, tenant):
    cluster.add_nodes("n1", 8, pool="l4")
    spec = {"queueingStrategy": "StrictFIFO", "preemption": {"withinClusterQueue": "LowerPriority"}}
    queue = kueue_queues.team(A, kueue_queues.group(GPU, l4=3), **spec)
    result = kueue_queues.imported(kueue_queues.flavor("l4"), *queue, kueue_queues.priority_class("high", 100))
    admin.enforce(*OTHER_KINDS[1:], *result.policies)

    def for_kueue(name, pods, **labels):
        labels["kueue.x-k8s.io/queue-name"] = "main"
        return marked(gang(cluster.pod(name), pods, suspend=True, backoffLimit=0), labels)

    first, large, small = for_kueue("a-first", 2), for_kueue("b-large", 3), for_kueue("c-small", 1)
    tenant.apply(first, large, small)
    cluster.wait_until_running(first, 2)
    wait_until_told(cluster, small, "StrictFIFO")
    assert "StrictFIFO" in tenant.refusal("create", "-f", "-", objects=[cluster.pod("direct", nodeName="n1")])

    tenant.apply(high := for_kueue("d-high", 3, **{PRIORITY_CLASS_LABEL: "high"}))
    cluster.wait_until_running(high, 3)
    assert (cluster.is_suspended(first), cluster.failures(first)) == (True, [])
    cluster.finish(high)
    cluster.wait_until_running(first, 2)
    wait_until_told(cluster, small, "StrictFIFO")
    tenant.kubectl("delete", "job/b-large")
    cluster.wait_until_running(small)
