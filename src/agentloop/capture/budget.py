"""Keeps concurrent requests under a cost cap, and estimates what they will cost.

A request reserves the most that it can cost. If that does not fit, it waits for those in flight to
settle. So nothing is refused until the money is really spent, and only the last reply overshoots.

Estimates lean high, since a cap that ends a run early does less harm than one that ends it late.
"""

import fcntl
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from threading import RLock, get_ident
from typing import BinaryIO
from weakref import WeakSet

import anyio
import msgspec
import psutil

from agentloop.capture.alerts import log_warning
from agentloop.trace.events import Event, Message, Revision
from agentloop.trace.history import History
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.prices import price

UNREAD_SECONDS = 2.0
"""Stop waiting for a reply that is unread for this long: its reader may be blocked too."""
_MAX_STALL_SECONDS = 600.0
"""Seconds after which a request goes ahead if nothing settles. The SDKs time out by then."""
_POLL_SECONDS = 0.02
WARN_AFTER_SECONDS = 10.0
_WAITING_WARNING = (
    "requests are waiting for each other, because their longest possible replies would pass the "
    "cost cap together. To send more at once, raise the cap or give them a lower max_tokens."
)

_lock = RLock()
"""Excludes other threads of this process, which a file lock does not."""
_shared_with_forks: WeakSet["Ledger"] = WeakSet()
_BYTES_PER_TOKEN = 3
"""Prose takes about four."""
_IMAGE_TOKENS = 5000
"""Tokens for an image, whose price does not follow the size of its file."""
_UNSEEN_REASONING = 1000
"""Tokens allowed in each reply for reasoning that is billed and never sent."""
_LONGEST_REPLY = 64_000
"""Output tokens assumed for a request that sets no `max_tokens`."""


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
    """What has been used of the limits, over all the processes that share them."""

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
    """Holds the balance under a cost cap: in memory, or in a file that worker processes share."""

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


@dataclass(eq=False)
class Reservation:
    """The dollars set aside for one request."""

    most: float
    """The most that the request can cost."""
    likely: float
    unread_since: float | None = None
    """When the client stopped reading the reply. None while it is reading."""
    thread: int = field(default_factory=get_ident)
    must_settle: bool = False
    """True if it was admitted over the cap past unread replies, so its own must be read at once."""

    def note_reading(self, is_reading: bool) -> None:
        self.unread_since = None if is_reading else time.monotonic()

    def is_unread(self, now: float) -> bool:
        return self.unread_since is not None and now - self.unread_since >= UNREAD_SECONDS


class Budget:
    """Admits one process's requests under a cost cap. It is thread-safe."""

    def __init__(self, cap: float | None, ledger: Ledger) -> None:
        self._cap, self._ledger, self._lock = cap, ledger, RLock()
        self._waiting: deque[Reservation] = deque()
        self._admitted: set[Reservation] = set()
        self._last_change: tuple[object, float] = (None, 0)
        self._has_warned = False

    @property
    def used(self) -> float:
        """Dollars that count toward the cap, over all processes."""
        with self._ledger.balance() as balance:
            return balance.used

    def spend(self, usd: float) -> None:
        """Add a reply's cost to the balance."""
        with self._ledger.balance() as balance:
            balance.spent += usd
            balance.costliest_reply = max(balance.costliest_reply, usd)

    async def reserve(
        self, wanted: Reservation, is_late: Callable[[], bool], *, blocks_thread: bool
    ) -> None:
        """Queue the reservation, and wait until it is admitted or `is_late()`.

        With `blocks_thread`, this sleeps and never suspends, so it needs no event loop.
        """
        began = time.monotonic()
        with self._lock:
            self._waiting.append(wanted)
        try:
            while not (self._try_admit(wanted, blocks_thread) or is_late()):
                if time.monotonic() > began + WARN_AFTER_SECONDS and not self._has_warned:
                    self._has_warned = True
                    log_warning(_WAITING_WARNING)
                if blocks_thread:
                    time.sleep(_POLL_SECONDS)
                else:
                    await anyio.sleep(_POLL_SECONDS)
        except BaseException:  # the caller was cancelled
            self.release(wanted)
            raise

    def release(self, reservation: Reservation) -> None:
        """End a reservation and admit waiting ones. First pass the request's cost to `spend`."""
        with self._lock:
            self._admitted.discard(reservation)
            if reservation in self._waiting:
                self._waiting.remove(reservation)
            self._admit()

    def _try_admit(self, wanted: Reservation, blocks_thread: bool) -> bool:
        with self._lock:
            if blocks_thread and wanted in self._waiting:
                self._bypass_own_thread(wanted)
            if self._waiting and self._waiting[0] is wanted:
                self._admit()
            return wanted in self._admitted

    def _bypass_own_thread(self, wanted: Reservation) -> None:
        """Stop waiting for this thread's async requests, which cannot run while it is blocked."""
        for each in self._admitted - {wanted}:
            if each.thread == wanted.thread and each.unread_since is None:
                each.note_reading(False)
        if self._waiting[0].thread == wanted.thread:
            self._waiting.remove(wanted)
            self._waiting.appendleft(wanted)

    def _admit(self) -> None:
        """Admit the requests that fit, in the order in which they came."""
        with self._ledger.balance() as balance:
            _drop_dead_processes(balance)
            self._update_in_flight(balance)
            while self._waiting:
                fits = _fits(self._waiting[0], balance, self._cap or 0)
                if not fits and self._can_wait(balance):
                    break
                admitted = self._waiting.popleft()
                admitted.must_settle = not fits and any(
                    each.unread for each in balance.in_flight.values()
                )
                self._admitted.add(admitted)
                self._update_in_flight(balance)

    def _can_wait(self, balance: Balance) -> bool:
        """Return whether to wait: a request will settle soon, and the cap is not yet spent."""
        awaited, now = sum(each.awaited for each in balance.in_flight.values()), time.monotonic()
        if self._last_change[0] != (state := (balance.used, awaited)):
            self._last_change = state, now
        is_stuck = now - self._last_change[1] > _MAX_STALL_SECONDS
        return awaited > 0 and balance.used < (self._cap or 0) and not is_stuck

    def _update_in_flight(self, balance: Balance) -> None:
        now, own, costliest = time.monotonic(), InFlight(os.getpid()), balance.costliest_reply
        for each in self._admitted:
            if each.is_unread(now):
                own.unread += max(each.most, costliest)
                own.owed += max(each.likely, costliest)
            else:
                own.awaited += max(each.most, costliest)
        balance.in_flight[key := f"{own.process}-{id(self)}"] = own
        if not self._admitted:
            del balance.in_flight[key]


def _fits(wanted: Reservation, balance: Balance, cap: float) -> bool:
    reserved = sum(each.awaited + each.unread for each in balance.in_flight.values())
    return balance.spent + reserved + max(wanted.most, balance.costliest_reply) <= cap


def _drop_dead_processes(balance: Balance) -> None:
    """Count what a worker had in flight when it died as one reply, and stop waiting for it."""
    for key, lost in list(balance.in_flight.items()):
        if not psutil.pid_exists(lost.process):
            balance.spent += min(lost.awaited, balance.costliest_reply) + lost.owed
            del balance.in_flight[key]


class Estimator:
    """Estimates a run's token usage from the sizes of its messages."""

    def __init__(self) -> None:
        self._sizes: list[int] = []

    def add(self, event: Event) -> None:
        if isinstance(event, Message):
            self._update_size(event.index, event.content)
        elif isinstance(event, Revision) and event.message:
            self._update_size(event.index, event.message.get("content"))

    def usage(self, request: History, answer: object) -> Json:
        """Estimate the usage of a request and its answer, assuming no cache reads."""
        read = sum(sum(self._sizes[first : last + 1]) for first, last in request.spans)
        written = estimate_tokens(answer) + _UNSEEN_REASONING
        most = request.settings.get("max_tokens")
        return {
            "input_tokens": estimate_tokens(request.settings) + read,
            "output_tokens": min(written, most) if type(most) is int and most > 0 else written,
        }

    def _update_size(self, index: int, content: object) -> None:
        self._sizes += [0] * (index + 1 - len(self._sizes))
        self._sizes[index] = max(self._sizes[index], estimate_tokens(content))


def reservation_for(request: Json, host: str | None) -> Reservation:
    """Return a reservation with the request's maximum and likely cost."""
    read, most = sum(map(estimate_tokens, request.values())), request.get("max_tokens")
    longest = most if type(most) is int and most > 0 else _LONGEST_REPLY
    replies = request["n"] if type(request.get("n")) is int else 1

    def cost(written: int) -> float:
        usage = {"input_tokens": read, "output_tokens": written * replies}
        return price(usage, request, host=host) or 0

    return Reservation(cost(longest), cost(min(longest, _UNSEEN_REASONING)))


def estimate_tokens(value: object) -> int:
    """Estimate the number of tokens in a JSON value."""
    if isinstance(value, list):
        return sum(map(estimate_tokens, value))
    if isinstance(value, dict):
        if value.get("type") == "image":
            return _IMAGE_TOKENS
        if isinstance(blocks := value.get("content"), list):  # a result can hold images
            return estimate_tokens(blocks) + estimate_tokens({**value, "content": None})
    return len(dumps(value)) // _BYTES_PER_TOKEN + 1
