"""Strips the JSON wrappers, headers and footers that tools and harnesses put around a result."""

import re

from agentloop.trace.escapes import without_colours
from agentloop.trace.jsontext import loads

_MESSAGE_KEYS = ("error", "message", "detail", "stderr", "content", "text", "output", "result")
_HEADER = re.compile(r"(?:[A-Z][A-Za-z ]{1,30}(?:: [^\n]{1,40}| \d+)\n){2,}[A-Z][a-z]+:\n")
"""Lines such as `Wall time: 0.1 seconds`, up to one such as `Output:` that opens the real text."""


def strip_envelope(text: str, *, failed: bool) -> str:
    """Return a result without its header, its footer, its JSON wrapper and its colours."""
    keys = _MESSAGE_KEYS if failed else ("content", "text")
    text = without_colours(unwrapped(without_footer(text), keys)).strip()
    header = _HEADER.match(text)
    return text[header.end() :].strip() if header else text


def unwrapped(text: str, keys: tuple[str, ...]) -> str:
    """Return the text under the first of `keys` in a JSON text, at any depth, or else `text`."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return _text_under(loads(text), keys) or text
    except (ValueError, RecursionError):
        return text


def without_footer(text: str) -> str:
    """Strip a trailing element such as `<environment_details>`, if other text precedes it."""
    closing = re.search(r"</(\w+[_-]\w+)>\s*\Z", text[-60:]) if ">" in text[-3:] else None
    own = closing and text.rpartition(f"<{closing[1]}>")[0]
    return own.rstrip() if own else text


def _text_under(value: object, keys: tuple[str, ...]) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, (_text_under(item, keys) for item in value)))
    if isinstance(value, dict):
        return next(filter(None, (_text_under(value.get(key), keys) for key in keys)), "")
    return value if isinstance(value, str) else ""
