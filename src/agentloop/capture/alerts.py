"""Alerts the user during a recording: logs warnings, and calls their `on_runaway` callback."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from agentloop.diagnosis.verdict import Verdict
from agentloop.trace.text import one_line, printable

OnRunaway = Callable[[Verdict], object]

_CALLBACK_TIMEOUT = 10.0
"""Seconds to wait for async callbacks when a run ends."""
_tasks: set[asyncio.Task[None]] = set()
"""Running callbacks. The event loop keeps only weak references to its tasks."""


def log_warning(text: str) -> None:
    """Warn through `logging`, since a program may not want our warnings on its stderr."""
    logging.getLogger("agentloop").warning("agentloop: %s", printable(text))


def warn_of_runaway(verdict: Verdict, remark: str = "") -> None:
    """Log a runaway, with its run's name, which may identify the affected customer."""
    name = f", named {one_line(verdict.name, 80)}" if verdict.name else ""
    where = f"{verdict.source}, run {verdict.run}{name}"
    log_warning(f"a runaway in {where}{remark}: {verdict.summary}")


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
