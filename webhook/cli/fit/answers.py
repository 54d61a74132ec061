"""What `fit` says of one pod or pod template."""

from collections.abc import Mapping
from dataclasses import dataclass

from webhook.allocator.attempt import EXTENDED_RESOURCES
from webhook.allocator.fit import Fit, Verdict, fit
from webhook.allocator.requirements import PodRequirements, requirements_of
from webhook.allocator.volume_claims import without_unready_volumes
from webhook.allocator.whatif import vacate
from webhook.cluster.state import ClusterState
from webhook.model.decoding import Json
from webhook.model.dra.claims import Allocation
from webhook.model.pods.pod import Pod


@dataclass(eq=False)
class GroupAnswer:
    name: str
    size: int
    nodes: list[str]


@dataclass(eq=False)
class PodAnswer:
    obj: Json
    pod: Pod
    verdict: Verdict
    node: str
    devices: list[Json]
    reasons: list[str]
    group: GroupAnswer | None = None
    """If the pod is in a group, the verdict and the reasons are the group's."""

    def as_json(self) -> Json:
        return {
            "namespace": self.pod.namespace,
            "name": self.pod.name,
            "verdict": self.verdict,
            "node": self.node or None,
            "devices": self.devices,
            "reasons": self.reasons,
            "group": self.group,
        }


def judge_alone(obj: Json, pod: Pod, cluster: ClusterState) -> PodAnswer:
    requirements, availability = requirements_of(pod, cluster), cluster.availability
    if (running := cluster.pods.get(pod.key)) and running.node and not running.finished:
        availability = availability.fork()
        vacate(running, cluster, availability)
    result = fit(requirements, cluster, availability=availability)
    if result.cause == "volume":  # The claim may yet come, and must not hide a problem that lasts.
        rest = fit(without_unready_volumes(requirements, cluster), cluster, availability=availability)
        result = rest if rest.verdict in ("never", "error") else result
    if result.verdict == "fits" and (caveat := result.caveat):
        # Nothing shows that the cluster has a version that would place it.
        result = Fit("busy", lambda detailed: [caveat])
    devices = devices_of(requirements, result, availability.allocations) if result.verdict == "fits" else []
    return PodAnswer(obj, pod, result.verdict, result.node, devices, result.reasons(True))


def devices_of(requirements: PodRequirements, placed: Fit, allocated: Mapping[str, Allocation]) -> list[Json]:
    names = {claim.key: claim.name for claim in requirements.claims}
    already_allocated = {key: allocated[key] for key in names if key in allocated}
    return [
        {
            "claim": names.get(key, EXTENDED_RESOURCES),
            "request": device.request,
            "driver": device.pool[0],
            "pool": device.pool[1],
            "device": device.device,
        }
        for key, allocation in (already_allocated | dict(placed.allocations)).items()
        for device in allocation.allocated_devices
    ]
