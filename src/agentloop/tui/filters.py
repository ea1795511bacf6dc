"""Decides which runs of a list, and which rows of a run, match what the user typed."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress

from agentloop.diagnosis.verdict import Verdict
from agentloop.importers.load import open_log
from agentloop.importers.sources import Source
from agentloop.present import wording
from agentloop.present.parts import ToolCall, is_error
from agentloop.search import Query, Searcher, SearchHit, first_match, literal, searchable
from agentloop.trace.events import Message, ToolEnd, ToolStart
from agentloop.tui.entry import Entry
from agentloop.tui.scan import IncrementalReader

_TERM = re.compile(r"(?:^|\s+)(tool|rule):(\S+)")
_EVENTS_PER_STEP = 100


class RunFilter(IncrementalReader):
    """A filter parsed from a query such as `tool:bash rule:same-error no such file`.

    Matches in a verdict are known at once. For the rest the logs are read again, since a list
    keeps no messages, and runs are added as they are found.
    """

    def __init__(self, typed: str, sources: Sequence[Source]) -> None:
        super().__init__()
        terms = _TERM.findall(typed)
        self.typed = typed.strip()
        self.text = _TERM.sub("", typed).strip()
        self._tools = frozenset(value for kind, value in terms if kind == "tool")
        self._rules = [value for kind, value in terms if kind == "rule"]
        self._sources, self._sources_read = sources, 0
        self._hits: dict[tuple[str, int], SearchHit] = {}
        self.done = not (self.text or self._tools)

    def matches(self, verdict: Verdict | None) -> bool:
        if verdict is None or not self.typed:
            return not self.typed
        if self._rules and not any(rule in _rules_of(verdict) for rule in self._rules):
            return False
        if self.hit_in(verdict):
            return True
        if self._tools:
            return not self.text and not self._tools.isdisjoint(verdict.tools)
        names = (
            wording.title(verdict),
            wording.place(verdict),
            verdict.rule,
            verdict.signature,
            *verdict.tools,
        )
        return bool(first_match(literal(self.text), " ".join(filter(None, names))))

    def hit_in(self, verdict: Verdict) -> SearchHit | None:
        """Return the first search hit in this run, if one has been found yet."""
        return self._hits.get((verdict.source, verdict.run))

    @property
    def progress(self) -> str | None:
        if self.done:
            return None
        return f"searching {self._sources_read / len(self._sources):.0%}"

    def _read(self) -> Generator[None, None, None]:
        query = Query(literal(self.text), self._tools)
        for source in self._sources:
            with suppress(Exception):  # the list already warns of what cannot be read
                yield from self._search(query, source)
            self._sources_read += 1
            yield

    def _search(self, query: Query, source: Source) -> Iterator[None]:
        searcher = Searcher(query, source.name)
        with open_log(source) as log:
            for number, event in enumerate(log.events, start=1):
                key = source.name, event.run
                if key not in self._hits and (hits := searcher.feed(event)):
                    self._hits[key] = hits[0]
                if number % _EVENTS_PER_STEP == 0:
                    yield


def _rules_of(verdict: Verdict) -> str:
    return " ".join([verdict.cause or "", *(finding.rule for finding in verdict.findings)])


def row_matches(pattern: re.Pattern[str], entry: Entry) -> bool:
    """Return whether the pattern is in a row's content, speaker, tools or stop reason."""
    return any(first_match(pattern, value) for value in _searchable_values(entry))


def _searchable_values(entry: Entry) -> Iterator[object]:
    event, card = entry.event, entry.card
    yield from (card.who, card.label, *map(searchable, card.parts))
    yield from (part.call.name for part in card.parts if isinstance(part, ToolCall))
    if isinstance(event, Message):
        yield from (entry.speaker, event.stop_reason)
        yield from (site.call.name for site in entry.answered)
        yield from ("error" for result in entry.results if is_error(result))
    elif isinstance(event, ToolStart | ToolEnd) and (site := entry.site_of(event.id)):
        yield from (site.call.name, site.call.arguments, getattr(event, "traceback", None))
