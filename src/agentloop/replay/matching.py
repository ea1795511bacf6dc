"""Matching a fixed program's runs to the recorded ones, to find which is the forked run.

Prompts may hold the time, tasks may come in another order, and the fix itself changes requests.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from agentloop.apis.base import Api
from agentloop.replay.comparison import Comparison
from agentloop.replay.fork import ForkPoint
from agentloop.replay.fresh_values import FreshValues
from agentloop.replay.similar_runs import Openings, Words
from agentloop.replay.tape import RecordedExchange, Tape, exchanges_in
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json
from agentloop.trace.text import STAMP, count

LENIENT = Comparison([STAMP], FreshValues())


@dataclass(eq=False)
class MatchedRun:
    """One of the program's runs, and the recorded run that it is taken for."""

    words: Words
    """The words of its first request."""
    tape: Tape | None = None
    twins: list[Tape] = field(default_factory=list)
    """The tapes whose first requests tie for most similar to this run's."""
    may_be_forked: bool = False
    is_live: bool = False
    reproduced: int = 0
    """How many of its requests in a row, from the first, had the recorded prompt or results."""


class Matcher:
    """Assigns a recorded tape to each live run. All requests here are comparable ones."""

    def __init__(self, point: ForkPoint) -> None:
        self._point = point
        self._exchanges = {
            run: replies or list(exchanges_in(run))
            for run in point.log.runs
            if (replies := [each for each in exchanges_in(run) if each.reply]) or run is point.run
        }
        tapes = {run: Tape(run, exchanges) for run, exchanges in self._exchanges.items()}
        self._openings = Openings(list(tapes.values()))
        self._forked = tapes[point.run]
        """The tape that opens as the forked run did."""
        self._words = self._openings.words_of(self._forked)
        self._matches: dict[Tape, MatchedRun] = {}

    def match(self, api: Api, opening: Json) -> MatchedRun:
        """Match a new run to a tape, by its first request."""
        match = MatchedRun(
            Words.of(opening), twins=self._openings.nearest(api, opening, self._words)
        )
        if self._is_rewritten(match, api, opening):
            match.twins = [self._forked]
        match.may_be_forked = self._forked in match.twins
        free = [tape for tape in match.twins if tape not in self._matches]
        same = chain(
            (tape for tape in free if tape.matches(opening, LENIENT)),
            (tape for tape in free if tape.matches_input(opening, LENIENT)),
        )
        match.tape = next(same, free[0] if free and match.may_be_forked else None)
        if match.tape:
            self._matches[match.tape] = match
        elif match.may_be_forked:
            self._reassign_if_closer(match, self._matches[self._forked])
        return match

    def is_forked(self, match: MatchedRun) -> bool:
        return match.tape is not None and match.tape.run is self._point.run

    def next_reply(self, match: MatchedRun, request: Json) -> RecordedExchange | None:
        """Return the recorded exchange that answers a request, or None once the run is live."""
        if match.is_live or (tape := match.tape) is None:
            match.is_live = True
            return None

        def fits(tape: Tape) -> bool:
            return bool(tape.left) and tape.matches_input(request, LENIENT)

        is_same = fits(tape) or tape.trade(match.twins, request, fits, LENIENT)
        match.reproduced += is_same and match.reproduced == len(tape.played)
        if is_same and match.may_be_forked and self._has_other_results(tape):
            match.may_be_forked = False
        is_kept = bool(tape.left) and tape.current.turn < self._point.turn
        if self.is_forked(match):
            match.may_be_forked, match.is_live = True, not is_kept
        elif not (is_same and is_kept and match.may_be_forked):  # it may yet prove forked
            match.is_live = not (is_same and tape.matches(request, LENIENT))
        return None if match.is_live else tape.current

    def doubt(self, match: MatchedRun) -> str | None:
        """Return why this may not be the forked run, or None. Call it after the program ends."""
        if not self._words.are_mostly_in(match.words):
            return "No run opened with a prompt much like the recorded one."
        if not all(
            self._words.are_mostly_in(match.words, apart_from=other)
            for other in self._openings.by_words
        ):
            return "No run opened with the words that set its prompt apart from the others."
        if unknown := len(list(self._twins_unaccounted_for(match))):
            return (
                f"It opens like {count(unknown, 'other recorded run')}, and no result told them "
                "apart. A later --turn may."
            )
        return None

    def _is_rewritten(self, match: MatchedRun, api: Api, opening: Json) -> bool:
        """Return whether a run is like no recorded one, and may be the fork with a new prompt."""
        if self._forked in self._matches or self._forked in match.twins:
            return False
        known = match.twins and self._openings.words_of(match.twins[0]).are_mostly_in(match.words)
        return not known and self._openings.may_open(self._forked, api, opening)

    def _has_other_results(self, tape: Tape) -> bool:
        """Return whether the tape's next results differ from the forked run's, for equal calls."""
        forked, turn = self._exchanges[self._point.run], len(tape.played)
        return (
            turn < len(forked)
            and all(map(RecordedExchange.has_same_calls, tape.played, forked))
            and not tape.current.has_same_input(forked[turn], LENIENT)
        )

    def _reassign_if_closer(self, match: MatchedRun, holder: MatchedRun) -> None:
        """Move the forked run's tape from `holder` to `match`, if `match` is more similar."""
        near, held = (self._words.distance(each.words) for each in (match, holder))
        match.may_be_forked = near <= held
        if near < held:
            holder.tape, holder.may_be_forked = None, False
            match.tape = Tape(self._point.run, self._exchanges[self._point.run])
            self._matches[self._forked] = match

    def _twins_unaccounted_for(self, match: MatchedRun) -> Iterator[RunIndex]:
        """Yield the other recorded runs that `match` could be, and that no live run stands for."""
        forked = self._exchanges[self._point.run]
        # One that went live is judged too, and the others have been told apart by their results.
        accounted = {
            each.tape.run
            for each in self._matches.values()
            if each is not match and each.tape and self._forked in each.twins
            if each.is_live or not each.may_be_forked
        }
        for run in {tape.run for tape in match.twins} - accounted - {self._point.run}:
            if not self.is_forked(match) or _start_alike(
                forked, self._exchanges[run], match.reproduced
            ):
                yield run


def _start_alike(one: list[RecordedExchange], other: list[RecordedExchange], requests: int) -> bool:
    """Return whether two runs had the same calls and results in their first `requests`."""
    pairs = list(zip(one[:requests], other, strict=False))
    return (
        len(pairs) == requests
        and all(mine.has_same_calls(theirs) for mine, theirs in pairs[:-1])
        and all(mine.has_same_input(theirs, LENIENT) for mine, theirs in pairs)
    )
