"""Which messages of a run's request are new, and those as events, with none stored twice."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from agentloop.apis.base import Api
from agentloop.trace.blocks import (
    answered_id,
    as_blocks,
    as_sent,
    holds_result,
    is_call,
    is_result,
    prose_in,
)
from agentloop.trace.canonical import canonical_message, canonical_settings, unmarked
from agentloop.trace.events import (
    BlockEdit,
    End,
    Event,
    Failure,
    Message,
    Note,
    Producer,
    Request,
    Revision,
    Span,
)
from agentloop.trace.history import History, choice_in, indexes_in, spans_of
from agentloop.trace.jsontext import Json, dumps, loads
from agentloop.trace.text import shared_start
from agentloop.trace.turns import is_final

Mark = tuple[str, str | int]
"""What a message is recognised by after a rewrite: its first call or result id, or its prose."""

_REMEMBERED_REQUESTS = 8


_SETUP = ("system", "tools")
"""The settings by which one agent is told from another."""
_BOOKKEEPING = {"caller", "citations", "parsed_output"}
"""Keys of a reply's blocks that clients drop or fill in without changing what was said."""
_REPLIES_ON_OFFER = 8
"""A client that asks several times over may go on from any of its latest replies."""
UNLOGGED = "unlogged"
"""The error that stands for a reply which came, but which a log does not hold."""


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
            ("call", str(block.get("id")))
            if is_call(block)
            else ("result", str(answered_id(block)))
            for block in content
            if is_call(block) or is_result(block)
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
                shared = shared_start(old_texts, texts)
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


def _align(earlier: Sequence[Slot], sent: Sequence[Sent], *, whole: bool) -> list[Slot | None]:
    """For each sent message, the earlier one that it is a form of, or None for a new one.

    `whole` says that both end at the same point of the conversation. Then the latest of several
    identical messages are the ones that were kept, and the last may have been rewritten too.
    """
    before, now = [slot.digest for slot in earlier], [each.digest for each in sent]
    tail = shared_start(reversed(before), reversed(now)) if whole else 0
    head = shared_start(before[: len(before) - tail], now[: len(now) - tail])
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


# Thousands of conversations then hold one copy of the same tools.
_shared = lru_cache(maxsize=64)(loads)


class Offer(NamedTuple):
    """A reply that no request has sent back yet."""

    slot: Slot
    marks: list[Mark]
    content: list[Json]


class StitchedRun:
    """Remembers a few digests for each message, and the content of the latest replies."""

    def __init__(self, number: int, api: Api, depth: int) -> None:
        self.number, self.api, self.depth = number, api, depth
        self.has_moved_on = False
        """Whether a request has held more than the opening one did."""
        self.view: list[Slot] = []
        """The messages of the latest request."""
        self.offers: deque[Offer] = deque(maxlen=_REPLIES_ON_OFFER)
        self.answer: Message | Failure | None = None
        """What the latest request brought; None while it is under way."""
        self._history = History()
        self._setup: list[object] = []
        self._slots: list[Slot] = []
        self._threads: dict[str, list[Span]] = {}

    def ask(self, body: Json, sent: list[Sent]) -> tuple[list[Event], Request]:
        """What is new in a request, and the request itself."""
        held, events = self._held(body)
        slots = self._place_after(held, sent) if held else self._place(sent)
        opening = not self._slots
        replies_unseen = opening or (
            isinstance(self.answer, Failure) and self.answer.error == UNLOGGED
        )
        self.has_moved_on |= not opening and (None in slots or len(slots) != len(self.view))
        self.view = list(held)
        for slot, message in zip(slots, sent, strict=True):
            if slot is None:
                slot = self._add(message)
                events.append(_new_message(slot.index, message, replies_unseen))
            elif slot.digest != message.digest:
                events.append(self._revise(slot, message))
            self.view.append(slot)
        if any(offer.slot in self.view[-len(sent) - 1 :] for offer in self.offers):
            self.offers.clear()

        settings = {key: _shared(dumps(value)) for key, value in canonical_settings(body).items()}
        kept = {
            key: value
            for key, value in self._history.settings.items()
            if held and key in self.api.held_settings and key not in settings
        }
        self._setup = self._setup or list(map(settings.get, _SETUP))
        setup = self._history.setup(kept | settings)
        request = self._history.request(spans_of(slot.index for slot in self.view))
        request.held_messages, request.held_settings = len(held), tuple(kept)
        self.answer = None
        return [*setup, *events] if opening else [*events, *setup], request

    def receive(self, answer: Message | Failure) -> None:
        """Take what the latest request brought, and give a reply its place in the run."""
        self.answer = answer
        if isinstance(answer, Failure):
            return
        reply = Sent(as_sent(answer))
        slot = self._add(reply)
        answer.index, answer.tool_choice = slot.index, choice_in(self._history.settings)
        self.offers.append(Offer(slot, reply.marks, answer.content))
        if name := self.thread_name:
            self._threads[name] = [*self._history.spans, (slot.index, slot.index)]

    @property
    def thread_name(self) -> str | None:
        """The id under which the server holds the conversation as it now stands."""
        if self.api.holds_history(self._history.settings) and isinstance(self.answer, Message):
            return str((self.answer.reply or {}).get("id"))
        return None

    def has_setup_of(self, body: Json, *, latest: bool = False) -> bool:
        """Whether a request has the system prompt and tools of this run's first, or `latest`."""
        setup = list(map(self._history.settings.get, _SETUP)) if latest else self._setup
        return setup == list(map(canonical_settings(body).get, _SETUP))

    def end(self) -> End | None:
        """How the run ended if nothing follows, where its last exchange says."""
        last = self.answer
        if isinstance(last, Failure) and last.error != UNLOGGED:
            detail = f"The last request failed: {last.message or last.error}"
            return End(
                run=self.number, time=last.time, outcome="failed", reason=last.error, detail=detail
            )
        if isinstance(last, Message) and is_final(last):
            return End(run=self.number, time=last.time, outcome="finished", reason=last.stop_reason)
        return None

    def _held(self, body: Json) -> tuple[list[Slot], list[Event]]:
        name = self.api.continued_from(body)
        if name in self._threads:
            indexes = indexes_in(self._threads[name], len(self._slots))
            return [self._slots[index] for index in indexes], []
        if name and not self._slots:
            return [], [Note(text=f"The server holds earlier messages, up to {name}, unseen here.")]
        return [], []

    def _place_after(self, held: list[Slot], sent: list[Sent]) -> list[Slot | None]:
        asked_before = self.view[len(held) - 1 : len(held)] == held[-1:]
        return _align(self.view[len(held) :] if asked_before else [], sent, whole=False)

    def _place(self, sent: list[Sent]) -> list[Slot | None]:
        """The recorded message that each sent one stands for."""
        if found := self._find_offer(sent):
            position, reply = found
            known = [*_align(self.view, sent[:position], whole=True), reply]
            return [*self._brought_back(known, sent), *[None] * (len(sent) - len(known))]
        slots = _align(self.view, sent, whole=False)
        # A reply rewritten beyond recognition still stands where the reply would.
        for position in reversed(range(len(sent))):
            if slots[position] is not None or not self.offers:
                break
            if sent[position].role == "assistant":
                slots[position] = self.offers[-1].slot
                break
        return slots

    def _find_offer(self, sent: list[Sent]) -> tuple[int, Slot] | None:
        """Where the request holds a reply for the first time, and which."""
        for position in reversed(range(len(sent) if self.offers else 0)):
            message = sent[position]
            if message.role != "assistant":
                continue
            seen = {slot.original for slot in self.view if slot.digest == message.digest}
            for offer in reversed(self.offers):
                if message.mark in offer.marks and (not seen or offer.slot.original in seen):
                    return position, offer.slot
            if seen:
                break
        return None

    def _brought_back(self, slots: list[Slot | None], sent: list[Sent]) -> list[Slot | None]:
        """Fill the gaps with messages that had been left out and are now sent again."""
        if None not in slots:
            return slots
        placed = set(slots)
        absent = {slot.digest: slot for slot in self._slots if slot not in placed}
        pairs = zip(slots, sent, strict=False)
        return [slot or absent.pop(message.digest, None) for slot, message in pairs]

    def _add(self, message: Sent) -> Slot:
        digest = message.digest
        self._slots.append(Slot(len(self._slots), message.role, digest, digest, message.mark))
        return self._slots[-1]

    def _revise(self, slot: Slot, message: Sent) -> Revision:
        slot.digest, slot.mark = message.digest, message.mark
        if slot.digest == slot.original:
            return Revision(index=slot.index)
        content = unmarked(message.content)
        for offer in self.offers:
            bare = offer.slot is slot and len(message.message) == 2
            if bare and (edits := _bookkeeping_edits(offer.content, content)):
                return Revision(index=slot.index, edits=edits)
        return Revision(index=slot.index, message={**message.message, "content": content})


def _new_message(index: int, sent: Sent, replies_unseen: bool) -> Message:
    content = unmarked(sent.content)
    producer: Producer = "tool" if holds_result(content) else "user"
    if sent.role != "user":
        # If we saw all that the model said, then the harness wrote this.
        producer = "model" if replies_unseen and sent.role == "assistant" else "loop"
    extra = {key: value for key, value in sent.message.items() if key not in ("role", "content")}
    return Message(
        index=index, role=sent.role, producer=producer, content=content, extra=extra or None
    )


def _bookkeeping_edits(reply: list[Json], sent: list[Json]) -> tuple[BlockEdit, ...]:
    """How an SDK's round trip changed a reply; nothing if more than that changed."""
    if len(reply) != len(sent):
        return ()
    edits = []
    for position, (old, new) in enumerate(zip(reply, sent, strict=True)):
        changed = {key: None for key in new if new[key] is None and old.get(key, "") is not None}
        removed = tuple(key for key in old if key not in new)
        edited = {key: value for key, value in (old | changed).items() if key not in removed}
        harmless = all(key in _BOOKKEEPING or old.get(key) is None for key in (*changed, *removed))
        if not harmless or dumps(edited, sort_keys=True) != dumps(new, sort_keys=True):
            return ()
        if changed or removed:
            edits.append(BlockEdit(position, changed or None, removed))
    return tuple(edits)
