"""A certificate authority for one recording. Its keys exist only in this process's memory."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_ONLY_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        # Clients look a root up by its name, and one recording may run inside another.
        self._name = _name(f"agentloop recording {os.urandom(4).hex()}")
        self._contexts: dict[str, ssl.SSLContext] = {}
        root = self._certificate_builder(self._name, self._key)
        root = root.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        root = root.add_extension(_ONLY_SIGNS_CERTIFICATES, critical=True)
        self.pem = root.sign(self._key, SHA256()).public_bytes(Encoding.PEM)
        """The root certificate, for clients to trust."""

    def context_for(self, host: str) -> ssl.SSLContext:
        """Return a TLS server context with a certificate for this host."""
        if host not in self._contexts:
            key = ec.generate_private_key(ec.SECP256R1())
            key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            with (
                _as_file(self._issue_certificate(host, key)) as certificate,
                _as_file(key_pem) as key_file,
            ):
                context.load_cert_chain(certificate, key_file)
            self._contexts[host] = context
        return self._contexts[host]

    def _issue_certificate(self, host: str, key: ec.EllipticCurvePrivateKey) -> bytes:
        try:
            name: x509.GeneralName = x509.IPAddress(ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        leaf = self._certificate_builder(_name("agentloop"), key)
        for extension in (
            x509.SubjectAlternativeName([name]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            leaf = leaf.add_extension(extension, critical=False)
        return leaf.sign(self._key, SHA256()).public_bytes(Encoding.PEM)

    def _certificate_builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=365),
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """Yield the path of a pipe that holds the data, since `ssl` loads keys only from a path."""
    reader, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb") as file:
            file.write(data)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
