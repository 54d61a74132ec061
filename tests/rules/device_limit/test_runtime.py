import pytest

from tests.queue.simulation import GATE, cohort
from tests.rules.reservation.nightly import guard, nightly, nodes
from tests.support.builders import claim, device_class, pod, policy, request, template, workload
from tests.support.offline import NOW, check, codes, context_of, review
from webhook.admission.decide import mutate, validate
from webhook.admission.review import read_review
from webhook.kinds.reading import PolicyError, read_policy

HOUR = 3600
NIC = "nic.example.com"


def limit(name="time", default=None, most=None, **spec):
    return policy("DeviceLimit", name, defaultRuntime=default, maxRuntime=most, **spec)


def timed(seconds, **fields):
    return pod(**{"gpus": 1, "activeDeadlineSeconds": seconds} | fields)


def said(findings):
    return [finding.code for finding in findings]


def answer(phase, policies, obj, old=None, cluster=()):
    sent = review(obj, "UPDATE" if old else "CREATE", old)
    return phase(read_review(sent), context_of(policies, cluster), NOW)


DEFAULTS = {
    "the default": ([limit(default="1h", most="3h")], pod(gpus=1), HOUR),
    "or else the cap": ([limit(most="3h")], pod(gpus=1), 3 * HOUR),
    "the shortest of several": ([limit("a", default="9h"), limit("b", most="3h")], pod(gpus=1), 3 * HOUR),
    "that are enforced": ([limit("a", default="1h", mode="Warn"), limit("b", most="3h")], pod(gpus=1), 3 * HOUR),
    "a pod's own stays": ([limit(default="1h", most="3h")], timed(3 * HOUR), 3 * HOUR),
    "a claim for a GPU": ([limit(default="1h")], pod(claims=["gpu"]), HOUR),
    "a claim that is yet to come": ([limit(default="1h")], pod(templates=["later"]), HOUR),
    "not for another device": ([limit(most="1h")], pod(claims=["nic"]), None),
    "nor without one": ([limit(most="1h")], pod(), None),
    "nor elsewhere": ([limit(most="1h", match={"namespaces": ["other"]})], pod(gpus=1), None),
    "nor in Warn": ([limit(most="1h", mode="Warn")], pod(gpus=1), None),
    "nor in Audit": ([limit(most="1h", mode="Audit")], pod(gpus=1), None),
}
CLAIMS = [device_class(), device_class(NIC), claim(name="gpu"), claim(request(device_class=NIC), name="nic")]


@pytest.mark.parametrize(("policies", "obj", "seconds"), DEFAULTS.values(), ids=list(DEFAULTS))
def test_defaults(policies, obj, seconds):
    result = check(policies, obj, cluster=CLAIMS)
    assert (codes(result), result.obj["spec"].get("activeDeadlineSeconds")) == ([], seconds)
    assert not answer(mutate, policies, result.obj, cluster=CLAIMS).patch


@pytest.mark.parametrize(("mode", "outcome"), [("Enforce", "refused"), ("Warn", "warned"), ("Audit", "audited")])
def test_modes(mode, outcome):
    policies = [limit(most="1h", mode=mode)]
    for obj in (timed(HOUR + 1), workload("CronJob", timed(HOUR + 1))):
        ((found, (finding,)),) = check(policies, obj).decision.outcomes
        assert (found, finding.code, finding.path[-1]) == (outcome, "runtime-cap", "activeDeadlineSeconds")
        assert "is 3601, maxRuntime is 1h (set activeDeadlineSeconds to 3600 or less)" in finding.message
    ((found, (finding,)),) = check(policies, pod(gpus=1)).decision.outcomes
    assert (found, finding.code) == (outcome.replace("refused", "warned"), "runtime-default")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"])
def test_a_workload_without_a_deadline_is_told_and_left_as_it_is(kind):
    result = check([limit(most="1h")], obj := workload(kind, pod(gpus=1)))
    (warning,) = result.decision.warnings
    assert (codes(result), result.obj) == ([], obj)
    assert f"each pod will be stopped {'' if 'Job' in kind else 'and replaced '}after 1h" in warning


def test_a_pod_that_missed_mutation_is_refused_only_under_a_cap():
    assert "retry" in answer(validate, [limit(most="1h")], pod(gpus=1)).message
    assert answer(validate, [limit(default="1h")], pod(gpus=1)).allowed


def test_an_edit_is_judged_only_if_it_brings_the_pod_under_the_cap():
    policies, batch = [limit(most="1h", match={"selector": {"matchLabels": {"tier": "batch"}}})], {"tier": "batch"}
    assert said(answer(validate, policies, pod(gpus=1, labels=batch), pod(gpus=1)).violations) == ["runtime-cap"]
    assert answer(validate, policies, timed(HOUR, labels=batch), pod(gpus=1)).allowed
    assert answer(validate, policies, pod(gpus=1, labels=batch | {"x": "y"}), pod(gpus=1, labels=batch)).allowed


def test_a_cron_jobs_longer_deadline_is_warned_of():
    old, new = (workload("CronJob", timed(seconds)) for seconds in (HOUR, 2 * HOUR))
    decision = answer(mutate, [limit(most="1h")], new, old)
    assert (decision.allowed, said(decision.notices), decision.patch) == (True, ["runtime-cap"], [])


def test_a_claim_cannot_be_swapped_for_a_gpu_under_a_pod_without_a_deadline():
    policies, swapped = [limit(most="1h")], claim(name="nic")
    assert codes(check(policies, swapped, cluster=[*CLAIMS, pod(claims=["nic"])])) == ["runtime-cap"]
    assert codes(check(policies, swapped, cluster=[*CLAIMS, timed(HOUR, claims=["nic"])])) == []
    from_before_the_policy = [*CLAIMS, template(), pod(templates=["template"])]
    assert codes(check(policies, template(), cluster=from_before_the_policy)) == []


@pytest.mark.parametrize(("default", "expected"), [("30m", []), ("2h", ["node-held"])])
def test_the_default_lets_a_pod_backfill(default, expected):
    policies, cluster = [nightly(whenBlocked="Deny"), limit(default=default)], [*nodes("a"), guard("a")]
    result, own = (check(policies, obj, cluster=cluster) for obj in (pod(gpus=1), timed(1800)))
    assert codes(result) == expected
    assert (result.obj == own.obj) == (not expected)


def test_a_share_sees_the_default():
    short = cohort("short", 8, match={"condition": "has(object.spec.activeDeadlineSeconds)"})
    result = check([short, limit(default="1h")], pod(gpus=1))
    assert (codes(result), result.obj["spec"]["schedulingGates"]) == ([], GATE)


@pytest.mark.parametrize("spec", [{"most": "0s"}, {"default": "500ms"}, {"default": "2h", "most": "1h"}, {"most": 60}])
def test_bad_runtimes(spec):
    with pytest.raises(PolicyError, match="Runtime"):
        read_policy(limit(**spec))
