"""The APIs that are recorded, replayed and read from HTTP logs."""

from collections.abc import Iterable

from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Api
from agentloop.apis.converse import CONVERSE
from agentloop.apis.gemini import GEMINI
from agentloop.apis.openai.chat import OPENAI_CHAT
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.apis.providers import Provider
from agentloop.errors import AgentloopError
from agentloop.trace.text import one_line

APIS: list[Api] = [ANTHROPIC, OPENAI_CHAT, OPENAI_RESPONSES, GEMINI]
"""The APIs that we can also send requests to and replay."""
RECORDED_APIS: list[Api] = [*APIS, CONVERSE]
DEFAULT_API: Api = ANTHROPIC
"""The API of the built-in loop, of `--base-url` and of a trace, when none is named."""


def api_named(name: str | None) -> Api:
    for api in APIS:
        if api.name == (name or DEFAULT_API.name):
            return api
    names = ", ".join(api.name for api in APIS)
    raise AgentloopError(f"there is no API {one_line(str(name))}. The APIs are {names}.")


def api_for_request(method: str, target: str, among: Iterable[Api] = RECORDED_APIS) -> Api | None:
    """Return the API whose model endpoint this request calls, judging by its method and path."""
    path = target.partition("?")[0]
    return next(
        (api for api in among if method.upper() == "POST" and api.asks_for_reply(path)), None
    )


def providers_of(apis: Iterable[Api]) -> dict[Provider, Api]:
    """Map each provider of these APIs to its first API among them."""
    first: dict[Provider, Api] = {}
    for api in apis:
        first.setdefault(api.provider, api)
    return first
