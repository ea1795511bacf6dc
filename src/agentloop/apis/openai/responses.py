"""Translating the Responses API, whose server may store the history or single items of it."""

import re
from collections.abc import Iterator

from agentloop.apis.base import Memory, Response
from agentloop.apis.content import stop_reason
from agentloop.apis.openai.common import (
    OpenAi,
    blocks_of,
    system_message,
    tool_choice,
    with_messages,
)
from agentloop.apis.openai.responses_items import (
    as_parts,
    decode_input,
    decode_item,
    encode_input,
    encode_items,
    kind_of,
    remember_items,
    without_stored_items,
)
from agentloop.apis.streams import EventReader, Folded, server_sent_event
from agentloop.apis.wire import own_settings, wire_at, with_wire, without_keys
from agentloop.trace.blocks import SYSTEM_WIRE, as_blocks, prose_in
from agentloop.trace.events import Message
from agentloop.trace.fields import list_at, non_empty_fields, object_at, text_at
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

FINAL_EVENTS = ("response.completed", "response.incomplete")
_STREAMED_TEXTS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
}
"""For each kind of call and of part, the field that is streamed, and the name of its events."""
_PART_LISTS = {"summary": "reasoning_summary_part", "content": "content_part"}


class OpenAiResponses(OpenAi):
    name = "openai-responses"
    path = "/responses"
    history_key = "input"
    nests = False
    usage_words = ("input", "output")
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
            hints[_TOOLS_ITEM] = without_keys(listing, "tools")
            body = {**body, "tools": list_at(listing, "tools")}
        choice = body.get("tool_choice")
        if isinstance(choice, dict) and choice.keys() == {"type"}:  # it forces a built-in tool
            choice = {"name": choice["type"]}
        request = own_settings(body, "input", "instructions", "max_output_tokens")
        request |= non_empty_fields(
            system=text_at(body, "instructions"),
            tools=self.decode_tools(list_at(body, "tools")),
            tool_choice=tool_choice(choice),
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
        system = None if SYSTEM_WIRE in request else request.get("system")
        return own_settings(request) | non_empty_fields(
            instructions=prose_in(as_blocks(system)),
            **self.tool_fields(request),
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
        stop = "compaction" if is_compaction else stop_reason(_finish_reason(body, items), content)
        searches = sum(kind_of(item) == "web_search_call" for item in items)
        billed = {"server_tool_use": {"web_search_requests": searches}} if searches else {}
        body = without_keys(body, *_ECHOED)
        return self.reply_from(body, {"content": content}, stop, billed, status=body.get("status"))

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
            **self.reply_fields(reply),
        }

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
        events = EventReader(stream)
        response: Json = {}
        items: dict[int, Json] = {}
        pieces: dict[int, list[str]] = {}  # the text so far of each item that is not done
        for kind, event in events:
            index = event.get("output_index")
            place = index if type(index) is int else len(items) - (not kind.endswith("item.added"))
            response = object_at(event, "response") or response
            if kind in FINAL_EVENTS:
                # The last event may lack the items, or hold them in a form that was never final.
                done = [items[at] for at in sorted(items) if at not in pieces]
                output = max(done, list_at(response, "output"), key=len)
                if kind == "response.completed" and len(output) < len(items):
                    break  # an item was never done
                return Folded({**response, "output": output}, True)
            if kind == "response.output_item.added":
                items[place], pieces[place] = object_at(event, "item"), []
            elif kind == "response.output_item.done":
                items[place] = object_at(event, "item")
                pieces.pop(place, None)
            elif kind.endswith(".delta") and place in pieces:
                pieces[place].append(text_at(event, "delta"))
        output = [_with_text(items[at], "".join(pieces.get(at, []))) for at in sorted(items)]
        return Folded({**response, "output": output} if response else None, False, events.error)

    def unfold(self, folded: Folded, request: Json) -> bytes:
        events = list(_stream_events(folded.reply, folded.complete)) if folded.reply else []
        events = [{**event, "sequence_number": number} for number, event in enumerate(events)]
        if isinstance(folded.error, dict):
            events.append(folded.error)
        return b"".join(server_sent_event(event, text_at(event, "type")) for event in events)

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
        return without_keys(request, "previous_response_id")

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
    """Return the API's word for why the reply stopped."""
    if any(text_at(item, "content.0.type") == "refusal" for item in items):
        return "refusal"
    status = text_at(body, "status") or "completed"
    return status if status == "completed" else text_at(body, "incomplete_details.reason") or status


def _with_text(item: Json, text: str) -> Json:
    """Return an unfinished item with the text that has come for it so far."""
    if text and item.get("type") == "message":
        return {**item, "content": [{"type": "output_text", "text": text, "annotations": []}]}
    streamed = _STREAMED_TEXTS.get(text_at(item, "type"))
    return {**item, streamed[0]: text} if text and streamed else item


def _stream_events(response: Json, complete: bool) -> Iterator[Json]:
    opening = {**response, "status": "in_progress", "output": []}
    if complete:
        opening |= {"usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    items = (item for item in list_at(response, "output") if isinstance(item, dict))
    for index, item in enumerate(items):
        emptied, events = _split_item(item)
        yield {"type": "response.output_item.added", "output_index": index, "item": emptied}
        where = {"output_index": index, "item_id": item.get("id")}
        yield from ({"type": f"response.{kind}", **where, **fields} for kind, fields in events)
        if complete or item.get("status") != "in_progress":
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if complete:
        ending = "incomplete" if response.get("status") == "incomplete" else "completed"
        yield {"type": f"response.{ending}", "response": response}


def _split_item(item: Json) -> tuple[Json, list[tuple[str, Json]]]:
    """Split an item into the form that opens it, and the type and fields of the events after."""
    if streamed := _STREAMED_TEXTS.get(text_at(item, "type")):
        field, kind = streamed
        done = {field: item.get(field), "name": item.get("name")}
        events = [(f"{kind}.delta", {"delta": item.get(field)}), (f"{kind}.done", done)]
        return {**item, field: ""}, events
    has_parts = item.get("type") in ("message", "reasoning")
    keys = [key for key in _PART_LISTS if has_parts and list_at(item, key)]
    return item | {key: [] for key in keys}, [
        (kind, {f"{key}_index": number, **fields})
        for key in keys
        for number, part in enumerate(item[key])
        for kind, fields in _part_events(part, _PART_LISTS[key])
    ]


def _part_events(part: Json, part_kind: str) -> Iterator[tuple[str, Json]]:
    if not (streamed := _STREAMED_TEXTS.get(text_at(part, "type"))):
        return
    (field, kind), annotations = streamed, list_at(part, "annotations")
    opening = {**part, field: "", **({"annotations": []} if annotations else {})}
    yield f"{part_kind}.added", {"part": opening}
    yield f"{kind}.delta", {"delta": part.get(field), "logprobs": []}
    for number, each in enumerate(annotations):
        yield f"{kind}.annotation.added", {"annotation_index": number, "annotation": each}
    yield f"{kind}.done", {field: part.get(field), "logprobs": []}
    yield f"{part_kind}.done", {"part": part}
