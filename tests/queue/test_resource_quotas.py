"""Quotas of CPU, memory and other resources, and the cap on them for each device."""

import pytest

from tests.queue.simulation import Simulation, policy
from tests.support.builders import container, first_available, node, pod, subrequest, template, workload
from tests.support.offline import NOW, check, codes, context_of, review
from webhook.admission.decide import mutate
from webhook.admission.review import read_review
from webhook.kinds.reading import PolicyError, read_policy
from webhook.queue.reports.shares import share_reports

CPU, MEMORY = {"name": "cpu", "resource": "cpu"}, {"name": "ram", "resource": "memory"}


def share(name, gpu=0, cpu=0, **spec):
    quotas = [{"name": "gpu", "nominal": gpu}, {"name": "cpu", "nominal": cpu}]
    return policy("FairShare", name, **{"parent": "root", "match": {"namespaces": [name]}, "quotas": quotas} | spec)


def root(gpu=0, cpu=0, **spec):
    return policy("FairShare", "root", quotas=[{"name": "gpu", "nominal": gpu}, CPU | {"nominal": cpu}], **spec)


def using(cpu, gpus=1, **limits):
    return {"containers": [container(gpus=gpus, limits={"cpu": cpu, **limits})]}


def big_node():
    return [node(gpus=100, cpu="1000", memory="1Ti")]


def test_cpu_is_owned_lent_and_borrowed_like_cards():
    queue = Simulation([root(100), share("a", cpu="2500m"), share("b", cpu=5)], big_node())
    last = queue.submit("a", times=4, **using("2500m"))
    queue.step()
    assert queue.gpus("a") == [3]
    assert queue.reason(last).text == 'it asks for 2.5 cpu, and share "root" uses 7.5 of 7.5'


def test_an_owner_reclaims_its_cpu():
    queue = Simulation([root(reclaim="Evict"), share("a", 8, 4), share("b", 8, 4)], big_node())
    queue.start("a", times=2, **using("4"))
    queue.submit("b", **using("4"))
    queue.settle()
    assert queue.gpus("a", "b") == [1, 1]


def test_the_weighted_share_goes_by_whichever_resource_a_share_takes_most_of():
    queue = Simulation([root(12, 24), share("a"), share("b")], big_node())
    queue.submit("a", times=9, **using("8"))
    queue.submit("b", times=9, **using("1"))
    queue.step()
    assert queue.gpus("a", "b") == [2, 8]


def test_pods_without_devices_stay_outside_and_a_share_may_count_only_cpu():
    only_cpu = policy("FairShare", "a", quotas=[CPU | {"nominal": 4}])
    assert not check([only_cpu], pod(**using("8", gpus=0))).obj["spec"].get("schedulingGates")
    assert codes(check([only_cpu], pod(**using("8")))) == ["share-too-small"]


def test_memory_is_spelled_as_a_quantity():
    small = policy("FairShare", "a", quotas=[{"name": "gpu", "nominal": 8}, MEMORY | {"nominal": "64Gi"}])
    (finding,) = check([small], pod(**using("1", memory="1Ti"))).decision.violations
    assert finding.problem == "the pod asks for 1Ti ram, and this share can never hold more than 64Gi"


def job_set(name, launcher_cpu):
    def jobs(role, pods, template):
        job = workload("Job", pod(**template), parallelism=pods, completions=pods)
        return {"name": role, "template": {"spec": job["spec"]}}

    roles = [jobs("launcher", 1, using(launcher_cpu, gpus=0)), jobs("worker", 2, using("1"))]
    metadata = {
        "namespace": "a",
        "name": name,
        "uid": name,
        "generation": 1,
        "annotations": {"gpuwarden.dev/queued": "1"},
    }
    spec = {"suspend": True, "replicatedJobs": roles}
    return {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": metadata, "spec": spec}


def test_a_workloads_pods_without_devices_count_too_while_it_waits_and_while_it_runs():
    queue = Simulation([root(8, 14), share("a"), policy("Placement", groups="Auto")], big_node())
    for name in ("first", "second"):
        queue.api.put(job_set(name, "6"))
    queue.step()
    assert queue.resumed == ["a/first"]
    labels = {"jobset.sigs.k8s.io/jobset-name": "first", "jobset.sigs.k8s.io/replicatedjob-name": "worker"}
    queue.submit(
        "a", times=2, controller="first-worker", labels=labels, schedulingGates=[], nodeName="node", **using("1")
    )
    assert share_reports(queue.context, NOW)[1].quotas["cpu"].usage == 8


@pytest.mark.parametrize(
    ("quota", "field"),
    [
        (CPU | {"devices": {"resources": ["amd.com/gpu"]}}, "spec.quotas[0].devices"),
        (CPU | {"resource": "cpus"}, "spec.quotas[0].resource"),
        (CPU | {"resource": "requests.nvidia.com/gpu"}, "spec.quotas[0].resource"),
        (CPU | {"resource": "example.com/ fpga"}, "spec.quotas[0].resource"),
        (CPU | {"nominal": "lots"}, "spec.quotas[0].nominal"),
        ({"name": "gpu", "tolerations": [{"value": "x"}]}, "spec.quotas[0].tolerations[0].key"),
        ({"name": "gpu", "tolerations": [{"key": "a..b/c"}]}, "spec.quotas[0].tolerations[0].key"),
        ({"name": "gpu", "tolerations": [{"key": "a b"}]}, "spec.quotas[0].tolerations[0].key"),
        ({"name": "gpu", "tolerations": [{"key": "a", "effect": "Never"}]}, "spec.quotas[0].tolerations[0].effect"),
    ],
)
def test_a_bad_quota_is_refused_with_its_field(quota, field):
    with pytest.raises(PolicyError) as error:
        read_policy(policy("FairShare", quotas=[quota]))
    assert field in str(error.value)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (using("8", memory="64Gi"), []),
        (using("8001m"), ["per-device-cap"]),
        (using("16", gpus=2), []),
        (using("1", memory="65Gi"), ["per-device-cap"]),
        (using("64", gpus=0), []),
    ],
)
@pytest.mark.parametrize("kind", ["Pod", "Job"])
def test_max_per_device_caps_what_a_pod_requests_beside_its_devices(asked, expected, kind):
    limit = policy("DeviceLimit", maxPerDevice={"cpu": 8, "memory": "64Gi"})
    assert codes(check([limit], pod(**asked) if kind == "Pod" else workload(kind, pod(**asked)))) == expected


@pytest.mark.parametrize(("cpu", "expected"), [("8", []), ("9", ["per-device-cap"])])
def test_max_per_device_goes_by_the_alternative_with_the_fewest_devices(cpu, expected):
    choice = template(first_available(subrequest("many", count=8), subrequest("few", count=1)))
    user = pod(container(limits={"cpu": cpu}, claims=["template"]), templates=["template"])
    assert codes(check([policy("DeviceLimit", maxPerDevice={"cpu": 8})], choice, user)) == expected


def test_an_edit_that_raises_a_templates_cpu_past_max_per_device_is_warned_of():
    old, new = (workload("Deployment", pod(**using(cpu))) for cpu in ("8", "9"))
    context = context_of([policy("DeviceLimit", maxPerDevice={"cpu": 8})])
    decision = mutate(read_review(review(new, "UPDATE", old)), context, NOW)
    assert (decision.allowed, "per-device-cap" in str(decision.outcomes)) == (True, True)


@pytest.mark.parametrize("value", [True, 1.5, "high", 1 << 31])
def test_a_bad_priority_class_is_refused_with_its_field(value):
    with pytest.raises(PolicyError, match=r"spec\.priorityClasses\.high"):
        read_policy(policy("FairShare", priorityClasses={"high": value}))
