"""An HTTP response as a `Message` or a `Failure`, and either of those as a response."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from agentloop.apis.anthropic import Folded, fold, unfold, unstreamed
from agentloop.trace.blocks import as_blocks
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json, dumps, loads, show
from agentloop.trace.text import one_line

EVENT_STREAM = "text/event-stream"

_KEPT_HEADERS = ("retry-after", "x-should-retry", "request-id", "anthropic-ratelimit-")
_OWN_FIELDS = ("type", "role", "content", "stop_reason", "usage", "raw_arguments")
_ENDED_EARLY = "incomplete_stream"
_NOT_A_REPLY = "invalid_response"
_LONGEST_ERROR_PAGE = 10_000


class Response(NamedTuple):
    """What came back for a request. The body is not compressed."""

    status: int
    headers: Mapping[str, str]
    body: bytes


def read_reply(response: Response, error: BaseException | None = None) -> Message | Failure:
    """What a response amounts to. `error` is what broke the connection in mid-body, if anything.

    Where and when it happened (`index`, `tool_choice`, `time`, `seconds`) is left to the caller.
    """
    # Logs lose headers and servers get them wrong, so the body says whether it is a stream.
    is_stream = re.match(rb"(\xef\xbb\xbf)?\s*(event:|data:|id:|retry:|:)", response.body)
    if response.status == 200 and is_stream:
        folded = fold(response.body)
        if folded.complete and folded.message:
            return _message(folded.message)
        return _failure(response, folded.error, error, folded.message)
    try:
        body = loads(response.body)
    except ValueError:
        body = response.body[:_LONGEST_ERROR_PAGE].decode(errors="replace") or None
    if response.status == 200 and isinstance(body, dict) and isinstance(body.get("content"), list):
        return _message(body)
    return _failure(response, body, error, None)


def no_response(error: BaseException) -> Failure:
    """The failure of a request that raised before any response came."""
    return Failure(error=type(error).__name__, message=str(error))


def _message(reply: Json) -> Message:
    content, stop_reason = as_blocks(reply["content"]), reply.get("stop_reason")
    streamed = _object(reply.get("raw_arguments")) or {}
    raw_arguments = {key: str(text) for key, text in streamed.items()}
    for block in content:
        arguments = block.get("input", {})
        if block.get("type") == "tool_use" and not isinstance(arguments, dict):
            text = arguments if isinstance(arguments, str) else show(arguments)
            raw_arguments[str(block.get("id", ""))] = text
    return Message(
        role="assistant",
        producer="model",
        content=content,
        stop_reason=stop_reason if isinstance(stop_reason, str) else None,
        raw_arguments=raw_arguments or None,
        usage=_object(reply.get("usage")),
        reply={key: value for key, value in reply.items() if key not in _OWN_FIELDS} or None,
    )


def _failure(
    response: Response, body: Any, error: BaseException | None, partial: Json | None
) -> Failure:
    headers = {
        name.lower(): value
        for name, value in response.headers.items()
        if name.lower().startswith(_KEPT_HEADERS)
    }
    kind, message = _describe(response.status, body, error)
    return Failure(
        status=response.status,
        error=kind,
        message=message,
        wait=_wait(headers),
        usage=_object(partial and partial.get("usage")),
        headers=headers or None,
        body=body,
        partial=partial,
    )


def _describe(status: int, body: Any, error: BaseException | None) -> tuple[str, str]:
    stated = body.get("error", body) if isinstance(body, dict) else body
    if isinstance(stated, dict) and "message" in stated:
        return str(stated.get("type") or f"http_{status}"), str(stated["message"])
    if error is not None:
        return type(error).__name__, str(error)
    if status == 200 and body is None:
        return _ENDED_EARLY, "The response ended before the reply was complete."
    text = "" if body is None else one_line(stated if isinstance(stated, str) else show(body), 200)
    return _NOT_A_REPLY if status == 200 else f"http_{status}", text


def _wait(headers: dict[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / per_second
    return None


def _object(value: Any) -> Json | None:
    return value if isinstance(value, dict) else None


def write_reply(event: Message | Failure, *, stream: bool) -> Response | None:
    """The response that `read_reply` reads as `event`; None for a failure that had none."""
    if isinstance(event, Message):
        reply = _as_reply(event)
        kind, body = _streamed(Folded(reply, True)) if stream else _whole(unstreamed(reply))
        return Response(200, {"content-type": kind}, body)
    if event.status is None:
        return None
    began = event.status == 200
    if began and stream and event.error != _NOT_A_REPLY:
        kind, body = _streamed(Folded(event.partial, False, event.body))
    else:
        kind, body = _whole(event.body)
    headers = {**(event.headers or {}), "content-type": kind}
    if began and event.error != _describe(200, event.body, None)[0]:
        headers["content-length"] = str(len(body) + 1)  # the connection broke before the end
    return Response(event.status, headers, body)


def _streamed(folded: Folded) -> tuple[str, bytes]:
    return EVENT_STREAM, unfold(folded)


def _whole(body: Any) -> tuple[str, bytes]:
    if isinstance(body, str | None):
        return "text/plain", (body or "").encode(errors="replace")
    return "application/json", dumps(body)


def _as_reply(message: Message) -> Json:
    return {
        "type": "message",
        "role": "assistant",
        **(message.reply or {}),
        "content": message.content,
        "stop_reason": message.stop_reason,
        "usage": message.usage or {"input_tokens": 0, "output_tokens": 0},
        "raw_arguments": message.raw_arguments or {},
    }


def api_error(status: int, kind: str, message: str) -> Failure:
    """An error as the API words one, marked so that its SDKs do not retry it."""
    body = {"type": "error", "error": {"type": kind, "message": message}}
    headers = {"x-should-retry": "false"}
    return Failure(status=status, error=kind, message=message, headers=headers, body=body)
