import pytest

from tests.support.builders import container, pod, policy, workload
from tests.support.offline import check, codes
from tests.support.scheduling import ephemeral, mounts, persistent_volume, storage_class, volume_attachment
from webhook.manifests.redaction import redacted
from webhook.model.pods.pod import read_pod

VALUES = {
    "a device's name": ({"value": "GPU-secret"}, ["visible-devices"]),
    "a reference": ({"valueFrom": {"secretKeyRef": {"name": "secret", "key": "gpus"}}}, ["visible-devices"]),
    "void": ({"value": "void"}, []),
    "empty": ({}, []),
}


@pytest.mark.parametrize(("value", "expected"), VALUES.values(), ids=list(VALUES))
def test_a_snapshot_keeps_the_verdict_on_visible_devices_but_not_the_value(value, expected):
    kept = redacted(pod(container(gpus=1, env=[{"name": "NVIDIA_VISIBLE_DEVICES", **value}])))
    assert "secret" not in str(kept)
    assert codes(check([policy("DeviceLimit", maxPerPod=1)], kept)) == expected


CSI = {"driver": "d", "volumeHandle": "secret", "volumeAttributes": {"key": "secret"}}
VOLUMES = [
    *mounts("data"),
    ephemeral(dataSource={"kind": "VolumeSnapshot", "name": "secret"}),
    {"name": "keys", "secret": {"secretName": "secret"}},
    {"name": "disk", "iscsi": {"iqn": "iqn", "secretRef": {"name": "secret"}}},
]
STORAGE = {
    "a volume": persistent_volume("pv", source={"csi": CSI}, mountOptions=["password=secret"]),
    "an in-tree volume": persistent_volume("pv", source={"azureDisk": {"diskURI": "secret"}}),
    "a class": storage_class(parameters={"restuserkey": "secret"}),
    "an attachment": volume_attachment("pv", "node") | {"status": {"attachmentMetadata": {"key": "secret"}}},
    "a pod": pod(volumes=VOLUMES),
    "a workload": workload("Job", pod(gpus=1, volumes=VOLUMES)),
}


@pytest.mark.parametrize("obj", STORAGE.values(), ids=list(STORAGE))
def test_a_snapshot_has_no_secrets_of_storage(obj):
    assert "secret" not in str(redacted(obj))


def test_a_workload_keeps_the_volumes_that_the_scheduler_reads():
    kept = redacted(STORAGE["a workload"])["spec"]["template"]
    assert read_pod(kept).volumes == read_pod(STORAGE["a pod"]).volumes != read_pod(pod()).volumes
