"""Imports Gemini CLI's saved sessions: one document, or JSON Lines that repeat updated messages."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import field

from agentloop.apis.content import tokens
from agentloop.apis.gemini.parts import PartReader
from agentloop.apis.wire import strip_wire
from agentloop.importers.coding_agents.gemini_cli_notices import add_notice, add_user_message
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Id, Shape, Time
from agentloop.trace.blocks import call_block, is_call, is_result, prose_in, thinking
from agentloop.trace.events import Message, Note
from agentloop.trace.fields import as_time, has, list_at, number_at, text_at
from agentloop.trace.jsontext import Json

_SECONDS_IN_A_BATCH = 0.05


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


def _read(entries: Iterator[_Entry]) -> Iterator[RunBuilder]:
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
                self.add(Note(text="A message that the user rewound", data=message.raw))
            elif isinstance(message, _Reply):
                self._add_reply(message, content)
            elif message.type == "user":
                # Results are repeated here, and once more if the history is compressed.
                for block in filter(is_result, content):
                    if block["tool_use_id"] in self.unanswered:
                        self._add_result(block["tool_use_id"], block)
                add_user_message(self, [block for block in content if not is_result(block)])
            elif message.type:
                add_notice(self, message.type, prose_in(content), message.raw)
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
        self._call_ids.update(
            text_at(p, "functionCall.id") for p in list_at(message.raw, "content")
        )
        parts = (
            text_at(one, key) for one in message.thoughts for key in ("subject", "description")
        )
        opening = [*thinking("\n".join(filter(None, parts))), *non_calls, *calls]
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
            if result := _result(call):
                self._add_result(call.id, result, failed=failed)
            elif failed:
                self.add_result(
                    call.id, text_at(call.raw, "resultDisplay", "status"), is_error=True
                )

    def _add_result(self, call_id: Id, result: Json, *, failed: bool = False) -> None:
        self.add_result(call_id, result["content"], is_error=failed or "is_error" in result)


def _blocks(content: Any) -> list[Json]:
    """Convert content that is text, a part, or a list of either."""
    parts = content if type(content) is list else [content]
    parts = [part if type(part) is dict else {"text": str(part)} for part in parts if part]
    return list(map(strip_wire, map(PartReader().block, parts)))


def _result(call: _Call) -> Json | None:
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


def _is_session(value: Json) -> bool:
    is_reply = "gemini" in (text_at(one, "type") for one in [value, *list_at(value, "messages")])
    has_messages = is_reply and not value.keys().isdisjoint(("content", "messages"))
    return has_messages or has(value, "sessionId", "projectHash")


SESSION = entry_format("gemini-cli", "Gemini CLI sessions", _is_session, _Entry, _read)
"""A Gemini CLI session, as JSON or JSON Lines. It lacks tools and stop reasons."""
