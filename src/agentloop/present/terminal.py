"""Colours, wraps and tabulates text. Importing Rich would double the time of a small diagnosis."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import typer

from agentloop.present.joblog import inert
from agentloop.present.wording import inline
from agentloop.trace.text import count

_STYLES: dict[str, dict[str, Any]] = {
    "runaway": {"fg": "red", "bold": True},
    "unclear": {"fg": "magenta", "bold": True},
    "unfinished": {"fg": "blue", "bold": True},
    "warning": {"fg": "yellow", "bold": True},
    "sound": {"fg": "green", "bold": True},
    "strong": {"bold": True},
    "quiet": {"dim": True},
    "code": {"fg": "cyan"},
}
_WIDEST = 110
"""The widest that prose is wrapped, since longer lines are hard to read."""
_MOST_DIFFERENCES = 6


class Terminal(NamedTuple):
    colour: bool = False
    width: int = 100
    screen: bool = False
    """Whether output goes to a screen, where a long line wraps. In a job's log it scrolls."""

    @classmethod
    def of(cls, stream: IO[Any]) -> "Terminal":
        if not stream.isatty():
            return cls()
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        columns = os.get_terminal_size(stream.fileno()).columns or 100
        return cls(not plain, columns, screen=True)

    def paint(self, text: str, style: str | None) -> str:
        return typer.style(text, **_STYLES[style]) if self.colour and style and text else text

    def wrap(self, text: str, indent: int = 0, style: str | None = None) -> list[str]:
        width = max(min(self.width, _WIDEST) - indent, 20)
        lines = textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)
        return [" " * indent + self.paint(inert(line), style) for line in lines]

    def table(self, rows: Sequence[Sequence[str]], align: str) -> list[str]:
        """Align rows under a dim heading row. `align` has a `<` or a `>` for each column."""
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(f"{cell:{align[n]}{widths[n]}}" for n, cell in enumerate(row)).rstrip()
            for row in rows
        ]
        return [self.paint(lines[0], "quiet"), *lines[1:]]

    def side_by_side(
        self, differences: Sequence[tuple[str, str, str]], labels: tuple[str, str]
    ) -> Iterator[str]:
        """Yield each field that differs, followed by its two values with these labels."""
        for field, *values in differences[:_MOST_DIFFERENCES]:
            yield f"  {self.paint(inline(field), 'strong')}"
            for label, value, style in zip(labels, values, ("runaway", "sound"), strict=True):
                yield f"    {self.paint(label, style)}  {inline(value)}"
        if (hidden := len(differences) - _MOST_DIFFERENCES) > 0:
            yield self.paint(f"  and {count(hidden, 'more difference')}", "quiet")
