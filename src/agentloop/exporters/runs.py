"""Preparing runs for export: masking secrets, redacting, diagnosing, and nesting sub-agents."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec

from agentloop.diagnosis.per_run import diagnose_events
from agentloop.diagnosis.settings import load_settings
from agentloop.diagnosis.verdict import ACCEPTED_LOOP, Verdict
from agentloop.errors import AgentloopError
from agentloop.importers.load import TOO_DEEP, events_in
from agentloop.importers.remainders import renumbered
from agentloop.importers.sources import Source, find_sources
from agentloop.redaction.verdicts import agree, verdict_engines, with_source_verdict
from agentloop.trace.blocks import prose_in
from agentloop.trace.events import OUR_FORMAT, Event, Message, RunStart
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.secrets import Masker
from agentloop.trace.text import count
from agentloop.trace.writer import as_json

if TYPE_CHECKING:
    from agentloop.redaction.redactor import Redaction

Warn = Callable[[str], None]

_MAX_NESTING = 32
"""A sub-agent nested deeper than this becomes a root, since parsers limit the depth of JSON."""
_UNEXPLAINED = ("finished", "unknown")
_SOURCE_FIELDS = ("source", "format", "run", "command")
"""The fields of a verdict that refer to the source file, and mean nothing in an export."""


@dataclass
class JudgedRun:
    export: str
    """An id for the whole export, made from its content."""
    start: RunStart
    events: list[Event]
    verdict: Verdict
    level: int = 0
    children: list["JudgedRun"] = field(default_factory=list)

    def id(self, of: str, digits: int) -> str:
        """Return a hex id for this run or a part of it, which is the same in every export."""
        return sha256(f"{self.export} {self.start.run} {of}".encode()).hexdigest()[:digits]

    @property
    def parent_turn(self) -> int | None:
        return self.start.parent.turn if self.start.parent else None

    @property
    def prompt(self) -> Message | None:
        messages = (event for event in self.events if type(event) is Message)
        return next((message for message in messages if message.producer == "user"), None)

    def starting_call_index(self, arguments: list[Any]) -> int | None:
        """Return the index of the call that started this sub-agent, or None if that is unclear.

        A log names only the parent's turn, so the calls' arguments are matched against the prompt.
        """
        if len(arguments) == 1:
            return 0
        prompt = prose_in(self.prompt.content) if self.prompt else ""
        quoted = [_longest_quoted_argument(prompt, each) for each in arguments]
        return quoted.index(max(quoted)) if quoted.count(max(quoted, default=0)) == 1 else None

    @property
    def has_verdict(self) -> bool:
        """False for a run with no turn and no explanation, where "no runaway" would mislead."""
        verdict = self.verdict
        return bool(verdict.turns or verdict.runaway or verdict.outcome not in _UNEXPLAINED)

    @property
    def headline(self) -> str:
        verdict = self.verdict
        redacted = f" Redacted ({verdict.redacted})." if verdict.redacted else ""
        if not self.has_verdict:
            return f"It has no turn, and no verdict.{redacted}"
        opening = (
            f"Runaway ({verdict.rule})." if verdict.runaway else f"{verdict.state.capitalize()}."
        )
        accepted = [each.summary for each in verdict.findings if each.rule == ACCEPTED_LOOP]
        return " ".join(filter(None, [opening, verdict.summary, verdict.fix, *accepted])) + redacted

    def attached_verdict(self) -> Json:
        if not self.has_verdict:
            return {}
        verdict: Json = msgspec.to_builtins(self.verdict)
        if verdict["onset"]:
            del verdict["onset"]["line"]
        return {name: value for name, value in verdict.items() if name not in _SOURCE_FIELDS}


def _longest_quoted_argument(prompt: str, arguments: Any) -> int:
    values = arguments.values() if type(arguments) is dict else ()
    return max((len(text) for text in values if type(text) is str and text in prompt), default=0)


@dataclass
class Export:
    """The input of an export: every run at `path` or only one, optionally redacted."""

    path: str
    run: int | None
    warn: Warn
    redaction: "Redaction | None" = None
    sources: list[Source] = field(init=False)
    """Listed at once, so that an export into the folder being read does not read itself."""
    held_verdicts: dict[int, Verdict] = field(default_factory=dict, init=False)
    """Each redacted run's verdict, made to agree with the original's. `events` fills it last."""

    def __post_init__(self) -> None:
        self.sources = list(find_sources([self.path]))

    @property
    def name(self) -> str:
        """The path, as messages may show it."""
        return self.redaction.text(self.path) if self.redaction else self.path

    def events(self) -> Iterator[Event]:
        if not (redaction := self.redaction):
            return _masked_events(self.name, self.run, events_in(self.sources, self.warn))
        events = _masked_events(self.name, self.run, self._read_withholding_messages(redaction))
        return self._redacted(events, redaction)

    def _read_withholding_messages(self, redaction: "Redaction") -> Iterator[Event]:
        """Read the events, and withhold the warnings and errors that may quote the log."""
        from agentloop.redaction.redactor import NOT_ALL_READ, WITH_WARNINGS

        warnings: list[str] = []
        try:
            yield from events_in(self.sources, warnings.append)
        except AgentloopError:
            raise AgentloopError(redaction.withheld(self.path, NOT_ALL_READ)) from None
        if warnings:
            self.warn(redaction.withheld(self.path, WITH_WARNINGS))

    def _redacted(self, events: Iterator[Event], redaction: "Redaction") -> Iterator[Event]:
        settings = load_settings()
        source, shown = verdict_engines(settings), verdict_engines(settings)
        yield from shown.watching(redaction.masked_events(source.watching(events)))
        for run, verdict in sorted(source.concluded.items()):
            self.held_verdicts[run] = with_source_verdict(verdict, shown.concluded[run])
            if not agree(verdict, shown.concluded[run]):
                self.warn(
                    f"{self.name}: run {run + (self.run or 0)} has {_in_brief(verdict)}, and once "
                    f"redacted {_in_brief(shown.concluded[run])}. Another export has other "
                    "stand-ins, and may keep the verdict."
                )


def _in_brief(verdict: Verdict) -> str:
    if verdict.onset:
        return f"{verdict.rule} from message {verdict.onset.message}"
    return "a runaway" if verdict.runaway else "no runaway"


def _masked_events(path: str, run: int | None, events: Iterator[Event]) -> Iterator[Event]:
    """Yield all runs' events with secrets masked, or only `run`'s, as run 0. Raise if none."""
    masker, runs = Masker(), 0
    for event in events:
        runs += type(event) is RunStart
        if run in (None, event.run):
            event.run -= run or 0
            if type(event) is RunStart and run is not None:
                event.parent = renumbered(event.parent, {})
            try:
                yield masker.event(event)
            except RecursionError:
                raise too_deep_error(path, event) from None
    if not runs:
        raise AgentloopError(f"{path}: no run was found")
    if run is not None and run >= runs:
        raise AgentloopError(f"{path}: there is no run {run}; it has {count(runs, 'run')}, from 0")


def too_deep_error(path: str, event: Event) -> AgentloopError:
    return AgentloopError(f"{path}: line {event.line}: {TOO_DEEP}")


def diagnose_run_trees(export: Export) -> list[JudgedRun]:
    """Diagnose every run, and return the top-level runs with their sub-agents nested in them."""
    settings = load_settings()
    by_run: dict[int, list[Event]] = {}
    for event in export.events():
        by_run.setdefault(event.run, []).append(event)
    # Two runs of one log may be alike, and must not share ids when exported one at a time.
    digest = sha256(str(export.run).encode())
    for events in by_run.values():
        for event in events:
            digest.update(dumps(as_json(event)))

    roots: list[JudgedRun] = []
    judged: dict[int, JudgedRun] = {}
    for number, events in by_run.items():
        start = next(event for event in events if type(event) is RunStart)
        verdict = export.held_verdicts.get(number)
        verdict = verdict or diagnose_events(events, export.path, OUR_FORMAT, settings)[0]
        one = JudgedRun(digest.hexdigest()[:16], start, events, verdict)
        caller = judged.get(start.parent.run) if start.parent and not start.parent.trace else None
        if caller and caller.level < _MAX_NESTING:
            one.level = caller.level + 1
            caller.children.append(one)
        else:
            roots.append(one)
        judged[number] = one
    return roots
