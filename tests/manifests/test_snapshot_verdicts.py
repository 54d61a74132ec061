"""A snapshot gives the verdicts of its cluster, and none of its secrets. SEEDS=500 runs more."""

import json
import os
import random

import pytest
from msgspec import inspect

from tests.support.builders import node, pod, policy, workload
from tests.support.offline import NOW, gpuwarden
from tests.support.random_cluster import (
    NAMESPACES,
    SECRET,
    random_cluster,
    random_manifest,
    random_policies,
    random_workload,
)
from webhook.manifests.redaction import redacted
from webhook.model.dra import claims, devices, slices
from webhook.model.namespaces import resource_quotas, settings
from webhook.model.nodes import node as nodes
from webhook.model.pods import pod as pods
from webhook.model.storage import objects as storage_objects
from webhook.model.storage import volumes

SEEDS = range(int(os.environ.get("SEEDS", "25")))
VIEWS = {
    "Pod": pods._Pod,
    "Node": nodes._Node,
    "Namespace": settings.Named,
    "ResourceClaim": claims._Claim,
    "ResourceSlice": slices._Slice,
    "DeviceClass": devices._Class,
    "DeviceTaintRule": devices._Rule,
    "ResourceQuota": resource_quotas._Quota,
    "LimitRange": settings._LimitRange,
    "RuntimeClass": settings.RuntimeClass,
    "PriorityClass": settings.PriorityClass,
    "PersistentVolumeClaim": volumes._Claim,
    "StorageClass": storage_objects._Class,
}


def saved(path, objects):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}))
    return path


def results(cluster, policies, manifests):
    at = ("--now", NOW.isoformat())
    commands = [("check", "-p", policies, *at, manifests), ("fit", manifests), ("status", *at), ("audit", *at)]
    runs = {command[0]: gpuwarden(*command, "-c", cluster, "-o", "json") for command in commands}
    return {name: (run.exit_code, json.loads(run.stdout)) for name, run in runs.items()}


def assert_same_results(folder, objects, policies, manifests):
    files = saved(folder / "policies.json", policies), saved(folder / "manifests.json", manifests)
    whole = results(saved(folder / "cluster.json", [*objects, *policies]), *files)
    snapshot = saved(folder / "snapshot.json", map(redacted, [*objects, *policies]))
    assert results(snapshot, *files) == whole
    assert SECRET not in snapshot.read_text()
    return whole


@pytest.mark.parametrize("seed", SEEDS)
def test_a_snapshot_gives_the_results_of_its_cluster(seed, tmp_path):
    rng = random.Random(seed)
    workloads = [random_workload(rng, f"app-{index}", rng.choice(NAMESPACES)) for index in range(8)]
    manifests = [random_manifest(rng) for _ in range(6)]
    assert_same_results(tmp_path, [*random_cluster(rng).values(), *workloads], random_policies(rng), manifests)


@pytest.mark.parametrize(("suspend", "exit_code"), [(True, 0), (False, 1)])
def test_a_suspended_job_may_still_get_its_toleration(suspend, exit_code, tmp_path):
    tainted = node(gpus=1, taints=[{"key": "dedicated", "effect": "NoSchedule"}])
    objects = [tainted, workload("Job", pod(gpus=1), suspend=suspend)]
    assert assert_same_results(tmp_path, objects, [policy("CapacityCheck")], [pod()])["audit"][0] == exit_code


def filled(view, name=""):
    """An object with every field that a view names."""
    match view:
        case inspect.StructType():
            return {field.encode_name: filled(field.type, field.encode_name) for field in view.fields}
        case inspect.UnionType():
            return filled(view.types[0], name)
        case inspect.VarTupleType() | inspect.ListType():
            return [filled(view.item_type)]
        case inspect.DictType():
            return {"gpuwarden.dev/key": filled(view.value_type)}
    return name


def leaves(value, path=""):
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for name, part in parts for leaf in leaves(part, f"{path}.{name}")}
    return {(path, value)}


@pytest.mark.parametrize("kind", VIEWS)
def test_every_field_that_the_model_reads_survives(kind):
    obj = filled(inspect.type_info(VIEWS[kind])) | {"kind": kind}
    for condition in obj.get("status", {}).get("conditions", ()):
        condition["type"] = {"Pod": "PodScheduled", "Node": "Ready"}[kind]
        condition.pop("message", None)  # It only tells the leader which pods to have retried.
    assert leaves(obj) - leaves(redacted(obj)) == set()
