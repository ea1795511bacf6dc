"""Detects the worker processes of a pool or a server, so that they share one program's limits."""

import atexit
import os
import re
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import gettempdir

import psutil

from agentloop.capture.destination import folder_of
from agentloop.capture.ledger import Ledger
from agentloop.capture.limits import Limits

CallSite = tuple[str, int]
"""A file and a line."""

_SPAWNED = re.compile(r"from multiprocessing\.(spawn|forkserver) import |loky\.backend\.popen")
_FORKED_WITHOUT_EXEC = 0x40
"""Linux's PF_FORKNOEXEC process flag."""

_first_client_at: dict[CallSite, tuple[Path | None, Ledger]] = {}
"""The trace and the ledger of the first client that each line has wrapped in this process."""
os.register_at_fork(after_in_child=_first_client_at.clear)


def is_worker() -> bool:
    """Return whether this process was forked or spawned to run its parent's code."""
    return _main_process_of(os.getpid())[0] != os.getpid()


def ledger_for(limits: Limits, path: Path | None, site: CallSite | None) -> Ledger:
    """Return the ledger for a client that is being wrapped at `site`.

    Each worker runs the same line again, and those clients share a ledger. A line that runs again
    in one process wraps a client for each task, so each has its own, unless they name one file.
    """
    ledger, is_one_file = Ledger(), folder_of(path) is None
    if not (limits.max_cost or limits.deadline):
        return ledger
    if limits.max_cost:
        ledger.share_with_forks()
    if site is None:
        return ledger
    if site in _first_client_at:
        first_path, first = _first_client_at[site]
        if is_one_file:
            return first if first_path == path and is_worker() else ledger
        with first.balance() as balance:
            balance.is_per_client = True
        return ledger
    shared = _shared_ledger((path and path.absolute(), None if is_one_file else site, limits))
    _first_client_at[site] = path, shared
    with shared.balance() as balance:
        return ledger if balance.is_per_client else shared


def _shared_ledger(key: object) -> Ledger:
    digest = sha256(repr((_main_process_of(os.getpid()), key)).encode()).hexdigest()[:24]
    ledger, path = Ledger(), Path(gettempdir(), f"agentloop-budget-{digest}")
    with suppress(OSError):  # with no temporary folder, each process keeps the limits by itself
        ledger.share_at(path, starts_deadline=not is_worker())
    atexit.register(_remove_at_exit, path)
    return ledger


def _remove_at_exit(path: Path) -> None:
    if not is_worker():
        path.unlink(missing_ok=True)


@cache
def _main_process_of(pid: int) -> tuple[int, float]:
    """Return the id and the start time of the process whose code this one runs."""
    process = psutil.Process(pid)
    with suppress(psutil.Error):
        while (parent := process.parent()) and _is_worker_of(process, parent):
            process = parent
    return process.pid, process.create_time()


def _is_worker_of(process: psutil.Process, parent: psutil.Process) -> bool:
    command = process.cmdline()
    if command == parent.cmdline() or any(map(_SPAWNED.search, command)):
        return True
    with suppress(OSError):  # servers rename their workers, which changes the command line
        flags = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC) and process.exe() == parent.exe()
    return False
