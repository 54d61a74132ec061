"""Selects the nodes of all Reservations, so that no two whose holds overlap get the same node."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from webhook.model.bitsets import NodeSet, union
from webhook.model.budget import Budget, Pause
from webhook.model.nodes.node import NodeIndex
from webhook.policy.common import Policy
from webhook.policy.placement import Placement
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.node_selection import HoldRequest, HoldSelector, NodeSelection


def select_nodes(
    requests: Iterable[HoldRequest],
    context: PolicyContext,
    now: datetime,
    pause: Pause = None,
    placements: Sequence[Policy[Placement]] | None = None,
) -> dict[str, NodeSelection]:
    """Return the nodes of each request, by its Reservation's name. Enforced and earlier holds choose first.

    `placements`, sorted by name, take the place of those in force.
    """
    ordered = sorted(
        requests,
        key=lambda request: (request.policy.spec.mode != "Enforce", request.window.hold_start, request.policy.name),
    )
    placements = context.policies.of(Placement) if placements is None else placements
    index, pace = context.cluster.nodes, Budget.unlimited(pause)
    selectors = [HoldSelector(request, placements, context, now, pace) for request in ordered]
    selections: dict[str, NodeSelection] = {}
    for position, selector in enumerate(selectors):
        request = selector.request
        rivals = [
            later_selector
            for later_selector in selectors[position + 1 :]
            if _yields_to(request, later_selector.request)
        ]
        earlier = (selections[previous.policy.name] for previous in ordered[:position] if _yields_to(request, previous))
        taken = union(index.named(selection.nodes) for selection in earlier) | union(rival.held for rival in rivals)
        selections[request.policy.name] = _select_sparing_later_holds(selector, taken, rivals, index)
    return selections


def _yields_to(request: HoldRequest, rival: HoldRequest) -> bool:
    overlap = request.window.hold_start < rival.window.end and rival.window.hold_start < request.window.end
    return overlap and rival.policy.spec.mode == "Enforce"


def _select_sparing_later_holds(
    selector: HoldSelector, taken: NodeSet, rivals: Sequence[HoldSelector], index: NodeIndex
) -> NodeSelection:
    """Select nodes, and leave each later hold the nodes that it cannot do without, if others will do as well."""
    selection = selector.select(taken)
    for rival in rivals:
        # A hold that moves gives up the nodes that it held.
        still_held = index.named(selection.nodes) & selector.held
        needed = _needed_by(
            rival, index.named(selection.nodes) & ~still_held, (taken | still_held) & ~rival.held, index
        )
        if not needed:
            continue
        alternative = selector.select(taken | needed)
        # No hold leaves its domain, and the nodes that have drained there, for the sake of a later one.
        if alternative.pods >= min(selection.pods, selection.wanted) and (
            not still_held or alternative.domain == selection.domain
        ):
            selection, taken = alternative, taken | needed
    return selection


def _needed_by(rival: HoldSelector, new: NodeSet, taken: NodeSet, index: NodeIndex) -> NodeSet:
    """Return the nodes to leave a later hold if losing the `new` ones would leave it short or make it move, else 0."""
    left = rival.capacity.eligible & ~taken
    if not new & left or (not rival.levels.required and (left & ~new & ~rival.held).bit_count() >= rival.wanted):
        return 0
    without_new = rival.select(taken | new, ranked=False)
    if not (without_new.falls_short or rival.held):
        return 0
    with_new = rival.select(taken, ranked=False)
    return index.named(with_new.nodes) if without_new.falls_short or without_new.domain != with_new.domain else 0
