"""Translating Gemini's `contents` and their parts to the trace's messages, and back.

Clients send a streamed reply back as it came: its text in pieces, and often a content for each
chunk. The trace stores one message with whole texts, and the sizes of the pieces. The server
takes each field in camel case and in snake case, and clients mix the two.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate, groupby, pairwise
from typing import Any, TypeVar
from zlib import crc32

from agentloop.apis.wire import (
    LAYOUT,
    apply_wire,
    cached_decoder,
    wire_at,
    with_wire,
    with_wire_diff,
)
from agentloop.trace.blocks import (
    WIRE,
    answered_id,
    as_blocks,
    image_block,
    is_call,
    is_result,
    result_block,
    text_block,
)
from agentloop.trace.fields import non_empty_fields, text_at
from agentloop.trace.jsontext import Json, dumps, loads

_GENERATED = "#"
"""Marks the id that we generate for a call which came with none. Such an id is never sent."""
_RESPONSE = "~response"
"""The hint that a result's text is JSON: of the `whole` response, or of its one `value`."""
_KEY = "~key"
"""The hint for the one key of a response, where that is not `result`."""
_URL_SAFE = "~url_safe"
"""The hint that a signature was sent back in URL-safe base64, as Python's SDK does."""
_RESULT_KEYS = ("result", "output", "error", "content", "return_value", "response")
_UNKNOWN = "part"
"""The type of a block that is a part of any other kind."""
Cuttable = TypeVar("Cuttable", str, list[Json])


def field(holder: Any, name: str) -> Any:
    """Return the value under a camel case `name`, or under its snake case form."""
    if not isinstance(holder, dict):
        return None
    return holder[name] if name in holder else holder.get(snake_case(name))


@cache
def snake_case(name: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", name).lower()


class PartReader:
    """Reads the parts of one turn in order, pairing each result with its call."""

    def __init__(self) -> None:
        self._calls: dict[str, Json] = {}
        self._unanswered: list[Json] = []
        self._id_uses: Counter[str] = Counter()

    def block(self, part: Json) -> Json:
        block = self._bare_block(part)
        signature = field(part, "thoughtSignature")
        if type(signature) is str and block["type"] != _UNKNOWN and not is_result(block):
            block["signature"] = signature.replace("-", "+").replace("_", "/")
            block = with_wire(block, {_URL_SAFE: 1} if block["signature"] != signature else {})
        return with_wire_diff(block, _usual_part(block, self._calls), part)

    def _bare_block(self, part: Json) -> Json:
        if type(text := part.get("text")) is str:
            is_thought = part.get("thought") is True
            return {"type": "thinking", "thinking": text} if is_thought else text_block(text)
        if isinstance(call := field(part, "functionCall"), dict):
            return self._decode_call(call)
        if isinstance(response := field(part, "functionResponse"), dict):
            return self._decode_result(response)
        if isinstance(inline := field(part, "inlineData"), dict):
            return image_block(field(inline, "mimeType"), inline.get("data"))
        return {**part, "type": _UNKNOWN}

    def _decode_call(self, sent: Json) -> Json:
        name, arguments = text_at(sent, "name"), sent.get("args")
        arguments = arguments if isinstance(arguments, dict) else {}
        if not (call_id := text_at(sent, "id")):
            # Derive the id from the name and arguments, so that later histories get the same id.
            base_id = f"{name}{_GENERATED}{crc32(dumps(arguments, sort_keys=True)):08x}"
            call_id = f"{base_id}.{self._id_uses[base_id]}" if self._id_uses[base_id] else base_id
            self._id_uses[base_id] += 1
        call = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        self._calls[call_id] = call
        self._unanswered.append(call)
        return call

    def _decode_result(self, sent: Json) -> Json:
        response, hints = sent.get("response"), {_RESPONSE: "whole"}
        value = response
        # A response has to be an object, so each client wraps the tool's own value in one.
        keys = [key for key in response if key != "name"] if isinstance(response, dict) else []
        if len(keys) == 1 and (key := keys[0]) in _RESULT_KEYS:
            value = sent["response"][key]
            hints = {} if type(value) is str else {_RESPONSE: "value"}
            hints |= {} if key == "result" else {_KEY: key}
        text = dumps(value).decode() if _RESPONSE in hints else value
        failed = isinstance(response, dict) and bool(response.get("error"))
        return with_wire(result_block(self._match_call(sent), text, is_error=failed), hints)

    def _match_call(self, sent: Json) -> str:
        """Return the id of the call that a result answers: by id, or else by name and order."""
        name, given = text_at(sent, "name"), text_at(sent, "id")
        by_id = (call for call in self._unanswered if call["id"] == given)
        by_name = (
            call
            for call in self._unanswered
            if call["name"] == name and (not given or _GENERATED in call["id"])
        )
        if (call := next(by_id, None) or next(by_name, None)) is None:
            return given or f"{name}{_GENERATED}"
        self._unanswered.remove(call)
        return str(call["id"])


def encode_part(block: Json, calls: Mapping[str, Json]) -> Json:
    """Encode a block as a Gemini part. `calls` holds the calls of its turn, by id."""
    return apply_wire(block, _usual_part(block, calls))


def _usual_part(block: Json, calls: Mapping[str, Json]) -> Json:
    kind = block.get("type")
    part: Json
    if kind == "text":
        part = {"text": block.get("text")}
    elif kind == "thinking":
        part = {"text": block.get("thinking"), "thought": True}
    elif is_call(block):
        call = {"name": block.get("name"), "args": block.get("input"), **_id_field(block.get("id"))}
        part = {"functionCall": call}
    elif is_result(block):
        part = {"functionResponse": _usual_response(block, calls)}
    elif kind == "image" and isinstance(source := block.get("source"), dict):
        part = {"inlineData": {"mimeType": source.get("media_type"), "data": source.get("data")}}
    else:
        return {key: value for key, value in block.items() if key not in ("type", WIRE)}
    signature = text_at(block, "signature")
    if wire_at(block, _URL_SAFE):
        signature = signature.replace("+", "-").replace("/", "_")
    return part | non_empty_fields(thoughtSignature=signature)


def _id_field(call_id: Any) -> Json:
    return {"id": call_id} if call_id and _GENERATED not in str(call_id) else {}


def _usual_response(result: Json, calls: Mapping[str, Json]) -> Json:
    call_id, value = answered_id(result) or "", result.get("content")
    if form := wire_at(result, _RESPONSE):
        try:
            value = loads(str(value))
        except ValueError:  # masking has spoiled it
            form = None
    key = wire_at(result, _KEY) or ("error" if result.get("is_error") else "result")
    name = calls[call_id].get("name") if call_id in calls else call_id.partition(_GENERATED)[0]
    response = value if form == "whole" else {str(key): value}
    return {"name": name, "response": response, **_id_field(call_id)}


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
