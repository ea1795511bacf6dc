"""The overview strip: each turn's progress or error, the context's growth, and the cursor."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby

from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from agentloop.tui.model.columns import Column, Profile
from agentloop.tui.model.run import InspectedRun
from agentloop.tui.pages.lines import BAD, GOOD, KEY, MUTED, WARNING, Styled
from agentloop.tui.pages.rows import short_number
from agentloop.tui.widgets.drawing import one_row

_NEW, _REPEATED, _FAILED = ("•", GOOD), ("=", WARNING), ("✗", BAD)
_BARS = "▁▂▃▄▅▆▇"
_LABEL_WIDTH = 8
_LEGEND_WIDTH = 36


class RunShape(Widget):
    DEFAULT_CSS = "RunShape { height: 2; }"
    ALLOW_SELECT = False

    @dataclass
    class TurnPicked(Message):
        turn: int

    def __init__(self, run: InspectedRun) -> None:
        super().__init__()
        self._profile = Profile(run)
        self._columns: list[Column] = []
        self._turn = 0

    def update(self) -> None:
        self._columns = self._profile.columns(
            max(self.size.width - _LABEL_WIDTH - _LEGEND_WIDTH, 1)
        )
        self.set_class(not any(column.context for column in self._columns), "-no-context")
        self.refresh()

    def point_at(self, turn: int) -> None:
        before, self._turn = self._column_of(self._turn), max(turn, 0)
        if self._column_of(self._turn) != before:
            self.refresh()

    def on_resize(self) -> None:
        self.update()

    def on_click(self, event: events.Click) -> None:
        clicked = event.get_content_offset(self)
        if clicked and 0 <= clicked.x - _LABEL_WIDTH < len(self._columns):
            self.post_message(self.TurnPicked(self._columns[clicked.x - _LABEL_WIDTH].turn))

    def render_line(self, y: int) -> Strip:
        label, spans = ("Prompt", self._context_bars()) if y else ("Turns", self._turn_marks())
        row = one_row([(label.ljust(_LABEL_WIDTH), MUTED), *spans], self.size.width)
        return row.apply_style(self.rich_style)

    def _turn_marks(self) -> list[Styled]:
        if not self._columns:
            return [("none", MUTED)]
        cells = list(map(_mark, self._columns))
        mark, style = cells[here := self._column_of(self._turn)]
        cells[here] = mark, f"reverse {style}"
        legend = [(_NEW, " progress  "), (_REPEATED, " no progress  "), (_FAILED, " error")]
        key = [span for mark, word in legend for span in (mark, (word, MUTED))]
        return [*((mark * len([*run]), style) for (mark, style), run in groupby(cells)), "  ", *key]

    def _context_bars(self) -> list[Styled]:
        sizes = [column.context for column in self._columns]
        if not (peak := max(sizes, default=0)):
            return [("size not recorded", MUTED)]
        bars = "".join(_BARS[(size * len(_BARS) - 1) // peak] if size else " " for size in sizes)
        return [(bars, KEY), (f"  size by turn; largest {short_number(peak)} tokens", MUTED)]

    def _column_of(self, turn: int) -> int:
        return max(bisect_right(self._columns, turn, key=lambda column: column.turn) - 1, 0)


def _mark(column: Column) -> tuple[str, str]:
    if column.failed:
        return _FAILED
    return _REPEATED if column.repeated else _NEW
