"""A service keeps its replicas through a rollout in a hold's lead time, and gains none."""

import pytest

from tests.queue.simulation import cohort
from tests.rules.reservation.nightly import at, guard, nightly, nodes, whole_pool
from tests.support.builders import NAMESPACE, container, namespace, node, pod, policy, workload
from tests.support.offline import NOW, check, codes, context_of, review
from tests.support.workloads import replica
from webhook.admission.decide import mutate
from webhook.admission.offline import admit
from webhook.admission.review import read_review
from webhook.model.budget import Budget
from webhook.rules.reservation.access_labels import GPU_LABEL, access_label
from webhook.rules.reservation.holds import holds_at
from webhook.rules.reservation.pending_pods import ActiveHold, PendingPods

ON_A = {"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "a"}}}
PASS = access_label("maintenance")


def serving(reservation=None, kind="ReplicaSet", others=()):
    cluster = [namespace(), *nodes("a"), *others, replica("old", kind=kind, nodeName="a")]
    return context_of([reservation or whole_pool()], cluster)


def gets_in(context, manifest, minutes=0):
    result = admit(manifest, context, at(minutes))
    context.cluster.remove("Pod", f"{NAMESPACE}/{manifest['metadata']['name']}")
    has_pass = any(label.startswith(access_label("")) for label in result.obj["metadata"]["labels"])
    assert codes(result) == ([] if has_pass else ["node-held"])
    return has_pass


def test_a_new_revision_gets_in_until_the_start():
    assert gets_in(serving(), replica("new", "two"))
    assert not gets_in(serving(), replica("new", "two"), minutes=60)


@pytest.mark.parametrize(
    "manifest",
    [replica("more"), replica("new", "two", "other"), replica("new", "two", namespace="b"), replica("job", kind="Job")],
    ids=["scaling up", "another service", "another namespace", "a Job"],
)
def test_what_replaces_nothing_stays_out(manifest):
    assert not gets_in(serving(), manifest)


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "DaemonSet"])
def test_a_replica_that_has_left_is_replaced_once_and_soon(kind):
    context, successor = serving(kind=kind), replica("new", kind=kind)
    leaving = replica("old", kind=kind, nodeName="a")
    leaving["metadata"]["deletionTimestamp"] = NOW.isoformat()
    context.cluster.apply(leaving)
    assert gets_in(context, successor)
    context.cluster.remove("Pod", f"{NAMESPACE}/old")
    assert gets_in(context, successor)
    assert not gets_in(context, successor, minutes=15)
    context.cluster.apply(replica("first", kind=kind, nodeName="a"))
    assert not gets_in(context, successor)


def test_an_owner_that_evicts_nobody_keeps_what_drains():
    assert not gets_in(serving(nightly()), replica("new", "two"))
    context = serving(nightly(atStart="Evict"))
    assert gets_in(context, replica("new", "two"))
    context.cluster.forbidden = frozenset({"Pod"})
    assert not gets_in(context, replica("new", "two"))


def test_a_service_that_runs_elsewhere_stays_out():
    cluster = [*nodes("a"), node("b", gpus=1), replica("old", nodeName="b")]
    assert not gets_in(context_of([whole_pool(**ON_A)], cluster), replica("new", "two"))


def test_a_successor_tries_other_nodes_first_and_loses_its_pass_with_its_place():
    context = serving(whole_pool(**ON_A), others=nodes("b"))
    admitted = admit(replica("new", "two"), context, NOW)
    assert not codes(admitted)
    assert PASS not in admitted.obj["metadata"]["labels"]
    (hold,) = holds_at(context, NOW)
    pending = PendingPods([ActiveHold(hold.policy, hold.window, ())], context)

    def patches(minutes=0):
        pending.refresh(at(minutes), Budget.unlimited())
        return [patch for _, patch in pending.mislabelled.values()]

    assert patches() == []
    turned_away = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    context.cluster.apply(admitted.obj | {"status": turned_away})
    assert patches() == [{PASS: "true"}]
    context.cluster.apply(replica("new", "two", labels={GPU_LABEL: "true", PASS: "true"}))
    assert patches() == []
    context.cluster.remove("Pod", f"{NAMESPACE}/old")
    context.cluster.apply(replica("sibling", "two", nodeName="b"))
    assert patches(1) == [{PASS: None}]


EDITS = {
    "its successors may follow": (whole_pool(), 0, [], []),
    "the window is open": (whole_pool(), 61, [], ["rollout-held"]),
    "an owner waits": (nightly(), 0, [], ["rollout-held"]),
    "another node has room": (nightly(**ON_A), 0, nodes("b"), []),
    "but not for all": (nightly(**ON_A), 0, [node("b", gpus=1), replica("second", nodeName="a")], ["rollout-held"]),
}


@pytest.mark.parametrize(("reservation", "minutes", "others", "warnings"), EDITS.values(), ids=list(EDITS))
def test_a_rollout_that_would_lose_replicas_is_warned(reservation, minutes, others, warnings):
    old, new = (workload("Deployment", pod(container(gpus=1, image=image)), name="llm") for image in ("old", "new"))
    context = serving(reservation, others=[guard("a", reservation), *others])
    decision = mutate(read_review(review(new, "UPDATE", old)), context, at(minutes))
    assert [notice.code for notice in decision.notices] == warnings


@pytest.mark.parametrize("queue", [[], [cohort(nominal=8)]], ids=["no queue", "queued"])
@pytest.mark.parametrize(
    ("limit", "is_warned"),
    [
        ({"defaultRuntime": "30m"}, False),
        ({"defaultRuntime": "2h"}, True),
        ({"maxRuntime": "30m", "mode": "Warn"}, True),
    ],
)
def test_a_job_backfills_by_the_deadline_that_its_pods_will_get(queue, limit, is_warned):
    policies = [whole_pool(), policy("DeviceLimit", **limit), *queue]
    notices = check(policies, workload("Job", pod(gpus=1)), cluster=nodes("a")).decision.notices
    assert any(notice.code in ("node-held", "hold-wait") for notice in notices) == is_warned
