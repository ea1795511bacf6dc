"""Builds a run's `Verdict` from its status and the rule that matches it."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from hashlib import sha256

from msgspec.structs import replace

from agentloop.diagnosis.acceptance import (
    apply_ignore,
    as_accepted,
    ignore_line,
    in_order,
    narrowest_ignore,
)
from agentloop.diagnosis.advice import fix_for
from agentloop.diagnosis.facts import Facts, Outage
from agentloop.diagnosis.features.phrases import FAILING
from agentloop.diagnosis.features.prose import strip_thinking
from agentloop.diagnosis.rules import RULES, findings
from agentloop.diagnosis.rules.rule import RuleMatch
from agentloop.diagnosis.rules.summaries import quote, show_calls, show_result
from agentloop.diagnosis.run_status import RunStatus
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import Spent
from agentloop.diagnosis.verdict import Evidence, Finding, Verdict, Waste
from agentloop.trace.fields import END_OF_DATES
from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import count, one_line

_MAX_EVIDENCE = 4


def judge(run: RunStatus, ignore: Collection[str], source: str, format: str) -> Verdict:
    """Return the verdict on a run, after removing the loops that the settings accept."""
    match, accepted = apply_ignore(run, ignore)
    facts, stopped = run.facts, run.facts.outcome == "stopped"
    # Findings about the ending are for a run that no loop explains.
    is_unexplained = run.is_over and not (match or accepted or stopped)
    rest = run._replace(stall=match.stall if match else Stall(), is_over=is_unexplained)
    is_sound = run.ended_itself or (not (match or accepted) and findings.shows_progress(run))
    whole = waste_since(facts, Spent(time=facts.first_time))
    verdict = Verdict(
        source=source,
        run=facts.start.run,
        name=facts.start.name and mask_keys(facts.start.name),
        format=format,
        model=facts.model and mask_keys(facts.model),
        outcome=facts.outcome,
        turns=facts.spent.turns,
        calls=facts.calls,
        state="runaway" if stopped else "sound" if is_sound else "unclear",
        runaway=stopped,
        ended_itself=run.ended_itself and not match,
        cause="other" if stopped else None,
        guard=facts.guard,
        summary=how_it_ended(facts, ended_itself=run.ended_itself),
        findings=in_order((*accepted, *_findings(rest, accepted, ignore))),
        unchecked=_unchecked_rules(facts),
        command=command_for("prove", facts, source) if stopped else None,
        signature=signature_of("stopped") if stopped else None,
        started=_iso_timestamp(facts.first_time),
        tokens=whole.tokens,
        seconds=whole.seconds,
        usd=(facts.end and facts.end.usd) or whole.usd,
        redacted=facts.start.redacted,
        agent=mask_keys(facts.reply.agent) if facts.reply and facts.reply.agent else None,
    )
    return _as_runaway(verdict, match, ignore) if match else verdict


def _as_runaway(verdict: Verdict, match: RuleMatch, ignore: Collection[str]) -> Verdict:
    """Return the verdict marked as a runaway, with the matched rule's cause, onset and fix."""
    rule, reason, run = match
    onset, first_attempt = reason.start or run.stall.first.start
    facts, fix = run.facts, fix_for(match)
    command = "prove" if match.stall or run.forcing else "fork"
    cause = Finding(rule.name, "error", onset.message, facts.last_message, reason.summary, fix)
    return replace(
        verdict,
        state="runaway",
        runaway=True,
        cause=rule.cause,
        rule=rule.name,
        onset=onset,
        summary=reason.summary,
        fix=fix,
        wasted=waste_since(facts, first_attempt),
        findings=(cause, *verdict.findings),
        unchecked=tuple(name for name in verdict.unchecked if name != rule.name),
        evidence=_evidence(match.stall, run.outage),
        assumed=reason.assumed,
        silence=reason.silence or narrowest_ignore(match, ignore),
        command=command_for(command, facts, verdict.source),
        tools=tuple(map(mask_keys, match.tools)),
        signature=_signature(match),
    )


def _findings(
    run: RunStatus, accepted: list[Finding], ignore: Collection[str]
) -> Iterator[Finding]:
    """Yield the warnings and notes on a run, including the loops that it escaped."""
    facts, stalls = run.facts, run.stalls
    escapes, latest = list(stalls.escaped), stalls.current
    if latest.guard_agrees and not run.stall:
        is_reported = any(each.first == latest.first.reply.index for each in accepted)
        escapes += [] if is_reported else [latest]
    checks = [(rule, run) for rule in RULES.values() if not rule.cause]
    for escape in escapes:
        stall, outage = (Stall(), escape) if isinstance(escape, Outage) else (escape, None)
        then = RunStatus(facts, stalls, stall, outage, is_past=True)
        match, accepted_then = apply_ignore(then, ignore)
        yield from accepted_then
        if match:
            escaped = match.reason.summary, fix_for(match)
            checks.append((findings.escaped_loop, match.run._replace(escaped=escaped)))
    for rule, status in checks:
        if reason := rule.check(status):
            first, last = reason.messages or (facts.last_message, facts.last_message)
            fix = rule.fix_for(reason)
            found = Finding(rule.name, rule.severity, first, last, reason.summary, fix)
            if rule.name not in ignore:
                yield found
            elif rule in (findings.escaped_loop, findings.possible_stall):
                yield as_accepted(found, ignore_line([rule.name]), is_past=status.is_past)


def _signature(match: RuleMatch) -> str:
    """Return the problem's id. It uses only the stall's last turns, as other calls vary by run."""
    if match.reason.culprit is not None:
        return signature_of(match.rule.name, match.reason.culprit)
    involved = sorted({step.name for step in match.stall.calls} or match.tools)
    # In a cycle of an edit and a failing check, the commonest kind of result is a matter of
    # chance. A failure that keeps coming is not.
    kinds = Counter(str(step.kind) for step in match.stall.calls)
    failure = next((kind for kind in FAILING if kinds[kind] > 1), "")
    return signature_of(match.rule.name, *involved, failure)


def signature_of(*parts: str) -> str:
    """Return the short id of the problem that these parts describe."""
    return sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]


def _iso_timestamp(time: float | None) -> str | None:
    if time is None or not 0 < time < END_OF_DATES:
        return None
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def how_it_ended(facts: Facts, *, ended_itself: bool) -> str:
    """Return a sentence on the run's size and on how it ended."""
    end = facts.end
    size = f"{count(facts.spent.turns, 'turn')} and {count(facts.calls, 'call')}"
    if ended_itself or facts.outcome == "finished":
        return f"Finished after {size}."
    if end is None or end.outcome == "unknown":
        inside = " inside a tool" if facts.running else ""
        return f"The log stops{inside} after {size}, and does not say how the run ended."
    why = end.detail or (facts.outage and facts.outage.recent[-1].message) or end.reason
    verb = {"capped": "Hit a limit", "stopped": "Stopped by the guard"}.get(end.outcome)
    because = f": {one_line(why, 200).rstrip('.')}" if why else ""
    return f"{verb or end.outcome.capitalize()} after {size}{because}."


def _evidence(stall: Stall, outage: Outage | None) -> tuple[Evidence, ...]:
    """Return what the run repeated most: a failing request, a reply, or calls and their results."""
    if outage:
        text = f"The request up to here → {one_line(outage.recent[-1].error)}"
        return (Evidence(text, outage.requests, (outage.start.onset.message,)),)
    if stall.final and not stall.calls:
        turn = stall.final[-1]
        then = quote(turn.followup, 60) if turn.followup else "asked again"
        text = f"Replies such as {quote(strip_thinking(turn.prose), 60)} → {then}"
        return (Evidence(text, stall.replies, tuple(stall.first_replies)),)
    by_call = len(stall.pairs) <= _MAX_EVIDENCE or len(stall.results) > _MAX_EVIDENCE
    counted = list((stall.pairs if by_call else stall.results).values())
    commonest = sorted(counted, key=lambda repeats: -repeats.times)[:_MAX_EVIDENCE]
    shown = [
        each for each in counted if each in commonest and (each.times > 1 or each is commonest[0])
    ]
    return tuple(
        Evidence(
            f"{'' if by_call else 'Calls such as '}{call} → "
            f"{'' if each.identical else 'much like '}{show_result(each.first, 60)}",
            each.times,
            tuple(each.messages),
        )
        for each, call in zip(shown, show_calls([each.first for each in shown], 60), strict=True)
    )


def waste_since(facts: Facts, since: Spent) -> Waste:
    """Return what the run spent after `since`."""
    spent = facts.spent
    turns = spent.turns - since.turns
    tokens = spent.tokens.plus(since.tokens, times=-1)
    seconds = round(facts.last_time - since.time, 3) if facts.last_time and since.time else None
    usd: float | None = spent.usd - since.usd
    if not spent.usd:
        is_listed = spent.listed is not None and tokens.total
        usd = (spent.listed or 0) - (since.listed or 0) if is_listed else None
    usd = None if usd is None else round(usd, 6)
    if not spent.tokens.total:
        return Waste(turns, None, None, seconds, usd)
    return Waste(turns, tokens.total, tokens.cache_read, seconds, usd)


def _unchecked_rules(facts: Facts) -> tuple[str, ...]:
    """Return the names of the rules that need data which this log does not hold."""
    requests = facts.context.has_requests
    available = {
        None: True,
        "requests": requests,
        "requests or API errors": requests,
        "tools": requests or bool(facts.context.toolbox.tools),
        "stop reasons": requests or facts.has_stop_reasons,
        "tool choice": requests or facts.has_tool_choice,
        "tool starts": facts.has_tool_starts or facts.start.recorded_live,
    }
    return tuple(name for name, rule in RULES.items() if not available[rule.needs])


def command_for(name: str, facts: Facts, source: str) -> str | None:
    """Return the command line `agentloop NAME` for this run, or None if the model never replied."""
    if not facts.spent.turns:
        return None
    is_like_a_flag = source.startswith("-") and source != "-"
    words = ["agentloop", name, f"./{source}" if is_like_a_flag else source]
    if facts.start.run:
        words += ["--run", str(facts.start.run)]
    if facts.model and facts.model.startswith("scripted:"):  # we open no file that a trace names
        words += ["--model", facts.model]
    return shlex.join(words)
