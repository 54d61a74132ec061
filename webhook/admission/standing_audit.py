"""The audit that a running server keeps current. Like `Audit`, it takes every policy as enforced."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from webhook.admission.overuse import latecomers
from webhook.admission.stored_objects import NO_BREACHES, Breaches, StoredJudge
from webhook.cluster.state import DirtyPods
from webhook.kinds.table import POLICY_KINDS
from webhook.model.budget import Budget, OutOfTime, Pause, paced
from webhook.model.dra.claims import Claim
from webhook.policy.capacity_check import CapacityCheck
from webhook.policy.common import Policy, Spec
from webhook.rules.context import PolicyContext

# Work is counted in pauses, since the rules make budgets of their own. One comes every 200 steps.
FREE_PAUSES = 25
"""The work that each object may take without charge to its namespace."""
PAUSES_PER_NAMESPACE = 500
"""The further work that a namespace may take in a round, so that its costly selectors delay no other team's counts."""
PAUSES_PER_BATCH = 1000

ObjectId = tuple[str, str]
"""An object's kind and key."""


class ViolationGroup(NamedTuple):
    namespace: str
    kind: str
    code: str


class Tally(NamedTuple):
    objects: Counter[Policy[Spec]]
    """An object counts once for a policy, whatever the number of its codes."""
    groups: dict[Policy[Spec], Counter[ViolationGroup]]
    unchecked: Counter[Policy[Spec]]
    """The objects that could not be judged, in the namespaces that each policy covers."""


class _Allowance:
    """A bound on work, which ends it as a deadline would, so that nothing remembers the result as an answer."""

    def __init__(self, pauses: int, pause: Pause) -> None:
        self._most, self._pause, self.used = pauses, pause, 0

    def pause(self) -> None:
        self.used += 1
        if self.used > self._most:
            raise OutOfTime
        if self._pause:
            self._pause()


class StandingAudit:
    """Judges an object again only when something that its verdict depends on has changed.

    It follows the cluster's changes until it is closed.
    """

    def __init__(self, context: PolicyContext) -> None:
        self._context, cluster = context, context.cluster
        self.policies = [policy for policy in context.policies if POLICY_KINDS[policy.kind].audit != "never"]
        self._dirty = DirtyPods(cluster, cluster.device_pods)
        self._due: list[ObjectId] = []
        self._breaches: dict[ObjectId, Breaches | None] = {}
        """The objects that have a breach. The value is None for an object that could not be checked."""
        self._claims: dict[ObjectId, tuple[Claim, object, object]] = {}
        """Each claim with the namespace labels and hardware that it was last judged with."""
        self._hardware: object = None
        self._late: list[tuple[str, Policy[Spec], str]] | None = None
        self._spent = Counter[str]()
        self.judged = 0

    def close(self) -> None:
        self._dirty.close()

    def begin(self, now: datetime, pause: Pause = None) -> None:
        """Note what has changed since the last round. What changes from here on is for the next."""
        context, cluster, pace = self._context, self._context.cluster, Budget.unlimited(pause)
        self._spent.clear()
        cluster.advance(now)
        context.recount_for_nodes()
        reads_nodes = context.selects_nodes or bool(context.policies.of(CapacityCheck))
        hardware = cluster.catalog_revision, reads_nodes and (cluster.hardware_revision, cluster.known_labels.revision)
        if reads_nodes and hardware != self._hardware:
            self._dirty.keys.update(dict.fromkeys(cluster.unbound_device_pods))
        self._hardware, keys, self._dirty.keys = hardware, self._dirty.keys, {}
        if keys:
            self._late = None
        for key in keys:
            pace.spend()
            self._due.append(("Pod", key))
        before, self._claims = self._claims, {}
        for claim in (*cluster.claims.values(), *cluster.templates.values()):
            pace.spend()
            # A generated claim is judged with its pod.
            if not claim.owner_pod:
                stamp = self._claims[claim.kind, claim.key] = (
                    claim,
                    cluster.namespace_labels.get(claim.namespace),
                    hardware,
                )
                if before.pop((claim.kind, claim.key), None) != stamp:
                    self._due.append((claim.kind, claim.key))
        self._due += before

    def judge(self, now: datetime, pause: Pause = None) -> bool:
        """Judge one batch of objects, and return whether the round has more."""
        context, judge, left = self._context, StoredJudge(self._context, now), PAUSES_PER_BATCH
        while self._due and left > 0:
            kind, key = self._due.pop()
            self._breaches[kind, key] = None  # It stays so if a rule fails.
            namespace = key.partition("/")[0]
            allowance = _Allowance(FREE_PAUSES + max(PAUSES_PER_NAMESPACE - self._spent[namespace], 0), pause)
            breaches: Breaches | None = NO_BREACHES
            if kind == "Pod" and (pod := context.cluster.device_pods.get(key)) and not context.is_exempt(pod):
                breaches = judge.of_pod(pod, allowance.pause)
            elif (stamp := self._claims.get((kind, key))) and not context.exempts(namespace):
                breaches = judge.of_claim(stamp[0], allowance.pause)
            if breaches == NO_BREACHES:
                del self._breaches[kind, key]
            else:
                self._breaches[kind, key] = breaches
            self._spent[namespace] += max(allowance.used - FREE_PAUSES, 0)
            left -= 1 + allowance.used
            if pause:
                pause()
        self.judged += judge.judged
        return bool(self._due)

    def tally(self, now: datetime, pause: Pause = None) -> Tally:
        pace = Budget.unlimited(pause)
        if self._late is None:
            self._late = list(latecomers(self._context, now, pace))
        by_object, unchecked = self._breaches.copy(), Counter[str]()
        for key, policy, code in self._late:
            pace.spend(2)
            known_breaches = by_object.get(("Pod", key)) or NO_BREACHES
            if code != "over-quota" or (policy, "share-too-small") not in known_breaches:
                by_object["Pod", key] = known_breaches | {(policy, code)}
        objects, groups = Counter[Policy[Spec]](), defaultdict[Policy[Spec], Counter[ViolationGroup]](Counter)
        for (kind, key), breaches in by_object.items():
            pace.spend(5)
            if breaches is None:
                unchecked[key.partition("/")[0]] += 1
            objects.update({policy for policy, _ in breaches or ()})
            for policy, code in breaches or ():
                groups[policy][ViolationGroup(key.partition("/")[0], kind, code)] += 1
        in_doubt = Counter[Policy[Spec]]()
        for namespace, count in unchecked.items():
            labels = self._context.cluster.labels_of_namespace(namespace)
            for policy in paced(self.policies, pause):
                in_doubt[policy] += count * policy.spec.covers_namespace(namespace, labels, now)
        return Tally(objects, groups, in_doubt)
