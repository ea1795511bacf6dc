"""Where two runs part, whatever logged them. Ids, signatures, timing and cache markers aside."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from agentloop.replay.comparison import ABSENT, Comparison, Difference
from agentloop.trace.blocks import as_blocks, calls_in, result_of
from agentloop.trace.canonical import canonical_settings
from agentloop.trace.events import Message, Producer, Setup
from agentloop.trace.history import History
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json, show
from agentloop.trace.text import count, one_line

_INCIDENTAL = ("stream", "thread", "metadata", "container", "cache_control")
_WIDTH = 200

_compare = Comparison().differences


class Parting(NamedTuple):
    turn: int
    differences: list[Difference]
    """In what the model was given, and then in what was said."""
    since: int | None
    """The earlier turn at which the settings began to differ, if they did."""


class _Part(NamedTuple):
    """A block of a message, as much of it as means the same in any log."""

    kind: str
    value: object
    summary: str


class _Turn(NamedTuple):
    """A reply and the messages that led to it. The last turn of a run may have no reply."""

    asked: list[_Part]
    settings: Json
    reply: list[_Part] | None
    place: int


def find_parting(left: RunIndex, right: RunIndex) -> Parting | None:
    """The first turn at which the messages differ, or else the settings, or else the ending."""
    only_settings: Parting | None = None
    strict = bool(left.request_places and right.request_places)
    for turn, (one, other) in enumerate(zip(_turns(left), _turns(right), strict=False)):
        both_replied = one.reply is not None and other.reply is not None
        settings = _in_settings(one.settings, other.settings, strict=strict) if both_replied else []
        since = only_settings.turn if only_settings else None
        if said := list(_in_parts(one.asked, other.asked)):
            return Parting(max(turn - 1, 0), settings + said, since)  # results go with their calls
        if both_replied:
            said = list(_in_parts(one.reply or [], other.reply or []))
            if said and strict:
                settings += _in_history(left, one.place, right, other.place)
        elif one.reply != other.reply:
            said = [Difference("reply", _next(left, one), _next(right, other))]
        if said:
            return Parting(turn, settings + said, since)
        if settings and not only_settings:
            only_settings = Parting(turn, settings, None)
    if only_settings or "unknown" in (left.outcome, right.outcome):
        return only_settings
    ending = list(_compare(left.outcome, right.outcome, "outcome"))
    return Parting(len(left.turn_places), ending, None) if ending else None


def _turns(run: RunIndex) -> Iterator[_Turn]:
    history = History()
    asked: list[_Part] = []
    for place, event in enumerate(run):
        if isinstance(event, Setup):
            history.apply(event)
        elif isinstance(event, Message) and event.producer != "model":
            asked += _parts(event)
        elif isinstance(event, Message):
            settings = {**history.settings, "tool_choice": event.tool_choice or history.tool_choice}
            yield _Turn(asked, settings, list(_parts(event)), place)
            asked = []
    yield _Turn(asked, {}, None, len(run))


def _parts(message: Message) -> Iterator[_Part]:
    calls = iter(calls_in(message))
    for block in message.content:
        kind = str(block.get("type"))
        if kind == "tool_use" and (call := next(calls, None)):
            value = {"name": call.name, "arguments": call.raw or call.arguments}
            yield _Part("call", value, call.describe(_WIDTH))
        elif kind == "tool_result":
            result = result_of(block)
            yield _prose("error" if result.is_error else "result", result.text)
        elif kind in ("text", "thinking"):
            if text := str(block.get(kind) or "").strip():
                yield _prose(kind if message.producer == "model" else message.role, text)
        elif kind != "redacted_thinking":
            incidental = ("id", "tool_use_id", "signature", "cache_control")
            value = {key: block[key] for key in block if key not in incidental}
            yield _Part(one_line(kind), value, one_line(show(value), _WIDTH))


def _prose(kind: str, text: str) -> _Part:
    return _Part(kind, text, f"{kind} {show(one_line(text, _WIDTH))}")


def _in_parts(left: list[_Part], right: list[_Part]) -> Iterator[Difference]:
    for one, other in zip_longest(left, right):
        if one and other and one.kind == other.kind:
            differences = list(_compare(one.value, other.value, one.kind))
            if differences and one.kind == "call" and one.summary != other.summary:
                differences = [Difference("call", one.summary, other.summary)]
            yield from differences
        else:
            summaries = (part.summary if part else ABSENT for part in (one, other))
            yield Difference("message", *summaries)


def _in_settings(left: Json, right: Json, *, strict: bool) -> list[Difference]:
    """Only a log of requests holds every setting. In another, a missing one may have been sent."""
    keys = [
        key
        for key in left | right
        if key not in _INCIDENTAL and (strict or (left.get(key) and right.get(key)))
    ]
    one, other = (
        canonical_settings({key: each.get(key) for key in keys}) for each in (left, right)
    )
    return list(_compare(one, other))


def _in_history(left: RunIndex, one: int, right: RunIndex, other: int) -> list[Difference]:
    """The messages so far are the same, but a client may have trimmed or rewritten them."""
    old, new = _history(left, one), _history(right, other)
    if len(old) != len(new):
        return [
            Difference("history", *(f"{count(len(each), 'block')} sent" for each in (old, new)))
        ]
    return [each._replace(field=f"history, {each.field}") for each in _in_parts(old, new)][:1]


def _history(run: RunIndex, place: int) -> list[_Part]:
    parts: list[_Part] = []
    for sent in run.context(place).seen()["messages"]:
        role, content = str(sent.get("role")), as_blocks(sent.get("content"))
        producer: Producer = "model" if role == "assistant" else "user"
        parts += _parts(Message(role=role, producer=producer, content=content))
    return parts


def _next(run: RunIndex, turn: _Turn) -> str:
    if turn.reply is not None:
        return ", ".join(part.summary for part in turn.reply) or "(empty)"
    return f"(none: {one_line((run.end and run.end.detail) or 'the run ends here', _WIDTH)})"
