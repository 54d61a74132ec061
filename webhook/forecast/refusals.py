"""Finds the workloads that other policies would refuse, although the present ones admit them."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from webhook.adapters.stored import WorkloadObject
from webhook.admission.offline import judge
from webhook.forecast.imitation import Imitation
from webhook.forecast.preview import Change, once_each
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.policy.policies import Policies
from webhook.policy.reservation import Reservation
from webhook.quota.quotas import Quotas
from webhook.quota.usage import ShareUsage
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.names import name_for
from webhook.workloads.workload import PodSet, Workload


def refusals(new: PolicyContext, old: PolicyContext, now: datetime) -> list[Change]:
    """Return the running or waiting workloads whose next pod the new policies would refuse.

    What runs already is not stopped for that.
    """
    return once_each(_Refusals(new, old, now).find())


class _Refusals:
    def __init__(self, new: PolicyContext, old: PolicyContext, now: datetime) -> None:
        self._new, self._old, self._now, self._imitation = new, old, now, Imitation(new.cluster)
        self._index = WorkloadIndex.current(new, now)
        changed = [*_unlike(new.policies, old.policies), *_unlike(old.policies, new.policies)]
        self._changed = [policy for policy in changed if not isinstance(policy.spec, FairShare)]
        self._shares_changed = len(self._changed) < len(changed)
        self._unused = Quotas(ShareUsage(), ShareUsage(), self._index.quotas(now).totals.emptied())
        self._messages: dict[object, str] = {}

    def find(self) -> Iterator[Change]:
        cluster = self._new.cluster
        for workload in self._index.objects.suspended.values():
            assert workload.owner
            messages = (self._refusal_of(pod_set.pod, pod_set, workload.owner) for pod_set in workload.pod_sets)
            if message := next(filter(None, messages), "") or self._too_large_reason(workload):
                yield Change(workload.owner.api_kind, workload.namespace, workload.owner.name, message)
        for pod in (pod for pod in cluster.device_pods.values() if not pod.deleting):
            owner = cluster.workloads.owner_of(pod)
            if message := self._refusal_of(pod, self._index.members.get(pod.key), owner):
                name = name_for(pod, cluster)
                yield Change(name.kind, name.namespace, name.name, message)

    def _refusal_of(self, pod: Pod, pod_set: PodSet | None, owner: WorkloadObject | None) -> str:
        """Return the new policies' refusal of a pod like this one.

        Return "" if they admit it, or if the old policies refuse it too.
        """
        alike = pod.namespace, pod.spec, (owner and owner.uid) or pod.controller_uid or pod.key
        if alike not in self._messages and self._is_affected(pod, pod_set):
            manifest = self._imitation.new_pod(pod, self._now)
            manifest["spec"]["schedulingGates"] = []
            verdict = partial(judge, manifest, pod.namespace, manifest["metadata"]["name"], now=self._now)
            decision = verdict(context=self._new).decision
            is_news = not decision.allowed and verdict(context=self._old).decision.allowed
            self._messages[alike] = decision.message if is_news else ""
        return self._messages.get(alike, "")

    def _is_affected(self, pod: Pod, pod_set: PodSet | None) -> bool:
        """Return whether the changed policies could concern the pod.

        This quick test spares most pods a whole review.
        """
        if self._shares_changed and pod_set and self._unused.shortage((pod_set,)):
            return True
        if not self._changed or self._new.is_exempt(pod):
            return False
        match_input = self._new.match_input_of(pod)
        # A Reservation refuses the pods that it does not match.
        specs = (policy.spec for policy in self._changed)
        return any(isinstance(spec, Reservation) or spec.applies_to(match_input, self._now, True) for spec in specs)

    def _too_large_reason(self, workload: Workload) -> str:
        """Return why the changed shares could never fit a waiting group, although they fit each of its pods, or else
        "".
        """
        if not self._shares_changed or workload.pod_count == 1 or workload.first.owns:
            return ""
        reasons = [self._unused.shortage(option.pod_sets) for option in workload.options or (workload,)]
        return reasons[0].text if reasons[0] and all(reasons) else ""


def _unlike(policies: Policies, other_policies: Policies) -> list[Policy[Spec]]:
    """Return the policies that `other_policies` lacks, or has with another spec."""
    written = {(policy.kind, policy.name): policy.written for policy in other_policies}
    return [policy for policy in policies if written.get((policy.kind, policy.name)) != policy.written]
