"""The timeline widget, which lists a run's rows, and folds and filters them."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import dropwhile

from textual.strip import Strip

from agentloop.tui.entry import Entry
from agentloop.tui.pages.lines import BAD, LITERAL, MUTED, WARNING, Styled, unstyled
from agentloop.tui.pages.rows import Fold, Row, fold_row, folds_of, row_of
from agentloop.tui.run import InspectedRun
from agentloop.tui.widgets.drawing import cell, one_row
from agentloop.tui.widgets.views import Listing

_HEADINGS = Row("from", ["  message"], "#", "turn", "choice", "stop", "tokens", "time")
_RIGHT_COLUMNS = {"tool_choice": 6, "stop_reason": 10, "tokens": 6, "time": 7}
"""The columns on the right, with their widths."""
_SHORTEST_SPEAKER, _LONGEST_SPEAKER = 6, 18
_WIDTH_FOR_TURN_COLUMN = 100
_TURNS_SAMPLED = 12


class Timeline(Listing):
    """The rows of a run. A closed fold shows only its first, and nothing is folded in a filter."""

    def __init__(
        self, run: InspectedRun, moved: Callable[[], None], chosen: Callable[[], None]
    ) -> None:
        super().__init__(moved, classes="pane")
        self.run, self._chosen = run, chosen
        self.rows = array("l")
        """The places of all the rows, as of the last `update`."""
        self.shown: Sequence[int] = ()
        """Those that no fold or filter hides."""
        self.only: Sequence[int] | None = None
        """Those that the filter lets through, if there is one."""
        self.breakpoints: set[str] = set()
        self.found = ""
        """The text that was searched for, which is highlighted."""
        self._filtered_by = ""
        self._folds: list[Fold] = []
        self._opened: set[int] = set()
        """The first place of each open fold."""
        self._flags: dict[int, Styled] = {}
        self._right_columns: list[str] = []
        self._speaker_width = _SHORTEST_SPEAKER

    @property
    def place(self) -> int | None:
        """The place in the run of the row at the cursor."""
        return self.shown[self.cursor] if self.length else None

    def update(self) -> None:
        """Refresh the rows with what has been read, leaving the cursor on its row."""
        place, run = self.place, self.run
        self.rows = run.rows()
        self._folds = folds_of(run, self.rows)
        self._flags = dict.fromkeys(run.findings(), ("!", f"bold {WARNING}"))
        if (onset := run.onset) is not None:
            self._flags[onset] = ("◆", BAD)
        turns = len(run.index.turn_places)
        sampled = range(turns - 1, -1, -max(turns // _TURNS_SAMPLED, 1))
        rows = [row_of(Entry.of_turn(run, turn)) for turn in sampled]
        self._right_columns = [
            name for name in _RIGHT_COLUMNS if not rows or any(getattr(r, name) for r in rows)
        ]
        speakers = [unstyled(row.who) for row in rows] + ["parent agent"] * run.index.start.depth
        self._speaker_width = min(max([_SHORTEST_SPEAKER, *map(len, speakers)]), _LONGEST_SPEAKER)
        self._show_at(place)

    def put(self, place: int) -> None:
        """Put the cursor on a row, opening its fold or dropping a filter that hides it."""
        if self.only is not None and place not in self.only:
            self.only = None
        if fold := self._fold_around(place):
            self._opened.add(fold.places.start)
        self._show_at(place)

    def go_to(self, place: int) -> None:
        """Like `put`, but as a move by the user."""
        self.put(place)
        self.move_to(self.cursor)

    def filter(self, query: str, only: Sequence[int] | None) -> None:
        self._filtered_by, self.only = query, only
        self._show_at(self.place)
        self.move_to(self.cursor)

    def fold(self, *, everywhere: bool = False) -> None:
        """Open or close the fold at the cursor. Or open every fold, or close them if all are."""
        if (place := self.place) is None:
            return
        if everywhere:
            starts = {fold.places.start for fold in self._folds}
            self._opened = set() if starts <= self._opened else starts
        elif fold := self._fold_around(place):
            self._opened ^= {fold.places.start}
        self._show_at(place)
        self.move_to(self.cursor)

    def redraw(self) -> None:
        self.reset(self.length, self.cursor)

    def action_choose(self) -> None:
        if self.place is not None and self._closed_fold(self.place):
            self.fold()
        else:
            self._chosen()

    def draw_heading(self, width: int) -> Strip:
        names = _HEADINGS
        if self.only is not None:
            names = names._replace(preview=[f"  {self.length:,} with “{self._filtered_by}” (esc)"])
        elif not self.length:
            names = names._replace(preview=["  no messages"])
        return self._draw_cells("  ", names, width)

    def draw_row(self, position: int, width: int) -> Strip:
        place = self.shown[position]
        if fold := self._closed_fold(place):
            inside = next((flag for at, flag in self._flags.items() if at in fold.places), " ")
            return self._draw_cells(inside, fold_row(self.run, fold), width)
        entry = Entry(self.run, place)
        flag = self._flags.get(place) or (("│", WARNING) if self._fold_around(place) else " ")
        if place not in self._flags and entry.calls_any(self.breakpoints):
            flag = ("●", LITERAL)
        return self._draw_cells(flag, row_of(entry), width)

    def _draw_cells(self, flag: Styled, row: Row, width: int) -> Strip:
        digits = len(str(len(self.run.index.message_places))) + 1
        left = [flag, cell((row.number, MUTED), digits, right=True)]
        if self.width >= _WIDTH_FOR_TURN_COLUMN:
            left.append(cell((row.turn, MUTED), max(digits, 4), right=True))
        left.append(cell(row.who, self._speaker_width))
        # A preview runs on into the columns that its row leaves empty.
        columns = list(dropwhile(lambda name: not getattr(row, name), self._right_columns))
        right: list[Styled] = [" "]
        for name in columns:
            value = (getattr(row, name) or ("-" if row.turn else ""), MUTED)
            right.append(cell(value, _RIGHT_COLUMNS[name], right=name in ("tokens", "time")))
        before, after = len(unstyled(*left)), min(len(unstyled(*right)), width // 2)
        preview = one_row(row.preview, width - before - after, self.found)
        return Strip.join([one_row(left, before), preview, one_row(right, after)])

    def _fold_around(self, place: int) -> Fold | None:
        position = bisect_right(self._folds, place, key=lambda fold: fold.places.start)
        if self.only is None and position and place in self._folds[position - 1].places:
            return self._folds[position - 1]
        return None

    def _closed_fold(self, place: int) -> Fold | None:
        fold = self._fold_around(place)
        return fold if fold and fold.places.start not in self._opened else None

    def _show_at(self, place: int | None) -> None:
        """Work out which rows are shown, and put the cursor on `place` or the nearest above it."""
        unfolded, position = array("l"), 0
        for fold in self._folds:
            if fold.places.start not in self._opened:
                unfolded += self.rows[position : bisect_right(self.rows, fold.places.start)]
                position = bisect_left(self.rows, fold.places.stop)
        self.shown = unfolded + self.rows[position:] if self.only is None else self.only
        self.reset(len(self.shown), bisect_right(self.shown, place or 0) - 1)
