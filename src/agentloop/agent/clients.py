"""The client for a model: over the network, or inside this process."""

from functools import partial
from pathlib import Path

from agentloop.agent.retries import ModelClient
from agentloop.agent.scripted import shop
from agentloop.agent.scripted.script import Script
from agentloop.agent.scripted.server import Model, strict_server
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Api, no_response
from agentloop.capture.sdk.versions import require_recent_anthropic
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json


def connect(
    model: str, base_url: str | None, api: Api = ANTHROPIC, betas: str | None = None
) -> ModelClient:
    """A client that can reach `model`. Raises `AgentloopError` if there are no credentials."""
    headers = {api.provider.beta_header: betas} if api.provider.beta_header and betas else {}
    scripted = _scripted(model)
    if api is not ANTHROPIC:
        from agentloop.agent.http_client import over_http

        if scripted:
            return ModelClient(api, partial(_ask_in_process, api, scripted))
        return over_http(api, base_url, headers)

    require_recent_anthropic("the built-in loop", "an agentloop installed by pipx or uv tool")
    from agentloop.agent.anthropic_client import in_process, over_network, through

    return through(in_process(scripted)) if scripted else over_network(base_url, headers)


def is_scripted(model: str) -> bool:
    return model.partition(":")[0] == "scripted"


def _scripted(model: str) -> Model | None:
    if not is_scripted(model):
        return None
    _, has_file, file = model.partition(":")
    return Script.load(Path(file)) if has_file else shop.reply


def _ask_in_process(api: Api, model: Model, request: Json) -> Message | Failure:
    """The reply comes in the API's own spelling, as it would from a server."""
    response = strict_server(model, api)(request)
    return api.read_reply(response) if response else no_response(ConnectionError("Dropped."))
