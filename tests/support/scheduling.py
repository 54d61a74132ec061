"""Manifests for the scheduler's rules about volumes and other pods, with valid defaults."""

from tests.support.builders import NAMESPACE, _given, _object

HOST, ZONE, REGION = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
DISK_DRIVER = "disk.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_STORAGE = "storage.k8s.io/v1"


def term(key=HOST, fields=None, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **(fields or {})}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(key=ZONE, fields=None, **labels):
    return {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **term(key, fields, **labels)}


def on_nodes(key, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]}


def mounts(*claims):
    return [{"name": f"v{index}", "persistentVolumeClaim": {"claimName": name}} for index, name in enumerate(claims)]


def claim_spec(storage_class="disk", size="10Gi", modes=("ReadWriteOnce",), **fields):
    named = {} if storage_class is None else {"storageClassName": storage_class}
    return {**named, "accessModes": list(modes), "resources": {"requests": {"storage": size}}, **fields}


def ephemeral(name="scratch", **spec):
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(**spec)}}}


def volume_claim(name="data", namespace=NAMESPACE, annotations=None, **spec):
    return _object("v1", "PersistentVolumeClaim", name, namespace, annotations=annotations, spec=claim_spec(**spec))


def persistent_volume(
    name, where=None, storage_class="disk", size="10Gi", modes=("ReadWriteOnce",), labels=None, source=None, **fields
):
    """`where` is a node selector. `source` takes the place of a volume of DISK_DRIVER."""
    spec = {
        "storageClassName": storage_class,
        "capacity": {"storage": size},
        "accessModes": list(modes),
        **(source or {"csi": {"driver": DISK_DRIVER, "volumeHandle": name}}),
        **_given(nodeAffinity=where and {"required": where}),
        **fields,
    }
    return _object("v1", "PersistentVolume", name, labels=labels, spec=spec, status={"phase": "Available"})


def bound(claim, volume):
    """The volume and the claim, as they are once they have been bound to each other."""
    meta = claim["metadata"]
    reference = {name: meta[name] for name in ("namespace", "name", "uid") if name in meta}
    annotations = meta.get("annotations", {}) | {"pv.kubernetes.io/bind-completed": "yes"}
    spec = claim["spec"] | {"volumeName": volume["metadata"]["name"]}
    return [
        volume | {"spec": volume["spec"] | {"claimRef": reference}, "status": {"phase": "Bound"}},
        claim | {"metadata": meta | {"annotations": annotations}, "spec": spec, "status": {"phase": "Bound"}},
    ]


def bound_claim(name="data", where=None, modes=("ReadWriteOnce",), **volume):
    return bound(volume_claim(name, modes=modes), persistent_volume(f"pv-{name}", where, modes=modes, **volume))


def storage_class(name="disk", provisioner=DISK_DRIVER, mode="WaitForFirstConsumer", zones=(), default=False, **fields):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else []
    annotations = {"storageclass.kubernetes.io/is-default-class": "true"} if default else None
    body = _given(provisioner=provisioner, volumeBindingMode=mode, allowedTopologies=allowed, **fields)
    return _object(_STORAGE, "StorageClass", name, annotations=annotations, **body)


def node_driver(name=DISK_DRIVER, limit=None, keys=(ZONE,)):
    allocatable = {} if limit is None else {"allocatable": {"count": limit}}
    return {"name": name, "nodeID": "id", "topologyKeys": list(keys), **allocatable}


def csi_node(name, *drivers, annotations=None):
    return _object(_STORAGE, "CSINode", name, annotations=annotations, spec={"drivers": list(drivers)})


def csi_driver(name=DISK_DRIVER, capacity=True):
    return _object(_STORAGE, "CSIDriver", name, spec={"storageCapacity": capacity})


def storage_capacity(name, labels, storage_class="disk", **sizes):
    """`labels` select the nodes. With None, it selects none."""
    where = {} if labels is None else {"nodeTopology": {"matchLabels": labels}}
    return _object(_STORAGE, "CSIStorageCapacity", name, NAMESPACE, storageClassName=storage_class, **where, **sizes)


def volume_attachment(volume, node, driver=DISK_DRIVER):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}}
    return _object(_STORAGE, "VolumeAttachment", f"{volume}-{node}", spec=spec)
