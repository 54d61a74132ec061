"""Reasons not to say `never`: drivers are still publishing, or have published something broken."""

from collections.abc import Iterator

from webhook.allocator.attempt import Attempt
from webhook.allocator.selection import may_select_driver, select
from webhook.model.errors import did_you_mean
from webhook.model.resources import CLASS_RESOURCE_PREFIX, is_extended


def unsettled(attempt: Attempt) -> str:
    """Why an attempt that failed in a vacant room might succeed later; empty if nothing suggests it."""
    cluster, room, budget = attempt.cluster, attempt.room, attempt.budget
    requests = (request for wanted in attempt.demand.claims for request in wanted.spec.requests)
    names = [each.device_class for request in requests for each in request.alternatives]
    without_plugin = []
    for resource in filter(is_extended, attempt.demand.requests):
        column, served = room.free.get(resource), cluster.class_for_resource(resource)
        if column and column.most(room.nodes.everyone):
            continue
        if served is None:
            known = [*room.nodes.advertising, *(CLASS_RESOURCE_PREFIX + name for name in cluster.classes)]
            return f"no node offers {resource} yet{did_you_mean(resource, set(known) - {resource})}"
        without_plugin.append(served.name)
    by_dra = filter(None, map(cluster.class_for_resource, attempt.demand.requests))
    classes = {each.name: each for each in (*filter(None, map(cluster.classes.get, names)), *by_dra)}
    for driver, trouble in dict.fromkeys(_troubled_pools(attempt)):
        if any(may_select_driver(each.selectors, driver, budget) for each in classes.values()):
            return f"a pool of {driver} {trouble}"
    layouts = {bay.layout: None for hardware in room.equipped for bay in hardware.bays}
    layouts |= {pool.layout: None for pool in room.inventory.shared_pools()}
    for name in (*names, *without_plugin):
        selections = (select(classes[name].selectors if name in classes else (), each, budget) for each in layouts)
        if not any(found.matches or found.by_serial for found in selections):
            return f'no node has published a device of class "{name}" yet'
    return ""


def _troubled_pools(attempt: Attempt) -> Iterator[tuple[str, str]]:
    """The driver and the trouble of each pool that the pod could come to use."""
    for bay in (bay for trial in attempt.failed for bay in trial.posed.problem.hardware.bays):
        if not bay.complete:
            yield bay.driver, "is only partly published"
        elif bay.layout.dangling:
            yield bay.driver, "is invalid: its devices consume counters that it does not have"
    inventory = attempt.room.inventory
    for driver, pools in inventory.incomplete.items() if not attempt.demand.node else ():
        if any((owner := inventory.owner_of(pool)) and owner not in attempt.room.sites for pool in pools):
            yield driver, "is only partly published, for a node that does not exist yet"
