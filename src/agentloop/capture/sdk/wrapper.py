"""`agentloop.record`: a copy of an SDK client that is recorded, and the trace that it writes."""

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, TypeVar

from agentloop.capture.alarm import OnRunaway, wait_for_callbacks
from agentloop.capture.destination import log_warning
from agentloop.capture.hooks import Hook
from agentloop.capture.limits import GuardMode, Limits, guard_fields
from agentloop.capture.recorder import Recorder
from agentloop.capture.sdk.copies import copier_for
from agentloop.capture.wiretap import Wiretap
from agentloop.errors import AgentloopError
from agentloop.trace.events import End, RunStart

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
    """A copy of an anthropic, openai or google-genai client that records at `path`, or in traces/.

    Each conversation becomes a run called `name`. The trace is complete when the copy is closed, as
    by `with`, or else when the program exits. The original client is neither recorded nor closed.
    Threads and tasks may share the copy, but a forked process has to wrap a client of its own.

    `guard` is "stop" (or True), "steer" or "observe". Once the guard or a limit has ended a run,
    its requests raise the SDK's own error for a bad request, which is also a `Stopped`. `deadline`
    cuts short a request that hangs, but not a tool, a flowing stream or the SDK's wait to retry.

    `on_runaway` is called with the verdict, once for each run that runs away. It needs no `guard`
    and may be async. The request waits for it. If it raises, that is logged and the agent goes on.
    """
    limits = Limits(max_steps, deadline, max_cost, *guard_fields(guard))
    place = Path(path) if path else None
    wrapped: Client = RecordedClient(client, place, name, limits, on_runaway=on_runaway).client
    return wrapped


class RecordedClient:
    """A wrapped client and its trace."""

    def __init__(
        self,
        client: Any,
        path: Path | None,
        name: str | None,
        limits: Limits,
        hooks: Sequence[Hook] = (),
        on_runaway: OnRunaway | None = None,
        tap: Callable[[Recorder, RunStart, Sequence[Hook]], Wiretap] = Wiretap,
    ) -> None:
        copy_of = copier_for(client)
        label = name or Path(sys.argv[0]).stem
        self.recorder = Recorder(path, label, limits, on_runaway=on_runaway, required=False)
        start = RunStart(name=name, origin="sdk", options=asdict(limits))
        self._wiretap = tap(self.recorder, start, hooks)
        try:
            self.client = copy_of(client, self._wiretap)
        except TypeError as error:  # the SDKs copy a client by calling its class
            self.recorder.close()
            self.recorder.path.unlink(missing_ok=True)
            raise AgentloopError(
                f"this {type(client).__name__} cannot be copied ({error}). Record the SDK's own "
                "client, or the whole program with `agentloop record -- COMMAND`."
            ) from None
        self._original = client  # collecting it would close the connections that the two share
        self._close_with_client()
        atexit.register(self._close_at_exit)

    @property
    def unguarded(self) -> str | None:
        """What the guard and the limits could not see, if anything."""
        return self._wiretap.unread.failure_under(self.recorder.limits)

    def close(self, error: BaseException | None = None) -> None:
        """End the runs. `error` is the exception that the agent is leaving by, if any."""
        atexit.unregister(self._close_at_exit)
        if self.recorder.seconds_left() == 0:
            end = self.recorder.limits.out_of_time()
        elif isinstance(error, KeyboardInterrupt):
            end = End(outcome="interrupted", reason="SIGINT", detail="SIGINT ended the program.")
        elif isinstance(error, Exception):
            end = End(outcome="failed", reason="exit", detail=f"The program raised {error!r}.")
        else:
            end = End(outcome="unknown", reason="exit", detail="The program made no more requests.")
        self._wiretap.close(end, cut_short=end.reason != "exit")

    def _close_with_client(self) -> None:
        """The connections are the original client's, which may well be used again."""

        def close() -> None:
            self.close(sys.exception())

        async def close_async() -> None:
            close()
            await wait_for_callbacks()

        for client in (self.client, getattr(self.client, "aio", None)):
            for name in ("close", "aclose"):
                if own := getattr(client, name, None):
                    setattr(client, name, close_async if iscoroutinefunction(own) else close)

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None))
        for verdict in self.recorder.verdicts():
            if verdict.runaway:
                log_warning(f"a runaway in {verdict.source}, run {verdict.run}: {verdict.summary}")
