"""Running an agent again, our loop or someone's program, against a trace and with no model."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import msgspec

from agentloop.agent.clients import in_process
from agentloop.agent.config import Agent
from agentloop.agent.conversation import Conversation, Halt
from agentloop.agent.run import carry_out
from agentloop.agent.tools import Tool
from agentloop.agent.waiting import Waiter
from agentloop.apis.base import Response, api_error, write_reply
from agentloop.capture.program import GRACE, run_behind
from agentloop.capture.proxy import Proxy
from agentloop.capture.recorder import Recorder
from agentloop.capture.wiretap import RefusedError, Wiretap
from agentloop.errors import AgentloopError
from agentloop.replay.comparison import Comparison
from agentloop.replay.playback import Divergence, Playback, Tape, exchanges_in, scratch_recorder
from agentloop.replay.recorded import Past, recorded_agent, was_cut_short
from agentloop.trace.blocks import Call, calls_in
from agentloop.trace.events import End, Failure, Message, RunStart
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json

_NO_ANSWER = api_error(400, "agentloop_stopped", "The recording has no answer.")


def replay_loop(
    run: RunIndex, functions: Sequence[Callable[..., Any]] | None, comparison: Comparison
) -> Playback:
    """Replay a run of our loop. A fork is replayed from where it left its parent."""
    first = run.start.parent.turn if run.start.parent else 0
    exchanges = [each for each in exchanges_in(run) if each.turn >= first]
    playback = Playback([Tape(run, exchanges)] if exchanges else [], comparison)
    if not exchanges:
        return playback

    def serve(body: Json) -> Response | None:
        return write_reply(playback.answer(body) or _NO_ANSWER, stream=True)

    with scratch_recorder() as recorder:
        chat = _CheckedConversation(recorder, run, playback, comparison)
        past = Past.before(run, exchanges[0].turn)
        chat.resume(*past)
        agent = recorded_agent(run.start, past.context.settings, chat.recorded_result)
        real = agent.with_tools(functions) if functions else agent
        end = carry_out(in_process(serve), _performing_as(real, agent), chat, _Impatient())
    playback.finish(f"the run ended ({end.outcome})")
    playback.divergence = playback.divergence or _last_checks(run, end, agent, real, comparison)
    return playback


class _Impatient(Waiter):
    def pause(self, seconds: float) -> None:
        """A recorded failure does not clear with time."""


class _CheckedConversation(Conversation):
    """Checks each turn's results against the recorded ones, and goes on with those."""

    def __init__(
        self, recorder: Recorder, run: RunIndex, playback: Playback, comparison: Comparison
    ) -> None:
        super().__init__(recorder)
        self._run, self._playback, self._comparison = run, playback, comparison
        self._calls: list[Call] = []
        self._recorded = Message(role="user", producer="tool", content=[])
        """The message that answered those calls."""

    def append(self, message: Message) -> None:
        super().append(message)
        if calls := calls_in(message):
            # Calls that were never answered are not run: one of them may be what hung.
            self._calls, self._recorded = calls, self._run.message(message.index + 1) or self._end()

    def recorded_result(self, call: Call) -> Json:
        return next(each for each in self._recorded.content if each.get("tool_use_id") == call.id)

    def answer(self, results: list[Json]) -> None:
        for call, recorded, result in zip(
            self._calls, self._recorded.content, results, strict=False
        ):
            if differences := tuple(self._comparison.differences(recorded, result)):
                what = f"the result of {call.describe()} differs."
                run, turn = self._run.start.run, self.turns - 1
                self._playback.divergence = Divergence(run, turn, what, differences)
                self._end()
        self.append(msgspec.structs.replace(self._recorded, run=0))  # with any guard's warning

    def _end(self) -> NoReturn:
        raise Halt(End(outcome=self._run.outcome))


def _performing_as(real: Agent, recorded: Agent) -> Agent:
    """With the recorded definitions, so that a reworded one does not hide a changed result."""
    performs = {tool.name: tool.perform for tool in real.tools}
    if missing := [tool.name for tool in recorded.tools if tool.name not in performs]:
        raise AgentloopError(f"--tools lacks what the run was recorded with: {', '.join(missing)}.")
    tools = tuple(Tool(tool.definition, performs[tool.name]) for tool in recorded.tools)
    return replace(recorded, tools=tools)


def _last_checks(
    run: RunIndex, end: End, recorded: Agent, real: Agent, comparison: Comparison
) -> Divergence | None:
    if differences := tuple(
        comparison.differences(recorded.definitions, real.definitions, "tools")
    ):
        what = "every result is the same, but the model would be told otherwise about the tools."
        return Divergence(run.start.run, 0, what, differences)
    if not was_cut_short(run) and end.outcome != run.outcome:
        differences = tuple(comparison.differences(run.outcome, end.outcome, "outcome"))
        return Divergence(run.start.run, len(run.turn_places), "the ending differs.", differences)
    return None


# Shaped like a key, so that it is masked wherever the recorded one was.
_DUMMY_KEY = "sk-ant-dummy-for-agentloop-replay"
_DIVERGED = End(outcome="failed", detail="This request is not in the recording.")
_OVER = End(outcome="interrupted", detail="The recording was cut short here, and so is its replay.")


class Replayed(NamedTuple):
    playback: Playback
    status: int
    """The program's own, unless it diverged or was cut short as the recording was."""
    refused: list[str]
    """What it asked of other endpoints, by method and path."""


def replay_program(runs: list[RunIndex], command: list[str], comparison: Comparison) -> Replayed:
    tapes = [Tape(run, exchanges_in(run)) for run in runs if run.request_places]
    playback = Playback(tapes, comparison)
    environment = {**os.environ, "ANTHROPIC_API_KEY": _DUMMY_KEY}
    if "ANTHROPIC_AUTH_TOKEN" in environment:
        environment["ANTHROPIC_AUTH_TOKEN"] = _DUMMY_KEY
    with scratch_recorder() as recorder:
        proxy = _Server(playback, Wiretap(recorder, RunStart())).proxy
        status = run_behind(proxy, command, environment)
    signalled = status > 128
    playback.finish(f"the program ended (status {status})")
    if not signalled and (playback.divergence or playback.overrun or proxy.halt):
        status = int(playback.divergence is not None)
    return Replayed(playback, status, list(proxy.unrecorded))


class _Server:
    """Past the end of a run that was cut short, the program is refused, and soon terminated."""

    def __init__(self, playback: Playback, wiretap: Wiretap) -> None:
        self.proxy = Proxy(wiretap, None, self._answer)
        self._playback = playback
        self._cut_short = any(was_cut_short(tape.run) for tape in playback.tapes)
        self._countdown: asyncio.TimerHandle | None = None

    def _answer(self, body: Json) -> Message | Failure | End:
        playback = self._playback
        answer = playback.answer(body)
        if playback.divergence:
            return _DIVERGED
        if answer and self._countdown:  # other runs are still being played
            self._countdown.cancel()
            self._countdown = None
        if not self._countdown and (answer is None or (self._cut_short and playback.played_out)):
            self._countdown = asyncio.get_running_loop().call_later(GRACE, self._halt)
        return answer or RefusedError(_OVER).failure

    def _halt(self) -> None:
        self.proxy.halt = _OVER
