"""A TLS context whose certificate can change while it serves."""

import ssl
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Any

from cryptography import x509

from webhook.model.errors import InputError


class CertificateSource(ABC):
    """The TLS context of the server.

    Listen with `context`, and keep `run` going. With `client_ca`, clients may present a certificate that this CA
    signed.
    """

    expires: datetime

    def __init__(self, client_ca: str | Path | None) -> None:
        self._client_ca = client_ca
        self.context = self._current = self._new_context()
        # Each handshake is handed to the newest context. Loading into a live one is not atomic,
        # and would leave the old certificate in use if the new one has another type of key.
        self.context.sni_callback = self._hand_over

    @abstractmethod
    async def run(self) -> None:
        """Keep the certificate current, until cancelled."""

    def _serve(self, certificate: bytes, key: bytes) -> None:
        """Switch new connections to this pair. Raises ValueError, and changes nothing, if it is unusable."""
        expires = x509.load_pem_x509_certificate(certificate).not_valid_after_utc
        context = self._new_context()
        with tempfile.TemporaryDirectory() as folder:
            pair = Path(folder, "pair.pem")
            pair.write_bytes(key + b"\n" + certificate)
            try:
                context.load_cert_chain(pair, password="")
            except ssl.SSLError as error:
                raise ValueError(f"the key is incomplete, encrypted or of another certificate: {error}") from None
        self._current, self.expires = context, expires

    def _hand_over(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.num_tickets = 0  # The API server opens hundreds of connections for a large Job, and resumes none.
        if self._client_ca:
            # Optional, because probes and scrapers share the port and have no certificate.
            context.verify_mode = ssl.CERT_OPTIONAL
            try:
                context.load_verify_locations(self._client_ca)
            except OSError as error:
                raise InputError(f"{self._client_ca}: cannot be used as the client CA: {error.strerror}") from None
        return context


def peer_allowed(peer_certificate: dict[str, Any] | None, names: Collection[str] = ()) -> bool:
    """Return whether a transport's "peercert" was verified.

    If `names` are given, one of them must also be its common name or a DNS name.
    """
    if not peer_certificate:
        return False
    fields = [field for part in peer_certificate.get("subject", ()) for field in part]
    fields += peer_certificate.get("subjectAltName", ())
    return not names or any(label in ("commonName", "DNS") and value in names for label, value in fields)
