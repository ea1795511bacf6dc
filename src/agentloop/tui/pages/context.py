"""The Context and Raw tabs: what the model was sent at a turn, and what changed in that."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial

from agentloop.apis.registry import APIS, DEFAULT_API
from agentloop.apis.wire import strip_wire
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import SYSTEM_WIRE, WIRE
from agentloop.trace.events import Failure, Message, Request, Revision, Setup
from agentloop.trace.history import spans_of
from agentloop.trace.index import Context, RunIndex
from agentloop.trace.jsontext import dumps, show
from agentloop.trace.text import count, one_line
from agentloop.trace.writer import as_json
from agentloop.tui.entry import Entry
from agentloop.tui.pages.lines import (
    BAD,
    BLANK,
    GOOD,
    MUTED,
    NAME,
    STRONG,
    WARNING,
    Line,
    Page,
    Styled,
    field,
    joined,
    json_lines,
    line,
    paragraphs,
)
from agentloop.tui.pages.message import content_lines

_MOST_SPANS = 8
_MESSAGES_PER_BATCH = 200
_cached_context = lru_cache(maxsize=3)(RunIndex.context)
"""Cached, because each turn's context is fetched again to compare the next turn with it."""


class _RequestView:
    """A row's request, compared with the previous turn's.

    A reply or a failure has the request that caused it. Any other row has the next request.
    With `changes_only`, it lacks the revisions of earlier turns, of which there may be thousands.
    """

    def __init__(self, entry: Entry, *, changes_only: bool = False) -> None:
        self.index = index = entry.run.index
        place = entry.place
        if not (entry.is_reply or isinstance(entry.event, Failure | Request)):
            place = _next_attempt(entry) or (entry.reply or entry).place
        self.turn = bisect_left(index.turn_places, place)
        self.is_later = place > entry.place
        self.asked = self.turn < len(index.turn_places) or bool(index.request_places)
        only = None
        if changes_only and self.turn:
            events = (index[at] for at in range(index.turn_places[self.turn - 1], place))
            only = frozenset(event.index for event in events if isinstance(event, Revision))
        self.now = _cached_context(index, place, only)
        self.sent = _sent_numbers(self.now)
        self.before: Context | None = None
        seen: Sequence[int] = range(0)
        due: list[int] = []
        if self.turn:
            reply = index.turn_places[self.turn - 1]
            self.before = _cached_context(index, reply, only)
            seen = _sent_numbers(self.before)
            places = index.message_places
            since = places[bisect_left(places, reply) : bisect_left(places, place)]
            due = [event.index for at in since if isinstance(event := index[at], Message)]
        self.added = _difference(self.sent, seen)
        self.dropped = _difference(seen, self.sent) | _difference(due, self.sent)
        old = self.before.revisions if self.before else {}
        new = self.now.revisions
        revised = [at for at in (*old, *new) if old.get(at) != new.get(at)]
        self.rewritten = set(revised) - _difference(revised, self.sent)

    def changed_settings(self) -> list[str]:
        if self.before is None:
            return []
        old, new = self.before.settings, self.now.settings
        return [key for key in old | new if old.get(key) != new.get(key)]

    def rewrites(self) -> Page:
        """Return the messages that were rewritten at this turn, as they were sent."""
        return [partial(_message_lines, self, index) for index in sorted(self.rewritten)]


def context_page(entry: Entry) -> Page:
    view = _RequestView(entry)
    if not view.asked:
        yield line(("The model was never asked.", MUTED))
        return
    yield from _context_summary(view)
    if view.rewritten:
        yield from (BLANK, _heading("Rewritten at this turn"), *view.rewrites())
    yield BLANK
    yield from _settings_lines(view)
    yield _heading("Messages")
    for start in range(0, len(view.sent), _MESSAGES_PER_BATCH):
        yield partial(_message_batch, view, start)


def request_changes(entry: Entry) -> Page:
    """Yield a summary of the request, with only the settings and messages that changed."""
    if summary := _full_history_summary(entry):
        yield summary
        return
    view = _RequestView(entry, changes_only=True)
    yield from _context_summary(view)
    if entry.is_reply:
        yield from _settings_lines(view, view.changed_settings() if view.before else None)
        yield from view.rewrites()


def raw_page(entry: Entry) -> Page:
    """Yield the row as it was logged, and then its request as it was sent."""
    number = entry.event.line
    if entry.run.index.file:
        source = f"Line {number} of the trace"
    else:
        origin = f", read from line {number} of the log" if number else ""
        source = f"As a line of a trace{origin}"
    yield line((source, MUTED))
    yield from paragraphs(raw_text(entry), margin="")
    yield from (BLANK, partial(_sent_page, entry))


def raw_text(entry: Entry) -> str:
    file, number = entry.run.index.file, entry.event.line
    raw = file.raw_line(number) if file and number else dumps(as_json(entry.event))
    return raw.decode(errors="replace").rstrip("\r\n")


def _sent_page(entry: Entry) -> Page:
    try:
        heading, body = sent_request(entry)
    except AgentloopError as error:
        yield line((str(error), MUTED))
        return
    yield line((heading, MUTED))
    if not entry.run.index.start.has_exact_requests:
        yield line(("Rebuilt from what the log holds, which is not the request itself.", WARNING))
    yield from paragraphs(body, margin="")


def sent_request(entry: Entry) -> tuple[str, str]:
    """Return a heading with the request's turn and URL, and its body. Raises if it cannot."""
    view = _RequestView(entry)
    if (request := view.now.request) is None:
        raise AgentloopError(
            "The log holds no request. Context shows what the model will have seen."
        )
    name = request.api or entry.run.index.start.api or DEFAULT_API.name
    if (api := next((api for api in APIS if api.name == name), None)) is None:
        raise AgentloopError(f"This agentloop does not know the API {one_line(name)}.")
    sent = view.now.sent()
    if any(each.tool_choice for each in view.now.interventions):
        sent = api.with_choice(sent, sent["tool_choice"])
    target, body = api.encode_request(api.path, sent)
    which = f"The {'next request, at' if view.is_later else 'request at'} turn {view.turn}"
    heading = f"{which}, to {name}: POST …{one_line(target, 200)}"
    return heading, json.dumps(body, ensure_ascii=False, indent=2)


def _context_summary(view: _RequestView) -> Iterator[Line]:
    """Yield which messages the model saw, and how that differs from the turn before."""
    when = f"{'Next, at' if view.is_later else 'At'} turn {view.turn}"
    yield _saw_line(when, _format_numbers(view.sent), assumed=view.now.request is None)
    if view.now.request and (held := view.now.request.held_messages):
        yield line((f"The server held the first {count(held, 'message')}.", MUTED))
    changes = (
        ("+ ", "new", view.added, GOOD),
        ("- ", "dropped", view.dropped, BAD),
        ("~ ", "rewritten", view.rewritten, WARNING),
    )
    for sign, word, numbers, style in changes:
        if numbers and view.before:
            since = f"{word} since turn {view.turn - 1}: {_format_numbers(sorted(numbers))}"
            yield line((since, style), margin=(sign, style))
    if changed := view.changed_settings():
        yield line((f"changed: {', '.join(changed)}", WARNING), margin=("~ ", WARNING))


def _full_history_summary(entry: Entry) -> Line | None:
    """Return a summary in constant time if the whole history was sent unchanged, else None."""
    index, reply = entry.run.index, entry.event
    if entry.turn < 1 or not entry.is_reply or not isinstance(reply, Message):
        return None
    since = [index[place] for place in range(index.turn_places[entry.turn - 1], entry.place)]
    requests = [event for event in since if isinstance(event, Request)]
    if any(isinstance(event, Setup | Revision) for event in since) or any(
        request.kept or request.held_messages or request.messages != [(0, reply.index - 1)]
        for request in requests
    ):
        return None
    return _saw_line(f"At turn {entry.turn}", f"messages 0-{reply.index - 1}", assumed=not requests)


def _saw_line(when: str, messages: str, *, assumed: bool) -> Line:
    caveat = " (assumed: the request is not recorded)" if assumed else ""
    return line((f"{when}, the model saw {messages}", STRONG), (caveat, MUTED))


def _settings_lines(view: _RequestView, keys: Iterable[str] | None = None) -> Page:
    """Yield lines for these settings of the request, or by default for all of them."""
    settings = view.now.settings
    keys = list(dict.fromkeys(["system", "tools", *settings] if keys is None else keys))
    keys = [key for key in keys if key not in (WIRE, SYSTEM_WIRE)]
    if others := [key for key in keys if key not in ("system", "tools")]:
        pairs = [f"{key} {one_line(show(settings.get(key)), 2000)}" for key in others]
        yield field("Settings", *joined(pairs), width=10)
    absent = ("none" if view.now.request else "not recorded", MUTED)
    for key, lines in (("system", content_lines), ("tools", _tool_lines)):
        if key in keys and settings.get(key):
            yield from (_heading(key.title()), partial(lines, settings[key]))
        elif key in keys:
            yield field(key.title(), absent, width=10)


def _sent_numbers(context: Context) -> Sequence[int]:
    """Return the message numbers sent. A whole history is a range, which is fast to compare."""
    request, last = context.request, len(context.indexes) - 1
    in_order = request is None or (not request.kept and request.messages == [(0, last)])
    return range(last + 1) if in_order and context.indexes[-1:] == [last] else context.indexes


def _difference(these: Sequence[int], those: Sequence[int]) -> set[int]:
    if not isinstance(those, range):
        return set(these).difference(those)
    rest = these[len(those) :] if isinstance(these, range) else these
    return {number for number in rest if number not in those}


def _next_attempt(entry: Entry) -> int | None:
    index = entry.run.index
    later = [
        places[position]
        for places in (index.request_places, index.turn_places)
        if (position := bisect_right(places, entry.place)) < len(places)
    ]
    return min(later, default=None)


def _tool_lines(tools: object) -> Page:
    for tool in tools if isinstance(tools, list) else [tools]:
        rest = strip_wire(tool) if isinstance(tool, dict) else {"": tool}
        yield line((one_line(str(rest.pop("name", "(no name)"))), f"bold {NAME}"), margin="  ")
        yield from paragraphs(str(rest.pop("description", "")), margin="    ")
        for key, value in rest.items():
            yield from paragraphs(f"{key} {show(value)}", MUTED, margin="    ")


def _message_batch(view: _RequestView, start: int) -> Page:
    indexes = view.sent
    for position in range(start, min(start + _MESSAGES_PER_BATCH, len(indexes))):
        gap = range(indexes[position - 1] + 1 if position else 0, indexes[position])
        if gap:
            fresh = not view.dropped.isdisjoint(gap)
            words, style = ("dropped at this turn", BAD) if fresh else ("not sent", MUTED)
            yield line((f"{_format_numbers(gap)} {words}", style), margin=("- ", style))
        index = indexes[position]
        yield partial(_message_lines, view, index)
        for intervention in view.now.interventions:
            if intervention.message == index:
                yield line((intervention.text, WARNING), margin=("◆ ", WARNING))
        yield BLANK


def _message_lines(view: _RequestView, index: int) -> Page:
    sent, original = view.now.message(index), view.index.message(index)
    if sent is None:
        yield line((f"{index} is missing from the log", WARNING), margin="# ")
        return
    marks: list[Styled] = []
    if index in view.rewritten:
        marks.append(("  ~ rewritten at this turn", WARNING))
    elif index in view.now.revisions:
        marks.append(("  ~ rewritten earlier", MUTED))
    elif index in view.added and view.before:
        marks.append(("  + new", GOOD))
    yield line((f"{index} {one_line(str(sent.get('role')))}", STRONG), *marks, margin=("# ", MUTED))
    raw = original.raw_arguments if original and index not in view.now.revisions else None
    yield from content_lines(sent.get("content"), raw)
    if extra := {key: value for key, value in sent.items() if key not in ("role", "content", WIRE)}:
        yield from json_lines(extra)


def _heading(text: str) -> Line:
    return line((text, "bold underline"))


def _format_numbers(indexes: Sequence[int]) -> str:
    """Format message numbers as `message 3` or `messages 0, 5-9`."""
    whole = indexes and isinstance(indexes, range)
    spans = [(indexes[0], indexes[-1])] if whole else spans_of(indexes)
    if not spans:
        return "no messages"
    words = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    if len(words) > _MOST_SPANS:
        words[_MOST_SPANS // 2 : -_MOST_SPANS // 2] = ["…"]
    one = len(spans) == 1 and spans[0][0] == spans[0][1]
    return f"message{'' if one else 's'} {', '.join(words)}"
