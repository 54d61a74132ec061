"""Checks on whether a pod that no node can take is only waiting for a new node to finish starting up."""

from collections.abc import Iterable
from dataclasses import replace

import msgspec

from webhook.allocator.absence import known_absence_reason, suspected_absence_reason
from webhook.allocator.attempt import Attempt
from webhook.allocator.node_filter import TRANSIENT_TAINTS
from webhook.allocator.requirements import PodRequirements
from webhook.model.bitsets import NodeSet, union
from webhook.model.nodes.constraints import Taint, Toleration, tolerated_by
from webhook.model.resources import is_extended


def start_up_reason(failed: Attempt) -> str:
    """Return why the pod has to wait, if it would fit a new node without its taints and with its devices listed."""
    cluster, index = failed.cluster, failed.cluster.nodes
    if not (nodes := failed.among & cluster.new_nodes.nodes):
        return ""
    is_tolerated, passing = tolerated_by(failed.requirements.node_constraints.tolerations), dict[Taint, NodeSet]()
    for taint, tainted in index.tainted.items():
        if tainted & nodes and not is_tolerated(taint) and not taint.key.startswith(TRANSIENT_TAINTS):
            passing[taint] = cluster.new_nodes.may_lose(taint)
            nodes &= passing[taint] | ~tainted
    tolerant = _tolerating(failed.requirements, passing)

    if starting := nodes & union(passing.values()):
        attempt = Attempt(tolerant, cluster, failed.availability, starting, failed.budget).run(keep_allocations=False)
        if attempt.placement:
            node = attempt.placement.node_info.node
            taints = ", ".join(sorted(str(taint) for taint in node.taints if taint in passing))
            return f'node "{node.name}" has just joined, so its taint {taints} may go once it has started up'
        if absence := known_absence_reason(attempt) or suspected_absence_reason(attempt):
            return absence

    for resource in filter(is_extended, tolerant.requests):
        if unlisted := nodes & _yet_to_list(resource, failed):
            vendor = _domain(resource)
            rest = {name: amount for name, amount in tolerant.requests.items() if not name.startswith(vendor)}
            attempt = Attempt(replace(tolerant, requests=rest), cluster, failed.availability, unlisted, failed.budget)
            if placement := attempt.run(keep_allocations=False).placement:
                return f'node "{placement.node_info.node.name}" has just joined, and does not list {resource} yet'
    return ""


def _tolerating(requirements: PodRequirements, taints: Iterable[Taint]) -> PodRequirements:
    constraints = requirements.node_constraints
    tolerations = (*constraints.tolerations, *(Toleration(taint.key, "Exists") for taint in taints))
    return replace(requirements, node_constraints=msgspec.structs.replace(constraints, tolerations=tolerations))


def _yet_to_list(resource: str, failed: Attempt) -> NodeSet:
    """Return the nodes with a label or taint that names the resource, and no devices of its vendor or by DRA."""
    index, vendor = failed.cluster.nodes, _domain(resource)
    with_plugin = union(nodes for name, nodes in index.advertising.items() if name.startswith(vendor))
    with_slices = union(nodes for hardware, nodes in failed.availability.equipped.items() if hardware.drivers)
    return index.marked((resource,)) & ~with_plugin & ~with_slices


def _domain(resource: str) -> str:
    return resource.partition("/")[0] + "/"
