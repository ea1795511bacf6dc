"""Detects repetition in the prose of the model, the user and the harness."""

import re
from collections import deque
from zlib import compress

from msgspec import Struct

from agentloop.diagnosis.features.words import real_words, words_in
from agentloop.diagnosis.thresholds import Thresholds

_COMPARED_CHARACTERS = 8000
_THOUGHT = r"think\w*|thought\w*|reasoning|scratchpad"
_ASIDE = rf"(?s)<({_THOUGHT})>(?:(?!<(?:{_THOUGHT})>).)*?</\1>|\[agentloop\][^\n]*"
_CALL_IN_TEXT = (
    r"(?s)(?:<(?:tool_call|function|invoke)\b"
    r'|\{\s*"(?:name|tool)":.{0,80}"(?:arg|param|input)).{0,200}'
)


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
        new_words, repeated = len(real_words(new)), wording in self._wordings
        if new and not new_words:
            repeated = any(map(frozenset(real_words(words) or words).issubset, said))
        said.append(words)
        self._wordings.append(wording)
        return TextNovelty(len(words), new_words, sum(map(bytes.isdigit, new)), repeated)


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
