"""A quota's `tolerations` open its tainted pool to the pods that count against it, and to no others."""

import copy

from tests.queue.simulation import Simulation, policy
from tests.support.builders import node, pod
from tests.support.offline import check, codes, review
from webhook.admission.decide import mutate
from webhook.admission.review import read_review


def quota(pool, nominal):
    toleration = {"key": "pool", "value": pool, "effect": "NoSchedule"}
    devices = {"nodeSelector": {"matchLabels": {"pool": pool}}}
    return {"name": pool, "nominal": nominal, "devices": devices, "tolerations": [toleration]}


SHARES = [
    policy("FairShare", "root", quotas=[quota("h100", 1), quota("a100", 1)]),
    policy("FairShare", "a", parent="root", match={"namespaces": ["a", "team-a"]}),
]
NODES = [
    node(pool, 8, labels={"pool": pool}, taints=[{"key": "pool", "value": pool, "effect": "NoSchedule"}])
    for pool in ("h100", "a100")
]


def tolerated(manifest):
    return [each.get("value") or each["key"] for each in manifest["spec"].get("tolerations", ())]


def test_each_pod_gets_those_of_its_model_and_keeps_its_own():
    queue = Simulation(SHARES, NODES)
    keys = [queue.submit("a", tolerations=[{"key": "own", "operator": "Exists"}]) for _ in range(3)]
    queue.step()
    assert [tolerated(queue.manifests[key]) for key in keys] == [["own", "h100"], ["own", "a100"], ["own"]]
    assert [queue.cluster.pods[key].node for key in keys] == ["h100", "a100", ""]


def test_a_job_that_names_its_model_gets_them_too():
    queue = Simulation(SHARES, NODES)
    key = queue.submit_job("a", template={"nodeSelector": {"pool": "a100"}})
    queue.step()
    (created,) = queue.create_pods(key, 1)
    queue.step()
    assert queue.cluster.pods[created].node == "a100"


def test_a_capacity_check_knows_that_they_will_come():
    policies = [*SHARES, policy("CapacityCheck")]
    assert codes(check(policies, pod(gpus=1), cluster=NODES)) == []
    assert codes(check(policies, pod(gpus=1, namespace="other"), cluster=NODES)) == ["never-fits"]


def test_the_pods_manifest_can_be_applied_again():
    queue = Simulation(SHARES, NODES)
    key = queue.submit("a", tolerations=[{"key": "own", "operator": "Exists"}])
    queue.step()
    applied = copy.deepcopy(stored := queue.manifests[key])
    del applied["spec"]["tolerations"][1]
    assert mutate(read_review(review(applied, "UPDATE", stored)), queue.context, queue.now).mutated == stored
