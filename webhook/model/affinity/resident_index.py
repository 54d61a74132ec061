"""Residents, which are pods on nodes, indexed by what the scheduler's rules ask about them."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import islice, repeat
from typing import NamedTuple

import msgspec

from webhook.model.affinity.peers import HostPort, PodAffinityTerm
from webhook.model.indexes import put, put_under
from webhook.model.nodes.constraints import LabelRequirements
from webhook.model.storage.objects import CsiVolume
from webhook.model.storage.volumes import InlineDisk

_MOST_LABELS_INDEXED = 16
"""For each namespace."""
_FEW_PODS = 32
_ANY_NAMESPACE = ""

FootprintItem = Hashable
"""Something that a resident has and that other pods must reckon with: a host port, a volume, an anti-affinity term."""


class Resident(msgspec.Struct, frozen=True, gc=False):
    """What other pods' scheduling depends on, of a pod that is bound or that a fork has placed."""

    namespace: str
    labels: Mapping[str, str]
    node: str
    is_terminating: bool = False
    footprint: frozenset[FootprintItem] = frozenset()

    @property
    def csi_volumes(self) -> list[CsiVolume]:
        return [item for item in self.footprint if isinstance(item, CsiVolume)]


class NodeLock(NamedTuple):
    """A host port or a disk, as the items that it adds to a footprint and those that it cannot share a node with."""

    gained: tuple[FootprintItem, ...]
    conflicts: frozenset[FootprintItem]


def port_lock(port: HostPort) -> NodeLock:
    """Return the lock of a host port.

    A port on all addresses conflicts with that port on any. On one address, it conflicts with that and with all.
    """
    protocol, address, number = port
    on_any = "port", protocol, number
    return NodeLock((port, on_any), frozenset((port, (protocol, "", number)) if address else (on_any,)))


def disk_lock(disk: InlineDisk) -> NodeLock:
    writer, reader = InlineDisk(disk.name), InlineDisk(disk.name, is_read_only=True)
    return NodeLock((disk,), frozenset((writer,) if disk.is_read_only else (writer, reader)))


def claim_item(claim_key: str) -> FootprintItem:
    return "claim", claim_key


def footprint_of(
    ports: Iterable[HostPort],
    anti_affinity: Iterable[PodAffinityTerm],
    disks: Iterable[InlineDisk],
    claim_keys: Iterable[str],
    csi_volumes: Iterable[CsiVolume],
) -> frozenset[FootprintItem]:
    locked = (item for lock in (*map(port_lock, ports), *map(disk_lock, disks)) for item in lock.gained)
    return frozenset((*locked, *anti_affinity, *map(claim_item, claim_keys), *csi_volumes))


_ByKey = dict[str, Resident]
_Anchor = tuple[str, str | None] | None
"""A label that every pod selected by a term has: its key, and its value unless any will do."""


class ResidentIndex:
    def __init__(self) -> None:
        self.by_namespace: dict[str, _ByKey] = {}
        self.by_item: dict[FootprintItem, _ByKey] = {}
        self.terms: dict[str, dict[_Anchor, dict[PodAffinityTerm, bool]]] = {}
        """The residents' anti-affinity terms, by the namespace and the label of the pods that they can select."""
        self._by_label: dict[str, dict[str, dict[str, _ByKey]]] = {}
        """By namespace, label and value. To save memory, a label is indexed only once a selector has asked for it."""

    def copy(self) -> "ResidentIndex":
        twin = ResidentIndex()
        twin.by_namespace = {namespace: residents.copy() for namespace, residents in self.by_namespace.items()}
        twin.by_item = {item: residents.copy() for item, residents in self.by_item.items()}
        for namespace, by_anchor in self.terms.items():
            twin.terms[namespace] = {anchor: terms.copy() for anchor, terms in by_anchor.items()}
        return twin

    def get(self, namespace: str, key: str) -> Resident | None:
        residents = self.by_namespace.get(namespace)
        return residents.get(key) if residents else None

    def add(self, key: str, resident: Resident) -> None:
        self._file(key, resident, resident)

    def remove(self, key: str, resident: Resident) -> None:
        self._file(key, resident, None)
        if resident.namespace not in self.by_namespace:
            self._by_label.pop(resident.namespace, None)

    def index_label(self, namespace: str, selector: LabelRequirements) -> int:
        """Prepare `candidates` for this selector. Return how many residents had to be read for that."""
        residents, anchors = self.by_namespace.get(namespace, {}), _anchors(selector)
        label = anchors[0][0] if anchors and anchors[0] else None
        if label is None or len(residents) <= _FEW_PODS or label in self._by_label.get(namespace, ()):
            return 0
        indexes = self._by_label.setdefault(namespace, {})
        if len(indexes) >= _MOST_LABELS_INDEXED:
            del indexes[next(iter(indexes))]
        by_value = indexes[label] = {}
        for key, resident in residents.items():
            if (value := resident.labels.get(label)) is not None:
                by_value.setdefault(value, {})[key] = resident
        return len(residents)

    def candidates(self, namespace: str, selector: LabelRequirements) -> list[_ByKey]:
        """Return groups of residents, which together include all that the selector selects in the namespace."""
        anchors = [anchor for anchor in _anchors(selector) if anchor]
        if not anchors or (by_value := self._by_label.get(namespace, {}).get(anchors[0][0])) is None:
            return [self.by_namespace.get(namespace, {})]
        values = [value for _, value in anchors if value is not None]
        return [by_value[value] for value in values if value in by_value] if values else list(by_value.values())

    def terms_about(self, namespace: str, labels: Mapping[str, str], most: int) -> list[PodAffinityTerm]:
        """Return up to `most` anti-affinity terms that might select a pod with this namespace and these labels."""
        candidates: list[PodAffinityTerm] = []
        for scope in (namespace, _ANY_NAMESPACE) if self.terms else ():
            if by_anchor := self.terms.get(scope):
                anchors: list[_Anchor] = [*labels.items(), *zip(labels, repeat(None)), None]
                for terms in filter(None, map(by_anchor.get, anchors)):
                    candidates += islice(terms, most - len(candidates))
        return candidates

    def _file(self, key: str, resident: Resident, entry: Resident | None) -> None:
        put_under(self.by_namespace, resident.namespace, key, entry)
        if indexes := self._by_label.get(resident.namespace):
            for label, by_value in indexes.items():
                if (value := resident.labels.get(label)) is not None:
                    put_under(by_value, value, key, entry)
        for item in resident.footprint:
            was_present = item in self.by_item
            put_under(self.by_item, item, key, entry)
            if isinstance(item, PodAffinityTerm) and was_present != (item in self.by_item):
                self._file_term(item, None if was_present else True)

    def _file_term(self, term: PodAffinityTerm, entry: bool | None) -> None:
        is_about_one = len(term.namespaces) == 1 and term.namespace_labels is None
        namespace = term.namespaces[0] if is_about_one else _ANY_NAMESPACE
        by_anchor = self.terms.get(namespace, {})
        for anchor in _anchors(term.labels):
            put_under(by_anchor, anchor, term, entry)
        put(self.terms, namespace, by_anchor or None)


def _anchors(selector: LabelRequirements) -> list[_Anchor]:
    """Return labels of which every selected pod has exactly one. A selector that requires no label gives [None]."""
    for requirement in selector:
        if requirement.operator == "In" and requirement.values:
            return [(requirement.key, value) for value in dict.fromkeys(requirement.values)]
    return [next(((requirement.key, None) for requirement in selector if requirement.operator == "Exists"), None)]
