"""Builds CA bundles that add our root to the program's, and the context that verifies servers."""

import configparser
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import certifi

from agentloop.errors import AgentloopError

_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    # Setting one of these unasked would override the roots in its program's own settings.
    *("CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "DENO_CERT"),
)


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
    folders: list[str | Path] = [
        "/etc",
        "/etc/xdg/pip",
        home / ".pip",
        *_value_as_list(environment, "VIRTUAL_ENV"),
    ]
    folders.append(Path(environment.get("XDG_CONFIG_HOME", home / ".config"), "pip"))
    files = [Path(folder, "pip.conf") for folder in folders]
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
