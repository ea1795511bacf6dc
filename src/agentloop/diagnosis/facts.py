"""The plain facts of a run so far: counts, costs, what is under way, and what its log holds."""

from agentloop.diagnosis.protocol import Protocol, View
from agentloop.diagnosis.steps import Action, Spent, Step
from agentloop.diagnosis.stretch import Forcing, Outage
from agentloop.diagnosis.verdict import GuardPoint, Onset
from agentloop.trace.blocks import Call
from agentloop.trace.events import End, Failure, Message, Outcome, Request, RunStart
from agentloop.trace.usage import tokens_in


class Facts:
    def __init__(self, start: RunStart) -> None:
        self.start = start
        self.end: End | None = None
        self.view = View()
        self.protocol = Protocol(self.view)
        self.step: Step | None = None
        """The latest."""
        self.outage: Outage | None = None
        self.forcing: Forcing | None = None
        self.running: dict[str, float | None] = {}
        """By call id, when each tool that has not returned was started."""
        self.waiting: Request | None = None
        """The request that has had neither a reply nor a failure."""
        self.finished_by: Action | None = None
        self.guard: GuardPoint | None = None
        self.spent = Spent()
        self.calls = self.last_message = 0
        self.first_time = self.last_time = start.time
        self.has_stop_reasons = self.has_tool_choice = self.has_tool_starts = False

    def add_message(self, message: Message) -> None:
        self.last_message = message.index
        self._at(message.time)

    def add_reply(self, reply: Message, calls: tuple[Call, ...]) -> Step:
        self.add_message(reply)
        before, turn = self.spent, self.spent.turns
        tokens = before.tokens.plus(tokens_in(reply.usage))
        self.spent = Spent(turn + 1, tokens, before.usd + (reply.usd or 0), reply.time)
        actions = [Action(call, reply, turn, self.view.toolbox) for call in calls]
        self.step = Step(reply, actions, turn, reply.index, reply.index, self.calls, self.spent)
        self.calls += len(actions)
        self.outage = self.waiting = None
        self.running.clear()
        self.has_stop_reasons |= reply.stop_reason is not None
        self.has_tool_choice |= reply.tool_choice is not None
        return self.step

    def add_failure(self, failure: Failure) -> None:
        before = self.spent
        tokens = before.tokens.plus(tokens_in(failure.usage))
        self.spent = Spent(before.turns, tokens, before.usd, failure.time)
        if self.outage is None:
            onset = Onset(self.last_message, before.turns, self.calls, failure.line)
            self.outage = Outage(onset, self.spent)
        self.outage.add(failure)
        self.waiting = None
        self._at(failure.time)

    def add_end(self, end: End) -> None:
        self.end = end
        self._at(end.time)

    @property
    def outcome(self) -> Outcome:
        return self.end.outcome if self.end else "unknown"

    @property
    def model(self) -> str | None:
        reply = (self.step.reply.reply if self.step else None) or {}
        name = self.view.history.settings.get("model") or reply.get("model")
        return name if isinstance(name, str) else None

    def _at(self, time: float | None) -> None:
        if time is not None:
            self.last_time = time
            self.first_time = self.first_time or time
