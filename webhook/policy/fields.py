"""The value types that policies are written in."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, WithJsonSchema
from pydantic.alias_generators import to_camel

from webhook.cel import CelError, compile_condition, compile_selector
from webhook.model.quantity import Amount, parse_quantity

SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
LABEL_TEXT = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"^({SUBDOMAIN}/)?{LABEL_TEXT}$"
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?)(ms|[dhms])"
_SECONDS: dict[str, Amount] = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": Fraction(1, 1000)}
_LONGEST_DURATION = timedelta(days=3660)


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        alias_generator=to_camel,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @cached_property
    def cache_key(self) -> str:
        """Return a key that is the same for equal models."""
        return repr(self)


def _number(value: Any) -> Amount:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("must be a number")
    amount = parse_quantity(value)
    if amount < 0:
        raise ValueError("must not be negative")
    return amount


def _whole(value: Any) -> Amount:
    if not isinstance(amount := _number(value), int):
        raise ValueError("must be a whole number")
    return amount


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


def _quantity(text: str) -> str:
    _number(text)
    return text


def parse_duration(value: Any) -> timedelta:
    text = "0s" if value in (0, "0") else str(value)
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f'"{text}" is not a duration such as 90s, 15m, 1h30m or 2d')
    seconds = sum(Fraction(digits) * _SECONDS[unit] for digits, unit in re.findall(_DURATION_PART, text))
    if seconds > _LONGEST_DURATION.total_seconds():
        raise ValueError(f"must not exceed {_LONGEST_DURATION.days}d")
    return timedelta(seconds=float(seconds))


def parse_moment(value: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value).upper())
    except ValueError:
        raise ValueError(f'"{value}" is not a time such as 2027-01-31T03:00:00Z') from None
    if moment.tzinfo is None:
        raise ValueError(f'"{value}" has no time zone; write it like 2027-01-31T03:00:00Z')
    if not 1970 <= moment.year <= 9000:
        raise ValueError(f'"{value}" is out of range')
    return moment.astimezone(UTC)


def _not_zero(span: timedelta) -> timedelta:
    if not span:
        raise ValueError("must be longer than 0s")
    return span


def _compiled_by(compile_text: Any) -> AfterValidator:
    def check(text: str) -> str:
        try:
            compile_text(text)
        except CelError as error:
            raise ValueError(str(error)) from None
        return text

    return AfterValidator(check)


Number = Annotated[Amount, PlainValidator(_number), WithJsonSchema({"type": ["number", "string"]})]
Whole = Annotated[int, BeforeValidator(_whole), WithJsonSchema({"type": ["integer", "string"]})]
Positive = Annotated[Whole, Field(ge=1)]
Priority = Annotated[
    int,
    Field(ge=-(1 << 31), lt=1 << 31),
    BeforeValidator(_not_boolean),
    WithJsonSchema({"type": ["integer", "string"]}),
]
TimeSpan = Annotated[timedelta, PlainValidator(parse_duration), WithJsonSchema({"type": "string"})]
PositiveTimeSpan = Annotated[TimeSpan, AfterValidator(_not_zero)]
Moment = Annotated[datetime, PlainValidator(parse_moment), WithJsonSchema({"type": "string", "format": "date-time"})]
Name = Annotated[str, Field(min_length=1, max_length=317)]
DeviceSelector = Annotated[str, _compiled_by(compile_selector)]
ConditionText = Annotated[str, _compiled_by(compile_condition)]
QuantityString = Annotated[str, AfterValidator(_quantity), WithJsonSchema({"type": ["number", "string"]})]
