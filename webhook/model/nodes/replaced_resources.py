"""Resources that a kubelet still lists at 0, although the device plugin now offers the same cards by other names."""

import re
from collections.abc import Mapping

from webhook.model.bitsets import NodeSet
from webhook.model.nodes.node import Node, NodeIndex
from webhook.model.text import listed

_NAMES_OF_ONE_PLUGIN = (
    re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)"),
    re.compile(r"gpu\.intel\.com/(i915|xe)"),
    re.compile(r"amd\.com/(gpu(_[pv]f)?|.px_nps.+)"),
)
_MIG_STATE = "nvidia.com/mig.config.state"


def _are_of_one_plugin(resource: str, other_resource: str) -> bool:
    return any(names.fullmatch(resource) and names.fullmatch(other_resource) for names in _NAMES_OF_ONE_PLUGIN)


def is_replaced(resource: str, node: Node) -> bool:
    """Return whether a resource at 0 is gone for good: its plugin is up, and the node's labels no longer count it."""
    if node.labels.get(_MIG_STATE) in ("pending", "rebooting"):
        return False
    offered = [name for name, amount in node.allocatable.items() if amount and _are_of_one_plugin(resource, name)]
    # The labels of a resource that is renamed for sharing keep the old name.
    return f"{resource}.shared" in offered or bool(offered and not amount_by_labels(node.labels, resource))


def amount_by_labels(labels: Mapping[str, str], resource: str) -> int:
    """Return a resource's amount by NVIDIA's labels for the number of devices and their time slices, or 0."""
    count, replicas = labels.get(f"{resource}.count", ""), labels.get(f"{resource}.replicas", "1")
    return int(count) * int(replicas) if count.isdecimal() and replicas.isdecimal() else 0


def offered_instead(resource: str, index: NodeIndex, nodes: NodeSet) -> str:
    """Return a remark that names what the resource's device plugin offers on these nodes, or an empty string."""
    related = (name for name in index.advertising if name != resource and _are_of_one_plugin(resource, name))
    names = sorted(name for name in related if index.offering(name) & nodes)
    return f" (offered instead: {listed(names)})" if names else ""
