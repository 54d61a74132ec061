"""Turns Kueue's objects into policies, and lists what the policies do not carry over."""

from collections.abc import Iterator, Mapping
from textwrap import wrap
from typing import NamedTuple

from webhook.kueue.cohorts import Branch, build_cohorts
from webhook.kueue.matches import Intake, intakes_of
from webhook.kueue.objects import KueueQueue
from webhook.kueue.placements import placements_of
from webhook.kueue.quotas import TreeQuotas
from webhook.kueue.reading import KueueSetup
from webhook.kueue.rendering import ImportedPolicy, rendered
from webhook.kueue.resources import DeviceSort, sort_resources, united, written_amount
from webhook.manifests.webhook_config import RESOURCE_PREFIXES
from webhook.model.decoding import Json
from webhook.model.text import spelled

_MOST_PRIORITY_CLASSES = 256
_GENERAL_DIFFERENCES = (
    "Imported from Kueue. Whatever its objects say, gpuwarden differs from it in these ways:",
    "- It queues every workload that asks for devices in the matched namespaces, with or without a queue's label.",
    "  Workloads without devices start at once, and their CPU and memory count against no quota.",
    "- A workload waits for room on the nodes as well as for quota, and one that could never start is refused.",
    "- Workloads overtake one that must wait only until they have taken as many GPUs as it asks for.",
    "- A Job that is not Indexed, or has more completions than parallelism, starts pod by pod. To start it whole,",
    "  give its pods the labels gpuwarden.dev/group and gpuwarden.dev/group-size.",
    "- Fair sharing is always on, and a priority orders workloads only within their own FairShare.",
)


class Conversion(NamedTuple):
    text: str
    """The policies, as YAML."""
    losses: list[str]
    """A message for each field that has no equivalent."""
    warnings: list[str]
    """What else must be done for the policies to take effect."""


def convert(setup: KueueSetup) -> Conversion:
    """Return the policies for a set-up. They do not depend on the order of its objects."""
    roots = build_cohorts(setup)
    queues = [branch.queue for root in roots for branch in root.walk()]
    sorts = sort_resources(queues, setup.settings)
    with_devices = {name for name, queue in setup.cluster_queues.items() if _flavors_with_devices(queue, sorts)}
    intakes = intakes_of(setup, with_devices)
    _report_flavors(setup, queues, sorts)
    _report_queues(setup, with_devices)
    inherited = _root_settings(setup, has_shares=bool(roots))
    policies = [
        policy for root in roots for policy in _shares(root, TreeQuotas(root, setup, sorts), intakes, inherited)
    ]
    policies += placements_of(setup, intakes, sorts)
    warnings = list(_unseen_resources(sorts)) if roots else ["there is no ClusterQueue or Cohort, and so no policy"]
    losses = [loss for _, source in sorted(setup.sources.items()) for loss in source.losses()]
    return Conversion(rendered([*_GENERAL_DIFFERENCES, *_preface(setup, warnings)], policies), losses, warnings)


def _shares(
    root: Branch, quotas: TreeQuotas, intakes: Mapping[str, Intake], inherited: Json
) -> Iterator[ImportedPolicy]:
    for branch in root.walk():
        queue = branch.queue
        spec: Json = {"parent": branch.parent.share_name} if branch.parent else {}
        spec |= {"weight": written_amount(queue.weight)} if queue.weight != 1 else {}
        if not queue.is_cohort:
            spec |= intakes[queue.name].written()
        elif not branch.children:
            spec |= Intake(is_empty=True).written()
            queue.remarks.append("It has no members, and without `exclude` would take every GPU pod.")
        spec |= {"quotas": share_quotas} if (share_quotas := quotas.of(branch)) else {}
        spec |= queue.settings | (inherited if branch is root else {})
        origin = f"From the {queue.kind} {queue.name}{'' if queue.spec else ', which its members only name'}."
        yield ImportedPolicy("FairShare", branch.share_name, spec, [origin, *dict.fromkeys(queue.remarks)])


def _root_settings(setup: KueueSetup, has_shares: bool) -> Json:
    """Return the fields that every root gets, since Kueue sets them for the whole cluster."""
    settings, classes = setup.settings, dict[str, int]()
    for name, priority in sorted(setup.priorities.items(), key=lambda item: (-item[1].value, item[0])):
        if not has_shares:
            priority.top.report("value", "the input has no queue whose FairShare could carry it in `priorityClasses`")
        elif len(classes) == _MOST_PRIORITY_CLASSES:
            priority.top.report("value", f"is left out, since a FairShare has at most {len(classes)} `priorityClasses`")
        else:
            classes[name] = priority.value
            if name == "default":
                priority.top.report(("metadata", "name"), "only workloads that name this class by their label get it")
    if settings.section and not has_shares:
        settings.section.report("kind", "the input has no queue, so none of its settings is carried over")
    timeout = {"groupTimeout": spelled(settings.group_timeout)} if settings.group_timeout else {}
    return timeout | ({"priorityClasses": classes} if classes else {})


def _flavors_with_devices(queue: KueueQueue, sorts: Mapping[str, DeviceSort]) -> set[str]:
    return {quota.flavor for quota in queue.quotas if quota.resource in sorts}


def _report_flavors(setup: KueueSetup, queues: list[KueueQueue], sorts: Mapping[str, DeviceSort]) -> None:
    """Report the flavors that are missing, and those whose fields reach no quota of devices."""
    unused = dict(setup.flavors)
    for queue in queues:
        with_devices = _flavors_with_devices(queue, sorts)
        for name, section in {quota.flavor: quota.flavor_section for quota in queue.quotas}.items():
            if not queue.is_cohort:
                unused.pop(name, None)
            if (flavor := setup.flavor(name)).spec is None:
                section.report("name", f'the ResourceFlavor "{name}" is not in the input, so it is taken as all nodes')
            elif name not in with_devices and not queue.is_cohort and (fields := _node_fields(setup, name)):
                outcome = f'the {", ".join(fields)} of the ResourceFlavor "{name}" are not applied to its pods'
                section.report("name", f"it gives no devices here, so {outcome}")
    for name, flavor in unused.items():
        for key in _node_fields(setup, name):
            assert flavor.spec
            flavor.spec.report(key, "no ClusterQueue has an imported quota of this flavor, so this is left out")


def _node_fields(setup: KueueSetup, flavor_name: str) -> list[str]:
    flavor = setup.flavor(flavor_name)
    fields = {"nodeLabels": flavor.labels, "tolerations": flavor.tolerations, "topologyName": flavor.topology}
    return [key for key, value in fields.items() if value]


def _report_queues(setup: KueueSetup, with_devices: set[str]) -> None:
    settings = setup.settings
    for name, queue in setup.cluster_queues.items():
        if name not in with_devices:
            outcome = "those without any start at once; limit them with a ResourceQuota"
            queue.report(
                "resourceGroups", f"it gives no devices, and only workloads with devices are queued: {outcome}"
            )
        if settings.section and not settings.has_fair_sharing and queue.parent_name:
            if "reclaim" in queue.settings:
                outcome = "so it may also preempt for a workload that borrows, from a FairShare that borrows more"
                settings.section.report(
                    "fairSharing", f'it is off, but always on in gpuwarden: "{name}" reclaims, {outcome}'
                )
            if queue.weight != 1:
                queue.remarks.append("Its weight takes effect here, though fair sharing is off in Kueue.")


def _unseen_resources(sorts: Mapping[str, DeviceSort]) -> Iterator[str]:
    if unseen := [name for name in united(sorts.values()).resources if not name.startswith(RESOURCE_PREFIXES)]:
        yield f"add {', '.join(unseen)} to the chart's resourcePrefixes, or pods that ask for that are not queued"


def _preface(setup: KueueSetup, warnings: list[str]) -> Iterator[str]:
    """Yield the lines that account for the fields that have no effect on queueing."""
    paragraphs = [f"Before you apply this, {warning}." for warning in warnings]
    if setup.settings.section is None:
        paragraphs.append("Kueue's Configuration was not given, so it is taken to map and transform no resources.")
    if names := setup.settings.program_settings:
        paragraphs.append(f"These settings only concern Kueue's own process: {', '.join(names)}.")
    if keys := sorted(setup.uncopied_metadata):
        paragraphs.append(f"These labels and annotations are not copied: {', '.join(keys)}.")
    for name, priority in sorted(setup.priorities.items()):
        paragraphs += [f"Priority class {name}: {priority.description}"] if priority.description else []
    for paragraph in paragraphs:
        yield from wrap(paragraph, 114, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
