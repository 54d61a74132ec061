import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import container, pod, policy, request, template
from tests.support.offline import NOW, context_of, review
from webhook.admission.decide import validate
from webhook.admission.review import read_review

CAP, ELSEWHERE = policy("DeviceLimit", maxPerPod=8), {"namespaces": ["other"]}
WINDOW = {"start": "2027-02-01T00:00:00Z", "duration": "1h", "nodes": "All", "for": ELSEWHERE}
GAINS = pod(), pod(gpus=1)
CASES = {
    "under a cap": ([CAP], *GAINS, True),
    "under a total": ([policy("DeviceLimit", maxTotal=8)], *GAINS, True),
    "in a share": ([cohort(nominal=8), team("team-a")], *GAINS, True),
    "under a Placement": ([policy("Placement")], *GAINS, True),
    "against a Reservation": ([policy("Reservation", **WINDOW)], *GAINS, True),
    "to fewer": ([CAP], pod(gpus=2), pod(gpus=1), True),
    "a container joins a claim": ([CAP], pod(container(), templates=["template"]), pod(templates=["template"]), True),
    "in no share": ([cohort(nominal=8), team("team-b")], *GAINS, False),
    "under another's cap": ([policy("DeviceLimit", maxPerPod=1, match=ELSEWHERE)], *GAINS, False),
    "in Warn mode": ([policy("DeviceLimit", maxPerPod=1, mode="Warn")], *GAINS, False),
    "only CPU": ([CAP], pod(gpus=1), pod(container(gpus=1, limits={"cpu": "2"})), False),
}


@pytest.mark.parametrize(("policies", "old", "new", "is_refused"), CASES.values(), ids=list(CASES))
def test_a_resize_may_not_change_devices_that_a_policy_counts(policies, old, new, is_refused):
    resize = read_review(review(new, "UPDATE", old, subResource="resize"))
    decision = validate(resize, context_of(policies, [template(request())]), NOW)
    assert [finding.code for finding in decision.violations] == ["devices-resized"] * is_refused


def with_cpu(cpu):
    return pod(container(gpus=1, limits={"cpu": str(cpu)}))


CPU_QUOTA = policy(
    "FairShare", quotas=[{"name": "gpu", "nominal": 8}, {"name": "cpu", "resource": "cpu", "nominal": 99}]
)
GROWTH = {
    "past maxPerDevice": (policy("DeviceLimit", maxPerDevice={"cpu": 8}), 2, 9, ["per-device-cap"]),
    "within maxPerDevice": (policy("DeviceLimit", maxPerDevice={"cpu": 8}), 2, 8, []),
    "down towards maxPerDevice": (policy("DeviceLimit", maxPerDevice={"cpu": 8}), 20, 9, []),
    "up under a quota": (CPU_QUOTA, 2, 3, ["quota-resized"]),
    "down under a quota": (CPU_QUOTA, 3, 2, []),
    "up in a share without such a quota": (cohort(nominal=8), 2, 3, []),
}


@pytest.mark.parametrize(("limit", "old", "new", "codes"), GROWTH.values(), ids=list(GROWTH))
def test_a_resize_may_not_pass_a_limit_on_cpu(limit, old, new, codes):
    resize = read_review(review(with_cpu(new), "UPDATE", with_cpu(old), subResource="resize"))
    assert [finding.code for finding in validate(resize, context_of([limit]), NOW).violations] == codes
