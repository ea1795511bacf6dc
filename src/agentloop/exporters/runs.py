"""Prepares a log's runs for export: masks secrets, redacts, diagnoses, and nests sub-agents."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from io import BytesIO
from typing import TYPE_CHECKING, Any

import msgspec

from agentloop.diagnosis.per_run import diagnose_events
from agentloop.diagnosis.settings import load_settings
from agentloop.diagnosis.verdict import ACCEPTED_LOOP, Verdict
from agentloop.errors import AgentloopError
from agentloop.importers.load import TOO_DEEP, events_in
from agentloop.importers.sources import find_sources
from agentloop.redaction.verdicts import agree, verdict_engines, with_source_verdict
from agentloop.trace.blocks import prose_in
from agentloop.trace.events import OUR_FORMAT, Event, Message, RunStart
from agentloop.trace.fields import list_at, non_empty_fields, object_at, text_at
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.secrets import Masker
from agentloop.trace.text import count
from agentloop.trace.usage import tokens_used
from agentloop.trace.writer import TraceWriter

if TYPE_CHECKING:
    from agentloop.redaction.redactor import Redaction

_MAX_NESTING = 32
"""A sub-agent nested deeper than this becomes a root, since parsers limit the depth of JSON."""
_SOURCE_FIELDS = ("source", "format", "run", "command")
"""The fields of a verdict that refer to the source file, and mean nothing in an export."""


@dataclass
class DiagnosedRun:
    """A run with its verdict, and the sub-agents that it started."""

    export: str
    """An id for the whole export, made from its content."""
    start: RunStart
    events: list[Event]
    verdict: Verdict
    level: int = 0
    children: list["DiagnosedRun"] = field(default_factory=list)

    def id(self, of: str, digits: int) -> str:
        """Return a hex id for this run or a part of it, which is the same in every export."""
        return sha256(f"{self.export} {self.start.run} {of}".encode()).hexdigest()[:digits]

    @property
    def parent_turn(self) -> int | None:
        return self.start.parent.turn if self.start.parent else None

    @property
    def onset_turn(self) -> int | None:
        return self.verdict.onset.turn if self.verdict.onset else None

    @property
    def prompt(self) -> Message | None:
        messages = (event for event in self.events if type(event) is Message)
        return next((message for message in messages if message.producer == "user"), None)

    def starting_call_index(self, arguments: list[Any]) -> int | None:
        """Return the index of the call that started this sub-agent, or None if that is unclear.

        A log names only the parent's turn, so the calls' arguments are matched against the prompt.
        """
        prompt = prose_in(self.prompt.content) if self.prompt else ""
        quoted = [_longest_quoted_argument(prompt, each) for each in arguments]
        return quoted.index(max(quoted)) if quoted.count(max(quoted, default=0)) == 1 else None

    @property
    def has_verdict(self) -> bool:
        """False for a run with no turn and no explanation, where "no runaway" would mislead."""
        is_explained = self.verdict.outcome not in ("finished", "unknown")
        return bool(self.verdict.turns or self.verdict.runaway or is_explained)

    @property
    def headline(self) -> str:
        """The verdict in a few sentences."""
        verdict = self.verdict
        redacted = f" Redacted ({verdict.redacted})." if verdict.redacted else ""
        if not self.has_verdict:
            return f"It has no turn, and no verdict.{redacted}"
        state = f"Runaway ({verdict.rule})" if verdict.runaway else verdict.state.capitalize()
        accepted = [each.summary for each in verdict.findings if each.rule == ACCEPTED_LOOP]
        sentences = [f"{state}.", verdict.summary, verdict.fix, *accepted]
        return " ".join(filter(None, sentences)) + redacted

    def attached_verdict(self) -> Json:
        """Return the verdict as JSON, without its references to the source file."""
        verdict: Json = msgspec.to_builtins(self.verdict) if self.has_verdict else {}
        if verdict.get("onset"):
            del verdict["onset"]["line"]
        return {name: value for name, value in verdict.items() if name not in _SOURCE_FIELDS}


def _longest_quoted_argument(prompt: str, arguments: Any) -> int:
    values = arguments.values() if type(arguments) is dict else ()
    return max((len(text) for text in values if type(text) is str and text in prompt), default=0)


class Export:
    """Reads every run at `path`, or only the one numbered `run`, masked and optionally redacted."""

    def __init__(
        self, path: str, run: int | None, warn: Callable[[str], None], redaction: "Redaction | None"
    ) -> None:
        self.path, self.warn, self._run, self._redaction = path, warn, run, redaction
        self.name = redaction.text(path) if redaction else path
        """The path, as messages may show it."""
        self.sources = list(find_sources([path]))
        """Listed at once, so that an export into the folder being read does not read itself."""
        self._redacted_verdicts: dict[int, Verdict] = {}

    def as_trace(self) -> Iterator[bytes]:
        """Yield the lines of a trace. The header comes with the first event, or not at all."""
        lines = BytesIO()
        writer = TraceWriter(lines)
        for event in self._events():
            try:
                writer.write(event)
            except RecursionError:
                raise self._too_deep_error(event) from None
            yield lines.getvalue()
            lines.seek(0)
            lines.truncate()

    def diagnosed_runs(self) -> list[DiagnosedRun]:
        """Diagnose every run, and return the top-level ones with their sub-agents nested."""
        settings = load_settings()
        by_run: dict[int, list[Event]] = {}
        # Two runs of one log may be alike, and must not share ids when exported one at a time.
        digest = sha256(str(self._run).encode())
        for event in self._events():
            by_run.setdefault(event.run, []).append(event)
            digest.update(dumps(msgspec.to_builtins(event)))

        roots: list[DiagnosedRun] = []
        runs: dict[int, DiagnosedRun] = {}
        for number, events in by_run.items():
            start = next(event for event in events if type(event) is RunStart)
            verdict = self._redacted_verdicts.get(number)
            verdict = verdict or diagnose_events(events, self.path, OUR_FORMAT, settings)[0]
            caller = runs.get(start.parent.run) if start.parent and not start.parent.trace else None
            run = runs[number] = DiagnosedRun(digest.hexdigest()[:16], start, events, verdict)
            if caller and caller.level < _MAX_NESTING:
                run.level = caller.level + 1
                caller.children.append(run)
            else:
                roots.append(run)
        return roots

    def _events(self) -> Iterator[Event]:
        if self._redaction:
            return self._redacted_events(self._redaction)
        return self._select_and_mask(events_in(self.sources, self.warn))

    def _redacted_events(self, redaction: "Redaction") -> Iterator[Event]:
        """Yield the redacted events, and then warn of each verdict that redaction changed."""
        settings = load_settings()
        original, redacted = verdict_engines(settings), verdict_engines(settings)
        events = self._select_and_mask(self._read_withholding_messages(redaction))
        yield from redacted.watching(redaction.masked_events(original.watching(events)))
        for run, before in sorted(original.concluded.items()):
            after = redacted.concluded[run]
            self._redacted_verdicts[run] = with_source_verdict(before, after)
            if not agree(before, after):
                self.warn(
                    f"{self.name}: run {run + (self._run or 0)} has {_in_brief(before)}, and once "
                    f"redacted {_in_brief(after)}. Another export has other stand-ins, and may "
                    "keep the verdict."
                )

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

    def _select_and_mask(self, events: Iterator[Event]) -> Iterator[Event]:
        """Yield the wanted runs' events with secrets masked. A single run becomes run 0."""
        masker, wanted, runs = Masker(), self._run, 0
        for event in events:
            runs += type(event) is RunStart
            if wanted == event.run:
                event.run = 0
                if type(event) is RunStart and event.parent and event.parent.trace is None:
                    event.parent = None
            elif wanted is not None:
                continue
            try:
                yield masker.event(event)
            except RecursionError:
                raise self._too_deep_error(event) from None
        if not runs:
            raise AgentloopError(f"{self.name}: no run was found")
        if wanted is not None and wanted >= runs:
            what = f"there is no run {wanted}; it has {count(runs, 'run')}, from 0"
            raise AgentloopError(f"{self.name}: {what}")

    def _too_deep_error(self, event: Event) -> AgentloopError:
        return AgentloopError(f"{self.name}: line {event.line}: {TOO_DEEP}")


def _in_brief(verdict: Verdict) -> str:
    if verdict.onset:
        return f"{verdict.rule} from message {verdict.onset.message}"
    return "a runaway" if verdict.runaway else "no runaway"


def token_counts(usage: Json | None) -> list[int | None]:
    """Return a reply's tokens: all input, output, read from the cache, and written to the cache.

    A count is None if the log does not record it.
    """
    used = tokens_used(usage)
    counts = {
        "input_tokens": used.context,
        "output_tokens": used.output,
        "cache_read_input_tokens": used.cache_read,
        "cache_creation_input_tokens": used.cache_write,
    }
    return [n if n or (usage or {}).get(name) == 0 else None for name, n in counts.items()]


def functions_in(holder: Any) -> Iterator[Json]:
    """Yield the tools of some settings, or of a namespace, as OpenAI's function definitions."""
    for tool in list_at(holder, "tools"):
        if list_at(tool, "tools"):
            yield from functions_in(tool)
        elif name := text_at(tool, "name", "type"):
            description, schema = text_at(tool, "description"), object_at(tool, "input_schema")
            yield non_empty_fields(name=name, description=description, parameters=schema)
