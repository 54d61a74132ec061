"""Checks on whether a pod that no node can take is only waiting for hardware to come back."""

from collections.abc import Iterable
from dataclasses import replace

import msgspec

from webhook.allocator.attempt import Attempt
from webhook.allocator.node_filter import NodeFilter
from webhook.allocator.requirements import PodRequirements
from webhook.allocator.selection import select
from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet, union
from webhook.model.dra.devices import DeviceClass
from webhook.model.nodes.absent_hardware import ANY_AMOUNT


def known_absence_reason(failed: Attempt) -> str:
    """Return why the pod has to wait, if it would fit once lost pools and resources at 0 were back, or else ""."""
    cluster, restored = failed.cluster, failed.cluster.absent.restored
    if not (nodes := failed.among & cluster.absent.nodes):
        return ""
    for resource, device_class in failed.served_by_dra.items():
        # A node that has moved to DRA keeps its old resource at 0. Its slices tell what it has.
        if (column := restored.free.get(resource)) and (unsized := column.at_least(ANY_AMOUNT, nodes)):
            drivers, current = _drivers_of(device_class, failed), cluster.availability_if_empty.equipped
            for hardware, equipped in restored.equipped.items():
                nodes &= ~(unsized & equipped & current.get(hardware, 0)) if hardware.drivers & drivers else -1
    attempt = Attempt(failed.requirements, cluster, restored, nodes, failed.budget).run(keep_allocations=False)
    if attempt.placement is None:
        return attempt.doubt
    node = attempt.placement.node_info.node
    for resource in failed.requirements.requests:
        if node.allocatable.get(resource) == 0 and resource not in failed.served_by_dra:
            return f'node "{node.name}" lists {resource} at 0, so its device plugin may be down'
    return f'node "{node.name}" has stopped offering devices that it had, so its driver may be down'


def suspected_absence_reason(failed: Attempt) -> str:
    """Return why the pod has to wait, if it may need slices that vanished before they were seen, or else "".

    A node without slices looks like one without devices. It gets the benefit of the doubt if it shows a sign of the
    driver, or if the pod selects only such nodes. What it would publish is not known, so those requests are waived.
    """
    cluster, empty = failed.cluster, failed.cluster.availability_if_empty
    selection = NodeFilter(failed.requirements, empty, empty.nodes.everyone)
    selection.check_placement()
    drivers = {
        device_class.name: class_drivers
        for device_class in failed.classes
        if (class_drivers := _drivers_of(device_class, failed))
    }
    with_plugin = union(map(empty.nodes.offering, failed.served_by_dra))
    suspects: NodeSet = 0
    for class_drivers in drivers.values():
        with_devices = (
            with_plugin
            | empty.nodes_with_driver(class_drivers)
            | cluster.absent.restored.nodes_with_driver(class_drivers)
        )
        suspects |= (
            cluster.absent.nodes_expecting(class_drivers) if selection.nodes & with_devices else selection.nodes
        ) & ~with_devices
    for hardware, equipped in list(empty.equipped.items()):
        silent = [name for name, class_drivers in drivers.items() if not class_drivers & hardware.drivers]
        if silent and (nodes := suspects & equipped & failed.among):
            rest = _without_classes(failed.requirements, silent, cluster)
            if placement := Attempt(rest, cluster, empty, nodes, failed.budget).run(keep_allocations=False).placement:
                name = placement.node_info.node.name
                return f'node "{name}" publishes no device of class "{silent[0]}": it has none, or its driver is down'
    return ""


def _drivers_of(device_class: DeviceClass, attempt: Attempt) -> set[str]:
    layouts = list(attempt.cluster.inventory.layouts)
    selections = ((layout, select(device_class.selectors, layout, attempt.budget)) for layout in layouts)
    return {layout.driver for layout, selection in selections if selection.matches | selection.by_unique_value}


def _without_classes(requirements: PodRequirements, names: Iterable[str], cluster: ClusterState) -> PodRequirements:
    waived = set(names)
    claims = []
    for claim in requirements.claims:
        other_requests = (
            request
            for request in claim.spec.requests
            if waived.isdisjoint(subrequest.device_class for subrequest in request.subrequests)
        )
        claims.append(claim._replace(spec=msgspec.structs.replace(claim.spec, requests=tuple(other_requests))))
    requests = {
        resource: amount
        for resource, amount in requirements.requests.items()
        if not ((device_class := cluster.class_for_resource(resource)) and device_class.name in waived)
    }
    return replace(requirements, requests=requests, claims=tuple(claims))
