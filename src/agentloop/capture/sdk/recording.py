"""Implements `agentloop.record`, which opens a client's recording in each process that uses it.

The worker processes of a pool or a server each write their own trace, and share the limits.
"""

import atexit
import os
import re
import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from inspect import iscoroutinefunction
from itertools import count
from multiprocessing.util import Finalize
from pathlib import Path
from tempfile import gettempdir
from threading import RLock
from typing import Any, TypeVar

import psutil
from cachetools import LRUCache

from agentloop.capture.alerts import OnRunaway, wait_for_callbacks, warn_of_runaway
from agentloop.capture.budget import Ledger
from agentloop.capture.destination import Destination, folder_of, output_path
from agentloop.capture.hooks import Hook
from agentloop.capture.limits import GuardMode, Limits, guard_fields
from agentloop.capture.recorder import Recorder
from agentloop.capture.sdk.copies import copier_for
from agentloop.capture.wiretap import Wiretap
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.trace.events import End, RunStart

OWN_FILES = 16
"""This many clients of a process each get their own file in a folder. Later ones share files."""

CallSite = tuple[str, int]
"""A file and a line."""

_SPAWNED = re.compile(r"from multiprocessing\.(spawn|forkserver) import |loky\.backend\.popen")
_FORKED_WITHOUT_EXEC = 0x40
"""Linux's PF_FORKNOEXEC process flag."""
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


class _ProcessState:
    """What the recordings of one process have in common."""

    def __init__(self) -> None:
        self.lock, self._wrap_count = RLock(), count(1)
        self.open: dict[ClientRecording, Wiretap] = {}
        self.dropped: deque[ClientRecording] = deque()
        """Recordings of garbage-collected clients, to close later: a finalizer cannot lock."""
        self._shared: LRUCache[Path, Destination] = LRUCache(OWN_FILES)
        self._first_client_at: dict[CallSite, tuple[Path | None, Ledger]] = {}
        """The trace and the ledger of the first client that each line has wrapped."""

    def destination(self, path: Path | None, name: str | None) -> Destination:
        """Return a new client's destination. It is shared if there would be too many files."""
        make = partial(Destination, path, name, required=False, is_worker=_is_worker())
        folder = folder_of(path)
        if name is None or not (next(self._wrap_count) > OWN_FILES if folder else _is_worker()):
            return make()
        key = Path(folder or path or "").absolute()
        if key not in self._shared or not self._shared[key].is_usable():
            self._shared[key] = make()
        return self._shared[key]

    def ledger(self, limits: Limits, path: Path | None, site: CallSite | None) -> Ledger:
        """Return the ledger for a client that is being wrapped at `site`.

        Each worker runs the same line again, and those clients share a ledger. A line that repeats
        in one process wraps a client per task, so each has its own, unless they name one file.
        """
        ledger, is_one_file = Ledger(), folder_of(path) is None
        if not (limits.max_cost or limits.deadline):
            return ledger
        if limits.max_cost:
            ledger.share_with_forks()
        if site is None:
            return ledger
        if site in self._first_client_at:
            first_path, first = self._first_client_at[site]
            if is_one_file:
                return first if first_path == path and _is_worker() else ledger
            with first.balance() as balance:
                balance.is_per_client = True
            return ledger
        shared = _shared_ledger((path and path.absolute(), None if is_one_file else site, limits))
        self._first_client_at[site] = path, shared
        with shared.balance() as balance:
            return ledger if balance.is_per_client else shared


@cache
def _process_state(pid: int) -> _ProcessState:
    """Return the state of this process. A forked child so begins with none of its parent's."""
    return _ProcessState()


@cache
def _register_exit(pid: int) -> None:
    atexit.register(_close_at_exit)
    Finalize(None, _close_at_exit, exitpriority=0)  # a forked worker skips `atexit`


def _close_at_exit() -> None:
    for recording in list(_process_state(os.getpid()).open):
        recording.close_unattended(getattr(sys, "last_value", None))


class ClientRecording:
    """Records one SDK client. Each process writes its own trace, under the same limits.

    With `path=None` and `writes_trace=False`, it writes no file.
    """

    def __init__(
        self,
        path: Path | None,
        name: str | None,
        limits: Limits,
        *,
        hooks: Sequence[Hook] = (),
        on_runaway: OnRunaway | None = None,
        site: CallSite | None = None,
        tap: Callable[[Recorder, RunStart, Sequence[Hook]], Wiretap] = Wiretap,
        writes_trace: bool = True,
    ) -> None:
        self.path, self._name, self._limits = path, name, limits
        self._hooks, self._on_runaway, self._tap = hooks, on_runaway, tap
        self._file_name = (name or Path(sys.argv[0]).stem) if writes_trace else None
        self._ledger = _process_state(os.getpid()).ledger(limits, path, site)
        self._closed: Wiretap | None = None

    def wrap(self, client: Any) -> Any:
        """Return a copy of the client that is recorded. The recording ends with that copy."""
        copy_of, process = copier_for(client), _process_state(os.getpid())
        get_wiretap = partial(self._wiretap)  # an object that only the copy refers to
        try:
            wrapped = copy_of(client, get_wiretap)
        except TypeError as error:  # the SDKs copy a client by calling its class
            raise AgentloopError(
                f"this {type(client).__name__} cannot be copied ({error}). Record the SDK's own "
                "client, or the whole program with `agentloop record -- COMMAND`."
            ) from None
        with process.lock:
            dropped = [process.dropped.popleft() for _ in range(len(process.dropped))]
        for recording in dropped:
            recording.close_unattended()
        if not _is_worker():  # a pool may never give this one a task
            self._wiretap()
        weakref.finalize(get_wiretap, process.dropped.append, self).atexit = False
        self._original = client  # collecting it would close the connections that the two share
        self._override_close(wrapped)
        return wrapped

    def close(self, error: BaseException | None = None) -> None:
        """End the runs. `error` is the exception that is ending the agent, if any."""
        if (wiretap := _process_state(os.getpid()).open.pop(self, None)) is None:
            return
        self._closed = wiretap
        if wiretap.recorder.seconds_left() == 0:
            end = self._limits.out_of_time()
        elif isinstance(error, KeyboardInterrupt):
            end = End(outcome="interrupted", reason="SIGINT", detail="SIGINT ended the program.")
        elif isinstance(error, Exception):
            end = End(outcome="failed", reason="exit", detail=f"The program raised {error!r}.")
        else:
            end = End(outcome="unknown", reason="exit", detail="The program made no more requests.")
        wiretap.close(end, cut_short=end.reason != "exit")

    def close_unattended(self, error: BaseException | None = None) -> None:
        """Close a recording that the program has left open, and warn of its runaways."""
        if self._closed is None:
            self.close(error)
            for verdict in self.runaways():
                warn_of_runaway(verdict)

    def runaways(self) -> list[Verdict]:
        """Return the verdicts of this process's runaways, once the recording is closed."""
        verdicts = self._closed.recorder.verdicts() if self._closed else []
        return [verdict for verdict in verdicts if verdict.runaway]

    @property
    def gap(self) -> str | None:
        """Once it is closed, what the trace, the guard or the limits missed, if anything."""
        return self._closed.gap if self._closed else None

    def _wiretap(self) -> Wiretap:
        process = _process_state(os.getpid())
        with process.lock:
            if self._closed is None and self not in process.open:
                _register_exit(os.getpid())
                recorder = Recorder(
                    self.path,
                    self._file_name,
                    self._limits,
                    on_runaway=self._on_runaway,
                    destination=process.destination,
                    ledger=self._ledger,
                )
                start = RunStart(name=self._name, origin="sdk", options=self._limits.as_options())
                process.open[self] = self._tap(recorder, start, self._hooks)
            return self._closed or process.open[self]

    def _override_close(self, wrapped: Any) -> None:
        """Make the copy's `close` end the recording, and leave the original's connections open."""

        def close() -> None:
            self.close(sys.exception())

        async def close_async() -> None:
            close()
            await wait_for_callbacks()

        for client in (wrapped, getattr(wrapped, "aio", None)):
            for name in ("close", "aclose"):
                if own := getattr(client, name, None):
                    setattr(client, name, close_async if iscoroutinefunction(own) else close)


def _shared_ledger(key: object) -> Ledger:
    """Return a ledger in a file that all the program's processes find by this key."""
    digest = sha256(repr((_main_process_of(os.getpid()), key)).encode()).hexdigest()[:24]
    ledger, path = Ledger(), Path(gettempdir(), f"agentloop-budget-{digest}")
    with suppress(OSError):  # with no temporary folder, each process keeps the limits by itself
        ledger.share_at(path, starts_deadline=not _is_worker())
    atexit.register(_remove_at_exit, path)
    return ledger


def _remove_at_exit(path: Path) -> None:
    if not _is_worker():
        path.unlink(missing_ok=True)


def _is_worker() -> bool:
    """Return whether this process was forked or spawned to run its parent's code."""
    return _main_process_of(os.getpid())[0] != os.getpid()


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
