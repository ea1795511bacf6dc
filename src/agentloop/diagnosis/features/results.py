"""Whether a run has seen a result before, apart from ids, counters and quotations of the call."""

import re
from itertools import compress, filterfalse
from operator import ne
from typing import Generic, TypeGuard, TypeVar

from msgspec import Struct

from agentloop.diagnosis.features.calls import Fingerprint, words_of
from agentloop.diagnosis.features.numbers import Moment, Movement, movement
from agentloop.diagnosis.features.phrases import LOOP_WARNING, ResultKind, text_kind
from agentloop.diagnosis.features.words import lines_in, without_ids, wording_of, words_in
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import STAND_IN, stand_in

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """A mapping that, at each call of `age`, forgets what was not stored since the call before."""

    def __init__(self) -> None:
        self.young: dict[Key, Value] = {}
        self._old: dict[Key, Value] = {}

    def get(self, key: Key) -> Value | None:
        return self.young.get(key) or self._old.get(key)

    def age(self) -> None:
        self.young, self._old = {}, self.young


class SeenResult(Struct, eq=False, gc=False):
    """One text that came back."""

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
        """Return what kind of thing it says. That is slow to work out, and seldom needed."""
        if not (self.known_kind and self.known_kind[0] == is_error):
            self.known_kind = is_error, text_kind(self.text, is_error)
        return self.known_kind[1]


class SeenResults:
    """A run's latest results. The cheap comparisons come first: whole texts, and then lines."""

    def __init__(self, noise: tuple[str, ...]) -> None:
        self._noise = noise
        self._results: Recent[str | int, SeenResult] = Recent()
        """By their text, and by each key of their wording."""
        self._lines, self._old_lines = set[str](), set[str]()
        self._last: SeenResult | None = None
        self._reads = 0

    def find(self, text: str) -> SeenResult | None:
        """Return the result with this very text, without remembering that it came again."""
        return self._results.get(self._without_noise(text))

    def read(
        self, text: str, call: Fingerprint, moment: Moment, before: SeenResult | None
    ) -> tuple[SeenResult, Movement | None]:
        """Remember a result. Returns it, with how its numbers moved, or None if it has new words.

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
        like = self._with_the_same_wording(this)
        if like and len(lines) == len(like.lines):
            differ = list(map(ne, lines, like.lines))
            added = list(compress(lines, differ))
            self._lines.update(added)
            return this, _movement(this, added, like, list(compress(like.lines, differ)))
        fresh = set(lines).difference(self._lines, self._old_lines)
        self._lines |= fresh
        if not (fresh or like):  # as when the same lines come in another order
            this.key = next(
                (each.key for each in (before, last) if _has_lines(each, lines)), this.key
            )
            return this, "none"
        other = like or before or (last if _is_mostly_old(text, fresh) else None)
        if other is None:
            return this, None
        added = list(filterfalse(set(other.lines).__contains__, lines))
        gone = list(filterfalse(set(lines).__contains__, other.lines))
        if news := "" if like else "\n".join(_reworded(added, this, gone, other)):
            return this, self._movement_despite(news, this, before) if before else None
        return this, _movement(this, added, other, gone)

    def _without_noise(self, text: str) -> str:
        for pattern in self._noise:
            text = re.sub(pattern, "", text)
        return text

    def _with_the_same_wording(self, this: SeenResult) -> SeenResult | None:
        """Remember a result's wording, and return the latest other result that had it."""
        results = self._results
        plain, unquoted = _wordings(this.text, this.call)
        like = results.get(plain)
        if not like and plain != unquoted and (like := results.get(unquoted)):
            this.echoes = like.call.family != this.call.family
            like = like if this.echoes else None
        results.young[plain] = results.young[unquoted] = this
        return like

    def _movement_despite(self, news: str, this: SeenResult, before: SeenResult) -> Movement | None:
        """Return how a repeated call's result moved, if its lines with new words do not matter."""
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


def condensed(text: str) -> str:
    """Return a long text with a digest for its middle, so that keeping it takes bounded memory."""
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


def _has_lines(result: SeenResult | None, lines: list[str]) -> TypeGuard[SeenResult]:
    return result is not None and set(result.lines) == set(lines)


def _is_mostly_old(text: str, fresh: set[str]) -> bool:
    """Whether a text is long and has few unseen lines, which may then be only ids or echoes."""
    return len(text) > Thresholds.short_text >= sum(map(len, fresh))


def _wordings(text: str, call: Fingerprint) -> tuple[int, int]:
    """Return a key of a text without its ids and numbers, and one without its call's words too."""
    data = text.encode(errors="replace")
    if len(data) > Thresholds.short_text:
        return (plain := wording_of(data)), plain
    data = without_ids(data)
    plain, words, quoted = wording_of(data), words_in(data.decode(errors="ignore")), words_of(call)
    if quoted.isdisjoint(words):
        return plain, plain
    return plain, wording_of(b"".join(filterfalse(quoted.__contains__, words)))


def _reworded(added: list[str], this: SeenResult, gone: list[str], other: SeenResult) -> list[str]:
    """Return the added lines that differ from those they replace by more than ids and echoes."""
    if len(added) + len(gone) > 2 * Thresholds.compared_lines:  # too many to go through by word
        known = {wording_of(line.encode(errors="replace")) for line in gone}
        return [line for line in added if wording_of(line.encode(errors="replace")) not in known]
    keys = 1 if this.call.family == other.call.family else 2
    known = {key for line in gone for key in _wordings(line, other.call)[:keys]}
    return [line for line in added if known.isdisjoint(_wordings(line, this.call))]
