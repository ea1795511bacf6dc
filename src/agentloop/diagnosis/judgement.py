"""Writing the verdict, from a run's facts and the rule that fits its ending."""

import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from agentloop.diagnosis.ending import Ending
from agentloop.diagnosis.facts import Facts
from agentloop.diagnosis.leadup import unresolved_failure
from agentloop.diagnosis.progress import Progress
from agentloop.diagnosis.rules import RULES, Match, findings, first_match
from agentloop.diagnosis.rules.rule import Reason, Rule, answer_to, quote
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.steps import Action, Spent
from agentloop.diagnosis.stretch import Outage, Stall, Stretch
from agentloop.diagnosis.verdict import Evidence, Finding, Severity, Verdict, Waste
from agentloop.trace.blocks import prose_in
from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import count, one_line
from agentloop.trace.usage import Tokens, price

_MOST_EVIDENCE = 4


def judge(
    facts: Facts, ending: Ending, progress: Progress, settings: Settings, source: str, format: str
) -> Verdict:
    match = first_match(ending)
    left, lead_up = [*progress.escaped, progress.stall], None
    if match and match.stretch is progress.stall:
        left.pop()
        lead_up = unresolved_failure(progress.before_stall)
    accepted = match if match and match.rule.name in settings.ignore else None
    found = [
        *_breaches(facts),
        *_escapes(left, settings),
        *_circumstances(facts, ending, match, lead_up),
    ]
    others = [finding for finding in found if finding.rule not in settings.ignore]
    others.sort(key=lambda finding: finding.first)
    whole = _waste(facts, Spent(time=facts.first_time))
    outcome = facts.outcome
    verdict = Verdict(
        source=source,
        run=facts.start.run,
        name=facts.start.name and mask_keys(facts.start.name),
        format=format,
        model=facts.model and mask_keys(facts.model),
        outcome=outcome,
        turns=facts.spent.turns,
        calls=facts.calls,
        runaway=outcome == "stopped",
        cause="other" if outcome == "stopped" else None,
        guard=facts.guard,
        summary=_how_it_ended(facts, accepted),
        findings=tuple(others),
        unchecked=_unchecked(facts),
        tokens=whole.tokens,
        seconds=whole.seconds,
        usd=(facts.end and facts.end.usd) or whole.usd,
    )
    return _as_runaway(verdict, facts, match) if match and not accepted else verdict


def _as_runaway(verdict: Verdict, facts: Facts, match: Match) -> Verdict:
    rule, reason, stretch = match
    cause = _finding(rule, reason, "error", stretch.onset.message, facts.last_message)
    return msgspec.structs.replace(
        verdict,
        runaway=True,
        cause=rule.cause,
        rule=rule.name,
        onset=stretch.onset,
        summary=reason.summary,
        fix=reason.fix,
        wasted=_waste(facts, stretch.first_attempt),
        findings=(cause, *verdict.findings),
        unchecked=tuple(name for name in verdict.unchecked if name != rule.name),
        evidence=_evidence(stretch),
        assumed=reason.assumed,
        silence=reason.silence or f'ignore = ["{rule.name}"]',
        command=_fork_command(facts, verdict.source, reason),
    )


def _breaches(facts: Facts) -> Iterator[Finding]:
    for name, breach in facts.protocol.breaches.items():
        yield _finding(RULES[name], RULES[name].check(breach), "warning", breach.first, breach.last)


def _escapes(left: list[Stall | Outage | None], settings: Settings) -> Iterator[Finding]:
    for stretch in left:
        ending = Ending(outage=stretch) if isinstance(stretch, Outage) else Ending(stall=stretch)
        match = first_match(ending)
        if stretch and match and match.rule.name not in settings.ignore:
            rule, first = findings.escaped_loop, stretch.onset.message
            yield _finding(rule, rule.check(stretch, match.reason), "warning", first, stretch.last)


def _circumstances(
    facts: Facts, ending: Ending, match: Match | None, lead_up: Action | None
) -> Iterator[Finding]:
    end, last = facts.end, facts.last_message
    if lead_up:
        first, reason = lead_up.reply.index, findings.lead_up.check(lead_up)
        yield _finding(findings.lead_up, reason, "note", first, lead_up.result_message or first)
    if ending.unanswered:
        reason = findings.unanswered_request.check(ending.unanswered)
        yield _finding(findings.unanswered_request, reason, "warning", last, last)
    elif end and end.outcome == "capped" and facts.step and not (match or facts.outage):
        reason = findings.cap_while_progressing.check(end, facts.spent.turns)
        yield _finding(findings.cap_while_progressing, reason, "warning", last, last)
    offered = [tool for tool in facts.view.toolbox.tools.values() if "input_schema" in tool]
    if facts.outcome == "finished" and offered and not facts.calls:
        reason = findings.tools_unused.check(len(offered))
        yield _finding(findings.tools_unused, reason, "note", last, last)


def _finding(rule: Rule[Any], reason: Reason, severity: Severity, first: int, last: int) -> Finding:
    return Finding(rule.name, severity, first, last, reason.summary, reason.fix)


def _how_it_ended(facts: Facts, accepted: Match | None) -> str:
    end = facts.end
    size = f"{count(facts.spent.turns, 'turn')} and {count(facts.calls, 'call')}"
    if accepted:
        return f"Accepted, since {accepted.rule.name} is ignored: {accepted.reason.summary}"
    if end is None or end.outcome == "unknown":
        return f"No loop at the end of {size}. The log does not say how the run ended."
    why = end.detail or (facts.outage and facts.outage.recent[-1].message) or end.reason
    if end.outcome == "finished":
        return f"Finished after {size}."
    verb = {"capped": "Hit a limit", "stopped": "Stopped by the guard"}.get(end.outcome)
    because = f": {one_line(why, 200).rstrip('.')}" if why else ""
    return f"{verb or end.outcome.capitalize()} after {size}{because}."


def _evidence(stretch: Stretch) -> tuple[Evidence, ...]:
    if isinstance(stretch, Outage):
        text = f"The request up to here → {one_line(stretch.recent[-1].error)}"
        return (Evidence(text, stretch.attempts, (stretch.onset.message,)),)
    if not isinstance(stretch, Stall):
        return ()
    if not stretch.actions:
        step = stretch.recent[-1]
        then = quote(step.heard, 60) if step.heard else "asked again"
        text = f"Replies such as {quote(prose_in(step.reply.content), 60)} → {then}"
        return (Evidence(text, stretch.turns, tuple(stretch.first_replies)),)
    by_call = len(stretch.pairs) <= _MOST_EVIDENCE or len(stretch.results) > _MOST_EVIDENCE
    tallies = list((stretch.pairs if by_call else stretch.results).values())
    commonest = sorted(tallies, key=lambda tally: -tally.times)[:_MOST_EVIDENCE]
    return tuple(
        Evidence(
            f"{'' if by_call else 'Calls such as '}{tally.action.call.describe(60)} → "
            f"{answer_to(tally.action, 60)}",
            tally.times,
            tuple(tally.messages),
        )
        for tally in tallies
        if tally in commonest and (tally.times > 1 or tally is commonest[0])
    )


def _waste(facts: Facts, since: Spent) -> Waste:
    """What was spent after `since`."""
    spent = facts.spent
    turns = spent.turns - since.turns
    tokens = spent.tokens.plus(since.tokens, times=-1)
    seconds = round(facts.last_time - since.time, 3) if facts.last_time and since.time else None
    usd: float | None = spent.usd - since.usd
    if not spent.usd:
        usd = _list_price(facts, tokens, turns)
    usd = None if usd is None else round(usd, 6)
    if not spent.tokens.total:
        return Waste(turns, None, None, seconds, usd)
    return Waste(turns, tokens.total, tokens.cache_read, seconds, usd)


def _list_price(facts: Facts, tokens: Tokens, turns: int) -> float | None:
    if facts.start.recorded_live or not tokens.total:  # a recorder prices what it can
        return None
    # Prices step up with the size of one request, so it is the average turn that is priced.
    turns = max(turns, 1)
    usd = price(
        facts.model, Tokens(*(round(number / turns) for number in msgspec.structs.astuple(tokens)))
    )
    return usd and usd * turns


def _unchecked(facts: Facts) -> tuple[str, ...]:
    requests = facts.view.has_requests
    held = {
        None: True,
        "requests": requests,
        "tools": requests or bool(facts.view.toolbox.tools),
        "stop reasons": requests or facts.has_stop_reasons,
        "tool choice": requests or facts.has_tool_choice,
        "tool starts": facts.has_tool_starts or facts.start.recorded_live,
    }
    return tuple(name for name, rule in RULES.items() if not held[rule.needs])


def _fork_command(facts: Facts, source: str, reason: Reason) -> str | None:
    if not reason.fork or not facts.view.has_requests or source == "-":
        return None
    words = ["agentloop", "fork", source]
    if facts.start.run:
        words += ["--run", str(facts.start.run)]
    if facts.model and facts.model.startswith("scripted:"):  # fork opens no file that a trace names
        words += ["--model", facts.model]
    return shlex.join([*words, *reason.fork])
