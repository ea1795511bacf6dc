"""Imports Codex rollouts: session logs whose entries wrap Responses API items."""

from collections.abc import Iterator
from typing import Literal

from agentloop.apis.openai.common import usage
from agentloop.importers.messages import says_error
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, ShapeError, Time
from agentloop.importers.responses_items import item_event
from agentloop.trace.blocks import prose_in
from agentloop.trace.events import Message, Outcome
from agentloop.trace.fields import object_at, text_at, value_at
from agentloop.trace.jsontext import Json, object_in

_DUPLICATE_EVENTS = {"user_message", "agent_message", "agent_reasoning", "item_completed"}
_HARNESS_PREFIXES = (
    "<environment_context>",
    "<user_instructions>",
    "<turn_aborted>",
    "# AGENTS.md",
)
_OUTCOMES: dict[str, Outcome] = {"task_complete": "finished", "turn_aborted": "interrupted"}
_ENVELOPES = ("session_meta", "response_item", "turn_context", "event_msg")


class _Entry(Shape):
    type: str = ""
    timestamp: Time = None


class _Envelope(_Entry):
    type: Literal["session_meta", "response_item", "turn_context", "event_msg"]
    payload: Json


class _BareItem(_Entry):
    """A Responses item with no envelope, as the first releases wrote it."""

    type: Literal["message", "function_call", "custom_tool_call", "local_shell_call"]


class _CompactionOrVoice(_Entry):
    """A compaction summary, or what was said aloud in voice mode."""

    type: Literal["compacted", "realtime_item"]


def _read(entries: Iterator[_Entry]) -> Iterator[RunBuilder]:
    run = _Session()
    for entry in entries:
        if entry.type == "session_meta" and run.turns:
            yield run
            run = _Session()
        run.at(entry.line, entry.timestamp)
        match entry:
            case _Envelope(type="session_meta", payload=payload):
                run.start.name, run.start.time = text_at(payload, "id") or None, run.time
                run.configure(system=text_at(payload, "base_instructions.text", "instructions"))
            case _Envelope(type="turn_context", payload=payload):
                run.configure(model=text_at(payload, "model"))
            case _Envelope(type="event_msg", payload=payload):
                run.add_status(payload)
            case _Envelope(payload=item):
                run.add_item(item)
            case _ if "payload" in entry.raw:
                run.add_note(entry.raw)
            case _:
                run.add_item(entry.raw)
    yield run


class _Session(RunBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._total: Json = {}
        self._early_usage: Json | None = None  # some releases log usage before its reply

    def add_item(self, item: Json) -> None:
        try:
            self.add_part(message := item_event(item))
        except ShapeError as error:
            self.warn(str(error), unread=True)
            return
        if not isinstance(message, Message):
            return
        if message.producer == "model" and self.reply:
            self.reply.usage, self._early_usage = self.reply.usage or self._early_usage, None
        elif message.producer == "tool":
            if says_error(value_at(object_in(text_at(item, "output")), "metadata")):
                message.content[0]["is_error"] = True
        elif (text := prose_in(message.content)).startswith(_HARNESS_PREFIXES):
            message.producer = "loop"
            if text.startswith("<turn_aborted>") and not self.end:
                self.close("interrupted", "turn_aborted")

    def add_status(self, payload: Json) -> None:
        kind = text_at(payload, "type")
        if kind == "token_count":
            self._record_usage(object_at(payload, "info"))
        elif kind in ("error", "stream_error"):
            self.add_failure(kind, text_at(payload, "message"))
            self.end = self.close("failed", kind) if kind == "error" else None
        elif kind in _OUTCOMES:
            if error := object_at(payload, "error"):  # newer releases log it only here
                self.add_status({**error, "type": "error"})
            self.is_reply_open = False
            # A turn that failed is also reported as complete.
            if not (self.end and self.end.outcome == "failed"):
                self.close(_OUTCOMES[kind], kind)
        elif kind not in _DUPLICATE_EVENTS:
            self.add_note(payload)

    def _record_usage(self, info: Json) -> None:
        """Record a reply's usage. Codex repeats it, and logs it before or after the reply."""
        if (total := object_at(info, "total_token_usage")) in ({}, self._total):
            return
        self._total, counts = total, usage(object_at(info, "last_token_usage"))
        if self.reply and self.reply.usage is None:
            self.reply.usage = counts
        else:
            self._early_usage = counts


def _is_rollout(value: Json) -> bool:
    is_envelope = value.get("type") in _ENVELOPES and "payload" in value
    return is_envelope or value.get("record_type") == "state"


CODEX = entry_format("codex", "Codex rollouts", _is_rollout, _Entry, _read)
"""A Codex rollout. It lacks tools and stop reasons."""
