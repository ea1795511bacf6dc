"""Calls the user's `on_runaway` callback, which may be sync or async."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from agentloop.capture.logs import log_warning
from agentloop.diagnosis.verdict import Verdict
from agentloop.trace.text import one_line

OnRunaway = Callable[[Verdict], object]

_CALLBACK_TIMEOUT = 10.0
"""Seconds to wait for async callbacks when a run ends."""
_tasks: set[asyncio.Task[None]] = set()
"""Running callbacks. The event loop keeps only weak references to its tasks."""


def run_callback(callback: OnRunaway, verdict: Verdict) -> None:
    """Call the callback, or schedule it if it is async. Its exceptions are only logged."""
    try:
        if asyncio.iscoroutine(outcome := callback(verdict)):
            _schedule(_await_logging_errors(outcome))
    except Exception as error:
        _log_error(error)


async def wait_for_callbacks() -> None:
    """Wait for async callbacks before a run ends, since the program's exit would cancel them."""
    with suppress(RuntimeError):  # the client runs on another kind of event loop
        loop, own = asyncio.get_running_loop(), asyncio.current_task()
        if others := [task for task in list(_tasks) if task.get_loop() is loop and task is not own]:
            await asyncio.wait(others, timeout=_CALLBACK_TIMEOUT)


def _schedule(work: Coroutine[Any, Any, None]) -> None:
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        asyncio.run(work)
        return
    _tasks.add(task := loop.create_task(work))
    task.add_done_callback(_tasks.discard)


async def _await_logging_errors(outcome: Coroutine[Any, Any, object]) -> None:
    try:
        await outcome
    except Exception as error:
        _log_error(error)


def _log_error(error: Exception) -> None:
    log_warning(f"on_runaway raised {one_line(repr(error), 200)}, and the agent goes on.")
