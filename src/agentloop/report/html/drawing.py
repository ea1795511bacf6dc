"""Diagnosing a log and drawing its runs in one pass, since standard input cannot be read twice."""

from itertools import groupby
from math import ceil

from agentloop.batch import Drawing, LogResult
from agentloop.diagnosis.per_run import PerRun
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.verdict import Verdict
from agentloop.importers.load import Log
from agentloop.present.transcript import Passage, Transcript
from agentloop.report.html.assets import TEMPLATES
from agentloop.report.html.packing import Packer
from agentloop.trace.events import Event, RunStart

_MOST_BARS = 60
_FEWEST_SLOTS = 30
"""A short run takes only a part of the strip, so that its bars stay bars."""


def examine(log: Log, settings: Settings) -> LogResult:
    """Return a log's verdicts, each with the drawing of its run."""
    drawers = PerRun(
        lambda start: _Drawer(start, settings),
        lambda drawer: drawer.verdict_and_drawing(log),
        contiguous=log.contiguous,
    )
    runs = drawers.read(log.events)
    return LogResult(log.source, tuple(run[0] for run in runs), tuple(run[1] for run in runs))


class _Drawer:
    """Packs a run's messages and notes its shape, while its transcript diagnoses it."""

    def __init__(self, start: RunStart, settings: Settings) -> None:
        self._transcript = Transcript(start, settings, self._add)
        self._packer = Packer()
        self._stale, self._failed = bytearray(), bytearray()

    def feed(self, event: Event) -> None:
        self._transcript.feed(event)

    def finish(self) -> None:
        self._transcript.engine.finish()

    def _add(self, passage: Passage) -> None:
        self._packer.add(passage)
        if passage.turn is not None:
            self._stale.append(passage.repeats)
            self._failed.append(passage.failed)

    def verdict_and_drawing(self, log: Log) -> tuple[Verdict, Drawing]:
        verdict = self._transcript.engine.verdict(log.source, log.format)
        return verdict, Drawing(self._shape(verdict), *self._packer.packed(verdict))

    def _shape(self, verdict: Verdict) -> str:
        per_bar = max(ceil(len(self._stale) / _MOST_BARS), 1)
        stale, failed = _mostly(self._stale, per_bar), _mostly(self._failed, per_bar)
        return TEMPLATES.get_template("shape.html").render(
            bars=len(stale),
            slots=max(len(stale) + 1, _FEWEST_SLOTS),
            onset=verdict.onset.turn // per_bar if verdict.onset else None,
            new=_strokes([not flag for flag in stale], 8),
            stale=_strokes(stale, 12),
            failed=_strokes(failed, 18),
            turns=len(self._stale),
            stale_turns=sum(self._stale),
            failed_turns=sum(self._failed),
        )


def _mostly(flags: bytearray, size: int) -> list[bool]:
    groups = (flags[start : start + size] for start in range(0, len(flags), size))
    return [2 * sum(group) >= len(group) for group in groups]


def _strokes(flags: list[bool], height: int) -> str:
    """Return an SVG path with a level line for each run of flags. Dashes cut it into bars."""
    rows = (list(row) for flag, row in groupby(range(len(flags)), flags.__getitem__) if flag)
    return "".join(f"M{row[0]} {height}h{len(row)}" for row in rows)
