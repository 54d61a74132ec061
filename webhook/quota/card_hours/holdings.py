"""Works out which cards one bound pod holds, and which namespace and share they are charged to."""

from datetime import datetime
from typing import NamedTuple

from webhook.model.budget import Budget, Pause
from webhook.model.memo import shared
from webhook.model.pods.pod import GUARD_KEY, Pod
from webhook.policy.common import Devices
from webhook.quota.card_hours.device_models import DeviceModels, ItemsByModel, ModelSource
from webhook.quota.membership import QuotaTrees
from webhook.rules.context import STEPS_PER_STORED_POD, PolicyContext
from webhook.rules.count import Item, count_pod
from webhook.rules.vendors import is_qualifier

_ALL_GPUS = Devices()
_MOST_CARDS = 10**6
"""A cap is needed because a pod with `nodeName` may ask for any amount, and is bound until a kubelet rejects it."""


class Holding(NamedTuple):
    namespace: str
    share: str
    """Empty for devices that no share counts."""
    source: ModelSource
    claim: str
    """The key of a claim that other pods may hold too, or empty."""
    cards: float


def holdings_of(pod: Pod, context: PolicyContext, now: datetime, pause: Pause) -> tuple[Holding, ...]:
    """Return what the pod holds. A shared device is its true part of a card, unless a quota gives it a weight.

    A device counts once, however many of the share's quotas count it.
    """
    if pod.namespace == context.own_namespace and GUARD_KEY in pod.labels:
        return ()
    budget, in_share = Budget(STEPS_PER_STORED_POD, pause), ItemsByModel()

    def items(devices: Devices) -> dict[tuple[str, str], Item]:
        count = count_pod(pod, context.scope(devices.with_fractions), budget).without_admin_access()
        return {(item.claim, item.name): item for item in count.items if item.claim or not is_qualifier(item.name)}

    trees, share, models = context.index(QuotaTrees, now), "", DeviceModels(pod, context, now, pause)
    if not context.is_exempt(pod) and (membership := trees.share_of(pod, context.match_input_of(pod, budget), budget)):
        share = membership.leaf.name
        for devices in list(membership.leaf.counted_devices):
            for key, item in models.split(items(devices), devices).items():
                if key not in in_share or item.cards > in_share[key].cards:
                    in_share[key] = item
    outside = {key: item for key, item in models.split(items(_ALL_GPUS), _ALL_GPUS).items() if key not in in_share}
    return shared((*_by_claim(pod.namespace, share, in_share), *_by_claim(pod.namespace, "", outside)))


def _by_claim(namespace: str, share: str, items: ItemsByModel) -> list[Holding]:
    cards: dict[tuple[ModelSource, str], float] = {}
    for (*_, source), item in items.items():
        cards[source, item.shared_as] = cards.get((source, item.shared_as), 0) + float(min(item.cards, _MOST_CARDS))
    return [Holding(namespace, share, source, claim, amount) for (source, claim), amount in cards.items() if amount]
