"""The loop's client for a model on the network or a scripted one, and asking it with retries.

The Messages API is called through the real SDK, for all its ways to log in, and the other APIs by
plain HTTP. The SDK is imported only where it is used, since that takes over a second. Its own
retries are off, because they ignore the deadline.
"""

import os
import random
import re
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import httpx2
from msgspec.structs import replace

from agentloop.agent.messages import Halt, LoopRun
from agentloop.agent.scripted.models import load_model
from agentloop.agent.scripted.server import Model, strict_server
from agentloop.agent.tools import require_recent_sdk
from agentloop.agent.waiting import Waiter
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Api, Response, is_retryable, no_response
from agentloop.apis.providers import host_of
from agentloop.capture.hooks import Serve, Stop
from agentloop.errors import AgentloopError
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json, dumps, loads
from agentloop.trace.text import duration

if TYPE_CHECKING:
    import anthropic

_VERSION = r"/v\d\w*"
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


def connect(
    model: str, base_url: str | None, api: Api = ANTHROPIC, betas: str | None = None
) -> ModelClient:
    """Return a client for `model`. Raise `AgentloopError` if there are no credentials."""
    if api is ANTHROPIC:
        require_recent_sdk()
    if is_scripted(model):
        if api is ANTHROPIC:
            sdk = in_process(load_model(model))
            return ModelClient(api, partial(_send_by_sdk, sdk), close=sdk.close)
        return ModelClient(api, partial(_ask_in_process, api, load_model(model)))
    headers = {api.provider.beta_header: betas} if api.provider.beta_header and betas else {}
    try:
        return (_connect_sdk if api is ANTHROPIC else _connect_http)(api, base_url, headers)
    except httpx2.InvalidURL as error:
        raise AgentloopError(f"the base URL is not valid: {error}") from None


def is_scripted(model: str) -> bool:
    return model.partition(":")[0] == "scripted"


def in_process(model: Model) -> "anthropic.Anthropic":
    """Return a real SDK client whose transport calls a scripted model, not the network."""
    import anthropic

    def handle(request: httpx2.Request) -> httpx2.Response:
        if (response := strict_server(model)(loads(request.content))) is None:
            raise httpx2.ConnectError("The connection was dropped.")
        return httpx2.Response(response.status, headers=response.headers, content=response.body)

    return anthropic.Anthropic(
        api_key="unused",  # given one, the SDK looks for no other
        base_url="http://in-process.invalid",
        http_client=httpx2.Client(transport=httpx2.MockTransport(handle)),
        max_retries=0,
    )


def _ask_in_process(api: Api, model: Model, request: Json) -> Message | Failure:
    """Ask a scripted model, passing its reply through the API's wire format as a server would."""
    response = strict_server(model, api)(request)
    return api.read_reply(response) if response else no_response(ConnectionError("Dropped."))


def _connect_sdk(api: Api, base_url: str | None, headers: dict[str, str]) -> ModelClient:
    import anthropic

    try:
        sdk = anthropic.Anthropic(base_url=base_url, max_retries=0, default_headers=headers)
    except anthropic.AnthropicError as error:
        raise AgentloopError(f"cannot set up the API client: {error}") from None
    secrets = (sdk.api_key, sdk.auth_token)
    server = _checked_server(api, sdk.base_url, has_key=any((*secrets, sdk.credentials)))
    return ModelClient(api, partial(_send_by_sdk, sdk), server, secrets, sdk.close)


def _connect_http(api: Api, base_url: str | None, headers: dict[str, str]) -> ModelClient:
    provider, variable = api.provider, api.provider.variables[0]
    url = httpx2.URL(base_url or os.environ.get(variable.name) or variable.default or "")
    keys = (os.environ.get(name, "").strip() for name in provider.key_variables)
    key, (header, scheme) = next(filter(None, keys), ""), provider.key_header
    server = _checked_server(api, url, has_key=bool(key))
    sent = {**headers, header: scheme + key, "content-type": "application/json"}
    http = httpx2.Client(
        headers={name.encode(): value.encode() for name, value in sent.items()},
        timeout=httpx2.Timeout(600, connect=10),
    )
    send = partial(_send_by_http, http, url, api)
    return ModelClient(api, send, server, (key, url.password), http.close)


def _checked_server(api: Api, url: httpx2.URL, *, has_key: bool) -> str:
    """Return the URL's scheme and host. Raise if it is no web URL, or there is no key for it."""
    if url.scheme not in ("http", "https"):
        raise AgentloopError("the base URL must start with http:// or https://.")
    if not has_key:
        raise AgentloopError(
            f"no credentials for the {api.name} API. Set {api.provider.key_variables[0]} (to "
            "anything, for a local server), or try the loop without a key: --model scripted"
        )
    return f"{url.scheme}://{url.netloc.decode()}"


def _send_by_sdk(sdk: "anthropic.Anthropic", request: Json) -> Message | Failure:
    """Send one request, and parse the raw response ourselves, so that the SDK hides nothing."""
    import anthropic

    try:
        with sdk.messages.with_streaming_response.create(**request) as response:
            return _read_reply(ANTHROPIC, response.http_response, anthropic.APIConnectionError)
    except anthropic.APIStatusError as error:
        return _read_reply(ANTHROPIC, error.response)
    except (anthropic.AnthropicError, UnicodeError) as error:
        return no_response(error)


def _send_by_http(
    http: httpx2.Client, base: httpx2.URL, api: Api, request: Json
) -> Message | Failure:
    prefix, _, query = base.raw_path.decode().partition("?")
    prefix = prefix.rstrip("/")
    path = re.sub(f"^{_VERSION}", "", api.path) if re.search(f"{_VERSION}$", prefix) else api.path
    target, body = api.encode_request(prefix + path + f"?{query}" * bool(query), request)
    url = base.copy_with(raw_path=target.encode())
    try:
        with http.stream("POST", url, content=dumps(body)) as response:
            return _read_reply(api, response)
    except httpx2.RequestError as error:
        # Named as the SDKs name them, which is how the loop knows to try again.
        is_late = isinstance(error, httpx2.TimeoutException)
        name = "APITimeoutError" if is_late else "APIConnectionError"
        return Failure(error=name, message=str(error))


def _read_reply(
    api: Api, response: httpx2.Response, broken_as: type[Exception] = httpx2.RequestError
) -> Message | Failure:
    """Read a response's body as far as it comes, and parse it. An SDK raises `broken_as`."""
    body, broken = bytearray(), None
    try:
        for chunk in response.iter_bytes():
            body += chunk
    except (httpx2.RequestError, broken_as) as error:
        broken = error
    return api.read_reply(Response(response.status_code, response.headers, bytes(body)), broken)
