"""Detects stalls by adding up the turns' weights, and summarises each one in bounded memory."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import TypeVar

from agentloop.diagnosis.facts import Outage
from agentloop.diagnosis.scoring import OPEN, REPEAT, REREAD
from agentloop.diagnosis.steps import ScoredTurn, Step
from agentloop.diagnosis.thresholds import Thresholds

Key = TypeVar("Key")

_MAX_EXAMPLES = 3
_MAX_ESCAPES = 20


class Repeats:
    """How often a call or a result recurred in a stall, and its first occurrences."""

    def __init__(self, first: Step) -> None:
        self.first = first
        self.times = 0
        self.messages: list[int] = []
        self.identical = True
        """Whether the results were exactly equal, and not just equal apart from noise."""


class Stall:
    """A stretch of turns that brought nothing new, with rare exceptions. It is falsy when empty."""

    def __init__(self, turns: Iterable[ScoredTurn] = (), before: Iterable[ScoredTurn] = ()) -> None:
        self.before = list(before)
        self.length = 0
        self.turns: deque[ScoredTurn] = deque(maxlen=Thresholds.window)
        self.final: deque[ScoredTurn] = deque(maxlen=Thresholds.final_phase)
        """The final phase: the last turns with any weight, which decide the cause."""
        self.pairs: dict[tuple[int, int], Repeats] = {}
        self.results: dict[int, Repeats] = {}
        self.tools: Counter[str] = Counter()
        self.replies = 0
        self.first_replies: list[int] = []
        """Of the turns without calls, how many there were and the first few messages."""
        self.turns_since: list[ScoredTurn] = []
        """The turns after the stall's last one. They join the stall if the loop resumes."""
        self.guard_agrees = False
        """Whether it is also a stall by the guard's weights."""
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
            self.first_replies += [turn.reply.index][: _MAX_EXAMPLES - len(self.first_replies)]
        for call in turn.calls:
            if call.name and (len(self.tools) < Thresholds.window or call.name in self.tools):
                self.tools[call.name] += 1
            if turn.row is not OPEN:  # a last call that never ran is no evidence
                _count_repeat(self.pairs, (call.fingerprint.key, call.result.key), call)
                _count_repeat(self.results, call.result.key, call)

    def absorb(self, count: int) -> None:
        """Move the first `count` of `turns_since` into the stall, because the loop has resumed."""
        for turn in self.turns_since[:count]:
            self.add(turn)
        del self.turns_since[:count]

    def absorb_repeats(self) -> None:
        """Move `turns_since` into the stall, up to the last that repeated anything."""
        for place, turn in reversed([*enumerate(self.turns_since, start=1)]):
            if turn.weight or any(step.row.weight for step in turn.calls):
                self.absorb(place)
                break

    @property
    def is_ongoing(self) -> bool:
        """Whether the run's latest turn belongs to this stall."""
        return bool(self) and not self.turns_since

    @property
    def calls(self) -> list[Step]:
        """The calls in the stall's final phase."""
        return [call for turn in self.final for call in turn.calls]

    def mostly(self, test: Callable[[Step], object], share: float = Thresholds.most) -> Step | None:
        """Return the latest call that passes `test`, if over `share` of the final phase's do."""
        calls = self.calls
        if sum(map(bool, map(test, calls))) <= share * len(calls):
            return None
        latest_first = (call for turn in reversed(self.turns) for call in reversed(turn.calls))
        return next((call for call in latest_first if call.call.result and test(call)), calls[-1])

    def mostly_turns(
        self, test: Callable[[ScoredTurn], object], share: float = 0.5
    ) -> ScoredTurn | None:
        """Return the latest turn that passes `test`, if over `share` of the final phase's do."""
        passing = list(filter(test, self.final))
        return passing[-1] if len(passing) > share * len(self.final) else None

    def culprit(self) -> Step:
        """Return the call that the stall is about: a failure that recurs, or its commonest call.

        Reading a file again between two refused edits is not the problem, and nor is a sleep.
        """
        steps = [step for step in reversed(self.calls) if not step.is_sleep] or self.calls
        if self.mostly(lambda step: step.failed, Thresholds.some):
            failures = (step for step in reversed(self.calls) if step.failed)
            return max(failures, key=lambda step: self.result_repeats(step).times)
        return max(steps, key=lambda step: self.repeats_of(step).times)

    def repeats_of(self, call: Step) -> Repeats:
        """Return how often this call got this result."""
        return self.pairs.get((call.fingerprint.key, call.result.key)) or _count_repeat({}, 0, call)

    def result_repeats(self, call: Step) -> Repeats:
        """Return how often any call got this call's result."""
        return self.results.get(call.result.key) or _count_repeat({}, 0, call)


class Stalls:
    """Tracks a run's stalls. Stale turns add their weight to the pressure, up to a stall.

    Progress removes over half of the pressure, so that one new call does not hide a loop and four
    new turns end any stall.
    """

    def __init__(self, repeats: int) -> None:
        self.repeats = repeats
        self.limit = repeats - 1 - 1e-9  # fractions have to add up to it
        self.pressure = self.guard_pressure = self._exact_pressure = 0.0
        """By the verdict's weights, by the guard's, and from exact repeats alone."""
        self._is_exact = False
        self.recent: deque[ScoredTurn] = deque(maxlen=Thresholds.window)
        self.current = Stall()
        """The latest stall, until the run has clearly left it."""
        self.escaped: deque[Stall | Outage] = deque(maxlen=_MAX_ESCAPES)
        self._rising_since = 0
        """The latest turn before which there was no pressure."""
        self._previous_stall_end = -1
        """The last turn of the previous stall. A later stall must start after it."""

    def add(self, turn: ScoredTurn) -> None:
        self.recent.append(turn)
        if (weight := turn.row.weight) is not None:
            if not self.pressure:
                self._rising_since = turn.number
            self.pressure += weight
            self.guard_pressure += turn.row.guard_weight
        elif self.pressure:
            self.pressure = 0 if turn.is_request else self._after_progress(self.pressure)
            self.guard_pressure = self._after_progress(self.guard_pressure)
        if turn.is_request:
            self.guard_pressure = 0
        # What leads into a plain loop is often a fair search, so the onset moves up to the loop.
        exact = self._becomes_exact(turn)
        if self.pressure >= self.limit and (exact or not self.current.length):
            self.current = self._build_stall(exact=exact)
        elif self.current.length:
            self._extend_or_end_stall(turn)
        if self.guard_pressure >= self.limit and self.current.length:
            self.current.guard_agrees = True

    @property
    def is_suspect(self) -> bool:
        """Whether the pressure is high enough to suggest that a loop has begun."""
        return self.pressure >= Thresholds.suspect_share * self.limit

    def set_aside(self, turn: ScoredTurn) -> None:
        """Record a turn without letting it add to the stall or end it."""
        self.recent.append(turn)
        if self.current:
            self.current.turns_since[Thresholds.final_phase :] = [turn]

    def partial_stall(self) -> Stall:
        """Return the stall that the latest turns had begun, if they have half of its weight."""
        return self._build_stall(exact=False) if self.is_suspect else Stall()

    def _after_progress(self, pressure: float) -> float:
        return max(min(pressure, Thresholds.deepest * self.limit) / 2 - Thresholds.relief, 0)

    def _becomes_exact(self, turn: ScoredTurn) -> bool:
        """Whether this turn completes a run of exact repeats that is a stall by itself."""
        was_exact = self._is_exact
        if turn.row is REPEAT:
            self._exact_pressure += 1
            self._is_exact |= self._exact_pressure >= self.limit
        elif self._exact_pressure and not turn.repeats_calls:
            self._exact_pressure = self._after_progress(self._exact_pressure)
            if self._exact_pressure < self.limit / 2:
                self._exact_pressure, self._is_exact = 0, False
        return self._is_exact and not was_exact

    def _extend_or_end_stall(self, turn: ScoredTurn) -> None:
        """Add a turn to the current stall, or end the stall once the run has clearly left it."""
        stall = self.current
        # A turn that weighs nothing can extend a stall, but cannot bring the run back into one.
        rejoins = turn.stale and self.pressure >= self.limit and (turn.weight or stall.is_ongoing)
        stall.turns_since.append(turn)
        if rejoins:
            stall.absorb(len(stall.turns_since))
        # Keep the stall for two more turns, in which a harness or a user may be ending the run.
        elif len(stall.turns_since) > (2 if self.pressure < 1 else Thresholds.final_phase):
            self._previous_stall_end, self.current = stall.turns[-1].number, Stall()
            if stall.guard_agrees:
                self.escaped.append(stall)

    def _build_stall(self, *, exact: bool) -> Stall:
        """Build a stall from the turns that raised the pressure and the earlier ones they repeat.

        With `exact`, only exact repeats count as having raised the pressure.
        """
        turns: list[ScoredTurn] = []
        results, originals, repeats = set[int](), set[int](), 0
        for turn in reversed(self.recent):
            number, keys = turn.number, [step.result.key for step in turn.calls]
            has_built = repeats < self.limit if exact else number >= self._rising_since
            is_repeated = number in originals or (turn.stale and not results.isdisjoint(keys))
            # A reply without calls has no result to match, so it joins later stale replies.
            later = turns if number > min(originals, default=number) else turns[-1:]
            is_talk = not turn.calls and any(each.stale and not each.calls for each in later)
            is_needed = has_built or is_repeated or is_talk
            is_near_repeat = turn.weight and turn.repeats_calls and turn.row is not REPEAT
            if number <= self._previous_stall_end or not (is_needed or is_near_repeat):
                break
            turns.append(turn)
            repeats += turn.row is REPEAT
            if is_needed and (
                turn.row is REPEAT or turn.repeats_calls or (turn.stale and not exact)
            ):
                results.update(keys)
                originals.update(earlier.turn for step in turn.calls if (earlier := step.earlier))
        return Stall(reversed(turns), before=list(self.recent)[: -len(turns)])


def _count_repeat(counts: dict[Key, Repeats], key: Key, call: Step) -> Repeats:
    repeats = counts.get(key)
    if repeats is None:
        if len(counts) >= Thresholds.window:  # the oldest that came only once, if there is one
            del counts[next((old for old in counts if counts[old].times == 1), next(iter(counts)))]
        repeats = counts[key] = Repeats(call)
    repeats.times += 1
    if repeats.identical and call.text != repeats.first.text:
        repeats.identical = False
    if len(repeats.messages) < _MAX_EXAMPLES and call.turn.reply.index not in repeats.messages:
        repeats.messages.append(call.turn.reply.index)
    return repeats
