"""Decodes backslash escapes and strips terminal colours, so that patterns can match the text."""

import re
from bisect import bisect_right
from functools import cached_property

_COLOUR = r"\[[0-9;]{0,20}[A-Za-z]"
# Two patterns, since `re` is far quicker at one that begins with a single literal character.
_AFTER_BACKSLASH = (
    rf"\\\\{{0,7}}+(?:(?:u001[bB]|x1[bB]|033|e){_COLOUR}"
    r"|(?P<code>u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})|(?P<letter>[nrt/\"']))"
)
_ESCAPE = re.compile(_AFTER_BACKSLASH)
_ESCAPE_OR_COLOUR = re.compile(rf"{_AFTER_BACKSLASH}|\x1b{_COLOUR}")
_STYLE = re.compile(r"(?:\x1b|(?<!\\)\\u001[bB])\[[0-9;]*[mK]")
_LETTERS = {"n": "\n", "r": "\r", "t": "\t"}


def without_colours(text: str) -> str:
    """Return text without a terminal's colour codes, also where JSON has escaped them."""
    return _STYLE.sub("", text) if "\x1b" in text or "\\u001" in text else text


def escaped_for_json(pattern: str, text: str) -> str:
    """Return the text with each match of `pattern` written as JSON's `\\uXXXX` escapes."""

    def escapes(match: re.Match[str]) -> str:
        units = match[0].encode("utf-16-be", "surrogatepass").hex(" ", 2)
        return "".join(f"\\u{unit}" for unit in units.split())

    return re.sub(pattern, escapes, text)


class Decoded:
    """A text without its terminal colours, and with JSON's and Python's escapes undone."""

    def __init__(self, original: str) -> None:
        self._original = self.text = original
        if "\x1b" in original or "\\" in original:
            self._escape = _ESCAPE_OR_COLOUR if "\x1b" in original else _ESCAPE
            self.text = self._escape.sub(_decode_escape, original)

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Map a span of `text` back to the original, leaving out colour codes at its ends."""
        if len(self.text) == len(self._original):
            return start, end
        ends, offsets = self._shifts
        before, within = bisect_right(ends, (start, True)), bisect_right(ends, (end, False))
        return start + offsets[before], end + offsets[within]

    @cached_property
    def _shifts(self) -> tuple[list[tuple[int, bool]], list[int]]:
        """Each escape's end in `text` and whether it is a colour, and the cumulative offsets."""
        ends, offsets = [], [0]
        for escape in self._escape.finditer(self._original):
            decoded = _decode_escape(escape)
            offsets.append(offsets[-1] + len(escape[0]) - len(decoded))
            ends.append((escape.end() - offsets[-1], not decoded))
        return ends, offsets


def _decode_escape(escape: re.Match[str]) -> str:
    if letter := escape["letter"]:
        return _LETTERS.get(letter, letter)
    return chr(int(escape["code"][1:], 16)) if escape["code"] else ""
