"""Finding where two runs first differ. Ids, signatures, timing and cache markers are ignored."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from agentloop.apis.wire import strip_wire
from agentloop.replay.comparison import ABSENT, Comparison, Difference, Divergence
from agentloop.replay.recorded import INCIDENTAL_SETTINGS
from agentloop.trace.blocks import (
    Call,
    as_blocks,
    call_of,
    is_call,
    is_result,
    result_of,
    without_volatile_fields,
)
from agentloop.trace.canonical import canonical_settings
from agentloop.trace.events import Message, Producer
from agentloop.trace.history import tool_choice_in
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json, show
from agentloop.trace.text import count, one_line

_INCIDENTAL = (*INCIDENTAL_SETTINGS, "container")
_WIDTH = 200

_compare = Comparison().differences


class _Part(NamedTuple):
    """A block of a message, as much of it as means the same in any log."""

    kind: str
    value: object
    call: Call | None = None

    @property
    def summary(self) -> str:
        """The part on one line. It is made only for a difference, since masking it is slow."""
        if isinstance(self.value, str):
            return f"{self.kind} {show(one_line(self.value, _WIDTH))}"
        if self.call:
            return self.call.describe(_WIDTH)
        return one_line(show(self.value), _WIDTH)


class _Side(NamedTuple):
    """What is compared of one run's turn. After its last turn, a run has a side with no reply."""

    given: list[_Part]
    """The messages since the reply before."""
    settings: Json
    reply: list[_Part] | None
    place: int


def find_divergence(left: RunIndex, right: RunIndex) -> Divergence | None:
    """Return the first turn whose messages differ, or else its settings, or else the outcome."""
    only_settings: Divergence | None = None
    strict = bool(left.request_places and right.request_places)
    for turn, (one, other) in enumerate(zip(_sides(left), _sides(right), strict=False)):
        both_replied = one.reply is not None and other.reply is not None
        settings = (
            _compare_settings(one.settings, other.settings, strict=strict) if both_replied else []
        )
        since = only_settings.turn if only_settings else None
        if said := list(_compare_parts(one.given, other.given)):
            # Results go with their calls.
            return Divergence(max(turn - 1, 0), settings + said, since)
        if both_replied:
            said = list(_compare_parts(one.reply or [], other.reply or []))
            if said and strict:
                settings += _compare_history(left, one.place, right, other.place)
        elif one.reply != other.reply:
            said = [Difference("reply", _describe_reply(left, one), _describe_reply(right, other))]
        if said:
            return Divergence(turn, settings + said, since)
        if settings and not only_settings:
            only_settings = Divergence(turn, settings)
    if only_settings or "unknown" in (left.outcome, right.outcome):
        return only_settings
    outcomes = list(_compare(left.outcome, right.outcome, "outcome"))
    return Divergence(len(left.turn_places), outcomes) if outcomes else None


def _sides(run: RunIndex) -> Iterator[_Side]:
    start = 0
    for turn, place in zip(run.turns(), run.turn_places, strict=True):
        settings = run.settings_at(place)
        settings["tool_choice"] = turn.reply.tool_choice or tool_choice_in(settings)
        yield _Side(_parts(*run.messages(start, place)), settings, _parts(turn.reply), place)
        start = place + 1
    yield _Side(_parts(*run.messages(start)), {}, None, len(run))


def _parts(*messages: Message) -> list[_Part]:
    return [part for each in messages for block in each.content if (part := _part(block, each))]


def _part(block: Json, message: Message) -> _Part | None:
    kind, by_model = str(block.get("type")), message.producer == "model"
    if is_call(block) and by_model:
        call = call_of(block, message.raw_arguments)
        value = {"name": call.name, "arguments": call.raw or call.arguments}
        return _Part("call", value, call)
    if is_result(block):
        result = result_of(block)
        return _Part("error" if result.is_error else "result", result.text)
    if kind in ("text", "thinking", "redacted_thinking"):
        text = str(block.get(kind) or "").strip()
        return _Part(kind if by_model else message.role, text) if text else None
    return _Part(one_line(kind), without_volatile_fields(block))


def _compare_parts(left: list[_Part], right: list[_Part]) -> Iterator[Difference]:
    for one, other in zip_longest(left, right):
        if one and other and one.kind == other.kind:
            differences = list(_compare(one.value, other.value, one.kind))
            if differences and one.kind == "call" and one.summary != other.summary:
                differences = [Difference("call", one.summary, other.summary)]
            yield from differences
        else:
            summaries = (part.summary if part else ABSENT for part in (one, other))
            yield Difference("message", *summaries)


def _compare_settings(left: Json, right: Json, *, strict: bool) -> list[Difference]:
    """Compare two requests' settings. Unless `strict`, one that either log lacks is skipped."""
    keys = [
        key
        for key in left | right
        if key not in _INCIDENTAL and (strict or (left.get(key) and right.get(key)))
    ]
    one, other = (
        canonical_settings({key: _bare(each.get(key)) for key in keys}) for each in (left, right)
    )
    return list(_compare(one, other))


def _bare(setting: object) -> object:
    """Return tools or a system prompt without the fields that only keep an API's spelling."""
    return (
        [strip_wire(each) if type(each) is dict else each for each in setting]
        if isinstance(setting, list)
        else setting
    )


def _compare_history(left: RunIndex, one: int, right: RunIndex, other: int) -> list[Difference]:
    """Return the first difference in the history that was sent, which a client may have trimmed."""
    old, new = _history(left, one), _history(right, other)
    if len(old) != len(new):
        sizes = (f"{count(len(each), 'block')} sent" for each in (old, new))
        return [Difference("history", *sizes)]
    return [each._replace(field=f"history, {each.field}") for each in _compare_parts(old, new)][:1]


def _history(run: RunIndex, place: int) -> list[_Part]:
    parts: list[_Part] = []
    for sent in run.context(place).seen()["messages"]:
        role, content = str(sent.get("role")), as_blocks(sent.get("content"))
        producer: Producer = "model" if role == "assistant" else "user"
        parts += _parts(Message(role=role, producer=producer, content=content))
    return parts


def _describe_reply(run: RunIndex, side: _Side) -> str:
    if side.reply is not None:
        return ", ".join(part.summary for part in side.reply) or "(empty)"
    return f"(none: {one_line((run.end and run.end.detail) or 'the run ends here', _WIDTH)})"
