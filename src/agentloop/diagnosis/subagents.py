"""Linking each sub-agent's verdict to the call that started it, and marking its parents."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from sys import intern
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.diagnosis.verdict import ParentCall, SubAgent, Verdict
from agentloop.trace.blocks import Call, calls_in
from agentloop.trace.events import Event, Message, RunStart
from agentloop.trace.text import one_line

_NAMING_ARGUMENTS = ("subagent_type", "agent_type", "agent_name", "subagent", "agent")
"""The arguments by which a tool that starts sub-agents is told which one to start."""
_LONGEST_NAME = 40


class _Child(NamedTuple):
    parent: ParentCall
    name: str | None
    """What the call that started it calls it."""


class RunTree:
    """Watches a log's events to learn which call started each sub-agent.

    A sub-agent may come long after its parent has ended, so this keeps two values for every turn.
    """

    def __init__(self) -> None:
        self._replies: dict[int, array[int]] = defaultdict(partial(array, "l"))
        """By run and turn, the number of the model's message."""
        self._callees: dict[int, list[str | None]] = defaultdict(list)
        """By run and turn, the agent or tool that was called, if all the calls went to one."""
        self._names_by_task: dict[int, str] = {}
        """By the hash of a task, the agent that it was given to. It tells parallel calls apart."""
        self._children: dict[int, _Child] = {}

    def watching(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            self.feed(event)
            yield event

    def feed(self, event: Event) -> None:
        if type(event) is Message:
            if event.producer == "model":
                self._add_reply(event)
            elif event.run in self._children and event.run not in self._replies:
                self._add_task(event)
        elif type(event) is RunStart and (parent := event.parent) and parent.trace is None:
            turn, replies = parent.turn, self._replies.get(parent.run, ())
            message, name = None, None
            if turn is not None and 0 <= turn < len(replies):
                message, name = replies[turn], self._callees[parent.run][turn]
            self._children[event.run] = _Child(ParentCall(parent.run, message), name)

    def link(self, verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
        """Return the verdicts with their `parent`, `agent` and `subagents` filled in."""
        if not self._children:
            return tuple(verdicts)
        linked: list[Verdict] = []
        started: dict[int, list[SubAgent]] = defaultdict(list)
        for verdict in verdicts:
            if child := self._children.get(verdict.run):
                agent = verdict.agent or (child.name and one_line(child.name, _LONGEST_NAME))
                verdict = replace(verdict, parent=child.parent, agent=agent or None)
                entry = SubAgent(verdict.run, child.parent.message, verdict.agent, runaway=False)
                started[child.parent.run].append(entry)
            linked.append(verdict)
        return mark_parents([replace(each, subagents=tuple(started[each.run])) for each in linked])

    def _add_reply(self, reply: Message) -> None:
        calls = calls_in(reply)
        agents = {name for call in calls if (name := self._note_agent(call))}
        callees = agents or {call.name for call in calls}
        self._replies[reply.run].append(reply.index)
        self._callees[reply.run].append(intern(callees.pop()) if len(callees) == 1 else None)

    def _note_agent(self, call: Call) -> str | None:
        """Return the agent that a call's arguments name, and remember the task given to it."""
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        for key in _NAMING_ARGUMENTS:
            if isinstance(name := arguments.get(key), str):
                tasks = (task for task in arguments.values() if isinstance(task, str))
                self._names_by_task |= dict.fromkeys(map(hash, tasks), name)
                return name
        return None

    def _add_task(self, task: Message) -> None:
        for block in task.content:
            if name := self._names_by_task.get(hash(str(block.get("text")))):
                self._children[task.run] = self._children[task.run]._replace(name=name)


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
