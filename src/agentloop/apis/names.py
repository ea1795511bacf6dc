"""Extracting the conversation id and the user id from a request, on any API."""

from typing import NamedTuple

from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json, object_in

_METADATA_FIELDS = ("metadata", "client_metadata", "labels", "requestMetadata")
"""The fields in which the APIs let a client put its own tags."""
_THREAD_KEYS = ("conversation", "conversation.id", "conversation_id", "thread_id", "session_id")
_USER_KEYS = ("user_id", "user", "safety_identifier", "customer_id")
_LONGEST_LABEL = 200


class Names(NamedTuple):
    """A request's conversation id and user id. Each is empty if the request does not give it."""

    conversation: str = ""
    user: str = ""

    @property
    def label(self) -> str | None:
        """The name for a run."""
        return (self.conversation or self.user)[:_LONGEST_LABEL] or None

    def differ_from(self, other: "Names") -> bool:
        """Whether both give a conversation, or both a user, and not the same one."""
        pairs = zip(self, other, strict=True)
        return any(mine and theirs and mine != theirs for mine, theirs in pairs)


def names_in(request: Json) -> Names:
    """Return a request's ids. A prompt cache key is ignored, since conversations may share one."""
    holders = [request, *(request[key] for key in _METADATA_FIELDS if key in request)]
    user = _first_text(holders, _USER_KEYS)
    # The Messages API takes only a `user_id`, so some clients put an object of ids in it.
    if user.startswith("{") and (ids := object_in(user)):
        holders.append(ids)
        user = text_at(ids, *_USER_KEYS)
    return Names(_first_text(holders, _THREAD_KEYS), user)


def _first_text(holders: list[object], keys: tuple[str, ...]) -> str:
    return next(filter(None, (text_at(holder, *keys) for holder in holders)), "")
