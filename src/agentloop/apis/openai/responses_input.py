"""Translating a Responses request's flat list of items to the trace's messages, and back.

The list does not say where one reply ends, so that is taken from the replies that were seen.
"""

from typing import NamedTuple

from agentloop.apis.base import Memory
from agentloop.apis.openai.responses_items import (
    INPUT_PARTS,
    REFERENCE,
    WHOLE_ITEM,
    decode_item,
    decode_output,
    encode_items,
    encode_output,
    kind_of,
    whole_item,
)
from agentloop.apis.translated import cached_decoder
from agentloop.apis.wire import apply_wire, strip_wire, wire_at, with_wire, with_wire_diff
from agentloop.trace.blocks import answered_id, as_blocks, is_call, is_result
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json

_NEXT_TO_CALL = "~next_to_call"
"""The hint on a result that was sent straight after its call, ahead of the reply's other items."""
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
        self._calls: dict[str, Json] = {}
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
            self._add_message({"role": _ROLE_OF_KIND[kind], "content": [whole_item(item)]})
        elif kind.endswith("_output") and not self._is_server_output(item, earlier):
            if not self._results:
                self.messages.append({"role": "user", "content": self._results})
            self._results.append(decode_output(item, self._calls))
        else:
            first, *rest = decode_item(item)
            if is_call(first):
                self._calls[first["id"]] = first
            elif call_id := text_at(item, "call_id"):
                self._run_by_server.add(call_id)
            self._ensure_reply(item, earlier)
            self._reply += [first if item is sent else with_wire(first, {REFERENCE: sent}), *rest]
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
    parts = INPUT_PARTS.decode(item.get("content"))
    message: Json = {"role": role, "content": [part for part in parts if not is_result(part)]}
    return with_wire_diff(message, _usual_message(role, message["content"]), item)


def _usual_message(role: str, parts: list[Json]) -> Json:
    return {"role": role, "content": INPUT_PARTS.encode(parts)}


def encode_input(messages: list[Json]) -> list[Json]:
    items: list[Json] = []
    calls: dict[str, Json] = {}
    call_items: dict[str, Json] = {}
    for message in messages:
        blocks = as_blocks(message.get("content"))
        if message["role"] == "assistant":
            for item, first in encode_items(blocks):
                items.append(item)
                if is_call(first):
                    calls[str(first.get("id"))], call_items[str(first.get("id"))] = first, item
            continue
        parts = []
        for block in blocks:
            if is_result(block):
                call = wire_at(block, _NEXT_TO_CALL) and call_items.get(answered_id(block) or "")
                items.insert(_index_after(call, items), encode_output(block, calls))
            elif wire_at(block, WHOLE_ITEM):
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
