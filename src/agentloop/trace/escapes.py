"""Text as a reader would see it, for finding what an escape or a colour hides from a pattern."""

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


class Decoded:
    """A text without its terminal colours, and with JSON's and Python's escapes undone."""

    def __init__(self, spelled: str) -> None:
        self._spelled = self.text = spelled
        self._escape = _ESCAPE_OR_COLOUR if "\x1b" in spelled else _ESCAPE
        if "\\" in spelled or self._escape is _ESCAPE_OR_COLOUR:
            self.text = self._escape.sub(_meaning, spelled)

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Where a part of `text` was spelled, with no colour before or after it."""
        if len(self.text) == len(self._spelled):
            return start, end
        ends, longer = self._shifts
        before, within = bisect_right(ends, (start, True)), bisect_right(ends, (end, False))
        return start + longer[before], end + longer[within]

    @cached_property
    def _shifts(self) -> tuple[list[tuple[int, bool]], list[int]]:
        """Where in `text` each escape ends and whether it is a colour, and what they add up to."""
        ends, longer = [], [0]
        for escape in self._escape.finditer(self._spelled):
            meaning = _meaning(escape)
            longer.append(longer[-1] + len(escape[0]) - len(meaning))
            ends.append((escape.end() - longer[-1], not meaning))
        return ends, longer


def _meaning(escape: re.Match[str]) -> str:
    if letter := escape["letter"]:
        return _LETTERS.get(letter, letter)
    return chr(int(escape["code"][1:], 16)) if escape["code"] else ""
