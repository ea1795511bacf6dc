"""Imports the AI SDK's model messages and UI messages.

Version 4 has `args` and `result` where later ones have `input` and `output`.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

from agentloop.apis.content import attachment, on_server, reply, result, texts, unknown
from agentloop.importers.messages import settings, text_blocks
from agentloop.importers.reader.items import Item, Spelling
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Id, Shape, ShapeError, parse
from agentloop.trace.blocks import call_block, is_result, make_message, result_block, thinking
from agentloop.trace.events import Message
from agentloop.trace.fields import has, list_at, object_at, text_at, time_at, value_at
from agentloop.trace.jsontext import Json

_RESULTS = ("tool-result", "tool-error", "tool-output-denied")
_OUTPUTS = ("text", "json", "error-text", "error-json", "execution-denied", "content")
_NOT_FOR_THE_MODEL = ("source", "data-", "tool-approval-", "step-start")
_DENIED = "Tool execution denied."


class _Part(Shape, rename="camel"):
    type: str
    tool_call_id: Id = ""
    tool_name: str = ""
    state: str = ""
    error_text: str = ""
    provider_executed: bool = False
    step: int | None = None

    @property
    def is_invocation(self) -> bool:
        """Whether this is a UI message's tool part, which holds both a call and its result."""
        if self.type in _RESULTS or self.type.startswith(_NOT_FOR_THE_MODEL):
            return False
        is_tool = self.type.startswith("tool-") or self.type == "dynamic-tool" or self.tool_call_id
        is_plain_call = self.type == "tool-call" and self.output is None and not self.state
        return bool(is_tool) and not is_plain_call

    @property
    def call(self) -> Json:
        arguments = value_at(self.raw, "input", "args", "rawInput", "arguments")
        if not (name := self.tool_name or self.type.removeprefix("tool-")) or name == "call":
            raise ShapeError("a call has no `toolName`")
        return call_block(str(self.tool_call_id), name, arguments)

    @property
    def output(self) -> Any:
        return value_at(self.raw, "output", "result")


class _Message(Shape, rename="camel"):
    role: Literal["system", "user", "assistant", "tool"]
    id: Id = ""
    parts: list[Json | str] = []
    content: str | list[Any] | Json = ""
    tool_invocations: list[Json] = []


def _convert(logged: _Message) -> list[Message]:
    """Convert a message. One UI message may hold many replies, with their results."""
    parts = _parts_of(logged)
    if logged.role == "assistant":
        messages = [message for step in _steps(parts) for message in _step_messages(step)]
    else:
        content = [block for part in parts for block in _blocks(part, is_wrapped=True)]
        messages = [make_message(logged.role, content)] if content or logged.role != "tool" else []
    for first in messages[:1]:
        first.time = time_at(logged.raw, "createdAt", "metadata.createdAt")
    return messages


def _parts_of(logged: _Message) -> list[_Part]:
    """Return a message's parts, without superseded calls. Mastra keeps them inside `content`."""
    content = logged.content
    inner = content.get("parts") or content.get("content") if type(content) is dict else content
    parts = _parse_parts(logged.parts or inner)
    if not any(part.is_invocation for part in parts):  # the text is what the model said after these
        calls = logged.tool_invocations or list_at(logged.content, "toolInvocations")
        parts[:0] = _parse_parts([{"type": "tool-invocation", "toolInvocation": c} for c in calls])
    # A store may keep a call as it was before its result came, and then again with it.
    superseded = {id(one) for one, later in pairwise(parts) if _is_superseded(one, later)}
    return [part for part in parts if id(part) not in superseded]


def _parse_parts(content: Any) -> list[_Part]:
    return [parse(p | object_at(p, "toolInvocation"), _Part) for p in text_blocks(content)]


def _is_superseded(part: _Part, later: _Part) -> bool:
    is_same = part.is_invocation and later.is_invocation and part.tool_call_id == later.tool_call_id
    return is_same and bool(part.tool_call_id) and _invocation_result(part) is None


def _steps(parts: list[_Part]) -> Iterator[list[_Part]]:
    """Split parts into steps at each `step-start`. With under two of those, infer the splits."""
    markers = sum(part.type == "step-start" for part in parts)
    step: list[_Part] = []
    for part in parts:
        if step and (
            part.type == "step-start" or (markers < 2 and _starts_new_step(step[-1], part, markers))
        ):
            yield step
            step = []
        if not part.type.startswith(_NOT_FOR_THE_MODEL):
            step.append(part)
    if step or not parts:
        yield step


def _starts_new_step(before: _Part, part: _Part, markers: int) -> bool:
    if before.provider_executed:
        return False
    if not before.is_invocation:
        return not markers and before.type in _RESULTS and part.type not in _RESULTS
    is_repeat = part.is_invocation and before.call | {"id": ""} == part.call | {"id": ""}
    return is_repeat or (not markers and (part.step is None or part.step != before.step))


def step_messages(parts: Any, reason: str) -> list[Message]:
    """Convert a step's parts to a reply and its results. `reason` is the finish reason."""
    return _step_messages(_parse_parts(parts), reason)


def _step_messages(parts: list[_Part], reason: str = "") -> list[Message]:
    server_call_ids = {part.tool_call_id for part in parts if part.provider_executed}
    content: list[Json] = []
    results: list[Json] = []
    for part in parts:
        for block in _blocks(part, is_wrapped="input" not in part.raw):
            if part.tool_call_id in server_call_ids:
                content.append(on_server(block))
            else:
                (results if is_result(block) else content).append(block)
    return [reply(content, reason), *([make_message("user", results)] if results else [])]


def _blocks(part: _Part, *, is_wrapped: bool) -> list[Json]:
    """Convert a part. `is_wrapped` says that an output may be in a `{type, value}` wrapper."""
    kind, raw = part.type, part.raw
    if part.is_invocation or kind == "tool-call":
        return [part.call, *filter(None, [_invocation_result(part)])]
    if kind == "text":
        return texts(text_at(raw, "text"))
    if kind in ("reasoning", "redacted-reasoning"):
        return thinking(text_at(raw, "text", "reasoning"))
    if kind in _RESULTS:
        return [] if raw.get("preliminary") else [_result(part, is_wrapped=is_wrapped)]
    if kind.startswith(("image", "file", "media")):
        media_type = text_at(raw, "mediaType", "mimeType", "file.mediaType") or kind
        return [attachment(media_type, value_at(raw, "image", "data", "url", "file"))]
    return [] if kind.startswith(_NOT_FOR_THE_MODEL) else [unknown(raw, kind)]


def _invocation_result(call: _Part) -> Json | None:
    """Return the result that a UI tool part holds, if any. Version 3 has no `state`."""
    call_id = str(call.tool_call_id)
    if call.state in ("output-error", "output-denied") or call.error_text:
        text = call.error_text or text_at(call.raw, "approval.reason") or _DENIED
        return result(call_id, text, is_error=True)
    if call.state in ("result", "output-available") or call.output is not None:
        return result(call_id, call.output, is_error=call.raw.get("isError") is True)
    return None


def _result(part: _Part, *, is_wrapped: bool) -> Json:
    call_id, output = str(part.tool_call_id), value_at(part.raw, "output", "result", "content")
    if part.type != "tool-result":
        return result(
            call_id, value_at(part.raw, "error.message", "error") or _DENIED, is_error=True
        )
    kind = text_at(part.raw, "output.type")
    if not is_wrapped or kind not in _OUTPUTS:
        return result(call_id, output, is_error=part.raw.get("isError") is True)
    if kind == "content":
        inner = _parse_parts(output.get("value"))
        return result_block(call_id, [b for each in inner for b in _blocks(each, is_wrapped=True)])
    if kind == "execution-denied":
        return result(call_id, text_at(output, "reason") or _DENIED, is_error=True)
    return result(call_id, output.get("value"), is_error=kind.startswith("error"))


def _read(conversation: Conversation[_Message]) -> Iterator[RunBuilder]:
    yield build_run(conversation, _last_versions(conversation.items), settings=settings)


def _last_versions(items: list[Item[_Message]]) -> Iterator[Item[_Message]]:
    """Yield the items, keeping only the last version of a UI message that grew as it streamed."""
    is_growing = False
    for item, later in pairwise(items):
        # Equal messages that never grew are separate turns, from a server that reuses one id.
        is_growing = (is_growing or item.value != later.value) and _grows(item.parsed, later.parsed)
        if not is_growing:
            yield item
    yield from items[-1:]


def _grows(old: _Message | None, new: _Message | None) -> bool:
    if not (old and new and has(old.raw, "id", "parts")):
        return False
    if (old.id, old.role) != (new.id, new.role):
        return False
    pairs = zip(_parse_parts(old.parts), _parse_parts(new.parts), strict=False)
    return len(old.parts) <= len(new.parts) and all(
        part.tool_call_id == later.tool_call_id and (part.output is None or part.call == later.call)
        for part, later in pairs
    )


def _is_message(value: Json) -> bool:
    """Whether a message has the AI SDK's own fields. Plain text looks the same in any chat."""
    if value.get("role") not in ("system", "user", "assistant", "tool") or value.get("tool_calls"):
        return False
    own, parts = list_at(value, "parts"), list_at(value, "parts", "content.parts", "content")
    return (
        bool(list_at(value, "toolInvocations"))
        or (value.get("parts") == [] and "id" in value and "content" not in value)
        or any(text_at(part, "toolCallId", "toolInvocation.toolCallId") for part in parts)
        or any(text_at(part, "type") == "step-start" for part in parts)
        or any(has(part, "type", "text") or text_at(part, "type")[:5] == "tool-" for part in own)
    )


SPELLING = Spelling(_is_message, _Message, _convert)
AI_SDK = list_format("ai-sdk", "AI SDK messages", SPELLING, _read)
"""The AI SDK's model or UI messages, of versions 4 to 7."""
