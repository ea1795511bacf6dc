"""Tracks a run's state as its events arrive: counts, costs, open calls and failing requests."""

from collections import deque
from dataclasses import dataclass, field
from time import time as now
from typing import NamedTuple

from msgspec import Struct

from agentloop.diagnosis.protocol import Protocol
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.diagnosis.verdict import GuardPoint, Onset
from agentloop.diagnosis.view import View
from agentloop.trace.blocks import as_blocks, prose_in
from agentloop.trace.events import End, Failure, Message, Outcome, Request, RunStart
from agentloop.trace.history import tool_choice_in
from agentloop.trace.jsontext import Json
from agentloop.trace.prices import price
from agentloop.trace.turns import Turn, forbids_calls, met_stop_sequence
from agentloop.trace.usage import Tokens, tokens_used

_DAY = 86_400


class Spent(Struct, frozen=True, gc=False):
    """Running totals at one moment."""

    turns: int = 0
    tokens: Tokens = Tokens()
    usd: float = 0
    time: float | None = None
    listed: float | None = 0
    """Dollars at list price, for a log that gives none. None once some tokens have no price."""


class Start(NamedTuple):
    """Where a stall or other trouble began, and the run's totals as of its first attempt."""

    onset: Onset
    spent: Spent
    turn: Turn | None = None
    """None if it began with a request that got no reply."""

    @staticmethod
    def of(turn: Turn, spent: Spent) -> "Start":
        reply = turn.reply
        return Start(Onset(reply.index, turn.number, turn.calls_before, reply.line), spent, turn)


@dataclass
class Outage:
    """Requests that failed one after another."""

    start: Start
    requests: int = 0
    changes_of_model: int = 0
    model: object = None
    """The model that the latest request asked for."""
    recent: deque[Failure] = field(default_factory=lambda: deque(maxlen=Thresholds.final_phase))


@dataclass
class Forcing:
    """Turns on which `tool_choice` left the model no way to stop."""

    start: Start
    choice: Json
    turns: int = 0
    called: deque[str] = field(default_factory=lambda: deque(maxlen=Thresholds.window))


@dataclass
class Resending:
    """One request that was sent again after each reply, with nothing added."""

    start: Start
    requests: int
    """How many times it was sent, including in the runs just before this one."""


class Facts:
    def __init__(self, start: RunStart) -> None:
        self.start = start
        self.end: End | None = None
        self.view = View()
        self.protocol = Protocol(self.view)
        self.task, self.task_message = "", 0
        """What the user last said before the first turn, and in which message."""
        self.instructions: Message | None = None
        """The first system message, if the log has its system prompt among the messages."""
        self.hosts = {start.host} if start.host else set[str]()
        """The model servers that the run was recorded against."""
        self.reply: Message | None = None
        """The model's latest reply."""
        self.outage: Outage | None = None
        self.forcing: Forcing | None = None
        self.resending: Resending | None = None
        self.history_turns = 0
        """How many turns came with the first request, as its history."""
        self.running: dict[str, float | None] = {}
        """By call id, when each tool that has not returned was started."""
        self.waiting: Request | None = None
        """The request that has had neither a reply nor a failure."""
        self.guard: GuardPoint | None = None
        self.spent = Spent()
        self.calls = self.last_message = 0
        self.first_time = self.last_time = start.time
        self.has_stop_reasons = self.has_tool_choice = self.has_tool_starts = False
        self.wrapped_up = False
        """Whether the latest reply was asked for with the tools taken away."""
        self.guard_wrapped_up = False
        """Whether our own guard has asked for a last answer, which ends the run as stopped."""
        self.noted_at: int | None = None
        """The number of turns at the guard's note, if that note was its latest intervention."""
        self._could_write_action = False

    @property
    def system_prompt(self) -> str:
        system = self.view.history.settings.get("system")
        return prose_in(as_blocks(system or (self.instructions and self.instructions.content)))

    def add_message(self, message: Message) -> None:
        self.last_message = message.index
        self._record_time(message.time)

    def add_reply(self, reply: Message) -> None:
        self.add_message(reply)
        before = self.spent
        used, usd = tokens_used(reply.usage), before.usd + (reply.usd or 0)
        listed = None if usd else self._list_cost(reply, used, reply.reply)
        self.spent = Spent(before.turns + 1, before.tokens.plus(used), usd, reply.time, listed)
        self.wrapped_up = self.tools_withdrawn
        self.reply, self.outage, self.waiting = reply, None, None
        # Only the Messages API says whether it was a stop sequence that ended a reply.
        has_stops = met_stop_sequence(reply) or self.view.history.settings.get("stop_sequences")
        self._could_write_action = self.view.has_requests and bool(has_stops)
        self.running.clear()
        self.has_stop_reasons |= reply.stop_reason is not None
        self.has_tool_choice |= reply.tool_choice is not None

    def add_failure(self, failure: Failure) -> None:
        before = self.spent
        used = tokens_used(failure.usage)
        listed = self._list_cost(failure, used, failure.partial)
        self.spent = Spent(before.turns, before.tokens.plus(used), before.usd, failure.time, listed)
        model = self.view.history.settings.get("model")
        if self.outage is None:
            onset = Onset(self.last_message, before.turns, self.calls, failure.line)
            self.outage = Outage(Start(onset, self.spent), model=model)
        self.outage.changes_of_model += model != self.outage.model
        self.outage.model = model
        self.outage.requests += 1
        self.outage.recent.append(failure)
        self.waiting = None
        self._record_time(failure.time)

    def add_forced(self, turn: Turn, choice: Json) -> None:
        if self.forcing is None or self.forcing.choice != choice:
            self.forcing = Forcing(Start.of(turn, self.spent), choice)
        self.forcing.turns += 1
        self.forcing.called += (call.name for call in turn.calls)

    def add_resend(self, turn: Turn) -> None:
        if self.resending is None:
            self.resending = Resending(Start.of(turn, self.spent), self.start.samples_before + 1)
        self.resending.requests += 1

    def add_end(self, end: End) -> None:
        self.end = end
        self._record_time(end.time)

    @property
    def is_opening(self) -> bool:
        """Whether no request has had a reply yet."""
        return self.spent.turns == self.history_turns

    @property
    def tools_withdrawn(self) -> bool:
        """Whether the next request forbids the calls or written actions that the last allowed."""
        reply, settings = self.reply, self.view.history.settings
        if reply and reply.tool_choice:
            return forbids_calls(tool_choice_in(settings)) and not forbids_calls(reply.tool_choice)
        return self._could_write_action and not settings.get("stop_sequences")

    @property
    def outcome(self) -> Outcome:
        if self.guard_wrapped_up:
            return "stopped"
        return self.end.outcome if self.end else "unknown"

    @property
    def model(self) -> str | None:
        reply = (self.reply.reply if self.reply else None) or {}
        name = self.view.history.settings.get("model") or reply.get("model")
        return name if isinstance(name, str) else None

    def _list_cost(
        self, answer: Message | Failure, used: Tokens, about: Json | None
    ) -> float | None:
        """Return the run's cost at list prices with this answer added, or None if unknown."""
        before = self.spent.listed
        if before is None or self.start.recorded_live:  # a recorder prices what it can
            return None
        if not answer.usage or not used.total:
            return before
        # Some prices depend on the hour. A log without times must not depend on when it is read.
        time = answer.time or now() // _DAY * _DAY + _DAY / 2
        usd = price(answer.usage, self.view.history.settings, about, time, self.start.host)
        return None if usd is None else before + usd

    def _record_time(self, time: float | None) -> None:
        if time is not None:
            self.last_time = time
            self.first_time = self.first_time or time
