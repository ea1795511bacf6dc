"""Converts the span of a model request to a `SpanExchange`: its messages, settings and reply."""

import re
from collections import Counter
from itertools import takewhile
from string import digits
from zlib import crc32

from agentloop.apis.content import parse_arguments, reply, stop_reason, tokens
from agentloop.apis.openai.common import usage
from agentloop.importers.tracing import conventions, payloads
from agentloop.importers.tracing.conventions import INPUTS, OUTPUTS, hit_attribute_limit
from agentloop.importers.tracing.payloads import ParsedRequest, request_in
from agentloop.importers.tracing.span import Execution, Span, SpanExchange, calls_among, parsed
from agentloop.trace.blocks import holds_result, is_call, is_result, prose_in
from agentloop.trace.events import Failure, Message
from agentloop.trace.fields import list_at, non_empty_fields, number_at, text_at, value_at
from agentloop.trace.jsontext import Json, dumps

_REQUESTS = (
    *("gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages"),
    *("request_data", *INPUTS, "ai.prompt"),
)
_REPLIES = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response", "response_data", *OUTPUTS)
_PROMPTS = ("llm.input_messages", "gen_ai.prompt", "llm.prompts")
_COMPLETIONS = ("llm.output_messages", "gen_ai.completion", "llm.completions")
"""With `_PROMPTS`: the lists of messages that are flattened into numbered attributes."""
_MODELS = (
    "gen_ai.request.model",
    "llm.model_name",
    "langfuse.observation.model.name",
    "ai.model.id",
)
_STOP_REASONS = ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason")
_TOKEN_PREFIXES = ("gen_ai.usage", "llm.token_count", "ai.usage")
_TOKEN_NAMES = (
    ("input_tokens", "prompt_tokens", "prompt", "inputTokens", "promptTokens"),
    ("output_tokens", "completion_tokens", "completion", "outputTokens"),
    ("cache_read.input_tokens", "cache_read_input_tokens", "prompt_details.cache_read"),
    (
        *("cache_creation.input_tokens", "cache_write.input_tokens"),
        *("cache_creation_input_tokens", "prompt_details.cache_write"),
    ),
)
"""The names of the four counts that `tokens` takes, after any of the prefixes."""
_STATUS = re.compile(r"(?i)(?:^|error code:? |status(?:.code)?[:=]? ?|http )([45]\d\d)\b")


def exchange_of(span: Span) -> SpanExchange:
    exchange = SpanExchange(span, reply_id=span.text("gen_ai.response.id"))
    request, exchange.is_whole = _request(span)
    exchange.messages, exchange.settings = request.messages, _settings(span) | request.settings
    exchange.is_verbatim = "model" in request.settings and "tools" in request.settings
    _set_reply(exchange, _output_messages(span))
    if not exchange.calls and conventions.has_calls_outside_content(span):
        exchange.reply = None  # its text alone would look like a final answer
    _split_off_reply(exchange)
    for message in (*exchange.messages, exchange.reply):
        if message and message.role == "assistant":
            _assign_call_ids(message)
    if (error := conventions.error_in(span)) and not (exchange.reply and exchange.reply.content):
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
    parse_arguments(message)


def _request(span: Span) -> tuple[ParsedRequest, bool]:
    """Return a span's most structured copy of its request, and whether the history is complete."""
    found = [(request_in(payload), True) for payload in span.values(*_REQUESTS)]
    flattened = conventions.indexed_messages(span, *_PROMPTS)
    if flattened and min(flattened) > 0:  # the SDK dropped the first, and a part of the next
        found.append((request_in(list(flattened.values())[1:]), False))
    elif flattened:
        found.append((request_in(list(flattened.values())), not hit_attribute_limit(span)))
    found.append((request_in(conventions.event_messages(span)[0]), True))
    found = [(_extract_system_prompt(request), is_whole) for request, is_whole in found]
    best, is_whole = max(found, key=lambda each: (_structure_score(each[0].messages), each[1]))
    settings = {key: value for request, _ in found[::-1] for key, value in request.settings.items()}
    return ParsedRequest(best.messages, settings), is_whole and bool(best.messages)


def _extract_system_prompt(request: ParsedRequest) -> ParsedRequest:
    """Move the leading system messages into the `system` setting."""
    opening = list(takewhile(lambda message: message.role == "system", request.messages[:-1]))
    system = "\n".join(prose_in(message.content) for message in opening)
    settings = request.settings | non_empty_fields(system=system)
    return ParsedRequest(request.messages[len(opening) :], settings)


def _structure_score(messages: list[Message]) -> tuple[int, int]:
    has_results = any(holds_result(message.content) for message in messages)
    roles = {message.role for message in messages if message.content}
    return len(calls_among(messages)) + has_results, len(roles)


def _output_messages(span: Span) -> list[Message]:
    """Return the most structured copy of a span's output."""
    outputs = span.values(*_REPLIES)
    flattened = list(conventions.indexed_messages(span, *_COMPLETIONS).values())
    if hit_attribute_limit(span) and not all(map(_has_whole_calls, flattened)):
        flattened = []
    text = span.text("ai.response.text", "ai.response.object", "ai.result.text")
    calls = span.values("ai.response.toolCalls", "ai.result.toolCalls")
    ai_sdk = {"content": text, "toolCalls": calls[0]} if calls else non_empty_fields(content=text)
    copies = (*outputs, flattened, conventions.event_messages(span)[1], ai_sdk)
    found = list(map(payloads.reply_in, copies))
    # Plain text in place of a message is often a Python repr, so it is the last resort.
    found.sort(key=lambda messages: not any(message.stop_reason for message in messages))
    best = max(found, key=_structure_score)
    return best or next(filter(None, map(payloads.structured_reply, outputs)), [])


def _has_whole_calls(message: Json) -> bool:
    calls = list_at(message, "tool_calls")
    return all(value_at(call, "function.arguments", "arguments") is not None for call in calls)


def _set_reply(exchange: SpanExchange, messages: list[Message]) -> None:
    """Set the reply from a span's output, which may be several messages or a whole conversation."""
    while messages and messages[-1].role != "assistant":
        for result in filter(is_result, messages.pop().content):
            call_id = text_at(result, "tool_use_id")
            exchange.executions[call_id] = Execution(exchange.span, call_id=call_id, result=result)
    messages, replies = _split_at_last_reply(messages)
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
    answer.usage = answer.usage or _usage(span)
    metadata = non_empty_fields(id=exchange.reply_id, model=span.text("gen_ai.response.model"))
    answer.reply = metadata | (answer.reply or {}) or None
    exchange.reply, exchange.reply_id = answer, text_at(answer.reply, "id")


def _split_off_reply(exchange: SpanExchange) -> None:
    """Split off a reply logged at the end of the request. No request ends in unanswered calls."""
    messages, last = _split_at_last_reply(exchange.messages)
    ids = {call.get("id") for call in calls_among(last)}
    is_the_reply = not exchange.reply or ids == {call.get("id") for call in exchange.calls}
    if exchange.is_whole and ids and is_the_reply:
        exchange.messages = messages
        exchange.reply = exchange.reply or reply([block for each in last for block in each.content])


def _split_at_last_reply(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """Split off the assistant's messages at the end, if there are any."""
    last = list(takewhile(lambda message: message.role == "assistant", reversed(messages)))
    return messages[: len(messages) - len(last)], last[::-1]


def _settings(span: Span) -> Json:
    """Return the request's settings that have attributes of their own."""
    found: Json = {}
    for body in span.values("llm.invocation_parameters", "langfuse.observation.model.parameters"):
        found |= payloads.settings_in(body)
    for choice in span.values("ai.prompt.toolChoice", "gen_ai.request.tool_choice")[:1]:
        found |= payloads.settings_in({"tool_choice": parsed(choice)})
    tools = span.values("gen_ai.tool.definitions", "ai.prompt.tools")
    if not hit_attribute_limit(span):  # a part of the list would make the other tools seem unknown
        tools.append([value_at(t, "tool.json_schema") for t in span.listed("llm.tools").values()])
        tools.append(list(span.listed("llm.request.functions").values()))
    limit = span.number("gen_ai.request.max_tokens")
    return found | non_empty_fields(
        model=span.text(*_MODELS),
        system=next(map(payloads.system_in, span.values("gen_ai.system_instructions")), None),
        tools=next(filter(None, map(payloads.tools_in, tools)), None),
        max_tokens=limit and int(limit),
    )


def _usage(span: Span) -> Json | None:
    """Return the reply's token counts, from their attributes or else from Langfuse's details."""
    counts = [
        span.number(*(f"{prefix}.{name}" for name in names for prefix in _TOKEN_PREFIXES))
        for names in _TOKEN_NAMES
    ]
    details = parsed(span.attributes.get("langfuse.observation.usage_details"))
    if (found := tokens(*counts)) or not isinstance(details, dict):
        return found
    cached = number_at(
        details, "input_cached_tokens", "input_cache_read", "cache_read_input_tokens"
    )
    stored = number_at(details, "input_cache_creation", "cache_creation_input_tokens")
    fresh = number_at(details, "input")
    read = fresh and fresh + (cached or 0) + (stored or 0)
    return usage(details) or tokens(read, number_at(details, "output"), cached, stored)
