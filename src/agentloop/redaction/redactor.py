"""Redacting a stream of events. What is not listed here as structure is treated as private."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from secrets import token_bytes
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import msgspec

from agentloop.apis.registry import APIS
from agentloop.diagnosis.settings import Settings
from agentloop.redaction.cipher import Cipher
from agentloop.redaction.numbers import NumberStandIns
from agentloop.redaction.personal import NAMES_A_PHONE, PersonalData
from agentloop.redaction.words import WordStandIns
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
)
from agentloop.trace.secrets import Masker, mask_keys

AnyStruct = TypeVar("AnyStruct", bound=msgspec.Struct)

Kind = Literal["name", "betas", "model", "host", "counts", "opaque", "command", "schema", "headers"]
Layout = Kind | dict[str, "Layout"] | None
"""What a JSON value holds, or each item of a list does. None is for what may be private."""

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
    "name": "name",
    "content": _PART,
    "tools": _TOOL,
    "tool": {"definition": _TOOL},
}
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
_IS_WIRE_PLACE = re.compile(r"~\d{1,4}").fullmatch
_SIZES = re.compile(r"(?:min|max)(?:Length|Items|Properties|Contains)").fullmatch
_HOLD_VALUES = ("enum", "const", "default", "examples")
_LONGEST_REMEMBERED = 200

WITH_WARNINGS = "it was read with warnings"
NOT_ALL_READ = "it could not be read, or not all of it"


class Redaction(NamedTuple):
    """What one output is redacted by. It pickles, so that workers give the same stand-ins."""

    level: RedactionLevel
    key: bytes
    patterns: tuple[str, ...] = ()
    also_kept: frozenset[str] = frozenset()

    @staticmethod
    def fresh(level: RedactionLevel, settings: Settings) -> "Redaction":
        """Under a random key. The user's rules rest on the words in their own patterns."""
        spelled = re.sub(r"\\.", " ", " ".join((*settings.noise, *settings.finish_arguments)))
        words = frozenset(re.findall(r"[^\W\d_]{2,}", spelled.lower()))
        return Redaction(level, token_bytes(32), settings.redact, words)

    def events(self, events: Iterable[Event]) -> Iterator[Event]:
        """Keys are masked first, since they could not be recognised afterwards."""
        masker, redactor = Masker(), _redactor(self)
        for event in events:
            changed = redactor.struct(masker.event(event))
            if type(changed) is RunStart and changed.redacted != "all":
                changed.redacted = self.level
            yield changed

    def text(self, text: str) -> str:
        return _redactor(self).text(mask_keys(text))

    def own_words(self, text: str) -> str:
        """Return a message of ours that quotes no log, without the personal data in its paths."""
        return _redactor(self).personal.text(mask_keys(text))

    def withheld(self, source: str, problem: str) -> str:
        """Return what is said in place of a message about reading a log.

        Such a message may quote the log, and a quotation that was cut would not be recognised.
        """
        return f"{self.text(source)}: {problem}. The same command without --redact says why."


class _Redactor:
    def __init__(self, redaction: Redaction) -> None:
        self._is_all = redaction.level == "all"
        self._cipher = cipher = Cipher(redaction.key)
        self._numbers = NumberStandIns(cipher)
        self._words = WordStandIns(cipher, self._numbers, redaction.also_kept)
        self.personal = PersonalData(cipher, redaction.patterns)
        self._rest = self._words.text if self._is_all else str
        self._remembered = lru_cache(10_000)(self._text)

    def struct(self, struct: AnyStruct) -> AnyStruct:
        layouts = _EVENTS.get(type(struct), {})
        fields = {
            name: self._value(value, layouts.get(name))
            for name in _fields_with_text(type(struct))
            if (value := getattr(struct, name))
        }
        return msgspec.structs.replace(struct, **fields)

    def text(self, text: str) -> str:
        return self._text(text) if len(text) > _LONGEST_REMEMBERED else self._remembered(text)

    def _text(self, text: str) -> str:
        return self.personal.text(text, self._rest)

    def _value(self, value: Any, layout: Layout = None, key: str = "") -> Any:
        if isinstance(value, str):
            return self._string(value, layout, key)
        if isinstance(value, dict):
            return self._object(value, layout)
        if isinstance(value, list | tuple):
            return type(value)([self._value(item, layout, key) for item in value])
        if isinstance(value, msgspec.Struct):
            return self.struct(value)
        if value is None or isinstance(value, bool) or layout == "counts":
            return value
        return self._number(value, key)

    def _string(self, text: str, layout: Layout, key: str) -> str:
        if layout == "command":
            return self.personal.text(text, self._words.text)
        if type(layout) is str and (is_plain := _PLAIN.get(layout)) and is_plain(text):
            if layout != "opaque":
                return self.personal.text(text)
            return b64encode(self._cipher.digest(text, 48)).decode()
        if NAMES_A_PHONE(key[-24:]):
            return self.personal.text(text, self._rest, is_phone=True)
        return self.text(text)

    def _number(self, number: float, key: str) -> float:
        spelled = str(number)
        changed = self.personal.text(spelled, is_phone=bool(NAMES_A_PHONE(key[-24:])))
        if changed != spelled and re.fullmatch(r"-?\d+(?:\.\d+)?", changed):
            return type(number)(changed)
        return self._numbers.value(number) if self._is_all or changed != spelled else number

    def _object(self, value: dict[str, Any], layout: Layout) -> dict[str, Any]:
        if layout == "schema":
            return self._schema(value)
        changed = {}
        for key, item in value.items():
            inner = layout.get(key) if isinstance(layout, dict) else None
            if layout in ("counts", "command"):
                inner = layout
            elif layout is _BLOCK and key == "name" and not _names_a_tool(value):
                inner = None
            if layout == "headers" and key.startswith("retry-after") and _is_pause(item):
                changed[key] = item
            else:
                spelled = key if _IS_WIRE_PLACE(key) else self.text(key)
                changed[spelled] = self._value(item, inner, key)
        return changed

    def _schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Names, choices and bounds change as the arguments do, so the same calls are valid."""
        changed = {}
        for key, item in schema.items():
            is_number = self._is_all and type(item) in (int, float)
            if is_number and key == "multipleOf":  # the one bound that stand-ins cannot keep
                continue
            if is_number and key in ("maximum", "exclusiveMaximum"):
                item = self._numbers.ceiling(item)
            elif key == "properties" and isinstance(item, dict):
                item = {self.text(name): self._value(one, "schema") for name, one in item.items()}
            elif not (is_number and _SIZES(key)):
                item = self._value(item, None if key in _HOLD_VALUES else "schema")
            changed[self.text(key)] = item
        return changed


_redactor = lru_cache(maxsize=1)(_Redactor)


def _names_a_tool(block: dict[str, Any]) -> bool:
    """Whether it is a call, the agent's or the server's, and not a document with a name."""
    return is_call(block) or {"id", "input"} <= block.keys()


def _is_pause(header: str) -> bool:
    return re.fullmatch(r"[\d.]{1,8}", header) is not None


@cache
def _fields_with_text(struct: type[msgspec.Struct]) -> tuple[str, ...]:
    """The others are times, counts, places and fixed choices. A new field needs no mention."""
    return tuple(field.name for field in msgspec.structs.fields(struct) if _holds_text(field.type))


def _holds_text(annotation: Any) -> bool:
    if arguments := get_args(annotation):
        return any(map(_holds_text, arguments))
    is_choice = isinstance(annotation, str)
    return not is_choice and annotation not in (int, float, bool, type(None), Ellipsis)
