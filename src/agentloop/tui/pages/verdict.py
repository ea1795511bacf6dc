"""Formats a verdict for the banner and for the Verdict tab, in the reports' wording."""

from collections.abc import Iterator
from itertools import islice

from agentloop.diagnosis.advice import GENERAL_ADVICE_NOTE
from agentloop.diagnosis.verdict import REVIEWED, Verdict
from agentloop.present import wording
from agentloop.present.facts import (
    LABEL_WIDTH,
    Fact,
    Link,
    facts_of,
    onset_words,
    parent_and_subagent_facts,
    review_heading,
)
from agentloop.trace.text import count
from agentloop.tui.pages.lines import (
    BAD,
    DOT,
    GOOD,
    MUTED,
    NAME,
    STRONG,
    WARNING,
    Line,
    Styled,
    field,
    joined,
    line,
)

_LEVEL_STYLES = {
    "runaway": BAD,
    "unclear": WARNING,
    "warning": WARNING,
    "unfinished": NAME,
    "sound": GOOD,
}
BRIEF_LABEL_WIDTH = 11
_STYLES = {"Cause": STRONG, "Fix": GOOD}


def marked(verdict: Verdict, text: str) -> Styled:
    """Return text with the mark and the colour of the verdict's level."""
    level = wording.level(verdict)
    return f"{wording.MARKS[level]} {text}", f"bold {_LEVEL_STYLES[level]}"


def verdict_in_brief(
    verdict: Verdict, *, live: bool, keys: bool = True, next_subagent: int | None = None
) -> Iterator[Line]:
    """Yield the banner's short summary of a verdict. With `live`, the run is still going.

    Without `keys`, it leaves out the hints about the run screen's keys. The key `s` opens the run
    `next_subagent`.
    """

    def brief(label: str, *spans: Styled, hint: str = "") -> Line:
        shown = f"  ({hint})" if keys and hint else ""
        return field(label, *spans, (shown, MUTED), width=BRIEF_LABEL_WIDTH)

    yield _headline(verdict, live)
    main = wording.main_finding(verdict)
    if verdict.runaway:
        yield brief("Cause", (verdict.summary, STRONG))
        if verdict.onset:
            began = Fact("", onset_words(verdict)).text + " (◆)" * keys
            waste = wording.wasted(verdict.wasted)
            yield brief("Began at", began, *((DOT, f"wasted {waste}") if waste else ()))
    elif main:
        yield brief("Found", main.summary, (f"  (from message {main.first})", MUTED))
    elif not (live or verdict.ended_itself or verdict.outcome == "finished"):
        yield line(verdict.summary)
    if main:
        yield brief("Fix", ((verdict.fix or main.fix).removesuffix(GENERAL_ADVICE_NOTE), GOOD))
    for fact in islice(parent_and_subagent_facts(verdict), 2):
        is_next = isinstance(link := fact.spans[0], Link) and link.run == next_subagent
        hint = "p goes there" if fact.label == "Started by" else "s opens it" * is_next
        yield brief(fact.label, fact.text, hint=hint)
    if review := verdict.review:
        words = "" if verdict.rule == REVIEWED else f" In its words: {review.root}"
        yield brief("Review", review_heading(verdict) + words)
    if others := [finding for finding in verdict.findings if finding is not main]:
        where = [f"{wording.rule_title(each.rule)}, at message {each.first}" for each in others[:3]]
        more = [f"{len(others) - 3} more"] if others[3:] else []
        is_lead_up = [each.rule for each in others] == ["lead-up"]
        hint = "O goes there" if is_lead_up else "c goes to the next, C to the one before"
        yield brief("Also", *joined(where + more), hint=hint)


def provisional_in_brief(verdict: Verdict, progress: str | None) -> Iterator[Line]:
    """Yield the banner for a partly read run. It has no tick, as the rest may yet run away."""
    read = (" · ".join(filter(None, [count(verdict.turns, "turn"), progress])), MUTED)
    if not verdict.runaway:
        yield line(("No verdict yet", STRONG), DOT, ("no loop in the first ", MUTED), read)
        return
    named = f"So far: {wording.short_title(verdict)}"
    yield line((named, f"bold {WARNING}"), DOT, read)
    yield from islice(verdict_in_brief(verdict, live=True), 1, None)


def warning_lines(warnings: list[str], how_to_see_all: str) -> Iterator[Line]:
    if warnings:
        more = [(f"(1 of {len(warnings):,}; {how_to_see_all} all) ", MUTED)] if warnings[1:] else []
        yield line(*more, (warnings[0], WARNING), margin=("Warning ", WARNING))


def verdict_page(verdict: Verdict, warnings: list[str], *, live: bool) -> Iterator[Line]:
    yield _headline(verdict, live)
    yield field(
        "Run", wording.place(verdict), (f", read as {verdict.format}", MUTED), width=LABEL_WIDTH
    )
    previous = None
    for fact in facts_of(verdict, most_findings=None):
        if fact.label != "Inspect" and not (live and fact.label == "Ending"):
            text = (fact.text, _STYLES.get(fact.label, ""))
            code = (" " * bool(fact.text and fact.code) + fact.code, NAME)
            yield field(fact.label * (fact.label != previous), text, code, width=LABEL_WIDTH)
        previous = fact.label
    yield from (field("Warning", (warning, WARNING), width=LABEL_WIDTH) for warning in warnings)


def _headline(verdict: Verdict, live: bool) -> Line:
    so_far = f"following, {count(verdict.turns, 'turn')} so far"
    course = so_far if live else wording.course(verdict)
    return line(marked(verdict, wording.title(verdict)), DOT, (course, MUTED))
