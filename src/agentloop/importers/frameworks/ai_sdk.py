"""Imports the AI SDK's model messages, its UI messages, and `result.steps`.

Version 4 has `args` and `result` where later ones have `input` and `output`.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

from agentloop.apis import converse
from agentloop.apis.content import on_server, reply, result, texts, tokens
from agentloop.apis.gemini import GEMINI
from agentloop.importers.messages import add_completion, blocks, part_blocks, settings, text_blocks
from agentloop.importers.reader.items import Item, ItemFormat
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format, start_run
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Id, Shape, ShapeError, parse
from agentloop.trace.blocks import (
    call_block,
    calls_in,
    holds_result,
    is_result,
    make_message,
    result_block,
    thinking,
)
from agentloop.trace.events import Message
from agentloop.trace.fields import (
    has,
    list_at,
    non_empty_fields,
    number_at,
    object_at,
    text_at,
    time_at,
    value_at,
)
from agentloop.trace.jsontext import Json, dumps, object_in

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
        messages = [
            message for step in _split_into_steps(parts) for message in _step_messages(step)
        ]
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


def _split_into_steps(parts: list[_Part]) -> Iterator[list[_Part]]:
    """Split parts into steps at each `step-start`. With under two of those, infer the splits."""
    markers = sum(part.type == "step-start" for part in parts)
    step: list[_Part] = []
    for part in parts:
        is_inferred = step and markers < 2 and _starts_new_step(step[-1], part, markers)
        if is_inferred or (step and part.type == "step-start"):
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


def _step_messages(parts: list[_Part], reason: str = "") -> list[Message]:
    """Convert a step's parts to a reply and its results. `reason` is the finish reason."""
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
    if part.is_invocation or part.type == "tool-call":
        return [part.call, *filter(None, [_invocation_result(part)])]
    if part.type in _RESULTS:
        return [] if part.raw.get("preliminary") else [_result_block(part, is_wrapped=is_wrapped)]
    return [] if part.type.startswith(_NOT_FOR_THE_MODEL) else part_blocks(part.raw)


def _invocation_result(call: _Part) -> Json | None:
    """Return the result that a UI tool part holds, if any. Version 3 has no `state`."""
    call_id = str(call.tool_call_id)
    if call.state in ("output-error", "output-denied") or call.error_text:
        text = call.error_text or text_at(call.raw, "approval.reason") or _DENIED
        return result(call_id, text, is_error=True)
    if call.state in ("result", "output-available") or call.output is not None:
        return result(call_id, call.output, is_error=call.raw.get("isError") is True)
    return None


def _result_block(part: _Part, *, is_wrapped: bool) -> Json:
    call_id, output = str(part.tool_call_id), value_at(part.raw, "output", "result", "content")
    if part.type != "tool-result":
        error = value_at(part.raw, "error.message", "error")
        return result(call_id, error or _DENIED, is_error=True)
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
    yield build_run(conversation, _last_versions(conversation.items))


def _last_versions(items: list[Item[_Message]]) -> Iterator[Item[_Message]]:
    """Yield the items, keeping only the last version of a UI message that grew as it streamed."""
    is_growing = False
    for item, later in pairwise(items):
        # Equal messages that never grew are separate turns, from a server that reuses one id.
        is_growing = (is_growing or item.value != later.value) and _is_earlier_version(
            item.parsed, later.parsed
        )
        if not is_growing:
            yield item
    yield from items[-1:]


def _is_earlier_version(old: _Message | None, new: _Message | None) -> bool:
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


ITEMS = ItemFormat(_is_message, _Message, _convert, settings=settings)
AI_SDK = list_format("ai-sdk", "AI SDK messages", ITEMS, _read)
"""The AI SDK's model or UI messages, of versions 4 to 7."""


class _Step(Shape, rename="camel"):
    content: list[Json] = []
    text: str = ""
    tool_calls: list[Json] = []
    tool_results: list[Json] = []
    """Version 4 has no `content`, but a list for each kind of part."""
    usage: Json = {}
    request: Json = {}
    response: Json = {}

    @property
    def finish_reason(self) -> str:
        return text_at(self.raw, "finishReason.unified", "finishReason")

    @property
    def is_first(self) -> bool | None:
        """Whether this is the first step, or None in version 5, which does not say."""
        word = text_at(self.raw, "stepNumber", "stepType")
        return word in ("0", "initial") if word else None


def _convert_step(step: _Step) -> list[Message]:
    parts = step.content or [
        *texts(step.text),
        *({"type": "tool-call", **call} for call in step.tool_calls),
        *({"type": "tool-result", **each} for each in step.tool_results),
    ]
    message, *results = _step_messages(_parse_parts(parts), step.finish_reason)
    message.content[:0] = thinking(text_at(step.raw, "reasoning"))
    message.usage = tokens(
        number_at(step.usage, "inputTokens", "promptTokens"),
        number_at(step.usage, "outputTokens", "completionTokens"),
        number_at(step.usage, "inputTokenDetails.cacheReadTokens", "cachedInputTokens"),
        number_at(step.usage, "inputTokenDetails.cacheWriteTokens"),
    )
    add_completion(message, {"id": step.response.get("id"), "model": step.response.get("modelId")})
    message.time = time_at(step.response, "timestamp")
    return [message, *results]


def _read_steps(conversation: Conversation[_Step]) -> Iterator[RunBuilder]:
    run, before = start_run(conversation), None
    for item in conversation.items:
        step = item.parsed
        if step and before and _starts_new_run(run, before, step):
            yield run
            run = start_run(conversation)
        run.at(item.line)
        request = _decode_request(step) if step else {}
        messages = request.pop("messages", [])
        run.configure(**request)
        if not run.turns and (prompt := _last_prompt(messages)):
            run.add_prompt(prompt)
        for event in item.events:
            run.add(event)
        if step and run.reply:
            run.reply.tool_choice, before = request.get("tool_choice"), step
            if step.finish_reason == "error":
                run.close("failed", "error")
            else:
                run.close_if_answered()
    yield run


def _starts_new_run(run: RunBuilder, before: _Step, step: _Step) -> bool:
    """Whether a step starts a new run. In a hand-written loop, every step is marked as first."""
    made_calls = before.finish_reason == "tool-calls" or (run.reply and calls_in(run.reply))
    return step.is_first is not False and (not made_calls or before.is_first is False)


def _decode_request(step: _Step) -> Json:
    """Return the settings and messages of a step's request, decoded from the provider's body."""
    body = object_at(step.request, "body") or object_in(text_at(step.request, "body")) or {}
    if "contents" in body:
        body = GEMINI.decode_request(GEMINI.path, body, {}) or {}
    named = converse.settings(body) if "toolConfig" in body else settings(body)
    model = text_at(step.raw, "model.modelId", "response.modelId")
    return named | non_empty_fields(model=model, messages=list_at(body, "messages", "input"))


def _last_prompt(messages: list[Json]) -> list[Json]:
    """Return the last message's content if it is a user's prompt. Earlier ones are other runs'."""
    if not messages or text_at(last := messages[-1], "role") != "user":
        return []
    content = (converse.blocks if converse.is_message(last) else blocks)(last.get("content"))
    return [] if holds_result(content) else content


def _step_identity(step: _Step) -> str:
    """Identify a step by its time and content, since some servers give every reply one id."""
    when = text_at(step.response, "timestamp")
    return f"{when} {hash(dumps(step.raw))}" if when else ""


def _is_step(value: Json) -> bool:
    """Whether a value is a step, even with only some fields, and not the enclosing result."""
    parts = value.get("content", value.get("toolCalls"))
    if type(parts) is not list or "steps" in value:
        return False
    if "finishReason" in value and ("usage" in value or any(has(p, "toolCallId") for p in parts)):
        return True
    has_main_fields = value.keys() >= {"text", "toolCalls", "toolResults"}
    return has_main_fields and all(has(call, "toolName") for call in list_at(value, "toolCalls"))


_STEPS = ItemFormat(_is_step, _Step, _convert_step, _step_identity)
AI_SDK_STEPS = list_format("ai-sdk-steps", "AI SDK steps", _STEPS, _read_steps)
"""The AI SDK's `result.steps`."""
