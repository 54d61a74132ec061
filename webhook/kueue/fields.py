"""Reads an object of Kueue's and remembers which fields were used, so that all the others can be reported."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from webhook.model.decoding import Json
from webhook.model.errors import FieldPath, InputError, did_you_mean, dotted
from webhook.model.quantity import Amount, parse_quantity
from webhook.model.text import printable, shortened
from webhook.policy.fair_share import LABEL_VALUE, QUALIFIED_NAME
from webhook.policy.fields import SUBDOMAIN

T = TypeVar("T")
Locate = Callable[[FieldPath], str]
"""Returns the file and line of a field, or nothing for an object from a cluster."""


class TextForm(NamedTuple):
    pattern: re.Pattern[str]
    description: str


ANY_TEXT = TextForm(re.compile(r".*", re.DOTALL), "text")
OBJECT_NAME = TextForm(re.compile(rf"(?=.{{1,253}}\Z){SUBDOMAIN}"), "a name of lowercase letters, digits, - and .")
QUALIFIED = TextForm(QUALIFIED_NAME, "a name such as cpu or example.com/name")
LABEL = TextForm(re.compile(f"({LABEL_VALUE.pattern})?", re.ASCII), "a label's value")


@dataclass(eq=False)
class KueueObject:
    body: Json
    locate: Locate
    title: str = ""
    """Such as `LocalQueue team-a/main`."""
    opened: set[FieldPath] = field(default_factory=set)
    """Objects and lists whose members must each be accounted for."""
    used: set[FieldPath] = field(default_factory=set)
    """Fields that are accounted for, with all that is in them."""
    reports: list[tuple[FieldPath, str]] = field(default_factory=list)

    def message(self, path: FieldPath, text: str) -> str:
        return printable(": ".join(filter(None, (self.locate(path), self.title, dotted(path), text))))

    def losses(self) -> list[str]:
        """Return a message for each field that was reported, and for each that nothing has used."""
        reports = dict.fromkeys((*self.reports, *self._unused((), self.body)))
        return [self.message(path, text) for path, text in reports]

    def _unused(self, path: FieldPath, members: Json | list[Any]) -> Iterator[tuple[FieldPath, str]]:
        for key, value in members.items() if isinstance(members, dict) else enumerate(members):
            if value is None or (member := (*path, key)) in self.used or path in self.used:
                continue
            if member in self.opened:
                yield from self._unused(member, value)
            else:
                known = (str(other[-1]) for other in self.used | self.opened if other and other[:-1] == path)
                yield (
                    member,
                    f"is not known in this version of the kind, and is left out{did_you_mean(str(key), known)}",
                )


class FieldReader:
    """A mapping within a KueueObject. Reading a field marks it as used. A bad value raises InputError."""

    def __init__(self, source: KueueObject, path: FieldPath = (), values: Json | None = None) -> None:
        self.source, self.path = source, path
        self._values = (values or {}) if path else source.body

    def has(self, key: str) -> bool:
        return self._values.get(key) is not None

    def names(self) -> list[str]:
        return sorted(key for key in self._values if self.has(key))

    def error(self, key: str | FieldPath, problem: str) -> InputError:
        return InputError(self.source.message(self._path_of(key), problem))

    def report(self, key: str | FieldPath, text: str) -> None:
        """Say how a field loses its effect. That accounts for the field, but not for the members of an opened one."""
        self.source.reports.append((path := self._path_of(key), text))
        if path not in self.source.opened:
            self.source.used.add(path)

    def report_if_set(self, key: str, text: str) -> None:
        if self.skip(key):
            self.report(key, text)

    def skip(self, key: str) -> Any:
        """Account for a field without checking it, and return it."""
        self.source.used.add((*self.path, key))
        return self._values.get(key)

    def section(self, key: str) -> "FieldReader":
        """Return a nested mapping, which is empty if it is absent."""
        self.source.opened.add(path := (*self.path, key))
        if self.has(key) and not isinstance(self._values[key], dict):
            raise self.error(key, "must be an object")
        return FieldReader(self.source, path, self._values.get(key))

    def sections(self, key: str) -> list["FieldReader"]:
        """Return the mappings in a list."""
        self.source.opened.add(path := (*self.path, key))
        readers = []
        for position, item in enumerate(self._list(key)):
            if not isinstance(item, dict):
                raise self.error((key, position), "must be an object")
            self.source.opened.add((*path, position))
            readers.append(FieldReader(self.source, (*path, position), item))
        return readers

    def text(self, key: str, form: TextForm = ANY_TEXT) -> str:
        """Return the text, which is empty if it is absent."""
        return "" if (value := self.skip(key)) in (None, "") else self._checked((key,), value, form)

    def required_text(self, key: str, form: TextForm) -> str:
        if not (text := self.text(key, form)):
            raise self.missing(key)
        return text

    def texts(self, key: str, form: TextForm = ANY_TEXT) -> list[str]:
        self.skip(key)
        return [self._checked((key, position), item, form) for position, item in enumerate(self._list(key))]

    def labels(self, key: str) -> dict[str, str]:
        section = self.section(key)
        return {self._checked((key, name), name, QUALIFIED): section.text(name, LABEL) for name in section.names()}

    def choice(self, key: str, choices: Sequence[str]) -> str:
        """Return one of the choices. The first is the default."""
        if (text := self.text(key) or choices[0]) not in choices:
            raise self.error(key, f'"{shortened(text, 60)}" is not one of {", ".join(filter(None, choices))}')
        return text

    def flag(self, key: str, default: bool = False) -> bool:
        if (value := self.skip(key)) is not None and not isinstance(value, bool):
            raise self.error(key, "must be true or false")
        return default if value is None else value

    def amount(self, key: str) -> Amount | None:
        if (amount := self.parsed(key, parse_quantity)) is not None and amount < 0:
            raise self.error(key, "must not be negative")
        return amount

    def parsed(self, key: str, parse: Callable[[Any], T]) -> T | None:
        """Return what `parse` makes of a single value, or None if that is absent."""
        if isinstance(value := self.skip(key), bool | dict | list):
            raise self.error(key, "must be a number or text")
        try:
            return None if value is None else parse(value)
        except ValueError as error:
            raise self.error(key, str(error)) from None

    def missing(self, key: str) -> InputError:
        return self.error(key, "is required")

    def _path_of(self, key: str | FieldPath) -> FieldPath:
        return (*self.path, key) if isinstance(key, str) else (*self.path, *key)

    def _list(self, key: str) -> list[Any]:
        if self.has(key) and not isinstance(self._values[key], list):
            raise self.error(key, "must be a list")
        return self._values.get(key) or []

    def _checked(self, path: FieldPath, value: Any, form: TextForm) -> str:
        if not isinstance(value, str):
            raise self.error(path, "must be text" + ("" if isinstance(value, dict | list) else "; put it in quotes"))
        if not form.pattern.fullmatch(value):
            raise self.error(path, f'"{shortened(value, 60)}" is not {form.description}')
        return value
