"""The base class for a provider's wire protocol, which also turns responses into failures.

Higher layers see requests and replies only in the trace format, which is the Messages API's.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, MutableMapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from agentloop.apis.providers import Provider
from agentloop.apis.streams import Folded
from agentloop.trace.events import End, Failure, Message
from agentloop.trace.fields import list_at, text_at
from agentloop.trace.jsontext import Json, dumps, loads, show
from agentloop.trace.text import one_line

_RETRY_HEADERS = ("retry-after", "x-should-retry", "request-id", "x-request-id")
_STREAM_START = re.compile(rb"(\xef\xbb\xbf)?\s*(event:|data:|id:|retry:|:)")
_ENDED_EARLY = "incomplete_stream"
_NOT_A_REPLY = "invalid_response"
_LONGEST_ERROR_PAGE = 10_000
SPENT_QUOTA = (
    # Not Google's hint "e.g. check quota" or Azure's link, which come with a passing rate limit.
    r"quota(?<!e\.g\. check quota)(?![t/.]\w|increase)"
    r"|billing[ _](?:details|cycle|limit|period|hard|error|account|issue)"
    r"|(?:usage|spend\w*|monthly|weekly|daily|credit|plan) (?:limit|cap|budget|allow)"
    r"|budget.(?:has been )?exceeded|(?:subscription|trial|plan) (?:has )?(?:expired|ended)"
    r"|credit balance|(?:insufficient|out of|no) (?:credit|fund)s?|payment required"
    r"|额度|配额|余额不足|使用上限|利用上限|クォータ|kontingent|cuota"
)


class Response(NamedTuple):
    """An HTTP response, with its body decompressed."""

    status: int
    headers: Mapping[str, str]
    body: bytes


Memory = MutableMapping[str, Any]
"""A cache of items from earlier replies, for requests that only refer to them by id."""


class Api(ABC):
    """A wire protocol. Subclasses translate requests and replies, and inherit error handling."""

    name: str
    """The name used by `--api` and in traces."""
    provider: Provider
    path: str
    """Where the built-in loop posts, under the provider's base URL."""
    history_key: str = "messages"
    """The field of a request that holds its messages."""
    last_event: re.Pattern[bytes] | None = None
    """Matches the start of the event that ends a stream, if the API has one."""
    stop_event: re.Pattern[bytes] | None = None
    """Matches inside the event that completes the reply, if more events may follow that one."""
    signs_history: bool = False
    """Whether thinking has to be sent back, and is signed together with all that came before."""
    incidental_settings: tuple[str, ...] = ()
    """Settings that may differ between runs of one program, and mean nothing to the model."""
    is_read_only: bool = False
    """Whether we can only decode and refuse its requests, and never encode a request or a reply."""

    @abstractmethod
    def asks_for_reply(self, path: str) -> bool:
        """Whether a POST to this path asks the model for a turn."""

    @abstractmethod
    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        """Translate a request body to the trace format, or return None if it is no valid request.

        `target` is the path with its query. It supplies `model` and `stream` if the body does not.
        """

    @abstractmethod
    def encode_request(self, target: str, request: Json) -> tuple[str, Json]:
        """Return the target and the body to send for a trace-format request made to `target`."""

    @abstractmethod
    def decode_reply(self, body: Json) -> Message | None:
        """Parse the reply in a whole body or a folded stream. Return None if it holds none."""

    @abstractmethod
    def encode_reply(self, reply: Message, request: Json) -> Json:
        """Return the body that decodes to `reply`. If the request streams, pass it to `unfold`."""

    @abstractmethod
    def fold(self, stream: bytes) -> Folded:
        """Assemble a streamed response into the body that it would be without streaming."""

    @abstractmethod
    def unfold(self, folded: Folded, request: Json) -> bytes:
        """Split a body into the stream that answers this request."""

    @abstractmethod
    def decode_error(self, body: Any) -> tuple[str, str] | None:
        """Return the kind (which may be empty) and the message, if the body is an API error."""

    @abstractmethod
    def encode_error(self, status: int, kind: str, message: str) -> Json: ...

    def is_stream(self, body: bytes) -> bool:
        """Detect a stream from the body, since logs lose headers and servers get them wrong."""
        return _STREAM_START.match(body) is not None

    def only_compacts(self, request: Json) -> bool:
        """Whether the request asks for a shorter form of its history, and not for a turn."""
        return False

    def with_choice(self, request: Json, tool_choice: Json) -> Json:
        """Return the request with this `tool_choice`, whichever field the client used for it."""
        return {**request, "tool_choice": tool_choice}

    def answer_format(self, schema: Json) -> Json:
        """Return the fields of a request that ask for an answer in JSON of this schema."""
        return {}

    def is_free_text(self, result: Json) -> bool:
        """Whether text appended to this tool result reaches the model and keeps it valid."""
        return True

    # What follows is for servers that keep state between requests.

    def held_as(self, request: Json, reply: Message) -> str | None:
        """Return the id under which the server now stores this request's history and reply."""
        return None

    def continued_from(self, request: Json) -> str | None:
        """Return the id of the stored history that the server prepends to this request."""
        return None

    def held_settings(self, request: Json) -> Json:
        """Return the settings that the server stores along with this request's history."""
        return {}

    def without_held_history(self, request: Json) -> Json:
        """Return the request without its reference to a history stored on the server."""
        return request

    def remember(self, reply: Message, request: Json, memory: Memory) -> None:  # noqa: B027
        """Save in `memory` what `decode_request` will need to know about this reply."""

    def self_contained(self, message: Json) -> Json:
        """Return the message without references to items stored on the server."""
        return message

    def deferred_as(self, response: Response) -> str | None:
        """Return the id that the client must poll for, if the reply is not ready yet."""
        return None

    def fetches(self, path: str) -> str | None:
        """Return the id of the deferred reply that a GET of this path polls for, if any."""
        return None

    def stand_in(self, method: str, path: str, names: Iterator[str]) -> Json | None:
        """Return a replay's response to a request to create a conversation, named from `names`."""
        return None

    # What follows is for the built-in loop.

    def streaming(self) -> Json:
        """Return the settings that ask for a streamed reply with token usage."""
        return {"stream": True}

    def settings_to_resend(self, settings: Json) -> Json:
        """Return the recorded settings that the loop does not set itself and can send again."""
        return {}

    def adopted(self, message: Json) -> Json:
        """Return a message from another API's run, with any fields that this API requires."""
        return message

    def read_reply(
        self, response: Response, error: BaseException | None = None
    ) -> Message | Failure:
        """Parse a response as a reply or a failure. `error` is what cut the body short, if any.

        The caller fills in where and when: `index`, `tool_choice`, `time` and `seconds`.
        """
        if response.status == 200 and self.is_stream(response.body):
            body, complete, stream_error = self.fold(response.body)
            reply = self.decode_reply(body) if body else None
            if reply and complete and stream_error is None:
                return reply
            failure = self._failure(response, stream_error, error)
            failure.partial, failure.usage = body, reply.usage if reply else None
            return failure
        try:
            whole = loads(response.body)
        except ValueError:
            whole = response.body[:_LONGEST_ERROR_PAGE].decode(errors="replace") or None
        reply = self.decode_reply(whole) if response.status == 200 and type(whole) is dict else None
        return reply or self._failure(response, whole, error)

    def write_reply(self, answer: Message | Failure, request: Json) -> Response | None:
        """Build the response that `read_reply` parses as `answer`. None if a failure had none."""
        stream = request.get("stream")
        if isinstance(answer, Message):
            reply = self.encode_reply(answer, request)
            kind, body = _http_body(self.unfold(Folded(reply, True), request) if stream else reply)
            return Response(200, {"content-type": kind}, body)
        if answer.status is None:
            return None
        began = answer.status == 200
        broke_off = began and stream and answer.error != _NOT_A_REPLY
        so_far = Folded(answer.partial, False, answer.body)
        kind, body = _http_body(self.unfold(so_far, request) if broke_off else answer.body)
        headers = {**(answer.headers or {}), "content-type": kind}
        if began and answer.error != self._parse_error(200, answer.body, None)[0]:
            headers["content-length"] = str(len(body) + 1)  # the connection broke before the end
        return Response(answer.status, headers, body)

    def error(self, status: int, kind: str, message: str) -> Failure:
        """Build an error in the provider's format, marked so that its SDKs do not retry it."""
        body, headers = self.encode_error(status, kind, message), {"x-should-retry": "false"}
        return Failure(status=status, error=kind, message=message, headers=headers, body=body)

    def refusal(self, end: End) -> Failure:
        """Build the error that tells a client that we stopped its run. No client retries a 400."""
        return self.error(400, "agentloop_stopped", f"agentloop: {end.detail}")

    def _failure(self, response: Response, body: Any, error: BaseException | None) -> Failure:
        kept = (*_RETRY_HEADERS, *self.provider.rate_limit_headers)
        lowered = {name.lower(): value for name, value in response.headers.items()}
        headers = {name: value for name, value in lowered.items() if name.startswith(kept)}
        kind, message = self._parse_error(response.status, body, error)
        return Failure(
            status=response.status,
            error=kind,
            message=message,
            wait=_retry_delay(lowered, body),
            headers=headers or None,
            body=body,
        )

    def _parse_error(self, status: int, body: Any, error: BaseException | None) -> tuple[str, str]:
        """Return a failure's kind and message, from the body or else from the exception."""
        if decoded := self.decode_error(body):
            return decoded[0] or f"http_{status}", decoded[1]
        if error is not None:
            return type(error).__name__, str(error)
        if status == 200 and body is None:
            return _ENDED_EARLY, "The response ended before the reply was complete."
        detail = body.get("error") if isinstance(body, dict) else body
        text = "" if body is None else one_line(detail if type(detail) is str else show(body), 200)
        return _NOT_A_REPLY if status == 200 else f"http_{status}", text


def no_response(error: BaseException) -> Failure:
    """Return the failure for a request that raised before any response came."""
    return Failure(error=type(error).__name__, message=str(error))


def is_retryable(failure: Failure) -> bool:
    """Whether the same request might succeed later. A 429 for a spent quota will not."""
    status, error_text = failure.status or 0, f"{failure.error} {failure.message}".lower()
    if 400 <= status < 500 and status not in (408, 409, 429):
        return False
    if not re.search(SPENT_QUOTA, error_text):
        return True
    # Google words every limit as a spent quota, and gives its period only in the body's details.
    periods = re.findall("per.?(minute|day)", f"{error_text} {failure.body}".lower())
    return set(periods) == {"minute"}


def _http_body(body: Any) -> tuple[str, bytes]:
    """Return the content type and the bytes to send for a stream, a text or a JSON value."""
    if isinstance(body, bytes):
        return "application/json" if body.startswith(b"[") else "text/event-stream", body
    if isinstance(body, str | None):
        return "text/plain", (body or "").encode(errors="replace")
    return "application/json", dumps(body)


def _retry_delay(headers: dict[str, str], body: Any) -> float | None:
    """Return the seconds that the server asks a client to wait. Google says it in the body."""
    delays = [(headers.get("retry-after-ms", ""), 1000), (headers.get("retry-after", ""), 1)]
    for detail in list_at(body, "error.details", "0.error.details"):
        delays.append((text_at(detail, "retryDelay").removesuffix("s"), 1))
    for delay, per_second in delays:
        if re.fullmatch(r"\d{1,12}(\.\d+)?", delay):
            return float(delay) / per_second
    if (until := _parse_http_date(headers.get("retry-after", ""))) is None:
        return None
    # Use the server's `Date` if it sent one, since our clock may differ and a log may be old.
    return round(max(until - (_parse_http_date(headers.get("date", "")) or time.time()), 0), 3)


def _parse_http_date(http_date: str) -> float | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(http_date)) else None
    except (ValueError, OverflowError):
        return None
