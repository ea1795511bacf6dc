"""The words by which reports and the inspector name a run and its verdict, as plain text."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import msgspec

from agentloop.diagnosis.rules import RULES
from agentloop.diagnosis.verdict import ACCEPTED_LOOP, Cause, Finding, SubAgent, Verdict, Waste
from agentloop.trace.events import End, Failure, Message, Outcome
from agentloop.trace.text import count, dollars, duration, one_line, printable, some_of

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
LEVEL_NAMES: dict[Level, str] = {
    "runaway": "Runaway",
    "unclear": "Unclear",
    "warning": "With a warning",
    "unfinished": "Fine so far",
    "sound": "Ended normally",
}
CAUSES: dict[Cause, str] = {
    "repeated_calls": "Repeated identical calls",
    "malformed_arguments": "Malformed arguments",
    "transient_failure": "Transient failure",
    "missing_stop_signal": "Missing stop signal",
    "other": "Other cause",
}
RUNAWAY_DEFINITION = "A runaway is a run in which the agent kept going without getting anywhere."

_ENDINGS: dict[Outcome, str] = {
    "finished": "the run finished",
    "capped": "the run hit a limit",
    "stopped": "the run was stopped by the guard",
    "failed": "the run failed",
    "interrupted": "the run was interrupted",
    "unknown": "the log ends",
}
_NOT_READ = "not-read"
_OTHER_TITLES = {ACCEPTED_LOOP: "a setting accepted a loop", _NOT_READ: "not read in full"}
_SUBAGENT_RAN_AWAY = "a sub-agent got stuck"


def shown(verdict: Verdict) -> Verdict:
    """Return a copy in which no text can steer a terminal, break a line or break an encoder."""
    return msgspec.convert(with_texts(verdict, inline), Verdict)


def with_texts(record: msgspec.Struct, change: Callable[[str], str]) -> Any:
    """Return a record as plain values, with each text changed."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: changed(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [changed(item) for item in value]
        return change(value) if isinstance(value, str) else value

    return changed(msgspec.to_builtins(record))


def withheld(verdict: Verdict) -> Verdict:
    """Return what the inspector shows in place of a verdict that the log does not bear out."""
    summary = "The log holds replies or calls that were not read, or this run has no turn."
    finding = Finding(_NOT_READ, "warning", 0, 0, summary, "Do as the warning about the log says.")
    kept = ("source", "run", "name", "format", "model", "outcome", "turns", "calls", "tokens")
    return Verdict(
        **{name: getattr(verdict, name) for name in (*kept, "seconds", "usd", "redacted")},
        state="unclear",
        runaway=False,
        guard=None,
        summary=summary,
        findings=(finding,),
        unchecked=(),
    )


def inline(text: str) -> str:
    """Return text from a log on one line, with its control characters made visible."""
    return text if text.isprintable() else " ".join(printable(text).split())


def level(verdict: Verdict) -> Level:
    if verdict.state != "sound":
        return verdict.state
    if has_own_warning(verdict) or has_runaway_subagent(verdict):
        return "warning"
    return "sound" if verdict.ended_itself else "unfinished"


def has_own_warning(verdict: Verdict) -> bool:
    return bool(_warnings(verdict)) or verdict.outcome in ("capped", "failed")


def has_runaway_subagent(verdict: Verdict) -> bool:
    return any(each.runaway for each in verdict.subagents)


def subagents_stuck_first(verdict: Verdict) -> list[SubAgent]:
    return sorted(verdict.subagents, key=lambda each: not each.runaway)


def has_accepted_loop(verdict: Verdict) -> bool:
    return any(finding.rule == ACCEPTED_LOOP for finding in verdict.findings)


def urgency(verdict: Verdict) -> tuple[int, int]:
    """Return a key that sorts runaways first, and of those the most wasteful."""
    return LEVELS.index(level(verdict)), -(verdict.wasted.turns if verdict.wasted else 0)


def main_finding(verdict: Verdict) -> Finding | None:
    """Return the finding that matters most: the cause, the doubt, or else the first warning."""
    if verdict.runaway:
        return verdict.findings[0] if verdict.rule else None
    return min(_warnings(verdict), key=lambda each: each.rule != "possible-stall", default=None)


def rule_title(rule: str) -> str:
    """Return what a rule found, as a phrase: `the same error each time`."""
    return RULES[rule].title if rule in RULES else _OTHER_TITLES.get(rule, rule)


def cause_name(cause: Cause | None, rule: str | None) -> str:
    """Return a runaway's cause as a phrase. Under `other`, only the rule says anything."""
    if rule is None:  # a guard with stricter settings stopped it, so no rule fits here
        return "Stopped by the guard"
    if cause in (None, "other"):
        return capitalised(rule_title(rule))
    return "Repeated similar calls" if rule in RULES and RULES[rule].calls_differ else CAUSES[cause]


def problem_title(cause: Cause | None, rule: str | None) -> str:
    """Return a heading such as `Repeated identical calls: the same error each time`."""
    name = cause_name(cause, rule)
    return name if rule is None or cause in (None, "other") else f"{name}: {rule_title(rule)}"


def tool_names(tools: Sequence[str]) -> str:
    """Return `bash, edit, grep and 2 more`."""
    return some_of(tools, most=3)


def with_tools(title: str, tools: Sequence[str]) -> str:
    """Return a problem's title, followed by its tools if it has any."""
    return f"{title} ({tool_names(tools)})" if tools else title


def title(verdict: Verdict) -> str:
    """Return the heading of a verdict."""
    if verdict.runaway:
        return problem_title(verdict.cause, verdict.rule)
    if (finding := main_finding(verdict)) and finding.rule == _NOT_READ:
        return "No verdict: this run was not read in full"
    concerns = ", and ".join(_concerns(verdict))
    if verdict.state == "unclear":
        return f"Unclear: {concerns or 'no answer, and no sign of progress'}"
    state = "Ended normally" if verdict.ended_itself else "Did not finish, but was not stuck"
    if level(verdict) == "unfinished":
        return "Fine so far: the agent was still making progress"
    return f"{state}. Warning: {concerns}" if concerns else state


def short_title(verdict: Verdict) -> str:
    """Return why a run has its mark, in a few words for a list: for a runaway, its cause."""
    if verdict.runaway:
        return cause_name(verdict.cause, verdict.rule)
    plain = "Did not finish" if level(verdict) == "warning" else LEVEL_NAMES[level(verdict)]
    return capitalised(", and ".join(_concerns(verdict))) or plain


def _concerns(verdict: Verdict) -> list[str]:
    finding = main_finding(verdict)
    concerns = [_SUBAGENT_RAN_AWAY] * has_runaway_subagent(verdict)
    concerns += [rule_title(finding.rule)] if finding else []
    concerns += [rule_title(ACCEPTED_LOOP)] * has_accepted_loop(verdict)
    return list(dict.fromkeys(concerns))


def _warnings(verdict: Verdict) -> list[Finding]:
    return [finding for finding in verdict.findings if finding.severity != "note"]


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def place(verdict: Verdict) -> str:
    """Return which run this is: `nightly.jsonl, run 2 (test_refunds)`."""
    number = f", run {verdict.run}" if is_numbered(verdict) else ""
    return verdict.source + number + (f" ({name})" if (name := run_name(verdict)) else "")


def is_numbered(verdict: Verdict) -> bool:
    """Return whether to give the run's number. The first run of a log is usually its only one."""
    return bool(verdict.run or verdict.subagents)


def run_name(verdict: Verdict) -> str:
    """Return a run's name. That of a sub-agent is only an id, so its agent is named instead."""
    if not verdict.parent:
        return verdict.name or ""
    return f"{subagent_name(verdict.agent)}, started by run {verdict.parent.run}"


def subagent_name(agent: str | None) -> str:
    return f"sub-agent {agent}" if agent else "sub-agent"


def speaker_names(verdict: Verdict | None, *, is_subagent: bool = False) -> dict[str, str]:
    """Return what to call a sub-agent's `model` and `user`. Other runs keep those two words."""
    if verdict and verdict.parent:
        return {"model": verdict.agent or "sub-agent", "user": "parent agent"}
    return {"model": "sub-agent", "user": "parent agent"} if is_subagent else {}


def course(verdict: Verdict) -> str:
    """Return `The run hit a limit after 40 turns and 40 tool calls · model gpt-5.4 · $0.40`."""
    outcome = (
        "finished" if verdict.ended_itself and verdict.outcome == "unknown" else verdict.outcome
    )
    length = f"{count(verdict.turns, 'turn')} and {count(verdict.calls, 'tool call')}"
    parts = [
        verdict.redacted and redacted(verdict.redacted),
        f"{capitalised(_ENDINGS[outcome])} after {length}",
        None if verdict.parent else verdict.agent and f"agent: {verdict.agent}",
        verdict.model and f"model: {verdict.model}",
        *spending(verdict),
    ]
    return " · ".join(filter(None, parts))


def outcome_of(end: End) -> str:
    """Return how a run ended, as a clause: `the run hit a limit (max_steps)`."""
    unknown = "the log does not say how the run ended"
    ending = unknown if end.outcome == "unknown" else _ENDINGS[end.outcome]
    return ending + (f" ({one_line(end.reason)})" if end.reason else "")


def redacted(level: str) -> str:
    return f"redacted ({level})"


def spending(spent: Verdict | Waste) -> Iterator[str]:
    """Yield the tokens, the time and the dollars, as far as they are known."""
    if spent.tokens:
        yield count(spent.tokens, "token")
    if spent.seconds:
        yield duration(spent.seconds)
    if spent.usd is not None:
        yield dollars(spent.usd)


def wasted(waste: Waste | None) -> str:
    """Return `38 turns, 3,800 tokens, $0.40`, or nothing if no waste is known."""
    turns = [count(waste.turns, "turn")] if waste and waste.turns else []
    return ", ".join([*turns, *spending(waste)]) if waste else ""


def inspect_command(source: str, run: int) -> str:
    path = f"./{source}" if source.startswith("-") and source != "-" else source
    return f"agentloop inspect {inline(shlex.quote(path))}" + f" --run {run}" * bool(run)


def tool_choice(reply: Message) -> str:
    """Return `auto`, `any`, `none` or `tool:NAME`, or nothing if the reply does not say."""
    choice = reply.tool_choice or {}
    return one_line(":".join(str(choice[key]) for key in ("type", "name") if key in choice), 40)


def failure_label(failure: Failure) -> str:
    return one_line(f"{failure.status or ''} {failure.error}")
