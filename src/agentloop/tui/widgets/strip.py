"""The overview strip: each turn's progress or error, the prompt's growth, and the cursor."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cache, partial
from itertools import groupby
from math import ceil
from typing import NamedTuple

from textual import events
from textual.strip import Strip
from textual.widget import Widget

from agentloop.present.parts import is_error
from agentloop.trace.turns import is_reply
from agentloop.trace.usage import tokens_in
from agentloop.tui.entry import Entry
from agentloop.tui.pages.lines import BAD, GOOD, KEY, MUTED, WARNING, Styled, short_number
from agentloop.tui.run import InspectedRun
from agentloop.tui.widgets.drawing import one_row

_NEW, _REPEATED, _FAILED = ("•", GOOD), ("=", WARNING), ("✗", BAD)
_BARS = "▁▂▃▄▅▆▇"
_LABEL_WIDTH = 8
_LEGEND_WIDTH = 36
_SAMPLES_PER_COLUMN = 3
"""How many of a column's turns are checked for errors, since matching error text is slow."""


class _Column(NamedTuple):
    """A summary of consecutive turns."""

    first_turn: int
    mark: tuple[str, str]
    """What holds for at least half of them."""
    context: int
    """The tokens that the model read at the last of them; 0 if the log does not say."""


class TurnStrip(Widget):
    """Shows a whole run in two rows. A click calls `picked` with a turn's number."""

    DEFAULT_CSS = "TurnStrip { height: 2; }"
    ALLOW_SELECT = False

    def __init__(self, run: InspectedRun, picked: Callable[[int], None]) -> None:
        super().__init__()
        self._run, self._picked = run, picked
        self._has_error = cache(partial(_has_error_result, run))
        self._columns: list[_Column] = []
        self._turn = 0

    def update(self) -> None:
        """Work the columns out again. A failed request counts against the turn it asked for."""
        index = self._run.index
        refused = {index.turn_at(streak.start) + 1 for streak in self._run.failure_streaks[:]}
        total = max(len(index.turn_places), max(refused, default=-1) + 1)
        width = min(total, max(self.size.width - _LABEL_WIDTH - _LEGEND_WIDTH, 1))
        spans = (range(n * total // width, (n + 1) * total // width) for n in range(width))
        self._columns = [self._column(turns, refused) for turns in spans]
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
            self._picked(self._columns[clicked.x - _LABEL_WIDTH].first_turn)

    def render_line(self, y: int) -> Strip:
        label, spans = ("Prompt", self._context_bars()) if y else ("Turns", self._turn_marks())
        row = one_row([(label.ljust(_LABEL_WIDTH), MUTED), *spans], self.size.width)
        return row.apply_style(self.rich_style)

    def _turn_marks(self) -> list[Styled]:
        """Return the row of marks for the turns, with the cursor's highlighted, and its legend."""
        if not self._columns:
            return [("none", MUTED)]
        cells = [column.mark for column in self._columns]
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
        return max(bisect_right(self._columns, turn, key=lambda each: each.first_turn) - 1, 0)

    def _column(self, turns: range, refused: set[int]) -> _Column:
        index, repeats = self._run.index, self._run.marks.repeats
        # Until there is a verdict, the time is better spent on reaching it.
        readable = len(repeats) if self._run.verdict else 0
        sample = turns[:: ceil(len(turns) / _SAMPLES_PER_COLUMN)]
        failed = sum(t in refused or (t < readable and self._has_error(t)) for t in sample)
        is_repeated = 2 * repeats.count(1, turns.start, turns.stop) >= len(turns)
        mark = _FAILED if 2 * failed >= len(sample) else _REPEATED if is_repeated else _NEW
        has_reply = turns.stop <= len(index.turn_places)
        reply = index[index.turn_places[turns[-1]]] if has_reply else None
        return _Column(turns.start, mark, tokens_in(reply.usage).context if is_reply(reply) else 0)


def _has_error_result(run: InspectedRun, turn: int) -> bool:
    reply = Entry.of_turn(run, turn)
    results = (reply.with_result(site).result for site in reply.all_calls)
    return any(map(is_error, filter(None, results)))
