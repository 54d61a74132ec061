"""The kinds that gpuwarden reads or writes, and where the API server keeps them."""

from dataclasses import dataclass
from urllib.parse import quote

from webhook.adapters.adapter import WorkloadKind
from webhook.adapters.table import WORKLOAD_KINDS
from webhook.kinds.table import POLICY_KINDS
from webhook.model.kueue import KUEUE_GROUP, KUEUE_VERSIONS, KUEUE_WORKLOAD
from webhook.policy.common import API_VERSION


@dataclass(frozen=True, slots=True)
class Resource:
    kind: str
    versions: tuple[str, ...]  # The apiVersions that may serve it, best first.
    plural: str
    namespaced: bool
    is_optional: bool = False
    """Whether a role may lack the right to list the kind, because no limit is lifted without it."""

    @property
    def api_version(self) -> str:
        return self.versions[0]

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def is_absent(self, status: int) -> bool:
        """Return whether a list that fails with this status is to be taken as empty."""
        return status == 404 or (status == 403 and self.is_optional)

    def path(self, namespace: str | None = None, *below: str | None, version: str | None = None) -> str:
        """Return the URL path of the kind. `below` are an object's name and its subresource."""
        scope = ("namespaces", namespace) if self.namespaced and namespace else ()
        parts = (quote(part, safe="") for part in (*scope, self.plural, *below) if part)
        return "/".join(("/apis" if self.group else "/api", version or self.api_version, *parts))


def _workload(kind: str, row: WorkloadKind) -> Resource:
    return Resource(kind, row.versions, row.plural, row.namespaced, is_optional=row.fails_open or row.is_watched)


_CORE = ("v1",)
_DRA = ("resource.k8s.io/v1",)
_TAINT_RULES = (*_DRA, "resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3")
_EXTENSIONS = ("apiextensions.k8s.io/v1",)
_POD_GROUPS = tuple(f"scheduling.k8s.io/{version}" for version in ("v1", "v1beta1", "v1alpha3", "v1alpha2"))
_STORAGE = ("storage.k8s.io/v1",)
_ADMISSION = ("admissionregistration.k8s.io/v1",)
_KUEUE = (*KUEUE_VERSIONS, f"{KUEUE_GROUP}/v1alpha1")

KUEUE_KINDS = {
    "ClusterQueue": "clusterqueues",
    "Cohort": "cohorts",
    "LocalQueue": "localqueues",
    "ResourceFlavor": "resourceflavors",
    "Topology": "topologies",
    "WorkloadPriorityClass": "workloadpriorityclasses",
    "AdmissionCheck": "admissionchecks",
    "ProvisioningRequestConfig": "provisioningrequestconfigs",
    "MultiKueueCluster": "multikueueclusters",
    "MultiKueueConfig": "multikueueconfigs",
}
"""Kueue's kinds, with their plurals. Only `gpuwarden import` reads them."""

RESOURCES = {
    resource.kind: resource
    for resource in (
        Resource("Namespace", _CORE, "namespaces", namespaced=False),
        Resource("Node", _CORE, "nodes", namespaced=False),
        Resource("Pod", _CORE, "pods", namespaced=True),
        Resource("ResourceQuota", _CORE, "resourcequotas", namespaced=True),
        Resource("LimitRange", _CORE, "limitranges", namespaced=True),
        Resource("ConfigMap", _CORE, "configmaps", namespaced=True),
        Resource("Secret", _CORE, "secrets", namespaced=True),
        Resource("Event", _CORE, "events", namespaced=True),
        Resource("RuntimeClass", ("node.k8s.io/v1",), "runtimeclasses", namespaced=False),
        Resource("PriorityClass", ("scheduling.k8s.io/v1",), "priorityclasses", namespaced=False),
        Resource("PodGroup", _POD_GROUPS, "podgroups", namespaced=True, is_optional=True),
        Resource("PodDisruptionBudget", ("policy/v1",), "poddisruptionbudgets", namespaced=True, is_optional=True),
        Resource("PersistentVolumeClaim", _CORE, "persistentvolumeclaims", namespaced=True, is_optional=True),
        Resource("PersistentVolume", _CORE, "persistentvolumes", namespaced=False, is_optional=True),
        Resource("StorageClass", _STORAGE, "storageclasses", namespaced=False, is_optional=True),
        Resource("CSIDriver", _STORAGE, "csidrivers", namespaced=False, is_optional=True),
        Resource("CSINode", _STORAGE, "csinodes", namespaced=False, is_optional=True),
        Resource("CSIStorageCapacity", _STORAGE, "csistoragecapacities", namespaced=True, is_optional=True),
        Resource("VolumeAttachment", _STORAGE, "volumeattachments", namespaced=False, is_optional=True),
        Resource(KUEUE_WORKLOAD, KUEUE_VERSIONS, "workloads", namespaced=True, is_optional=True),
        Resource("Lease", ("coordination.k8s.io/v1",), "leases", namespaced=True),
        Resource("DeviceClass", _DRA, "deviceclasses", namespaced=False),
        Resource("ResourceSlice", _DRA, "resourceslices", namespaced=False),
        Resource("ResourceClaim", _DRA, "resourceclaims", namespaced=True),
        Resource("ResourceClaimTemplate", _DRA, "resourceclaimtemplates", namespaced=True),
        Resource("DeviceTaintRule", _TAINT_RULES, "devicetaintrules", namespaced=False),
        Resource("MutatingWebhookConfiguration", _ADMISSION, "mutatingwebhookconfigurations", namespaced=False),
        Resource("ValidatingWebhookConfiguration", _ADMISSION, "validatingwebhookconfigurations", namespaced=False),
        Resource("CustomResourceDefinition", _EXTENSIONS, "customresourcedefinitions", namespaced=False),
        *(Resource(kind, _KUEUE, plural, namespaced=kind == "LocalQueue") for kind, plural in KUEUE_KINDS.items()),
        *(_workload(kind, row) for kind, row in WORKLOAD_KINDS.items()),
        *(Resource(kind, (API_VERSION,), row.plural, namespaced=False) for kind, row in POLICY_KINDS.items()),
    )
}
