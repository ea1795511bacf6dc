"""Prose: whether what the model, a person or a harness says has just been said."""

import re
from collections import deque
from zlib import compress

from msgspec import Struct

from agentloop.diagnosis.features.words import real_words, words_in
from agentloop.diagnosis.thresholds import Thresholds

_COMPARED = 8000
_THOUGHT = r"think\w*|thought\w*|reasoning|scratchpad"
_ASIDE = rf"(?s)<({_THOUGHT})>(?:(?!<(?:{_THOUGHT})>).)*?</\1>|\[agentloop\][^\n]*"
_CALL_IN_TEXT = (
    r"(?s)(?:<(?:tool_call|function|invoke)\b"
    r'|\{\s*"(?:name|tool)":.{0,80}"(?:arg|param|input)).{0,200}'
)


class Utterance(Struct, frozen=True, gc=False):
    words: int
    new_words: int
    new_numbers: int
    repeated: bool
    """Whether one earlier message held all of its words, apart from numbers and ids."""


class SeenSpeech:
    """The last few things that were said. Both sides share it, so that parroting is not new."""

    def __init__(self) -> None:
        self._said: deque[frozenset[bytes]] = deque(maxlen=Thresholds.compared_messages)
        self._wordings: deque[int] = deque(maxlen=Thresholds.compared_messages)
        self._prompt = ""

    def add_prompt(self, text: str) -> None:
        """Take what was said before the first turn. It is read only if anything else is said."""
        self._prompt = f"{self._prompt[-_COMPARED:]}\n{text}"

    def hear(self, text: str) -> Utterance:
        if prompt := self._prompt:
            self._prompt = ""
            self.hear(prompt)
        in_order, said = words_in(text[-_COMPARED:].lower()), self._said
        words, wording = frozenset(in_order), hash(tuple(in_order))
        new = words.difference(*said)
        new_words, repeated = len(real_words(new)), wording in self._wordings
        if new and not new_words:
            repeated = any(map(frozenset(real_words(words) or words).issubset, said))
        said.append(words)
        self._wordings.append(wording)
        return Utterance(len(words), new_words, sum(map(bytes.isdigit, new)), repeated)


def spoken(text: str) -> str:
    """Return text without thoughts that were written out, and without what our own guard said."""
    return (re.sub(_ASIDE, "", text) if "</" in text or "[" in text else text).strip()


def has_decayed(prose: str) -> bool:
    """Whether a long text ends in one phrase over and over. A regular table packs far less well."""
    tail = prose[-2000:].encode(errors="replace")
    if len(tail) < 2000 or tail[-16:] not in tail[:-16]:
        return False
    return len(compress(tail)) * Thresholds.decay_ratio < len(tail)


def call_in_text(prose: str) -> str:
    """Return a tool call that the model wrote out, where it should have made it."""
    found = re.search(_CALL_IN_TEXT, prose[-4000:])
    return found[0] if found else ""
