"""Defines request hooks, which edit, answer or refuse requests in the loop, proxy and wrapper."""

import sys
from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from agentloop.apis.base import Api
from agentloop.capture.recorder import LiveRun, Recorder
from agentloop.stitch.runs import Placement
from agentloop.trace.events import End, Failure, Message
from agentloop.trace.history import indexes_in
from agentloop.trace.jsontext import Json


class Send(Struct, frozen=True):
    """Let the request go to the model, as it is or as `edited`."""

    edited: Json | None = None


class Serve(Struct, frozen=True):
    """Answer the request without the model. No limit counts it."""

    answer: Message | Failure


class Stop(Struct, frozen=True):
    """Refuse the request, and end its run or, behind the proxy, the `whole_program`."""

    end: End
    whole_program: bool = False


Decision = Send | Serve | Stop
Hook = Callable[["PendingRequest"], Decision]
"""Called before each request, retries included. It never changes the request's body in place."""


class PendingRequest:
    """A request that is about to be sent, in the trace's format.

    `place` finds its run, and the events that are new in it.
    """

    def __init__(
        self, api: Api, body: Json, recorder: Recorder, place: Callable[[Json], Placement]
    ) -> None:
        self.api, self.body, self.recorder = api, body, recorder
        self.placement: Placement | None = None
        self.was_sent = False
        self.host: str | None = None
        """The destination host. None for the built-in loop."""
        self.can_edit = True
        """False if it is signed, or of an API that we cannot write."""
        self.run_of: Callable[[Json], int] = lambda _: 0
        """Returns the number of the run that a body belongs to. The built-in loop has only 0."""
        self._place = place

    def record(self) -> LiveRun:
        """Write the request's new messages to the trace, once, and return their run.

        So an edit by an earlier hook is recorded as the agent's own, and a later one is only sent.
        """
        return self.recorder.runs[self._placed().run]

    def indexes(self) -> list[int]:
        """Return the trace index of each message in the body. This also calls `record`."""
        run, request = self.record(), self._placed().request
        spans = [*run.history.spans[: request.kept], *request.messages]
        return list(indexes_in(spans, sys.maxsize))[request.held_messages :]

    def decide(self, hooks: Iterable[Hook]) -> Decision:
        """Ask each hook in turn, until one serves or stops, and record what was decided."""
        edited = None
        with self.recorder.lock:
            for hook in hooks:
                decision = hook(self)
                if isinstance(decision, Stop):
                    if self.placement:
                        self.recorder.record(replace(decision.end, run=self.placement.run))
                    return decision
                if isinstance(decision, Serve):
                    self.recorder.inherit(self._placed(is_served=True).request)
                    return decision
                if decision.edited is not None:
                    self.body = edited = decision.edited
            self.recorder.record(self._placed().request)
        self.was_sent = True
        return Send(edited)

    def _placed(self, *, is_served: bool = False) -> Placement:
        """Return the request's placement. The first call finds it, and writes its new events."""
        if self.placement is None:
            self.placement = self._place(self.body)
            write = self.recorder.inherit if is_served else self.recorder.record
            write(*self.placement.news)
        return self.placement
