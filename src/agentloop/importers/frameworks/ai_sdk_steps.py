"""Imports the AI SDK's `result.steps`: replies with their results, and sometimes the requests."""

from collections.abc import Iterator

from agentloop.apis.content import texts, tokens
from agentloop.apis.converse import messages as converse
from agentloop.apis.gemini.api import GEMINI
from agentloop.importers.frameworks.ai_sdk import step_messages
from agentloop.importers.messages import blocks, settings
from agentloop.importers.reader.items import Spelling
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import list_format, start_run
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape
from agentloop.trace.blocks import calls_in, holds_result, thinking
from agentloop.trace.events import Message
from agentloop.trace.fields import (
    has,
    list_at,
    non_empty_fields,
    number_at,
    object_at,
    text_at,
    time_at,
)
from agentloop.trace.jsontext import Json, dumps, object_in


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


def _convert(step: _Step) -> list[Message]:
    parts = step.content or [
        *texts(step.text),
        *({"type": "tool-call", **call} for call in step.tool_calls),
        *({"type": "tool-result", **each} for each in step.tool_results),
    ]
    reply, *results = step_messages(parts, step.finish_reason)
    reply.content[:0] = thinking(text_at(step.raw, "reasoning"))
    reply.usage = tokens(
        number_at(step.usage, "inputTokens", "promptTokens"),
        number_at(step.usage, "outputTokens", "completionTokens"),
        number_at(step.usage, "inputTokenDetails.cacheReadTokens", "cachedInputTokens"),
        number_at(step.usage, "inputTokenDetails.cacheWriteTokens"),
    )
    metadata = non_empty_fields(
        id=text_at(step.response, "id"), model=text_at(step.response, "modelId")
    )
    reply.reply, reply.time = metadata or None, time_at(step.response, "timestamp")
    return [reply, *results]


def _read(conversation: Conversation[_Step]) -> Iterator[RunBuilder]:
    run, before = start_run(conversation), None
    for item in conversation.items:
        step = item.parsed
        if step and before and _starts_new_run(run, before, step):
            yield run
            run = start_run(conversation)
        run.at(item.line)
        request = _request(step) if step else {}
        messages = request.pop("messages", [])
        run.configure(**request)
        if not run.turns and (prompt := _prompt(messages)):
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


def _request(step: _Step) -> Json:
    """Return the settings and messages of a step's request, decoded from the provider's body."""
    body = object_at(step.request, "body") or object_in(text_at(step.request, "body")) or {}
    if "contents" in body:
        body = GEMINI.decode_request(GEMINI.path, body, {}) or {}
    named = converse.settings(body) if "toolConfig" in body else settings(body)
    model = text_at(step.raw, "model.modelId", "response.modelId")
    return named | non_empty_fields(model=model, messages=list_at(body, "messages", "input"))


def _prompt(messages: list[Json]) -> list[Json]:
    """Return the last message's content if it is a user's prompt. Earlier ones are other runs'."""
    if not messages or text_at(last := messages[-1], "role") != "user":
        return []
    content = (converse.blocks if converse.is_message(last) else blocks)(last.get("content"))
    return [] if holds_result(content) else content


def _identity(step: _Step) -> str:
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


_SPELLING = Spelling(_is_step, _Step, _convert, _identity)
AI_SDK_STEPS = list_format("ai-sdk-steps", "AI SDK steps", _SPELLING, _read)
"""The AI SDK's `result.steps`."""
