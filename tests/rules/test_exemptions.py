"""A namespace that is exempt by label is exempt for every rule and command, for as long as it has the label."""

import json
from itertools import product

import pytest

from tests.queue.simulation import GATE, Simulation, cohort, in_group, team
from tests.rules.reservation.nightly import nightly
from tests.support.builders import namespace, node, pod, policy
from tests.support.offline import NOW, codes, context_of, gpuwarden, write
from webhook.admission.offline import admit
from webhook.model.budget import Budget
from webhook.model.pods.pod import read_pod
from webhook.policy.reservation import Reservation
from webhook.quota.card_hours.holdings import holdings_of
from webhook.rules.exemptions import Exemptions, ExemptLabel
from webhook.rules.reservation.access_labels import GPU_LABEL
from webhook.rules.reservation.anti_affinity import repelled_by

LABELS = ("example.com/system", "tier=platform", "empty=")
BY_LABEL = Exemptions(labels=tuple(map(ExemptLabel.parse, LABELS)))
EXEMPT, ORDINARY = namespace(labels={"tier": "platform"}), namespace()
CAP = policy("DeviceLimit", maxPerPod=1)

CASES = {
    "no labels": ({}, False),
    "a key, with any value": ({"example.com/system": "false"}, True),
    "a key, with an empty value": ({"example.com/system": ""}, True),
    "a key and its value": ({"tier": "platform"}, True),
    "another value": ({"tier": "team"}, False),
    "an empty value is a value": ({"empty": ""}, True),
    "and stands for no other": ({"empty": "x"}, False),
}


@pytest.mark.parametrize(("labels", "is_exempt"), CASES.values(), ids=list(CASES))
def test_labels(labels, is_exempt):
    context = context_of([CAP], [namespace(labels=labels)], BY_LABEL)
    assert codes(admit(pod(gpus=2), context, NOW)) == ([] if is_exempt else ["pod-cap"])


def test_the_label_means_nothing_on_a_pod():
    context = context_of([CAP], [ORDINARY], BY_LABEL)
    assert codes(admit(pod(gpus=2, labels={"tier": "platform"}), context, NOW)) == ["pod-cap"]


def test_a_total_follows_the_label():
    context = context_of([policy("DeviceLimit", maxTotal=4)], [node(gpus=8), pod(gpus=4, nodeName="node")], BY_LABEL)
    for state, expected in ((ORDINARY, ["cluster-total"]), (EXEMPT, []), (ORDINARY, ["cluster-total"])):
        context.cluster.apply(state)
        assert codes(admit(pod(name="other", namespace="team-b", gpus=1), context, NOW)) == expected


@pytest.mark.parametrize("fields", [{}, in_group("incomplete", 5)], ids=["lone pods", "a group"])
def test_gated_pods_are_freed_without_quota_or_room_and_count_again_without_the_label(fields):
    policies = [cohort(), team("team-a", 2), policy("DeviceLimit", maxTotal=2), policy("Placement"), nightly()]
    queue = Simulation(policies, [node(gpus=2), node("held", gpus=8)], BY_LABEL)
    queue.start("team-a", 2)
    waiting = {queue.submit("team-a", 2, **fields) for _ in range(3)}
    assert not queue.step()
    queue.cluster.apply(EXEMPT)
    queue.step(bind=False)
    assert (set(queue.released), queue.evicted) == (waiting, [])
    for key in waiting:
        queue.delete(key)
    queue.cluster.apply(ORDINARY)
    queue.cluster.apply(node("empty", gpus=8))
    queue.submit("team-a", 1)
    assert not queue.step()


def test_guards_follow_the_label():
    a_pod = read_pod(pod(gpus=1, labels={GPU_LABEL: "true"}))
    for against, (state, is_repelled) in product(({}, {"holdAgainst": "AllPods"}), ((EXEMPT, False), (ORDINARY, True))):
        context = context_of([nightly(**against)], [state], BY_LABEL)
        (reservation,) = context.policies.of(Reservation)
        repelled = repelled_by(reservation, context, NOW, Budget.unlimited())
        assert any(pods.includes(a_pod) for pods in repelled) == is_repelled


def test_card_hours_go_to_the_namespace_and_to_no_share():
    context = context_of([cohort(), team("team-a", 2)], [], BY_LABEL)
    for state, charged in ((ORDINARY, "team-a"), (EXEMPT, "")):
        context.cluster.apply(state)
        (holding,) = holdings_of(read_pod(pod(gpus=1, nodeName="node")), context, NOW, None)
        assert (holding.namespace, holding.share) == ("team-a", charged)


@pytest.mark.parametrize(("flags", "status", "used"), [((), 1, 2), (("--exempt-label", "tier=platform"), 0, 0)])
def test_the_offline_commands_agree(tmp_path, flags, status, used):
    policies = "-p", write(tmp_path / "policies.yaml", CAP, cohort(), team("team-a", 2))
    cluster = "-c", write(tmp_path / "cluster.yaml", EXEMPT, node(gpus=4), pod(gpus=2, nodeName="node"))
    new = pod(name="new", gpus=2, schedulingGates=GATE)
    assert gpuwarden("check", *policies, *cluster, *flags, write(tmp_path / "pod.yaml", new)).exit_code == status
    assert gpuwarden("check", *policies, *flags, write(tmp_path / "both.yaml", new, EXEMPT)).exit_code == status
    assert gpuwarden("audit", *policies, *cluster, *flags).exit_code == status
    shares = json.loads(gpuwarden("status", *policies, *cluster, *flags, "-o", "json").stdout)["shares"]
    assert {share["usage"]["gpu"] for share in shares} == {used}


@pytest.mark.parametrize("text", ["", "=x", "a!=b", "a=b,c=d", "a in (b)", "it's", "a/b/c", "a\n"])
def test_a_bad_label_is_refused(text):
    result = gpuwarden("status", "--exempt-label", text)
    assert result.exit_code == 2
    assert "is not a label like" in result.stderr
