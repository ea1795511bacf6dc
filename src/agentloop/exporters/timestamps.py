"""Assigning a timestamp to every event of a run: spans need one, and many logs have none."""

from typing import NamedTuple

from agentloop.trace.events import Event

SECOND = 10**9
_TICK = 1000
"""The smallest time difference that every viewer shows, in nanoseconds."""
_LATEST = 2**33
"""Seconds beyond this do not fit in 64 bits as nanoseconds."""


class Interval(NamedTuple):
    """A start and an end time, in nanoseconds since the Unix epoch."""

    start: int
    end: int


def is_timed(event: Event) -> bool:
    return event.time is not None and 0 < event.time < _LATEST


def nanoseconds(seconds: float) -> int:
    return round(seconds * 10**6) * 1000


def event_timestamps(events: list[Event], fallback: Interval) -> list[int]:
    """Return a strictly increasing time for each event. An untimed run spreads over `fallback`."""
    known = [nanoseconds(event.time or 0) if is_timed(event) else 0 for event in events]
    if not any(known):
        step = max(
            _TICK,
            (fallback.end - fallback.start) // (len(events) + 1) // _TICK * _TICK,
        )
        return [fallback.start + step * place for place in range(1, len(events) + 1)]
    moments, latest = [], next(filter(None, known)) - _TICK
    for time in known:
        latest = max(time, latest + _TICK)
        moments.append(latest)
    return moments
