"""The roots that a program trusts: adding ours to them, and checking servers against them."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import certifi

from agentloop.errors import AgentloopError

_EXTENDED_IF_SET = (
    *("CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "DENO_CERT"),
)
"""Setting one of these unasked would override the roots in its program's own configuration."""
_ALWAYS_SET = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def trust_variables(root: bytes, environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Write a bundle for each variable, with the roots that its clients had and one more."""
    given = {name: value for name, value in environment.items() if value}
    sources = {name: [given[name]] for name in (*_ALWAYS_SET, *_EXTENDED_IF_SET) if name in given}
    sources.setdefault("NODE_EXTRA_CA_CERTS", [])
    sources.setdefault("REQUESTS_CA_BUNDLE", [given.get("CURL_CA_BUNDLE", certifi.where())])
    # httpx reads the folder only while the file is not set, and otherwise uses certifi.
    system = ssl.get_default_verify_paths().openssl_cafile
    sources.setdefault("SSL_CERT_FILE", [system, given.get("SSL_CERT_DIR", certifi.where())])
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


def verifying_context(environment: Mapping[str, str]) -> ssl.SSLContext:
    """Accepts the servers that some client of the program would accept without us."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Node and curl accept older company roots
    paths = {environment.get(name) for name in (*_ALWAYS_SET, *_EXTENDED_IF_SET)}
    paths.add(environment.get("SSL_CERT_FILE") or certifi.where())
    for path in map(Path, filter(None, paths)):
        with suppress(OSError):  # then no client can be using it either
            context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
    return context


def _roots_at(location: str) -> bytes:
    """The certificates in a file, or in the files of a folder that OpenSSL would look at."""
    path = Path(location)
    files = sorted(path.glob("????????.[0-9]")) if path.is_dir() else [path]
    roots = []
    for file in files:
        with suppress(OSError):
            roots.append(file.read_bytes())
    return b"\n".join(roots)
