"""All of Kueue's objects in an input, sorted by kind."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from unicodedata import normalize

from webhook.kueue import objects
from webhook.kueue.configuration import KueueSettings, read_configuration
from webhook.kueue.fields import OBJECT_NAME, FieldReader, KueueObject
from webhook.kueue.objects import Flavor, KueueQueue, KueueTopology, LocalQueue, WorkloadPriority
from webhook.manifests.files import documents_of
from webhook.model.errors import InputError
from webhook.model.kueue import KUEUE_GROUP
from webhook.model.text import printable

_CONFIGURATION_KEY = "controller_manager_config.yaml"
"""Where Kueue's ConfigMap has the Configuration."""
_CONFIGURATION_GROUP = f"config.{KUEUE_GROUP}"
_BETA = ("v1beta2", "v1beta1")
_VERSIONS = {
    "ClusterQueue": _BETA,
    "Cohort": (*_BETA, "v1alpha1"),
    "LocalQueue": _BETA,
    "ResourceFlavor": _BETA,
    "Topology": (*_BETA, "v1alpha1"),
    "WorkloadPriorityClass": _BETA,
    "Configuration": _BETA,
}
_KINDS_OF_OTHER_PROJECTS_TOO = ("Topology", "Configuration")
_KINDS_WITHOUT_EQUIVALENT = {
    "AdmissionCheck": objects.NO_ADMISSION_CHECKS,
    "ProvisioningRequestConfig": "gpuwarden asks an autoscaler for room with stand-in pods; see `whenNoRoom`",
    "MultiKueueCluster": "gpuwarden works within one cluster",
    "MultiKueueConfig": "gpuwarden works within one cluster",
    "Workload": "gpuwarden has no such object, and queues the Job or the pods themselves",
}
_SET_BY_THE_SERVER = (
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass
class KueueSetup:
    sources: dict[str, KueueObject] = field(default_factory=dict)
    """Every object that was read, by its title."""
    settings: KueueSettings = field(default_factory=KueueSettings)
    cluster_queues: dict[str, KueueQueue] = field(default_factory=dict)
    cohorts: dict[str, KueueQueue] = field(default_factory=dict)
    local_queues: list[LocalQueue] = field(default_factory=list)
    flavors: dict[str, Flavor] = field(default_factory=dict)
    topologies: dict[str, KueueTopology] = field(default_factory=dict)
    priorities: dict[str, WorkloadPriority] = field(default_factory=dict)
    namespace_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    uncopied_metadata: set[str] = field(default_factory=set)
    """The keys of labels and annotations."""

    def flavor(self, name: str) -> Flavor:
        """Return a flavor. One that the input lacks stands for all nodes."""
        return self.flavors.get(name) or Flavor({}, [], "", None)


def read_setup(sources: Iterable[KueueObject], default_namespace: str) -> KueueSetup:
    """Read Kueue's objects and skip all other objects. Raises InputError with the first problem of each bad one."""
    setup, errors = KueueSetup(), []
    for source in sources:
        try:
            for unpacked in _unpacked(source):
                _add(setup, FieldReader(unpacked), default_namespace)
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
    return setup


def _unpacked(source: KueueObject) -> Iterator[KueueObject]:
    """Yield the object itself or, for Kueue's ConfigMap, the Configuration in it."""
    if source.body.get("kind") != "ConfigMap":
        yield source
    elif text := FieldReader(source).section("data").text(_CONFIGURATION_KEY):
        place = source.locate(("data", _CONFIGURATION_KEY))
        for document in documents_of(f"{place}: {_CONFIGURATION_KEY}".removeprefix(": "), text.encode()):
            yield KueueObject(document.body, document.where)


def _add(setup: KueueSetup, top: FieldReader, default_namespace: str) -> None:
    kind, api_version = top.text("kind"), top.text("apiVersion")
    group, _, version = api_version.rpartition("/")
    if (kind, api_version) == ("Namespace", "v1"):
        metadata = top.section("metadata")
        with suppress(InputError):  # Labels that cannot be read are as unknown as those of an absent namespace.
            setup.namespace_labels[metadata.text("name")] = metadata.labels("labels")
    if not (KUEUE_GROUP in api_version or (kind in _VERSIONS and kind not in _KINDS_OF_OTHER_PROJECTS_TOO)):
        return
    _check_type(top, kind, group, version)
    metadata = top.section("metadata")
    name = metadata.required_text("name", OBJECT_NAME) if kind in _VERSIONS and kind != "Configuration" else ""
    name = name or metadata.text("name")
    namespace = metadata.text("namespace", OBJECT_NAME) or default_namespace
    address = f"{namespace}/{name}" if kind in ("LocalQueue", "Workload") else "" if kind == "Configuration" else name
    top.source.title = f"{kind} {address}".strip()
    if (first := setup.sources.setdefault(top.source.title, top.source)) is not top.source:
        if first.body != top.source.body:
            raise top.error((), f"differs from the one at {first.locate(()) or 'another place'}")
    elif kind not in _VERSIONS:
        top.report((), _KINDS_WITHOUT_EQUIVALENT.get(kind, "gpuwarden does not know this kind"))
    else:
        top.skip("status")
        _read_metadata(setup, metadata)
        _read_kind(setup, top, kind, version, namespace, name)


def _check_type(top: FieldReader, kind: str, group: str, version: str) -> None:
    if not kind:
        raise top.missing("kind")
    if kind in _VERSIONS:
        expected = _CONFIGURATION_GROUP if kind == "Configuration" else KUEUE_GROUP
        if group != expected or version not in _VERSIONS[kind]:
            raise top.error("apiVersion", f"must be {expected}/v1beta2 or {expected}/v1beta1 for a {kind}")
    elif meant := {known.lower(): known for known in _VERSIONS}.get(normalize("NFKC", kind).lower().strip(" .")):
        raise top.error("kind", f'Kueue has no "{kind}"; did you mean "{meant}"?')


def _read_metadata(setup: KueueSetup, metadata: FieldReader) -> None:
    """Account for an object's metadata.

    Labels and annotations are not copied, since they would make Helm or Argo CD take a policy for their own.
    """
    for key in _SET_BY_THE_SERVER:
        metadata.skip(key)
    for entries in (metadata.section("labels"), metadata.section("annotations")):
        for key in entries.names():
            entries.skip(key)
            if key.partition("/")[0].endswith(KUEUE_GROUP):
                entries.report(key, "gpuwarden does not read it")
            elif key != _LAST_APPLIED:
                setup.uncopied_metadata.add(printable(key))


def _read_kind(setup: KueueSetup, top: FieldReader, kind: str, version: str, namespace: str, name: str) -> None:
    if kind == "Configuration":
        setup.settings = read_configuration(top, version)
    elif kind == "WorkloadPriorityClass":
        setup.priorities[name] = objects.read_priority(top)
    elif kind == "ClusterQueue":
        setup.cluster_queues[name] = objects.read_cluster_queue(name, top.section("spec"), version)
    elif kind == "Cohort":
        setup.cohorts[name] = objects.read_cohort(name, top.section("spec"), version)
    elif kind == "LocalQueue":
        setup.local_queues.append(objects.read_local_queue(namespace, name, top.section("spec")))
    elif kind == "ResourceFlavor":
        setup.flavors[name] = objects.read_flavor(top.section("spec"))
    else:
        setup.topologies[name] = objects.read_topology(top.section("spec"))
