"""Scoring a turn by its features. A turn is stale unless it brings something new."""

from typing import Literal

from msgspec import Struct

from agentloop.diagnosis.facts import Spent
from agentloop.diagnosis.features.calls import Change, has_payload, seconds_asleep
from agentloop.diagnosis.features.observer import CallFeatures, Sighting, TurnFeatures
from agentloop.diagnosis.features.phrases import (
    ASKS_BY_NUMBER,
    FAILING,
    RECEIPT,
    SHORT,
    ResultKind,
    result_kind,
    sounds_scripted,
)
from agentloop.diagnosis.features.speech import words_in
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.thresholds import (
    COUNTING,
    DECAYED,
    FAREWELLS,
    INCONCLUSIVE,
    INVALID,
    JITTER,
    LISTED_FAILURE,
    NEARLY,
    OPEN,
    PARAPHRASE,
    PAUSE,
    REDRAFT,
    REFUSED,
    REPEAT,
    REREAD,
    SAME_ANSWER,
    SAME_FAILURE,
    SAME_OUTCOME,
    SENT_BACK,
    UNHEARD,
    WAITING,
    Score,
    Thresholds,
)
from agentloop.trace.blocks import Call
from agentloop.trace.turns import Turn

Progress = Literal["new result", "new work", "new request"]
"""Why a turn is not stale. A new request, from a person, also lets the run start afresh."""


class ScoredTurn(Struct, frozen=True, eq=False, gc=False):
    features: TurnFeatures
    score: Score | Progress
    spent: Spent
    """The run's totals as of its reply."""

    @property
    def stale(self) -> bool:
        return not isinstance(self.score, str)

    @property
    def weight(self) -> float:
        return 0 if isinstance(self.score, str) else self.score.weight

    @property
    def is_made_again(self) -> bool:
        """Whether it is stale, and every call in it was made before."""
        return self.stale and all(call.same_call for call in self.calls)

    @property
    def is_waiting(self) -> bool:
        return isinstance(self.score, Score) and self.score.reason == WAITING

    @property
    def turn(self) -> Turn:
        return self.features.turn

    @property
    def calls(self) -> tuple[CallFeatures, ...]:
        return self.features.calls


class Scorer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._last_change = -1
        """The latest turn that did or learnt something new. It is fair to look again after it."""
        self._is_failing = False
        """Whether a check has failed as before, with nothing learnt since."""
        self._previous: tuple[CallFeatures, ...] = ()
        """The calls of the latest turn that had any."""

    def score(self, features: TurnFeatures, *, followed: bool) -> Score | Progress:
        """`followed` is false for a run's last turn, after which the model was not asked again."""
        if features.calls:
            score = self._score_calls(features, followed)
        else:
            score = _score_talk(features, followed)
        if isinstance(score, str) or score is INCONCLUSIVE:
            self._last_change = features.turn.number
        if score in ("new result", "new request"):
            self._is_failing = False
        self._previous = features.calls or self._previous
        return score

    def is_plain_repeat(self, call: Call, earlier: Sighting, turn: Turn) -> bool:
        """Whether a call that has had its result before deserves a warning."""
        kind = result_kind(call.result)
        return earlier.turn >= self._last_change and not self._patience(call, kind, earlier, turn)

    def _score_calls(self, features: TurnFeatures, followed: bool) -> Score | Progress:
        if (beside := features.beside) and not sounds_scripted(features.followup):
            if beside.new_words:
                return "new result" if features.turn.from_harness else "new request"
            if beside.numbers in ("rising", "falling") and "\n" in features.followup:
                return "new result"  # one line alone is a harness's meter
        scores = [self._score_call(call, followed) for call in features.calls]
        progress = [score for score in scores if isinstance(score, str)]
        return min(progress) if progress else max(scores, key=lambda score: score[1])

    def _score_call(self, call: CallFeatures, followed: bool) -> Score | Progress:
        if call.call.result is None and not followed:
            way_out = call.finishing and not any(each.finishing for each in self._previous)
            return "new work" if way_out else OPEN
        # Validating every call would be slow, and a refusal is nearly always flagged.
        is_doubtful = call.call.raw or (call.call.result and call.call.result.is_error)
        if call.novelty.new_words and is_doubtful and call.fault:
            return INVALID
        if call.same_call:
            return self._score_same_call(call, call.same_call)
        if call.change and not call.novelty.new_words:
            return self._score_other_call(call, call.change)
        is_draft = call.change == "redraft" or (
            call.change == "numbers" and has_payload(call.fingerprint)
        )
        return INCONCLUSIVE if is_draft else "new result"

    def _score_same_call(self, call: CallFeatures, before: Sighting) -> Score | Progress:
        novelty = call.novelty
        earlier = call.same_result if call.is_repeat and call.same_result else before
        changed_since = earlier.turn < self._last_change
        if novelty.new_words > Thresholds.new_share or (novelty.changed and changed_since):
            return "new result"
        if not (call.is_repeat or call.failed) and result_kind(before.call.result) in FAILING:
            return "new result"
        advances = novelty.numbers == "falling" or (novelty.numbers == "rising" and not call.failed)
        if call.has_grown if novelty.new_words else advances:
            return "new result"
        if checks := self._patience(call.call, call.kind, earlier, call.turn):
            if novelty.new_words:
                return "new result"
            weight = (self._settings.repeats - 1) / (checks - 1)
            return Score(
                WAITING, max(weight, (call.kind == "outage") * SAME_FAILURE.weight), weight
            )
        if changed_since:
            self._is_failing |= call.failed
            return SAME_OUTCOME if call.failed else REREAD
        if novelty.new_words:
            return NEARLY
        if call.is_repeat or call.failed or 0 < novelty.changed <= Thresholds.new_share:
            return REPEAT
        return JITTER if novelty.changed else REREAD

    def _score_other_call(self, call: CallFeatures, change: Change) -> Score | Progress:
        """A different call, whose result has no new wording."""
        novelty, earlier = call.novelty, call.same_result
        is_recent = earlier is not None and earlier.turn >= self._last_change
        is_search = change in ("wording", "phrasing") and len(call.text) > SHORT / 2
        if novelty.numbers == "falling" and call.kind != "limit" and not is_search:
            return "new result"
        if call.kind == "limit" or call.fault:
            return REFUSED if is_recent or earlier is None else SAME_FAILURE
        if call.kind == "error" and call.grounded:
            return INCONCLUSIVE if novelty.echoes and change == "numbers" else LISTED_FAILURE
        if call.failed:
            return SAME_FAILURE
        if call.finishing and is_recent:
            return REPEAT
        if novelty.changed > Thresholds.new_share or (
            novelty.changed and change in ("numbers", "target")
        ):
            return "new result"
        return self._score_work(call, change)

    def _score_work(self, call: CallFeatures, change: Change) -> Score | Progress:
        """The result showed nothing, so the call itself must be the progress: one of a batch."""
        if seconds_asleep(call.call.name, call.call.arguments):
            return PAUSE
        is_answer = len(words_in(call.text[:400])) >= Thresholds.answer_words
        if change == "numbers" and not call.grounded:
            only_echo = call.text.strip().encode(errors="replace") in call.fingerprint.arguments
            pointless = call.kind == "empty" or only_echo or has_payload(call.fingerprint)
            if pointless or (
                is_answer
                and not call.novelty.echoes
                and len(call.text) > Thresholds.payload_characters
            ):
                return COUNTING
        if change == "redraft":
            return REDRAFT
        if (
            call.same_result is None
            and len(call.text) > Thresholds.payload_characters
            and not call.novelty.echoes
        ):
            return COUNTING if change == "numbers" else REREAD
        informs = is_answer and call.kind != "empty" and call.text[:200] not in RECEIPT
        if (
            call.same_result
            and change in ("wording", "phrasing")
            and (informs or (change == "wording" and call.kind == "empty"))
        ):
            return SAME_ANSWER
        if (
            informs
            and len(call.text) > 2 * Thresholds.payload_characters
            and not call.novelty.echoes
        ):
            return REREAD
        if change != "target" and change != "numbers" and self._is_failing:
            return INCONCLUSIVE
        return "new work"

    def _patience(
        self, call: Call, kind: ResultKind | None, earlier: Sighting, turn: Turn
    ) -> int | None:
        """How many unchanged checks are fine, if this call is waiting for something."""
        if budget := self._settings.polling.get(call.name):
            return budget + 1
        if kind in ("limit", "quota"):
            return None
        sleepers = (call, *(each.call for each in self._previous))
        asleep, now = (
            max(seconds_asleep(each.name, each.arguments) for each in sleepers),
            turn.reply.time,
        )
        apart = max(asleep, now - earlier.time if now and earlier.time else 0)
        if asleep or kind == "pending":
            return (
                Thresholds.slow_checks
                if apart >= Thresholds.slow_seconds
                else Thresholds.quick_checks
            )
        unhurried = apart >= Thresholds.surely_waiting_seconds * (turn.number - earlier.turn)
        return Thresholds.quick_checks if unhurried and kind not in FAILING else None


def _score_talk(features: TurnFeatures, followed: bool) -> Score | Progress:
    reply, heard = features.reply, features.heard
    assert reply is not None
    if features.decayed:
        return DECAYED
    if features.continues and not features.complained_of:
        return "new work"
    if heard is None and not followed:
        return OPEN
    if heard is None:
        return UNHEARD if reply.repeated or features.turn.reply.stop_reason else INCONCLUSIVE
    if features.is_farewell:
        return FAREWELLS
    is_new = heard.new_words > min(
        Thresholds.familiar_share * heard.words, Thresholds.passing_words
    )
    if is_new or (
        heard.new_numbers and features.followup in ASKS_BY_NUMBER and not features.scripted
    ):
        return "new result" if features.scripted else "new request"
    says_much = reply.new_words > Thresholds.passing_words or reply.new_numbers > 1
    if features.scripted and says_much:
        return SAME_FAILURE if features.turn.calls_before or features.complained_of else SENT_BACK
    if features.scripted:
        return UNHEARD
    if says_much or (reply.new_numbers and heard.new_numbers):
        return "new work"
    if heard.repeated:
        return SENT_BACK if reply.new_words or reply.new_numbers else UNHEARD
    return (
        "new work" if reply.new_words > 2 * Thresholds.familiar_share * reply.words else PARAPHRASE
    )
