"""Puts the page together, and chooses whose messages to leave out if there is no room for all."""

import heapq
import shlex
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from importlib.resources import files

import jinja2

from agentloop import __version__
from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.facts import facts_of
from agentloop.report import layout
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.html import packing
from agentloop.report.problems import TotalWaste
from agentloop.report.totals import Totals
from agentloop.trace.text import count

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals |= {"wording": wording, "layout": layout, "version": __version__}
TEMPLATES.globals |= {"count": count, "facts_of": facts_of}

# The files are joined in this order, and share one scope.
_SCRIPTS = (
    "dom address theme unpack lazy-list text run cards map verdict run-view run-search run-list "
    "keys main"
).split()
_STYLES = "base overview verdict run".split()


def report(
    results: Iterable[LogResult],
    criteria: Criteria = DEFAULT_CRITERIA,
    *,
    warn: Callable[[str], None],
) -> Iterator[str]:
    """Yield the page. `warn` is told if it has no room for some messages."""
    contents = _Contents(results, criteria)
    totals = contents.totals
    if omissions := contents.omissions():
        warn(omissions)
    script = '"use strict";\n' + _joined("script", _SCRIPTS, "js")
    style = _joined("style", _STYLES, "css")
    yield TEMPLATES.get_template("page.html").render(
        totals=totals,
        runs={contents.anchor_of(verdict): verdict for verdict in totals.in_order_of_problems},
        wasted=TotalWaste(totals.runaways),
        contents=contents,
        omissions=omissions,
        command_for_one=_command_for_one,
        script=script,
        style=style,
        policy=_policy(script, style),
    )


class _Contents:
    """What the page holds of each run, by the run's anchor, and the files that were skipped."""

    def __init__(self, results: Iterable[LogResult], criteria: Criteria) -> None:
        self.shapes: dict[str, str] = {}
        self.messages: dict[str, str] = {}
        self.skipped: list[str] = []
        self._shortened: set[str] = set()
        self._least_needed: list[tuple[list[int], str]] = []
        self._size = 0
        self._worst: dict[str | None, tuple[int, int]] = {}
        """By signature, the urgency of the problem's example so far."""
        self._logs_named: Counter[str] = Counter()
        self.totals = Totals(map(self._take, results), criteria)
        self._anchors = dict(zip(map(id, self.totals.as_read), self.shapes, strict=True))

    def anchor_of(self, verdict: Verdict, run: int | None = None) -> str | None:
        """Return the anchor of a verdict, or that of another run of its log if the page has it."""
        own = self._anchors[id(verdict)]
        anchor = own if run is None else f"{own.partition('-')[0]}-{run}"
        return anchor if anchor in self.shapes else None

    def marks_of(self, verdict: Verdict) -> dict[str, object]:
        """Return what `script/run.js` marks among a run's messages, without what the run lacks."""
        onset = verdict.onset
        marks = {
            "onset": onset and {"message": onset.message, "turn": onset.turn},
            "findings": [
                {"message": each.first, "rule": each.rule, "title": wording.rule_title(each.rule)}
                for each in verdict.findings[bool(verdict.rule) :]
            ],
            "subagents": [
                {
                    "message": each.message,
                    "name": f"{wording.subagent_name(each.agent)} (run {each.run})",
                    "runaway": each.runaway,
                    "id": self.anchor_of(verdict, each.run),
                }
                for each in verdict.subagents
            ],
            "speakers": wording.speaker_names(verdict),
        }
        return {name: value for name, value in marks.items() if value}

    def omissions(self) -> str:
        """Return a sentence on the messages that the page has no room for, if there are any."""
        runs = {
            "all": len(self.shapes) - len(self.messages),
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

    def _take(self, result: LogResult) -> LogResult:
        if result.skipped:
            self.skipped.append(wording.inline(result.found))
        # An anchor is the same in every report of a log. An archive may hold a name twice.
        name = wording.inline(result.source)
        log = sha256(name.encode() + bytes(self._logs_named[name])).hexdigest()[:12]
        self._logs_named[name] += 1
        for verdict, drawing in zip(result.verdicts, result.drawings, strict=True):
            anchor = f"r{log}-{verdict.run}"
            self.shapes[anchor] = drawing.shape
            self._keep(anchor, drawing.packed, verdict)
            if not drawing.is_whole:
                self._shortened.add(anchor)
        return result

    def _keep(self, anchor: str, packed: str, verdict: Verdict) -> None:
        """Add a run's messages. For room, drop sound runs' first, and each example's last."""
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


def _command_for_one(verdict: Verdict) -> str:
    return f"agentloop diagnose {shlex.quote(verdict.source)} --run {verdict.run} -o run.html"


def _policy(script: str, style: str) -> str:
    """Return a content security policy that allows no request, and no other script or style."""
    return (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _joined(folder: str, names: list[str], extension: str) -> str:
    root = files(__package__) / folder
    return "\n".join((root / f"{name}.{extension}").read_text("utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
