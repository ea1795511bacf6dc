"""What every provider's wire protocol offers the rest of agentloop.

Above this edge, requests and replies are in the trace's spelling, which is the Messages API's.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from agentloop.trace.events import End, Failure, Message
from agentloop.trace.jsontext import Json, dumps, loads, show
from agentloop.trace.text import one_line

_RETRY_HEADERS = ("retry-after", "x-should-retry", "request-id")
_STREAM = "text/event-stream"
_ENDED_EARLY = "incomplete_stream"
_NOT_A_REPLY = "invalid_response"
_LONGEST_ERROR_PAGE = 10_000
SPENT_QUOTA = (
    r"quota(?![t/.]\w)|billing[ _](?:details|cycle|limit|period|hard|error|account|issue)"
    r"|(?:usage|spend\w*|monthly|weekly|daily|credit|plan) (?:limit|cap|budget|allow)"
    r"|budget.(?:has been )?exceeded|(?:subscription|trial|plan) (?:has )?(?:expired|ended)"
    r"|credit balance|(?:insufficient|out of|no) (?:credit|fund)s?|payment required"
    r"|额度|配额|余额不足|使用上限|利用上限|クォータ|kontingent|cuota"
)


class Response(NamedTuple):
    """What came back for a request. The body is not compressed."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class Folded(NamedTuple):
    """What a stream delivered."""

    reply: Json | None
    """In the API's own spelling, as far as it came. None if it never began."""
    complete: bool
    error: Any = None
    """The error event, or the text of an event that made no sense."""


class Api(ABC):
    """One wire protocol. A subclass gives the spellings, and inherits how failures are read."""

    base_urls: Mapping[str, str]
    """The variables that clients read their server from, each with its default."""
    key_variables: tuple[str, ...]
    """The variables that clients read a key from, the usual one first."""
    key_headers: tuple[str, ...]
    dummy_key: str
    """Shaped like a real key, so that a replay masks it wherever the recorded one was masked."""
    rate_limit_headers: tuple[str, ...] = ()
    """How the names begin of the further response headers that a failure keeps."""
    held_settings: tuple[str, ...] = ()
    """The settings that the server keeps along with a history that it holds."""

    @abstractmethod
    def asks_for_reply(self, path: str) -> bool:
        """Whether a POST to this path asks the model for a turn."""

    @abstractmethod
    def decode_request(self, path: str, body: Any) -> Json | None:
        """The request, with `model` and `stream` even if only the path has them, or else None."""

    @abstractmethod
    def encode_request(self, target: str, request: Json) -> tuple[str, Json]:
        """The path with its query, and the body, to send for a request that came to `target`."""

    @abstractmethod
    def decode_reply(self, body: Json) -> Message | None:
        """The reply in a whole body or a folded stream, or None if it holds none."""

    @abstractmethod
    def encode_reply(self, reply: Message, *, stream: bool) -> Json:
        """The body that decodes to `reply`; with `stream`, as `unfold` takes it."""

    @abstractmethod
    def fold(self, stream: bytes) -> Folded: ...

    @abstractmethod
    def unfold(self, folded: Folded) -> bytes: ...

    @abstractmethod
    def ends_stream(self, tail: bytes) -> bool:
        """Whether these latest bytes of a stream end with its last event."""

    @abstractmethod
    def decode_error(self, body: Any) -> tuple[str, str] | None:
        """The kind (which may be empty) and the message of an error in this API's spelling."""

    @abstractmethod
    def encode_error(self, status: int, kind: str, message: str) -> Json: ...

    def holds_history(self, request: Json) -> bool:
        """Whether the server is to keep this request and its reply, under the reply's id."""
        return False

    def continued_from(self, request: Json) -> str | None:
        """The id of the reply whose history the server puts in front of this request's messages."""
        return None

    def without_held_history(self, request: Json) -> Json:
        """The same request, no longer naming a history that the server should put in front."""
        return request

    def read_reply(
        self, response: Response, error: BaseException | None = None
    ) -> Message | Failure:
        """What a response amounts to. `error` is what broke the connection in mid-body.

        The caller fills in where and when: `index`, `tool_choice`, `time` and `seconds`.
        """
        # Logs lose headers and servers get them wrong, so the body says whether it is a stream.
        is_stream = re.match(rb"(\xef\xbb\xbf)?\s*(event:|data:|id:|retry:|:)", response.body)
        if response.status == 200 and is_stream:
            folded = self.fold(response.body)
            reply = self.decode_reply(folded.reply) if folded.complete and folded.reply else None
            return reply or self._failure(response, folded.error, error, folded.reply)
        try:
            body = loads(response.body)
        except ValueError:
            body = response.body[:_LONGEST_ERROR_PAGE].decode(errors="replace") or None
        reply = self.decode_reply(body) if response.status == 200 and type(body) is dict else None
        return reply or self._failure(response, body, error, None)

    def write_reply(self, answer: Message | Failure, *, stream: bool) -> Response | None:
        """The response that `read_reply` reads as `answer`; None for a failure that had none."""
        if isinstance(answer, Message):
            reply = self.encode_reply(answer, stream=stream)
            kind, body = (_STREAM, self.unfold(Folded(reply, True))) if stream else _whole(reply)
            return Response(200, {"content-type": kind}, body)
        if answer.status is None:
            return None
        began = answer.status == 200
        if began and stream and answer.error != _NOT_A_REPLY:
            kind, body = _STREAM, self.unfold(Folded(answer.partial, False, answer.body))
        else:
            kind, body = _whole(answer.body)
        headers = {**(answer.headers or {}), "content-type": kind}
        if began and answer.error != self._describe(200, answer.body, None)[0]:
            headers["content-length"] = str(len(body) + 1)  # the connection broke before the end
        return Response(answer.status, headers, body)

    def error(self, status: int, kind: str, message: str) -> Failure:
        """An error as the provider would word it, marked so that its SDKs do not retry it."""
        body, headers = self.encode_error(status, kind, message), {"x-should-retry": "false"}
        return Failure(status=status, error=kind, message=message, headers=headers, body=body)

    def refusal(self, end: End) -> Failure:
        """How a client learns that we have ended its run. No client retries a 400."""
        return self.error(400, "agentloop_stopped", f"agentloop: {end.detail}")

    def _failure(
        self, response: Response, body: Any, error: BaseException | None, partial: Json | None
    ) -> Failure:
        kept = (*_RETRY_HEADERS, *self.rate_limit_headers)
        lowered = ((name.lower(), value) for name, value in response.headers.items())
        headers = {name: value for name, value in lowered if name.startswith(kept)}
        kind, message = self._describe(response.status, body, error)
        so_far = self.decode_reply(partial) if partial else None
        return Failure(
            status=response.status,
            error=kind,
            message=message,
            wait=_wait(headers),
            usage=so_far.usage if so_far else None,
            headers=headers or None,
            body=body,
            partial=partial,
        )

    def _describe(self, status: int, body: Any, error: BaseException | None) -> tuple[str, str]:
        if decoded := self.decode_error(body):
            return decoded[0] or f"http_{status}", decoded[1]
        if error is not None:
            return type(error).__name__, str(error)
        if status == 200 and body is None:
            return _ENDED_EARLY, "The response ended before the reply was complete."
        stated = body.get("error") if isinstance(body, dict) else body
        text = "" if body is None else one_line(stated if type(stated) is str else show(body), 200)
        return _NOT_A_REPLY if status == 200 else f"http_{status}", text


def no_response(error: BaseException) -> Failure:
    """The failure of a request that raised before any response came."""
    return Failure(error=type(error).__name__, message=str(error))


def can_clear(failure: Failure) -> bool:
    """Whether the same request might succeed later. A 429 for a spent quota will not."""
    status, said = failure.status or 0, f"{failure.error} {failure.message}".lower()
    refused = 400 <= status < 500 and status not in (408, 409, 429)
    return not refused and ("per minute" in said or not re.search(SPENT_QUOTA, said))


def server_sent_events(stream: bytes) -> Iterator[tuple[str, str]]:
    """The name and the data of each."""
    text = re.sub("\r\n?", "\n", stream.decode("utf-8-sig", errors="replace"))
    for event in text.split("\n\n"):
        name, data = "", []
        for line in event.split("\n"):
            if line.startswith("data:"):
                data.append(line[5:])
            elif line.startswith("event:"):
                name = line[6:]
        yield name.strip(), "\n".join(data).strip()


def _whole(body: Any) -> tuple[str, bytes]:
    if isinstance(body, str | None):
        return "text/plain", (body or "").encode(errors="replace")
    return "application/json", dumps(body)


def _wait(headers: dict[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / per_second
    return None
