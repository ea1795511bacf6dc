"""Keeps concurrent requests under a cost cap.

A request reserves the most that it can cost. If that does not fit, it waits for those in flight to
settle. So nothing is refused until the money is really spent, and only the last reply overshoots.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from threading import RLock, get_ident

import psutil

from agentloop.capture.ledger import Balance, InFlight, Ledger
from agentloop.capture.logs import log_warning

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


@dataclass(eq=False)
class Reservation:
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
        with self._ledger.balance() as balance:
            balance.spent += usd
            balance.costliest_reply = max(balance.costliest_reply, usd)

    def pauses(
        self, wanted: Reservation, is_late: Callable[[], bool], *, blocks_thread: bool
    ) -> Iterator[float]:
        """Queue the reservation, and yield sleep times until it is admitted or `is_late()`."""
        began = time.monotonic()
        with self._lock:
            self._waiting.append(wanted)
        try:
            while not (self._try_admit(wanted, blocks_thread) or is_late()):
                if time.monotonic() > began + WARN_AFTER_SECONDS and not self._has_warned:
                    self._has_warned = True
                    log_warning(_WAITING_WARNING)
                yield _POLL_SECONDS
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
