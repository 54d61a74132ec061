"""A PodGroup's claim counts once, and saying so falsely gains nothing."""

import pytest

from tests.ledger.replica import Replica, created
from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import (
    NAMESPACE,
    allocated,
    claim,
    device_class,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
    template,
)
from tests.support.offline import NOW, check, codes, context_of
from webhook.admission.offline import admit
from webhook.manifests.redaction import redacted
from webhook.model.dra.claims import EXTENDED_RESOURCE_ANNOTATION, POD_CLAIM_ANNOTATION
from webhook.rules.device_limit.usage import LimitUsageIndex

HARDWARE = [device_class(), node(), resource_slice("node", gpus(8)), template(request(count=2), name="pair")]
TOTAL = policy("DeviceLimit", "total", maxTotal=4)
FULL = ["cluster-total"]


def group(name="run", uid="first", template_name="pair"):
    claims = [{"name": "pair", "resourceClaimTemplateName": template_name}]
    metadata = {"name": name, "namespace": NAMESPACE, "uid": uid}
    spec = {"resourceClaims": claims}
    return {"apiVersion": "scheduling.k8s.io/v1beta1", "kind": "PodGroup", "metadata": metadata, "spec": spec}


def generated(name="shared", count=2, kind="PodGroup", owner="run", uid="first"):
    manifest = claim(request(count=count), name=name, annotations={POD_CLAIM_ANNOTATION: "pair"})
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": owner, "uid": uid, "controller": True}]
    return manifest


def member(name="new", given=None, of="run", **spec):
    manifest = pod(name=name, templates=["pair"], schedulingGroup={"podGroupName": of}, **spec)
    statuses = [{"name": "pair", "resourceClaimName": given}] if given else []
    return manifest | {"status": {"resourceClaimStatuses": statuses}}


def members(count=3, **fields):
    return [member(f"member-{index}", **fields) for index in range(count)]


def total(context):
    return LimitUsageIndex.current(context, NOW).accounts["total"].total


CASES = {
    "before its claim exists": ([group(), *members()], 2),
    "before their status names it": ([group(), generated(), *members()], 2),
    "while only some have heard": ([group(), generated(), member(), *members(given="shared")], 2),
    "without the group, by their status": ([generated(), *members(given="shared")], 2),
    "with a pod that names the claim": ([generated(), *members(given="shared"), pod(claims=["shared"])], 2),
    "two groups have two claims": ([group(), group("other"), *members(), member(of="other")], 4),
    "a group that does not exist": (members(), 6),
    "a group that lists another template": ([group(template_name="other"), generated(), *members()], 6),
    "a claim alone proves nothing": ([generated(count=1), *members()], 6),
    "a larger claim that they may get": ([generated(count=3), *members()], 9),
    "several claims may each be given": ([group(), generated(), generated("more", 3), *members()], 9),
    "an earlier group's claim is not theirs": (
        [group(uid="second"), generated(), member(given="shared", nodeName="node"), *members()],
        4,
    ),
}


@pytest.mark.parametrize(("objects", "cards"), CASES.values(), ids=list(CASES))
def test_what_the_pods_count_in_any_order_of_arrival(objects, cards):
    for order in (objects, objects[::-1]):
        context = context_of([TOTAL], HARDWARE)
        for obj in order:
            context.cluster.apply(redacted(obj))
            total(context)
        assert total(context) == cards


def test_a_whole_group_and_its_claim_fit_under_the_total_of_one_claim():
    context = context_of([policy("DeviceLimit", maxTotal=2)], HARDWARE)
    assert [codes(admit(obj, context, NOW)) for obj in (group(), *members(), generated(), member())] == [[]] * 6
    assert codes(admit(pod(templates=["pair"]), context, NOW)) == FULL


def test_without_the_group_its_claim_is_admitted_at_a_full_total():
    assert codes(check([TOTAL], generated(), cluster=[*HARDWARE, *members(2)])) == []


@pytest.mark.parametrize("known", [[group()], []], ids=["known", "not known"])
def test_a_larger_claim_for_the_group_is_refused(known):
    cluster = [*HARDWARE, *known, *members(2)]
    assert codes(check([TOTAL], generated(count=5), cluster=cluster)) == FULL
    pod_cap = policy("DeviceLimit", maxPerPod=3, match={"selector": {"matchLabels": {"capped": "yes"}}})
    capped = [*cluster, member(labels={"capped": "yes"})]
    assert codes(check([pod_cap], generated(count=4), cluster=capped)) == ["pod-cap"]


def test_a_second_claim_for_the_group_waits_for_the_first_and_is_booked_for_each_pod():
    replica, first = Replica(TOTAL, stored=[*HARDWARE, group(), *members()]), created(generated())
    assert replica.book(first) == []
    assert replica.book(created(generated("second"))) is None
    replica.cluster.apply(first)
    assert replica.codes(created(generated("second"))) == FULL


def test_claims_of_their_own_are_booked_if_the_group_is_replaced_unseen():
    cluster = [*HARDWARE, group(), *members(), pod(name="other", templates=["pair"])]
    assert codes(check([TOTAL], generated(kind="Pod", owner="member-0"), cluster=cluster)) == FULL


def test_the_queue_charges_it_once_and_waits_until_it_exists():
    simulation = Simulation([cohort(), team(NAMESPACE, 2)], [*HARDWARE, group()])
    keys = [simulation.submit(NAMESPACE, 0, templates=["pair"], schedulingGroup={"podGroupName": "run"}) for _ in "abc"]
    assert simulation.reason(keys[0]).code == "claim"
    simulation.cluster.apply(allocated(generated(), "node", "gpu-0", "gpu-1"))
    simulation.step(bind=False)
    assert simulation.released == keys

    for_extended_resources = generated("scheduler", kind="Pod", owner=keys[0].partition("/")[2], uid="uid-0")
    for_extended_resources["metadata"]["annotations"] = {EXTENDED_RESOURCE_ANNOTATION: "true"}
    assert codes(admit(for_extended_resources, simulation.context, NOW)) == []

    simulation.cluster.remove("PodGroup", f"{NAMESPACE}/run")
    own = generated("own", kind="Pod", owner=keys[0].partition("/")[2], uid="uid-0")
    assert codes(admit(own, simulation.context, NOW)) == ["queue-claim-late"]


@pytest.mark.parametrize(("of", "expected"), [("run", []), ("other", ["busy"])])
def test_a_member_needs_no_free_devices_beside_those_of_its_groups_claim(of, expected):
    full = [resource_slice("node", gpus(2)), group(), allocated(generated(), "node", "gpu-0", "gpu-1")]
    assert codes(check([policy("CapacityCheck", whenBusy="Deny")], member(of=of), cluster=HARDWARE + full)) == expected
