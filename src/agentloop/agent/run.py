"""Sets up, runs and closes a run of the built-in loop, and implements `agentloop.run`."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from agentloop.agent import defaults
from agentloop.agent.clients import ModelClient, connect
from agentloop.agent.config import Agent
from agentloop.agent.loop import run_loop
from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.tools import escape_surrogates
from agentloop.agent.waiting import Waiter
from agentloop.apis.registry import api_named
from agentloop.capture.alerts import OnRunaway
from agentloop.capture.destination import output_path
from agentloop.capture.limits import GuardMode, Limits, guard_fields
from agentloop.capture.recorder import Listener, Recorder
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import make_message, prose_in, text_block
from agentloop.trace.events import End, Message, Outcome, RunStart
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line


@dataclass(frozen=True)
class RunResult:
    """How a run ended, with the work so far if it did not finish. Nothing in it is masked."""

    outcome: Outcome
    reason: str | None
    """A stop reason, an API error, `finish_tool`, `guard`, or the name of a limit."""
    content: list[Json]
    """The blocks of the model's last turn."""
    payload: Json | None
    """The arguments of the finish tool, if its call ended the run."""
    messages: list[Json]
    """The whole conversation."""
    verdict: Verdict
    path: Path
    """The trace."""

    @property
    def text(self) -> str:
        """The prose of the model's last turn."""
        return prose_in(self.content)


def run(
    prompt: str,
    *,
    tools: Iterable[Callable[..., Any]] | None = None,
    api: str | None = None,
    model: str | None = None,
    system: str | None = None,
    tool_choice: defaults.ToolChoice | None = None,
    finish_tool: str | None = None,
    tool_timeout: float | None = defaults.TOOL_TIMEOUT,
    max_tokens: int = defaults.MAX_TOKENS,
    max_steps: int | None = defaults.MAX_STEPS,
    deadline: float | None = defaults.DEADLINE,
    max_cost: float | None = None,
    guard: bool | GuardMode = False,
    on_runaway: OnRunaway | None = None,
    base_url: str | None = None,
    path: str | os.PathLike[str] | None = None,
    name: str | None = None,
) -> RunResult:
    """Run the built-in loop on `prompt`, and record it at `path` or under `traces/`.

    The options are those of `agentloop record`; None lifts a limit. `tools` are typed, documented
    functions, sync or async, and the default is the calculator. `guard` and `on_runaway` are as for
    `agentloop.record`. A run that cannot start raises `AgentloopError`. One that starts returns,
    however it ends, unless a signal ends it.

    It blocks, and works from any thread. In async code, call it through `asyncio.to_thread`.
    """
    if isinstance(tools, str) or callable(tools):
        raise AgentloopError("tools must be a list of functions.")
    message, chosen_api = first_message(prompt), api_named(api)
    limits = Limits(max_steps, deadline, max_cost, *guard_fields(guard))
    agent = Agent(
        model=model or defaults.MODELS[chosen_api.name],
        system=system,
        tool_choice=defaults.tool_choice(tool_choice, own_tools=tools is not None),
        finish_tool=finish_tool,
        tool_timeout=tool_timeout,
        max_tokens=max_tokens,
    ).with_tools(tools)
    client = connect(agent.model, base_url, chosen_api)
    recorder = open_recorder(client, agent, limits, output_path(path), name or prompt)
    recorder.on_runaway = on_runaway
    loop_run = begin(message, agent, recorder, client, name)
    end = carry_out(client, agent, loop_run)
    turns = [message["content"] for message in loop_run.messages if message["role"] == "assistant"]
    return RunResult(
        outcome=end.outcome,
        reason=end.reason,
        content=turns[-1] if turns else [],
        payload=(end.work or {}).get("payload"),
        messages=loop_run.messages,
        verdict=recorder.verdicts()[0],
        path=recorder.path,
    )


def open_recorder(
    client: ModelClient,
    agent: Agent,
    limits: Limits,
    path: Path | None,
    name: str,
    listener: Listener | None = None,
) -> Recorder:
    """Create the recorder. Limits that cannot be enforced raise before any file is made."""
    if refusal := limits.refusal(agent.model):
        raise AgentloopError(refusal)
    return Recorder(path, name, limits, secrets=client.secrets, listener=listener)


def run_start(name: str | None, agent: Agent, limits: Limits, client: ModelClient) -> RunStart:
    """Build the `RunStart`, whose options, with the `setup` lines, suffice to rerun the loop."""
    options = {"tool_choice": agent.tool_choice, "tool_timeout": agent.tool_timeout}
    options |= limits.as_options()
    return RunStart(
        name=name,
        origin="loop",
        api=client.api.name,
        host=client.host,
        finish_tool=agent.finish_tool,
        options=options,
    )


def first_message(prompt: str) -> Message:
    if not prompt.strip():
        raise AgentloopError("the prompt is empty.")
    return make_message("user", [text_block(escape_surrogates(prompt))])


def begin(
    message: Message,
    agent: Agent,
    recorder: Recorder,
    client: ModelClient,
    name: str | None = None,
) -> LoopRun:
    """Open a run with this message, which also names it by default."""
    name = name or one_line(recorder.masker.text(prose_in(message.content)), 60)
    recorder.record(run_start(name, agent, recorder.limits, client))
    loop_run = LoopRun(recorder)
    loop_run.append(message)
    return loop_run


def carry_out(
    client: ModelClient, agent: Agent, loop_run: LoopRun, waiter: Waiter | None = None
) -> End:
    """Run the loop, and close the trace with its outcome. Then re-raise any interruption."""
    try:
        with closing(client), closing(waiter or Waiter()) as waiter, raising_on_sigterm():
            end = run_loop(client, agent, loop_run, waiter)
    except Halt as halt:
        end = halt.end
    except (KeyboardInterrupt, SystemExit) as interruption:
        name = "SIGINT" if isinstance(interruption, KeyboardInterrupt) else "SIGTERM"
        end = End(outcome="interrupted", reason=name, detail=f"The run was ended by {name}.")
        raise
    except BaseException as error:
        end = End(outcome="failed", reason=type(error).__name__, detail=str(error))
        raise
    finally:
        loop_run.close(end)
    guard_end = loop_run.recorder.runs[0].guard_end
    return msgspec.structs.replace(guard_end, work=end.work) if guard_end else end


@contextmanager
def raising_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does, unless the program handles it itself."""
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    )
    if ours:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def signal_behind(interruption: KeyboardInterrupt | SystemExit) -> int:
    """Return the signal that raised this exception inside `raising_on_sigterm`."""
    return signal.SIGTERM if isinstance(interruption, SystemExit) else signal.SIGINT
