"""Works out which of a run's rows are visible after folding and filtering."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentloop.tui.model.run import InspectedRun

_FEWEST_FOLDED = 3
_STALE_TURNS = re.compile(b"\1{%d,}" % _FEWEST_FOLDED)


class Fold(NamedTuple):
    """Rows that can be collapsed: consecutive stale turns, or retries of a failed request."""

    places: range
    times: int
    turns: range | None = None


class Outline:
    """The visible rows, as of the last `update`. A closed fold shows only its first row."""

    def __init__(self, run: InspectedRun) -> None:
        self.run = run
        self.shown: Sequence[int] = ()
        self.rows = array("l")
        self.only: Sequence[int] | None = None
        """The rows that a filter lets through. Nothing is folded while there is one."""
        self._folds: list[Fold] = []
        self._opened: set[int] = set()

    def update(self) -> None:
        """Rebuild the rows and folds from what has been read so far."""
        self.rows = self.run.rows()
        self._folds = []
        found = [*self._stale_turn_folds(), *self._retry_folds()]
        for fold in sorted(found, key=lambda fold: fold.places.start):
            if not self._folds or fold.places.start >= self._folds[-1].places.stop:
                self._folds.append(fold)
        self._compute_shown()

    def filter(self, only: Sequence[int] | None) -> None:
        self.only = only
        self._compute_shown()

    def position_of(self, place: int) -> int:
        """Return the position in `shown` of `place`, or of the nearest visible row above it."""
        return max(bisect_right(self.shown, place) - 1, 0)

    def fold_around(self, place: int) -> Fold | None:
        position = bisect_right(self._folds, place, key=lambda fold: fold.places.start)
        if self.only is None and position and place in self._folds[position - 1].places:
            return self._folds[position - 1]
        return None

    def closed_fold(self, place: int) -> Fold | None:
        fold = self.fold_around(place)
        return fold if fold and fold.places.start not in self._opened else None

    def reveal(self, place: int) -> None:
        """Open the fold, or drop the filter, that hides `place`."""
        if self.only is not None and place not in self.only:
            self.filter(None)
        if self.closed_fold(place):
            self.toggle(place)

    def toggle(self, place: int) -> None:
        if fold := self.fold_around(place):
            self._opened ^= {fold.places.start}
            self._compute_shown()

    def toggle_all(self) -> None:
        """Open every fold or, if all are open, close them."""
        starts = {fold.places.start for fold in self._folds}
        self._opened = set() if starts <= self._opened else starts
        self._compute_shown()

    def _compute_shown(self) -> None:
        if self.only is not None:
            self.shown = self.only
            return
        shown, position = array("l"), 0
        for fold in self._folds:
            if fold.places.start not in self._opened:
                shown += self.rows[position : bisect_right(self.rows, fold.places.start)]
                position = bisect_left(self.rows, fold.places.stop)
        self.shown = shown + self.rows[position:]

    def _stale_turn_folds(self) -> Iterator[Fold]:
        index, verdict = self.run.index, self.run.latest_verdict
        repeats = bytearray(self.run.marks.repeats)
        if verdict and verdict.onset and verdict.onset.turn < len(repeats):
            repeats[verdict.onset.turn] = 0  # it is what the others repeat, so it stays in view
        # The guard's notes stay in view, and so do the replies to them.
        for place in index.intervention_places[:]:
            if (turn := index.turn_at(place) + 1) < len(repeats):
                repeats[turn] = 0
        for stale in _STALE_TURNS.finditer(repeats):
            turns = range(*stale.span())
            last = index.place_of(self.run.marks.last_messages[turns[-1]]) or 0
            yield Fold(range(index.turn_places[turns.start], last + 1), len(turns), turns)

    def _retry_folds(self) -> Iterator[Fold]:
        for streak in self.run.failure_streaks[:]:
            second = bisect_right(self.rows, streak.start)
            times = bisect_left(self.rows, streak.stop) - second
            if times >= _FEWEST_FOLDED:
                yield Fold(range(self.rows[second], streak.stop), times)
