"""Verdicts as one static page, with the shape and the messages of each run."""

import heapq
from collections.abc import Iterable, Iterator
from hashlib import sha256
from math import ceil
from typing import NamedTuple

import jinja2

from agentloop import __version__
from agentloop.batch import LogResult
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.verdict import Verdict
from agentloop.importers.load import Log
from agentloop.present import wording
from agentloop.present.transcript import Transcript
from agentloop.report.totals import Totals
from agentloop.trace.events import RunStart
from agentloop.trace.text import count

_MOST_BARS = 120
_FEWEST_SLOTS = 30
"""A short run takes only a part of the strip, so that its bars stay bars."""
_ROOM_FOR_MESSAGES = 8_000_000
"""In characters. A page much larger than this is slow to open."""

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("agentloop.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"wording": wording, "count": count, "version": __version__}


class _Bar(NamedTuple):
    """What most of a few consecutive turns were."""

    stale: bool
    failed: bool


def examine(log: Log, settings: Settings) -> LogResult:
    """Diagnose and draw in one pass, since standard input cannot be read twice."""
    transcripts: list[Transcript] = []
    for event in log.events:
        if type(event) is RunStart:
            transcripts.append(Transcript(event, settings))
        else:
            transcripts[event.run].feed(event)
    for each in transcripts:
        each.engine.finish()
    verdicts = tuple(each.engine.verdict(log.source, log.format) for each in transcripts)
    return LogResult(log.source, verdicts, tuple(map(_draw, verdicts, transcripts)))


def report(results: Iterable[LogResult]) -> Iterator[str]:
    shapes: dict[str, str] = {}
    messages: dict[str, str] = {}
    totals = Totals(_keeping_drawings(results, shapes, messages))
    page = _TEMPLATES.get_template("page.html")
    yield page.render(totals=totals, shapes=shapes, messages=messages, anchor=_anchor)


def _keeping_drawings(
    results: Iterable[LogResult], shapes: dict[str, str], messages: dict[str, str]
) -> Iterator[LogResult]:
    """Every shape is kept. When room runs out, the least urgent runs lose their messages."""
    least_urgent: list[tuple[list[int], str]] = []
    size = 0
    for result in results:
        for verdict, (shape, drawn) in zip(result.verdicts, result.drawings, strict=True):
            anchor = _anchor(wording.shown(verdict))
            if anchor in shapes:  # the same file, given twice
                continue
            shapes[anchor], messages[anchor] = shape, drawn
            size += len(drawn)
            rank = (*wording.urgency(verdict), len(shapes))
            heapq.heappush(least_urgent, ([-part for part in rank], anchor))
            while size > _ROOM_FOR_MESSAGES and len(messages) > 1:
                size -= len(messages.pop(heapq.heappop(least_urgent)[1]))
        yield result


def _draw(verdict: Verdict, transcript: Transcript) -> tuple[str, str]:
    per_bar = max(ceil(len(transcript.stale) / _MOST_BARS), 1)
    bars = list(map(_Bar, _mostly(transcript.stale, per_bar), _mostly(transcript.failed, per_bar)))
    shape = _TEMPLATES.get_template("shape.html").render(
        bars=bars,
        slots=max(len(bars), _FEWEST_SLOTS),
        onset=verdict.onset.turn // per_bar if verdict.onset else None,
        transcript=transcript,
    )
    messages = _TEMPLATES.get_template("messages.html").render(
        transcript=transcript, onset=verdict.onset, anchor=_anchor(wording.shown(verdict))
    )
    return shape, messages


def _mostly(flags: bytearray, size: int) -> Iterator[bool]:
    for start in range(0, len(flags), size):
        group = flags[start : start + size]
        yield 2 * sum(group) >= len(group)


def _anchor(verdict: Verdict) -> str:
    """Names a run in the page, the same whichever process drew it."""
    return f"r{sha256(verdict.source.encode()).hexdigest()[:12]}-{verdict.run}"
