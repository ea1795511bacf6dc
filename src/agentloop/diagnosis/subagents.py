"""Links each sub-agent's verdict to the call that started it, and flags the parents of runaways."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.diagnosis.verdict import ParentCall, SubAgent, Verdict
from agentloop.trace.blocks import Call, calls_in, prose_in
from agentloop.trace.events import Event, Message, RunStart
from agentloop.trace.text import one_line

_NAMING_ARGUMENTS = ("subagent_type", "agent_type", "agent_name", "subagent", "agent")
"""The arguments by which a tool that starts sub-agents is told which one to start."""
_LONGEST_NAME = 40


class _Callee(NamedTuple):
    """An agent or a tool that a turn called, and the longest text that it was given."""

    name: str
    task: str


class _Child(NamedTuple):
    parent: ParentCall
    callees: Sequence[_Callee]
    """The calls that may have started this sub-agent."""

    @property
    def name(self) -> str | None:
        """The sub-agent's name, or None unless there is exactly one candidate."""
        names = {callee.name for callee in self.callees}
        return one_line(names.pop(), _LONGEST_NAME) if len(names) == 1 else None


class RunTree:
    """Watches a log's events to learn which call started each sub-agent.

    A sub-agent may come long after its parent has ended, so this keeps two values for every turn.
    """

    def __init__(self) -> None:
        self._replies: dict[int, array[int]] = defaultdict(partial(array, "l"))
        """By run and turn, the number of the model's message."""
        self._callees: dict[int, list[Sequence[_Callee]]] = defaultdict(list)
        """By run and turn, what was called."""
        self._children: dict[int, _Child] = {}

    def watching(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            self.feed(event)
            yield event

    def feed(self, event: Event) -> None:
        if type(event) is Message:
            if event.producer == "model":
                self._replies[event.run].append(event.index)
                self._callees[event.run].append(_callees_of(calls_in(event)))
            elif event.run in self._children and event.run not in self._replies:
                self._match_by_task(event)
        elif type(event) is RunStart and (parent := event.parent) and parent.trace is None:
            turn, replies = parent.turn, self._replies.get(parent.run, ())
            child = _Child(ParentCall(parent.run, None), ())
            if turn is not None and 0 <= turn < len(replies):
                child = _Child(
                    ParentCall(parent.run, replies[turn]), self._callees[parent.run][turn]
                )
            self._children[event.run] = child

    def link(self, verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
        """Return the verdicts with their `parent`, `agent` and `subagents` filled in."""
        if not self._children:
            return tuple(verdicts)
        linked: list[Verdict] = []
        started: dict[int, list[SubAgent]] = defaultdict(list)
        for verdict in verdicts:
            if child := self._children.get(verdict.run):
                verdict = replace(verdict, parent=child.parent, agent=verdict.agent or child.name)
                entry = SubAgent(verdict.run, child.parent.message, verdict.agent, runaway=False)
                started[child.parent.run].append(entry)
            linked.append(verdict)
        return mark_parents([replace(each, subagents=tuple(started[each.run])) for each in linked])

    def _match_by_task(self, task: Message) -> None:
        """Narrow a sub-agent's candidate calls to those whose task is in its opening message."""
        child, text = self._children[task.run], prose_in(task.content)
        if given := [callee for callee in child.callees if callee.task and callee.task in text]:
            self._children[task.run] = child._replace(callees=given)


def _callees_of(calls: list[Call]) -> Sequence[_Callee]:
    """Return the agents that the calls name. If they name none, return the tools."""
    if not (delegating := {call.name for call in calls if _agent_named_by(call)}):
        return _tool_callees(*(call.name for call in calls))
    return [
        _Callee(
            _agent_named_by(call) or call.name, max(_strings(call).values(), key=len, default="")
        )
        for call in calls
        if call.name in delegating
    ]


@lru_cache(maxsize=256)
def _tool_callees(*names: str) -> Sequence[_Callee]:
    """Return one shared list for all the turns that call these tools, which keeps memory small."""
    return [_Callee(name, "") for name in names]


def _agent_named_by(call: Call) -> str | None:
    if not isinstance(call.arguments, dict) or call.arguments.keys().isdisjoint(_NAMING_ARGUMENTS):
        return None
    return next(filter(None, map(_strings(call).get, _NAMING_ARGUMENTS)), None)


def _strings(call: Call) -> dict[str, str]:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return {key: value for key, value in arguments.items() if isinstance(value, str)}


def mark_parents(verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
    """Update which `subagents` ran away, for verdicts of one log whose states may have changed."""
    ran_away: dict[int, bool] = {}
    marked = []
    for verdict in reversed(verdicts):  # a sub-agent comes after its parent
        if verdict.subagents:
            subagents = tuple(
                replace(each, runaway=ran_away.get(each.run, each.runaway))
                for each in verdict.subagents
            )
            verdict = replace(verdict, subagents=subagents)
        ran_away[verdict.run] = verdict.runaway or any(each.runaway for each in verdict.subagents)
        marked.append(verdict)
    return tuple(reversed(marked))
