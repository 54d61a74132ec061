"""The schema of CapacityCheck."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import model_validator

from webhook.cluster.state import ClusterState
from webhook.model.decoding import Json, decode
from webhook.model.errors import FieldError
from webhook.policy.common import Spec
from webhook.policy.fields import Model

Action = Literal["Deny", "Warn", "Allow"]

_SPARE_NAME = "scaled-to-zero"


class SpareNode(Model):
    """A node that an autoscaler can add."""

    node: dict[str, Any]
    """A Node as in a snapshot. Without `cpu` or `memory` in its status, it has as much as any pod wants."""
    resource_slices: tuple[dict[str, Any], ...] = ()
    """Its ResourceSlices. Their `nodeName` is ignored."""

    @cached_property
    def cluster(self) -> ClusterState:
        """Return a cluster of this node alone."""
        return ClusterState.of(self._objects())

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        try:
            _ = self.cluster
        except FieldError as error:
            raise ValueError(f"cannot be read: {error}") from None
        return self

    def _objects(self) -> Iterator[Json]:
        metadata, status = _part(self.node, "metadata"), _part(self.node, "status")
        name = metadata.get("name") or _SPARE_NAME
        offered = {"cpu": "1M", "memory": "1Ei"} | (_part(status, "allocatable") or _part(status, "capacity"))
        node = {"metadata": metadata | {"name": name}, "status": {"allocatable": offered}}
        yield self.node | {"apiVersion": "v1", "kind": "Node"} | node
        for index, published in enumerate(self.resource_slices):
            spec = {"pool": {"name": name}} | _part(published, "spec") | {"nodeName": name}
            identity = {"kind": "ResourceSlice", "metadata": {"name": f"{name}-{index}"}, "spec": spec}
            yield {"apiVersion": "resource.k8s.io/v1"} | published | identity


class CapacityCheck(Spec):
    """Gives the scheduler's answer at apply time."""

    when_never: Action = "Deny"
    """For what could not be scheduled even if all other workloads left."""
    when_selector_fails: Action = "Deny"
    """For a selector that fails on a published device, which makes the scheduler give up."""
    when_busy: Action = "Warn"
    """For what has to wait for free capacity. Workloads and claim templates are never refused for this."""
    scaled_to_zero: tuple[SpareNode, ...] = ()
    """Hardware that an autoscaler can add."""


def _part(obj: Json, name: str) -> Json:
    return decode(obj.get(name) or {}, Json, (name,))
