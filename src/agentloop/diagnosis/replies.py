"""Classifies turns without tool calls: the reply counts as the call, the followup as the result."""

from agentloop.diagnosis.features.phrases import (
    ASKS_BY_NUMBER,
    FAREWELL,
    REJECTED,
    rejection_in,
)
from agentloop.diagnosis.features.prose import SeenProse, TextNovelty, has_decayed
from agentloop.diagnosis.scoring import CallFact, KindFact, ResultFact
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.diagnosis.view import View
from agentloop.trace.blocks import prose_in
from agentloop.trace.reminders import COMPLAINT, sounds_scripted
from agentloop.trace.turns import Turn, resumes_reply, was_cut_off, was_paused


def reply_facts(
    turn: Turn, prose: str, followup: str, speech: SeenProse, view: View, followed: bool
) -> tuple[CallFact, ResultFact, KindFact]:
    """Return the call, result and kind facts by which a turn without calls is scored."""
    said = speech.hear(prose)
    heard = speech.hear(followup) if followup else None
    is_novel = said.new_words > Thresholds.few_words or said.new_numbers > 1
    reply: CallFact = "same" if said.repeated and not is_novel else "new" if is_novel else "varied"
    if is_decayed(turn):
        return "same", "same", "refused"
    goes_on = followed and not said.repeated and _is_continued(turn, view)
    if goes_on and not is_complaint(turn, followup):
        return "new", "same", "receipt"
    if heard is None:
        # Where a log gives no stop reason, a reply that says something new may only have paused.
        is_ignored = said.repeated or turn.reply.stop_reason
        return ("same" if is_ignored else "new"), ("same" if followed else "none"), "empty"
    if _is_farewell(prose) and _is_farewell(followup):
        return "varied", "same", "answer"
    if followup[:100] in REJECTED:
        return reply, "new" if _is_new(heard) and reply == "new" else "same", "failed"
    if _is_new(heard):
        return reply, "new", "receipt" if turn.from_harness else "answer"
    if is_complaint(turn, followup):
        return reply, "same", "failed" if reply == "new" else "refused"
    is_relayed = said.words >= Thresholds.receipt_words and prose in followup  # as by a router
    if is_relayed or is_scripted(turn, followup):
        return "new" if is_novel else "same", "same", "reminder"
    is_about_numbers = (said.new_numbers and heard.new_numbers) or _is_new_figure(followup, heard)
    if is_about_numbers or (is_novel and not heard.repeated):
        return reply, "new", "answer"
    return "varied" if reply == "same" and not heard.repeated else reply, "same", "answer"


def is_decayed(turn: Turn) -> bool:
    """Whether a reply without calls repeated itself until it was cut off."""
    reply = turn.reply
    may_be_cut = not turn.calls and (was_cut_off(reply) or not reply.stop_reason)
    return may_be_cut and has_decayed(prose_in(reply.content))


def is_scripted(turn: Turn, followup: str) -> bool:
    """Whether a harness wrote the followup, to keep the model going or correct its format."""
    return turn.from_harness or sounds_scripted(followup)


def is_complaint(turn: Turn, followup: str) -> bool:
    """Whether the followup rejects the reply's format, or is all that is left of a refused call."""
    return followup[:2000] in COMPLAINT or (turn.from_harness and bool(rejection_in(followup)))


def _is_continued(turn: Turn, view: View) -> bool:
    """Whether the reply was paused or cut off, and its earlier parts were sent with the request."""
    reply = turn.reply
    if not (was_paused(reply) or was_cut_off(reply)) or "incomplete_content" in (reply.reply or {}):
        return False
    return view.holds(reply.index - 1) or resumes_reply(view.history.settings)


def _is_new(heard: TextNovelty) -> bool:
    return heard.new_words > min(Thresholds.familiar_share * heard.words, Thresholds.few_words)


def _is_farewell(text: str) -> bool:
    return len(text) < Thresholds.long_notice and "?" not in text and text in FAREWELL


def _is_new_figure(said: str, heard: TextNovelty) -> bool:
    """Whether a followup is a user's new number or numbered question, not a reminder's counter."""
    if said.replace(".", "").isdigit():
        return not heard.repeated
    return heard.new_numbers > 0 and said[-200:] in ASKS_BY_NUMBER
