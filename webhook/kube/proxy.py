"""Chooses a proxy from the environment as kubectl does. Python's own rules differ, and know no CIDR ranges."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def proxy_from_environment(server: str, environment: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    url = urlsplit(server)
    proxy = variable(f"{url.scheme}_proxy")
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exclusions = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not proxy or host == "localhost" or any(_excludes(entry.strip(), host, port) for entry in exclusions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _excludes(entry: str, host: str, port: int) -> bool:
    """Return whether an entry of NO_PROXY covers the host.

    An entry is `*`, an address, a CIDR range or a domain. An address or domain may have a port.
    """
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}")
    try:
        address = ip_address(host)
    except ValueError:
        # "example.com" covers itself and its subdomains, ".example.com" and "*.example.com" only the subdomains.
        return bool(name) and (host == name or host.endswith("." + name.removeprefix("*.").removeprefix(".")))
    return name in (str(address), f"[{address}]")
