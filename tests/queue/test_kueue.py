import pytest

from tests.queue.simulation import GATE, cohort
from tests.support.builders import pod, policy, workload
from tests.support.offline import NOW, context_of, review
from webhook.admission.decide import validate
from webhook.admission.review import read_review

KUEUES = {"kueue.x-k8s.io/queue-name": "main"}
SHARE, PLACEMENT, LABELLED = cohort("research", 8), policy("Placement", "pack"), pod(gpus=1, labels=KUEUES)


def outcome(policies, obj, old=None, has_kueue=False, **request):
    """The policy that the pod is counted for, and how many warnings there are."""
    context = context_of(policies)
    context.cluster.has_kueue = has_kueue
    decision = validate(read_review(review(obj, "UPDATE" if old else "CREATE", old, **request)), context, NOW)
    warned = sum(finding.code == "kueue-not-installed" for finding in decision.notices)
    return decision.left_to_kueue and decision.left_to_kueue.policy.name, warned


CASES = {
    "a share": ([SHARE, PLACEMENT], LABELLED, {}, ("research", 1)),
    "a Placement": ([PLACEMENT], LABELLED, {}, ("pack", 1)),
    "with Kueue": ([SHARE], LABELLED, {"has_kueue": True}, ("research", 0)),
    "where that is not known": ([SHARE], LABELLED, {"has_kueue": None}, ("research", 0)),
    "a dry run": ([SHARE], LABELLED, {"dryRun": True}, (None, 1)),
    "a workload": ([SHARE], workload("Job", LABELLED), {}, (None, 1)),
    "a later edit": ([SHARE], LABELLED, {"old": LABELLED}, (None, 0)),
    "it has the gate": ([SHARE], pod(gpus=1, labels=KUEUES, schedulingGates=GATE), {}, (None, 0)),
    "queued all the same": ([cohort("research", 8, kueuePods="Queue")], LABELLED, {}, (None, 0)),
    "in no share": ([cohort("research", 8, match={"namespaces": ["other"]})], LABELLED, {}, (None, 0)),
    "without devices": ([SHARE], pod(labels=KUEUES), {}, (None, 0)),
}


@pytest.mark.parametrize(("policies", "obj", "given", "expected"), CASES.values(), ids=list(CASES))
def test_who_is_counted_and_warned(policies, obj, given, expected):
    assert outcome(policies, obj, **given) == expected
