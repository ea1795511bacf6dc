"""Lossless translation to the trace format, by storing and applying wire diffs.

An API has one default ("usual") encoding for each block, message and request. If a client or a
server sent something else, the diff is stored under the key `wire`, and applied when encoding.
Only the diff is kept, so text is stored once, and a fork's edit to the text takes effect.

A diff holds the keys to add or change, and objects are merged. Keys that begin with `~` are
ours: `~without` lists keys to leave out, `~renamed` maps the usual name to the one that was used,
`~0` and so on change the items of a list, and any other is a hint to the API's own code.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, TypeVarTuple

from agentloop.apis.base import Api
from agentloop.trace.blocks import SYSTEM_WIRE, WIRE
from agentloop.trace.events import Message
from agentloop.trace.fields import non_empty_fields, object_at
from agentloop.trace.jsontext import Json, dumps, loads

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_RENAMED = "~renamed"
_WITHOUT = "~without"
LAYOUT = "~layout"
"""The hint for how text was spaced or cut into parts, which makes no difference to a model."""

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
    def usual_reply(self, reply: Message) -> Json:
        """Return the default encoding of a reply's body."""

    def with_settings_diff(self, request: Json, body: Json) -> Json:
        """Return the request with the wire diff that restores all of `body` but its messages."""
        sent = without_keys(body, self.history_key)
        return with_wire_diff(request, self.usual_settings(request), sent)

    def encode_settings(self, request: Json) -> Json:
        """Return the request's body as it was sent, without its messages."""
        return apply_wire(request, self.usual_settings(request))

    def build_reply(self, body: Json, message: Json, **fields: Any) -> Message:
        """Build the reply for a decoded message, with the wire diff that restores all of `body`."""
        reply = Message(role="assistant", producer="model", content=message["content"], **fields)
        reply.extra = non_empty_fields(wire=message.get(WIRE)) or None
        reply.reply = with_wire_diff(reply.reply or {}, self.usual_reply(reply), body) or None
        return reply

    def encode_reply(self, reply: Message, request: Json) -> Json:
        return apply_wire(reply.reply or {}, self.usual_reply(reply))

    def with_choice(self, request: Json, tool_choice: Json) -> Json:
        chosen = without_wire(request, *self.choice_keys, _RENAMED, _WITHOUT)
        chosen = {**chosen, "tool_choice": tool_choice}
        sent = self.encode_settings(request)
        rest = without_keys(sent, *self.choice_keys)
        return self.with_settings_diff(chosen, rest | self.choice_fields(chosen, sent))

    def choice_fields(self, request: Json, sent: Json) -> Json:
        """Encode the request's tool choice to suit the other fields that the client `sent`."""
        usual = self.usual_settings(request)
        return {key: usual[key] for key in self.choice_keys if key in usual}

    def settings_to_resend(self, settings: Json) -> Json:
        """Keep the API's own settings, and field names that the server took, like `max_tokens`."""
        names = non_empty_fields(**{_RENAMED: wire_at(settings, _RENAMED)})
        return with_wire(own_settings(settings, *_NOT_RESENT), names)


def cached_decoder(decode: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Cache a decoder's results for small JSON inputs, since every request resends the history."""
    by_text = lru_cache(_CACHE_SIZE)(lambda text: decode(*loads(text)))

    def decoding(*sent: *Arguments) -> T:
        return by_text(text) if len(text := dumps(sent)) < _LARGEST_CACHED else decode(*sent)

    return decoding


def own_settings(fields: Json, *translated: str) -> Json:
    """Return the fields that need no translation: neither the trace's own nor in `translated`."""
    return without_keys(fields, *_TRACE_KEYS, *translated)


def with_wire_diff(ours: Json, usual: Json, sent: Json) -> Json:
    """Return `ours` with the diff that turns its `usual` encoding into what was `sent`."""
    return with_wire(ours, _diff_object(usual, sent)) if usual != sent else ours


def apply_wire(ours: Json, usual: Json) -> Json:
    """Apply the diff stored in `ours` to its `usual` encoding, which gives what was sent."""
    wire = ours.get(WIRE)
    return _patch_object(usual, wire) if type(wire) is dict else usual


def with_wire(ours: Json, wire: Json) -> Json:
    """Return `ours` with these entries added to its wire diff."""
    return {**ours, WIRE: object_at(ours, WIRE) | wire} if wire else ours


def wire_at(ours: Json, key: str) -> Any:
    """Return one entry of the wire diff stored in `ours`, or None."""
    return object_at(ours, WIRE).get(key)


def strip_wire(ours: Json) -> Json:
    return without_keys(ours, WIRE)


def without_wire(ours: Json, *keys: str) -> Json:
    """Return `ours` with these keys removed from its wire diff."""
    return with_wire(strip_wire(ours), without_keys(object_at(ours, WIRE), *keys))


def without_keys(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def _diff_object(usual: Json, sent: Json) -> Json:
    absent = [key for key in usual if key not in sent]
    difference, renamed = {}, {}
    for key, value in sent.items():
        name = key
        if key not in usual:
            name = next((old for old in absent if _is_alias(old, usual[old], key, value)), key)
            if name == key:
                difference[key] = value
                continue
            absent.remove(name)
            renamed[name] = key
        if usual[name] != value:
            difference[key] = _diff_value(usual[name], value)
    ours = {_RENAMED: renamed, _WITHOUT: absent}
    return difference | {key: value for key, value in ours.items() if value}


def _is_alias(old: str, old_value: Any, new: str, value: Any) -> bool:
    """Whether `new` is the field `old` under another name: in snake case, or with its value."""
    same_word = old.lower() == new.replace("_", "")
    return same_word or (bool(value) and value is not True and old_value == value)


def _diff_value(usual: Any, sent: Any) -> Any:
    if type(usual) is dict and type(sent) is dict:
        return _diff_object(usual, sent)
    if type(usual) is list and type(sent) is list and 0 < len(usual) <= len(sent):
        return {
            f"~{place}": _diff_value(usual[place], item) if place < len(usual) else item
            for place, item in enumerate(sent)
            if place >= len(usual) or usual[place] != item
        }
    return sent


def _patch_object(usual: Json, difference: Json) -> Json:
    renamed, absent = difference.get(_RENAMED), difference.get(_WITHOUT)
    names = renamed if type(renamed) is dict else {}
    left_out = absent if type(absent) is list else []
    sent = {str(names.get(key, key)): value for key, value in usual.items() if key not in left_out}
    for key, change in difference.items():
        if not key.startswith("~"):
            sent[key] = _patch_value(sent.get(key), change)
    return sent


def _patch_value(usual: Any, change: Any) -> Any:
    if type(change) is not dict:
        return change
    if type(usual) is dict:
        return _patch_object(usual, change)
    if not change or not all(key[:1] == "~" and key[1:].isdecimal() for key in change):
        return change
    if type(usual) is not list:  # an edit has taken away the list that this was to change
        return usual
    places = [f"~{place}" for place in range(len(usual))]
    kept = [
        _patch_value(item, change[place]) if place in change else item
        for place, item in zip(places, usual, strict=True)
    ]
    return kept + [item for place, item in change.items() if place not in places]
