"""The pod labels by which a guard pod tells whom to keep off its node.

Labels, unlike affinity, can be taken back, and a kubelet never checks them. Tenants can edit them too, so they only
steer the scheduler: the leader corrects them, and the binding webhook has the last word.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from hashlib import sha256

from webhook.model.moments import FOREVER, NEVER
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy
from webhook.policy.reservation import Reservation
from webhook.policy.windows import Window
from webhook.rules.reservation.backfill import backfills_until
from webhook.rules.reservation.role import PodRole

GPU_LABEL = "gpuwarden.dev/gpu"
ACCESS_PREFIX = "gpuwarden.dev/pass-"
ACCESS_MARGIN = timedelta(seconds=1)
"""Backfill loses its label this much early, so that the scheduler has stopped trying before bindings are refused."""
_LONGEST_NAME = 58

LabelPatch = dict[str, str | None]
"""None removes a label."""


def short_name(reservation: str, longest: int = _LONGEST_NAME) -> str:
    """Return a policy's name, shortened to fit into a label."""
    return reservation if len(reservation) <= longest else f"{reservation[: longest - 13]}_{digest(reservation)}"


def digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:12]


def access_label(reservation: str) -> str:
    return ACCESS_PREFIX + short_name(reservation)


def access_until(pod: Pod, role: PodRole, window: Window) -> datetime:
    if role != "blocked":
        return FOREVER
    return max(backfills_until(pod, window), NEVER + ACCESS_MARGIN) - ACCESS_MARGIN


def label_patch(pod: Pod, access: Mapping[Policy[Reservation], datetime], now: datetime) -> LabelPatch:
    """Return the label changes that let the pod past the guard pods of just the Reservations it has access to."""
    all_pods = {policy for policy in access if policy.spec.hold_against == "AllPods"}
    is_blocked = any(until != FOREVER for until in access.values())
    is_labelled = GPU_LABEL in pod.labels or (pod.spec.wants_devices and bool(is_blocked or all_pods))
    patch: LabelPatch = {GPU_LABEL: "true"} if is_labelled and GPU_LABEL not in pod.labels else {}
    for policy, until in access.items():
        label = access_label(policy.name)
        if now >= until and label in pod.labels:
            patch[label] = None
        elif now < until and label not in pod.labels and (is_labelled or policy in all_pods):
            patch[label] = "true"
    return patch
