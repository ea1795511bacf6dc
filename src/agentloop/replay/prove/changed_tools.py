"""Detecting whether the user's --tools behave differently from the recorded tools."""

from contextlib import closing
from functools import partial

from agentloop.agent.config import Agent
from agentloop.agent.messages import Halt
from agentloop.agent.waiting import Waiter
from agentloop.errors import AgentloopError
from agentloop.replay.comparison import is_same_but_for_secrets
from agentloop.replay.fork import ForkPoint
from agentloop.trace.blocks import Call, result_of
from agentloop.trace.jsontext import Json


def tools_have_changed(point: ForkPoint, agent: Agent, recorded: Agent) -> bool:
    """Return whether the tools have changed, by rerunning the calls of the turn before the fork."""
    if point.run.start.made_by_our_loop and agent.definitions != recorded.definitions:
        return True
    calls = point.run.turn(point.turn - 1).calls if point.turn else ()
    with closing(Waiter()) as waiter:
        return any(_result_differs(call, agent, waiter) for call in calls if call.result)


def _result_differs(call: Call, agent: Agent, waiter: Waiter) -> bool:
    assert call.result is not None
    tool = next((tool for tool in agent.tools if tool.name == call.name), None)
    if tool is None or agent.toolbox.fault(call):
        return not call.result.is_error
    done = waiter.attempt(partial(tool.perform, call), agent.tool_timeout)
    if done is None:
        return not call.result.is_error
    if isinstance(error := done.exception(), Halt):
        raise AgentloopError(str(error.end.detail))
    if error is not None:
        said, recorded = str(error).strip(), call.result.text
        return not (said in recorded or is_same_but_for_secrets(recorded.partition(": ")[2], said))
    result: Json = done.result()
    return not is_same_but_for_secrets(call.result.text, result_of(result).text)
