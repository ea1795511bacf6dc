"""Summarises a run as columns for the overview strip, each covering one or more turns."""

from functools import cache
from math import ceil
from typing import NamedTuple

from agentloop.present.parts import is_error
from agentloop.trace.events import Message
from agentloop.trace.usage import tokens_in
from agentloop.tui.model.entry import Entry
from agentloop.tui.model.run import InspectedRun

_SAMPLES_PER_COLUMN = 3
"""How many of a column's turns are checked for errors, since matching error text is slow."""


class Column(NamedTuple):
    """A summary of consecutive turns. A flag is set if it holds for at least half of them."""

    turn: int
    """The first of them."""
    repeated: bool
    failed: bool
    context: int
    """The tokens that the model read at the last of them; 0 if the log does not say."""


class Profile:
    """Computes a run's columns, and caches which turns got an error."""

    def __init__(self, run: InspectedRun) -> None:
        self._run = run
        self._cached_has_error = cache(self._has_error_result)

    def columns(self, most: int) -> list[Column]:
        """Return up to `most` columns. A failed request counts against the turn it asked for."""
        index = self._run.index
        refused = {index.turn_at(streak.start) + 1 for streak in self._run.failure_streaks[:]}
        total = max(len(index.turn_places), max(refused, default=-1) + 1)
        width = min(total, most)
        columns = []
        for column in range(width):
            first = column * total // width
            turns = range(first, (column + 1) * total // width)
            columns.append(self._column(turns, refused))
        return columns

    def _column(self, turns: range, refused: set[int]) -> Column:
        index, repeats = self._run.index, self._run.marks.repeats
        # Until there is a verdict, the time is better spent on reaching it.
        readable = len(repeats) if self._run.verdict else 0
        sample = turns[:: ceil(len(turns) / _SAMPLES_PER_COLUMN)]
        failed = sum(t in refused or (t < readable and self._cached_has_error(t)) for t in sample)
        repeated = repeats.count(1, turns.start, turns.stop)
        has_reply = turns.stop <= len(index.turn_places)
        reply = index[index.turn_places[turns[-1]]] if has_reply else None
        context = tokens_in(reply.usage).context if isinstance(reply, Message) else 0
        return Column(turns.start, 2 * repeated >= len(turns), 2 * failed >= len(sample), context)

    def _has_error_result(self, turn: int) -> bool:
        reply = Entry.of_turn(self._run, turn)
        results = (reply.with_result(site).result for site in reply.all_calls)
        return any(map(is_error, filter(None, results)))
