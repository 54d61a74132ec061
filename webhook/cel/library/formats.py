"""The named formats: `format.dns1123Label().validate(name)`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from webhook.cel.library.network import is_request_uri
from webhook.cel.overloads import Library
from webhook.cel.values import NONE, Opaque, OptionalValue
from webhook.model.budget import Budget

library = Library()
function, method = library.function, library.method

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]*[A-Za-z0-9])?"
_UUID = r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{4})"
_CLOCK = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:.[0-9]+)?(?:z|[+-][0-9]{2}:[0-9]{2})"

Test = Callable[[str], bool]


@dataclass(frozen=True, slots=True)
class Format(Opaque):
    type_name = "kubernetes.NamedFormat"
    name: str


def _pattern(pattern: str, longest: int | None = None) -> Test:
    return lambda text: len(text) <= (longest or len(text)) and re.fullmatch(pattern, text) is not None


def _prefix(test: Test) -> Test:
    """Return the test for a name's prefix. A generated suffix will follow, so a final dash is fine."""
    return lambda text: test(f"{text[:-2]}a" if len(text) > 1 and text.endswith("-") else text)


_label = _pattern(_LABEL, 63)
_rfc1035_label = _pattern(f"(?=[a-z]){_LABEL}", 63)
_subdomain = _pattern(rf"{_LABEL}(?:\.{_LABEL})*", 253)


def _qualified_name(text: str) -> bool:
    domain, slash, name = text.rpartition("/")
    return (not slash or _subdomain(domain)) and _pattern(_NAME, 63)(name)


def _date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


def _datetime(text: str) -> bool:
    day, *clock = text.lower().split("t")
    return bool(clock) and _date(day) and _pattern(_CLOCK)(clock[0])


_TESTS: dict[str, Test] = {
    "dns1123Label": _label,
    "dns1123Subdomain": _subdomain,
    "dns1035Label": _rfc1035_label,
    "dns1123LabelPrefix": _prefix(_label),
    "dns1123SubdomainPrefix": _prefix(_subdomain),
    "dns1035LabelPrefix": _prefix(_rfc1035_label),
    "qualifiedName": _qualified_name,
    "labelValue": _pattern(f"(?:{_NAME})?", 63),
    "uri": is_request_uri,
    "uuid": _pattern(_UUID),
    "byte": _pattern(_BASE64),
    "date": _date,
    "datetime": _datetime,
}


@function("format.named")
def named(name: str) -> OptionalValue:
    return OptionalValue(Format(name)) if name in _TESTS else NONE


@method("validate")
def validate(budget: Budget, expected: Format, text: str) -> OptionalValue:
    budget.spend(10 + len(text) // 4)
    return NONE if _TESTS[expected.name](text) else OptionalValue([f"does not match the {expected.name} format"])


def _constructor(name: str) -> None:
    @function(f"format.{name}")
    def construct() -> Format:
        return Format(name)


for _name in _TESTS:
    _constructor(_name)
