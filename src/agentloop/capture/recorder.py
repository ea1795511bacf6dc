"""Writes and diagnoses live runs' events, for the built-in loop, the proxy and the wrapper."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock

from msgspec.structs import replace

from agentloop.capture.alerts import OnRunaway, log_warning, run_callback, warn_of_runaway
from agentloop.capture.budget import Budget, Estimator, Ledger, estimate_tokens
from agentloop.capture.destination import Destination, LiveTrace
from agentloop.capture.limits import Limits
from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.settings import Settings, load_settings
from agentloop.diagnosis.subagents import RunTree
from agentloop.diagnosis.verdict import Verdict
from agentloop.stitch.messages import ABANDONED
from agentloop.trace.blocks import is_result, prose_in
from agentloop.trace.events import (
    OUR_FORMAT,
    End,
    Event,
    Failure,
    Intervention,
    Message,
    Request,
    RunStart,
    Setup,
)
from agentloop.trace.history import History
from agentloop.trace.jsontext import Json
from agentloop.trace.prices import has_price, price
from agentloop.trace.secrets import Masker
from agentloop.trace.text import one_line
from agentloop.trace.turns import is_reply
from agentloop.trace.usage import count_in, tokens_in, tokens_used

Listener = Callable[[Event], None]

FEW_RUNS = 50
"""The verdicts of this many first runs are always kept."""
_MOST_RUNAWAYS = 100
_RESERVED_REPLY = 8192
"""The tokens that the token cap reserves for the reply to a request with no `max_tokens`."""
_ABANDONED_ERRORS = (ABANDONED, "ReadTimeout")
"""The errors of a request that reached the server, and whose client stopped waiting."""
_ESTIMATE_WARNING = (
    "a reply did not say how many tokens it used, so the cost cap rests on an estimate from the "
    "size of the messages. A Chat Completions stream says so with stream_options.include_usage."
)


@dataclass
class LiveRun:
    """A run that is being recorded."""

    number: int
    engine: Engine
    file: LiveTrace
    number_in_file: int
    history: History = field(default_factory=History)
    estimator: Estimator = field(default_factory=Estimator)
    model: str | None = None
    host: str | None = None
    asked: bool = False
    """Whether it has sent a request. Replies before that are history, and are not steps."""
    unanswered: int = 0
    """Requests that have had neither a reply nor a failure."""
    steps: int = 0
    usd: float | None = None
    reserved_tokens: int = 0
    """The most that its latest request can take from the token cap."""
    latest_tokens: int = 0
    """The tokens of its latest exchange, which include any history that the server holds."""
    work: Json = field(default_factory=dict)
    """The latest text and tool results, which its `End` keeps."""
    end: End | None = None
    has_inherited_turns: bool = False
    interventions: list[Intervention] = field(default_factory=list)
    intervened_at: int | None = None
    """The step count when the guard last intervened in the current stall."""
    guard_end: End | None = None
    """The `End` to record whatever happens next, once the guard has asked for a final answer."""
    is_announced: bool = False
    """Whether it has been reported as a runaway."""


class Recorder:
    """Masks, prices, writes and diagnoses the events of any number of runs, from any thread.

    `path` is the trace, or a folder for it. `name` goes into the name of a trace in a folder.
    With no `path`, a `name` puts the trace in `traces/`, and no `name` means that none is written.

    Runs are numbered from 0 by the caller, and each begins with its `RunStart`.
    `ledger` holds what other processes have used of the limits. `listener` is shown each
    later event as it was written, and can change nothing.
    """

    def __init__(
        self,
        path: Path | None,
        name: str | None = None,
        limits: Limits | None = None,
        settings: Settings | None = None,
        *,
        secrets: Iterable[str | None] = (),
        listener: Listener | None = None,
        on_runaway: OnRunaway | None = None,
        destination: Callable[[Path | None, str | None], Destination] = Destination,
        ledger: Ledger | None = None,
    ) -> None:
        self.limits = limits = limits or Limits()
        self._settings = settings or load_settings()
        self.masker = Masker()
        for secret in secrets:
            self.masker.learn(secret and secret.strip())
        self.masker.learn_environment(os.environ)
        self.destination = destination(path, name and self.masker.text(name))
        self.path = self.destination.files[-1].path
        """The path of the first trace file."""
        self._listener, self.on_runaway = listener, on_runaway
        self._suspects: list[LiveRun] = []
        self.lock = RLock()
        self.runs: dict[int, LiveRun] = {}
        """The runs that have not been released, by number."""
        self.opened = self.released_runaways = 0
        self._released: dict[int, Verdict] = {}
        self._tree = RunTree()
        ledger = ledger or Ledger()
        with ledger.balance() as balance:
            self._started = balance.started or time.monotonic()
        self.budget = Budget(limits.max_cost, ledger)
        self.usd = 0.0
        """Dollars spent. Unlike the prices in the trace, this includes estimates."""
        self.unpriced_tokens = 0
        """The tokens that count toward the token cap, with estimates too."""
        self._has_estimated = False

    def record(self, *events: Event) -> None:
        """Write live events. A run ignores any event after its `End`."""
        with self.lock:
            for event in events:
                self._process_event(event, live=True)

    def inherit(self, *events: Event) -> None:
        """Write the earlier events that a fork starts from. They do not count against limits."""
        with self.lock:
            for event in events:
                self._process_event(event, live=False)
            self._started = time.monotonic()

    def verdicts(self) -> list[Verdict]:
        """Return a verdict for each run, the same as `diagnose` would give for the file.

        Of the runs that were released, only the first few and the first runaways have one.
        """
        with self.lock:
            held = {number: self.verdict(run) for number, run in self.runs.items()}
            verdicts = [verdict for _, verdict in sorted((self._released | held).items())]
            # Each file numbers its runs from 0, so the tree knows only those of the first.
            return verdicts if self.destination.files[1:] else list(self._tree.link(verdicts))

    def release(self, number: int) -> None:
        """Free the memory of a run that has ended."""
        verdict = self.verdict(self.runs.pop(number))
        self.released_runaways += verdict.runaway
        if number < FEW_RUNS or (verdict.runaway and self.released_runaways <= _MOST_RUNAWAYS):
            self._released[number] = verdict

    def count_runaways(self) -> int:
        """Count all runaways, including those whose verdicts were dropped on release."""
        held = sum(self.verdict(run).runaway for run in self.runs.values())
        return self.released_runaways + held

    def verdict(self, run: LiveRun) -> Verdict:
        return run.engine.verdict(str(run.file.path), OUR_FORMAT)

    def suspect(self, run: LiveRun) -> None:
        """Queue this run to be checked by the next `announce`."""
        if not run.is_announced:
            self._suspects.append(run)

    def announce(self) -> None:
        """Report each new runaway, once. Call it without the lock, since a callback may be slow."""
        runaways = []
        with self.lock:
            while self._suspects:
                run = self._suspects.pop(0)
                if not run.is_announced and (verdict := self.verdict(run)).runaway:
                    run.is_announced = True
                    runaways.append((verdict, run.end is None))
        for verdict, goes_on in runaways:
            if goes_on and self.limits.guard:
                warn_of_runaway(verdict, f" ({self.limits.guard_mode})")
            if self.on_runaway:
                run_callback(self.on_runaway, verdict)

    @contextmanager
    def logging_errors(self, consequence: str) -> Iterator[None]:
        """Turn an exception into a masked warning, so that our fault does not break the agent."""
        try:
            yield
        except Exception as error:
            log_warning(f"{consequence}: {one_line(self.masker.text(repr(error)), 200)}")

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def seconds_left(self) -> float | None:
        """Return the seconds until the deadline, or None if there is none."""
        deadline = self.limits.deadline
        return None if deadline is None else max(0.0, deadline - self.elapsed)

    def reserve_tokens(self, run: LiveRun, request: Json) -> bool:
        """Return whether a request fits under the token cap, together with those in flight."""
        run.reserved_tokens = 0
        if (cap := self.limits.max_unpriced_tokens) is None or has_price(run.model):
            return True
        read = max(estimate_tokens(request), run.latest_tokens)
        run.reserved_tokens = read + (count_in(request, "max_tokens") or _RESERVED_REPLY)
        in_flight = sum(each.unanswered * each.reserved_tokens for each in self.runs.values())
        return self.unpriced_tokens + in_flight + run.reserved_tokens <= cap

    def close(self, end: End | None = None) -> None:
        """Close the file, after giving this end to each run that has none."""
        with self.lock:
            if end is not None:
                self.record(*(replace(end, run=run) for run in self.runs))
            for run in self.runs.values():
                run.engine.finish()
            self.destination.close()

    def _process_event(self, event: Event, *, live: bool) -> None:
        """Mask, charge, write and diagnose one event. An inherited one is not `live`."""
        if isinstance(event, End) and (guard_end := self.runs[event.run].guard_end):
            event = replace(guard_end, run=event.run, time=event.time, work=event.work)
        event = self.masker.event(event)
        if live:
            # Rounded as in the file, so that the live verdict is the file's.
            event.time = round(time.time() if event.time is None else event.time, 3)
        if event.run < FEW_RUNS:
            self._tree.feed(event)
        if isinstance(event, RunStart):
            self._start_run(event)
            return
        run = self.runs[event.run]
        if run.end is not None:
            return
        if live:
            self._charge(run, event)
        else:
            run.has_inherited_turns |= is_reply(event)
        if self.limits.max_cost is not None:
            run.estimator.add(event)
        _update_run(run, event)
        event.line = run.file.write(event, run.number_in_file)
        run.engine.feed(event)
        if run.end and run.file is not self.destination.files[-1]:
            run.file.close()
        if run.end and self.on_runaway:
            self.suspect(run)
        if live and self._listener:
            self._listener(event)

    def _start_run(self, start: RunStart) -> None:
        """Open a run in the current file, or in its parent's. Each file numbers its runs from 0."""
        number, parent, file = start.run, start.parent, None
        if parent and parent.trace is None:
            caller = self.runs.get(parent.run)
            parent = replace(parent, run=caller.number_in_file) if caller else None
            file = caller.file if caller else None
        file, start = file or self.destination.file_for_new_run(), replace(start, parent=parent)
        file.start_run(start)
        engine = Engine(start, self._settings)
        self.runs[number] = LiveRun(number, engine, file, start.run, host=start.host)
        self.opened += 1

    def _spend(
        self, run: LiveRun, usage: Json, reply: Json | None = None, at: float | None = None
    ) -> float | None:
        """Count an exchange's usage against the caps, and return its price if that is known."""
        if usd := price(usage, run.history.settings, reply, at, run.host):
            self.usd += usd
            self.budget.spend(usd)
        if run.reserved_tokens:
            run.latest_tokens = tokens_used(usage).total
            self.unpriced_tokens += run.latest_tokens
        return usd

    def _charge(self, run: LiveRun, event: Event) -> None:
        """Count a live event's step and cost against the limits."""
        if isinstance(event, Request):
            run.asked = True
            run.unanswered += 1
        elif isinstance(event, Message) and event.producer == "model":
            run.steps += run.asked
            if event.usage:
                event.usd = self._spend(run, event.usage, event.reply, event.time)
            if run.unanswered and not tokens_used(event.usage).total:
                self._charge_estimate(run, event.content, event.reply)
            run.unanswered = max(run.unanswered - 1, 0)
        elif isinstance(event, Failure):
            self._charge_failure(run, event)
            run.unanswered = max(run.unanswered - 1, 0)

    def _charge_failure(self, run: LiveRun, failure: Failure) -> None:
        """Charge for a broken stream or an abandoned reply, which the provider still bills."""
        usage = failure.usage or {}
        if tokens_used(usage).total:
            # Output is counted at the end of a stream, which this one may not have reached.
            written = max(tokens_in(usage).output, estimate_tokens(failure.partial or []))
            self._spend(run, {**usage, "output_tokens": written})
        elif failure.partial or failure.error in _ABANDONED_ERRORS:
            self._charge_estimate(run, failure.partial or [], None)

    def _charge_estimate(self, run: LiveRun, answer: object, reply: Json | None) -> None:
        if self.limits.max_cost is None:
            return
        self._spend(run, run.estimator.usage(run.history, answer), reply)
        if not self._has_estimated:
            self._has_estimated = True
            log_warning(_ESTIMATE_WARNING)


def _update_run(run: LiveRun, event: Event) -> None:
    """Update the run's state from an event, and fill in an `End`'s work and cost."""
    if isinstance(event, Setup | Request):
        run.history.apply(event)
    if isinstance(event, Setup) and "model" in event.changed:
        run.model = str(event.changed["model"])
    elif isinstance(event, Message) and event.producer == "tool":
        run.work["results"] = list(filter(is_result, event.content))
    elif isinstance(event, Message) and event.producer == "model":
        if text := prose_in(event.content):
            run.work["text"] = text
        if run.guard_end:
            event.tool_choice = run.interventions[-1].tool_choice or event.tool_choice
        if event.usd is not None:
            run.usd = (run.usd or 0) + event.usd
    elif isinstance(event, Intervention):
        run.interventions.append(event)
    elif isinstance(event, End):
        event.work = run.work | (event.work or {}) or None
        event.usd = run.usd
        run.end = event
