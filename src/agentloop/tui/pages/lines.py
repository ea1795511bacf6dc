"""The building blocks of a page: styled lines, paragraphs and JSON, built as they come into view.

Whoever draws or prints a line passes it through `sanitise`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from agentloop.trace.jsontext import Json, show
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

DOT = (" · ", MUTED)

Styled = str | tuple[str, str]
"""Some text, alone or with its style."""


class Line(NamedTuple):
    """Styled spans, and a left margin that is shown on the first row when they wrap."""

    spans: tuple[Styled, ...]
    margin: Styled = ""

    def as_text(self) -> str:
        return unstyled(self.margin, *self.spans).rstrip(" ")


class Paragraph(NamedTuple):
    """Text that was masked before any cut, since a private key takes many lines."""

    text: str
    style: str
    margin: str

    def __call__(self) -> "Page":
        """Yield its lines or, if it is long, shorter paragraphs that end at line ends."""
        text, style, margin = self
        if len(text) <= _CHUNK_CHARACTERS:
            yield from (line((each, style), margin=margin) for each in self._lines())
            return
        start = 0
        while start < len(text):
            stop = start + _CHUNK_CHARACTERS
            if stop < len(text):
                stop = text.rfind("\n", start, stop) + 1 or text.rfind(" ", start, stop) + 1 or stop
            yield Paragraph(text[start:stop], style, margin)
            start = stop

    def as_text(self) -> str:
        return "\n".join([(self.margin + each).rstrip(" ") for each in self._lines()])

    def _lines(self) -> list[str]:
        return self.text.replace("\r\n", "\n").removesuffix("\n").removesuffix("\r").split("\n")


class Remark(NamedTuple):
    """Words to put beside one field of a JSON value."""

    path: tuple[str | int, ...]
    text: str


Block = Line | Paragraph | Callable[[], "Page"]
"""A line, a paragraph, or a function that builds a part of the page when it is needed."""
Page = Iterable[Block]

BLANK = Line(())
_CHUNK_CHARACTERS = 2000
_BLOCKS_PER_BATCH = 50
_LONGEST_INLINE = 500
_WIDEST_LINE = 74
_MAX_DEPTH = 24


def line(*spans: Styled, margin: Styled = "") -> Line:
    return Line(spans, margin)


def field(name: str, *spans: Styled, width: int = 9) -> Line:
    return Line(spans, (name.ljust(width), MUTED))


def joined(spans: Iterable[Styled]) -> list[Styled]:
    return [part for span in spans for part in (DOT, span)][1:]


def unstyled(*spans: Styled) -> str:
    """Return the spans' text, joined."""
    return "".join([span if isinstance(span, str) else span[0] for span in spans])


def sanitise(text: str) -> str:
    """Mask keys and escape control characters. An older release may have missed some keys."""
    return printable(mask_keys(text))


def paragraphs(text: str, style: str = "", margin: str = "  ") -> Page:
    """Mask text of any length and return it as a block, or nothing if it is empty."""
    return [Paragraph(mask_keys(text), style, margin)] if text else []


def _lazy_page(page: Page) -> Page:
    """Return the first few blocks, and one lazy block for the rest."""
    rest = iter(page)
    first = list(islice(rest, _BLOCKS_PER_BATCH))
    return [*first, partial(_lazy_page, rest)] if len(first) == _BLOCKS_PER_BATCH else first


def as_text(page: Page) -> str:
    """Return the whole page as plain text, unwrapped and sanitised."""
    texts = []
    for kind, blocks in groupby(_expanded(page), type):
        text = "\n".join([block.as_text() for block in blocks])
        texts.append(printable(text) if kind is Paragraph else sanitise(text))
    return "\n".join(texts)


def _expanded(page: Page) -> Iterator[Line | Paragraph]:
    pending = list(page)[::-1]
    while pending:
        block = pending.pop()
        if isinstance(block, Line | Paragraph):
            yield block
        else:
            pending += list(block())[::-1]


def json_lines(value: Any, remark: Remark | None = None) -> Page:
    """Format a value as indented JSON. A long or multi-line string goes between triple quotes."""
    if remark is None and _fits_a_line(value):
        return [line(*_inline_json(value), margin="  ")]
    return _lazy_page(_indented_json(value, (), [], "", remark))


def _fits_a_line(value: Any) -> bool:
    if not isinstance(value, dict) or len(value) > _WIDEST_LINE:
        return False
    short = all(
        len(item) < _WIDEST_LINE if isinstance(item, str) else not isinstance(item, dict | list)
        for item in value.values()
    )
    return short and len(show(value)) <= _WIDEST_LINE


def _inline_json(value: Json) -> Iterator[Styled]:
    yield "{"
    for number, (key, item) in enumerate(value.items()):
        yield from (", " * bool(number), (show(key), KEY), ": ", _scalar(item))
    yield "}"


def _scalar(value: Any) -> Styled:
    return show(value), GOOD if isinstance(value, str) else LITERAL


def _indented_json(
    value: Any, path: tuple[str | int, ...], lead: list[Styled], comma: str, remark: Remark | None
) -> Iterator[Block]:
    margin = "  " * (len(path) + 1)
    beside = [(f"  ◀ {remark.text}", f"bold {BAD}")] if remark and remark.path == path else []
    if value and isinstance(value, dict | list) and len(path) < _MAX_DEPTH:
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        yield line(*lead, opening, *beside, margin=margin)
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for number, (key, item) in enumerate(items, start=1):
            label: list[Styled] = [(show(key), KEY), ": "] if isinstance(value, dict) else []
            yield from _indented_json(
                item, (*path, key), label, "," * (number < len(value)), remark
            )
        yield line(closing + comma, margin=margin)
    elif isinstance(value, str) and (len(value) > _LONGEST_INLINE or "\n" in value):
        yield line(*lead, ('"""', GOOD), *beside, margin=margin)
        yield from paragraphs(value, GOOD, margin + "  ")
        yield line(('"""', GOOD), comma, margin=margin)
    else:
        yield line(*lead, _scalar(value), comma, *beside, margin=margin)


def short_number(number: int) -> str:
    """Format a number as `1,234`, `61k` or `1.2M`, and 0 as empty text."""
    if number < 10_000:
        return f"{number:,}" if number else ""
    return f"{number / 1e3:.0f}k" if number < 999_500 else f"{number / 1e6:.1f}M"
