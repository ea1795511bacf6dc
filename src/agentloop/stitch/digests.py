"""Digests and marks (fingerprints that survive a rewrite) for the messages of a request."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Protocol

from agentloop.trace.blocks import (
    answered_id,
    as_blocks,
    as_sent,
    is_call,
    is_result,
    prose_in,
)
from agentloop.trace.canonical import canonical_message
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json, dumps

Mark = tuple[str, str | int]
"""Identifies a message even after a rewrite: its first call id or summary, or its text's hash."""


class Sent:
    """One message of a request."""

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


class _HasDigest(Protocol):
    digest: int


def prefix_digests(messages: Iterable[_HasDigest], start: int = 0) -> list[int]:
    """Return a digest for each prefix of a history, indexed by length and seeded with `start`."""
    digest = start
    return [start, *[digest := hash((digest, each.digest)) for each in messages]]


def follows_reply(reply: Message, request: Json) -> bool:
    """Whether the request's last assistant message is this reply."""
    last = next((one for one in reversed(request["messages"]) if one["role"] == "assistant"), None)
    if last is None:
        return False
    sent, given = Sent(last), Sent(as_sent(reply))
    return sent.mark in given.marks or (sent.calls_mark or "") == given.calls_mark
