"""Stores the diagnosis engine's findings on each turn and call in compact arrays."""

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.diagnosis.steps import ScoredTurn
from agentloop.trace.blocks import Call
from agentloop.trace.jsontext import Json


class CallMarks(NamedTuple):
    """The engine's hashes and links for one call. A message number of -1 means none."""

    call_key: int
    result_key: int
    """Equal for results that differ only in ids, times and the like."""
    text_key: int
    """Equal for results that are the same to the letter."""
    result_message: int
    echo: int
    """The latest earlier reply with the same or a similar call."""


class Frequency(NamedTuple):
    """A distinct call or result: how often it occurred, and the slot of its first call."""

    times: int
    first: int
    varies: bool = False
    """Whether the results are similar but not identical. `first` is then for the commonest text."""


_FIELDS = len(CallMarks._fields)


class Marks:
    """The engine's data on a run's completed turns. A call's slot is its index in the run."""

    def __init__(self) -> None:
        self.repeats = bytearray()
        """For each turn, 1 if it brought nothing new."""
        self.last_messages = array("l")
        self.written: dict[int, Call] = {}
        """By turn, an action that the reply wrote as text. These precede any real call."""
        self.speakers: set[str] = set()
        """The first two agents to reply, which is enough to tell whether there are several."""
        self.added_tools: tuple[Json, ...] = ()
        """The tools that messages have defined in the middle of the run."""
        self._first_slots = array("l", [0])
        self._calls = array("q")

    def add(self, scored: ScoredTurn) -> None:
        turn = scored.turn
        for each in scored.calls:
            self.added_tools = each.toolbox.added
            answer = -1 if each.call.result_message is None else each.call.result_message
            earlier = each.same_call or (each.same_result if scored.weight else None)
            echo = earlier.message if earlier else -1
            keys = each.fingerprint.key, each.result.key, hash(each.text)
            self._calls.fromlist([*keys, answer, echo])
        if scored.calls and not turn.calls:
            self.written[turn.number] = replace(scored.calls[0].call, name="action", result=None)
        if turn.speaker and len(self.speakers) < 2:
            self.speakers.add(turn.speaker)
        self._first_slots.append(self._first_slots[-1] + len(scored.calls))
        self.last_messages.append(turn.last_message)
        self.repeats.append(scored.is_repeat)

    def is_repeat(self, turn: int) -> bool:
        return 0 <= turn < len(self.repeats) and bool(self.repeats[turn])

    def first_slot(self, turn: int) -> int:
        return self._first_slots[min(turn, len(self._first_slots) - 1)]

    def turn_of(self, slot: int) -> int:
        return bisect_right(self._first_slots, slot) - 1

    def marks_of(self, slot: int) -> CallMarks | None:
        fields = self._calls[slot * _FIELDS : (slot + 1) * _FIELDS]
        return CallMarks(*fields) if fields else None

    def tally_calls(self, turns: range | None = None) -> list[Frequency]:
        """Return the distinct calls, commonest first and then in the order of the run."""
        slots = self._slots(turns)
        keys = self._column("call_key", slots)
        firsts = dict(zip(reversed(keys), reversed(slots), strict=True))
        return [Frequency(times, firsts[key]) for key, times in Counter(keys).most_common()]

    def tally_results(self) -> list[Frequency]:
        """Return the distinct results. Those that the engine takes for the same count as one."""
        slots = self._slots(None)
        columns = (self._column(f, slots) for f in ("result_key", "text_key", "result_message"))
        texts: dict[int, Counter[int]] = defaultdict(Counter)
        firsts: dict[int, int] = {}
        for slot, key, text, message in zip(slots, *columns, strict=True):
            if message >= 0:
                texts[key][text] += 1
                firsts.setdefault(text, slot)
        return [
            Frequency(alike.total(), firsts[alike.most_common(1)[0][0]], len(alike) > 1)
            for alike in texts.values()
        ]

    def _slots(self, turns: range | None) -> range:
        turns = range(len(self.repeats)) if turns is None else turns
        return range(self.first_slot(turns.start), self.first_slot(turns.stop))

    def _column(self, field: str, calls: range) -> "array[int]":
        start = calls.start * _FIELDS + CallMarks._fields.index(field)
        return self._calls[start : calls.stop * _FIELDS : _FIELDS]
