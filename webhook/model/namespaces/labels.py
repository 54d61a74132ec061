"""The labels of namespaces."""

from collections.abc import Mapping

from webhook.model.affinity.peers import PodAffinityTerm
from webhook.model.indexes import put

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"

NODE_SELECTOR_ANNOTATIONS = ("scheduler.alpha.kubernetes.io/node-selector", "openshift.io/node-selector")
"""An admission plugin of the API server adds their value to the nodeSelector of the namespace's pods."""


def has_node_selector(annotations: Mapping[str, str] | None) -> bool:
    return annotations is not None and any(map(annotations.get, NODE_SELECTOR_ANNOTATIONS))


class NamespaceLabels:
    def __init__(self) -> None:
        self.by_name: dict[str, Mapping[str, str]] = {}
        self.revision = 0

    def put(self, name: str, labels: Mapping[str, str] | None) -> Mapping[str, str] | None:
        """Set a namespace's labels, or with None forget the namespace. Return the labels before."""
        old = put(self.by_name, name, labels)
        self.revision += old != labels
        return old

    def labels_of(self, name: str) -> Mapping[str, str]:
        return self.by_name.get(name) or {NAMESPACE_NAME_LABEL: name}

    def is_selected(self, term: PodAffinityTerm, namespace: str, pod_labels: Mapping[str, str]) -> bool:
        """Return whether a term selects a pod with this namespace and these labels."""
        if term.namespace_labels is None:
            return namespace in term.namespaces and term.selects(pod_labels)
        return term.selects(pod_labels) and term.covers_namespace(namespace, self.labels_of(namespace))
