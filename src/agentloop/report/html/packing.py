"""The form in which a page holds a run's messages, which `script/unpack.js` reads back.

A run is bundles in base64 with a space between them. A bundle is some passages, one JSON
object a line, deflated. A run that is too long for a page loses whole bundles.
"""

import zlib
from base64 import b64encode
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from agentloop.diagnosis.verdict import Verdict

ROOM = 30_000_000
"""The bytes of packed messages that a page may hold."""
LONGEST_RUN = 60_000_000
"""The bytes of one run once it is unpacked, which is what the browser has to parse and keep."""
_BUNDLE = 1_000_000
_LEVEL = 4
"""Twice as fast as zlib's default, for a few percent more bytes."""

PartKind = Literal["text", "thinking", "call", "result", "error", "data"]


class PagePart(Struct, omit_defaults=True):
    """A block of a message. `data` is for looking up, and is shown only when asked for."""

    kind: PartKind
    label: str = ""
    text: str = ""
    call: int | None = None
    """The number of the call that this is or answers, where both are of one turn."""
    same_as: int | None = None
    """The latest earlier message with the same call."""
    details: tuple[str, ...] = ()
    gist: str = ""
    """For a failure of several lines, the one that says what went wrong."""


class PageCard(Struct, omit_defaults=True):
    """A message, or something else that happened between two."""

    who: str
    parts: list[PagePart]
    message: int | None = None
    event: int | None = None
    """For what is no message, its number among such cards, by which it can be linked."""
    details: tuple[str, ...] = ()
    agent: str = ""
    """Who gave a reply, where the log names the agents."""


class Passage(Struct, omit_defaults=True):
    """The cards of a turn, or one card that belongs to no turn."""

    cards: list[PageCard]
    turn: int | None = None
    repeats: bool = False
    """Whether the turn brought nothing new, or the request failed like the one before."""
    failed: bool = False


class _Bundle(NamedTuple):
    packed: str
    unpacked_size: int
    messages: range


class Packer:
    """Compresses passages as they come, so that a long run is never in memory as text."""

    def __init__(self) -> None:
        self._bundles: list[_Bundle] = []
        self._lines = bytearray()
        self._first = self._next = 0
        """The numbers of the first message in `_lines`, and of the one after the last."""

    def add(self, passage: Passage) -> None:
        self._lines += _line(passage)
        numbers = [card.message for card in passage.cards if card.message is not None]
        self._next = max(self._next, max(numbers, default=-1) + 1)
        if len(self._lines) >= _BUNDLE:
            self._close_bundle()

    def packed(self, verdict: Verdict) -> tuple[str, bool]:
        """Return the packed text, and whether it holds every passage."""
        self._close_bundle()
        kept = self._fitting(verdict)
        return " ".join(self._with_gaps(kept)), len(kept) == len(self._bundles)

    def _close_bundle(self) -> None:
        if self._lines:
            messages = range(self._first, self._next)
            self._bundles.append(_Bundle(_pack(self._lines), len(self._lines), messages))
            self._lines, self._first = bytearray(), self._next

    def _fitting(self, verdict: Verdict) -> set[int]:
        """Return the bundles to keep: those nearest the run's ends and what the verdict cites."""
        cited = {number for evidence in verdict.evidence for number in evidence.messages}
        cited |= {finding.first for finding in verdict.findings}
        places = range(len(self._bundles))
        centres = [0, len(places) - 1]
        centres += (at for at in places if any(n in self._bundles[at].messages for n in cited))
        kept, room, length = set(), ROOM, LONGEST_RUN
        for place in sorted(places, key=lambda at: min(abs(at - each) for each in centres)):
            bundle = self._bundles[place]
            if len(bundle.packed) <= room and bundle.unpacked_size <= length:
                kept.add(place)
                room, length = room - len(bundle.packed), length - bundle.unpacked_size
        return kept

    def _with_gaps(self, kept: set[int]) -> Iterator[str]:
        for is_kept, places in groupby(range(len(self._bundles)), kept.__contains__):
            bundles = [self._bundles[place] for place in places]
            if is_kept:
                yield from (bundle.packed for bundle in bundles)
            else:
                yield _pack(_line(_gap(bundles[0].messages.start, bundles[-1].messages.stop)))


def _gap(start: int, stop: int) -> Passage:
    what = f"Messages {start} to {stop - 1} are" if stop > start else "Some events are"
    text = f"{what} left out, since this run is too long for a page. The inspector shows them."
    return Passage([PageCard("gap", [PagePart("text", text=text)])])


def _line(passage: Passage) -> bytes:
    return msgspec.json.encode(passage) + b"\n"


def _pack(lines: bytes | bytearray) -> str:
    return b64encode(zlib.compress(lines, _LEVEL)).decode()
