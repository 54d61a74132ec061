"""Which pods each ClusterQueue's FairShare takes, from the LocalQueues and the namespace selectors."""

from collections.abc import Collection
from dataclasses import dataclass, field

from webhook.kueue.objects import STOP_POLICIES, KueueQueue, LocalQueue
from webhook.kueue.reading import KueueSetup
from webhook.kueue.selectors import NAME_LABEL, are_disjoint, written_selector
from webhook.model.decoding import Json
from webhook.model.kueue import KUEUE_GROUP, KUEUE_QUEUE_LABEL
from webhook.model.nodes.constraints import LabelRequirements, Requirement, all_accept

LOCAL_QUEUE_LABEL = f"{KUEUE_GROUP}/local-queue-name"
"""Kueue puts this label on the pods that it admits and never acts on it, so it is safe to set while Kueue runs."""
_QUEUE_LABELS = (LOCAL_QUEUE_LABEL, KUEUE_QUEUE_LABEL)


@dataclass
class Intake:
    """The pods that one FairShare takes."""

    namespaces: list[str] = field(default_factory=list)
    selector: LabelRequirements = ()
    exclude: list[Json] = field(default_factory=list)
    is_empty: bool = False

    def written(self) -> Json:
        """Return the FairShare's `match` and `exclude`."""
        if self.is_empty:
            return {"exclude": [{"namespaces": ["*"]}]}
        match = _non_empty(namespaces=self.namespaces, namespaceSelector=written_selector(self.selector))
        return _non_empty(match=match, exclude=self.exclude)


def intakes_of(setup: KueueSetup, with_devices: Collection[str]) -> dict[str, Intake]:
    """Return the intake of each ClusterQueue, by name. `with_devices` names the ClusterQueues that give devices."""
    intakes = {name: Intake(selector=queue.namespaces or ()) for name, queue in setup.cluster_queues.items()}
    feeding: dict[str, list[LocalQueue]] = {}
    for namespace, local_queues in _by_namespace(setup).items():
        admitted = [local for local in local_queues if _is_admitted(local, setup)] or local_queues
        chosen = [local for local in admitted if local.cluster_queue in with_devices] or admitted[:1]
        _divide(namespace, chosen, intakes)
        for local in chosen:
            feeding.setdefault(local.cluster_queue, []).append(local)
        for local in admitted:
            if all(local.cluster_queue != other.cluster_queue for other in chosen):
                outcome = f'all that ask for devices in this namespace go to "{chosen[0].cluster_queue}"'
                local.spec.report("clusterQueue", f"it gives no devices, and takes no workloads; {outcome}")
    for name, local_queues in feeding.items():
        _apply_stop_policies(setup.cluster_queues[name], local_queues)
    _match_by_selector(setup, intakes, with_devices)
    for intake in intakes.values():
        managed = setup.settings.managed_namespaces
        intake.selector += tuple(rule for rule in managed if not _is_met_by_name(rule, intake.namespaces))
    return intakes


def _by_namespace(setup: KueueSetup) -> dict[str, list[LocalQueue]]:
    """Return the LocalQueues that lead somewhere, with the one that Kueue would default to first."""
    by_namespace: dict[str, list[LocalQueue]] = {}
    for local in sorted(setup.local_queues, key=lambda local: (local.namespace, local.name != "default", local.name)):
        if (queue := setup.cluster_queues.get(local.cluster_queue)) is None:
            local.spec.report("clusterQueue", f'"{local.cluster_queue}" is not in the input, so this is left out')
        elif queue.namespaces is None:
            _report_unadmitted(local, "has no namespaceSelector, and so admits nothing")
        else:
            by_namespace.setdefault(local.namespace, []).append(local)
    return by_namespace


def _is_admitted(local: LocalQueue, setup: KueueSetup) -> bool:
    """Return False, and report it, if the ClusterQueue is known to refuse the namespace."""
    known, rules = setup.namespace_labels.get(local.namespace), setup.cluster_queues[local.cluster_queue].namespaces
    decidable = tuple(rule for rule in rules or () if known is not None or rule.key == NAME_LABEL)
    if not (is_admitted := all_accept(decidable, {**(known or {}), NAME_LABEL: local.namespace})):
        _report_unadmitted(local, "does not select this namespace")
    return is_admitted


def _report_unadmitted(local: LocalQueue, why: str) -> None:
    outcome = "its workloads wait for ever in Kueue, but start unqueued here unless another FairShare matches them"
    local.spec.report("clusterQueue", f'"{local.cluster_queue}" {why}: {outcome}')


def _divide(namespace: str, local_queues: list[LocalQueue], intakes: dict[str, Intake]) -> None:
    """Give the namespace to the ClusterQueue of its first LocalQueue, except for pods labelled for another one."""
    names: dict[str, list[str]] = {}
    for local in local_queues:
        names.setdefault(local.cluster_queue, []).append(local.name)
    default, *other_queues = names
    for cluster_queue in names:
        intakes[cluster_queue].namespaces.append(namespace)
    for cluster_queue in other_queues:
        values, intake = tuple(names[cluster_queue]), intakes[cluster_queue]
        unlabelled = tuple(Requirement(key, "NotIn", values) for key in _QUEUE_LABELS)
        intake.exclude.append({"namespaces": [namespace], "selector": written_selector(unlabelled)})
        where = _non_empty(namespaces=[namespace], namespaceSelector=written_selector(intake.selector))
        for key in _QUEUE_LABELS:
            intakes[default].exclude.append(where | {"selector": written_selector((Requirement(key, "In", values),))})
    for local in (local for local in local_queues if local.cluster_queue != default):
        label = f"{LOCAL_QUEUE_LABEL}: {local.name}"
        text = f"gpuwarden reads the labels of pods, not of Jobs: without `{label}` in its pod template, a Job goes to"
        local.spec.report("clusterQueue", f'{text} "{default}" and not to "{local.cluster_queue}"')


def _apply_stop_policies(queue: KueueQueue, local_queues: list[LocalQueue]) -> None:
    """Stop the FairShare as far as all its LocalQueues are stopped, and report those that are stopped further."""
    common = min(STOP_POLICIES.index(local.stop_policy) for local in local_queues)
    if common > (level := STOP_POLICIES.index(queue.settings.get("stopPolicy", "None"))):
        level, queue.settings["stopPolicy"] = common, STOP_POLICIES[common]
        queue.remarks.append("Its stopPolicy is that of its LocalQueues.")
    for local in local_queues:
        if STOP_POLICIES.index(local.stop_policy) > level:
            outcome = f'only all of "{queue.name}" can be stopped; annotate waiting workloads with gpuwarden.dev/paused'
            local.spec.report("stopPolicy", f"{local.stop_policy} is lifted, since {outcome}")


def _match_by_selector(setup: KueueSetup, intakes: dict[str, Intake], with_devices: Collection[str]) -> None:
    """Decide which pods go to the ClusterQueues that got no namespace from a LocalQueue."""
    claimed = sorted({namespace for intake in intakes.values() for namespace in intake.namespaces})
    named = {local.cluster_queue for local in setup.local_queues}
    rest = (name for name, intake in intakes.items() if not intake.namespaces)
    earlier: list[str] = []
    for name in sorted(rest, key=lambda name: (name not in with_devices, not intakes[name].selector, name)):
        queue, intake = setup.cluster_queues[name], intakes[name]
        if queue.namespaces is None or name in named or (named and not queue.namespaces):
            why = (
                "It has no namespaceSelector"
                if queue.namespaces is None
                else "No LocalQueue sends it workloads with devices"
            )
            queue.remarks.append(f"{why}, so it takes no pods.")
            intake.is_empty = True
            continue
        rival = next((other for other in earlier if not are_disjoint(intakes[other].selector, intake.selector)), None)
        intake.is_empty = rival is not None and name not in with_devices
        if rival:
            outcome = "this one takes no pods" if intake.is_empty else "that one takes those that both select"
            queue.report(
                "namespaceSelector", f'"{rival}" may select the same namespaces, and {outcome}; give LocalQueues'
            )
        if not intake.is_empty:
            queue.remarks.append("No LocalQueue was given for it, so it takes all the namespaces that it selects.")
            taken = [namespace for namespace in claimed if _may_select(intake.selector, namespace)]
            intake.exclude += [{"namespaces": taken}] if taken else []
            earlier.append(name)


def _may_select(selector: LabelRequirements, namespace: str) -> bool:
    return all(rule.accepts(namespace) for rule in selector if rule.key == NAME_LABEL)


def _is_met_by_name(rule: Requirement, namespaces: list[str]) -> bool:
    return bool(namespaces) and rule.key == NAME_LABEL and all(map(rule.accepts, namespaces))


def _non_empty(**parts: object) -> Json:
    return {name: part for name, part in parts.items() if part}
