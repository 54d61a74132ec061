"""Kubernetes Events. Losing one is no reason to stop, so failures are only logged."""

import logging
from datetime import UTC, datetime

from webhook.adapters.stored import WorkloadObject
from webhook.adapters.table import WORKLOAD_KINDS
from webhook.kube.client import Api
from webhook.kube.transport import ApiError
from webhook.model.pods.pod import Pod
from webhook.model.text import printable, timestamp
from webhook.policy.common import API_VERSION, Policy, Spec

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 1000


async def record_event(
    api: Api, subject: Pod | WorkloadObject | Policy[Spec], reason: str, message: str, warning: bool = False
) -> None:
    if isinstance(subject, Pod):
        involved = {"apiVersion": "v1", "kind": "Pod", "namespace": subject.namespace}
    elif isinstance(subject, WorkloadObject):
        row = WORKLOAD_KINDS[subject.kind]
        involved = {"apiVersion": row.api_version, "kind": row.kind or subject.kind, "namespace": subject.namespace}
    else:
        involved = {"apiVersion": API_VERSION, "kind": subject.kind}
    involved |= {"name": subject.name, "uid": subject.uid}
    now = timestamp(datetime.now(UTC))
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        # Events about cluster-scoped objects live in `default`.
        "metadata": {"namespace": involved.get("namespace", "default"), "generateName": f"{involved['name'][:200]}-"},
        "involvedObject": involved,
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": printable(message)[:_LONGEST_MESSAGE],
        "source": {"component": "gpuwarden"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await api.create(event)
    except ApiError as error:
        log.warning("cannot record the event %s for %s %s: %s", reason, involved["kind"], involved["name"], error)
