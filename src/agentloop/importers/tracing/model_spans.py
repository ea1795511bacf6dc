"""Converts the span of a model request to an `Exchange`: its messages, settings and reply."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile
from string import digits
from typing import Any
from zlib import crc32

from agentloop.apis.content import reply, stop_reason
from agentloop.importers.tracing.conventions import (
    INPUTS,
    OUTPUTS,
    error_in,
    has_calls_outside_content,
    hit_attribute_limit,
)
from agentloop.importers.tracing.flattened_messages import (
    COMPLETIONS,
    PROMPTS,
    event_messages,
    indexed_messages,
)
from agentloop.importers.tracing.payloads import (
    ParsedRequest,
    reply_in,
    request_in,
    structured_reply,
)
from agentloop.importers.tracing.settings import settings_of, usage_of
from agentloop.importers.tracing.span import Span, parsed
from agentloop.importers.tracing.tool_spans import Execution
from agentloop.trace.blocks import holds_result, is_call, is_result, prose_in
from agentloop.trace.events import Failure, Message
from agentloop.trace.fields import list_at, non_empty_fields, text_at, value_at
from agentloop.trace.jsontext import Json, dumps

_REQUESTS = (
    *("gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages"),
    *("request_data", *INPUTS, "ai.prompt"),
)
_REPLIES = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response", "response_data", *OUTPUTS)
_STOP_REASONS = ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason")
_STATUS = re.compile(r"(?i)(?:^|error code:? |status(?:.code)?[:=]? ?|http )([45]\d\d)\b")


@dataclass(slots=True, eq=False)
class Exchange:
    span: Span
    settings: Json = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    is_whole: bool = False
    """Whether `messages` are all that was sent. If not they are its last ones, or none."""
    is_verbatim: bool = False
    """Whether `messages` come from the request's body, not an instrumentation's rewrite of it."""
    reply: Message | None = None
    reply_id: str = ""
    failure: Failure | None = None
    caller: Execution | None = None
    """The tool execution inside which this request was made."""
    scope: tuple[str, ...] = ()
    """Equal for the exchanges and the executions of one agent."""
    executions: dict[str, Execution] = field(default_factory=dict)
    """The execution of each of the reply's calls, by call id."""

    @property
    def calls(self) -> list[Json]:
        return list(filter(is_call, self.reply.content)) if self.reply else []


def exchange_of(span: Span) -> Exchange:
    exchange = Exchange(span, reply_id=span.text("gen_ai.response.id"))
    request, exchange.is_whole = _request(span)
    exchange.messages, exchange.settings = request.messages, settings_of(span) | request.settings
    exchange.is_verbatim = "model" in request.settings and "tools" in request.settings
    _set_reply(exchange, _output_messages(span))
    if not exchange.calls and has_calls_outside_content(span):
        exchange.reply = None  # its text alone would look like a final answer
    _split_off_reply(exchange)
    for message in (*exchange.messages, exchange.reply):
        if message and message.role == "assistant":
            _assign_call_ids(message)
    if (error := error_in(span)) and not (exchange.reply and exchange.reply.content):
        status = _STATUS.search(error[1])
        kind = error[0] or (f"http_{status[1]}" if status else "error")
        exchange.failure = Failure(status=status and int(status[1]), error=kind, message=error[1])
        exchange.reply = None
    return exchange


def _assign_call_ids(message: Message) -> None:
    """Give each call a unique id. A missing one is a hash of the call, stable across histories."""
    taken: Counter[str] = Counter()
    for call in filter(is_call, message.content):
        hashed_id = f"{call.get('name')}#{crc32(dumps(call.get('input'), sort_keys=True)):08x}"
        # An id that only numbers a call within its message differs from one history to the next.
        is_numbered = text_at(call, "id").rstrip(digits) == f"{call.get('name')}_"
        name = hashed_id if is_numbered else text_at(call, "id") or hashed_id
        call["id"] = f"{name}.{taken[name]}" if taken[name] else name
        taken[name] += 1
    message.raw_arguments = reply(message.content).raw_arguments or message.raw_arguments


def _request(span: Span) -> tuple[ParsedRequest, bool]:
    """Return a span's most structured copy of its request, and whether the history is complete."""
    found = [(request_in(payload), True) for payload in span.values(*_REQUESTS)]
    flattened = indexed_messages(span, PROMPTS)
    if flattened and min(flattened) > 0:  # the SDK dropped the first, and a part of the next
        found.append((request_in(list(flattened.values())[1:]), False))
    elif flattened:
        found.append((request_in(list(flattened.values())), not hit_attribute_limit(span)))
    found.append((request_in(event_messages(span)[0]), True))
    found = [(_extract_system_prompt(request), is_whole) for request, is_whole in found]
    best, is_whole = max(found, key=lambda each: (_structure_score(each[0].messages), each[1]))
    settings = {key: value for request, _ in found[::-1] for key, value in request.settings.items()}
    return ParsedRequest(best.messages, settings), is_whole and bool(best.messages)


def _extract_system_prompt(request: ParsedRequest) -> ParsedRequest:
    """Move the leading system messages into the `system` setting."""
    opening = list(takewhile(lambda message: message.role == "system", request.messages[:-1]))
    system = "\n".join(prose_in(message.content) for message in opening)
    return ParsedRequest(
        request.messages[len(opening) :], request.settings | non_empty_fields(system=system)
    )


def _structure_score(messages: list[Message]) -> tuple[int, int]:
    calls = sum(is_call(block) for message in messages for block in message.content)
    results = sum(holds_result(message.content) for message in messages)
    return calls + bool(results), len({message.role for message in messages if message.content})


def _output_messages(span: Span) -> list[Message]:
    payloads: list[Any] = span.values(*_REPLIES)
    flattened = list(indexed_messages(span, COMPLETIONS).values())
    if hit_attribute_limit(span) and not all(map(_has_whole_calls, flattened)):
        flattened = []
    text = span.text("ai.response.text", "ai.response.object", "ai.result.text")
    calls = span.values("ai.response.toolCalls", "ai.result.toolCalls")
    ai_sdk = {"content": text, "toolCalls": calls[0]} if calls else non_empty_fields(content=text)
    found = [reply_in(each) for each in (*payloads, flattened, event_messages(span)[1], ai_sdk)]
    # Plain text in place of a message is often a Python repr, so it is the last resort.
    found.sort(key=lambda messages: not any(message.stop_reason for message in messages))
    best = max(found, key=_structure_score)
    return best or next(filter(None, map(structured_reply, payloads)), [])


def _has_whole_calls(message: Json) -> bool:
    calls = list_at(message, "tool_calls")
    return all(value_at(call, "function.arguments", "arguments") is not None for call in calls)


def _set_reply(exchange: Exchange, messages: list[Message]) -> None:
    """Set the reply from a span's output, which may be several messages or a whole conversation."""
    while messages and messages[-1].role != "assistant":
        for result in filter(is_result, messages.pop().content):
            call_id = text_at(result, "tool_use_id")
            exchange.executions[call_id] = Execution(exchange.span, "", call_id, None, result)
    replies: list[Message] = []
    while messages and messages[-1].role == "assistant":
        replies.insert(0, messages.pop())
    if not replies:
        return
    if any(message.role == "assistant" for message in messages):
        is_all = messages[0].role != "assistant"
        exchange.messages = messages if is_all else exchange.messages + messages
        exchange.is_whole = True
    span, answer = exchange.span, replies[-1]
    if (span.number("gen_ai.request.choice.count") or 1) > 1:
        answer = replies[0]
    else:
        answer.content = [block for message in replies for block in message.content]
        raw = {key: text for each in replies for key, text in (each.raw_arguments or {}).items()}
        answer.raw_arguments = raw or None
    words = (value_at([parsed(word)], "0.0", "0") for word in span.values(*_STOP_REASONS))
    word = answer.stop_reason or next((word for word in words if isinstance(word, str)), "")
    answer.stop_reason = stop_reason("stop" if word == "end_turn" else word, answer.content)
    answer.usage = answer.usage or usage_of(span)
    metadata = non_empty_fields(
        id=span.text("gen_ai.response.id"), model=span.text("gen_ai.response.model")
    )
    answer.reply = metadata | (answer.reply or {}) or None
    exchange.reply, exchange.reply_id = answer, text_at(answer.reply, "id")


def _split_off_reply(exchange: Exchange) -> None:
    """Split off a reply logged at the end of the request. No request ends in unanswered calls."""
    messages, start = exchange.messages, len(exchange.messages)
    while start and messages[start - 1].role == "assistant":
        start -= 1
    last = [block for message in messages[start:] for block in message.content]
    reply_ids = {call.get("id") for call in exchange.calls}
    trailing_ids = {call.get("id") for call in filter(is_call, last)}
    if exchange.is_whole and trailing_ids and (trailing_ids == reply_ids or not exchange.reply):
        exchange.messages = messages[:start]
        exchange.reply = exchange.reply or reply(last)
