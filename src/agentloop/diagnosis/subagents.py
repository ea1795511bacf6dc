"""Links each sub-agent's verdict to the call that started it, and flags the parents of runaways."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial

from msgspec.structs import replace

from agentloop.diagnosis.verdict import ParentCall, SubAgent, Verdict
from agentloop.trace.blocks import Call, calls_in, prose_in
from agentloop.trace.events import Event, Message, RunStart
from agentloop.trace.text import one_line

_NAMING_ARGUMENTS = ("subagent_type", "agent_type", "agent_name", "subagent", "agent")
"""The arguments by which a tool that starts sub-agents is told which one to start."""
_LONGEST_NAME = 40

_Callees = list[tuple[str, str]]
"""The agents or tools that a turn called, each with the longest text that it was given."""


class RunTree:
    """Watches a log's events to learn each sub-agent's name, and the message that started it.

    A run's start gives only its parent's turn, and may come long after the parent has ended. So
    this keeps two values for every turn.
    """

    def __init__(self) -> None:
        self._replies: dict[int, array[int]] = defaultdict(partial(array, "l"))
        """By run and turn, the number of the model's message."""
        self._callees: dict[int, list[_Callees]] = defaultdict(list)
        """By run and turn, what was called."""
        self._parents: dict[int, ParentCall] = {}
        self._candidates: dict[int, _Callees] = {}
        """By sub-agent, the calls that may have started it."""

    def watching(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            self.feed(event)
            yield event

    def feed(self, event: Event) -> None:
        run = event.run
        if type(event) is Message:
            if event.producer == "model":
                self._replies[run].append(event.index)
                self._callees[run].append(_callees_of(calls_in(event)))
            elif run in self._candidates and run not in self._replies:  # a sub-agent's task
                calls, text = self._candidates[run], prose_in(event.content)
                given = [(name, task) for name, task in calls if task and task in text]
                self._candidates[run] = given or calls
        elif type(event) is RunStart and (parent := event.parent) and parent.trace is None:
            message, replies = None, self._replies.get(parent.run, ())
            if parent.turn is not None and 0 <= parent.turn < len(replies):
                message = replies[parent.turn]
                self._candidates[run] = self._callees[parent.run][parent.turn]
            self._parents[run] = ParentCall(parent.run, message)

    def link(self, verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
        """Return the verdicts with their `parent`, `agent` and `subagents` filled in."""
        if not self._parents:
            return tuple(verdicts)
        linked: list[Verdict] = []
        started: dict[int, list[SubAgent]] = defaultdict(list)
        for verdict in verdicts:
            if parent := self._parents.get(verdict.run):
                names = {name for name, _ in self._candidates.get(verdict.run, ())}
                name = one_line(names.pop(), _LONGEST_NAME) if len(names) == 1 else None
                verdict = replace(verdict, parent=parent, agent=verdict.agent or name)
                entry = SubAgent(verdict.run, parent.message, verdict.agent, runaway=False)
                started[parent.run].append(entry)
            linked.append(verdict)
        return mark_parents([replace(each, subagents=tuple(started[each.run])) for each in linked])


def _callees_of(calls: list[Call]) -> _Callees:
    """Return the agents that the calls name. If they name none, return the tools."""
    delegating = {call.name for call in calls if _agent_named_by(call)}
    if not delegating:
        return _tool_callees(*[call.name for call in calls])
    return [
        (_agent_named_by(call) or call.name, max(_strings(call).values(), key=len, default=""))
        for call in calls
        if call.name in delegating
    ]


@lru_cache(maxsize=256)
def _tool_callees(*names: str) -> _Callees:
    """Return one shared list for all the turns that call these tools, which keeps memory small."""
    return [(name, "") for name in names]


def _agent_named_by(call: Call) -> str | None:
    return next(filter(None, map(_strings(call).get, _NAMING_ARGUMENTS)), None)


def _strings(call: Call) -> dict[str, str]:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return {key: value for key, value in arguments.items() if isinstance(value, str)}


def mark_parents(verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
    """Update which `subagents` ran away, for verdicts of one log whose states may have changed."""
    ran_away: dict[int, bool] = {}
    marked = []
    for verdict in reversed(verdicts):  # a sub-agent comes after its parent
        subagents = tuple(
            replace(each, runaway=ran_away.get(each.run, each.runaway))
            for each in verdict.subagents
        )
        ran_away[verdict.run] = verdict.runaway or any(each.runaway for each in subagents)
        marked.append(replace(verdict, subagents=subagents))
    return tuple(reversed(marked))
