"""Which claims, templates and pods an outage spares. See docs/design/trust.md.

They are still reviewed, by an entry that fails open, so that every rule holds for them while a replica answers.
"""

import json
import re
from collections.abc import Iterable

from webhook.model.decoding import Json
from webhook.rules.exemptions import DNS_SUBDOMAIN

OPEN_ENTRY = "bypass.gpuwarden.dev"
CLOSED_ENTRY = "closed.bypass.gpuwarden.dev"
"""This entry is installed without rules. It takes over from the open one while a policy counts one of the classes."""
CONDITION = "unspared"
"""The name of the match condition that keeps spared objects from the entries that fail closed."""
RESERVED_PREFIX = "gpuwarden-bypass-"
"""A claim whose name starts with this can only be for the spared classes.

The name matters because it is all that the API server sees of a pod's claims.
"""


def class_name(text: str) -> str:
    if not re.fullmatch(DNS_SUBDOMAIN, text):
        raise ValueError(f'"{text}" is not the name of a DeviceClass, such as nic.example.com')
    return text


def cel_list(texts: Iterable[str]) -> str:
    """Return a sorted CEL list, written as Helm's `toJson` writes it."""
    return json.dumps(sorted(set(texts)), separators=(",", ":"))


def asks_only_for(classes: Iterable[str], spec: str) -> str:
    """Return CEL for whether a claim's spec asks only for these classes.

    A request of a form that Kubernetes may add later counts as one for another class.
    """
    alternatives = "has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([{}])"
    is_named = f"s.?deviceClassName.orValue('') in {cel_list(classes)}"
    return f"{spec}.?devices.?requests.orValue([]).all(r, ({alternatives}).all(s, {is_named}))"


def names_only_reserved(spec: str) -> str:
    """Return CEL for whether all of a pod's claims have reserved names.

    That is false for the member of a PodGroup, which may get its group's claim instead, whatever name it gives.
    """
    name = "c.?resourceClaimName.orValue(c.?resourceClaimTemplateName.orValue(''))"
    is_reserved = f"{spec}.resourceClaims.all(c, {name}.startsWith('{RESERVED_PREFIX}'))"
    return f"has({spec}.resourceClaims) && {is_reserved} && !has({spec}.schedulingGroup)"


def bypassed_classes(entry: Json) -> list[str]:
    """Return the DeviceClasses that an installed webhook entry spares."""
    conditions = " ".join(condition["expression"] for condition in entry.get("matchConditions", ()))
    match = re.search(r"deviceClassName\.orValue\(''\) in \[([^]]*)]", conditions)
    return re.findall(r'"([^"]+)"', match[1]) if match else []
