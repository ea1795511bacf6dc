"""Imports smolagents' `write_memory_to_messages()`, which writes calls and results as text."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

from agentloop.importers.frameworks.smolagents import FINISH_TOOL, MAX_STEPS, call_of, results_of
from agentloop.importers.messages import blocks, parse_python_literal
from agentloop.importers.reader.items import Spelling
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import list_format, start_run
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, ShapeError
from agentloop.trace.blocks import call_block, calls_in, is_call, make_message, prose_in
from agentloop.trace.events import Message
from agentloop.trace.fields import text_at, value_at
from agentloop.trace.jsontext import Json

_ERROR = re.compile(r"(?:Call id: .*\n)?Error:\n((?s:.*?))(?:\nNow let's retry: (?s:.*))?")
_OBSERVATION = re.compile(r"^(?:Call id: .*\n)?Observation:\n")
_NO_CALL_FOUND = re.compile(r"Error (in code parsing|while parsing|(in|while) generating)")
_FAILED_CALL = re.compile(r"Error executing tool '(.*?)' with arguments (\{.*?\}): \w+: ")
_CALLING = "Calling tools:"


class _ToolMessage(Shape):
    role: Literal["tool-call", "tool-response"]
    content: str | list[Json]


def _convert(logged: _ToolMessage) -> list[Message]:
    if logged.role == "tool-call":
        return [make_message("assistant", _calls_in(_text(logged.raw)))]
    return [Message(role="user", producer="tool", content=blocks(logged.content))]


def _calls_in(text: str) -> list[Json]:
    if type(listed := parse_python_literal(text.removeprefix(_CALLING))) is not list:
        advice = "save `agent.memory.get_succinct_steps()` instead"
        raise ShapeError("the calls of a `tool-call` message cannot be read", advice=advice)
    return [call_of(call) for call in listed]


def _read(conversation: Conversation[_ToolMessage]) -> Iterator[RunBuilder]:
    run, items = start_run(conversation), conversation.items
    run.start.finish_tool = FINISH_TOOL
    observed = None
    for item, following in pairwise([*items, None]):
        assert item
        run.at(item.line)
        text, after = _text(item.value), _text(following and following.value)
        if item.parsed and item.parsed.role == "tool-response":
            # What the code printed comes first, and then its error.
            if (
                not _ERROR.fullmatch(text)
                and after.startswith("Call id: ")
                and _ERROR.fullmatch(after)
            ):
                observed = _OBSERVATION.sub("", text)
            else:
                _add_response(run, text, observed)
                observed = None
        elif text.startswith(_CALLING) and (item.parsed or after.startswith("Call id: ")):
            # Older releases list calls as the assistant. A model that mimics that gets no id.
            run.add_part(
                item.messages[0] if item.parsed else make_message("assistant", _calls_in(text))
            )
        elif text.startswith(_CALLING) and not (item.messages or item.error):
            run.warn("calls stand in a message with no `role`: save them again", unread=True)
        else:
            for event in item.events:
                run.add(event)
    yield run


def _add_response(run: RunBuilder, text: str, printed: str | None) -> None:
    error = found[1] if (found := _ERROR.fullmatch(text)) else ""
    if error == MAX_STEPS:
        run.close("capped", "max_steps")
        return
    reply = run.reply if run.reply and (run.unanswered or run.is_reply_open) else run.add_reply([])
    if error and not run.unanswered and not _NO_CALL_FOUND.match(error):
        # A call that raised is left out, so rebuild it from its error message.
        named = _FAILED_CALL.match(error)
        run.extend_reply(
            [call_block("", named[1] if named else "", named and parse_python_literal(named[2]))]
        )
    calls = list(filter(is_call, reply.content))
    for message in results_of(calls, printed if error else _OBSERVATION.sub("", text), error):
        run.add(message)
    if not error and any(_is_final_answer(call.name, call.arguments) for call in calls_in(reply)):
        run.close("finished", "finish_tool")


def _is_final_answer(name: str, arguments: Any) -> bool:
    code = text_at(arguments, "code")
    return name == FINISH_TOOL or bool(re.search(rf"^{FINISH_TOOL}\(", code, re.MULTILINE))


def _text(message: Any) -> str:
    return prose_in(blocks(value_at(message, "content")))


def _is_tool_message(value: Json) -> bool:
    return value.get("role") in ("tool-call", "tool-response")


_SPELLING = Spelling(_is_tool_message, _ToolMessage, _convert)
SMOLAGENTS_MESSAGES = list_format("smolagents-messages", "smolagents messages", _SPELLING, _read)
"""smolagents' `write_memory_to_messages()`. It lacks rejected calls."""
