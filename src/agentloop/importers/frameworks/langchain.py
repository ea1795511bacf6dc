"""Imports what LangChain saves, in Python or JavaScript.

That is its messages, LangGraph's state and streams of them, and the steps of an `AgentExecutor`.
"""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from agentloop.apis.content import as_text, reply, result, server_call, texts, tokens
from agentloop.apis.openai.common import usage
from agentloop.errors import AgentloopError
from agentloop.importers.messages import add_completion, part_blocks, text_blocks
from agentloop.importers.reader.format import document_format
from agentloop.importers.reader.items import ItemFormat
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format
from agentloop.importers.reader.run_builder import RunBuilder, names_a_limit
from agentloop.importers.reader.shapes import Id, Shape, parse
from agentloop.trace.blocks import (
    as_blocks,
    call_block,
    calls_in,
    make_message,
    prose_in,
    result_block,
    results_in,
    thinking,
)
from agentloop.trace.events import Event, Failure, Message, Note
from agentloop.trace.fields import list_at, number_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line
from agentloop.trace.turns import is_reply, usual_stop_reason

_KINDS = ("human", "ai", "system", "developer", "tool", "function", "chat", "generic", "remove")
_CALL_PARTS = ("tool_use", "tool_call", "function_call", "invalid_tool_call", "tool_call_chunk")
_OTHER_CALL_PARTS = ("custom_tool_call", "input_json_delta", "functionCall")
_STOP_REASON_KEYS = ("stop_reason", "stopReason", "finish_reason", "finishReason", "done_reason")
# LangChain writes these as AI messages. Read as answers, they would make a runaway look finished.
_LIMIT = re.compile(
    r"Sorry, need more steps to process this request\.|Agent stopped due to .* limit"
    r"|Model call limits exceeded: |(Tool|'[^']*' tool) call limit reached: "
)
_GAVE_UP = re.compile(r"Model call failed after \d+ attempts? with (\w+): (.*)", re.DOTALL)
_STEPS = ("intermediate_steps", "intermediateSteps")
_UNPARSED = "_Exception"
"""The tool that the executor names when it cannot find an action in a reply."""


class _Message(Shape):
    content: str | list[Any] | Json = ""
    role: str = ""
    name: str = ""
    tool_calls: list[Json] = []
    invalid_tool_calls: list[Json] = []
    tool_call_id: Id = ""
    status: str = ""
    additional_kwargs: Json = {}
    response_metadata: Json = {}
    usage_metadata: Json = {}


def unwrap(value: Any) -> tuple[str, Json]:
    """Return a message's kind, which is empty if it is no message, and its own fields."""
    if path := list_at(value, "id", "lc_id"):  # `dumpd`, and JavaScript's `toJSON`
        name = str(path[-1]) if "Message" in str(path[-1]) else ""
        fields = object_at(value, "kwargs", "lc_kwargs")
    else:  # `messages_to_dict` puts the fields under `data`
        name, fields = text_at(value, "type"), object_at(value, "data")
        fields = fields if "content" in fields else value if type(value) is dict else {}
    kind = name.removesuffix("Chunk").removesuffix("Message").lower()
    return kind if kind in _KINDS else "", fields


def _is_message(value: Json) -> bool:
    kind, fields = unwrap(value)
    if not kind or fields is not value:
        return bool(kind)
    # Other formats have entries of the types `system` and `tool` too.
    is_own = kind in ("human", "ai") or "additional_kwargs" in value or "tool_call_id" in value
    return "content" in value and (is_own or (kind == "tool" and len(value) == 2))


def _convert(item: Shape) -> list[Message]:
    kind, fields = unwrap(item.raw)
    logged = parse(fields, _Message)
    match logged.role if kind in ("chat", "generic") else kind:
        case "ai" | "assistant":
            return [_convert_reply(logged)]
        case "tool" | "function":
            return [make_message("user", [_result_block(logged)])]
        case "system" | "developer":
            return [make_message("system", _blocks(logged.content))]
        case "remove":  # an instruction to the graph, never sent to a model
            return []
    return [make_message("user", _blocks(logged.content))]


def _convert_reply(logged: _Message) -> Message:
    parts = text_blocks(logged.content)
    metadata, more = logged.response_metadata, logged.additional_kwargs
    # A call appears both among the parts, in its provider's format, and in `tool_calls`.
    calls = (
        [*logged.tool_calls, *logged.invalid_tool_calls]
        or list_at(logged.raw, "tool_call_chunks", "additional_kwargs.tool_calls")
        or [part for part in parts if part.get("type") in _CALL_PARTS]
        or as_blocks(more.get("function_call") or None)
    )
    duplicate_types = (*_CALL_PARTS, *(_OTHER_CALL_PARTS if calls else ()))
    rest = [p for p in parts if (p.get("type") or next(iter(p), "")) not in duplicate_types]
    thought = thinking(text_at(more, "reasoning_content"))
    content = [*thought, *_blocks(rest), *texts(text_at(more, "refusal")), *map(_call_block, calls)]

    message = reply(content, text_at(metadata, *_STOP_REASON_KEYS, "incomplete_details.reason"))
    if not message.stop_reason and metadata.get("status") == "completed":
        message.stop_reason = usual_stop_reason(has_calls=bool(calls))
    message.agent = logged.name or None
    details = ("input_token_details.cache_read", "input_token_details.cache_creation")
    paths = ("input_tokens", "output_tokens", *details)
    counts = tokens(*(number_at(logged.usage_metadata, path) for path in paths))
    message.usage = counts or usage(object_at(metadata, "token_usage", "usage"))
    model = text_at(metadata, "model_name", "model", "model_id")
    add_completion(message, {"id": metadata.get("id"), "model": model})
    return message


def _call_block(call: Any) -> Json:
    arguments = value_at(call, "args", "function.arguments", "arguments", "partial_json", "input")
    name = text_at(call, "name", "function.name")
    return call_block(text_at(call, "call_id", "id"), name, arguments)


def _result_block(logged: _Message) -> Json:
    call_id, failed = str(logged.tool_call_id), logged.status == "error"
    parts = as_blocks(logged.content) if type(logged.content) is list else []
    if parts and all(part.get("type") in ("text", "image", "image_url") for part in parts):
        return result_block(call_id, _blocks(parts), is_error=failed)
    return result(call_id, logged.content, is_error=failed)


def _blocks(content: Any) -> list[Json]:
    return [block for part in text_blocks(content) for block in _blocks_of(part)]


def _blocks_of(part: Json) -> list[Json]:
    if part.get("type") == "server_tool_call":
        return [server_call(text_at(part, "id"), text_at(part, "name"), part.get("args"))]
    return part_blocks(part)


def _read(conversation: Conversation[Shape]) -> Iterator[RunBuilder]:
    chunks = (unwrap(item.value)[1] for item in conversation.items if _is_chunk(item.value))
    if any(one.get("id") and one["id"] == other.get("id") for one, other in pairwise(chunks)):
        raise AgentloopError(
            "it holds LangChain's replies in the pieces in which they were streamed. "
            'Save whole messages: stream with stream_mode="values" or "updates".'
        )
    run = build_run(conversation)
    run.events = list(map(_convert_middleware_reply, run.events))
    _convert_last_middleware_reply(run.events)
    match run.events[-1:]:
        case [Failure(error=error, message=text)]:
            run.close("failed", error, one_line(text, 200))
        case [Note(text=text)] if _LIMIT.match(text):
            _convert_refusals_to_notes(run.events if "call limit reached" in text else [])
            run.close("capped", "max_steps", text)
    # A snapshot of the state names the task that raised.
    for task in (t for each in conversation.latest.found.holders for t in list_at(each, "tasks")):
        if error := value_at(task, "error"):
            detail = one_line(text_at(error, "message") or str(error), 200)
            if names_a_limit(detail):
                run.close("capped", "max_steps", detail)
            else:
                run.close("failed", "error", detail)
    yield run


def _convert_middleware_reply(event: Event) -> Event:
    """Turn a reply that LangChain itself wrote into a note or a failure. Keep other events."""
    if not is_reply(event) or calls_in(event) or event.usage:
        return event
    text = prose_in(event.content)
    if failed := _GAVE_UP.match(text):
        return Failure(error=failed[1], message=failed[2], line=event.line)
    return Note(text=text, line=event.line) if _LIMIT.match(text) else event


def _convert_last_middleware_reply(events: list[Event]) -> None:
    """Turn the last reply into a note if it alone has no metadata, since middleware wrote it."""
    replies = [event for event in events if is_reply(event)]
    if len(replies) > 1 and (last := replies[-1]) is events[-1] and calls_in(replies[-2]):
        is_bare = not (last.usage or last.stop_reason or last.reply or last.agent or calls_in(last))
        if is_bare and all(reply.usage or reply.stop_reason for reply in replies[:-1]):
            events[-1] = Note(text=prose_in(last.content), line=last.line)


def _convert_refusals_to_notes(events: list[Event]) -> None:
    """Turn the last results into notes: a call limit wrote them, and no model read them."""
    for index in reversed(range(len(events) - 1)):
        if type(refusal := events[index]) is not Message or refusal.producer != "tool":
            break
        events[index] = Note(text=results_in(refusal.content)[0].text, line=refusal.line)


def _is_chunk(value: Any) -> bool:
    fields = unwrap(value)[1]
    return "tool_call_chunks" in fields or text_at(fields, "type").endswith("Chunk")


def _message_id(item: Shape) -> str:
    return "" if _is_chunk(item.raw) else text_at(unwrap(item.raw)[1], "id")


ITEMS = ItemFormat(_is_message, Shape, _convert, _message_id)
LANGCHAIN = list_format("langchain", "LangChain and LangGraph messages", ITEMS, _read)
"""LangChain's messages, however serialised. They lack tools and times.

Also LangGraph's state, history, checkpoints, and `values` or `updates` streams.
"""


class _Action(Shape):
    tool: str
    log: str = ""


def _action_in(step: Any) -> Json:
    """Return a step's action. A step is a pair in Python, and an object in JavaScript."""
    return object_at(step, "0.kwargs", "0", "action")


def _read_executor_result(result: Shape) -> Iterator[RunBuilder]:
    run = RunBuilder()
    run.at(result.line)
    if task := text_at(result.raw, "input"):
        run.add_prompt(task)
    for _, group in groupby(enumerate(list_at(result.raw, *_STEPS)), _turn_key):
        steps = [step for _, step in group]
        actions = [parse(_action_in(step), _Action) for step in steps]
        observed = [as_text(s[-1] if type(s) is list else s.get("observation")) for s in steps]
        if actions[0].tool == _UNPARSED:
            run.add_reply(actions[0].log)
            run.add_prompt(observed[0])
            continue
        calls = list(map(_action_call, actions))
        run.add_reply(calls)
        for call, text in zip(calls, observed, strict=True):
            run.add_result(call["id"], text)
    output = text_at(result.raw, "output")
    if output.startswith("Agent stopped due to "):
        run.close("capped", "max_steps", output)
    elif output:
        run.add_reply(output)
        run.close("finished")
    yield run


def _turn_key(numbered: tuple[int, Any]) -> object:
    """Return a key that groups steps by turn. Parallel calls each hold the reply that made them."""
    _, message = unwrap(value_at(_action_in(numbered[1]), "message_log.0", "messageLog.0"))
    calls = list_at(message, "tool_calls")
    return (message.get("id"), calls) if len(calls) > 1 else numbered[0]


def _action_call(action: _Action) -> Json:
    given = value_at(action.raw, "tool_input", "toolInput")
    call_id = text_at(action.raw, "tool_call_id", "toolCallId")
    return call_block(call_id, action.tool, given if type(given) is dict else {"input": given})


def _is_executor_result(value: Json) -> bool:
    """Whether a value has steps, and no messages with calls, which would be the fuller record."""
    has_calls = any(unwrap(each)[1].get("tool_calls") for each in list_at(value, "messages"))
    return any("tool" in _action_in(step) for step in list_at(value, *_STEPS)) and not has_calls


LANGCHAIN_STEPS = document_format(
    "langchain-steps",
    "LangChain's intermediate steps",
    _is_executor_result,
    Shape,
    _read_executor_result,
)
"""An `AgentExecutor`'s result, with `return_intermediate_steps=True`."""
