"""Replaying a run of the built-in loop from its trace, with no model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import msgspec

from agentloop.agent.clients import ModelClient
from agentloop.agent.config import Agent
from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.run import carry_out
from agentloop.agent.tools import Tool
from agentloop.agent.waiting import Waiter
from agentloop.apis.base import Api
from agentloop.apis.registry import api_named
from agentloop.capture.recorder import Recorder
from agentloop.errors import AgentloopError
from agentloop.replay.comparison import Comparison
from agentloop.replay.live_secrets import LiveSecrets
from agentloop.replay.playback import OVER, Playback
from agentloop.replay.recorded import LoadedLog, Past, recorded_agent
from agentloop.trace.blocks import Call, answered_id, calls_in
from agentloop.trace.events import NO_RECORDED_RESULT, End, Message
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json


def require_our_loop(log: LoadedLog, runs: list[RunIndex], api: Api | None) -> None:
    """Raise unless the built-in loop recorded these runs, and on `api` if that is given.

    A trace holds no code, so any other agent has to be run to make its requests.
    """
    if not all(run.start.made_by_our_loop for run in runs):
        raise AgentloopError(
            f"{log.source} was not recorded from the built-in loop. Replay it to the program that "
            f"made the requests: agentloop replay {log.source} -- COMMAND"
        )
    for spoken in {api_named(run.start.api) for run in runs} - {api} if api else ():
        raise AgentloopError(
            f"{log.source} was recorded on {spoken.name}, and is replayed on that. "
            "To go on with another --api, fork it."
        )


def replay_loop(
    run: RunIndex, functions: Sequence[Callable[..., Any]] | None, comparison: Comparison
) -> Playback:
    """Replay a run of our loop. A fork is replayed from where it left its parent."""
    first = (run.start.parent and run.start.parent.turn) or 0
    playback = Playback([run], comparison, first_turn=first, restores_secrets=False)
    if not playback.tapes:
        return playback
    (tape,), loop_run = playback.tapes, _CheckedRun(run, playback)
    past = Past.before(run, tape.current.turn)
    loop_run.resume(*past)
    agent = recorded_agent(run.start, past.context.settings, loop_run.recorded_result)
    real = loop_run.secrets.with_tools(agent, functions) if functions else agent
    offline = ModelClient(tape.api, send=lambda _: tape.api.refusal(OVER))
    end = carry_out(offline, _with_real_tools(real, agent), loop_run, _NoDelayWaiter())

    if end.reason == NO_RECORDED_RESULT and functions:  # a call held a secret of unknown value
        playback.diverge(run, loop_run.turns - 1, str(end.detail))
    playback.finish(f"the run ended ({end.outcome})")
    if differences := list(comparison.differences(agent.definitions, real.definitions, "tools")):
        what = "every result is the same, but the tools' definitions differ."
        playback.diverge(run, 0, what, differences)
    if not run.was_cut_short and end.outcome != run.outcome:
        differences = list(comparison.differences(run.outcome, end.outcome, "outcome"))
        playback.diverge(run, len(run.turn_places), "the ending differs.", differences)
    return playback


class _NoDelayWaiter(Waiter):
    def pause(self, seconds: float) -> None:
        """Skip the wait, since a recorded failure does not clear with time."""


class _CheckedRun(LoopRun):
    """Compares each turn's tool results with the recorded ones, and continues with the latter."""

    def __init__(self, run: RunIndex, playback: Playback) -> None:
        super().__init__(Recorder(None), [playback.before_request])
        self._run, self._playback = run, playback
        self.secrets = LiveSecrets()
        self._calls: list[Call] = []
        self._recorded = Message(role="user", producer="tool", content=[])
        """The message that answered those calls."""

    def append(self, message: Message) -> None:
        super().append(message)
        if calls := calls_in(message):
            # Calls that were never answered are not run: one of them may be what hung.
            self._calls, self._recorded = calls, self._run.message(message.index + 1) or self._end()

    def recorded_result(self, call: Call) -> Json:
        return next(each for each in self._recorded.content if answered_id(each) == call.id)

    def answer(self, results: list[Json]) -> None:
        comparison, blocks = self._playback.comparison, self._recorded.content
        for call, recorded, result in zip(self._calls, blocks, results, strict=False):
            if not comparison.is_same(recorded, result):
                what = f"the result of {call.describe()} differs."
                differences = comparison.differences(recorded, result)
                self._playback.diverge(self._run, self.turns - 1, what, differences)
                self._end()
            self.secrets.learn(recorded, result)
        self.append(msgspec.structs.replace(self._recorded, run=0))  # with any guard's warning

    def _end(self) -> NoReturn:
        raise Halt(End(outcome=self._run.outcome))


def _with_real_tools(real: Agent, recorded: Agent) -> Agent:
    """Return the recorded agent, running the real tools under their recorded definitions.

    A reworded definition would otherwise hide a changed result.
    """
    performs = {tool.name: tool.perform for tool in real.tools}
    if missing := [tool.name for tool in recorded.tools if tool.name not in performs]:
        raise AgentloopError(f"--tools lacks what the run was recorded with: {', '.join(missing)}.")
    tools = tuple(Tool(tool.definition, performs[tool.name]) for tool in recorded.tools)
    return replace(recorded, tools=tools)
