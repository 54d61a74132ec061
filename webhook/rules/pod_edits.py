"""A stored pod before and after an edit, as the indexes will match it."""

from typing import NamedTuple

from webhook.model.decoding import Json, decode
from webhook.model.namespaces.settings import Named
from webhook.policy.matching import MatchInput
from webhook.rules.attributes import Attributes


class PodEdit(NamedTuple):
    before: MatchInput
    after: MatchInput


def edit_of(attrs: Attributes) -> PodEdit:
    request = {"operation": "CREATE", "namespace": attrs.namespace, "name": attrs.request.get("name")}

    def as_stored(obj: Json) -> MatchInput:
        labels = decode(obj, Named).metadata.labels
        return attrs.match_input._replace(labels=labels, variables=lambda: {"object": obj, "request": request})

    return PodEdit(as_stored(attrs.request.get("oldObject") or {}), as_stored(attrs.obj))
