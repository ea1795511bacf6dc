"""Recognises a message across requests, by its digest or by a mark that survives a rewrite."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from agentloop.trace.blocks import answered_id, as_blocks, as_sent, is_call, is_result, prose_in
from agentloop.trace.canonical import canonical_message
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.text import shared_start

Mark = tuple[str, str | int]
"""Identifies a message even after a rewrite: its first call id or summary, or its text's hash."""


class Sent:
    """One message of a request, with the digest of its content."""

    def __init__(self, message: Json) -> None:
        self.message = message
        self.role: str = message["role"]
        self.digest = hash(dumps(canonical_message(message), sort_keys=True))

    @property
    def content(self) -> list[Json]:
        return as_blocks(self.message.get("content"))

    @property
    def extra(self) -> Json:
        return {key: value for key, value in self.message.items() if key not in ("role", "content")}

    @property
    def mark(self) -> Mark:
        return self.marks[0]

    @cached_property
    def marks(self) -> list[Mark]:
        """The message's mark, then the marks that it would have if some blocks were dropped."""
        content = self.content
        ids: list[Mark] = [
            ("call", str(block.get("id")))
            if is_call(block)
            else ("result", str(answered_id(block)))
            for block in content
            if is_call(block) or is_result(block)
        ]
        ids += [
            ("summary", str(b["encrypted_content"])) for b in content if _is_encrypted_summary(b)
        ]
        prose = "".join(prose_in(content).split())
        return [*ids, (self.role, hash(prose) if prose else self.digest)]

    @property
    def calls_mark(self) -> Mark | None:
        """A hash of the calls' names and arguments, since some clients replace the calls' ids."""
        calls = [[call.get("name"), call.get("input")] for call in filter(is_call, self.content)]
        return ("calls", hash(dumps(calls, sort_keys=True))) if calls else None


def _is_encrypted_summary(block: Json) -> bool:
    return block.get("type") == "compaction" and bool(block.get("encrypted_content"))


class Digested(NamedTuple):
    """The messages of one request, with their digests."""

    sent: list[Sent]
    prefixes: list[int]
    """The digest of each prefix of `sent`, indexed by its length."""


@dataclass(slots=True, eq=False)
class Slot:
    """The index, role and digests of a recorded message. Its content is not kept."""

    index: int
    role: str
    original: int
    digest: int
    """The digest of the message as it was last sent. `mark` is also of that version."""
    mark: Mark


def prefix_digests(messages: Iterable[Sent | Slot], start: int = 0) -> list[int]:
    """Return a digest for each prefix of a history, indexed by length and seeded with `start`."""
    digest = start
    return [start, *[digest := hash((digest, each.digest)) for each in messages]]


def align(earlier: Sequence[Slot], sent: Sequence[Sent], *, whole: bool) -> list[Slot | None]:
    """Match each sent message to the earlier one that it is a version of, or to None if new.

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
            # A message that replaces a request's last messages is new, not a rewrite.
            is_new = not whole and end == len(new) and slot and slot.mark != new[position].mark
            slots.append(None if is_new else slot)
    return slots


def follows_reply(reply: Message, request: Json) -> bool:
    """Whether the request's last assistant message is this reply."""
    last = next((one for one in reversed(request["messages"]) if one["role"] == "assistant"), None)
    if last is None:
        return False
    sent, given = Sent(last), Sent(as_sent(reply))
    return sent.mark in given.marks or (sent.calls_mark or "") == given.calls_mark
