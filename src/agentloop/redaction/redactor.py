"""Redacts a stream of events. What is not listed here as structure is treated as private."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import lru_cache
from secrets import token_bytes
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from agentloop.apis.registry import APIS
from agentloop.diagnosis.settings import Settings
from agentloop.redaction.cipher import Cipher
from agentloop.redaction.personal import PersonalData, is_phone_key
from agentloop.redaction.stand_ins import NumberStandIns, WordStandIns
from agentloop.trace.blocks import is_call
from agentloop.trace.events import (
    Event,
    Failure,
    Intervention,
    Message,
    RedactionLevel,
    Request,
    Revision,
    RunStart,
    Setup,
    ToolEnd,
    ToolStart,
    fields_with_text,
)
from agentloop.trace.memo import Memo
from agentloop.trace.secrets import Masker, mask_keys

AnyStruct = TypeVar("AnyStruct", bound=msgspec.Struct)

Kind = Literal["name", "betas", "model", "host", "counts", "opaque", "command", "schema", "headers"]
Layout = Kind | dict[str, "Layout"] | None
"""The kind of a JSON value, or of each item of a list. None means that it may be private."""

_WIRE: Layout = {"~layout": "counts"}
_TOOL: dict[str, Layout] = {"name": "name", "input_schema": "schema"}
_TOOL["tools"] = _TOOL
_PART: dict[str, Layout] = {
    "signature": "opaque",
    "data": "opaque",
    "encrypted_content": "opaque",
    "source": {"data": "opaque"},
    "wire": _WIRE,
}
_BLOCK: dict[str, Layout] = _PART | {
    "content": _PART,
    "tools": _TOOL,
    "tool": {"definition": _TOOL},
}
_CALL: dict[str, Layout] = _BLOCK | {"name": "name"}
_MESSAGE: Layout = {"content": _BLOCK, "wire": _WIRE, "model": "model", "usage": "counts"}
_SETTINGS: Layout = {
    "max_tokens": "counts",
    "temperature": "counts",
    "thinking": "counts",
    "betas": "betas",
    "anthropic_beta": "betas",
    "model": "model",
    "tools": _TOOL,
    "tool_choice": {"name": "name"},
}
_OPTIONS: Layout = {
    "max_steps": "counts",
    "deadline": "counts",
    "max_cost": "counts",
    "max_tokens": "counts",
    "tool_timeout": "counts",
    "command": "command",
    "model": "model",
    "finish_tool": "name",
}
_EVENTS: dict[type, dict[str, Layout]] = {
    RunStart: {
        "origin": "name",
        "api": "name",
        "host": "host",
        "finish_tool": "name",
        "options": _OPTIONS,
    },
    Setup: {"changed": _SETTINGS},
    Message: {
        "tool_choice": {"name": "name"},
        "content": _BLOCK,
        "usage": "counts",
        "reply": _MESSAGE,
        "extra": _MESSAGE,
    },
    Revision: {"message": _MESSAGE, "extra": _MESSAGE},
    Request: {"api": "name", "host": "host", "betas": "betas"},
    Failure: {"usage": "counts", "headers": "headers", "partial": _MESSAGE},
    Intervention: {"tool_choice": {"name": "name"}},
    ToolStart: {"name": "name"},
    ToolEnd: {"result": _BLOCK},
}

_PLAIN = {
    "name": re.compile(r"[\w.:/-]{1,128}").fullmatch,
    "betas": re.compile(r"[\w.=-]{1,128}(?:, ?[\w.=-]{1,128})*").fullmatch,
    # Not a file, an account's resource or a fine-tuned model, whose names say whose they are.
    "model": re.compile(r"(?!tunedModels/)(?:[\w-]+/){0,2}[\w.@-]+(?::[\w.-]{1,8})?").fullmatch,
    "host": re.compile("|".join(re.escape(api.provider.hosts[0]) for api in APIS)).fullmatch,
    "opaque": re.compile(r"[\w+/-]{64,}=*", re.ASCII).fullmatch,
}
_IS_WIRE_INDEX = re.compile(r"~\d{1,4}").fullmatch
_IS_SIZE_KEYWORD = re.compile(r"(?:min|max)(?:Length|Items|Properties|Contains)").fullmatch
_VALUE_KEYWORDS = ("enum", "const", "default", "examples")

WITH_WARNINGS = "it was read with warnings"
NOT_ALL_READ = "it could not be read, or not all of it"


class Redaction(NamedTuple):
    """The level, key and patterns of one output. It pickles, so workers give equal stand-ins."""

    level: RedactionLevel
    key: bytes
    patterns: tuple[str, ...] = ()
    also_kept: frozenset[str] = frozenset()

    @staticmethod
    def fresh(level: RedactionLevel, settings: Settings) -> "Redaction":
        """Create one with a random key, keeping the words that the user's own patterns need."""
        patterns = re.sub(r"\\.", " ", " ".join((*settings.noise, *settings.finish_arguments)))
        words = frozenset(re.findall(r"[^\W\d_]{2,}", patterns.lower()))
        return Redaction(level, token_bytes(32), settings.redact, words)

    def events(self, events: Iterable[Event]) -> Iterator[Event]:
        """Yield redacted events. API keys are masked first, while they can still be recognised."""
        return self.masked_events(map(Masker().event, events))

    def masked_events(self, events: Iterable[Event]) -> Iterator[Event]:
        """Yield redacted events, given ones whose secrets a `Masker` has already masked."""
        for changed in map(_redactor(self).struct, events):
            if type(changed) is RunStart and changed.redacted != "all":
                changed.redacted = self.level
            yield changed

    def text(self, text: str) -> str:
        """Return a text with its secrets masked, and then redacted."""
        return _redactor(self).text(mask_keys(text))

    def own_words(self, text: str) -> str:
        """Return a message of ours that quotes no log, without the personal data in its paths."""
        return _redactor(self).personal.text(mask_keys(text))

    def withheld(self, source: str, problem: str) -> str:
        """Return a generic message to show in place of a warning or error about reading a log.

        Such a message may quote the log, and a quotation that was cut would not be recognised.
        """
        return f"{self.text(source)}: {problem}. The same command without --redact says why."


class _Redactor:
    """Walks events and JSON values, and replaces the parts that their layout does not keep."""

    def __init__(self, redaction: Redaction) -> None:
        self._is_all = redaction.level == "all"
        self._cipher = cipher = Cipher(redaction.key)
        self._numbers = NumberStandIns(cipher)
        self._words = WordStandIns(cipher, self._numbers, redaction.also_kept)
        self.personal = PersonalData(cipher, redaction.patterns)
        self._redact_rest = self._words.text if self._is_all else str
        self.text = Memo(lambda text: self.personal.text(text, self._redact_rest)).__getitem__
        self._redact_name = Memo(self.personal.text).__getitem__

    def struct(self, struct: AnyStruct) -> AnyStruct:
        changed, layouts = msgspec.structs.replace(struct), _EVENTS.get(type(struct), {})
        for name in fields_with_text(type(struct)):
            if value := getattr(struct, name):
                setattr(changed, name, self._redact_value(value, layouts.get(name)))
        return changed

    def _redact_value(self, value: Any, layout: Layout = None, key: str = "") -> Any:
        if isinstance(value, str):
            return self._redact_string(value, layout, key)
        if isinstance(value, dict):
            return self._redact_object(value, layout)
        if isinstance(value, list | tuple):
            return type(value)([self._redact_value(item, layout, key) for item in value])
        if isinstance(value, msgspec.Struct):
            return self.struct(value)
        if value is None or isinstance(value, bool) or layout == "counts":
            return value
        return self._redact_number(value, key)

    def _redact_string(self, text: str, layout: Layout, key: str) -> str:
        if layout == "command":
            return self.personal.text(text, self._words.text)
        if type(layout) is str and (is_plain := _PLAIN.get(layout)) and is_plain(text):
            if layout != "opaque":
                return self._redact_name(text)
            return b64encode(self._cipher.digest(text, 48)).decode()
        if is_phone_key(key):
            return self.personal.text(text, self._redact_rest, is_phone=True)
        return self.text(text)

    def _redact_number(self, number: float, key: str) -> float:
        digits = str(number)
        changed = self.personal.text(digits, is_phone=is_phone_key(key))
        if changed != digits and re.fullmatch(r"-?\d+(?:\.\d+)?", changed):
            return type(number)(changed)
        return self._numbers.value(number) if self._is_all or changed != digits else number

    def _redact_object(self, value: dict[str, Any], layout: Layout) -> dict[str, Any]:
        if layout == "schema":
            return self._redact_schema(value)
        layouts = layout if type(layout) is dict else {}
        if layout is _BLOCK and "name" in value and _is_any_call(value):
            layouts = _CALL
        changed, inherited = {}, layout if layout in ("counts", "command") else None
        for key, item in value.items():
            if layout == "headers" and key.startswith("retry-after") and _is_retry_delay(item):
                changed[key] = item
            else:
                new_key = key if _IS_WIRE_INDEX(key) else self.text(key)
                changed[new_key] = self._redact_value(item, layouts.get(key, inherited), key)
        return changed

    def _redact_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Redact a schema's names, choices and bounds like arguments, so that calls stay valid."""
        changed = {}
        for key, item in schema.items():
            is_number = self._is_all and type(item) in (int, float)
            if is_number and key == "multipleOf":  # the one bound that stand-ins cannot keep
                continue
            if is_number and key in ("maximum", "exclusiveMaximum"):
                item = self._numbers.ceiling(item)
            elif key == "properties" and isinstance(item, dict):
                item = {
                    self.text(name): self._redact_value(one, "schema") for name, one in item.items()
                }
            elif not (is_number and _IS_SIZE_KEYWORD(key)):
                item = self._redact_value(item, None if key in _VALUE_KEYWORDS else "schema")
            changed[self.text(key)] = item
        return changed


_redactor = lru_cache(maxsize=1)(_Redactor)


def _is_any_call(block: dict[str, Any]) -> bool:
    """Whether a block is a client or server tool call, and not a document with a name."""
    return is_call(block) or {"id", "input"} <= block.keys()


def _is_retry_delay(header: str) -> bool:
    return re.fullmatch(r"[\d.]{1,8}", header) is not None
