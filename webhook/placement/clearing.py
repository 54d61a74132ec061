"""Makes room for a workload in a snapshot, node by node. Preemption and starvation differ only in who may leave."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Protocol

from webhook.model.bitsets import NodeSet, union
from webhook.placement.assign import pods_to_place
from webhook.placement.nodes import try_pod
from webhook.placement.snapshot import Snapshot
from webhook.placement.topology import Topology
from webhook.workloads.workload import PodSet, Workload

MOST_DOMAINS_TRIED = 8


class Leavers(Protocol):
    def promise_of(self, domain: NodeSet) -> int:
        """Return a score for how promising these nodes are to clear. Domains with higher scores are tried first."""

    def nodes_for(self, pod_set: PodSet, among: NodeSet) -> Iterable[str]:
        """Return the nodes to clear for the pod, best first."""

    def leave(self, node: str) -> Iterator[object]:
        """Take pods of this node out of the snapshot, and yield after each."""


def clear_room(workload: Workload, snapshot: Snapshot, leavers: Leavers) -> NodeSet | None:
    """Return the nodes on which the workload fits once some pods have left, or None.

    Those pods stay out of the snapshot, and the workload is not put in.
    """
    pods = pods_to_place(workload, snapshot)
    among = union(map(snapshot.checker.allowed_nodes, {pod_set.pod.spec: pod_set for pod_set in pods}.values()))
    domains = Topology(snapshot, workload, pods).domains_to_clear(among)
    for domain in (
        sorted(domains, key=leavers.promise_of, reverse=True)[:MOST_DOMAINS_TRIED] if domains[1:] else domains
    ):
        with snapshot.transaction() as transaction:
            if _clear_within(domain, pods, snapshot, leavers):
                nodes = snapshot.nodes_of(pods)
                for pod_set in pods:
                    snapshot.unplace(pod_set.pod.key)
                transaction.commit()
                return nodes
    return None


def _clear_within(domain: NodeSet, pods: Iterable[PodSet], snapshot: Snapshot, leavers: Leavers) -> bool:
    untried: dict[object, Iterator[str]] = {}
    latest: dict[object, tuple[str, ...]] = {}
    """By pod spec, the node that took the last such pod, since it may take another."""
    for pod_set in pods:
        if try_pod(pod_set, snapshot, domain, packs=True):
            continue
        spec = pod_set.pod.spec
        if spec not in untried:
            untried[spec] = iter(leavers.nodes_for(pod_set, domain & snapshot.checker.allowed_nodes(pod_set)))
        nodes = chain(latest.get(spec, ()), untried[spec])
        if (node := next((node for node in nodes if _clear_node(node, pod_set, snapshot, leavers)), None)) is None:
            return False
        latest[spec] = (node,)
    return True


def _clear_node(node: str, pod_set: PodSet, snapshot: Snapshot, leavers: Leavers) -> bool:
    here = snapshot.availability.nodes.named((node,))
    with snapshot.transaction() as transaction:
        if any(try_pod(pod_set, snapshot, here) for _ in leavers.leave(node)):
            transaction.commit()
    return transaction.is_committed
