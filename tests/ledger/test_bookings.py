"""Objects that were admitted and are not in the view yet."""

from fractions import Fraction
from itertools import product
from time import perf_counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ledger.replica import Replica, created, total
from tests.support.builders import claim, pod, policy, request, template
from tests.support.offline import NOW, review, write
from webhook.admission.review import review_of
from webhook.cache.cache import ClusterCache
from webhook.cache.policy_sources import PolicyFiles
from webhook.ledger.batch import MOST_BYTES, MOST_BYTES_PER_NAMESPACE, OVERDUE_SECONDS
from webhook.ledger.expiry import FAILING_SECONDS, failing_namespaces, updated_failures
from webhook.ledger.format import Contents, UnreadableLedger, as_config_map, read_contents
from webhook.rules.device_limit.totals import LedgerEntry
from webhook.rules.device_limit.usage import LimitCharge
from webhook.server.handler import ReviewHandler

ORDERS = {
    "pods in flight add up": [pod(name="a", gpus=1), pod(name="b", gpus=1), pod(name="c", gpus=1)],
    "one name counts once": [*[pod(gpus=1)] * 5, pod(name="b", gpus=1), pod(name="c", gpus=1)],
    "a claim raises a pod in flight": [pod(gpus=1, claims=["claim"]), claim(request(count=2))],
    "a pod finds a claim in flight": [claim(request(count=2)), pod(gpus=1, claims=["claim"])],
    "a shared claim counts once": [
        claim(request(count=2)),
        *(pod(name=name, claims=["claim"]) for name in "abc"),
        pod(gpus=1),
    ],
    "a template raises every pod in flight": [*(pod(name=name, templates=["template"]) for name in "abc"), template()],
    "each pod finds a template in flight": [template(), *(pod(name=name, templates=["template"]) for name in "abc")],
}


@pytest.mark.parametrize("objects", ORDERS.values(), ids=list(ORDERS))
def test_only_the_last_goes_past_a_total_of_two(objects):
    replica = Replica(total(2))
    assert [replica.admits(obj) for obj in objects] == [True] * (len(objects) - 1) + [False]


def test_a_dry_run_gets_the_verdict_and_books_nothing():
    replica = Replica(total(1))
    assert replica.admits(pod(name="dry", gpus=1), dry_run=True)
    assert replica.admits(pod(name="real", gpus=1))
    [finding] = replica.book(created(pod(name="dry", gpus=1)), dry_run=True)
    assert "1 of them by creates still in flight" in finding.problem
    assert finding.remedy.startswith("retry")


def test_a_pod_that_came_and_went_frees_its_room():
    replica, first = Replica(total(1)), created(pod(gpus=1))
    replica.book(first)
    replica.cluster.apply(first)
    replica.cluster.remove("Pod", "team-a/pod")
    assert replica.admits(pod(name="next", gpus=1))


def test_a_controller_whose_pods_never_appear_gets_a_quarter_of_the_room():
    replica = Replica(total(8))
    answers = [replica.book(created(pod(name=f"p{index}", gpus=1), "stuck")) for index in range(3)]
    assert answers == [[], [], None]
    [finding] = replica.book(created(pod(gpus=1), "stuck"), after=OVERDUE_SECONDS)
    assert finding.code == "total-retry"
    assert replica.book(created(pod(gpus=6), "other")) == []


def test_one_namespace_cannot_fill_the_ledger():
    replica = Replica(policy("DeviceLimit", maxTotal=10**6))
    filler = LedgerEntry("Pod", "team-a", "x" * MOST_BYTES_PER_NAMESPACE, "uid", "", NOW.timestamp(), ())
    replica.entries = [filler]
    assert replica.book(created(pod(gpus=1))) is None
    assert replica.codes(created(pod(gpus=1)), after=OVERDUE_SECONDS) == ["total-retry"]
    assert replica.admits(pod(gpus=1, namespace="team-b"))


def test_nor_can_several():
    replica = Replica(policy("DeviceLimit", maxPerNamespace=10**6))
    for team, index in product("abcdef", range(8)):
        replica.book(created(pod(name=f"{index}{'x' * 10_000}", namespace=team, gpus=1)))
    assert replica.admits(pod(gpus=1, namespace="team-b"))


def test_a_policy_on_trial_takes_no_space_from_an_enforced_one():
    replica = Replica(total(8), policy("DeviceLimit", "trial", mode="Audit", maxTotal=10**6))
    charges = (LimitCharge("trial", "x" * MOST_BYTES, 1),)
    replica.entries = [LedgerEntry("Pod", "team-a", "filler", "uid", "stuck", NOW.timestamp(), charges)]
    assert replica.book(created(pod(name="first", gpus=8), "stuck")) == []
    assert [charge.policy for charge in replica.entries[-1].charges] == ["policy"]
    assert replica.codes(created(pod(gpus=1))) == ["cluster-total"]


@pytest.mark.parametrize("owners", [[None] * 16, [f"owner-{index}" for index in range(16)]], ids=["bare", "owned"])
def test_a_namespace_whose_pods_never_appear_leaves_the_rest_to_others(owners):
    replica = Replica(policy("DeviceLimit", maxTotal=16))
    answers = [replica.book(created(pod(name=f"p{index}", gpus=1), owner)) for index, owner in enumerate(owners)]
    assert answers == [[]] * 4 + [None] * 12
    assert replica.codes(created(pod(gpus=1)), after=OVERDUE_SECONDS) == ["total-retry"]
    assert replica.admits(pod(gpus=12, namespace="team-b"))


def test_a_namespace_whose_pods_appear_gets_the_whole_total():
    replica, waiting = (
        Replica(policy("DeviceLimit", maxTotal=16)),
        [created(pod(name=f"p{i}", gpus=1)) for i in range(30)],
    )
    while waiting:
        answers = [(obj, replica.book(obj)) for obj in waiting]
        for obj in (obj for obj, answer in answers if answer == []):
            replica.cluster.apply(obj)
        waiting = [obj for obj, answer in answers if answer is None]
    assert len(replica.cluster.pods) == 16


def test_a_namespace_that_fails_twice_over_cannot_take_the_total_with_one_pod():
    def failed(booked):
        return [
            LedgerEntry("Pod", "team-a", name, name, "", booked, (LimitCharge("policy", name, 8),)) for name in "ab"
        ]

    once = updated_failures({}, failed(0), {"policy"}, 45)
    twice = updated_failures(once, failed(46), {"policy"}, 91)
    assert [
        failing_namespaces(once, 45),
        failing_namespaces(twice, 91),
        failing_namespaces(twice, 91 + FAILING_SECONDS),
    ] == [set(), {"team-a"}, set()]
    assert updated_failures(once, failed(46), set(), 91) == once
    replica = Replica(policy("DeviceLimit", maxTotal=16))
    assert replica.codes(created(pod(gpus=16)), failing={"team-a"}) == ["total-retry"]
    assert replica.admits(pod(gpus=4), failing={"team-a"})


NAMES = st.sampled_from("ab")
OBJECTS = st.one_of(
    st.builds(
        pod,
        name=st.sampled_from("pqrst"),
        gpus=st.integers(0, 2),
        claims=st.lists(NAMES, max_size=1),
        templates=st.lists(st.just("t"), max_size=1),
    ),
    st.builds(lambda name, size: claim(request(count=size), name=name), NAMES, st.integers(1, 3)),
    st.builds(lambda size: template(request(count=size), name="t"), st.integers(1, 3)),
)
KINDS = st.sampled_from(["Pod", "ResourceClaim", "ResourceClaimTemplate"])


@given(st.lists(OBJECTS | KINDS, min_size=8, max_size=30))
def test_the_total_holds_however_each_watch_lags(steps):
    """A kind's name stands for the next event of its watch."""
    replica, truth, lagging = Replica(total(4)), Replica(total(4)), []
    for step in steps:
        if isinstance(step, str):
            if obj := next((each for each in lagging if each["kind"] == step), None):
                lagging.remove(obj)
                replica.cluster.apply(obj)
            continue
        obj = created(step)
        if replica.book(obj) == [] and truth.cluster.version(obj["kind"], f"team-a/{obj['metadata']['name']}") is None:
            truth.cluster.apply(obj)
            lagging.append(obj)
        assert truth.usage.accounts["policy"].total <= 4


def test_the_stored_format_is_version_1_and_exact():
    entry = LedgerEntry(
        "Pod", "a", "p", "uid", "", 5.0, (LimitCharge("quota", "a/pod/p/gpu", Fraction(1, 7), "a/template/t"),)
    )
    contents = Contents((entry,), {"Pod": 12}, 6.0)
    stored = as_config_map(contents, "gpuwarden", "")
    assert stored["data"] == {
        "ledger.json": '{"version":1,"written":6.0,"seen":{"Pod":12},"entries":[{"kind":"Pod","namespace":"a",'
        '"name":"p","uid":"uid","controller":"","booked":5.0,"charges":[["quota","a/pod/p/gpu","1/7","a/template/t"]]}]}'
    }
    assert read_contents(stored) == contents
    with pytest.raises(UnreadableLedger, match="version"):
        read_contents({"data": {"ledger.json": stored["data"]["ledger.json"].replace(":1,", ":2,")}})


@pytest.mark.parametrize("mode", ["Enforce", "Warn"])
async def test_a_snapshot_server_remembers_what_it_admitted(tmp_path, mode):
    policies = PolicyFiles([write(tmp_path / "policy.yaml", policy("DeviceLimit", maxTotal=2, mode=mode))])
    admitter, said = ReviewHandler(ClusterCache(policies)), []
    for index, dry_run in enumerate([True, False, False, False]):
        body = review(pod(name=f"p{index}", gpus=1), dryRun=dry_run)
        decision = await admitter.validate(review_of(body["request"]), perf_counter() + 60)
        said.append(len(decision.violations + decision.notices))
    assert said == [0, 0, 0, 1]
    assert decision.allowed == (mode == "Warn")
