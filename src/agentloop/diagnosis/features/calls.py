"""Fingerprints tool calls, and compares each with earlier ones: same, varied, redrafted or new."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

from agentloop.diagnosis.features.phrases import (
    COMMAND_FIELDS,
    COMMENTARY_FIELDS,
    COUNTED_NOUNS,
    OPERATIVE_FIELDS,
    RUNNABLE_FIELDS,
    SOMETIMES_CONTENT,
)
from agentloop.diagnosis.features.prose import lines_in, looks_like_id, words_in
from agentloop.diagnosis.scoring import CallFact
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import Call
from agentloop.trace.jsontext import dumps

_PUNCTUATION = bytes.maketrans(b".,:;!?'\"\\{}[]`=()", b" " * 17)
_COMMENT_OR_BREAK = re.compile(rb'(?:"|\\n) *(?:#|--|//) [^"\\]*(?=\\n)|\\[nt]')
_PATH = re.compile(r"(?<![\w.-])[\w.-]*\w[/@][\w./-]+|\b\w{2,}\.[a-z]{1,4}\b(?!\()")
_CODE_SYNTAX = re.compile(r"[=;{}|<>]| -")
_INSIDE_TOKEN = rf"(?ai)(?:[^\W_]|\d:|\b{COUNTED_NOUNS}\W{{1,3}})\x00|\x00(?:[^\W_]|:\d)"
_SHORT_ARGUMENTS = 300
"""Longer arguments hold code or a document, where case and punctuation are not cosmetic."""


class Fingerprint(Struct, eq=False, gc=False):
    name: str
    arguments: object
    """Without the fields that only describe the call."""
    key: int
    """Equal for the same call."""
    family: int
    """Equal for calls that differ only in case, punctuation, word order and comments."""
    pattern: int
    """Equal for calls that differ only in those and in numbers."""
    opening: bytes
    """The start of the arguments, as JSON."""
    is_long: bool
    parts: "_Parts | None" = None


class _Parts(Struct, frozen=True, gc=False):
    lines: frozenset[str]
    size: int
    targets: frozenset[str]
    """Values that name a thing: those of one word, and the paths and addresses in a command."""


def fingerprint(call: Call, number: int = 0) -> Fingerprint:
    """Hash a call for comparison. A call without logged arguments gets `number` as a unique key."""
    name, arguments = call.name, call.arguments if call.raw is None else call.raw
    if arguments is None:
        return Fingerprint(name, None, number, number, number, b"", False)
    if type(arguments) is dict and not COMMENTARY_FIELDS.isdisjoint(arguments):
        dropped = COMMENTARY_FIELDS
        if OPERATIVE_FIELDS.isdisjoint(arguments):
            dropped -= SOMETIMES_CONTENT
        arguments = {key: arguments[key] for key in arguments if key not in dropped} or arguments
    plain = data = dumps(arguments, sort_keys=True)
    if len(data) <= _SHORT_ARGUMENTS:
        plain = _COMMENT_OR_BREAK.sub(b" ", data) if b"\\n" in data else data
        words: list[bytes] = []
        for field in plain.lower().split(b',"'):  # an edit and its undoing differ in their fields
            words += sorted(field.translate(_PUNCTUATION).split())
        plain = b" ".join(words)
    pattern = plain.translate(None, b"0123456789 ")
    keys = hash((name, data)), hash((name, plain)), hash((name, pattern))
    is_long = len(data) >= Thresholds.long_call
    return Fingerprint(name, arguments, *keys, data[:_SHORT_ARGUMENTS], is_long)


def words_of(call: Fingerprint) -> frozenset[bytes]:
    """Return the words of its name and of the start of its arguments, which a result may quote."""
    return _words(call.name, call.opening)


@lru_cache(maxsize=4 * Thresholds.compared_calls)
def _words(name: str, opening: bytes) -> frozenset[bytes]:
    return frozenset(words_in(f"{name} {opening.decode(errors='ignore')}".replace("\\n", " ")))


def compare(call: Fingerprint, earlier: Sequence[Fingerprint]) -> CallFact:
    """Classify how a call that was not made before differs from recent calls to the same tool."""
    if not earlier or call.arguments is None:
        return "new"
    if is_redraft(call, earlier):
        return "redraft"
    if any(call.pattern == other.pattern for other in earlier):
        return "renumbered"
    parts = _parts(call)
    if targets := parts.targets.difference(*(_parts(other).targets for other in earlier)):
        return (
            "renumbered"
            if all(looks_like_id(each.encode(errors="replace")) for each in targets)
            else "new"
        )
    if call.is_long or any(map(_CODE_SYNTAX.search, parts.lines)):
        return "new"
    words = frozenset(words_in(" ".join(parts.lines)))
    is_varied = len(new_words(call, earlier)) <= Thresholds.varied_share * len(words)
    return "varied" if is_varied else "new"


def is_redraft(call: Fingerprint, earlier: Sequence[Fingerprint]) -> bool:
    """Whether a long call mostly repeats earlier ones for one target, and does not just add."""
    drafts = [_parts(other) for other in earlier if other.is_long] if call.is_long else []
    if not drafts:
        return False
    parts = _parts(call)
    new = parts.lines.difference(*(draft.lines for draft in drafts))
    if sum(map(len, new)) > Thresholds.redraft_share * parts.size:
        is_whole, allowed = len(call.opening) < _SHORT_ARGUMENTS, Thresholds.redraft_word_share
        if not is_whole or len(new_words(call, earlier)) > allowed * len(words_of(call)):
            return False
    if any(call.pattern == other.pattern for other in earlier):
        return parts.size - sum(map(len, parts.targets)) >= Thresholds.long_call
    lost = drafts[-1].lines - parts.lines  # of a text that has grown, only the last line changes
    has_grown = new and len(lost) < 2 and all(any(old in line for line in new) for old in lost)
    return not (has_grown or parts.targets.difference(*(draft.targets for draft in drafts)))


def new_words(call: Fingerprint, earlier: Iterable[Fingerprint]) -> frozenset[bytes]:
    return words_of(call).difference(*map(words_of, earlier))


def is_listed(call: Fingerprint, earlier: Sequence[Fingerprint], texts: Iterable[str]) -> bool:
    """Whether a call is like the previous one, but for a new target that `texts` mention."""
    if not earlier or call.is_long:
        return False
    words, dropped = new_words(call, earlier), words_of(earlier[-1]) - words_of(call)
    if not words or max(len(words), len(dropped)) > Thresholds.listed_words:
        return False
    text = "\n".join(texts)
    return all(_occurs_alone(word.decode(errors="ignore"), text) for word in words)


def _occurs_alone(word: str, text: str) -> bool:
    """Whether `word` occurs in `text` by itself, and not as part of a time or a counter."""
    at = text.find(word)
    while at >= 0:
        lead, tail = text[max(at - 12, 0) : at], text[at + len(word) : at + len(word) + 2]
        if not re.search(_INSIDE_TOKEN, f"{lead}\0{tail}"):
            return True
        at = text.find(word, at + 1)
    return False


def are_similar(one: Fingerprint, other: Fingerprint) -> bool:
    """Whether two calls share at least half of their words."""
    words, other_words = words_of(one), words_of(other)
    return 2 * len(words & other_words) >= len(words | other_words)


def _parts(call: Fingerprint) -> _Parts:
    if call.parts is None:
        lines, targets = set[str](), set[str]()
        for value in values_in(call.arguments):
            lines.update(lines_in(value))
            opening = value[:_SHORT_ARGUMENTS].partition("\n")[0]
            if opening == value and " " not in value and (value.isascii() or len(value) < 5):
                targets.add(value)
            elif "." in opening or "/" in opening or "@" in opening:  # the search is slow
                targets.update(_PATH.findall(opening))
        call.parts = _Parts(frozenset(lines), sum(map(len, lines)), frozenset(targets))
    return call.parts


def values_in(arguments: object) -> list[str]:
    """Return every string and number in some JSON."""
    if isinstance(arguments, dict | list):
        parts = arguments.values() if isinstance(arguments, dict) else arguments
        return [value for part in parts for value in values_in(part)]
    return [] if arguments is None else [str(arguments)]


def runs_command(call: Fingerprint) -> bool:
    """Whether the call runs a command or code that the model wrote, as a shell tool's does.

    A single word may be an editor's `view` or a coupon's code, so it counts only as a lone command.
    """
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    texts = {key: " ".join(values_in(arguments[key])) for key in COMMAND_FIELDS & arguments.keys()}
    is_alone = sum(isinstance(value, str | list) for value in arguments.values()) == 1
    return any(
        re.search(r"[^\w-]", text) or (is_alone and key != "code") for key, text in texts.items()
    )


def seconds_asleep(name: str, arguments: object) -> float:
    """Return how long a call asks to sleep. A short pause after starting a server counts as 0."""
    if not isinstance(arguments, dict):
        return 0
    if _is_sleep_tool(name):
        values = " ".join(str(value)[:_SHORT_ARGUMENTS] for value in arguments.values())
        number = re.search(r"\b\d{1,6}\b", values)
        return max(float(number[0]), 1) if number else 1
    if RUNNABLE_FIELDS.isdisjoint(arguments):
        return 0
    code = " ".join(
        str(arguments[key])[:_SHORT_ARGUMENTS] for key in arguments if key in RUNNABLE_FIELDS
    )
    sleep = re.search(r"\bsleep[ (](\d{1,6})(m\b)?", code.partition("<<")[0])  # not in a heredoc
    if not sleep:
        return 0
    seconds = float(sleep[1]) * (60 if sleep[2] else 1)
    return seconds if sleep.start() == 0 or seconds >= Thresholds.slow_seconds else 0


@lru_cache(maxsize=256)
def _is_sleep_tool(name: str) -> bool:
    return re.search(r"(?i)sleep|wait(?!list|er)|pause$", name) is not None
