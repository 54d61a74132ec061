"""What can keep an owner from running is said at apply, and makes the Reservation at risk."""

import pytest

from tests.queue.simulation import cohort, team
from tests.rules.reservation.nightly import OWNER, at, nightly, nodes, running, whole_pool
from tests.support.builders import I915, pod, policy
from tests.support.offline import NOW, context_of, review
from webhook.admission.decide import validate
from webhook.admission.review import review_of
from webhook.conflicts.reservation_risks import reservation_reports

ONE_OFF = {"schedule": None, "leadTime": "0s"}
HUNGRY = nightly(perPod={"devices": 8, "cpu": 16})
FOR_OWNER = {"for": {"namespaces": [OWNER]}}


def warnings(applied, stored=(), cluster=None):
    context = context_of(stored, nodes("ab") if cluster is None else cluster)
    decision = validate(review_of(review(applied)["request"]), context, NOW)
    assert decision.allowed
    return [finding.code for finding in decision.notices]


def limit(**spec):
    return policy("DeviceLimit", "limit", **spec)


AT_APPLY = {
    "all is well": (nightly(), [nightly("other")], []),
    "an edit does not collide with itself": (nightly(pods=2), [nightly(pods=2)], []),
    "a window in the past": (nightly(start=at(-120).isoformat(), **ONE_OFF), [], ["window-passed"]),
    "too few nodes": (nightly(pods=3), [], ["not-enough-nodes"]),
    "no node matches": (
        whole_pool(nodeSelector={"matchLabels": {"a": "b"}}),
        [],
        ["not-enough-nodes", "no-node-selected"],
    ),
    "a double booking": (nightly(pods=2), [nightly("other")], ["double-booked"]),
    "one that takes three to make": (nightly(), [nightly("x"), nightly("y")], ["double-booked"]),
    "weeks from now": (
        nightly(pods=2),
        [nightly("x", start=at(40 * 1440 + 70).isoformat(), **ONE_OFF)],
        ["double-booked"],
    ),
    "with maintenance": (whole_pool(), [nightly()], ["double-booked"]),
    "at other hours": (nightly(pods=2), [nightly("other", schedule="0 20 * * *")], []),
    "with a trial": (nightly(pods=2), [nightly("other", mode="Audit")], []),
    "over a total": (nightly(pods=2), [limit(maxTotal=15)], ["over-limit"]),
    "every node, over a total": (whole_pool(**FOR_OWNER), [limit(maxTotal=15)], ["over-limit"]),
    "every node, within it": (whole_pool(**FOR_OWNER), [limit(maxTotal=16, maxPerPod=1)], []),
    "maintenance needs no cards": (whole_pool(), [limit(maxTotal=1)], []),
    "over a cap": (nightly(), [limit(maxPerPod=4)], ["over-limit"]),
    "over a cap for each device": (HUNGRY, [limit(maxPerDevice={"cpu": 1})], ["over-limit"]),
    "within it": (HUNGRY, [limit(maxPerDevice={"cpu": 2})], []),
    "the owner's share is held": (nightly(), [cohort(nominal=8, stopPolicy="Hold"), team(OWNER)], ["over-limit"]),
    "another share is": (nightly(), [cohort(nominal=8), team(OWNER), team("other", stopPolicy="Hold")], []),
    "a limit for others": (nightly(), [limit(maxPerPod=4, exclude=[{"namespaces": [OWNER]}])], []),
    "a limit on other devices": (nightly(), [limit(maxPerPod=4, devices={"resources": ["amd.com/gpu"]})], []),
    "a limit that comes second": (limit(maxPerNamespace=7), [nightly()], ["over-limit"]),
}


@pytest.mark.parametrize(("applied", "stored", "expected"), AT_APPLY.values(), ids=list(AT_APPLY))
def test_warnings_at_apply(applied, stored, expected):
    assert warnings(applied, stored) == expected


def test_with_no_cluster_nothing_is_said_of_nodes():
    assert warnings(nightly(pods=3), cluster=[]) == []


def quota(hard):
    metadata = {"name": "gpus", "namespace": OWNER}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": metadata,
        "spec": {"hard": {f"requests.{I915}": hard}},
    }


def pending_owner(minutes):
    obj = pod(gpus=8, namespace=OWNER)
    obj["metadata"]["creationTimestamp"] = at(minutes).isoformat()
    return obj


RISKS = {
    "others fill the total": (0, [running("b", 8)], ["OverLimit"]),
    "before the hold, that may change": (-300, [running("b", 8)], []),
    "they end in time": (0, [running("b", 8, activeDeadlineSeconds=600)], []),
    "the owner's own pod holds its part": (0, [pending_owner(0), running("b", 4)], []),
    "a ResourceQuota": (0, [quota(7)], ["OverLimit"]),
    "one that is large enough": (0, [quota(8)], []),
    "anything else that leaves it pending": (70, [pending_owner(60)], ["OwnerPending"]),
    "but not at once": (70, [pending_owner(70)], []),
}


@pytest.mark.parametrize(("minutes", "objects", "expected"), RISKS.values(), ids=list(RISKS))
def test_risks(minutes, objects, expected):
    context = context_of([nightly(), limit(maxTotal=12)], [*nodes("ab"), *objects])
    (found,) = reservation_reports(context, at(minutes))
    assert [risk.reason for risk in found.risks] == expected


RISKS_FOR_EVERY_NODE = {
    "others fill the total": ([running("b", 8)], ["OverLimit"]),
    "what the owner has is not needed again": ([running("a", 8, 61, namespace=OWNER), running("b", 4)], []),
    "a ResourceQuota": ([quota(7)], ["OverLimit"]),
    "none of its pods runs": ([pending_owner(60)], ["OwnerPending"]),
    "one waits for another of its own": ([pending_owner(60), running("a", 8, 61, namespace=OWNER)], []),
}


@pytest.mark.parametrize(("objects", "expected"), RISKS_FOR_EVERY_NODE.values(), ids=list(RISKS_FOR_EVERY_NODE))
def test_risks_under_nodes_all(objects, expected):
    reservation = whole_pool(nodeSelector={"matchLabels": {"kubernetes.io/hostname": "a"}}, **FOR_OWNER)
    (found,) = reservation_reports(context_of([reservation, limit(maxTotal=12)], [*nodes("ab"), *objects]), at(70))
    assert [risk.reason for risk in found.risks] == expected


NEW_QUOTAS = {
    "the name that the others use": ({"name": "gpu"}, []),
    "another name, which counts everyone's GPUs": ({"name": "cards"}, ["quota-miscounts"]),
    "another name for a resource": ({"name": "cores", "resource": "cpu"}, []),
}


@pytest.mark.parametrize(("quota", "expected"), NEW_QUOTAS.values(), ids=list(NEW_QUOTAS))
def test_a_new_team_is_warned_if_its_quota_would_limit_the_others(quota, expected):
    found = warnings(team("new", quotas=[quota | {"nominal": 4}]), [cohort(), team("old", 8)])
    assert [code for code in found if code == "quota-miscounts"] == expected
