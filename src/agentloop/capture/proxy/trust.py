"""The roots that a program trusts: adding ours to them, and checking servers against them."""

import configparser
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import certifi

from agentloop.errors import AgentloopError

_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    # Setting one of these unasked would override the roots in its program's own settings.
    *("CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "DENO_CERT"),
)


def trust_variables(
    root: bytes, environment: Mapping[str, str], dotenv: Mapping[str, list[str]], folder: Path
) -> dict[str, str]:
    """Write a bundle for each variable, with the roots that its clients had and one more."""
    given = {name: value for name, value in environment.items() if value}
    # Without a variable, some clients trust the system's roots and some certifi's.
    usual = [ssl.get_default_verify_paths().openssl_cafile, certifi.where()]
    defaults = {
        "SSL_CERT_FILE": [*usual, *_set_in(given, "SSL_CERT_DIR")],
        "REQUESTS_CA_BUNDLE": _set_in(given, "CURL_CA_BUNDLE") or [*usual, *_pip_roots(given)],
        "NODE_EXTRA_CA_CERTS": [],
    }
    sources = {name: [*paths, *dotenv.get(name, ())] for name, paths in defaults.items()}
    sources |= {name: [given[name]] for name in _VARIABLES if name in given}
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
    """Accepts the servers that some client of the program would accept without us."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Node and curl accept older company roots
    paths = {environment.get(name) for name in _VARIABLES}
    paths.update(path for name in _VARIABLES for path in dotenv.get(name, ()))
    paths.add(environment.get("SSL_CERT_FILE") or certifi.where())
    for path in map(Path, filter(None, paths)):
        with suppress(OSError):  # then no client can be using it either
            context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
    return context


def _set_in(environment: Mapping[str, str], name: str) -> list[str]:
    return [environment[name]] if name in environment else []


def _pip_roots(environment: Mapping[str, str]) -> list[str]:
    """Those in pip's settings, which pip ignores once REQUESTS_CA_BUNDLE is set."""
    home = Path(environment.get("HOME", "/"))
    folders: list[str | Path] = [
        "/etc",
        "/etc/xdg/pip",
        home / ".pip",
        *_set_in(environment, "VIRTUAL_ENV"),
    ]
    folders.append(Path(environment.get("XDG_CONFIG_HOME", home / ".config"), "pip"))
    files = [Path(folder, "pip.conf") for folder in folders]
    settings = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        settings.read([*files, *_set_in(environment, "PIP_CONFIG_FILE")])
    named = (section["cert"] for section in settings.values() if "cert" in section)
    return [*named, *_set_in(environment, "PIP_CERT")]


def _roots_at(location: str) -> bytes:
    """The certificates in a file, or in the files of a folder that OpenSSL would look at."""
    path = Path(os.path.expanduser(location))  # noqa: PTH111 - it never raises
    files = sorted(path.glob("????????.[0-9]")) if path.is_dir() else [path]
    roots = []
    for file in files:
        with suppress(OSError):
            roots.append(file.read_bytes())
    return b"\n".join(roots)
