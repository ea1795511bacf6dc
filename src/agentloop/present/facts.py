"""The body of a verdict as labelled facts, which each report and the inspector lay out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentloop.diagnosis.rules import RULES
from agentloop.diagnosis.rules.rule import Need
from agentloop.diagnosis.verdict import ACCEPTED_LOOP, REVIEWED, Evidence, Finding, Verdict
from agentloop.present import wording
from agentloop.trace.text import count

LABEL_WIDTH = 13
"""Room for the longest label, and two spaces."""
_MOST_FINDINGS = _MOST_SUBAGENTS = 6
_NOT_CHECKED: dict[Need, str] = {
    "requests": "what history the model was sent",
    "requests or API errors": "whether requests to the model failed",
    "tools": "whether arguments fit the tools' schemas",
    "stop reasons": "whether replies were cut off",
    "tool choice": "whether tool_choice forced calls",
    "tool starts": "whether a tool hung",
}
"""For each thing that a log may lack, what cannot be told without it."""
_SETTING_AIMS = {
    "polling": "allow this many calls with an unchanged result, as when waiting for a job",
    "finish-tools": "say that this tool ends the run",
}
_REVIEW_STATES = {"runaway": "the agent was stuck", "sound": "the agent was not stuck"}


class Link(NamedTuple):
    """Words that a page makes a link: to a message of this run, or to another run of its log."""

    text: str
    message: int | None
    run: int | None = None


class Fact(NamedTuple):
    """A labelled part of a verdict. `code` is for copying, and is never wrapped."""

    label: str
    words: str | Sequence[str | Link] = ""
    code: str = ""

    @property
    def spans(self) -> Sequence[str | Link]:
        return [self.words] if isinstance(self.words, str) else self.words

    @property
    def text(self) -> str:
        return "".join(span if isinstance(span, str) else span.text for span in self.spans)


def facts_of(verdict: Verdict, *, most_findings: int | None = _MOST_FINDINGS) -> Iterator[Fact]:
    """Yield all that there is to say below a verdict's title, in the order that it is needed."""
    if verdict.runaway:
        yield Fact("Cause", verdict.summary)
        yield from _where_it_began(verdict)
    elif not (verdict.ended_itself or wording.main_finding(verdict)):
        yield Fact("Ending", verdict.summary)
    yield from parent_and_subagent_facts(verdict)
    yield from _findings(verdict.findings[bool(verdict.rule) :], most_findings)
    yield from _cost(verdict)
    yield from review_facts(verdict)
    yield from _what_to_do(verdict)
    if verdict.unchecked:
        yield _not_checked(verdict.unchecked)
    if wording.level(verdict) in ("runaway", "unclear") and verdict.source != "-":
        yield Fact("Inspect", code=wording.inspect_command(verdict.source, verdict.run))


def _where_it_began(verdict: Verdict) -> Iterator[Fact]:
    if onset := verdict.onset:
        line = f" (line {onset.line} of the log)" if onset.line else ""
        yield Fact("Began at", [*onset_words(verdict), line])
    # The cause quotes the commonest call. It is left to the evidence only to add other ones.
    is_told = not verdict.tools or any(f"{tool}(" in verdict.summary for tool in verdict.tools)
    if verdict.evidence[1:] or not is_told:
        yield from map(_evidence, verdict.evidence)


def onset_words(verdict: Verdict) -> list[str | Link]:
    """Return where a runaway began. A failed request goes by the last message before it."""
    assert verdict.onset is not None
    is_request = verdict.onset.turn >= verdict.turns
    return ["the request after " * is_request, _message(verdict.onset.message)]


def _message(number: int) -> Link:
    return Link(f"message {number}", number)


def _evidence(evidence: Evidence) -> Fact:
    numbers: list[str | Link] = [Link(str(number), number) for number in evidence.messages]
    numbers += ["…"] * (evidence.times > len(numbers))
    listed = [span for number in numbers for span in (", ", number)][1:]
    where = [f" (message{'s' * (len(numbers) > 1)} ", *listed, ")"] * bool(evidence.messages)
    return Fact("Evidence", [count(evidence.times, "time"), *where, f": {evidence.text}"])


def parent_and_subagent_facts(verdict: Verdict) -> Iterator[Fact]:
    """Yield the call that started this run, and the sub-agents that this run started."""
    if parent := verdict.parent:
        call = "" if parent.message is None else f", in its message {parent.message}"
        yield Fact("Started by", [Link(f"run {parent.run}{call}", parent.message, parent.run)])
    subagents = wording.subagents_stuck_first(verdict)
    for each in subagents[:_MOST_SUBAGENTS]:
        run = Link(
            f"{each.agent} (run {each.run})" if each.agent else f"run {each.run}", None, each.run
        )
        words: list[str | Link] = [run, " got stuck" * each.runaway]
        if each.message is not None:
            words += [
                ". It was started by " if each.runaway else ", started by ",
                _message(each.message),
            ]
        yield Fact("Sub-agent", words)
    if rest := subagents[_MOST_SUBAGENTS:]:
        yield Fact("Sub-agent", f"and {len(rest):,} more")


def _findings(findings: Sequence[Finding], most: int | None) -> Iterator[Fact]:
    leading = ("lead-up", ACCEPTED_LOOP)
    ranked = sorted(findings, key=lambda each: (each.rule not in leading, each.severity == "note"))
    for finding in ranked[:most]:
        first, last = finding.first, finding.last
        where: list[str | Link] = [_message(first)]
        if first != last:
            where = ["messages ", Link(str(first), first), " to ", Link(str(last), last)]
        if finding.rule == "lead-up":
            yield Fact("Earlier", [f"{finding.summary} (", *where, ")"])
        else:
            words = [f"{finding.summary} {finding.fix} (", *where, f"; rule {finding.rule})"]
            yield Fact(finding.severity.capitalize(), words)
    if rest := len(ranked) - len(ranked[:most]):
        yield Fact("And", f"{count(rest, 'more finding')}, listed by --format json.")


def _cost(verdict: Verdict) -> Iterator[Fact]:
    if (waste := verdict.wasted) and (amounts := wording.wasted(waste)):
        amounts += (
            f" ({waste.cached_tokens:,} tokens from the cache)" if waste.cached_tokens else ""
        )
        yield Fact("Wasted", amounts + ", not counting the first attempt" * bool(waste.turns))


def review_facts(verdict: Verdict, *, whole: bool = False, quotes: bool = True) -> Iterator[Fact]:
    """Yield what a model said of the run. Without `whole`, omit what the verdict has taken over."""
    if not (review := verdict.review):
        return
    yield Fact("Review", review_heading(verdict))
    if whole or verdict.rule != REVIEWED:
        yield Fact("Its view", review.root)
        if review.fix:
            yield Fact("Its fix", review.fix)
    for quote in review.quotes if quotes else ():
        yield Fact("It quotes", [_message(quote.message), f': "{quote.text}"'])


def review_heading(verdict: Verdict) -> str:
    """Return `The model gpt-5.4 says that the agent was stuck from message 7. …`."""
    review = verdict.review
    assert review is not None
    said = _REVIEW_STATES.get(review.state, "it cannot tell whether the agent was stuck")
    onset = "" if review.onset is None else f" from message {review.onset}"
    cause = f" ({wording.CAUSES[review.cause].lower()})" if review.cause else ""
    check = "Its quotations are in the log."
    if not review.verified:
        check = "Unverified: it gave no quotation, or one that is not in the log."
    stands = " A review never clears a run." * (verdict.runaway and review.state != "runaway")
    return f"The model {review.model} says that {said}{onset}{cause}. {check}{stands}"


def _what_to_do(verdict: Verdict) -> Iterator[Fact]:
    if verdict.fix:
        yield Fact("Fix", verdict.fix)
    if verdict.command:
        is_proof = verdict.command.startswith("agentloop prove")
        how = "with and without likely fixes" if is_proof else "with any change that you add to it"
        what = f"This command asks the model again through its API, {how}:"
        yield Fact("Test a fix", what, verdict.command)
    is_unguarded = verdict.runaway and verdict.outcome != "stopped"
    if is_unguarded and verdict.guard and 0 < verdict.guard.turn + 1 < verdict.turns:
        turns = count(verdict.guard.turn + 1, "turn")
        yield Fact("Stop early", f"agentloop record --guard would have ended it after {turns}.")
    if verdict.assumed:
        yield Fact("Caveat", f"This cause is inferred, and may be wrong. {verdict.assumed}")
    if verdict.silence:
        aim = _SETTING_AIMS.get(verdict.silence.partition(" ")[0], "accept this loop")
        advice = f"To {aim}, add this under [tool.agentloop] in pyproject.toml:"
        yield Fact("If intended", advice, verdict.silence)


def _not_checked(rules: Sequence[str]) -> Fact:
    needs = {RULES[rule].needs for rule in rules}
    *others, last = (question for need, question in _NOT_CHECKED.items() if need in needs)
    questions = f"{', '.join(others)} or {last}" if others else last
    advice = f"This log does not show {questions}. To check that too, record the agent with:"
    return Fact("Not checked", advice, "agentloop record -- YOUR_COMMAND")
