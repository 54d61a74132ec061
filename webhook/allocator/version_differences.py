"""Where Kubernetes 1.34 would judge a pod differently from later versions, in words."""

from webhook.allocator.attempt import Attempt
from webhook.model.resources import CLASS_RESOURCE_PREFIX

PARTLY_PUBLISHED = "allocates from a pool that is only partly published"


def laxer_in_1_34(failed: Attempt) -> str:
    """Return what 1.34 does that might place a pod which later versions do not, or "" if there is nothing to try."""
    groups = (group.compiled.problem.hardware for group in failed.failed)
    if any(not pool.complete for hardware in groups for pool in hardware.pool_views):
        return PARTLY_PUBLISHED
    if any(resource.startswith(CLASS_RESOURCE_PREFIX) for resource in failed.served_by_dra):
        return f"binds pods that ask for {CLASS_RESOURCE_PREFIX} resources without giving them devices"
    specs = [claim.spec for claim in failed.requirements.claims]
    if any(constraint.distinct for spec in specs for constraint in spec.constraints):
        return "lets distinctAttribute accept equal values"
    if any(not subrequest.count for spec in specs for subrequest in spec.subrequests):
        return "serves allocationMode All loosely"
    return "visits slices in no fixed order" if failed.aborted else ""


def stricter_in_1_34(placed: Attempt) -> str:
    """Return what 1.34 does that might keep a placed pod pending, or "" if nothing or if the cluster is newer."""
    requirements, nodes = placed.requirements, placed.availability.nodes
    assert placed.placement
    for resource in placed.served_by_dra if not nodes.past_1_34 else ():
        if placed.placement.node_info.node.allocatable.get(resource) == 0:
            return f"does not use DRA for {resource} on a node that lists it at 0"
        if requirements.summed(resource) > requirements.requests[resource]:
            return f"gives init containers {resource} devices of their own"
    return ""
