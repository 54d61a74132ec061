"""URLs, IP addresses and CIDR ranges."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import parse_qs, quote, unquote, unquote_to_bytes

from webhook.cel.errors import EvalError, excerpt, succeeds
from webhook.cel.overloads import Library
from webhook.cel.values import Map, Opaque
from webhook.model.budget import Budget

library = Library()
function, method = library.function, library.method

_URL = re.compile(r"(?:([A-Za-z][A-Za-z0-9+.-]*):)?([^?]*)(?:\?(.*))?")
_HOST = re.compile(r"(\[[^\[\]]*\]|[-\w.~!$&'()*+,;=:<>\"%\x80-\U0010ffff]*?)(?::([0-9]*))?", re.ASCII)
_USER = re.compile(r"[-\w.:~!$&'()*+,;=%@]*", re.ASCII)
_ESCAPED_PATH = re.compile(r"[-\w.~!$&'()*+,;=:@\[\]%/]*", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_PREFIX_LENGTH = re.compile(r"0|[1-9][0-9]{0,2}")


@dataclass(frozen=True, slots=True)
class Url(Opaque):
    type_name = "kubernetes.URL"
    scheme: str
    user: str
    host: str
    hostname: str
    port: str
    path: str
    query: str
    fragment: str


@dataclass(frozen=True, slots=True)
class Ip(Opaque):
    type_name = "net.IP"
    address: IPv4Address | IPv6Address


@dataclass(frozen=True, slots=True)
class Cidr(Opaque):
    type_name = "net.CIDR"
    address: IPv4Address | IPv6Address
    length: int

    def prefix_of(self, address: IPv4Address | IPv6Address) -> int:
        host_bits = address.max_prefixlen - self.length
        return int(address) >> host_bits << host_bits

    def covers(self, address: IPv4Address | IPv6Address) -> bool:
        return address.version == self.address.version and self.prefix_of(address) == self.prefix_of(self.address)


def _split_url(text: str, fragment: str = "") -> Url:
    """Parse an absolute URL or an absolute path as Go's net/url does."""
    invalid = EvalError(f'"{excerpt(text)}" is not an absolute URL or path')
    if _CONTROL.search(text) or not (match := _URL.fullmatch(text)):
        raise invalid
    scheme, path, query = match.groups("")
    authority = ""
    if path.startswith("//") and (scheme or not path.startswith("///")):
        authority, slash, rest = path[2:].partition("/")
        path = slash + rest
    elif not path.startswith("/") and text != "*":
        if not scheme:
            raise invalid
        return Url(scheme.lower(), "", "", "", "", "", query, path + fragment)
    user, _, host = authority.rpartition("@")
    parts = _HOST.fullmatch(host)
    if not parts or not _USER.fullmatch(user) or _BAD_ESCAPE.search(f"{authority}/{path}/{fragment}"):
        raise invalid
    if ":" in parts[1] and parts[2] is None and not host.startswith("["):
        raise invalid
    hostname = unquote(parts[1].removeprefix("[").removesuffix("]"))
    return Url(scheme.lower(), user, unquote(host), hostname, parts[2] or "", path, query, fragment)


def is_request_uri(text: str) -> bool:
    # With no scheme, a request's target has no host either.
    return succeeds(_split_url, f"/.{text}" if text.startswith("//") else text)


@function("isURL")
def is_url(budget: Budget, text: str) -> bool:
    budget.spend(10 + len(text) // 4)
    return is_request_uri(text)


@function("url")
def url(budget: Budget, text: str) -> Url:
    if not is_url(budget, text):
        raise EvalError(f'"{excerpt(text)}" is not an absolute URL or path')
    before, _, fragment = text.partition("#")
    return _split_url(before, fragment)


def _getter(name: str, read: Callable[[Url], str]) -> None:
    @method(name)
    def get(location: Url) -> str:
        return read(location)


_getter("getScheme", lambda location: location.scheme)
_getter("getHost", lambda location: location.host)
_getter("getHostname", lambda location: location.hostname)
_getter("getPort", lambda location: location.port)


@method("getEscapedPath")
def escaped_path(budget: Budget, location: Url) -> str:
    path = location.path
    budget.spend(2 + len(path) // 4)
    return path if _ESCAPED_PATH.fullmatch(path) else quote(unquote_to_bytes(path), safe="$&+,/:;=@")


@method("getQuery")
def query_of(budget: Budget, location: Url) -> Map:
    budget.spend(5 + len(location.query))
    valid = [pair for pair in location.query.split("&") if ";" not in pair and not _BAD_ESCAPE.search(pair)]
    return parse_qs("&".join(valid), keep_blank_values=True)


@function("ip")
def ip(budget: Budget, text: str) -> Ip:
    budget.spend(10)
    try:
        address = ip_address(text[:100])
    except ValueError:
        raise EvalError(f'"{excerpt(text)}" is not an IP address') from None
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise EvalError(f'"{excerpt(text)}": zones and IPv4-mapped IPv6 addresses are not allowed')
    return Ip(address)


@function("isIP")
def is_ip(budget: Budget, text: str) -> bool:
    return succeeds(ip, budget, text)


@function("ip.isCanonical")
def is_canonical(budget: Budget, text: str) -> bool:
    return str(ip(budget, text).address) == text


@function("string")
def ip_to_string(budget: Budget, value: Ip | Cidr) -> str:
    budget.spend(8)
    return f"{value.address}/{value.length}" if isinstance(value, Cidr) else str(value.address)


@method("family")
def family(value: Ip) -> int:
    return value.address.version


@method("isUnspecified")
def is_unspecified(value: Ip) -> bool:
    return value.address.is_unspecified


@method("isLoopback")
def is_loopback(value: Ip) -> bool:
    return value.address.is_loopback


@method("isLinkLocalUnicast")
def is_link_local_unicast(value: Ip) -> bool:
    return value.address.is_link_local


@method("isLinkLocalMulticast")
def is_link_local_multicast(value: Ip) -> bool:
    packed = value.address.packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 0xFF and packed[1] & 0x0F == 2


@method("isGlobalUnicast")
def is_global_unicast(value: Ip) -> bool:
    address = value.address
    special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    return not special and address.packed != b"\xff" * 4


@function("cidr")
def cidr(budget: Budget, text: str) -> Cidr:
    before, slash, length = text.rpartition("/")
    if slash and _PREFIX_LENGTH.fullmatch(length):
        address = ip(budget, before).address
        if int(length) <= address.max_prefixlen:
            return Cidr(address, int(length))
    raise EvalError(f'"{excerpt(text)}" is not a CIDR range such as 10.0.0.0/8')


@function("isCIDR")
def is_cidr(budget: Budget, text: str) -> bool:
    return succeeds(cidr, budget, text)


@method("containsIP")
def contains_ip(budget: Budget, network: Cidr, address: Ip | str) -> bool:
    return network.covers((ip(budget, address) if isinstance(address, str) else address).address)


@method("containsCIDR")
def contains_cidr(budget: Budget, network: Cidr, subnet: Cidr | str) -> bool:
    inner = cidr(budget, subnet) if isinstance(subnet, str) else subnet
    return network.length <= inner.length and network.covers(inner.address)


@method("ip")
def address_of(network: Cidr) -> Ip:
    return Ip(network.address)


@method("masked")
def masked(network: Cidr) -> Cidr:
    return Cidr(type(network.address)(network.prefix_of(network.address)), network.length)


@method("prefixLength")
def prefix_length(network: Cidr) -> int:
    return network.length
