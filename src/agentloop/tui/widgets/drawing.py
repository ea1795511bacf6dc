"""Renders styled spans as terminal cells. All text is sanitised here, and none is markup."""

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text
from textual.content import Content
from textual.strip import Strip

from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import one_line, printable
from agentloop.tui.pages.lines import Line, Styled, sanitise, unstyled

_CONSOLE = Console(force_terminal=True, legacy_windows=False)
"""Only for wrapping and for looking styles up; nothing is printed to it."""


def one_row(spans: list[Styled], width: int, found: str = "") -> Strip:
    """Render spans on one row of exactly this width, with an ellipsis if they are cut."""
    text = _text(spans, found)
    text.plain = text.plain.replace("\n", " ").replace("\t", " ")
    text.truncate(max(width, 0), overflow="ellipsis" if width > 0 else "crop", pad=True)
    return _strip(text)


def wrapped(line: Line, width: int, found: str = "", most: int | None = None) -> list[Strip]:
    """Wrap a line into rows. Beyond `most` rows, it is cut with an ellipsis."""
    if (masked := mask_keys(text := unstyled(*line.spans))) != text:
        line = Line((masked,), line.margin)  # a secret's label may be in the span before it
    whole = _text([line.margin, *line.spans], found)
    if whole.cell_len <= width and whole.plain.isprintable():
        return [_strip(whole)]
    margin = _text([line.margin])
    margin.truncate(width // 2)
    room = max(width - margin.cell_len, 2)
    rows = list(_text(list(line.spans), found).wrap(_CONSOLE, room, overflow="fold", tab_size=4))
    if most is not None and rows[most:]:
        rows = rows[:most]
        rows[-1].rstrip()
        rows[-1].truncate(room - 1)
        rows[-1].append("…")
    margins = [margin, *[Text(" " * margin.cell_len)] * (len(rows) - 1)]
    return [_strip(start + row) for start, row in zip(margins, rows, strict=True)]


def cell(span: Styled, width: int, *, right: bool = False) -> Styled:
    """Pad or truncate a span to a table cell of this width, followed by a space."""
    text = sanitise(unstyled(span))
    if cell_len(text) > width:
        text = set_cell_size(text, width - 1) + "…"
    padding = " " * (width - cell_len(text))
    text = f"{padding}{text} " if right else f"{text}{padding} "
    return text if isinstance(span, str) else (text, span[1])


def title(text: str) -> Content:
    """Return text as a border title. A plain string would be parsed as markup."""
    return Content(printable(one_line(text, 200)))


def _text(spans: list[Styled], found: str = "") -> Text:
    text = Text(end="")
    for span in spans:
        text.append(sanitise(unstyled(span)), "" if isinstance(span, str) else span[1])
    if found:
        text.highlight_words([found], "reverse bold", case_sensitive=False)
    return text


def _strip(text: Text) -> Strip:
    return Strip(text.render(_CONSOLE))
