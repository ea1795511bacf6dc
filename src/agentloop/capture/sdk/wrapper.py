"""Implements `agentloop.record`, which returns a recorded copy of an SDK client."""

import os
import sys
from typing import TypeVar

from agentloop.capture.callbacks import OnRunaway
from agentloop.capture.destination import output_path
from agentloop.capture.limits import GuardMode, Limits, guard_fields
from agentloop.capture.sdk.recording import ClientRecording

Client = TypeVar("Client")
"""Any client of those SDKs: sync or async, for Azure, Bedrock, Vertex and so on."""


def record(
    client: Client,
    *,
    path: str | os.PathLike[str] | None = None,
    name: str | None = None,
    guard: bool | GuardMode = False,
    on_runaway: OnRunaway | None = None,
    max_steps: int | None = None,
    deadline: float | None = None,
    max_cost: float | None = None,
) -> Client:
    """Return a copy of an anthropic, openai or google-genai client that records its runs.

    Each conversation becomes a run, called `name` or else what its requests call it. `path` is a
    file or a folder, and by default `traces/`. The trace is complete when the copy is closed, as by
    `with`, or else when it is dropped or the program exits. The original client is neither recorded
    nor closed. Once closed, a copy with `max_cost` refuses requests.

    Threads, tasks and worker processes may share the copy. Each worker writes a trace beside the
    first, and `max_cost` holds for them all together.

    `guard` is "stop" (or True), "steer" or "observe". Once the guard or a limit has ended a run,
    its requests raise the SDK's own error for a bad request, which is also a `Stopped`. After the
    guard's stop, a person's new request goes through. `deadline` cuts short a request that hangs,
    but not a tool, a flowing stream or the SDK's wait to retry.

    `on_runaway` is called with the verdict, once for each run that runs away. It needs no `guard`
    and may be async, on asyncio. The request waits for it. If it raises, that is logged and the
    agent goes on.
    """
    limits = Limits(max_steps, deadline, max_cost, *guard_fields(guard))
    caller = sys._getframe(1)
    site = os.path.realpath(caller.f_code.co_filename), caller.f_lineno
    recording = ClientRecording(output_path(path), name, limits, on_runaway=on_runaway, site=site)
    wrapped: Client = recording.wrap(client)
    return wrapped
