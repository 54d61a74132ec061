"""What the leader does to pending pods during a hold."""

from webhook.allocator.requirements import resolve_claim
from webhook.cluster.state import ClusterState
from webhook.kube.client import Api
from webhook.kube.transport import ApiError
from webhook.model.dra.claims import Claim
from webhook.model.pods.pod import Pod
from webhook.rules.reservation.access_labels import LabelPatch

_OVERTAKEN = (404, 409)


async def relabel(api: Api, pod: Pod, labels: LabelPatch) -> None:
    try:
        await api.patch("Pod", pod.name, pod.namespace, {"metadata": {"uid": pod.uid, "labels": labels}})
    except ApiError as error:
        if error.status not in _OVERTAKEN and "metadata.uid" not in error.message:
            raise


def pinned_claims(pod: Pod, nodes: int, cluster: ClusterState) -> list[Claim]:
    """Return the claims of a pending pod that have their devices on these nodes."""
    claims = (resolve_claim(pod, ref, cluster) for ref in pod.spec.claims)
    pinned = ((claim, claim.allocation.nodes) for claim in claims if claim and claim.allocation)
    return [claim for claim, selector in pinned if selector and not cluster.nodes.selected_by(selector) & ~nodes]
