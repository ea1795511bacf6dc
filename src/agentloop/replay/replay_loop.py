"""Replaying a run of the built-in loop from its trace, with no model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import msgspec

from agentloop.agent.config import Agent
from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.retries import ModelClient
from agentloop.agent.run import carry_out
from agentloop.agent.tools import Tool
from agentloop.agent.waiting import Waiter
from agentloop.apis.base import Api
from agentloop.apis.registry import api_named
from agentloop.capture.recorder import Recorder
from agentloop.errors import AgentloopError
from agentloop.replay.comparison import Comparison, Divergence
from agentloop.replay.live_secrets import LiveSecrets
from agentloop.replay.playback import OVER, Playback, scratch_recorder
from agentloop.replay.recorded import LoadedLog, Past, recorded_agent
from agentloop.replay.tape import Tape, exchanges_in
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
    exchanges = [each for each in exchanges_in(run) if each.turn >= first]
    playback = Playback([Tape(run, exchanges)] if exchanges else [], comparison, restores=False)
    if not exchanges:
        return playback

    with scratch_recorder() as recorder:
        loop_run = _CheckedRun(recorder, run, playback, comparison)
        past = Past.before(run, exchanges[0].turn)
        loop_run.resume(*past)
        agent = recorded_agent(run.start, past.context.settings, loop_run.recorded_result)
        real = loop_run.secrets.with_tools(agent, functions) if functions else agent
        api = api_named(run.start.api)
        offline = ModelClient(api, send=lambda _: api.refusal(OVER))
        end = carry_out(offline, _with_real_tools(real, agent), loop_run, _NoDelayWaiter())
    if end.reason == NO_RECORDED_RESULT and functions:  # a call held a secret of unknown value
        turn, why = loop_run.turns - 1, str(end.detail)
        playback.divergence = Divergence(turn, [], run=run.start.run, what=why)
    playback.finish(f"the run ended ({end.outcome})")
    playback.divergence = playback.divergence or _final_divergence(
        run, end, agent, real, comparison
    )
    return playback


class _NoDelayWaiter(Waiter):
    def pause(self, seconds: float) -> None:
        """Skip the wait, since a recorded failure does not clear with time."""


class _CheckedRun(LoopRun):
    """Compares each turn's tool results with the recorded ones, and continues with the latter."""

    def __init__(
        self, recorder: Recorder, run: RunIndex, playback: Playback, comparison: Comparison
    ) -> None:
        super().__init__(recorder, [playback.before_request])
        self._run, self._playback, self._comparison = run, playback, comparison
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
        for call, recorded, result in zip(
            self._calls, self._recorded.content, results, strict=False
        ):
            if not self._comparison.is_same(recorded, result):
                differences = list(self._comparison.differences(recorded, result))
                what = f"the result of {call.describe()} differs."
                run, turn = self._run.start.run, self.turns - 1
                self._playback.divergence = Divergence(turn, differences, run=run, what=what)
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


def _final_divergence(
    run: RunIndex, end: End, recorded: Agent, real: Agent, comparison: Comparison
) -> Divergence | None:
    if differences := list(comparison.differences(recorded.definitions, real.definitions, "tools")):
        what = "every result is the same, but the model would be told otherwise about the tools."
        return Divergence(0, differences, run=run.start.run, what=what)
    if not run.was_cut_short and end.outcome != run.outcome:
        differences = list(comparison.differences(run.outcome, end.outcome, "outcome"))
        what = "the ending differs."
        return Divergence(len(run.turn_places), differences, run=run.start.run, what=what)
    return None
