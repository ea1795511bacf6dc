"""Applies the user's settings that accept a loop, and reports each accepted loop as a finding."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.diagnosis.rules import Match, first_match
from agentloop.diagnosis.run_status import RunStatus
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.verdict import ACCEPTED_LOOP, Finding, Verdict
from agentloop.trace.jsontext import dumps
from agentloop.trace.secrets import mask_keys

_MAX_IGNORE_ENTRIES = 8
_CAN_HIDE_LOOPS = ("repeats", "polling", "finish_tools", "finish_arguments")
"""The settings that can keep a loop from being seen at all, since they change how turns count."""


class IgnoreResult(NamedTuple):
    """A run's status without the loops that `ignore` accepts, and any rule that still matches."""

    status: RunStatus
    match: Match | None
    accepted: tuple[Finding, ...]


def apply_ignore(status: RunStatus, ignore: Collection[str]) -> IgnoreResult:
    """Remove the loops that `ignore` accepts. A loop on another tool, beside or after, remains."""
    accepted: list[Finding] = []
    while match := first_match(status):
        stall = Stall() if match.reason.start else status.stall
        called = tools_called(status._replace(stall=stall))
        loops = {tool: loop for tool in called if (loop := _ignored(tool, match, status, ignore))}
        entries = [f"{loop.rule.name}:{tool}" for tool, loop in loops.items()]
        rest = _stall_without(loops, status) if stall else None
        if match.rule.name in ignore:
            rest, entries = None, [match.rule.name]
        elif rest is not None or (not stall and loops and len(loops) == len(called)):
            match = next(iter(loops.values()))
        else:
            break
        (rule, reason), first = match, (match.reason.start or stall.start).onset.message
        last = stall.turns[-1].turn.last_message if stall else first
        found = Finding(rule.name, "error", first, last, reason.summary, "")
        accepted.append(as_accepted(found, ignore_line(entries), is_past=status.is_past))
        if rest is None:
            return IgnoreResult(status, None, tuple(accepted))
        status = status._replace(stall=rest)
    return IgnoreResult(status, match, tuple(accepted))


def _ignored(tool: str, match: Match, status: RunStatus, ignore: Collection[str]) -> Match | None:
    """Return the match that `ignore` lists for this tool, on the whole run or on the tool's turns.

    A few calls of another tool can make the run as a whole fit another rule.
    """
    rules = {entry.partition(":")[0] for entry in ignore if entry.partition(":")[2] == tool}
    if not rules or match.rule.name in rules:
        return match if rules else None
    turns = (turn for turn in status.stall.turns if _calls_only([tool], turn))
    alone = Stall(turns, status.stall.before)
    own = first_match(status._replace(stall=alone)) if alone.final else None
    return own if own and own.rule.name in rules else None


def _calls_only(tools: Collection[str], turn: ScoredTurn) -> bool:
    return bool(turn.calls) and all(call.call.name in tools for call in turn.calls)


def _stall_without(tools: Collection[str], status: RunStatus) -> Stall | None:
    """Return the stall without the turns of these tools, or None if these tools did not loop."""
    stall, limit = status.stall, status.stalls.limit
    others = [turn for turn in stall.turns if not _calls_only(tools, turn)]

    def weight(turns: Iterable[ScoredTurn]) -> float:
        return sum(each.weight if status.is_finished else each.guard_weight for each in turns)

    tools_weight = weight(stall.turns) - weight(others)
    if not tools_weight or tools_weight < min(weight(turn for turn in others if turn.calls), limit):
        return None
    return Stall(others, stall.before) if weight(others) >= limit else Stall()


def tools_called(status: RunStatus) -> list[str]:
    """Return the tools that the run's trouble involves, the most frequent first."""
    called = status.stall.tools
    if not status.stall and not status.outage:
        last = (call.name for call in status.stalls.recent[-1].turn.calls if call.result is None)
        called = Counter(status.forcing.called if status.forcing else last)
    return [name for name, _ in called.most_common()]


def narrowest_ignore(status: RunStatus, match: Match, ignore: Collection[str]) -> str:
    """Return the `ignore` line that accepts this runaway for only the tools that looped.

    It names the whole rule only where no tool makes the loop, or too many do.
    """
    entries: list[str] = []
    rest = IgnoreResult(status, match, ())
    while rest.match:
        stall = Stall() if rest.match.reason.start else rest.status.stall
        calls = Counter(call.call.name for call in stall.calls)
        repeated = [tool for tool, times in calls.items() if times > 1 and tool]
        for tools in (repeated, tools_called(rest.status._replace(stall=stall))):
            wanted = (f"{rest.match.rule.name}:{tool}" for tool in tools)
            if new := [entry for entry in wanted if entry not in entries]:
                break
        if not new or len(entries) + len(new) > _MAX_IGNORE_ENTRIES:
            return ignore_line([match.rule.name])
        entries += new
        rest = apply_ignore(status, {*ignore, *entries})
    return ignore_line(entries)


def ignore_line(entries: list[str]) -> str:
    return mask_keys(f"ignore = [{', '.join(dumps(entry).decode() for entry in entries)}]")


def as_accepted(loop: Finding, setting: str, *, is_past: bool) -> Finding:
    """Return a finding that `setting` accepted the loop. It is a warning if the run ends in it."""
    summary = f"{setting} accepted this loop ({loop.rule}): {loop.summary}"
    fix = "If it is not meant to happen, take that setting out."
    return Finding(
        ACCEPTED_LOOP, "note" if is_past else "warning", loop.first, loop.last, summary, fix
    )


def default_settings(settings: Settings) -> Settings | None:
    """Return the defaults (keeping `noise`), or None if none of `_CAN_HIDE_LOOPS` is changed."""
    return Settings(noise=settings.noise) if _overridden(settings) else None


def _overridden(settings: Settings) -> list[str]:
    return [
        name for name in _CAN_HIDE_LOOPS if getattr(settings, name) != getattr(Settings(), name)
    ]


def compare_with_default(verdict: Verdict, by_default: Verdict, settings: Settings) -> Verdict:
    """Add a finding for each loop that the default settings find and the user's settings hide."""
    names = " or ".join(name.replace("_", "-") for name in _overridden(settings))
    accepted = [
        as_accepted(loop, f"The setting {names}", is_past=loop.severity != "error")
        for loop in _loops(by_default)
        if not any(each.first <= loop.last and loop.first <= each.last for each in _loops(verdict))
    ]
    cause, others = verdict.findings[: bool(verdict.rule)], verdict.findings[bool(verdict.rule) :]
    in_order = sorted((*others, *accepted), key=lambda finding: finding.first)
    return replace(verdict, findings=(*cause, *in_order))


def _loops(verdict: Verdict) -> list[Finding]:
    rules = (verdict.rule, "escaped-loop", ACCEPTED_LOOP)
    return [finding for finding in verdict.findings if finding.rule in rules]
