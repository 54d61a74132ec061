"""Gives the pods that `fit` judges the tolerations that the queue would add."""

from datetime import datetime

import msgspec

from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.pods.pod import Pod, read_pod
from webhook.quota.membership import QuotaTrees
from webhook.rules.context import PolicyContext
from webhook.workloads.sizing import Sizer


def with_quota_tolerations(obj: Json, pod: Pod, shares: PolicyContext, now: datetime) -> tuple[Json, Pod]:
    """Return the manifest and the pod with the tolerations of every quota that it might count against."""
    if pod.node or not shares.index(QuotaTrees, now).tolerations:
        return obj, pod
    added = Sizer(shares, now).size(pod, shares.match_input_of(pod), Budget.unlimited()).possible_tolerations
    if not added:
        return obj, pod
    tolerations = [*(obj["spec"].get("tolerations") or ()), *msgspec.to_builtins(added)]
    tolerant = obj | {"spec": obj["spec"] | {"tolerations": tolerations}}
    return tolerant, msgspec.structs.replace(pod, spec=read_pod(tolerant, pod.namespace).spec)
