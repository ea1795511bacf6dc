"""Assembling a Responses API stream into one body, and splitting a body into a stream."""

from collections.abc import Iterator

from agentloop.apis.base import Folded, server_sent_event, server_sent_events
from agentloop.trace.fields import list_at, object_at, text_at
from agentloop.trace.jsontext import Json, object_in

_ENDINGS = ("response.completed", "response.incomplete")
_FAILURES = ("response.failed", "error")
LAST_EVENTS = (*_ENDINGS, *_FAILURES)
_CALL_TEXTS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}
"""For each kind of call, the field that is streamed, and the name of its events."""
_PART_TEXTS = {
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
}
_PART_LISTS = {"summary": "reasoning_summary_part", "content": "content_part"}


def fold(stream: bytes) -> Folded:
    response: Json = {}
    items: dict[int, Json] = {}
    pieces: dict[int, list[str]] = {}
    """The text so far of each item that is not done."""
    events = [(name, data) for name, data in server_sent_events(stream) if data]
    error: Json | str | None = None
    for position, (name, data) in enumerate(events, 1):
        if (event := object_in(data)) is None:
            error = data if position < len(events) else None  # the last may be cut off
            break
        kind, index = text_at(event, "type") or name, event.get("output_index")
        place = index if type(index) is int else len(items) - (not kind.endswith("item.added"))
        if kind in _FAILURES or event.get("error"):
            error = event
            break
        response = object_at(event, "response") or response
        if kind in _ENDINGS:
            # The last event may lack the items, or hold them in a form that was never final.
            done = [items[at] for at in sorted(items) if at not in pieces]
            output = max(done, list_at(response, "output"), key=len)
            if kind == "response.completed" and len(output) < len(items):  # one was never done
                break
            return Folded({**response, "output": output}, True)
        if kind == "response.output_item.added":
            items[place], pieces[place] = object_at(event, "item"), []
        elif kind == "response.output_item.done":
            items[place] = object_at(event, "item")
            pieces.pop(place, None)
        elif kind.endswith(".delta") and place in pieces:
            pieces[place].append(text_at(event, "delta"))
    output = [_partial_item(items[at], "".join(pieces.get(at, []))) for at in sorted(items)]
    return Folded({**response, "output": output} if response else None, False, error)


def _partial_item(item: Json, text: str) -> Json:
    if text and item.get("type") == "message":
        return {**item, "content": [{"type": "output_text", "text": text, "annotations": []}]}
    field = _CALL_TEXTS.get(text_at(item, "type"))
    return {**item, field[0]: text} if text and field else item


def unfold(folded: Folded) -> bytes:
    events = list(_stream_events(folded.reply, folded.complete)) if folded.reply else []
    events = [{**event, "sequence_number": number} for number, event in enumerate(events)]
    if isinstance(folded.error, dict):
        events.append(folded.error)
    return b"".join(server_sent_event(event, text_at(event, "type")) for event in events)


def _stream_events(response: Json, complete: bool) -> Iterator[Json]:
    opening = {**response, "status": "in_progress", "output": []}
    if complete:
        opening |= {"usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    items = (item for item in list_at(response, "output") if isinstance(item, dict))
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": _emptied(item)}
        for kind, fields in _item_events(item):
            where = {"output_index": index, "item_id": item.get("id")}
            yield {"type": f"response.{kind}", **where, **fields}
        if complete or item.get("status") != "in_progress":
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if complete:
        ending = "incomplete" if response.get("status") == "incomplete" else "completed"
        yield {"type": f"response.{ending}", "response": response}


def _emptied(item: Json) -> Json:
    if field := _CALL_TEXTS.get(text_at(item, "type")):
        return {**item, field[0]: ""}
    has_parts = item.get("type") in ("message", "reasoning")
    return {**item, **{key: [] for key in _PART_LISTS if has_parts and list_at(item, key)}}


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    """Yield the type and fields of each event between an item's `added` and `done` events."""
    if call := _CALL_TEXTS.get(text_at(item, "type")):
        field, kind = call
        yield f"{kind}.delta", {"delta": item.get(field)}
        yield f"{kind}.done", {field: item.get(field), "name": item.get("name")}
    for key, part_kind in (
        _PART_LISTS.items() if item.get("type") in ("message", "reasoning") else ()
    ):
        for number, part in enumerate(list_at(item, key)):
            if texts := _PART_TEXTS.get(text_at(part, "type")):
                yield from _part_events(part, part_kind, {f"{key}_index": number}, *texts)


def _part_events(
    part: Json, part_kind: str, where: Json, field: str, kind: str
) -> Iterator[tuple[str, Json]]:
    annotations = list_at(part, "annotations")
    opening = {**part, field: "", **({"annotations": []} if annotations else {})}
    yield f"{part_kind}.added", {**where, "part": opening}
    yield f"{kind}.delta", {**where, "delta": part.get(field), "logprobs": []}
    for number, each in enumerate(annotations):
        yield f"{kind}.annotation.added", {**where, "annotation_index": number, "annotation": each}
    yield f"{kind}.done", {**where, field: part.get(field), "logprobs": []}
    yield f"{part_kind}.done", {**where, "part": part}
