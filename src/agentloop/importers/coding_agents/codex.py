"""Imports Codex's rollouts, and the output of `codex exec --json`.

A rollout's entries wrap Responses API items. `exec` prints items of its own, as they progress.
"""

from collections.abc import Iterator
from typing import Any, Literal

from agentloop.apis.content import server_call, texts
from agentloop.apis.openai.common import usage
from agentloop.importers.messages import item_event, says_error
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, ShapeError, Time
from agentloop.trace.blocks import prose_in, stand_in, thinking
from agentloop.trace.events import Message, Outcome
from agentloop.trace.fields import has, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, object_in

_DUPLICATE_EVENTS = {"user_message", "agent_message", "agent_reasoning", "item_completed"}
_HARNESS_PREFIXES = (
    "<environment_context>",
    "<user_instructions>",
    "<turn_aborted>",
    "# AGENTS.md",
)
_OUTCOMES: dict[str, Outcome] = {"task_complete": "finished", "turn_aborted": "interrupted"}
_BARE_ITEMS = ("message", "function_call", "custom_tool_call", "local_shell_call")
"""Types of Responses items, which the first releases wrote with no envelope."""
_ENVELOPES = ("session_meta", "response_item", "turn_context", "event_msg")


class _Entry(Shape):
    known_kinds = (*_BARE_ITEMS, "compacted", "realtime_item")
    type: str = ""
    timestamp: Time = None


class _Envelope(_Entry):
    type: Literal["session_meta", "response_item", "turn_context", "event_msg"]
    payload: Json


def _read_rollout(entries: Iterator[_Entry]) -> Iterator[RunBuilder]:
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


CODEX = entry_format("codex", "Codex rollouts", _is_rollout, _Entry, _read_rollout)
"""A Codex rollout. It lacks tools and stop reasons."""


class _Item(Shape):
    type: str
    id: str = ""
    text: str = ""
    status: str = ""


class _Command(_Item):
    type: Literal["command_execution"]
    command: str
    aggregated_output: str = ""


class _Patch(_Item):
    type: Literal["file_change"]
    changes: list[Json]


class _ToolCall(_Item):
    type: Literal["mcp_tool_call", "collab_tool_call"]
    tool: str
    arguments: Any = None


class _ExecEntry(Shape):
    type: str
    thread_id: str = ""


class _Progress(_ExecEntry):
    type: Literal["item.started", "item.updated", "item.completed"]
    item: _Item


def _read_exec(entries: Iterator[_ExecEntry]) -> Iterator[RunBuilder]:
    run = RunBuilder()
    for entry in entries:
        if entry.type == "thread.started" and entry.thread_id != run.start.name:
            yield run
            run = RunBuilder(entry.thread_id)
        run.at(entry.line)
        if isinstance(entry, _Progress):
            _add_exec_item(run, entry.item, is_complete=entry.type == "item.completed")
        elif entry.type == "error":
            run.add_failure("error", text_at(entry.raw, "message"))
        elif entry.type == "turn.failed":
            run.close("failed", entry.type, text_at(entry.raw, "error.message"))
        elif entry.type == "turn.completed":
            run.close("finished", entry.type)
            run.is_reply_open = False
    yield run


def _add_exec_item(run: RunBuilder, item: _Item, *, is_complete: bool) -> None:
    if found := _call_and_result(item):
        name, arguments, output = found
        run.add_call_once(item.id, name, arguments)
        if is_complete:
            run.add_result(item.id, output, is_error=item.status in ("failed", "declined"))
    elif is_complete and item.type in ("agent_message", "reasoning"):
        run.add_reply_part((thinking if item.type == "reasoning" else texts)(item.text))
    elif is_complete and item.type == "web_search":
        run.add_reply_part([server_call(item.id, item.type, {"query": item.raw.get("query")})])
    elif is_complete:
        run.add_note(item.raw)


def _call_and_result(item: _Item) -> tuple[str, Any, Any] | None:
    """Return the tool's name, the arguments and the output, if the item is a call."""
    match item:
        case _Command():
            return "shell", {"command": item.command}, item.aggregated_output
        case _Patch():  # the patch is not printed, and two edits of one file must not look alike
            patch = stand_in("not_logged", item.id.encode())
            return "apply_patch", {"changes": item.changes, "patch": patch}, item.status
        case _ToolCall():
            arguments = item.arguments or non_empty_fields(prompt=item.raw.get("prompt"))
            output = value_at(item.raw, "error.message", "result.content", "agents_states")
            return item.tool, arguments, output
    return None


def _is_exec_output(value: Json) -> bool:
    is_item = value.get("type") == "item.completed" and has(value, "item.type")
    return is_item or (value.get("type") == "thread.started" and "thread_id" in value)


CODEX_EXEC = entry_format(
    "codex-exec", "Codex's JSON output", _is_exec_output, _ExecEntry, _read_exec, among_text=True
)
"""What `codex exec --json` prints. It lacks the prompt, tools, patches, times and usage."""
