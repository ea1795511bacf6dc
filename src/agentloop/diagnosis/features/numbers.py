"""Detects how the numbers in a repeated result have changed, ignoring clocks, ids and counters."""

import re
from functools import cache, lru_cache
from typing import Literal

from msgspec import Struct

from agentloop.diagnosis.thresholds import Thresholds

Movement = Literal["none", "jitter", "rising", "falling"]
_MOVEMENTS: tuple[Movement, ...] = ("none", "jitter", "rising", "falling")

_AS_ONES = str.maketrans("0123456789", "1" * 10)
_LONGEST_LINE = 2000
_ID_DIGITS = 7
"""A number this long may be an id, so one move of it shows nothing."""

COUNTED_NOUNS = r"(?:step|turn|call|attempt|retr[yi]e?|tr[yi]e?|iteration|request|token)s?"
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
    turn: int
    calls: int
    time: float | None


def movement(
    old_lines: list[str],
    new_lines: list[str],
    arguments: bytes,
    moments: tuple[Moment, Moment],
    trends: tuple[int, ...],
) -> tuple[Movement, tuple[int, ...]]:
    """Return how the numbers moved from some lines to those that replaced them, and their trends.

    A trend is how many times in a row a number has risen or, if negative, fallen. One that has
    only moved one way is advancing, and one that turned back is jitter. A number that only
    quotes the call's `arguments` has not moved.
    """
    old, new = _numbers(old_lines), _numbers(new_lines)
    if old == new:
        return "none", trends
    quoted = set(re.findall(r"\d+(?:\.\d+)?", arguments.decode(errors="ignore")))
    if len(old) != len(new):
        added = (number for number, _ in {*new} - {*old} if len(number) < _ID_DIGITS)
        return "none" if quoted.issuperset(added) else "jitter", ()
    steady, moves = Thresholds.steady_moves, list(trends if len(trends) == len(new) else ())
    moves, found = moves or [0] * len(new), [_MOVEMENTS[0]]
    for place, ((was, _), (now, has_goal)) in enumerate(zip(old, new, strict=True)):
        step = float(now) - float(was)
        if not step or now in quoted or (not has_goal and _is_counter(step, *moments)):
            continue
        direction = 1 if step > 0 else -1
        trend = moves[place] or direction * (steady if len(now) < _ID_DIGITS else 1)
        moves[place] = trend = trend + direction if trend * direction > 0 else direction
        found.append("jitter" if abs(trend) < steady else "rising" if step > 0 else "falling")
    return max(found, key=_MOVEMENTS.index), tuple(moves)


def _is_counter(step: float, then: Moment, now: Moment) -> bool:
    """Whether a number changed only by 1, or by the calls, turns or seconds that have passed."""
    calls, seconds = now.calls - then.calls, (now.time or 0) - (then.time or 0)
    is_clock = step > 0 < seconds and abs(step - seconds) < 1.5
    return calls > 0 and (step == 1 or abs(step) in (calls, now.turn - then.turn) or is_clock)


def _numbers(lines: list[str]) -> list[tuple[str, bool]]:
    half = Thresholds.compared_lines // 2
    ends = lines[:half] + lines[half:][-half:]
    # A line whose numbers are all noise, such as a clock, hits the cache once its digits are 1s.
    meaningful = (line for line in ends if _numbers_in(line.translate(_AS_ONES)))
    return [number for line in meaningful for number in _numbers_in(line)]


@lru_cache(maxsize=8 * Thresholds.compared_lines)
def _numbers_in(line: str) -> list[tuple[str, bool]]:
    """Return a line's numbers, except noise, each with whether it is a position or has a goal."""
    return [
        (measure or number, bool(place or goal) or float(whole or -1) >= float(measure or number))
        for measure, place, number, goal, whole in _pattern().findall(line, 0, _LONGEST_LINE)
        if measure or number
    ]


@cache
def _pattern() -> re.Pattern[str]:
    return re.compile(_NUMBER)
