"""Deciding which loops the user's settings accept, and saying so in the verdict."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.diagnosis.endings import RunStatus
from agentloop.diagnosis.rules import Match, first_match
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.verdict import ACCEPTED_LOOP, Finding, Verdict
from agentloop.trace.jsontext import dumps
from agentloop.trace.secrets import mask_keys

_MOST_ENTRIES = 8
_ACCEPTING = ("repeats", "polling", "finish_tools", "finish_arguments")
"""The settings that can keep a loop from being seen at all, since they change how turns count."""


class Remainder(NamedTuple):
    """A run without the loops that `ignore` accepts, and the rule that still fits it, if any."""

    status: RunStatus
    match: Match | None
    accepted: tuple[Finding, ...]


def apply_ignore(status: RunStatus, ignore: Collection[str]) -> Remainder:
    """Take out each accepted loop. A loop on another tool, beside it or after it, remains."""
    accepted: list[Finding] = []
    while match := first_match(status):
        stall = Stall() if match.reason.start else status.stall
        called = tools_called(status._replace(stall=stall))
        loops = {tool: loop for tool in called if (loop := _listed(tool, match, status, ignore))}
        entries = [f"{loop.rule.name}:{tool}" for tool, loop in loops.items()]
        rest = _without(loops, status) if stall else None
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
            return Remainder(status, None, tuple(accepted))
        status = status._replace(stall=rest)
    return Remainder(status, match, tuple(accepted))


def _listed(tool: str, match: Match, status: RunStatus, ignore: Collection[str]) -> Match | None:
    """Return the match that `ignore` lists for this tool: the run's, or that of its turns alone.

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


def _without(tools: Collection[str], status: RunStatus) -> Stall | None:
    """Return the stall that the other turns make alone, or None if these tools did not loop."""
    stall, limit = status.stall, status.stalls.limit
    others = [turn for turn in stall.turns if not _calls_only(tools, turn)]

    def weight(turns: Iterable[ScoredTurn]) -> float:
        return sum(each.weight if status.is_finished else each.guard_weight for each in turns)

    theirs = weight(stall.turns) - weight(others)
    if not theirs or theirs < min(weight(turn for turn in others if turn.calls), limit):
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
    """Return the setting that accepts this runaway for the tools that looped, and no other.

    It names the whole rule only where no tool makes the loop, or too many do.
    """
    entries: list[str] = []
    rest = Remainder(status, match, ())
    while rest.match:
        stall = Stall() if rest.match.reason.start else rest.status.stall
        calls = Counter(call.call.name for call in stall.calls)
        repeated = [tool for tool, times in calls.items() if times > 1 and tool]
        for tools in (repeated, tools_called(rest.status._replace(stall=stall))):
            wanted = (f"{rest.match.rule.name}:{tool}" for tool in tools)
            if new := [entry for entry in wanted if entry not in entries]:
                break
        if not new or len(entries) + len(new) > _MOST_ENTRIES:
            return ignore_line([match.rule.name])
        entries += new
        rest = apply_ignore(status, {*ignore, *entries})
    return ignore_line(entries)


def ignore_line(entries: list[str]) -> str:
    return mask_keys(f"ignore = [{', '.join(dumps(entry).decode() for entry in entries)}]")


def as_accepted(loop: Finding, setting: str, *, is_past: bool) -> Finding:
    """Turn a loop into the finding that a setting accepted it: a warning if the run ends in it."""
    summary = f"{setting} accepted this loop ({loop.rule}): {loop.summary}"
    fix = "If it is not meant to happen, take that setting out."
    return Finding(
        ACCEPTED_LOOP, "note" if is_past else "warning", loop.first, loop.last, summary, fix
    )


def default_settings(settings: Settings) -> Settings | None:
    """Return the settings that show what these accept. None if only `ignore` can accept a loop."""
    return Settings(noise=settings.noise) if _changed(settings) else None


def _changed(settings: Settings) -> list[str]:
    return [name for name in _ACCEPTING if getattr(settings, name) != getattr(Settings(), name)]


def compare_with_default(verdict: Verdict, by_default: Verdict, settings: Settings) -> Verdict:
    """Add a finding for each loop that only the verdict under `default_settings` has."""
    names = " or ".join(name.replace("_", "-") for name in _changed(settings))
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
