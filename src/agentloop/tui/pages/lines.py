"""The building blocks of a page: styled lines, built lazily when they come into view.

Whoever draws or prints a line passes it through `sanitise`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import printable

# The terminal's named colours, which each theme maps to its own.
STRONG = "bold"
MUTED = "dim"
BAD = "red"
WARNING = "yellow"
GOOD = "green"
NAME = "cyan"
KEY = "blue"
LITERAL = "magenta"

NOT_RECORDED = ("not recorded", MUTED)
DOT = (" · ", MUTED)

Styled = str | tuple[str, str]
"""Some text, alone or with its style."""


class Line(NamedTuple):
    """Styled spans, and a left margin that is shown on the first row when they wrap."""

    spans: tuple[Styled, ...]
    margin: Styled = ""


Block = Line | Callable[[], "Page"]
"""A line, or a function that builds a part of the page when it is needed."""
Page = Iterable[Block]

BLANK = Line(())
_CHUNK_CHARACTERS = 2000
_BLOCKS_PER_BATCH = 50


def line(*spans: Styled, margin: Styled = "") -> Line:
    return Line(spans, margin)


def field(name: str, *spans: Styled, width: int = 9) -> Line:
    return Line(spans, (name.ljust(width), MUTED))


def joined(spans: Iterable[Styled]) -> list[Styled]:
    return [part for span in spans for part in (DOT, span)][1:]


def text_of(*spans: Styled) -> str:
    return "".join([span if isinstance(span, str) else span[0] for span in spans])


def sanitise(text: str) -> str:
    """Mask keys and escape control characters. An older release may have missed some keys."""
    return printable(mask_keys(text))


def paragraphs(text: str, style: str = "", margin: str = "  ") -> Page:
    """Split text of any length into lazy blocks, at line ends where possible."""
    text = mask_keys(text)  # before it is cut, since a private key takes many lines

    def part(start: int, stop: int) -> Page:
        lines = text[start:stop].removesuffix("\n").split("\n")
        return [line((each.removesuffix("\r"), style), margin=margin) for each in lines]

    start = 0
    while start < len(text):
        stop = start + _CHUNK_CHARACTERS
        if stop < len(text):
            stop = text.rfind("\n", start, stop) + 1 or text.rfind(" ", start, stop) + 1 or stop
        yield partial(part, start, stop)
        start = stop


def lazy_page(page: Page) -> Page:
    """Return the first few blocks, and one lazy block for the rest."""
    rest = iter(page)
    first = list(islice(rest, _BLOCKS_PER_BATCH))
    return [*first, partial(lazy_page, rest)] if len(first) == _BLOCKS_PER_BATCH else first


def as_text(page: Page) -> str:
    """Return the whole page as plain text, unwrapped."""
    lines = (text_of(each.margin, *each.spans).rstrip(" ") for each in flattened(page))
    return sanitise("\n".join(lines))


def flattened(page: Page) -> Iterator[Line]:
    """Yield every line of a page, expanding its lazy blocks."""
    pending = list(page)[::-1]
    while pending:
        block = pending.pop()
        if isinstance(block, Line):
            yield block
        else:
            pending += list(block())[::-1]
