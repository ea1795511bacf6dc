"""A stand-in for the model: the recorded answer to each request, for as long as they match."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.replay.comparison import Comparison, Difference
from agentloop.replay.recorded import was_cut_short
from agentloop.trace.canonical import canonical
from agentloop.trace.events import Failure, Message, Request
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json
from agentloop.trace.text import count


class Divergence(NamedTuple):
    """Where a replay left its recording."""

    run: int
    turn: int
    what: str
    differences: tuple[Difference, ...] = ()


class Exchange(NamedTuple):
    turn: int
    place: int
    """Of the request."""
    answer: Message | Failure | None
    """None if the recording ended while it waited."""


def exchanges_in(run: RunIndex) -> Iterator[Exchange]:
    waiting = None
    for place, event in enumerate(run):
        if isinstance(event, Request):
            waiting = Exchange(run.turn_at(place) + 1, place, None)
        elif waiting and (
            isinstance(event, Failure) or (isinstance(event, Message) and event.producer == "model")
        ):
            yield waiting._replace(answer=event)
            waiting = None
    if waiting:
        yield waiting


class Tape:
    """Some exchanges of one run, to be played in order. There is at least one."""

    def __init__(self, run: RunIndex, exchanges: Iterable[Exchange]) -> None:
        self.run = run
        self.left = deque(exchanges)
        self.current = self.left[0]
        """The next exchange, or the last when none is left."""

    @cached_property
    def request(self) -> Json:
        return canonical(self.run.context(self.current.place).sent())

    def advance(self) -> Exchange:
        played = self.left.popleft()
        if self.left:
            self.current = self.left[0]
            vars(self).pop("request", None)
        return played

    def distance(self, request: Json, comparison: Comparison) -> tuple[int, int, bool]:
        """Orders tapes by how likely it is that a canonical request was meant for them."""
        pairs = zip(self.request["messages"], request["messages"], strict=False)
        shared = sum(not any(comparison.differences(*pair)) for pair in pairs)
        shared += "thread" in request and request["thread"] == self.request.get("thread")
        return -shared, len(list(comparison.differences(self.request, request))), not self.left


class Playback:
    """The runs may be asked for in any order, and the requests of each only in theirs."""

    def __init__(self, tapes: list[Tape], comparison: Comparison) -> None:
        self.tapes = tapes
        self.divergence: Divergence | None = None
        self.overrun = False
        """Whether a run that was cut short has been asked to go on."""
        self.replies = self.failures = 0
        self._comparison = comparison

    def answer(self, body: Json) -> Message | Failure | None:
        """None where the recording has no answer: it has diverged, or it was cut short here."""
        request, compare = canonical(body), self._comparison.differences
        for tape in self.tapes:
            if tape.left and not any(compare(tape.request, request)):
                return self._play(tape.advance())
        tape = min(self.tapes, key=lambda tape: tape.distance(request, self._comparison))
        if tape.left:
            differences = tuple(compare(tape.request, request))
            self._diverge(tape, tape.current.turn, "the request differs.", differences)
        elif was_cut_short(tape.run):
            self.overrun = True
        else:
            turn = len(tape.run.turn_places)
            self._diverge(tape, turn, "there is a request, and the recording has no more.")
        return None

    @property
    def played_out(self) -> bool:
        return not any(tape.left for tape in self.tapes)

    def finish(self, ending: str) -> None:
        """No more requests will come. `ending` says why, should that be too early."""
        waiting = [tape for tape in self.tapes if tape.left]
        if waiting:
            left = count(sum(len(tape.left) for tape in waiting), "recorded request")
            self._diverge(waiting[0], waiting[0].current.turn, f"{ending}, with {left} not made.")

    def _play(self, exchange: Exchange) -> Message | Failure | None:
        if isinstance(exchange.answer, Failure):
            self.failures += 1
            return _without_wait(exchange.answer)
        self.overrun |= exchange.answer is None
        self.replies += exchange.answer is not None
        return exchange.answer

    def _diverge(
        self, tape: Tape, turn: int, what: str, differences: tuple[Difference, ...] = ()
    ) -> None:
        self.divergence = self.divergence or Divergence(tape.run.start.run, turn, what, differences)


def _without_wait(failure: Failure) -> Failure:
    """The SDKs read a wait of 0 as none given, and then back off by themselves."""
    headers = {**(failure.headers or {}), "retry-after-ms": "1"}
    if "retry-after" in headers:
        headers["retry-after"] = "0"
    return replace(failure, headers=headers)


@contextmanager
def scratch_recorder() -> Iterator[Recorder]:
    """The loop and the proxy always record, and a replay has nothing new to keep."""
    with TemporaryDirectory(prefix="agentloop-") as folder:
        recorder = Recorder(Path(folder, "replay.jsonl"), "replay", Limits())
        with closing(recorder):
            yield recorder
