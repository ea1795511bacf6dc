"""Tracks a run's state as its events arrive: the model's context, costs and failing requests."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field
from time import time as now

from agentloop.diagnosis.features.results import digest_middle
from agentloop.diagnosis.steps import ScoredTurn, Spent, Start
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.diagnosis.verdict import GuardPoint, Onset
from agentloop.trace.blocks import Call, as_blocks, is_call, prose_in, results_in, signature_of
from agentloop.trace.events import (
    End,
    Failure,
    Message,
    Outcome,
    Request,
    Revision,
    RunStart,
    Setup,
)
from agentloop.trace.history import History, tool_choice_in
from agentloop.trace.jsontext import Json
from agentloop.trace.prices import price
from agentloop.trace.toolbox import NO_TOOLS, Toolbox
from agentloop.trace.turns import Turn, forbids_calls, met_stop_sequence
from agentloop.trace.usage import tokens_used

_DAY = 86_400


@dataclass
class Outage:
    """Requests that failed one after another."""

    start: Start
    model: object
    """The model that the latest request asked for."""
    requests: int = 0
    changes_of_model: int = 0
    recent: deque[Failure] = field(default_factory=lambda: deque(maxlen=Thresholds.final_phase))


@dataclass
class Streak:
    """Turns in a row that were each forced to call a tool, or that each resent one request."""

    first: ScoredTurn
    length: int = 0
    called: deque[str] = field(default_factory=lambda: deque(maxlen=Thresholds.window))
    """The tools that the latest forced turns called."""


@dataclass
class Breach:
    """The violations of one rule of the tool-use protocol, from message `first` to `last`."""

    first: int
    last: int
    example: str
    times: int = 0


class ModelContext:
    """What the latest request showed the model, and how requests have lost or altered turns."""

    def __init__(self) -> None:
        self.history = History()
        self.toolbox = NO_TOOLS
        self.has_requests = False
        self.pending_revisions: list[Revision] = []
        """The changes to earlier messages that the next request will send."""
        self.breaches: dict[str, Breach] = {}
        self.broken: OrderedDict[int, str] = OrderedDict()
        """By turn number, how the next request lost or garbled that turn."""
        self._revised: OrderedDict[int, list[Json]] = OrderedDict()
        self._has_results = False

    def set_up(self, setup: Setup) -> None:
        self.history.apply(setup)
        if "tools" in setup.changed or "tools" in setup.removed:
            self.toolbox = Toolbox(setup.changed.get("tools"), self.toolbox.added)

    def send(self, request: Request) -> None:
        self.has_requests = True
        self.history.apply(request)
        for revision in self.pending_revisions:
            self._revised.pop(revision.index, None)
            if revision.message is not None:
                self._revised[revision.index] = as_blocks(revision.message.get("content"))
                if len(self._revised) > 2 * Thresholds.window:
                    self._revised.popitem(last=False)
        self.pending_revisions.clear()

    def holds(self, index: int) -> bool:
        """Whether the latest request included this message. True if the log has no requests."""
        return not self.has_requests or self.history.holds(index)

    def shows(self, call: Call) -> bool:
        """Whether a call's result is still in the model's context, unchanged."""
        if call.result is None or call.result_message is None:
            return True
        if (revised := self._revised.get(call.result_message)) is not None:
            texts = (digest_middle(result.text) for result in results_in(revised))
            return call.result.text in texts and self.holds(call.result_message)
        return self.holds(call.result_message)

    def check_carried(self, turn: Turn) -> None:
        """Record a breach if the latest request did not include `turn` and its results intact."""
        index = turn.reply.index
        revised = self._revised.get(index)
        self._has_results = self._has_results or any(call.result for call in turn.calls)
        if turn.followup_text and not self._has_results:
            return  # some harnesses always send their history as plain text, and it works
        if revised is not None and _protected(revised) != _protected(turn.reply.content):
            self.add_breach("altered-turn", index, "")
        for call in turn.calls:
            if call.result is None and self.holds(index):
                self.add_breach("missing-result", index, call.name)
            if how := self._how_broken(call, turn, revised):
                self.broken[turn.number] = how
        if len(self.broken) > Thresholds.window:
            self.broken.popitem(last=False)

    def add_breach(self, rule: str, message: int, example: str) -> None:
        breach = self.breaches.setdefault(rule, Breach(message, message, example))
        breach.last = message
        breach.times += 1

    def _how_broken(self, call: Call, turn: Turn, revised: list[Json] | None) -> str | None:
        """Describe how the latest request lost or garbled this call or its result, if it did."""
        if not self.holds(turn.reply.index):
            return "left out the call and its result"
        if call.result is None or call.result_message is None:
            if turn.followup_text:
                return "gave the result as plain text"
            return "left out the result" if self.has_requests else None
        if not self.holds(call.result_message):
            return "left out the result"
        if revised is not None and not _protected(revised):
            return "left the call out of the turn"
        return None if call.result.id == call.id else "gave the result under the wrong id"


def _protected(content: list[Json]) -> list[object]:
    """Return the call and signed blocks, which the API needs back exactly as it sent them."""
    return [
        [block.get(field) for field in ("type", "id", "name", "input", "signature", "data")]
        for block in content
        if is_call(block) or signature_of(block)
    ]


class Facts:
    """All that is known of a run so far, apart from the scores of its turns."""

    def __init__(self, start: RunStart) -> None:
        self.start = start
        self.end: End | None = None
        self.context = ModelContext()
        self.task, self.task_message = "", 0
        """What the user last said before the first turn, and in which message."""
        self.instructions: Message | None = None
        """The first system message, if the log has its system prompt among the messages."""
        self.hosts = {start.host} if start.host else set[str]()
        """The model servers that the run was recorded against."""
        self.reply: Message | None = None
        """The model's latest reply."""
        self.outage: Outage | None = None
        self.forcing: Streak | None = None
        """The latest turns, if `tool_choice` left the model no way to stop on them."""
        self.resending: Streak | None = None
        """The sendings of one request with nothing added, including in the runs just before."""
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
    def request_settings(self) -> Json:
        """The fields of the latest request, apart from its messages."""
        return self.context.history.settings

    @property
    def system_prompt(self) -> str:
        system = self.request_settings.get("system")
        return prose_in(as_blocks(system or (self.instructions and self.instructions.content)))

    @property
    def is_opening(self) -> bool:
        """Whether no request has had a reply yet."""
        return self.spent.turns == self.history_turns

    @property
    def tools_withdrawn(self) -> bool:
        """Whether the next request forbids the calls or written actions that the last allowed."""
        reply, settings = self.reply, self.request_settings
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
        name = self.request_settings.get("model") or reply.get("model")
        return name if isinstance(name, str) else None

    def add_time(self, time: float | None) -> None:
        if time is not None:
            self.last_time = time
            self.first_time = self.first_time or time

    def add_reply(self, reply: Message) -> None:
        self._spend(reply, 1, reply.usd or 0, reply.reply)
        self.wrapped_up = self.tools_withdrawn
        self.reply, self.last_message, self.outage = reply, reply.index, None
        # Only the Messages API says whether it was a stop sequence that ended a reply.
        has_stops = met_stop_sequence(reply) or self.request_settings.get("stop_sequences")
        self._could_write_action = self.context.has_requests and bool(has_stops)
        self.running.clear()
        self.has_stop_reasons |= reply.stop_reason is not None
        self.has_tool_choice |= reply.tool_choice is not None

    def add_failure(self, failure: Failure) -> None:
        self._spend(failure, 0, 0, failure.partial)
        model = self.request_settings.get("model")
        if self.outage is None:
            onset = Onset(self.last_message, self.spent.turns, self.calls, failure.line)
            self.outage = Outage(Start(onset, self.spent), model)
        self.outage.changes_of_model += model != self.outage.model
        self.outage.model = model
        self.outage.requests += 1
        self.outage.recent.append(failure)

    def _spend(self, answer: Message | Failure, turns: int, usd: float, about: Json | None) -> None:
        """Add the answer to a request to the run's totals."""
        before, used = self.spent, tokens_used(answer.usage)
        usd += before.usd
        # A log's own costs go before list prices, and a recorder has priced what it can.
        listed = None if usd or self.start.recorded_live else before.listed
        if listed is not None and answer.usage and used.total:
            # Some prices depend on the hour. A log without times must cost the same all day.
            time = answer.time or now() // _DAY * _DAY + _DAY / 2
            cost = price(answer.usage, self.request_settings, about, time, self.start.host)
            listed = None if cost is None else listed + cost
        self.spent = Spent(before.turns + turns, before.tokens.plus(used), usd, answer.time, listed)
        self.waiting = None
        self.add_time(answer.time)
