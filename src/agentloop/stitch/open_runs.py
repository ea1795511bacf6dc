"""An index of the open runs, by the keys that a request which continues one may match."""

from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from agentloop.stitch.digests import Mark
from agentloop.stitch.messages import StitchedRun
from agentloop.trace.events import Message
from agentloop.trace.turns import had_malformed_call, was_paused

FEW = 16
"""How many messages, or runs, are searched for weak evidence, so that the search stays cheap."""
_CLOCK_ERROR = 0.01
"""Seconds by which a log's rounding can make consecutive requests seem to overlap."""


@dataclass(slots=True)
class _Keys:
    """The keys under which a run is listed, so that removing the run can remove them."""

    asked: Hashable = None
    signs: tuple[Hashable, ...] | None = None
    """The keys that the run's next request may match. None while a request is in flight."""
    reply_keys: list[Mark | str] = field(default_factory=list)


class OpenRuns:
    def __init__(self) -> None:
        self.by_reply: dict[Mark | str | None, StitchedRun] = {}
        """The run that gave each reply, by the reply's marks and by its id on the server."""
        self.by_request: dict[Hashable, StitchedRun] = {}
        """By a request's key, the run that sent it last, until that run sends another."""
        self.recent: deque[tuple[StitchedRun, str]] = deque(maxlen=FEW)
        """The latest requests: the run of each, and the prose of its last message."""
        self.compactions: StitchedRun | None = None
        """The one run for all compactions of unknown histories, so that a step limit applies."""
        self._keys: dict[StitchedRun, _Keys] = {}
        self._waiting: dict[Hashable, dict[StitchedRun, None]] = {}
        """The runs with no request in flight, by each key that their next request may match."""

    def add_request(self, run: StitchedRun, key: Hashable, prose: str) -> None:
        keys = self._keys.setdefault(run, _Keys())
        self._unlist_request(run, keys)
        keys.asked, self.by_request[key] = key, run
        self.recent.appendleft((run, prose))

    def add_answer(self, run: StitchedRun) -> None:
        keys = self._keys[run]
        if isinstance(run.answer, Message):
            reply_keys: list[Mark | str] = [*run.pending_replies[-1].marks]
            reply_keys += filter(None, [run.thread_name])
            self.by_reply.update(dict.fromkeys(reply_keys, run))
            keys.reply_keys += reply_keys
        keys.signs = tuple(set(_next_request_keys(run)))
        for sign in keys.signs:
            self._waiting.setdefault(sign, {})[run] = None

    def remove(self, run: StitchedRun) -> None:
        keys = self._keys.pop(run)
        self._unlist_request(run, keys)
        for key in keys.reply_keys:
            if self.by_reply.get(key) is run:
                del self.by_reply[key]
        self.recent = deque((each for each in self.recent if each[0] is not run), FEW)

    def waiting_for(self, sign: Hashable) -> Iterator[StitchedRun]:
        """Iterate over the runs waiting for a request that matches `sign`, the latest first."""
        return reversed(self._waiting.get(sign, {}))

    def last_request_key(self, run: StitchedRun) -> Hashable:
        return self._keys[run].asked

    def is_free(self, run: StitchedRun, now: float | None) -> bool:
        """Whether the run has no request in flight at the time `now`.

        A log is read one exchange at a time, so only its timestamps show which ones overlapped.
        """
        until = run.answer and run.answer.time
        is_waiting = run in self._keys and self._keys[run].signs is not None
        return is_waiting and not (now and until and until > now + _CLOCK_ERROR)

    def _unlist_request(self, run: StitchedRun, keys: _Keys) -> None:
        for sign in keys.signs or ():
            del self._waiting[sign][run]
            if not self._waiting[sign]:
                del self._waiting[sign]
        keys.signs = None
        if self.by_request.get(keys.asked) is run:
            del self.by_request[keys.asked]


def _next_request_keys(run: StitchedRun) -> Iterator[Hashable]:
    asked = run.digest
    yield "asked", asked
    for pending in run.pending_replies:
        yield from pending.marks
    if isinstance(run.answer, Message):
        latest = run.pending_replies[-1]
        yield from ((asked, mark) for mark in (*latest.marks, latest.calls_mark) if mark)
    if (
        not isinstance(run.answer, Message)
        or was_paused(run.answer)
        or had_malformed_call(run.answer)
    ):
        yield "unfinished", asked
