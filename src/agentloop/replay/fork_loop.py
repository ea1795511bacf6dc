"""Continuing a forked run in the built-in agent loop."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from shlex import quote
from typing import Any

import msgspec

from agentloop.agent.clients import ModelClient, connect, is_scripted
from agentloop.agent.config import Agent
from agentloop.agent.defaults import MAX_TOKENS
from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.run import run_start
from agentloop.agent.tools import Tool
from agentloop.apis.base import Api
from agentloop.apis.wire import strip_wire
from agentloop.capture.guard import note_once
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.finish_tools import FinishDetector
from agentloop.diagnosis.settings import load_settings
from agentloop.errors import AgentloopError
from agentloop.replay.edits import for_live_server, for_other_api, stale_thinking, with_results
from agentloop.replay.fork import ForkPoint
from agentloop.replay.live_secrets import LiveSecrets
from agentloop.replay.recorded import (
    Past,
    betas_and_cache_markers,
    hosts_of,
    recorded_agent,
    unsent_settings,
)
from agentloop.replay.server_check import RunOrigin, require_server
from agentloop.stitch.edits import harmless_edits
from agentloop.trace.blocks import Call, as_blocks, as_sent, calls_in, prose_in, result_block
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
from agentloop.trace.jsontext import Json, dumps, show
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
        """Prepare the agent and its history. `changes` are fields of `Agent`."""
        self._point, self.api = point, api or point.api
        self._past = _with_pending_results(Past.before(point.run, point.turn), point)
        context = self._past.context
        self.assumed = list(point.assumed)
        """How the first request may differ from the recorded one, beyond the changes."""
        self._secrets, self._results = LiveSecrets(point.secrets), _RecordedResults(point)
        agent = self._changed_agent(changes)
        self._results.finish_tool = agent.finish_tool
        self.agent = (
            self._secrets.with_tools(agent, functions) if functions else _with_built_in_tools(agent)
        )
        self._recorded = {i: each for i in context.indexes if (each := context.message(i))}
        self.history = self._edited_history()
        """The messages that the model is to be sent."""
        if point.note and self.history[-1]["role"] == "assistant":
            raise AgentloopError(f"--note: turn {point.turn - 1} has no result to put it on.")
        self.assumed += self._other_assumptions(runs_code=bool(functions))

    def connect(self, base_url: str | None) -> ModelClient:
        """Return a model client that sends the recorded turn's beta header and cache markers."""
        model, point = self.agent.model, self._point
        if not is_scripted(model):
            origin = RunOrigin(hosts_of(point.run), point.api, point.verdict.model)
            require_server(origin, self.api, model, base_url)
        betas, markers = (
            betas_and_cache_markers(point.run, point.turn) if self.api is point.api else (None, {})
        )
        client = connect(model, base_url, self.api, betas)
        return client._replace(send=lambda request: client.send(with_markers(request, markers)))

    def resume(self, recorder: Recorder, client: ModelClient, *, warns: bool = True) -> LoopRun:
        """Write the kept turns to the new trace, and return a run that is ready for the next."""
        point, (events, context) = self._point, self._past
        recorder.masker.adopt(self._secrets.values)
        start = run_start(point.run.start.name, self.agent, recorder.limits, client)
        start.parent, start.time = point.parent, events[0].time
        start.host = start.host or point.run.start.host
        pairs = zip(self._recorded.items(), self.history, strict=True)
        changed = {index: new for (index, old), new in pairs if new != old}
        loop_run = _ForkedRun(recorder, point, self.agent, warns)
        loop_run.resume(
            [start, *self._kept_events(changed)],
            replace(context, revisions=context.revisions | changed),
        )
        for note in self.assumed:
            loop_run.note(note)
        if names := [tool.name for tool in self.agent.tools if tool.perform is self._results]:
            loop_run.note(f"With no --tools, recorded results answer {', '.join(names)}.")
        return loop_run

    def _changed_agent(self, changes: Json) -> Agent:
        """Return the recorded agent with these changes, and with recorded results for tools."""
        point, start = self._point, self._point.run.start
        agent = recorded_agent(start, self._past.context.settings, self._results)
        if agent.model.startswith("scripted:") and "model" not in changes:
            raise AgentloopError(
                "the trace names a script, which is opened only if you ask. To use it, "
                f"add --model {quote(agent.model)}"
            )
        if self.api is not point.api:
            agent = _portable_agent(agent)
        # The user's own loop would end on its finish tool, unless not doing so is the fault.
        own_finish = FinishDetector(load_settings(), None).tool_in(agent.toolbox)
        if not start.made_by_our_loop and own_finish not in point.verdict.tools:
            agent = replace(agent, finish_tool=agent.finish_tool or own_finish)
        if changes.keys() & {"tool_choice", "finish_tool"}:
            agent = replace(agent, forced_tool=None)
        harmless = tuple(each for each in agent.server_tools if not _is_mcp_server(each))
        if harmless != agent.server_tools:
            self.assumed += ["MCP servers are left out, since the provider would really call them."]
        return replace(agent, server_tools=harmless, **changes)

    def _edited_history(self) -> list[Json]:
        point, agent = self._point, self.agent
        messages = with_results(list(self._recorded.values()), point.replacements)
        if self.api is not point.api:
            self.assumed += [f"The history is converted from {point.api.name}, without thinking."]
            return for_other_api(self.api, messages)
        settings = {"model": agent.model, "system": agent.system, "tools": agent.definitions}
        recorded = self._past.context.seen()
        if stale := stale_thinking(self.api, recorded, {**settings, "messages": messages}):
            blocks = count(len(stale), "thinking block")
            self.assumed += [f"Left out {blocks} whose signature a change had made invalid."]
        return for_live_server(self.api, messages, stale)

    def _other_assumptions(self, *, runs_code: bool) -> Iterator[str]:
        if re.search(PLACEHOLDER, show([self.agent.system, self.history])):
            yield "The log's secrets are masked, so the model is sent their placeholders."
            if runs_code:
                yield "A call that holds a placeholder of unknown value is not run, and ends a run."
        if settings := unsent_settings(self._past.context.settings, self.agent):
            yield f"The built-in loop does not send {', '.join(settings)}."
        if self._past.context.interventions:
            yield "What the guard had added is left out."

    def _kept_events(self, changed: dict[int, Json]) -> Iterator[Event]:
        """Yield the kept turns' events, and then a revision for each `changed` message.

        A result that the model has not yet seen is replaced in place, and needs no revision.
        """
        events, point = self._past.events[1:], self._point
        messages = {each.index: as_sent(each) for each in events if isinstance(each, Message)}
        last_reply = max((each.index for each in events if is_reply(each)), default=-1)
        pairs = zip(messages, with_results([*messages.values()], point.replacements), strict=True)
        unseen = {index: new for index, new in pairs if index > last_reply}
        for event in events:
            if isinstance(event, Message) and event.index in unseen:
                yield msgspec.structs.replace(event, content=unseen[event.index]["content"])
            elif isinstance(event, Request) and self.api is not point.api:
                yield msgspec.structs.replace(event, api=event.api or point.api.name)
            else:
                yield event
        yield from (self._revision(i, new) for i, new in changed.items() if new != unseen.get(i))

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


class _ForkedRun(LoopRun):
    """Halts on a reply without calls that would end our loop, but not the user's own loop."""

    def __init__(self, recorder: Recorder, point: ForkPoint, agent: Agent, warns: bool) -> None:
        super().__init__(recorder, [note_once(point.note)] if point.note else [], warns=warns)
        self._point, self._agent = point, agent

    def append(self, message: Message) -> None:
        super().append(message)
        point, agent = self._point, self._agent
        is_ours = point.run.start.made_by_our_loop and not point.run.start.parent
        would_end = is_reply(message) and message.stop_reason in COMPLETE and not calls_in(message)
        if is_ours or not (would_end and point.stall):
            return
        reaction = point.classifier(agent.finish_tool).reaction(message, agent.toolbox)
        if reaction != "answered":
            what = "continues the stall" if reaction == "stuck" else "is a new one"
            detail = (
                f"The model's reply {what}, and only your own loop can answer it. "
                "Fork again with -- COMMAND to go further."
            )
            raise Halt(End(outcome="failed", reason=NO_RECORDED_RESULT, detail=detail))


class _RecordedResults:
    """Answers a call with the parent's result for the same call: the next, or else the latest."""

    def __init__(self, point: ForkPoint) -> None:
        self.finish_tool: str | None = None
        """A call to this tool ends the run, and so needs no recorded result."""
        replaced = {(each.turn, each.call.id): each.text for each in point.replacements}
        self._latest: dict[bytes, Json] = {}
        self._upcoming: dict[bytes, deque[Json]] = defaultdict(deque)
        fixed = {}
        for turn in point.run.turns():
            for call in turn.calls:
                key, block = _key_of(call), point.run.result_block(call)
                if (text := replaced.get((turn.number, call.id))) is not None:
                    fixed[key] = result_block(call.id, text)
                elif block and turn.number < point.turn:
                    self._latest[key] = block
                elif block and key not in fixed:
                    self._upcoming[key].append(block)
        self._latest |= fixed

    def __call__(self, call: Call) -> Json:
        key = _key_of(call)
        if self._upcoming[key]:
            self._latest[key] = self._upcoming[key].popleft()
        if key in self._latest:
            return {**strip_wire(self._latest[key]), "tool_use_id": call.id}
        if call.name == self.finish_tool:
            return result_block(call.id, "The run is over.")
        detail = (
            f"The model called {call.describe()}, for which the trace has no result. "
            "Fork again with --tools, or with -- COMMAND, to run your own tools."
        )
        raise Halt(End(outcome="failed", reason=NO_RECORDED_RESULT, detail=detail))


def _key_of(call: Call) -> bytes:
    return dumps([call.name, call.arguments], sort_keys=True)


def _is_mcp_server(server_tool: Json) -> bool:
    """Return whether a server tool is an MCP server. Every API names those with `mcp`."""
    return any(str(word).startswith("mcp") for word in (server_tool.get("type"), *server_tool))


def _portable_agent(agent: Agent) -> Agent:
    """Return the agent without its API's own settings and the provider's own (typed) tools."""
    tools = []
    for tool in agent.tools:
        if "input_schema" in (own := tool.definition) or "type" not in own:
            kept = {key: own[key] for key in ("name", "description", "input_schema") if key in own}
            tools.append(Tool({"input_schema": {"type": "object"}} | kept, tool.perform))
    return replace(
        agent,
        system=prose_in(as_blocks(agent.system)) or None,
        tools=tuple(tools),
        max_tokens=agent.max_tokens or MAX_TOKENS,
        server_tools=(),
        settings={},
    )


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
