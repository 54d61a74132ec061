"""Computes what a workload's pods without devices, such as a launcher or a Ray head, cost under `resource` quotas."""

from collections import Counter

from webhook.adapters.stored import WorkloadObject
from webhook.quota.membership import resource_amounts
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge


def with_companions(charge: ShareCharge, share: QuotaNode, source: WorkloadObject, replica: str = "") -> ShareCharge:
    """Return a device pod's charge with the cost of its companions added, as a part that all the device pods share.

    Companions are the workload's pods without devices. They never pass the queue, so they count by their templates for
    as long as a device pod does. With `replica`, only those of one replica count, as for a LeaderWorkerSet.
    """
    requests = Counter[str]()
    for role in source.roles if share.resources else ():
        pods = role.minimum if replica else role.pods
        requests.update({name: amount * pods for name, amount in source.companion_requests.get(role.path, {}).items()})
    if not (amounts := resource_amounts(requests, share)):
        return charge
    return charge._replace(shared={**charge.shared, f"{source.kind}/{source.key}/{replica}": amounts})
