"""Finding the values that change on every run of a program: UUIDs, times and session ids.

Looking like an id or a date is not enough. A date counts only if it was today's in each run, and a
UUID only if the recording has never seen it. Any other change is a real difference.
"""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from typing import NamedTuple

import msgspec

from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import dumps

SESSION_FIELD = "session field"
UUID = "UUID"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(map(str.title, _MONTHS))})[a-z]*"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_SECONDS = r":\d\d(?:[.,]\d+)?"
_NUMBER = r"\d+(?:\.\d+)?(?:e-\d+)?"
_SPAN = rf"(?:\d+\.\d+(?:e-\d+)? ?(?:s|secs?|seconds?)|{_NUMBER} ?(?:[mµun]s|milliseconds))"
_PATTERNS = {
    # Codex's id for a piece of output, Gemini CLI's processes, Claude Code's and opencode's ids.
    "session": r'Chunk ID: \w+|Process Group PGID: \d+|Background PIDs: [\d, ]+|"device_id":"\w*"'
    r'|"account_uuid":"[\w-]*"|ses_[0-9A-Za-z]{26}'
    r'|"chunk_id":"\w+"(?=,"wall_time_seconds")',
    # Only the versions that are random or timed. The others are digests.
    "uuid": r"(?i:[\da-f]{8}-?[\da-f]{4}-?[1467][\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12})",
    "timestamp": rf"\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d{_SECONDS}(?:Z|[+-]\d\d:?\d\d)?",
    "date": rf"{_WEEKDAY}(?:\d{{4}}-\d\d-\d\d(?:T(?=\d))?|\d\d?[/.]\d\d?[/.]\d{{4}}"
    rf"|(?:{_MONTH} +\d\d?|\d\d? {_MONTH})(?!:)(?:,? \d{{4}})?)",
    "clock": rf"\d\d?:\d\d(?:{_SECONDS})?(?: [AP]M)?",
    "epoch": r"[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?",
    # A duration is known by a word for measuring. Without one, it may be a setting.
    "duration": rf"(?i:took|in|elapsed|duration|latency|(?:wall|run)[ _]?time)\W{{1,4}}{_SPAN}"
    rf"|(?i:(?:took|elapsed|duration|latency|time)(?:_?time)?_?(?:ms|s|secs?|seconds))\W{{1,4}}{_NUMBER}"
    r"|(?i:took|elapsed|duration|latency)(?:_time)?\W{1,4}\d+\.\d+(?:e-\d+)?",
    "span": _SPAN,
}
_VALUE = re.compile(
    "(?:(?<![0-9A-Za-z])|(?<=\\dT))(?:{})(?:(?![0-9A-Za-z])|(?<=\\dT))".format(
        "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items())
    )
)
_IS_SCHEDULED_TIME = re.compile(r".{16}:00(?![.,]0*[1-9])|.{11}23:59:59").match
"""A time on the full minute, or at the end of a day, was not read from a clock."""
_NOUNS = {"session": SESSION_FIELD, "uuid": UUID, "duration": "duration", "span": "duration"}
_DAY = 24 * 3600
_WIDEST_ZONE = 14 * 3600


class Ignored(NamedTuple):
    noun: str
    recorded: str
    replayed: str = ""


def is_session_field(field: str) -> bool:
    """Return whether Codex uses this field to describe its installation, thread and turn."""
    return field == "client_metadata" or field.endswith(
        ".internal_chat_message_metadata_passthrough"
    )


class FreshValues:
    """Finds the values that change on every run. Create it before the replay starts."""

    def __init__(self, runs: Sequence[RunIndex] = ()) -> None:
        self._runs, self._began = runs, time.time()

    def aligned(self, recorded: str, text: str, is_result: bool) -> tuple[str, list[Ignored]]:
        """Return the text with its fresh values replaced by the recorded ones, and those values.

        Only in a tool's result is a bare `12 ms` taken for a measurement.
        """
        pieces, ignored, end = [], [], 0
        for old, new in zip(_VALUE.finditer(recorded), _VALUE.finditer(text), strict=False):
            kind = str(new.lastgroup)
            is_alike = old[0] != new[0] and old.lastgroup == kind and (is_result or kind != "span")
            if is_alike and self._is_fresh(kind, old[0], new[0]):
                pieces += [text[end : new.start()], old[0]]
                ignored.append(Ignored(_NOUNS.get(kind, "timestamp"), old[0], new[0]))
                end = new.end()
        return "".join([*pieces, text[end:]]), ignored

    def _is_fresh(self, kind: str, old: str, new: str) -> bool:
        match kind:
            case "uuid":
                return new not in self._recorded_values
            case "timestamp":
                is_new = self._is_today(new[:10]) or new not in self._recorded_values
                return is_new and not all(map(_IS_SCHEDULED_TIME, (old, new)))
            case "date":
                return self._is_today(new) and self._was_today(old, new)
            case "clock":  # with a fraction of a second, it may also be a duration
                return ("." in old and "." in new) or self._is_now(new)
            case "epoch":
                then = self._recorded_times or [int(old[:10])]
                was_now = min(then) - _DAY < int(old[:10]) < max(then) + _DAY
                return was_now and self._began - 60 < int(new[:10]) < time.time() + _DAY
        return True

    def _is_now(self, clock: str) -> bool:
        hour, minute = map(int, re.findall(r"\d+", clock)[:2])
        moments = _moments(self._began, time.time(), step=60)
        return any((each.hour % 12, each.minute) == (hour % 12, minute) for each in moments)

    def _is_today(self, text: str) -> bool:
        return any(
            _spells_date(text, each) for each in _moments(self._began, time.time(), step=_DAY)
        )

    def _was_today(self, old: str, new: str) -> bool:
        """Return whether `old` was the date somewhere during the recording, and `new` was not."""
        if not (times := self._recorded_times):
            return True
        first, last = min(times), max(times)
        anywhere = _moments(first - _WIDEST_ZONE, last + _WIDEST_ZONE, step=_DAY)
        is_same_day = all(_spells_date(new, each) for each in _moments(first, last, step=_DAY))
        return not is_same_day and any(_spells_date(old, each) for each in anywhere)

    @cached_property
    def _recorded_times(self) -> list[float]:
        times = (run[place].time for run in self._runs for place in (0, len(run) - 1))
        return [each for each in times if each and 0 < each < self._began + _DAY]

    @cached_property
    def _recorded_values(self) -> set[str]:
        lasting = re.compile(f"{_PATTERNS['uuid']}|{_PATTERNS['timestamp']}")
        texts = (dumps(msgspec.to_builtins(event)).decode() for run in self._runs for event in run)
        return {value for text in texts for value in lasting.findall(text)}


def _moments(first: float, last: float, step: int) -> Iterator[datetime]:
    """Yield the times from `first` to `last`, `step` seconds apart, in UTC and in local time."""
    for seconds in (*range(int(first), int(last), step), last):
        yield (moment := datetime.fromtimestamp(seconds, UTC))
        yield moment.astimezone()


def _spells_date(text: str, day: date) -> bool:
    """Return whether a text spells this date, with its parts in any order."""
    numbers = sorted(map(int, re.findall(r"\d+", text)))
    parts = [day.day] if _MONTHS[day.month - 1] in text.lower() else [day.day, day.month]
    return numbers in (sorted(parts), sorted([*parts, day.year]))
