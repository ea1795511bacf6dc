"""The base class and helpers for APIs whose format has to be translated to the trace's."""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

from agentloop.apis.base import Api
from agentloop.apis.wire import (
    RENAMED,
    WITHOUT,
    apply_wire,
    wire_at,
    with_wire,
    with_wire_diff,
    without_wire,
)
from agentloop.trace.blocks import SYSTEM_WIRE, WIRE, as_blocks
from agentloop.trace.events import Message
from agentloop.trace.fields import non_empty_fields
from agentloop.trace.jsontext import Json, dumps, loads

T = TypeVar("T")

_CACHE_SIZE = 8192
_LARGEST_CACHED = 8192
_TRACE_KEYS = (
    *("messages", "system", "tools", "tool_choice", "max_tokens", "stop_sequences"),
    *(WIRE, SYSTEM_WIRE),
)
"""The trace's names for settings. An API's other settings keep their own names."""
_NOT_RESENT = (
    *("model", "stream", "stream_options", "previous_response_id", "conversation"),
    *("background", "continuationToken"),
)


class TranslatedApi(Api):
    """An API with its own format. Subclasses give default encodings, and `wire` keeps the rest."""

    choice_keys: tuple[str, ...] = ("tool_choice",)
    """The fields of a body that may hold the tool choice."""

    @abstractmethod
    def usual_settings(self, request: Json) -> Json:
        """Return the default encoding of a request's body, without its messages."""

    @abstractmethod
    def usual_reply(self, reply: Message) -> Json: ...

    def with_settings_diff(self, request: Json, body: Json) -> Json:
        """Return the request with the wire diff that restores all of `body` but its messages."""
        sent = {key: value for key, value in body.items() if key != self.history_key}
        return with_wire_diff(request, self.usual_settings(request), sent)

    def encode_settings(self, request: Json) -> Json:
        return apply_wire(request, self.usual_settings(request))

    def with_reply_diff(self, reply: Message, body: Json) -> Message:
        """Store in the reply the wire diff that restores all of `body`, and return the reply."""
        reply.reply = with_wire_diff(reply.reply or {}, self.usual_reply(reply), body) or None
        return reply

    def encode_reply(self, reply: Message, request: Json) -> Json:
        return apply_wire(reply.reply or {}, self.usual_reply(reply))

    def with_choice(self, request: Json, tool_choice: Json) -> Json:
        chosen = without_wire(request, *self.choice_keys, RENAMED, WITHOUT)
        chosen = {**chosen, "tool_choice": tool_choice}
        sent = self.encode_settings(request)
        rest = {key: value for key, value in sent.items() if key not in self.choice_keys}
        return self.with_settings_diff(chosen, rest | self.choice_fields(chosen, sent))

    def choice_fields(self, request: Json, sent: Json) -> Json:
        """Encode the request's tool choice to suit the other fields that the client `sent`."""
        usual = self.usual_settings(request)
        return {key: usual[key] for key in self.choice_keys if key in usual}

    def settings_to_resend(self, settings: Json) -> Json:
        """Keep the API's own settings, and field names that the server took, like `max_tokens`."""
        names = non_empty_fields(**{RENAMED: wire_at(settings, RENAMED)})
        return with_wire(own_settings(settings, *_NOT_RESENT), names)


def cached_decoder(decode: Callable[[Json], T]) -> Callable[[Json], T]:
    """Cache a decoder's results for small inputs, since every request resends the history."""

    @lru_cache(maxsize=_CACHE_SIZE)
    def by_text(text: bytes) -> T:
        return decode(loads(text))

    @wraps(decode)
    def decoding(sent: Json) -> T:
        return by_text(text) if len(text := dumps(sent)) < _LARGEST_CACHED else decode(sent)

    return decoding


def own_settings(fields: Json, *translated: str) -> Json:
    """Return the fields that need no translation: neither the trace's own nor in `translated`."""
    return {key: fields[key] for key in fields if key not in _TRACE_KEYS and key not in translated}


def with_messages(request: Json, messages: list[Json]) -> Json:
    """Return the request with these messages, moving a leading system message to `system`."""
    if len(messages) < 2 or messages[0]["role"] != "system" or not messages[0]["content"]:
        return {**request, "messages": messages}
    first, *rest = messages
    return {
        **request,
        "system": first["content"],
        SYSTEM_WIRE: first.get(WIRE, {}),
        "messages": rest,
    }


def system_message(request: Json) -> list[Json]:
    """Return the system prompt as a list of one system message, or of none."""
    wire = non_empty_fields(wire=request.get(SYSTEM_WIRE))
    content = as_blocks(request.get("system") or None)
    return [{"role": "system", "content": content, **wire}] if content else []


def reply_of(message: Json, **fields: Any) -> Message:
    """Build the model's reply from a decoded message."""
    extra = non_empty_fields(wire=message.get(WIRE)) or None
    return Message(
        role="assistant", producer="model", content=message["content"], extra=extra, **fields
    )
