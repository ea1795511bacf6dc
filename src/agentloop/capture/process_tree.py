"""Tracks and terminates a program's process tree. The agent may be a shell's child or orphan."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

GRACE = 5.0
"""Seconds between SIGTERM and SIGKILL."""
MARK = "AGENTLOOP_RECORDING"
"""An environment variable that the program's descendants inherit, and are identified by."""

_POLL = 0.05
_SCAN_INTERVAL = 1.0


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
        if not any(map(_is_alive, self._members)):
            self._add_orphans()
        return list(filter(_is_alive, self._members))

    async def terminate(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            self._add_orphans()
            self.add_children()
            for process in self._members:
                with suppress(psutil.Error):
                    process.send_signal(number)
            until = time.monotonic() + GRACE
            while self.living() and time.monotonic() < until:
                await asyncio.sleep(_POLL)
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
