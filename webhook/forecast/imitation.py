"""Imitates what the scheduler, the kubelets and the controllers would do, on a private copy of the cluster."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count

import msgspec

from webhook.adapters import marks
from webhook.adapters.stored import WorkloadObject
from webhook.adapters.table import WORKLOAD_KINDS
from webhook.allocator.fit import Fit
from webhook.allocator.requirements import resolve_claim
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE, Group
from webhook.cluster.state import ClusterState
from webhook.model.decoding import Json, section
from webhook.model.dra.claims import Claim
from webhook.model.pods.pod import QUEUE_GATE, Pod
from webhook.model.text import timestamp
from webhook.workloads.missing import unpin
from webhook.workloads.workload import PodSet


class Imitation:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, self._serial = cluster, count()
        self._names: dict[str, str] = {}

    def new_pod(
        self, like: Pod, now: datetime, owner: WorkloadObject | None = None, group: Group | None = None
    ) -> Json:
        """Return the manifest of a gated pod like `like`, which is a stored pod or a template of `owner`."""
        manifest, uid = like.as_object(), f"forecast-{next(self._serial):08}"
        self._names[uid] = self.original_name(like)
        metadata, spec = manifest["metadata"], manifest["spec"]
        metadata |= {"name": uid, "namespace": like.namespace, "uid": uid, "creationTimestamp": timestamp(now)}
        metadata |= {"deletionTimestamp": None, "deletionGracePeriodSeconds": None}
        section(metadata, "annotations").pop(marks.RELEASED_WITH, None)
        if owner:
            kind = WORKLOAD_KINDS[owner.kind]
            reference = {"apiVersion": kind.api_version, "kind": kind.kind or owner.kind, "uid": owner.uid}
            metadata["ownerReferences"] = [reference | {"name": owner.name, "controller": True}]
        if group and GROUP_LABEL not in like.labels:  # This replaces the labels that each operator would add.
            section(metadata, "labels")[GROUP_LABEL] = f"{owner.uid if owner else group.key}"
            metadata["annotations"][GROUP_SIZE] = str(group.size)
        if like.node:
            unpin(spec)
        spec["schedulingGates"] = [{"name": QUEUE_GATE}]
        return manifest

    def original_name(self, pod: Pod) -> str:
        """Return the name of the real pod that this pod is, or replaces."""
        return self._names.get(pod.uid, pod.name)

    def manifest_of(self, pod: Pod) -> Json:
        claims = [{"name": name, "resourceClaimName": claim} for name, claim in pod.generated_claims.items()]
        return pod.as_object() | {"status": {"resourceClaimStatuses": claims}}

    def create(self, like: Pod, now: datetime, owner: WorkloadObject | None = None, group: Group | None = None) -> Json:
        """Return a `new_pod` manifest, and store its generated claims. The pod itself is not stored yet."""
        manifest, generated = self.new_pod(like, now, owner, group), []
        name = manifest["metadata"]["name"]
        for ref in (ref for ref in like.spec.claims if ref.resource_claim_template_name and not like.pod_group):
            if claim := resolve_claim(like, ref, self._cluster):
                new_claim = replace(claim, kind="ResourceClaim", name=f"{name}-{ref.name}", allocation=None)
                new_claim.owner_pod, new_claim.owner_uid, new_claim.pod_claim_name = name, name, ref.name
                self._cluster.put("ResourceClaim", new_claim.key, new_claim)
                generated.append({"name": ref.name, "resourceClaimName": new_claim.name})
        return manifest | {"status": {"resourceClaimStatuses": generated}}

    def put(self, manifest: Json) -> Pod:
        self._cluster.apply(manifest)
        return self._cluster.pods["{namespace}/{name}".format_map(manifest["metadata"])]

    def release(self, manifest: Json, group_size: int) -> Json:
        gates = manifest["spec"].get("schedulingGates") or ()
        manifest["spec"]["schedulingGates"] = [gate for gate in gates if gate["name"] != QUEUE_GATE]
        if group_size and (label := section(manifest["metadata"], "labels").get(GROUP_LABEL)):
            mark = marks.released_with(f"label/{label}", group_size)
            section(manifest["metadata"], "annotations")[marks.RELEASED_WITH] = mark
        return manifest

    def bind(self, manifest: Json, pod_set: PodSet, fit: Fit, now: datetime) -> Pod:
        """Store the manifest as a pod that runs where `fit` says, with its claims allocated, and return that pod.

        `fit` is where the queue has counted `pod_set`. The manifest is that pod set's pod, or one of its pods.
        """
        cluster, allocations = self._cluster, dict(fit.allocations)
        namespace, name = pod_set.pod.namespace, manifest["metadata"]["name"]
        generated = {entry["name"]: entry["resourceClaimName"] for entry in manifest["status"]["resourceClaimStatuses"]}
        for wanted in pod_set.requirements.claims:
            key = f"{namespace}/{generated[wanted.name]}" if wanted.name in generated else wanted.key
            if (allocation := allocations.pop(wanted.key, None)) is None:
                continue
            claim = cluster.claims.get(key) or Claim(
                "ResourceClaim", namespace, key.partition("/")[2], "", {}, wanted.spec
            )
            cluster.put("ResourceClaim", key, replace(claim, allocation=allocation))
            generated[wanted.name] = claim.name
        claims = [{"name": ref, "resourceClaimName": claim} for ref, claim in generated.items()]
        manifest["spec"]["nodeName"] = fit.node
        manifest["status"] = {"phase": "Running", "startTime": now.isoformat(), "resourceClaimStatuses": claims}
        # The allocations that are left are for extended resources that a DRA driver serves.
        for allocation in allocations.values():
            manifest["status"]["extendedResourceClaimStatus"] = {"resourceClaimName": f"{name}-extended"}
            cluster.availability.allocate(f"{namespace}/{name}-extended", allocation)
        return self.put(manifest)

    def edit(self, pod: Pod, **fields: object) -> None:
        self._cluster.put("Pod", pod.key, pod.edited(**fields))

    def delete(self, pod: Pod, gone_at: datetime) -> None:
        overdue_at = gone_at + timedelta(seconds=1)
        self.edit(pod, deleting=True, gone_at=gone_at.timestamp(), overdue_at=overdue_at.timestamp())

    def remove(self, pod: Pod, has_succeeded: bool = False) -> None:
        """Remove a pod and free its claims.

        A pod that has succeeded stays on record, so that its group is not broken.
        """
        cluster = self._cluster
        if has_succeeded:
            self.edit(pod, finished=True, succeeded=True)
        else:
            cluster.remove("Pod", pod.key)
        for key in (f"{pod.namespace}/{name}" for name in (*map(pod.claim_name, pod.spec.claims), pod.extended_claim)):
            if (claim := cluster.claims.get(key)) is None:
                cluster.availability.allocate(key, None)
            elif not cluster.pods_naming("ResourceClaim", key):
                cluster.put("ResourceClaim", key, replace(claim, allocation=None))

    def set_suspended(self, owner: WorkloadObject, is_suspended: bool, now: datetime) -> WorkloadObject:
        fields = msgspec.to_builtins(owner.adapter)
        *parents, field = owner.adapter.suspend_field
        section(fields, *parents)[field] = is_suspended
        section(fields, "status")["startTime"] = None if is_suspended else now.isoformat()
        annotations = {key: text for key, text in owner.annotations.items() if key not in (marks.QUEUED, marks.GRANT)}
        annotations |= {marks.QUEUED: marks.QUEUED_VERSION} if is_suspended else {}
        adapter = msgspec.convert(fields, type(owner.adapter))
        record = owner._replace(adapter=adapter, annotations=annotations, generation=owner.generation + 1)
        self._cluster.put(owner.kind, owner.key, record)
        return record
