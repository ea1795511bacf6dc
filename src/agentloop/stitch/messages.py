"""Tracks one run's messages across requests, so that each is recorded as an event only once."""

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from agentloop.apis.base import Api
from agentloop.apis.names import Names
from agentloop.stitch.digests import Digested, Mark, Sent, Slot, align, prefix_digests
from agentloop.stitch.edits import harmless_edits, renamed_calls, with_model_call_ids
from agentloop.trace.blocks import as_sent, holds_result
from agentloop.trace.canonical import canonical_settings, without_cache_markers
from agentloop.trace.events import (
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
from agentloop.trace.history import History, indexes_in, spans_of, tool_choice_in
from agentloop.trace.jsontext import Json, dumps, loads
from agentloop.trace.turns import is_final

_SETUP_KEYS = ("system", "tools")
"""The settings that distinguish one agent from another."""
_MOST_PENDING_REPLIES = 8
"""A client that sends a request several times may continue from any of its latest replies."""
UNLOGGED = "unlogged"
"""The error recorded for a reply that arrived, but is missing from the log."""
ABANDONED = "AbandonedError"
"""The error recorded for a reply that the client stopped reading, or stopped waiting for."""


# Cached, so that thousands of conversations share one copy of the same tools.
_cached_loads = lru_cache(maxsize=64)(loads)


class PendingReply(NamedTuple):
    """A reply that no request has included in its history yet."""

    slot: Slot
    marks: list[Mark]
    calls_mark: Mark | None
    reply: Message


@dataclass(slots=True)
class Resends:
    """Counts how often one request was resent since any of its replies was used.

    The runs that sent the request share this, since they may overlap.
    """

    count: int = 0


class StitchedRun:
    """One run's state while stitching: digests of each message, and the latest replies in full."""

    def __init__(self, number: int, api: Api, depth: int, names: Names) -> None:
        self.number, self.api, self.depth, self.names = number, api, depth, names
        self.turns = 0
        self.host: str | None = None
        """The host of the run's first request."""
        self.betas = ""
        """The latest request's header for beta features."""
        self.has_grown = False
        """Whether a request has held more than the opening one did."""
        self.opens_midway = False
        """Whether its first request is known to continue from a real reply in another run."""
        self.resends = Resends()
        self.repeated_its_reply: bool | None = None
        """Whether the latest request got the same reply twice. None if it has had only one."""
        self.called_finish_tool = False
        """Whether the latest reply's call ends the run. Code outside this class sets it."""
        self.side_question: int | None = None
        """The digest of the last message of the run that this one branched from.

        If it recurs, the client asks it alongside every turn, as for a title or a suggestion.
        """
        self.view: list[Slot] = []
        """The messages of the latest request."""
        self.digest = 0
        """The chained digest of all the messages in `view`."""
        self.request_key: Hashable = None
        """Identifies the history of the latest request. See `RunSearch.key`."""
        self.pending_replies: deque[PendingReply] = deque(maxlen=_MOST_PENDING_REPLIES)
        self.answer: Message | Failure | None = None
        """The latest request's reply or failure, or None while it is in flight."""
        self._reply_mark: Mark | None = None
        """The mark of the latest reply to the latest request: of its calls, or else its text."""
        self._history = History()
        self._setup: list[object] = []
        self._renamed: dict[str, str] = {}
        """Maps the client's id for each of the latest calls to the model's id."""
        self._slots: list[Slot] = []
        self._threads: dict[str | None, list[Span]] = {}

    def ask(self, body: Json, messages: Digested) -> tuple[list[Event], Request]:
        """Add a request. Return the events for what is new in it, and its `Request` event."""
        name, opening, asked = self.api.continued_from(body), not self._slots, len(self.view)
        sent, held, digest = messages.sent, 0, self.digest
        events: list[Event] = []
        if spans := self._threads.get(name, []):
            slots = align(self._switch_to_thread(name), sent, whole=False)
            held, self.digest = len(self.view), prefix_digests(sent, self.digest)[-1]
        else:
            unchanged, slots = self._match_slots(messages)
            spans, self.digest = self._history.spans if unchanged else [], messages.prefixes[-1]
            del self.view[unchanged:]
            if name and opening:
                unseen = f"Any earlier messages that the server holds in {name} are unseen."
                events.append(Note(text=unseen))
        replies_unseen = opening or _hides_reply(self.answer)
        self.has_grown |= not opening and (None in slots or len(sent) != asked)
        if not opening and self.digest != digest:
            self.resends.count = 0
            self.resends, self._reply_mark = Resends(), None
        settled, self._renamed = len(self.view), {}
        for slot, message in zip(slots, sent[settled - held :], strict=True):
            if slot is None:
                slot = self._add(message)
                events += self._new_message(slot, message, replies_unseen)
            elif slot.digest != message.digest:
                events.append(self._revise(slot, message))
            self.view.append(slot)
        if any(pending.slot in self.view[-len(slots) - 1 :] for pending in self.pending_replies):
            self.pending_replies.clear()

        settings = {
            key: _cached_loads(dumps(value)) for key, value in canonical_settings(body).items()
        }
        held_settings = self.api.held_settings(self.settings) if held else {}
        kept = {key: value for key, value in held_settings.items() if key not in settings}
        self._setup = self._setup or list(map(settings.get, _SETUP_KEYS))
        setup = self._history.setup(kept | settings)
        spans = spans_of([slot.index for slot in self.view[settled:]], after=spans)
        request = self._history.request(spans)
        request.held_messages, request.held_settings = held, tuple(kept)
        self.answer = None
        return [*setup, *events] if opening else [*events, *setup], request

    def receive(self, answer: Message | Failure) -> None:
        """Add the latest request's reply or failure, and give a reply its index in the run."""
        self.answer = answer
        if isinstance(answer, Failure):
            return
        self.turns += 1
        reply = Sent(as_sent(answer))
        slot = self._add(reply)
        answer.index, answer.tool_choice = slot.index, tool_choice_in(self.settings)
        self.pending_replies.append(PendingReply(slot, reply.marks, reply.calls_mark, answer))
        mark, self.called_finish_tool = reply.calls_mark or reply.mark, False
        self.repeated_its_reply = self._reply_mark and self._reply_mark == mark
        self._reply_mark = mark
        if name := self.thread_name:
            self._threads[name] = spans_of([slot.index], after=self._history.spans)

    def follow_sample(self, earlier: "StitchedRun", *, was_unused: bool) -> None:
        """Note that this run opens with the request that `earlier` sent last."""
        if was_unused:
            self.resends = earlier.resends
            self.resends.count += 1
        self._reply_mark, self.opens_midway = earlier._reply_mark, earlier.is_past_opening

    def has_held(self, message: Sent) -> bool:
        """Whether this message is already in the run, from any request or as a reply."""
        return any(slot.digest == message.digest for slot in reversed(self._slots))

    def places_in(self, body: Json, messages: Digested) -> dict[int | None, int]:
        """Add a final request, and map each recorded message's index to its position there."""
        self.ask(body, messages)
        held = len(self.view) - len(messages.sent)
        return {slot.index: place for place, slot in enumerate(self.view[held:])}

    @property
    def is_past_opening(self) -> bool:
        """Whether the latest request is known to follow a real reply, not few-shot examples."""
        return self.has_grown or self.opens_midway

    @property
    def ends_with_result(self) -> bool:
        """Whether the last message of its latest request holds a tool's result."""
        return bool(self.view) and self.view[-1].mark[0] == "result"

    @property
    def thread_name(self) -> str | None:
        """The id under which the server holds the conversation as it now stands."""
        if not isinstance(self.answer, Message):
            return None
        return self.api.held_as(self.settings, self.answer)

    @property
    def settings(self) -> Json:
        """The settings of the latest request."""
        return self._history.settings

    def has_setup_of(self, body: Json, *, latest: bool = False) -> bool:
        """Whether a request has the system prompt and tools of this run's first, or `latest`."""
        setup = list(map(self.settings.get, _SETUP_KEYS)) if latest else self._setup
        return setup == list(map(canonical_settings(body).get, _SETUP_KEYS))

    def end(self) -> End | None:
        """Return the run's `End` if its last exchange was a failure or a final reply."""
        last = self.answer
        if isinstance(last, Failure) and last.error != UNLOGGED:
            detail = f"The last request failed: {last.message or last.error}"
            return End(
                run=self.number, time=last.time, outcome="failed", reason=last.error, detail=detail
            )
        if isinstance(last, Message) and is_final(last):
            return End(run=self.number, time=last.time, outcome="finished", reason=last.stop_reason)
        return None

    def _switch_to_thread(self, name: str | None) -> list[Slot]:
        """Set `view` to the history stored under `name`, and return the slots that followed it."""
        if name == self.thread_name:  # the usual case, which costs only one turn's work
            self.view.append(reply := self._slots[-1])
            self.digest = prefix_digests([reply], self.digest)[-1]
            return []
        held = [self._slots[index] for index in indexes_in(self._threads[name], len(self._slots))]
        asked_before = self.view[len(held) - 1 : len(held)] == held[-1:]
        following = self.view[len(held) :] if asked_before else []
        self.view, self.digest = held, prefix_digests(held)[-1]
        return following

    def _match_slots(self, messages: Digested) -> tuple[int, list[Slot | None]]:
        """Return how many leading messages are unchanged, and each other's slot (None if new)."""
        sent, prefixes = messages
        # Identical calls are common, so match by name and arguments only if no id matches.
        if found := self._find_pending(sent, _same_mark) or self._find_pending(sent, _same_calls):
            position, reply = found
            new_slots = [None] * (len(sent) - position - 1)
            if position == len(self.view) and prefixes[position] == self.digest:
                return position, [reply, *new_slots]
            known = [*align(self.view, sent[:position], whole=True), reply]
            return 0, [*self._match_restored(known, sent), *new_slots]
        slots = align(self.view, sent, whole=False)
        # A reply rewritten beyond recognition is still matched by its position.
        for position in reversed(range(len(sent))):
            if slots[position] is not None or not self.pending_replies:
                break
            if sent[position].role == "assistant":
                slots[position] = self.pending_replies[-1].slot
                break
        return 0, slots

    def _find_pending(
        self, sent: list[Sent], is_like: Callable[[Sent, PendingReply], bool]
    ) -> tuple[int, Slot] | None:
        """Return the position and slot of a pending reply that the request now includes."""
        for position in reversed(range(len(sent) if self.pending_replies else 0)):
            message = sent[position]
            if message.role != "assistant":
                continue
            seen = {slot.original for slot in self.view if slot.digest == message.digest}
            for pending in reversed(self.pending_replies):
                if is_like(message, pending) and (not seen or pending.slot.original in seen):
                    return position, pending.slot
            if seen:
                break
        return None

    def _match_restored(self, slots: list[Slot | None], sent: list[Sent]) -> list[Slot | None]:
        """Match unmatched messages to recorded ones that were dropped and are now sent again."""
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
        content = without_cache_markers(message.content)
        reply = next((each.reply for each in self.pending_replies if each.slot is slot), None)
        signed = self.api.signs_history
        edits = harmless_edits(reply.content, content, signed=signed) if reply else None
        if reply is None or edits is None:
            return Revision(index=slot.index, message={**message.message, "content": content})
        self._renamed = renamed_calls(reply.content, edits)
        extra = None if message.extra == (reply.extra or {}) else message.extra
        return Revision(index=slot.index, edits=edits, extra=extra)

    def _new_message(self, slot: Slot, sent: Sent, replies_unseen: bool) -> list[Event]:
        """Return a new message's events. Results get the model's call ids, to pair with calls."""
        content, edits = with_model_call_ids(without_cache_markers(sent.content), self._renamed)
        producer: Producer = "tool" if holds_result(content) else "user"
        if sent.role != "user":
            # If we saw all that the model said, then the harness wrote this.
            producer = "model" if replies_unseen and sent.role == "assistant" else "loop"
        self.turns += producer == "model"
        extra = sent.extra or None
        message = Message(
            index=slot.index, role=sent.role, producer=producer, content=content, extra=extra
        )
        if not edits:
            return [message]
        slot.original = Sent(as_sent(message)).digest
        return [message, Revision(index=slot.index, edits=edits)]


def _hides_reply(answer: Message | Failure | None) -> bool:
    """Whether the client may have a reply that we lack: it was not logged, or was cut short."""
    if not isinstance(answer, Failure):
        return False
    return answer.error == UNLOGGED or (answer.error == ABANDONED and bool(answer.partial))


def _same_mark(message: Sent, pending: PendingReply) -> bool:
    return message.mark in pending.marks


def _same_calls(message: Sent, pending: PendingReply) -> bool:
    return pending.calls_mark is not None and pending.calls_mark == message.calls_mark
