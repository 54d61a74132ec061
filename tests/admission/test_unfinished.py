"""A template that is not final is only warned of what its pods may never do. The pods are still judged."""

import pytest

from tests.queue.simulation import cohort
from tests.support.builders import container, namespace, node, pod, policy, workload
from tests.support.gpu_models import GPU, PRODUCT, gpu_node, of_model
from tests.support.offline import check, codes
from tests.support.workloads import custom, kubeflow_job
from webhook.manifests.redaction import redacted

MAIN = container(gpus=8, resource=GPU)
NODES = [gpu_node("l4", "L4"), gpu_node("h100", "H100")]
L4_CAP = policy("DeviceLimit", devices=of_model("L4"), maxPerPod=1)
KUEUES = workload("Job", pod(MAIN), suspend=True)
KUEUES["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "h100"}


def inference_service(**predictor):
    return custom("InferenceService", {"predictor": {"model": {"resources": MAIN["resources"]}, **predictor}})


UNFINISHED = {
    "a TrainJob": custom("TrainJob", {"trainer": {"resourcesPerNode": MAIN["resources"]}}),
    "an InferenceService": inference_service(),
    "a runtime": custom("ServingRuntime", {"containers": [MAIN]}),
    "a parameter": custom("Workflow", {"templates": [{"container": MAIN, "nodeSelector": {PRODUCT: "{{model}}"}}]}),
    "a SparkApplication": custom("SparkApplication", {"executor": {"template": {"spec": pod(MAIN)["spec"]}}}),
    "Kueue's flavor": KUEUES,
    "Kueue's flavor, before Kueue has suspended it": KUEUES | {"spec": KUEUES["spec"] | {"suspend": False}},
    "Kueue's flavor for a service": workload("Deployment", pod(MAIN, labels=KUEUES["metadata"]["labels"])),
}
each_unfinished = pytest.mark.parametrize("manifest", UNFINISHED.values(), ids=list(UNFINISHED))


@each_unfinished
@pytest.mark.parametrize("limit", [{"maxPerPod": 1}, {"maxPerContainer": 1}, {"maxPerNamespace": 1}])
def test_one_models_limit_only_warns(manifest, limit):
    for form in (manifest, redacted(manifest)):
        decision = check([policy("DeviceLimit", devices=of_model("L4"), **limit)], form, cluster=NODES).decision
        assert decision.allowed
        assert all("judged when they are created" in warning for warning in decision.warnings)
        assert decision.warnings or "maxPerNamespace" in limit


@each_unfinished
def test_a_limit_on_every_model_still_refuses(manifest):
    assert codes(check([policy("DeviceLimit", maxPerPod=1)], manifest, cluster=NODES)) == ["pod-cap"]


FINAL = {
    "a pod": pod(MAIN),
    "a Job": workload("Job", pod(MAIN)),
    "a PyTorchJob": kubeflow_job("PyTorchJob", {"Worker": (1, {"spec": pod(MAIN)["spec"]})}),
    "one that names the model": inference_service(nodeSelector={PRODUCT: "L4"}),
}


@pytest.mark.parametrize("manifest", FINAL.values(), ids=list(FINAL))
def test_what_is_settled_is_refused(manifest):
    assert codes(check([L4_CAP], manifest, cluster=NODES)) == ["pod-cap"]


def test_a_namespace_may_add_the_selector():
    selecting = namespace()
    selecting["metadata"]["annotations"] = {"scheduler.alpha.kubernetes.io/node-selector": f"{PRODUCT}=H100"}
    assert codes(check([L4_CAP], FINAL["a Job"], cluster=[*NODES, redacted(selecting)])) == []


@pytest.mark.parametrize("limit", [cohort(nominal=4), policy("DeviceLimit", maxTotal=4)])
def test_its_units_may_turn_out_to_be_slices(limit):
    sliced = node("sliced", 8, GPU, labels={f"{GPU}.replicas": "4"})
    assert codes(check([limit], inference_service(), cluster=[*NODES, sliced])) == []
    assert codes(check([limit], inference_service(), cluster=NODES)) != []


def test_a_runtime_may_add_the_label_that_excludes_it():
    cap = policy("DeviceLimit", maxPerPod=1, exclude=[{"selector": {"matchLabels": {"size": "large"}}}])
    assert codes(check([cap], UNFINISHED["a TrainJob"])) == []
    assert codes(check([cap], FINAL["a Job"])) == ["pod-cap"]
