"""Masks secrets in texts and events, so that a trace or a report can be handed on."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec

from agentloop.trace.command_lines import in_arguments, in_commands
from agentloop.trace.credentials import masked_fields
from agentloop.trace.escapes import Decoded
from agentloop.trace.events import Note, RunStart, Setup
from agentloop.trace.key_shapes import SHORTEST_RUN, Span, compiled, keys_in
from agentloop.trace.labelled import in_field, labelled_in
from agentloop.trace.secret_names import certainty_of

PLACEHOLDER = r"\[masked:[0-9a-f]{8}\]"

SHORTEST_SECRET = 8
"""A shorter value is masked only under its label. Elsewhere it would match ordinary text."""

_SHORTEST_TEXT = len("pw=x")
_LONGEST_CACHED = 100
_IS_ORDINARY = r"[A-Za-z][a-z]{0,12}|[A-Za-z]+(?:[_.][A-Za-z]+)+|[\W\d]+|.{257,}|(?s:.*[\s\"'].*)"
"""A value such as `postgres`, which is not looked for elsewhere since other text may hold it."""

_Found = tuple[int, int, str]
"""Where a secret is spelled, and the secret without any escapes."""


def mask_keys(text: str) -> str:
    """Mask the secrets in text for display. All get one placeholder, so output is repeatable."""
    found = _secrets_in(text)
    return _replaced(text, found, uniform_placeholder) if found else text


def uniform_placeholder(_secret: str) -> str:
    return "[masked:00000000]"


def _secrets_in(
    text: str, known: Callable[[list[str]], Sequence[str]] | None = None
) -> list[_Found]:
    """Return the secrets in a text, also where escapes or colours hide them.

    `known` is given the secrets that the text shows to be such, and returns all to look for.
    """
    if len(text) < _SHORTEST_TEXT:
        return []
    decoded, shown = (_cached_scan if len(text) <= _LONGEST_CACHED else _scan)(text)
    plain, spans = decoded.text, [*shown]
    secrets = known([plain[start:end] for start, end in spans]) if known else ()
    if not (spans or secrets or plain != text):  # as for nearly every text
        return []
    spans += _places_of(secrets, plain)
    found = [(*decoded.span(start, end), plain[start:end]) for start, end in spans]
    if plain != text:
        spans = [*_keys_in(text), *_places_of(secrets, text)]
        found += ((start, end, text[start:end]) for start, end in spans)
    return found


def _scan(text: str) -> tuple[Decoded, Sequence[Span]]:
    """Decode a text, and return where it shows a key, a labelled value or a command's password."""
    decoded = Decoded(text)
    plain = decoded.text
    spans = _keys_in(plain)
    if not plain.isidentifier():
        spans += *labelled_in(plain), *in_commands(plain)
    return decoded, spans


_cached_scan = lru_cache(maxsize=512)(_scan)
"""For short texts, most of which are names and keys that every event repeats."""


def _keys_in(text: str) -> list[Span]:
    return keys_in(text) if len(text) >= SHORTEST_RUN or "://" in text else []


def _places_of(secrets: Sequence[str], text: str) -> Iterator[Span]:
    for secret in secrets if len(text) >= SHORTEST_SECRET else ():
        end = 0
        while (start := text.find(secret, end)) >= 0:
            yield start, (end := start + len(secret))


def _replaced(text: str, found: list[_Found], placeholder: Callable[[str], str]) -> str:
    """Put placeholders into a text. Secrets that overlap become one."""
    merged: list[_Found] = []
    for start, end, secret in sorted(found, key=lambda one: (one[0], -one[1])):
        if not merged or start >= merged[-1][1]:
            merged.append((start, end, secret))
        elif end > merged[-1][1]:
            merged[-1] = merged[-1][0], end, ""
    parts, done = list[str](), 0
    for start, end, secret in merged:
        parts += text[done:start], placeholder(secret or text[start:end])
        done = end
    return "".join(parts) + text[done:]


AnyStruct = TypeVar("AnyStruct", bound=msgspec.Struct)

# Checked by the provider or decoded by it, so that a changed byte would make them useless.
_OPAQUE_FIELDS = {
    **dict.fromkeys(["thinking", "text", "tool_use", "image", "reasoning.text"], "signature"),
    "reasoning.encrypted": "data",
    "redacted_thinking": "data",
    "base64": "data",
    "web_search_result": "encrypted_content",
    "web_search_result_location": "encrypted_index",
    "compaction": "encrypted_content",
}


_STRUCTURAL = {"role", "producer", "outcome", "messages"}

_NAME_THE_VALUE = ("name", "key", "field", "selector")
"""The fields that may label an object's `value`."""

_COLLECTIONS = ("cookies", "secrets", "passwords", "api_keys")
"""Their fields hold secrets, whatever those are named."""

_MOST_GIVEN = 32
_MOST_FOUND = 128
"""Each is looked for in every text, and a service may meet new secrets for weeks."""

_MAY_HOLD_TEXT = (str, list, tuple, dict, msgspec.Struct)


class Masker:
    """Masks keys, labelled values, and later appearances of the secrets that it has met.

    A placeholder is a hash under a random key that is never stored. So one masker gives equal
    values equal placeholders, and nobody can test a guess against one.
    """

    def __init__(self, placeholder: Callable[[str], str] | None = None) -> None:
        self.placeholder = placeholder or self._keyed_placeholder
        self._key = os.urandom(32)
        self._adopted: dict[str, str] = {}
        # These are replaced and never changed, since other threads may be reading them.
        self._given: list[str] = []
        self._found: list[str] = []
        self._discoveries = 0

    def learn(self, secret: str | None) -> None:
        """Also mask this credential, whatever it looks like.

        The first and the latest are kept: a program's own keys, and those that it is rotating.
        """
        first, later = self._given[:_MOST_GIVEN], self._given[_MOST_GIVEN:]
        if secret and len(secret) >= SHORTEST_SECRET and secret not in first:
            others = [each for each in later if each != secret]
            self._given = [*first, *others[-_MOST_GIVEN:], secret]

    def learn_environment(self, variables: Mapping[str, str]) -> None:
        """Also mask the values of the variables that name a secret, since a tool may print one."""
        for name, value in variables.items():
            for secret in _distinctive(value[start:end] for start, end in in_field(name, value)):
                self.learn(secret)

    def adopt(self, secrets: Mapping[str, str]) -> None:
        """Keep the placeholders that an earlier recording gave these values, as a fork must."""
        new = {value: each for each, value in secrets.items() if value not in self._adopted}
        self._adopted |= new
        self._remember(_distinctive(new))

    def text(self, text: str) -> str:
        return self._masked(text, ())

    def value(self, value: Any, holder: str = "") -> Any:
        """Return a masked copy of a JSON value. `holder` is the name of the field that holds it."""
        if isinstance(value, str):
            return self._masked(value, in_field(holder, value))
        if isinstance(value, list | tuple):
            items = [
                self._masked(item, spans) if spans else self.value(item, holder)
                for item, spans in zip(value, in_arguments(value), strict=False)
            ]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, msgspec.Struct):
            return self._struct(value)
        if not isinstance(value, dict):
            return value
        opaque = _OPAQUE_FIELDS.get(str(value.get("type")))
        return {
            self.text(str(key)): item
            if key == opaque
            else self.value(item, _label(str(key), value, holder))
            for key, item in value.items()
        }

    def event(self, event: AnyStruct) -> AnyStruct:
        """Return a masked deep copy of an event, or of any struct in one."""
        discoveries = self._discoveries
        masked = self._struct(event)
        # A secret may stand bare in one field, and under its label only in a later one.
        return masked if discoveries == self._discoveries else self._struct(event)

    def _struct(self, event: AnyStruct) -> AnyStruct:
        fields = {
            name: self.value(self._without_credentials(event, name, value))
            for name in event.__struct_fields__
            if name not in _STRUCTURAL and isinstance(value := getattr(event, name), _MAY_HOLD_TEXT)
        }
        return msgspec.structs.replace(event, **fields)

    def _masked(self, text: str, spans: Sequence[Span]) -> str:
        """Mask these places of a text, and any other secret in it."""
        if len(text) < SHORTEST_SECRET and not spans and text.isidentifier():  # such as a key
            return text
        marked = [(start, end, text[start:end]) for start, end in spans]
        if marked:
            self._remember(_distinctive(secret for _, _, secret in marked))
        found = marked + _secrets_in(text, self._remember_and_list)
        return _replaced(text, found, self.placeholder) if found else text

    def _remember_and_list(self, secrets: list[str]) -> list[str]:
        if secrets:
            self._remember(_distinctive(secrets))
        return self._given + self._found

    def _remember(self, secrets: list[str]) -> None:
        self._discoveries += not set(self._found).issuperset(secrets)
        self._found = list(dict.fromkeys(secrets + self._found))[:_MOST_FOUND]

    def _keyed_placeholder(self, secret: str) -> str:
        digest = blake2b(secret.encode(errors="surrogatepass"), key=self._key, digest_size=4)
        # It always starts with a letter, so that no rule takes it for a number by chance.
        number = int.from_bytes(digest.digest()) | 0xC0000000
        return self._adopted.get(secret) or f"[masked:{number:x}]"

    def _without_credentials(self, event: object, field: str, value: Any) -> Any:
        kind = type(event), field
        if kind == (Note, "data"):  # where an imported log's configuration ends up
            return masked_fields(value, self.placeholder, str)
        if kind in ((RunStart, "options"), (Setup, "changed")):
            return masked_fields(value, self._credential, self.placeholder)
        return value

    def _credential(self, secret: str) -> str:
        """Mask a setting's credential however short it is, and from now on wherever else it can."""
        self._remember([secret] * (len(secret) >= SHORTEST_SECRET))
        return self.placeholder(secret)


def _distinctive(secrets: Iterable[str]) -> list[str]:
    """Return the secrets that can be masked wherever they stand, without harm to other text."""
    is_ordinary = compiled(_IS_ORDINARY).fullmatch
    return [each for each in secrets if len(each) >= SHORTEST_SECRET and not is_ordinary(each)]


def _label(key: str, fields: dict[Any, Any], holder: str) -> str:
    """Return the name that says what a field holds, which may be another field's value."""
    if key == "value":
        names = (fields.get(each) for each in _NAME_THE_VALUE)
        name = next((each for each in names if isinstance(each, str)), "")
        return name if certainty_of(name) else holder
    is_in_a_jar = holder.lower() in _COLLECTIONS and "value" not in fields and "type" not in fields
    return holder if is_in_a_jar and not certainty_of(key) else key
