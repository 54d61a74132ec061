"""Where the API server is and how to log in to it. Everything here may block, so it runs in a thread."""

import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from webhook.kube.proxy import proxy_from_environment
from webhook.model.errors import InputError

_AUTH_PROVIDERS = ("oidc", "gcp")


class Credentials:
    """Credentials from the given kubeconfig, else KUBECONFIG or ~/.kube/config, else the pod's ServiceAccount."""

    def __init__(self, kubeconfig: str | None) -> None:
        source = _kubeconfig_paths(kubeconfig)
        if not source and "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise InputError("no cluster credentials: pass --kubeconfig, set KUBECONFIG, or run inside a pod")
        if source and not any(os.path.exists(os.path.expanduser(path)) for path in source.split(os.pathsep)):
            raise InputError(f"{source}: no such kubeconfig")

        from kubernetes import client, config  # Slow and large, and offline commands never need it.

        self.kubeconfig = kubeconfig
        self._settings = settings = client.Configuration(proxy="")  # Only a kubeconfig's proxy-url may set it.
        try:
            if source:
                self._impersonation = _impersonation(_load_kubeconfig(source, settings))
            else:
                config.load_incluster_config(settings)
                self._impersonation = []
            self.server: str = settings.host
            self.server_name: str | None = settings.tls_server_name or None
            self.tls = _tls_context(settings)
            self.proxy, self.socks_proxy = self._proxies()
        except Exception as error:  # The loader lets anything through, from KeyError to YAMLError.
            raise InputError(f"{source or 'in-cluster credentials'}: cannot be used: {error}") from None
        self.refresh()

    def refresh(self) -> None:
        """Reread a rotated token, or rerun an exec plugin whose token is about to expire."""
        token = self._settings.get_api_key_with_prefix("BearerToken", alias="authorization")
        authorization = [("Authorization", token.strip())] if token else []
        self.headers: list[tuple[str, str]] = authorization + self._impersonation

    def _proxies(self) -> tuple[str | None, str | None]:
        """Return the HTTP proxy and the SOCKS5 proxy, of which at most one is set."""
        if not self.server.startswith(("https://", "http://")):
            raise ValueError(f'server "{self.server}" must start with https:// or http://')
        proxy = self._settings.proxy or proxy_from_environment(self.server, os.environ)
        if not proxy:
            return None, None
        url = urlsplit(proxy)
        if not url.hostname or url.port == 0:
            raise ValueError("the proxy's URL is not like http://host:3128")
        if url.scheme in ("http", "https"):
            return proxy, None
        if url.scheme not in ("socks5", "socks5h"):
            raise ValueError(f'the proxy scheme "{url.scheme}" is not supported; use http, https or socks5')
        if self.server_name:
            raise ValueError("tls-server-name is not supported together with a socks5 proxy")
        return None, f"socks5://{url.netloc}{'' if url.port else ':1080'}"


def context_namespace(kubeconfig: str | None) -> str | None:
    """Return the namespace of the kubeconfig's current context, or None if it names none."""
    from kubernetes.config.kube_config import KubeConfigMerger

    if not (paths := _kubeconfig_paths(kubeconfig)):
        return None
    try:
        merged = KubeConfigMerger(paths)
        context = merged.config["contexts"].get_with_name(_current_context(merged))
        return str(context["context"].safe_get("namespace") or "") or None
    except Exception:  # `Credentials` reports what is wrong with the file.
        return None


def _kubeconfig_paths(given: str | None) -> str | None:
    default = Path("~/.kube/config").expanduser()
    return given or os.environ.get("KUBECONFIG") or (str(default) if os.path.exists(default) else None)


def _current_context(merged: Any) -> str | None:
    """For kubectl the first file that names a context wins. Left alone, the loader would take the last."""
    return next(filter(None, (file.get("current-context") for file in merged.config_files.values())), None)


def _load_kubeconfig(paths: str, settings: Any) -> dict[str, Any]:
    """Fill in the settings, and return the current context's user."""
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    merged = KubeConfigMerger(paths)
    if not (context := _current_context(merged)):
        raise ValueError("current-context is not set")
    loader = KubeConfigLoader(merged.config, active_context=context, config_base_path=None)
    entry = merged.config["users"].get_with_name(loader.current_context["context"].get("user"), safe=True)
    user: dict[str, Any] = (entry and entry.safe_get("user")) or {}

    # The loader passes over what it cannot use, and the API server would then refuse an anonymous user.
    provider = (user.get("auth-provider") or {}).get("name")
    if provider and provider not in _AUTH_PROVIDERS:
        raise ValueError(f'auth-provider "{provider}" is not supported; use its exec plugin')
    loader.load_and_set(settings)
    if not settings.api_key and not settings.cert_file:
        if provider:
            raise ValueError(f'auth-provider "{provider}" gave no token')
        if user.get("exec"):
            raise ValueError(f'the exec plugin "{user["exec"].get("command")}" gave no credentials')
    return user


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-Uid", user["as-uid"])] if user.get("as-uid") else []
    headers += [("Impersonate-Group", group) for group in _strings(user.get("as-groups"), "as-groups")]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in _strings(values, "as-user-extra")]
    if user.get("as"):
        headers.append(("Impersonate-User", user["as"]))
    elif headers:
        raise ValueError("as-uid, as-groups and as-user-extra need `as`")
    if not all(isinstance(value, str) and value.isprintable() for _, value in headers):
        raise ValueError("`as`, as-uid, as-groups and as-user-extra take printable text; quote a number")
    return headers


def _strings(values: Any, field: str) -> list[str]:
    if not isinstance(values, list | None):
        raise ValueError(f"{field}: expected a list")
    return values or []


def _tls_context(settings: Any) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    # Go, and so kubectl, trusts a CA that is no root, or that lacks the extensions which Python 3.13 demands.
    tls.verify_flags = (tls.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    if not settings.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
