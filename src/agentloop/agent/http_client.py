"""The loop's plain HTTP client for APIs other than Anthropic's, so that no more SDKs are needed."""

import os
import re
from functools import partial

import httpx2

from agentloop.agent.retries import ModelClient
from agentloop.apis.base import Api, Response
from agentloop.errors import AgentloopError
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json, dumps

_TIMEOUT = httpx2.Timeout(600, connect=10)
_VERSION = r"/v\d\w*"


def connect_http(api: Api, base_url: str | None, headers: dict[str, str]) -> ModelClient:
    provider, variable = api.provider, api.provider.variables[0]
    try:
        url = httpx2.URL(base_url or os.environ.get(variable.name) or variable.default or "")
    except httpx2.InvalidURL as error:
        raise AgentloopError(f"cannot set up the API client: {error}") from None
    if url.scheme not in ("http", "https"):
        raise AgentloopError("the base URL must start with http:// or https://.")
    keys = (os.environ.get(name, "").strip() for name in provider.key_variables)
    if not (key := next(filter(None, keys), None)):
        raise AgentloopError(
            f"no credentials for {api.name}. Set {provider.key_variables[0]} (to anything, for a "
            "local server), or try the loop without a key: --model scripted"
        )
    header, scheme = provider.key_header
    sent = {**headers, header: scheme + key, "content-type": "application/json"}
    client = httpx2.Client(
        headers={name.encode(): sent[name].encode() for name in sent}, timeout=_TIMEOUT
    )
    server, secrets = f"{url.scheme}://{url.netloc.decode()}", (key, url.password)
    return ModelClient(api, partial(_send, client, url, api), server, secrets, client.close)


def _send(client: httpx2.Client, base: httpx2.URL, api: Api, request: Json) -> Message | Failure:
    prefix, _, query = base.raw_path.decode().partition("?")
    prefix = prefix.rstrip("/")
    path = re.sub(f"^{_VERSION}", "", api.path) if re.search(f"{_VERSION}$", prefix) else api.path
    target, body = api.encode_request(prefix + path + f"?{query}" * bool(query), request)
    try:
        url = base.copy_with(raw_path=target.encode())
        with client.stream("POST", url, content=dumps(body)) as response:
            received, broken = bytearray(), None
            try:
                for chunk in response.iter_bytes():
                    received += chunk
            except httpx2.RequestError as error:
                broken = error
            whole = Response(response.status_code, response.headers, bytes(received))
            return api.read_reply(whole, broken)
    except httpx2.RequestError as error:
        # Named as the SDKs name them, which is how the loop knows to try again.
        is_timeout = isinstance(error, httpx2.TimeoutException)
        return Failure(
            error="APITimeoutError" if is_timeout else "APIConnectionError", message=str(error)
        )
