"""Detects results that a run has seen before, ignoring ids, counters and echoes of the call."""

import re
from functools import lru_cache
from itertools import compress, filterfalse
from operator import ne
from typing import Generic, Literal, TypeGuard, TypeVar

from msgspec import Struct

from agentloop.diagnosis.features.calls import Fingerprint, words_of
from agentloop.diagnosis.features.phrases import COUNTED_NOUNS, LOOP_WARNING, ResultKind, text_kind
from agentloop.diagnosis.features.prose import lines_in, without_ids, words_in
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import STAND_IN, stand_in

Key = TypeVar("Key")
Value = TypeVar("Value")
Movement = Literal["none", "jitter", "rising", "falling"]
_MOVEMENTS: tuple[Movement, ...] = ("none", "jitter", "rising", "falling")
_Numbers = list[tuple[str, bool]]
"""Numbers as they were written, each with whether it is a position or has a goal."""

_AS_ONES = str.maketrans("0123456789", "1" * 10)
_LONGEST_LINE = 2000
_ID_DIGITS = 7
"""A number this long may be an id, so one move of it shows nothing."""

_PLACE = r"[xyz]|position|row|col|column|page|floor|level|frame|\w*code|remaining|left|pending"
_GOAL = r"%|\ \w*\ ?(?:left|remain)|\ (?:tests\ )?(?:failed|failing|errors|passed)\b"
_NUMBER = rf"""(?aix)
    ^\s*\d+[:\t→] | .*--:--:--.*                       # a line number; a transfer meter
    | \[\d+\] | \b\d+(?=\ +\d+\.\d\ +\d+\.\d\ )          # an element; a process in `ps`
    | \b(?:
        (?:p\d\d|latency|mean|median|avg|eta)\W{{1,3}}(\d+(?:\.\d+)?)\w*   # a measure counts
        | (?:\d{{4}}[-/]\d\d[-/]\d\d[T\ ])?\d\d?:\d\d[\d:.,]*Z? | 1\d{{9}}[\d.]*      # a clock
        | \d[\d.]*\ ?(?:[nµum]?s|secs?|seconds?|mins?|minutes?|\w+/s)\b          # a duration
        | (?!\w*(?:val|pa)id\b|(?:last|next|max)_?id)              # a labelled id or time
          (?:\w*(?:id|_at|time|stamp|_m?s|secs|seconds|duration|elapsed)|process|receipt|ref)
          \b["':=\#\ ]{{1,4}}[\w.-]*\d[\w.-]*
        | \d[\d,./\ km]{{0,24}}\ (?:\w+\ )?{COUNTED_NOUNS}\b(?:\ used\ \(\d+%)?  # a tally of calls
        | {COUNTED_NOUNS}\ ?(?:left|remaining|used)?\W{{1,3}}\d+(?=\ ?/|\ of\ )
        | (?:cost|spent|context)[^\d\n]{{0,24}}[\d.,]+ | [\d.]+%\ used          # a harness's meter
        | (?:\d+[a-z_]+\d|[a-z]\w*?\d|(?=\d*[a-f])[0-9a-f]{{7}})[\w-]*             # an id
        | [0-9a-f]{{8}}-[0-9a-f-]{{27}}
    )
    | (\d{{4}}-\d\d-|\b(?:{_PLACE})\W{{1,4}})?
      (\d+(?:\.\d+)?)(?=({_GOAL})|(?:\ ?/\ ?|\ of\ )(\d+)|)
"""
"""Matches noise, and captures other numbers with any sign that it is a position or has a goal."""


class Moment(Struct, frozen=True, gc=False):
    """When a result came: at which turn, after how many calls, and at what time."""

    turn: int
    calls: int
    time: float | None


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
    """For each changed number, how many times in a row it has risen or, if negative, fallen."""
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


def _has_same_lines(result: SeenResult | None, lines: list[str]) -> TypeGuard[SeenResult]:
    return result is not None and set(result.lines) == set(lines)


def _is_mostly_old(text: str, fresh: set[str]) -> bool:
    """Whether a text is long and has few unseen lines, which may then be only ids or echoes."""
    return len(text) > Thresholds.short_text >= sum(map(len, fresh))


def _wording_keys(text: str, call: Fingerprint) -> tuple[int, int]:
    """Hash a text without its ids and numbers, and again without the words of its call too."""
    data = text.encode(errors="replace")
    if len(data) > Thresholds.short_text:
        return (plain := _shape_hash(data)), plain
    data = without_ids(data)
    plain, words, quoted = _shape_hash(data), words_in(data.decode(errors="ignore")), words_of(call)
    if quoted.isdisjoint(words):
        return plain, plain
    return plain, _shape_hash(b"".join(filterfalse(quoted.__contains__, words)))


def _reworded(added: list[str], this: SeenResult, gone: list[str], other: SeenResult) -> list[str]:
    """Return the added lines that differ from those they replace by more than ids and echoes."""
    if len(added) + len(gone) > 2 * Thresholds.compared_lines:  # too many to go through by word
        known = {_shape_hash(line.encode(errors="replace")) for line in gone}
        return [line for line in added if _shape_hash(line.encode(errors="replace")) not in known]
    keys = 1 if this.call.family == other.call.family else 2
    known = {key for line in gone for key in _wording_keys(line, other.call)[:keys]}
    return [line for line in added if known.isdisjoint(_wording_keys(line, this.call))]


def _shape_hash(data: bytes) -> int:
    """Return a key that is equal for texts that differ only in their numbers."""
    return hash(data.translate(None, b"0123456789"))


def _movement(this: SeenResult, added: list[str], other: SeenResult, gone: list[str]) -> Movement:
    """Compare the numbers of two results with the same wording. If none moved, they share a key."""
    old, new = _numbers(gone), _numbers(added)
    this.trends = other.trends
    moved = "none" if old == new else _update_trends(this, old, new, other.moment)
    if moved == "none":
        this.key = other.key
        if len(this.text) > Thresholds.long_answer:  # a short one may be nothing but an id
            this.known_kind = other.known_kind
    return moved


def _update_trends(this: SeenResult, old: _Numbers, new: _Numbers, then: Moment) -> Movement:
    """Update a result's trends from its changed numbers, and return how they moved.

    A number that has only moved one way is advancing, and one that turned back is jitter. A number
    that only quotes the call's arguments has not moved.
    """
    quoted = set(re.findall(r"\d+(?:\.\d+)?", this.call.opening.decode(errors="ignore")))
    if len(old) != len(new):
        this.trends = ()
        added = (number for number, _ in {*new} - {*old} if len(number) < _ID_DIGITS)
        return "none" if quoted.issuperset(added) else "jitter"
    trends = list(this.trends) if len(this.trends) == len(new) else [0] * len(new)
    steady, found = Thresholds.steady_moves, [_MOVEMENTS[0]]
    for place, ((was, _), (now, has_goal)) in enumerate(zip(old, new, strict=True)):
        step = float(now) - float(was)
        if not step or now in quoted or (not has_goal and _is_counter(step, then, this.moment)):
            continue
        direction = 1 if step > 0 else -1
        trend = trends[place] or direction * (steady if len(now) < _ID_DIGITS else 1)
        trends[place] = trend = trend + direction if trend * direction > 0 else direction
        found.append("jitter" if abs(trend) < steady else "rising" if step > 0 else "falling")
    this.trends = tuple(trends)
    return max(found, key=_MOVEMENTS.index)


def _is_counter(step: float, then: Moment, now: Moment) -> bool:
    """Whether a number changed only by 1, or by the calls, turns or seconds that have passed."""
    calls, seconds = now.calls - then.calls, (now.time or 0) - (then.time or 0)
    is_clock = step > 0 < seconds and abs(step - seconds) < 1.5
    return calls > 0 and (step == 1 or abs(step) in (calls, now.turn - then.turn) or is_clock)


def _numbers(lines: list[str]) -> _Numbers:
    half = Thresholds.compared_lines // 2
    ends = lines[:half] + lines[half:][-half:]
    # A line whose numbers are all noise, such as a clock, hits the cache once its digits are 1s.
    meaningful = (line for line in ends if _numbers_in(line.translate(_AS_ONES)))
    return [number for line in meaningful for number in _numbers_in(line)]


@lru_cache(maxsize=8 * Thresholds.compared_lines)
def _numbers_in(line: str) -> _Numbers:
    """Return a line's numbers, except those that are noise."""
    return [
        (measure or number, bool(place or goal) or float(whole or -1) >= float(measure or number))
        for measure, place, number, goal, whole in re.findall(_NUMBER, line[:_LONGEST_LINE])
        if measure or number
    ]
