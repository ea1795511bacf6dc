"""The records of a scored call and a scored turn, which stalls, rules and reports read."""

from typing import NamedTuple

from msgspec import Struct

from agentloop.diagnosis.features.calls import Fingerprint, runs_command, seconds_asleep
from agentloop.diagnosis.features.phrases import FAILING, ResultKind, rejection_in
from agentloop.diagnosis.features.prose import has_decayed
from agentloop.diagnosis.features.results import SeenResult
from agentloop.diagnosis.scoring import NEW_RESULT, OPEN, CallFact, ScoreRow
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.diagnosis.verdict import Onset
from agentloop.trace.blocks import Call, prose_in
from agentloop.trace.events import Message
from agentloop.trace.reminders import COMPLAINT, is_limit_notice, sounds_scripted
from agentloop.trace.toolbox import Fault, Toolbox
from agentloop.trace.turns import Turn, was_cut_off
from agentloop.trace.usage import Tokens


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


class PastCall(Struct, frozen=True, gc=False):
    """An earlier call and its result. It links to no other call, so that memory stays bounded."""

    call: Call
    family: int
    result: SeenResult
    turn: int
    message: int
    time: float | None

    @property
    def failed(self) -> bool:
        result = self.call.result
        return result is not None and self.result.kind(result.is_error) in FAILING


class Step(Struct, eq=False, gc=False):
    """One tool call, its result and its score."""

    call: Call
    turn: Turn
    toolbox: Toolbox
    """The tools that its turn was offered."""
    fingerprint: Fingerprint
    result: SeenResult
    same_call: PastCall | None
    """The last time that the same call was made."""
    same_result: PastCall | None
    """The last call that got this result: the same call if it ever did, or else any."""
    finishing: bool
    """Whether the call is meant to end the run or hand it over."""
    call_fact: CallFact = "new"
    row: ScoreRow = NEW_RESULT
    evicted: bool = False
    """Whether the earlier result was no longer in the model's view."""

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def kind(self) -> ResultKind | None:
        return self.result.kind(self.call.result.is_error) if self.call.result else None

    @property
    def failed(self) -> bool:
        return self.kind in FAILING

    @property
    def text(self) -> str:
        return self.call.result.text if self.call.result else ""

    @property
    def runs_command(self) -> bool:
        return runs_command(self.fingerprint)

    @property
    def is_sleep(self) -> bool:
        """Whether the call did nothing but wait."""
        is_brief = len(self.text) <= Thresholds.long_answer
        return is_brief and seconds_asleep(self.call.name, self.call.arguments) > 0

    @property
    def is_repeat(self) -> bool:
        """Whether this very call has had this result before."""
        return self.same_result is not None and self.same_result.family == self.fingerprint.family

    @property
    def earlier(self) -> PastCall | None:
        """The call that this one repeats most closely."""
        return self.same_result if self.is_repeat else self.same_call or self.same_result

    @property
    def fault(self) -> Fault | None:
        """What validating the call against the offered tools finds wrong with it."""
        reply = self.turn.reply
        cut_off = was_cut_off(reply) and reply.content[-1].get("id") == self.call.id
        return self.toolbox.fault(self.call, cut_off=cut_off) if self.turn.calls else None

    @property
    def invalid_as(self) -> str | None:
        """The rule that makes the call invalid, from our validation or else from its error text."""
        fault = self.fault
        if fault and not (fault.rule == "invalid-json" and self.kind == "empty"):
            return fault.rule
        rule = rejection_in(self.text) if self.kind == "error" else None
        return None if rule == "unknown-tool" and self.toolbox.tools else rule


class ScoredTurn(Struct, eq=False, gc=False):
    """One turn, its scored calls and its row of the scoring table."""

    turn: Turn
    number: int
    reply: Message
    spent: Spent
    """The run's totals as of its reply."""
    followup: str
    """The text sent back after the reply, apart from tool results."""
    calls: tuple[Step, ...] = ()
    """Its calls or, for a harness that has none, the action that the reply wrote out."""
    row: ScoreRow = NEW_RESULT
    is_request: bool = False
    """Whether a person said something new after it, which lets the run start afresh."""

    @property
    def stale(self) -> bool:
        """Whether the turn made no progress."""
        return self.row.weight is not None

    @property
    def weight(self) -> float:
        return self.row.weight or 0

    @property
    def start(self) -> Start:
        """The start of a trouble that began with this turn."""
        onset = Onset(self.reply.index, self.number, self.turn.calls_before, self.reply.line)
        return Start(onset, self.spent)

    @property
    def prose(self) -> str:
        return prose_in(self.reply.content)

    @property
    def is_repeat(self) -> bool:
        """Whether to show it as a repeat. A closing answer is no progress, but repeats nothing."""
        is_open = self.row is OPEN
        return bool(self.weight) or (is_open and any(step.same_call for step in self.calls))

    @property
    def repeats_calls(self) -> bool:
        """Whether the turn is stale, and every call in it was made before."""
        return self.stale and all(step.same_call for step in self.calls)

    def is_decayed(self) -> bool:
        """Whether a reply without calls repeated itself until it was cut off."""
        may_be_cut = was_cut_off(self.reply) or not self.reply.stop_reason
        return may_be_cut and not self.turn.calls and has_decayed(self.prose)

    def is_quota_notice(self) -> bool:
        """Whether the reply is only a notice that the provider's limit has been reached."""
        return not self.calls and is_limit_notice(self.prose)

    def has_scripted_followup(self) -> bool:
        """Whether a harness wrote the followup, to keep the model going or correct its format."""
        return self.turn.from_harness or sounds_scripted(self.followup)

    def was_format_rejected(self) -> bool:
        """Whether the followup rejects the reply's format, or is what is left of a refused call."""
        if self.calls:
            return False
        is_refusal = self.turn.from_harness and bool(rejection_in(self.followup))
        return is_refusal or self.followup[:2000] in COMPLAINT
