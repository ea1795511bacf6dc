"""Detects results that a run has seen before, ignoring ids, counters and echoes of the call."""

import re
from itertools import compress, filterfalse
from operator import ne
from typing import Generic, TypeGuard, TypeVar

from msgspec import Struct

from agentloop.diagnosis.features.calls import Fingerprint, words_of
from agentloop.diagnosis.features.numbers import Moment, Movement, movement
from agentloop.diagnosis.features.phrases import LOOP_WARNING, ResultKind, text_kind
from agentloop.diagnosis.features.words import lines_in, shape_hash, without_ids, words_in
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import STAND_IN, stand_in

Key = TypeVar("Key")
Value = TypeVar("Value")


class AgingCache(Generic[Key, Value]):
    """A cache that, at each call of `age`, drops what was not stored since the previous call."""

    def __init__(self) -> None:
        self.young: dict[Key, Value] = {}
        self._old: dict[Key, Value] = {}

    def get(self, key: Key) -> Value | None:
        return self.young.get(key) or self._old.get(key)

    def age(self) -> None:
        self.young, self._old = {}, self.young


class SeenResult(Struct, eq=False, gc=False):
    """A remembered tool result, with the key and the lines by which it is compared."""

    key: int
    """Equal for results that are the same apart from noise."""
    text: str
    lines: list[str]
    call: Fingerprint
    moment: Moment
    trends: tuple[int, ...] = ()
    echoes: bool = False
    """Whether it differs from an earlier result only by quoting its call."""
    known_kind: tuple[bool, ResultKind] | None = None

    def kind(self, is_error: bool) -> ResultKind:
        """Classify the result as an error, an outage, etc. That is slow, so it is cached."""
        if not (self.known_kind and self.known_kind[0] == is_error):
            self.known_kind = is_error, text_kind(self.text, is_error)
        return self.known_kind[1]


class SeenResults:
    """Remembers a run's latest results, and compares each new one: whole first, then by line."""

    def __init__(self, noise: tuple[str, ...]) -> None:
        self._noise = noise
        self._results: AgingCache[str | int, SeenResult] = AgingCache()
        """By their text, and by each key of their wording."""
        self._lines, self._old_lines = set[str](), set[str]()
        self._last: SeenResult | None = None
        self._reads = 0

    def find(self, text: str) -> SeenResult | None:
        """Return the remembered result with exactly this text, without recording a repeat."""
        return self._results.get(self._without_noise(text))

    def read(
        self, text: str, call: Fingerprint, moment: Moment, before: SeenResult | None
    ) -> tuple[SeenResult, Movement | None]:
        """Remember and return a result, with how its numbers moved (None if it has new words).

        `before` is the last result of the same call, if it has been made before.
        """
        text, results, last = self._without_noise(text), self._results, self._last
        self._reads += 1
        if self._reads % Thresholds.window == 0:
            results.age()
            self._lines, self._old_lines = set(), self._lines
        if known := results.get(text):
            self._last = results.young[text] = known
            known.moment = moment
            return known, "none"
        lines = lines_in(text)
        self._last = results.young[text] = this = SeenResult(hash(text), text, lines, call, moment)
        like = self._match_wording(this)
        if like and len(lines) == len(like.lines):
            differ = list(map(ne, lines, like.lines))
            added = list(compress(lines, differ))
            self._lines.update(added)
            return this, _movement(this, added, like, list(compress(like.lines, differ)))
        fresh = set(lines).difference(self._lines, self._old_lines)
        self._lines |= fresh
        if not (fresh or like):  # as when the same lines come in another order
            this.key = next(
                (each.key for each in (before, last) if _has_same_lines(each, lines)), this.key
            )
            return this, "none"
        other = like or before or (last if _is_mostly_old(text, fresh) else None)
        if other is None:
            return this, None
        added = list(filterfalse(set(other.lines).__contains__, lines))
        gone = list(filterfalse(set(lines).__contains__, other.lines))
        if news := "" if like else "\n".join(_reworded(added, this, gone, other)):
            return this, self._minor_movement(news, this, before) if before else None
        return this, _movement(this, added, other, gone)

    def _without_noise(self, text: str) -> str:
        for pattern in self._noise:
            text = re.sub(pattern, "", text)
        return text

    def _match_wording(self, this: SeenResult) -> SeenResult | None:
        """Remember a result's wording, and return the latest other result that had it."""
        results = self._results
        plain, unquoted = _wording_keys(this.text, this.call)
        like = results.get(plain)
        if not like and plain != unquoted and (like := results.get(unquoted)):
            this.echoes = like.call.family != this.call.family
            like = like if this.echoes else None
        results.young[plain] = results.young[unquoted] = this
        return like

    def _minor_movement(self, news: str, this: SeenResult, before: SeenResult) -> Movement | None:
        """Return how a repeated call's result moved, or None if its new text is significant."""
        lines, end = this.lines, next(filter(None, reversed(before.lines)), "")
        if len(news) < Thresholds.short_text and news in LOOP_WARNING:
            return _movement(this, [], before, [])
        has_grown = end in lines and any(lines[len(lines) - lines[::-1].index(end) :])
        is_hidden = STAND_IN.search(news.encode(errors="replace"))  # an image, or a long middle
        if has_grown or is_hidden or len(news) > Thresholds.new_share * len(this.text):
            return None
        # Lines that came with another call too, such as a harness's footer, are not its own.
        results = reversed(self._results.young.values())
        other = next((each for each in results if each.call.pattern != this.call.pattern), None)
        own = set(lines).difference(other.lines if other else ())
        return "jitter" if len(news) <= Thresholds.new_share * sum(map(len, own)) else None


def digest_middle(text: str) -> str:
    """Replace the middle of a long text with a digest, so that keeping it takes bounded memory."""
    kept = Thresholds.kept_characters
    if len(text) <= 2 * kept:
        return text
    middle = stand_in("middle", text[kept:-kept].encode(errors="replace"))
    return f"{text[:kept]}\n{middle}\n{text[-kept:]}"


def _movement(this: SeenResult, added: list[str], other: SeenResult, gone: list[str]) -> Movement:
    """Compare the numbers of two results with the same wording. If none moved, they share a key."""
    moments = other.moment, this.moment
    moved, this.trends = movement(gone, added, this.call.opening, moments, other.trends)
    if moved == "none":
        this.key = other.key
        if len(this.text) > Thresholds.long_answer:  # a short one may be nothing but an id
            this.known_kind = other.known_kind
    return moved


def _has_same_lines(result: SeenResult | None, lines: list[str]) -> TypeGuard[SeenResult]:
    return result is not None and set(result.lines) == set(lines)


def _is_mostly_old(text: str, fresh: set[str]) -> bool:
    """Whether a text is long and has few unseen lines, which may then be only ids or echoes."""
    return len(text) > Thresholds.short_text >= sum(map(len, fresh))


def _wording_keys(text: str, call: Fingerprint) -> tuple[int, int]:
    """Hash a text without its ids and numbers, and again without the words of its call too."""
    data = text.encode(errors="replace")
    if len(data) > Thresholds.short_text:
        return (plain := shape_hash(data)), plain
    data = without_ids(data)
    plain, words, quoted = shape_hash(data), words_in(data.decode(errors="ignore")), words_of(call)
    if quoted.isdisjoint(words):
        return plain, plain
    return plain, shape_hash(b"".join(filterfalse(quoted.__contains__, words)))


def _reworded(added: list[str], this: SeenResult, gone: list[str], other: SeenResult) -> list[str]:
    """Return the added lines that differ from those they replace by more than ids and echoes."""
    if len(added) + len(gone) > 2 * Thresholds.compared_lines:  # too many to go through by word
        known = {shape_hash(line.encode(errors="replace")) for line in gone}
        return [line for line in added if shape_hash(line.encode(errors="replace")) not in known]
    keys = 1 if this.call.family == other.call.family else 2
    known = {key for line in gone for key in _wording_keys(line, other.call)[:keys]}
    return [line for line in added if known.isdisjoint(_wording_keys(line, this.call))]
