"""Checking which runs of a log were read completely, so that their verdicts can be trusted.

It also detects turns that were all read, but split into separate runs, merged into one reply or
listed newest first. A loop that is logged in one of those ways would look healthy.
"""

import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from agentloop.importers.files.turn_heuristics import USE_KNOWN_FORMAT
from agentloop.trace.blocks import is_call, prose_in, without_volatile_fields
from agentloop.trace.events import End, Event, Failure, Message, Note, Request, RunStart
from agentloop.trace.jsontext import dumps
from agentloop.trace.reader import Problem, Report

INCOMPLETE = "Some turns of this run were not read"
"""The text of the `Note` that marks a run as incomplete, once the cause has been reported."""

_SHORT = 4
"""A run with at most this many replies can repeat itself without being a runaway."""
_NO_CALLS = f"it holds tool results, but none of their calls: {USE_KNOWN_FORMAT}"
_FRAGMENTS = (
    "short runs in a row make the same calls, and may be the turns of one loop: "
    "save all of a conversation's messages in one list, or use `agentloop record`"
)
_MERGED_TURNS = (
    "one call is repeated many times with no result between, so turns cannot be told apart: "
    "save the results too, or use `agentloop record`"
)
_BACKWARDS = "its replies are listed newest first: save them in the order in which they were made"


@dataclass(slots=True)
class _RunFacts:
    """Facts gathered from the events of one run. Prompts and calls are kept as hashes."""

    start: RunStart
    last_line: int | None = None
    has_ended: bool = False
    is_incomplete: bool = False
    has_requests: bool = False
    has_results: bool = False
    has_failure: bool = False
    """Whether the log records a failure or an ending that explains a missing reply."""
    replies: int = 0
    calls: int = 0
    prompt: int | None = None
    first_calls: set[int] = field(default_factory=set)
    ends_on_calls: bool = False
    has_merged_turns: bool = False
    time: float | None = None
    net_time_reversals: int = 0
    """The number of replies that are older than the previous reply, minus the number of others."""

    @property
    def is_imported(self) -> bool:
        """Whether an importer built this run. A run exported from a trace has no origin."""
        return self.start.origin is not None and not self.start.recorded_live

    @property
    def is_empty(self) -> bool:
        return not (self.replies or self.has_failure or self.is_incomplete)

    def add(self, event: Event) -> None:
        self.last_line = event.line or self.last_line
        match event:
            case Message(producer="model"):
                self._add_reply(event)
            case Message(producer="tool"):
                self.has_results, self.has_merged_turns = True, False
            case Message(producer="user") if self.prompt is None:
                self.prompt = hash(prose_in(event.content))
            case Request():
                self.has_requests = True
            case Failure():
                self.has_failure = True
            case End(outcome=outcome):
                self.has_ended = True
                self.has_failure |= not self.has_requests and outcome not in ("finished", "unknown")
            case Note(text=text):
                self.is_incomplete |= text == INCOMPLETE

    def suspicion(self) -> str | None:
        """Return why the run looks misread, or None. A run with logged requests never does."""
        reasons = {
            _NO_CALLS: self.has_results and not (self.calls or self.is_incomplete),
            _MERGED_TURNS: self.has_merged_turns,
            _BACKWARDS: self.net_time_reversals > 2,
        }
        return next((text for text in reasons if reasons[text] and not self.has_requests), None)

    def fragment_key(self) -> object:
        """Return a key that fragments of one loop share, or None if this is a whole run.

        A separate trial of a task has a prompt and seldom repeats a call, or has a trace to itself.
        """
        is_odd = self.prompt is None or self.calls > len(self.first_calls)
        is_fragment = is_odd or (self.has_requests and self.start.name)
        if not (self.is_imported and is_fragment and self.ends_on_calls and self.replies <= _SHORT):
            return None
        name = self.prompt and self.start.name  # without a prompt it is only the id of a reply
        return name, self.prompt, self.first_calls

    def _add_reply(self, reply: Message) -> None:
        calls = list(filter(is_call, reply.content))
        self.replies += 1
        self.calls += len(calls)
        self.ends_on_calls = bool(calls)
        if self.replies <= _SHORT or len(calls) > _SHORT:
            made = Counter(hash(dumps(without_volatile_fields(call))) for call in calls)
            self.first_calls.update(made if self.replies <= _SHORT else ())
            # A stop reason or a count of tokens shows that it came from the model as one reply.
            is_whole = reply.stop_reason or reply.usage
            self.has_merged_turns |= max(made.values(), default=0) > _SHORT and not is_whole
        if self.time and reply.time:
            self.net_time_reversals += 1 if reply.time < self.time else -1
        self.time = reply.time


class ReadingCheck:
    """Watches a log's events as they are read, and then says which runs were read in full."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._runs: dict[int, _RunFacts] = {}
        self.empty: list[int] = []
        """The numbers of the runs that have no turn, and no failure that explains it."""

    @property
    def found_nothing(self) -> bool:
        return len(self.empty) == len(self._runs)

    def watch_trace(self, events: Iterable[Event]) -> Iterator[Event]:
        """Yield the events, and track only run starts and ends: a trace can only lose lines."""
        for event in events:
            if type(event) is RunStart:
                self._runs[event.run] = _RunFacts(event, last_line=-1)
            elif type(event) is End:
                self._runs[event.run].add(event)
            yield event

    def watch_import(self, events: Iterable[Event]) -> Iterator[Event]:
        """Yield the events, and then report each way in which runs look misread."""
        for event in events:
            if type(event) is RunStart:
                self._runs[event.run] = _RunFacts(event)
            self._runs[event.run].add(event)
            yield event
        imported = [run for run in self._runs.values() if run.is_imported]
        suspects = [(run, suspicion) for run in imported if (suspicion := run.suspicion())]
        for shared, group in groupby(imported, _RunFacts.fragment_key):
            if shared and len(fragments := list(group)) > _SHORT:
                suspects += [(run, _FRAGMENTS) for run in fragments]
        for run, _ in suspects:
            run.is_incomplete = True
        for suspicion, run in {suspicion: run for run, suspicion in reversed(suspects)}.items():
            self._report(Problem(run.start.line, suspicion, unread=True))
        self.empty = [run.start.run for run in imported if run.is_empty]

    def trusted(
        self, runs: Iterable[tuple[int, bool]], lost_lines: list[int], *, is_cut_off: bool
    ) -> set[int]:
        """Return the runs whose verdicts can be trusted, given (number, is runaway) pairs.

        "No runaway" needs the whole run. A runaway in the part that was read stands whatever else
        was lost, unless all the calls were lost, which would make any run look stuck.
        """
        incomplete = {number for number, run in self._runs.items() if run.is_incomplete}
        invalid = {*self.empty, *(number for number in incomplete if not self._runs[number].calls)}
        if is_cut_off:  # the last run has lost its end, and so has any other that was still open
            incomplete.update(list(self._runs)[-1:])
            lost_lines = [*lost_lines, sys.maxsize]
        incomplete |= self._with_lost_lines(sorted(lost_lines))
        return {n for n, ran_away in runs if n not in invalid and (ran_away or n not in incomplete)}

    def _with_lost_lines(self, lost: list[int]) -> set[int]:
        """Return the runs that an unread line may belong to. A run on a single line has none."""
        found = set()
        for number, run in self._runs.items() if lost else ():
            if run.start.line and run.start.line != run.last_line:
                place = bisect_left(lost, run.start.line if number else 0)
                is_open = not run.has_ended or run.last_line is None
                if place < len(lost) and (is_open or lost[place] <= (run.last_line or 0)):
                    found.add(number)
        return found
