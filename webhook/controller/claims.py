"""Frees the devices that the scheduler has allocated for a pod whose binding was then refused."""

from webhook.kube.client import Api, ignoring
from webhook.model.dra.claims import Claim


async def deallocate(api: Api, claim: Claim) -> None:
    """Give back the claim's devices, unless a pod has reserved the claim."""
    stored = await api.get("ResourceClaim", claim.name, claim.namespace)
    if stored and stored["status"].get("allocation") and not stored["status"].get("reservedFor"):
        version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
        with ignoring(404, 409):
            patch = {"metadata": version, "status": {"allocation": None, "devices": None}}
            await api.patch("ResourceClaim", claim.name, claim.namespace, patch, subresource="status")
