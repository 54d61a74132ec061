"""Checks whether a namespace's ResourceQuotas would let a suspended workload create its pods."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from webhook.allocator.requirements import requirements_of
from webhook.cluster.state import ClusterState
from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import all_accept
from webhook.model.pods.pod import Pod, read_pod
from webhook.model.pods.podspec import PodSpec
from webhook.model.resources import Resources, format_resource
from webhook.quota.charged import WaitReason
from webhook.rules.claim_defaults import quota_charges

Booked = Counter[tuple[str, str]]
"""What resumed workloads are about to create, by the key of a ResourceQuota and a name in it."""


class PodsToCreate(NamedTuple):
    """The pods that a workload will create for one role, whether or not they have devices."""

    amounts: tuple[tuple[str, int], ...]
    """What each pod asks for, under the names that a ResourceQuota uses."""
    scopes: tuple[tuple[str, str], ...]
    minimum: int
    """How many must be created for the workload to start."""
    pods: int
    """How many its controller tries to create."""


def pods_to_create(manifest: Json, pod: Pod, minimum: int, pods: int, cluster: ClusterState) -> PodsToCreate:
    amounts = Counter({f"requests.{name}": amount for name, amount in pod.spec.requests.items()})
    amounts.update({f"limits.{name}": amount for name, amount in _limits(manifest).items()})
    amounts.update({"pods": 1, "count/pods": 1})
    for claim in requirements_of(pod, cluster).claims:
        amounts.update(
            quota_charges(claim.spec)
            if claim.key not in cluster.claims or _is_generated_for(claim.key, pod, cluster)
            else ()
        )
    is_best_effort = not {"cpu", "memory"} & pod.spec.requests.keys()
    scopes = {
        "BestEffort" if is_best_effort else "NotBestEffort": "",
        "NotTerminating" if pod.spec.deadline_seconds is None else "Terminating": "",
    }
    if name := manifest["spec"].get("priorityClassName"):
        scopes["PriorityClass"] = str(name)
    return PodsToCreate(tuple(amounts.items()), tuple(scopes.items()), minimum, pods)


def resource_quota_shortage(
    namespace: str, roles: Sequence[PodsToCreate], booked: Booked, freed: Booked, cluster: ClusterState
) -> WaitReason | None:
    """Return which ResourceQuota has too little left for the workload's pods, or None if all have enough.

    Normally the workload's minimum must fit. While another workload's pods are still to be created, all of this
    workload's pods must fit, or they could take the part that is booked for the other.
    """
    for (key, name), (least, most, headroom) in _demands(namespace, roles, cluster):
        left = headroom + freed[key, name] - booked[key, name]
        needed = most if booked[key, name] > freed[key, name] else least
        if needed > max(left, 0):
            wanted, free = (format_resource(name.rpartition(".")[2], max(amount, 0)) for amount in (needed, left))
            quota = key.partition("/")[2]
            return WaitReason(
                "resource-quota", f'its pods need {wanted} {name}, and ResourceQuota "{quota}" has {free} left'
            )
    return None


def exceeds_hard_limit(namespace: str, roles: Sequence[PodsToCreate], cluster: ClusterState) -> bool:
    """Return whether a ResourceQuota would refuse the workload's minimum even if nothing else used it."""
    demands = _demands(namespace, roles, cluster)
    return any(least > cluster.resource_quotas[namespace][key].hard[name] for (key, name), (least, _, _) in demands)


def resource_quota_bookings(namespace: str, roles: Sequence[PodsToCreate], cluster: ClusterState) -> Booked:
    return Counter({key: most for key, (_, most, _) in _demands(namespace, roles, cluster)})


def held_by_pods(pods: Iterable[Pod], cluster: ClusterState, pace: Budget) -> Booked:
    """Return what these pods hold of their ResourceQuotas. The limits of a pod without devices are not known."""
    alike = defaultdict[PodSpec, list[Pod]](list)
    for pod in (pod for pod in pods if not pod.finished):
        alike[pod.spec].append(pod)
    held = Booked()
    for pod, *other_pods in alike.values():
        pace.spend(100)
        manifest = pod.as_object() if pod.packed else {"spec": {}}
        role = pods_to_create(manifest, pod, 0, 1 + len(other_pods), cluster)
        held += resource_quota_bookings(pod.namespace, (role,), cluster)
    return held


def _demands(
    namespace: str, roles: Sequence[PodsToCreate], cluster: ClusterState
) -> Iterator[tuple[tuple[str, str], tuple[int, int, int]]]:
    """Yield, for each amount that a quota limits, the least that the workload needs, the most, and the headroom."""
    for key, quota in list(cluster.resource_quotas.get(namespace, {}).items()) if roles else ():
        least, most = Counter[str](), Counter[str]()
        for role in (role for role in roles if all_accept(quota.scopes, dict(role.scopes))):
            least.update({name: amount * role.minimum for name, amount in role.amounts})
            most.update({name: amount * role.pods for name, amount in role.amounts})
        yield from (
            ((key, name), (least[name], most[name], quota.headroom[name])) for name in most if name in quota.headroom
        )


def _limits(manifest: Json) -> Resources:
    """Return the pod's total limits.

    Limits add up as requests do, so the pod is read with its limits as its only requests.
    """

    def without_requests(part: Mapping[str, Json]) -> Json:
        return {**part, "resources": {"limits": (part.get("resources") or {}).get("limits")}}

    spec = manifest["spec"]
    containers = {group: [*map(without_requests, spec.get(group) or ())] for group in ("initContainers", "containers")}
    return read_pod({"spec": without_requests(spec) | containers}).spec.requests


def _is_generated_for(claim_key: str, pod: Pod, cluster: ClusterState) -> bool:
    """Return whether the claim was generated for this pod, and so is deleted with it."""
    return bool(pod.uid) and cluster.claims[claim_key].owner_uid == pod.uid
