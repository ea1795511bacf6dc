"""The page's templates, its one script and style sheet, and the policy that allows only those."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

import jinja2

from agentloop import __version__
from agentloop.present import wording
from agentloop.present.facts import facts_of
from agentloop.report import tables
from agentloop.report.problems import tool_names
from agentloop.trace.text import count

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals |= {"wording": wording, "tables": tables, "version": __version__}
TEMPLATES.globals |= {"count": count, "facts_of": facts_of, "tool_names": tool_names}

# The files are joined in this order, and share one scope.
_SCRIPTS = (
    "dom address theme unpack lazy-list text run cards map verdict run-view run-search run-list "
    "keys main"
).split()
_STYLES = "base overview verdict run".split()


def script() -> str:
    return f'"use strict";\n{_joined("script", _SCRIPTS, "js")}'


def style() -> str:
    return _joined("style", _STYLES, "css")


def policy(script: str, style: str) -> str:
    """Return a content security policy that allows no request, and no other script or style."""
    return (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _joined(folder: str, names: list[str], extension: str) -> str:
    root = files(__package__) / folder
    return "\n".join((root / f"{name}.{extension}").read_text("utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
