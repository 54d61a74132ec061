"""The rule against edits that would leave a pod with cards that its total does not count."""

from collections.abc import Iterator

from webhook.model.pods.pod import QUEUE_GATE
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.device_limit.caps import matches_around_edit
from webhook.rules.device_limit.usage import charges_of, limits_with_totals


def validate(attrs: Attributes) -> Iterator[Finding]:
    """Yield a finding if an edit takes a released pod out of a total, or puts a queued pod under one.

    A pod that leaves a total keeps its cards. A queued pod may be about to be released without a booking.
    """
    pod = attrs.pod
    if pod is None or attrs.removes_gate:
        return
    is_gated = QUEUE_GATE in pod.spec.gates
    for policy in limits_with_totals(attrs.context.policies):
        before, after = matches_around_edit(policy, attrs)
        if before == after or after != is_gated:
            continue
        if any(charge.cards for charge in charges_of(pod, pod.name, policy, attrs.context, attrs.budget)):
            move = "a queued pod under" if is_gated else "the pod, and not its cards, out of"
            problem = f"the edit would take {move} this policy's total"
            yield Finding(policy, "total-changed", problem, "create a new pod instead", ("metadata",))
