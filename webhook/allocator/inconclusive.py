"""Reasons not to say `never`: drivers are still publishing, or have published something broken."""

from collections.abc import Iterator

from webhook.allocator.attempt import Attempt
from webhook.allocator.hints import describe_missing_class, describe_missing_resource
from webhook.allocator.selection import may_select_driver, select
from webhook.model.nodes.replaced_resources import offered_instead
from webhook.model.resources import CLASS_RESOURCE_PREFIX, is_extended


def invalid_pool_reason(attempt: Attempt) -> str:
    """Return a description of the invalid pool that is to blame for a failed attempt, or "".

    A pool is to blame if it may have the pod's devices, or if no sound pool does.
    """
    pools = [pool for group in attempt.failed for pool in group.compiled.problem.hardware.pool_views]
    for pool in (pool for pool in pools if pool.invalid):
        if _may_serve(pool.driver, attempt) or not any(_may_serve(other_pool.driver, attempt) for other_pool in pools):
            return pool.describe_invalid()
    return ""


def no_sound_node(attempt: Attempt) -> bool:
    """Return whether each node with a pool that may serve the pod also has an invalid one."""
    profiles = [group.compiled.problem.hardware for group in attempt.failed]
    if not any(pool.invalid for hardware in profiles for pool in hardware.pool_views):
        return False
    serving = ([pool for pool in hardware.pool_views if _may_serve(pool.driver, attempt)] for hardware in profiles)
    return all(any(pool.invalid for pool in pools) for pools in serving if pools)


def inconclusive_reason(attempt: Attempt) -> str:
    """Return why an attempt that failed on the empty cluster might succeed later, or "" if nothing suggests it."""
    cluster, availability, budget = attempt.cluster, attempt.availability, attempt.budget
    names = [subrequest.device_class for claim in attempt.requirements.claims for subrequest in claim.spec.subrequests]
    for resource in filter(is_extended, attempt.requirements.requests):
        column = availability.free.get(resource)  # A fork may have used it up.
        if availability.nodes.offering(resource) or (column and column.most(availability.nodes.everyone)):
            continue
        if device_class := attempt.served_by_dra.get(resource):
            names.append(device_class.name)
        elif resource.startswith(CLASS_RESOURCE_PREFIX):
            return describe_missing_class(resource.removeprefix(CLASS_RESOURCE_PREFIX), cluster.classes)
        else:
            resource_names = {
                *availability.nodes.advertising,
                *(known_class.extended_resource for known_class in cluster.classes.values()),
            }
            missing = describe_missing_resource(resource, resource_names - attempt.requirements.requests.keys())
            return missing + offered_instead(resource, availability.nodes, attempt.among)
    for driver, trouble in dict.fromkeys(_troubled_pools(attempt)):
        if _may_serve(driver, attempt):
            return f"a pool of {driver} {trouble}"
    layouts = {pool.layout: None for hardware in availability.equipped for pool in hardware.pool_views}
    layouts |= {pool.layout: None for pool in availability.inventory.shared_pools()}
    for name in names:
        selectors = cluster.classes[name].selectors if name in cluster.classes else ()
        selections = (select(selectors, layout, budget) for layout in layouts)
        if not any(selection.matches or selection.by_unique_value for selection in selections):
            return f'no node has published a device of class "{name}" yet'
    return ""


def _may_serve(driver: str, attempt: Attempt) -> bool:
    return any(may_select_driver(device_class.selectors, driver, attempt.budget) for device_class in attempt.classes)


def _troubled_pools(attempt: Attempt) -> Iterator[tuple[str, str]]:
    """Yield the driver and the trouble of each pool that the pod could come to use."""
    for pool in (pool for group in attempt.failed for pool in group.compiled.problem.hardware.pool_views):
        if not pool.complete:
            yield pool.driver, "is only partly published"
        elif pool.layout.dangling:
            yield pool.driver, "is invalid: its devices consume counters that it does not have"
    inventory = attempt.availability.inventory
    for driver, pools in inventory.incomplete.items() if not attempt.requirements.node else ():
        if any((owner := inventory.owner_of(pool)) and owner not in attempt.availability.node_infos for pool in pools):
            yield driver, "is only partly published, for a node that does not exist yet"
