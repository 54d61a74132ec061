"""What a cluster has for a policy to name: namespaces, node labels, resources, classes and devices."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from heapq import nlargest

from webhook.model.bitsets import union
from webhook.model.budget import Budget
from webhook.model.dra.pools import Layout
from webhook.model.errors import nearest
from webhook.model.nodes.constraints import LabelRequirements
from webhook.model.nodes.shared_units import HAMI_AMOUNTS, NVIDIA_GPU
from webhook.model.resources import CLASS_RESOURCE_PREFIX, is_extended
from webhook.rules.context import PolicyContext
from webhook.rules.context_index import Index
from webhook.rules.vendors import vendor_of

_MOST_COMPARED = 8

NamespacesByLabel = Mapping[str, Mapping[str, list[str]]]


class KnownNames(Index):
    """The names in a cluster. Hardware counts even at zero, withdrawn by its driver, or only under `scaledToZero`."""

    def __init__(self, context: PolicyContext, now: datetime) -> None:
        super().__init__(context, now)
        self._clusters = (context.cluster, *context.spares)
        self._by_label: tuple[int, NamespacesByLabel] = -1, {}

    def namespaces_by_label(self, pace: Budget) -> NamespacesByLabel:
        cluster = self.context.cluster
        if self._by_label[0] != (revision := cluster.namespace_revision):
            by_label: dict[str, dict[str, list[str]]] = {}
            for name, labels in cluster.namespace_labels.copy().items():
                pace.spend(1 + len(labels))
                for key, value in labels.items():
                    by_label.setdefault(key, {}).setdefault(value, []).append(name)
            self._by_label = revision, by_label
        return self._by_label[1]

    def has_node(self, requirements: LabelRequirements) -> bool:
        return any(cluster.known_labels.meeting(requirements) for cluster in self._clusters)

    def node_label_keys(self) -> set[str]:
        return {key for cluster in self._clusters for key in cluster.nodes.label_keys()}

    def node_label_values(self, key: str) -> set[str]:
        return set().union(*(cluster.nodes.label_values(key) for cluster in self._clusters))

    def resources(self) -> set[str]:
        classes = self.context.cluster.classes.values()
        names = {name for cluster in self._clusters for name in cluster.nodes.advertising if is_extended(name)}
        names.update(device_class.extended_resource for device_class in classes if device_class.extended_resource)
        names.update(CLASS_RESOURCE_PREFIX + device_class.name for device_class in classes)
        return names.union(HAMI_AMOUNTS if NVIDIA_GPU in names else ())  # No node lists those.

    def layouts(self) -> list[Layout]:
        return [layout for cluster in self._clusters for layout in cluster.known_pools.layouts]

    def may_be_down(self, driver: str) -> bool:
        """Return whether the driver may have gone down before its devices were seen.

        The signs are a node that expects the driver, or an installed class that selects it.
        """
        cluster = self.context.cluster
        seen = (
            availability.nodes_with_driver({driver})
            for availability in (cluster.availability_if_empty, cluster.absent.restored)
        )
        if cluster.absent.nodes_expecting((driver,)) & ~(publishing := union(seen)):
            return True
        if publishing or any(vendor_of(name) == vendor_of(driver) != "" for name in cluster.nodes.advertising):
            return False
        texts = (text.replace("'", '"') for device_class in cluster.classes.values() for text in device_class.selectors)
        return any(f'"{driver}"' in text for text in texts)


def nearest_of(word: str, known_words: Collection[str], pace: Budget) -> str | None:
    """Return the known name that is closest to `word`, or None.

    `nearest` is too slow for thousands of names, so it gets only those with the most letters and pairs in common.
    """
    lower = word.lower()
    parts = {*lower, *(lower[start : start + 2] for start in range(len(lower) - 1))}

    def scored(names: Iterable[str]) -> Iterator[tuple[int, str]]:
        for name in names:
            pace.spend(1 + len(parts) // 8)
            yield sum(map(name.lower().__contains__, parts)) - abs(len(name) - len(word)), name

    return nearest(word, (name for _, name in nlargest(_MOST_COMPARED, scored(list(known_words)))))
