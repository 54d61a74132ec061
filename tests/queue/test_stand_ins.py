"""`whenNoRoom: Auto` asks an autoscaler for nodes, and releases nothing until they are there."""

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import I915, container, node, policy
from tests.support.scheduling import HOST, REQUIRED, apart, term
from webhook.queue.autoscaling.autoscalers import KARPENTER_LABEL

AUTOSCALED = {KARPENTER_LABEL: "gpu"}


def full(labels=AUTOSCALED, *policies, **root):
    queue = Simulation(
        [cohort(**root), team("a", 12, borrowingLimit=0), team("b", 4), *policies], [node(gpus=4, labels=labels)]
    )
    queue.start("b", 4)
    return queue


def stand_ins(queue):
    queue.cycle()
    return [key for key, each in queue.cluster.pods.items() if each.namespace == "gpuwarden" and not each.deleting]


def test_there_is_one_for_each_pod_within_quota():
    queue = full()
    queue.submit("a", 4, times=5, nodeSelector=AUTOSCALED, tolerations=[{"key": "gpu", "operator": "Exists"}])
    keys = stand_ins(queue)
    assert (len(keys), stand_ins(queue), queue.gpus("a")) == (3, keys, [0])
    spec = queue.manifests[keys[0]]["spec"]
    assert spec["containers"][0]["resources"]["limits"][I915] == "4"
    assert (spec["nodeSelector"], spec["tolerations"][0]["key"]) == (AUTOSCALED, "gpu")


def test_a_suspended_group_gets_one_for_each_of_its_pods():
    queue = full(AUTOSCALED, policy("Placement", groups="Auto"))
    key = queue.submit_job("a", 4, pods=2)
    assert len(stand_ins(queue)) == 2
    assert "an autoscaler has been asked" in queue.reason(key).text


@pytest.mark.parametrize(
    ("labels", "root", "has_cluster_autoscaler", "count"),
    [({}, {}, False, 0), ({}, {}, True, 1), (AUTOSCALED, {"whenNoRoom": "Wait"}, True, 0)],
    ids=["no autoscaler", "Cluster Autoscaler", "Wait"],
)
def test_there_are_none_without_an_autoscaler_or_under_wait(labels, root, has_cluster_autoscaler, count):
    queue = full(labels, **root)
    queue.cluster.has_cluster_autoscaler = has_cluster_autoscaler
    queue.submit("a", 4)
    assert len(stand_ins(queue)) == count


def test_the_real_pod_takes_the_place_of_its_stand_in():
    queue = full()
    key = queue.submit("a", 4)
    (stand_in,) = stand_ins(queue)
    queue.cluster.apply(node("new", gpus=4, labels=AUTOSCALED))
    queue.bind(stand_in)
    assert (stand_ins(queue), queue.released) == ([], [])
    queue.delete(stand_in)
    queue.step()
    assert queue.cluster.pods[key].node == "new"


def test_it_goes_when_its_pod_does():
    queue = full()
    key = queue.submit("a", 4)
    stand_ins(queue)
    queue.delete(key)
    assert stand_ins(queue) == []


def test_under_release_a_pod_that_would_preempt_another_share_waits_behind_a_stand_in():
    queue = full({}, whenNoRoom="Release")
    queue.submit("a", 4, priority=1)
    assert (len(stand_ins(queue)), queue.gpus("a")) == (1, [0])


def test_it_cannot_be_bound_where_the_real_pod_is_kept_out_by_its_peers():
    labels = AUTOSCALED | {HOST: "node"}
    queue = Simulation([cohort(), team("a", 8)], [node(gpus=8, labels=labels)])
    with_port = container(gpus=1, ports=[{"containerPort": 80, "hostPort": 80}])
    queue.start("a", containers=[with_port], labels={"app": "web"})
    queue.submit("a", containers=[with_port])
    queue.submit("a", affinity=apart(term(app="web")))
    by_port, by_term = (queue.manifests[key]["spec"]["affinity"] for key in stand_ins(queue))
    off_node = {"key": HOST, "operator": "NotIn", "values": ["node"]}
    assert by_port["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] == [{"matchExpressions": [off_node]}]
    assert by_term["podAntiAffinity"][REQUIRED][0]["namespaces"] == ["a"]
