"""Imports the OpenHands SDK's events, which its CLI, its server and its benchmarks all save."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from agentloop.importers.coding_agents import openhands
from agentloop.importers.messages import tool
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Id, Shape, Time
from agentloop.trace.blocks import as_blocks, call_block, prose_in, stand_in, text_block, thinking
from agentloop.trace.events import Message
from agentloop.trace.fields import (
    has,
    list_at,
    non_empty_fields,
    number_at,
    object_at,
    text_at,
    unused_fields,
    value_at,
)
from agentloop.trace.jsontext import Json, dumps, object_in, show

_CALL_METADATA_KEYS = ("summary", "security_risk")
"""The SDK takes these out of the arguments before a tool sees them."""
_KINDS_WITHOUT_EVENT_SUFFIX = ("Condensation", "CondensationRequest", "UserRejectObservation")
_REJECTED_REPLY = re.compile(
    r"(Parameter|Function|Missing required parameters for function) '|"
    r"Your previous response was blocked"
)
"""Matches the error, logged as a user message, that is all that remains of a rejected reply."""
_STREAMING_KINDS = ("StreamingDeltaEvent", "TokenEvent")


class _Event(Shape):
    kind: str
    id: Id = ""
    source: str = ""
    timestamp: Time = None
    llm_response_id: str = ""


class _MessageEvent(_Event):
    kind: Literal["MessageEvent"]
    llm_message: Json


class _Action(_Event):
    kind: Literal["ActionEvent"]
    tool_name: str
    tool_call_id: str
    tool_call: Json = {}
    action: Json = {}


class _Result(_Event):
    kind: Literal["ObservationEvent", "AgentErrorEvent", "UserRejectObservation"]
    tool_call_id: str
    observation: Json = {}


class _AcpCall(_Event):
    kind: Literal["ACPToolCallEvent"]
    tool_call_id: str
    status: str = ""
    is_error: bool = False


def _read(holder: Json, events: Iterator[_Event]) -> Iterator[RunBuilder]:
    run = RunBuilder(text_at(holder, "instance_id", "id"))
    run.configure(model=text_at(holder, "agent.llm.model", "metadata.llm.model"))
    seen: set[object] = set()
    for event in events:
        run.at(event.line, event.timestamp)
        # A log that was scrubbed may have the same placeholder for every id.
        if not event.id or (event.id, event.timestamp) not in seen:
            _add_event(run, event)
        seen.add((event.id, event.timestamp))
    _set_status(run, text_at(holder, "execution_status", "agent_status"))
    if error := text_at(holder, "error"):
        openhands.end_in_error(run, error)
    by_use = object_at(holder, "stats.usage_to_metrics", "stats.service_to_metrics")
    openhands.add_metrics([run], [*by_use.values()] or [holder.get("metrics")])
    yield run


def _add_event(run: RunBuilder, event: _Event) -> None:
    match event:
        case _MessageEvent():
            _add_message(run, event)
        case _Action():
            _add_call(run, event)
        case _Result():
            _add_result(run, event)
        case _AcpCall():
            _add_acp_call(run, event)
        case _Event(kind="SystemPromptEvent", raw=raw):
            tools = list(map(_tool, list_at(raw, "tools")))
            run.configure(system=text_at(raw, "system_prompt.text"), tools=tools)
        case _Event(kind="Condensation", raw=raw) if text_at(raw, "summary"):
            run.add_reminder(text_at(raw, "summary"))
        case _Event(kind="CondensationRequest") if run.awaits_model:  # else a person asked for it
            run.add_failure("context_window_exceeded")
        case _Event(kind="ConversationErrorEvent", raw=raw):
            openhands.end_in_error(run, f"{text_at(raw, 'code')}: {text_at(raw, 'detail')}")
        case _Event(kind=kind, raw=raw) if kind not in _STREAMING_KINDS:
            run.add_note(raw, f"Log entry: {kind}")
            path = "value" if raw.get("key") == "execution_status" else "value.execution_status"
            is_paused = kind in ("PauseEvent", "InterruptEvent")
            _set_status(run, "paused" if is_paused else text_at(raw, path))


def _set_status(run: RunBuilder, status: str) -> None:
    """End a stuck, failed or paused run. Ignore `finished`: any reply without calls sets it."""
    if status == "stuck" or (status == "error" and not run.end):
        openhands.end_in_error(run, status)
    elif status == "paused" and not run.end and run.awaits_model:
        run.close("interrupted", status)


def _add_message(run: RunBuilder, event: _MessageEvent) -> None:
    content = _text_blocks(event.llm_message.get("content"))
    if event.llm_message.get("role") == "assistant":
        reply = run.add_reply([*_thoughts(event.llm_message), *content])
        reply.reply = non_empty_fields(id=event.llm_response_id) or None
    elif run.awaits_model and _REJECTED_REPLY.match(prose_in(content)):
        run.add_reply([])
        run.add_reminder(content)
    elif event.source == "user":
        run.add_prompt(content)
    else:
        run.add_reminder(content)


def _add_call(run: RunBuilder, event: _Action) -> None:
    """Add a call to the latest reply or to a new one. Each call of a reply is its own event."""
    sent = value_at(event.tool_call, "arguments", "function.arguments")
    arguments = object_in(sent) if type(sent) is str else sent
    if type(arguments) is dict:
        taken = [key for key in _CALL_METADATA_KEYS if key not in event.action]
        arguments = {key: value for key, value in arguments.items() if key not in taken}
    elif sent is None and event.action:
        arguments = unused_fields(event.action, ["kind"]) or {}
    call = call_block(event.tool_call_id, event.tool_name, sent if arguments is None else arguments)
    content = [*_thoughts(event.raw), *_text_blocks(event.raw.get("thought")), call]
    if _continues_reply(run, event.llm_response_id) and not run.repeats_answered_call([call]):
        run.extend_reply(content)
    else:
        run.add_reply(content).reply = non_empty_fields(id=event.llm_response_id) or None


def _continues_reply(run: RunBuilder, reply_id: str) -> bool:
    # Some servers give every reply the same id, so also require that the reply is still open: only
    # a refused call gets its result between the calls of one reply.
    if not (run.reply and reply_id and reply_id == text_at(run.reply.reply, "id")):
        return False
    last = run.events[-1]
    was_refused = type(last) is Message and text_at(last.logged, "kind") == "AgentErrorEvent"
    return was_refused or bool(run.unanswered)


def _add_result(run: RunBuilder, event: _Result) -> None:
    observation = event.observation
    text = text_at(event.raw, "error", "rejection_reason") or _observation_text(observation)
    code = number_at(observation, "exit_code", "metadata.exit_code") or 0  # -1 is still running
    failed = not observation or observation.get("is_error") or observation.get("error") or code > 0
    result = run.add_result(event.tool_call_id, text, is_error=bool(failed))
    result.logged = None if observation else {"kind": event.kind}
    if observation.get("kind") == "FinishObservation":
        run.close("finished", "finish")


def _observation_text(observation: Json) -> str:
    """Return an observation's text. Before all tools had `content`, each had its own fields."""
    parts = _text_blocks(value_at(observation, "content", "output", "message"))
    text = "\n".join(text_at(part, "text") for part in parts) or text_at(observation, "error")
    if not (text or observation.keys() & {"content", "output"}):
        text = show(unused_fields(observation, ["kind"]) or {})
    return openhands.with_command_notices(text, observation)


def _add_acp_call(run: RunBuilder, event: _AcpCall) -> None:
    """Add or update a call of an agent that runs over ACP, which reports it as it progresses."""
    call_id, raw = event.tool_call_id, event.raw
    arguments = raw.get("raw_input") or {"title": text_at(raw, "title")}
    call = call_block(call_id, text_at(raw, "tool_kind", "title"), arguments)
    earlier = [one for one in run.calls if one["id"] == call_id]
    if earlier:
        earlier[0].update(call)
    elif run.unanswered:
        run.extend_reply([call])
    else:
        run.add_reply([call])
    if event.status not in ("pending", "in_progress") and call_id in run.unanswered:
        failed = event.is_error or event.status == "failed"
        run.add_result(call_id, value_at(raw, "raw_output", "content"), is_error=failed)


def _text_blocks(content: Any) -> list[Json]:
    texts = (
        stand_in("image", dumps(part)) if "image_urls" in part else text_at(part, "text")
        for part in as_blocks(content)
    )
    return [text_block(text) for text in texts if text]


def _thoughts(holder: Json) -> list[Json]:
    return thinking(text_at(holder, "reasoning_content", "thinking_blocks.0.thinking"))


def _tool(logged: Any) -> Json:
    """Convert a tool definition. After the first releases, only MCP tools have their schema."""
    if has(logged, "function"):
        return tool(logged)
    return non_empty_fields(
        name=text_at(logged, "mcp_tool.name", "name", "title"),
        description=text_at(logged, "description"),
        input_schema=object_at(logged, "mcp_tool.inputSchema"),
    )


def is_event(value: Any) -> bool:
    kind = text_at(value, "kind")
    is_kind = kind.endswith("Event") or kind in _KINDS_WITHOUT_EVENT_SUFFIX
    return is_kind and value.get("source") in ("agent", "user", "environment", "hook")


_EVENTS = openhands.events_format("openhands-sdk", "the OpenHands SDK", is_event, _Event, _read)
OPENHANDS_SDK = _EVENTS._replace(among_text=True)
"""The OpenHands SDK's events, as a list or a folder. It lacks stop reasons and schemas."""
