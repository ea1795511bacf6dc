"""Imports AutoGen's messages: a team's saved state, a `TaskResult`, or one agent's context."""

from typing import Any, Literal

from agentloop.apis.content import as_text, result, texts
from agentloop.apis.openai.common import usage
from agentloop.importers.messages import note
from agentloop.importers.reader.items import ItemFormat
from agentloop.importers.reader.lists import list_format
from agentloop.importers.reader.shapes import Shape
from agentloop.trace.blocks import call_block, make_message, thinking
from agentloop.trace.events import Event
from agentloop.trace.fields import list_at, object_at, text_at
from agentloop.trace.jsontext import Json

_CHAT_TYPES = (
    *("TextMessage", "MultiModalMessage", "StructuredMessage", "StopMessage", "HandoffMessage"),
    *("AssistantMessage", "UserMessage"),
)
_TOOL_TYPE_PREFIXES = ("ToolCall", "FunctionExecutionResult")


class _Call(Shape):
    id: str
    name: str
    arguments: Any


class _Result(Shape):
    call_id: str
    content: Any = None
    is_error: bool = False


class _Message(Shape):
    known_kinds = ("ToolCallSummaryMessage",)  # it repeats calls and results for the other agents
    type: str
    source: str = ""
    content: Any = None
    thought: str = ""
    models_usage: Json = {}


class _Calls(_Message):
    type: Literal["ToolCallRequestEvent", "AssistantMessage"]
    content: list[_Call] | str


class _Results(_Message):
    type: Literal["ToolCallExecutionEvent", "FunctionExecutionResultMessage"]
    content: list[_Result]


def _convert(logged: _Message) -> list[Event]:
    if isinstance(logged, _Results):
        results = [result(r.call_id, r.content, is_error=r.is_error) for r in logged.content]
        return [make_message("user", results)]
    if isinstance(logged, _Calls) and isinstance(logged.content, list):
        content = [call_block(call.id, call.name, call.arguments) for call in logged.content]
    elif logged.type.partition("[")[0] in _CHAT_TYPES:
        content = texts(as_text(logged.content))
    else:
        return [note(logged.raw)]
    is_person = logged.source.startswith("user") and not logged.models_usage
    if is_person or logged.type == "UserMessage":
        return [make_message("user", content)]
    reply = make_message("assistant", [*thinking(logged.thought), *content])
    reply.agent, reply.usage = logged.source or None, usage(logged.models_usage)
    return [reply]


def _is_message(value: Json) -> bool:
    kind = text_at(value, "type")
    is_chat = kind in _CHAT_TYPES and "source" in value
    return "content" in value and (is_chat or kind.startswith(_TOOL_TYPE_PREFIXES))


def _message_thread(saved: Any) -> Any:
    """Reduce a team's state to its message thread, which the agents' own states partly repeat.

    A turn that raised never reached the thread, so its calls come from the agent's context.
    """
    states = object_at(saved, "agent_states").values()
    thread = max((list_at(state, "message_thread") for state in states), key=len, default=[])
    known = {_call_id(message) for message in thread} | {""}
    contexts = (list_at(state, "agent_state.llm_context.messages") for state in states)
    unfinished = [each for context in contexts for each in context if _call_id(each) not in known]
    return {"messages": thread + unfinished} if thread else saved


def _call_id(message: Any) -> str:
    return text_at(message, "content.0.call_id", "content.0.id")


_ITEMS = ItemFormat(_is_message, _Message, _convert)
AUTOGEN = list_format("autogen", "AutoGen's state", _ITEMS, unwrap=_message_thread)
"""AutoGen's `save_state()` of a team or an agent, or a `TaskResult`. It lacks tools."""
