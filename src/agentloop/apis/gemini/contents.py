"""Translating Gemini's `contents` to the trace's messages, and back.

Clients send a streamed reply back as it came: its text in pieces, and often a content for each
chunk. The trace stores one message with whole texts, and the sizes of the pieces.
"""

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any, TypeVar

from agentloop.apis.gemini.parts import PartReader, encode_part
from agentloop.apis.wire import (
    LAYOUT,
    apply_wire,
    cached_decoder,
    wire_at,
    with_wire,
    with_wire_diff,
)
from agentloop.trace.blocks import as_blocks, is_call
from agentloop.trace.jsontext import Json

Cuttable = TypeVar("Cuttable", str, list[Json])


def decode_contents(contents: list[Json]) -> list[Json]:
    """Decode a history, one turn at a time, since a result can only answer its own turn's call."""
    turns: list[list[Json]] = [[]]
    for before, content in pairwise([{}, *contents]):
        if content.get("role") == "model" != before.get("role"):
            turns.append([])
        turns[-1].append(content)
    return [message for turn in turns for message in _decode_turn(turn)]


@cached_decoder
def _decode_turn(turn: list[Json]) -> list[Json]:
    """Decode the contents of one reply, and all that follow it up to the next reply."""
    reader = PartReader()
    messages: list[Json] = []
    for is_plain_reply, group in groupby(turn, _is_plain_reply):
        alike = list(group)
        together = [alike] if is_plain_reply else [[content] for content in alike]
        messages += (decode_message(each, reader) for each in together)
    return messages


def _is_plain_reply(content: Json) -> bool:
    parts = content.get("parts")
    is_reply = content.get("role") == "model" and len(content) == 2
    return is_reply and bool(parts) and parts == parts_of(content)


def decode_message(contents: list[Json], reader: PartReader) -> Json:
    """Decode one message from one content, or from several that are chunks of one reply."""
    is_reply = contents[0].get("role") == "model"
    parts = [part for content in contents for part in parts_of(content)]
    joined = join_text_parts(parts) if is_reply else [(part, []) for part in parts]
    blocks = [
        with_wire(reader.block(part), {LAYOUT: sizes} if len(sizes) > 1 else {})
        for part, sizes in joined
    ]
    message = {"role": "assistant" if is_reply else "user", "content": blocks}
    if len(contents) > 1:
        return with_wire(message, {LAYOUT: [len(content["parts"]) for content in contents]})
    return with_wire_diff(message, _usual_content(message, parts), contents[0])


def parts_of(content: Any) -> list[Json]:
    """Return the parts of a content, which may be a list or a single object."""
    parts = content.get("parts") if isinstance(content, dict) else None
    return [part for part in (parts if type(parts) is list else [parts]) if isinstance(part, dict)]


def join_text_parts(parts: list[Json]) -> list[tuple[Json, list[int]]]:
    """Join adjacent text parts, and return each part with the sizes of its pieces.

    A part with a signature is never joined, since it has to stay as it is.
    """
    joined: list[tuple[Json, list[int]]] = []
    for kind, group in groupby(parts, _kind_of_piece):
        if kind is None:
            joined += [(part, []) for part in group]
        else:
            texts = [part["text"] for part in group]
            joined.append(({"text": "".join(texts), **kind}, list(map(len, texts))))
    return joined


def _kind_of_piece(part: Json) -> Json | None:
    """Return the other fields of a plain text or thought part, or None for any other part."""
    rest = {key: value for key, value in part.items() if key != "text"}
    return rest if type(part.get("text")) is str and rest in ({}, {"thought": True}) else None


def encode_contents(messages: list[Json]) -> list[Json]:
    contents: list[Json] = []
    calls: dict[str, Json] = {}
    for before, message in pairwise([{}, *messages]):
        if message["role"] == "assistant" != before.get("role"):
            calls = {}
        parts: list[Json] = []
        for block in as_blocks(message.get("content")):
            if is_call(block):
                calls[str(block.get("id"))] = block
            part, sizes = encode_part(block, calls), _piece_sizes(block)
            if sizes and type(part.get("text")) is str:
                parts += [{**part, "text": text} for text in _cut(part["text"], sizes)]
            else:
                parts.append(part)
        if sizes := _piece_sizes(message):
            contents += (_usual_content(message, some) for some in _cut(parts, sizes) if some)
        else:
            contents.append(apply_wire(message, _usual_content(message, parts)))
    return contents


def _usual_content(message: Json, parts: list[Json]) -> Json:
    return {"role": "model" if message["role"] == "assistant" else "user", "parts": parts}


def _piece_sizes(ours: Json) -> list[int]:
    sizes = wire_at(ours, LAYOUT)
    return sizes if type(sizes) is list and all(type(size) is int for size in sizes) else []


def _cut(whole: Cuttable, sizes: Sequence[int]) -> list[Cuttable]:
    """Cut into pieces of these sizes. The last takes the rest, as edits may change the length."""
    return [whole[start:end] for start, end in pairwise([0, *accumulate(sizes[:-1]), None])]
