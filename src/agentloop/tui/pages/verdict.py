"""A verdict in brief and in full, in the words of the reports."""

from collections.abc import Iterator
from itertools import islice

from agentloop.diagnosis.verdict import REVIEWED, Verdict
from agentloop.present import wording
from agentloop.trace.text import count, dollars, duration
from agentloop.tui.pages.lines import (
    BAD,
    DOT,
    GOOD,
    MUTED,
    NAME,
    STRONG,
    WARY,
    Line,
    Styled,
    field,
    joined,
    line,
)
from agentloop.tui.pages.rows import roughly

_LEVEL_STYLES = {
    "runaway": BAD,
    "unclear": WARY,
    "warning": WARY,
    "unfinished": NAME,
    "sound": GOOD,
}
_LABEL = 8


def marked(verdict: Verdict, text: str) -> Styled:
    level = wording.level(verdict)
    return f"{wording.MARKS[level]} {text}", f"bold {_LEVEL_STYLES[level]}"


def verdict_in_brief(verdict: Verdict, *, live: bool) -> Iterator[Line]:
    """What is needed in the first five seconds. With `live`, the run is still going."""
    yield _headline(verdict, live)
    main = next((one for one in verdict.findings if one.rule == wording.rule(verdict)), None)
    if verdict.runaway:
        yield field("Cause", (verdict.summary, STRONG), width=_LABEL)
        yield field("Onset", *joined(_onset_and_waste(verdict)), width=_LABEL)
    elif main:
        yield field("Found", main.summary, (f"  (from message {main.first})", MUTED), width=_LABEL)
    elif not live and verdict.outcome != "finished":
        yield line(verdict.summary)
    if main:
        yield field("Fix", (verdict.fix or main.fix, GOOD), width=_LABEL)
    if review := verdict.review:
        words = "" if verdict.rule == REVIEWED else f" In its words: {review.root}"
        yield field("Review", wording.review_heading(verdict) + words, width=_LABEL)
    if others := [finding for finding in verdict.findings if finding is not main]:
        where = [f"{finding.rule} at message {finding.first}" for finding in others[:3]]
        more = [f"{len(others) - 3} more"] if others[3:] else []
        yield field("Also", *joined(where + more), ("  (C and c go there)", MUTED), width=_LABEL)


def provisional_in_brief(verdict: Verdict, progress: str | None) -> Iterator[Line]:
    """Of a run that is still being read. It has no tick, since the rest may yet run away."""
    read = (" · ".join(filter(None, [count(verdict.turns, "turn"), progress])), MUTED)
    if not verdict.runaway:
        yield line(("No verdict yet", STRONG), DOT, ("no stall at ", MUTED), read)
        return
    named = f"Provisional: {verdict.cause} / {wording.reason(verdict)}"
    yield line((named, f"bold {WARY}"), DOT, read)
    yield from islice(verdict_in_brief(verdict, live=True), 1, None)


def warning_lines(warnings: list[str], way_to_all: str) -> Iterator[Line]:
    if warnings:
        more = [(f"(1 of {len(warnings):,}; {way_to_all} all) ", MUTED)] if warnings[1:] else []
        yield line(*more, (warnings[0], WARY), margin=("Warning ", WARY))


def verdict_page(verdict: Verdict, warnings: list[str], *, live: bool) -> Iterator[Line]:
    yield _headline(verdict, live)
    yield field("Run", wording.place(verdict), (f", read as {verdict.format}", MUTED), width=11)
    if not verdict.runaway and not live:
        yield field("Outcome", verdict.summary, width=11)
    previous = None
    for fact in wording.facts(verdict):
        if fact.label not in ("Ending", "Inspect"):
            text = (fact.text, {"Cause": STRONG, "Fix": GOOD}.get(fact.label, ""))
            code = (" " * bool(fact.text and fact.code) + fact.code, NAME)
            yield field(fact.label * (fact.label != previous), text, code, width=11)
        previous = fact.label
    yield from (field("Warning", (warning, WARY), width=11) for warning in warnings)


def _headline(verdict: Verdict, live: bool) -> Line:
    so_far = f"following, {count(verdict.turns, 'turn')} so far"
    course = so_far if live else wording.course(verdict)
    return line(marked(verdict, wording.title(verdict)), DOT, (course, MUTED))


def _onset_and_waste(verdict: Verdict) -> Iterator[Styled]:
    if onset := verdict.onset:
        yield f"message {onset.message}, turn {onset.turn}"
    if waste := verdict.wasted:
        amounts = [
            waste.turns and count(waste.turns, "turn"),
            waste.tokens and f"{roughly(waste.tokens)} tokens",
            waste.seconds and duration(waste.seconds),
            waste.usd and dollars(waste.usd),
        ]
        if spent := ", ".join(amount for amount in amounts if amount):
            yield f"wasted {spent}"
