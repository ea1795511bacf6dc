"""Translating the Responses API, whose server may store the history or single items of it."""

import re
from collections.abc import Iterator
from typing import Any

from agentloop.apis.base import Folded, Memory, Response
from agentloop.apis.openai import responses_stream
from agentloop.apis.openai.common import (
    OpenAi,
    blocks_of,
    decode_function,
    encode_function,
    encode_tool_choice,
    encode_usage,
    invalid_arguments,
    stop_reason,
    tool_choice,
    usage,
)
from agentloop.apis.openai.responses_input import decode_input, encode_input, remember_items
from agentloop.apis.openai.responses_items import (
    as_parts,
    decode_item,
    encode_items,
    kind_of,
    without_stored_items,
)
from agentloop.apis.translated import (
    cached_decoder,
    own_settings,
    reply_of,
    system_message,
    with_messages,
)
from agentloop.apis.wire import apply_wire, wire_at, with_wire, with_wire_diff
from agentloop.trace.blocks import SYSTEM_WIRE, as_blocks, prose_in
from agentloop.trace.events import Message
from agentloop.trace.fields import list_at, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, object_in

_INPUT = "~input"
"""The hint that the input was a `string`, or `absent` or null."""
_TOOLS_ITEM = "~tools_item"
"""The hint that the tools were listed in the input's first item. It holds the rest of that item."""
_COMPACT = "~compact"
"""The hint that the request went to `/responses/compact`."""
_ECHOED: Json = {
    **dict.fromkeys(["instructions", "max_output_tokens", "max_tool_calls", "user", "prompt"]),
    **dict.fromkeys(["previous_response_id", "conversation", "reasoning", "safety_identifier"]),
    **dict.fromkeys(["prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"]),
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "metadata": {},
    "temperature": 1.0,
    "top_p": 1.0,
    "top_logprobs": 0,
    "truncation": "disabled",
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "store": True,
    "background": False,
    "text": {"format": {"type": "text"}},
}
"""The settings that every reply repeats, with their defaults. The trace holds them only once."""
_NOT_READY = ("queued", "in_progress")


class OpenAiResponses(OpenAi):
    name = "openai-responses"
    path = "/responses"
    history_key = "input"
    last_event = re.compile(
        rb'(event: ?|data: ?\{"type": ?")(response\.(completed|incomplete|failed)|error)\b'
        rb"|data: ?\[DONE\]"
    )

    def asks_for_reply(self, path: str) -> bool:
        return path.rstrip("/").removesuffix("/compact").endswith(self.path)

    def only_compacts(self, request: Json) -> bool:
        return bool(wire_at(request, _COMPACT))

    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        given = body.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given or []
        is_request = "input" in body or "model" in body or "prompt" in body
        if not is_request or type(items) is not list or any(type(i) is not dict for i in items):
            return None
        hints: Json = {_COMPACT: 1} if re.search(r"/compact/?(\?|$)", target) else {}
        if items and kind_of(items[0]) == "additional_tools" and not body.get("tools"):
            listing, *items = items
            hints[_TOOLS_ITEM] = {key: listing[key] for key in listing if key != "tools"}
            body = {**body, "tools": list_at(listing, "tools")}
        request = own_settings(
            body, "input", "instructions", "max_output_tokens"
        ) | non_empty_fields(
            system=text_at(body, "instructions"),
            tools=[_decode_tool(tool) for tool in list_at(body, "tools") if type(tool) is dict],
            tool_choice=_tool_choice(body.get("tool_choice")),
            max_tokens=body.get("max_output_tokens"),
        )
        messages = decode_input(items, memory)
        if "system" in request or request.get("previous_response_id"):
            request["messages"] = messages
        else:
            request = with_messages(request, messages)
        if type(given) is not list:
            odd = {"input": given} if "input" in body and not items else {}
            hints |= {_INPUT: "string" if items else "absent", **odd}
        return self.with_settings_diff(with_wire(request, hints), body)

    def answer_format(self, schema: Json) -> Json:
        named = {"name": "answer", "strict": True, "schema": schema}
        return {"text": {"format": {"type": "json_schema", **named}}}

    def encode_request(self, target: str, request: Json) -> tuple[str, Json]:
        first = system_message(request) if SYSTEM_WIRE in request else []
        body, form = self.encode_settings(request), wire_at(request, _INPUT)
        listing = []
        if type(item := wire_at(request, _TOOLS_ITEM)) is dict and "tools" in body:
            listing.append({**item, "tools": body.pop("tools")})
        match listing + encode_input([*first, *request["messages"]]):
            case [{"role": "user", "content": str(text)}] if form == "string":
                return target, {**body, "input": text}
            case items:
                return target, {**body, "input": items} if items or form != "absent" else body

    def usual_settings(self, request: Json) -> Json:
        choice, is_message = request.get("tool_choice"), SYSTEM_WIRE in request
        named = {"type": "function", "name": value_at(choice, "name")}
        return own_settings(request) | non_empty_fields(
            instructions=None if is_message else prose_in(as_blocks(request.get("system"))),
            tools=[apply_wire(tool, _usual_tool(tool)) for tool in as_blocks(request.get("tools"))],
            tool_choice=encode_tool_choice(choice, named),
            max_output_tokens=request.get("max_tokens"),
        )

    def decode_reply(self, body: Json) -> Message | None:
        if not isinstance(body.get("output"), list) or body.get("status") == "failed":
            return None
        items = [item for item in body["output"] if isinstance(item, dict)]
        if is_compaction := body.get("object") == "response.compaction":
            # The messages that it keeps are the client's own, and go into the wire diff.
            items = [item for item in items if kind_of(item).startswith("compaction")]
        content = [block for item in items for block in decode_item(item)]
        word = "compaction" if is_compaction else _finish_reason(body, items)
        raw_arguments = {
            text_at(item, "call_id", "id"): text
            for item in items
            if kind_of(item) == "function_call"
            and (text := invalid_arguments(item.get("arguments"))) is not None
        }
        reply = reply_of(
            {"content": content},
            stop_reason=stop_reason(word, content),
            raw_arguments=raw_arguments or None,
            usage=_decode_usage(body, items),
            reply=non_empty_fields(
                id=body.get("id"), model=body.get("model"), status=body.get("status")
            ),
        )
        return self.with_reply_diff(reply, {key: body[key] for key in body if key not in _ECHOED})

    def usual_reply(self, reply: Message) -> Json:
        about = reply.reply or {}
        reason = {"max_tokens": "max_output_tokens"}.get(reply.stop_reason or "")
        # Only a scripted reply has text blocks with no wire diff.
        blocks = [
            as_parts(each) if each.keys() == {"type", "text"} else each for each in blocks_of(reply)
        ]
        return {
            "object": "response",
            "status": about.get("status") or ("incomplete" if reason else "completed"),
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "output": [item for item, _ in encode_items(blocks)],
        } | non_empty_fields(
            id=about.get("id"),
            model=about.get("model"),
            usage=reply.usage and encode_usage(reply.usage, "input", "output"),
            service_tier=value_at(reply.usage, "service_tier"),
        )

    def encode_reply(self, reply: Message, request: Json) -> Json:
        if self.only_compacts(request):
            return super().encode_reply(reply, request)
        asked = self.encode_settings(request)
        echo = {key: asked.get(key, default) for key, default in _ECHOED.items()}
        if isinstance(echo["conversation"], str):
            echo["conversation"] = {"id": echo["conversation"]}
        return echo | super().encode_reply(reply, request)

    def settings_to_resend(self, settings: Json) -> Json:
        """Also keep the hint that tools were listed in the input, so that they go there again."""
        listed = non_empty_fields(**{_TOOLS_ITEM: wire_at(settings, _TOOLS_ITEM)})
        return with_wire(super().settings_to_resend(settings), listed)

    def fold(self, stream: bytes) -> Folded:
        return responses_stream.fold(stream)

    def unfold(self, folded: Folded, request: Json) -> bytes:
        return responses_stream.unfold(folded)

    def held_as(self, request: Json, reply: Message) -> str | None:
        # Even without `store`, since some servers keep the latest replies anyway.
        return _conversation_id(request) or text_at(reply.reply, "id") or None

    def continued_from(self, request: Json) -> str | None:
        return text_at(request, "previous_response_id") or _conversation_id(request) or None

    def held_settings(self, request: Json) -> Json:
        """Return the system prompt and tools only if they were input items, which are stored."""
        held = ["system", SYSTEM_WIRE] * (SYSTEM_WIRE in request)
        held += ["tools"] * bool(wire_at(request, _TOOLS_ITEM))
        return {key: request[key] for key in held if key in request}

    def without_held_history(self, request: Json) -> Json:
        """Drop `previous_response_id`. Keep `conversation`, so that the server appends to it."""
        return {key: value for key, value in request.items() if key != "previous_response_id"}

    def remember(self, reply: Message, request: Json, memory: Memory) -> None:
        items = [item for item, _ in encode_items(reply.content)]
        remember_items(items, memory, stored=request.get("store") is not False)

    def self_contained(self, message: Json) -> Json:
        content = as_blocks(message.get("content"))
        changed = without_stored_items(content)
        return message if changed == content else {**message, "content": changed}

    def deferred_as(self, response: Response) -> str | None:
        body = object_in(response.body) if response.status == 200 else None
        return text_at(body, "id") if text_at(body, "status") in _NOT_READY else None

    def fetches(self, path: str) -> str | None:
        match = re.search(r"/responses/([^/]+)$", path)
        return match[1] if match else None

    def stand_in(self, method: str, path: str, names: Iterator[str]) -> Json | None:
        if method != "POST" or not path.endswith("/conversations"):
            return None
        name = next(names, "conv_not_recorded")
        return {"id": name, "object": "conversation", "created_at": 0, "metadata": {}}


OPENAI_RESPONSES = OpenAiResponses()


def _conversation_id(request: Json) -> str:
    return text_at(request, "conversation", "conversation.id")


def _finish_reason(body: Json, items: list[Json]) -> str:
    """Return the reason why the reply stopped, in Chat Completions' terms where there are any."""
    if any(text_at(item, "content.0.type") == "refusal" for item in items):
        return "content_filter"
    status = text_at(body, "status") or "completed"
    return "stop" if status == "completed" else text_at(body, "incomplete_details.reason") or status


def _decode_usage(body: Json, items: list[Json]) -> Json | None:
    counts = usage(object_at(body, "usage"))
    searches = sum(kind_of(item) == "web_search_call" for item in items)
    return counts and counts | non_empty_fields(
        service_tier=body.get("service_tier"),
        server_tool_use={"web_search_requests": searches} if searches else None,
    )


def _tool_choice(sent: Any) -> Json | None:
    """Decode a tool choice. An object with only a `type` forces a built-in tool."""
    is_built_in = isinstance(sent, dict) and sent.keys() == {"type"}
    return {"type": "tool", "name": sent["type"]} if is_built_in else tool_choice(sent)


@cached_decoder
def _decode_tool(sent: Json) -> Json:
    """Decode a tool definition. One that is not a function stays as it is, and keeps its `type`."""
    tool = decode_function(sent) if sent.get("type", "function") == "function" else sent
    return with_wire_diff(tool, _usual_tool(tool), sent)


def _usual_tool(tool: Json) -> Json:
    """Encode a tool, with `strict` off, or the server would make every argument required."""
    return (
        tool if "type" in tool else {"type": "function", **encode_function(tool), "strict": False}
    )
