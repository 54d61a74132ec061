"""One release from install to uninstall, so the tests run in order."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.reservations import held, marks
from tests.support.builders import INTEL, device_class, gpus, namespace, node, pod, policy, resource_slice
from tests.support.control_plane import RequestFailed, eventually
from tests.support.helm import CHART, NAMESPACE
from tests.support.release import cluster, failed_open
from tests.support.warden import COMMAND, enforce
from webhook.manifests.webhook_config import BINDING_ENTRIES
from webhook.model.pods.pod import QUEUE_GATE

CONFIGURATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
OTHER_GATE = {"name": "example.com/other"}
OTHER_TAINT = {"key": "example.com/other", "effect": "PreferNoSchedule"}
POLICIES = (
    policy("DeviceLimit", "cap", maxPerPod=2),
    policy("FairShare", "team", quotas=[{"name": "gpu", "nominal": 2}], match={"namespaces": ["team-a"]}),
    policy(
        "Reservation",
        "soon",
        nodeSelector={"matchLabels": {"pool": "training"}},
        start=(datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:00Z"),
        duration="1h",
        leadTime="2h",
        pods=1,
        perPod={"devices": 4},
        holdAgainst="AllPods",
        **{"for": {"namespaces": ["ml-prod"]}},
    ),
)


@pytest.fixture(scope="module")
def release(kube_bin):
    with cluster() as release:
        for obj in (
            namespace(),
            namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"}),
            node("held", gpus=4, labels={"pool": "training", "kubernetes.io/os": "linux"}, taints=[OTHER_TAINT]),
            node("open", gpus=4),
            device_class(INTEL),
            resource_slice("open", gpus(1), driver=INTEL),
        ):
            release.plane.create(obj)
        release.apply(networkPolicy={"enabled": True}, dashboard={"enabled": True})
        yield release


@pytest.fixture
def plane(release):
    return release.plane


@pytest.fixture(scope="module")
def running(release):
    """Starts replicas that outlive the test."""
    with ExitStack() as stack:
        replicas = []

        def running():
            if not replicas or replicas[0].process.poll() is not None:
                replicas[:] = stack.enter_context(release.replicas(1, "--lease=4s"))
            return replicas[0]

        yield running


def leftovers(plane):
    return {
        *(f"mark {name}" for name, _ in marks(plane)),
        *(f"guard {name}" for name in held(plane)),
        *(
            f"gate {each['metadata']['name']}"
            for each in plane.list("Pod")
            if {"name": QUEUE_GATE} in each["spec"].get("schedulingGates", ())
        ),
    }


def hold_and_queue(plane, name):
    plane.create(pod(name=name, gpus=2, schedulingGates=[OTHER_GATE]))
    expected = {"guard held", f"gate {name}"}
    eventually(lambda: leftovers(plane) == expected)
    return expected


def binding_entries(plane):
    return [each for each in plane.get(CONFIGURATIONS[1], "gpuwarden")["webhooks"] if each["name"] in BINDING_ENTRIES]


def written_by_the_server(plane):
    entries = [entry for kind in CONFIGURATIONS for each in plane.list(kind) for entry in each["webhooks"]]
    guarded = [(each["rules"], each["matchConditions"]) for each in binding_entries(plane)]
    return {entry["clientConfig"]["caBundle"] for entry in entries}, guarded


def server_pods(plane):
    return plane.list("Pod", NAMESPACE, labelSelector="app.kubernetes.io/component=server")


def gpuwarden(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=120)


def test_its_pods_are_scheduled_while_its_webhooks_fail_closed(plane):
    with pytest.raises(RequestFailed, match="failed calling webhook"):
        plane.create(pod(gpus=1))
    eventually(lambda: [each["spec"].get("nodeName") for each in server_pods(plane)] == ["held", "held"])
    eventually(lambda: plane.get("PodDisruptionBudget", "gpuwarden", NAMESPACE)["status"]["expectedPods"] == 2)
    selector = plane.get("Service", "gpuwarden", NAMESPACE)["spec"]["selector"]
    assert all(selector.items() <= each["metadata"]["labels"].items() for each in server_pods(plane))


def test_both_ways_out_while_no_replica_answers(release, plane):
    release.apply("--reset-then-reuse-values", failOpen=True)
    before = failed_open(plane)
    eventually(lambda: plane.create(pod(gpus=8), dry_run=True))
    assert failed_open(plane) > before
    plane.delete(CONFIGURATIONS[1], "gpuwarden")
    release.apply("--reset-then-reuse-values", failOpen=False)
    assert plane.get(CONFIGURATIONS[1], "gpuwarden")["webhooks"][0]["failurePolicy"] == "Fail"


def test_the_deployments_own_arguments_enforce_policies(plane, running):
    running()
    enforce(plane, *POLICIES)
    with pytest.raises(RequestFailed, match="pod-cap"):
        plane.create(pod(gpus=3))
    plane.create(pod(name="first", gpus=2))
    eventually(lambda: plane.get("Pod", "first", "team-a")["spec"].get("nodeName") == "open")
    hold_and_queue(plane, "second")


def test_alerts_dashboard_and_manual_name_the_metrics_that_exist(running):
    families = list(text_string_to_metric_families(running().get("/metrics")))
    suffixes = {"counter": ["_total"], "histogram": ["", "_bucket"], "gauge": [""]}
    exported = {each.name + suffix: each for each in families for suffix in suffixes[each.type]}
    files = "".join((CHART / "files" / name).read_text() for name in ("alerts.yaml", "dashboard.json"))
    queries = re.findall(r'(?:expr: |"expr": ")((?:[^"\n]|(?<=[=\\])"|"(?=}))*)', files)
    assert len(queries) == files.count("expr:") + files.count('"expr"')
    for query in queries:
        used = [exported[name] for name in re.findall(r"gpuwarden_\w+", query)]
        labels = {label for each in used for sample in each.samples for label in sample.labels}
        grouped = {label for each in re.findall(r"by \(([^)]*)\)", query) for label in each.split(", ")}
        assert used
        assert grouped <= labels or not used[0].samples, query
    documented = set(
        re.findall(r"^\| `(gpuwarden_\w+)", (CHART.parents[1] / "docs/reference/metrics.md").read_text(), re.M)
    )
    assert documented == {name for name in exported if name.startswith("gpuwarden_") and not name.endswith("_bucket")}


def test_cleanup_refuses_to_work_against_a_live_leader(plane, running):
    running()
    before = leftovers(plane)
    result = gpuwarden("cleanup", "--kubeconfig", plane.kubeconfig)
    assert (result.returncode, leftovers(plane)) == (2, before)
    assert "is still running" in result.stderr


def test_an_upgrade_changes_the_crds_and_keeps_what_the_server_wrote(release, plane, running, tmp_path):
    before = eventually(
        lambda: all(each.get("rules") for each in binding_entries(plane)) and written_by_the_server(plane)
    )
    running().kill()  # So that it cannot mend what the upgrade breaks.
    newer = shutil.copytree(CHART, tmp_path / "newer")
    crd = yaml.safe_load((newer / "files/crds/devicelimits.yaml").read_text())
    crd["spec"]["names"]["shortNames"] = ["newer"]
    (newer / "files/crds/devicelimits.yaml").write_text(yaml.safe_dump(crd))
    for server_side, prefix in (("true", "example.com/a"), ("false", "example.com/b"), ("true", "example.com/c")):
        release.apply(f"--server-side={server_side}", chart=newer, resourcePrefixes=[prefix], podLabels={"new": "yes"})
        assert prefix in str(plane.get(CONFIGURATIONS[1], "gpuwarden")["webhooks"])
        assert written_by_the_server(plane) == before
    assert plane.get("CustomResourceDefinition", crd["metadata"]["name"])["spec"]["names"]["shortNames"] == ["newer"]
    # The only node that its pods fit is held against all pods.
    eventually(
        lambda: any(each["spec"].get("nodeName") and "new" in each["metadata"]["labels"] for each in server_pods(plane))
    )


def test_cleanup_works_by_hand_with_the_server_dead(plane):
    assert leftovers(plane) == {"guard held", "gate second"}
    result = gpuwarden("cleanup", "--kubeconfig", plane.kubeconfig)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [
        "ended the hold on 1 node: held",
        "removed the gate gpuwarden.dev/queue from 1 pod",
        "resumed 0 workloads",
    ]
    assert leftovers(plane) == set()
    assert plane.get("Node", "held")["spec"]["taints"] == [OTHER_TAINT]
    assert plane.get("Pod", "second", "team-a")["spec"]["schedulingGates"] == [OTHER_GATE]


def test_the_off_switch_releases_nodes_and_pods(plane, running):
    running()
    hold_and_queue(plane, "third")
    plane.kubectl("label", "namespace", NAMESPACE, "gpuwarden.dev/off=true")
    eventually(lambda: not leftovers(plane))
    plane.kubectl("label", "namespace", NAMESPACE, "gpuwarden.dev/off-")
    eventually(lambda: leftovers(plane) == {"guard held"})


def finish(plane, job_pod):
    """What the kubelet would report."""
    plane.patch("Pod", job_pod["metadata"]["name"], NAMESPACE, {"status": {"phase": "Succeeded"}}, subresource="status")


def test_uninstall_leaves_only_policies_and_card_hours_though_a_leader_lingers(release, plane, running):
    lingering = running()
    hold_and_queue(plane, "fourth")
    card_hours = eventually(lambda: plane.get("ConfigMap", "gpuwarden-usage", NAMESPACE))["metadata"]["uid"]
    with ThreadPoolExecutor() as pool:
        uninstall = pool.submit(release.helm, "uninstall", "gpuwarden", "--timeout=90s")
        pods = {"labelSelector": "app.kubernetes.io/component=cleanup", "fieldSelector": "spec.nodeName=held"}
        (job_pod,) = eventually(lambda: plane.list("Pod", NAMESPACE, **pods))
        result = gpuwarden(*release.command_of("Job", "gpuwarden-cleanup"))
        finish(plane, job_pod)
        assert result.returncode == 0, result.stderr
        uninstall.result()
    assert lingering.process.poll() is None
    assert plane.get("ConfigMap", "gpuwarden-usage", NAMESPACE)["metadata"]["uid"] == card_hours
    assert leftovers(plane) == set()
    for kind in (*CONFIGURATIONS, "ClusterRole", "ClusterRoleBinding", "PriorityClass", "ServiceAccount", "Job"):
        assert plane.list(kind, labelSelector="app.kubernetes.io/name=gpuwarden") == []
    assert all(plane.get(each["kind"], each["metadata"]["name"]) for each in POLICIES)
    eventually(lambda: plane.create(pod(gpus=8), dry_run=True))
    lingering.kill()


def test_a_new_install_takes_the_policies_over(release, plane, running):
    release.apply()
    running()
    with pytest.raises(RequestFailed, match="pod-cap"):
        plane.create(pod(gpus=3))
