"""Reversing a list that has its newest entry first, as many APIs and database queries give it."""

from collections.abc import Callable
from typing import TypeVar

from agentloop.importers.reader.items import Item
from agentloop.importers.reader.shapes import AnyShape
from agentloop.trace.blocks import is_call, is_result
from agentloop.trace.events import Message
from agentloop.trace.fields import text_at

_Entry = TypeVar("_Entry")

_SAMPLE_SIZE = 40
"""How many of a list's first items are examined: enough for a turn with many calls."""


def oldest_first_by(entries: list[_Entry], when: Callable[[_Entry], float | None]) -> list[_Entry]:
    """Reverse the entries if `when`, a time or a number, shows that they are newest first."""
    return entries[::-1] if _is_descending(list(map(when, entries)), 3) else entries


def oldest_first(items: list[Item[AnyShape]]) -> list[Item[AnyShape]]:
    """Reverse the items if times, call ids or the first and last roles show newest first."""
    if not items or not (first := items[0].messages) or first[0].producer == "loop":
        return items
    last = items[-1].messages
    if not last or (first[0].producer == "user" != last[-1].producer and first[0].time is None):
        return items
    opening = [message for item in items[:_SAMPLE_SIZE] for message in item.messages]
    is_reversed = _results_precede_calls(opening)
    if is_reversed is None:
        is_reversed = first[0].producer == "tool" and last[-1].producer in ("user", "loop")
    # A prompt and its reply may be timed by two clocks.
    fewest = 3 if first[0].producer == "user" else 2
    is_falling = _is_descending([message.time for message in (*opening, *last)], fewest)
    return items[::-1] if is_reversed or is_falling else items


def _is_descending(given: list[float | None], fewest: int) -> bool:
    marks = [mark for mark in given if mark is not None]
    return len(set(marks)) >= fewest and marks == sorted(marks, reverse=True)


def _results_precede_calls(messages: list[Message]) -> bool | None:
    """Return whether results precede their calls, or None if ids are missing or all the same."""
    answered: set[str] = set()
    asked: set[str] = set()
    for block in (block for message in messages for block in message.content):
        if is_result(block):
            if (call_id := text_at(block, "tool_use_id")) in asked and call_id not in answered:
                return False
            answered.add(call_id)
        elif is_call(block):
            asked.add(text_at(block, "id"))
            if len(asked & answered) > 1:
                return True
    return None
