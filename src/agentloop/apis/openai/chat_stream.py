"""Assembling a Chat Completions stream into one body, and splitting a body into a stream."""

from collections.abc import Iterator
from typing import Any

from agentloop.apis.base import Folded, server_sent_event, server_sent_events
from agentloop.apis.openai.common import invalid_arguments
from agentloop.trace.fields import list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, object_in

DONE = "[DONE]"

_GROWING_TEXT = {"content", "refusal", "reasoning", "reasoning_content", "arguments", "input"}
_GROWING_TEXT |= {"transcript", "data"}
_PER_CHUNK_KEYS = ("choices", "obfuscation")


def fold(stream: bytes) -> Folded:
    folder = _StreamFolder()
    events = [data for _, data in server_sent_events(stream) if data]
    for position, data in enumerate(events, 1):
        if data == DONE:
            body = folder.body()
            return Folded(body, body is not None and not _ends_in_mid_call(body["choices"][0]))
        chunk = object_in(data)
        if chunk is None and position == len(events):  # cut off
            break
        if chunk is None or chunk.get("error") or chunk.get("object") == "error":
            return Folded(folder.body(), False, chunk or data)
        folder.apply(chunk)
    # Some servers send no last event.
    return Folded(folder.body(), bool(text_at(folder.body(), "choices.0.finish_reason")))


def _ends_in_mid_call(choice: Json) -> bool:
    """Whether there is no finish reason, and the last call's arguments are cut off.

    Some servers give no finish reason, and some gateways close a broken stream as if complete.
    """
    calls = [] if text_at(choice, "finish_reason") else list_at(choice, "message.tool_calls")
    return any(invalid_arguments(value_at(call, "function.arguments")) for call in calls[-1:])


def unfold(folded: Folded, usage_apart: bool) -> bytes:
    """Split a body into a stream. With `usage_apart`, usage goes in a chunk with no choices."""
    chunks = list(_chunks_of(folded.reply, usage_apart)) if folded.reply else []
    if isinstance(folded.error, dict):
        chunks.append(folded.error)
    last = f"data: {DONE}\n\n".encode() if folded.complete else b""
    return b"".join(map(server_sent_event, chunks)) + last


class _StreamFolder:
    def __init__(self) -> None:
        self.choices: dict[str, Json] = {}
        self._body: Json = {}
        self._latest: dict[tuple[str, str], Json] = {}
        """The call that a fragment would extend, by choice number and call index."""

    def apply(self, chunk: Json) -> None:
        for key, value in chunk.items():
            # The first id counts, but Azure opens with a chunk whose fields are all empty.
            is_settled = key in ("id", "created") and self._body.get(key)
            if key not in _PER_CHUNK_KEYS and not is_settled:
                self._body[key] = value or self._body.get(key, value)
        for given in list_at(chunk, "choices"):
            if not isinstance(given, dict):
                continue
            number, delta = text_at(given, "index") or "0", object_at(given, "delta")
            opening = {"index": 0, "message": {"role": "assistant", "content": None}}
            choice = self.choices.setdefault(number, opening)
            _merge(choice, {key: given[key] for key in given if key not in ("delta", "message")})
            fragments = list_at(delta, "tool_calls")
            others = {key: delta[key] for key in delta if key != "tool_calls" or not fragments}
            _merge(choice["message"], others)
            for fragment in fragments:
                if isinstance(fragment, dict):
                    self._add_to_call(number, fragment)

    def body(self) -> Json | None:
        choices = [self.choices[key] for key in sorted(self.choices, key=lambda key: key.zfill(9))]
        return {**self._body, "object": "chat.completion", "choices": choices} if choices else None

    def _add_to_call(self, number: str, fragment: Json) -> None:
        message, index = self.choices[number]["message"], text_at(fragment, "index")
        call = self._latest.get((number, index))
        if call is None or _starts_new_call(fragment, call):
            call = self._latest[number, index] = {}
            message["tool_calls"] = [*list_at(message, "tool_calls"), call]
        settled = ("index", "id") if call.get("id") else ("index",)
        _merge(call, {key: fragment[key] for key in fragment if key not in settled})


def _starts_new_call(fragment: Json, call: Json) -> bool:
    """Whether a fragment starts a new call, and does not continue `call`.

    Some servers give every call the same index or none, and some give every fragment a new id.
    """
    name, known = (text_at(each, "function.name", "custom.name") for each in (fragment, call))
    if not name or not known or name != known:
        return bool(name and known)
    more, so_far = (value_at(each, "function.arguments") for each in (fragment, call))
    has_new_id = text_at(fragment, "id") not in ("", text_at(call, "id"))
    if not so_far:
        return has_new_id and not more
    is_whole = not isinstance(so_far, str) or object_in(so_far) is not None
    return is_whole and (has_new_id or bool(more))


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        old = whole.get(key)
        grows = type(value) is list or (type(value) is str and key in _GROWING_TEXT)
        if type(value) is dict and type(old) is dict and key != "arguments":
            _merge(old, value)
        elif grows and type(old) is type(value):
            whole[key] += value
        elif value or old is None:
            whole[key] = value


def _chunks_of(body: Json, usage_apart: bool) -> Iterator[Json]:
    head = {key: body[key] for key in body if key not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    usage = {key: body[key] for key in ("usage",) if key in body}
    for choice in (each for each in list_at(body, "choices") if isinstance(each, dict)):
        index = value_at(choice, "index") or 0
        for delta in _deltas_of(object_at(choice, "message")):
            yield {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        last = {key: choice[key] for key in choice if key != "message"}
        yield {**head, "choices": [{**last, "delta": {}}], **({} if usage_apart else usage)}
    if usage_apart and usage:
        yield {**head, "choices": [], **usage}


def _deltas_of(message: Json) -> Iterator[Json]:
    calls: list[Any] = list_at(message, "tool_calls")
    yield {key: message[key] for key in message if key != "tool_calls" or not calls}
    for index, call in enumerate(calls):
        yield {"tool_calls": [{**call, "index": index}]}
