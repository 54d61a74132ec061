"""`import kueue` reads a live cluster, and the API server takes what it prints."""

from tests.support.builders import container, namespace, node, pod, workload
from tests.support.control_plane import eventually
from tests.support.gpu_models import GPU
from tests.support.kueue_queues import (
    config_map,
    configuration,
    flavor,
    group,
    imported,
    priority_class,
    team,
)
from tests.support.offline import gpuwarden
from tests.support.warden import installed, wait_until_observed
from tests.support.workloads import definition
from webhook.kube.resources import KUEUE_KINDS

KINDS = ("ClusterQueue", "LocalQueue", "ResourceFlavor", "WorkloadPriorityClass")
"""An older Kueue, which serves only v1beta1, and no Cohort."""


def older(obj):
    spec = {"cohort" if key == "cohortName" else key: value for key, value in (obj["spec"] or {}).items()}
    return obj | {"apiVersion": "kueue.x-k8s.io/v1beta1", "spec": spec or None}


def install_definitions(plane):
    for kind in KINDS:
        names, scope = {"kind": kind, "plural": KUEUE_KINDS[kind]}, "Namespaced" if kind == "LocalQueue" else "Cluster"
        crd = definition("JobSet", "v1beta1", group="kueue.x-k8s.io", names=names, scope=scope)
        plane.create(crd | {"metadata": crd["metadata"] | {"name": f"{names['plural']}.kueue.x-k8s.io"}})
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")


def test_from_a_cluster_to_a_running_queue(control_plane):
    plane = control_plane

    def run(kubeconfig=plane.kubeconfig):
        return gpuwarden("import", "kueue", "--kubeconfig", kubeconfig)

    assert (run().exit_code, run().stderr) == (2, "error: no objects of Kueue's in the cluster\n")
    install_definitions(plane)
    teams = [*team("a", group(l4=2), fairSharing={"weight": "500m"}), *team("b", group(l4=(4, None, 1)))]
    objects = [older(obj) for obj in (flavor("l4"), *teams, priority_class("no", -1))]
    objects.append(config_map(configuration(waitForPodsReady={"timeout": "7m"})))
    plane.kubectl("apply", "-f", "-", input=[*map(namespace, ("a", "b", "kueue-system")), *objects])
    result = run()
    assert (result.exit_code, result.stderr, result.stdout) == (0, "", imported(*objects).text)

    plane.create({"kind": "ServiceAccount", "metadata": {"name": "reader", "namespace": "a"}})
    reader = plane.kubeconfig_for("a", "reader")
    assert (run(reader).exit_code, run(reader).stdout) == (2, "")
    rules = [{"apiGroups": ["kueue.x-k8s.io"], "resources": ["*"], "verbs": ["list"]}]
    plane.create({"kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": rules})
    plane.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", "--serviceaccount=a:reader")
    eventually(lambda: "warning: Kueue's Configuration is left out" in run(reader).stderr)

    plane.create(node("l4", 8, GPU, labels={"pool": "l4"}))
    with installed(plane):
        assert plane.kubectl("apply", "-f", "-", input=result.stdout).stderr == ""
        for stored in (*plane.list("FairShare"), *plane.list("Placement")):
            wait_until_observed(plane, stored)
        template = pod(container(gpus=1, resource=GPU), namespace="a")
        for name, pods in (("borrows", 3), ("waits", 1)):
            plane.create(workload("Job", template, name, parallelism=pods, completions=pods, completionMode="Indexed"))
            eventually(lambda: sum("nodeName" in stored["spec"] for stored in plane.list("Pod", "a")) == 3)
        waiting = eventually(
            lambda: plane.get("Job", "waits", "a")["metadata"]["annotations"]["gpuwarden.dev/wait-reason"]
        )
        assert "l4-gpu" in waiting
