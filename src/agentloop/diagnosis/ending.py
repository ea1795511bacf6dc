"""Is it a runaway? How a run stands at its end, or at the guard's check, for the rules to name."""

from typing import NamedTuple

from agentloop.diagnosis.facts import Facts
from agentloop.diagnosis.progress import Progress
from agentloop.diagnosis.steps import Action
from agentloop.diagnosis.stretch import Forcing, Hang, Outage, Stall, Wait
from agentloop.trace.jsontext import Json
from agentloop.trace.turns import COMPLETE

_FORCED_TURNS = 3
"""So many turns with no way to stop make an unfinished run a runaway."""
_LONG_WAIT = 60
_CUT_SHORT = ("capped", "interrupted")


class Ending(NamedTuple):
    """Each stretch is None unless it has gone on for long enough to make a runaway."""

    outage: Outage | None = None
    forcing: Forcing | None = None
    stall: Stall | None = None
    hang: Hang | None = None
    unanswered: Wait | None = None
    """A request that hung. That is no runaway, but nor is it progress."""
    finished_by: Action | None = None
    """A finish call that succeeded, with no other work since."""
    settings: Json | None = None
    """Those of the latest request."""


def before_request(facts: Facts, progress: Progress, repeats: int) -> Ending:
    """The guard waits longer than a verdict, where the harness may yet end the run itself."""
    stall = progress.stall if progress.in_stall else None
    forced_turns = _FORCED_TURNS if stall else _FORCED_TURNS + repeats
    return _ending(facts, stall, forced_turns, failures=repeats + 1)


def at_the_end(facts: Facts, progress: Progress, repeats: int, *, live: bool) -> Ending:
    """While `live`, a tool or a request that has not returned may yet."""
    inside = progress.in_stall or (progress.on_a_stray and facts.outcome in _CUT_SHORT)
    ending = _ending(facts, progress.stall if inside else None, _FORCED_TURNS, failures=repeats)
    if facts.waiting and not live:
        ending = ending._replace(unanswered=_overlong(facts, facts.waiting.time))
    if _ended_itself(facts, progress.stall):
        return ending._replace(stall=None, forcing=None)
    return ending if live else ending._replace(hang=_hang(facts))


def _ending(facts: Facts, stall: Stall | None, forced_turns: int, failures: int) -> Ending:
    outage, forcing = facts.outage, facts.forcing
    return Ending(
        outage=outage if outage and outage.attempts >= failures else None,
        forcing=forcing if forcing and forcing.turns >= forced_turns else None,
        stall=stall,
        finished_by=facts.finished_by,
        settings=facts.view.history.settings,
    )


def _ended_itself(facts: Facts, stall: Stall | None) -> bool:
    """Whether the run closed on an answer, as opposed to one more answer that nobody took."""
    step = facts.step
    if step is None or facts.outcome not in ("finished", "unknown"):
        return False
    # An outcome that merely restates the last stop reason does not show that the loop exited.
    if facts.end and facts.outcome == "finished" and facts.end.reason not in COMPLETE:
        return True
    kept_answering = stall and any(not one.actions for one in stall.recent)
    return not step.actions and not kept_answering


def _hang(facts: Facts) -> Hang | None:
    step, running = facts.step, facts.running
    if step is None:
        return None
    for action in step.actions:
        if action.call.id in running and (wait := _overlong(facts, running[action.call.id])):
            return Hang(step, action, wait)
    return None


def _overlong(facts: Facts, since: float | None) -> Wait | None:
    """What was still open when the run was cut off, unless it had only just begun."""
    end, began = facts.end, facts.first_time
    if end and end.outcome not in _CUT_SHORT:
        return None
    if not (since and end and end.time and began):
        return Wait(None)
    seconds = end.time - since
    return Wait(seconds) if seconds >= min(_LONG_WAIT, max((end.time - began) / 2, 0.5)) else None
