"""A node that is still starting up makes a pod wait. A taint that is there to stay still refuses it."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.builders import container, node, pod, policy, workload
from tests.support.gpu_models import GPU
from tests.support.offline import NOW, check, codes, context_of, gpuwarden, write
from webhook.admission.offline import admit
from webhook.model.text import timestamp

CHECK = policy("CapacityCheck")
BOOTING = {"key": "efs.csi.aws.com/agent-not-ready", "effect": "NoExecute"}
TEAM = {"key": "example.com/team", "value": "vision", "effect": "NoSchedule"}
OLD = 3000


def aged(name, minutes, *taints, gpus=4, pool="gpu", labels=None, now=NOW):
    labels = {"karpenter.sh/nodepool": pool, **(labels or {})} if pool else labels
    manifest = node(name, gpus, GPU, labels=labels, taints=list(taints))
    manifest["metadata"]["creationTimestamp"] = timestamp(now - timedelta(minutes=minutes))
    return manifest


def at_zero(manifest):
    manifest["status"]["capacity"][GPU] = "0"
    return manifest


def wanting(gpus=4):
    return pod(container(gpus=gpus, resource=GPU))


CASES = {
    "a new node's taint": ([aged("new", 1, BOOTING)], True),
    "whatever its key": ([aged("new", 14, TEAM)], True),
    "an old node's taint": ([aged("old", 15, BOOTING)], False),
    "a node of unknown age": ([node("node", 4, GPU, taints=[BOOTING])], False),
    "the older nodes of its pool have it too": ([aged("new", 1, TEAM), aged("old", OLD, TEAM)], False),
    "only some of them do": ([aged("new", 1, TEAM), aged("old", OLD, TEAM), aged("small", OLD, gpus=1)], True),
    "only another pool has it": ([aged("new", 1, TEAM), aged("old", OLD, TEAM, pool="other")], True),
    "alike without a pool": ([aged("new", 1, TEAM, pool=""), aged("old", OLD, TEAM, pool="")], False),
    "one of its taints stays": ([aged("new", 1, TEAM, BOOTING), aged("old", OLD, TEAM)], False),
    "a label repeats the taint": ([aged("new", 1, TEAM, labels={TEAM["key"]: "vision"})], False),
    "a dedicated node": ([aged("new", 1, TEAM | {"key": "dedicated"})], False),
    "it is too small anyway": ([aged("new", 1, BOOTING, gpus=2)], False),
    "its plugin is not up either": ([at_zero(aged("new", 1, BOOTING))], True),
    "it does not list its GPUs yet": ([aged("new", 1, BOOTING, gpus=0, labels={f"{GPU}.present": "true"})], True),
    "an old node never will": ([aged("old", OLD, gpus=0, labels={f"{GPU}.present": "true"})], False),
    "it shows no sign of any": ([aged("new", 1, BOOTING, gpus=0)], False),
}


@pytest.mark.parametrize(("nodes", "is_admitted"), CASES.values(), ids=list(CASES))
@pytest.mark.parametrize("kind", ["Pod", "Deployment", "Job"])
def test_only_what_may_pass_is_waited_for(kind, nodes, is_admitted):
    nodes = [*nodes, aged("tiny", OLD, gpus=1, pool="tiny")]
    result = check([CHECK], wanting() if kind == "Pod" else workload(kind, wanting()), cluster=nodes)
    assert codes(result) == ([] if is_admitted else ["never-fits"])
    assert [notice.code for notice in result.decision.notices] == (["busy"] if is_admitted else [])


def test_time_alone_ends_the_doubt():
    context = context_of([CHECK], [aged("new", 1, BOOTING)])
    job = workload("Job", wanting())
    assert "has just joined" in admit(job, context, NOW).decision.warnings[0]
    assert codes(admit(job, context, NOW + timedelta(minutes=14))) == ["never-fits"]
    context.cluster.remove("Node", "new")
    context.cluster.apply(aged("new", -14, BOOTING))
    assert codes(admit(job, context, NOW + timedelta(minutes=15))) == []


@pytest.mark.parametrize(("minutes", "refusals"), [(1, []), (OLD, ["never-fits"])])
def test_a_group_may_count_on_a_new_node(minutes, refusals):
    job = workload("Job", wanting(), parallelism=3, completions=3, completionMode="Indexed")
    nodes = [aged("old", OLD, pool=""), aged("other", 1, pool=""), aged("second", minutes, BOOTING, pool="")]
    assert codes(check([CHECK, policy("Placement", groups="Auto")], job, cluster=nodes)) == refusals


@pytest.mark.parametrize(("minutes", "verdict"), [(1, "busy"), (OLD, "never")])
def test_fit_goes_by_the_clock(tmp_path, minutes, verdict):
    cluster = write(tmp_path / "cluster.yaml", aged("node", minutes, BOOTING, now=datetime.now(UTC)))
    assert gpuwarden("fit", "-c", cluster, write(tmp_path / "pod.yaml", wanting())).output.startswith(verdict)
