"""Classifying a new reply to a stalled run as stuck, moved on or answered.

The engine scores a turn by its results. A reply that is only sampled has none, so here a call is
compared with the calls of the stall alone.
"""

import re
from typing import Literal

from agentloop.diagnosis.features.calls import are_similar, compare, fingerprint
from agentloop.diagnosis.features.prose import (
    SeenProse,
    call_in_text,
    has_decayed,
    strip_thinking,
)
from agentloop.diagnosis.finish_tools import FinishDetector
from agentloop.diagnosis.scoring import NEW_RESULT
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import Step
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import WRITTEN, Call, calls_in, prose_in
from agentloop.trace.events import Message
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import had_malformed_call, was_cut_off
from agentloop.trace.written_calls import written_calls

Reaction = Literal["stuck", "moved_on", "answered"]

_MADE_UP_RESULT = r"<(?:tool|function)_re"
_NEW_SHARE = 0.4
"""A reply with more than this share of new words says something else."""


def _was_written_as_text(call: Step) -> bool:
    return not call.turn.calls or WRITTEN in call.turn.reply.content[-1]


class ReplyClassifier:
    """Decides whether a new reply continues a stall."""

    def __init__(
        self, stall: Stall, settings: Settings, finish_tool: str | None, *, is_reviewed: bool
    ) -> None:
        self._is_reviewed = is_reviewed
        self._turns = list(stall.turns)
        self._calls = [call for turn in stall.turns for call in turn.calls]
        self._finishing = FinishDetector(settings, finish_tool)
        self._is_malformed = stall.mostly(lambda call: call.invalid_as) is not None
        self._is_written = bool(stall.mostly(_was_written_as_text))
        self._has_text_only_turns = (
            stall.mostly_turns(lambda turn: not turn.calls, share=Thresholds.some) is not None
        )

    def reaction(self, reply: Message, toolbox: Toolbox) -> Reaction:
        """Classify a reply. `toolbox` holds the tools that the model was offered."""
        prose, calls = strip_thinking(prose_in(reply.content)), calls_in(reply)
        if was_cut_off(reply) or had_malformed_call(reply) or has_decayed(prose):
            return "stuck"
        if not calls and self._is_written:
            calls = written_calls(prose)
        if not calls:
            return self._classify_text(prose)
        is_barred = reply.tool_choice and self._finishing.barred_by(reply.tool_choice, toolbox)
        fresh = [call for call in calls if not self._continues_stall(call, toolbox)]
        if is_barred or not fresh:
            return "stuck"
        finish_tool = self._finishing.tool_in(toolbox)
        return "answered" if any(call.name == finish_tool for call in fresh) else "moved_on"

    def _classify_text(self, prose: str) -> Reaction:
        if not prose or call_in_text(prose) or re.match(_MADE_UP_RESULT, prose):
            return "stuck"
        if not self._has_text_only_turns:
            return "answered"
        # Text replies did not end this stall, so another one can at best count as moving on.
        speech = SeenProse()
        for turn in self._turns:
            speech.hear(strip_thinking(prose_in(turn.turn.reply.content)))
        said = speech.hear(prose)
        return "moved_on" if said.new_words > _NEW_SHARE * said.words else "stuck"

    def _continues_stall(self, call: Call, toolbox: Toolbox) -> bool:
        """Return whether a call repeats one of the stall, or varies it in a way already tried."""
        this = fingerprint(call)
        same_tool = [each for each in self._calls if each.call.name == call.name]
        if any(each.fingerprint.key == this.key for each in same_tool):
            return True
        if self._is_malformed:
            return bool(call.name and toolbox.fault(call))
        if any(each.fingerprint.family == this.family for each in same_tool):
            return True
        earlier = [each.fingerprint for each in same_tool[-Thresholds.compared_calls :]]
        change = compare(this, earlier)
        # A first call has nothing to differ from, so it shows no way of varying.
        futile = (each for each in same_tool[1:] if self._is_reviewed or each.row is not NEW_RESULT)
        tried = [each.call_fact for each in futile]
        if change == "varied":
            return change in tried or any(are_similar(this, other) for other in earlier)
        if change == "new":
            return sum(each in ("new", "attempt", "listed") for each in tried) > 1
        return change in tried
