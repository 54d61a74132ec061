"""Decides which pods and workload objects Kueue really manages. See docs/design/trust.md.

Tenants can write all of Kueue's labels. The proof is a Workload's status, which only Kueue writes.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import islice

from webhook.adapters.stored import WorkloadObject
from webhook.adapters.table import SUSPENDABLE_KINDS
from webhook.cluster.known_kinds import known_kind
from webhook.cluster.listings import ListedKinds
from webhook.cluster.workloads import WorkloadObjects
from webhook.model.indexes import put, put_under
from webhook.model.kueue import (
    KUEUE_GATE,
    KUEUE_POD_SET_LABEL,
    KUEUE_WORKLOAD,
    KUEUE_WORKLOAD_ANNOTATION,
    KueueWorkload,
)
from webhook.model.pods.pod import Pod

PATIENCE = timedelta(minutes=5)
"""How long Kueue may take to make a Workload for an object with its queue label."""
PATIENCE_IF_UNUSED = timedelta(seconds=10)
"""The same where it has made none at all, so that it has no backlog either."""
_TRACEABLE_OWNERS = set(SUSPENDABLE_KINDS) - {"SparkApplication"}
"""The cache has every owner between these and their pods. Spark's executors belong to the driver's pod."""

_Link = tuple[str, str, str]
"""What ties a pod to a Workload: a namespace, and then `pod` and the pod's uid, `uid` and the uid of one of its
owners, or `name` and the Workload's name."""
_PodSetKey = tuple[_Link, str]


class Kueue:
    def __init__(
        self, objects: WorkloadObjects, listed_kinds: ListedKinds, mark_dirty: Callable[[Iterable[str]], None]
    ) -> None:
        """Create the index. `mark_dirty` is given the keys of the pods for which `manages_pod` may have changed."""
        self._objects, self._listed_kinds, self._mark_dirty = objects, listed_kinds, mark_dirty
        self.is_served = False
        """Whether the API server has Kueue's group. It can tell even a reader who may not list Workloads."""
        self.now: datetime | None = None
        self._workloads: dict[str, KueueWorkload] = {}
        self._workloads_by_link: dict[_Link, dict[str, KueueWorkload]] = {}
        """Only those that are admitted."""
        self._workloads_by_owner: dict[tuple[str, str], dict[str, KueueWorkload]] = {}
        self._helped: dict[_PodSetKey, dict[str, Pod]] = {}
        """The live pods that say they are of a pod set, in the order of their arrival."""
        self._pod_sets_of: dict[str, list[_PodSetKey]] = {}

    @property
    def is_installed(self) -> bool:
        """Return whether Kueue's CRDs are there. That does not say that Kueue runs."""
        return self.is_served or self._listed_kinds.includes(KUEUE_WORKLOAD)

    def manages_pod(self, pod: Pod, only_admitted: bool = False) -> bool:
        """Return whether Kueue has charged the pod to its quota, or keeps it at Kueue's gate.

        Anyone can remove that gate, so such a pod keeps the queue's gate too. `only_admitted` leaves it out.
        """
        if KUEUE_GATE in pod.spec.gates:
            return self.is_installed and not only_admitted
        if (name := pod.labels.get(KUEUE_POD_SET_LABEL)) is None:
            return False
        for link in self._links_of(pod):
            for workload in self._workloads_by_link.get(link, {}).values():
                # Kueue names single pods, and members of its pod groups, as owners itself.
                if link[1] == "pod":
                    return True
                pod_set = workload.admitted.get(name)
                if pod_set and pod_set.covers(pod.spec) and self._is_among_first(pod, (link, name), pod_set.pods):
                    return True
        return False

    def manages_workload(self, record: WorkloadObject) -> bool:
        """Return whether Kueue has made a Workload for the object, or can be expected to.

        A wrong yes lifts no limit, since the object's pods are judged by `manages_pod`.
        """
        if (record.namespace, record.uid) in self._workloads_by_owner:
            return True
        if not (record.has_kueue_label and self.is_installed):
            return False
        if record.created is None or self.now is None:
            return True
        if record.is_queued:
            return False
        cannot_tell = not self._objects.is_synced or KUEUE_WORKLOAD in self._objects.unavailable
        return cannot_tell or self.now - record.created < (PATIENCE if self._workloads else PATIENCE_IF_UNUSED)

    def put_workload(self, key: str, new: KueueWorkload | None) -> KueueWorkload | None:
        """Add, replace or remove a record. Return the one before."""
        if (old := put(self._workloads, key, new)) == new:
            return old
        for workload, entry in ((old, None), (new, new)):
            if workload is None:
                continue
            for owner in workload.owners:
                put_under(self._workloads_by_owner, (workload.namespace, owner.uid), key, entry)
            for link in _links_to(workload) if workload.admitted else ():
                put_under(self._workloads_by_link, link, key, entry)
                for name in workload.admitted:
                    self._mark_dirty(self._helped.get((link, name), ()))
        return old

    def put_pod(self, key: str, pod: Pod | None) -> None:
        """Record that a pod has come, changed or gone. A pod that sheds its owner or label keeps its place taken."""
        name = pod.labels.get(KUEUE_POD_SET_LABEL) if pod and pod.spec.wants_devices else None
        is_live = pod is not None and not (pod.finished or pod.deleting)
        claimed = [(link, name) for link in self._links_of(pod)] if pod and name is not None and is_live else []
        if pod and is_live:
            earlier = self._pod_sets_of.get(key, ())
            claimed += [
                earlier_key
                for earlier_key in earlier
                if earlier_key not in claimed and self._helped[earlier_key][key].uid == pod.uid
            ]
        for pod_set_key in put(self._pod_sets_of, key, claimed or None) or ():
            if pod_set_key not in claimed:
                put_under(self._helped, pod_set_key, key, None)
                self._promote_next(pod_set_key)
        for pod_set_key in claimed:
            put_under(self._helped, pod_set_key, key, pod)

    def retrace_pods(self, record: WorkloadObject) -> None:
        """Link the pods of a workload object again, since the object may have arrived after them."""
        for pod in self._objects.pods_of(record) if self._pod_sets_of else ():
            if pod.key in self._pod_sets_of:
                self.put_pod(pod.key, pod)
                self._mark_dirty((pod.key,))

    def _links_of(self, pod: Pod) -> Iterator[_Link]:
        if pod.uid:
            yield pod.namespace, "pod", pod.uid
        uids = pod.controller_uid, *self._objects.parent_uids(self._objects.controller_of(pod))
        yield from ((pod.namespace, "uid", uid) for uid in dict.fromkeys(uids) if uid)
        if pod.controller_kind and (name := pod.annotations.get(KUEUE_WORKLOAD_ANNOTATION)):
            yield pod.namespace, "name", name

    def _is_among_first(self, pod: Pod, pod_set_key: _PodSetKey, count: int) -> bool:
        """Return whether the pod is among the first `count` that claim the pod set.

        A tenant can name any owner, so no more pods count as Kueue's than it has charged.
        """
        claimants = self._helped.get(pod_set_key, {})
        if pod.deleting or pod.finished or len(claimants) + (pod.key not in claimants) <= count:
            return True
        return pod.key in claimants and pod.key in islice(claimants, count)

    def _promote_next(self, pod_set_key: _PodSetKey) -> None:
        """Mark the pod that may have moved up into the place of one that has left."""
        (link, name), claimants = pod_set_key, self._helped.get(pod_set_key, {})
        for workload in self._workloads_by_link.get(link, {}).values():
            if (pod_set := workload.admitted.get(name)) and 0 < pod_set.pods <= len(claimants):
                self._mark_dirty(islice(claimants, pod_set.pods - 1, pod_set.pods))


def _links_to(workload: KueueWorkload) -> set[_Link]:
    """Return the links by which pods belong to this Workload.

    If pods own the Workload, only those belong to it. Otherwise the link is the uid of its owner or, for a kind of
    owner to which pods cannot be traced, the Workload's name in a pod's annotation.
    """
    namespace = workload.namespace
    kinds = {owner.uid: known_kind(owner.api_version.rpartition("/")[0], owner.kind) for owner in workload.owners}
    return {(namespace, "pod", uid) for uid, kind in kinds.items() if kind == "Pod"} or {
        (namespace, "uid", uid) if kind in _TRACEABLE_OWNERS else (namespace, "name", workload.name)
        for uid, kind in kinds.items()
    }
