"""Adding scores up until they make a stall, and summing a stall up in bounded memory."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import TypeVar

from agentloop.diagnosis.facts import Outage, Start
from agentloop.diagnosis.scoring import OPEN, REPEAT, REREAD
from agentloop.diagnosis.steps import ScoredTurn, Step
from agentloop.diagnosis.thresholds import Thresholds

Key = TypeVar("Key")

_EXAMPLES = 3
_MOST_ESCAPES = 20


class Repeats:
    """How often one thing happened in a stall, and where it first did."""

    def __init__(self, first: Step) -> None:
        self.first = first
        self.times = 0
        self.messages: list[int] = []
        self.identical = True
        """Whether the results were the same to the letter, and not just apart from noise."""


class Stall:
    """Turns that brought nothing new, but for a stray one. It is false while it has none."""

    def __init__(self, turns: Iterable[ScoredTurn] = (), before: Iterable[ScoredTurn] = ()) -> None:
        self.before = list(before)
        self.length = 0
        self.turns: deque[ScoredTurn] = deque(maxlen=Thresholds.window)
        self.final: deque[ScoredTurn] = deque(maxlen=Thresholds.final_phase)
        """The last turns that weighed anything, which decide the cause."""
        self.pairs: dict[tuple[int, int], Repeats] = {}
        self.results: dict[int, Repeats] = {}
        self.tools: Counter[str] = Counter()
        self.replies = 0
        self.first_replies: list[int] = []
        """Of the turns without calls, how many there were and the first few messages."""
        self.strays: list[ScoredTurn] = []
        """The turns since its last, which join it if the run falls back in."""
        self.guard_agrees = False
        """Whether the guard too has weighed it as a stall."""
        for turn in turns:
            self.add(turn)

    def __bool__(self) -> bool:
        return self.length > 0

    def add(self, turn: ScoredTurn) -> None:
        if not self.length:
            self.first = turn
        self.length += 1
        self.turns.append(turn)
        # Looking through old results once more does not change what a plain loop was about.
        if turn.weight and not (turn.row is REREAD and self.final and self.final[-1].row is REPEAT):
            self.final.append(turn)
        if not turn.calls:
            self.replies += 1
            self.first_replies += [turn.turn.reply.index][: _EXAMPLES - len(self.first_replies)]
        for call in turn.calls:
            if call.call.name and (
                len(self.tools) < Thresholds.window or call.call.name in self.tools
            ):
                self.tools[call.call.name] += 1
            if turn.row is not OPEN:  # a last call that never ran is no evidence
                _count(self.pairs, (call.fingerprint.key, call.result.key), call)
                _count(self.results, call.result.key, call)

    def take_back(self, strays: int) -> None:
        """Add this many of the turns since its last, because the run has fallen back in."""
        for turn in self.strays[:strays]:
            self.add(turn)
        del self.strays[:strays]

    def take_back_repeats(self) -> None:
        """Add those turns up to the last that repeated anything, so that the counts are whole."""
        for place, turn in reversed([*enumerate(self.strays, start=1)]):
            if turn.weight or any(step.row.weight for step in turn.calls):
                self.take_back(place)
                break

    @property
    def is_ongoing(self) -> bool:
        """Whether the run's latest turn belongs to it."""
        return bool(self) and not self.strays

    @property
    def start(self) -> Start:
        return Start.of(self.first.turn, self.first.spent)

    @property
    def calls(self) -> list[Step]:
        """Those of the final phase."""
        return [call for turn in self.final for call in turn.calls]

    def mostly(self, test: Callable[[Step], object], share: float = Thresholds.most) -> Step | None:
        """The latest call that passes `test`, if more than `share` of the final phase's do."""
        calls = self.calls
        if sum(map(bool, map(test, calls))) <= share * len(calls):
            return None
        latest_first = (call for turn in reversed(self.turns) for call in reversed(turn.calls))
        return next((call for call in latest_first if call.call.result and test(call)), calls[-1])

    def mostly_turns(
        self, test: Callable[[ScoredTurn], object], share: float = 0.5
    ) -> ScoredTurn | None:
        passing = list(filter(test, self.final))
        return passing[-1] if len(passing) > share * len(self.final) else None

    def culprit(self) -> Step:
        """Return the call that the stall is about: a failure that recurs, or its commonest call.

        Reading a file again between two refused edits is not the problem, and nor is a sleep.
        """
        steps = [step for step in reversed(self.calls) if not step.is_sleep] or self.calls
        if self.mostly(lambda step: step.failed, Thresholds.some):
            failures = (step for step in reversed(self.calls) if step.failed)
            return max(failures, key=lambda step: self.answers_like(step).times)
        return max(steps, key=lambda step: self.repeats_of(step).times)

    def repeats_of(self, call: Step) -> Repeats:
        """How often this call got this result."""
        return self.pairs.get((call.fingerprint.key, call.result.key)) or _count({}, 0, call)

    def answers_like(self, call: Step) -> Repeats:
        """How often any call got this result."""
        return self.results.get(call.result.key) or _count({}, 0, call)


class Stalls:
    """Stale turns add their weight to the pressure, and enough of it is a stall.

    Progress takes over half of it away, so that a stray call does not hide a loop and four new
    turns leave any stall behind.
    """

    def __init__(self, repeats: int) -> None:
        self.limit = repeats - 1 - 1e-9  # fractions have to add up to it
        self.pressure = self.guard_pressure = self._exact_pressure = 0.0
        """By the verdict's weights, by the guard's, and from exact repeats alone."""
        self._is_exact = False
        self.recent: deque[ScoredTurn] = deque(maxlen=Thresholds.window)
        self.current = Stall()
        """The latest, until the run has clearly left it."""
        self.escaped: deque[Stall | Outage] = deque(maxlen=_MOST_ESCAPES)
        self._rising_since = 0
        """The latest turn before which there was no pressure."""
        self._floor = -1
        """The last turn of the stall before, which no later one may count again."""

    def add(self, turn: ScoredTurn) -> None:
        self.recent.append(turn)
        if turn.stale:
            if not self.pressure:
                self._rising_since = turn.turn.number
            self.pressure += turn.weight
            self.guard_pressure += turn.guard_weight
        elif self.pressure:
            self.pressure = 0 if turn.is_request else self._relieved(self.pressure)
            self.guard_pressure = self._relieved(self.guard_pressure)
        if turn.is_request:
            self.guard_pressure = 0
        # What leads into a plain loop is often a fair search, so the onset moves up to the loop.
        exact = self._becomes_exact(turn)
        if self.pressure >= self.limit and (exact or not self.current.length):
            self.current = self._stall_so_far(exact=exact)
        elif self.current.length:
            self._go_on(turn)
        if self.guard_pressure >= self.limit and self.current.length:
            self.current.guard_agrees = True

    @property
    def is_suspect(self) -> bool:
        return self.pressure >= Thresholds.suspect_share * self.limit

    def set_aside(self, turn: ScoredTurn) -> None:
        """Take a turn that neither adds to the stall nor ends it."""
        self.recent.append(turn)
        if self.current:
            self.current.strays[Thresholds.final_phase :] = [turn]

    def partial_stall(self) -> Stall:
        """Return the stall that the latest turns had begun, if they have half of its weight."""
        return self._stall_so_far(exact=False) if self.is_suspect else Stall()

    def _relieved(self, pressure: float) -> float:
        return max(min(pressure, Thresholds.deepest * self.limit) / 2 - Thresholds.relief, 0)

    def _becomes_exact(self, turn: ScoredTurn) -> bool:
        """Whether this turn completes a run of exact repeats that is a stall by itself."""
        was_exact = self._is_exact
        if turn.row is REPEAT:
            self._exact_pressure += 1
            self._is_exact |= self._exact_pressure >= self.limit
        elif self._exact_pressure and not turn.is_made_again:
            self._exact_pressure = self._relieved(self._exact_pressure)
            if self._exact_pressure < self.limit / 2:
                self._exact_pressure, self._is_exact = 0, False
        return self._is_exact and not was_exact

    def _go_on(self, turn: ScoredTurn) -> None:
        stall = self.current
        # A turn that weighs nothing can extend a stall, but cannot bring the run back into one.
        rejoins = turn.stale and self.pressure >= self.limit and (turn.weight or stall.is_ongoing)
        stall.strays.append(turn)
        if rejoins:
            stall.take_back(len(stall.strays))
        # It is kept for two more turns, which may be someone else's way of ending the run.
        elif len(stall.strays) > (2 if self.pressure < 1 else Thresholds.final_phase):
            self._floor, self.current = stall.turns[-1].turn.number, Stall()
            if stall.guard_agrees:
                self.escaped.append(stall)

    def _stall_so_far(self, *, exact: bool) -> Stall:
        """Return the turns that built up the pressure, and before them those that they repeat.

        With `exact`, only the exact repeats count as having built it up.
        """
        turns: list[ScoredTurn] = []
        results, originals, repeats = set[int](), set[int](), 0
        for turn in reversed(self.recent):
            number, keys = turn.turn.number, [step.result.key for step in turn.calls]
            has_built = repeats < self.limit if exact else number >= self._rising_since
            is_repeated = number in originals or (turn.stale and not results.isdisjoint(keys))
            # Talk has no results to match, so it goes with the stale talk that follows it.
            later = turns if number > min(originals, default=number) else turns[-1:]
            is_talk = not turn.calls and any(each.stale and not each.calls for each in later)
            is_needed = has_built or is_repeated or is_talk
            is_looser_lap = turn.weight and turn.is_made_again and turn.row is not REPEAT
            if number <= self._floor or not (is_needed or is_looser_lap):
                break
            turns.append(turn)
            repeats += turn.row is REPEAT
            if is_needed and (
                turn.row is REPEAT or turn.is_made_again or (turn.stale and not exact)
            ):
                results.update(keys)
                originals.update(earlier.turn for step in turn.calls if (earlier := step.earlier))
        return Stall(reversed(turns), before=list(self.recent)[: -len(turns)])


def _count(counts: dict[Key, Repeats], key: Key, call: Step) -> Repeats:
    repeats = counts.get(key)
    if repeats is None:
        if len(counts) >= Thresholds.window:  # the oldest that came only once, if there is one
            del counts[next((old for old in counts if counts[old].times == 1), next(iter(counts)))]
        repeats = counts[key] = Repeats(call)
    repeats.times += 1
    if repeats.identical and call.text != repeats.first.text:
        repeats.identical = False
    if len(repeats.messages) < _EXAMPLES and call.turn.reply.index not in repeats.messages:
        repeats.messages.append(call.turn.reply.index)
    return repeats
