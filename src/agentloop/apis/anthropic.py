"""An event stream folded into the message that it delivers, and a message unfolded into one.

The SDK's own folding hides failures: it completes cut-off arguments and accepts a stream that
never ends. A folded message has two keys beyond the API's, so that nothing is lost:
`raw_arguments` (by call id, text that was not a JSON object) and `unknown_events`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from agentloop.trace.jsontext import Json, dumps, loads, object_in

_APPENDS_TO = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}
_OVERWRITES = ("signature_delta", "compaction_delta")
_SENT_LAST = ("stop_reason", "stop_sequence", "stop_details")
_NOT_THE_APIS = ("raw_arguments", "unknown_events")


class Folded(NamedTuple):
    """What a stream delivered."""

    message: Json | None
    """As far as it came; None if it never began."""
    complete: bool
    error: Any = None
    """The `error` event, or the text of one that made no sense."""


def fold(stream: bytes) -> Folded:
    folder = _Folder()
    events = [(name, data) for name, data in _events_in(stream) if data and name != "ping"]
    for position, (name, data) in enumerate(events, 1):
        if name == "error":  # a gateway's need not be JSON, or have a type
            return Folded(folder.message(), False, object_in(data) or data)
        try:
            event = loads(data)
            if event["type"] == "error":
                return Folded(folder.message(), False, event)
            if event["type"] == "message_stop":
                message = folder.message()
                return Folded(message, message is not None)
            folder.apply(event)
        except (ValueError, LookupError, TypeError, AttributeError):
            cut_off = position == len(events)
            return Folded(folder.message(), False, None if cut_off else data)
    return Folded(folder.message(), False)


def _events_in(stream: bytes) -> Iterator[tuple[str, str]]:
    """The name and the data of each."""
    text = re.sub("\r\n?", "\n", stream.decode("utf-8-sig", errors="replace"))
    for event in text.split("\n\n"):
        name, data = "", []
        for line in event.split("\n"):
            if line.startswith("data:"):
                data.append(line[5:])
            elif line.startswith("event:"):
                name = line[6:]
        yield name.strip(), "\n".join(data).strip()


class _Folder:
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def apply(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._message = {**event["message"]}
                given = self._message.get("content") or []
                self._blocks = {index: {**block} for index, block in enumerate(given)}
            case "content_block_start":
                self._blocks[event["index"]] = {**event["content_block"]}
                if self._message.get("incomplete_content"):  # the reply went on after all
                    self._message["incomplete_content"] = []
                if event["content_block"].get("type") == "fallback":
                    self._message["model"] = event["content_block"]["to"]["model"]
            case "content_block_delta":
                self._extend_block(event)
            case "content_block_stop":
                if event.get("incomplete"):
                    self._set_aside(event["index"])
            case "message_delta":
                self._extend_message(event)
            case "ping":
                pass
            case _:
                self._message.setdefault("unknown_events", []).append(event)

    def message(self) -> Json | None:
        if not self._message:
            return None
        raw_arguments = {}
        for index, block in self._blocks.items():
            if text := self._join(index, block):
                arguments = object_in(text)
                if arguments is None:
                    raw_arguments[str(block.get("id", ""))] = text
                else:
                    block["input"] = arguments
        message = {**self._message, "content": list(self._blocks.values())}
        return {**message, "raw_arguments": raw_arguments} if raw_arguments else message

    def _extend_block(self, event: Json) -> None:
        block, delta = self._blocks[event["index"]], {**event["delta"]}
        kind = delta.pop("type")
        if field := _APPENDS_TO.get(kind):
            self._pieces[event["index"]][field].append(str(delta[field]))
        elif kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or []), delta["citation"]]
        elif kind in _OVERWRITES:
            block |= delta
        else:
            self._message.setdefault("unknown_events", []).append(event)

    def _extend_message(self, event: Json) -> None:
        # Counts are totals so far, and a null leaves the earlier value standing.
        usage = {**(self._message.get("usage") or {}), **_given(event.get("usage") or {})}
        beside = {key: value for key, value in event.items() if key not in ("type", "delta")}
        for key in event["delta"]:
            self._message.setdefault(key, None)
        self._message |= {**_given(event["delta"]), **_given(beside), "usage": usage}

    def _set_aside(self, index: int) -> None:
        """Move a block that the server abandoned to where an unstreamed reply would hold it."""
        block = self._blocks.pop(index)
        arguments = self._join(index, block)
        if block.pop("input", None) is not None:
            block |= {"tool_use_id": block.pop("id", None), "partial_json": arguments}
        self._message["incomplete_content"] = [{**block, "type": f"incomplete_{block['type']}"}]

    def _join(self, index: int, block: Json) -> str:
        """Put a block's text together, and return that of its arguments."""
        pieces = self._pieces.pop(index, {})
        arguments = "".join(pieces.pop("partial_json", []))
        for field, parts in pieces.items():
            block[field] = str(block.get(field) or "") + "".join(parts)
        return arguments


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def unstreamed(message: Json) -> Json:
    """A folded message as the API sends it whole."""
    return {key: value for key, value in message.items() if key not in _NOT_THE_APIS}


def unfold(folded: Folded) -> bytes:
    """The stream that folds into `folded`."""
    events = list(_events_of(folded.message, folded.complete)) if folded.message else []
    if isinstance(folded.error, dict):
        events.append({**folded.error, "type": "error"})
    return b"".join(b"event: %s\ndata: %s\n\n" % (_name(event), dumps(event)) for event in events)


def _name(event: Json) -> bytes:
    return str(event.get("type")).encode(errors="replace")


def _events_of(message: Json, complete: bool) -> Iterator[Json]:
    ending = {key: message[key] for key in _SENT_LAST if key in message}
    start = {**unstreamed(message), **dict.fromkeys(ending), "content": []}
    yield {"type": "message_start", "message": start}
    unknown = message.get("unknown_events", [])
    for index, block in enumerate(message["content"]):
        raw = message.get("raw_arguments", {}).get(str(block.get("id", "")))
        opening, deltas = _split(block, raw)
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield from (event for event in unknown if event.get("index") == index)
        if complete or index < len(message["content"]) - 1:
            yield {"type": "content_block_stop", "index": index}
    yield from (event for event in unknown if "index" not in event)
    if complete or ending.get("stop_reason"):
        yield {"type": "message_delta", "delta": ending, "usage": message.get("usage") or {}}
    if complete:
        yield {"type": "message_stop"}


def _split(block: Json, raw_arguments: str | None) -> tuple[Json, list[Json]]:
    """A block as it opens, and the deltas that fill it."""
    kind = block.get("type")
    if raw_arguments is not None or isinstance(block.get("input"), dict):
        text = dumps(block["input"]).decode() if raw_arguments is None else raw_arguments
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    if kind not in ("text", "thinking"):
        return block, []
    opening, deltas = {**block, kind: ""}, [{"type": f"{kind}_delta", kind: block.get(kind, "")}]
    if block.get("signature"):
        opening["signature"] = ""
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    if isinstance(block.get("citations"), list):
        opening["citations"] = []
        deltas += [{"type": "citations_delta", "citation": each} for each in block["citations"]]
    return opening, deltas
