"""Imports Gemini CLI's saved sessions, and its `--output-format stream-json` output.

A session is one document, or JSON Lines that repeat each message when it is updated.
"""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import field

from agentloop.apis.content import texts, tokens
from agentloop.apis.gemini_contents import PartReader
from agentloop.apis.wire import strip_wire
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder, outcome_of
from agentloop.importers.reader.shapes import Id, Shape, Time
from agentloop.trace.blocks import call_block, is_call, is_result, prose_in, thinking
from agentloop.trace.events import Message, Outcome
from agentloop.trace.fields import as_time, has, list_at, number_at, text_at
from agentloop.trace.jsontext import Json

_SECONDS_IN_A_BATCH = 0.05
_HARNESS_PREFIXES = (
    *("<session_context>", "<state_snapshot>", "<hook_context>"),
    *("This is the Gemini CLI.", "System: ", "[System: "),
)
_OUTCOMES: dict[tuple[str, ...], tuple[Outcome, str]] = {
    ("request cancelled", "operation cancelled"): ("interrupted", "cancelled"),
    ("loop detected", "potential loop was detected"): ("interrupted", "loop detected"),
    ("session turns", "maximum number of turns"): ("capped", "maxSessionTurns"),
}


class _Call(Shape):
    id: Id = ""
    name: str
    args: Any = None
    result: Any = None
    status: str = ""
    timestamp: Time = None


class _Entry(Shape, rename="camel"):
    """A message, a session's header, or a change to the session."""

    type: str = ""
    id: Id = ""
    timestamp: Time = None
    content: Any = None
    session_id: str = ""
    messages: list["_Entry"] = []
    retold: "_Entry | None" = field(default=None, name="$set")
    rewind_to: Id = field(default="", name="$rewindTo")


class _Reply(_Entry):
    type: Literal["gemini"]
    model: str = ""
    tool_calls: list[_Call] = []
    thoughts: list[Json] = []
    tokens: Json = {}


def _read_sessions(entries: Iterator[_Entry]) -> Iterator[RunBuilder]:
    session = _Session(_Entry())
    for entry in entries:
        if entry.session_id not in ("", session.start.name) and not entry.type:
            yield session.build()
            session = _Session(entry)
        session.collect(entry)
    yield session.build()


class _Session(RunBuilder):
    def __init__(self, header: _Entry) -> None:
        super().__init__(header.session_id)
        self.start.time = as_time(header.raw.get("startTime"))
        self.start.depth = int(header.raw.get("kind") == "subagent")
        self._messages: dict[object, _Entry] = {}
        self._rewound: set[object] = set()
        self._call_ids: set[str] = set()
        self._texts: set[str] = set()

    def collect(self, entry: _Entry) -> None:
        if entry.rewind_to in self._messages:
            keys = list(self._messages)
            self._rewound.update(keys[keys.index(entry.rewind_to) :])
        # `$set` holds the history as it is sent from now on: masked, or cut down to a summary.
        retold = entry.retold.messages if entry.retold else []
        new = [each for each in retold if each.id not in self._messages]
        for message in [entry] if entry.type or "toolCalls" in entry.raw else entry.messages + new:
            key: object = message.id or len(self._messages)
            # An updated message keeps its timestamp, so one with another time only shares the id.
            time, known = message.timestamp, self._messages.get(key)
            if time and known and known.timestamp not in (None, time):
                key = key, time
            self._messages[key] = message
            self._rewound.discard(key)

    def build(self) -> RunBuilder:
        for key, message in self._messages.items():
            self.at(message.line, message.timestamp)
            content = _blocks(message.content)
            if key in self._rewound:
                self.add_note(message.raw, "A message that the user rewound")
            elif isinstance(message, _Reply):
                self._add_reply(message, content)
            elif message.type == "user":
                # Results are repeated here, and once more if the history is compressed.
                for block in filter(is_result, content):
                    if (call_id := block["tool_use_id"]) in self.unanswered:
                        self.add_result(call_id, block["content"], is_error="is_error" in block)
                _add_user_message(self, [block for block in content if not is_result(block)])
            elif message.type:
                _add_notice(self, message.type, prose_in(content), message.raw)
            else:
                self.warn("a message has no `type`: save the session again", unread=True)
        return self

    def _add_reply(self, message: _Reply, content: list[Json]) -> None:
        logged, non_calls = message.tool_calls, [block for block in content if not is_call(block)]
        self._call_ids.update(str(call.id) for call in logged)
        # Content that was rewritten holds its calls again, with their ids or without.
        calls = [c for c in content if is_call(c) and not logged and c["id"] not in self._call_ids]
        is_from_model = logged or calls or message.model or message.tokens
        if type(message.content) is list and content and not is_from_model:
            # The CLI wrote this message itself, or logged again one that compression kept.
            if (text := prose_in(non_calls)) and text not in self._texts:
                self.add(Message(role="assistant", producer="loop", content=non_calls))
            return
        self._texts.add(prose_in(non_calls))
        self._call_ids |= {text_at(p, "functionCall.id") for p in list_at(message.raw, "content")}
        lines = [text_at(t, key) for t in message.thoughts for key in ("subject", "description")]
        opening = [*thinking("\n".join(filter(None, lines))), *non_calls, *calls]
        if logged and self.reply and not (non_calls or message.tokens or self.awaits_model):
            self.extend_reply(opening)
        else:
            self.add_reply(opening, message.model).usage = _usage(message.tokens)
        for index, batch in enumerate(_batches(logged)):
            if index:
                self.add_reply([])
            self._add_calls(batch)

    def _add_calls(self, calls: list[_Call]) -> None:
        self.extend_reply([call_block(str(call.id), call.name, call.args) for call in calls])
        for call in calls:
            self.time = as_time(call.timestamp) or self.time
            failed = call.status in ("error", "cancelled")
            if result := _own_result(call):
                self.add_result(call.id, result["content"], is_error=failed or "is_error" in result)
            elif failed:
                shown = text_at(call.raw, "resultDisplay", "status")
                self.add_result(call.id, shown, is_error=True)


def _blocks(content: Any) -> list[Json]:
    """Convert content that is text, a part, or a list of either."""
    parts = content if type(content) is list else [content]
    parts = [part if type(part) is dict else {"text": str(part)} for part in parts if part]
    return list(map(strip_wire, map(PartReader().block, parts)))


def _own_result(call: _Call) -> Json | None:
    """Return a call's own result. In a masked history, each call holds all its turn's results."""
    content = _blocks(call.result)
    results = list(filter(is_result, content))
    own = [block for block in results if block["tool_use_id"] == call.id]
    return next(iter(own or results), {"content": content} if content else None)


def _batches(calls: list[_Call]) -> list[list[_Call]]:
    """Split a message's calls into one batch per reply, by their timestamps.

    Older releases append a reply that has only calls to the message before it. Calls that were made
    together are recorded in the same instant.
    """
    batches: list[list[_Call]] = []
    previous = None
    for call in calls:
        time = as_time(call.timestamp)
        if not batches or (time and previous and time - previous > _SECONDS_IN_A_BATCH):
            batches.append([])
        batches[-1].append(call)
        previous = time
    return batches


def _usage(counts: Json) -> Json | None:
    """Convert token counts. `input` includes cached tokens, and `output` excludes thoughts."""
    read, cached, tool, written, thoughts = (
        number_at(counts, key) or 0 for key in ("input", "cached", "tool", "output", "thoughts")
    )
    return tokens(read + tool, written + thoughts, cached, None)


def _add_user_message(run: RunBuilder, content: list[Json]) -> None:
    if prose_in(content).lstrip().startswith(_HARNESS_PREFIXES):
        run.add_reminder(content)
    elif content:
        run.add_prompt(content)


def _add_notice(run: RunBuilder, severity: str, text: str, entry: Any) -> None:
    """Add a CLI notice, and end the run if its wording says so. The log has no other sign."""
    if "[API Error" in text[:40]:
        run.fail("api_error", text)
        return
    run.add_note(entry, f"Log entry: {severity}")
    for phrases, (outcome, reason) in _OUTCOMES.items():
        if any(phrase in text[:100].lower() for phrase in phrases):
            run.close(outcome, reason, text)


def _is_session(value: Json) -> bool:
    is_reply = "gemini" in (text_at(one, "type") for one in [value, *list_at(value, "messages")])
    has_messages = is_reply and not value.keys().isdisjoint(("content", "messages"))
    return has_messages or has(value, "sessionId", "projectHash")


SESSION = entry_format("gemini-cli", "Gemini CLI sessions", _is_session, _Entry, _read_sessions)
"""A Gemini CLI session, as JSON or JSON Lines. It lacks tools and stop reasons."""


class _StreamEntry(Shape):
    type: str
    timestamp: Time = None
    status: str = ""


class _StreamMessage(_StreamEntry):
    type: Literal["message"]
    role: Literal["user", "assistant"]
    content: str


class _StreamCall(_StreamEntry):
    type: Literal["tool_use"]
    tool_id: str
    tool_name: str
    parameters: Any = None


class _StreamResult(_StreamEntry):
    type: Literal["tool_result"]
    tool_id: str


def _read_stream(entries: Iterator[_StreamEntry]) -> Iterator[RunBuilder]:
    run = RunBuilder()
    for entry in entries:
        if entry.type == "init" and (name := text_at(entry.raw, "session_id")) != run.start.name:
            yield run
            run = RunBuilder(name)
        run.at(entry.line, entry.timestamp)
        _add_stream_entry(run, entry)
    yield run


def _add_stream_entry(run: RunBuilder, entry: _StreamEntry) -> None:
    match entry:
        case _StreamMessage(role="user"):
            _add_user_message(run, texts(entry.content))
        case _StreamMessage():  # a chunk of text, which may end in the middle of a word
            content = run.reply.content if run.reply and run.is_reply_open else []
            before = content.pop()["text"] if content and "text" in content[-1] else ""
            run.add_reply_part(texts(before + entry.content))
        case _StreamCall():
            run.add_reply_part([call_block(entry.tool_id, entry.tool_name, entry.parameters)])
        case _StreamResult(tool_id=call_id):
            # The stream omits file contents, so an empty output does not mean an empty result.
            text = text_at(entry.raw, "error.message", "output") or run.unlogged_result(call_id)
            run.add_result(call_id, text, is_error=entry.status == "error")
        case _StreamEntry(type="init"):
            run.configure(model=text_at(entry.raw, "model"))
        case _StreamEntry(type="result"):  # a run stopped for looping is reported as a success
            _add_notice(run, "result", text := text_at(entry.raw, "error.message"), entry.raw)
            if not run.end:
                reason = text_at(entry.raw, "error.type", "status")
                run.close(outcome_of(reason), reason, text)
        case _:
            severity = text_at(entry.raw, "severity", "type")
            _add_notice(run, severity, text_at(entry.raw, "message"), entry.raw)
            run.is_reply_open = False


def _is_stream_json(value: Json) -> bool:
    if value.get("type") == "init":
        return has(value, "session_id", "model", "timestamp")
    return value.get("type") == "tool_use" and has(value, "tool_name", "tool_id", "timestamp")


STREAM_JSON = entry_format(
    "gemini-cli-stream",
    "Gemini CLI stream-json",
    _is_stream_json,
    _StreamEntry,
    _read_stream,
    among_text=True,
)
"""Gemini CLI's `stream-json` output. It lacks tools, usage, and what was read from files."""
