"""One pass over a run's events, in bounded memory. It is `diagnose`, the guard and `--follow`."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from agentloop.diagnosis.ending import at_the_end, before_request
from agentloop.diagnosis.facts import Facts
from agentloop.diagnosis.finishing import Finishing
from agentloop.diagnosis.judgement import judge
from agentloop.diagnosis.noise import condensed
from agentloop.diagnosis.novelty import Novelty
from agentloop.diagnosis.phrases import OUR_VOICE
from agentloop.diagnosis.progress import Progress
from agentloop.diagnosis.protocol import kept
from agentloop.diagnosis.rules import first_match
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.steps import Step
from agentloop.diagnosis.stretch import Forcing
from agentloop.diagnosis.verdict import GuardPoint, Verdict
from agentloop.trace.blocks import calls_in, holds_result, results_in
from agentloop.trace.events import (
    End,
    Event,
    Failure,
    Message,
    Request,
    Revision,
    RunStart,
    Setup,
    ToolEnd,
    ToolStart,
)
from agentloop.trace.jsontext import Json
from agentloop.trace.turns import TurnBuilder, text_in


class Engine:
    """Feed it a run's events in order, and ask it at any time."""

    def __init__(
        self, start: RunStart, settings: Settings, on_step: Callable[[Step], None] | None = None
    ) -> None:
        self._settings = settings
        self._on_step = on_step
        self._facts = Facts(start)
        self._finishing = Finishing(settings, start.finish_tool)
        self._novelty = Novelty(settings, self._finishing, self._facts)
        self._progress = Progress(settings.repeats)
        self._turns = TurnBuilder(shorten=condensed)
        self._unweighed: Step | None = None
        self._unchecked: Step | None = None
        """The latest step, until it is complete, and until the next request has been seen."""

    def feed(self, event: Event) -> None:
        facts = self._facts
        if type(event) is Message:
            if event.producer == "model":
                self._reply(event)
            else:
                self._message(event)
        elif type(event) is Request:
            self._next_request(event)
        elif type(event) is ToolStart:
            facts.running[event.id], facts.has_tool_starts = event.time, True
        elif type(event) is ToolEnd:
            facts.running.pop(event.id, None)
        elif type(event) is Failure:
            self._implied_request()
            facts.add_failure(event)
        elif type(event) is Setup:
            facts.view.set_up(event)
        elif type(event) is Revision:
            facts.view.revise(event)
        elif type(event) is End:
            self._end(event)

    def should_stop(self) -> bool:
        """The guard: a request is about to be made. Is the run a runaway, by its past alone?"""
        self._weigh(followed=True)
        facts = self._facts
        if facts.guard is None and (self._progress.stall or facts.forcing or facts.outage):
            match = first_match(before_request(facts, self._progress, self._settings.repeats))
            if match and match.rule.name not in self._settings.ignore:
                facts.guard = GuardPoint(facts.spent.turns - 1, facts.calls - 1)
        return facts.guard is not None

    def repeat_warning(self, results: list[Json]) -> str | None:
        """What to tell the model along with these results, if it has had them all before."""
        turn = self._turns.so_far()
        if turn is None or turn.last_message != turn.reply.index or not holds_result(results):
            return None
        by_id = {result.id: kept(result) for result in results_in(results)}
        actions = [
            replace(action, result=by_id.get(action.call.id))
            for action in (self._unweighed.actions if self._unweighed else ())
        ]
        if not actions or not all(map(self._novelty.is_repeat, actions)):
            return None
        return (
            f"{OUR_VOICE} {actions[0].call.describe()} has already given this result. Repeating "
            "it will not change anything: try something else, or say what you have found."
        )

    def verdict(self, source: str, format: str, *, live: bool = False) -> Verdict:
        """With `live`, more events may follow, so the last turn is left open."""
        if not live:
            self._weigh(followed=False)
        ending = at_the_end(self._facts, self._progress, self._settings.repeats, live=live)
        return judge(self._facts, ending, self._progress, self._settings, source, format)

    def _next_request(self, request: Request | None) -> None:
        self.should_stop()
        if request:
            self._facts.view.send(request)
            self._facts.waiting = request
        if self._unchecked:
            self._facts.protocol.check_carried(self._unchecked)
            self._unchecked = None

    def _implied_request(self) -> None:
        """Most logs hold only what a request brought."""
        if self._unchecked or not self._facts.view.has_requests:
            self._next_request(None)

    def _reply(self, reply: Message) -> None:
        self._implied_request()
        facts = self._facts
        if facts.outage and facts.outage.attempts > self._settings.repeats:
            self._progress.escaped.append(facts.outage)
        self._turns.open(reply)
        self._unweighed = self._unchecked = step = facts.add_reply(reply, tuple(calls_in(reply)))
        choice = reply.tool_choice
        if choice is None or not self._finishing.barred_by(choice, facts.view.toolbox):
            facts.forcing = None
            return
        if facts.forcing is None or facts.forcing.choice != choice:
            facts.forcing = Forcing(step, choice)
        facts.forcing.add(step)

    def _message(self, message: Message) -> None:
        facts = self._facts
        facts.add_message(message)
        for stray in self._turns.add(message):
            rule = "duplicate-result" if stray.is_duplicate else "orphan-result"
            facts.protocol.breach(rule, message.index, stray.id)
        if facts.running and holds_result(message.content):
            facts.running.clear()
        if not self._unweighed and message.producer == "user" and message.content:
            self._novelty.talk.person.says(text_in(message.content))

    def _end(self, end: End) -> None:
        if end.outcome == "stopped":
            self.should_stop()
        self._weigh(followed=False)
        self._facts.add_end(end)

    def _weigh(self, *, followed: bool) -> None:
        step, self._unweighed = self._unweighed, None
        turn = self._turns.close()
        if step is None or turn is None:
            return
        for action, call in zip(step.actions, turn.calls, strict=True):
            action.result, action.result_message = call.result, call.result_message
            if call.result and call.result.id != call.id:
                step.broken = "gave the result under the wrong id"
        step.last, step.heard = turn.last_message, turn.followup_text
        step.from_harness = turn.from_harness
        weight = self._novelty.weigh(step, followed)
        step.stale, step.weight = weight is not None, weight or 0
        self._progress.add(step)
        if step.fresh_start:
            self._facts.forcing = self._facts.finished_by = None
        if self._on_step:
            self._on_step(step)


def diagnose_events(
    events: Iterable[Event], source: str, format: str, settings: Settings
) -> list[Verdict]:
    """A verdict for each run of a log. A run's state is let go as soon as it ends."""
    engines: dict[int, Engine] = {}
    verdicts: dict[int, Verdict] = {}
    for event in events:
        if engine := engines.get(event.run):
            engine.feed(event)
            if type(event) is End:
                verdicts[event.run] = engines.pop(event.run).verdict(source, format)
        elif type(event) is RunStart:
            engines[event.run] = Engine(event, settings)
    verdicts |= {run: engine.verdict(source, format) for run, engine in engines.items()}
    return [verdicts[run] for run in sorted(verdicts)]
