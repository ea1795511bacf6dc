"""Detects a harness that breaks the tool-use protocol, as by dropping or altering a tool result."""

from collections import OrderedDict

from agentloop.diagnosis.thresholds import Thresholds
from agentloop.diagnosis.view import View
from agentloop.trace.blocks import Call, is_call, signature_of
from agentloop.trace.jsontext import Json
from agentloop.trace.turns import Turn


class Breach:
    """The violations of one protocol rule: their count, first and last message, and an example."""

    def __init__(self, message: int, example: str) -> None:
        self.first = self.last = message
        self.example = example
        self.times = 0


class Protocol:
    def __init__(self, view: View) -> None:
        self._view = view
        self.breaches: dict[str, Breach] = {}
        self.broken: OrderedDict[int, str] = OrderedDict()
        """By turn number, how the next request lost or garbled that turn."""
        self._has_results = False

    def check_carried(self, turn: Turn) -> None:
        """Record a breach if the next request did not include `turn` and its results unchanged."""
        view, index = self._view, turn.reply.index
        revised = view.revision_of(index)
        self._has_results = self._has_results or any(call.result for call in turn.calls)
        if turn.followup_text and not self._has_results:
            return  # some harnesses always send their history as plain text, and it works
        if revised is not None and _protected(revised) != _protected(turn.reply.content):
            self.breach("altered-turn", index, "")
        for call in turn.calls:
            if call.result is None and view.holds(index):
                self.breach("missing-result", index, call.name)
            if how := self._how_broken(call, turn, revised):
                self.broken[turn.number] = how
        if len(self.broken) > Thresholds.window:
            self.broken.popitem(last=False)

    def breach(self, rule: str, message: int, example: str) -> None:
        breach = self.breaches.setdefault(rule, Breach(message, example))
        breach.last = message
        breach.times += 1

    def _how_broken(self, call: Call, turn: Turn, revised: list[Json] | None) -> str | None:
        """Describe how the next request lost or garbled this call or its result, if it did."""
        view = self._view
        if not view.holds(turn.reply.index):
            return "left out the call and its result"
        if call.result is None or call.result_message is None:
            if turn.followup_text:
                return "gave the result as plain text"
            return "left out the result" if view.has_requests else None
        if not view.holds(call.result_message):
            return "left out the result"
        if revised is not None and not _protected(revised):
            return "left the call out of the turn"
        return None if call.result.id == call.id else "gave the result under the wrong id"


def _protected(content: list[Json]) -> list[object]:
    """Return the call and signed blocks, which the API needs back exactly as it sent them."""
    return [
        [block.get(field) for field in ("type", "id", "name", "input", "signature", "data")]
        for block in content
        if is_call(block) or signature_of(block)
    ]
