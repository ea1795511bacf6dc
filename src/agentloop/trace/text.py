"""Text from a trace made short and safe to show, and numbers put into words."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq

from agentloop.trace.secrets import mask_keys

STAMP = (
    r"(?<![0-9A-Za-z])(?:"
    r"\d{4}-\d\d-\d\d(?:T\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?)?|\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
    r"|[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}|[0-9a-f]{8,}(?:\.\d+)?"
    r")(?![0-9A-Za-z])"
)
"""A date, a time or a random id, such as a program puts in its prompts anew each time."""

# C0 and C1 controls but tab and newline, bidi and line-separating controls, lone surrogates.
_UNPRINTABLE = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
    "\ud800-\udfff\ufffe\uffff]"
)
_PRINTABLE_ASCII = b"\t\n" + bytes(range(0x20, 0x7F))


def printable(text: str) -> str:
    """Replace whatever would steer a terminal, or break an encoder, with a visible escape."""
    if text.isascii() and not text.encode().translate(None, _PRINTABLE_ASCII):  # the usual case
        return text
    return re.sub(_UNPRINTABLE, _escape, text.replace("\r\n", "\n"))


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def one_line(text: str, width: int = 80) -> str:
    """Return the start of `text` on one line, with an ellipsis where it was cut.

    Keys are masked first, since the part of one that a cut leaves would not be recognised.
    """
    looked_at = width * 8  # enough to survive indentation without splitting megabytes
    line = " ".join(mask_keys(text[:looked_at]).split())
    if len(line) > width or len(text) > looked_at:
        return line[: width - 1] + "…"
    return line


def count(number: int, noun: str) -> str:
    """Format a number with its noun: `1 turn`, `2 turns`, `1,500 turns`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Format the first few names: `a, b, c and 17 more`."""
    rest = len(names) - most
    return ", ".join(names[:most]) + f" and {rest:,} more" * (rest > 0)


def duration(seconds: float) -> str:
    """Format seconds: `40 ms`, `3.2 s`, `12 min`, `1.5 h`."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def dollars(usd: float) -> str:
    """Format dollars, with more digits where cents would read as nothing."""
    return f"${usd:,.2f}" if usd >= 0.1 else f"${usd:.4f}"


def shared_start(one: Iterable[object], other: Iterable[object]) -> int:
    """Return the length of the common prefix."""
    return sum(takewhile(bool, map(eq, one, other)))


def shared_ends(one: str, other: str) -> tuple[int, int]:
    """Return the lengths of the common prefix, and of the common suffix after it."""
    head = shared_start(one, other)
    return head, shared_start(one[head:][::-1], other[head:][::-1])
