"""Counts how far the workloads that start in one cycle overtake those that must wait."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple

from webhook.model.bitsets import NodeSet
from webhook.model.quantity import Amount
from webhook.placement.snapshot import Snapshot
from webhook.quota.charged import WaitReason
from webhook.quota.tree import Cards, QuotaNode
from webhook.workloads.workload import Workload

_CLUSTER = ()


class _Blocked(NamedTuple):
    workload: Workload
    scopes: dict[Hashable, Amount] | None
    """The scopes in which it competes, each with what it asks for there.

    None if it lacks room, for which every tree competes.
    """
    in_turn: dict[Hashable, Amount]
    """What workloads that are no smaller had taken in each scope before its turn. That does not count as overtaking."""


class Overtaking:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._taken = defaultdict[Hashable, Counter[Amount]](Counter)
        """What the started workloads have taken, by scope and then by the size of the workloads in cards.

        A scope is the cluster, a namespace, the root of a tree, or a share with one of its quota names.
        """
        self._nodes: dict[QuotaNode, NodeSet] = {}
        """The nodes on which workloads have started, by the root of their tree."""
        self._blocked: list[_Blocked] = []

    @property
    def smallest_start(self) -> Amount | float:
        """Return the cards of the smallest workload that has started, or infinity if none has."""
        return min(self._taken.get(_CLUSTER, ()), default=math.inf)

    def note_start(self, leaf: QuotaNode, namespace: str, cards: Amount, cost: Cards, nodes: NodeSet) -> None:
        """Record what a workload that starts takes. `nodes` is empty if the scheduler chooses them."""
        amounts: dict[Hashable, Amount] = dict.fromkeys((_CLUSTER, namespace, leaf.root), cards)
        amounts |= {(share, name): amount for share in leaf.path for name, amount in cost.items()}
        for scope, amount in amounts.items():
            self._taken[scope][cards] += amount  # type: ignore[assignment]
        self._nodes[leaf.root] = self._nodes.get(leaf.root, 0) | (nodes or -1)

    def note_blocked(self, workload: Workload, reason: WaitReason) -> None:
        self._snapshot.checker.pace.spend(15)
        scopes = self._scopes_of(workload, reason)
        known = (scope for scope in (self._nodes if scopes is None else scopes) if scope in self._taken)
        in_turn = {
            scope: sum(amount for size, amount in self._taken[scope].items() if size >= workload.cards)
            for scope in known
        }
        self._blocked.append(_Blocked(workload, scopes, in_turn))  # type: ignore[arg-type]

    def overtaken(self) -> Iterator[tuple[Workload, Amount]]:
        """Yield each blocked workload that was overtaken, and by how much, measured in its own cards.

        Only what it lacks counts: a workload that lacks CPU quota is overtaken by the CPU that others take.
        """
        checker = self._snapshot.checker
        for workload, scopes, in_turn in self._blocked if self._taken else ():
            checker.pace.spend(10)

            def passed_in(scope: Hashable) -> Amount:
                return sum(self._taken.get(scope, {}).values()) - in_turn.get(scope, 0)  # noqa: B023

            if scopes is None:
                tree, allowed = workload.share.root, checker.allowed_nodes(workload.first)
                roots = (root for root, nodes in self._nodes.items() if (root is tree and tree.name) or nodes & allowed)
                cards = sum(map(passed_in, roots))
            else:
                parts = (
                    Fraction(passed, asked) for scope, asked in scopes.items() if asked and (passed := passed_in(scope))
                )
                cards = workload.cards * max(parts, default=0)
            if cards:
                yield workload, cards.numerator if cards.denominator == 1 else cards  # Integers compare faster.

    def _scopes_of(self, workload: Workload, reason: WaitReason) -> dict[Hashable, Amount] | None:
        if reason.code in ("resource-quota", "namespace-total"):
            return {workload.namespace: workload.cards}
        if reason.code == "cluster-total":
            return {_CLUSTER: workload.cards}
        if reason.code != "quota":
            return None
        usage = self._snapshot.quotas.usage
        cost = usage.cost(workload.share, workload.charges)
        return {(share, name): cost[name] for share, name in usage.shortages(workload.share, cost)}
