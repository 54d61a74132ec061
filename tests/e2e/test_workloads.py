"""Operators' kinds on a real API server, with CRDs that take any fields. No operator runs."""

import asyncio
import json

import pytest

from tests.support.builders import NAMESPACE, container, namespace, pod, policy, workload
from tests.support.control_plane import RequestFailed, eventually, free_port, running, until
from tests.support.offline import gpuwarden
from tests.support.warden import OWN_NAMESPACE, credentials, enforce, installed
from tests.support.workloads import (
    asking,
    controlled_by,
    definition,
    examples,
    job_set,
    kubeflow_job,
    leader_worker_set,
    replicated_job,
)
from webhook.adapters.table import WATCHED_KINDS, WORKLOAD_KINDS
from webhook.cache import cache as cache_module
from webhook.cache.cache import ClusterCache
from webhook.cache.policy_sources import PolicyResources
from webhook.cluster.groups import group_of
from webhook.cluster.known_kinds import kind_of
from webhook.kube import reflector
from webhook.kube.client import connect
from webhook.kube.resources import RESOURCES
from webhook.model.pods.pod import read_pod

OVER, WITHIN = examples(container(gpus=3)), examples(container(gpus=2))
ACCOUNT = f"system:serviceaccount:{OWN_NAMESPACE}:gpuwarden"


def install(plane, *definitions):
    for crd in definitions:
        plane.apply(crd)
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")


def create(plane, obj, **query):
    """By its full path, since Volcano's kinds share their names with Kubernetes'."""
    path = RESOURCES[kind_of(obj)].path(NAMESPACE, version=obj["apiVersion"])
    return plane.request("POST", path, obj, **query)


@pytest.fixture(scope="module")
def warden(control_plane):
    control_plane.create(namespace())
    with installed(control_plane) as started:
        enforce(control_plane, policy("DeviceLimit", maxPerPod=2))
        yield started


async def test_the_cache_follows_owners_where_it_can_and_does_without_the_rest(control_plane, warden, monkeypatch):
    plane = control_plane
    monkeypatch.setattr(reflector, "UNSERVED_RETRY_SECONDS", 0.2)
    monkeypatch.setattr(cache_module, "OWNER_PATIENCE_SECONDS", 1)
    nowhere = {"clientConfig": {"url": f"https://127.0.0.1:{free_port()}"}, "conversionReviewVersions": ["v1"]}
    unconvertible = definition("RayCluster", "v0", "v1", conversion={"strategy": "Webhook", "webhook": nowhere})
    install(plane, unconvertible, definition("MPIJob", "v1"), definition("PyTorchJob", "v9"))
    create(plane, WITHIN["RayCluster"][0] | {"apiVersion": "ray.io/v0"})
    indexed = workload("Job", pod(gpus=1), "indexed", parallelism=3, completions=3, completionMode="Indexed")
    plane.create(indexed)
    mpi = create(plane, kubeflow_job("MPIJob", {"Worker": (2, asking())}) | {"apiVersion": "kubeflow.org/v1"})

    async with connect(str(credentials(plane))) as api:
        cache = ClusterCache(PolicyResources(), api=api)
        cluster, unavailable = cache.cluster, lambda: set(WATCHED_KINDS) & cache.cluster.workloads.unavailable

        def size_for(owner, labels):
            return (gang := group_of(read_pod(controlled_by(pod(gpus=1), owner, labels)), cluster, True)) and gang.size

        async with running(cache.run()):
            await until(lambda: unavailable() == set(WATCHED_KINDS) - {"Job", "MPIJob"})
            assert cache.synced.is_set()
            await until(lambda: cache.age() == 0 and len(cluster.device_pods) == 3)
            [(_, name, size, *_)] = {group_of(stored, cluster, True) for stored in cluster.device_pods.values()}
            assert (name, size) == ("indexed", 3)
            assert size_for(mpi, {"training.kubeflow.org/replica-type": "worker"}) == 2

            await asyncio.to_thread(install, plane, definition("LeaderWorkerSet"))
            await until(lambda: "LeaderWorkerSet" not in unavailable())
            create(plane, leader_worker_set(4, asking()))
            await until(
                lambda: size_for(workload("StatefulSet", pod()), {"leaderworkerset.sigs.k8s.io/name": "app"}) == 4
            )

    role = plane.get("ClusterRole", "gpuwarden")
    plane.patch("ClusterRole", "gpuwarden", None, {"rules": [r for r in role["rules"] if r["apiGroups"] != ["batch"]]})
    eventually(
        lambda: plane.kubectl("auth", "can-i", "list", "jobs.batch", "-A", f"--as={ACCOUNT}", check=False).returncode
    )
    async with connect(str(credentials(plane))) as api:
        cache = ClusterCache(PolicyResources(), api=api)
        async with running(cache.run()):
            await until(lambda: "Job" in cache.cluster.workloads.unavailable and cache.age() == 0)
            assert {group_of(stored, cache.cluster, True) for stored in cache.cluster.device_pods.values()} == {None}
    plane.patch("ClusterRole", "gpuwarden", None, {"rules": role["rules"]})
    install(plane, definition("RayCluster", "v0", "v1", conversion={"strategy": "None"}))
    plane.delete("Job", "indexed", NAMESPACE)


@pytest.fixture
def plane(control_plane, warden):
    versions = {"RayCluster": ("v0", "v1"), "MPIJob": ("v1", "v2beta1"), "PyTorchJob": ("v9", "v1")}
    if not control_plane.get("CustomResourceDefinition", "workflows.argoproj.io"):
        kinds = (kind for kind, row in WORKLOAD_KINDS.items() if row.is_custom)
        install(control_plane, *(definition(kind, *versions.get(kind, ())) for kind in kinds))
    return control_plane


def named(obj, name):
    return obj | {"metadata": obj["metadata"] | {"name": name}}


def test_every_kind_is_answered_at_apply(plane):
    for kind, (manifest, _) in OVER.items():
        with pytest.raises(RequestFailed, match="pod-cap"):
            create(plane, named(manifest, "over"), dryRun="All")
        create(plane, named(WITHIN[kind][0], "within"), dryRun="All")


def test_a_template_that_cannot_be_read_passes_with_a_warning(plane):
    broken = job_set(replicated_job("a", asking("lots")), name="broken")
    assert "gpuwarden did not check spec.replicatedJobs[0]" in plane.kubectl("apply", "-f", "-", input=[broken]).stderr


def test_what_was_there_before_a_policy_scales_and_is_audited_once(plane):
    plane.create(workload("Deployment", pod(gpus=2), "old", replicas=0))
    create(plane, named(WITHIN["VolcanoJob"][0], "old"))
    create(plane, job_set(replicated_job("a", asking(2)), name="old"))
    enforce(plane, policy("DeviceLimit", maxPerPod=1))
    try:
        more = [{"op": "replace", "path": "/spec/replicatedJobs/0/replicas", "value": 2}]
        plane.patch("JobSet", "old", NAMESPACE, more, type="json")
        plane.kubectl("set", "image", "-n", NAMESPACE, "deployment/old", "main=new")
        eventually(lambda: len(plane.list("ReplicaSet", NAMESPACE)) == 2)
        create(plane, controlled_by(workload("Job", pod(gpus=2), "old-a-0"), job_set()), dryRun="All")
        audit = gpuwarden("audit", "--kubeconfig", plane.kubeconfig, "-o", "json")
        snapshot = gpuwarden("snapshot", "--kubeconfig", plane.kubeconfig).stdout
        assert json.loads(gpuwarden("audit", "-c", "-", "-o", "json", stdin=snapshot).stdout) == json.loads(
            audit.stdout
        )
        found = [found["kind"] for found in json.loads(audit.stdout) if found["name"].startswith("old")]
        assert sorted(found) == ["Deployment", "Job", "JobSet"]
    finally:
        enforce(plane, policy("DeviceLimit", maxPerPod=2))


def test_they_fail_open(plane, warden):
    warden.stop()
    for manifest, _ in OVER.values():
        create(plane, named(manifest, "over"), dryRun="All")
    with pytest.raises(RequestFailed, match="failed calling webhook"):
        create(plane, workload("Job", pod(gpus=1)), dryRun="All")
    create(plane, controlled_by(workload("Job", pod(gpus=1)), job_set()), dryRun="All")
    create(plane, controlled_by(workload("StatefulSet", pod(gpus=1)), pod()), dryRun="All")
    revision = pod() | {"apiVersion": "serving.knative.dev/v1", "kind": "Revision"}
    create(plane, controlled_by(workload("Deployment", pod(gpus=1)), revision), dryRun="All")
