"""An index that finds the recorded runs whose first request is most similar to a given one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from agentloop.apis.base import Api
from agentloop.replay.tape import Tape
from agentloop.trace.blocks import as_blocks
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.text import STAMP

_UNSPACED = "\u2e80-\ud7ff"
"""Scripts without spaces, in which each character counts as a word."""
_WORD = rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]"
_MAX_RARE = 32
"""A word in more openings than this is no help in finding one."""

Distance = tuple[int, int, int]


class Words(NamedTuple):
    """The words of a request, without ids and times, grouped by how well they identify its task."""

    task: frozenset[str]
    setup: frozenset[str]
    """The words of the system prompt, the model and the tools' names."""
    numbers: frozenset[str]
    """Words with a digit, which may name the task or merely count something."""

    @staticmethod
    def of(request: Json) -> "Words":
        names = [tool.get("name") for tool in as_blocks(request.get("tools"))]
        task, numbers = _words(_text_in(request["messages"]))
        setup, more = _words(_text_in([request.get("system"), request.get("model"), names]))
        return Words(task, setup, numbers | more)

    def distance(self, other: "Words") -> Distance:
        shared_numbers = len(self.numbers & other.numbers)
        return len(self.task ^ other.task), len(self.setup ^ other.setup), -shared_numbers

    def are_mostly_in(self, other: "Words", apart_from: "Words | None" = None) -> bool:
        """Return whether `other` has at least half of the task words that `apart_from` lacks."""
        words = self.task - apart_from.task if apart_from else self.task
        return 2 * len(words & other.task) >= len(words)


class Openings:
    """An index of the first request of each tape. All requests here are comparable ones."""

    def __init__(self, tapes: Sequence[Tape]) -> None:
        self._requests = {tape: tape.request for tape in tapes}
        self._by_digest: dict[int, list[Tape]] = {}
        for tape in tapes:
            self._by_digest.setdefault(_digest(tape.request), []).append(tape)

    @cached_property
    def by_words(self) -> dict[Words, list[Tape]]:
        tapes: dict[Words, list[Tape]] = {}
        for tape, request in self._requests.items():
            tapes.setdefault(Words.of(request), []).append(tape)
        return tapes

    def likely_for(self, request: Json) -> Iterator[Tape]:
        """Yield the tapes that are most likely to start with this request, best first."""
        yield from self._by_digest.get(_digest(request), ())
        asked = Words.of(request)
        yield from self.by_words.get(asked, ())
        for words in self._sharing_rare_words(asked):
            yield from self.by_words[words]

    def nearest(self, api: Api, request: Json, among_them: Words) -> list[Tape]:
        """Return the tapes that tie for most similar. `among_them` is always on the shortlist."""
        if same := [tape for tape in self._by_digest.get(_digest(request), ()) if tape.api is api]:
            return same
        asked = Words.of(request)
        rare = self._sharing_rare_words(asked) if len(self.by_words) > _MAX_RARE else []
        shortlist = dict.fromkeys([*rare, among_them]) if rare else self.by_words
        for _, equals in groupby(sorted(shortlist, key=asked.distance), key=asked.distance):
            tapes = (tape for words in equals for tape in self.by_words[words])
            if similar := [tape for tape in tapes if self.may_open(tape, api, request)]:
                return self._with_most_stamps_of(request, sorted(similar, key=_in_recorded_order))
        return []

    def words_of(self, tape: Tape) -> Words:
        return Words.of(self._requests[tape])

    def may_open(self, tape: Tape, api: Api, request: Json) -> bool:
        return tape.api is api and _may_be_same_agent(self._requests[tape], request)

    def _with_most_stamps_of(self, request: Json, tapes: list[Tape]) -> list[Tape]:
        """Return the tapes that share the most ids and times with it: an id may name the task."""
        stamps = _stamps(request)
        shared = {tape: len(stamps & self._stamps[tape]) for tape in tapes}
        most = max(shared.values())
        return [tape for tape in tapes if shared[tape] == most]

    @cached_property
    def _stamps(self) -> dict[Tape, set[str]]:
        return {tape: _stamps(request) for tape, request in self._requests.items()}

    @cached_property
    def _openings_by_word(self) -> dict[str, list[Words]]:
        """The openings that contain each word. A list stops growing once the word is common."""
        holding: dict[str, list[Words]] = {}
        for words in self.by_words:
            for word in frozenset().union(*words):
                if len(holders := holding.setdefault(word, [])) <= _MAX_RARE:
                    holders.append(words)
        return holding

    def _sharing_rare_words(self, asked: Words) -> list[Words]:
        """Return the openings that share rare words with `asked`, those with the most first."""
        holders = (self._openings_by_word.get(word, ()) for word in frozenset().union(*asked))
        votes = Counter(words for each in holders if len(each) <= _MAX_RARE for words in each)
        return [words for words, _ in votes.most_common()]


def _in_recorded_order(tape: Tape) -> int:
    return (tape.played or tape.left)[0].run.start.run


def _digest(request: Json) -> int:
    return hash(dumps(request, sort_keys=True))


def _text_in(value: Any) -> str:
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key not in ("role", "type")]
    if isinstance(value, list):
        return "\n".join(map(_text_in, value))
    return value if isinstance(value, str) else ""


@lru_cache(maxsize=16)  # many runs have one long system prompt
def _words(text: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return a text's alphabetic words, and its words with a digit."""
    words = frozenset(re.findall(_WORD, re.sub(STAMP, " ", text).lower()))
    plain = frozenset(filter(str.isalpha, words))
    return plain, words - plain


def _stamps(request: Json) -> set[str]:
    return set(re.findall(STAMP, _text_in([request.get("system"), request["messages"]])))


def _may_be_same_agent(recorded: Json, opening: Json) -> bool:
    """Return whether two first requests may be of one agent, before and after a fix.

    A fix may change the prompt or the tools, but hardly the prompt and all of the tools.
    """
    (old_tools, old_replies), (tools, replies) = _outline(recorded), _outline(opening)
    if old_replies == replies and (old_tools & tools or old_tools == tools):
        return True
    return _words(_text_in(recorded["messages"])) == _words(_text_in(opening["messages"]))


def _outline(request: Json) -> tuple[set[str], int]:
    tools = {str(tool.get("name")) for tool in as_blocks(request.get("tools"))}
    return tools, sum(message["role"] == "assistant" for message in request["messages"])
