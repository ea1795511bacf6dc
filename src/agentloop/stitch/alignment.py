"""Telling which messages of a request were seen before, although some come back changed."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq

from agentloop.trace.blocks import as_blocks, prose_in
from agentloop.trace.canonical import canonical_message
from agentloop.trace.jsontext import Json, dumps, loads

Mark = tuple[str, str | int]
"""What a message is recognised by after a rewrite: its first call or result id, or its prose."""

_ID_FIELDS = {"tool_use": "id", "tool_result": "tool_use_id"}
_REMEMBERED_REQUESTS = 8


class Sent:
    """One message of a request."""

    __slots__ = ("digest", "message", "role")

    def __init__(self, message: Json) -> None:
        self.message = message
        self.role: str = message["role"]
        self.digest = hash(dumps(canonical_message(message), sort_keys=True))

    @property
    def content(self) -> list[Json]:
        return as_blocks(self.message.get("content"))

    @property
    def mark(self) -> Mark:
        return self.marks[0]

    @property
    def marks(self) -> list[Mark]:
        """Its own mark, and then those that it would have with some of its blocks left out."""
        content = self.content
        ids: list[Mark] = [
            (field, str(block.get(field)))
            for block in content
            if (field := _ID_FIELDS.get(str(block.get("type"))))
        ]
        prose = "".join(prose_in(content).split())
        return [*ids, (self.role, hash(prose) if prose else self.digest)]


class Resent:
    """Spares digesting again the history that a request shares with one of the latest."""

    def __init__(self) -> None:
        self._latest: deque[tuple[list[bytes], list[Sent]]] = deque(maxlen=_REMEMBERED_REQUESTS)

    def read(self, messages: list[Json]) -> list[Sent]:
        # As text, since a client may edit its messages in place, and to Python `1 == True`.
        texts = list(map(dumps, messages))
        sent: list[Sent] = []
        for old_texts, old_sent in self._latest:
            middle = len(old_texts) // 2
            if old_texts[middle : middle + 1] == texts[middle : middle + 1]:
                shared = sum(takewhile(bool, map(eq, old_texts, texts)))
                texts[:shared], sent = old_texts[:shared], old_sent[:shared]
                break
        sent += (Sent(loads(text)) for text in texts[len(sent) :])
        self._latest.appendleft((texts, sent))
        return sent


@dataclass(slots=True, eq=False)
class Slot:
    """All that is remembered of a message once it is recorded."""

    index: int
    role: str
    original: int
    digest: int
    """Of the form in which it was last sent, as is `mark`."""
    mark: Mark


def align(earlier: Sequence[Slot], sent: Sequence[Sent], *, whole: bool) -> list[Slot | None]:
    """For each sent message, the earlier one that it is a form of, or None for a new one.

    `whole` says that both end at the same point of the conversation. Then the latest of several
    identical messages are the ones that were kept, and the last may have been rewritten too.
    """
    shorter = min(len(earlier), len(sent))
    tail = 0
    while whole and tail < shorter and earlier[-1 - tail].digest == sent[-1 - tail].digest:
        tail += 1
    head = 0
    while head < shorter - tail and earlier[head].digest == sent[head].digest:
        head += 1
    old, new = earlier[head : len(earlier) - tail], sent[head : len(sent) - tail]
    return [*earlier[:head], *_align_changed(old, new, whole), *earlier[len(earlier) - tail :]]


def _align_changed(old: Sequence[Slot], new: Sequence[Sent], whole: bool) -> list[Slot | None]:
    matcher = SequenceMatcher(None, [slot.mark for slot in old], [each.mark for each in new])
    slots: list[Slot | None] = []
    for _, old_start, old_end, start, end in matcher.get_opcodes():
        replaced = iter(old[old_start:old_end])
        for position in range(start, end):
            slot = next((slot for slot in replaced if slot.role == new[position].role), None)
            # What takes the place of a request's last messages is news, not a rewrite.
            is_news = not whole and end == len(new) and slot and slot.mark != new[position].mark
            slots.append(None if is_news else slot)
    return slots
