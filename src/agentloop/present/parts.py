"""Turns an event into a card of parts, which the page, the inspector and search all work from."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from agentloop.diagnosis.features.envelopes import strip_envelope
from agentloop.diagnosis.features.phrases import FAILING, error_line, result_kind
from agentloop.diagnosis.features.results import digest_middle
from agentloop.present.wording import failure_label, inline, outcome_of
from agentloop.trace.blocks import (
    WIRE,
    Call,
    Result,
    answered_id,
    as_blocks,
    call_of,
    is_call,
    is_result,
    is_thinking,
    result_of,
)
from agentloop.trace.escapes import without_colours
from agentloop.trace.events import (
    End,
    Event,
    Failure,
    Intervention,
    Message,
    Note,
    ToolEnd,
    ToolStart,
)
from agentloop.trace.jsontext import Json, show
from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import one_line

_ESCAPED_LETTERS = re.compile(r"(?<!\\)(?:\\u(?!00[0-9])[0-9a-fA-F]{4})+")


class Text(NamedTuple):
    text: str


class Thinking(NamedTuple):
    text: str
    """Empty if the provider withheld it."""


class ToolCall(NamedTuple):
    call: Call
    by_server: str = ""
    """The type of the block, if the provider's server ran the tool and not the agent."""


class ToolResult(NamedTuple):
    result: Result
    content: Any
    """As it was logged, for showing its own parts."""
    by_server: bool = False


class Attachment(NamedTuple):
    description: str
    """Such as `[image: image/png, 42 KB]`."""


class Data(NamedTuple):
    """A named JSON value, such as the body of a failed response or a block of an unknown type."""

    label: str
    value: Any


Part = Text | Thinking | ToolCall | ToolResult | Attachment | Data


class Card(NamedTuple):
    """What there is to show of one event."""

    who: str
    """Who it came from: a message's producer, or `provider`, `guard`, `note` or `end`."""
    title: str
    parts: list[Part]
    label: str = ""
    """For what is not a message, what happened in a few words, such as `529 overloaded_error`."""


def card_of(event: Event) -> Card:
    """Return the card of a message, or of something that happened between two messages."""
    match event:
        case Message():
            who = "system" if event.role == "system" else event.producer
            parts = list(parts_of(event.content, event.raw_arguments))
            return Card(who, f"Message {event.index}", parts)
        case Failure():
            headers = event.headers and show(event.headers)
            parts = _text_and(
                event.message, headers=headers, body=event.body, partial=event.partial
            )
            return Card("provider", "Failed attempt", parts, failure_label(event))
        case Intervention():
            return Card("guard", _action_of(event), _text_and(event.text), _action_of(event))
        case Note():
            return Card("note", "Note", _text_and(event.text, data=event.data))
        case End():
            is_cut = event.reason and event.reason not in outcome_of(event)
            parts = _text_and(event.detail or (event.reason if is_cut else ""), work=event.work)
            return Card("end", "End of the run", parts, outcome_of(event))
        case ToolEnd():
            parts = list(parts_of(event.result))
            if event.timed_out:
                return Card("tool", "Tool timed out", parts, "timed out")
            return Card("tool", "Result held back", parts, "returned, held back")
        case ToolStart():
            return Card("tool", "Tool with no result", [], "no result")
    return Card("model", "Unanswered request", [], "request sent, no reply")


def _text_and(text: str | None, **data: Any) -> list[Part]:
    """Return a part for the text and for each named value, leaving out those that are empty."""
    parts: list[Part] = [Text(text)] if text else []
    return parts + [Data(name, value) for name, value in data.items() if value]


def _action_of(event: Intervention) -> str:
    if event.action == "stop":
        return "Request refused"
    if event.action == "note":
        return f"Note added to message {event.message}"
    forced = (event.tool_choice or {}).get("name")
    how = f"by {inline(str(forced))}" if forced else "with tools off"
    return f"Last answer asked for, {how}"


def parts_of(content: Any, raw_arguments: Mapping[str, str] | None = None) -> Iterator[Part]:
    """Yield a part for each block of a message, a result or a system prompt."""
    for block in as_blocks(content):
        kind = str(block.get("type"))
        if kind == "text":
            yield Text(str(block.get("text", "")))
        elif is_result(block) or answered_id(block) is not None:
            yield ToolResult(result_of(block), block.get("content"), not is_result(block))
        elif is_call(block) or ("name" in block and "input" in block):
            yield ToolCall(call_of(block, raw_arguments), "" if is_call(block) else kind)
        elif is_thinking(block):
            yield Thinking(str(block.get("thinking") or ""))
        elif kind in ("image", "document"):
            yield Attachment(_describe_attachment(block))
        else:
            hidden = ("type", "cache_control", WIRE)
            yield Data(kind, {key: value for key, value in block.items() if key not in hidden})


def _describe_attachment(block: Json) -> str:
    source = block.get("source")
    source = source if isinstance(source, dict) else {}
    facts = [one_line(str(source[key])) for key in ("media_type", "url") if source.get(key)]
    if isinstance(data := source.get("data"), str):
        size = len(data) * 3 // 4 if source.get("type") == "base64" else len(data)
        facts.append(f"{max(round(size / 1000), 1):,} KB")
    return f"[{block['type']}{': ' if facts else ''}{', '.join(facts)}]"


def text_of(part: Part, mask: Callable[[Any], Any] = lambda value: value) -> str:
    """Return the whole of a part as text. Each JSON value in it first goes through `mask`."""
    match part:
        case ToolCall(call):
            return call.raw or by_line(mask(call.arguments))
        case ToolResult(_, content):
            return "\n".join(text_of(each, mask) for each in parts_of(content))
        case Data(_, value):
            return value if isinstance(value, str) else show(mask(value))
    return part[0]


def by_line(fields: object) -> str:
    """Return a line for each field, so that a script or a file reads as it was written."""
    if not isinstance(fields, dict):
        return "not recorded" if fields is None else show(fields)
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else show(value)}"
        for name, value in fields.items()
    )


def legible(text: str) -> str:
    """Return text without a terminal's colour codes and, if it is JSON, with `\\u00e9` as `é`.

    Other text keeps its escapes: in source code, they may be what an edit fails to match.
    """
    text = without_colours(text)
    if "\\u" in text and text.startswith(("{", "[")):
        return _ESCAPED_LETTERS.sub(_letters, text)
    return text


def _letters(escapes: re.Match[str]) -> str:
    try:
        return bytes.fromhex(escapes[0].replace("\\u", "")).decode("utf-16-be")
    except UnicodeDecodeError:  # half of a surrogate pair
        return escapes[0]


def is_error(result: Result) -> bool:
    """Return whether a result is flagged as an error, or reads as one."""
    return result_kind(result) in FAILING


def gist(result: Result, width: int) -> str:
    """Return a result on one line: without a harness's header, and of a failure, the error."""
    failed = is_error(result)
    text = strip_envelope(mask_keys(legible(digest_middle(result.text))), failed=failed)
    return one_line(error_line(text) if failed and "\n" in text else text, width)
