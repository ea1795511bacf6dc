"""Tracks live conversations: closes idle runs, and carries state into a conversation's next run.

A run ends when it has been idle for a while, so that a service can be recorded in bounded memory.
It also ends when the guard stops it. If its conversation goes on, that opens another run, which
takes over the steps used and the guard's notes.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.apis.base import Api
from agentloop.capture.hooks import PendingRequest, Send
from agentloop.capture.recorder import LiveRun, Recorder
from agentloop.stitch.digests import Sent
from agentloop.stitch.messages import StitchedRun
from agentloop.stitch.runs import Envelope, Placement, Stitcher
from agentloop.stitch.search import RunSearch
from agentloop.trace.blocks import calls_in, prose_in
from agentloop.trace.events import End, Failure, Intervention, Message, RunStart, ToolStart
from agentloop.trace.jsontext import Json
from agentloop.trace.text import STAMP
from agentloop.trace.turns import is_final


class IdleLimit(NamedTuple):
    """A run is closed after `seconds` without a request, or once `newer_runs` have opened."""

    seconds: float
    newer_runs: int


ANSWERED = IdleLimit(300, 1000)
INSIDE_A_TOOL = IdleLimit(24 * 3600, 2500)
REMEMBERED = 4000
"""How many closed conversations are kept, to be recognised if they continue."""
REMEMBERED_GUARDED = 1000
"""How many more are kept among those that the guard or a limit has acted on."""
OUTAGE_PAUSE = 10.0
"""Seconds for which a run is refused after too many failed requests."""

_SCAN_SECONDS, _SCAN_RUNS = 5.0, 16
_IDLE = End(outcome="unknown", reason="idle", detail="The conversation went idle.")
_FINISH_TOOL = End(outcome="finished", reason="finish_tool")
_NUDGE = re.compile(
    r"(?i)\W*(?:(?:please|ok|okay|now|and|continue|proceed|resume|retry|try again|go on|go ahead"
    r"|carry on|keep going)\W*)*"
)
_QUOTES_REFUSAL = re.compile(r"agentloop(?:_stopped|: )")
_MOST_ALIKE = 2
"""How many new requests may differ only in numbers and ids, as a harness's retries do."""


@dataclass(slots=True)
class _Carryover:
    """What a run passes on to the next run of its conversation."""

    steps: int
    intervened_at: int | None
    notes: list[Intervention]
    stop: End | None
    """The run's `End`, if the guard stopped it for a loop and not for an outage."""


class _Restart(NamedTuple):
    """Why a conversation goes on in a new run."""

    after: str
    new_request: int | None = None
    """A digest of the user's new request, if that is the reason."""


@dataclass(slots=True)
class _Conversation:
    run: StitchedRun
    began: float
    active_at: float = 0
    runs_opened: int = 0
    """How many runs the recording had opened at `active_at`."""
    new_requests: tuple[int, ...] = ()
    """The digests of the user requests that have lifted a stop by the guard."""
    carryover: _Carryover | None = None
    """Set when its run closes, and cleared when its next run has inherited it."""


class Conversations:
    """Assigns requests to runs, and closes runs. Hold the recorder's lock for every call."""

    def __init__(self, recorder: Recorder, start: RunStart, *, closes_idle: bool) -> None:
        self._recorder, self._closes_idle = recorder, closes_idle
        self.stitcher = Stitcher(start, is_live=True)
        self._open: dict[int, _Conversation] = {}
        self._closed: dict[int, _Conversation] = {}
        self._closed_guarded: dict[int, _Conversation] = {}
        self._scanned_at, self._scanned_runs = time.monotonic(), 0

    def number_for(self, api: Api, body: Json) -> int:
        """Return the number of the run that a request would be placed in."""
        asked, run = self.stitcher.find(api, body, None)
        return run.number if run and not self._restart_reason(asked, run) else self.stitcher.opened

    def place(self, api: Api, envelope: Envelope, body: Json) -> Placement:
        """Add a request to its conversation's run, or to a new one if that has ended."""
        asked, run = self.stitcher.find(api, body, time.time())
        if run is None:
            overtaken = asked.overtaken_run()
            placement = self.stitcher.place(asked, None, envelope)
            conversation = _Conversation(self.stitcher.runs[placement.run], time.monotonic())
            if overtaken:  # the client used part of a reply and left its stream open
                carryover = _carryover_of(self._recorder.runs[overtaken.number])
                carryover.steps, carryover.notes = carryover.steps + 1, []
                conversation.carryover = carryover
        elif restart := self._restart_reason(asked, run):
            conversation = self._prepare_next_run(asked, run, restart)
            placement = self.stitcher.place(asked, None, envelope, after=restart.after)
            conversation.run = self.stitcher.runs[placement.run]
        else:
            return self.stitcher.place(asked, run, envelope)
        self._open[placement.run] = conversation
        return placement

    def resume(self, request: PendingRequest) -> Send:
        """Copy the previous run's steps, notes and stop into a conversation's new run. A hook."""
        run = request.record()
        conversation = self._open[run.number]
        carryover, conversation.carryover = conversation.carryover, None
        if carryover:
            run.steps, run.intervened_at = carryover.steps, carryover.intervened_at
            run.is_announced = carryover.stop is not None
            for event in filter(None, (*carryover.notes, carryover.stop)):
                self._recorder.record(replace(event, run=run.number, time=None))
        return Send()

    def finish(
        self, placement: Placement, answer: Message | Failure, seconds: float | None
    ) -> None:
        """Pass a request's reply or failure to the stitcher, and mark its run as active."""
        self.stitcher.finish(placement, answer, seconds)
        conversation = self._open[placement.run]
        conversation.active_at, conversation.runs_opened = time.monotonic(), self.stitcher.opened

    def record_answer(
        self, placement: Placement, answer: Message | Failure, seconds: float | None
    ) -> None:
        """Write an answer and a `ToolStart` per call, so a killed run shows what was running.

        `seconds` is None if a hook gave the answer, which then counts against no limit.
        """
        self.finish(placement, answer, seconds)
        write = self._recorder.inherit if seconds is None else self._recorder.record
        calls = calls_in(answer) if isinstance(answer, Message) else []
        write(answer, *(ToolStart(run=answer.run, id=call.id, name=call.name) for call in calls))
        if calls:
            engine = self._recorder.runs[answer.run].engine
            self._open[answer.run].run.called_finish_tool = engine.awaits_finish_tool

    def under_way(self) -> Iterator[StitchedRun]:
        """Yield each run that is waiting for the model, or is inside a tool."""
        runs = (each.run for each in self._open.values())
        return (run for run in runs if run.answer is None or _is_inside_tool(run))

    def close_idle(self) -> None:
        """Close the runs that have gone idle. The scan is throttled, so call this often."""
        now, opened = time.monotonic(), self.stitcher.opened
        is_due = now > self._scanned_at + _SCAN_SECONDS or opened > self._scanned_runs + _SCAN_RUNS
        if not (self._closes_idle and is_due):
            return
        self._scanned_at, self._scanned_runs = now, opened
        for conversation in [each for each in self._open.values() if _is_idle(each, now, opened)]:
            was_refused = self._recorder.runs[conversation.run.number].end is not None
            carryover = self._close(conversation)
            self._remember(conversation, bool(was_refused or carryover.notes or carryover.stop))

    def close_all(self, end: End, *, cut_short: bool) -> None:
        """End each run as its last exchange says, and otherwise with `end`.

        A run whose last request failed may have been about to retry, if it was `cut_short`.
        """
        for run in (each.run for each in self._open.values()):
            own = _inferred_end(run, otherwise=end)
            if (own.outcome == "finished" or not cut_short) and run.number in self._recorder.runs:
                self._recorder.record(own)
        self._recorder.close(end)

    def _restart_reason(self, asked: RunSearch, run: StitchedRun) -> _Restart | None:
        """Return why a request of this run's conversation opens another run, if it does."""
        conversation, live = self._conversation_of(run), self._recorder.runs.get(run.number)
        if live and not (live.guard_end or (live.end and live.end.outcome == "stopped")):
            return None
        carryover = _carryover_of(live) if live else conversation.carryover
        if carryover and carryover.stop:
            if digest := _new_request_in(asked, run, conversation.new_requests):
                return _Restart("guard", digest)
        elif live and live.end and _may_try_again(asked, run, live.end.time or 0):
            return _Restart("guard")
        return None if live else _Restart("idle")

    def _conversation_of(self, run: StitchedRun) -> _Conversation:
        number = run.number
        return self._open.get(number) or self._closed.get(number) or self._closed_guarded[number]

    def _prepare_next_run(
        self, asked: RunSearch, run: StitchedRun, restart: _Restart
    ) -> _Conversation:
        """Close and forget the run, and prepare the carryover for the conversation's next run."""
        conversation = self._conversation_of(run)
        carryover = (
            self._close(conversation) if run.number in self._open else conversation.carryover
        )
        assert carryover is not None
        self._closed.pop(run.number, None)
        self._closed_guarded.pop(run.number, None)
        places = run.places_in(asked.body, asked.messages) if carryover.notes else {}
        notes = [note for note in carryover.notes if note.message in places]
        carryover.notes = [replace(note, message=places[note.message]) for note in notes]
        if restart.after == "guard":
            carryover.intervened_at = carryover.stop = None
        if restart.new_request:
            conversation.new_requests += (restart.new_request,)
        self.stitcher.forget(run)
        return conversation

    def _close(self, conversation: _Conversation) -> _Carryover:
        """End the conversation's run, and return what it passes on."""
        number = conversation.run.number
        conversation.carryover = _carryover_of(self._recorder.runs[number])
        self._recorder.record(_inferred_end(conversation.run, otherwise=_IDLE))
        del self._open[number]
        if self._closes_idle:
            self._recorder.release(number)
        return conversation.carryover

    def _remember(self, conversation: _Conversation, is_guarded: bool) -> None:
        """Keep a closed conversation in case it continues, and forget the oldest if need be."""
        run = conversation.run
        # If a failed or refused opening request comes again this late, it is another job's.
        if isinstance(run.answer, Failure) and not run.is_past_opening:
            self.stitcher.forget(run)
            return
        closed = self._closed_guarded if is_guarded else self._closed
        closed[run.number] = conversation
        if len(closed) > (REMEMBERED_GUARDED if is_guarded else REMEMBERED):
            self.stitcher.forget(closed.pop(next(iter(closed))).run)


def _carryover_of(run: LiveRun) -> _Carryover:
    notes = [each for each in run.interventions if each.action == "note"]
    stop = run.guard_end or (run.end if run.end and run.end.outcome == "stopped" else None)
    stop = None if stop is None or run.engine.in_outage else replace(stop, work=None)
    return _Carryover(run.steps, run.intervened_at, notes, stop)


def _is_inside_tool(run: StitchedRun) -> bool:
    return isinstance(run.answer, Message) and not (is_final(run.answer) or run.called_finish_tool)


def _is_idle(conversation: _Conversation, now: float, opened: int) -> bool:
    """Return whether to close the run. A long one waits longer: reopening rewrites its history."""
    seconds, newer_runs = now - conversation.active_at, opened - conversation.runs_opened
    if conversation.run.answer is None or (
        seconds < ANSWERED.seconds and newer_runs < ANSWERED.newer_runs
    ):
        return False
    if seconds >= INSIDE_A_TOOL.seconds or newer_runs >= INSIDE_A_TOOL.newer_runs:
        return True
    lasted = conversation.active_at - conversation.began
    is_long_enough = newer_runs >= ANSWERED.newer_runs or seconds >= 2 * lasted
    return is_long_enough and not _is_inside_tool(conversation.run)


def _may_try_again(asked: RunSearch, run: StitchedRun, stopped_at: float) -> bool:
    """Return whether to let a request through after its run was stopped in an outage.

    The outage may be over, and an opening request may belong to another job.
    """
    is_new = not all(map(run.has_held, asked.messages.sent[-1:]))
    return not run.is_past_opening or is_new or time.time() >= stopped_at + OUTAGE_PAUSE


def _inferred_end(run: StitchedRun, otherwise: End) -> End:
    """Return how the run ended, if nothing follows its last exchange."""
    took_finish_tool = run.called_finish_tool and run.answer and otherwise.outcome == "unknown"
    return run.end() or replace(_FINISH_TOOL if took_finish_tool else otherwise, run=run.number)


def _new_request_in(asked: RunSearch, run: StitchedRun, earlier: tuple[int, ...]) -> int | None:
    """Return a digest of the new user text in a request, or None if it asks for nothing new.

    A harness's nudge is not new. `earlier` has the digests that have already lifted a stop.
    """
    sent = asked.messages.sent
    unanswered = takewhile(lambda message: message.role != "assistant", reversed(sent))
    added = [each for each in unanswered if each.role == "user" and not run.has_held(each)]
    known = {text for each in sent if each not in added for text in _texts_in(each)}
    for text in (text for each in added for text in _texts_in(each)):
        if text in known or _NUDGE.fullmatch(text) or _QUOTES_REFUSAL.search(text):
            continue
        digest = hash(re.sub(rf"{STAMP}|\b[^\W\d]*+\d\w*", "", text))
        # Where two agents talk to each other, each one's reply is the other's user message.
        if earlier.count(digest) < _MOST_ALIKE and not asked.was_said_by_model(text):
            return digest
    return None


def _texts_in(message: Sent) -> list[str]:
    return [text for block in message.content if (text := prose_in([block]).strip())]
