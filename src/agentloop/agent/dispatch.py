"""One result for every call, whatever the call or the tool does."""

import re
import time
import traceback
from functools import partial
from pathlib import Path

from agentloop.agent.config import Agent
from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.tools import sendable
from agentloop.agent.waiting import Waiter
from agentloop.capture.recorder import Recorder
from agentloop.trace.blocks import Call, result_block
from agentloop.trace.events import ToolEnd, ToolStart
from agentloop.trace.jsontext import Json
from agentloop.trace.text import duration

_LONGEST_ERROR = 2000
_CALLERS = ("agentloop.agent.waiting", "agentloop.agent.tools", "pydantic.", "asyncio.")
_FRAMES = r"Traceback \(most recent call last\):\n(?:[ \t].*\n)*"


def dispatch(
    calls: list[Call], agent: Agent, run: LoopRun, waiter: Waiter, *, cut_off: bool
) -> list[Json]:
    """Run the valid calls one after another, since a later one may rely on an earlier."""
    results = []
    for call in calls:
        if fault := agent.toolbox.fault(call, cut_off=cut_off):
            results.append(_error(call, fault.message))
            continue
        result, ended = _run(call, agent, run.recorder, waiter)
        if call is not calls[-1]:
            ended.result = result  # kept at once, in case a later call never returns
        run.recorder.record(ended)
        results.append(result)
    return results


def _run(call: Call, agent: Agent, recorder: Recorder, waiter: Waiter) -> tuple[Json, ToolEnd]:
    tool = next((tool for tool in agent.tools if tool.name == call.name), None)
    if tool is None:  # the toolbox cannot judge a name where no tool is offered
        return _error(call, f"There is no tool {call.name!r}."), ToolEnd(id=call.id)
    left = recorder.seconds_left()
    if left == 0:
        raise Halt(recorder.limits.out_of_time())
    patience = min(filter(None, (agent.tool_timeout, left)), default=None)

    recorder.record(ToolStart(id=call.id, name=call.name))
    started = time.monotonic()
    done = waiter.attempt(partial(tool.perform, call), patience)
    ended = ToolEnd(id=call.id, seconds=round(time.monotonic() - started, 3))

    if done is None:
        fate = f"{call.name} did not return in {duration(patience or 0)} and was abandoned."
        fate += " It may still take effect."
        if patience == left:
            raise Halt(recorder.limits.out_of_time(fate))
        ended.timed_out = True
        return _error(call, f"TimeoutError: {fate} Check before you call it again."), ended
    if isinstance(error := done.exception(), Halt):  # from a fork's stand-in for the tool
        recorder.record(ended)
        raise error
    if error is not None:
        ended.traceback = _traceback(error)
        return _error(call, recorder.masker.text(_summary(error))[:_LONGEST_ERROR]), ended
    return done.result(), ended


def _error(call: Call, text: str) -> Json:
    return result_block(call.id, sendable(text), is_error=True)


def _summary(error: BaseException) -> str:
    """The type and the message, less any traceback that a subprocess put in the message."""
    message = re.sub(_FRAMES, "", str(error)).strip()
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _traceback(error: BaseException) -> str:
    """From the tool's own frame on, and with short paths, so that it reads the same anywhere."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_CALLERS):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return text.replace(f'File "{Path.cwd()}/', 'File "')
