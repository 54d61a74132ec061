"""What the queue can tell of the autoscalers that a cluster runs."""

from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet, union

KARPENTER_LABEL = "karpenter.sh/nodepool"


def autoscaled_nodes(cluster: ClusterState) -> NodeSet:
    """The nodes of which an autoscaler might add more. Cluster Autoscaler does not mark its own."""
    return -1 if cluster.has_cluster_autoscaler else union(cluster.nodes.by_label(KARPENTER_LABEL).values())


def has_autoscaler(cluster: ClusterState) -> bool:
    return cluster.has_karpenter or bool(autoscaled_nodes(cluster))
