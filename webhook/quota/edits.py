"""The check that refuses an edit which would move a pod from one share to another."""

from collections.abc import Iterator

from webhook.model.budget import Budget
from webhook.model.kueue import KUEUE_GATE
from webhook.model.pods.pod import Pod, read_pod
from webhook.policy.matching import MatchInput
from webhook.quota.membership import QuotaTrees
from webhook.quota.tree import QuotaNode
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.context import STEPS_PER_STORED_POD
from webhook.rules.pod_edits import edit_of


def validate(attrs: Attributes) -> Iterator[Finding]:
    """Yield a finding if the edit would change the pod's share.

    This also applies to a waiting pod, since the leader may be releasing it on the quota of the share that it leaves.
    """
    if attrs.pod is None or attrs.pod.finished or attrs.removes_gate:
        return
    trees, edit, pause = attrs.context.index(QuotaTrees, attrs.now), edit_of(attrs), attrs.budget.pause

    def share_of(pod: Pod, match_input: MatchInput) -> QuotaNode | None:
        membership = trees.share_of(pod, match_input, Budget(STEPS_PER_STORED_POD, pause))
        return membership.leaf if membership else None

    old = read_pod(attrs.request["oldObject"], attrs.namespace, pause)
    if old.is_queued and KUEUE_GATE in old.spec.gates and attrs.context.cluster.kueue.manages_pod(old):
        return  # The pod is in no share's line yet, and Kueue edits a pod when it admits it.
    before = share_of(old, edit.before)
    after = share_of(attrs.pod, edit.after)
    if before is not after:
        share = max(filter(None, (before, after)), key=lambda candidate: candidate.queues)
        problem = f"the edit would take the pod {'out of' if share is before else 'into'} this share"
        yield Finding(share.policy, "share-changed", problem, "create a new pod instead", ("metadata",))
