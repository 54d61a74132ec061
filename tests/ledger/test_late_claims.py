"""Caps on pods and claims that are in flight together."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ledger.replica import Replica, created, total
from tests.support.builders import claim, container, offered, pod, policy, request, template

LABELLED = {"selector": {"matchLabels": {"capped": "yes"}}}
TWO_REQUESTS = claim(request("a", count=2), request("b", count=2))
TOGETHER = {
    "a pod and its claim": ({"maxPerPod": 2}, [pod(gpus=1, claims=["claim"]), claim(request(count=2))], "pod-cap"),
    "or template": ({"maxPerPod": 2}, [pod(gpus=1, templates=["template"]), template(request(count=2))], "pod-cap"),
    "two claims": ({"maxPerPod": 1}, [pod(claims=["a", "b"]), claim(name="a"), claim(name="b")], "pod-cap"),
    "that fit": ({"maxPerPod": 2}, [pod(claims=["a", "b"]), claim(name="a"), claim(name="b")], None),
    "a container": ({"maxPerContainer": 3}, [pod(claims=["claim"]), TWO_REQUESTS], "container-cap"),
    "that uses one request": (
        {"maxPerContainer": 3},
        [pod(container(gpus=1, claims=["claim/a"]), claims=["claim"]), TWO_REQUESTS],
        None,
    ),
    "a policy for some pods": (
        {"maxPerPod": 1, "match": LABELLED},
        [pod(claims=["claim"], labels={"capped": "yes"}), claim(request(count=2))],
        "pod-cap",
    ),
    "and another pod": ({"maxPerPod": 1, "match": LABELLED}, [pod(claims=["claim"]), claim(request(count=2))], None),
    "another namespace": ({"maxPerPod": 1}, [pod(gpus=1, claims=["claim"]), claim(namespace="team-b")], None),
    "too many CPUs for each device": (
        {"maxPerDevice": {"cpu": 8}},
        [pod(container(limits={"cpu": "17"}), claims=["claim"]), claim(request(count=2))],
        "per-device-cap",
    ),
    "just enough devices": (
        {"maxPerDevice": {"cpu": 8}},
        [pod(container(limits={"cpu": "16"}), claims=["claim"]), claim(request(count=2))],
        None,
    ),
    "admin access": (
        {"adminAccess": "Deny", "match": LABELLED},
        [pod(claims=["claim"], labels={"capped": "yes"}), claim(request(adminAccess=True))],
        "admin-access",
    ),
}


@pytest.mark.parametrize(("spec", "objects", "code"), TOGETHER.values(), ids=list(TOGETHER))
def test_whichever_comes_last_is_held_to_the_cap(spec, objects, code):
    for order in permutations(objects):
        replica = Replica(policy("DeviceLimit", **spec))
        assert [replica.codes(created(obj)) for obj in order] == [[]] * (len(order) - 1) + [[code] if code else []]


def test_a_claim_cannot_be_swapped_under_a_pod_in_flight():
    replica = Replica(policy("DeviceLimit", maxPerPod=2), stored=[created(claim())])
    assert replica.admits(pod(gpus=1, claims=["claim"]))
    replica.cluster.remove("ResourceClaim", "team-a/claim")
    assert replica.codes(created(claim(request(count=2)))) == ["pod-cap"]


@pytest.mark.parametrize("owner_name", ["pod", "false"])
@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize(
    ("limit", "code"), [(total(3), "cluster-total"), (policy("DeviceLimit", maxPerPod=3), "pod-cap")]
)
def test_edits_in_flight_add_up(limit, code, is_stored, owner_name):
    owner, claims = created(pod(templates=["a", "b"])), [created(claim(request(count=2), name=name)) for name in "ab"]
    replica = Replica(limit, stored=claims + [owner] * is_stored)
    assert is_stored or replica.book(owner) == []
    edits = [offered(old, owner, old["metadata"]["name"]) for old in claims]
    for edit in edits:
        edit["metadata"]["ownerReferences"][0]["name"] = owner_name
    assert [replica.codes(new, old=old) for new, old in zip(edits, claims, strict=True)] == [[], [code]]


def test_a_pod_without_claims_needs_no_ledger_for_a_cap():
    replica = Replica(policy("DeviceLimit", maxPerPod=2))
    assert replica.admits(pod(gpus=2))
    assert replica.entries == []


OBJECTS = st.one_of(
    st.builds(
        pod,
        name=st.sampled_from("pqr"),
        gpus=st.integers(0, 2),
        claims=st.lists(st.sampled_from("ab"), unique=True),
        templates=st.lists(st.just("t"), max_size=1),
    ),
    st.builds(lambda name, size: claim(request(count=size), name=name), st.sampled_from("ab"), st.integers(1, 3)),
    st.builds(lambda size: template(request(count=size), name="t"), st.integers(1, 3)),
)


@given(st.lists(OBJECTS | st.sampled_from(["Pod", "ResourceClaim", "ResourceClaimTemplate"]), min_size=6, max_size=20))
def test_the_cap_holds_however_each_watch_lags(steps):
    """A kind's name stands for the next event of its watch."""
    replica, stored, lagging = Replica(policy("DeviceLimit", maxPerPod=3)), {}, []
    for step in steps:
        if isinstance(step, str):
            if obj := next((obj for obj in lagging if obj["kind"] == step), None):
                lagging.remove(obj)
                replica.cluster.apply(obj)
        elif replica.book(obj := created(step)) == [] and stored.setdefault(obj["metadata"]["name"], obj) is obj:
            lagging.append(obj)
    claims = [obj for obj in stored.values() if obj["kind"] != "Pod"]
    truth = Replica(policy("DeviceLimit", maxPerPod=3), stored=claims)
    assert all(truth.book(obj, dry_run=True) == [] for obj in stored.values() if obj["kind"] == "Pod")
