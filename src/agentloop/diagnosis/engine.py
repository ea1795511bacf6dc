"""Diagnosing a run in one pass, in bounded memory, for `diagnose`, the guard and `--follow`.

Each turn goes through `_close_turn`: its facts, its row of the table, and then its stall.
"""

from collections.abc import Callable

from msgspec.structs import replace

from agentloop.diagnosis.acceptance import compare_with_default, default_settings
from agentloop.diagnosis.facts import Facts
from agentloop.diagnosis.features.results import digest_middle
from agentloop.diagnosis.finish_tools import FinishDetector
from agentloop.diagnosis.judgement import is_accepted, judge
from agentloop.diagnosis.remedies import Remedies, remedies_for
from agentloop.diagnosis.rules import Match, first_match
from agentloop.diagnosis.run_status import RunStatus, for_guard, for_verdict
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.stalls import Stalls
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.turn_scorer import TurnScorer
from agentloop.diagnosis.verdict import GuardPoint, Verdict
from agentloop.trace.blocks import results_in
from agentloop.trace.events import (
    End,
    Event,
    Failure,
    Intervention,
    Message,
    Request,
    Revision,
    RunStart,
    Setup,
    ToolEnd,
    ToolStart,
)
from agentloop.trace.history import tool_choice_in
from agentloop.trace.jsontext import Json
from agentloop.trace.reminders import OUR_VOICE
from agentloop.trace.turns import Turn, TurnBuilder, text_in


class Engine:
    """Diagnoses one run. Feed it the events in order, and ask for the verdict at any time."""

    def __init__(
        self,
        start: RunStart,
        settings: Settings,
        on_turn: Callable[[ScoredTurn], None] | None = None,
    ) -> None:
        self._settings, self._on_turn = settings, on_turn
        self._facts = facts = Facts(start)
        self._finishing = FinishDetector(settings, start.finish_tool)
        self._turns = TurnBuilder(shorten=digest_middle)
        self._scorer = TurnScorer(settings, self._finishing, facts.view)
        self._stalls = Stalls(settings.repeats)
        self._uncarried: Turn | None = None
        """The latest closed turn, until the request that should carry it has been seen."""
        self._toolbox = facts.view.toolbox
        """The tools that the open turn was offered."""
        self._is_finished = False
        defaults = default_settings(settings)
        self._by_default: Engine | None = Engine(start, defaults) if defaults else None
        """The same run under the default settings, to tell which loops the user's accept."""

    def feed(self, event: Event) -> None:
        if self._by_default:
            self._by_default.feed(event)
        facts = self._facts
        if type(event) is Message:
            self._reply(event) if event.producer == "model" else self._message(event)
        elif type(event) is Request:
            self._request(event)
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
        elif type(event) is Intervention:
            self.expect_request()
            facts.noted_at = facts.spent.turns if event.action == "note" else None
            facts.guard_wrapped_up |= event.action == "wrap_up"
        elif type(event) is End:
            if event.outcome == "stopped" and not facts.guard_wrapped_up:
                self.expect_request()
            self.finish()
            facts.add_end(event)

    def expect_request(self) -> None:
        """Close the open turn before a new request, and note if the guard would stop here."""
        self._close_turn(followed=True)
        facts = self._facts
        if facts.guard is None and self._trouble():
            facts.guard = GuardPoint(facts.spent.turns - 1, facts.calls - 1)

    def finish(self) -> None:
        """Close the last turn, since no more events will come."""
        self._close_turn(followed=False)
        self._is_finished = True
        if self._by_default:
            self._by_default.finish()

    @property
    def should_stop(self) -> bool:
        """The guard's view: whether the run is a runaway as it now stands, by its past alone."""
        return self._trouble() is not None

    @property
    def is_clear(self) -> bool:
        """Whether the run has left any stall well behind."""
        return not (self._facts.forcing or (self._stalls.current and self._stalls.pressure >= 1))

    @property
    def in_outage(self) -> bool:
        """Whether the guard's trouble is requests that fail, which no model can hear about."""
        return for_guard(self._facts, self._stalls, self._settings.repeats).outage is not None

    @property
    def finish_tool(self) -> str | None:
        """The tool on offer by which the model can end the run, if there is one."""
        view, finishing = self._facts.view, self._finishing
        choice = tool_choice_in(view.history.settings)
        return finishing.tool_in(view.toolbox) or finishing.output_tool(choice, view.toolbox)

    def remedies(self) -> Remedies:
        """Return what the guard can try on a run that `should_stop`."""
        match = self._trouble()
        assert match is not None
        return remedies_for(match.rule.name, self._stalls.current)

    @property
    def awaits_finish_tool(self) -> bool:
        """Whether the latest reply calls a finish tool, which the turn before did not try too."""
        turn, recent = self._turns.so_far(), self._stalls.recent
        if turn is None or (recent and any(call.finishing for call in recent[-1].calls)):
            return False
        waiting = (call for call in turn.calls if call.result is None)
        finishing, toolbox = self._finishing, self._toolbox
        output = finishing.output_tool(turn.reply.tool_choice, toolbox)
        return any(call.name == output or finishing.is_call(call, toolbox) for call in waiting)

    def status(self) -> RunStatus:
        """Return how the run stands. Until `finish` or an `End`, it is still going."""
        live = not self._is_finished
        return for_verdict(self._facts, self._stalls, self._settings.repeats, live=live)

    def verdict(self, source: str, format: str) -> Verdict:
        settings = self._settings
        verdict = judge(self.status(), settings, source, format)
        if self._by_default:
            return compare_with_default(verdict, self._by_default.verdict(source, format), settings)
        return verdict

    def repeat_warning(self, results: list[Json]) -> str | None:
        """Return a warning to send the model with these results, if it has had them all before."""
        turn = self._turns.so_far()
        if turn is None or turn.last_message != turn.reply.index or not turn.calls:
            return None
        by_id = {
            each.id: replace(each, text=digest_middle(each.text)) for each in results_in(results)
        }
        answered = (replace(call, result=by_id.get(call.id)) for call in turn.calls)
        if not all(self._scorer.calls.is_plain_repeat(call, turn) for call in answered):
            return None
        return (
            f"{OUR_VOICE} {turn.calls[0].describe()} has already given this result. Repeating "
            "it will not change anything: try something else, or say what you have found."
        )

    def _trouble(self) -> Match | None:
        facts = self._facts
        if not (
            self._stalls.current.guard_agrees or facts.forcing or facts.outage or facts.resending
        ):
            return None
        status = for_guard(facts, self._stalls, self._settings.repeats)
        match = first_match(status)
        return match if match and not is_accepted(match, status, self._settings) else None

    def _request(self, request: Request | None) -> None:
        self.expect_request()
        if request:
            if not self._facts.view.has_requests:
                self._end_history()
            self._facts.view.send(request)
            self._facts.waiting = request
            if request.host:
                self._facts.hosts.add(request.host)
        if self._uncarried:
            self._facts.protocol.check_carried(self._uncarried)
            self._uncarried = None

    def _end_history(self) -> None:
        """Mark the turns so far as history that came with the run's first request."""
        facts = self._facts
        facts.history_turns = facts.spent.turns
        if facts.start.after:  # the conversation's earlier runs have reported these
            self._stalls.escaped.clear()
            facts.guard = facts.guard if self._trouble() else None

    def _implied_request(self) -> None:
        """Act as if a request came before a reply or a failure, since most logs hold none."""
        if self._turns.is_open or not self._facts.view.has_requests:
            self._request(None)

    def _reply(self, reply: Message) -> None:
        self._implied_request()
        facts = self._facts
        # Failures of the opening request may be those of separate jobs with one prompt.
        outage = None if facts.is_opening else facts.outage
        if outage and outage.requests > self._settings.repeats:
            self._stalls.escaped.append(outage)
        facts.add_reply(reply)
        self._turns.open(reply, facts.view.history.settings)
        self._toolbox = facts.view.toolbox

    def _message(self, message: Message) -> None:
        facts = self._facts
        facts.add_message(message)
        for stray in self._turns.add(message):
            rule = "duplicate-result" if stray.is_duplicate else "orphan-result"
            facts.protocol.breach(rule, message.index, stray.id)
        if message.producer == "tool":
            facts.running.clear()
        else:
            facts.view.add_tools(message)
            if message.role == "system" and facts.instructions is None:
                facts.instructions = message
            if message.producer == "user" and not self._turns.is_open:
                facts.task = digest_middle(text_in(message.content)).strip()
                facts.task_message = message.index
                self._scorer.add_prompt(facts.task)

    def _close_turn(self, *, followed: bool) -> None:
        if (turn := self._turns.close()) is None:
            return
        facts, self._uncarried = self._facts, turn
        facts.calls += len(turn.calls)
        if (
            turn.followup_text
            and (turn.calls or not turn.reply.tool_choice)
            and facts.tools_withdrawn
        ):
            # The harness has asked for a last answer, which is no new request. If it retells
            # results as text, this turn's is mixed in with that, so the turn is left unjudged.
            turn = replace(turn, followup_text="")
            followed = followed and any(call.result for call in turn.calls)
        scored = self._scorer.score(turn, self._toolbox, facts.spent, followed=followed)
        was_stopped_before = facts.start.after == "guard" and not facts.view.has_requests
        # An answer that we asked for is not the agent's way out.
        if facts.guard_wrapped_up or was_stopped_before:
            self._stalls.set_aside(scored)
        else:
            # Nothing came of a last turn's news, which may be just the harness's exit notice.
            self._stalls.add(scored) if followed or scored.stale else self._stalls.set_aside(scored)
            self._count_forced(scored)
            if followed and facts.start.samples_before:
                self._count_resent(turn)
        if self._on_turn:
            self._on_turn(scored)

    def _count_resent(self, turn: Turn) -> None:
        facts = self._facts
        is_unbroken = facts.resending or turn.number == facts.history_turns
        if is_unbroken and facts.view.has_requests and turn.last_message == turn.reply.index:
            facts.add_resend(turn)
        else:
            facts.resending = None

    def _count_forced(self, scored: ScoredTurn) -> None:
        choice = scored.turn.reply.tool_choice
        if choice and not scored.is_request and self._finishing.barred_by(choice, self._toolbox):
            self._facts.add_forced(scored.turn, choice)
        else:
            self._facts.forcing = None
