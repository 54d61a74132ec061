"""What CapacityCheck and `gpuwarden fit` say of volumes and of rules about other pods."""

import json

import pytest

from tests.support.builders import node, pod, policy, workload
from tests.support.offline import check, gpuwarden, write
from tests.support.scheduling import (
    HOST,
    ZONE,
    bound_claim,
    mounts,
    near,
    on_nodes,
    spread,
    storage_class,
    term,
    volume_claim,
)

CLUSTER = [node("gpu", gpus=2, labels={ZONE: "a"}), node("cpu", labels={ZONE: "b"}), *bound_claim("other")]
USER = pod(gpus=1, volumes=mounts("data"))
IN_B = bound_claim(where=on_nodes(ZONE, "b"))
SPARE = {"scaledToZero": [{"node": {"status": {"allocatable": {"gpu.intel.com/i915": 8}}}}]}
STRICT = {"whenBusy": "Deny"}

CASES = {
    "a claim that may come": (STRICT, [], [USER], "warn capacity-unknown"),
    "hides no other problem": ({}, [], [pod(gpus=3, volumes=mounts("data"))], "deny never-fits"),
    "a claim that is applied with its pod": ({}, [storage_class()], [volume_claim(), USER], None),
    "a volume in a zone without GPUs": ({}, IN_B, [workload("Job", USER)], "deny never-fits"),
    "applying its claim again does not unbind it": ({}, IN_B, [volume_claim(), USER], "deny never-fits"),
    "a new node may be in that zone": (SPARE, IN_B, [USER], "warn needs-scale-up"),
    "but is not the node of a local volume": (
        SPARE,
        bound_claim(where=on_nodes(HOST, "cpu")),
        [USER],
        "deny never-fits",
    ),
    "a new node will have topology labels": (
        SPARE,
        [],
        [pod(gpus=8, topologySpreadConstraints=[spread(app="a")])],
        "warn needs-scale-up",
    ),
    "a partner that may come": (STRICT, [], [workload("Job", pod(gpus=1, affinity=near(term(app="db"))))], "warn busy"),
}


@pytest.mark.parametrize(("spec", "cluster", "objects", "expected"), CASES.values(), ids=list(CASES))
def test_findings(spec, cluster, objects, expected):
    decision = check([policy("CapacityCheck", **spec)], *objects, cluster=[*CLUSTER, *cluster]).decision
    said = [f"deny {found.code}" for found in decision.violations] + [
        f"warn {found.code}" for found in decision.notices
    ]
    assert said == ([expected] if expected else [])


FIT = {
    "a snapshot with claims": (CLUSTER, [USER], "unknown"),
    "a snapshot without": (CLUSTER[:2], [USER], "fits"),
    "a claim in the files says nothing of the cluster's": (CLUSTER[:2], [volume_claim("other"), USER], "fits"),
    "a missing claim hides no other problem": (CLUSTER, [pod(gpus=3, volumes=mounts("data"))], "never"),
}


@pytest.mark.parametrize(("cluster", "objects", "verdict"), FIT.values(), ids=list(FIT))
def test_fit(cluster, objects, verdict, tmp_path):
    files = write(tmp_path / "cluster.yaml", *cluster), write(tmp_path / "wish.yaml", *objects)
    (answer,) = json.loads(gpuwarden("fit", "-o", "json", "-c", *files).stdout)
    assert answer["verdict"] == verdict
