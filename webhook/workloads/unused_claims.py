"""Tracks claims that outlive their pods. Their devices come free a moment later, so nobody need be evicted for them."""

from datetime import datetime, timedelta
from itertools import islice

from webhook.cluster.state import ClusterState
from webhook.model.pods.pod import Pod

DEALLOCATED_WITHIN = timedelta(minutes=1)


class UnusedClaims:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._since: dict[str, datetime | None] = {}

    def pod_left(self, pod: Pod) -> None:
        names = (*map(pod.claim_name, pod.spec.claims), pod.extended_claim)
        for key in (f"{pod.namespace}/{name}" for name in names if name):
            self._since[key] = None
            # Prune a few entries on each call, since only the leader ever goes through them all.
            for oldest in list(islice(self._since, 2)):
                since = self._since.pop(oldest)
                if self.is_unused(oldest):
                    self._since[oldest] = since

    def about_to_be_freed(self, now: datetime) -> list[str]:
        """Return the claims' keys as a list, since pods may leave while the caller pauses."""
        self._since = {key: since or now for key, since in self._since.items() if self.is_unused(key)}
        return [key for key, since in self._since.items() if since and now - since < DEALLOCATED_WITHIN]

    def is_unused(self, key: str) -> bool:
        """Return whether the claim holds devices that no bound pod uses."""
        claim = self._cluster.claims.get(key)
        if claim is None or claim.allocation is None or claim.owner_group:
            return False
        return not any(pod.node for pod in self._cluster.pods_naming("ResourceClaim", key))
