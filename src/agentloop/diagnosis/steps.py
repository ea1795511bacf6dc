"""A call and a turn as the engine has scored them. Stalls, rules and reports read these."""

from msgspec import Struct

from agentloop.diagnosis.facts import Spent
from agentloop.diagnosis.features.calls import Fingerprint, seconds_asleep
from agentloop.diagnosis.features.phrases import FAILING, ResultKind, rejection_in
from agentloop.diagnosis.features.results import SeenResult
from agentloop.diagnosis.scoring import NEW_RESULT, OPEN, WAITING, CallFact, ScoreRow
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import Call
from agentloop.trace.toolbox import Fault, Toolbox
from agentloop.trace.turns import Turn, was_cut_off


class Sighting(Struct, frozen=True, gc=False):
    """What is remembered of a call. It links to no earlier one, so that memory stays bounded."""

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
    """One call and its result."""

    call: Call
    turn: Turn
    toolbox: Toolbox
    """The tools that its turn was offered."""
    fingerprint: Fingerprint
    result: SeenResult
    same_call: Sighting | None
    """When the same call was last made."""
    same_result: Sighting | None
    """When this result last came: to the same call if it ever did, or else to any."""
    finishing: bool
    """Whether the call is meant to end the run or hand it over."""
    call_fact: CallFact = "new"
    row: ScoreRow = NEW_RESULT
    evicted: bool = False
    """Whether the earlier result was no longer in the model's view."""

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
    def is_sleep(self) -> bool:
        """Whether it did nothing but wait."""
        is_brief = len(self.text) <= Thresholds.long_answer
        return is_brief and seconds_asleep(self.call.name, self.call.arguments) > 0

    @property
    def is_repeat(self) -> bool:
        """Whether this very call has had this result before."""
        return self.same_result is not None and self.same_result.family == self.fingerprint.family

    @property
    def earlier(self) -> Sighting | None:
        """The call that this one repeats most closely."""
        return self.same_result if self.is_repeat else self.same_call or self.same_result

    @property
    def fault(self) -> Fault | None:
        """What our own check finds wrong with the call."""
        reply = self.turn.reply
        cut_off = was_cut_off(reply) and reply.content[-1].get("id") == self.call.id
        return self.toolbox.fault(self.call, cut_off=cut_off) if self.turn.calls else None

    @property
    def invalid_as(self) -> str | None:
        """The rule that the call breaks, by our check or else by the words of its refusal."""
        fault = self.fault
        if fault and not (fault.rule == "invalid-json" and self.kind == "empty"):
            return fault.rule
        rule = rejection_in(self.text) if self.kind == "error" else None
        return None if rule == "unknown-tool" and self.toolbox.tools else rule


class ScoredTurn(Struct, frozen=True, eq=False, gc=False):
    turn: Turn
    calls: tuple[Step, ...]
    """Its calls or, for a harness that has none, the action that the reply wrote out."""
    row: ScoreRow
    stale: bool
    """Whether its row is no progress."""
    weight: float
    guard_weight: float
    spent: Spent
    """The run's totals as of its reply."""
    followup: str = ""
    """What was said back that is no call's result."""
    is_request: bool = False
    """Whether a person said something new after it, which lets the run start afresh."""

    @property
    def is_repeat(self) -> bool:
        """Whether to show it as a repeat. A closing answer is no progress, but repeats nothing."""
        is_open = self.row.name == OPEN.name
        return bool(self.weight) or (is_open and any(step.same_call for step in self.calls))

    @property
    def is_made_again(self) -> bool:
        """Whether it is stale, and every call in it was made before."""
        return self.stale and all(step.same_call for step in self.calls)

    @property
    def is_waiting(self) -> bool:
        return self.row.name == WAITING.name
