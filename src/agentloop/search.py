"""Searches the messages of logs for a regular expression, and formats what it finds."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from agentloop.batch import LogResult, read_each, result_for_error, warnings_of
from agentloop.errors import AgentloopError
from agentloop.importers.load import open_log
from agentloop.importers.sources import Source
from agentloop.present.parts import (
    Data,
    Part,
    Thinking,
    ToolCall,
    ToolResult,
    legible,
    parts_of,
    text_of,
)
from agentloop.present.terminal import Terminal
from agentloop.present.wording import inline, inspect_command, with_texts
from agentloop.trace.blocks import without_volatile_fields
from agentloop.trace.escapes import Decoded
from agentloop.trace.events import End, Event, Message, RunStart, Setup
from agentloop.trace.jsontext import show
from agentloop.trace.secrets import PLACEHOLDER, Masker, mask_keys, uniform_placeholder
from agentloop.trace.text import count, one_line, printable

PartKind = Literal["prose", "thinking", "arguments", "result"]

_BEFORE, _LONGEST_MATCH, _AFTER = 60, 200, 100
"""The maximum lengths of the three parts of an excerpt."""
_LEAST_ROOM = 30


class Query(NamedTuple):
    pattern: re.Pattern[str]
    tools: frozenset[str] = frozenset()
    """If not empty, only the arguments and results of these tools are searched."""


class SearchHit(Struct, frozen=True):
    """The first match in one part of a message. Its fields are those of `search --format json`."""

    source: str
    run: int
    name: str | None
    message: int
    line: int | None
    producer: str
    part: PartKind
    tool: str | None
    before: str
    """An excerpt is `before`, `match` and `after`."""
    match: str
    after: str

    @property
    def label(self) -> str:
        """Where the match is, such as `result of bash`. For prose, who wrote it."""
        if self.part == "prose":
            return self.producer
        return f"{self.part} of {one_line(self.tool, 40)}" if self.tool else self.part

    def on_one_line(self) -> tuple[str, str, str]:
        """Return `before`, `match` and `after` as printable text without line breaks."""
        texts = (self.before.lstrip(), self.match, self.after.rstrip())
        before, match, after = (re.sub(r"\s+", " ", printable(text)) for text in texts)
        return before, match, after

    @property
    def command(self) -> str:
        """The command that opens this message in the inspector."""
        return f"{inspect_command(self.source, self.run)} --message {self.message}"

    def as_text(self, terminal: Terminal) -> str:
        label = f"  {inline(self.label)}: "
        before, match, after = self.on_one_line()
        if terminal.screen:
            before, after = _trim_context(before, match, after, terminal.width - len(label))
        return terminal.paint(label, "quiet") + before + terminal.paint(match, "runaway") + after

    def as_json(self) -> str:
        return msgspec.json.encode(with_texts(self, printable)).decode()


@dataclass
class LogSummary:
    """What was searched in one log, and how much was found."""

    result: LogResult
    runs: int = 0
    tools: set[str] = field(default_factory=set)
    """The tools that the log calls."""
    found: Counter[int] = field(default_factory=Counter)
    """By run, how many messages hold a match."""


def compile_regex(regex: str) -> re.Pattern[str]:
    """Compile a user's regex, in which `^` and `$` match at each line, as in grep."""
    try:
        with warnings.catch_warnings():
            # Python only warns of `[[:digit:]]`, and would then look for something else.
            warnings.simplefilter("error", FutureWarning)
            return re.compile(regex, re.MULTILINE)
    except (re.error, FutureWarning, OverflowError, ValueError, RecursionError) as error:
        raise AgentloopError(
            f"`{regex}` is not a regular expression in Python's syntax: {str(error).lower()}. "
            "Put a backslash before a sign that stands for itself."
        ) from None


def literal(text: str) -> re.Pattern[str]:
    """Return a pattern that finds this text as it was typed, in any case."""
    return re.compile(re.escape(text), re.IGNORECASE)


def first_match(pattern: re.Pattern[str], value: Any) -> re.Match[str] | None:
    """Return the first match in a text or a JSON value, with or without its escapes and colours."""
    return next(filter(None, map(pattern.search, _texts_in(value))), None)


def _texts_in(value: Any) -> Iterator[str]:
    """Yield each string in a JSON value, and then the whole value as JSON, as verdicts quote it."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
            yield from (each for each in (legible(item), Decoded(item).text) if each != item)
        elif isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)
    if value is not None and not isinstance(value, str):
        yield show(value)


def searchable(part: Part) -> Any:
    """Return the text or the JSON value that a search looks at in a part."""
    match part:
        case ToolResult(result):
            return result.text
        case ToolCall(call):
            return call.raw or call.arguments or ""
        case Data(_, dict(fields)):
            return fields.get("text") or without_volatile_fields(fields)
    return text_of(part)


def search_logs(query: Query, sources: Sequence[Source]) -> Iterator[SearchHit | LogSummary]:
    """Yield each log's hits and then its summary, in order. Only a single log is streamed."""
    if len(sources) == 1:
        return _search_log(query, sources[0])
    return chain.from_iterable(read_each(partial(_search_whole_log, query), sources))


def _search_whole_log(query: Query, source: Source) -> list[SearchHit | LogSummary]:
    return list(_search_log(query, source))


def _search_log(query: Query, source: Source) -> Iterator[SearchHit | LogSummary]:
    searcher = Searcher(query, source.name)
    try:
        with open_log(source) as log:
            for event in log.events:
                yield from searcher.feed(event)
    except Exception as failure:
        searcher.summary.result = result_for_error(source, failure)
    else:
        error = log.error and searcher.masker.text(log.error)
        searcher.summary.result = LogResult(source.name, warnings=warnings_of(log), error=error)
    yield searcher.summary


class Searcher:
    """Finds the hits in one log, whose events are fed to it in order.

    It matches the text as logged, so that a leaked key can be found, and quotes it masked.
    """

    def __init__(self, query: Query, source: str) -> None:
        self.masker = Masker(uniform_placeholder)
        self.summary = LogSummary(LogResult(source))
        self._query, self._source = query, source
        self._names: dict[int, str | None] = {}
        self._tools_by_id: dict[int, dict[str, str]] = defaultdict(dict)
        """For each open run, the tool of each call, since a result gives only the id."""

    def feed(self, event: Event) -> list[SearchHit]:
        if isinstance(event, Setup | Message):
            self.masker.event(event)  # to learn its secrets, which a hit may hold with no label
        if type(event) is Message and (hits := list(self._hits_in(event))):
            self.summary.found[event.run] += 1
            return hits
        if type(event) is RunStart:
            self.summary.runs += 1
            self._names[event.run] = event.name and self.masker.text(event.name)
        elif type(event) is End:
            self._tools_by_id.pop(event.run, None)
        return []

    def _hits_in(self, message: Message) -> Iterator[SearchHit]:
        (pattern, wanted), tools = self._query, self._tools_by_id[message.run]
        for part in parts_of(message.content, message.raw_arguments):
            kind: PartKind = "thinking" if isinstance(part, Thinking) else "prose"
            tool = None
            if isinstance(part, ToolCall):
                kind, tool = "arguments", part.call.name
                tools[part.call.id] = tool
                self.summary.tools.add(tool)
            elif isinstance(part, ToolResult):
                kind, tool = "result", tools.get(part.result.id)
            if (not wanted or tool in wanted) and first_match(pattern, value := searchable(part)):
                before, match, after = self._excerpt(self.masker.value(value))
                yield SearchHit(
                    source=self._source,
                    run=message.run,
                    name=self._names.get(message.run),
                    message=message.index,
                    line=message.line,
                    producer=message.producer,
                    part=kind,
                    tool=tool and self.masker.text(tool),
                    before=before,
                    match=match,
                    after=after,
                )

    def _excerpt(self, masked: Any) -> tuple[str, str, str]:
        """Return the text before the match, the match and the text after. `…` marks a cut."""
        match = first_match(self._query.pattern, masked)
        match = match or first_match(re.compile(PLACEHOLDER), masked)  # it was within a key
        if not match:
            return "", "", ""
        text, start = match.string, match.start()
        end = min(match.end(), start + _LONGEST_MATCH)
        before = text[max(start - _BEFORE - 1, 0) : start].rpartition("\n")[2]
        after = text[end : end + _AFTER + 1].partition("\n")[0].removesuffix("\r")
        return (
            "…" + before[-_BEFORE:] if len(before) > _BEFORE else before,
            text[start:end],
            after[:_AFTER] + "…" if len(after) > _AFTER else after,
        )


def summary_line(query: Query, logs: Sequence[LogSummary]) -> str:
    """Return the closing line of a search: what was found, and what could not be searched."""
    searched = sum(log.runs for log in logs)
    unread = sum(log.result.error is not None for log in logs)
    runs = count(searched, "run")
    if found := [messages for log in logs for messages in log.found.values()]:
        parts = [f"found in {count(sum(found), 'message')}, in {len(found):,} of {runs}"]
    elif searched:
        parts = [f"only {runs} searched" if unread else f"not found in {runs}"]
    else:
        parts = ["nothing was searched, since no run could be read"]
    if unread:
        parts.append(f"{count(unread, 'log')} not read in full may hold it")
    if skipped := sum(log.result.skipped for log in logs):
        parts.append(f"{count(skipped, 'other file')} skipped")
    called = {tool for log in logs for tool in log.tools}
    for name in sorted(query.tools - called) if searched else ():
        like = "".join(f" (try {each})" for each in get_close_matches(name, called, 1))
        parts.append(f"no run calls {name}{mask_keys(inline(like))}")
    return "; ".join(parts) + "."


def _trim_context(before: str, match: str, after: str, room: int) -> tuple[str, str]:
    """Trim the text around a match to fit `room`, keeping more of what follows it."""
    spare = max(max(room, _LEAST_ROOM) - len(match), 2)
    for_before = max(spare // 3, spare - len(after), 1)
    if len(before) > for_before:
        before = "…" + before[len(before) - for_before + 1 :]
    if len(after) > (for_after := spare - len(before)):
        after = after[: for_after - 1] + "…"
    return before, after
