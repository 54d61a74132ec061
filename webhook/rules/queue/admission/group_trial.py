"""Places a group whose pods do not exist yet with the queue's own code, on a fork of the cluster."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, TypeVar

import msgspec

from webhook.allocator.fit import STEPS_PER_FIT
from webhook.allocator.requirements import PodRequirements
from webhook.cluster.groups import Group as Gang
from webhook.model.availability import Availability
from webhook.model.budget import Budget
from webhook.model.pods import Pod
from webhook.policy.common import Devices
from webhook.policy.placement import Placement
from webhook.quota.membership import QuotaTrees
from webhook.quota.usage import ShareCharge
from webhook.rules.context import PolicyContext
from webhook.rules.count import count_pod
from webhook.rules.queue.capacity.assumed_pods import AssumedPods
from webhook.rules.queue.capacity.checker import WhatIfChecker
from webhook.rules.queue.entries import PodInfo, QueueEntry

T = TypeVar("T")

_GANG = Gang("", "", 0)
_ALL_GPUS = Devices()


class Copies(NamedTuple):
    """Alike pods of one group."""

    info: PodInfo
    pods: int


def new_member(
    pod: Pod,
    requirements: PodRequirements,
    placement: Placement | None,
    context: PolicyContext,
    now: datetime,
    budget: Budget,
) -> PodInfo:
    """As it would wait without a share."""
    scope = context.scope(placement.devices if placement else _ALL_GPUS)
    count, share = count_pod(pod, scope, budget).without_admin_access(), context.index(QuotaTrees, now).no_share
    return PodInfo(
        pod, share, ShareCharge({}, {}), True, requirements, gang=_GANG, placement=placement, scope=scope, count=count
    )


class TrialChecker(WhatIfChecker):
    """Knows only the nodes that exist, and takes every search out of one budget."""

    def awaits_autoscaler(self, info: PodInfo) -> bool:
        return False

    def _ask(self, topic: str, info: PodInfo, question: Callable[[Budget], T], in_doubt: T) -> T | None:
        with self.pace.portion(STEPS_PER_FIT) as budget:
            answer = question(budget)
        self.pace.spend()
        return answer


class GroupTrial(AssumedPods):
    """For one group, once. Raises Exhausted when the checker's budget ends."""

    def __init__(self, checker: TrialChecker, availability: Availability) -> None:
        super().__init__(checker, availability.fork())
        self.placed: dict[PodInfo, PodInfo] = {}
        """Once every pod has a node, the first copy of each part's pod."""
        self.room = 0
        """If it fails, the most pods that were in place together."""
        self.shortage = ""
        self.doubt = ""
        """Why some pod has been left to the scheduler."""

    def run(self, parts: Sequence[Copies]) -> bool:
        """Whether every pod has a node."""
        copies = [[self._copy(part.info, f"{at}-{n}") for n in range(part.pods)] for at, part in enumerate(parts)]
        members = tuple(info for own in copies for info in own)
        if self.assume(QueueEntry(members, members[0].sort_key, None)):
            self.shortage = self._explain(members)
        elif unplaced := next((info for info in members if not self.node_of(info)), None):
            reasons = self.checker.fit(unplaced, self.availability).reasons(False)
            self.doubt = reasons[0] if reasons else "the search was not settled"
        else:
            self.placed = {part.info: own[0] for part, own in zip(parts, copies, strict=True)}
        return bool(self.placed)

    def forget(self, members: Iterable[PodInfo]) -> None:
        self.room = max(self.room, len(self.fits))
        super().forget(members)

    def _explain(self, members: Sequence[PodInfo]) -> str:
        required = [level.key for level in members[0].keep_together if level.required]
        if required and self.room == len(members):
            self.room -= 1
            return f"no one value of {required[0]} has room for its {len(members)} pods"
        are_apart = all(self.peers.runs_alone(info.pod) for info in members)
        why = ", which host ports or anti-affinity keep apart" if are_apart else ""
        return f"there is room for {f'only {self.room}' if self.room else 'none'} of its {len(members)} pods{why}"

    def _copy(self, info: PodInfo, suffix: str) -> PodInfo:
        """With a name, and generated claims, of its own."""
        assert info.requirements
        self.checker.pace.spend(10 + len(info.requirements.claims))
        pod = msgspec.structs.replace(info.pod, name=f"{info.pod.name}#{suffix}")
        shared = shared_claims(info)
        claims = tuple(
            claim if claim.name in shared else claim._replace(key=f"{pod.key}/{claim.name}")
            for claim in info.requirements.claims
        )
        return replace(info, pod=pod, roles=(), requirements=replace(info.requirements, key=pod.key, claims=claims))


def shared_claims(info: PodInfo) -> set[str]:
    """The pod's names for the claims that its peers get too. A PodGroup may share any."""
    return {ref.name for ref in info.pod.spec.claims if ref.resource_claim_name or info.pod.pod_group}
