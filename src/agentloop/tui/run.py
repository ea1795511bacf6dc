"""One run as the inspector holds it: its events, rows and verdict, and the engine's marks."""

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.verdict import Finding, Verdict
from agentloop.trace.blocks import Call, answered_id, prose_in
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
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line

_EVENTS_TO_FIRST_PROVISIONAL = 200
_OPENING_MESSAGES = 4


class InspectedRun:
    """A run's events, rows and verdict. A row is identified by its event's place in the run.

    Rows are messages, failed attempts, notes, the end, and unfinished requests and tools.
    """

    def __init__(self, start: RunStart, file: TraceFile | None = None) -> None:
        self.index = RunIndex(start, file)
        self.marks = Marks()
        self.verdict: Verdict | None = None
        self.provisional: Verdict | None = None
        """While a long run has no verdict, that of the part which has been read."""
        self.provisional_due = _EVENTS_TO_FIRST_PROVISIONAL
        """The number of events at which to update it."""
        self.live = False
        """Whether the verdict is that of a run which is still going."""
        self.came_from: int | None = None
        """The sub-agent from which the user has just come back to this run."""
        self.failure_streaks: list[range] = []
        """The places spanned by each series of failed attempts with no message between them."""
        self.settled_rows = array("l")
        """The rows that will stay, whatever is read next."""
        self._unfinished: dict[str | None, int] = {}
        """By call id, the tools that no message has answered; under None, an open request."""

    def add(self, event: Event) -> None:
        place = len(self.index)
        self.index.add(event)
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

    def _add_failure(self, place: int) -> None:
        self._unfinished.pop(None, None)
        self.settled_rows.append(place)
        streaks, messages = self.failure_streaks, self.index.message_places
        if streaks and not (messages and messages[-1] > streaks[-1].start):
            streaks[-1] = range(streaks[-1].start, place + 1)
        else:
            streaks.append(range(place, place + 1))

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
    def task(self) -> str:
        """The opening words of the user's first message."""
        opening = (self.index[place] for place in self.index.message_places[:_OPENING_MESSAGES])
        asked = (each for each in opening if isinstance(each, Message) and each.role == "user")
        return one_line(next(filter(None, (prose_in(each.content) for each in asked)), ""), 200)

    @property
    def latest_verdict(self) -> Verdict | None:
        return self.verdict or self.provisional

    @property
    def onset(self) -> int | None:
        """The row where the runaway began. For failed requests, that is the first of them."""
        verdict = self.latest_verdict
        onset = verdict and verdict.onset
        place = self.index.place_of(onset.message) if onset else None
        if onset and onset.turn == len(self.index.turn_places) and self.failure_streaks:
            return self.failure_streaks[-1].start
        return place

    def findings(self) -> dict[int, list[Finding]]:
        """Return the verdict's findings, grouped by the row where each begins."""
        found: dict[int, list[Finding]] = {}
        for finding in self.verdict.findings if self.verdict else ():
            is_cause = finding.severity == "error"
            place = self.onset if is_cause else self.index.place_of(finding.first)
            if place is not None:
                found.setdefault(place, []).append(finding)
        return found


class Frequency(NamedTuple):
    """A distinct call or result: how often it occurred, and the slot of its first call."""

    times: int
    first: int
    is_result: bool = False
    varies: bool = False
    """Whether the results are similar but not identical. `first` is then for the commonest text."""


class Marks:
    """The engine's data on a run's completed turns. A call's slot is its index in the run."""

    def __init__(self) -> None:
        self.repeats = bytearray()
        """For each turn, 1 if it brought nothing new."""
        self.last_messages = array("l")
        self.written: dict[int, Call] = {}
        """By turn, an action that the reply wrote as text. These precede any real call."""
        self.speakers: set[str] = set()
        """The first two agents to reply, which is enough to tell whether there are several."""
        self.added_tools: tuple[Json, ...] = ()
        """The tools that messages have defined in the middle of the run."""
        self._first_slots = array("l", [0])
        self.call_keys = array("q")
        """By slot, a hash that is equal for the same call."""
        self.result_keys = array("q")
        """By slot, a hash that is equal for results that differ only in ids, times and the like."""
        self.echoes = array("l")
        """By slot, the latest earlier reply with the same or a similar call, or else -1."""
        self._text_keys = array("q")
        """By slot, a hash of the result's exact text, or -1 if there is no result."""

    def add(self, scored: ScoredTurn) -> None:
        turn = scored.turn
        for each in scored.calls:
            self.added_tools = each.toolbox.added
            earlier = each.same_call or (each.same_result if scored.weight else None)
            self.call_keys.append(each.fingerprint.key)
            self.result_keys.append(each.result.key)
            self._text_keys.append(-1 if each.call.result_message is None else hash(each.text))
            self.echoes.append(earlier.message if earlier else -1)
        if scored.calls and not turn.calls:
            self.written[turn.number] = replace(scored.calls[0].call, name="action", result=None)
        if turn.speaker and len(self.speakers) < 2:
            self.speakers.add(turn.speaker)
        self._first_slots.append(self._first_slots[-1] + len(scored.calls))
        self.last_messages.append(turn.last_message)
        self.repeats.append(scored.is_repeat)

    def is_repeat(self, turn: int) -> bool:
        return 0 <= turn < len(self.repeats) and bool(self.repeats[turn])

    def first_slot(self, turn: int) -> int:
        return self._first_slots[min(turn, len(self._first_slots) - 1)]

    def turn_of(self, slot: int) -> int:
        return bisect_right(self._first_slots, slot) - 1

    def tally_calls(self, turns: range) -> list[Frequency]:
        """Return the distinct calls, commonest first and then in the order of the run."""
        slots = range(self.first_slot(turns.start), self.first_slot(turns.stop))
        keys = self.call_keys[slots.start : slots.stop]
        firsts = dict(zip(reversed(keys), reversed(slots), strict=True))
        return [Frequency(times, firsts[key]) for key, times in Counter(keys).most_common()]

    def tally_results(self) -> list[Frequency]:
        """Return the distinct results. Those that the engine takes for the same count as one."""
        texts: dict[int, Counter[int]] = defaultdict(Counter)
        firsts: dict[int, int] = {}
        for slot, text in enumerate(self._text_keys[: self._first_slots[-1]]):
            if text != -1:
                texts[self.result_keys[slot]][text] += 1
                firsts.setdefault(text, slot)
        return [
            Frequency(alike.total(), firsts[alike.most_common(1)[0][0]], True, len(alike) > 1)
            for alike in texts.values()
        ]
