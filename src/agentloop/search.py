"""Searches the messages of logs for a regular expression."""

import re
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from agentloop.batch import LogResult, read_each, result_for_error, warnings_of
from agentloop.errors import AgentloopError
from agentloop.importers.load import open_log
from agentloop.importers.sources import Source
from agentloop.present.parts import (
    Part,
    Thinking,
    ToolCall,
    ToolResult,
    Unknown,
    legible,
    parts_of,
    text_of,
)
from agentloop.trace.blocks import without_volatile_fields
from agentloop.trace.events import End, Event, Message, RunStart, Setup
from agentloop.trace.jsontext import show
from agentloop.trace.secrets import PLACEHOLDER, Masker, uniform_placeholder
from agentloop.trace.text import one_line, printable

PartKind = Literal["prose", "thinking", "arguments", "result"]

_BEFORE, _LONGEST_MATCH, _AFTER = 60, 200, 100
"""The maximum lengths of the three parts of an excerpt."""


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


class SearchSummary(NamedTuple):
    """The summary of one searched log, which is yielded after its hits."""

    result: LogResult
    runs: int = 0
    tools: frozenset[str] = frozenset()
    """The tools that the log calls."""


class _Part(NamedTuple):
    kind: PartKind
    tool: str | None
    value: Any


def compile_regex(regex: str) -> re.Pattern[str]:
    """Compile a user's regex, in which `^` and `$` match at each line, as in grep."""
    try:
        with warnings.catch_warnings():
            # Python only warns of `[[:digit:]]`, and would then look for something else.
            warnings.simplefilter("error", FutureWarning)
            return re.compile(regex, re.MULTILINE)
    except (re.error, FutureWarning, OverflowError, ValueError, RecursionError) as error:
        raise AgentloopError(
            f"`{regex}` is no regular expression in Python's syntax: {str(error).lower()}. "
            "Put a backslash before a sign that stands for itself."
        ) from None


def search_logs(query: Query, sources: Sequence[Source]) -> Iterator[SearchHit | SearchSummary]:
    """Yield each log's hits and then its summary, in order. Only a single log is streamed."""
    if len(sources) == 1:
        return _search_log(query, sources[0])
    return chain.from_iterable(read_each(partial(_search_whole_log, query), sources))


def _search_whole_log(query: Query, source: Source) -> list[SearchHit | SearchSummary]:
    return list(_search_log(query, source))


def _search_log(query: Query, source: Source) -> Iterator[SearchHit | SearchSummary]:
    searcher = Searcher(query, source.name)
    try:
        with open_log(source) as log:
            for event in log.events:
                yield from searcher.feed(event)
    except Exception as failure:
        result = result_for_error(source, failure)
    else:
        error = log.error and searcher.masker.text(log.error)
        result = LogResult(source.name, warnings=warnings_of(log), error=error)
    yield SearchSummary(result, searcher.runs, frozenset(searcher.tools))


class Searcher:
    """Finds the hits in one log, whose events are fed to it in order.

    It matches the text as logged, so that a leaked key can be found, and quotes it masked.
    """

    def __init__(self, query: Query, source: str) -> None:
        self.masker = Masker(uniform_placeholder)
        self.runs = 0
        self.tools: set[str] = set()
        self._query, self._source = query, source
        self._names: dict[int, str | None] = {}
        self._tools_by_id: dict[int, dict[str, str]] = {}
        """For each open run, the tool of each call, since a result gives only the id."""

    def feed(self, event: Event) -> list[SearchHit]:
        if type(event) is Message:
            return self._search(event)
        if type(event) is RunStart:
            self.runs += 1
            self._names[event.run] = event.name and self.masker.text(event.name)
        elif type(event) is Setup:
            self.masker.event(event)  # which learns the credentials in it
        elif type(event) is End:
            self._tools_by_id.pop(event.run, None)
        return []

    def _search(self, message: Message) -> list[SearchHit]:
        pattern, wanted = self._query
        shown = parts_of(message.content, message.raw_arguments)
        parts = (self._searchable_part(part, message) for part in shown)
        return [
            self._hit(message, part)
            for part in parts
            if (not wanted or part.tool in wanted) and _first_match(pattern, part.value)
        ]

    def _searchable_part(self, part: Part, message: Message) -> _Part:
        tools = self._tools_by_id.setdefault(message.run, {})
        match part:
            case ToolResult(result):
                return _Part("result", tools.get(result.id), result.text)
            case ToolCall(call):
                tools[call.id] = call.name
                self.tools.add(call.name)
                return _Part("arguments", call.name, call.raw or call.arguments or "")
            case Unknown(_, fields):
                return _Part("prose", None, fields.get("text") or without_volatile_fields(fields))
        return _Part("thinking" if isinstance(part, Thinking) else "prose", None, text_of(part))

    def _hit(self, message: Message, part: _Part) -> SearchHit:
        masked = self.masker.value(part.value)
        match = _first_match(self._query.pattern, masked)
        match = match or _first_match(re.compile(PLACEHOLDER), masked)  # it was within a key
        before, matched, after = _excerpt(match) if match else ("", "", "")
        return SearchHit(
            source=self._source,
            run=message.run,
            name=self._names.get(message.run),
            message=message.index,
            line=message.line,
            producer=message.producer,
            part=part.kind,
            tool=part.tool and self.masker.text(part.tool),
            before=before,
            match=matched,
            after=after,
        )


def _first_match(pattern: re.Pattern[str], value: Any) -> re.Match[str] | None:
    return next(filter(None, map(pattern.search, _searchable_texts(value))), None)


def _searchable_texts(value: Any) -> Iterator[str]:
    """Yield each string in a JSON value, and then the whole value as JSON, as verdicts quote it."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
            if (plain := legible(item)) is not item:
                yield plain
        elif isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)
    if value is not None and not isinstance(value, str):
        yield show(value)


def _excerpt(match: re.Match[str]) -> tuple[str, str, str]:
    """Return the text before the match, the match and the text after. An ellipsis marks a cut."""
    text, start = match.string, match.start()
    end = min(match.end(), start + _LONGEST_MATCH)
    before = text[max(start - _BEFORE - 1, 0) : start].rpartition("\n")[2]
    after = text[end : end + _AFTER + 1].partition("\n")[0].removesuffix("\r")
    return (
        "…" + before[-_BEFORE:] if len(before) > _BEFORE else before,
        text[start:end],
        after[:_AFTER] + "…" if len(after) > _AFTER else after,
    )
