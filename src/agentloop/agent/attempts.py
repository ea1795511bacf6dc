"""Getting one reply. The SDK's own retries are off, since they would outlast a deadline."""

import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from typing import Any

import anthropic
import httpx2

from agentloop.agent.conversation import Conversation, Halt
from agentloop.agent.waiting import Waiter
from agentloop.apis.base import Response, no_response, read_reply
from agentloop.diagnosis.phrases import can_clear
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json
from agentloop.trace.text import duration

MOST_ATTEMPTS = 6
_FIRST_WAIT = 0.25
_LASTING_ERRORS = ("invalid_request_error", "invalid_response")  # these can come with status 200

Send = Callable[[], AbstractContextManager[anthropic.APIResponse[Any]]]


def ask(send: Send, request: Json, chat: Conversation, waiter: Waiter) -> Message | Failure:
    """The reply, or the last failure. Every attempt is recorded."""
    recorder = chat.recorder
    for attempt in count(1):
        chat.announce(request)
        started = time.monotonic()
        done = waiter.attempt(partial(_receive, send), recorder.seconds_left())
        if done is None:
            raise Halt(recorder.limits.out_of_time("The model had not answered."))
        reply: Message | Failure = done.result()
        reply.seconds = round(time.monotonic() - started, 3)
        if isinstance(reply, Message):
            break
        if attempt == MOST_ATTEMPTS or not _worth_retrying(reply):
            recorder.record(reply)
            break
        if reply.wait is None:
            reply.wait = round(_FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.75, 1), 2)
        recorder.record(reply)
        left = recorder.seconds_left()
        if left is not None and reply.wait >= left:
            why = f"The next attempt would have had to wait {duration(reply.wait)}."
            raise Halt(recorder.limits.out_of_time(why))
        waiter.pause(reply.wait)
    return reply


def refuses_forcing(failure: Failure) -> bool:
    """No capability flag says which models do, so the refusal is all there is to go by."""
    return failure.status == 400 and "tool_choice" in failure.message


def _receive(send: Send) -> Message | Failure:
    try:
        with send() as response:
            body, broken = bytearray(), None
            try:
                for chunk in response.http_response.iter_bytes():
                    body += chunk
            except (anthropic.APIConnectionError, httpx2.DecodingError) as error:
                broken = error
            return read_reply(Response(response.status_code, response.headers, bytes(body)), broken)
    except anthropic.APIStatusError as error:
        return read_reply(
            Response(error.status_code, error.response.headers, error.response.content)
        )
    except (anthropic.AnthropicError, UnicodeError) as error:
        return no_response(error)


def _worth_retrying(failure: Failure) -> bool:
    advice = (failure.headers or {}).get("x-should-retry")
    if advice in ("true", "false"):
        return advice == "true"
    if failure.status is None:
        return failure.error in ("APIConnectionError", "APITimeoutError")
    return can_clear(failure) and failure.error not in _LASTING_ERRORS
