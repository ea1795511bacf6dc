"""The timeline widget, which lists a run's messages and other events, one to a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from textual.message import Message
from textual.strip import Strip

from agentloop.tui.model.entry import Entry
from agentloop.tui.model.outline import Outline
from agentloop.tui.model.run import InspectedRun
from agentloop.tui.model.search import calling, findings_by_place
from agentloop.tui.pages.lines import BAD, LITERAL, MUTED, WARNING, Styled, text_of
from agentloop.tui.pages.rows import Row, fold_row, row_of
from agentloop.tui.widgets.drawing import cell, one_row
from agentloop.tui.widgets.lines import Listing

_HEADINGS = Row("from", ["  message"], "#", "turn", "choice", "stop", "tokens", "time")
_RIGHT_COLUMNS = {"tool_choice": 6, "stop_reason": 10, "tokens": 6, "time": 7}
"""The columns on the right, with their widths."""
_SHORTEST_SPEAKER, _LONGEST_SPEAKER = 6, 18
_WIDTH_FOR_TURN_COLUMN = 100
_TURNS_SAMPLED = 12


class Timeline(Listing):
    @dataclass
    class Chosen(Message):
        """The user wants to read the row at the cursor."""

    def __init__(self, run: InspectedRun, moved: Callable[[], None]) -> None:
        super().__init__(moved, classes="pane")
        self.run = run
        self.outline = Outline(run)
        self.breakpoints: set[str] = set()
        self.found = ""
        self.filtered_by = ""
        self._flags: dict[int, Styled] = {}
        self._right_columns: list[str] = []
        self._speaker_width = _SHORTEST_SPEAKER

    @property
    def place(self) -> int | None:
        """The place in the run of the row at the cursor."""
        return self.outline.shown[self.cursor] if self.length else None

    def update(self) -> None:
        """Refresh the rows with what has been read, leaving the cursor on its row."""
        place, run = self.place, self.run
        self.outline.update()
        self._flags = dict.fromkeys(findings_by_place(run), ("!", f"bold {WARNING}"))
        if (onset := run.onset) is not None:
            self._flags[onset] = ("◆", BAD)
        turns = len(run.index.turn_places)
        sampled = range(turns - 1, -1, -max(turns // _TURNS_SAMPLED, 1))
        rows = [row_of(Entry.of_turn(run, turn)) for turn in sampled]
        self._right_columns = [
            name for name in _RIGHT_COLUMNS if not rows or any(getattr(r, name) for r in rows)
        ]
        speakers = [text_of(row.who) for row in rows] + ["parent agent"] * run.index.start.depth
        self._speaker_width = min(max([_SHORTEST_SPEAKER, *map(len, speakers)]), _LONGEST_SPEAKER)
        self._reset_at(place)

    def put(self, place: int) -> None:
        """Reveal a row and put the cursor on it, without calling the `moved` callback."""
        self.outline.reveal(place)
        self._reset_at(place)

    def go_to(self, place: int) -> None:
        self.put(place)
        self.move_to(self.cursor)

    def filter(self, query: str, only: Sequence[int] | None) -> None:
        place, self.filtered_by = self.place, query
        self.outline.filter(only)
        self._reset_at(place)
        self.move_to(self.cursor)

    def fold(self, *, everywhere: bool = False) -> None:
        if (place := self.place) is not None:
            self.outline.toggle_all() if everywhere else self.outline.toggle(place)
            self._reset_at(place)
            self.move_to(self.cursor)

    def redraw(self) -> None:
        self.reset(self.length, self.cursor)

    def action_choose(self) -> None:
        if self.place is not None and self.outline.closed_fold(self.place):
            self.fold()
        else:
            self.post_message(self.Chosen())

    def draw_heading(self, width: int) -> Strip:
        names = _HEADINGS
        if self.outline.only is not None:
            names = names._replace(preview=[f"  {self.length:,} with “{self.filtered_by}” (esc)"])
        elif not self.length:
            names = names._replace(preview=["  no messages"])
        return self._draw_cells("  ", names, width)

    def draw_row(self, position: int, width: int) -> Strip:
        place = self.outline.shown[position]
        if fold := self.outline.closed_fold(place):
            inside = next((flag for at, flag in self._flags.items() if at in fold.places), " ")
            return self._draw_cells(inside, fold_row(self.run, fold), width)
        entry = Entry(self.run, place)
        flag = self._flags.get(place) or (
            ("│", WARNING) if self.outline.fold_around(place) else " "
        )
        if place not in self._flags and calling(self.breakpoints)(entry):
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
        before, after = len(text_of(*left)), min(len(text_of(*right)), width // 2)
        preview = one_row(row.preview, width - before - after, self.found)
        return Strip.join([one_row(left, before), preview, one_row(right, after)])

    def _reset_at(self, place: int | None) -> None:
        self.reset(len(self.outline.shown), self.outline.position_of(place or 0))
