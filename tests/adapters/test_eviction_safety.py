"""The warning for workloads that the queue cannot stop without risk of failing them."""

import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import NAMESPACE, container, pod, workload
from tests.support.kueue import INSTALLED
from tests.support.offline import NOW, check, context_of
from tests.support.workloads import RUNNABLE_KINDS, asking, controlled_by, custom, examples, ray_spec, runnable
from webhook.admission.offline import admit

RECLAIMS = {"reclaim": "Evict"}
GPU, CPU = asking(1), asking(0)


def shares(own=(), other=RECLAIMS):
    return [cohort(), team(NAMESPACE, 8, **dict(own)), team("other", 8, **other)]


def warnings_for(manifest, policies=None):
    decision = check(policies or shares(), manifest, cluster=[INSTALLED]).decision
    assert decision.allowed
    return [finding for finding in (*decision.notices, *decision.audited) if finding.code == "eviction-fails-job"]


def ray_job(head=CPU, autoscaled=False, **spec):
    cluster = ray_spec(head, {"groupName": "gpu", "replicas": 1, "template": GPU})
    return custom("RayJob", {"rayClusterSpec": cluster | {"enableInTreeAutoscaling": autoscaled}, **spec})


def volcano_job(of_gpu_task=(), of_cpu_task=(), **spec):
    tasks = ((GPU, of_gpu_task), (CPU, of_cpu_task))
    tasks = [{"replicas": 1, "template": template, "policies": list(policies)} for template, policies in tasks]
    return custom("VolcanoJob", {"tasks": tasks, **spec})


def nightly(kind, job):
    return custom(kind, {"schedule": "0 3 * * *", "jobTemplate": job})


def workflow(step=(), **spec):
    steps = (
        {"name": "prepare", "container": container()},
        {"name": "train", "container": container(gpus=1), **dict(step)},
    )
    return custom("Workflow", {"templates": list(steps), **spec})


def retrying(retry_policy):
    return {"retryStrategy": {"limit": 3, "retryPolicy": retry_policy}}


SHUT_DOWN, RESTARTS = "set shutdownAfterJobFinishes: true", [{"event": "PodEvicted", "action": "RestartJob"}]
NO_POLICIES = "remove its policies for evicted, failed and pending pods"
RETRY = "set retryStrategy.retryPolicy to OnError or Always"
WORKLOADS = {
    **{kind: (runnable(kind, "app"), None) for kind in RUNNABLE_KINDS},
    **{kind: (examples(container(gpus=1))[kind][0], None) for kind in ("LeaderWorkerSet", "RayService", "Notebook")},
    **{kind: (workload(kind, pod(gpus=1)), None) for kind in ("Deployment", "CronJob")},
    "a bare pod": (pod(gpus=1), None),
    "a RayJob that keeps its cluster": (ray_job(), SHUT_DOWN),
    "an interactive one": (ray_job(submissionMode="InteractiveMode"), f"{SHUT_DOWN} and use another submissionMode"),
    "an autoscaled one": (ray_job(autoscaled=True), None),
    "an autoscaled one with GPUs on its head": (ray_job(GPU, autoscaled=True), SHUT_DOWN),
    "one that another workload made": (controlled_by(ray_job(), custom("RayCronJob", {})), None),
    "one of Kueue's": (custom("RayJob", ray_job()["spec"], labels={"kueue.x-k8s.io/queue-name": "gpus"}), None),
    "a RayCronJob": (nightly("RayCronJob", ray_job()["spec"]), SHUT_DOWN),
    "one whose jobs shut down": (nightly("RayCronJob", runnable("RayJob", "")["spec"]), None),
    "a Volcano Job": (volcano_job(), None),
    "one with a policy": (volcano_job(policies=RESTARTS), NO_POLICIES),
    "one with a policy for its GPU task": (volcano_job(of_gpu_task=RESTARTS), NO_POLICIES),
    "one with a policy for another task": (volcano_job(of_cpu_task=RESTARTS), None),
    "a Volcano CronJob": (nightly("VolcanoCronJob", {"spec": volcano_job(RESTARTS)["spec"]}), NO_POLICIES),
    "an Argo step": (workflow(), RETRY),
    "one that retries errors": (workflow(retrying("OnError")), None),
    "one whose workflow does": (workflow(**retrying("Always")), None),
    "one whose defaults do": (workflow(templateDefaults=retrying("Always")), None),
    "one that retries only failures": (workflow(retrying("OnFailure"), **retrying("Always")), RETRY),
    "a CronWorkflow": (custom("CronWorkflow", {"workflowSpec": workflow()["spec"]}), RETRY),
    "one with retries": (custom("CronWorkflow", {"workflowSpec": workflow(retrying("Always"))["spec"]}), None),
}


@pytest.mark.parametrize(("manifest", "remedy"), WORKLOADS.values(), ids=WORKLOADS)
def test_only_what_cannot_be_stopped_safely_is_warned(manifest, remedy):
    assert [finding.remedy for finding in warnings_for(manifest)] == [remedy] * bool(remedy)


POLICIES = {
    "another share reclaims": (shares(), True),
    "its own share preempts": (shares({"preempt": "LowerPriority"}, {}), True),
    "nobody evicts": (shares(other={}), False),
    "only its own share reclaims": (shares(RECLAIMS, {}), False),
    "its share cannot borrow": (shares({"borrowingLimit": 0}), False),
    "the share that reclaims is in another tree": ([*shares(other={}), team("far", 8, parent=None, **RECLAIMS)], False),
    "the share that reclaims only warns": (shares(other=RECLAIMS | {"mode": "Warn"}), False),
    "its share only warns": (shares({"mode": "Warn"}), False),
    "it is protected": (shares({"protected": {"namespaces": [NAMESPACE]}}), False),
}


@pytest.mark.parametrize(("policies", "is_warned"), POLICIES.values(), ids=POLICIES)
def test_it_is_warned_only_where_it_could_be_evicted(policies, is_warned):
    assert bool(warnings_for(ray_job(), policies)) == is_warned


def test_nobody_is_warned_if_gpuwarden_may_not_evict():
    context = context_of(shares())
    context.cluster.forbidden = frozenset({"Pod"})
    assert admit(ray_job(), context, NOW).decision.notices == []


def test_the_wording():
    assert list(map(str, warnings_for(ray_job()))) == [
        'FairShare "team-a": [eviction-fails-job] the share may evict its pods, which can fail the RayJob '
        "(set shutdownAfterJobFinishes: true)"
    ]
