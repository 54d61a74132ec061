"""The topology domains in which a Reservation's owner already runs pods."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from webhook.cluster.groups import group_of
from webhook.cluster.state import ClusterState
from webhook.model.budget import Budget
from webhook.model.pods.pod import Pod
from webhook.rules.reservation.domains import TopologyDomain, domain_of, nodes_in_domain
from webhook.rules.reservation.keep_together import KeepTogether


class OwnerDomains(NamedTuple):
    running: Set[TopologyDomain]
    """Those with a running pod that counts towards `pods`."""
    pinned: Set[TopologyDomain]
    """Those of them that a group of at least `pods` pods cannot leave. That group is what the nodes are held for."""


def owner_domains(
    running: Iterable[Pod], pods: int, levels: KeepTogether, cluster: ClusterState, pace: Budget
) -> OwnerDomains:
    """Return the domains of the owner's running pods. `pods` is how many the Reservation is for."""
    domains: set[TopologyDomain] = set()
    pinned: set[TopologyDomain] = set()
    for pod in running:
        pace.spend(20)
        node = cluster.nodes.by_name.get(pod.node)
        if node is None or (domain := domain_of(node, levels)) is None or domain in pinned:
            continue
        domains.add(domain)
        group = group_of(pod, cluster, auto=True)
        if group and (group.size or 0) >= pods:
            # The queue writes the required labels into the pods of a group that it keeps together.
            required_labels = tuple((key, value) for key, value in domain if key in levels.required)
            elsewhere = ~nodes_in_domain(required_labels, cluster.nodes)
            if not cluster.nodes.allowed_by(pod.spec.node_constraints) & elsewhere:
                pinned.add(domain)
    return OwnerDomains(domains, pinned)
