"""Notices a recorded program that only resends refused requests, and ends its process tree.

Only a program that does nothing but resend a refused run is terminated for that. Any other is left
to end by itself, since it may have results to save or users to serve.
"""

import asyncio
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil
from cachetools import LRUCache

from agentloop.capture.conversations import Conversations
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.hooks import Stop
from agentloop.stitch.search import MOST_SAMPLES
from agentloop.trace.jsontext import Json, show
from agentloop.trace.text import STAMP

RESENDS = 15
"""This many refusals of one task in a row are taken to be more than a bounded retry."""
SECONDS = 5.0
"""The refusals must span at least this long."""
SECONDS_BESIDE_A_TOOL = 300.0
"""The span required while another run is inside a tool call."""
GRACE = 5.0
"""Seconds between SIGTERM and SIGKILL."""
POLL_SECONDS = 0.05
MARK = "AGENTLOOP_RECORDING"
"""An environment variable that the program's descendants inherit, and are identified by."""

_SCAN_INTERVAL = 1.0
_MOST_TASKS = 256


@dataclass
class _Refusals:
    """The refusals of one task since any other task was last answered."""

    first: float
    latest: float = 0
    in_a_row: int = 0
    """Refusals with no reply between them."""
    times: int = 0
    """All refusals, including those of runs that restarted the task."""


class TerminationPolicy:
    """Counts the refusals of each task, to notice a program that only resends them."""

    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._task_of_run: LRUCache[int, int] = LRUCache(_MOST_TASKS)
        self._refused_tasks: LRUCache[int, None] = LRUCache(_MOST_TASKS)
        self._refusals: LRUCache[int, _Refusals] = LRUCache(_MOST_TASKS)

    @property
    def has_refused(self) -> bool:
        return bool(self._refused_tasks)

    def note(self, exchange: LiveExchange) -> None:
        """Update the refusal counts with an exchange that has just ended."""
        is_refused = isinstance(exchange.decision, Stop)
        if exchange.run is None or not (is_refused or self._refusals):
            return
        if exchange.run not in self._task_of_run:
            self._task_of_run[exchange.run] = _digest_of(exchange.request)
        task, now = self._task_of_run[exchange.run], time.monotonic()
        if is_refused:
            self._refused_tasks[task] = None
            refusals = self._refusals.setdefault(task, _Refusals(now))
            refusals.latest = now
            refusals.in_a_row += 1
            refusals.times += 1
        elif task in self._refused_tasks:
            for refusals in self._refusals.values():
                refusals.in_a_row = 0
        else:
            self._refusals.clear()

    def keeps_resending(self) -> bool:
        """Return whether the program keeps resending a refused task, and has no other work."""
        spans = [
            each.latest - each.first
            for each in self._refusals.values()
            if each.in_a_row >= RESENDS or each.times > MOST_SAMPLES
        ]
        if not spans or max(spans) < SECONDS:
            return False
        others = list(self._conversations.under_way())
        is_being_answered = any(run.answer is None for run in others)
        return not is_being_answered and (not others or max(spans) >= SECONDS_BESIDE_A_TOOL)


def _digest_of(request: Json) -> int:
    """Return a digest of a request's system prompt and messages, without their times and ids."""
    return hash(re.sub(STAMP, "", show([request.get("system"), request.get("messages")])))


class ProcessFamily:
    """A program and its descendants. They share our process group, so that cannot identify them."""

    def __init__(self, pid: int, mark: str) -> None:
        self._mark = mark
        self._members: set[psutil.Process] = set()
        self._began = psutil.Process().create_time()
        self._scanned_at = time.monotonic()
        with suppress(psutil.Error):
            self._members.add(program := psutil.Process(pid))
            self._began = program.create_time()

    def watch(self) -> None:
        """Scan for children if a scan is due. Call it often: orphans are harder to find."""
        if time.monotonic() - self._scanned_at >= _SCAN_INTERVAL:
            self.add_children()

    def add_children(self) -> None:
        self._scanned_at = time.monotonic()
        self._members = set(filter(_is_alive, self._members))
        found: set[psutil.Process] = set()
        for process in sorted(self._members, key=psutil.Process.create_time):
            if process not in found:
                with suppress(psutil.Error):
                    found.update(process.children(recursive=True))
        self._members |= found

    def living(self) -> list[psutil.Process]:
        """Return the processes that still run. If none is known, look for orphans first."""
        if not any(map(_is_alive, self._members)):
            self._add_orphans()
        return list(filter(_is_alive, self._members))

    async def terminate(self) -> None:
        """Send SIGTERM to every process, and then SIGKILL to any that outlives the grace."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            self._add_orphans()
            self.add_children()
            for process in self._members:
                with suppress(psutil.Error):
                    process.send_signal(number)
            until = time.monotonic() + GRACE
            while self.living() and time.monotonic() < until:
                await asyncio.sleep(POLL_SECONDS)
            if not self.living():
                return

    def is_listening(self) -> bool:
        """Return whether any of the processes listens on a port, as a server does."""
        self.add_children()
        for process in self._members:
            with suppress(psutil.Error):
                if any(each.status == psutil.CONN_LISTEN for each in process.net_connections()):
                    return True
        return False

    def survivors(self) -> list[str]:
        """Return the names of the live processes, even daemons, which are never terminated."""
        names = {}
        for process in (*self.living(), *self._marked_processes()):
            with suppress(psutil.Error):
                names[process.pid] = f"{process.name()} ({process.pid})"
        return list(names.values())

    def _add_orphans(self) -> None:
        """Add the marked processes in our session whose parent exited before we saw them."""
        session = os.getsid(0)
        for process in self._marked_processes():
            with suppress(psutil.Error, OSError):
                is_adopted = process.ppid() == 1 or os.getsid(process.ppid()) != session
                if is_adopted and os.getsid(process.pid) == session:
                    self._members.add(process)

    def _marked_processes(self) -> Iterator[psutil.Process]:
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                started_later = process.create_time() >= self._began
                if started_later and process.environ().get(MARK) == self._mark:
                    yield process


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
