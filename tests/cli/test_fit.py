import json

import pytest

from tests.queue import test_tolerations as tainted
from tests.queue.admission.test_group_admission import (
    AUTO,
    DRA,
    NODES,
    ONE_RACK,
    PORT,
    job,
    lone,
    member,
    pytorch,
)
from tests.queue.simulation import GATE, in_group
from tests.support.builders import node, pod, request, template
from tests.support.offline import gpuwarden, write


@pytest.fixture
def fit(tmp_path):
    def run(*objects, cluster=NODES, output="json"):
        files = write(tmp_path / "cluster.yaml", *cluster), write(tmp_path / "files.yaml", *objects)
        result = gpuwarden("fit", "-o", output, "-c", *files)
        answers = json.loads(result.stdout) if output == "json" else []
        assert output != "json" or result.exit_code == any(own["verdict"] in ("busy", "never") for own in answers)
        return answers or result.stdout

    return run


def stored(manifest, **spec):
    return manifest | {"metadata": manifest["metadata"] | {"uid": "uid"}, "spec": manifest["spec"] | spec}


RUNNING = pod(name="running", gpus=1, nodeName="n0")
VERDICTS = {
    "a group that fits": ([job(4, gpus=8, group=4)], [], "fits"),
    "one node is in use": ([job(4, gpus=8, group=4)], [RUNNING], "busy"),
    "too few nodes": ([job(64, gpus=8, group=64)], [], "never"),
    "far too few": ([job(2**31 - 1, gpus=8), AUTO], [], "never"),
    "a pod that fits nowhere": ([job(2, gpus=9, group=2)], [], "never"),
    "host ports": ([job(5, PORT, group=5)], [], "never"),
    "a Job is no group by itself": ([job(64, gpus=8)], [], "fits"),
    "a Placement in the files": ([job(5, gpus=8), AUTO], [], "never"),
    "a Placement in the cluster": ([job(5, gpus=8)], [AUTO], "never"),
    "the files' Placement wins": ([job(3, gpus=8), AUTO], [ONE_RACK], "fits"),
    "one rack": ([job(3, gpus=8), ONE_RACK], [], "never"),
    "unlike pods": ([pytorch(member(gpus=4), 4, member(gpus=5)), AUTO], [], "unknown"),
    "pods in the files": ([lone(name, 8, 5) for name in "abcde"], [], "never"),
    "a pod stands for those that are missing": ([lone("a", 8, 5)], [], "never"),
    "unless they wait in the cluster": (
        [lone("a", 8, 5)],
        [stored(lone(name, 1, 5), schedulingGates=GATE) for name in "bcde"],
        "fits",
    ),
    "a pod that joins a running group": ([lone("a", 8, 5)], [stored(lone("b", 8, 5), nodeName="n0")], "fits"),
    "a pod that is past the queue": ([stored(lone("a", 8, 5))], [], "fits"),
    "pods that replace themselves": (
        [lone(name, 8, 4) for name in "abcd"],
        [stored(lone(name, 8, 4), nodeName=f"n{at}") for at, name in enumerate("abcd")],
        "fits",
    ),
    "groups of two namespaces": (
        [pod(name=name, namespace=own, gpus=8, **in_group("run", 3)) for own in "ab" for name in "abc"],
        [],
        "fits",
    ),
}


@pytest.mark.parametrize(("objects", "cluster", "verdict"), VERDICTS.values(), ids=list(VERDICTS))
def test_verdicts(fit, objects, cluster, verdict):
    answers = fit(*objects, cluster=[*NODES, *cluster])
    assert {answer["verdict"] for answer in answers} == {verdict}
    assert all(bool(answer["node"]) == (verdict == "fits") != bool(answer["reasons"]) for answer in answers)


def test_json_has_an_entry_for_each_template_with_devices_of_its_own(fit):
    claims = member(templates=["template"])
    master, worker, alone = fit(AUTO, template(request(count=2)), pytorch(claims, 3, claims), pod(gpus=0), cluster=DRA)
    assert master["group"] == worker["group"] == {"name": "app", "size": 4, "nodes": ["n0", "n1"]}
    assert alone["group"] is None
    assert len({(own["pool"], own["device"]) for answer in (master, worker) for own in answer["devices"]}) == 4


def test_text_has_one_line_for_a_group(fit):
    assert fit(ONE_RACK, pytorch(member(gpus=8), 1, member(gpus=8)), output="text") == (
        "fits     team-a/app, a group of 2 pods, on n0, n1\n"
    )
    assert fit(lone("a", 8, 4), lone("b", 8, 4), cluster=[*NODES, RUNNING], output="text").split("\n         ") == [
        "busy     team-a/run, a group of 4 pods",
        "there is room for only 3 of its 4 pods",
        'the files lack 2 pods of the group, taken to be like "a"\n',
    ]


def test_a_node_whose_plugin_is_down_makes_a_group_busy(fit):
    down = node("down", gpus=8)
    down["status"] |= {"allocatable": {}, "capacity": dict.fromkeys(down["status"]["capacity"], "110")}
    down["status"]["capacity"]["gpu.intel.com/i915"] = "0"
    assert fit(job(5, gpus=8, group=5), cluster=[*NODES, down])[0]["verdict"] == "busy"


@pytest.mark.parametrize(("namespace", "verdict"), [("team-a", "fits"), ("other", "never")])
@pytest.mark.parametrize("pods", [1, 2])
def test_a_pod_has_the_tolerations_of_its_quotas_and_no_quota_counts(fit, namespace, verdict, pods):
    members = [pod(name=f"p{at}", gpus=4, namespace=namespace, **in_group("run", pods)) for at in range(pods)]
    answers = fit(*members, cluster=[*tainted.NODES, *tainted.SHARES])
    assert {answer["verdict"] for answer in answers} == {verdict}
