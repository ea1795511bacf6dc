"""The SDK client for a model: over the network, or inside this process."""

from collections.abc import Callable
from pathlib import Path

import anthropic
import httpx2

from agentloop.agent.scripted import shop
from agentloop.agent.scripted.script import Script
from agentloop.agent.scripted.server import strict_server
from agentloop.apis.base import Response
from agentloop.errors import AgentloopError
from agentloop.trace.jsontext import Json, loads


def connect(model: str, base_url: str | None) -> anthropic.Anthropic:
    """A client that can reach `model`. Raises `AgentloopError` if there are no credentials."""
    if model == "scripted":
        return in_process(strict_server(shop.reply))
    if model.startswith("scripted:"):
        return in_process(strict_server(Script.load(Path(model.removeprefix("scripted:")))))
    try:
        client = anthropic.Anthropic(base_url=base_url, max_retries=0)
    except (anthropic.AnthropicError, httpx2.InvalidURL) as error:
        raise AgentloopError(f"cannot set up the API client: {error}") from None
    if client.base_url.scheme not in ("http", "https"):
        raise AgentloopError("the base URL must start with http:// or https://.")
    if not (client.api_key or client.auth_token or client.credentials):
        raise AgentloopError(
            "no credentials for the Messages API. Set ANTHROPIC_API_KEY (to anything, for a "
            "local server), or try the loop without a key: --model scripted"
        )
    return client


def in_process(serve: Callable[[Json], Response | None]) -> anthropic.Anthropic:
    """The real SDK with `serve` in place of the network. None is a dropped connection."""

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
