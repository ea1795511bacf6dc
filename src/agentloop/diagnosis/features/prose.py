"""Splits text in any language into lines and words, and measures how much of a message is new."""

import re
from collections import deque
from itertools import filterfalse
from zlib import compress

from msgspec import Struct

from agentloop.diagnosis.thresholds import Thresholds

_COMPARED_CHARACTERS = 8000
_THOUGHT = r"think\w*|thought\w*|reasoning|scratchpad"
_ASIDE = rf"(?s)<({_THOUGHT})>(?:(?!<(?:{_THOUGHT})>).)*?</\1>|\[agentloop\][^\n]*"
_CALL_IN_TEXT = (
    r"(?s)(?:<(?:tool_call|function|invoke)\b"
    r'|\{\s*"(?:name|tool)":.{0,80}"(?:arg|param|input)).{0,200}'
)

_SEPARATORS = bytes.maketrans(b".,:;!?'\"\\/{}[]()<>`=*", b" " * 21)
_CLASSES = re.sub(rb"[A-Za-z_-]", b"a", re.sub(rb"\d", b"0", bytes(range(256))))
# Chinese and Japanese put no space between words, so each of their characters counts as one.
_UNSPACED = re.compile("([\u2010-\u2027\u3000-\u9fff\uff00-\uffef])")
_LONG_LINE = 160
_JSON_BREAKS = ("\\n", ', "', ',"', ". ", "。")
_PROSE_BREAKS = ("。", ". ", "\\n", ', "', ',"')

_TOKEN = re.compile(rb"[\w-]{3,}")
_is_no_word = re.compile(rb"\d|^[!-~]{20}").search
looks_like_id = re.compile(
    rb"\d[A-Za-z]+\d|[A-Za-z]\d+[A-Za-z]|tmp\w{6}|^[0-9a-f-]{7,}$"
    rb"|^(?=.{16})(?=.*[a-z][A-Z])(?=.*(?:[A-Z]{2}|[A-Z][a-z][A-Z]))(?:[^A-Z]*[A-Z]){3}"
).search
"""Whether a word is a random id: mixed letters and digits, a temporary name, a hash or a token."""


def lines_in(text: str) -> list[str]:
    """Split a text into lines or, if those are long, into JSON fields or sentences."""
    lines = text.split("\n")
    for soft_break in _JSON_BREAKS if text.startswith(("{", "[")) else _PROSE_BREAKS:
        if len(lines) * _LONG_LINE > len(text):
            break
        if soft_break[0] in text:
            lines = max(lines, text.split(soft_break), key=len)
    return lines


def words_in(text: str) -> list[bytes]:
    if not text.isascii():
        text = " ".join(_UNSPACED.split(text))
    return text.encode(errors="replace").translate(_SEPARATORS).split()


def without_ids(data: bytes) -> bytes:
    classes = data.translate(_CLASSES)
    if b"0a" in classes or b"a0" in classes or b"a" * 16 in classes or b"tmp" in data:
        for random_id in filter(looks_like_id, _TOKEN.findall(data)):
            data = data.replace(random_id, b"")
    return data


class TextNovelty(Struct, frozen=True, gc=False):
    """How much of a message is new, compared with the recent messages."""

    words: int
    new_words: int
    new_numbers: int
    repeated: bool
    """Whether one earlier message held all of its words, apart from numbers and ids."""


class SeenProse:
    """Remembers the words of recent messages from both sides, so that an echo is not new."""

    def __init__(self) -> None:
        self._said: deque[frozenset[bytes]] = deque(maxlen=Thresholds.compared_messages)
        self._wordings: deque[int] = deque(maxlen=Thresholds.compared_messages)
        self._prompt = ""

    def add_prompt(self, text: str) -> None:
        """Store a prompt from before the first turn. It is processed only once `hear` is called."""
        self._prompt = f"{self._prompt[-_COMPARED_CHARACTERS:]}\n{text}"

    def hear(self, text: str) -> TextNovelty:
        """Remember a message, and return how much of it is new."""
        if prompt := self._prompt:
            self._prompt = ""
            self.hear(prompt)
        in_order, said = words_in(text[-_COMPARED_CHARACTERS:].lower()), self._said
        words, wording = frozenset(in_order), hash(tuple(in_order))
        new = words.difference(*said)
        new_words, repeated = len(_real_words(new)), wording in self._wordings
        if new and not new_words:
            repeated = any(map(frozenset(_real_words(words) or words).issubset, said))
        said.append(words)
        self._wordings.append(wording)
        return TextNovelty(len(words), new_words, sum(map(bytes.isdigit, new)), repeated)


def _real_words(words: frozenset[bytes]) -> list[bytes]:
    """Return the words that are neither ids nor numbers."""
    return list(filterfalse(_is_no_word, words))


def strip_thinking(text: str) -> str:
    """Strip inline thinking, such as `<think>` elements, and the guard's own notes from a text."""
    return (re.sub(_ASIDE, "", text) if "</" in text or "[" in text else text).strip()


def has_decayed(prose: str) -> bool:
    """Whether a long text ends in one phrase over and over. Even a table compresses far less."""
    tail = prose[-2000:].encode(errors="replace")
    if len(tail) < 2000 or tail[-16:] not in tail[:-16]:
        return False
    return len(compress(tail)) * Thresholds.decay_ratio < len(tail)


def call_in_text(prose: str) -> str:
    """Return a tool call that the model wrote out, where it should have made it."""
    found = re.search(_CALL_IN_TEXT, prose[-4000:])
    return found[0] if found else ""
