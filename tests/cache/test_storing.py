"""Objects from a watch. No API server of today stores the unreadable ones. One of tomorrow may."""

import msgspec
import pytest

from tests.queue.simulation import releases
from tests.support.builders import I915, allocated, claim, container, namespace, node, pod, policy, request, template
from tests.support.offline import NOW, context_of
from webhook.cache.storing import store_sent
from webhook.cluster.state import ClusterState, DirtyPods
from webhook.model.pods.pod import QUEUE_GATE
from webhook.model.quantity import LARGEST_AMOUNT
from webhook.policy.policies import Policies
from webhook.queue.cycle import run_cycle
from webhook.queue.history import History
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.usage import LimitUsageIndex
from webhook.workloads.index import WorkloadIndex

GATED = {"schedulingGates": [{"name": QUEUE_GATE}]}
TOTAL = policy("DeviceLimit", "total", maxPerNamespace=100)


async def store(cluster, manifest, verbatim=b"{}"):
    """`verbatim` is the JSON that takes the place of the text VERBATIM."""
    content = msgspec.json.encode(manifest).replace(b'"VERBATIM"', verbatim)
    await store_sent(cluster, msgspec.Raw(content), {"kind": manifest["kind"]})


def usage(context):
    return LimitUsageIndex.current(context, NOW).accounts["total"].by_namespace.get("team-a", 0)


def released(context):
    plan = run_cycle(WorkloadIndex.current(context, NOW), History(), NOW)
    return list(releases(plan))


PODS = {
    "another amount": (pod(container(gpus=2, limits={"memory": "1Zi"}), **GATED), 2),
    "a time": (pod(gpus=2, **GATED) | {"status": {"startTime": "soon"}}, 2),
    "a new form of a field": (pod(gpus=2, tolerations=[{"key": "a"}, {"value": ["b"]}], priority={}, **GATED), 2),
    "a missing field": (pod(gpus=2, schedulingGates=[{}, {"name": QUEUE_GATE}]), 2),
    "the amount of devices": (pod(gpus="a few", **GATED), 8),
    "a container's resources": (pod(container(resources=["gpu"]), **GATED), LARGEST_AMOUNT),
    "a claim's name": (pod(resourceClaims=[{"name": []}], **GATED), LARGEST_AMOUNT),
    "very much": (pod(gpus=2, tolerations=[{"key": []} for _ in range(50)], **GATED), LARGEST_AMOUNT),
}


@pytest.mark.parametrize(("manifest", "counts"), PODS.values(), ids=list(PODS))
async def test_an_unreadable_pod_replaces_its_older_record_and_counts_its_worst_case(manifest, counts, caplog):
    context = context_of([TOTAL], [namespace(), node(gpus=8, resource=I915), pod(gpus=1)])
    manifest["metadata"] |= {"uid": "new", "resourceVersion": "2"}
    await store(context.cluster, manifest)
    (waiting,) = WorkloadIndex.current(context, NOW).members.values()
    assert sum(charge.cards for charge in waiting.limit_charges) == counts
    assert usage(context) == 0
    assert (context.cluster.pods["team-a/pod"].uid, context.cluster.version("Pod", "team-a/pod")) == ("new", "2")
    assert released(context) == (["team-a/pod"] if counts <= 100 else [])
    assert released(PolicyContext(Policies(), context.cluster)) == ["team-a/pod"]
    assert "counting the worst case for Pod team-a/pod" in caplog.text


async def test_an_unreadable_pod_is_released_and_holds_its_place_on_a_node():
    context = context_of([policy("FairShare", quotas=[{"name": "gpu", "nominal": 99}])], [namespace(), node(gpus=8)])
    await store(context.cluster, pod(gpus="a few", **GATED))
    assert released(context) == ["team-a/pod"]
    await store(context.cluster, pod(gpus="a few", nodeName="node"))
    assert list(context.cluster.pods_on["node"]) == ["team-a/pod"]
    assert context.cluster.availability.free[I915].most(-1) == 0


CLAIMS = {
    "a request": (claim(request(count="many")), 32),
    "a new kind of request": (claim({"name": "gpu", "allOf": []}), 32),
    "a template's request": (template(request(count="many"), name="claim"), 32),
    "the request of an allocated claim": (allocated(claim(request(count="many")), "node", "gpu-0", "gpu-1"), 2),
    "its allocation": (claim(request(count=3)) | {"status": {"allocation": {"devices": []}}}, 3),
}


@pytest.mark.parametrize(("manifest", "counts"), CLAIMS.values(), ids=list(CLAIMS))
async def test_an_unreadable_claim_counts_its_worst_case(manifest, counts):
    user = pod(**{"claims" if manifest["kind"] == "ResourceClaim" else "templates": ["claim"]})
    context = context_of([TOTAL], [namespace(), claim(), template(name="claim"), user])
    await store(context.cluster, manifest)
    assert usage(context) == counts


WAITING = {"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}
ENDED = {"phase": "Succeeded", "containerStatuses": [{"state": {"terminated": {"finishedAt": "2026-01-05T09:00:00Z"}}}]}
READABLE = {
    "without devices": pod(labels={"app": "web"}, nodeName="node"),
    "gated": pod(gpus=1, annotations={"gpuwarden.dev/priority": "1", "other": "x"}, **GATED),
    "starting": pod(gpus=1, nodeName="node") | {"status": WAITING},
    "finished": pod(gpus=1, nodeName="node") | {"status": ENDED},
    "large enough to pause": pod(gpus=1, annotations={"other": "x" * 20_000}),
    "with a null for a list": pod(gpus=1) | {"status": {"conditions": None}},
}


@pytest.mark.parametrize("manifest", READABLE.values(), ids=list(READABLE))
async def test_a_pod_from_a_watch_has_the_same_record_as_one_from_a_file(manifest):
    await store(cluster := ClusterState(), manifest)
    assert cluster.pods["team-a/pod"].says_the_same(ClusterState.of([manifest]).pods["team-a/pod"])


@pytest.mark.parametrize("gpus", [0, 1])
@pytest.mark.parametrize("fields", [b"[" * 9000 + b"]" * 9000, b'"\\ud800"', b'"\xff"'], ids=["deep", "half", "bytes"])
async def test_a_pod_is_stored_whatever_its_managed_fields_hold(gpus, fields):
    manifest = pod(gpus=gpus)
    manifest["metadata"]["managedFields"] = [{"fieldsV1": "VERBATIM"}]
    await store(cluster := ClusterState(), manifest, fields)
    assert cluster.pods["team-a/pod"].spec.wants_devices == bool(gpus)


@pytest.mark.parametrize("version", ["12345", "0", "007", "", "abc", "\u0661", "9" * 5000], ids=lambda text: text[:5])
async def test_a_resource_version_comes_back_as_it_was_written(version):
    manifest = pod()
    manifest["metadata"]["resourceVersion"] = version
    await store(cluster := ClusterState(), manifest)
    assert cluster.version("Pod", "team-a/pod") == version


def test_every_subscriber_learns_of_keys_that_can_be_read_only_once():
    cluster = ClusterState()
    subscribers = DirtyPods(cluster), DirtyPods(cluster)
    cluster.mark_dirty(iter(["team-a/pod"]))
    assert [list(subscriber.keys) for subscriber in subscribers] == [["team-a/pod"]] * 2
