"""Tracking the API on which each conversation began, when an HTTP log switches providers."""

from agentloop.apis.base import Api
from agentloop.trace.blocks import as_blocks, is_call, prose_in
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json, dumps


class OriginalApis:
    """Maps each reply to the API on which its conversation began. That API identifies the run.

    Without this, a request that takes a history to another provider would open a second run, and
    the calls in that history would be counted in both.
    """

    def __init__(self) -> None:
        self._by_reply: dict[int, list[Api]] = {}

    def for_request(self, request: Json, asked: Api) -> Api:
        replies = (each for each in reversed(request["messages"]) if each["role"] == "assistant")
        latest = next(replies, None)
        known = (
            self._by_reply.get(_reply_hash(as_blocks(latest.get("content"))), []) if latest else []
        )
        return known[-1] if known and asked not in known else asked

    def remember(self, reply: Message, original_api: Api) -> None:
        if original_api not in (known := self._by_reply.setdefault(_reply_hash(reply.content), [])):
            known.append(original_api)


def _reply_hash(content: list[Json]) -> int:
    """Hash a reply's calls or text, without the ids and thinking that differ between APIs."""
    calls = [[call.get("name"), call.get("input")] for call in filter(is_call, content)]
    return hash(dumps(calls or "".join(prose_in(content).split()), sort_keys=True))
