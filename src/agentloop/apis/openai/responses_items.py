"""Translating one item of the Responses API to blocks of the trace, and back.

An item becomes one block, or one for each of its parts. The first carries the item's wire diff.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from agentloop.apis.openai.common import Parts, argument_text, image_at, with_arguments
from agentloop.apis.translated import cached_decoder
from agentloop.apis.wire import (
    apply_wire,
    strip_wire,
    wire_at,
    with_wire,
    with_wire_diff,
    without_wire,
)
from agentloop.trace.blocks import (
    WIRE,
    answered_id,
    as_blocks,
    is_call,
    is_result,
    result_block,
    text_block,
)
from agentloop.trace.fields import list_at, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, dumps, loads

INPUT_PARTS = Parts("input_text", "input_image")

WHOLE_ITEM = "~item"
"""The hint on a block that is an item of a kind which the trace does not know."""
REFERENCE = "~reference"
"""The hint that holds what was sent in place of an item which the server has stored."""
_JOINED = "~joined"
"""The hint on a block that is a further part of the item before it."""
_LISTED = "~parts"
"""The hint that the model's text was a list of parts, and not a string."""
FULL_REASONING = "~content"
"""The hint on thinking that is the reasoning itself, and not its summary."""
_OUTPUT = "~output"
"""The hint for a result that was not text: `json`, or a `screenshot`."""

_ARGUMENTS_OF = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "computer_call": "action",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
    "tool_search_call": "arguments",
}
"""The calls that a client has to answer, each with the field that holds its arguments."""


def kind_of(item: Json) -> str:
    return text_at(item, "type") or ("message" if "role" in item else "item_reference")


def is_client_call(item: Json) -> bool:
    is_hosted = "container" in text_at(item, "environment.type")
    return kind_of(item) in _ARGUMENTS_OF and item.get("execution") != "server" and not is_hosted


@cached_decoder
def decode_item(item: Json) -> list[Json]:
    """Decode an item of the model's output as blocks."""
    kind = kind_of(item)
    if is_client_call(item):
        blocks = [_decode_call(item, kind)]
    elif kind == "reasoning":
        blocks = _decode_reasoning(item)
    elif kind == "message":
        blocks = _decode_texts(item.get("content"))
    else:
        return [whole_item(item)]
    first, *rest = blocks
    blocks = [first, *(with_wire(block, {_JOINED: 1}) for block in rest)]
    return [with_wire_diff(first, _usual_item(blocks), item), *blocks[1:]]


def whole_item(item: Json) -> Json:
    return with_wire(item, {WHOLE_ITEM: 1})


def encode_items(blocks: list[Json]) -> Iterator[tuple[Json, Json]]:
    """Encode an assistant message's blocks, and yield each item with its first block."""
    groups: list[list[Json]] = []
    for block in blocks:
        if groups and wire_at(block, _JOINED) and groups[-1][0].get("type") == block.get("type"):
            groups[-1].append(block)
        else:
            groups.append([block])
    for group in groups:
        first = group[0]
        yield (
            object_at(first, f"{WIRE}.{REFERENCE}") or apply_wire(first, _usual_item(group)),
            first,
        )


def _usual_item(blocks: list[Json]) -> Json:
    first = blocks[0]
    if wire_at(first, WHOLE_ITEM):
        return strip_wire(first)
    if is_call(first):
        return _usual_call(first)
    if first.get("type") == "thinking":
        return _usual_reasoning(blocks)
    if not wire_at(first, _LISTED):
        return {"role": "assistant", "content": first.get("text")}
    parts = [{"type": "output_text", "text": block.get("text")} for block in blocks]
    return {"type": "message", "role": "assistant", "content": parts}


def _decode_texts(content: Any) -> list[Json]:
    if not isinstance(content, list) or not content:
        return [text_block(content if isinstance(content, str) else "")]
    first, *rest = (text_block(text_at(part, "text", "refusal")) for part in content)
    return [as_parts(first), *rest]


def as_parts(text: Json) -> Json:
    return with_wire(text, {_LISTED: 1})


def _decode_reasoning(item: Json) -> list[Json]:
    blocks = [
        with_wire({"type": "thinking", "thinking": text_at(part, "text")}, hints)
        for field, hints in (("summary", {}), ("content", {FULL_REASONING: 1}))
        for part in list_at(item, field)
    ] or [{"type": "thinking", "thinking": ""}]
    blocks[0] |= non_empty_fields(signature=text_at(item, "encrypted_content"))
    return blocks


def _usual_reasoning(blocks: list[Json]) -> Json:
    summary, content = [], []
    for block in blocks:
        if wire_at(block, FULL_REASONING):
            content.append({"type": "reasoning_text", "text": block.get("thinking")})
        elif block.get("thinking"):
            summary.append({"type": "summary_text", "text": block["thinking"]})
    rest = non_empty_fields(content=content, encrypted_content=blocks[0].get("signature"))
    return {"type": "reasoning", "summary": summary, **rest}


def _decode_call(item: Json, kind: str) -> Json:
    name = text_at(item, "name") or kind.removesuffix("_call")
    if namespace := text_at(item, "namespace"):
        name = f"{namespace}.{name}"
    call = {"type": "tool_use", "id": text_at(item, "call_id", "id"), "name": name}
    given = item.get(_ARGUMENTS_OF[kind], item.get("actions"))
    if kind == "function_call":
        return with_arguments(call, given)
    is_object = isinstance(given, dict) and kind != "custom_tool_call"
    return with_wire({**call, "input": given if is_object else {"input": given}}, {"type": kind})


def _usual_call(call: Json) -> Json:
    kind = _kind_of_call(call)
    item = {"type": kind, "call_id": call.get("id")}
    if kind == "function_call":
        return {**item, "name": call.get("name"), "arguments": argument_text(call)}
    if kind == "custom_tool_call":
        return {**item, "name": call.get("name"), "input": value_at(call, "input.input")}
    return {**item, _ARGUMENTS_OF[kind]: call.get("input")}


def _kind_of_call(call: Json) -> str:
    kind = wire_at(call, "type")
    return kind if type(kind) is str and kind in _ARGUMENTS_OF else "function_call"


def decode_output(item: Json, calls: Mapping[str, Json]) -> Json:
    """Decode a tool output item as a result block. `calls` holds the earlier calls, by id."""
    return _decode_output(
        {"item": item, "kind": _kind_of_call_id(text_at(item, "call_id", "id"), calls)}
    )


@cached_decoder
def _decode_output(answer: Json) -> Json:
    item = answer["item"]
    output, hints = item.get("output", item.get("tools")), {}
    is_parts = isinstance(output, list) and all(
        text_at(part, "type").startswith("input_") for part in output
    )
    if is_parts:
        output = INPUT_PARTS.decode(output)
    elif text_at(output, "type") == "computer_screenshot" and (url := text_at(output, "image_url")):
        output, hints = [image_at(url)], {_OUTPUT: "screenshot"}
    elif not isinstance(output, str):
        output, hints = dumps(output).decode(), {_OUTPUT: "json"}
    failed = item.get("status") == "failed"
    result = with_wire(result_block(text_at(item, "call_id", "id"), output, is_error=failed), hints)
    return with_wire_diff(result, _usual_output(result, answer["kind"]), item)


def encode_output(result: Json, calls: Mapping[str, Json]) -> Json:
    return apply_wire(
        result, _usual_output(result, _kind_of_call_id(answered_id(result) or "", calls))
    )


def _kind_of_call_id(call_id: str, calls: Mapping[str, Json]) -> str:
    return _kind_of_call(calls.get(call_id, {}))


def _usual_output(result: Json, kind: str) -> Json:
    output, form = result.get("content"), wire_at(result, _OUTPUT)
    if form == "screenshot" and output:
        image = INPUT_PARTS.part(as_blocks(output)[0])
        output = {**image, "type": "computer_screenshot"}
    elif form == "json":
        output = _json_or_text(output)
    elif not isinstance(output, str):
        output = INPUT_PARTS.encode(as_blocks(output))
    return {"type": f"{kind}_output", "call_id": answered_id(result), "output": output}


def _json_or_text(text: Any) -> Any:
    try:
        return loads(str(text))
    except ValueError:  # masking has spoiled it
        return text


def without_stored_items(blocks: list[Json]) -> list[Json]:
    """Replace references with their items, and drop reasoning that has only a summary.

    Only the server's store could complete such reasoning. The server refuses an item whose id
    ties it to missing reasoning, so the ids are dropped too.
    """
    blocks = [without_wire(block, REFERENCE) for block in blocks]
    reasoning = [block for block in blocks if block.get("type") == "thinking"]
    if not reasoning or any(
        block.get("signature") or wire_at(block, FULL_REASONING) for block in reasoning
    ):
        return blocks
    kept = [block for block in blocks if block not in reasoning]
    return [block if is_result(block) else without_wire(block, "id") for block in kept]
