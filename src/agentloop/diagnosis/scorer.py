"""Scores each turn by comparing its calls, results and words with the run's earlier ones."""

from collections import deque
from operator import attrgetter

from msgspec.structs import replace

from agentloop.diagnosis import scoring
from agentloop.diagnosis.facts import ModelContext
from agentloop.diagnosis.features import phrases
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
from agentloop.diagnosis.features.phrases import FAILING, ResultKind
from agentloop.diagnosis.features.prose import SeenProse, TextNovelty, strip_thinking, words_in
from agentloop.diagnosis.features.results import AgingCache, Moment, Movement, SeenResults
from agentloop.diagnosis.finish_tools import FinishDetector
from agentloop.diagnosis.scoring import CallFact, KindFact, ResultFact, ScoreRow, row_for
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.steps import PastCall, ScoredTurn, Spent, Step
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import Call, Result, signature_of
from agentloop.trace.reminders import sounds_scripted
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import (
    Turn,
    results_came_as_text,
    resumes_reply,
    text_in,
    was_cut_off,
    was_paused,
)
from agentloop.trace.written_calls import is_refusal, written_calls

_NO_CALL = fingerprint(Call("", "", None, None))


class Scorer:
    """Scores a run's turns in order, with a bounded memory of those before."""

    def __init__(
        self, settings: Settings, finishing: FinishDetector, context: ModelContext
    ) -> None:
        self._settings, self._finishing, self._context = settings, finishing, context
        self._results, self._speech = SeenResults(settings.noise), SeenProse()
        self._past_calls: AgingCache[int | tuple[int, int], PastCall] = AgingCache()
        """Earlier calls, keyed by the call's family, by the result's key, and by both."""
        self._fingerprints: deque[Fingerprint] = deque(maxlen=2 * Thresholds.compared_calls)
        self._previous: tuple[Step, ...] = ()
        """The calls of the latest turn that had any."""
        self._call_count = 0
        self._last_work = -1
        """The latest turn with a call that may have changed something."""
        self._last_change = -1
        """The latest turn that may have changed something, or that learnt something new."""
        self._check: Step | None = None
        """The latest call whose row is in `scoring.CHECKS`: it got an old result again."""
        self._new_texts: deque[str] = deque(maxlen=Thresholds.searched_results)
        """The latest new results and user requests, which may list the targets of a batch."""

    def add_prompt(self, text: str) -> None:
        """Remember a user message from before the first turn."""
        self._speech.add_prompt(text)
        self._new_texts.append(text)

    def score(self, turn: Turn, toolbox: Toolbox, spent: Spent, *, followed: bool) -> ScoredTurn:
        """Score a turn. `followed` is false if the model was not asked again after it."""
        calls, followup = turn.calls, turn.followup_text and strip_thinking(turn.followup_text)
        scored = ScoredTurn(turn, turn.number, turn.reply, spent, followup)
        if not calls:
            unsigned = [block for block in turn.reply.content if not signature_of(block)]
            prose = strip_thinking(text_in(unsigned))
            calls = self._written_calls(prose, scored)
        if calls:
            self._score_calls(scored, calls, toolbox, followed)
        else:
            self._score_reply(scored, prose, followed)
        if scored.is_request:
            self._new_texts.append(scored.followup)
        if scored.is_request or not scored.stale:
            self._last_change = turn.number
        return scored

    def is_plain_repeat(self, call: Call, turn: Turn) -> bool:
        """Whether the call got this result before, with no change since and nothing pending."""
        result = call.result and self._results.find(call.result.text)
        earlier = result and self._past_calls.get((fingerprint(call).family, result.key))
        if not (call.result and earlier) or earlier.turn < self._last_change:
            return False
        kind = earlier.result.kind(call.result.is_error)
        return not self._allowed_checks(call, kind, earlier, turn)

    def _written_calls(self, prose: str, scored: ScoredTurn) -> tuple[Call, ...]:
        """Parse the actions written in a reply's text, which a recorded trace leaves unparsed."""
        if not scored.followup or scored.turn.calls_before or self._context.toolbox.tools:
            return ()
        calls = written_calls(prose)
        return () if not calls or is_refusal(scored.followup, prose) else tuple(calls)

    def _score_calls(
        self, scored: ScoredTurn, calls: tuple[Call, ...], toolbox: Toolbox, followed: bool
    ) -> None:
        """Score a turn's calls. They count as one attempt, so none is compared with another."""
        turn, reply = scored.turn, scored.reply
        if scored.followup and (not turn.calls or results_came_as_text(turn)):
            text, scored.followup = scored.followup, ""
            calls = tuple(
                replace(call, result=Result(call.id, text, False), result_message=turn.last_message)
                for call in calls
            )
        if self._check and turn.number - self._check.turn.number > Thresholds.attempt_turns:
            self._check = None
        steps = tuple([self._score_call(call, turn, toolbox, followed) for call in calls])
        past = self._past_calls.young
        for step in steps:
            family, key = step.fingerprint.family, step.result.key
            seen = PastCall(step.call, family, step.result, turn.number, reply.index, reply.time)
            past[family] = past[key] = past[family, key] = seen
            self._fingerprints.append(step.fingerprint)
            if _may_change_things(step):
                self._last_change = self._last_work = turn.number
            elif step.row.name in scoring.CHECKS:
                self._check = step
        scored.calls = self._previous = steps
        if followed and scored.followup and self._is_new_text(scored.followup, turn):
            scored.row, scored.is_request = scoring.NEW_RESULT, not turn.from_harness
        else:
            scored.row = steps[0].row if len(steps) == 1 else _row_of_batch(steps)

    def _is_new_text(self, text: str, turn: Turn) -> bool:
        """Whether text sent beside the results, such as a user message or a page, is new."""
        moment = Moment(turn.number, self._call_count, turn.reply.time)
        _, moved = self._results.read(text, _NO_CALL, moment, None)
        # A single line of moving numbers is a harness's usage counter.
        is_new = moved is None or (moved in ("rising", "falling") and "\n" in text)
        end = text[-Thresholds.short_text :]
        return is_new and not sounds_scripted(text) and end not in phrases.STOP_NOTICE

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
        elif moved or self._check or call.raw or (call.result and call.result.is_error):
            step.row = self._row_of_other_call(step, moved)  # or else it is a new result
        if moved != "none":
            self._new_texts.append(text)
        return step

    def _row_of_same_call(self, step: Step, before: PastCall, moved: Movement | None) -> ScoreRow:
        if moved is None and before.turn < self._last_work:
            return scoring.NEW_RESULT  # whatever its kind, which is slow to work out
        kind, is_repeat = step.kind, step.is_repeat
        step.evicted, failed = is_repeat and not self._context.shows(before.call), kind in FAILING
        # A user's message does not fix a failing call.
        after_change = before.turn < (self._last_work if failed else self._last_change)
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
        this, check = step.fingerprint, self._check
        same_tool = [each for each in self._fingerprints if each.name == this.name]
        same_tool = same_tool[-Thresholds.compared_calls :]
        is_edit = check is not None and not are_similar(this, check.fingerprint)
        has_failed = check is not None and check.failed
        if is_new:
            is_attempt = (has_failed and step.failed) or (is_edit and is_redraft(this, same_tool))
            return "attempt" if is_attempt else "new"
        may_be_listed = kind in ("failed", "empty", "blank") and step.kind != "outage"
        if may_be_listed and is_listed(this, same_tool, self._new_texts):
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

    def _score_reply(self, scored: ScoredTurn, prose: str, followed: bool) -> None:
        """Score a turn without calls. The reply counts as the call, the followup as the result."""
        reply, result, kind = self._reply_facts(scored, prose, followed)
        scored.is_request, check = result == "new" and kind == "answer", self._check
        # Telling a person of a failure, and being told to try again, does not fix it.
        if scored.is_request and check and check.turn.number + 1 == scored.number and check.failed:
            reply = "attempt"
        scored.row = row_for(reply, result, kind, False)

    def _reply_facts(
        self, turn: ScoredTurn, prose: str, followed: bool
    ) -> tuple[CallFact, ResultFact, KindFact]:
        """Return the call, result and kind facts by which a turn without calls is scored."""
        followup, said = turn.followup, self._speech.hear(prose)
        heard = self._speech.hear(followup) if followup else None
        is_novel = said.new_words > Thresholds.few_words or said.new_numbers > 1
        reply: CallFact = "new" if is_novel else "same" if said.repeated else "varied"
        if turn.is_decayed():
            return "same", "same", "refused"
        goes_on = followed and not said.repeated and self._is_continued(turn)
        if goes_on and not turn.was_format_rejected():
            return "new", "same", "receipt"
        if heard is None:
            # Without a stop reason, a reply that says something new may only have paused.
            is_ignored = said.repeated or turn.reply.stop_reason
            return ("same" if is_ignored else "new"), ("same" if followed else "none"), "empty"
        if _is_farewell(prose) and _is_farewell(followup):
            return "varied", "same", "answer"
        if followup[:100] in phrases.REJECTED:
            return reply, "new" if _is_new(heard) and reply == "new" else "same", "failed"
        if _is_new(heard):
            return reply, "new", "receipt" if turn.turn.from_harness else "answer"
        if turn.was_format_rejected():
            return reply, "same", "failed" if reply == "new" else "refused"
        is_relayed = said.words >= Thresholds.receipt_words and prose in followup  # by a router
        if is_relayed or turn.has_scripted_followup():
            return "new" if is_novel else "same", "same", "reminder"
        has_new_numbers = said.new_numbers and heard.new_numbers
        if has_new_numbers or _is_new_figure(followup, heard) or (is_novel and not heard.repeated):
            return reply, "new", "answer"
        return "varied" if reply == "same" and not heard.repeated else reply, "same", "answer"

    def _is_continued(self, turn: ScoredTurn) -> bool:
        """Whether the reply was paused or cut off, and the request held its earlier parts."""
        reply, context = turn.reply, self._context
        if "incomplete_content" in (reply.reply or {}):
            return False
        has_earlier = context.holds(reply.index - 1) or resumes_reply(context.history.settings)
        return has_earlier and (was_paused(reply) or was_cut_off(reply))


def _row_of_batch(steps: tuple[Step, ...]) -> ScoreRow:
    """Return the row for parallel calls: progress if any call is, or else the heaviest row."""
    rows = [step.row for step in steps]
    progress = (row for row in rows if row.weight is None)
    return next(progress, None) or max(rows, key=attrgetter("weight", "guard_weight"))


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
        return "empty" if text in phrases.FOUND_NOTHING else "blank"
    if words_of(step.fingerprint).issuperset(words := words_in(opening)):
        return "empty"
    if len(words) < Thresholds.receipt_words or opening in phrases.RECEIPT:
        return "receipt"
    return "document" if len(text) > Thresholds.long_answer and not step.result.echoes else "answer"


def _may_change_things(step: Step) -> bool:
    """Whether a call may have done something after which an earlier call is worth making again."""
    if step.call_fact == "same":
        return step.row.weight is None and not step.failed
    return step.call_fact == "redraft" or not step.row.weight


def _is_new(heard: TextNovelty) -> bool:
    return heard.new_words > min(Thresholds.familiar_share * heard.words, Thresholds.few_words)


def _is_farewell(text: str) -> bool:
    return len(text) < Thresholds.long_notice and "?" not in text and text in phrases.FAREWELL


def _is_new_figure(said: str, heard: TextNovelty) -> bool:
    """Whether a followup is a user's new number or numbered question, not a reminder's counter."""
    if said.replace(".", "").isdigit():
        return not heard.repeated
    return heard.new_numbers > 0 and said[-200:] in phrases.ASKS_BY_NUMBER
