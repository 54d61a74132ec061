"""A note among a cluster's objects that says whether all objects of one kind are there.

Without it, a cluster that has no PersistentVolumeClaims would look like a snapshot that left them out, or like a role
that may not list them. Only in the first is a pod's claim missing.
"""

from collections.abc import Mapping, Sized

from webhook.model.decoding import Json, Metadata, Partial, decode
from webhook.model.kueue import KUEUE_WORKLOAD
from webhook.model.storage.index import STORAGE_READERS

LISTING_GROUP, LISTING_KIND = "snapshot.gpuwarden.dev", "Listing"
KINDS_WITH_LISTING = (*STORAGE_READERS, KUEUE_WORKLOAD)


class _Listing(Partial):
    metadata: Metadata
    complete: bool = True


class ListedKinds:
    """The kinds of which a cluster has every object."""

    def __init__(self, objects_by_kind: Mapping[str, Sized]) -> None:
        self._objects_by_kind = objects_by_kind
        self.is_complete: dict[str, bool] = {}
        """The kinds for which a listing has said whether they are complete."""

    def includes(self, kind: str) -> bool:
        """Return whether all objects of a kind are known. Without a listing, any one object of it counts as a yes."""
        return self.is_complete.get(kind, bool(self._objects_by_kind[kind]))

    def settle(self) -> None:
        """Keep the present answers, so that objects from a user's files do not make their kind look listed."""
        self.is_complete = {kind: self.includes(kind) for kind in self._objects_by_kind}


def listing_of(kind: str, is_complete: bool) -> Json:
    return {
        "apiVersion": f"{LISTING_GROUP}/v1",
        "kind": LISTING_KIND,
        "metadata": {"name": kind},
        "complete": is_complete,
    }


def read_listing(raw: Json) -> tuple[str, bool]:
    """Return the kind that the note is about, and whether all its objects are there."""
    listing = decode(raw, _Listing)
    return listing.metadata.name, listing.complete
