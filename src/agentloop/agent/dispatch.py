"""Runs the model's tool calls, and returns a result for each, even if it is invalid or fails."""

import re
import time
import traceback
from functools import partial
from pathlib import Path

from agentloop.agent.config import Agent
from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.tools import escape_surrogates
from agentloop.agent.waiting import Waiter
from agentloop.capture.recorder import Recorder
from agentloop.trace.blocks import Call, result_block
from agentloop.trace.events import ToolEnd, ToolStart
from agentloop.trace.jsontext import Json
from agentloop.trace.text import duration

_LONGEST_ERROR = 2000
_WRAPPER_MODULES = ("agentloop.agent.waiting", "agentloop.agent.tools", "pydantic.", "asyncio.")
_TRACEBACK_PATTERN = r"Traceback \(most recent call last\):\n(?:[ \t].*\n)*"


def dispatch(
    calls: list[Call], agent: Agent, run: LoopRun, waiter: Waiter, *, cut_off: bool
) -> list[Json]:
    """Run the valid calls one after another, since a later one may rely on an earlier."""
    results = []
    for call in calls:
        if fault := agent.toolbox.fault(call, cut_off=cut_off):
            results.append(_error_result(call, fault.message))
            continue
        result, ended = _run_call(call, agent, run.recorder, waiter)
        if call is not calls[-1]:
            ended.result = result  # kept at once, in case a later call never returns
        run.recorder.record(ended)
        results.append(result)
    return results


def _run_call(call: Call, agent: Agent, recorder: Recorder, waiter: Waiter) -> tuple[Json, ToolEnd]:
    tool = next((tool for tool in agent.tools if tool.name == call.name), None)
    if tool is None:  # the toolbox cannot judge a name where no tool is offered
        return _error_result(call, f"There is no tool {call.name!r}."), ToolEnd(id=call.id)
    left = recorder.seconds_left()
    if left == 0:
        raise Halt(recorder.limits.out_of_time())
    timeout = min(filter(None, (agent.tool_timeout, left)), default=None)

    recorder.record(ToolStart(id=call.id, name=call.name))
    started = time.monotonic()
    done = waiter.attempt(partial(tool.perform, call), timeout)
    ended = ToolEnd(id=call.id, seconds=round(time.monotonic() - started, 3))

    if done is None:
        detail = f"{call.name} did not return in {duration(timeout or 0)} and was abandoned."
        detail += " It may still take effect."
        if timeout == left:
            raise Halt(recorder.limits.out_of_time(detail))
        ended.timed_out = True
        return _error_result(call, f"TimeoutError: {detail} Check before you call it again."), ended
    if isinstance(error := done.exception(), Halt):  # from a fork's stand-in for the tool
        recorder.record(ended)
        raise error
    if error is not None:
        ended.traceback = _format_traceback(error)
        told = recorder.masker.text(_format_error(error))[:_LONGEST_ERROR]
        return _error_result(call, told), ended
    return done.result(), ended


def _error_result(call: Call, text: str) -> Json:
    return result_block(call.id, escape_surrogates(text), is_error=True)


def _format_error(error: BaseException) -> str:
    """Return the error's type and message, without any traceback that is inside the message."""
    message = re.sub(_TRACEBACK_PATTERN, "", str(error)).strip()
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _format_traceback(error: BaseException) -> str:
    """Format a traceback from the tool's frame on, with relative paths that read alike anywhere."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_WRAPPER_MODULES):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return text.replace(f'File "{Path.cwd()}/', 'File "')
