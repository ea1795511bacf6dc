"""Computes run lengths and step caps from verdicts. The fields are `stats --format json`'s."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from math import ceil

from msgspec import Struct

from agentloop.diagnosis.verdict import Verdict
from agentloop.trace.events import OUR_FORMAT

ENOUGH_RUNS = 20
"""The fewest runs for a recommendation. With fewer, the 95th percentile is the longest run."""
HEADROOM = 0.5
PROGRESSING, UNCLEAR = "progressing", "unclear"
_MOST_BINS = 12
_MIN_AT_CAP = 5
"""This many runs of exactly the greatest length suggest a cap rather than chance."""


class Percentiles(Struct):
    """By nearest rank: 95% of the finished runs took at most `p95` turns."""

    p50: int
    p95: int
    max: int


class Bin(Struct):
    """How many finished runs took from `first` to `last` turns."""

    first: int
    last: int
    runs: int


class Cap(Struct):
    """What a cap would have done to these runs. Times and costs are estimates."""

    turns: int
    seconds: float | None
    """For one run that reaches the cap, at the average rate of all runs."""
    usd: float | None
    """What a run that reaches the cap costs, at the average turn's rate."""
    runs_cut: int
    """The finished runs that it would have cut short."""
    turns_saved: int
    """The runaways' wasted turns that it would have prevented."""
    usd_saved: float | None


class ApparentCap(Struct):
    """The greatest length, where five or more runs stop at it and their logs do not say why.

    It is a guess, so it changes no other figure.
    """

    turns: int
    runs: dict[str, int]
    """By cause, or else `progressing` or `unclear`."""


class Stats(Struct):
    """How long the runs took, and what a cap would do to them."""

    runs: int
    finished: int
    """The runs that ended by themselves, or whose log records no endings, and did not run away."""
    assumed_finished: int
    """Those of `finished` whose log does not say how they ended."""
    turns: Percentiles | None
    histogram: list[Bin]
    recommended_cap: int | None
    """`p95` and half as much again. Null with fewer than 20 finished runs."""
    candidates: list[Cap]
    capped: dict[str, int]
    """The runs that hit a limit: by cause, or else `progressing` or `unclear`."""
    apparent_cap: ApparentCap | None
    runaways: dict[str, int]
    """By cause, however they ended."""


def _ending_unrecorded(verdict: Verdict) -> bool:
    """Return whether another tool's log omits the ending. Ours omit it only if killed."""
    return verdict.outcome == "unknown" and verdict.format != OUR_FORMAT and verdict.turns > 0


def _is_finished(verdict: Verdict) -> bool:
    ended = (verdict.outcome == "finished" and verdict.turns > 0) or _ending_unrecorded(verdict)
    return ended and not verdict.runaway


def measure(verdicts: Sequence[Verdict]) -> Stats:
    finished = list(filter(_is_finished, verdicts))
    lengths = sorted(verdict.turns for verdict in finished)
    turns, recommended, caps = None, None, set()
    if lengths:
        turns = Percentiles(_percentile(lengths, 50), _percentile(lengths, 95), lengths[-1])
        with_headroom = ceil(turns.p95 * (1 + HEADROOM))
        recommended = with_headroom if len(lengths) >= ENOUGH_RUNS else None
        caps = {turns.p50, turns.p95, turns.max, with_headroom, 2 * with_headroom}
    return Stats(
        runs=len(verdicts),
        finished=len(finished),
        assumed_finished=sum(verdict.outcome == "unknown" for verdict in finished),
        turns=turns,
        histogram=_histogram(lengths) if lengths else [],
        recommended_cap=recommended,
        candidates=[_simulate_cap(cap, lengths, verdicts) for cap in sorted(caps)],
        capped=_count_by_cause(verdict for verdict in verdicts if verdict.outcome == "capped"),
        apparent_cap=_apparent_cap(verdicts),
        runaways=_count_by_cause(verdict for verdict in verdicts if verdict.runaway),
    )


def _count_by_cause(verdicts: Iterable[Verdict]) -> dict[str, int]:
    return dict(Counter(map(_cause_or_state, verdicts)).most_common())


def _cause_or_state(verdict: Verdict) -> str:
    return verdict.cause or (PROGRESSING if verdict.state == "sound" else UNCLEAR)


def _apparent_cap(verdicts: Sequence[Verdict]) -> ApparentCap | None:
    no_ending = list(filter(_ending_unrecorded, verdicts))
    longest = max((verdict.turns for verdict in no_ending), default=0)
    at_cap = [verdict for verdict in no_ending if verdict.turns == longest]
    return (
        ApparentCap(longest, _count_by_cause(at_cap))
        if _MIN_AT_CAP <= len(at_cap) < len(no_ending)
        else None
    )


def _percentile(ordered: list[int], percent: int) -> int:
    """Return a percentile by nearest rank, so that it is always the length of a real run."""
    return ordered[ceil(len(ordered) * percent / 100) - 1]


def _histogram(ordered: list[int]) -> list[Bin]:
    widths = (digit * 10**power for power in count() for digit in (1, 2, 5))
    width = next(width for width in widths if width * _MOST_BINS >= ordered[-1])
    runs = Counter((length - 1) // width for length in ordered)
    return [Bin(n * width + 1, (n + 1) * width, runs[n]) for n in range(min(runs), max(runs) + 1)]


def _simulate_cap(cap: int, lengths: list[int], verdicts: Sequence[Verdict]) -> Cap:
    wastes = [(each.wasted, each.turns) for each in verdicts if each.runaway and each.wasted]
    saved = [(waste, min(max(turns - cap, 0), waste.turns)) for waste, turns in wastes]
    usd_saved = [
        waste.usd * turns / waste.turns for waste, turns in saved if waste.usd and waste.turns
    ]
    return Cap(
        turns=cap,
        seconds=_at_average_rate(cap, [(each.seconds, each.turns) for each in verdicts]),
        usd=_at_average_rate(cap, [(each.usd, each.turns) for each in verdicts]),
        runs_cut=sum(length > cap for length in lengths),
        turns_saved=sum(turns for _, turns in saved),
        usd_saved=round(sum(usd_saved), 6) if usd_saved else None,
    )


def _at_average_rate(cap: int, spent: list[tuple[float | None, int]]) -> float | None:
    """Estimate the time or cost of `cap` turns from each run's `(amount, turns)`."""
    known = [(amount, turns) for amount, turns in spent if amount is not None and turns]
    if not known:
        return None
    return round(cap * sum(amount for amount, _ in known) / sum(turns for _, turns in known), 6)
