"""Kueue's Configuration: what its resource names mean, and the settings that policies can carry."""

from dataclasses import dataclass, field
from datetime import timedelta

from webhook.adapters.table import WORKLOAD_KINDS
from webhook.kueue.fields import OBJECT_NAME, QUALIFIED, FieldReader
from webhook.kueue.selectors import read_selector
from webhook.model.nodes.constraints import LabelRequirements
from webhook.model.quantity import Amount
from webhook.model.text import spelled
from webhook.policy.fields import parse_duration

_ABOUT_THE_PROGRAM = (
    "clientConnection",
    "controller",
    "health",
    "internalCertManagement",
    "leaderElection",
    "metrics",
    "namespace",
    "pprofBindAddress",
    "queueVisibility",
    "tls",
    "visibilityServer",
    "webhook",
)
_WITHOUT_EQUIVALENT = {
    "admissionFairSharing": "LocalQueues are not ordered by past use; `usageHalfLife` does that for FairShares",
    "multiKueue": "gpuwarden works within one cluster",
    "objectRetentionPolicies": "gpuwarden deletes no workloads; a Job has ttlSecondsAfterFinished",
}
_STRATEGIES = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
_KNOWN_FRAMEWORKS = {"pod", *(kind.lower() for kind in WORKLOAD_KINDS)}


@dataclass
class KueueSettings:
    """What Kueue's Configuration says. The defaults are those of an input without a Configuration."""

    section: FieldReader | None = None
    has_fair_sharing: bool = False
    group_timeout: timedelta | None = None
    managed_namespaces: LabelRequirements = ()
    ignores_undeclared: bool = False
    ignored_prefixes: tuple[str, ...] = ()
    replaced: set[str] = field(default_factory=set)
    """Resources that count only as what they are transformed to."""
    device_classes: dict[str, list[str]] = field(default_factory=dict)
    inputs: dict[str, dict[str, Amount]] = field(default_factory=dict)
    """For the output of transformations, how much of it one unit of each input costs."""
    uncountable: dict[str, str] = field(default_factory=dict)
    """For a resource name that no quota can count, the field that makes it so."""
    program_settings: list[str] = field(default_factory=list)
    """The fields that only concern Kueue's own process."""


def read_configuration(top: FieldReader, version: str) -> KueueSettings:
    settings = KueueSettings(top, program_settings=[key for key in _ABOUT_THE_PROGRAM if top.skip(key)])
    settings.managed_namespaces = read_selector(top, "managedJobsNamespaceSelector") or ()
    if top.flag("manageJobsWithoutQueueName"):
        top.report("manageJobsWithoutQueueName", "workloads in a namespace that no FairShare matches start unqueued")
    for key, text in _WITHOUT_EQUIVALENT.items():
        top.report_if_set(key, text)
    gates = top.section("featureGates")
    for name in gates.names():
        gates.report(name, "gpuwarden has no feature gates; the import assumes Kueue's defaults")
    if fair_sharing := _enabled(top, "fairSharing", version):
        settings.has_fair_sharing = True
        if fair_sharing.texts("preemptionStrategies") not in ([], _STRATEGIES):
            fair_sharing.report("preemptionStrategies", f"gpuwarden always uses {' and then '.join(_STRATEGIES)}")
    if pods_ready := _enabled(top, "waitForPodsReady", version):
        settings.group_timeout = _read_timeout(pods_ready, version)
    _read_integrations(top.section("integrations"))
    _read_resources(top.section("resources"), settings)
    return settings


def _enabled(top: FieldReader, key: str, version: str) -> FieldReader | None:
    """Return the settings of a feature, or None if it is off. v1beta1 has a switch for it."""
    section = top.section(key)
    if section.flag("enable") if version == "v1beta1" else top.has(key):
        return section
    top.skip(key)
    return None


def _read_timeout(pods_ready: FieldReader, version: str) -> timedelta:
    default = timedelta(minutes=5 if version == "v1beta1" else 30)
    timeout = pods_ready.parsed("timeout", parse_duration) or default
    if pods_ready.parsed("recoveryTimeout", parse_duration) not in (None, timeout):
        pods_ready.report("recoveryTimeout", f"`groupTimeout: {spelled(timeout)}` also holds for a group that has run")
    if pods_ready.flag("blockAdmission", default=version == "v1beta1"):
        pods_ready.report("blockAdmission", "no workload waits for another's pods to be ready; each waits for room")
    pods_ready.report_if_set(
        "requeuingStrategy", "a broken group is always requeued, and waits twice as long each time"
    )
    return timeout


def _read_integrations(integrations: FieldReader) -> None:
    by_pod = "its pods, or the Jobs that it creates, are queued one by one"
    for position, name in enumerate(integrations.texts("frameworks")):
        if name.rpartition("/")[2] not in _KNOWN_FRAMEWORKS:
            integrations.report(("frameworks", position), f"gpuwarden does not suspend {name}: {by_pod}")
    for position, name in enumerate(integrations.texts("externalFrameworks")):
        integrations.report(("externalFrameworks", position), f"gpuwarden has no plug-in for {name}: {by_pod}")
    integrations.report_if_set("labelKeysToCopy", "gpuwarden has no Workload objects to copy labels to")
    integrations.report_if_set("podOptions", "a FairShare queues all pods that it matches; use its `exclude`")


def _read_resources(resources: FieldReader, settings: KueueSettings) -> None:
    strategy = resources.choice("quotaCheckStrategy", ("BlockUndeclared", "IgnoreUndeclared"))
    settings.ignores_undeclared = strategy == "IgnoreUndeclared"
    settings.ignored_prefixes = tuple(resources.texts("excludeResourcePrefixes"))
    for mapping in resources.sections("deviceClassMappings"):
        name = mapping.required_text("name", QUALIFIED)
        if not (classes := mapping.texts("deviceClassNames", OBJECT_NAME)):
            raise mapping.missing("deviceClassNames")
        settings.device_classes.setdefault(name, []).extend(classes)
        if mapping.skip("sources"):
            mapping.report("sources", "a quota counts devices or parts of cards, and not a counter or a capacity")
            settings.uncountable[name] = "`sources`"
    for transformation in resources.sections("transformations"):
        source, outputs = transformation.required_text("input", QUALIFIED), transformation.section("outputs")
        if transformation.choice("strategy", ("Retain", "Replace")) == "Replace":
            settings.replaced.add(source)
        for name in outputs.names():
            settings.inputs.setdefault(name, {})[source] = outputs.amount(name) or 0
        if transformation.text("multiplyBy"):
            transformation.report("multiplyBy", "a quota cannot count the product of two resources")
            settings.uncountable |= dict.fromkeys(outputs.names(), "`multiplyBy`")
