"""Finds the existing objects that the policies would refuse, for `gpuwarden audit`."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from webhook.adapters.table import WATCHED_KINDS, devices_elsewhere, is_managed
from webhook.admission.offline import Checked, admit, store
from webhook.admission.overuse import Overuse
from webhook.admission.workloads import template_pods
from webhook.cluster.dra_conversion import as_v1
from webhook.cluster.known_kinds import kind_of, may_create_pods
from webhook.cluster.state import ClusterState
from webhook.kinds.table import POLICY_KINDS
from webhook.model.decoding import Json, decode, object_key
from webhook.model.dra.claims import SPEC_PATHS, read_claim
from webhook.model.errors import FieldError
from webhook.model.namespaces.settings import Named
from webhook.model.pods.pod import Pod, read_pod
from webhook.policy.common import Policy, Spec
from webhook.policy.policies import Policies
from webhook.queue.admission import node_name
from webhook.rules import capacity_check
from webhook.rules.attributes import Finding
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.visible_devices import exposures
from webhook.rules.exemptions import Exemptions

_CANNOT_WAIT = ("queue-node-name", "share-held")
"""The refusals of a new pod for naming its node."""
_MOOT_ONCE_RUNNING = (capacity_check.validate, node_name.validate)
"""Costly rules of which no finding `stands` against a running pod."""


class Audit:
    """Admits the cluster's GPU objects again, oldest first, so that a total blames those that overshot it."""

    def __init__(self) -> None:
        self.cluster = ClusterState()
        self.objects: list[Json] = []
        self.unread: dict[str, FieldError] = {}
        """For each workload that cannot be checked in full, the first reason."""

    def add(self, obj: Json) -> None:
        kind = kind_of(obj)
        if kind == "Pod":
            pod = read_pod(obj)
            if _gets_devices(obj, pod) and not pod.finished:
                self.objects.append(obj)
                if decode(obj, Named).metadata.name:
                    self.cluster.apply(obj)
        elif may_create_pods(obj):
            self._add_workload(kind, obj)
        else:
            self.cluster.apply(obj)
            # A generated claim is judged with its pod.
            if kind in SPEC_PATHS and not read_claim(kind, as_v1(obj)).owner_pod:
                self.objects.append(obj)

    def _add_workload(self, kind: str, workload: Json) -> None:
        if kind in WATCHED_KINDS and is_managed(kind, workload) and decode(workload, Named).metadata.name:
            self.cluster.apply(workload)  # It ties pods to the owner that Kueue has admitted.
        if is_managed(kind, workload):  # This also reports bad metadata, while its file and line are known.
            return
        unread: list[FieldError] = []
        pods = template_pods(kind, workload, "", "", self.cluster, skipped=unread)
        if any(_gets_devices(manifest, pod) for manifest, pod in pods.values()):
            self.objects.append(workload)
        if unread := unread or devices_elsewhere(kind, workload):
            meta = decode(workload, Named).metadata
            self.unread[f"{workload['kind']} {object_key(meta.namespace, meta.name)}"] = unread[0]

    def overuse(self, policies: Policies, namespace: str, exempt: Exemptions, now: datetime) -> Overuse:
        """Return where all the pods together exceed a quota or total.

        Call it before `run`, which takes the pods out and brings them back one by one.
        """
        context = PolicyContext(_audited_policies(policies), self.cluster, namespace, exempt)
        overuse = Overuse(context, now)
        context.close()
        return overuse

    def run(
        self, policies: Policies, namespace: str, exempt: Exemptions, now: datetime, overuse: Overuse | None = None
    ) -> Iterator[Checked]:
        for key in list(self.cluster.pods):
            self.cluster.remove("Pod", key)
        context = PolicyContext(_audited_policies(policies), self.cluster, namespace, exempt)
        for obj in sorted(self.objects, key=_claims_then_oldest):
            is_running = kind_of(obj) == "Pod" and bool(obj["spec"].get("nodeName"))
            # With the gate, a pod that is running would hold no total.
            result = admit(obj, context, now, mutates=False, skipped=_MOOT_ONCE_RUNNING if is_running else ())
            decision, was_refused = result.decision, not result.decision.allowed
            decision.notices.clear()
            decision.violations = [finding for finding in decision.violations if stands(finding, is_running)]
            if was_refused and decision.allowed and result.kind == "Pod" and result.name:
                store(result.obj, result.namespace, result.name, self.cluster)  # It counts against the pods after it.
            over_quota = overuse.findings.get(object_key(result.namespace, result.name)) if overuse else None
            codes = {finding.code for finding in decision.violations}
            if over_quota and result.kind == "Pod" and "share-too-small" not in codes:
                decision.violations.append(over_quota)
            yield result._replace(obj=obj)


def _gets_devices(manifest: Json, pod: Pod) -> bool:
    return pod.spec.wants_devices or any(exposures(manifest))


def stands(finding: Finding, is_running: bool) -> bool:
    """Return whether a finding holds against an object that already exists.

    A running pod keeps its node, which says what model it has. It need not have been created with one.
    """
    if is_running and (finding.code in _CANNOT_WAIT or POLICY_KINDS[finding.policy.kind].audit != "always"):
        return False
    return finding.code != "busy"


def _audited_policies(policies: Policies) -> Policies:
    """Return the policies that an audit applies, all taken as enforced.

    Reservations and waiting for capacity say nothing about an object itself.
    """
    return Policies(_enforced(policy) for policy in policies if POLICY_KINDS[policy.kind].audit != "never")


def _enforced(policy: Policy[Spec]) -> Policy[Spec]:
    return replace(policy, spec=policy.spec.model_copy(update={"mode": "Enforce"}))


def _claims_then_oldest(obj: Json) -> tuple[bool, str]:
    return obj["kind"] not in SPEC_PATHS, str((obj.get("metadata") or {}).get("creationTimestamp") or "")
