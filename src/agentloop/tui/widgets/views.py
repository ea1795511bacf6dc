"""The general widgets, which draw only their visible rows: a table, a pager and a banner."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from agentloop.search import first_match, literal
from agentloop.tui import keys
from agentloop.tui.pages.lines import Block, Line, Page, Paragraph, unstyled
from agentloop.tui.widgets.drawing import wrapped

_HEADING = Style(dim=True, underline=True)


class Lines(ScrollView, inherit_bindings=False):
    """A scrolling view of rows, with the shared movement keys."""

    BINDINGS = keys.MOVING
    ALLOW_SELECT = False

    @property
    def width(self) -> int:
        return self.scrollable_content_region.width

    def render_lines(self, crop: Region) -> list[Strip]:
        """Cache the width and style once a frame, since they cost more than drawing a row."""
        self._frame = self.width, self.rich_style
        return super().render_lines(crop)

    @abstractmethod
    def action_step(self, rows: int) -> None:
        """Move down by this many rows, or up if it is negative."""

    def action_page(self, pages: float) -> None:
        self.action_step(round(pages * max(self.size.height - 1, 2)))

    def _set_length(self, rows: int) -> None:
        """Set the row count, without the full layout that setting `virtual_size` causes."""
        if (size := Size(0, rows)) != self.virtual_size:
            self.set_reactive(Lines.virtual_size, size)
            self._scroll_update(size)

    def _scroll_to_row(self, row: float) -> None:
        self.scroll_to(y=row, animate=False)


class Listing(Lines):
    """A table with a cursor and a fixed heading."""

    BINDINGS = keys.CHOOSING
    COMPONENT_CLASSES: ClassVar[set[str]] = {"listing--cursor"}

    cursor = 0
    length = 0

    def __init__(self, moved: Callable[[], None] | None = None, classes: str = "") -> None:
        """`moved` is a callback, not a message, so that a key press is drawn in one frame."""
        super().__init__(classes=classes)
        self._moved = moved
        self._drawn: dict[int, Strip] = {}

    @abstractmethod
    def draw_heading(self, width: int) -> Strip: ...

    @abstractmethod
    def draw_row(self, position: int, width: int) -> Strip: ...

    @abstractmethod
    def action_choose(self) -> None: ...

    def reset(self, length: int, cursor: int) -> None:
        """Set the row count and the cursor, and redraw all rows."""
        self.length = length
        self._drawn.clear()
        self._set_length(length + 1)
        self._put_cursor(cursor)
        self.refresh()

    def move_to(self, position: int) -> None:
        self._put_cursor(position)
        if self._moved:
            self._moved()

    def action_step(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_top(self) -> None:
        self.move_to(0)

    def action_bottom(self) -> None:
        self.move_to(self.length - 1)

    def on_resize(self) -> None:
        self.reset(self.length, self.cursor)

    def on_click(self, event: events.Click) -> None:
        clicked = event.get_content_offset(self)
        if clicked and clicked.y and self.scroll_offset.y + clicked.y <= self.length:
            self.move_to(self.scroll_offset.y + clicked.y - 1)
            if event.chain == 2:
                self.action_choose()

    def render_line(self, y: int) -> Strip:
        (width, style), position = self._frame, self.scroll_offset.y + y - 1
        if y == 0:
            return self.draw_heading(width).apply_style(style + _HEADING)
        if position >= self.length:
            return Strip.blank(width, style)
        if position not in self._drawn:
            if len(self._drawn) > 4 * self.size.height:
                self._drawn.clear()
            self._drawn[position] = self.draw_row(position, width - 1)
        if position == self.cursor:
            style = self.get_component_rich_style("listing--cursor")
        pointer = Strip([Segment("▶" if position == self.cursor else " ")], 1)
        return (pointer + self._drawn[position]).apply_style(style)

    def _put_cursor(self, position: int) -> None:
        self.refresh_line(self.cursor + 1)
        self.cursor = max(min(position, self.length - 1), 0)
        rows, top = max(self.size.height - 1, 1), self.scroll_offset.y
        margin = min(rows // 3, 3)
        if not top - 1 <= self.cursor <= top + rows:  # a jump: show what led here, and more after
            top = self.cursor - rows // 3
        self._scroll_to_row(max(min(top, self.cursor - margin), self.cursor + margin - rows + 1))
        self.refresh_line(self.cursor + 1)


class Pager(Lines):
    """A scrolling page. A block counts as one row until it nears the view and is expanded."""

    def __init__(self, page: Callable[[], Page] = tuple) -> None:
        super().__init__()
        self.page = page
        self._found = ""
        self._rows: list[Strip | Block] = []
        self._laying_out = False

    def show(self, page: Callable[[], Page], found: str = "") -> None:
        """Show another page from its top, highlighting the text `found`."""
        self.page, self._found = page, found
        self._rows = list(page()) if self.width else []
        self._lay_out(0)
        self.refresh()

    def scroll_to_match(self) -> None:
        """Scroll to the first row that has the highlighted text."""
        rows, position, pattern = self._rows, 0, literal(self._found)
        while position < len(rows):
            row = rows[position]
            text = row.text if isinstance(row, Strip | Paragraph) else None
            text = unstyled(*row.spans) if isinstance(row, Line) else text
            if text is not None and not first_match(pattern, text):
                position += 1
            elif not self._expand_block(position, self.width):
                break
        position = self._expand_above(position, self.size.height)
        beyond_view = self.size.height <= position < len(rows)
        self._lay_out(position - self.size.height // 3 if beyond_view else 0)

    def action_step(self, rows: int) -> None:
        self._scroll_to_row(self.scroll_y + rows)

    def action_top(self) -> None:
        self._scroll_to_row(0)

    def action_bottom(self) -> None:
        self._lay_out(len(self._rows))

    def on_resize(self) -> None:
        self.show(self.page, self._found)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if not self._laying_out:
            self._lay_out(round(new_value))

    def render_line(self, y: int) -> Strip:
        position = self.scroll_offset.y + y
        row = self._rows[position] if position < len(self._rows) else None
        strip = row if isinstance(row, Strip) else Strip.blank(0)
        width, style = self._frame
        return strip.adjust_cell_length(width).apply_style(style)

    def _lay_out(self, top: int) -> None:
        """Scroll to `top`, and expand the view and enough rows above it for an exact page up."""
        rows, height, width = self._rows, self.size.height, self.width
        position = top
        while position < min(top + height + 1, len(rows)):
            position += not self._expand_block(position, width)
        top = self._expand_above(min(top, len(rows)), 2 * height)
        self._laying_out = True
        self._set_length(max(len(rows), height))
        self._scroll_to_row(top)
        self._laying_out = False
        self.refresh()

    def _expand_above(self, position: int, wanted: int) -> int:
        """Expand `wanted` rows above `position`, and return that row's new position."""
        rows = self._rows
        from_end, above = len(rows) - position, 0
        while above < min(wanted, len(rows) - from_end):
            above += not self._expand_block(len(rows) - from_end - above - 1, self.width)
        return len(rows) - from_end

    def _expand_block(self, position: int, width: int) -> bool:
        """Replace a block with its contents. Return False if it is already a rendered row."""
        block = self._rows[position]
        if isinstance(block, Strip):
            return False
        parts = wrapped(block, width, self._found) if isinstance(block, Line) else block()
        self._rows[position : position + 1] = parts
        return True


class Banner(Widget):
    """Shows lines in limited height. The first gets one row, and the others share the rest."""

    DEFAULT_CSS = "Banner { height: auto; }"
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None, share: float = 1 / 3) -> None:
        """`share` is how much of the screen's height it may take to wrap its lines."""
        super().__init__(id=id)
        self._share = share
        self._lines: tuple[Line, ...] = ()

    def show(self, lines: Iterable[Line]) -> None:
        if (lines := tuple(lines)) != self._lines:
            self._lines = lines
            self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._rows(width))

    def render_line(self, y: int) -> Strip:
        rows = self._rows(self.size.width)
        row = rows[y] if y < len(rows) else Strip.blank(0)
        return row.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def _rows(self, width: int) -> list[Strip]:
        return _wrap_to_fit(self._lines, width, int(self.app.size.height * self._share))


@lru_cache(maxsize=4)
def _wrap_to_fit(lines: tuple[Line, ...], width: int, most: int) -> list[Strip]:
    """Wrap the lines into `most` rows, or one each. Spare rows go evenly to truncated lines."""
    wanted = [len(wrapped(line, width)) for line in lines]
    heights = [1] * len(lines)
    for _ in range(most - len(lines)):
        if cut := [number for number in range(1, len(lines)) if heights[number] < wanted[number]]:
            heights[min(cut, key=heights.__getitem__)] += 1
    sized = zip(lines, heights, strict=True)
    return [row for line, height in sized for row in wrapped(line, width, most=height)]
