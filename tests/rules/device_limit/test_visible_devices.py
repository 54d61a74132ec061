"""`NVIDIA_VISIBLE_DEVICES` in pods that ask for no GPU."""

import pytest

from tests.support.builders import container, pod, policy, workload
from tests.support.offline import check, codes, gpuwarden, write
from tests.support.workloads import controlled_by
from webhook.manifests.redaction import redacted

CAP = policy("DeviceLimit", maxPerPod=1)
ALL = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
PLAIN, PRIVILEGED = container(env=ALL), container("agent", env=ALL, securityContext={"privileged": True})
DAEMON_SET = workload("DaemonSet", pod(PLAIN))
CASES = {
    "a pod": (pod(PLAIN), True),
    "a Deployment": (workload("Deployment", pod(PLAIN)), True),
    "a device plugin": (DAEMON_SET, False),
    "its pod": (controlled_by(pod(PLAIN), DAEMON_SET), False),
    "a privileged validator": (pod(PRIVILEGED), False),
    "beside a privileged container": (pod(PRIVILEGED, PLAIN), True),
    "privileged, with a GPU": (pod(PRIVILEGED, container(gpus=1, resource="nvidia.com/gpu")), True),
}


@pytest.mark.parametrize(("manifest", "is_refused"), CASES.values(), ids=list(CASES))
def test_only_node_agents_get_off_with_a_warning(manifest, is_refused, tmp_path):
    result = check([CAP], manifest)
    assert codes(result) == ["visible-devices"] * is_refused
    assert is_refused or "visible-devices" in result.decision.warnings[0]
    assert gpuwarden("audit", "-c", write(tmp_path / "cluster.yaml", CAP, redacted(manifest))).exit_code == is_refused
