"""Warns of a workload that the queue may have to stop, and can only stop in a way that fails it."""

from collections.abc import Iterator

from webhook.adapters.table import adapter_of
from webhook.model.decoding import Json
from webhook.model.errors import FieldError
from webhook.quota.membership import QuotaTrees
from webhook.quota.tree import QuotaNode
from webhook.rules.attributes import Attributes, Finding


def validate(attrs: Attributes) -> Iterator[Finding]:
    if attrs.template is None or attrs.pod is None or attrs.is_managed or "Pod" in attrs.context.cluster.forbidden:
        return
    trees = attrs.context.index(QuotaTrees, attrs.now)
    leaf, _ = trees.share_of(attrs.pod, attrs.match_input, attrs.budget) or (None, None)
    if leaf is None or not leaf.queues or leaf.protects(attrs.match_input) or not _may_lose_pods(leaf, trees):
        return
    workload: Json = attrs.request["object"]
    try:
        remedy = adapter_of(attrs.kind, workload).eviction_remedy(attrs.path)
    except FieldError:
        return
    if remedy:
        problem = f"the share may evict its pods, which can fail the {workload['kind']}"
        yield Finding(leaf.policy, "eviction-fails-job", problem, remedy, ("spec",), refuses=False)


def _may_lose_pods(leaf: QuotaNode, trees: QuotaTrees) -> bool:
    """Return whether the leaf's pods may be evicted, for its own higher priorities or to reclaim what it borrowed."""
    may_borrow = leaf.allows_eviction and any(bounds.max_usable > bounds.quota for bounds in leaf.bounds.values())
    rivals = (share for share in trees.shares if share.is_leaf and share is not leaf and share.root is leaf.root)
    return leaf.preempts or (may_borrow and any(share.queues and share.reclaims for share in rivals))
