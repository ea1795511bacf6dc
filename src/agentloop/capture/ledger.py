"""Stores the spending under a cost cap, in memory or in a file that worker processes share."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import RLock
from typing import BinaryIO
from weakref import WeakSet

import msgspec

_lock = RLock()
"""Excludes other threads of this process, which a file lock does not."""
_shared_with_forks: WeakSet["Ledger"] = WeakSet()


class InFlight(msgspec.Struct):
    """The dollars reserved for one client's unfinished requests."""

    process: int
    awaited: float = 0
    """The maximum cost of the requests that will finish by themselves."""
    unread: float = 0
    """The maximum cost of the requests whose replies the program has left unread."""
    owed: float = 0
    """The likely cost of the unread ones."""


class Balance(msgspec.Struct):
    started: float | None = None
    """When the deadline's clock started, by `time.monotonic`, if all processes share it."""
    spent: float = 0
    costliest_reply: float = 0
    in_flight: dict[str, InFlight] = {}
    """By a key that each client chooses."""
    is_per_client: bool = False
    """True once the program is seen to wrap a client for each task, each with its own limits."""

    @property
    def used(self) -> float:
        """The dollars that count toward the cap."""
        return self.spent + sum(each.owed for each in self.in_flight.values())


class Ledger:
    def __init__(self) -> None:
        self._balance = Balance(started=time.monotonic())
        self._file: BinaryIO | None = None

    @contextmanager
    def balance(self) -> Iterator[Balance]:
        """Lock the balance, so that it can be read and changed."""
        with _lock:
            if self._file is None:
                yield self._balance
                return
            descriptor = self._file.fileno()
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            try:
                stored = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
                with suppress(msgspec.DecodeError):  # it is new, or the disk was full
                    self._balance = msgspec.json.decode(stored, type=Balance)
                yield self._balance
                with suppress(OSError):
                    os.pwrite(descriptor, msgspec.json.encode(self._balance).ljust(len(stored)), 0)
            finally:
                fcntl.lockf(descriptor, fcntl.LOCK_UN)

    def share_at(self, path: Path, *, starts_deadline: bool) -> None:
        """Store the balance in this file, shared with every process that uses the same path."""
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._balance.started = self._balance.started if starts_deadline else None
        self._move_to(os.fdopen(descriptor, "r+b"))

    def share_with_forks(self) -> None:
        """Have the balance moved to a file if the process ever forks."""
        _shared_with_forks.add(self)

    def _move_to(self, file: BinaryIO) -> None:
        self._file = file
        with self.balance():  # leaving the block writes the file
            pass

    def __del__(self) -> None:
        if self._file:
            self._file.close()


def _before_fork() -> None:
    _lock.acquire()
    for ledger in list(_shared_with_forks):
        if ledger._file is None:
            with suppress(OSError):
                ledger._move_to(TemporaryFile())  # noqa: SIM115 - the ledger closes it


os.register_at_fork(
    before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
)
