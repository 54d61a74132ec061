"""Gathers the pods that `fit` is given into groups, and gives each the verdict on its group."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from webhook.allocator.fit import Verdict
from webhook.allocator.whatif import vacate
from webhook.cli.fit.answers import GroupAnswer, PodAnswer, devices_of
from webhook.cluster.groups import LARGEST_GROUP, group_of
from webhook.model.budget import Budget, Exhausted
from webhook.model.decoding import Json
from webhook.model.errors import FieldPath
from webhook.model.pods.pod import QUEUE_GATE, Pod
from webhook.model.text import plural
from webhook.placement.checker import WhatIfChecker
from webhook.queue.admission.group_capacity import STEPS_PER_TRIAL, GroupCapacity, first_pods, smallest
from webhook.queue.admission.group_trial import GroupTrial
from webhook.queue.admission.new_groups import new_groups
from webhook.rules.context import PolicyContext
from webhook.workloads.sizing import Sizer
from webhook.workloads.workload import PodSet

_STEPS = 25 * STEPS_PER_TRIAL
"""The budget for one group. It is larger than at admission, since no API server waits for this answer."""
_WORST_FIRST = ("never", "error", "unknown")


@dataclass
class _Group:
    name: str
    size: int = 0
    parts: list[PodSet] = field(default_factory=list)
    answers: dict[Pod, PodAnswer] = field(default_factory=dict)

    @property
    def lacking(self) -> int:
        return max(self.size - sum(part.count for part in self.parts), 0)


class GivenGroups:
    def __init__(self, context: PolicyContext, now: datetime) -> None:
        self._context, self._now = context, now
        self._groups: dict[Hashable, _Group] = {}

    def add(self, kind: str, obj: Json, name: str, answers: Mapping[FieldPath, PodAnswer]) -> None:
        members = {
            path: self._member(answer.pod, answer.obj) for path, answer in answers.items() if _would_wait(answer.pod)
        }
        if kind == "Pod" and (pod_set := members.get(())):
            if (group := pod_set.group) and (group.size or 0) > 1:
                self._join(self._key_of(pod_set), group.name, group.size or 0, pod_set, answers[()])
            return
        for new_group in new_groups(kind, obj, name, members):
            unique_key, is_whole = object(), sum(new_group.pods.values()) >= new_group.size
            for path, pods in new_group.pods.items():
                key = unique_key if is_whole else self._key_of(members[path])
                self._join(key, new_group.name, new_group.size, members[path].times(pods), answers[path])

    def judge(self) -> None:
        for key in self._add_stored_peers():
            del self._groups[key]
        for group in self._groups.values():
            self._judge(group)

    def _join(self, key: Hashable, name: str, size: int, part: PodSet, answer: PodAnswer) -> None:
        group = self._groups.setdefault(key, _Group(name))
        group.size, group.answers[part.pod] = max(group.size, size), answer
        group.parts.append(part)

    def _add_stored_peers(self) -> set[Hashable]:
        """Add the cluster's gated pods to the groups that lack pods.

        Return the keys of the groups that have already begun, whose pods then go one by one.
        """
        lacking = {key: group for key, group in self._groups.items() if group.lacking}
        given_keys = {pod.key for group in lacking.values() for pod in group.answers}
        namespaces, begun = {key.partition("/")[0] for key in given_keys}, set()
        for pod in self._context.cluster.device_pods.values():
            if pod.namespace not in namespaces or pod.key in given_keys or pod.deleting:
                continue
            if group := lacking.get(key := self._key_of(pod_set := self._member(pod))):
                if QUEUE_GATE not in pod.spec.gates:
                    begun.add(key)
                elif group.lacking:
                    group.parts.append(pod_set.times(1))
        return begun

    def _judge(self, group: _Group) -> None:
        answers, parts, assumption = list(group.answers.values()), list(group.parts), []
        if lacking := group.lacking:
            model_part = smallest(parts)
            parts[parts.index(model_part)] = model_part.times(model_part.count + lacking)
            assumption = [
                f'the files lack {plural(lacking, "pod")} of the group, taken to be like "{model_part.pod.name}"'
            ]
        whole, trial = GroupAnswer(group.name, group.size, []), self._place(group, parts)
        unfit = (answer for verdict in _WORST_FIRST for answer in answers if answer.verdict == verdict)
        busy = [reason for answer in answers if answer.verdict == "busy" for reason in answer.reasons]
        if worst := next(unfit, None):
            verdict, reasons = worst.verdict, worst.reasons
        elif trial.placed and not busy:
            verdict, reasons = "fits", []
            whole.nodes = sorted({fit.node for _, fit in trial.snapshot.placed.values()})
        else:
            verdict, reasons = self._why_not(group, parts, trial.shortage, list(dict.fromkeys(busy)))
        for answer in answers:
            answer.verdict, answer.reasons, answer.group = verdict, [*reasons, *assumption], whole
            if verdict != "fits":
                answer.node, answer.devices = "", []
        allocations = trial.snapshot.availability.allocations
        for part, (placed, fit) in zip(
            first_pods(parts, group.size), trial.placed if verdict == "fits" else (), strict=False
        ):
            if pod_answer := group.answers.get(part.pod):
                pod_answer.node, pod_answer.devices = fit.node, devices_of(placed.requirements, fit, allocations)

    def _place(self, group: _Group, parts: list[PodSet]) -> GroupTrial:
        """Try to place the group on the cluster as it is, but without earlier pods of the same names."""
        cluster = self._context.cluster
        trial = GroupTrial(WhatIfChecker(self._context, self._now, Budget(_STEPS)), cluster.availability)
        stored = (cluster.device_pods.get(pod.key) for pod in group.answers)
        running = {pod.key: pod for pod in stored if pod and pod.node}
        for pod in running.values():
            vacate(pod, cluster, trial.snapshot.availability, running)
        with suppress(Exhausted):
            if group.size <= LARGEST_GROUP:
                trial.run(first_pods(parts, group.size))
        return trial

    def _why_not(self, group: _Group, parts: list[PodSet], shortage: str, busy: list[str]) -> tuple[Verdict, list[str]]:
        room = GroupCapacity(self._context, self._now, None, _STEPS).judge(parts, group.size)
        if room.verdict == "never":
            return "never", [room.reason]
        if room.verdict == "short":
            return "unknown", [f"{room.reason}, in the order that the queue places them"]
        reasons = [*filter(None, (shortage, room.reason)), *busy]
        return ("busy", reasons) if shortage or busy or room.verdict == "absent" else ("unknown", reasons)

    def _member(self, pod: Pod, obj: Json | None = None) -> PodSet:
        context, budget = self._context, Budget.unlimited()
        match_input = context.match_input_of(pod)
        if obj:
            variables = {**match_input.variables(), "object": obj}
            match_input = match_input._replace(variables=lambda: variables)
        waits = pod.is_queued or not context.cluster.kueue.manages_pod(pod)
        pod_set = Sizer(context, self._now).size(pod, match_input, budget, waits)
        is_auto = pod_set.placement is not None and pod_set.placement.groups == "Auto"
        return replace(pod_set, options=(), group=group_of(pod, context.cluster, is_auto))

    def _key_of(self, pod_set: PodSet) -> Hashable:
        return pod_set.pod.namespace, pod_set.group and pod_set.group.key


def _would_wait(pod: Pod) -> bool:
    """Return whether the pod would wait in the queue. One that the cluster has stored without the gate is past it."""
    return pod.spec.wants_devices and not pod.node and (not pod.uid or QUEUE_GATE in pod.spec.gates)
