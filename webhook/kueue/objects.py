"""Kueue's kinds, in v1beta1 and v1beta2, as records. What no policy can say is reported as it is read."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.kueue.fields import LABEL, OBJECT_NAME, QUALIFIED, FieldReader
from webhook.kueue.selectors import read_selector
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import LabelRequirements, Taint, Toleration
from webhook.model.quantity import Amount

STOP_POLICIES = ("None", "Hold", "HoldAndDrain")
"""The values of `stopPolicy`, the mildest first."""
NO_ADMISSION_CHECKS = "workloads start without admission checks; by default, an autoscaler is asked for room first"
_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")
_MOST_LEVELS = 8


class FlavorQuota(NamedTuple):
    flavor: str
    resource: str
    nominal: Amount
    borrowing_limit: Amount | None
    lending_limit: Amount | None
    section: FieldReader
    flavor_section: FieldReader


@dataclass(eq=False)
class KueueQueue:
    """A ClusterQueue or a Cohort."""

    kind: str
    name: str
    spec: FieldReader | None = None
    """The spec is None for a cohort that has no object, and that its members only name."""
    parent_name: str = ""
    weight: Amount = 1
    quotas: list[FlavorQuota] = field(default_factory=list)
    namespaces: LabelRequirements | None = None
    """The `namespaceSelector`. Without one, a ClusterQueue admits no namespace."""
    settings: Json = field(default_factory=dict)
    """Fields of a FairShare that differ from their defaults."""
    borrows_before_next_flavor: bool = False
    remarks: list[str] = field(default_factory=list)
    """Sentences for the comment above its FairShare."""

    @property
    def is_cohort(self) -> bool:
        return self.kind == "Cohort"

    def report(self, key: str, text: str) -> None:
        if self.spec:
            self.spec.report(key, text)
        else:
            self.remarks.append(f"{key}: {text}")


class LocalQueue(NamedTuple):
    namespace: str
    name: str
    cluster_queue: str
    stop_policy: str
    spec: FieldReader


class Flavor(NamedTuple):
    labels: dict[str, str]
    tolerations: list[Toleration]
    topology: str
    spec: FieldReader | None


class KueueTopology(NamedTuple):
    keys: list[str]
    """Node labels, the tightest first."""
    spec: FieldReader


class WorkloadPriority(NamedTuple):
    value: int
    description: str
    top: FieldReader


def read_cohort(name: str, spec: FieldReader, version: str) -> KueueQueue:
    parent = spec.text("parent" if version == "v1alpha1" else "parentName", OBJECT_NAME)
    return KueueQueue("Cohort", name, spec, parent, _read_weight(spec), _read_quotas(spec))


def read_cluster_queue(name: str, spec: FieldReader, version: str) -> KueueQueue:
    parent = spec.text("cohort" if version == "v1beta1" else "cohortName", OBJECT_NAME)
    queue = KueueQueue("ClusterQueue", name, spec, parent, _read_weight(spec), _read_quotas(spec))
    queue.namespaces = read_selector(spec, "namespaceSelector")
    queue.settings = _read_preemption(spec.section("preemption"))
    for key, choices in (("queueingStrategy", ("BestEffortFIFO", "StrictFIFO")), ("stopPolicy", STOP_POLICIES)):
        if (chosen := spec.choice(key, choices)) != choices[0]:
            queue.settings[key] = chosen
    queue.borrows_before_next_flavor = _read_fungibility(spec.section("flavorFungibility"))
    scope = spec.section("admissionScope")
    if scope.choice("admissionMode", ("NoAdmissionFairSharing", "UsageBasedAdmissionFairSharing")).startswith("Usage"):
        remedy = "give each team a FairShare under this one, and set `usageHalfLife`"
        scope.report("admissionMode", f"workloads of one FairShare are not ordered by past use; {remedy}")
    spec.report_if_set("admissionChecks", NO_ADMISSION_CHECKS)
    spec.report_if_set("admissionChecksStrategy", NO_ADMISSION_CHECKS)
    spec.report_if_set("concurrentAdmissionPolicy", "a running workload is never moved to another flavor")
    return queue


def read_local_queue(namespace: str, name: str, spec: FieldReader) -> LocalQueue:
    if _read_weight(spec) != 1:
        spec.report(
            ("fairSharing", "weight"), "the LocalQueues of one ClusterQueue become one FairShare, with one line"
        )
    cluster_queue = spec.required_text("clusterQueue", OBJECT_NAME)
    return LocalQueue(namespace, name, cluster_queue, spec.choice("stopPolicy", STOP_POLICIES), spec)


def read_flavor(spec: FieldReader) -> Flavor:
    tolerations = [_read_toleration(section) for section in spec.sections("tolerations")]
    for section in spec.sections("nodeTaints"):
        key, value = section.required_text("key", QUALIFIED), section.text("value", LABEL)
        taint = Taint(key=key, value=value, effect=section.choice("effect", _EFFECTS))
        section.skip("timeAdded")
        if taint.effect != "PreferNoSchedule" and not any(toleration.tolerates(taint) for toleration in tolerations):
            section.report((), f'gpuwarden goes by the taints that nodes have; make sure that these nodes have "{key}"')
    return Flavor(spec.labels("nodeLabels"), tolerations, spec.text("topologyName", OBJECT_NAME), spec)


def read_topology(spec: FieldReader) -> KueueTopology:
    levels = {level.required_text("nodeLabel", QUALIFIED): level for level in reversed(spec.sections("levels"))}
    for level in list(levels.values())[_MOST_LEVELS:]:
        level.report("nodeLabel", f"is left out, since `keepTogether` has at most {_MOST_LEVELS} levels")
    return KueueTopology(list(levels)[:_MOST_LEVELS], spec)


def read_priority(top: FieldReader) -> WorkloadPriority:
    if (value := top.parsed("value", _priority)) is None:
        raise top.missing("value")
    return WorkloadPriority(value, top.text("description"), top)


def _priority(value: object) -> int:
    if (
        not re.fullmatch(r"[-+]?[0-9]{1,10}", text := str(value).removesuffix(".0"))
        or not -(1 << 31) <= int(text) < 1 << 31
    ):
        raise ValueError("must be a whole number of 32 bits")
    return int(text)


def _read_weight(spec: FieldReader) -> Amount:
    fair_sharing = spec.section("fairSharing")
    if (weight := fair_sharing.amount("weight")) and weight * 10**9 <= 1:
        raise fair_sharing.error("weight", "must be 0, or more than 0.000000001")
    return 1 if weight is None else weight


def _read_quotas(spec: FieldReader) -> list[FlavorQuota]:
    quotas: dict[tuple[str, str], FlavorQuota] = {}
    for group in spec.sections("resourceGroups"):
        covered, with_quota = group.texts("coveredResources", QUALIFIED), set()
        for flavor in group.sections("flavors"):
            flavor_name = flavor.required_text("name", OBJECT_NAME)
            for resource in flavor.sections("resources"):
                name = resource.required_text("name", QUALIFIED)
                if (nominal := resource.amount("nominalQuota")) is None:
                    raise resource.missing("nominalQuota")
                if (flavor_name, name) in quotas:
                    raise resource.error("name", f'{name} of the flavor "{flavor_name}" is given twice')
                limits = resource.amount("borrowingLimit"), resource.amount("lendingLimit")
                quotas[flavor_name, name] = FlavorQuota(flavor_name, name, nominal, *limits, resource, flavor)
                with_quota.add(name)
        for position, name in enumerate(covered):
            if name not in with_quota:
                group.report(("coveredResources", position), f"no flavor of this group gives a quota for {name}")
    return list(quotas.values())


def _read_preemption(preemption: FieldReader) -> Json:
    """Return `reclaim` and `preempt`. Where nothing is equivalent, they evict less than Kueue does."""
    reclaim = preemption.choice("reclaimWithinCohort", ("Never", "LowerPriority", "Any"))
    if reclaim == "LowerPriority":
        remedy = "`reclaim: Evict` takes it back whatever the borrower's priority"
        preemption.report("reclaimWithinCohort", f"LowerPriority becomes Never, so lent quota stays lent; {remedy}")
    within = preemption.choice("withinClusterQueue", ("Never", "LowerPriority", "LowerOrNewerEqualPriority"))
    if within == "LowerOrNewerEqualPriority":
        preemption.report("withinClusterQueue", f"{within} becomes LowerPriority, which spares equal priorities")
    borrowing = preemption.section("borrowWithinCohort")
    if borrowing.choice("policy", ("Never", "LowerPriority")) != "Never":
        borrowing.report("policy", "priority never takes another FairShare's quota; the weighted share decides")
    if borrowing.has("maxPriorityThreshold"):
        borrowing.report(
            "maxPriorityThreshold", "priority spares no borrower; `protected` spares pods that do not borrow"
        )
    evictions = {
        "reclaim": "Evict" if reclaim == "Any" else "",
        "preempt": "" if within == "Never" else "LowerPriority",
    }
    return {key: value for key, value in evictions.items() if value}


def _read_fungibility(fungibility: FieldReader) -> bool:
    """Return whether Kueue borrows a flavor before it tries the next."""
    always = "gpuwarden tries every flavor, and borrows, before it preempts"
    if fungibility.choice("whenCanPreempt", ("TryNextFlavor", "MayStopSearch", "Preempt")) != "TryNextFlavor":
        fungibility.report("whenCanPreempt", always)
    if fungibility.choice("preference", ("BorrowingOverPreemption", "PreemptionOverBorrowing")).startswith("Preempt"):
        fungibility.report("preference", always)
    return fungibility.choice("whenCanBorrow", ("MayStopSearch", "Borrow", "TryNextFlavor")) != "TryNextFlavor"


def _read_toleration(section: FieldReader) -> Toleration:
    key, value = section.text("key", QUALIFIED), section.text("value", LABEL)
    operator = section.choice("operator", ("Equal", "Exists"))
    if operator == "Exists" and value:
        raise section.error("value", "must be empty with the operator Exists")
    if operator == "Equal" and not key:
        raise section.missing("key")
    if section.has("tolerationSeconds"):
        section.report("tolerationSeconds", "a quota's toleration has no time limit")
    return Toleration(key, operator, value, section.choice("effect", _EFFECTS))
