"""One run as the inspector holds it: its event index, its rows and its verdict."""

from array import array
from bisect import bisect_right
from itertools import count

from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.verdict import Verdict
from agentloop.review.verdicts import verdict_with_cached_review
from agentloop.trace.blocks import answered_id, prose_in
from agentloop.trace.events import (
    End,
    Event,
    Failure,
    Intervention,
    Message,
    Note,
    Request,
    RunStart,
    ToolEnd,
    ToolStart,
)
from agentloop.trace.index import RunIndex, TraceFile
from agentloop.trace.text import one_line
from agentloop.tui.model.marks import Marks

_EVENTS_TO_FIRST_PROVISIONAL = 200
_EVENTS_PER_PROVISIONAL = 5000
_OPENING_MESSAGES = 4


class InspectedRun:
    """A run's events, rows and verdict. A row is identified by its event's place in the run.

    Rows are messages, failed attempts, notes, the end, and unfinished requests and tools.
    """

    def __init__(self, start: RunStart, settings: Settings, file: TraceFile | None = None) -> None:
        self.index = RunIndex(start, file)
        self.marks = Marks()
        self.verdict: Verdict | None = None
        self.provisional: Verdict | None = None
        """While a long run has no verdict, that of the part which has been read."""
        self.live = False
        """Whether the verdict is that of a run which is still going."""
        self.failure_streaks: list[range] = []
        """The places spanned by each series of failed attempts with no message between them."""
        self.settled_rows = array("l")
        """The rows that will stay, whatever is read next."""
        self._unfinished: dict[str | None, int] = {}
        """By call id, the tools that no message has answered; under None, an open request."""
        self._settings = settings
        self._engine: Engine | None = Engine(start, settings, self.marks.add)
        """None once the run has ended: as in `diagnose`, later events do not count."""
        self._places = count(1)
        self._judged_at = 0
        self._provisional_due = _EVENTS_TO_FIRST_PROVISIONAL

    def add(self, event: Event, masked: Event) -> None:
        """Feed the original event to the engine, and index its masked copy for display."""
        if self._engine:
            self._engine.feed(event)
        self.index.add(masked)
        self._add_row(masked, next(self._places))

    def judge(self, source: str, format: str, *, live: bool) -> None:
        """Bring the verdict up to date. With `live`, more may follow unless the run has ended."""
        if self._engine and self._judged_at != len(self.index):
            self._judged_at, self.live = len(self.index), live and self.index.end is None
            if not self.live:
                self._engine.finish()
                self.verdict = verdict_with_cached_review(
                    self._engine, source, format, self._settings
                )
            else:
                self.verdict = self._engine.verdict(source, format)
            self._engine = None if self.index.end else self._engine

    def judge_so_far(self, source: str, format: str) -> None:
        """Update the provisional verdict when due: soon after the start, then at intervals."""
        if self._engine and not self.verdict and len(self.index) >= self._provisional_due:
            self.provisional = self._engine.verdict(source, format)
            self._provisional_due = len(self.index) + min(len(self.index), _EVENTS_PER_PROVISIONAL)

    @property
    def task(self) -> str:
        """The opening words of the user's first message."""
        opening = (self.index[place] for place in self.index.message_places[:_OPENING_MESSAGES])
        asked = (each for each in opening if isinstance(each, Message) and each.role == "user")
        return one_line(next(filter(None, (prose_in(each.content) for each in asked)), ""), 200)

    @property
    def latest_verdict(self) -> Verdict | None:
        return self.verdict or self.provisional

    def _add_row(self, event: Event, place: int) -> None:
        if type(event) is Message:
            self.settled_rows.append(place)
            if event.producer == "model":
                self._unfinished.pop(None, None)
            elif self._unfinished:
                for block in event.content:
                    self._unfinished.pop(str(answered_id(block)), None)
        elif type(event) is Request:
            self._unfinished[None] = place
        elif type(event) is ToolStart:
            self._unfinished[event.id] = place
        elif type(event) is ToolEnd:
            self._unfinished.pop(event.id, None)
            if event.timed_out:
                self.settled_rows.append(place)
            elif event.result is not None:
                self._unfinished[event.id] = place
        elif type(event) is Failure:
            self._add_failure(place)
        elif type(event) in (Note, Intervention, End):
            self.settled_rows.append(place)

    def rows(self) -> "array[int]":
        """Return the places of all current rows in order, including unfinished ones."""
        unfinished = list(self._unfinished.values())
        rows = self.settled_rows[:]
        for place in sorted(unfinished):
            rows.insert(bisect_right(rows, place), place)
        return rows

    def row_after(self, place: int) -> int | None:
        """Return the place of the next message, failure or end, else of an unfinished row."""
        for position in range(bisect_right(self.settled_rows, place), len(self.settled_rows)):
            if isinstance(self.index[self.settled_rows[position]], Message | Failure | End):
                return self.settled_rows[position]
        return min((at for at in list(self._unfinished.values()) if at > place), default=None)

    @property
    def onset(self) -> int | None:
        """The row where the runaway began. For failed requests, that is the first of them."""
        verdict = self.latest_verdict
        onset = verdict and verdict.onset
        place = self.index.place_of(onset.message) if onset else None
        if onset and onset.turn == len(self.index.turn_places) and self.failure_streaks:
            return self.failure_streaks[-1].start
        return place

    def _add_failure(self, place: int) -> None:
        self._unfinished.pop(None, None)
        self.settled_rows.append(place)
        streaks, messages = self.failure_streaks, self.index.message_places
        if streaks and not (messages and messages[-1] > streaks[-1].start):
            streaks[-1] = range(streaks[-1].start, place + 1)
        else:
            streaks.append(range(place, place + 1))
