"""Scores a whole turn by its tool calls or, if it has none, by its reply and the followup."""

from operator import attrgetter

from msgspec.structs import replace

from agentloop.diagnosis.call_scorer import CallScorer
from agentloop.diagnosis.facts import Spent
from agentloop.diagnosis.features.phrases import STOP_NOTICE
from agentloop.diagnosis.features.prose import SeenProse, strip_thinking
from agentloop.diagnosis.finish_tools import FinishDetector
from agentloop.diagnosis.replies import reply_facts
from agentloop.diagnosis.scoring import NEW_RESULT, ScoreRow, row_for
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.steps import ScoredTurn, Step
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.diagnosis.view import View
from agentloop.trace.blocks import Call, Result, signature_of
from agentloop.trace.reminders import sounds_scripted
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import Turn, results_came_as_text, text_in
from agentloop.trace.written_calls import is_refusal, written_calls


class TurnScorer:
    def __init__(self, settings: Settings, finishing: FinishDetector, view: View) -> None:
        self.calls = CallScorer(settings, finishing, view)
        self._speech, self._view = SeenProse(), view

    def add_prompt(self, text: str) -> None:
        """Remember a user message from before the first turn."""
        self._speech.add_prompt(text)
        self.calls.new_texts.append(text)

    def score(self, turn: Turn, toolbox: Toolbox, spent: Spent, *, followed: bool) -> ScoredTurn:
        """Score a turn. `followed` is false if the model was not asked again after it."""
        calls, followup = turn.calls, turn.followup_text and strip_thinking(turn.followup_text)
        steps: tuple[Step, ...] = ()
        if not calls:
            prose = strip_thinking(
                text_in([each for each in turn.reply.content if not signature_of(each)])
            )
            calls = self._written_calls(prose, turn, followup)
        if calls:
            if followup and (not turn.calls or results_came_as_text(turn)):
                calls, followup = tuple(_with_result(call, turn, followup) for call in calls), ""
            steps = self.calls.score(calls, turn, toolbox, followed=followed)
            row, is_request = steps[0].row if len(steps) == 1 else _row_of_batch(steps), False
            is_new = followed and followup and self.calls.is_new_text(followup, turn)
            if is_new and not (
                sounds_scripted(followup) or followup[-Thresholds.short_text :] in STOP_NOTICE
            ):
                row, is_request = NEW_RESULT, not turn.from_harness
        else:
            row, is_request = self._score_reply(turn, prose, followup, followed)
        if is_request:
            self.calls.new_texts.append(followup)
        if is_request or row.weight is None:
            self.calls.last_change = turn.number
        stale, weights = row.weight is not None, (row.weight or 0, row.guard_weight)
        return ScoredTurn(turn, steps, row, stale, *weights, spent, followup, is_request)

    def _written_calls(self, prose: str, turn: Turn, followup: str) -> tuple[Call, ...]:
        """Parse the actions written in a reply's text, which a recorded trace leaves unparsed."""
        if not followup or turn.calls_before or self._view.toolbox.tools:
            return ()
        calls = written_calls(prose)
        return () if not calls or is_refusal(followup, prose) else tuple(calls)

    def _score_reply(
        self, turn: Turn, prose: str, said: str, followed: bool
    ) -> tuple[ScoreRow, bool]:
        """Return the row of a turn without calls, and whether a person then said something new."""
        reply, result, kind = reply_facts(turn, prose, said, self._speech, self._view, followed)
        is_request, check = result == "new" and kind == "answer", self.calls.check
        # Telling a person of a failure, and being told to try again, does not fix it.
        if is_request and check and check.turn.number + 1 == turn.number and check.failed:
            reply = "attempt"
        return row_for(reply, result, kind, False), is_request


def _row_of_batch(steps: tuple[Step, ...]) -> ScoreRow:
    """Return the row for parallel calls: progress if any call is, or else the heaviest row."""
    rows = [step.row for step in steps]
    progress = (row for row in rows if row.weight is None)
    return next(progress, None) or max(rows, key=attrgetter("weight", "guard_weight"))


def _with_result(call: Call, turn: Turn, text: str) -> Call:
    return replace(call, result=Result(call.id, text, False), result_message=turn.last_message)
