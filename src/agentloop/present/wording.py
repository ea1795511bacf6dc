"""What the reports and the inspector both say of a run, as plain text for each to escape."""

import shlex
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from agentloop.diagnosis.features.phrases import FAILING, result_kind
from agentloop.diagnosis.scoring import OPEN
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.verdict import ACCEPTED_LOOP, REVIEWED, Evidence, Finding, Verdict, Waste
from agentloop.trace.blocks import Result
from agentloop.trace.events import Failure, Intervention, Message
from agentloop.trace.text import count, dollars, duration, one_line, printable

Level = Literal["runaway", "unclear", "warning", "unfinished", "sound"]
"""A run's state, with the sound ones split by whether they have a warning or did not finish."""
MARKS: dict[Level, str] = {
    "runaway": "✗",
    "unclear": "?",
    "warning": "!",
    "unfinished": "…",
    "sound": "✓",
}
LEVELS = tuple(MARKS)

_OUTCOMES = {
    "finished": "finished after",
    "capped": "hit its cap after",
    "stopped": "stopped by the guard after",
    "failed": "failed after",
    "interrupted": "interrupted after",
    "unknown": "log ends after",
}
_REASONS = {"unclear": "unclear", "warning": "did not finish", "unfinished": "sound so far"}
_MOST_FINDINGS = 6
_NOT_READ = "not-read"


class Fact(NamedTuple):
    """A labelled part of a verdict. `code` is for copying, and is never wrapped."""

    label: str
    text: str = ""
    code: str = ""


def shown(verdict: Verdict) -> Verdict:
    """A copy in which no text can steer a terminal, break a line or break an encoder."""
    return msgspec.convert(with_texts(verdict, inline), Verdict)


def with_texts(record: msgspec.Struct, change: Callable[[str], str]) -> Any:
    """As plain values, with each text changed."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: changed(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [changed(item) for item in value]
        return change(value) if isinstance(value, str) else value

    return changed(msgspec.to_builtins(record))


def withheld(verdict: Verdict) -> Verdict:
    """What the inspector shows in place of a verdict that the log does not bear out."""
    summary = "The log holds replies or calls that were not read, or this run has no turn."
    finding = Finding(_NOT_READ, "warning", 0, 0, summary, "Do as the warning about the log says.")
    kept = ("source", "run", "name", "format", "model", "outcome", "turns", "calls")
    return Verdict(
        **{
            name: getattr(verdict, name) for name in (*kept, "tokens", "seconds", "usd", "redacted")
        },
        state="unclear",
        runaway=False,
        guard=None,
        summary=summary,
        findings=(finding,),
        unchecked=(),
    )


def inline(text: str) -> str:
    return text if text.isprintable() else " ".join(printable(text).split())


def producer(message: Message) -> str:
    return "system" if message.role == "system" else message.producer


def tool_choice(reply: Message) -> str:
    """`auto`, `any`, `none`, or `tool:NAME`; nothing if the reply does not say."""
    choice = reply.tool_choice or {}
    return one_line(":".join(str(choice[key]) for key in ("type", "name") if key in choice), 40)


def failure_label(failure: Failure) -> str:
    return one_line(f"{failure.status or ''} {failure.error}")


def is_error(result: Result) -> bool:
    """Flagged as one, or read as one by the engine."""
    return result_kind(result) in FAILING


def is_repeat(turn: ScoredTurn) -> bool:
    """A closing answer and an inconclusive attempt are no progress, but they repeat nothing."""
    return bool(turn.weight) or (turn.row is OPEN and any(call.same_call for call in turn.calls))


def level(verdict: Verdict) -> Level:
    if verdict.state != "sound":
        return verdict.state
    if _warnings(verdict) or verdict.outcome in ("capped", "failed"):
        return "warning"
    return "sound" if verdict.ended_itself else "unfinished"


def urgency(verdict: Verdict) -> tuple[int, int]:
    """Sorts runaways first, and of those the most wasteful."""
    return LEVELS.index(level(verdict)), -(verdict.wasted.turns if verdict.wasted else 0)


def rule(verdict: Verdict) -> str:
    """The rule that matters most: the cause, the doubt, or else the first warning."""
    rules = [finding.rule for finding in _warnings(verdict)]
    return verdict.rule or (
        "possible-stall" if "possible-stall" in rules else next(iter(rules), "")
    )


def has_accepted_loop(verdict: Verdict) -> bool:
    return any(finding.rule == ACCEPTED_LOOP for finding in verdict.findings)


def reason(verdict: Verdict) -> str:
    """Why a row has its mark, in a word or a few. A plain tick has none."""
    if verdict.runaway:
        return verdict.rule or "stopped by the guard"
    main = rule(verdict) or _REASONS.get(level(verdict), "")
    if has_accepted_loop(verdict) and main != ACCEPTED_LOOP:
        return ", ".join(filter(None, [main, ACCEPTED_LOOP]))
    return main


def title(verdict: Verdict) -> str:
    if verdict.runaway:
        # A run that a guard with stricter settings stopped fits no rule here.
        return f"Runaway: {verdict.cause} / {reason(verdict)}"
    if rule(verdict) == _NOT_READ:
        return "No verdict: this run was not read in full"
    state = "Unclear" if verdict.state == "unclear" else "Sound"
    if verdict.state == "sound" and not verdict.ended_itself:
        state = "Sound so far"
    if rule(verdict) == "possible-stall":
        return f"{state}: it may be stuck ({reason(verdict)})"
    if rule(verdict) not in ("", ACCEPTED_LOOP):
        return f"{state}, with a warning: {reason(verdict)}"
    if has_accepted_loop(verdict):
        return f"{state}, but a setting accepted a loop"
    return f"{state}: no answer, and no sign of progress" if verdict.state == "unclear" else state


def place(verdict: Verdict) -> str:
    """Which run this is: `nightly.jsonl, run 2 (test_refunds)`."""
    number = f", run {verdict.run}" if verdict.run else ""
    return verdict.source + number + (f" ({verdict.name})" if verdict.name else "")


def course(verdict: Verdict) -> str:
    """`hit its cap after 40 turns and 40 calls · claude-haiku-5-5 · 91,300 tokens`."""
    length = f"{count(verdict.turns, 'turn')} and {count(verdict.calls, 'call')}"
    parts = [f"{_OUTCOMES[verdict.outcome]} {length}", verdict.model, *spending(verdict)]
    return " · ".join(filter(None, [verdict.redacted and redacted(verdict.redacted), *parts]))


def redacted(level: str) -> str:
    return f"redacted ({level})"


def spending(spent: Verdict | Waste) -> Iterator[str]:
    if spent.tokens:
        yield count(spent.tokens, "token")
    if spent.seconds is not None:
        yield duration(spent.seconds)
    if spent.usd is not None:
        yield dollars(spent.usd)


def facts(verdict: Verdict) -> Iterator[Fact]:
    """All that there is to say below the title, in the order in which it is needed."""
    if verdict.runaway:
        yield from _what_happened(verdict)
        yield from review_facts(verdict)
        yield from _what_to_do(verdict)
    else:
        if not (verdict.ended_itself or rule(verdict)):
            yield Fact("Ending", verdict.summary)
        yield from _findings(verdict.findings)
        yield from review_facts(verdict)


def review_facts(verdict: Verdict, *, whole: bool = False, quotes: bool = True) -> Iterator[Fact]:
    """What a model said of the run. Without `whole`, nothing that the verdict has taken over."""
    if not (review := verdict.review):
        return
    yield Fact("Review", review_heading(verdict))
    if whole or verdict.rule != REVIEWED:
        yield Fact("Its root" if review.state == "runaway" else "Its view", review.root)
        if review.fix:
            yield Fact("Its fix", review.fix)
    for quote in review.quotes if quotes else ():
        yield Fact("It quotes", f'message {quote.message}: "{quote.text}"')


def review_heading(verdict: Verdict) -> str:
    """`The model gpt-5.4 says: runaway, other, from message 7. Its quotations hold.`"""
    review = verdict.review
    assert review is not None
    onset = None if review.onset is None else f"from message {review.onset}"
    said = ", ".join(filter(None, [review.state, review.cause, onset]))
    check = "Its quotations hold." if review.verified else "Unverified: its quotations do not hold."
    stands = " A review never clears a runaway." * (verdict.runaway and review.state != "runaway")
    return f"The model {review.model} says: {said}. {check}{stands}"


def _what_happened(verdict: Verdict) -> Iterator[Fact]:
    yield Fact("Cause", verdict.summary)
    if onset := verdict.onset:
        line = f", line {onset.line}" if onset.line else ""
        yield Fact("Onset", f"message {onset.message} (turn {onset.turn}, call {onset.call}{line})")
    for evidence in verdict.evidence:
        yield Fact("Evidence", _evidence(evidence))
    yield from _findings(verdict.findings[1:])
    if waste := verdict.wasted:
        turns = [count(waste.turns, "turn")] if waste.turns else []
        if amounts := [*turns, *spending(waste)]:
            cached = (
                f" ({waste.cached_tokens:,} tokens from the cache)" if waste.cached_tokens else ""
            )
            yield Fact("Wasted", ", ".join(amounts) + cached)
    if verdict.guard and verdict.guard.turn >= 0 and verdict.outcome != "stopped":
        yield Fact("Guard", f"--guard would have ended the run after turn {verdict.guard.turn}.")


def _what_to_do(verdict: Verdict) -> Iterator[Fact]:
    if verdict.fix:
        yield Fact("Fix", verdict.fix)
    if verdict.command:
        yield Fact("Test it", code=verdict.command)
    if verdict.assumed:
        yield Fact("Assumed", verdict.assumed)
    if verdict.silence:
        yield Fact("If wrong", "Add to [tool.agentloop] in pyproject.toml:", verdict.silence)
    if verdict.unchecked:
        yield Fact("Unchecked", f"The log holds too little for {', '.join(verdict.unchecked)}.")
    if verdict.source != "-":
        yield Fact("Inspect", code=inspect_command(verdict.source, verdict.run))


def inspect_command(source: str, run: int) -> str:
    path = f"./{source}" if source.startswith("-") and source != "-" else source
    return f"agentloop inspect {inline(shlex.quote(path))}" + f" --run {run}" * bool(run)


def _evidence(evidence: Evidence) -> str:
    numbers = [*map(str, evidence.messages)] + ["…"] * (evidence.times > len(evidence.messages))
    where = f" (message{'s' * (len(numbers) > 1)} {', '.join(numbers)})" * bool(evidence.messages)
    return f"{count(evidence.times, 'time')}{where}: {evidence.text}"


def _findings(findings: tuple[Finding, ...]) -> Iterator[Fact]:
    leading = ("lead-up", ACCEPTED_LOOP)
    ranked = sorted(findings, key=lambda each: (each.rule not in leading, each.severity == "note"))
    for finding in ranked[:_MOST_FINDINGS]:
        first, last = finding.first, finding.last
        where = f"message {first}" if first == last else f"messages {first}-{last}"
        if finding.rule == "lead-up":
            yield Fact("Lead-up", f"{finding.summary} ({where})")
        else:
            text = f"{finding.summary} {finding.fix} ({finding.rule}, {where})"
            yield Fact(finding.severity.capitalize(), text)
    if rest := ranked[_MOST_FINDINGS:]:
        yield Fact("And", f"{count(len(rest), 'more finding')}, listed by --format json.")


def _warnings(verdict: Verdict) -> list[Finding]:
    return [finding for finding in verdict.findings if finding.severity != "note"]


def intervention(event: Intervention) -> str:
    """What was done, as a heading for its text."""
    if event.action == "stop":
        return "Request refused"
    if event.action == "note":
        return f"Note added to message {event.message}"
    forced = (event.tool_choice or {}).get("name")
    how = f"by {inline(str(forced))}" if forced else "with tools off"
    return f"Last answer asked for, {how}"
