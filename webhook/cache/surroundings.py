"""What cannot be watched, and is asked for now and then: which neighbours run, and what gpuwarden may do."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from webhook.adapters.table import SUSPENDABLE_KINDS
from webhook.cluster.state import ClusterState
from webhook.kube.client import Api, ignoring
from webhook.kube.resources import RESOURCES
from webhook.kube.transport import ApiError
from webhook.model.kueue import KUEUE_GROUP

ASK_EVERY_SECONDS = 30
AUTOSCALER_STATUS = "cluster-autoscaler-status", "kube-system"
"""The ConfigMap that Cluster Autoscaler keeps, managed or not."""


async def keep_asking(api: Api, cluster: ClusterState, on_change: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(ASK_EVERY_SECONDS)
        before = cluster.forbidden, cluster.has_cluster_autoscaler, cluster.kueue.is_served
        await ask_about_surroundings(api, cluster)
        if before != (cluster.forbidden, cluster.has_cluster_autoscaler, cluster.kueue.is_served):
            on_change()


async def ask_about_surroundings(api: Api, cluster: ClusterState) -> None:
    """Ask which neighbours run, and which kinds gpuwarden may stop. Where a call fails, the last answer stands."""
    with suppress(ApiError):
        if (is_served := await serves(api, KUEUE_GROUP)) != cluster.kueue.is_served:
            cluster.kueue.is_served = is_served
            cluster.mark_dirty(cluster.unbound_device_pods)
    with suppress(ApiError):
        cluster.has_karpenter = await serves(api, "karpenter.sh")
    with suppress(ApiError):
        cluster.has_cluster_autoscaler = await api.get("ConfigMap", *AUTOSCALER_STATUS) is not None
    with suppress(ApiError):
        kinds = ("Pod", *SUSPENDABLE_KINDS)
        cluster.forbidden = frozenset([kind for kind in kinds if not await _may_stop(api, kind)])


async def serves(api: Api, group: str) -> bool:
    """Return whether the cluster serves an API group. Discovery needs no permission."""
    with ignoring(404):
        await api.request("GET", f"/apis/{group}", retries=0)
        return True
    return False


async def _may_stop(api: Api, kind: str) -> bool:
    resource = RESOURCES[kind]
    asked = {"group": resource.api_version.rpartition("/")[0], "resource": resource.plural, "verb": "patch"}
    asked |= {"subresource": "eviction", "verb": "create"} if kind == "Pod" else {}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = await api.request("POST", path, {"spec": {"resourceAttributes": asked}}, retries=0)
    return bool(review.get("status", {}).get("allowed", True))
