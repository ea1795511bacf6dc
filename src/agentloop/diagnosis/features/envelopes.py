"""Taking a result's own message out of what a tool, a protocol or a harness put round it."""

import re

from agentloop.trace.jsontext import loads


def unwrapped(text: str, keys: tuple[str, ...]) -> str:
    """Return the text under the first of these keys, at any depth, or else `text` itself."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return _text_under(loads(text), keys) or text
    except (ValueError, RecursionError):
        return text


def without_footer(text: str) -> str:
    """Return a result without a last element such as `<environment_details>` after its own text."""
    closing = re.search(r"</(\w+[_-]\w+)>\s*\Z", text[-60:]) if ">" in text[-3:] else None
    own = closing and text.rpartition(f"<{closing[1]}>")[0]
    return own.rstrip() if own else text


def _text_under(value: object, keys: tuple[str, ...]) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, (_text_under(item, keys) for item in value)))
    if isinstance(value, dict):
        return next(filter(None, (_text_under(value.get(key), keys) for key in keys)), "")
    return value if isinstance(value, str) else ""
