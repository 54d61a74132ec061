"""One namespace's part of the overview. It names no pod of another."""

from webhook.cli.printing import warn
from webhook.cli.status.overview import Overview
from webhook.policy.common import Policy, Spec
from webhook.quota.membership import QuotaTrees
from webhook.rules.context import PolicyContext


def narrowed(overview: Overview, context: PolicyContext, namespace: str) -> Overview:
    cluster, now = context.cluster, overview.now
    if namespace not in cluster.namespace_labels and not any(
        pod.namespace == namespace for pod in cluster.pods.values()
    ):
        warn(f"there is no namespace {namespace}")
    labels, is_exempt = cluster.labels_of_namespace(namespace), context.exempts(namespace)

    def applies(policy: Policy[Spec]) -> bool:
        return not is_exempt and policy.spec.covers_namespace(namespace, labels, now)

    queue = [pod for pod in overview.queue if pod.namespace == namespace]
    waited_in = {pod.share for pod in queue}
    leaves = (share for share in context.index(QuotaTrees, now).shares if share.is_leaf)
    shares = {above.name for leaf in leaves if leaf.name in waited_in or applies(leaf.policy) for above in leaf.path}
    return overview._replace(
        namespace=namespace,
        pools={},
        limits=[
            limit._replace(by_namespace={namespace: limit.by_namespace.get(namespace, 0)} if counts else {})
            for limit in overview.limits
            if applies(limit.policy)
            for counts in [limit.policy.spec.max_per_namespace is not None]
        ],
        reservations=[
            reservation._replace(risks=tuple(risk._replace(pods="") for risk in reservation.risks))
            for reservation in overview.reservations
            if reservation.start
        ],
        shares=[share for share in overview.shares if share.name in shares],
        queue=queue,
        unshared=[use for use in overview.unshared if shares or use.namespace == namespace],
        partly_bound=[group for group in overview.partly_bound if group.namespace == namespace],
    )
