"""Imports Gemini's `contents`, and the events of Google's Agent Development Kit that wrap them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agentloop.apis.gemini import GEMINI
from agentloop.apis.gemini_contents import PartReader, decode_message, field, parts_of
from agentloop.importers.files.turn_heuristics import holds_calls
from agentloop.importers.reader.items import ItemFormat
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format, start_run
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, ShapeError, Time
from agentloop.trace.blocks import calls_in, make_message
from agentloop.trace.events import Event, Failure, Message, Note
from agentloop.trace.fields import as_time, has, non_empty_fields, object_at, text_at, unused_fields
from agentloop.trace.jsontext import Json

_SETTINGS = ("system", "tools", "tool_choice", "max_tokens")
_TOOL_DATA_KEYS = ("args", "response")
_TOKEN_COUNTS = ("prompt", "cachedContent", "toolUsePrompt", "candidates", "thoughts")
_LIMIT_ERROR = "LlmCallsLimitExceededError"
_ADK_CALL_PREFIX = "adk_request_"
"""The name prefix of the calls that ADK itself makes to ask for a confirmation or a credential."""


class _Content(Shape):
    parts: list[Json] | Json
    role: str = ""


def _is_content(value: Any) -> bool:
    return any(
        "type" not in part
        and (has(part, "text") or _is_call(part) or field(part, "functionResponse"))
        for part in parts_of(value)
    )


def _convert_content(content: Any, reader: PartReader, *, is_reply: bool = False) -> Message:
    """Convert a content. The `reader` remembers calls, to pair results that have no ids."""
    parts = _parts_without_nulls(content)
    is_reply |= text_at(content, "role") in ("model", "assistant") or any(map(_is_call, parts))
    decoded = decode_message([{"role": "model" if is_reply else "user", "parts": parts}], reader)
    if holds_calls([block for block in decoded["content"] if block["type"] == "part"]):
        raise ShapeError("a call is not written as `functionCall`", "parts")
    return make_message(decoded["role"], decoded["content"])


def _read_response(reply: Message, response: Json) -> None:
    """Add the stop reason, usage and model from an API response, or from an event of ADK."""
    candidate = object_at(response, "candidates.0") or response
    # An enum that was saved with `str` has its class in front.
    word = str(field(candidate, "finishReason") or "").rpartition(".")[2]
    content = {"role": "model", "parts": _parts_without_nulls(candidate.get("content"))}
    counts, names = field(response, "usageMetadata"), (f"{k}TokenCount" for k in _TOKEN_COUNTS)
    body = non_empty_fields(
        candidates=[non_empty_fields(content=content, finishReason=word)],
        usageMetadata=non_empty_fields(**{name: field(counts, name) for name in names}),
    )
    if decoded := GEMINI.decode_reply(body):
        reply.stop_reason, reply.usage = decoded.stop_reason, decoded.usage
    reply.reply = non_empty_fields(model=field(response, "modelVersion")) or None


def _is_call(part: Json) -> bool:
    return isinstance(field(part, "functionCall"), dict)


def _parts_without_nulls(content: Any) -> list[Json]:
    return list(map(_without_nulls, parts_of(content)))


def _without_nulls(fields: Json) -> Json:
    return {
        key: _without_nulls(value) if type(value) is dict and key not in _TOOL_DATA_KEYS else value
        for key, value in fields.items()
        if value is not None
    }


def _convert(content: _Content) -> list[Message]:
    return [_convert_content(content.raw, PartReader())]


def _read_contents(conversation: Conversation[_Content]) -> Iterator[RunBuilder]:
    reader = PartReader()
    for item in conversation.items:
        for message in item.messages if item.parsed else ():
            reader = PartReader() if message.producer == "user" else reader
            message.content = _convert_content(item.value, reader).content
    # A client sends a streamed reply back as a content for each chunk.
    yield build_run(conversation, in_parts=True)


def _settings(request: Json) -> Json:
    """Return a request's settings. The SDKs nest under `config` what the API has at the top."""
    body = _without_nulls({**request, **object_at(request, "config"), "contents": []})
    decoded = GEMINI.decode_request(GEMINI.path, body, {}) or {}
    return {"model": text_at(request, "model")} | {key: decoded.get(key) for key in _SETTINGS}


_ITEMS = ItemFormat(
    _is_content, _Content, _convert, settings=_settings, read_response=_read_response
)
GEMINI_CONTENTS = list_format("gemini-contents", "Gemini contents", _ITEMS, _read_contents)
"""A Gemini chat's history, or the body of a request."""


class _AdkEvent(Shape):
    author: str
    content: Json | None = None
    branch: str = ""
    partial: bool = False
    timestamp: Time = None


def _convert_event(event: _AdkEvent, reader: PartReader | None = None) -> list[Event]:
    time, raw = as_time(event.timestamp), event.raw
    if event.partial:  # the complete reply follows its streamed chunks
        return []
    if parts := parts_of(event.content):
        is_reply = event.author != "user" and not any(field(p, "functionResponse") for p in parts)
        message = _convert_content(event.content, reader or PartReader(), is_reply=is_reply)
        message.time = time
        if message.producer == "model":
            _read_response(message, raw)
            message.agent, calls = event.author, calls_in(message)
            if calls and all(call.name.startswith(_ADK_CALL_PREFIX) for call in calls):
                message.producer = "loop"
        return [message]
    error, text = (str(field(raw, name) or "") for name in ("errorCode", "errorMessage"))
    if error == _LIMIT_ERROR:
        return [Note(text=text, data=error, time=time)]
    if error:
        return [Failure(error=error, message=text, time=time)]
    if holds_calls(unused_fields(raw, ["actions"])):  # that may keep calls in the agent's state
        raise ShapeError("a call is outside `content.parts`")
    return [Note(text=f"Event of {event.author}", data=raw, time=time)]


def _read_adk(conversation: Conversation[_AdkEvent]) -> list[RunBuilder]:
    """Return the main run, and one for each branch that runs in parallel or inside a call.

    Any other branch comes from a hand-off, after which the same conversation continues.
    """
    parallel = _parallel_branches([item.parsed for item in conversation.items if item.parsed])
    runs = [start_run(conversation)]
    owners = {"": runs[0]}
    readers: dict[RunBuilder, PartReader] = defaultdict(PartReader)
    for item in conversation.items:
        event = item.parsed or _AdkEvent(author="")
        if event.branch not in owners:
            outer = next(branch for branch in _outer_branches(event.branch) if branch in owners)
            parent = owners[event.branch] = owners[outer]
            if event.branch in parallel or parent.unanswered:
                runs.append(child := RunBuilder(event.author))
                child.caller = parent, parent.turns - 1 if parent.unanswered else None
                owners[event.branch] = child
        run = owners[event.branch]
        run.at(item.line, event.timestamp)
        for each in _convert_event(event, readers[run]) if item.parsed else item.events:
            _add_event(run, each)
    return runs


def _add_event(run: RunBuilder, event: Event) -> None:
    match run.add(event):
        case Note(text=text, data=data) if data == _LIMIT_ERROR:
            run.close("capped", "max_steps", text)
        case Failure(error=error, message=text):
            run.close("failed", error, text)
        case Message():
            run.end = None
            run.close_if_answered()


def _parallel_branches(events: list[_AdkEvent]) -> set[str]:
    """Return the branches that share an invocation with one that is not above or below them."""
    by_invocation: dict[str, set[str]] = defaultdict(set)
    for event in events:
        by_invocation[text_at(event.raw, "invocation_id", "invocationId")].add(event.branch)
    return {
        one
        for branches in by_invocation.values()
        for one in branches
        for other in branches - {one, *_outer_branches(one)}
        if one not in _outer_branches(other)
    }


def _outer_branches(branch: str) -> Iterator[str]:
    """Yield a branch's ancestors, from its parent to the root."""
    while branch:
        yield (branch := branch.rpartition(".")[0])


def _is_adk_event(value: Json) -> bool:
    is_marked = field(value, "invocationId") is not None and has(value, "actions")
    return type(value.get("author")) is str and (is_marked or _is_content(value.get("content")))


_ADK_EVENTS = ItemFormat(_is_adk_event, _AdkEvent, _convert_event)
ADK = list_format("adk", "Google ADK sessions", _ADK_EVENTS, _read_adk)
"""A Google ADK session with its hand-offs, and then each branch. It lacks tools."""
