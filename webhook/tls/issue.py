"""Makes a CA and the one serving certificate that it will ever sign."""

import ipaddress
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from webhook.model.errors import InputError

CLOCK_SKEW = timedelta(hours=1)
_OTHER_USAGES = dict.fromkeys(("content_commitment", "key_encipherment", "data_encipherment"), False)
_OTHER_USAGES |= dict.fromkeys(("key_agreement", "encipher_only", "decipher_only"), False)


@dataclass(frozen=True, slots=True)
class Issued:
    """A CA, a certificate and its key, all in PEM. The CA's key is thrown away, so there is none to steal."""

    ca: bytes
    certificate: bytes
    key: bytes = field(repr=False)


def issue(hosts: Iterable[str], lifetime: timedelta) -> Issued:
    now = datetime.now(UTC)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name = _common_name(f"gpuwarden CA {secrets.token_hex(4)}")

    def certificate(subject: x509.Name, public_key: ec.EllipticCurvePublicKey, is_ca: bool) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(digital_signature=True, key_cert_sign=is_ca, crl_sign=is_ca, **_OTHER_USAGES)
        return (
            x509.CertificateBuilder(ca_name, subject, public_key, x509.random_serial_number())
            .not_valid_before(now - CLOCK_SKEW)
            .not_valid_after(now + lifetime)
            .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        )

    ca = certificate(ca_name, ca_key.public_key(), is_ca=True)
    leaf = (
        certificate(_common_name("gpuwarden"), key.public_key(), is_ca=False)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, sorted(normalized(hosts)))), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Issued(pem(ca.sign(ca_key, hashes.SHA256())), pem(leaf.sign(ca_key, hashes.SHA256())), private)


def pem(*certificates: x509.Certificate) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def normalized(hosts: Iterable[str]) -> set[str]:
    """Return the hosts spelled as `hosts_of` would spell them."""
    return {str(_general_name(host).value) for host in hosts if host}


def hosts_of(certificate: x509.Certificate) -> set[str]:
    values = (extension.value for extension in certificate.extensions)
    names = (name for value in values if isinstance(value, x509.SubjectAlternativeName) for name in value)
    return {str(name.value) for name in names if isinstance(name, x509.DNSName | x509.IPAddress)}


def _general_name(host: str) -> x509.DNSName | x509.IPAddress:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        try:
            return x509.DNSName(host.lower().encode("idna").decode())
        except UnicodeError:
            raise InputError(f"{host!r} is neither a DNS name nor an IP address") from None


def _common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
