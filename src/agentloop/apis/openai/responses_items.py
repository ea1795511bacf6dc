"""Translating the Responses API's flat lists of items to the trace's messages, and back.

An item becomes one block, or one for each of its parts. The first carries the item's wire diff.
A request does not say where one reply ends, so that is taken from the replies that were seen.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from agentloop.apis.base import Memory
from agentloop.apis.openai.common import Parts, argument_text, image_at, with_arguments
from agentloop.apis.wire import (
    apply_wire,
    cached_decoder,
    strip_wire,
    wire_at,
    with_wire,
    with_wire_diff,
    without_wire,
)
from agentloop.trace.blocks import (
    answered_id,
    as_blocks,
    is_call,
    is_result,
    result_block,
    text_block,
)
from agentloop.trace.fields import list_at, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, dumps, loads

_INPUT_PARTS = Parts("input_text", "input_image")

_WHOLE_ITEM = "~item"
"""The hint on a block that is an item of a kind which the trace does not know."""
_REFERENCE = "~reference"
"""The hint that holds what was sent in place of an item which the server has stored."""
_JOINED = "~joined"
"""The hint on a block that is a further part of the item before it."""
_LISTED = "~parts"
"""The hint that the model's text was a list of parts, and not a string."""
_FULL_REASONING = "~content"
"""The hint on thinking that is the reasoning itself, and not its summary."""
_OUTPUT = "~output"
"""The hint for a result that was not text: `json`, or a `screenshot`."""
_NEXT_TO_CALL = "~next_to_call"
"""The hint on a result that was sent straight after its call, ahead of the reply's other items."""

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
_ROLE_OF_KIND = {
    "mcp_approval_response": "user",
    "compaction_trigger": "user",
    "additional_tools": "system",
    "configuration_update": "system",
}


class _EarlierItem(NamedTuple):
    """An item of an earlier reply."""

    reply: object
    """A token that is the same object for all the items of one reply."""
    item: Json | None
    """The item itself, or None unless the server has stored it."""


def remember_items(items: list[Json], memory: Memory, *, stored: bool) -> None:
    """Note that these items are from one reply, and keep them if the server has `stored` them."""
    reply = object()
    for item in items:
        memory.setdefault(_call_key(item), _EarlierItem(reply, None))
        memory[text_at(item, "id")] = _EarlierItem(reply, item if stored else None)
    memory.pop("", None)


def _call_key(item: Json) -> str:
    """Return a call's key in `Memory`. Its id is not enough, since some servers reuse ids."""
    if "call_id" not in item or "output" in item:
        return ""
    return f"{item['call_id']} {item.get('name')} {hash(str(item.get('arguments')))}"


def decode_input(items: list[Json], memory: Memory) -> list[Json]:
    reader = _InputReader(memory)
    for item in items:
        reader.add(item)
    return reader.messages


class _InputReader:
    def __init__(self, memory: Memory) -> None:
        self.messages: list[Json] = []
        self._memory = memory
        self._call_kinds: dict[str, str] = {}
        self._run_by_server: set[str] = set()
        self._reply: list[Json] = []
        """The blocks of the model's latest message, while more may join them."""
        self._results: list[Json] = []
        """The tool results after that message, while more may join them."""
        self._source: object = None
        """The earlier reply that those blocks are from, if that is known."""
        self._has_answered = False

    def add(self, sent: Json) -> None:
        earlier = self._memory.get(_call_key(sent)) or self._memory.get(text_at(sent, "id"))
        item, kind = sent, kind_of(sent)
        if kind == "item_reference" and earlier and earlier.item:
            item, kind = earlier.item, kind_of(earlier.item)
        if kind == "message" and item.get("role") != "assistant":
            self._add_message(_decode_message(item))
        elif kind in _ROLE_OF_KIND and not earlier:
            self._add_message({"role": _ROLE_OF_KIND[kind], "content": [_whole_item(item)]})
        elif kind.endswith("_output") and not self._is_server_output(item, earlier):
            if not self._results:
                self.messages.append({"role": "user", "content": self._results})
            call_kind = self._call_kinds.get(text_at(item, "call_id", "id"), "function_call")
            self._results.append(_decode_output(item, call_kind))
        else:
            first, *rest = decode_item(item)
            if is_call(first):
                self._call_kinds[first["id"]] = _kind_of_call(first)
            elif call_id := text_at(item, "call_id"):
                self._run_by_server.add(call_id)
            self._ensure_reply(item, earlier)
            self._reply += [first if item is sent else with_wire(first, {_REFERENCE: sent}), *rest]
            self._has_answered = kind == "message" and item.get("phase") != "commentary"

    def _is_server_output(self, output: Json, earlier: _EarlierItem | None) -> bool:
        by_server = output.get("execution") == "server" or kind_of(output) == "program_output"
        return by_server or bool(earlier) or text_at(output, "call_id") in self._run_by_server

    def _add_message(self, message: Json) -> None:
        self.messages.append(message)
        self._reply, self._results, self._source = [], [], None

    def _ensure_reply(self, item: Json, earlier: _EarlierItem | None) -> None:
        """Start a new assistant message, unless this item belongs to the latest one."""
        source = earlier and earlier.reply
        if self._results:
            # Many loops append each call's output directly after the call.
            waiting = [each for each in self._results if not wire_at(each, _NEXT_TO_CALL)]
            joins = (
                source is not None
                and source is self._source
                and [*map(answered_id, waiting)] in ([], [self._reply[-1].get("id")])
                and text_at(item, "call_id") not in map(answered_id, self._results)
            )
            if joins:
                self._results[-1] = with_wire(self._results[-1], {_NEXT_TO_CALL: 1})
        elif source and self._source:
            joins = source is self._source
        else:
            follows_answer = self._has_answered and kind_of(item) in ("message", "reasoning")
            joins = bool(self._reply) and not follows_answer
        if not joins:
            self._add_message({"role": "assistant", "content": []})
            self._reply = self.messages[-1]["content"]
        self._source = source or self._source


@cached_decoder
def _decode_message(item: Json) -> Json:
    role = "system" if item.get("role") in ("system", "developer") else "user"
    parts = _INPUT_PARTS.decode(item.get("content"))
    message: Json = {"role": role, "content": [part for part in parts if not is_result(part)]}
    return with_wire_diff(message, _usual_message(role, message["content"]), item)


def _usual_message(role: str, parts: list[Json]) -> Json:
    return {"role": role, "content": _INPUT_PARTS.encode(parts)}


def encode_input(messages: list[Json]) -> list[Json]:
    items: list[Json] = []
    calls: dict[str, tuple[Json, Json]] = {}  # each call's block and item, by id
    for message in messages:
        blocks = as_blocks(message.get("content"))
        if message["role"] == "assistant":
            for item, first in encode_items(blocks):
                items.append(item)
                if is_call(first):
                    calls[str(first.get("id"))] = first, item
            continue
        parts = []
        for block in blocks:
            if is_result(block):
                call, call_item = calls.get(answered_id(block) or "", ({}, {}))
                place = _index_after(wire_at(block, _NEXT_TO_CALL) and call_item, items)
                items.insert(place, apply_wire(block, _usual_output(block, _kind_of_call(call))))
            elif wire_at(block, _WHOLE_ITEM):
                items.append(strip_wire(block))
            else:
                parts.append(block)
        if parts or not blocks:
            items.append(apply_wire(message, _usual_message(message["role"], parts)))
    return items


def _index_after(item: object, items: list[Json]) -> int:
    """Return the index just after `item`, or the end of the list if it is not there."""
    places = reversed(range(len(items) if item else 0))
    return next((place + 1 for place in places if items[place] is item), len(items))


def kind_of(item: Json) -> str:
    """Return an item's type, which a message and a reference may leave out."""
    return text_at(item, "type") or ("message" if "role" in item else "item_reference")


@cached_decoder
def decode_item(item: Json) -> list[Json]:
    """Decode an item of the model's output as blocks."""
    kind, is_hosted = kind_of(item), "container" in text_at(item, "environment.type")
    if kind in _ARGUMENTS_OF and item.get("execution") != "server" and not is_hosted:
        blocks = [_decode_call(item, kind)]
    elif kind == "reasoning":
        blocks = _decode_reasoning(item)
    elif kind == "message":
        blocks = _decode_texts(item)
    else:
        return [_whole_item(item)]
    first = with_wire_diff(blocks[0], _usual_item(blocks), item)
    return [first, *(with_wire(block, {_JOINED: 1}) for block in blocks[1:])]


def _whole_item(item: Json) -> Json:
    """Keep an item of an unknown kind as a block, to be sent back unchanged."""
    return with_wire(item, {_WHOLE_ITEM: 1})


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
        reference = object_at(first, f"wire.{_REFERENCE}")
        yield reference or apply_wire(first, _usual_item(group)), first


def _usual_item(blocks: list[Json]) -> Json:
    first = blocks[0]
    if wire_at(first, _WHOLE_ITEM):
        return strip_wire(first)
    if is_call(first):
        return _usual_call(first)
    if first.get("type") == "thinking":
        return _usual_reasoning(blocks)
    if not wire_at(first, _LISTED):
        return {"role": "assistant", "content": first.get("text")}
    parts = [{"type": "output_text", "text": block.get("text")} for block in blocks]
    return {"type": "message", "role": "assistant", "content": parts}


def _decode_texts(item: Json) -> list[Json]:
    if not isinstance(content := item.get("content"), list) or not content:
        return [text_block(content if isinstance(content, str) else "")]
    first, *rest = (text_block(text_at(part, "text", "refusal")) for part in content)
    return [as_parts(first), *rest]


def as_parts(text: Json) -> Json:
    """Mark a text block to be encoded as a list of parts, and not as a string."""
    return with_wire(text, {_LISTED: 1})


def _decode_reasoning(item: Json) -> list[Json]:
    blocks = [
        with_wire({"type": "thinking", "thinking": text_at(part, "text")}, hints)
        for field, hints in (("summary", {}), ("content", {_FULL_REASONING: 1}))
        for part in list_at(item, field)
    ] or [{"type": "thinking", "thinking": ""}]
    blocks[0] |= non_empty_fields(signature=text_at(item, "encrypted_content"))
    return blocks


def _usual_reasoning(blocks: list[Json]) -> Json:
    summary, content = [], []
    for block in blocks:
        if wire_at(block, _FULL_REASONING):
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


@cached_decoder
def _decode_output(item: Json, call_kind: str) -> Json:
    """Decode a tool's output as a result block."""
    output, hints = item.get("output", item.get("tools")), {}
    is_parts = isinstance(output, list) and all(
        text_at(part, "type").startswith("input_") for part in output
    )
    if is_parts:
        output = _INPUT_PARTS.decode(output)
    elif text_at(output, "type") == "computer_screenshot" and (url := text_at(output, "image_url")):
        output, hints = [image_at(url)], {_OUTPUT: "screenshot"}
    elif not isinstance(output, str):
        output, hints = dumps(output).decode(), {_OUTPUT: "json"}
    failed = item.get("status") == "failed"
    result = with_wire(result_block(text_at(item, "call_id", "id"), output, is_error=failed), hints)
    return with_wire_diff(result, _usual_output(result, call_kind), item)


def _usual_output(result: Json, kind: str) -> Json:
    output, form = result.get("content"), wire_at(result, _OUTPUT)
    if form == "screenshot" and output:
        image = _INPUT_PARTS.part(as_blocks(output)[0])
        output = {**image, "type": "computer_screenshot"}
    elif form == "json":
        with suppress(ValueError):  # masking may have spoiled it
            output = loads(str(output))
    elif not isinstance(output, str):
        output = _INPUT_PARTS.encode(as_blocks(output))
    return {"type": f"{kind}_output", "call_id": answered_id(result), "output": output}


def without_stored_items(blocks: list[Json]) -> list[Json]:
    """Replace references with their items, and drop reasoning that has only a summary.

    Only the server's store could complete such reasoning. The server refuses an item whose id
    ties it to missing reasoning, so the ids are dropped too.
    """
    blocks = [without_wire(block, _REFERENCE) for block in blocks]
    reasoning = [block for block in blocks if block.get("type") == "thinking"]
    if not reasoning or any(
        block.get("signature") or wire_at(block, _FULL_REASONING) for block in reasoning
    ):
        return blocks
    kept = [block for block in blocks if block not in reasoning]
    return [block if is_result(block) else without_wire(block, "id") for block in kept]
