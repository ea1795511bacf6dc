"""Taking samples in parallel threads, within the budget and the deadline."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any, Protocol

from agentloop.agent.waiting import LONGEST_WAIT
from agentloop.capture.limits import Limits
from agentloop.capture.program import Job
from agentloop.errors import AgentloopError
from agentloop.replay.budget import Allowance, SharedBudget
from agentloop.replay.prove.samples import TakenSample
from agentloop.trace.text import count, one_line

_MAX_PARALLEL = 4
_MAX_INITIAL_FAILURES = 4
"""After this many failures and no reply, the fault is in the request or the server."""
_EXIT_TIMEOUT = 15
"""Seconds to wait for a program that has been told to end."""


class Taker(Protocol):
    """An object that takes one sample of an arm, or one review of a run."""

    to_the_end: bool
    job: Job | None
    cancelled: Event

    def take(self, arm: Any, path: Path | None, caps: Limits, /) -> TakenSample: ...


class Sampling:
    """Schedules samples, and keeps each arm's results even if the work is cut short."""

    def __init__(
        self,
        sampler: Taker,
        folder: Path | None,
        deadline: float | None,
        budget: SharedBudget,
    ) -> None:
        """Set up the sampling. The samples' traces go in `folder`, if there is one."""
        self.taken: dict[str, list[TakenSample]] = defaultdict(list)
        self.cut_short: str | None = None
        """What stopped the sampling, if not every sample was taken."""
        self._sampler, self._folder, self._budget = sampler, folder, budget
        self._deadline = deadline and time.monotonic() + deadline
        self._done: SimpleQueue[tuple[Allowance, TakenSample | BaseException]] = SimpleQueue()
        self._begun: Counter[str] = Counter()
        self._threads: list[Thread] = []

    @property
    def samples(self) -> list[TakenSample]:
        return [sample for samples in self.taken.values() for sample in samples]

    def take(self, arms: Iterable[Any], on_sample: Callable[[], object] = lambda: None) -> None:
        """Take one sample of each of `arms`, starting them in order. Each has a `name`."""
        waiting, under_way = list(arms)[::-1], 0
        while waiting or under_way:
            obstacle = self._limit_reached(waiting[-1].name) if waiting else None
            if waiting and under_way < self._concurrency and not obstacle:
                self._begin(waiting.pop(), self._concurrency - under_way)
                under_way += 1
            elif under_way:
                with suppress(Empty):
                    self._record_result(*self._done.get(timeout=LONGEST_WAIT))
                    under_way -= 1
                    on_sample()
            else:
                self.cut_short = obstacle
                return

    def abandon(self) -> None:
        """Stop on Ctrl-C or SIGTERM. A program is ended, and requests are left to their threads."""
        self.cut_short = "an interruption"
        self._sampler.cancelled.set()
        for thread in self._threads if self._sampler.job else ():
            thread.join(_EXIT_TIMEOUT)

    @property
    def _concurrency(self) -> int:
        """How many samples may run at once.

        One until the first reply, which shows the price and fills the cache. Also one for samples
        that run to the end: the user's code may not be safe to run twice at once, and their cost
        cannot be reserved.
        """
        has_reply = any(sample.reaction != "failed" for sample in self.samples)
        return _MAX_PARALLEL if has_reply and not self._sampler.to_the_end else 1

    def _limit_reached(self, name: str) -> str | None:
        if self._deadline and time.monotonic() >= self._deadline:
            return "the deadline"
        return self._budget.cap_reached(name)

    def _begin(self, arm: Any, free_slots: int) -> None:
        path = self._folder and self._folder / f"{arm.name}-{self._begun[arm.name]}.jsonl"
        self._begun[arm.name] += 1
        seconds = self._deadline and max(self._deadline - time.monotonic(), 0.001)
        allowance = self._budget.reserve(arm.name, free_slots)
        caps = replace(allowance.caps, deadline=seconds)

        def take() -> None:
            try:
                self._done.put((allowance, self._sampler.take(arm, path, caps)))
            except BaseException as error:
                self._done.put((allowance, error))

        # A pool would make Python wait at exit for requests that Ctrl-C has abandoned.
        self._threads.append(Thread(target=take, daemon=True))
        self._threads[-1].start()

    def _record_result(self, allowance: Allowance, sample: TakenSample | BaseException) -> None:
        if isinstance(sample, BaseException):
            raise sample
        self.taken[allowance.arm].append(sample)
        self._budget.settle(allowance, sample.usd, sample.unpriced_tokens, sample.replies)
        failures = [each.failure for each in self.samples if each.reaction == "failed"]
        if len(failures) == len(self.samples) == _MAX_INITIAL_FAILURES:
            raise AgentloopError(
                f"the first {count(_MAX_INITIAL_FAILURES, 'sample')} all failed, the last with: "
                f"{one_line(str(failures[-1]), 400)}"
            )
