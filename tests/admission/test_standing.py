"""The audit in policies' status."""

import json
import random
from collections import Counter
from datetime import timedelta

import pytest

from tests.support.builders import (
    allocated,
    claim,
    container,
    device_class,
    gpus,
    namespace,
    node,
    pod,
    policy,
    request,
    resource_slice,
    template,
)
from tests.support.offline import NOW, context_of
from webhook.admission.audit import Audit
from webhook.admission.standing_audit import StandingAudit
from webhook.controller.audit import MOST_GROUPS, status_fields
from webhook.model.budget import Budget
from webhook.model.text import timestamp
from webhook.rules.device_limit import caps
from webhook.rules.exemptions import NO_EXEMPTIONS

HARDWARE = [device_class(), node(gpus=4), resource_slice("node", gpus(4))]
GATE = [{"name": "gpuwarden.dev/queue"}]


def running(name, *containers, age=0, on="node", **fields):
    made = pod(*containers, name=name, **({"nodeName": on} if on else {}), **fields)
    made["metadata"]["creationTimestamp"] = timestamp(NOW - timedelta(minutes=age))
    return made


def settled(audit, pause=None):
    audit.begin(NOW, pause)
    while audit.judge(NOW, pause):
        pass
    tally = audit.tally(NOW, pause)
    return {each.name: status_fields(tally, each, Budget.unlimited()) for each in audit.policies}


def codes(fields):
    return {(group["kind"], group["code"]): group["count"] for group in fields["violations"]}


def limit(**spec):
    return policy("DeviceLimit", mode="Audit", **spec)


def share(nominal, **spec):
    return policy("FairShare", mode="Audit", quotas=[{"name": "gpu", "nominal": nominal}], **spec)


EXPOSING = container(gpus=1, resource="nvidia.com/gpu", env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])
THREE = [running("old", gpus=2, age=3), running("large", gpus=2, age=2), running("new", gpus=1, age=1)]
CASES = {
    "caps": (limit(maxPerPod=1), THREE, {("Pod", "pod-cap"): 2}),
    "within all limits": (limit(maxPerPod=2, maxTotal=5), THREE, {}),
    "a total blames who overshot it": (limit(maxPerNamespace=3), THREE, {("Pod", "namespace-total"): 1}),
    "over all namespaces": (
        limit(maxTotal=5),
        [*THREE, running("b", gpus=1, namespace="team-b")],
        {("Pod", "cluster-total"): 1},
    ),
    "a shared claim counts once": (
        limit(maxPerNamespace=1),
        [allocated(claim(), "node", "gpu-0"), running("a", claims=["claim"]), running("b", claims=["claim"])],
        {},
    ),
    "a queued pod holds nothing": (
        limit(maxPerNamespace=5),
        [*THREE, *(running(f"q{size}", gpus=size, on=None, schedulingGates=GATE) for size in (1, 6))],
        {("Pod", "namespace-total"): 1},
    ),
    "no deadline": (limit(maxRuntime="1h"), THREE, {("Pod", "runtime-cap"): 3}),
    "alike but for a variable": (
        limit(maxPerPod=1),
        [running("a", EXPOSING), running("b", EXPOSING | {"env": []})],
        {("Pod", "visible-devices"): 1},
    ),
    "alike but for a condition": (
        limit(maxPerPod=1, match={"condition": 'object.metadata.name == "old"'}),
        THREE,
        {("Pod", "pod-cap"): 1},
    ),
    "claims and templates": (
        limit(maxPerPod=1),
        [claim(request(count=2)), template(request(count=2)), running("a", templates=["template"], on=None)],
        {("ResourceClaim", "pod-cap"): 1, ("ResourceClaimTemplate", "pod-cap"): 1, ("Pod", "pod-cap"): 1},
    ),
    "exempt and finished pods": (
        limit(maxPerPod=1),
        [running("a", gpus=2, namespace="kube-system"), running("b", gpus=2) | {"status": {"phase": "Failed"}}],
        {},
    ),
    "only a pod without a node can never fit": (
        policy("CapacityCheck", mode="Audit", whenBusy="Deny"),
        [running("a", gpus=5), running("b", gpus=5, on=None), running("c", gpus=1, on=None)],
        {("Pod", "never-fits"): 1},
    ),
    "a quota": (share(3), THREE, {("Pod", "over-quota"): 1}),
    "too large for a share": (share(1), THREE, {("Pod", "share-too-small"): 2}),
}


@pytest.mark.parametrize(("manifest", "objects", "expected"), CASES.values(), ids=list(CASES))
def test_it_counts_what_the_audit_command_lists(manifest, objects, expected):
    context = context_of([manifest], [*HARDWARE, *objects])
    fields = settled(StandingAudit(context))["policy"]
    assert codes(fields) == expected
    assert fields["totalViolations"] == sum(expected.values())
    command = Audit()
    for obj in (*HARDWARE, *objects):
        command.add(obj)
    exempt = NO_EXEMPTIONS
    results = command.run(
        context.policies, "gpuwarden", exempt, NOW, command.overuse(context.policies, "gpuwarden", exempt, NOW)
    )
    assert Counter((one.kind, finding.code) for one in results for finding in one.decision.violations) == expected


def test_the_status_is_bounded_and_has_no_name_that_a_tenant_chose():
    pods = [running("secret", container("secret", gpus=2), namespace=f"team-{index}") for index in range(50)]
    context = context_of([limit(maxPerPod=1, maxPerContainer=1)], [*pods, running("more", gpus=2, namespace="team-7")])
    fields = settled(StandingAudit(context))["policy"]
    assert (fields["totalViolations"], len(fields["violations"])) == (51, MOST_GROUPS)
    assert fields["violations"][0] == {"namespace": "team-7", "kind": "Pod", "code": "container-cap", "count": 2}
    assert "secret" not in json.dumps(fields)


def test_siblings_are_judged_once_and_nothing_again_until_it_changes():
    context = context_of([limit(maxPerPod=1)], [template(), *(running(f"p{index}", gpus=2) for index in range(90))])
    audit = StandingAudit(context)
    before = settled(audit)
    assert (before["policy"]["totalViolations"], audit.judged) == (90, 2)
    context.cluster.apply(pod(name="cpu"))
    assert (settled(audit), audit.judged) == (before, 2)
    context.cluster.remove("Pod", "team-a/p0")
    context.cluster.apply(running("replacement", gpus=2))
    assert (settled(audit), audit.judged) == (before, 3)
    audit.close()
    assert context.cluster.dirty_pods == []


def test_an_object_on_which_a_rule_fails_is_counted_as_unchecked(monkeypatch):
    audit = StandingAudit(context_of([limit(maxPerPod=1)], THREE))
    audit.begin(NOW)
    monkeypatch.setattr(caps, "count_pod", None)
    with pytest.raises(TypeError):
        audit.judge(NOW)
    monkeypatch.undo()
    assert settled(audit)["policy"] | {"violations": []} == {"totalViolations": 2, "violations": [], "unchecked": 1}


def test_one_teams_costly_selectors_are_cut_short_and_reported():
    numbers = list(range(60))
    costly = f"{numbers}.all(a, {numbers}.all(b, {numbers}.all(c, a + b + c + size(device.driver) > -%d)))"
    templates = [template(request(where=costly % index), name=f"t{index}") for index in range(1, 41)]
    policies = [policy("CapacityCheck"), policy("CapacityCheck", "other", match={"namespaces": ["b"]})]
    context = context_of(policies, [*HARDWARE, *templates, claim(request(count=9), namespace="b")])
    pauses = []
    other, fields = settled(StandingAudit(context), lambda: pauses.append(1)).values()
    assert "unchecked" not in other
    assert (codes(fields), fields["unchecked"]) == ({("ResourceClaim", "never-fits"): 1}, 40)
    assert len(pauses) < 2000


POLICIES = [
    policy("DeviceLimit", "cap", maxPerPod=2, match={"namespaceSelector": {"matchLabels": {"tier": "0"}}}),
    policy("DeviceLimit", "total", maxPerNamespace=4, maxTotal=7),
    policy("DeviceLimit", "model", maxPerPod=1, devices={"nodeSelector": {"matchLabels": {"model": "0"}}}),
    policy("CapacityCheck", "capacity"),
    share(6),
]


def change(cluster, rng):
    team, name, size = f"team-{rng.randrange(2)}", f"p{rng.randrange(6)}", rng.randint(1, 4)
    on = rng.choice(["n0", "n1", None])
    asks = rng.choice([{"gpus": size}, {"templates": ["template"]}, {"claims": ["claim"]}])
    obj = rng.choice(
        [
            *[running(name, age=rng.randrange(9), on=on, namespace=team, **asks)] * 4,
            namespace(team, {"tier": str(size % 2)}),
            node(on or "n0", gpus=size, labels={"model": str(rng.randrange(2))}),
            resource_slice(on or "n0", gpus(size)),
            template(request(count=size), namespace=team),
            claim(request(count=size), namespace=team),
        ]
    )
    if "namespace" in obj["metadata"] and rng.random() < 0.2:
        cluster.remove(obj["kind"], f"{team}/{obj['metadata']['name']}")
    else:
        cluster.apply(obj)


@pytest.mark.parametrize("seed", range(20))
def test_it_ends_as_a_new_one_would_whatever_changed_even_during_a_pause(seed):
    rng, context = random.Random(seed), context_of(POLICIES, [device_class()])
    audit = StandingAudit(context)
    for _ in range(15):
        for _ in range(3):
            change(context.cluster, rng)
        settled(audit, lambda: rng.random() < 0.3 and change(context.cluster, rng))
        anew = StandingAudit(context)
        assert settled(audit) == settled(anew)
        anew.close()
