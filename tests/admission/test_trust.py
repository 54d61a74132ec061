"""What tenants write into their objects' metadata lifts no limit."""

import json

import pytest

from tests.ledger.replica import HARDWARE, created
from tests.queue.simulation import GATE, cohort, team
from tests.support.builders import I915, claim, container, offered, pod, policy, request, template, workload
from tests.support.offline import NOW, context_of, review
from webhook.admission.decide import validate
from webhook.admission.review import review_of, write_answer
from webhook.cluster.state import MOST_OFFERS, MOST_OFFERS_READ
from webhook.model.kueue import KUEUE_QUEUE_LABEL

EXTENDED = {"resource.kubernetes.io/extended-resource-claim": "true"}
LIMITS = {
    "pod-cap": [policy("DeviceLimit", maxPerPod=3)],
    "namespace-total": [policy("DeviceLimit", maxPerNamespace=3)],
    "queue-claim-late": [cohort(nominal=8), team("team-a")],
}
OWNER = created(pod(gpus=1, templates=["template"]))
LARGE = claim(request(count=3))


def decide(policies, stored, obj, old=None):
    body = review(obj, "UPDATE" if old else "CREATE", old)
    return validate(review_of(body["request"]), context_of(policies, [*HARDWARE, *stored]), NOW)


def codes(*args):
    return [finding.code for finding in decide(*args).violations]


def with_metadata(obj, **metadata):
    return obj | {"metadata": obj["metadata"] | metadata}


def naming(a_pod, claim_name):
    return a_pod | {"status": {"resourceClaimStatuses": [{"name": "template", "resourceClaimName": claim_name}]}}


FALSE_NAME = offered(LARGE, OWNER)
FALSE_NAME["metadata"]["ownerReferences"][0]["name"] = "other"
SECOND_OWNER = offered(LARGE, OWNER)
SECOND_OWNER["metadata"]["ownerReferences"].insert(0, {"kind": "Pod", "name": "other", "uid": "other"})
GAINS = {
    "the scheduler's annotation": ([pod(gpus=1, claims=["claim"])], with_metadata(LARGE, annotations=EXTENDED), None),
    "on a template": ([OWNER], with_metadata(template(request(count=3)), annotations=EXTENDED), None),
    "a claim that says it was generated": ([OWNER, template()], offered(LARGE, OWNER), None),
    "an edit that says so": ([OWNER, LARGE], offered(LARGE, OWNER), LARGE),
    "an edit that makes the owner a controller": (
        [OWNER, offered(LARGE, OWNER, controller=False)],
        offered(LARGE, OWNER),
        offered(LARGE, OWNER, controller=False),
    ),
    "a false name for the owner": ([OWNER], FALSE_NAME, None),
    "another owner in front": ([OWNER], SECOND_OWNER, None),
    "a spare beside the pod's claim": (
        [naming(OWNER, "small"), offered(claim(name="small"), OWNER)],
        offered(LARGE, OWNER),
        None,
    ),
    "a claim generated again from a larger template": (
        [naming(OWNER, "deleted"), template(request(count=3))],
        offered(LARGE, OWNER),
        None,
    ),
}


@pytest.mark.parametrize("code", LIMITS)
@pytest.mark.parametrize(("stored", "new", "old"), GAINS.values(), ids=list(GAINS))
def test_a_claim_is_judged_with_every_pod_that_could_get_it(stored, new, old, code):
    assert codes(LIMITS[code], stored, new, old) == [code]


@pytest.mark.parametrize("code", LIMITS)
def test_a_claim_that_is_as_its_template_passes(code):
    assert codes(LIMITS[code], [OWNER, template(request(count=2))], offered(claim(request(count=2)), OWNER)) == []


def test_a_pod_in_the_queue_may_adopt_a_claim():
    waiting = created(pod(templates=["template"], schedulingGates=GATE))
    assert codes(LIMITS["queue-claim-late"], [waiting, LARGE], offered(LARGE, waiting), LARGE) == []


@pytest.mark.parametrize("code", ["pod-cap", "namespace-total"])
def test_claims_count_before_the_pods_status_names_them(code):
    owner, second = created(pod(templates=["a", "b"])), claim(name="second")
    assert codes(LIMITS[code], [owner, offered(LARGE, owner, "a"), second], offered(second, owner, "b"), second) == [
        code
    ]


@pytest.mark.parametrize("edit", [{"labels": {"a": "b"}}, {"finalizers": ["a/b"]}, {"ownerReferences": []}], ids=str)
def test_other_edits_of_a_claim_are_not_judged(edit):
    old = offered(LARGE, OWNER)
    decision = decide(LIMITS["namespace-total"], [OWNER, old], with_metadata(old, **edit), old)
    assert (decision.allowed, decision.booking) == (True, None)


@pytest.mark.parametrize("annotations", [EXTENDED, {"resource.kubernetes.io/pod-claim-name": "any"}], ids=str)
def test_an_annotation_alone_skips_no_check(annotations):
    policies = [policy("DeviceLimit", maxPerPod=3), policy("CapacityCheck")]
    assert codes(policies, [], claim(request(count=9), annotations=annotations)) == ["pod-cap", "never-fits"]


def test_a_tenant_cannot_make_a_mirror_pod():
    decision = decide(LIMITS["namespace-total"], [], pod(gpus=1, annotations={"kubernetes.io/config.mirror": "x"}))
    assert "only a kubelet" in decision.message


RELABELS = {
    "into a full total": ({"maxTotal": 3}, "b", "a", ["cluster-total"]),
    "into one with room": ({"maxTotal": 4}, "b", "a", []),
    "under a cap": ({"maxPerPod": 1}, "b", "a", ["pod-cap"]),
    "within a policy that it breaks": ({"maxPerPod": 1, "maxTotal": 1}, "a", "a", []),
    "out of it": ({"maxTotal": 1}, "a", "b", ["total-changed"]),
    "out of a cap": ({"maxPerPod": 1}, "a", "b", []),
}


@pytest.mark.parametrize(("spec", "before", "after", "expected"), RELABELS.values(), ids=list(RELABELS))
def test_a_label_that_brings_a_pod_under_a_limit_is_checked_like_a_create(spec, before, after, expected):
    limit = policy("DeviceLimit", match={"selector": {"matchLabels": {"tier": "a"}}}, **spec)
    old = created(pod(gpus=2, labels={"tier": before}))
    stored = [old, pod(name="other", gpus=2, labels={"tier": "a"})]
    assert codes([limit], stored, with_metadata(old, labels={"tier": after, "new": "yes"}), old) == expected


TIER_A = {"selector": {"matchLabels": {"tier": "a"}}}
ON_APP = {"condition": "request.operation == 'CREATE' && object.spec.containers[0].image == 'app'"}
TIERS = [cohort(nominal=8), team("a", match=TIER_A), team("b", match={"selector": {"matchLabels": {"tier": "b"}}})]
TOTAL = [policy("DeviceLimit", maxTotal=8, match=TIER_A)]
MOVES = {
    "to another share": (TIERS, {"tier": "a"}, {"tier": "b"}, {}, ["share-changed"]),
    "out of every share": (TIERS, {"tier": "a"}, {}, {}, ["share-changed"]),
    "into a share": (TIERS, {}, {"tier": "b"}, {}, ["share-changed"]),
    "to another share while it waits": (
        TIERS,
        {"tier": "a"},
        {"tier": "b"},
        {"schedulingGates": GATE},
        ["share-changed"],
    ),
    "by Kueue's label, which moves nothing": (TIERS, {"tier": "a"}, {"tier": "a", KUEUE_QUEUE_LABEL: "q"}, {}, []),
    "within its share": (TIERS, {"tier": "a"}, {"tier": "a", "role": "leader"}, {}, []),
    "between shares on trial": ([cohort(nominal=8), team("a", match=TIER_A, mode="Warn")], {"tier": "a"}, {}, {}, []),
    "under a total while it waits": (TOTAL, {}, {"tier": "a"}, {"schedulingGates": GATE}, ["total-changed"]),
    "out of a total while it waits": (TOTAL, {"tier": "a"}, {}, {"schedulingGates": GATE}, []),
    "out of a total that counts none of its devices": (TOTAL, {"tier": "a"}, {}, {"resource": "acme.io/nic"}, []),
}


@pytest.mark.parametrize(("policies", "before", "after", "spec", "expected"), MOVES.values(), ids=list(MOVES))
def test_a_label_moves_no_pod_past_a_quota(policies, before, after, spec, expected):
    main = container(gpus=2, resource=spec.get("resource", I915))
    old = created(pod(main, labels=before, schedulingGates=spec.get("schedulingGates", [])))
    assert codes(policies, [old], new := with_metadata(old, labels=after), old) == expected
    finished = {"status": {"phase": "Succeeded"}}
    assert codes(policies, [old | finished], new | finished, old | finished) == []


def test_a_new_image_is_judged_like_a_new_label():
    matching, other = (pod(container(gpus=2) | {"image": image}) for image in ("app", "other"))
    assert codes([policy("DeviceLimit", maxPerPod=1, match=ON_APP)], [other], matching, other) == ["pod-cap"]
    assert codes([policy("DeviceLimit", maxTotal=2, match=ON_APP)], [matching], other, matching) == ["total-changed"]


def test_removing_ones_own_gate_is_matched_like_the_create():
    old, limit = created(pod(gpus=2, schedulingGates=GATE)), policy("DeviceLimit", maxTotal=3, match=ON_APP)
    new = old | {"spec": old["spec"] | {"schedulingGates": []}}
    assert codes([limit], [old, pod(name="other", gpus=2)], new, old) == ["cluster-total"]


def test_offers_to_one_pod_are_few_and_a_flood_of_them_counts_the_worst_case():
    offers = [offered(claim(name=f"spare-{index}"), OWNER) for index in range(MOST_OFFERS_READ + 1)]
    limits = [policy("DeviceLimit", maxPerNamespace=8)]
    assert decide(limits, [OWNER, *offers[: MOST_OFFERS - 1]], offers[-1]).allowed
    assert "delete those" in decide(limits, [OWNER, *offers[:MOST_OFFERS]], offers[-1]).message
    assert codes(limits, [OWNER, *offers[:-1]], pod(name="next", gpus=1)) == []
    assert codes(limits, [OWNER, *offers], pod(name="next", gpus=1)) == ["namespace-total"]


CAUSES = {
    "a missing class": (request(device_class="nic.acme.io", count=2), 'there is no DeviceClass "nic.acme.io"'),
    "admin access": (request(count="All", adminAccess=True), "`adminAccess: Exempt`"),
}


@pytest.mark.parametrize("kind", ["Pod", "DaemonSet", "ResourceClaimTemplate"])
@pytest.mark.parametrize(("asked", "cause"), CAUSES.values(), ids=list(CAUSES))
def test_a_total_names_the_cause_as_a_cap_does(asked, cause, kind):
    user, source = pod(templates=["template"]), template(asked)
    stored, new = {"Pod": (source, user), "DaemonSet": (source, workload("DaemonSet", user))}.get(kind, (user, source))
    assert cause in decide([policy("DeviceLimit", maxTotal=1)], [stored], new).message


ANSWERS = {
    "a full total": ([{"maxTotal": 2}], pod(gpus=1), True),
    "more than the total": ([{"maxTotal": 2}], pod(gpus=3), False),
    "more with a claim that it shares": ([{"maxTotal": 2}], pod(gpus=1, claims=["claim"]), False),
    "more than the other total": ([{"maxPerNamespace": 2, "maxTotal": 1}], pod(gpus=2), False),
    "a full total and a cap": ([{"maxTotal": 2}, {"maxPerPod": 1}], pod(gpus=2), False),
}


@pytest.mark.parametrize(("specs", "new", "is_retried"), ANSWERS.values(), ids=list(ANSWERS))
def test_workflow_engines_retry_just_what_waiting_can_cure(specs, new, is_retried):
    policies = [policy("DeviceLimit", f"limit-{index}", **spec) for index, spec in enumerate(specs)]
    decision = decide(policies, [claim(request(count=2)), pod(name="holder", claims=["claim"])], new)
    status = json.loads(write_answer("uid", decision))["response"]["status"]
    assert (status["code"], status["reason"], "exceeded quota" in status["message"]) == (403, "Forbidden", is_retried)
