"""Asks the model for one reply, with retries. The SDK's own are off: they ignore the deadline."""

import random
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.waiting import Waiter
from agentloop.apis.base import Api, is_retryable
from agentloop.apis.providers import host_of
from agentloop.capture.hooks import Serve, Stop
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json
from agentloop.trace.text import duration

MOST_TRIES = 6
_FIRST_WAIT = 0.25
_PERMANENT_ERRORS = ("invalid_request_error", "invalid_response")  # these can come with status 200


class ModelClient(NamedTuple):
    """The loop's connection to a model. Requests are in the trace's format."""

    api: Api
    send: Callable[[Json], Message | Failure]
    """Makes one exchange, with no retry."""
    server: str = "the scripted model"
    secrets: tuple[str | None, ...] = ()
    close: Callable[[], None] = lambda: None

    @property
    def host(self) -> str | None:
        return host_of(self.server)


def ask(client: ModelClient, request: Json, run: LoopRun, waiter: Waiter) -> Message | Failure:
    """Send a request, with retries and recording. Return the reply, or the last failure."""
    recorder = run.recorder
    for tries in count(1):
        reply = _send_once(client, request, run, waiter)
        if isinstance(reply, Message):
            break
        if tries == MOST_TRIES or not _worth_retrying(reply):
            recorder.record(reply)
            break
        if reply.wait is None:
            reply.wait = round(_FIRST_WAIT * 2 ** (tries - 1) * random.uniform(0.75, 1), 2)
        recorder.record(reply)
        left = recorder.seconds_left()
        if left is not None and reply.wait >= left:
            why = f"The next attempt would have had to wait {duration(reply.wait)}."
            raise Halt(recorder.limits.out_of_time(why))
        waiter.pause(reply.wait)
    return reply


def _send_once(
    client: ModelClient, request: Json, run: LoopRun, waiter: Waiter
) -> Message | Failure:
    decision = run.decide(client.api, request)
    if isinstance(decision, Stop):
        raise Halt(decision.end)
    if isinstance(decision, Serve):
        return replace(decision.answer, run=0, time=None)
    started, send = time.monotonic(), partial(client.send, decision.edited or request)
    if (done := waiter.attempt(send, run.recorder.seconds_left())) is None:
        raise Halt(run.recorder.limits.out_of_time("The model had not answered."))
    reply: Message | Failure = done.result()
    reply.seconds = round(time.monotonic() - started, 3)
    return reply


def refuses_forcing(failure: Failure) -> bool:
    """Return whether the API rejected a forced `tool_choice`. No capability flag predicts that."""
    return failure.status == 400 and "tool_choice" in failure.message


def _worth_retrying(failure: Failure) -> bool:
    advice = (failure.headers or {}).get("x-should-retry")
    if advice in ("true", "false"):
        return advice == "true"
    if failure.status is None:
        return failure.error in ("APIConnectionError", "APITimeoutError")
    is_redirect = 300 <= failure.status < 400  # the base URL is wrong, and will stay so
    return is_retryable(failure) and not is_redirect and failure.error not in _PERMANENT_ERRORS
