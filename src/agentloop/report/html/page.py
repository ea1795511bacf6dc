"""Putting the page together, and choosing whose messages go when there is no room for all."""

import heapq
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import sha256

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.html import assets, packing
from agentloop.report.problems import TotalWaste
from agentloop.report.totals import Totals
from agentloop.trace.text import count


def report(
    results: Iterable[LogResult],
    criteria: Criteria = DEFAULT_CRITERIA,
    *,
    warn: Callable[[str], None],
) -> Iterator[str]:
    """Yield the page. `warn` is told if it has no room for some messages."""
    contents = _Contents()
    totals = Totals(map(contents.take, results), criteria)
    anchors = {(verdict.source, verdict.run): key for key, verdict in contents.verdicts.items()}
    order = {problem.signature: number for number, problem in enumerate(totals.problems)}
    runs = sorted(
        contents.verdicts.items(),
        key=lambda run: (order.get(run[1].signature or "", len(order)), wording.urgency(run[1])),
    )
    if contents.omissions:
        warn(contents.omissions)
    script, style = assets.script(), assets.style()
    yield assets.TEMPLATES.get_template("page.html").render(
        totals=totals,
        runs=dict(runs),
        wasted=TotalWaste.of(totals.runaways),
        contents=contents,
        anchors=anchors,
        marks_of=_marks_of,
        command_for_one=_command_for_one,
        script=script,
        style=style,
        policy=assets.policy(script, style),
    )


class _Contents:
    """What the page holds of each run, by the run's anchor, and the files that were skipped."""

    def __init__(self) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self.shapes: dict[str, str] = {}
        self.messages: dict[str, str] = {}
        self.skipped: list[str] = []
        self._shortened: set[str] = set()
        self._least_needed: list[tuple[list[int], str]] = []
        self._size = 0
        self._worst: dict[str | None, tuple[int, int]] = {}
        """By signature, the urgency of the problem's example so far."""

    def take(self, result: LogResult) -> LogResult:
        if result.skipped:
            self.skipped.append(wording.inline(result.found))
        for verdict, (shape, packed, is_whole) in zip(
            result.verdicts, result.drawings, strict=True
        ):
            shown = wording.shown(verdict)
            anchor = _anchor(shown)
            if anchor in self.verdicts:  # an archive may hold two files of one name
                anchor += f".{len(self.verdicts)}"
            self.verdicts[anchor], self.shapes[anchor] = shown, shape
            self._keep(anchor, packed, shown)
            if not is_whole:
                self._shortened.add(anchor)
        return result

    @property
    def omissions(self) -> str:
        """A sentence on the messages that the page has no room for, or nothing if it has all."""
        runs = {
            "all": len(self.verdicts) - len(self.messages),
            "some": len(self._shortened & self.messages.keys()),
        }
        lost = [f"{part} messages of {count(n, 'run')}" for part, n in runs.items() if n]
        if not lost:
            return ""
        return (
            f"The page leaves out {' and '.join(lost)}, since it has room for only "
            f"{packing.ROOM / 1e6:g} MB of packed messages. It has every verdict, and "
            "`agentloop inspect` shows every message."
        )

    def _keep(self, anchor: str, packed: str, verdict: Verdict) -> None:
        """Runs that ended well lose their messages first, and the example of each problem last."""
        urgency, worst = wording.urgency(verdict), self._worst.get(verdict.signature)
        is_example = verdict.runaway and (worst is None or urgency < worst)
        if is_example:
            self._worst[verdict.signature] = urgency
        rank = (not is_example, *urgency, len(self.shapes))
        heapq.heappush(self._least_needed, ([-part for part in rank], anchor))
        self.messages[anchor] = packed
        self._size += len(packed)
        while self._size > packing.ROOM and len(self.messages) > 1:
            self._size -= len(self.messages.pop(heapq.heappop(self._least_needed)[1]))


def _anchor(verdict: Verdict) -> str:
    """Names a run in the page, the same in every report of its log."""
    return f"r{sha256(verdict.source.encode()).hexdigest()[:12]}-{verdict.run}"


def _marks_of(verdict: Verdict, anchors: Mapping[tuple[str, int], str]) -> dict[str, object]:
    """Return what `script/run.js` marks among a run's messages, without what the run lacks."""
    marks = {
        "onset": verdict.onset and {"message": verdict.onset.message, "turn": verdict.onset.turn},
        "findings": [
            {"message": each.first, "rule": each.rule, "title": wording.rule_title(each.rule)}
            for each in verdict.findings[bool(verdict.rule) :]
        ],
        "subagents": [
            {
                "message": each.message,
                "name": f"{wording.subagent_name(each.agent)} (run {each.run})",
                "runaway": each.runaway,
                "id": anchors.get((verdict.source, each.run)),
            }
            for each in verdict.subagents
        ],
        "subagentName": verdict.parent and (verdict.agent or "sub-agent"),
    }
    return {name: value for name, value in marks.items() if value}


def _command_for_one(verdict: Verdict) -> str:
    return f"agentloop diagnose {shlex.quote(verdict.source)} --run {verdict.run} -o run.html"
