"""Builds and reads content blocks. Blocks come from logs, so any field may have any type."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from zlib import crc32

from msgspec import Struct

from agentloop.trace.events import BlockEdit, Message, Producer, Revision
from agentloop.trace.jsontext import Json, dumps, show
from agentloop.trace.text import one_line

WIRE = "wire"
"""The key under which a block, a message or the settings keep another API's original form."""
WRITTEN = "written"
"""The key that marks a call written as text. In its result, it holds the harness's label."""
SYSTEM_WIRE = "system_wire"
"""The setting that marks a system prompt sent as the first message, and holds its `wire`."""


class Result(Struct, frozen=True, gc=False):
    """The result of a tool call."""

    id: str
    text: str
    is_error: bool


class Call(Struct, frozen=True, gc=False):
    """One invocation of a tool. In a `Turn` it comes with its result."""

    id: str
    name: str
    arguments: Any
    """None where the log left them out."""
    raw: str | None
    """The argument text, where it was not a JSON object."""
    result: Result | None = None
    result_message: int | None = None

    def describe(self, width: int = 80) -> str:
        """Format the call as `name(arguments)` on one line, with its secrets masked."""
        if self.raw is not None:
            arguments = self.raw
        else:
            arguments = "…" if self.arguments is None else show(self.arguments)
        return f"{one_line(self.name, width)}({one_line(arguments, width)})"


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def result_block(call_id: str, content: Any, *, is_error: bool = False) -> Json:
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return {**block, "is_error": True} if is_error else block


def call_block(call_id: str, name: str, arguments: Any) -> Json:
    """Return a `tool_use` block. Text `arguments` are parsed later, once the call has an id."""
    block = {"type": "tool_use", "id": call_id, "name": name}
    return block if arguments is None else {**block, "input": arguments}


def image_block(media_type: Any, data: Any) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def thinking(text: str) -> list[Json]:
    """Return a list of one thinking block, or of none if there is no text."""
    return [{"type": "thinking", "thinking": text}] if text else []


def make_message(role: str, content: list[Json]) -> Message:
    """Return a message with this role, inferring its producer from the role and content."""
    if role == "assistant":
        return Message(role="assistant", producer="model", content=content)
    if role == "system":
        return Message(role="system", producer="loop", content=content)
    producer: Producer = "tool" if holds_result(content) else "user"
    return Message(role="user", producer=producer, content=content)


def from_harness(content: list[Json]) -> Message:
    """Return a user message that the harness wrote, and not a person."""
    return Message(role="user", producer="loop", content=content)


def as_blocks(content: Any) -> list[Json]:
    """Return content as a list of blocks, whether it is a list, one block, text or None."""
    if content is None:
        return []
    parts = content if isinstance(content, list) else [content]
    return [
        part if isinstance(part, dict) else text_block(part if type(part) is str else show(part))
        for part in parts
    ]


def are_messages(value: Any) -> bool:
    """Return whether this is a list of objects that each have a role."""
    return isinstance(value, list) and all(
        isinstance(message, dict) and isinstance(message.get("role"), str) for message in value
    )


def is_call(block: Json) -> bool:
    return block.get("type") == "tool_use"


def is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


def is_thinking(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def holds_result(content: list[Json]) -> bool:
    return any(map(is_result, content))


def answered_id(block: Json) -> str | None:
    """Return the id of the call that this block answers, if it answers one."""
    return str(block["tool_use_id"]) if "tool_use_id" in block else None


def without_volatile_fields(block: Json) -> Json:
    """Return a block without the ids, markers and signatures that vary between copies."""
    incidental = ("id", "tool_use_id", "cache_control", "signature", WIRE, WRITTEN)
    return {key: value for key, value in block.items() if key not in incidental}


def signature_of(block: Json) -> str | None:
    """Return the signature of a thinking block, which the provider verifies on its return."""
    field = {"thinking": "signature", "redacted_thinking": "data"}.get(str(block.get("type")))
    return str(block[field]) if field and block.get(field) is not None else None


def calls_in(message: Message) -> list[Call]:
    """Return a model reply's tool calls. The server's and a simulated user's do not count."""
    if message.producer != "model":
        return []
    raw = message.raw_arguments
    return [call_of(block, raw) for block in message.content if block.get("type") == "tool_use"]


def call_of(block: Json, raw_arguments: Mapping[str, str] | None) -> Call:
    call_id = str(block.get("id", ""))
    raw = raw_arguments.get(call_id) if raw_arguments else None
    return Call(call_id, str(block.get("name", "")), block.get("input"), raw)


def results_in(content: list[Json]) -> list[Result]:
    return [result_of(block) for block in content if is_result(block)]


def result_of(block: Json) -> Result:
    content = block.get("content")
    text = content if type(content) is str else "\n".join(map(_as_text, as_blocks(content)))
    return Result(str(block.get("tool_use_id", "")), text, block.get("is_error") is True)


def prose_in(content: list[Json]) -> str:
    """Return the text of the text blocks, joined by newlines."""
    return "\n".join([str(each.get("text", "")) for each in content if each.get("type") == "text"])


_LETTERS = "ghjkmnpqrs"
STAND_IN = re.compile(rf"\[\w+ [{_LETTERS}]+\]$".encode(), re.MULTILINE)
"""Matches a placeholder that `stand_in` returns."""


def stand_in(kind: str, data: bytes) -> str:
    """Return a placeholder with a hash of `data`, in letters so that it is not taken for an id."""
    return f"[{kind} {str(crc32(data)).translate(str.maketrans('0123456789', _LETTERS))}]"


def _as_text(block: Json) -> str:
    """Return a block's text, or a placeholder that differs whenever the block does."""
    kind = block.get("type")
    if kind == "text":
        return str(block.get("text", ""))
    if kind in ("image", "document"):
        return stand_in(kind, dumps(block.get("source")))
    return show({key: value for key, value in block.items() if key != "cache_control"})


def as_sent(message: Message, revision: Revision | None = None) -> Json:
    """Return the message as a request holds it, with a revision's edits applied."""
    content, extra = _as_written(message.content), message.extra
    if revision:
        edits = {edit.block: edit for edit in revision.edits}
        content = [
            _apply_edit(block, edit) if edit else block
            for place, block in enumerate(content)
            if not ((edit := edits.get(place)) and edit.dropped)
        ]
        extra = extra if revision.extra is None else revision.extra
    return {"role": message.role, "content": content, **(extra or {})}


def _as_written(content: list[Json]) -> list[Json]:
    """Turn calls that were read from a reply's text, and their results, back into that text."""
    plain = []
    for block in content:
        if WRITTEN not in block:
            plain.append(block)
        elif is_result(block):
            label, parts = str(block[WRITTEN]), as_blocks(block.get("content"))
            plain += [text_block(label + prose_in(parts[:1]) + closing_of(label)), *parts[1:]]
    return plain


def closing_of(label: str) -> str:
    """Return the closing tag for a label such as `<tool_response>`. `Observation:` has none."""
    tag = re.fullmatch(r"\s*<(\w+)>(\s*)", label)
    return f"{tag[2]}</{tag[1]}>" if tag else ""


def renamed_in(reply: list[Json], edits: Iterable[BlockEdit]) -> list[tuple[str, str]]:
    """Return the model's id and the client's id for each call whose id the edits change."""
    return [
        (str(reply[edit.block].get("id")), str(edit.changed["id"]))
        for edit in edits
        if edit.changed and "id" in edit.changed and 0 <= edit.block < len(reply)
    ]


def _apply_edit(block: Json, edit: BlockEdit) -> Json:
    changed = block | (edit.changed or {})
    return {key: value for key, value in changed.items() if key not in edit.removed}
