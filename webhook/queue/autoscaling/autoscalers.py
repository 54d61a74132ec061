"""Detects which autoscalers the cluster runs, and which nodes they manage."""

from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet, union

KARPENTER_LABEL = "karpenter.sh/nodepool"


def autoscaled_nodes(cluster: ClusterState) -> NodeSet:
    """Return the nodes of which an autoscaler might add more.

    Cluster Autoscaler does not mark the nodes that it manages, so all nodes count where it runs.
    """
    return -1 if cluster.has_cluster_autoscaler else union(cluster.nodes.by_label(KARPENTER_LABEL).values())


def has_autoscaler(cluster: ClusterState) -> bool:
    return cluster.has_karpenter or bool(autoscaled_nodes(cluster))
