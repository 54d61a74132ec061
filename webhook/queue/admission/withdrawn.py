"""Refuses to bind a withdrawn pod until the queue releases it again, since such a pod has no gate."""

from collections.abc import Iterator

from webhook.queue.admission.gate import queued_by
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.reservation.admission import pod_to_bind


def validate_binding(attrs: Attributes) -> Iterator[Finding]:
    pod = attrs.context.cluster.pods.get(pod_to_bind(attrs).key)
    if (
        pod
        and pod.withdrawn
        and (policy := queued_by(attrs, pod, attrs.context.match_input_of(pod), until_kueue_admits=True))
    ):
        yield Finding(policy, "queue-withdrawn", "the pod is back in the queue, since it was not bound in time")
