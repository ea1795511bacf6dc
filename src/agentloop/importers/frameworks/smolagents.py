"""Imports smolagents' memory: as steps, or as messages whose calls and results are text."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

from agentloop.apis.content import as_text, reply, result, texts, tokens
from agentloop.importers.messages import add_completion, blocks, parse_python_literal
from agentloop.importers.reader.items import Item, ItemFormat, is_descending
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format, start_run
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, ShapeError
from agentloop.trace.blocks import call_block, from_harness, make_message, prose_in
from agentloop.trace.events import Message, Setup
from agentloop.trace.fields import (
    list_at,
    non_empty_fields,
    number_at,
    object_at,
    text_at,
    time_at,
    value_at,
)
from agentloop.trace.jsontext import Json

_FINISH_TOOL = "final_answer"
_MAX_STEPS = "Reached max steps."
_CODE_TOOL = "python_interpreter"
_ERROR = re.compile(r"(?:Call id: .*\n)?Error:\n((?s:.*?))(?:\nNow let's retry: (?s:.*))?")
_OBSERVATION = re.compile(r"^(?:Call id: .*\n)?Observation:\n")
_NO_CALL_FOUND = re.compile(r"Error (in code parsing|while parsing|(in|while) generating)")
_FAILED_CALL = re.compile(r"Error executing tool '(.*?)' with arguments (\{.*?\}): \w+: ")
_CALLING = "Calling tools:"


class _Step(Shape):
    task: str | None = None
    plan: str | None = None
    tool_calls: list[Json] = []
    observations: Any = None
    error: Json | str = ""
    is_final_answer: bool = False

    @property
    def number(self) -> float | None:
        return number_at(self.raw, "step_number", "step")

    @property
    def began(self) -> float | None:
        return time_at(self.raw, "timing.start_time", "start_time")

    @property
    def ended(self) -> float | None:
        return time_at(self.raw, "timing.end_time", "end_time")

    @property
    def error_text(self) -> str:
        return text_at(self.raw, "error.message", "error")

    @property
    def is_at_limit(self) -> bool:
        return text_at(self.error, "type") == "AgentMaxStepsError" or self.error_text == _MAX_STEPS


def _call_block(call: Any) -> Json:
    """Convert a call. A code agent's one call is its code, which is not meant to be JSON."""
    name = text_at(call, "function.name", "name")
    arguments = value_at(call, "function.arguments", "arguments")
    if type(arguments) is str and name in (_CODE_TOOL, _FINISH_TOOL):
        arguments = {"code" if name == _CODE_TOOL else "answer": arguments}
    return call_block(text_at(call, "id"), name, arguments)


def _result_messages(calls: list[Json], observed: str | None, error: str) -> list[Message]:
    """Convert a step's output to results. Each call gets a line if the counts match, else all."""
    text = "\n".join(filter(None, [observed, error]))
    if not calls:
        return [from_harness(texts(text))] if text else []
    if observed is None and not error:
        return []
    lines = text.split("\n")
    shares = lines if len(lines) == len(calls) and not error else [text] * len(calls)
    pairs = zip(calls, shares, strict=True)
    content = [result(call["id"], share, is_error=bool(error)) for call, share in pairs]
    return [make_message("user", content)]


def _convert_step(step: _Step) -> list[Message]:
    """Convert a step. Skip the answer forced at the limit, since the agent did not stop itself."""
    raw = step.raw
    if step.task is not None:
        return [make_message("user", texts(step.task))]
    # A step whose tool raised lists no calls, though the model's message does.
    calls = list(
        map(_call_block, step.tool_calls or list_at(raw, "model_output_message.tool_calls"))
    )
    prose = blocks(value_at(raw, "plan", "model_output", "model_output_message.content"))
    if step.is_at_limit or not (calls or prose or step.error or raw.get("model_output_message")):
        return []
    message = reply([*prose, *calls])
    add_completion(message, object_at(raw, "model_output_message.raw"))
    read, written = (number_at(raw, f"token_usage.{kind}_tokens") for kind in ("input", "output"))
    message.usage, message.time = message.usage or tokens(read, written, None, None), step.began
    if calls and message.stop_reason in ("end_turn", "stop_sequence"):
        message.stop_reason = "tool_use"  # the call was written out as text
    if step.plan is not None:
        return [message, from_harness(texts("Now proceed and carry out this plan."))]
    observed = None if step.observations is None else as_text(step.observations)
    results = _result_messages(calls, observed, step.error_text)
    for each in results:
        each.time = step.ended
    return [message, *results]


def _read_steps(conversation: Conversation[_Step]) -> Iterator[RunBuilder]:
    """Yield a run for each task. An agent that is given another task keeps its memory."""
    items: list[Item[_Step]] = []
    latest = 0.0
    for item in _in_order(conversation.items):
        step = item.parsed or _Step()
        if latest and (step.task is not None or (step.number or latest) < latest):
            yield _build_task_run(conversation, items)
            items, latest = [], 0
        items.append(item)
        latest = step.number or latest
    yield _build_task_run(conversation, items)


def _in_order(items: list[Item[_Step]]) -> list[Item[_Step]]:
    """Return each step once, oldest first. At the limit, a stream gives the last step twice."""
    if is_descending([item.parsed.number for item in items if item.parsed]):
        items = items[::-1]
    timed = {item.summary.own_id: item for item in items if item.summary.own_id}
    if len(timed) < sum(bool(item.summary.own_id) for item in items) - 1:  # the clock stood still
        return items
    steps = iter(sorted(timed.values(), key=lambda item: (item.parsed and item.parsed.began) or 0))
    placed = (next(steps, None) if item.summary.own_id else item for item in items)
    return [item for item in placed if item]


def _build_task_run(conversation: Conversation[_Step], items: list[Item[_Step]]) -> RunBuilder:
    run, steps = build_run(conversation, items), [item.parsed for item in items if item.parsed]
    run.start.finish_tool = _FINISH_TOOL
    firsts = (object_at(step.raw, "model_input_messages.0") for step in steps)
    if system := next((each for each in firsts if each.get("role") == "system"), None):
        run.events.insert(0, Setup(changed={"system": prose_in(blocks(system.get("content")))}))
    last = next((step for step in reversed(steps) if "tool_calls" in step.raw), _Step())
    run.at(last.line, last.ended)
    if last.is_at_limit:
        work = non_empty_fields(text=as_text(last.raw.get("action_output")))
        run.close("capped", "max_steps").work = work or None
    elif last.is_final_answer:
        run.close("finished", "finish_tool")
    return run


def _step_identity(step: _Step) -> str:
    return f"{step.number} {value_at(step.raw, 'timing', 'start_time')}" if step.began else ""


def _is_step(value: Json) -> bool:
    keys = value.keys()
    is_action = keys >= {"observations", "tool_calls", "model_output"}
    return is_action or keys >= {"task", "task_images"} or keys >= {"plan", "model_output_message"}


_STEPS = ItemFormat(_is_step, _Step, _convert_step, _step_identity)
SMOLAGENTS = list_format("smolagents", "smolagents steps", _STEPS, _read_steps)
"""smolagents' steps or a `RunResult`, with a run for each task."""


class _ToolMessage(Shape):
    role: Literal["tool-call", "tool-response"]
    content: str | list[Json]


def _convert_message(logged: _ToolMessage) -> list[Message]:
    if logged.role == "tool-call":
        return [make_message("assistant", _calls_in(_text_of(logged.raw)))]
    return [Message(role="user", producer="tool", content=blocks(logged.content))]


def _calls_in(text: str) -> list[Json]:
    if type(listed := parse_python_literal(text.removeprefix(_CALLING))) is not list:
        advice = "save `agent.memory.get_succinct_steps()` instead"
        raise ShapeError("the calls of a `tool-call` message cannot be read", advice=advice)
    return [_call_block(call) for call in listed]


def _read_messages(conversation: Conversation[_ToolMessage]) -> Iterator[RunBuilder]:
    run, items = start_run(conversation), conversation.items
    run.start.finish_tool = _FINISH_TOOL
    observed = None
    written = [_text_of(item.value) for item in items]
    for item, (text, after) in zip(items, pairwise([*written, ""]), strict=True):
        run.at(item.line)
        has_call_id = after.startswith("Call id: ")
        if item.parsed and item.parsed.role == "tool-response":
            # What the code printed comes first, and then its error.
            if has_call_id and _ERROR.fullmatch(after) and not _ERROR.fullmatch(text):
                observed = _OBSERVATION.sub("", text)
            else:
                _add_response(run, text, observed)
                observed = None
        elif text.startswith(_CALLING) and (item.parsed or has_call_id):
            # Older releases list calls as the assistant. A model that mimics that gets no id.
            run.add_reply_part(_calls_in(text))
        elif text.startswith(_CALLING) and not (item.messages or item.error):
            run.warn("a message with calls has no `role`: save the messages again", unread=True)
        else:
            for event in item.events:
                run.add(event)
    yield run


def _add_response(run: RunBuilder, text: str, printed: str | None) -> None:
    error = found[1] if (found := _ERROR.fullmatch(text)) else ""
    if error == _MAX_STEPS:
        run.close("capped", "max_steps")
        return
    if not (run.unanswered or run.is_reply_open):
        run.add_reply([])
    if error and not run.unanswered and not _NO_CALL_FOUND.match(error):
        # A call that raised is left out, so rebuild it from its error message.
        name, arguments = named.groups() if (named := _FAILED_CALL.match(error)) else ("", "")
        run.extend_reply([call_block("", name, parse_python_literal(arguments))])
    for message in _result_messages(
        run.calls, printed if error else _OBSERVATION.sub("", text), error
    ):
        run.add(message)
    if not error and any(map(_is_final_answer, run.calls)):
        run.close("finished", "finish_tool")


def _is_final_answer(call: Json) -> bool:
    in_code = re.search(rf"^{_FINISH_TOOL}\(", text_at(call, "input.code"), re.MULTILINE)
    return bool(in_code) or call.get("name") == _FINISH_TOOL


def _text_of(message: Any) -> str:
    return prose_in(blocks(value_at(message, "content")))


def _is_tool_message(value: Json) -> bool:
    return value.get("role") in ("tool-call", "tool-response")


_MESSAGES = ItemFormat(_is_tool_message, _ToolMessage, _convert_message)
SMOLAGENTS_MESSAGES = list_format(
    "smolagents-messages", "smolagents messages", _MESSAGES, _read_messages
)
"""smolagents' `write_memory_to_messages()`. It lacks rejected calls."""
