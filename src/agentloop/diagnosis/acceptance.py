"""Applies the user's settings that accept a loop, and reports each accepted loop as a finding."""

from collections import Counter
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from agentloop.diagnosis.rules import first_match
from agentloop.diagnosis.rules.rule import RuleMatch
from agentloop.diagnosis.run_status import RunStatus
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.verdict import ACCEPTED_LOOP, Finding, Verdict
from agentloop.trace.jsontext import dumps
from agentloop.trace.secrets import mask_keys

_MAX_IGNORE_ENTRIES = 8
_CAN_HIDE_LOOPS = ("repeats", "polling", "finish_tools", "finish_arguments")


def apply_ignore(run: RunStatus, ignore: Collection[str]) -> tuple[RuleMatch | None, list[Finding]]:
    """Return the rule that matches once `ignore` is applied, and the loops that it accepted.

    Any other trouble in the run still matches, such as a loop on another tool or a hung call.
    """
    accepted: dict[str, Finding] = {}
    while (match := first_match(run)) and ignore:
        stall, tools = match.stall, match.tools
        loops = {tool: loop for tool in tools if (loop := _ignored(tool, match, ignore))}
        entries = [f"{loop.rule.name}:{tool}" for tool, loop in loops.items()]
        rest = _stall_without(loops, run) if stall else None
        if match.rule.name in ignore:
            rest, entries = None, [match.rule.name]
        elif rest is not None or (not stall and loops and len(loops) == len(tools)):
            match = next(iter(loops.values()))
        else:
            break
        first = (match.reason.start or stall.first.start).onset.message
        last = stall.turns[-1].turn.last_message if stall else first
        found = Finding(match.rule.name, "error", first, last, match.reason.summary, "")
        setting = ignore_line(entries)
        accepted.setdefault(setting, as_accepted(found, setting, is_past=run.is_past))
        run = _without_first_trouble(run) if rest is None else run._replace(stall=rest)
    return match, [*accepted.values()]


def _without_first_trouble(run: RunStatus) -> RunStatus:
    """Remove the trouble that the rules find first: an outage, or a loop, or else the ending."""
    if run.outage:
        return run._replace(outage=None)
    if run.stall or run.forcing or run.resending:
        return run._replace(stall=Stall(), forcing=None, resending=None)
    return run._replace(is_over=False)


def _ignored(tool: str, match: RuleMatch, ignore: Collection[str]) -> RuleMatch | None:
    """Return the match that `ignore` lists for this tool, on the whole run or on the tool's turns.

    A few calls of another tool can make the run as a whole fit another rule.
    """
    rules = {entry.partition(":")[0] for entry in ignore if entry.partition(":")[2] == tool}
    if not rules or match.rule.name in rules:
        return match if rules else None
    stall = match.run.stall
    alone = Stall((turn for turn in stall.turns if _calls_only([tool], turn)), stall.before)
    own = first_match(match.run._replace(stall=alone)) if alone.final else None
    return own if own and own.rule.name in rules else None


def _calls_only(tools: Collection[str], turn: ScoredTurn) -> bool:
    return bool(turn.calls) and all(step.name in tools for step in turn.calls)


def _stall_without(tools: Collection[str], run: RunStatus) -> Stall | None:
    """Return the stall without the turns of these tools, or None if these tools did not loop."""
    stall, limit = run.stall, run.stalls.limit
    others = [turn for turn in stall.turns if not _calls_only(tools, turn)]

    def weight(turns: Iterable[ScoredTurn]) -> float:
        return sum(turn.weight if run.is_finished else turn.row.guard_weight for turn in turns)

    tools_weight = weight(stall.turns) - weight(others)
    if not tools_weight or tools_weight < min(weight(turn for turn in others if turn.calls), limit):
        return None
    return Stall(others, stall.before) if weight(others) >= limit else Stall()


def narrowest_ignore(match: RuleMatch, ignore: Collection[str]) -> str:
    """Return the `ignore` line that accepts this runaway for only the tools that looped.

    It names the whole rule only where no tool makes the loop, or too many do. It leaves out a
    separate trouble at the end of the run, such as a hung call.
    """
    entries: list[str] = []
    rest: RuleMatch | None = match
    while rest and (rest.stall or rest.rule is match.rule):
        calls = Counter(step.name for step in rest.stall.calls)
        repeated = [tool for tool, times in calls.items() if times > 1 and tool]
        for tools in (repeated, rest.tools):
            wanted = (f"{rest.rule.name}:{tool}" for tool in tools)
            if new := [entry for entry in wanted if entry not in entries]:
                break
        if not new or len(entries) + len(new) > _MAX_IGNORE_ENTRIES:
            return ignore_line([match.rule.name])
        entries += new
        rest, _ = apply_ignore(match.run, {*ignore, *entries})
    return ignore_line(entries)


def ignore_line(entries: list[str]) -> str:
    return mask_keys(f"ignore = [{', '.join(dumps(entry).decode() for entry in entries)}]")


def as_accepted(loop: Finding, setting: str, *, is_past: bool) -> Finding:
    """Return a finding that `setting` accepted the loop. It is a warning if the run ends in it."""
    return replace(
        loop,
        rule=ACCEPTED_LOOP,
        severity="note" if is_past else "warning",
        summary=f"{setting} accepted this loop ({loop.rule}): {loop.summary}",
        fix="If it is not meant to happen, take that setting out.",
    )


def changed_scoring(settings: Settings) -> list[str]:
    """Return the user's settings that change how turns are scored, and so can hide a loop."""
    defaults = Settings()
    return [name for name in _CAN_HIDE_LOOPS if getattr(settings, name) != getattr(defaults, name)]


def compare_with_default(verdict: Verdict, by_default: Verdict, settings: Settings) -> Verdict:
    """Add a finding for each loop that the default settings find and the user's settings hide."""
    names = " or ".join(changed_scoring(settings)).replace("_", "-")
    accepted = [
        as_accepted(loop, f"The setting {names}", is_past=loop.severity != "error")
        for loop in _loops(by_default)
        if not any(each.first <= loop.last and loop.first <= each.last for each in _loops(verdict))
    ]
    return replace(verdict, findings=in_order((*verdict.findings, *accepted)))


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings: the cause first, and then the rest in the order of the run."""
    return tuple(sorted(findings, key=lambda finding: (finding.severity != "error", finding.first)))


def _loops(verdict: Verdict) -> list[Finding]:
    rules = (verdict.rule, "escaped-loop", ACCEPTED_LOOP)
    return [finding for finding in verdict.findings if finding.rule in rules]
