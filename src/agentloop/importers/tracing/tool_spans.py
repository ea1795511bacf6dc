"""Converts the span of a tool call to an `Execution`: its name, arguments and result."""

import re
from typing import Any

from agentloop.importers.frameworks import langchain
from agentloop.importers.messages import parse_python_literal, result_message
from agentloop.importers.tracing.conventions import INPUTS, OUTPUTS, error_in, event_messages
from agentloop.importers.tracing.payloads import messages_in
from agentloop.importers.tracing.span import Execution, Span, parsed
from agentloop.trace.blocks import is_call, is_result, result_block
from agentloop.trace.fields import object_at, text_at
from agentloop.trace.jsontext import Json

_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_IDS = ("gen_ai.tool.call.id", "ai.toolCall.id", "tool.id", "tool_call.id")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gcp.vertex.agent.tool_call_args"),
    *("ai.toolCall.args", "ai.toolCall.input", "tool_arguments", "traceloop.entity.input", *INPUTS),
)
_RESULTS = (
    *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "ai.toolCall.result"),
    *("ai.toolCall.output", "tool_response", "traceloop.entity.output", *OUTPUTS),
)
_NAME_AFFIXES = re.compile(
    r"(?i)^(running tool:|execute_tool|tools/call|function:|tool:) |^tool\.|\.tool$"
)
_LONGEST_LITERAL = 100_000
"""LangChain logs arguments as Python prints them, which is costly to parse."""
_GEMINI_RESULT_KEYS = {"id", "name", "response"}
"""The fields of Gemini's part for a result."""
_EMPTY_VALUES = ("{}", "")


def name_of(span: Span) -> str:
    return span.text(*_NAMES) or _NAME_AFFIXES.sub("", span.text("logfire.msg") or span.name)


def execution_of(span: Span) -> Execution:
    inputs, outputs = event_messages(span)
    given = [*span.values(*_ARGUMENTS), *(message.get("content") for message in inputs)]
    returned = [*span.values(*_RESULTS), *(message.get("content") for message in outputs)]
    given += _block_values(span, "gen_ai.input.messages", "input")
    returned += _block_values(span, "gen_ai.output.messages", "content")
    # If the span captured other content, an empty value is real and not a placeholder.
    if returned and any(span.attributes.get(name) in _EMPTY_VALUES for name in _ARGUMENTS):
        given.append({})
    if given:
        returned += (each for each in map(span.attributes.get, _RESULTS) if each in _EMPTY_VALUES)
    result = _result(returned[0]) if returned else None
    if error := error_in(span):
        text = result["content"] if result else error[1] or error[0]
        result = result_block(text_at(result, "tool_use_id"), text, is_error=True)
    call_id = span.text(*_IDS) or text_at(result, "tool_use_id")
    arguments = _arguments(given[0]) if given else None
    return Execution(span, name=name_of(span), call_id=call_id, arguments=arguments, result=result)


def _block_values(span: Span, name: str, key: str) -> list[Any]:
    lists = (value for value in map(parsed, span.values(name)) if isinstance(value, list))
    blocks = [block for items in lists for each in messages_in(items) for block in each.content]
    return [block.get(key) for block in blocks if is_call(block) or is_result(block)]


def _arguments(given: Any) -> Any:
    """Extract the model's arguments, which decorators log inside a record of the function call."""
    value = parsed(given)
    if isinstance(value, dict) and "input_str" in value:
        value = object_at(value, "inputs") or parsed(value["input_str"])
    elif isinstance(value, dict) and isinstance(value.get("kwargs"), dict):
        value = object_at(value, "kwargs", "args.0") or value.get("args") or {}
    if isinstance(value, str) and value.startswith("{'") and len(value) < _LONGEST_LITERAL:
        value = parse_python_literal(value) or value
    return value


def _result(returned: Any) -> Json:
    value = parsed(returned)
    if isinstance(value, dict) and value.keys() == {"output", "kwargs"}:
        returned = value = value["output"]
    if isinstance(value, dict) and {"name", "response"} <= value.keys() <= _GEMINI_RESULT_KEYS:
        return messages_in([{"parts": [{"function_response": value}]}])[0].content[0]
    if langchain.ITEMS.is_item(value):
        blocks = [block for message in messages_in([value]) for block in message.content]
        if result := next(filter(is_result, blocks), None):
            return result
    return result_message("", value if isinstance(value, str) else returned).content[0]
