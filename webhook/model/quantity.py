"""Kubernetes quantities as exact numbers, within bounds that keep every sum and ratio of them finite."""

import re
from fractions import Fraction
from functools import lru_cache

Amount = int | Fraction

LARGEST_AMOUNT = 2**63 - 1
"""Anything larger counts as this, as it does for Kubernetes."""

_SYNTAX = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*+)\.?([0-9]*+)(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?)([0-9]++))?")
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ei": 60, "Pi": 50, "Ti": 40, "Gi": 30, "Mi": 20, "Ki": 10}
_WHOLE_DIGITS = len(str(LARGEST_AMOUNT))
_DECIMALS = 30
_LONGEST_QUOTE = 100
LONGEST_CACHED = 32


def parse_quantity(value: str | int | float) -> Amount:
    """Read `2`, `"500m"`, `"1e3"` or `"80Gi"`, of any length, in linear time. Raises ValueError on anything else."""
    text = str(value)
    return _parse_short(text) if len(text) <= LONGEST_CACHED else _parse(text)


def _parse(text: str) -> Amount:
    if not (match := _SYNTAX.fullmatch(text := text.strip())):
        raise ValueError(f'"{text[:_LONGEST_QUOTE]}" is not a quantity such as 2, 500m or 80Gi')
    sign, whole, fraction, suffix, exponent_sign, exponent = match.groups("")
    if not (digits := (whole + fraction).lstrip("0")):
        return 0
    scale = _DECIMAL.get(suffix, 0) + _as_int32(exponent_sign, exponent) - len(fraction)
    amount = min(_rounded_up(digits, scale) * 2 ** _BINARY.get(suffix, 0), Fraction(LARGEST_AMOUNT))
    amount = -amount if sign == "-" else amount
    return amount.numerator if amount.denominator == 1 else amount


_parse_short = lru_cache(maxsize=4096)(_parse)


def _as_int32(sign: str, digits: str) -> int:
    """Return the low 32 bits of an exponent. Kubernetes keeps only those, so to it `1e-4294967293` is 1000."""
    exponent = int(sign + (digits.lstrip("0")[: _WHOLE_DIGITS + 1] or "0"))
    if not -LARGEST_AMOUNT - 1 <= exponent <= LARGEST_AMOUNT:
        raise ValueError("the exponent of this quantity is out of range")
    return (exponent + 2**31) % 2**32 - 2**31


def _rounded_up(digits: str, scale: int) -> Fraction:
    """Return `digits` times ten to the `scale`, without ever building a long number."""
    if len(digits) + scale > _WHOLE_DIGITS:
        return Fraction(LARGEST_AMOUNT)
    significant = max(len(digits) + scale + _DECIMALS, 0)
    units = int(digits[:significant].ljust(significant, "0") or "0") + bool(digits[significant:].strip("0"))
    return Fraction(units, 10**_DECIMALS)


def format_amount(amount: Amount) -> str:
    """Format a count of devices or cards, such as `2` or `0.143`."""
    return str(int(amount)) if amount == int(amount) else f"{float(amount):.3f}".rstrip("0").rstrip(".")


def format_quantity(amount: Amount) -> str:
    """Format an amount that may be bytes, such as `80Gi`."""
    for suffix, bits in _BINARY.items():
        if bits > 10 and amount and amount % 2**bits == 0:
            return f"{amount // 2**bits}{suffix}"
    return format_amount(amount)
