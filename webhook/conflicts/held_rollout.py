"""A warning for a rollout that stops replicas on held nodes, when their successors have nowhere else to go."""

from collections.abc import Iterator

from webhook.conflicts.replica_room import room_now
from webhook.model.bitsets import union
from webhook.model.text import plural
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.reservation.admission import end_of, holds_against


def validate(attrs: Attributes) -> Iterator[Finding]:
    if not (attrs.template and attrs.pod and attrs.pod.service and (holds := holds_against(attrs))):
        return
    cluster, enforced_nodes = attrs.context.cluster, union(hold.nodes for hold in holds if hold.is_enforced)
    replicas = cluster.services.bound_on(attrs.pod)
    for hold in holds:
        at_risk = sum(count for node, count in replicas.items() if cluster.nodes.named((node,)) & hold.nodes)
        if (
            at_risk
            and (room := room_now(attrs, at_risk, ~(enforced_nodes | hold.nodes))) is not None
            and room < at_risk
        ):
            problem = (
                f"it has {plural(at_risk, 'replica')} on nodes that are held until {end_of(hold)}, and other nodes "
                f"have room for {room}, so those that this rollout stops may not come back until then"
            )
            yield Finding(hold.policy, "rollout-held", problem, "roll out after that", refuses=False)
