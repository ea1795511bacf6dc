"""Masks the credentials in a request's settings, such as an MCP server's headers and tokens."""

import re
from collections.abc import Callable
from typing import Any

from agentloop.trace.labelled import SCHEME
from agentloop.trace.secret_names import Certainty, certainty_of

Mask = Callable[[str], str]
"""A function that returns the placeholder for a credential."""

_is_plain_header = re.compile(r"(?i)accept.*|content-.*|user-agent|.*-(?:version|beta)").fullmatch
_CREDENTIAL_PARENT = re.compile(r"(?i).{0,20}headers|authentication|env")
_CREDENTIAL_NAME = re.compile(r"(?i)auth(?!or(?!iz))|key|token(?!s)|secret|cookie|pass")
_SCHEMA_KEYS = ("input_schema", "schema", "parameters")


def masked_fields(value: Any, mask: Mask, mask_doubtful: Mask, parent_key: str = "") -> Any:
    """Return a copy of settings with the credentials masked, such as an MCP server's.

    Any header may carry a credential, so one with an unknown name goes through `mask_doubtful`.
    """
    if isinstance(value, list):
        return [masked_fields(item, mask, mask_doubtful, parent_key) for item in value]
    if not isinstance(value, dict):
        return value
    masked = dict(value)
    for key, item in value.items():
        if not isinstance(item, str):
            if key not in _SCHEMA_KEYS:
                masked[key] = masked_fields(item, mask, mask_doubtful, str(key))
        elif _names_a_credential(str(key), parent_key):
            masked[key] = _mask_words(item, mask)
        elif parent_key == "headers" and not _is_plain_header(str(key)):
            masked[key] = _mask_words(item, mask_doubtful)
    return masked


def _names_a_credential(key: str, parent_key: str) -> bool:
    if _CREDENTIAL_PARENT.fullmatch(parent_key) and _CREDENTIAL_NAME.search(key):
        return True
    is_named = certainty_of(key) is Certainty.YES or key.lower().rstrip("s").endswith("credential")
    return is_named or (key == "value" and parent_key.endswith("secrets"))


def _mask_words(value: str, mask: Mask) -> str:
    """Mask each word after the auth scheme, since a replay matches a placeholder to one word."""
    scheme = found[0] if (found := re.match(SCHEME, value)) else ""

    def masked(word: re.Match[str]) -> str:
        return word[0] if "[masked:" in word[0] else mask(word[0])

    return scheme + re.sub(r"""[^\s"']+""", masked, value[len(scheme) :])
