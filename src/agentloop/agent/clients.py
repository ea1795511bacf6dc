"""Creates the loop's client for a model, which is on the network or scripted in this process.

The Messages API is called through the real SDK, for all its ways to log in, and the other APIs by
plain HTTP. The SDK is imported only where it is used, since that takes over a second.
"""

import os
import re
from functools import partial
from typing import TYPE_CHECKING

import httpx2

from agentloop.agent.retries import ModelClient
from agentloop.agent.scripted.models import load_model
from agentloop.agent.scripted.server import Model, strict_server
from agentloop.agent.tools import require_recent_sdk
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Api, Response, no_response
from agentloop.errors import AgentloopError
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json, dumps, loads

if TYPE_CHECKING:
    import anthropic

_VERSION = r"/v\d\w*"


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
