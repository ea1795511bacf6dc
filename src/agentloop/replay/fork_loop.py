"""A fork that our loop carries on."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any

import msgspec

from agentloop.agent.clients import connect
from agentloop.agent.config import Agent
from agentloop.agent.defaults import DEADLINE, MAX_STEPS
from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.retries import ModelClient
from agentloop.agent.run import open_recorder, run_start
from agentloop.agent.tools import Tool, sendable
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Listener, Recorder
from agentloop.errors import AgentloopError
from agentloop.replay.edits import edited, stale_thinking, with_results, without_thinking
from agentloop.replay.fork import ForkPoint
from agentloop.replay.recorded import Past, left_out, recorded_agent
from agentloop.trace.blocks import Call, as_sent, calls_in, result_block
from agentloop.trace.events import End, Message, Revision, ToolEnd
from agentloop.trace.jsontext import Json, dumps, show
from agentloop.trace.secrets import PLACEHOLDER
from agentloop.trace.text import count
from agentloop.trace.turns import is_reply


class LoopFork:
    """Whatever can refuse the fork does so here, before there is a file to leave behind."""

    def __init__(
        self, point: ForkPoint, changes: Json, functions: Sequence[Callable[..., Any]] | None
    ) -> None:
        self._point = point
        self._results = {call_id: sendable(text) for call_id, text in point.results.items()}
        self._past = _answered(Past.before(point.run, point.turn), point, self._results)
        stand_in = _RecordedResults(point, self._results)
        agent = recorded_agent(point.run.start, self._past.context.settings, stand_in)
        if agent.model.startswith("scripted:") and "model" not in changes:
            raise AgentloopError(
                "a file that a trace names is never opened unasked. To play the same script, "
                f"add --model {quote(agent.model)}"
            )
        agent = replace(agent, **changes)
        self.agent = agent.with_tools(functions) if functions else _with_built_in_tools(agent)
        self._stood_in_for = [tool.name for tool in self.agent.tools if tool.perform is stand_in]

    def open(
        self, limits: Limits, path: Path | None, base_url: str | None, listener: Listener
    ) -> tuple[ModelClient, Recorder]:
        """Connect to the model, and open the new trace."""
        client, limits = connect(self.agent.model, base_url), limits.or_else(MAX_STEPS, DEADLINE)
        return client, open_recorder(client, self.agent, limits, path, self._point.name, listener)

    def resume(self, recorder: Recorder) -> LoopRun:
        """Record the turns that are kept, and stand ready to ask the next."""
        start = run_start(self._point.run.start.name, self.agent, recorder.limits)
        start.parent, start.time = self._point.parent, self._past.events[0].time
        context = self._past.context
        sent = {index: message for index in context.indexes if (message := context.message(index))}
        messages = edited(list(sent.values()), lambda content: with_results(content, self._results))
        signed = {"model": self.agent.model, "system": self.agent.system}
        signed_tools = {"tools": self.agent.definitions, "messages": messages}
        stale = stale_thinking(context.seen(), signed | signed_tools)
        messages = edited(messages, lambda content: without_thinking(content, stale))
        changed = {
            i: new for (i, old), new in zip(sent.items(), messages, strict=True) if new != old
        }

        events = [start, *self._past.events[1:]]
        # Results that the model has yet to see are simply replaced. What it saw is revised.
        unseen = set()
        for place in reversed(range(len(events))):
            if isinstance(event := events[place], Message):
                if event.producer == "model":
                    break
                content = with_results(event.content, self._results)
                events[place] = msgspec.structs.replace(event, content=content)
                unseen.add(event.index)
        events += [Revision(index=i, message=new) for i, new in changed.items() if i not in unseen]

        loop_run = LoopRun(recorder)
        loop_run.resume(events, replace(context, revisions=context.revisions | changed))
        if stale:
            loop_run.note(
                f"Left out {count(len(stale), 'thinking block')} that a change had spoiled."
            )
        if re.search(PLACEHOLDER, show([self.agent.system, messages])):
            loop_run.note("The trace has masked secrets, so the model is sent their placeholders.")
        if settings := left_out(context.settings):
            loop_run.note(f"The built-in loop does not send {', '.join(settings)}.")
        if self._stood_in_for:
            loop_run.note(
                f"With no --tools, recorded results answer {', '.join(self._stood_in_for)}."
            )
        return loop_run


class _RecordedResults:
    """Answers a call as the parent's same call was answered after the fork, or else before it."""

    def __init__(self, point: ForkPoint, replaced: dict[str, str]) -> None:
        self._standing: dict[bytes, Json] = {}
        self._coming: dict[bytes, deque[Json]] = defaultdict(deque)
        fixed = {}
        for turn in point.run.turns():
            for call in turn.calls:
                block = point.run.result_block(call)
                if call.id in replaced:
                    fixed[_key(call)] = result_block(call.id, replaced[call.id])
                elif block and turn.number < point.turn:
                    self._standing[_key(call)] = block
                elif block and _key(call) not in fixed:
                    self._coming[_key(call)].append(block)
        self._standing |= fixed

    def __call__(self, call: Call) -> Json:
        key = _key(call)
        if self._coming[key]:
            self._standing[key] = self._coming[key].popleft()
        if key not in self._standing:
            detail = (
                f"The model called {call.describe()}, for which the trace has no result. "
                "Fork again with --tools, or with -- COMMAND, to run your own tools."
            )
            raise Halt(End(outcome="failed", reason="no_recorded_result", detail=detail))
        return {**self._standing[key], "tool_use_id": call.id}


def _key(call: Call) -> bytes:
    return dumps([call.name, call.arguments], sort_keys=True)


def _with_built_in_tools(agent: Agent) -> Agent:
    """The calculator and the finish tool are ours to run, where they are what was offered."""

    def identity(tool: Tool) -> tuple[str, str]:
        return tool.name, str(tool.definition.get("description"))

    built_in = agent.with_tools(None).tools
    performs = {identity(tool): tool.perform for tool in built_in}
    tools = [
        replace(tool, perform=performs.get(identity(tool), tool.perform)) for tool in agent.tools
    ]
    if all(tool.name != agent.finish_tool for tool in tools):
        tools += [tool for tool in built_in if tool.name == agent.finish_tool]
    return replace(agent, tools=tuple(tools))


def _answered(past: Past, point: ForkPoint, replaced: dict[str, str]) -> Past:
    """With results for the last calls, if the run ended while they were under way."""
    *_, last = (event for event in past.events if isinstance(event, Message))
    if not (is_reply(last) and calls_in(last)):
        return past
    turn = point.run.turn(point.turn - 1)
    known = {
        each.id: each.result for each in past.events if isinstance(each, ToolEnd) and each.result
    }
    known |= {call_id: result_block(call_id, text) for call_id, text in replaced.items()}
    for number, call in enumerate(turn.calls, start=turn.calls_before):
        if call.id not in known:
            raise AgentloopError(
                f"call {number}, {call.describe()}, has no result in the trace. Give it one with "
                f"--result {number}=TEXT, or fork at --turn {point.turn - 1}."
            )
    content = [known[call.id] for call in turn.calls]
    answer = Message(index=last.index + 1, role="user", producer="tool", content=content)
    context = replace(
        past.context,
        indexes=[*past.context.indexes, answer.index],
        revisions=past.context.revisions | {answer.index: as_sent(answer)},
    )
    return Past([*past.events, answer], context)
