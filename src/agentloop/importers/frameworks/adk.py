"""Imports the sessions and events of Google's Agent Development Kit, in snake or camel case."""

from collections import defaultdict
from collections.abc import Iterator

from agentloop.apis.gemini.contents import parts_of
from agentloop.apis.gemini.parts import PartReader, field
from agentloop.importers.files.turn_heuristics import holds_calls
from agentloop.importers.frameworks.gemini import add_reply_metadata, is_content, message_of
from agentloop.importers.reader.items import Spelling
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import list_format, start_run
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, ShapeError, Time
from agentloop.trace.blocks import calls_in
from agentloop.trace.events import Event, Failure, Note
from agentloop.trace.fields import as_time, has, text_at, unused_fields
from agentloop.trace.jsontext import Json

_LIMIT_ERROR = "LlmCallsLimitExceededError"
_ADK_CALL_PREFIX = "adk_request_"
"""The name prefix of the calls that ADK itself makes to ask for a confirmation or a credential."""


class _Event(Shape):
    author: str
    content: Json | None = None
    branch: str = ""
    partial: bool = False
    timestamp: Time = None


def _convert(event: _Event, reader: PartReader | None = None) -> list[Event]:
    time, raw = as_time(event.timestamp), event.raw
    if event.partial:  # the complete reply follows its streamed chunks
        return []
    if parts := parts_of(event.content):
        is_reply = event.author != "user" and not any(field(p, "functionResponse") for p in parts)
        message = message_of(event.content, reader or PartReader(), is_reply=is_reply)
        message.time = time
        if message.producer == "model":
            add_reply_metadata(message, raw, raw)
            message.agent, calls = event.author, calls_in(message)
            if calls and all(call.name.startswith(_ADK_CALL_PREFIX) for call in calls):
                message.producer = "loop"
        return [message]
    error, text = (str(field(raw, name) or "") for name in ("errorCode", "errorMessage"))
    if error == _LIMIT_ERROR:
        return [Note(text=text, data=error, time=time)]
    if error:
        return [Failure(error=error, message=text, time=time)]
    if holds_calls(
        unused_fields(raw, ["actions"])
    ):  # `actions` may keep calls in the agent's state
        raise ShapeError("a call stands outside `content.parts`")
    return [Note(text=f"Event of {event.author}", data=raw, time=time)]


def _read(conversation: Conversation[_Event]) -> list[RunBuilder]:
    """Return the main run, and one for each branch that runs in parallel or inside a call.

    Any other branch comes from a hand-off, after which the same conversation continues.
    """
    parallel = _parallel_branches([item.parsed for item in conversation.items if item.parsed])
    runs = [start_run(conversation)]
    owners = {"": runs[0]}
    readers: dict[RunBuilder, PartReader] = defaultdict(PartReader)
    for item in conversation.items:
        event = item.parsed or _Event(author="")
        if event.branch not in owners:
            parent = next(
                owners[outer] for outer in _outer_branches(event.branch) if outer in owners
            )
            if event.branch in parallel or parent.unanswered:
                runs.append(child := RunBuilder(event.author))
                child.caller = parent, parent.turns - 1 if parent.unanswered else None
                owners[event.branch] = child
            else:
                owners[event.branch] = parent
        run = owners[event.branch]
        run.at(item.line, event.timestamp)
        for each in _convert(event, readers[run]) if item.parsed else item.events:
            _add_event(run, each)
    return runs


def _add_event(run: RunBuilder, event: Event) -> None:
    match run.add(event):
        case Note(text=text, data=data) if data == _LIMIT_ERROR:
            run.close("capped", "max_steps", text)
        case Failure(error=error, message=text):
            run.close("failed", error, text)
        case Note():
            pass
        case _:
            run.end = None
            run.close_if_answered()


def _parallel_branches(events: list[_Event]) -> set[str]:
    """Return the branches that share an invocation with one that is not above or below them."""
    by_invocation: dict[str, set[str]] = defaultdict(set)
    for event in events:
        by_invocation[text_at(event.raw, "invocation_id", "invocationId")].add(event.branch)
    return {
        one
        for branches in by_invocation.values()
        for one in branches
        for other in branches - {one, *_outer_branches(one)}
        if one not in _outer_branches(other)
    }


def _outer_branches(branch: str) -> Iterator[str]:
    """Yield a branch's ancestors, from its parent to the root."""
    while branch:
        yield (branch := branch.rpartition(".")[0])


def _is_event(value: Json) -> bool:
    is_marked = field(value, "invocationId") is not None and has(value, "actions")
    return type(value.get("author")) is str and (is_marked or is_content(value.get("content")))


ADK = list_format("adk", "Google ADK sessions", Spelling(_is_event, _Event, _convert), _read)
"""A Google ADK session with its hand-offs, and then each branch. It lacks tools."""
