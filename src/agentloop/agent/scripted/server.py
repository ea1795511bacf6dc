"""An in-process fake of the Messages API, which validates requests as strictly as the real one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from agentloop.agent.tools import check_names
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Api, Response
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import (
    answered_id,
    as_blocks,
    call_block,
    is_call,
    is_result,
    text_block,
)
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.turns import forces_call

Model = Callable[[Json], Message | Failure]

_BYTES_PER_TOKEN = 4


def strict_server(model: Model, api: Api = ANTHROPIC) -> Callable[[Json], Response | None]:
    """Return a handler that rejects invalid requests, and has `model` answer in `api`'s format."""

    def serve(request: Json) -> Response | None:
        if violation := next(_violations(request), None):
            reply: Message | Failure = api.error(400, "invalid_request_error", violation)
        elif isinstance(reply := model(request), Message):
            usage = {
                "input_tokens": _count_tokens(request),
                "output_tokens": _count_tokens(reply.content),
            }
            about = {"id": _new_id("msg"), "model": request["model"], "stop_sequence": None}
            reply = replace(reply, usage=reply.usage or usage, reply=about | (reply.reply or {}))
        return api.write_reply(reply, request)

    return serve


def say(
    text: str = "", calls: Sequence[tuple[str, Any]] = (), stop_reason: str | None = None
) -> Message:
    """Build a reply with this text and `(name, arguments)` calls. String arguments are sent raw."""
    content, raw_arguments = [text_block(text)] if text else [], {}
    for name, arguments in calls:
        call_id = _new_id("toolu")
        if isinstance(arguments, str):
            raw_arguments[call_id], arguments = arguments, {}
        content.append(call_block(call_id, name, arguments))
    if stop_reason == "pause_turn":  # only a server tool pauses a turn
        search = {"id": _new_id("srvtoolu"), "name": "web_search", "input": {}}
        content.append({"type": "server_tool_use", **search})
    elif stop_reason == "compaction":
        content.append({"type": "compaction", "content": "A summary of the turns so far."})
    return Message(
        role="assistant",
        producer="model",
        content=content,
        raw_arguments=raw_arguments,
        stop_reason=stop_reason or ("tool_use" if calls else "end_turn"),
    )


def _new_id(kind: str) -> str:
    return f"{kind}_{uuid4().hex[:16]}"


def _count_tokens(value: object) -> int:
    return len(dumps(value)) // _BYTES_PER_TOKEN


def _violations(request: Json) -> Iterator[str]:
    """Yield an error message, worded much like the API's, for each protocol violation."""
    for field in ("model", "max_tokens", "messages"):
        if not request.get(field):
            yield f"{field}: Field required"
    for field in ("temperature", "top_p", "top_k"):
        if field in request:
            yield f"{field}: Extra inputs are not permitted"
    yield from _tool_violations(request)
    yield from _message_violations(request.get("messages") or [])


def _tool_violations(request: Json) -> Iterator[str]:
    tools = request.get("tools") or []
    names = [str(tool.get("name")) for tool in tools]
    try:
        check_names(names)
    except AgentloopError as error:
        yield f"tools: {error}"
    for number, tool in enumerate(tools):
        if {"anyOf", "oneOf", "allOf"} & set(tool.get("input_schema", ())):
            yield f"tools.{number}.input_schema: oneOf, allOf or anyOf at the top level"
    choice = request.get("tool_choice") or {}
    if forces_call(choice):
        if not names or choice.get("name", names[0]) not in names:
            yield "tool_choice: the forced tool is not among `tools`"
        if (request.get("thinking") or {}).get("type") == "enabled":
            yield "Thinking may not be enabled when tool_choice forces tool use."


def _message_violations(messages: list[Json]) -> Iterator[str]:
    used: set[str] = set()
    awaited: list[str] = []
    running: set[str] = set()
    for number, message in enumerate(messages):
        blocks = as_blocks(message.get("content"))
        calls = [str(block.get("id")) for block in blocks if is_call(block)]
        problems = [*_block_violations(blocks), *_result_violations(blocks, awaited, running)]
        if len(set(calls) - used) < len(calls):
            problems.append("`tool_use` ids must be unique")
        yield from (f"messages.{number}: {problem}" for problem in problems)
        used.update(calls)
        awaited = calls
    if awaited:
        yield f"`tool_use` ids were found without `tool_result` blocks: {', '.join(awaited)}"
    if messages and messages[-1].get("role") == "assistant" and not _is_paused(messages[-1]):
        yield "This model does not support assistant message prefill."


def _block_violations(blocks: list[Json]) -> Iterator[str]:
    if not blocks:
        yield "all messages must have non-empty content"
    for block in blocks:
        if block.get("type") == "text" and not str(block.get("text") or "").strip():
            yield "text content blocks must be non-empty"
        if block.get("is_error") and not block.get("content"):
            yield "tool_result: content cannot be empty if `is_error` is true"


def _result_violations(blocks: list[Json], awaited: list[str], running: set[str]) -> Iterator[str]:
    results = list(filter(is_result, blocks))
    if results != blocks[: len(results)]:
        yield "`tool_result` blocks must come before any other content"
    unanswered = list(awaited)
    for result in results:
        call_id = str(answered_id(result))
        if call_id in unanswered:
            unanswered.remove(call_id)
        elif call_id not in running:
            yield f"unexpected `tool_use_id` found in `tool_result` blocks: {call_id}"
        (running.add if result.get("status") == "running" else running.discard)(call_id)
    if unanswered:
        yield f"`tool_use` ids were found without `tool_result` blocks: {', '.join(unanswered)}"


def _is_paused(message: Json) -> bool:
    """Return whether the server paused this turn. Only such a turn may be the last message."""
    kinds = {block.get("type") for block in as_blocks(message.get("content"))}
    return bool(kinds & {"server_tool_use", "compaction"})
