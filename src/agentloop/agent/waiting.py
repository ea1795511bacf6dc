"""Runs code that may never return on a worker thread, with a timeout.

Python cannot kill a thread. So whatever can hang runs on a daemon thread, which is abandoned when
its time is up, and the thread that waits is free to end the run. Two hangs are beyond that: native
code that holds the interpreter lock stops the loop too, and a program that called `agentloop.run`
waits at exit for any thread pool that the tool was using.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

_Job = tuple[Callable[[], Any], Future[Any]]

_ABANDONED = "agentloop-abandoned"
LONGEST_WAIT = 0.2
"""Seconds per wait. A signal sent just before one, or to another thread, waits for its end."""


class Waiter:
    """Runs jobs in order on one thread and event loop, and replaces both after a timeout.

    Tools can therefore keep a connection between calls.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] | None = None

    def attempt(self, job: Callable[[], Any], seconds: float | None) -> Future[Any] | None:
        """Run `job` and any coroutine that it returns. Return its future, or None on timeout."""
        if self._jobs is None:
            self._jobs = SimpleQueue()
            work = partial(copy_context().run, _run_jobs, self._jobs)
            self._thread = threading.Thread(target=work, daemon=True)
            self._thread.start()
        future: Future[Any] = Future()
        try:
            self._jobs.put((job, future))
            until = time.monotonic() + (math.inf if seconds is None else seconds)
            while not future.done() and (left := until - time.monotonic()) > 0:
                wait([future], min(left, LONGEST_WAIT))
        finally:
            if not (done := future.done()):
                self._thread.name = _ABANDONED
                self.close()
        return future if done else None

    def pause(self, seconds: float) -> None:
        """Wait between two attempts."""
        time.sleep(seconds)

    def close(self) -> None:
        """Let the thread end when it can."""
        if self._jobs is not None:
            self._jobs.put(None)
            self._jobs = None


def anything_abandoned() -> bool:
    """Whether a job that timed out is still running."""
    return any(thread.name == _ABANDONED for thread in threading.enumerate())


def _run_jobs(jobs: "SimpleQueue[_Job | None]") -> None:
    with asyncio.Runner() as runner:
        for job, future in iter(jobs.get, None):
            try:
                value = job()
                future.set_result(runner.run(value) if asyncio.iscoroutine(value) else value)
            except BaseException as error:  # a tool that calls `sys.exit` has merely failed
                future.set_exception(error)
