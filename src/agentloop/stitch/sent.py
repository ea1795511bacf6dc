"""The messages of a request, each with a digest and the marks that it is recognised by."""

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
"""What a message is recognised by after a rewrite: its first id or summary, or its prose."""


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
        """Its own mark, and then those that it would have with some of its blocks left out."""
        content = self.content
        ids: list[Mark] = [
            ("call", str(block.get("id")))
            if is_call(block)
            else ("result", str(answered_id(block)))
            for block in content
            if is_call(block) or is_result(block)
        ]
        ids += [("summary", str(b["encrypted_content"])) for b in content if _is_sealed_summary(b)]
        prose = "".join(prose_in(content).split())
        return [*ids, (self.role, hash(prose) if prose else self.digest)]

    @property
    def calls_mark(self) -> Mark | None:
        """What its calls ask for, since some clients give them ids of their own."""
        calls = [[call.get("name"), call.get("input")] for call in filter(is_call, self.content)]
        return ("calls", hash(dumps(calls, sort_keys=True))) if calls else None


def _is_sealed_summary(block: Json) -> bool:
    return block.get("type") == "compaction" and bool(block.get("encrypted_content"))


class Digested(NamedTuple):
    """The messages of one request."""

    sent: list[Sent]
    beginnings: list[int]
    """As `chained` gives them."""


class _HasDigest(Protocol):
    digest: int


def chained(messages: Iterable[_HasDigest], start: int = 0) -> list[int]:
    """A digest for each beginning of a history, by its length. It may go on from `start`."""
    digest = start
    return [start, *[digest := hash((digest, each.digest)) for each in messages]]


def goes_on_from(reply: Message, request: Json) -> bool:
    """Whether the latest message of the model's in a request is this reply."""
    last = next((one for one in reversed(request["messages"]) if one["role"] == "assistant"), None)
    if last is None:
        return False
    sent, given = Sent(last), Sent(as_sent(reply))
    return sent.mark in given.marks or (sent.calls_mark or "") == given.calls_mark
