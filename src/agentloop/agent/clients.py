"""Creates the loop's client for a model, which is on the network or scripted in this process."""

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
    """Return a client for `model`. Raise `AgentloopError` if there are no credentials."""
    headers = {api.provider.beta_header: betas} if api.provider.beta_header and betas else {}
    scripted = _load_scripted_model(model)
    if api is not ANTHROPIC:
        from agentloop.agent.http_client import connect_http

        if scripted:
            return ModelClient(api, partial(_ask_in_process, api, scripted))
        return connect_http(api, base_url, headers)

    require_recent_anthropic("the built-in loop", "an agentloop installed by pipx or uv tool")
    from agentloop.agent.anthropic_client import connect_anthropic, from_sdk_client, in_process

    return (
        from_sdk_client(in_process(scripted)) if scripted else connect_anthropic(base_url, headers)
    )


def is_scripted(model: str) -> bool:
    return model.partition(":")[0] == "scripted"


def _load_scripted_model(model: str) -> Model | None:
    if not is_scripted(model):
        return None
    _, has_file, file = model.partition(":")
    return Script.load(Path(file)) if has_file else shop.reply


def _ask_in_process(api: Api, model: Model, request: Json) -> Message | Failure:
    """Ask a scripted model, passing its reply through the API's wire format as a server would."""
    response = strict_server(model, api)(request)
    return api.read_reply(response) if response else no_response(ConnectionError("Dropped."))
