"""Which run a fork takes, how much of it is kept, and which results are replaced."""

from pathlib import Path
from typing import NamedTuple

from agentloop.capture.limits import Limits
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.replay.recorded import LoadedLog, as_settings, first_asked
from agentloop.trace.blocks import Call, calls_in
from agentloop.trace.events import Parent
from agentloop.trace.index import RunIndex
from agentloop.trace.text import count, one_line


class ForkPoint(NamedTuple):
    log: LoadedLog
    run: RunIndex
    verdict: Verdict
    turn: int
    """The first that is asked anew."""
    results: dict[str, str]
    """By call id, the text that replaces a result."""

    @staticmethod
    def choose(
        log: LoadedLog, number: int | None, turn: int | None, replacements: list[str]
    ) -> "ForkPoint":
        """By default the first runaway at its onset, or just after the last replaced result."""
        if number is None:
            runaways = (run for run in log.runs if log.verdict(run).runaway)
            run = next(runaways, log.runs[0])
        else:
            run = log.run(number)
        log.require_requests([run])
        verdict = log.verdict(run)
        # In the order by which verdicts number them.
        calls = [(each.number, call) for each in run.turns() for call in each.calls]
        replaced = [_replacement(option, calls) for option in replacements]
        needed = max((made + 1 for made, _, _ in replaced), default=0)
        if turn is None:
            turn = max(needed or _default_turn(verdict), first_asked(run))
        if turn < needed:
            raise AgentloopError(
                f"--result names a call of turn {needed - 1}, which --turn {turn} does not keep."
            )
        _check_turn(run, turn)
        return ForkPoint(log, run, verdict, turn, {call: text for _, call, text in replaced})

    @property
    def parent(self) -> Parent:
        return Parent(self.log.source, self.run.start.run, self.turn)

    @property
    def name(self) -> str:
        """For the new trace's file."""
        return f"fork {self.run.start.name or Path(self.log.source).stem}"

    def limits(self, **given: float | bool) -> Limits:
        """The recorded ones, but for those that are given."""
        return as_settings((self.run.start.options or {}) | given, Limits)


def _replacement(option: str, calls: list[tuple[int, Call]]) -> tuple[int, str, str]:
    """The turn and the id of the call in `CALL=TEXT`, and the text."""
    name, equals, text = option.partition("=")
    if not equals:
        raise AgentloopError("--result takes CALL=TEXT, as in --result '0=Nothing matched.'")
    named = {call.id: (turn, call) for turn, call in calls}
    named |= {str(number): each for number, each in enumerate(calls)}
    if name not in named:
        raise AgentloopError(
            f"--result: there is no call {one_line(name)}. The run has "
            f"{count(len(calls), 'call')}; name one by its number, from 0, or by its id."
        )
    turn, call = named[name]
    return turn, call.id, text


def _default_turn(verdict: Verdict) -> int:
    if verdict.onset:
        return verdict.onset.turn
    if verdict.outcome == "finished":
        raise AgentloopError(
            f"{verdict.source}: the run finished and has no onset. Say which turn to ask anew: "
            f"--turn N, from 0 to {max(verdict.turns - 1, 0)}."
        )
    return verdict.turns


def _check_turn(run: RunIndex, turn: int) -> None:
    first, last = first_asked(run), len(run.turn_places)
    if last > first:
        reply, *later = run.messages(run.turn_places[-1])
        if not later and not calls_in(reply) and run.request_places[-1] < run.turn_places[-1]:
            last -= 1  # nothing follows an answer
    if not first <= turn <= last:
        raise AgentloopError(
            f"turn {turn} cannot be asked anew: give a --turn from {first} to {last}."
        )
