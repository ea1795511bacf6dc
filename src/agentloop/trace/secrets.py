"""Masks secrets in texts and events, so that a trace or a report can be shared."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import blake2b
from threading import RLock
from typing import Any, NamedTuple, TypeVar

import msgspec

from agentloop.trace.escapes import Decoded
from agentloop.trace.events import Note, RunStart, Setup, fields_with_text
from agentloop.trace.key_shapes import Span, compiled, keys_in
from agentloop.trace.labelled import SCHEME, in_arguments, in_field, is_command, labelled_in
from agentloop.trace.memo import Memo
from agentloop.trace.secret_names import Certainty, certainty_of

PLACEHOLDER = r"\[masked:[0-9a-f]{8}\]"

SHORTEST_SECRET = 8
"""A shorter value is masked only under its label. Elsewhere it would match ordinary text."""

_IS_ORDINARY = r"[A-Za-z][a-z]{0,12}|[A-Za-z]+(?:[_.][A-Za-z]+)+|[\W\d]+|.{257,}|(?s:.*[\s\"'].*)"
"""A value such as `postgres`, which is not looked for elsewhere since other text may hold it."""

_Mask = Callable[[str], str]
"""A function that returns the placeholder for a secret."""


class _Found(NamedTuple):
    start: int
    end: int
    secret: str
    """Without any escapes. If it is empty, the text is taken as written, and not remembered."""
    was_known: bool = False
    """True if it was found by looking for a secret that was met before."""


def mask_keys(text: str) -> str:
    """Mask the secrets in text for display. All get one placeholder, so output is repeatable."""
    found = _found_in[text]
    return _with_placeholders(text, found, uniform_placeholder) if found else text


def uniform_placeholder(_secret: str) -> str:
    """Return the same placeholder for every secret."""
    return "[masked:00000000]"


def _find_secrets(text: str, known: Sequence[str] = ()) -> list[_Found]:
    """Find keys, labelled values and `known` secrets, also where escapes or colours hide them."""
    decoded = Decoded(text)
    plain, found = decoded.text, []
    for start, end in keys_in(plain) + labelled_in(plain):
        found.append(_Found(*decoded.span(start, end), plain[start:end]))
    for start, end in _spans_of(known, plain):
        found.append(_Found(*decoded.span(start, end), plain[start:end], was_known=True))
    if plain != text:  # what looks like an escape may be a part of the secret
        found += [_Found(*span, "") for span in keys_in(text) + _spans_of(known, text)]
    return found


_found_in = Memo(_find_secrets)


def _spans_of(secrets: Sequence[str], text: str) -> list[Span]:
    spans = []
    for secret in secrets:
        end = 0
        while (start := text.find(secret, end)) >= 0:
            spans.append((start, end := start + len(secret)))
    return spans


def _with_placeholders(text: str, found: list[_Found], placeholder: _Mask) -> str:
    """Replace the secrets that were found in a text. Secrets that overlap become one."""
    merged: list[tuple[int, int, str]] = []
    for start, end, secret, _ in sorted(found, key=lambda one: (one.start, -one.end)):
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

_LABELS_OF_VALUE = ("name", "key", "field", "selector")
"""The fields that may label an object's `value`."""

_COLLECTIONS = ("cookies", "secrets", "passwords", "api_keys")
"""Their fields hold secrets, whatever those are named."""

_MOST_GIVEN = 32
_MOST_FOUND = 128
"""Each is looked for in every text, and a service may meet new secrets for weeks."""

_PLAIN_HEADER = r"(?i)accept.*|content-.*|user-agent|.*-(?:version|beta)"
_CREDENTIAL_PARENT = r"(?i).{0,20}headers|authentication|env"
_CREDENTIAL_NAME = r"(?i)auth(?!or(?!iz))|key|token(?!s)|secret|cookie|pass"
_SCHEMA_KEYS = ("input_schema", "schema", "parameters")


class Masker:
    """Masks keys, labelled values, and later appearances of the secrets that it has met.

    A placeholder is a hash under a random key that is never stored. So one masker gives equal
    values equal placeholders, and nobody can test a guess against one.
    """

    def __init__(self, placeholder: _Mask | None = None) -> None:
        self.placeholder = placeholder or self._keyed_placeholder
        self._key = os.urandom(32)
        self._adopted: dict[str, str] = {}
        self._lock = RLock()
        """Guards the next three. They are replaced and never changed, so reading needs no lock."""
        self._given: list[str] = []
        self._found: list[str] = []
        self._found_in = _found_in
        """The secrets in each text. It is replaced whenever either list gains a secret."""

    def learn(self, secret: str | None) -> None:
        """Also mask this credential, whatever it looks like.

        The first and the latest are kept: a program's own keys, and those that it is rotating.
        """
        with self._lock:
            first, later = self._given[:_MOST_GIVEN], self._given[_MOST_GIVEN:]
            if secret and len(secret) >= SHORTEST_SECRET and secret not in first:
                others = [each for each in later if each != secret]
                self._given = [*first, *others[-_MOST_GIVEN:], secret]
                if secret not in later:
                    self._update_search()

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
        """Return a text with its secrets masked."""
        return self._mask_text(text, ())

    def value(self, value: Any, holder: str = "") -> Any:
        """Return a masked copy of a JSON value. `holder` is the name of the field that holds it."""
        if isinstance(value, str):
            return self._mask_text(value, in_field(holder, value))
        if isinstance(value, dict):
            return self._mask_object(value, holder)
        if isinstance(value, list | tuple):
            items = self._mask_items(value, holder)
            return items if isinstance(value, list) else tuple(items)
        return self._mask_struct(value) if isinstance(value, msgspec.Struct) else value

    def event(self, event: AnyStruct) -> AnyStruct:
        """Return a masked deep copy of an event, or of any struct in one."""
        search = self._found_in
        masked = self._mask_struct(event)
        # A secret may stand bare in one field, and under its label only in a later one.
        return masked if search is self._found_in else self._mask_struct(event)

    def _mask_struct(self, struct: AnyStruct) -> AnyStruct:
        masked = msgspec.structs.replace(struct)
        if isinstance(masked, Note):  # where an imported log's configuration ends up
            masked.data = _mask_settings(masked.data, self.placeholder, str)
        elif isinstance(masked, RunStart):
            masked.options = _mask_settings(masked.options, self._credential, self.placeholder)
        elif isinstance(masked, Setup):
            masked.changed = _mask_settings(masked.changed, self._credential, self.placeholder)
        for name in fields_with_text(type(struct)):
            if (value := getattr(masked, name)) is not None and name != "role":
                setattr(masked, name, self.value(value))
        return masked

    def _mask_object(self, fields: dict[Any, Any], holder: str) -> dict[str, Any]:
        opaque = _OPAQUE_FIELDS.get(str(fields.get("type")))
        is_collection = holder.lower() in _COLLECTIONS
        masked = {}
        for key, item in fields.items():
            key = label = str(key)
            if key == "value" or is_collection:
                label = _label_of(key, fields, holder)
            name = self.text(key)
            masked[name] = item if key == opaque else self.value(item, label)
        return masked

    def _mask_items(self, items: Sequence[Any], holder: str) -> list[Any]:
        if not is_command(items):
            return [self.value(item, holder) for item in items]
        return [
            self._mask_text(word, spans) if spans else self.value(word, holder)
            for word, spans in zip(items, in_arguments(items), strict=True)
        ]

    def _mask_text(self, text: str, spans: Sequence[Span]) -> str:
        """Mask these spans of a text and any other secrets in it, and remember them."""
        if not ((found := self._found_in[text]) or spans):
            return text
        marked = [_Found(start, end, text[start:end]) for start, end in spans]
        secrets = _distinctive(one.secret for one in found + marked if not one.was_known)
        self._remember(secrets)
        found = marked + found
        if set(secrets) - {one.secret for one in found if one.was_known}:
            found += _find_secrets(text, self._found)  # a new one may also stand here unlabelled
        return _with_placeholders(text, found, self.placeholder)

    def _remember(self, secrets: list[str]) -> None:
        with self._lock:
            are_known = set(self._found).issuperset(secrets)
            self._found = list(dict.fromkeys(secrets + self._found))[:_MOST_FOUND]
            if not are_known:
                self._update_search()

    def _update_search(self) -> None:
        """Start an empty cache, since a text that was clean may hold the new secret."""
        self._found_in = Memo(lambda text: _find_secrets(text, self._given + self._found))

    def _keyed_placeholder(self, secret: str) -> str:
        digest = blake2b(secret.encode(errors="surrogatepass"), key=self._key, digest_size=4)
        # It always starts with a letter, so that no rule takes it for a number by chance.
        number = int.from_bytes(digest.digest()) | 0xC0000000
        return self._adopted.get(secret) or f"[masked:{number:x}]"

    def _credential(self, secret: str) -> str:
        """Mask a setting's credential however short it is, and from now on wherever else it can."""
        self._remember([secret] * (len(secret) >= SHORTEST_SECRET))
        return self.placeholder(secret)


def _distinctive(secrets: Iterable[str]) -> list[str]:
    """Return the secrets that can be masked wherever they stand, without harm to other text."""
    is_ordinary = compiled(_IS_ORDINARY).fullmatch
    return [each for each in secrets if len(each) >= SHORTEST_SECRET and not is_ordinary(each)]


def _label_of(key: str, fields: dict[Any, Any], holder: str) -> str:
    """Return the name that labels a field named `value`, or a field of a collection of secrets."""
    if key == "value":
        names = (fields.get(each) for each in _LABELS_OF_VALUE)
        name = next((each for each in names if isinstance(each, str)), "")
        return name if certainty_of(name) else holder
    return key if certainty_of(key) or "value" in fields or "type" in fields else holder


def _mask_settings(value: Any, mask: _Mask, mask_doubtful: _Mask, parent_key: str = "") -> Any:
    """Return a copy of settings with the credentials masked, such as an MCP server's.

    Any header may carry a credential, so one with an unknown name goes through `mask_doubtful`.
    """
    if isinstance(value, list):
        return [_mask_settings(item, mask, mask_doubtful, parent_key) for item in value]
    if not isinstance(value, dict):
        return value
    masked = dict(value)
    for key, item in value.items():
        if not isinstance(item, str):
            if key not in _SCHEMA_KEYS:
                masked[key] = _mask_settings(item, mask, mask_doubtful, str(key))
        elif _names_a_credential(str(key), parent_key):
            masked[key] = _mask_words(item, mask)
        elif parent_key == "headers" and not compiled(_PLAIN_HEADER).fullmatch(str(key)):
            masked[key] = _mask_words(item, mask_doubtful)
    return masked


def _names_a_credential(key: str, parent_key: str) -> bool:
    if compiled(_CREDENTIAL_PARENT).fullmatch(parent_key) and re.search(_CREDENTIAL_NAME, key):
        return True
    is_named = certainty_of(key) is Certainty.YES or key.lower().rstrip("s").endswith("credential")
    return is_named or (key == "value" and parent_key.endswith("secrets"))


def _mask_words(value: str, mask: _Mask) -> str:
    """Mask each word after the auth scheme, since a replay matches a placeholder to one word."""
    scheme = found[0] if (found := re.match(SCHEME, value)) else ""

    def masked(word: re.Match[str]) -> str:
        return word[0] if "[masked:" in word[0] else mask(word[0])

    return scheme + re.sub(r"""[^\s"']+""", masked, value[len(scheme) :])
