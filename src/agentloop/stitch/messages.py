"""The requests and replies of one run as events, with no message stored twice."""

from collections import deque
from functools import lru_cache
from typing import NamedTuple

from agentloop.stitch.alignment import Mark, Sent, Slot, align
from agentloop.trace.blocks import as_sent, calls_in, holds_result
from agentloop.trace.canonical import canonical_settings, unmarked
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
from agentloop.trace.history import History, indexes_in, spans_of
from agentloop.trace.jsontext import Json, dumps, loads

_SETUP = ("system", "tools")
"""What makes an agent what it is, and what a thread holds on the server."""
_BOOKKEEPING = {"caller", "citations", "parsed_output"}
"""Keys of a reply's blocks that clients drop or fill in without changing what was said."""
_FINAL = ("end_turn", "stop_sequence")
_REPLIES_ON_OFFER = 8
"""A client that asks several times over may go on from any of its latest replies."""

UNLOGGED = "unlogged"
"""The error that stands for a reply which came, but which a log does not hold."""

# Thousands of conversations then hold one copy of the same tools.
_shared = lru_cache(maxsize=64)(loads)


class Offer(NamedTuple):
    """A reply that no request has sent back yet."""

    slot: Slot
    marks: list[Mark]
    content: list[Json]


class Conversation:
    """Remembers a few digests for each message, and the content of the latest replies."""

    def __init__(self, number: int) -> None:
        self.number = number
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
            if held and key in _SETUP and key not in settings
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
        answer.index, answer.tool_choice = slot.index, self._history.tool_choice
        self.offers.append(Offer(slot, reply.marks, answer.content))
        if name := self.thread_name:
            self._threads[name] = [*self._history.spans, (slot.index, slot.index)]

    @property
    def thread_name(self) -> str | None:
        """The id under which the server holds the conversation as it now stands."""
        if self._history.settings.get("thread") and isinstance(self.answer, Message):
            return str((self.answer.reply or {}).get("id"))
        return None

    def has_setup_of(self, body: Json) -> bool:
        """Whether a request has the system prompt and the tools that this run began with."""
        return self._setup == list(map(canonical_settings(body).get, _SETUP))

    def ending(self) -> End | None:
        """How the run ended if nothing follows, where its last exchange says."""
        last = self.answer
        if isinstance(last, Failure) and last.error != UNLOGGED:
            detail = f"The last request failed: {last.message or last.error}"
            return End(
                run=self.number, time=last.time, outcome="failed", reason=last.error, detail=detail
            )
        if isinstance(last, Message) and last.stop_reason in _FINAL and not calls_in(last):
            return End(run=self.number, time=last.time, outcome="finished", reason=last.stop_reason)
        return None

    def _held(self, body: Json) -> tuple[list[Slot], list[Event]]:
        name = continued_thread(body)
        if name in self._threads:
            indexes = indexes_in(self._threads[name], len(self._slots))
            return [self._slots[index] for index in indexes], []
        if name and not self._slots:
            return [], [Note(text=f"The server holds earlier messages, up to {name}, unseen here.")]
        return [], []

    def _place_after(self, held: list[Slot], sent: list[Sent]) -> list[Slot | None]:
        asked_before = self.view[len(held) - 1 : len(held)] == held[-1:]
        return align(self.view[len(held) :] if asked_before else [], sent, whole=False)

    def _place(self, sent: list[Sent]) -> list[Slot | None]:
        """The recorded message that each sent one stands for."""
        if found := self._find_offer(sent):
            position, reply = found
            known = [*align(self.view, sent[:position], whole=True), reply]
            return [*self._brought_back(known, sent), *[None] * (len(sent) - len(known))]
        slots = align(self.view, sent, whole=False)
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


def continued_thread(body: Json) -> str | None:
    """The id of the reply that a request goes on from, where the server holds the history."""
    thread = body.get("thread")
    name = thread.get("previous_message_id") if isinstance(thread, dict) else None
    return name if isinstance(name, str) else None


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
