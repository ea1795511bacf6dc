"""Making and reading content blocks. Blocks come from logs, so any field may be anything."""

from typing import Any
from zlib import crc32

from msgspec import Struct

from agentloop.trace.events import BlockEdit, Message
from agentloop.trace.jsontext import Json, dumps, show
from agentloop.trace.text import one_line


class Call(Struct, frozen=True, gc=False):
    """One action by the agent."""

    id: str
    name: str
    arguments: Any
    """None where the log left them out."""
    raw: str | None
    """The argument text, where it was not a JSON object."""

    def describe(self, width: int = 80) -> str:
        if self.raw is not None:
            arguments = self.raw
        else:
            arguments = "…" if self.arguments is None else show(self.arguments)
        return f"{one_line(self.name, width)}({one_line(arguments, width)})"


class Result(Struct, frozen=True, gc=False):
    """What came back for a call."""

    id: str
    text: str
    is_error: bool


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def result_block(call_id: str, content: Any, *, is_error: bool = False) -> Json:
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return {**block, "is_error": True} if is_error else block


def as_blocks(content: Any) -> list[Json]:
    """Content as a list of blocks, whichever way it was spelled."""
    if content is None:
        return []
    parts = content if isinstance(content, list) else [content]
    return [
        part if isinstance(part, dict) else text_block(part if type(part) is str else show(part))
        for part in parts
    ]


def holds_result(content: list[Json]) -> bool:
    return any(block.get("type") == "tool_result" for block in content)


def calls_in(message: Message) -> list[Call]:
    """The agent's calls. Those of the server or of a simulated user do not count."""
    if message.producer != "model":
        return []
    calls = []
    for block in message.content:
        if block.get("type") == "tool_use":
            call_id = str(block.get("id", ""))
            raw = message.raw_arguments.get(call_id) if message.raw_arguments else None
            calls.append(Call(call_id, str(block.get("name", "")), block.get("input"), raw))
    return calls


def results_in(content: list[Json]) -> list[Result]:
    return [result_of(block) for block in content if block.get("type") == "tool_result"]


def result_of(block: Json) -> Result:
    content = block.get("content")
    text = content if type(content) is str else "\n".join(map(_as_text, as_blocks(content)))
    return Result(str(block.get("tool_use_id", "")), text, block.get("is_error") is True)


def prose_in(content: list[Json]) -> str:
    """The text blocks, joined."""
    return "\n".join(_as_text(block) for block in content if block.get("type") == "text")


def stand_in(kind: str, data: bytes) -> str:
    """A short text for `data`, in letters so that it is never taken for an id or other noise."""
    return f"[{kind} {str(crc32(data)).translate(str.maketrans('0123456789', 'ghjkmnpqrs'))}]"


def _as_text(block: Json) -> str:
    """A block's text, or a stand-in that differs whenever the block does."""
    kind = block.get("type")
    if kind == "text":
        return str(block.get("text", ""))
    if kind in ("image", "document"):
        return stand_in(kind, dumps(block.get("source")))
    return show({key: value for key, value in block.items() if key != "cache_control"})


def as_sent(message: Message, edits: tuple[BlockEdit, ...] = ()) -> Json:
    content = list(message.content)
    for edit in edits:
        if 0 <= edit.block < len(content):
            block = content[edit.block] | (edit.changed or {})
            content[edit.block] = {key: block[key] for key in block if key not in edit.removed}
    return {"role": message.role, "content": content, **(message.extra or {})}
