"""Scores each tool call by comparing it and its result with the run's earlier ones."""

from collections import deque

from agentloop.diagnosis import scoring
from agentloop.diagnosis.features.calls import (
    Fingerprint,
    are_similar,
    compare,
    fingerprint,
    is_listed,
    is_redraft,
    seconds_asleep,
    words_of,
)
from agentloop.diagnosis.features.envelopes import without_footer
from agentloop.diagnosis.features.numbers import Moment, Movement
from agentloop.diagnosis.features.phrases import FAILING, FOUND_NOTHING, RECEIPT, ResultKind
from agentloop.diagnosis.features.results import AgingCache, SeenResults
from agentloop.diagnosis.features.words import words_in
from agentloop.diagnosis.finish_tools import FinishDetector
from agentloop.diagnosis.scoring import CallFact, KindFact, ResultFact, ScoreRow, row_for
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.steps import PastCall, Step
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.diagnosis.view import View
from agentloop.trace.blocks import Call
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import Turn

_NO_CALL = fingerprint(Call("", "", None, None))


class CallScorer:
    """Scores a run's calls in order, with a bounded memory of those before."""

    def __init__(self, settings: Settings, finishing: FinishDetector, view: View) -> None:
        self._settings, self._finishing, self._view = settings, finishing, view
        self._results = SeenResults(settings.noise)
        self._past_calls: AgingCache[int | tuple[int, int], PastCall] = AgingCache()
        """Earlier calls, keyed by the call's family, by the result's key, and by both."""
        self._fingerprints: deque[Fingerprint] = deque(maxlen=2 * Thresholds.compared_calls)
        self._previous: tuple[Step, ...] = ()
        """The calls of the latest turn that had any."""
        self._call_count = 0
        self._last_work = -1
        """The latest turn with a call that may have changed something."""
        self.last_change = -1
        """The latest turn that may have changed something, or that learnt something new."""
        self.check: Step | None = None
        """The latest call whose row is in `scoring.CHECKS`: it got an old result again."""
        self.new_texts: deque[str] = deque(maxlen=Thresholds.searched_results)
        """The latest new results and user requests, which may list the targets of a batch."""

    def score(
        self, calls: tuple[Call, ...], turn: Turn, toolbox: Toolbox, *, followed: bool
    ) -> tuple[Step, ...]:
        """Score one turn's calls. They count as one attempt, so none is compared with another."""
        if self.check and turn.number - self.check.turn.number > Thresholds.attempt_turns:
            self.check = None
        steps = tuple([self._score_call(call, turn, toolbox, followed) for call in calls])
        past, reply = self._past_calls.young, turn.reply
        for step in steps:
            family, key = step.fingerprint.family, step.result.key
            seen = PastCall(step.call, family, step.result, turn.number, reply.index, reply.time)
            past[family] = past[key] = past[family, key] = seen
            self._fingerprints.append(step.fingerprint)
            if _may_change_things(step):
                self.last_change = self._last_work = turn.number
            elif step.row.name in scoring.CHECKS:
                self.check = step
        self._previous = steps
        return steps

    def is_new_text(self, text: str, turn: Turn) -> bool:
        """Whether text sent beside the results, such as a user message or a page, is new."""
        moment = Moment(turn.number, self._call_count, turn.reply.time)
        _, moved = self._results.read(text, _NO_CALL, moment, None)
        # A single line of moving numbers is a harness's usage counter.
        return moved is None or (moved in ("rising", "falling") and "\n" in text)

    def is_plain_repeat(self, call: Call, turn: Turn) -> bool:
        """Whether the call got this result before, with no change since and nothing pending."""
        result = call.result and self._results.find(call.result.text)
        earlier = result and self._past_calls.get((fingerprint(call).family, result.key))
        if not (call.result and earlier) or earlier.turn < self.last_change:
            return False
        kind = earlier.result.kind(call.result.is_error)
        return not self._allowed_checks(call, kind, earlier, turn)

    def _score_call(self, call: Call, turn: Turn, toolbox: Toolbox, followed: bool) -> Step:
        self._call_count += 1
        if self._call_count % Thresholds.window == 0:
            self._past_calls.age()
        this, find = fingerprint(call, self._call_count), self._past_calls.get
        same_call, text = find(this.family), call.result.text if call.result else ""
        moment = Moment(turn.number, self._call_count, turn.reply.time)
        before = same_call.result if same_call else None
        result, moved = self._results.read(text, this, moment, before)
        same_result = (find((this.family, result.key)) or find(result.key)) if moved else None
        finishing = self._finishing.is_call(call, toolbox)
        step = Step(call, turn, toolbox, this, result, same_call, same_result, finishing)
        earlier = step.earlier if same_call or finishing else None
        if call.result is None and not followed:
            step.row = scoring.OPEN
        elif earlier and earlier.call.name == call.name:  # any two finish calls count as the same
            step.call_fact, step.row = "same", self._row_of_same_call(step, earlier, moved)
        elif moved or self.check or call.raw or (call.result and call.result.is_error):
            step.row = self._row_of_other_call(step, moved)  # or else it is a new result
        if moved != "none":
            self.new_texts.append(text)
        return step

    def _row_of_same_call(self, step: Step, before: PastCall, moved: Movement | None) -> ScoreRow:
        if moved is None and before.turn < self._last_work:
            return scoring.NEW_RESULT  # whatever its kind, which is slow to work out
        kind, is_repeat = step.kind, step.is_repeat
        step.evicted, failed = is_repeat and not self._view.shows(before.call), kind in FAILING
        # A user's message does not fix a failing call.
        after_change = before.turn < (self._last_work if failed else self.last_change)
        result = _result_fact(step, moved)
        if moved is None and failed and before.failed:  # a reworded error is not a new result
            result = "moved"
        elif result == "same" and step.same_call and not is_repeat:  # only another call has had it
            result = "new" if before.failed and not failed else "moved"
        if not (checks := self._allowed_checks(step.call, kind, before, step.turn)):
            fact: KindFact = "refused" if kind == "limit" else "failed" if failed else "document"
            return row_for("same", result, fact, after_change)
        if (row := row_for("same", result, "waiting", after_change)) is not scoring.WAITING:
            return row
        share = (self._settings.repeats - 1) / (checks - 1)
        return row._replace(
            weight=max(share, scoring.HALF * (kind == "outage")), guard_weight=share
        )

    def _row_of_other_call(self, step: Step, moved: Movement | None) -> ScoreRow:
        result = _result_fact(step, moved)
        kind = _kind_fact(step, moved)
        step.call_fact = self._call_fact(step, kind, is_new=moved is None)
        return row_for(step.call_fact, result, kind, False)

    def _call_fact(self, step: Step, kind: KindFact, *, is_new: bool) -> CallFact:
        """Classify how a call differs from earlier ones. A new result gives `new` or `attempt`."""
        this, check = step.fingerprint, self.check
        same_tool = [each for each in self._fingerprints if each.name == this.name]
        same_tool = same_tool[-Thresholds.compared_calls :]
        is_edit = check is not None and not are_similar(this, check.fingerprint)
        has_failed = check is not None and check.failed
        if is_new:
            is_attempt = (has_failed and step.failed) or (is_edit and is_redraft(this, same_tool))
            return "attempt" if is_attempt else "new"
        may_be_listed = kind in ("failed", "empty", "blank") and step.kind != "outage"
        if may_be_listed and is_listed(this, same_tool, self.new_texts):
            return "listed"
        fact = "new" if kind == "waiting" else compare(this, same_tool)
        is_attempt = fact == "redraft" or has_failed
        return "attempt" if is_edit and is_attempt else fact

    def _allowed_checks(
        self, call: Call, kind: ResultKind | None, earlier: PastCall, turn: Turn
    ) -> int | None:
        """Return how many unchanged polls are allowed, or None if the call is not polling."""
        if budget := self._settings.polling.get(call.name):
            return budget + 1
        if kind in ("limit", "quota"):
            return None
        asleep = seconds_asleep(call.name, call.arguments)
        for step in self._previous:
            if step.call.arguments != call.arguments:
                asleep = max(asleep, seconds_asleep(step.call.name, step.call.arguments))
        now = turn.reply.time
        apart = max(asleep, now - earlier.time if now and earlier.time else 0)
        if asleep or kind == "pending":
            is_slow = apart >= Thresholds.slow_seconds
            return Thresholds.slow_checks if is_slow else Thresholds.quick_checks
        unhurried = apart >= Thresholds.surely_waiting_seconds * (turn.number - earlier.turn)
        return Thresholds.quick_checks if unhurried and kind not in FAILING else None


def _result_fact(step: Step, moved: Movement | None) -> ResultFact:
    """Classify a result as `same`, `moved` or `new`, from how its numbers moved."""
    if moved == "none":
        return "same"
    if moved is None or (moved == "falling" and step.kind != "limit"):
        return "new"
    is_jitter = moved == "jitter" and step.same_call
    return "moved" if is_jitter or step.failed else "new"  # a rising error count is not progress


def _kind_fact(step: Step, moved: Movement | None) -> KindFact:
    """Classify the result of a call that was not made before: failed, empty, an answer, etc."""
    call, text = step.call, without_footer(step.text)
    if moved is None:  # checking every call would be slow, and a refusal is nearly always flagged
        is_doubtful = call.raw or (call.result and call.result.is_error)
        return "refused" if is_doubtful and step.fault and step.failed else "answer"
    kind, opening = step.kind, text[: Thresholds.long_notice]
    if kind == "limit" or ((step.failed or len(text) < Thresholds.short_text) and step.fault):
        return "refused"
    if kind in FAILING:
        return "failed"
    if step.is_sleep:
        return "waiting"
    if kind == "empty":
        return "empty" if text in FOUND_NOTHING else "blank"
    if words_of(step.fingerprint).issuperset(words := words_in(opening)):
        return "empty"
    if len(words) < Thresholds.receipt_words or opening in RECEIPT:
        return "receipt"
    return "document" if len(text) > Thresholds.long_answer and not step.result.echoes else "answer"


def _may_change_things(step: Step) -> bool:
    """Whether a call may have done something after which an earlier call is worth making again."""
    if step.call_fact == "same":
        return step.row.weight is None and not step.failed
    return step.call_fact == "redraft" or not step.row.weight
