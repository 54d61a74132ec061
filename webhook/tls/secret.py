"""Certificates that replicas share through one Secret, and renew by themselves.

A renewal adds the new CA to the Secret and the webhook configurations. Each replica keeps its old
certificate until the API servers have had time to notice, and the old CA goes well after that.
"""

import asyncio
import logging
import math
import time
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from webhook.kube.client import Api, Object, ignoring
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError
from webhook.model.errors import InputError
from webhook.tls.issue import hosts_of, issue, normalized, pem
from webhook.tls.source import CertificateSource

log = logging.getLogger(__name__)

FORMAT_ANNOTATION = "gpuwarden.dev/format"
FORMAT = "1"
LIFETIME = timedelta(days=365)
RACE_ATTEMPTS = 10


@dataclass(frozen=True, slots=True)
class _Stored:
    leaf: x509.Certificate
    key: bytes = field(repr=False)
    trusted: tuple[x509.Certificate, ...]

    @classmethod
    def parse(cls, secret: Object) -> Self | None:
        """Return the Secret's contents, or None unless the key, the certificate and one of the CAs belong together."""
        try:
            certificate, key, bundle = (b64decode(secret["data"][name]) for name in ("tls.crt", "tls.key", "ca.crt"))
            trusted = tuple(x509.load_pem_x509_certificates(bundle))
            stored = cls(x509.load_pem_x509_certificate(certificate), key, trusted)
            matches = load_pem_private_key(key, None).public_key() == stored.leaf.public_key()
        except (KeyError, ValueError, TypeError, UnsupportedAlgorithm):
            return None
        return stored if matches and stored.issuers(stored.leaf) else None

    def issuers(self, leaf: x509.Certificate) -> tuple[x509.Certificate, ...]:
        return tuple(ca for ca in self.trusted if _is_signed_by(leaf, ca))

    def data(self) -> dict[str, str]:
        files = {"tls.crt": pem(self.leaf), "tls.key": self.key, "ca.crt": pem(*self.trusted)}
        return {name: b64encode(content).decode() for name, content in files.items()}


class SecretSource(CertificateSource):
    """Serves the certificate in a Secret, and renews it.

    Await `start` before listening. `configurations` are the kinds and names of the webhook configurations that must
    trust it.
    """

    def __init__(
        self,
        api: Api,
        namespace: str,
        name: str,
        hosts: Iterable[str],
        configurations: Sequence[tuple[str, str]],
        *,
        lifetime: timedelta = LIFETIME,
        client_ca: str | Path | None = None,
    ) -> None:
        super().__init__(client_ca)
        self._api, self._namespace, self._name = api, namespace, name
        self._hosts, self._configurations, self._lifetime = normalized(hosts), configurations, lifetime
        self._interval = min(2, lifetime.total_seconds() / 60)
        self._settle = min(30, lifetime.total_seconds() / 12)
        self._overlap = min(600, lifetime.total_seconds() / 6)
        self._serving: x509.Certificate | None = None
        self._serving_since = math.inf
        self._published: x509.Certificate | None = None
        self._published_since = math.inf

    async def start(self) -> Self:
        """Get a certificate that the API server trusts. Raises ApiError or InputError."""
        for _ in range(RACE_ATTEMPTS):
            if await self._reconcile():
                return self
        raise InputError(f"Secret {self._namespace}/{self._name} or the webhook configurations keep changing")

    async def run(self) -> None:
        errors = ErrorLog(log)
        while True:
            await asyncio.sleep(self._interval)
            try:
                await self._reconcile()
                errors.clear()
            except (ApiError, InputError, OSError, ValueError) as error:
                errors.report(f"cannot keep the certificate current: {error}")

    async def _reconcile(self) -> bool:
        """Bring the Secret, the CA bundles and the served certificate up to date.

        Return False if another writer came first.
        """
        # Read before the Secret and patched conditionally, so that a slow replica cannot publish an older bundle.
        responses = [await self._api.get(kind, name) for kind, name in self._configurations]
        configurations = [configuration for configuration in responses if configuration]
        try:
            stored = await self._settle_secret(configurations)
            for configuration in configurations:
                await self._publish(configuration, stored.data()["ca.crt"])
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        if stored.leaf != self._published:
            self._published, self._published_since = stored.leaf, time.monotonic()
        if stored.leaf != self._serving and not self._should_wait(stored):
            await asyncio.to_thread(self._serve, pem(stored.leaf), stored.key)
            self._serving, self._serving_since = stored.leaf, time.monotonic()
            log.info("serving the certificate in Secret %s, valid until %s", self._name, self.expires)
        return True

    def _should_wait(self, stored: _Stored) -> bool:
        """Return whether the old certificate is, for now, the safer one to serve."""
        if not self._serving or self.expires <= datetime.now(UTC) or not stored.issuers(self._serving):
            return False
        return time.monotonic() < self._published_since + self._settle

    async def _settle_secret(self, configurations: list[Object]) -> _Stored:
        """Create or update the Secret if it needs that, and return what it then holds."""
        existing = await self._api.get("Secret", self._name, self._namespace)
        metadata: Object = existing["metadata"] if existing else {"namespace": self._namespace, "name": self._name}
        annotations = metadata.get("annotations", {})
        stored = _Stored.parse(existing) if existing else None
        if (written_as := annotations.get(FORMAT_ANNOTATION, FORMAT)) != FORMAT:
            if stored:
                return stored  # A newer version of gpuwarden looks after it.
            raise InputError(f"Secret {self._namespace}/{self._name} has unknown format {written_as!r}; delete it")
        wanted = self._wanted(stored, configurations)
        if wanted != stored:
            metadata = metadata | {"annotations": annotations | {FORMAT_ANNOTATION: FORMAT}}
            blank = {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls"}
            secret = (existing or blank) | {"metadata": metadata, "data": wanted.data()}
            await (self._api.replace(secret) if existing else self._api.create(secret))
        return wanted

    def _wanted(self, stored: _Stored | None, configurations: list[Object]) -> _Stored:
        """Return what the Secret should hold: a renewed certificate, the same one without old CAs, or what it has."""
        if not stored:
            # Other replicas may still serve what the lost Secret held.
            return self._renewed(self._hosts, _trusted_by(configurations))
        if stored.leaf.not_valid_after_utc - datetime.now(UTC) < self._lifetime / 3:
            return self._renewed(self._hosts, stored.trusted)
        if not self._hosts <= (covered := hosts_of(stored.leaf)):
            # With the old names kept, the two halves of a rolling update do not take turns reissuing.
            return self._renewed(self._hosts | covered, stored.trusted)
        if len(stored.trusted) > 1 and stored.leaf == self._serving:
            settled = time.monotonic() > self._serving_since + self._overlap
            return replace(stored, trusted=stored.issuers(stored.leaf)) if settled else stored
        return stored

    def _renewed(self, hosts: set[str], trusted: Iterable[x509.Certificate]) -> _Stored:
        issued = issue(hosts, self._lifetime)
        unexpired = (ca for ca in trusted if ca.not_valid_after_utc > datetime.now(UTC))
        leaf, ca = map(x509.load_pem_x509_certificate, (issued.certificate, issued.ca))
        return _Stored(leaf, issued.key, (ca, *unexpired))

    async def _publish(self, configuration: Object, bundle: str) -> None:
        changes = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
            for index, webhook in enumerate(configuration.get("webhooks", ()))
            if webhook["clientConfig"].get("caBundle") != bundle
        ]
        if not changes:
            return
        version = configuration["metadata"]["resourceVersion"]
        changes.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
        with ignoring(404):
            await self._api.patch(configuration["kind"], configuration["metadata"]["name"], None, changes, type="json")


def _trusted_by(configurations: list[Object]) -> list[x509.Certificate]:
    trusted: list[x509.Certificate] = []
    for configuration in configurations:
        for webhook in configuration.get("webhooks", ()):
            with suppress(ValueError):
                trusted += x509.load_pem_x509_certificates(b64decode(webhook["clientConfig"].get("caBundle", "")))
    return list(dict.fromkeys(trusted))


def _is_signed_by(leaf: x509.Certificate, ca: x509.Certificate) -> bool:
    try:
        leaf.verify_directly_issued_by(ca)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True
