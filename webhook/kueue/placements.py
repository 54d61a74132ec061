"""The Placements that start Jobs whole, as Kueue does, and keep them together by its Topologies."""

from collections.abc import Iterator, Mapping

from webhook.kueue.cohorts import unique_name
from webhook.kueue.matches import Intake
from webhook.kueue.objects import KueueQueue
from webhook.kueue.reading import KueueSetup
from webhook.kueue.rendering import ImportedPolicy
from webhook.kueue.resources import DeviceSort, united
from webhook.model.nodes.constraints import LabelRequirements
from webhook.model.text import listed


def placements_of(
    setup: KueueSetup, intakes: Mapping[str, Intake], sorts: Mapping[str, DeviceSort]
) -> Iterator[ImportedPolicy]:
    """Yield one Placement for each set of ClusterQueues that one `match` and one topology can serve."""
    served: dict[tuple[str, LabelRequirements | None], list[KueueQueue]] = {}
    for name, queue in sorted(setup.cluster_queues.items()):
        if not intakes[name].is_empty and any(quota.resource in sorts for quota in queue.quotas):
            selector = None if intakes[name].namespaces else intakes[name].selector
            served.setdefault((_topology_of(queue, setup, sorts), selector), []).append(queue)
    for name in sorted(set(setup.topologies) - {topology for topology, _ in served}):
        setup.topologies[name].spec.report("levels", "no FairShare with devices uses this Topology, so it is left out")
    taken: set[str] = set()
    for (topology, selector), queues in served.items():
        namespaces = sorted({namespace for queue in queues for namespace in intakes[queue.name].namespaces})
        spec = (Intake(namespaces) if selector is None else intakes[queues[0].name]).written()
        counted = (sorts[quota.resource] for queue in queues for quota in queue.quotas if quota.resource in sorts)
        spec |= {
            "devices": united(counted).written(),
            "groups": "Auto",
            "strategy": "Pack" if topology else "Scheduler",
        }
        comment = [f"Indexed Jobs and JobSets start whole, for {listed(queue.name for queue in queues)}."]
        if topology:
            spec["keepTogether"] = [{"key": key} for key in setup.topologies[topology].keys]
            comment.append(f"From the Topology {topology}. Kueue's podset-*-topology annotations are not read:")
            comment.append("add `required: true` to a level that no group may span.")
        # Of two that match a pod, the first by name applies, which is then the one with a topology.
        name = unique_name(f"topology-{topology[:230].rstrip('.-')}" if topology else "whole-jobs", taken)
        yield ImportedPolicy("Placement", name, spec, comment)


def _topology_of(queue: KueueQueue, setup: KueueSetup, sorts: Mapping[str, DeviceSort]) -> str:
    """Return the topology of the queue's first flavor that has devices and a topology. Report flavors that differ."""
    chosen = ""
    for quota in (quota for quota in queue.quotas if quota.resource in sorts):
        flavor = setup.flavor(quota.flavor)
        if flavor.spec and flavor.topology and flavor.topology not in setup.topologies:
            flavor.spec.report(
                "topologyName", f'"{flavor.topology}" is not in the input, so groups are not kept together'
            )
        elif flavor.topology and flavor.topology != (chosen := chosen or flavor.topology):
            quota.flavor_section.report((), f'the Topology "{chosen}" is used for it, and not "{flavor.topology}"')
    return chosen
