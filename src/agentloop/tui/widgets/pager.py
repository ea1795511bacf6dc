"""The pager widget, which shows a page of any length and wraps its lines lazily."""

from collections.abc import Callable

from textual.strip import Strip

from agentloop.tui.model.search import contains_query
from agentloop.tui.pages.lines import Block, Line, Page, text_of
from agentloop.tui.widgets.drawing import wrapped
from agentloop.tui.widgets.lines import Lines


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
        rows, position, width = self._rows, 0, self.width
        while position < len(rows):
            row = rows[position]
            if callable(row):
                self._expand_block(position, width)
            elif not contains_query(
                row.text if isinstance(row, Strip) else text_of(*row.spans), self._found
            ):
                position += 1
            elif not self._expand_block(position, width):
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
