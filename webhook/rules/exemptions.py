"""The namespaces that no policy applies to."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

OFF_LABEL = "gpuwarden.dev/off"
"""Set to "true" on gpuwarden's own namespace, it suspends every policy."""
SYSTEM_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease")
DNS_SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9._]{0,61}[A-Za-z0-9])?"
LABEL_PATTERN = rf"({DNS_SUBDOMAIN}/)?{_WORD}(=({_WORD})?)?"


class ExemptLabel(NamedTuple):
    key: str
    value: str | None
    """None accepts any value."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(LABEL_PATTERN, text):
            raise ValueError(f'"{text}" is not a label like example.com/system or example.com/system=true')
        key, equals, value = text.partition("=")
        return cls(key, value if equals else None)

    def __str__(self) -> str:
        return self.key if self.value is None else f"{self.key}={self.value}"

    def is_among(self, labels: Mapping[str, str]) -> bool:
        return self.key in labels and self.value in (None, labels[self.key])


class Exemptions(NamedTuple):
    """The exempt namespaces besides the system's and gpuwarden's own. Any one name or label is enough."""

    names: tuple[str, ...] = ()
    labels: tuple[ExemptLabel, ...] = ()


NO_EXEMPTIONS = Exemptions()
