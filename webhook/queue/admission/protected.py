"""Keeps protected pods within their share's own quota at admission, since they cannot be reclaimed."""

from collections.abc import Iterator

from webhook.model.pods.pod import QUEUE_GATE
from webhook.quota.membership import QuotaTrees
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.pod_edits import edit_of
from webhook.workloads.index import WorkloadIndex


def never_fits(leaf: QuotaNode, charge: ShareCharge, attrs: Attributes) -> Iterator[Finding]:
    too_much = {name: cards for name, cards in charge.cards.items() if cards > leaf.bounds[name].quota}
    for name, cards in too_much.items() if too_much and leaf.protects(attrs.match_input) else ():
        asked, own_quota = leaf.spell(name, cards), leaf.spell(name, leaf.bounds[name].quota)
        problem = f"the pod is protected and asks for {asked} {name}, and this share's own quota is {own_quota}"
        remedy = "protected pods cannot borrow: request fewer, or ask for a larger quota"
        yield Finding(leaf.policy, "share-too-small", problem, remedy, ("spec",))


def validate_update(attrs: Attributes) -> Iterator[Finding]:
    trees = attrs.context.index(QuotaTrees, attrs.now)
    if attrs.pod is None or attrs.pod.finished or not any(share.spec.protected for share in trees.shares):
        return
    edit = edit_of(attrs)
    leaf, charge = trees.share_of(attrs.pod, edit.after, attrs.budget) or (None, None)
    if not (leaf and charge and leaf.protects(edit.after)) or leaf.protects(edit.before):
        return
    # The leader may be releasing a gated pod on borrowed quota at this moment.
    is_gated = QUEUE_GATE in attrs.pod.spec.gates
    if is_gated or WorkloadIndex.current(attrs.context, attrs.now, attrs.budget.pause).usage.borrows(
        leaf, charge.cards
    ):
        problem = f"the edit would make the pod protected while {'it waits' if is_gated else 'its share borrows'}"
        yield Finding(leaf.policy, "share-changed", problem, "create a new pod instead", ("metadata",))
