"""Imports opencode's exports and the output of `run --format json`, which hold the same parts."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import field

from agentloop.apis.content import stop_reason, texts
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, Time
from agentloop.trace.blocks import call_block, text_block, thinking
from agentloop.trace.events import Message
from agentloop.trace.fields import has, number_at, object_at, text_at, time_at, value_at
from agentloop.trace.jsontext import Json

_STREAM_TYPES = ("step_start", "step_finish", "tool_use", "text", "reasoning")


class _Part(Shape):
    type: str
    text: str = ""
    ignored: bool = False
    synthetic: bool = False


class _State(Shape):
    status: str
    input: Any = None


class _Tool(_Part):
    type: Literal["tool"]
    call_id: str = field(name="callID")
    tool: str
    state: _State


class _Export(Shape):
    """A session with its `messages`, or one message with its `parts`."""

    info: Json
    messages: "list[_Export] | None" = None
    parts: list[_Part] | None = None


class _StreamEntry(Shape):
    type: str
    session: str = field(name="sessionID")
    timestamp: Time = None


class _StreamPart(_StreamEntry):
    type: Literal["step_start", "step_finish", "tool_use", "text", "reasoning"]
    part: _Part


def _read_exports(exports: Iterator[_Export]) -> list["_Session"]:
    sessions: list[_Session] = []
    for export in exports:
        name = text_at(export.info, "id" if export.messages is not None else "sessionID")
        if export.messages is not None or not sessions or name != (sessions[-1].start.name or ""):
            sessions.append(_Session(name))
        if export.messages is not None:
            sessions[-1].start.time = time_at(export.info, "time.created")
            sessions[-1].start.depth = int(has(export.info, "parentID"))
        for message in [export] if export.messages is None else export.messages:
            sessions[-1].add_message(message)
    return _link_subagents(sessions)


def _read_stream(entries: Iterator[_StreamEntry]) -> list["_Session"]:
    sessions: dict[str, _Session] = {}
    for entry in entries:
        if (run := sessions.get(entry.session)) is None:
            run = sessions[entry.session] = _Session(entry.session)
        run.at(entry.line, entry.timestamp)
        if isinstance(entry, _StreamPart):
            run.add_logged_part(entry.part)
        elif entry.type == "error":
            run.end_in_error(object_at(entry.raw, "error"))
        else:
            run.add_note(entry.raw)
    return _link_subagents(list(sessions.values()))


def _link_subagents(sessions: list["_Session"]) -> list["_Session"]:
    """Link each sub-agent to the turn that started it, and put it after the main sessions."""
    callers = {name: (run, turn) for run in sessions for name, turn in run.subagent_turns.items()}
    for run in sessions:
        run.caller = callers.get(run.start.name or "")
    return sorted(sessions, key=lambda run: run.caller is not None)


class _Session(RunBuilder):
    """Builds a session's run. A step is one request: one per message, or many in older releases."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.subagent_turns: dict[str, int] = {}
        """The turn that started each sub-agent, by the sub-agent's session id."""
        self._info: Json = {}
        self._step: Message | None = None
        self._has_step_starts = False

    def add_message(self, message: _Export) -> None:
        info, parts = message.info, [part for part in message.parts or () if not part.ignored]
        self.at(message.line, time_at(info, "time.created"))
        self._info, self._step = info, None
        if message.parts is None or info.get("role") not in ("user", "assistant"):
            self.warn("a message lacks `info.role` or `parts`: export it again", unread=True)
        elif info["role"] == "user":
            said = (text_at(part.raw, "text", "prompt", "filename", "type") for part in parts)
            content = list(map(text_block, said))
            if all(part.synthetic or part.type == "compaction" for part in parts):
                self.add_reminder(content)
            else:
                self.add_prompt(content)
        else:
            for part in parts:
                self.add_logged_part(part)
            if self._step and has(info, "finish"):
                self._end_step({**info, "reason": info["finish"]})
            if error := object_at(info, "error"):
                self.time = time_at(info, "time.completed") or self.time
                self.end_in_error(error)

    def add_logged_part(self, part: _Part) -> None:
        if isinstance(part, _Tool):
            self._add_call(part)
        elif part.type == "step-start":
            self._step, self._has_step_starts = None, True
        elif part.type == "step-finish":
            self._end_step(part.raw)
        elif part.type in ("text", "reasoning"):
            self._extend_step((texts if part.type == "text" else thinking)(part.text))
        elif part.type == "retry":
            self.add_failure(*_describe(object_at(part.raw, "error")))
        elif part.type not in ("snapshot", "patch"):
            self.add_note(part.raw)

    def end_in_error(self, error: Json) -> None:
        if error.get("name") == "MessageAbortedError":
            self.close("interrupted", error["name"])
        else:
            self.fail(*_describe(error))

    def _extend_step(self, content: list[Json]) -> Message:
        if self._step is None:
            self._step = self.add_reply([], text_at(self._info, "modelID"))
            self._step.agent = text_at(self._info, "agent", "mode") or None
        self.extend_reply(content)
        return self._step

    def _add_call(self, part: _Tool) -> None:
        state, call = part.state, call_block(part.call_id, part.tool, part.state.input)
        # Streamed output may have been filtered down to its calls.
        if not (self._info or self._has_step_starts) and self.repeats_answered_call([call]):
            self._step = None
        self._extend_step([call])
        # opencode logs a call that it cannot run as completed, with the error as its input.
        was_refused = part.tool == "invalid" and has(state.input, "tool", "error")
        failed = state.status == "error" or was_refused or number_at(state.raw, "metadata.exit")
        if state.status in ("completed", "error"):
            self.time = time_at(state.raw, "time.end") or self.time
            output = text_at(state.raw, "error", "output")
            self.add_result(part.call_id, output, is_error=bool(failed))
        if child := text_at(state.raw, "metadata.sessionId"):
            self.subagent_turns.setdefault(child, self.turns - 1)

    def _end_step(self, part: Json) -> None:
        reply, self._step = self._extend_step([]), None
        reply.stop_reason = stop_reason(text_at(part, "reason"), reply.content)
        reply.usage, reply.usd = _usage(part.get("tokens")), number_at(part, "cost") or None
        if reply.stop_reason == "end_turn":
            self.close("finished", "end_turn")


def _describe(error: Json) -> tuple[str, str, float | None]:
    """Return an error's name, its message and its HTTP status."""
    message = text_at(error, "data.message", "message")
    return text_at(error, "name"), message, number_at(error, "data.statusCode")


def _usage(tokens: Any) -> Json | None:
    """Convert token counts. Only the total shows whether `output` already includes reasoning."""
    fresh, output, reasoning, read, written, total = (
        int(number_at(tokens, key) or 0)
        for key in ("input", "output", "reasoning", "cache.read", "cache.write", "total")
    )
    if total >= fresh + output + reasoning + read + written:
        output += reasoning
    counts = {"input_tokens": fresh, "output_tokens": output}
    counts |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return counts if any(counts.values()) else None


def _is_export(value: Json) -> bool:
    return any(has(one, "info.role", "parts") for one in (value, value_at(value, "messages.0")))


def _is_stream_entry(value: Json) -> bool:
    return "sessionID" in value and (value.get("type") in _STREAM_TYPES or has(value, "error.name"))


EXPORT = entry_format("opencode", "opencode exports", _is_export, _Export, _read_exports)
"""What `opencode export` writes. It lacks tools."""
STREAM = entry_format(
    "opencode-stream",
    "opencode's JSON output",
    _is_stream_entry,
    _StreamEntry,
    _read_stream,
    among_text=True,
)
"""What `opencode run --format json` prints. It lacks tools and the prompt."""
