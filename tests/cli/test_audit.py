import json
import random

import pytest

from tests.support.builders import (
    NVIDIA,
    allocated,
    claim,
    container,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
    workload,
)
from tests.support.gpu_models import asking, gpu_node, layouts, of_model
from tests.support.offline import gpuwarden, write


def running(name, hour, *containers, **fields):
    made = pod(*containers, name=name, nodeName="node", **fields)
    made["metadata"]["creationTimestamp"] = f"2027-01-01T{hour:02}:00:00Z"
    return made


CLUSTER = [
    device_class(NVIDIA),
    node(gpus=4),
    resource_slice("node", gpus(2)),
    running("newest", 3, gpus=1),
    running("oldest", 1, gpus=1),
    running("greedy", 2, container(gpus=2, env=[{"name": "TOKEN", "value": "hunter2"}])),
    running("done", 0, gpus=4) | {"status": {"phase": "Succeeded"}},
    running("cpu", 0),
    allocated(claim(request(count=2), namespace="team-b"), "node", "gpu-0", "gpu-1"),
    workload("Deployment", pod(gpus=2)),
]


def refused(tmp_path, *policies, given=True):
    flags = ["-p", write(tmp_path / "policies.yaml", *policies)] if given else []
    run = gpuwarden(
        "audit", "-o", "json", *flags, "-c", write(tmp_path / "cluster.yaml", *CLUSTER, *([] if given else policies))
    )
    assert "hunter2" not in run.stdout
    assert run.exit_code == (run.stdout.strip() != "[]")
    return sorted(f"{each['kind']} {each['name']}" for each in json.loads(run.stdout))


def test_lists_what_a_policy_in_any_mode_would_refuse(tmp_path):
    trial = policy("DeviceLimit", mode="Audit", maxPerPod=1)
    assert (
        refused(tmp_path, trial)
        == refused(tmp_path, trial, given=False)
        == ["Deployment app", "Pod greedy", "ResourceClaim claim"]
    )


def test_a_total_blames_the_pods_that_came_last(tmp_path):
    assert refused(tmp_path, policy("DeviceLimit", maxPerNamespace=3)) == ["Pod newest"]


def test_running_is_not_held_against_a_pod(tmp_path):
    share = policy("FairShare", quotas=[{"name": "gpu", "nominal": 8}])
    assert refused(tmp_path, policy("CapacityCheck", whenBusy="Deny"), share) == []


@pytest.mark.parametrize(
    "other",
    [policy("CapacityCheck"), policy("FairShare", quotas=[{"name": "gpu", "nominal": 8}], stopPolicy="Hold")],
    ids=["its node has changed", "its share is held"],
)
def test_a_running_pod_that_could_not_be_created_now_still_counts_against_a_total(tmp_path, other):
    pods = [running(f"pod-{hour}", hour, gpus=1, nodeSelector={"label": "removed"}) for hour in range(3)]
    policies = write(tmp_path / "p.yaml", policy("DeviceLimit", maxPerNamespace=1), other)
    result = gpuwarden("audit", "-p", policies, "-c", write(tmp_path / "cluster.yaml", node(gpus=4), *pods))
    assert (result.exit_code, result.output.count("[namespace-total]")) == (1, 2)


def test_a_workload_with_bad_metadata_is_bad_input(tmp_path):
    snapshot = write(tmp_path / "cluster.yaml", workload("Job", pod(gpus=1)) | {"metadata": 1})
    result = gpuwarden("audit", "-p", write(tmp_path / "p.yaml", policy("DeviceLimit", maxPerPod=1)), "-c", snapshot)
    assert result.exit_code == 2
    assert "cluster.yaml:3: metadata" in result.output


def share(name, nominal=None, quota=None, **spec):
    quotas = [] if nominal is None else [{"name": "gpu", "nominal": nominal, **(quota or {})}]
    return policy("FairShare", name, quotas=quotas, **spec)


def team(name, nominal, **fields):
    return share(name, nominal, parent="all", match={"namespaces": [name]}, **fields)


def audit(tmp_path, policies, pods, *flags):
    cluster = write(tmp_path / "cluster.yaml", node(gpus=64), *pods)
    return gpuwarden("audit", "-p", write(tmp_path / "policies.yaml", *policies), "-c", cluster, *flags)


BUSY = [
    running("a3", 3, gpus=2, labels={"tier": "serving"}),
    running("a1", 1, gpus=2, labels={"tier": "serving"}),
    running("a2", 2, gpus=2),
    running("b4", 4, gpus=2, namespace="team-b"),
    pod(name="waits", gpus=2, schedulingGates=[{"name": "gpuwarden.dev/queue"}]),
    running("exempt", 0, gpus=2, namespace="gpuwarden"),
]
SERVING = {"selector": {"matchLabels": {"tier": "serving"}}}
OVERUSE = {
    "exactly at the quota": ([share("all", 8)], {}),
    "a lone share in Audit mode": ([share("all", 5, mode="Audit")], {"a3": [("all", 8, 5)], "b4": [("all", 8, 5)]}),
    "borrowing is allowed": ([share("all"), team("team-a", 4), team("team-b", 4)], {}),
    "a borrowing limit": (
        [share("all"), team("team-a", 4, quota={"borrowingLimit": 1}), team("team-b", 4)],
        {"a3": [("team-a", 6, 5)]},
    ),
    "the tree is full": ([share("all"), team("team-a", 4), team("team-b", 3)], {"b4": [("all", 8, 7)]}),
    "protected pods may not borrow": (
        [share("all", 8), team("team-a", 3, protected=SERVING)],
        {"a3": [("team-a", 4, 3)]},
    ),
    "a namespace's total": ([policy("DeviceLimit", "cap", maxPerNamespace=4)], {"a3": [("cap", 6, 4)]}),
    "the cluster's total": ([policy("DeviceLimit", "cap", maxTotal=7)], {"b4": [("cap", 8, 7)]}),
    "a total with a share": (
        [policy("DeviceLimit", "cap", maxTotal=7), share("all", 6)],
        {"b4": [("cap", 8, 7), ("all", 8, 6)]},
    ),
}


@pytest.mark.parametrize(("policies", "expected"), OVERUSE.values(), ids=list(OVERUSE))
def test_use_above_a_quota(tmp_path, policies, expected):
    run = audit(tmp_path, policies, BUSY, "-o", "json")
    over = {
        each["name"]: [(excess["policy"], excess["usage"], excess["limit"]) for excess in each["overQuota"]]
        for each in json.loads(run.stdout)
    }
    assert (over, run.exit_code) == (expected, bool(expected))


def test_text_gives_use_and_limit_and_who_borrows(tmp_path):
    limited = team("team-a", 4, quota={"borrowingLimit": 1})
    policies = share("all", 8), limited, team("team-b", 1), policy("DeviceLimit", "cap", maxPerNamespace=4)
    lines = audit(tmp_path, policies, BUSY).stdout.splitlines()
    assert lines[0] == "denied   Pod team-a/a3"
    assert [line.strip() for line in lines[-6:]] == [
        'FairShare "team-a": [over-quota] the pod holds 2 gpu on top of 4 in use in share "team-a", which may hold 5 '
        "(it would have waited in the queue)",
        'over     DeviceLimit "cap": namespace "team-a" uses 6 cards, maxPerNamespace is 4',
        'over     FairShare "team-a": uses 6 gpu, and may hold 5',
        'borrows  FairShare "team-b" uses 2 gpu, and its own quota is 1',
        "",
        "6 checked, 1 denied",
    ]


def test_a_broken_tree_is_not_taken_for_one_that_holds(tmp_path):
    assert 'not checked: FairShare "team-a": the parent "all"' in audit(tmp_path, [team("team-a", 1)], BUSY).stderr


@pytest.mark.parametrize("seed", range(12))
def test_without_the_blamed_pods_nothing_is_over(tmp_path, seed):
    chance, names = random.Random(seed), ("team-a", "team-b", "team-c")
    limits = [
        {field: chance.randrange(4) for field in chance.sample(["borrowingLimit", "lendingLimit"], 1)} for _ in names
    ]
    policies = [
        share("all", 2),
        *(team(name, chance.randrange(5), quota=own) for name, own in zip(names, limits, strict=True)),
    ]
    pods = [running(f"p{hour}", hour, gpus=chance.randint(1, 3), namespace=chance.choice(names)) for hour in range(12)]
    blamed = json.loads(audit(tmp_path, policies, pods, "-o", "json").stdout)
    assert blamed
    assert all(each["overQuota"] for each in blamed)
    rest = [each for each in pods if each["metadata"]["name"] not in {found["name"] for found in blamed}]
    run = audit(tmp_path, policies, rest)
    assert (run.exit_code, "over " in run.stdout) == (0, False)


BY_MODEL = layouts(H100=2, L4=8) | {"a cap": [policy("DeviceLimit", devices=of_model("H100"), maxPerPod=2)]}


@pytest.mark.parametrize("policies", BY_MODEL.values(), ids=list(BY_MODEL))
def test_a_running_pod_counts_by_the_model_of_its_node(tmp_path, policies):
    nodes = gpu_node("h100", "H100"), gpu_node("l4", "L4")
    pods = (pod(name=f"on-{name}", nodeName=name, **asking(3)) for name in ("h100", "l4"))
    found = json.loads(audit(tmp_path, policies, [*nodes, *pods], "-o", "json").stdout)
    assert [each["name"] for each in found] == ["on-h100"]


def test_a_pod_that_came_before_a_runtime_cap_is_not_told_to_retry(tmp_path):
    text = audit(tmp_path, [policy("DeviceLimit", maxRuntime="1h")], [running("old", 1, gpus=1)]).stdout
    assert "is not set, maxRuntime is 1h (set activeDeadlineSeconds to 3600 or less)" in text


def test_what_runs_in_a_held_share_is_not_denied(tmp_path):
    held = policy("FairShare", quotas=[{"name": "gpu", "nominal": 4}], stopPolicy="Hold")
    cluster = write(tmp_path / "cluster.yaml", held, node(gpus=4), running("old", 1, gpus=1))
    assert gpuwarden("audit", "-c", cluster).exit_code == 0
