import pytest

from tests.support.builders import namespace, pod
from webhook.controller.queue.gates import is_gone
from webhook.kube.client import connect
from webhook.kube.transport import ApiError
from webhook.model.pods.pod import read_pod


@pytest.mark.parametrize("is_replaced", [False, True], ids=["deleted", "replaced"])
async def test_a_pod_that_has_left_counts_as_evicted(control_plane, is_replaced):
    control_plane.apply(namespace())
    victim = read_pod(control_plane.create(pod(name=f"victim-{is_replaced}".lower())))
    control_plane.delete("Pod", victim.name, victim.namespace)
    if is_replaced:
        control_plane.create(pod(name=victim.name))
    async with connect(str(control_plane.kubeconfig)) as api:
        with pytest.raises(ApiError) as refusal:
            await api.evict(victim.namespace, victim.name, victim.uid)
    assert is_gone(refusal.value)
    assert bool(control_plane.get("Pod", victim.name, victim.namespace)) == is_replaced
