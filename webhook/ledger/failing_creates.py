"""Creates that the API server would refuse after admission. Booked, they would hold their cards until they expire."""

import asyncio
from contextlib import suppress

from webhook.admission.decision import Decision
from webhook.kube.client import Api
from webhook.kube.transport import ApiError
from webhook.model.namespaces.resource_quotas import read_resource_quota
from webhook.model.pods.pod import Pod
from webhook.model.resources import Resources
from webhook.rules.device_limit.booking import Booking

LOOKUP_SECONDS = 1


async def foreseen_refusal(booking: Booking, api: Api) -> Decision | None:
    """Return the refusal that the API server would give this create after admission, or None.

    The cache raises the suspicion, and a call to the API server confirms it. In doubt, the result is None.
    """
    if booking.is_edit or not (booking.enforced or booking.quota):
        return None
    with suppress(ApiError, TimeoutError):
        return await _refusal_for_taken_name(booking, api) or await _refusal_by_resource_quota(booking, api)
    return None


async def _refusal_for_taken_name(booking: Booking, api: Api) -> Decision | None:
    attrs = booking.attrs
    new = attrs.pod or attrs.claim
    if new is None or attrs.context.cluster.version(attrs.kind, new.key) is None:
        return None
    async with asyncio.timeout(LOOKUP_SECONDS):
        stored = await api.get(attrs.kind, new.name, new.namespace)
    if stored is None or stored["metadata"]["uid"] == new.uid:
        return None
    return Decision(error=f'{attrs.kind} "{new.name}" already exists', status=409)


async def _refusal_by_resource_quota(booking: Booking, api: Api) -> Decision | None:
    pod, quotas = booking.attrs.pod, booking.attrs.context.cluster.resource_quotas
    if pod is None or not any(_shortage(pod, quota.headroom) for quota in quotas.get(pod.namespace, {}).values()):
        return None
    async with asyncio.timeout(LOOKUP_SECONDS):
        stored = [quota async for quota in api.list("ResourceQuota", pod.namespace)]
    for quota in stored:
        headroom, _, scopes = read_resource_quota(quota)
        if not scopes and (shortage := _shortage(pod, headroom)):
            return Decision(error=f'exceeded quota: ResourceQuota "{quota["metadata"]["name"]}" {shortage}')
    return None


def _shortage(pod: Pod, headroom: Resources) -> str:
    """Return what a ResourceQuota with this headroom lacks for the pod, or "" if the pod fits."""
    for resource, amount in pod.spec.requests.items():
        for name in ("pods", "count/pods") if resource == "pods" else (f"requests.{resource}",):
            if amount > headroom.get(name, amount):
                return f"has too little of {name} left for this pod"
    return ""
