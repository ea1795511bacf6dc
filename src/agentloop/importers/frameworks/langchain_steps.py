"""Imports the result of LangChain's `AgentExecutor`, whose steps are actions with observations."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from agentloop.apis.content import as_text
from agentloop.importers.frameworks.langchain import unwrap
from agentloop.importers.reader.format import document_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, parse
from agentloop.trace.blocks import call_block
from agentloop.trace.fields import list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

_STEPS = ("intermediate_steps", "intermediateSteps")
_UNPARSED = "_Exception"
"""The tool that the executor names when it cannot find an action in a reply."""


class _Action(Shape):
    tool: str
    log: str = ""


def _action_in(step: Any) -> Json:
    """Return a step's action. A step is a pair in Python, and an object in JavaScript."""
    return object_at(step, "0.kwargs", "0", "action")


def _read(result: Shape) -> Iterator[RunBuilder]:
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
        calls = list(map(_call, actions))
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


def _call(action: _Action) -> Json:
    given = value_at(action.raw, "tool_input", "toolInput")
    call_id = text_at(action.raw, "tool_call_id", "toolCallId")
    return call_block(call_id, action.tool, given if type(given) is dict else {"input": given})


def _is_executor_result(value: Json) -> bool:
    """Whether a value has steps, and no messages with calls, which would be the fuller record."""
    has_calls = any(unwrap(each)[1].get("tool_calls") for each in list_at(value, "messages"))
    return any("tool" in _action_in(step) for step in list_at(value, *_STEPS)) and not has_calls


LANGCHAIN_STEPS = document_format(
    "langchain-steps", "LangChain's intermediate steps", _is_executor_result, Shape, _read
)
"""An `AgentExecutor`'s result, with `return_intermediate_steps=True`."""
