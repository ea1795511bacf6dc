"""Assembling a Gemini stream into one response body, and splitting a body into a stream.

Each event is a partial response. Without `alt=sse` they come as one JSON array.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from agentloop.apis.base import Folded, server_sent_event, server_sent_events
from agentloop.apis.gemini.contents import join_text_parts, parts_of
from agentloop.trace.fields import has, list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, dumps, loads, object_in

_BARE_ERROR = re.compile(rb'^\{\s*"error".*', re.MULTILINE | re.DOTALL)
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[['"](.*?)['"]\]""")
_MAX_PATH_DEPTH = 100
"""The most steps of a JSON path that are followed, since each takes a recursive call."""


def fold(stream: bytes) -> Folded:
    body: Json = {}
    candidates: dict[str, Json] = {}
    parts: dict[str, list[Json]] = {}
    error = None
    for chunk in _chunks_in(stream):
        if not isinstance(chunk, dict) or "error" in chunk:
            error = chunk
            break
        body |= chunk
        for given in list_at(chunk, "candidates"):
            if isinstance(given, dict):
                number = text_at(given, "index") or "0"
                candidates[number] = candidates.get(number, {}) | given
                for part in parts_of(given.get("content")):
                    _add_part(parts.setdefault(number, []), part)
    for number, given_parts in parts.items():
        whole = [part for part, _ in join_text_parts(given_parts)]
        candidates[number]["content"] = {"role": "model", "parts": whole}
    if candidates:
        body["candidates"] = list(candidates.values())
    has_ended = text_at(body, "candidates.0.finishReason", "promptFeedback.blockReason")
    return Folded(body or None, bool(has_ended) and error is None, error)


def unfold(folded: Folded, *, as_array: bool) -> bytes:
    chunks = [folded.reply] if folded.reply else []
    errors = [folded.error] if isinstance(folded.error, dict) else []
    if as_array:
        return dumps(chunks + errors)
    return b"".join([*map(server_sent_event, chunks), *map(dumps, errors)])


def _chunks_in(stream: bytes) -> Iterator[Any]:
    """Yield each chunk, or its text if it is invalid. Skip an invalid last one, as cut off."""
    if stream.lstrip().startswith(b"["):
        with suppress(ValueError):
            yield from loads(stream)
        return
    events = [data for _, data in server_sent_events(stream) if data]
    for position, data in enumerate(events, 1):
        if (chunk := object_in(data)) is not None or position < len(events):
            yield data if chunk is None else chunk
    if bare := _BARE_ERROR.search(stream):
        yield object_in(bare[0]) or bare[0].decode(errors="replace")


def _add_part(parts: list[Json], part: Json) -> None:
    """Append a part, or merge it into the last call if that call's arguments are streamed."""
    piece = object_at(part, "functionCall")
    if parts and value_at(parts[-1], "functionCall.willContinue") and "functionCall" in part:
        call = parts[-1]["functionCall"]
        parts[-1] = part | parts[-1]
        if not piece.get("willContinue"):
            del call["willContinue"]
    else:
        call = piece
        parts.append(part)
    for argument in list_at(piece, "partialArgs"):
        call["args"] = _with_piece(
            call.get("args"), _parse_path(text_at(argument, "jsonPath")), argument
        )
    call.pop("partialArgs", None)


def _parse_path(path: str) -> list[str | int]:
    steps = _PATH_STEP.findall(path)[:_MAX_PATH_DEPTH]
    return [int(index) if index else name or quoted for name, index, quoted in steps]


def _with_piece(value: Any, steps: list[str | int], piece: Any) -> Any:
    """Return `value` with a streamed piece of an argument added at the path `steps`."""
    if not steps:
        if has(piece, "stringValue"):
            return (value if isinstance(value, str) else "") + text_at(piece, "stringValue")
        return value_at(piece, "numberValue", "boolValue")
    step, *rest = steps
    if isinstance(step, str):
        known = value if isinstance(value, dict) else {}
        return {**known, step: _with_piece(known.get(step), rest, piece)}
    items = value if isinstance(value, list) else []
    return [
        *items[:step],
        _with_piece(next(iter(items[step:]), None), rest, piece),
        *items[step + 1 :],
    ]
