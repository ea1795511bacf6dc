"""Matching a program's live runs to the recorded ones, for replay, fork and prove.

A run is matched by its first request. Recorded runs that tie for the most similar are its *twins*.
They can be told apart only once their tool results differ, and by then the run may have had a
twin's replies. The two tapes then swap the exchanges that they have left.

All requests here are comparable ones.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from agentloop.apis.base import Api
from agentloop.replay.comparison import Comparison
from agentloop.replay.fresh_values import FreshValues
from agentloop.replay.tape import Exchange, Tape, exchanges_in, latest_input
from agentloop.trace.blocks import as_blocks
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.secrets import PLACEHOLDER
from agentloop.trace.text import STAMP, count

T = TypeVar("T")

_UNSPACED = "\u2e80-\ud7ff"
"""Scripts without spaces, in which each character counts as a word."""
_WORD = rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]"


class Opening(NamedTuple):
    """The words and the outline of a run's first request, without its ids and times."""

    api: Api
    task: frozenset[str]
    """The alphabetic words of the messages."""
    numbers: frozenset[str]
    """Their words with a digit, which may name the task or merely count something."""
    setup: frozenset[str]
    """The words of the system prompt and of the model's name."""
    tools: frozenset[str]
    replies: int

    @property
    def words(self) -> frozenset[str]:
        """All the words of the messages."""
        return self.task | self.numbers

    def distance(self, other: "Opening") -> tuple[int, int, int]:
        """Return a sort key that is lower for a more similar opening."""
        setup = len(self.setup ^ other.setup) + len(self.tools ^ other.tools)
        return len(self.task ^ other.task), setup, -len(self.numbers & other.numbers)

    def may_be_same_agent(self, other: "Opening") -> bool:
        """Return whether a fix could turn one into the other, which seldom replaces every tool."""
        shares_tools = self.tools == other.tools or not self.tools.isdisjoint(other.tools)
        is_similar = (shares_tools and self.replies == other.replies) or self.task == other.task
        return self.api is other.api and is_similar

    def is_mostly_in(self, other: "Opening", apart_from: frozenset[str] = frozenset()) -> bool:
        """Return whether `other` has at least half of this task's words, without `apart_from`."""
        words = self.task - apart_from
        return 2 * len(words & other.task) >= len(words)


class Matcher:
    """Finds the tape that should answer a live request."""

    def __init__(self, tapes: list[Tape], comparison: Comparison) -> None:
        self.tapes, self._comparison = tapes, comparison
        self._without_stamps = Comparison([*comparison.masks, STAMP], FreshValues())
        self.openings = {tape: self.opening_of(tape.api, tape.request) for tape in tapes}
        self._details = {tape: _details_of(tape.request) for tape in tapes}
        self._by_opening: dict[Opening, list[Tape]] = defaultdict(list)
        self._by_words: dict[tuple[frozenset[str], ...], list[Opening]] = defaultdict(list)
        """By the words of their messages, and also by those and the words of their setup."""
        for tape, opening in self.openings.items():
            self._by_opening[opening].append(tape)
        for opening in self._by_opening:
            self._by_words[(opening.words,)].append(opening)
            self._by_words[opening.words, opening.setup].append(opening)
        self._known_words = frozenset(word for each in self._by_opening for word in each.words)
        self._known_setup = frozenset(word for each in self._by_opening for word in each.setup)

    def opening_of(self, api: Api, request: Json) -> Opening:
        """Extract the words and the outline of a first request."""
        words = _words_in(self._comparison.without_masks(_text_in(request["messages"])))
        return Opening(
            api=api,
            task=(task := frozenset(filter(str.isalpha, words))),
            numbers=words - task,
            setup=_words_in(_text_in([request.get("system"), request.get("model")])),
            tools=frozenset(str(tool.get("name")) for tool in as_blocks(request.get("tools"))),
            replies=sum(message["role"] == "assistant" for message in request["messages"]),
        )

    def twins_of(self, api: Api, request: Json) -> list[Tape]:
        """Return the tapes whose first requests tie for the most similar to this one."""
        opening, (stamps, digest) = self.opening_of(api, request), _details_of(request)
        # Comparing with every opening takes quadratic time. A word that none has favours none.
        words, setup = opening.words & self._known_words, opening.setup & self._known_setup
        shortlist = self._by_words.get((words, setup)) or self._by_words.get((words,))
        candidates = filter(opening.may_be_same_agent, shortlist or self._by_opening)
        nearest = _least(candidates, opening.distance)

        def distance(tape: Tape) -> tuple[int, bool]:
            own_stamps, own_digest = self._details[tape]
            return -len(stamps & own_stamps), digest != own_digest

        return _least((tape for each in nearest for tape in self._by_opening[each]), distance)

    def follow(
        self, tape: Tape, request: Json, fits: Callable[[Tape, Json], bool], twins: Iterable[Tape]
    ) -> bool:
        """Return whether the request `fits` its run's tape, swapping with a twin if need be."""
        if fits(tape, request):
            return True
        behind = {
            other: kept
            for other in twins
            if other.left and (kept := _exchanges_behind(other, tape)) is not None
        }
        asked = latest_input(request)
        for other in sorted(behind, key=lambda each: each.left[behind[each]].input != asked):
            upcoming = (each for each in list(other.left)[: behind[other]] if each.reply)
            if all(map(self._are_alike, tape.replies, chain(other.replies, upcoming))):
                tape.swap_ends(other, behind[other])
                if fits(tape, request):
                    return True
                tape.swap_ends(other, behind[other])
        return False

    def find(self, api: Api, request: Json, followed: Tape | None) -> Tape | None:
        """Return the tape whose next request is exactly this one. `followed` served its run."""
        if followed and self.follow(followed, request, Tape.matches, self.tapes):
            return followed
        twins = [] if followed else self.twins_of(api, request)
        tapes = (tape for tape in chain(twins, self.tapes) if tape.api is api)
        return next((tape for tape in tapes if tape.matches(request)), None)

    def closest(self, api: Api, request: Json) -> Tape | None:
        """Return the tape that is most like a request which matches none, if any is on its API."""
        tapes = self.twins_of(api, request)
        tapes = tapes or [tape for tape in self.tapes if tape.api is api]
        return min(
            tapes, key=lambda tape: (len(tape.differences(request)), not tape.left), default=None
        )

    def _are_alike(self, one: Exchange, other: Exchange) -> bool:
        """Return whether two exchanges had the same calls and requests, ignoring ids and times."""
        return one.has_same_calls(other) and not any(
            self._without_stamps.differences(one.client_part(), other.client_part())
        )


@dataclass(eq=False)
class Match:
    """A live run of a forked program, and the recorded run that it is taken for."""

    opening: Opening
    twins: list[Tape]
    tape: Tape | None = None
    may_be_forked: bool = False
    is_live: bool = False
    reproduced: int = 0
    """How many of its requests in a row, from the first, had the recorded prompt or results."""


class ForkedRunFinder:
    """Decides which live run is the forked one, and from which request each run goes live.

    The program has been fixed, so the forked run gets its kept replies whatever it asks. Any other
    run is served only while its requests are the recorded ones.
    """

    def __init__(self, runs: list[RunIndex], forked: RunIndex, turn: int) -> None:
        self._run, self._turn = forked, turn
        self._comparison = Comparison([STAMP], FreshValues())
        self._replies = {run: [each for each in exchanges_in(run) if each.reply] for run in runs}
        self._replies[forked] = self._replies[forked] or exchanges_in(forked)
        tapes = {run: Tape(each, self._comparison) for run, each in self._replies.items() if each}
        self._matcher = Matcher(list(tapes.values()), self._comparison)
        self._tape = tapes[forked]
        """The tape that opens as the forked run did."""
        self._opening = self._matcher.openings[self._tape]
        self._holders: dict[Tape, Match] = {}

    def match(self, api: Api, request: Json) -> Match:
        """Match a new run to a tape that no other run holds, by its first request."""
        opening = self._matcher.opening_of(api, request)
        twins = self._matcher.twins_of(api, request)
        is_known = twins and self._matcher.openings[twins[0]].is_mostly_in(opening)
        if not (is_known or self._tape in twins) and self._opening.may_be_same_agent(opening):
            twins = [self._tape]  # the fix may have rewritten the prompt
        match = Match(opening, twins, may_be_forked=self._tape in twins)
        free = [tape for tape in twins if tape not in self._holders]
        best = chain(
            (tape for tape in free if tape.matches(request)),
            (tape for tape in free if tape.matches_input(request)),
            free if match.may_be_forked else (),
        )
        if tape := next(best, None):
            match.tape, self._holders[tape] = tape, match
        elif match.may_be_forked:
            self._take_over_if_closer(match, self._holders[self._tape])
        return match

    def is_forked(self, match: Match) -> bool:
        return match.tape is not None and match.tape.run is self._run

    def serving_tape(self, match: Match, request: Json) -> Tape | None:
        """Return the tape whose next reply answers the request, or None once the run is live."""
        if match.is_live or (tape := match.tape) is None:
            match.is_live = True
            return None
        is_same = self._matcher.follow(tape, request, Tape.matches_input, match.twins)
        match.reproduced += is_same and match.reproduced == len(tape.played)
        if is_same and match.may_be_forked and self._has_other_results(tape):
            match.may_be_forked = False
        is_kept = bool(tape.left) and tape.current.turn < self._turn
        if self.is_forked(match):
            match.may_be_forked, match.is_live = True, not is_kept
        elif not (is_same and is_kept and match.may_be_forked):  # it may yet prove forked
            match.is_live = not (is_same and tape.matches(request))
        return None if match.is_live else tape

    def doubt(self, match: Match) -> str | None:
        """Return why this may not be the forked run, or None. Call it after the program ends."""
        if not self._opening.is_mostly_in(match.opening):
            return "No run opened with a prompt much like the recorded one."
        tasks = (each.task for each in self._matcher.openings.values())
        if not all(self._opening.is_mostly_in(match.opening, apart_from=task) for task in tasks):
            return "No run opened with the words that set its prompt apart from the others."
        # A twin is ruled out by a live run that is judged too, or that its results told apart.
        ruled_out = {
            each.tape.run
            for each in self._holders.values()
            if each is not match and each.tape and self._tape in each.twins
            if each.is_live or not each.may_be_forked
        }
        rivals = {tape.run for tape in match.twins} - ruled_out - {self._run}
        if self.is_forked(match):
            rivals = {run for run in rivals if self._starts_like_forked(run, match.reproduced)}
        if not rivals:
            return None
        return (
            f"It opens like {count(len(rivals), 'other recorded run')}, and no result told them "
            "apart. A later --turn may."
        )

    def _take_over_if_closer(self, match: Match, holder: Match) -> None:
        """Give `match` the forked run's tape afresh, if it opens more alike than `holder` did."""
        near, held = (self._opening.distance(each.opening) for each in (match, holder))
        match.may_be_forked = near <= held
        if near < held:
            holder.tape, holder.may_be_forked = None, False
            match.tape = Tape(self._replies[self._run], self._comparison)
            self._holders[self._tape] = match

    def _has_other_results(self, tape: Tape) -> bool:
        """Return whether the tape's next results differ from the forked run's, for equal calls."""
        forked, turn = self._replies[self._run], len(tape.played)
        return (
            turn < len(forked)
            and all(map(Exchange.has_same_calls, tape.played, forked))
            and not self._comparison.is_same(tape.current.input, forked[turn].input)
        )

    def _starts_like_forked(self, run: RunIndex, requests: int) -> bool:
        """Return whether a run had the forked run's calls and results in its first `requests`."""
        forked, other = self._replies[self._run][:requests], self._replies[run][:requests]
        inputs = ([each.input for each in exchanges] for exchanges in (forked, other))
        has_same_calls = all(map(Exchange.has_same_calls, forked[:-1], other))
        return has_same_calls and self._comparison.is_same(*inputs)


def _exchanges_behind(other: Tape, tape: Tape) -> int | None:
    """Count the exchanges that bring `other` level with `tape` in replies. None if none follows."""
    missing = len(tape.replies) - len(other.replies)
    if tape.replies and missing >= 0 and other is not tape and other.api is tape.api:
        for behind, exchange in enumerate(other.left):
            if not missing:
                return behind
            missing -= exchange.reply is not None
    return None


def _least(items: Iterable[T], key: Callable[[T], tuple[int, ...]]) -> list[T]:
    """Return all the items that tie for the lowest key."""
    keys = {item: key(item) for item in items}
    least = min(keys.values(), default=None)
    return [item for item in keys if keys[item] == least]


def _details_of(request: Json) -> tuple[set[str], int]:
    """Return what tells apart openings with the same words: their ids and times, and a digest."""
    text = _text_in([request.get("system"), request["messages"]])
    return set(re.findall(STAMP, text)), hash(dumps(request, sort_keys=True))


def _text_in(value: Any) -> str:
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key not in ("role", "type")]
    if isinstance(value, list):
        return "\n".join(map(_text_in, value))
    return value if isinstance(value, str) else ""


@lru_cache(maxsize=16)  # many runs have one long system prompt
def _words_in(text: str) -> frozenset[str]:
    """Return the words of a text in lower case, without ids, times and placeholders."""
    return frozenset(re.findall(_WORD, re.sub(f"{STAMP}|{PLACEHOLDER}", " ", text).lower()))
