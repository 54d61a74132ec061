"""Which pods get past a guard: by the labels and the gate of admission, and by what the leader corrects."""

import pytest

from tests.rules.reservation.nightly import OWNER, at, guard, nightly, nodes, restarting, running
from tests.support.builders import NAMESPACE, namespace, pod
from tests.support.kueue import INSTALLED, ITS_GATE
from tests.support.offline import NOW, check, context_of, review
from webhook.admission.decide import mutate
from webhook.admission.review import review_of
from webhook.model.budget import Budget
from webhook.model.pods.pod import QUEUE_GATE, read_pod
from webhook.rules.reservation.access_labels import GPU_LABEL, access_label
from webhook.rules.reservation.anti_affinity import repelled_by
from webhook.rules.reservation.holds import holds_at
from webhook.rules.reservation.pending_pods import ActiveHold, PendingPods

BY_LABEL = {"for": {"namespaces": [OWNER], "selector": {"matchLabels": {"run": "yes"}}}}
ALL_PODS = {"holdAgainst": "AllPods"}
ON_A = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
ACCESS = access_label("nightly")
CLUSTER = [*nodes("ab"), namespace(), namespace(OWNER), namespace("tools")]


def admitted(obj, minutes=-300, cluster=(), **spec):
    return check([nightly(**spec)], obj, cluster=[*CLUSTER, *cluster], now=at(minutes)).obj


def is_repelled(obj, **spec):
    context = context_of([nightly(**spec)], CLUSTER)
    (reservation,) = context.policies
    return any(pods.includes(read_pod(obj)) for pods in repelled_by(reservation, context, NOW, Budget.unlimited()))


NEW_PODS = {
    "a non-owner": ({}, pod(gpus=1), True),
    "the owner": ({}, pod(gpus=1, namespace=OWNER), False),
    "the access label, by hand": ({}, pod(gpus=1, labels={ACCESS: "true"}), True),
    "backfill": ({}, pod(gpus=1, activeDeadlineSeconds=60), False),
    "not matched": ({"match": {"namespaces": ["tools"]}}, pod(gpus=1), False),
    "no devices": ({}, pod(), False),
    "no devices, under AllPods": (ALL_PODS, pod(), True),
    "the owner's, with none": (ALL_PODS, pod(namespace=OWNER), False),
    "the owner's by label, with none": (ALL_PODS | BY_LABEL, pod(namespace=OWNER, labels={"run": "yes"}), False),
    "another in the owner's namespace": (ALL_PODS | BY_LABEL, pod(namespace=OWNER), True),
    "an exempt one": (ALL_PODS, pod(namespace="kube-system"), False),
    "an excluded one": (ALL_PODS | {"exclude": [{"namespaces": ["tools"]}]}, pod(namespace="tools"), False),
    "a daemon": (ALL_PODS, pod(labels={"pod-template-generation": "1"}), False),
    "an owner by condition": (ALL_PODS | {"for": {"condition": "true"}}, pod(gpus=1), False),
}


@pytest.mark.parametrize(("spec", "obj", "expected"), NEW_PODS.values(), ids=list(NEW_PODS))
def test_whom_a_guard_repels(spec, obj, expected):
    mutated = admitted(obj, **spec)
    assert is_repelled(mutated, **spec) == expected
    assert not mutate(review_of(review(mutated)["request"]), context_of([nightly(**spec)]), at(-300)).patch


@pytest.mark.parametrize("minutes", [-300, 0, 70])
@pytest.mark.parametrize("where", [NAMESPACE, OWNER])
def test_nothing_but_labels_and_the_gate_is_added(minutes, where):
    obj = pod(gpus=1, namespace=where, **ON_A)
    mutated = admitted(obj, minutes, whenBlocked="Wait", **ALL_PODS)["spec"]
    assert mutated.pop("schedulingGates", None) == (None if minutes < -60 else [{"name": QUEUE_GATE}])
    assert mutated == check([], obj).obj["spec"]


@pytest.mark.parametrize(
    ("spec", "obj"),
    [({"mode": "Warn"}, pod(gpus=1)), ({"match": {"namespaces": ["x"]}}, pod(gpus=1)), ({}, pod(gpus=1, nodeName="a"))],
)
def test_pods_that_are_left_alone(spec, obj):
    assert admitted(obj, 0, **spec) == check([], obj).obj


GATED = {
    "it can run only on the held node": (pod(gpus=1, **ON_A), [], True),
    "which is cordoned": (pod(gpus=1, **ON_A), [*nodes("a", unschedulable=True), guard("a")], True),
    "or restarting": (pod(gpus=1, **ON_A), [restarting("a"), guard("a")], True),
    "the others are cordoned": (pod(gpus=1), nodes("b", unschedulable=True), True),
    "the scheduler may preempt for it elsewhere": (pod(gpus=1), [running("b", 8), guard("a")], False),
    "it fits no node": (pod(gpus=9), [], False),
    "it may backfill": (pod(gpus=1, activeDeadlineSeconds=60, **ON_A), [], False),
    "Kueue queues it": (pod(gpus=1, schedulingGates=ITS_GATE, **ON_A), [INSTALLED], False),
}


@pytest.mark.parametrize(("obj", "cluster", "expected"), GATED.values(), ids=list(GATED))
def test_a_non_owner_is_gated_if_it_can_only_wait(obj, cluster, expected):
    assert (QUEUE_GATE in str(admitted(obj, 0, cluster, whenBlocked="Wait")["spec"])) == expected


BACKFILL = admitted(pod(gpus=1, activeDeadlineSeconds=1800))
LABELLED = {GPU_LABEL: "true"}
CORRECTIONS = {
    "a labelled non-owner needs nothing": ({}, admitted(pod(gpus=1)), 0, None),
    "a pod older than the reservation": ({}, pod(gpus=1), 0, LABELLED),
    "backfill keeps its access": ({}, BACKFILL, 29, None),
    "until it would overrun": ({}, BACKFILL, 30, {ACCESS: None}),
    "old backfill may start": ({}, pod(gpus=1, activeDeadlineSeconds=1800), 29, LABELLED | {ACCESS: "true"}),
    "access that a tenant wrote": ({}, pod(gpus=1, labels=LABELLED | {ACCESS: ""}), 0, {ACCESS: None}),
    "an owner labelled for another reservation": (
        {},
        pod(gpus=1, namespace=OWNER, labels=LABELLED),
        0,
        {ACCESS: "true"},
    ),
    "an owner that the guard knows": (ALL_PODS, pod(namespace=OWNER), 0, None),
    "one that only a condition tells": (ALL_PODS | {"for": {"condition": "true"}}, pod(), 0, {ACCESS: "true"}),
    "a bound pod": ({}, running("a"), 0, None),
}


@pytest.mark.parametrize(("spec", "obj", "minutes", "expected"), CORRECTIONS.values(), ids=list(CORRECTIONS))
def test_what_the_leader_corrects(spec, obj, minutes, expected):
    context, pace = context_of([nightly(**spec)], [*CLUSTER, obj]), Budget.unlimited()
    ((reservation, window, _),) = holds_at(context, NOW)
    pending = PendingPods(
        [ActiveHold(reservation, window, tuple(repelled_by(reservation, context, NOW, pace)))], context
    )
    for moment in (NOW, at(minutes)):
        pending.refresh(moment, pace)
    assert [patch for _, patch in pending.mislabelled.values()] == ([expected] if expected else [])


def test_long_names_make_distinct_labels():
    first, second = (access_label("a" * 200 + end).partition("/")[2] for end in "xy")
    assert (len(first), first == second) == (63, False)
