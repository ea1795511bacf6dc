"""Which run a fork takes, how much of it is kept, and what is changed in its last results."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from agentloop.apis.base import Api
from agentloop.apis.registry import api_named
from agentloop.capture.limits import Limits
from agentloop.diagnosis.settings import load_settings
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.verdict import REVIEWED, Verdict
from agentloop.errors import AgentloopError
from agentloop.replay.edits import Replacement
from agentloop.replay.live_secrets import ReversibleMasker
from agentloop.replay.rebuild.run import rebuild
from agentloop.replay.recorded import LoadedLog, as_settings, first_asked
from agentloop.replay.sticking import Sticking, deep_turn, scored_turns, stall_around
from agentloop.trace.blocks import Call, calls_in
from agentloop.trace.events import Event, Parent
from agentloop.trace.fields import text_at
from agentloop.trace.index import RunIndex
from agentloop.trace.secrets import Masker
from agentloop.trace.text import count, one_line
from agentloop.trace.turns import was_retold

_OF_A_STALL = ("escaped-loop", "possible-stall")
_OF_THE_LOOP = (
    *("broken-history", "evicted-result", "futile-compaction", "hung-tool", "provider-outage"),
    *("cap-not-enforced", "finish-not-honoured", "stop-ignored", "stop-vetoed"),
)
"""The rules whose fix is in the loop's own code, where no request can carry it."""


class ForkPoint(NamedTuple):
    log: LoadedLog
    run: RunIndex
    """As it was recorded, or rebuilt if the log holds no exact requests. Its keys are masked."""
    verdict: Verdict
    turn: int
    """The first that is asked anew."""
    stall: Stall
    """What the run kept doing about then, if anything."""
    secrets: Mapping[str, str]
    """By placeholder, the values that the log held in clear."""
    replacements: Sequence[Replacement] = ()
    note: str | None = None
    """To add to the latest result."""
    assumed: Sequence[str] = ()
    """What it took to rebuild the run, if it was."""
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
        """By default the first runaway at its onset, or just after the last replaced result.

        A note needs a stall to speak of, so with one, or with `deep`, it is well into the stall.
        `api` and `model` are for a run that has to be rebuilt. `verdict` stands in for the rules'.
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
        replaced = [_replacement(option, run, logged) for option in replacements]
        needed = max((each.turn + 1 for each in replaced), default=0)
        turns, onset = scored_turns(run.start, run, load_settings()), _onset(verdict, logged)
        if turn is None:
            turn = needed or _default_turn(verdict, run, turns, onset, deep=deep or bool(note))
            turn = max(turn, first_asked(run))
        if turn < needed:
            raise AgentloopError(
                f"--result names a call of turn {needed - 1}, which --turn {turn} does not keep."
            )
        _check_turn(run, turn)
        stall = Stall()
        if onset is not None:
            stall = stall_around(turns, onset, turn, is_reviewed=verdict.rule == REVIEWED)
        return ForkPoint(
            log, run, verdict, turn, stall, masker.values, replaced, note, assumed, logged
        )

    @property
    def api(self) -> Api:
        return api_named(self.run.start.api)

    @property
    def model(self) -> str:
        """The one that the run last asked."""
        return text_at(self.run.settings_at(len(self.run)), "model")

    @property
    def parent(self) -> Parent:
        return Parent(trace=self.log.source, run=self.run.start.run, turn=self.turn)

    @property
    def name(self) -> str:
        """For the new trace's file."""
        return f"fork {self.run.start.name or Path(self.log.source).stem}"

    @property
    def is_fault_of_their_loop(self) -> bool:
        """Whether the fault is in code of the user's that only a COMMAND would run."""
        return self.verdict.rule in _OF_THE_LOOP and not self.run.start.made_by_our_loop

    def limits(self, **given: object) -> Limits:
        """The recorded ones, but for those that are given."""
        return as_settings((self.run.start.options or {}) | given, Limits)

    def sticking(self, finish_tool: str | None = None) -> Sticking:
        tool, is_reviewed = finish_tool or self.run.start.finish_tool, self.verdict.rule == REVIEWED
        return Sticking(self.stall, load_settings(), tool, is_reviewed=is_reviewed)

    def with_result(self, option: str) -> "ForkPoint":
        """With what `CALL=TEXT` asks for."""
        return self._replace(replacements=[_replacement(option, self.run, self.run)])


def _masked(run: RunIndex, masker: Masker) -> RunIndex:
    """A fork may go to another server than the run did, so no key in a log is sent on."""
    masked = RunIndex(masker.event(run.start))
    for place in range(1, len(run)):
        masked.add(masker.event(run[place]))
    return masked


def _replacement(option: str, run: RunIndex, logged: RunIndex) -> Replacement:
    """What `CALL=TEXT` asks for. The user knows calls by the ids that they were `logged` under."""
    name, equals, text = option.partition("=")
    if not equals:
        raise AgentloopError("--result takes CALL=TEXT, as in --result '0=Nothing matched.'")
    calls = _calls_of(run)
    named = {call.id: number for number, (_, call) in enumerate(_calls_of(logged))}
    named |= {str(number): number for number in range(max(len(calls), len(named)))}
    if name not in named:
        raise AgentloopError(
            f"--result: there is no call {one_line(name)}. The run has "
            f"{count(len(calls), 'call')}; name one by its number, from 0, or by its id."
        )
    if not calls or was_retold(run.turn(calls[named[name]][0])):
        raise AgentloopError(
            f"--result: call {one_line(name)} has no result to replace, since the agent answered "
            "it with plain text. Add to that with --note, or mend the tool and give -- COMMAND."
        )
    turn, call = calls[named[name]]
    is_shared = sum(other.id == call.id for _, other in calls) > 1
    by_place = is_shared or call.id in dict(run.renamed_calls())
    return Replacement(named[name], turn, call, text, by_place)


def _calls_of(run: RunIndex) -> list[tuple[int, Call]]:
    """Each with its turn, in the order by which verdicts number them."""
    return [(turn.number, call) for turn in run.turns() for call in turn.calls]


def _onset(verdict: Verdict, run: RunIndex) -> int | None:
    """The turn at which the run's stall began, be it one that is suspected or was left."""
    if verdict.onset:
        return verdict.onset.turn
    found = [finding.first for finding in verdict.findings if finding.rule in _OF_A_STALL]
    return max(run.turn_at(run.place_of(found[-1]) or 0), 0) if found else None


def _default_turn(
    verdict: Verdict, run: RunIndex, turns: list[ScoredTurn], onset: int | None, *, deep: bool
) -> int:
    if deep and onset is not None:
        is_answered = turns and turns[-1].turn.last_message > turns[-1].turn.reply.index
        last = _last_turn(run) if is_answered else max(len(turns) - 1, 0)
        return max(deep_turn(turns, onset, last), onset)
    if verdict.onset:
        return verdict.onset.turn
    if verdict.outcome == "finished":
        raise AgentloopError(
            f"{verdict.source}: the run finished and has no onset. Say which turn to ask anew: "
            f"--turn N, from 0 to {max(verdict.turns - 1, 0)}."
        )
    return _last_turn(run)


def _last_turn(run: RunIndex) -> int:
    """The last that can be asked anew."""
    last = len(run.turn_places)
    if last > first_asked(run):
        reply, *later = run.messages(run.turn_places[-1])
        if not later and not calls_in(reply) and run.request_places[-1] < run.turn_places[-1]:
            return last - 1  # nothing follows an answer
    return last


def _check_turn(run: RunIndex, turn: int) -> None:
    first, last = first_asked(run), _last_turn(run)
    if not first <= turn <= last:
        raise AgentloopError(
            f"turn {turn} cannot be asked anew: give a --turn from {first} to {last}."
        )
