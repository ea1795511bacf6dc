"""Continuing a forked run in the built-in agent loop."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from shlex import quote
from typing import Any

import msgspec

from agentloop.agent.clients import connect, is_scripted
from agentloop.agent.config import Agent
from agentloop.agent.defaults import DEADLINE, MAX_STEPS
from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.retries import ModelClient
from agentloop.agent.run import open_recorder, run_start
from agentloop.agent.tools import Tool, escape_surrogates
from agentloop.apis.base import Api
from agentloop.capture.hooks import Hook
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Listener, Recorder
from agentloop.capture.steering import note_once
from agentloop.diagnosis.finish_tools import FinishDetector
from agentloop.diagnosis.settings import load_settings
from agentloop.errors import AgentloopError
from agentloop.replay.convert_api import convert_messages, portable_agent
from agentloop.replay.edits import edited, stale_thinking, with_results, without_thinking
from agentloop.replay.fork import ForkPoint
from agentloop.replay.live_secrets import LiveSecrets
from agentloop.replay.recorded import Past, betas_and_cache_markers, recorded_agent, unsent_settings
from agentloop.replay.recorded_results import RecordedResults
from agentloop.replay.server_check import require_server_for_loop
from agentloop.stitch.edits import harmless_edits
from agentloop.trace.blocks import as_blocks, as_sent, calls_in, result_block
from agentloop.trace.cache_markers import with_markers
from agentloop.trace.events import (
    NO_RECORDED_RESULT,
    End,
    Event,
    Message,
    Request,
    Revision,
    ToolEnd,
)
from agentloop.trace.jsontext import Json, show
from agentloop.trace.secrets import PLACEHOLDER
from agentloop.trace.text import count
from agentloop.trace.turns import COMPLETE, is_reply


class LoopFork:
    """A fork in the built-in loop. It is validated on creation, before any trace file exists."""

    def __init__(
        self,
        point: ForkPoint,
        changes: Json,
        functions: Sequence[Callable[..., Any]] | None,
        api: Api | None = None,
    ) -> None:
        replacements = [
            each._replace(text=escape_surrogates(each.text)) for each in point.replacements
        ]
        self._point = point = point._replace(replacements=replacements)
        self.api = api or point.api
        self._past = _with_pending_results(Past.before(point.run, point.turn), point)
        stand_in = RecordedResults(point)
        agent = recorded_agent(point.run.start, self._past.context.settings, stand_in)
        if agent.model.startswith("scripted:") and "model" not in changes:
            raise AgentloopError(
                "a file that a trace names is never opened unasked. To play the same script, "
                f"add --model {quote(agent.model)}"
            )
        if self.api is not point.api:
            agent = portable_agent(agent, stand_in)
        # The user's own loop would end on its finish tool, unless not doing so is the fault.
        own_finish = FinishDetector(load_settings(), None).tool_in(agent.toolbox)
        if not point.run.start.made_by_our_loop and own_finish not in point.verdict.tools:
            agent = replace(agent, finish_tool=agent.finish_tool or own_finish)
        if changes.keys() & {"tool_choice", "finish_tool"}:
            agent = replace(agent, forced_tool=None)
        harmless = tuple(each for each in agent.server_tools if not _is_mcp_server(each))
        self._dropped_mcp_servers = harmless != agent.server_tools
        agent = replace(agent, server_tools=harmless, **changes)
        stand_in.finish_tool = agent.finish_tool
        self._secrets = secrets = LiveSecrets(point.secrets)
        self.agent = (
            secrets.with_tools(agent, functions) if functions else _with_built_in_tools(agent)
        )
        if point.note and self._past.context.seen()["messages"][-1]["role"] == "assistant":
            raise AgentloopError(f"--note: turn {point.turn - 1} has no result to put it on.")
        self._runs_code = bool(functions)
        self._stubbed_tools = [tool.name for tool in self.agent.tools if tool.perform is stand_in]

    def connect(self, base_url: str | None) -> ModelClient:
        """Return a model client that sends the recorded turn's beta header and cache markers."""
        model, point = self.agent.model, self._point
        if not is_scripted(model):
            require_server_for_loop(point, self.api, model, base_url)
        betas, markers = (
            betas_and_cache_markers(point.run, point.turn) if self.api is point.api else (None, {})
        )
        client = connect(model, base_url, self.api, betas)
        return client._replace(send=lambda request: client.send(with_markers(request, markers)))

    def open(
        self, limits: Limits, path: Path | None, base_url: str | None, listener: Listener
    ) -> tuple[ModelClient, Recorder]:
        """Connect to the model, and open the new trace."""
        client = self.connect(base_url)
        limits = limits.or_else(MAX_STEPS, DEADLINE)
        return client, open_recorder(client, self.agent, limits, path, self._point.name, listener)

    @property
    def history(self) -> list[Json]:
        """The messages that the model is to be sent."""
        return self._prepare_history(self._past.context.as_asked().seen()["messages"])[0]

    @property
    def assumed(self) -> list[str]:
        """How the first request may differ from the recorded one, beyond the changes."""
        messages, stale = self._prepare_history(self._past.context.as_asked().seen()["messages"])
        return [*self._point.assumed, *self._notes(messages, stale)]

    def resume(
        self, recorder: Recorder, client: ModelClient, cap: Hook, *, warns: bool = True
    ) -> LoopRun:
        """Write the kept turns to the new trace, and return a run that is ready for the next."""
        recorder.masker.adopt(self._secrets.values)
        start = run_start(self._point.run.start.name, self.agent, recorder.limits, client)
        start.parent, start.time = self._point.parent, self._past.events[0].time
        start.host = start.host or self._point.run.start.host
        context = self._past.context
        sent = {index: message for index in context.indexes if (message := context.message(index))}
        messages, stale = self._prepare_history(list(sent.values()))
        changed = {
            i: new for (i, old), new in zip(sent.items(), messages, strict=True) if new != old
        }
        kept, replaced = self._kept_events()
        revisions = [
            self._revision(index, new)
            for index, new in changed.items()
            if new != replaced.get(index)
        ]
        loop_run = _ForkedRun(recorder, self._point, self.agent, cap, warns)
        loop_run.resume(
            [start, *kept, *revisions], replace(context, revisions=context.revisions | changed)
        )
        for note in (*self._point.assumed, *self._notes(messages, stale)):
            loop_run.note(note)
        if self._stubbed_tools:
            names = ", ".join(self._stubbed_tools)
            loop_run.note(f"With no --tools, recorded results answer {names}.")
        return loop_run

    def _prepare_history(self, recorded: list[Json]) -> tuple[list[Json], set[str]]:
        """Return the messages to send, and the signatures of the thinking that was dropped."""
        messages, api = with_results(recorded, self._point.replacements), self.api
        if api is not self._point.api:
            return convert_messages(api, messages), set()
        if not api.signs_history:
            return list(map(api.self_contained, messages)), set()
        signed = {"model": self.agent.model, "system": self.agent.system}
        signed_tools = {"tools": self.agent.definitions, "messages": messages}
        stale = stale_thinking(self._past.context.seen(), signed | signed_tools)
        return edited(messages, lambda content: without_thinking(content, stale)), stale

    def _revision(self, index: int, new: Json) -> Revision:
        """Return a changed message as a revision. Adapting a reply to its server is no fault."""
        old = self._past.context.original(index)
        is_ours = self.api is not self._point.api or not self.api.signs_history
        if old and is_reply(old) and is_ours:
            edits = harmless_edits(old.content, as_blocks(new["content"]), signed=False)
            if edits is not None:
                extra = {key: new[key] for key in new if key not in ("role", "content")}
                return Revision(index=index, edits=edits, extra=extra)
        return Revision(index=index, message=new)

    def _kept_events(self) -> tuple[list[Event], dict[int, Json]]:
        """Return the events to keep and, by index, the messages that the model has not seen.

        Results in those messages are replaced in place, with no revision.
        """
        events, point = self._past.events[1:], self._point
        messages = [event for event in events if isinstance(event, Message)]
        new = with_results(list(map(as_sent, messages)), point.replacements)
        pairs = zip(reversed(messages), reversed(new), strict=True)
        unseen = {old.index: each for old, each in takewhile(lambda p: not is_reply(p[0]), pairs)}

        def kept(event: Event) -> Event:
            if isinstance(event, Message) and event.index in unseen:
                return msgspec.structs.replace(event, content=unseen[event.index]["content"])
            if isinstance(event, Request) and self.api is not point.api:
                return msgspec.structs.replace(event, api=event.api or point.api.name)
            return event

        return list(map(kept, events)), unseen

    def _notes(self, messages: list[Json], stale: set[str]) -> Iterator[str]:
        if self.api is not self._point.api:
            yield f"The history is carried over from {self._point.api.name}, without any thinking."
        if stale:
            yield f"Left out {count(len(stale), 'thinking block')} that a change had spoiled."
        if re.search(PLACEHOLDER, show([self.agent.system, messages])):
            yield "The log's secrets are masked, so the model is sent their placeholders."
            if self._runs_code:
                yield "A call that holds a placeholder of unknown value is not run, and ends a run."
        if settings := unsent_settings(self._past.context.settings, self.agent):
            yield f"The built-in loop does not send {', '.join(settings)}."
        if self._dropped_mcp_servers:
            yield "MCP servers are left out, since the provider would really call them."
        if self._past.context.interventions:
            yield "What the guard had added is left out."


class _ForkedRun(LoopRun):
    """Halts on a reply without calls that would end our loop, but not the user's own loop."""

    def __init__(
        self, recorder: Recorder, point: ForkPoint, agent: Agent, cap: Hook, warns: bool
    ) -> None:
        super().__init__(recorder, [note_once(point.note)] if point.note else [], warns=warns)
        self._hooks += (cap,)  # last, since it records the request, which the guard may edit
        self._toolbox = agent.toolbox
        is_ours = point.run.start.made_by_our_loop and not point.run.start.parent
        self._classifier = (
            point.sticking(agent.finish_tool) if point.stall and not is_ours else None
        )

    def append(self, message: Message) -> None:
        super().append(message)
        would_end = is_reply(message) and message.stop_reason in COMPLETE and not calls_in(message)
        if not (self._classifier and would_end):
            return
        if (reaction := self._classifier.reaction(message, self._toolbox)) != "answered":
            what = "carries the stall on" if reaction == "stuck" else "is a new one"
            detail = (
                f"The model's reply {what}, and only your own loop can answer it. "
                "Fork again with -- COMMAND to go further."
            )
            raise Halt(End(outcome="failed", reason=NO_RECORDED_RESULT, detail=detail))


def _is_mcp_server(server_tool: Json) -> bool:
    """Return whether a server tool is an MCP server. Every API names those with `mcp`."""
    return any(str(word).startswith("mcp") for word in (server_tool.get("type"), *server_tool))


def _with_built_in_tools(agent: Agent) -> Agent:
    """Return the agent with the real calculator and finish tool, where the run offered those."""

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


def _with_pending_results(past: Past, point: ForkPoint) -> Past:
    """Add results for the last tool calls, if the run ended while they were running."""
    *_, last = (event for event in past.events if isinstance(event, Message))
    # A client that drops its calls from the history asks again without their results.
    if not (is_reply(last) and calls_in(last) and last.index in past.context.indexes):
        return past
    turn = point.run.turn(point.turn - 1)
    known = {
        each.id: each.result for each in past.events if isinstance(each, ToolEnd) and each.result
    }
    replaced = (each for each in point.replacements if each.turn == turn.number)
    known |= {each.call.id: result_block(each.call.id, each.text) for each in replaced}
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
