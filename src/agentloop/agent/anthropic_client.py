"""The loop's client for the Messages API. It uses the real SDK, for all its ways to log in."""

from functools import partial

import anthropic
import httpx2

from agentloop.agent.retries import ModelClient
from agentloop.agent.scripted.server import Model, strict_server
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Response, no_response
from agentloop.errors import AgentloopError
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json, loads


def connect_anthropic(base_url: str | None, headers: dict[str, str]) -> ModelClient:
    try:
        client = anthropic.Anthropic(base_url=base_url, max_retries=0, default_headers=headers)
    except (anthropic.AnthropicError, httpx2.InvalidURL) as error:
        raise AgentloopError(f"cannot set up the API client: {error}") from None
    if client.base_url.scheme not in ("http", "https"):
        raise AgentloopError("the base URL must start with http:// or https://.")
    if not (client.api_key or client.auth_token or client.credentials):
        raise AgentloopError(
            "no credentials for the Messages API. Set ANTHROPIC_API_KEY (to anything, for a "
            "local server), or try the loop without a key: --model scripted"
        )
    url = client.base_url
    return from_sdk_client(client)._replace(server=f"{url.scheme}://{url.netloc.decode()}")


def in_process(model: Model) -> anthropic.Anthropic:
    """Return a real SDK client whose transport calls a scripted model, not the network."""
    serve = strict_server(model)

    def handle(request: httpx2.Request) -> httpx2.Response:
        response = serve(loads(request.content))
        if response is None:
            raise httpx2.ConnectError("The connection was dropped.")
        return httpx2.Response(response.status, headers=response.headers, content=response.body)

    return anthropic.Anthropic(
        api_key="unused",  # given one, the SDK looks for no other
        base_url="http://in-process.invalid",
        http_client=httpx2.Client(transport=httpx2.MockTransport(handle)),
        max_retries=0,
    )


def from_sdk_client(client: anthropic.Anthropic) -> ModelClient:
    secrets = (client.api_key, client.auth_token)
    return ModelClient(ANTHROPIC, partial(_send, client), secrets=secrets, close=client.close)


def _send(client: anthropic.Anthropic, request: Json) -> Message | Failure:
    """Send one request, and parse the raw response ourselves, so that the SDK hides nothing."""
    try:
        with client.messages.with_streaming_response.create(**request) as response:
            body, broken = bytearray(), None
            try:
                for chunk in response.http_response.iter_bytes():
                    body += chunk
            except (anthropic.APIConnectionError, httpx2.DecodingError) as error:
                broken = error
            received = Response(response.status_code, response.headers, bytes(body))
            return ANTHROPIC.read_reply(received, broken)
    except anthropic.APIStatusError as error:
        return ANTHROPIC.read_reply(
            Response(error.status_code, error.response.headers, error.response.content)
        )
    except (anthropic.AnthropicError, UnicodeError) as error:
        return no_response(error)
