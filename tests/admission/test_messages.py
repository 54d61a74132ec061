"""A policy's own `message`."""

import pytest

from tests.queue.simulation import cohort, team
from tests.rules.reservation.nightly import guard, nightly, nodes
from tests.support.builders import claim, container, device_class, pod, policy
from tests.support.offline import check
from webhook.kinds.table import POLICY_KINDS

ASK = "Ask in #gpu-help"
FINDINGS = {
    "DeviceLimit": ([policy("DeviceLimit", maxPerPod=1, message=ASK)], pod(gpus=2)),
    "ClaimDefaults": ([policy("ClaimDefaults", fallback=[{"name": "any"}], message=ASK)], claim()),
    "CapacityCheck": ([policy("CapacityCheck", message=ASK)], pod(gpus=9)),
    "Reservation": ([nightly(message=ASK)], pod(gpus=1)),
    "FairShare": ([cohort(nominal=1, message=ASK), team("team-a")], pod(gpus=2)),
    "Placement": ([policy("Placement", message=ASK)], pod(gpus=1, labels={"gpuwarden.dev/group": "no-size"})),
}


@pytest.mark.parametrize("kind", POLICY_KINDS)
def test_every_kind_adds_it(kind):
    decision = check(*FINDINGS[kind], cluster=[*nodes("a"), guard("a"), device_class()]).decision
    assert (decision.message or decision.warnings[0]).endswith(f". {ASK}")


def test_a_refusal_has_it_once_for_each_policy():
    policies = [policy("DeviceLimit", name, maxPerPod=1, maxPerContainer=1, message=f"Ask {name}") for name in "ab"]
    decision = check(policies, pod(gpus=2)).decision
    assert [decision.message.count(f"Ask {name}") for name in "ab"] == [1, 1]
    assert [finding.message[-5:] for finding in decision.violations] == ["Ask a", "Ask a", "Ask b", "Ask b"]


@pytest.mark.parametrize("length", [1, 900])
def test_it_is_one_line_of_text_that_a_long_warning_does_not_push_out(length):
    cap = policy("DeviceLimit", mode="Warn", maxPerContainer=1, message=f"Ask\n  \x1b[2J{'x' * length}\n")
    (warning,) = check([cap], pod(container("c" * 600, gpus=2))).decision.warnings
    assert (len(warning), "[container-cap]" in warning, ". Ask \\x1b[2Jx" in warning) == (500, True, True)
