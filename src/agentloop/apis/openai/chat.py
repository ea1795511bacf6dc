"""Chat Completions: OpenAI's, Azure's, and those of vLLM, Ollama, OpenRouter and the like."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

from agentloop.apis.base import Memory
from agentloop.apis.content import stop_reason
from agentloop.apis.openai.common import (
    OpenAi,
    Parts,
    argument_text,
    blocks_of,
    decode_function,
    invalid_arguments,
    system_message,
    tool_choice,
    with_arguments,
    with_messages,
)
from agentloop.apis.streams import DONE, EventReader, Folded, join_deltas, server_sent_event
from agentloop.apis.wire import (
    apply_wire,
    cached_decoder,
    own_settings,
    wire_at,
    with_wire,
    with_wire_diff,
    without_keys,
)
from agentloop.trace.blocks import (
    are_messages,
    as_blocks,
    as_sent,
    is_call,
    is_result,
    result_block,
    thinking,
)
from agentloop.trace.events import Message
from agentloop.trace.fields import list_at, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, object_in

_TRANSLATED = ("functions", "function_call", "max_completion_tokens", "stop")
_FINISH_REASONS = {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
_PARTS = Parts("text", "image_url")
_ROLES = {"assistant": "assistant", "system": "system", "developer": "system"}
_RESULT_ROLES = ("tool", "function")
_CUSTOM = "~custom"
"""The hint on a call of a tool that takes free text."""
_GROWING = "content refusal reasoning reasoning_content arguments input transcript data".split()
"""The fields whose text is streamed in pieces."""


class OpenAiChat(OpenAi):
    name = "openai-chat"
    path = "/chat/completions"
    nests = True
    usage_words = ("prompt", "completion")
    choice_keys = ("tool_choice", "function_call")
    stop_event = re.compile(rb'"finish_reason": ?"\w')
    last_event = re.compile(rb"data: ?\[DONE\]")

    def asks_for_reply(self, path: str) -> bool:
        return path.rstrip("/").endswith(self.path)

    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        if not are_messages(body.get("messages")):
            return None
        stop, deployment = body.get("stop"), re.search(r"/deployments/([^/?]+)/chat/", target)
        request = own_settings(body, *_TRANSLATED) | non_empty_fields(
            model=body.get("model") or (deployment and deployment[1]),
            tools=self.decode_tools(list_at(body, "tools"))
            or [decode_function(tool) for tool in list_at(body, "functions") if type(tool) is dict],
            tool_choice=tool_choice(value_at(body, "tool_choice", "function_call")),
            max_tokens=value_at(body, "max_completion_tokens", "max_tokens"),
            stop_sequences=[stop] if isinstance(stop, str) else stop,
        )
        request = with_messages(request, _decode_messages(body["messages"]))
        return self.with_settings_diff(request, body)

    def answer_format(self, schema: Json) -> Json:
        named = {"name": "answer", "strict": True, "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    def encode_request(self, target: str, request: Json) -> tuple[str, Json]:
        messages = _encode_messages([*system_message(request), *request["messages"]])
        return target, {**self.encode_settings(request), "messages": messages}

    def usual_settings(self, request: Json) -> Json:
        return own_settings(request) | non_empty_fields(
            **self.tool_fields(request),
            max_completion_tokens=request.get("max_tokens"),
            stop=request.get("stop_sequences"),
        )

    def choice_fields(self, request: Json, sent: Json) -> Json:
        """Use `function_call` with legacy `functions`. It can only force a call by name."""
        if sent.get("tools") or not sent.get("functions"):
            return super().choice_fields(request, sent)
        choice = request["tool_choice"]
        named = non_empty_fields(name=choice.get("name"))
        return {"function_call": named or ("none" if choice["type"] == "none" else "auto")}

    def streaming(self) -> Json:
        return {"stream": True, "stream_options": {"include_usage": True}}

    def decode_reply(self, body: Json) -> Message | None:
        sent = value_at(body, "choices.0.message")
        if not isinstance(sent, dict):
            return None
        message = _decode_message({**sent, "role": "assistant"})
        word = text_at(body, "choices.0.finish_reason")
        stop = "refusal" if sent.get("refusal") else stop_reason(word, message["content"])
        return self.reply_from(body, message, stop, {}, finish_reason=word)

    def usual_reply(self, reply: Message) -> Json:
        about = reply.reply or {}
        word = about.get("finish_reason") or _FINISH_REASONS.get(reply.stop_reason or "", "stop")
        message = _encode_message({**as_sent(reply), "content": blocks_of(reply)})
        choice = {"index": 0, "message": message, "finish_reason": word}
        return {"object": "chat.completion", "choices": [choice], **self.reply_fields(reply)}

    def fold(self, stream: bytes) -> Folded:
        events = EventReader(stream)
        body = _join_chunks([chunk for _, chunk in events])
        # Some servers give no finish reason, and some gateways close a broken stream as if whole.
        last_call = _decode_calls(object_at(body, "choices.0.message"))[-1:]
        seems_whole = events.reached_done and not invalid_arguments(last_call)
        complete = bool(text_at(body, "choices.0.finish_reason")) or seems_whole
        return Folded(body, complete, events.error)

    def unfold(self, folded: Folded, request: Json) -> bytes:
        usage_apart = bool(value_at(request, "stream_options.include_usage"))
        chunks = list(_split_body(folded.reply, usage_apart)) if folded.reply else []
        if isinstance(folded.error, dict):
            chunks.append(folded.error)
        last = f"data: {DONE}\n\n".encode() if folded.complete else b""
        return b"".join(map(server_sent_event, chunks)) + last


OPENAI_CHAT = OpenAiChat()


def _decode_messages(sent: list[Json]) -> list[Json]:
    """Decode messages. The API has one for each result, and the trace one for a turn's results."""
    messages: list[Json] = []
    results: list[Json] | None = None
    for message in sent:
        if message["role"] not in _RESULT_ROLES:
            messages.append(_decode_message(message))
            results = None
            continue
        if results is None:
            messages.append({"role": "user", "content": (results := [])})
        results.append(_decode_result(message))
    return messages


def _encode_messages(messages: list[Json]) -> list[Json]:
    """Encode messages, with tool results first, since they must directly follow their calls."""
    sent: list[Json] = []
    for message in messages:
        blocks = as_blocks(message.get("content"))
        results = list(filter(is_result, blocks))
        sent += (apply_wire(result, _usual_result(result)) for result in results)
        if len(results) < len(blocks) or not results:
            sent.append(_encode_message(message))
    return sent


@cached_decoder
def _decode_message(sent: Json) -> Json:
    role = _ROLES.get(sent["role"], "user")
    # Drop parts that look like the trace's calls and results, or they would pass for real ones.
    parts = _PARTS.decode(sent.get("content"))
    content = [part for part in parts if not is_call(part) and not is_result(part)]
    if role == "assistant":
        reasoning = thinking(text_at(sent, "reasoning_content", "reasoning"))
        content = [*reasoning, *content, *_decode_calls(sent)]
    message = {"role": role, "content": content}
    return with_wire_diff(message, _usual_message(message), sent)


def _encode_message(message: Json) -> Json:
    return apply_wire(message, _usual_message(message))


def _usual_message(message: Json) -> Json:
    parts, calls, reasoning = [], [], []
    for block in as_blocks(message.get("content")):
        if is_call(block):
            calls.append(apply_wire(block, _usual_call(block)))
        elif block.get("type") == "thinking" and type(block.get("thinking")) is str:
            reasoning.append(block["thinking"])
        elif not is_result(block):
            parts.append(block)
    sent = {"role": message["role"], "content": _PARTS.encode(parts)}
    if reasoning:
        sent["reasoning_content"] = "".join(reasoning)
    return {**sent, "content": sent["content"] or None, "tool_calls": calls} if calls else sent


def _decode_calls(message: Json) -> list[Json]:
    """Decode a message's tool calls. A legacy `function_call` gets the tool's name as its id."""
    calls = list_at(message, "tool_calls")
    if legacy := object_at(message, "function_call"):
        calls = [{"id": text_at(legacy, "name"), "type": "function", "function": legacy}]
    return [_decode_call(call) for call in calls if isinstance(call, dict)]


def _decode_call(sent: Json) -> Json:
    name = text_at(sent, "function.name", "custom.name")
    call = {"type": "tool_use", "id": text_at(sent, "id"), "name": name}
    if sent.get("type") == "custom":
        call = with_wire({**call, "input": {"input": value_at(sent, "custom.input")}}, {_CUSTOM: 1})
    else:
        call = with_arguments(call, value_at(sent, "function.arguments"))
    return with_wire_diff(call, _usual_call(call), sent)


def _usual_call(call: Json) -> Json:
    if wire_at(call, _CUSTOM):
        kind, given = "custom", {"input": value_at(call, "input.input")}
    else:
        kind, given = "function", {"arguments": argument_text(call)}
    return {"id": call.get("id"), "type": kind, kind: {"name": call.get("name"), **given}}


@cached_decoder
def _decode_result(sent: Json) -> Json:
    content = sent.get("content")
    result = result_block(
        text_at(sent, "tool_call_id", "name"),
        content if isinstance(content, str) else _PARTS.decode(content),
    )
    return with_wire_diff(result, _usual_result(result), sent)


def _usual_result(result: Json) -> Json:
    content = result.get("content")
    encoded = content if isinstance(content, str) else _PARTS.encode(as_blocks(content))
    return {"role": "tool", "tool_call_id": result.get("tool_use_id"), "content": encoded}


def _join_chunks(chunks: list[Json]) -> Json | None:
    """Join a stream's chunks into one body. Return None if they hold no choice."""
    body: Json = {}
    pieces = defaultdict(list)
    for chunk in chunks:
        for key, value in without_keys(chunk, "choices", "obfuscation").items():
            # The first id counts, but Azure opens with a chunk whose fields are all empty.
            if key not in ("id", "created") or not body.get(key):
                body[key] = value or body.get(key, value)
        for piece in list_at(chunk, "choices"):
            if isinstance(piece, dict):
                pieces[text_at(piece, "index").zfill(9)].append(piece)
    choices = [_join_choice(pieces[number]) for number in sorted(pieces)]
    return {**body, "object": "chat.completion", "choices": choices} if choices else None


def _join_choice(pieces: list[Json]) -> Json:
    choice = join_deltas([{"index": 0}, *pieces], _GROWING)
    message = {"role": "assistant", "content": None, **object_at(choice, "delta")}
    message["role"] = message["role"] or "assistant"
    contents = [content for each in pieces if (content := value_at(each, "delta.content"))]
    if list in map(type, contents):
        message["content"] = _join_parts(contents)
    if fragments := list_at(message, "tool_calls"):
        message["tool_calls"] = _join_calls([each for each in fragments if type(each) is dict])
    return {**without_keys(choice, "delta"), "message": message}


def _join_parts(contents: list[Any]) -> list[Any]:
    """Join content that came as lists of parts and as text, as Mistral's reasoning models send."""
    parts: list[Any] = []
    for kind, alike in groupby(contents, type):
        if kind is str:
            parts.append({"type": "text", "text": "".join(alike)})
        elif kind is list:
            parts += chain.from_iterable(alike)
    return parts


def _join_calls(fragments: list[Json]) -> list[Json]:
    """Join the streamed fragments of a message's tool calls into whole calls."""
    calls: list[Json] = []
    latest: dict[str, Json] = {}
    for fragment in fragments:
        index = text_at(fragment, "index")
        if index not in latest or _starts_new_call(fragment, latest[index]):
            latest[index] = {}
            calls.append(latest[index])
        call = latest[index]
        settled = ("index", "id") if call.get("id") else ("index",)
        call |= join_deltas([call, without_keys(fragment, *settled)], _GROWING)
    return calls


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


def _split_body(body: Json, usage_apart: bool) -> Iterator[Json]:
    """Split a body into chunks. With `usage_apart`, usage goes in a chunk with no choices."""
    head = without_keys(body, "choices", "usage") | {"object": "chat.completion.chunk"}
    usage = {"usage": body["usage"]} if "usage" in body else {}
    for choice in (each for each in list_at(body, "choices") if isinstance(each, dict)):
        index, message = value_at(choice, "index") or 0, object_at(choice, "message")
        calls = list_at(message, "tool_calls")
        deltas = [without_keys(message, "tool_calls") if calls else message]
        deltas += ({"tool_calls": [{**call, "index": number}]} for number, call in enumerate(calls))
        for delta in deltas:
            yield {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        last = {**without_keys(choice, "message"), "delta": {}}
        yield {**head, "choices": [last], **({} if usage_apart else usage)}
    if usage_apart and usage:
        yield {**head, "choices": [], **usage}
