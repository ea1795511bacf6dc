"""Pairing each tool result with its call, and moving the result into that call's turn."""

import re
from itertools import groupby

from agentloop.apis.content import parse_arguments
from agentloop.trace.blocks import holds_result, is_call, is_result, make_message, result_of
from agentloop.trace.events import Event, Message
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json
from agentloop.trace.turns import is_reply

_ENVELOPE = re.compile(r"""(["']content\\?["']: ?|\bcontent=)\[""")
_ERROR_FLAG = re.compile(r"""(["']is_?[eE]rror\\?["']: ?|\bis_?[eE]rror=)[tT]rue""")
_ENVELOPE_EDGE = 200
"""An envelope's own fields stand within this many characters of its start or its end."""


def pair_results(events: list[Event]) -> list[Event]:
    """Give each call an id that is unique in its turn, and each result the id of its call.

    A result whose id no call has keeps that id: it is a fault of the run, for the rules to find.
    """
    pairing = _Pairing()
    for event in events:
        for part in _split_into_turns(event):
            pairing.add(part)
    return [event for turn in pairing.turns for event in turn.events]


def _is_mcp_error(text: str) -> bool:
    """Return whether a result is an MCP envelope with `isError` set, as JSON or a Python repr."""
    edges = text[:_ENVELOPE_EDGE] + text[-_ENVELOPE_EDGE:]
    return "rror" in edges and bool(_ERROR_FLAG.search(edges) and _ENVELOPE.search(text))


def _split_into_turns(event: Event) -> list[Event]:
    """Split a message that holds several replies, with their results in between."""
    if not is_reply(event) or not holds_result(event.content):
        return [event]
    groups = groupby(event.content, is_result)
    parts = [
        make_message("user" if results else "assistant", list(some)) for results, some in groups
    ]
    for part in parts:
        part.line, part.time = event.line, event.time
    replies = list(filter(is_reply, parts))
    if len(replies) < 2:
        return [event]
    replies[-1].stop_reason, replies[-1].usage = event.stop_reason, event.usage
    return [*parts]


class _Turn:
    def __init__(self, reply: Message | None) -> None:
        self.reply = reply
        self.events: list[Event] = [reply] if reply else []
        self.unanswered: dict[str, str] = {}
        """For each call without a result, the id that it was given and its id in the log."""

    def absorb(self, later: "_Turn") -> None:
        """Merge a later turn's reply and events into this turn."""
        assert self.reply
        assert later.reply
        self.reply.content += later.reply.content
        raw = (self.reply.raw_arguments or {}) | (later.reply.raw_arguments or {})
        self.reply.raw_arguments = raw or None
        self.events += later.events[1:]
        self.unanswered |= later.unanswered


class _Pairing:
    def __init__(self) -> None:
        self.turns = [_Turn(None)]
        self._calling = self.turns[0]
        """The latest turn with calls."""
        self._turn_of: dict[str, _Turn] = {}
        self._calls = 0

    def add(self, event: Event) -> None:
        if type(event) is Message:
            if event.producer == "model":
                self.turns.append(_Turn(event))
            self._give_ids(event)
            for result in list(filter(is_result, event.content)):
                self._pair_result(result, event)
            if event.producer == "model" or (event.producer == "tool" and not event.content):
                return
        self.turns[-1].events.append(event)

    def _give_ids(self, message: Message) -> None:
        if not (calls := list(filter(is_call, message.content))):
            return
        self._calling = turn = self.turns[-1]
        turn.unanswered = {}
        for call in calls:
            call["id"] = logged = text_at(call, "id")
            if not logged or logged in turn.unanswered:
                call["id"] = f"{logged or 'call'}#{self._calls}"
            self._calls += 1
            turn.unanswered[call["id"]] = logged
            self._turn_of[logged] = turn
        parse_arguments(message)

    def _pair_result(self, result: Json, message: Message) -> None:
        if "is_error" not in result and _is_mcp_error(result_of(result).text):
            result["is_error"] = True
        logged = result["tool_use_id"] = text_at(result, "tool_use_id")
        turn = self._turn_of.get(logged, self._calling) if logged else self._calling
        waiting = turn.unanswered
        if waiting.get(logged) != logged:
            turn, waiting = self._calling, self._calling.unanswered
            alike = (key for key, old in waiting.items() if old == logged or not (old and logged))
            result["tool_use_id"] = next(alike, logged)
        waiting.pop(result["tool_use_id"], None)
        if turn is not self._calling and not self._merge_replies_from(turn):
            message.content = [block for block in message.content if block is not result]
            moved = make_message("user", [result])
            moved.line, moved.time = message.line, message.time
            turn.events.append(moved)

    def _merge_replies_from(self, first: _Turn) -> bool:
        """Merge the replies since `first` and return True, unless a message lies between them."""
        start = len(self.turns) - 1
        while self.turns[start] is not first:
            start -= 1
            if any(type(event) is Message for event in self.turns[start].events[1:]):
                return False
        for later in self.turns[start + 1 :]:
            self._turn_of |= dict.fromkeys(later.unanswered.values(), first)
            first.absorb(later)
        del self.turns[start + 1 :]
        self._calling = first
        return True
