"""What every provider's wire protocol offers the rest of agentloop.

Above this edge, requests and replies are in the trace's spelling, which is the Messages API's.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, MutableMapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from agentloop.apis.providers import Provider
from agentloop.trace.events import End, Failure, Message
from agentloop.trace.jsontext import Json, dumps, loads, show
from agentloop.trace.text import one_line

_RETRY_HEADERS = ("retry-after", "x-should-retry", "request-id", "x-request-id")
_STREAM_START = re.compile(rb"(\xef\xbb\xbf)?\s*(event:|data:|id:|retry:|:)")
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


Memory = MutableMapping[str, Any]
"""What an API has noted of the replies so far, for requests that only refer to them."""


class Api(ABC):
    """One wire protocol. A subclass gives the spellings, and inherits how failures are read."""

    name: str
    """As `--api` and the trace give it."""
    provider: Provider
    path: str
    """Where the built-in loop posts, under the provider's base URL."""
    history_key: str = "messages"
    """The field of a request that holds its messages."""
    last_event: re.Pattern[bytes] | None = None
    """Matches the start of the event that ends a stream, if the API has one."""
    stop_event: re.Pattern[bytes] | None = None
    """Is found in the event that completes the reply, where more events may follow that."""
    signs_history: bool = False
    """Whether thinking has to be sent back, and is signed together with all that came before."""
    incidental_settings: tuple[str, ...] = ()
    """Those that may differ from run to run of one program, and mean nothing to the model."""
    is_read_only: bool = False
    """Whether we can only read and refuse its requests, and never write one or a reply."""

    @abstractmethod
    def asks_for_reply(self, path: str) -> bool:
        """Whether a POST to this path asks the model for a turn."""

    @abstractmethod
    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        """The request, with `model` and `stream` even if only the target has them, or else None.

        A target is a path with its query.
        """

    @abstractmethod
    def encode_request(self, target: str, request: Json) -> tuple[str, Json]:
        """The target and the body to send for a request that came to `target`."""

    @abstractmethod
    def decode_reply(self, body: Json) -> Message | None:
        """The reply in a whole body or a folded stream, or None if it holds none."""

    @abstractmethod
    def encode_reply(self, reply: Message, request: Json) -> Json:
        """The body that decodes to `reply`; for a request that streams, as `unfold` takes it."""

    @abstractmethod
    def fold(self, stream: bytes) -> Folded: ...

    @abstractmethod
    def unfold(self, folded: Folded, request: Json) -> bytes: ...

    @abstractmethod
    def decode_error(self, body: Any) -> tuple[str, str] | None:
        """The kind (which may be empty) and the message of an error in this API's spelling."""

    @abstractmethod
    def encode_error(self, status: int, kind: str, message: str) -> Json: ...

    def is_stream(self, body: bytes) -> bool:
        """Logs lose headers and servers get them wrong, so it is the body that tells."""
        return _STREAM_START.match(body) is not None

    def only_compacts(self, request: Json) -> bool:
        """Whether the request asks for a shorter form of its history, and not for a turn."""
        return False

    def with_choice(self, request: Json, tool_choice: Json) -> Json:
        """The request with this choice, however the client spelled its own."""
        return {**request, "tool_choice": tool_choice}

    def answer_format(self, schema: Json) -> Json:
        """Return the fields of a request that ask for an answer in JSON of this schema."""
        return {}

    def is_free_text(self, result: Json) -> bool:
        """Whether text that is added to a result reaches the model, and leaves the result valid."""
        return True

    # What follows is for servers that keep state between requests.

    def held_as(self, request: Json, reply: Message) -> str | None:
        """The name under which the server now holds this request's history with its reply."""
        return None

    def continued_from(self, request: Json) -> str | None:
        """The name of the history that the server puts in front of this request's messages."""
        return None

    def held_settings(self, request: Json) -> Json:
        """The settings that the server keeps along with this request's history."""
        return {}

    def without_held_history(self, request: Json) -> Json:
        """The same request, no longer naming a history that the server should put in front."""
        return request

    def remember(self, reply: Message, request: Json, memory: Memory) -> None:  # noqa: B027
        """Note what `decode_request` will need to know of this reply."""

    def self_contained(self, message: Json) -> Json:
        """A message that rests on nothing which the server is supposed to have stored."""
        return message

    def deferred_as(self, response: Response) -> str | None:
        """The name under which the client is to fetch a reply that is not ready yet."""
        return None

    def fetches(self, path: str) -> str | None:
        """The name of the deferred reply that a GET of this path asks for."""
        return None

    def stand_in(self, method: str, path: str, names: Iterator[str]) -> Json | None:
        """What a replay answers when asked to open a history, given the recorded `names`."""
        return None

    # What follows is for the built-in loop.

    def streaming(self) -> Json:
        """The settings that ask for a stream, with its usage."""
        return {"stream": True}

    def settings_to_resend(self, settings: Json) -> Json:
        """Of those that the loop does not set itself, the ones that it can send as recorded."""
        return {}

    def adopted(self, message: Json) -> Json:
        """A message from a run on another API, with whatever this one insists on."""
        return message

    def read_reply(
        self, response: Response, error: BaseException | None = None
    ) -> Message | Failure:
        """What a response amounts to. `error` is what broke the connection in mid-body.

        The caller fills in where and when: `index`, `tool_choice`, `time` and `seconds`.
        """
        if response.status == 200 and self.is_stream(response.body):
            folded = self.fold(response.body)
            reply = self.decode_reply(folded.reply) if folded.complete and folded.reply else None
            return reply or self._failure(response, folded.error, error, folded.reply)
        try:
            body = loads(response.body)
        except ValueError:
            body = response.body[:_LONGEST_ERROR_PAGE].decode(errors="replace") or None
        reply = self.decode_reply(body) if response.status == 200 and type(body) is dict else None
        return reply or self._failure(response, body, error, None)

    def write_reply(self, answer: Message | Failure, request: Json) -> Response | None:
        """The response that `read_reply` reads as `answer`; None for a failure that had none."""
        stream = request.get("stream")
        if isinstance(answer, Message):
            reply = self.encode_reply(answer, request)
            kind, body = self._streamed(Folded(reply, True), request) if stream else _whole(reply)
            return Response(200, {"content-type": kind}, body)
        if answer.status is None:
            return None
        began = answer.status == 200
        if began and stream and answer.error != _NOT_A_REPLY:
            kind, body = self._streamed(Folded(answer.partial, False, answer.body), request)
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

    def _streamed(self, folded: Folded, request: Json) -> tuple[str, bytes]:
        body = self.unfold(folded, request)
        return "application/json" if body.startswith(b"[") else "text/event-stream", body

    def _failure(
        self, response: Response, body: Any, error: BaseException | None, partial: Json | None
    ) -> Failure:
        kept = (*_RETRY_HEADERS, *self.provider.rate_limit_headers)
        lowered = {name.lower(): value for name, value in response.headers.items()}
        headers = {name: value for name, value in lowered.items() if name.startswith(kept)}
        kind, message = self._describe(response.status, body, error)
        so_far = self.decode_reply(partial) if partial else None
        return Failure(
            status=response.status,
            error=kind,
            message=message,
            wait=_wait(headers, lowered.get("date", "")),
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


def server_sent_event(data: Any, name: str = "") -> bytes:
    heading = f"event: {name}\n".encode(errors="replace") if name else b""
    return b"%sdata: %s\n\n" % (heading, dumps(data))


def _whole(body: Any) -> tuple[str, bytes]:
    if isinstance(body, str | None):
        return "text/plain", (body or "").encode(errors="replace")
    return "application/json", dumps(body)


def _wait(headers: dict[str, str], date: str) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / per_second
    until = _moment(headers.get("retry-after", ""))
    if until is None:
        return None
    # By the server's own clock where it gives one, since ours may differ, and a log is old.
    return round(max(until - (_moment(date) or time.time()), 0), 3)


def _moment(http_date: str) -> float | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(http_date)) else None
    except (ValueError, OverflowError):
        return None
