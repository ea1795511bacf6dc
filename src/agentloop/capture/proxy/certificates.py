"""Issues the certificates that the proxy shows to a program, and decides which roots to trust."""

import configparser
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from agentloop.errors import AgentloopError

_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    # Setting one of these unasked would override the roots in its program's own settings.
    *("CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "DENO_CERT"),
)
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
    """A certificate authority for one recording. Its keys exist only in memory."""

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
            # Session tickets come just after the handshake. A client that reads and writes on
            # two threads, as the sync `websockets` does, can then lose its first request.
            context.num_tickets = 0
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


def trust_variables(
    root: bytes, environment: Mapping[str, str], dotenv: Mapping[str, list[str]], folder: Path
) -> dict[str, str]:
    """Write CA bundles with the existing roots plus `root`. Return the variables that name them."""
    given = {name: value for name, value in environment.items() if value}
    # Without a variable, some clients trust the system's roots and some certifi's.
    usual = [ssl.get_default_verify_paths().openssl_cafile, certifi.where()]
    defaults = {
        "SSL_CERT_FILE": [*usual, *_value_as_list(given, "SSL_CERT_DIR")],
        "REQUESTS_CA_BUNDLE": _value_as_list(given, "CURL_CA_BUNDLE")
        or [*usual, *_pip_roots(given)],
        "NODE_EXTRA_CA_CERTS": [],
    }
    sources = {name: [*paths, *dotenv.get(name, ())] for name, paths in defaults.items()}
    sources |= {name: [given[name]] for name in _CA_VARIABLES if name in given}
    variables = {}
    for name, paths in sources.items():
        bundle = folder / f"{name.lower()}.pem"
        try:
            bundle.write_bytes(b"\n".join([*map(_roots_at, paths), root]))
        except OSError as error:
            raise AgentloopError(
                f"cannot write the certificates for the program in {folder.parent}: "
                f"{error.strerror}. Set TMPDIR to another folder, or add --no-intercept."
            ) from None
        variables[name] = str(bundle)
    return variables


def verifying_context(
    environment: Mapping[str, str], dotenv: Mapping[str, list[str]]
) -> ssl.SSLContext:
    """Return a TLS context that trusts the roots that any of the program's clients would."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Node and curl accept older company roots
    paths = {environment.get(name) for name in _CA_VARIABLES}
    paths.update(path for name in _CA_VARIABLES for path in dotenv.get(name, ()))
    paths.add(environment.get("SSL_CERT_FILE") or certifi.where())
    for path in map(Path, filter(None, paths)):
        with suppress(OSError):  # then no client can be using it either
            context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
    return context


def _value_as_list(environment: Mapping[str, str], name: str) -> list[str]:
    return [environment[name]] if name in environment else []


def _pip_roots(environment: Mapping[str, str]) -> list[str]:
    """Return the CA bundles in pip's settings, which pip ignores once REQUESTS_CA_BUNDLE is set."""
    home = Path(environment.get("HOME", "/"))
    config = Path(environment.get("XDG_CONFIG_HOME", home / ".config"))
    folders = [Path("/etc"), Path("/etc/xdg/pip"), home / ".pip", config / "pip"]
    folders += map(Path, _value_as_list(environment, "VIRTUAL_ENV"))
    files = [folder / "pip.conf" for folder in folders]
    settings = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        settings.read([*files, *_value_as_list(environment, "PIP_CONFIG_FILE")])
    named = (section["cert"] for section in settings.values() if "cert" in section)
    return [*named, *_value_as_list(environment, "PIP_CERT")]


def _roots_at(location: str) -> bytes:
    """Read the certificates in a file, or in a folder's hash-named files as OpenSSL does."""
    path = Path(os.path.expanduser(location))  # noqa: PTH111 - it never raises
    files = sorted(path.glob("????????.[0-9]")) if path.is_dir() else [path]
    roots = []
    for file in files:
        with suppress(OSError):
            roots.append(file.read_bytes())
    return b"\n".join(roots)
