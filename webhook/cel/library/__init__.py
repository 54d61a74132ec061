"""Every function and operator of the dialect."""

from webhook.cel.library import (
    conversions,
    formats,
    kubernetes,
    lists,
    network,
    operators,
    printf,
    regex,
    strings,
    time,
)
from webhook.cel.overloads import Library

OVERLOADS = Library(
    conversions.library,
    formats.library,
    kubernetes.library,
    lists.library,
    network.library,
    operators.library,
    printf.library,
    regex.library,
    strings.library,
    time.library,
).overloads
