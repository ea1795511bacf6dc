"""Decoding Bedrock's Converse API, which is recorded and read from logs, and never sent.

The URL gives the model and whether it streams. A content block's key is its type.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NoReturn
from urllib.parse import unquote
from zlib import crc32

from agentloop.apis.base import Api, Memory, Response
from agentloop.apis.content import as_text, attachment, on_server, reply, texts, tokens, unknown
from agentloop.apis.providers import BEDROCK_PROVIDER
from agentloop.apis.streams import Folded, join_deltas
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import (
    are_messages,
    as_blocks,
    call_block,
    is_call,
    is_result,
    make_message,
    result_block,
    text_block,
    thinking,
)
from agentloop.trace.events import Failure, Message
from agentloop.trace.fields import (
    list_at,
    non_empty_fields,
    number_at,
    object_at,
    text_at,
    value_at,
)
from agentloop.trace.jsontext import Json, object_in

_PATH = re.compile(r"/model/(?P<model>[^?]+)/converse(?P<stream>-stream)?/?(?=\?|$)")
_PRELUDE = struct.Struct(">III")
"""The length of the frame, that of its headers, and a checksum of those two."""
_CHECKSUM_SIZE = 4
_STRING_TYPE = 7
"""The type of every header that Bedrock sends."""
_FILES = ("image", "document", "video", "audio")
_KINDS = ("text", "toolUse", "toolResult", "reasoningContent", *_FILES)


class Converse(Api):
    name = "converse"
    provider = BEDROCK_PROVIDER
    path = ""
    is_read_only = True

    def asks_for_reply(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        if not (called := _PATH.search(target)) or not are_messages(body.get("messages")):
            return None
        messages = [
            {"role": message.role, "content": message.content}
            for sent in body["messages"]
            for message in messages_of(sent)
        ]
        request = settings(body) | {"model": unquote(called["model"])}
        return request | ({"stream": True} if called["stream"] else {}) | {"messages": messages}

    def decode_reply(self, body: Json) -> Message | None:
        answer = reply_in(body)
        for call in filter(is_call, answer.content) if answer else ():
            call.setdefault("input", {})  # a stream gives nothing for a call with no arguments
        return answer

    def is_stream(self, body: bytes) -> bool:
        return _is_framed(body)

    def fold(self, stream: bytes) -> Folded:
        pieces: dict[str, list[Json]] = defaultdict(list)
        about: Json = {}
        error = None
        for headers, event in _frames(stream):
            kind = headers.get(":event-type")
            if fault := headers.get(":exception-type") or headers.get(":error-code"):
                error = {"__type": fault, "message": headers.get(":error-message", ""), **event}
                break
            if kind in ("contentBlockStart", "contentBlockDelta"):
                pieces[text_at(event, "contentBlockIndex")].append(_piece_of_block(event))
            elif kind in ("messageStop", "metadata"):
                about |= event
        content = [join_deltas(each, ("text", "input")) for each in pieces.values()]
        message = {"role": "assistant", "content": list(filter(None, content))}
        body = {**about, "output": {"message": message}} if content or about else None
        return Folded(body, "stopReason" in about, error)

    def decode_error(self, body: Any) -> tuple[str, str] | None:
        message = text_at(body, "message", "Message")
        return (text_at(body, "__type").rpartition("#")[2], message) if message else None

    def read_reply(
        self, response: Response, error: BaseException | None = None
    ) -> Message | Failure:
        """Parse a response, taking an error's kind from the `x-amzn-errortype` header."""
        answer = super().read_reply(response, error)
        if isinstance(answer, Failure):
            kind = text_at(answer.headers, "x-amzn-errortype").partition(":")[0]
            answer.error = kind or answer.error
        return answer

    def encode_error(self, status: int, kind: str, message: str) -> Json:
        return {"__type": kind, "message": message}

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise AgentloopError("Bedrock's Converse API can be recorded, but not sent or replayed.")

    encode_request = encode_reply = unfold = _refuse


CONVERSE = Converse()


def _piece_of_block(event: Json) -> Json:
    """Return what an event adds to its content block, in the shape of a whole block."""
    start, delta = object_at(event, "start"), object_at(event, "delta")
    text = text_at(delta, "text", "toolUse.input", "reasoningContent.text")
    if "text" in delta:
        return {"text": text}
    if "toolUse" in delta:
        return {"toolUse": {"input": text}}
    if "reasoningContent" in delta:
        return {"reasoningContent": {"reasoningText": {"text": text}}}
    if parts := list_at(delta, "toolResult"):
        return {"toolResult": {"content": parts}}
    return {key: start[key] for key in start if object_at(start, key)}


def _is_framed(body: bytes) -> bool:
    """Whether the body begins with a binary frame of an AWS event stream."""
    return len(body) >= _PRELUDE.size and _PRELUDE.unpack_from(body)[2] == crc32(body[:8])


def _frames(stream: bytes) -> Iterator[tuple[dict[str, str], Json]]:
    """Yield each frame's headers and payload, up to the first that is cut off or corrupt."""
    start = 0
    while _is_framed(stream[start : start + _PRELUDE.size]):
        length, headers_length, _ = _PRELUDE.unpack_from(stream, start)
        if not _PRELUDE.size + headers_length + _CHECKSUM_SIZE <= length <= len(stream) - start:
            return
        end = start + length - _CHECKSUM_SIZE
        if crc32(stream[start:end]) != int.from_bytes(stream[end : end + _CHECKSUM_SIZE], "big"):
            return
        inside = stream[start + _PRELUDE.size : end]
        yield _parse_headers(inside[:headers_length]), object_in(inside[headers_length:]) or {}
        start += length


def _parse_headers(data: bytes) -> dict[str, str]:
    headers = {}
    while data:
        name, data = data[1 : 1 + data[0]], data[1 + data[0] :]
        if not data or data[0] != _STRING_TYPE:
            break
        end = 3 + int.from_bytes(data[1:3], "big")
        headers[name.decode(errors="replace")] = data[3:end].decode(errors="replace")
        data = data[end:]
    return headers


def is_message(value: Any) -> bool:
    """Whether a logged value is a message in Converse's format."""
    has_role = text_at(value, "role") in ("user", "assistant", "system")
    return (
        has_role
        and not value.get("tool_calls")
        and any(
            isinstance(part, dict) and "type" not in part and not part.keys().isdisjoint(_KINDS)
            for part in list_at(value, "content")
        )
    )


def messages_of(value: Any) -> list[Message]:
    """Decode one message, as a list of one."""
    role, content = text_at(value, "role"), blocks(value_at(value, "content"))
    return [_reply(content) if role == "assistant" else make_message(role, content)]


def reply_in(response: Any) -> Message | None:
    """Parse the reply in a response body, or return None if it has none."""
    if not (message := object_at(response, "output.message")):
        return None
    answer = _reply(blocks(message.get("content")), text_at(response, "stopReason"))
    fresh, output, cached, stored = (
        number_at(response, f"usage.{kind}Tokens")
        for kind in ("input", "output", "cacheReadInput", "cacheWriteInput")
    )
    read = None if fresh is None else fresh + (cached or 0) + (stored or 0)
    counts = tokens(read, output, cached, stored)
    answer.usage = counts and counts | _tier(response)
    milliseconds = number_at(response, "metrics.latencyMs")
    answer.seconds = None if milliseconds is None else milliseconds / 1000
    return answer


def settings(request: Any) -> Json:
    """Decode a request's model, system prompt, tools and limits."""
    specs = (object_at(tool, "toolSpec") for tool in list_at(request, "toolConfig.tools"))
    choice = object_at(request, "toolConfig.toolChoice")
    forced = non_empty_fields(type=next(iter(choice), None), name=text_at(choice, "tool.name"))
    return non_empty_fields(
        model=text_at(request, "modelId"),
        system=blocks(value_at(request, "system")),
        tools=[_tool(spec) for spec in specs if spec],
        tool_choice=forced,
        max_tokens=value_at(request, "inferenceConfig.maxTokens"),
        **_tier(request),
    )


def blocks(content: Any) -> list[Json]:
    """Decode a message's content as the trace's blocks."""
    return [block for part in as_blocks(content) for block in _blocks_of(part)]


def _reply(content: list[Json], word: str = "") -> Message:
    """Build a reply, marking any result within it, and that result's call, as server-side."""
    answered = {block["tool_use_id"] for block in content if is_result(block)}
    return reply(
        [on_server(b) if text_at(b, "id", "tool_use_id") in answered else b for b in content], word
    )


def _tier(body: Any) -> Json:
    """Read the service tier and the speed, which have the same fields in requests and responses."""
    return non_empty_fields(
        service_tier=text_at(body, "serviceTier.type"),
        speed=text_at(body, "performanceConfig.latency"),
    )


def _tool(spec: Json) -> Json:
    schema = object_at(spec, "inputSchema.json")
    return non_empty_fields(
        name=spec.get("name"), description=spec.get("description"), input_schema=schema
    )


def _blocks_of(part: Json) -> list[Json]:
    if call := object_at(part, "toolUse"):
        block = call_block(text_at(call, "toolUseId"), text_at(call, "name"), call.get("input"))
        return [on_server(block) if call.get("type") == "server_tool_use" else block]
    if answer := object_at(part, "toolResult"):
        call_id, failed = text_at(answer, "toolUseId"), answer.get("status") == "error"
        return [result_block(call_id, blocks(answer.get("content")), is_error=failed)]
    if "json" in part:
        return [text_block(as_text(part["json"]))]
    if "reasoningContent" in part:
        return thinking(text_at(part, "reasoningContent.reasoningText.text"))
    if cited := list_at(part, "citationsContent.content"):
        return blocks(cited)
    for kind in _FILES:
        if file := object_at(part, kind):
            data = value_at(file, "source.bytes", "source.s3Location.uri", "source")
            return [attachment(f"{kind}/{text_at(file, 'format')}", data)]
    if part.keys() & {"text", "guardContent", "cachePoint"}:
        return texts(text_at(part, "text", "guardContent.text.text"))
    return [unknown(part, text_at(part, "type") or next(iter(part), ""))]
