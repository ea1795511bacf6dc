"""Diagnoses one run in one pass, in bounded memory, for `diagnose`, the guard and `--follow`."""

from collections.abc import Callable

from msgspec.structs import replace

from agentloop.diagnosis.acceptance import apply_ignore, changed_scoring, compare_with_default
from agentloop.diagnosis.facts import Facts, Streak
from agentloop.diagnosis.features.results import digest_middle
from agentloop.diagnosis.finish_tools import FinishDetector
from agentloop.diagnosis.judgement import judge
from agentloop.diagnosis.remedies import Remedies, remedies_for
from agentloop.diagnosis.rules.rule import RuleMatch
from agentloop.diagnosis.run_status import RunStatus, for_guard, for_verdict
from agentloop.diagnosis.scorer import Scorer
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.stalls import Stalls
from agentloop.diagnosis.steps import ScoredTurn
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
        self._scorer = Scorer(settings, self._finishing, facts.context)
        self._stalls = Stalls(settings.repeats)
        self._uncarried: Turn | None = None
        """The latest closed turn, until the request that should carry it has been seen."""
        self._toolbox = facts.context.toolbox
        """The tools that the open turn was offered."""
        self._is_finished = False
        self._by_default: Engine | None = None
        """The same run under the default settings, to tell which loops the user's accept."""
        if changed_scoring(settings):
            self._by_default = Engine(start, Settings(noise=settings.noise))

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
            facts.context.set_up(event)
        elif type(event) is Revision:
            facts.context.pending_revisions.append(event)
        elif type(event) is Intervention:
            self.expect_request()
            facts.noted_at = facts.spent.turns if event.action == "note" else None
            facts.guard_wrapped_up |= event.action == "wrap_up"
        elif type(event) is End:
            if event.outcome == "stopped" and not facts.guard_wrapped_up:
                self.expect_request()
            self.finish()
            facts.end = event
            facts.add_time(event.time)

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
        """Whether the guard should stop the run now, judging by its turns so far."""
        return self._trouble() is not None

    @property
    def is_clear(self) -> bool:
        """Whether the run is in no stall, and has made enough progress since the last one."""
        return not (self._facts.forcing or (self._stalls.current and self._stalls.pressure >= 1))

    @property
    def in_outage(self) -> bool:
        """Whether the run is stuck on failing requests, so that no note could reach the model."""
        return for_guard(self._facts, self._stalls).outage is not None

    @property
    def finish_tool(self) -> str | None:
        """The tool on offer by which the model can end the run, if there is one."""
        toolbox, finishing = self._facts.context.toolbox, self._finishing
        choice = tool_choice_in(self._facts.request_settings)
        return finishing.tool_in(toolbox) or finishing.output_tool(choice, toolbox)

    def remedies(self) -> Remedies:
        """Return what the guard can try on a run that `should_stop`."""
        match = self._trouble()
        assert match is not None
        return remedies_for(match.rule.name, match.run.stall or self._stalls.current)

    @property
    def awaits_finish_tool(self) -> bool:
        """Whether the latest reply has an unanswered finish call, and the turn before had none."""
        turn, recent = self._turns.so_far(), self._stalls.recent
        if turn is None or (recent and any(call.finishing for call in recent[-1].calls)):
            return False
        waiting = (call for call in turn.calls if call.result is None)
        finishing, toolbox = self._finishing, self._toolbox
        output = finishing.output_tool(turn.reply.tool_choice, toolbox)
        return any(call.name == output or finishing.is_call(call, toolbox) for call in waiting)

    def status(self) -> RunStatus:
        """Return how the run stands. Until `finish` or an `End`, it is still going."""
        return for_verdict(self._facts, self._stalls, live=not self._is_finished)

    def verdict(self, source: str, format: str) -> Verdict:
        verdict = judge(self.status(), self._settings.ignore, source, format)
        if not self._by_default:
            return verdict
        by_default = self._by_default.verdict(source, format)
        return compare_with_default(verdict, by_default, self._settings)

    def repeat_warning(self, results: list[Json]) -> str | None:
        """Return a warning to send the model with these results, if it has had them all before."""
        turn = self._turns.so_far()
        if turn is None or turn.last_message != turn.reply.index or not turn.calls:
            return None
        by_id = {
            each.id: replace(each, text=digest_middle(each.text)) for each in results_in(results)
        }
        answered = (replace(call, result=by_id.get(call.id)) for call in turn.calls)
        if not all(self._scorer.is_plain_repeat(call, turn) for call in answered):
            return None
        return (
            f"{OUR_VOICE} {turn.calls[0].describe()} has already given this result. Repeating "
            "it will not change anything: try something else, or say what you have found."
        )

    def _trouble(self) -> RuleMatch | None:
        """Return the rule by which the guard would stop the run now, if there is one."""
        facts, stalls = self._facts, self._stalls
        if not (stalls.current.guard_agrees or facts.forcing or facts.outage or facts.resending):
            return None
        return apply_ignore(for_guard(facts, stalls), self._settings.ignore)[0]

    def _request(self, request: Request | None) -> None:
        self.expect_request()
        facts = self._facts
        if request:
            if not facts.context.has_requests:  # the turns so far came with it, as its history
                facts.history_turns = facts.spent.turns
                if facts.start.after:  # the conversation's earlier runs have reported these
                    self._stalls.escaped.clear()
                    facts.guard = facts.guard if self._trouble() else None
            facts.context.send(request)
            facts.waiting = request
            if request.host:
                facts.hosts.add(request.host)
        if self._uncarried:
            facts.context.check_carried(self._uncarried)
            self._uncarried = None

    def _implied_request(self) -> None:
        """Act as if a request came before a reply or a failure, since most logs hold none."""
        if self._turns.is_open or not self._facts.context.has_requests:
            self._request(None)

    def _reply(self, reply: Message) -> None:
        self._implied_request()
        facts = self._facts
        # Failures of the opening request may be those of separate jobs with one prompt.
        if facts.outage and facts.outage.requests > self._settings.repeats and not facts.is_opening:
            self._stalls.escaped.append(facts.outage)
        facts.add_reply(reply)
        self._turns.open(reply, facts.request_settings)
        self._toolbox = facts.context.toolbox

    def _message(self, message: Message) -> None:
        facts, context = self._facts, self._facts.context
        facts.last_message = message.index
        facts.add_time(message.time)
        for orphan in self._turns.add(message):
            rule = "duplicate-result" if orphan.is_duplicate else "orphan-result"
            context.add_breach(rule, message.index, orphan.id)
        if message.producer == "tool":
            facts.running.clear()
            return
        context.toolbox = context.toolbox.with_additions(message.content)
        if message.role == "system" and facts.instructions is None:
            facts.instructions = message
        if message.producer == "user" and not self._turns.is_open:
            facts.task = digest_middle(text_in(message.content)).strip()
            facts.task_message = message.index
            self._scorer.add_prompt(facts.task)

    def _close_turn(self, *, followed: bool) -> None:
        """Score the open turn, and add it to the stalls. `followed` if the model is asked again."""
        if (turn := self._turns.close()) is None:
            return
        facts, self._uncarried = self._facts, turn
        facts.calls += len(turn.calls)
        may_be_action = turn.calls or not turn.reply.tool_choice
        if turn.followup_text and may_be_action and facts.tools_withdrawn:
            # The harness has asked for a last answer, which is no new request. If it retells
            # results as text, this turn's is mixed in with that, so the turn is left unjudged.
            turn = replace(turn, followup_text="")
            followed = followed and any(call.result for call in turn.calls)
        scored = self._scorer.score(turn, self._toolbox, facts.spent, followed=followed)
        was_stopped_before = facts.start.after == "guard" and not facts.context.has_requests
        # An answer that we asked for is not the agent's way out.
        if facts.guard_wrapped_up or was_stopped_before:
            self._stalls.set_aside(scored)
        else:
            # Nothing came of a last turn's news, which may be just the harness's exit notice.
            self._stalls.add(scored) if followed or scored.stale else self._stalls.set_aside(scored)
            self._count_forced(scored)
            if followed and facts.start.samples_before:
                self._count_resent(scored)
        if self._on_turn:
            self._on_turn(scored)

    def _count_resent(self, turn: ScoredTurn) -> None:
        facts = self._facts
        is_unbroken = facts.resending or turn.number == facts.history_turns
        is_unanswered = turn.turn.last_message == turn.reply.index
        if is_unbroken and is_unanswered and facts.context.has_requests:
            facts.resending = facts.resending or Streak(turn, facts.start.samples_before + 1)
            facts.resending.length += 1
        else:
            facts.resending = None

    def _count_forced(self, turn: ScoredTurn) -> None:
        facts, choice = self._facts, turn.reply.tool_choice
        if not choice or turn.is_request or not self._finishing.barred_by(choice, self._toolbox):
            facts.forcing = None
            return
        if facts.forcing is None or facts.forcing.first.reply.tool_choice != choice:
            facts.forcing = Streak(turn)
        facts.forcing.length += 1
        facts.forcing.called += (call.name for call in turn.turn.calls)
