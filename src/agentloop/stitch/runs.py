"""Turns exchanges into the events of runs, for the proxy, the SDK wrapper and HTTP logs.

A request is assigned to a run once, and that is never revised.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cachetools import LRUCache
from msgspec.structs import replace

from agentloop.apis.base import Api, Memory
from agentloop.stitch.messages import StitchedRun
from agentloop.stitch.search import OpenRuns, RunSearch, needs_follow_up
from agentloop.trace.blocks import prose_in
from agentloop.trace.cache_markers import markers_in
from agentloop.trace.events import End, Event, Failure, Message, Parent, Request, RunStart
from agentloop.trace.jsontext import Json, dumps, object_in

_REMEMBERED_ITEMS = 5_000
"""How many reply items a live recording caches, for requests that only refer to them."""


class Envelope(NamedTuple):
    """The host and the headers of a request."""

    host: str | None = None
    headers: Mapping[str, object] = {}

    def header(self, name: str | None) -> str | None:
        """Return a header's values joined by commas, or None. `name` must be in lower case."""
        values = (value for key, value in self.headers.items() if key.lower() == name)
        return ",".join(value for value in values if isinstance(value, str)) or None


_NO_ENVELOPE = Envelope()


class Placement(NamedTuple):
    """A request that has been assigned to a run."""

    run: int
    news: list[Event]
    """What to record before it: the run's start, new and rewritten messages, changed settings."""
    request: Request


class Stitcher:
    """Assigns requests to runs and makes their events. Any number may be in flight at once.

    `is_live` says that the requests are being sent now, and so may be refused.
    """

    def __init__(self, start: RunStart, *, is_live: bool = False) -> None:
        self._start, self._is_live = start, is_live
        self._open = OpenRuns()
        self._memory: Memory = LRUCache(_REMEMBERED_ITEMS) if is_live else {}
        self.runs: dict[int, StitchedRun] = {}
        """The runs that have not been forgotten, by number."""
        self.opened = 0
        """How many runs there have been."""

    def decode(self, api: Api, target: str, body: Any) -> Json | None:
        """Decode a request to the trace format, filling in the items that it only refers to.

        `body` is the bytes that were sent, or the JSON value that an SDK is about to send.
        """
        # A value is copied, since its client may go on to change it.
        fields = object_in(body if isinstance(body, bytes) else dumps(body))
        return None if fields is None else api.decode_request(target, fields, self._memory)

    def find(
        self, api: Api, body: Json, time: float | None
    ) -> tuple[RunSearch, StitchedRun | None]:
        """Read a decoded request, and find the run that it continues. Nothing is changed."""
        search = RunSearch(self._open, api, body, time)
        return search, search.continued_run(is_live=self._is_live)

    def begin(
        self, api: Api, body: Json, time: float | None, envelope: Envelope = _NO_ENVELOPE
    ) -> Placement:
        """Place a decoded request in the run that it continues, or in a new one."""
        return self.place(*self.find(api, body, time), envelope)

    def place(
        self,
        asked: RunSearch,
        run: StitchedRun | None,
        envelope: Envelope,
        after: str | None = None,
    ) -> Placement:
        """Add a request to `run`, or if that is None to a new run whose `RunStart` gets `after`."""
        start: list[Event] = []
        if run is None:
            run, opening = self._open_run(asked, envelope.host, after)
            start = [opening]
        sent = asked.messages.sent
        self._open.add_request(run, asked.key, prose_in(sent[-1].content) if sent else "")
        news, request = run.ask(asked.body, asked.messages)
        request.host = envelope.host if envelope.host != run.host else None
        request.cache_markers = markers_in(asked.body) or None
        if (betas := envelope.header(asked.api.provider.beta_header) or "") != run.betas:
            request.betas = run.betas = betas
        for event in (*start, *news, request):
            event.run, event.time = run.number, asked.time
        return Placement(run.number, [*start, *news], request)

    def finish(
        self, placement: Placement, answer: Message | Failure, seconds: float | None
    ) -> None:
        """Add a request's reply or failure to its run, and set its run, index and times."""
        run, began = self.runs[placement.run], placement.request.time
        answer.run = run.number
        if seconds is not None:
            answer.seconds = round(seconds, 3)
        answer.time = None if began is None else began + (seconds or 0)
        run.receive(answer)
        if isinstance(answer, Message):
            run.api.remember(answer, run.settings, self._memory)
        self._open.add_answer(run)

    def forget(self, run: StitchedRun) -> None:
        """Remove a run. A request that would have continued it then opens another."""
        del self.runs[run.number]
        self._open.remove(run)

    def ends(self) -> list[End]:
        """Return an `End` for each run whose last exchange was a failure or a final reply."""
        return [end for run in self.runs.values() if (end := run.end())]

    def _open_run(
        self, asked: RunSearch, host: str | None, after: str | None
    ) -> tuple[StitchedRun, RunStart]:
        api, caller = asked.api, None if after else asked.caller()
        run = StitchedRun(self.opened, api, caller.depth + 1 if caller else 0, asked.names)
        self.runs[run.number], run.host, run.opens_midway = run, host, after is not None
        self.opened += 1
        if api.only_compacts(asked.body):
            self._open.compactions = run
        if earlier := asked.sampled_run():
            run.follow_sample(earlier, was_unused=needs_follow_up(earlier))
        elif (trunk := asked.trunk_run()) and trunk.view:
            run.side_question = trunk.view[-1].digest
        parent = caller and Parent(run=caller.number, turn=caller.turns - 1)
        return run, replace(
            self._start,
            name=self._start.name or run.names.label,
            # A trace names only APIs that we can send to, so that any run can be forked.
            api=None if api.is_read_only else api.name,
            host=host,
            depth=run.depth,
            parent=self._start.parent or parent,
            samples_before=run.resends.count,
            after=after,
        )
