"""Choosing where to fork a log: the run, the turn, and the tool results to replace."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from agentloop.agent.tools import escape_surrogates
from agentloop.apis.base import Api
from agentloop.apis.registry import api_named
from agentloop.capture.limits import Limits
from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.settings import load_settings
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.diagnosis.verdict import REVIEWED, Verdict
from agentloop.errors import AgentloopError
from agentloop.replay.classify_reply import ReplyClassifier
from agentloop.replay.edits import Replacement
from agentloop.replay.live_secrets import ReversibleMasker
from agentloop.replay.rebuild import rebuild
from agentloop.replay.recorded import LoadedLog, as_settings, first_requested_turn
from agentloop.trace.blocks import calls_in
from agentloop.trace.events import Event, Parent
from agentloop.trace.fields import text_at
from agentloop.trace.index import RunIndex
from agentloop.trace.secrets import Masker
from agentloop.trace.text import count, one_line
from agentloop.trace.turns import results_came_as_text

_ENOUGH_STALE_TURNS = 8
"""After this many stale turns a model seldom recovers by itself, and more turns only cost more."""
_STALL_RULES = ("escaped-loop", "possible-stall")
_LOOP_CODE_RULES = (
    *("broken-history", "evicted-result", "futile-compaction", "hung-tool", "provider-outage"),
    *("cap-not-enforced", "finish-not-honoured", "stop-ignored", "stop-vetoed"),
)
"""The rules whose fix is in the loop's own code, where no request can carry it."""


class ForkPoint(NamedTuple):
    """The run and turn at which a fork starts, and the changes to the results before it."""

    log: LoadedLog
    run: RunIndex
    """The run with its secrets masked. It is rebuilt if the log holds no exact requests."""
    verdict: Verdict
    turn: int
    """The first turn that is sent to the model again."""
    stall: Stall
    """The stalled turns around that turn, if any."""
    secrets: Mapping[str, str]
    """The secrets that the log held unmasked, by placeholder."""
    replacements: Sequence[Replacement] = ()
    note: str | None = None
    """A text to add to the latest tool result."""
    assumed: Sequence[str] = ()
    """The assumptions that were made to rebuild the run, if it was rebuilt."""
    logged: Iterable[Event] = ()
    """The run as its log has it, whose message numbers are those of the verdict."""

    @staticmethod
    def choose(
        log: LoadedLog,
        number: int | None,
        turn: int | None,
        replacements: Sequence[str],
        *,
        note: str | None = None,
        deep: bool = False,
        api: Api | None = None,
        model: str | None = None,
        verdict: Verdict | None = None,
    ) -> "ForkPoint":
        """Choose the run and the turn to fork.

        The default is the first runaway, at its onset or just after the last replaced result. With
        `deep`, or a note (which needs a stall to refer to), the turn is well into the stall.
        `api` and `model` are for a run that has to be rebuilt. `verdict` overrides the rules.
        """
        if number is None:
            runaways = (run for run in log.runs if log.verdict(run).runaway)
            logged = next(runaways, log.runs[0])
        else:
            logged = log.run(number)
        if note is not None and not note.strip():
            raise AgentloopError("--note is empty.")
        masker = ReversibleMasker()
        run, verdict, assumed = _masked(logged, masker), verdict or log.verdict(logged), list[str]()
        if not (logged.request_places and logged.start.has_exact_requests):
            run, assumed = rebuild(run, verdict.model, api, model)
        log = log._replace(runs=[run if each is logged else each for each in log.runs])
        replaced = [_parse_replacement(option, run, logged) for option in replacements]
        needed = max((each.turn + 1 for each in replaced), default=0)
        turns, onset = _scored_turns(run), _onset(verdict, logged)
        if turn is None:
            turn = needed or _default_turn(verdict, run, turns, onset, deep=deep or bool(note))
            turn = max(turn, first_requested_turn(run))
        if turn < needed:
            raise AgentloopError(
                f"--result names a call of turn {needed - 1}, which --turn {turn} does not keep."
            )
        if not (first := first_requested_turn(run)) <= turn <= (last := _last_turn(run)):
            raise AgentloopError(
                f"turn {turn} cannot be asked again: give a --turn from {first} to {last}."
            )
        stall = Stall() if onset is None else _stall_around(turns, onset, turn, verdict)
        return ForkPoint(
            log, run, verdict, turn, stall, masker.values, replaced, note, assumed, logged
        )

    @property
    def api(self) -> Api:
        return api_named(self.run.start.api)

    @property
    def model(self) -> str:
        """The model of the run's last request."""
        return text_at(self.run.settings_at(len(self.run)), "model")

    @property
    def parent(self) -> Parent:
        return Parent(trace=self.log.source, run=self.run.start.run, turn=self.turn)

    @property
    def name(self) -> str:
        """The name for the new trace's file."""
        return f"fork {self.run.start.name or Path(self.log.source).stem}"

    @property
    def is_fault_of_their_loop(self) -> bool:
        """Whether the fault is in the user's own agent loop, which only a COMMAND would run."""
        return self.verdict.rule in _LOOP_CODE_RULES and not self.run.start.made_by_our_loop

    def limits(self, **given: object) -> Limits:
        """Return the recorded limits, overridden by those that are given."""
        return as_settings((self.run.start.options or {}) | given, Limits)

    def classifier(self, finish_tool: str | None = None) -> ReplyClassifier:
        """Return what decides whether a new reply continues this run's stall."""
        tool, is_reviewed = finish_tool or self.run.start.finish_tool, self.verdict.rule == REVIEWED
        return ReplyClassifier(self.stall, load_settings(), tool, is_reviewed=is_reviewed)

    def with_result(self, option: str) -> "ForkPoint":
        """Return a copy whose only replacement is the one in a `CALL=TEXT` option."""
        return self._replace(replacements=[_parse_replacement(option, self.run, self.run)])


def _masked(run: RunIndex, masker: Masker) -> RunIndex:
    """Return a copy of the run with its secrets masked, since a fork may go to another server."""
    masked = RunIndex(masker.event(run.start))
    for place in range(1, len(run)):
        masked.add(masker.event(run[place]))
    return masked


def _parse_replacement(option: str, run: RunIndex, logged: RunIndex) -> Replacement:
    """Parse a `CALL=TEXT` option. CALL is a call's number, or its id in the `logged` run."""
    name, equals, text = option.partition("=")
    if not equals:
        raise AgentloopError("--result takes CALL=TEXT, as in --result '0=Nothing matched.'")
    places = [(turn, place) for turn in logged.turns() for place in range(len(turn.calls))]
    named = {turn.calls[place].id: (turn.number, place) for turn, place in places}
    named |= {str(turn.calls_before + place): (turn.number, place) for turn, place in places}
    if name not in named:
        raise AgentloopError(
            f"--result: there is no call {one_line(name)}. The run has "
            f"{count(len(places), 'call')}; name one by its number, from 0, or by its id."
        )
    turn, place = run.turn(named[name][0]), named[name][1]
    if place >= len(turn.calls) or results_came_as_text(turn):
        raise AgentloopError(
            f"--result: call {one_line(name)} has no result to replace, since the agent answered "
            "it with plain text. Add to that with --note, or fix the tool and give -- COMMAND."
        )
    call = turn.calls[place]
    is_shared = sum(other.id == call.id for each in run.turns() for other in each.calls) > 1
    by_place = is_shared or call.id in dict(run.renamed_calls())
    number = turn.calls_before + place
    return Replacement(number, turn.number, call, escape_surrogates(text), by_place)


def _scored_turns(run: RunIndex) -> list[ScoredTurn]:
    turns: list[ScoredTurn] = []
    engine = Engine(run.start, load_settings(), turns.append)
    for event in run:
        engine.feed(event)
    engine.finish()
    return turns


def _onset(verdict: Verdict, run: RunIndex) -> int | None:
    """Return the turn at which the stall began, even if it is only suspected or was escaped."""
    if verdict.onset:
        return verdict.onset.turn
    found = [finding.first for finding in verdict.findings if finding.rule in _STALL_RULES]
    return max(run.turn_at(run.place_of(found[-1]) or 0), 0) if found else None


def _default_turn(
    verdict: Verdict, run: RunIndex, turns: list[ScoredTurn], onset: int | None, *, deep: bool
) -> int:
    """Return the turn to fork at by default: the onset, or one `deep` in the stall."""
    if deep and onset is not None:
        return max(_deep_turn(run, turns, onset), onset)
    if verdict.onset:
        return verdict.onset.turn
    if verdict.outcome == "finished":
        raise AgentloopError(
            f"{verdict.source}: the run finished and has no onset. Say which turn to ask again: "
            f"--turn N, from 0 to {max(verdict.turns - 1, 0)}."
        )
    return _last_turn(run)


def _deep_turn(run: RunIndex, turns: list[ScoredTurn], onset: int) -> int:
    """Return a turn well into the stall, at which the model was stuck."""
    is_answered = turns and turns[-1].turn.last_message > turns[-1].turn.reply.index
    deepest = last = _last_turn(run) if is_answered else max(len(turns) - 1, 0)
    stale = 0
    for number in range(onset + 1, last + 1):
        stale += turns[number - 1].stale
        if all(turn.stale for turn in turns[number - 1 : number + 1]):
            deepest = number
            if stale >= _ENOUGH_STALE_TURNS:
                break
    return deepest


def _last_turn(run: RunIndex) -> int:
    """Return the last turn at which the run can be forked."""
    last = len(run.turn_places)
    if last > first_requested_turn(run):
        reply, *later = run.messages(run.turn_places[-1])
        if not later and not calls_in(reply) and run.request_places[-1] < run.turn_places[-1]:
            return last - 1  # nothing follows an answer
    return last


def _stall_around(turns: list[ScoredTurn], onset: int, turn: int, verdict: Verdict) -> Stall:
    """Return the stalled turns shortly before and after `turn`.

    If only a review found the runaway, its turns brought new results, and they count all the same.
    """
    span, is_reviewed = Thresholds.final_phase, verdict.rule == REVIEWED
    near = turns[min(max(onset, turn - 2 * span), turn) : turn + span]
    return Stall(each for each in near if is_reviewed or each.stale or each.turn.number == onset)
