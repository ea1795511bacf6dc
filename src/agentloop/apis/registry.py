"""The APIs that are recorded, replayed and read from HTTP logs."""

from collections.abc import Iterable

from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Api
from agentloop.apis.converse.api import CONVERSE
from agentloop.apis.gemini.api import GEMINI
from agentloop.apis.openai.chat import OPENAI_CHAT
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.apis.providers import Provider
from agentloop.errors import AgentloopError
from agentloop.trace.text import one_line

APIS: list[Api] = [ANTHROPIC, OPENAI_CHAT, OPENAI_RESPONSES, GEMINI]
"""Those that we can also speak."""
RECORDED_APIS: list[Api] = [*APIS, CONVERSE]
DEFAULT_API: Api = ANTHROPIC
"""That of the built-in loop and of `--base-url` where none is named, and of a trace likewise."""


def api_named(name: str | None) -> Api:
    for api in APIS:
        if api.name == (name or DEFAULT_API.name):
            return api
    names = ", ".join(api.name for api in APIS)
    raise AgentloopError(f"there is no API {one_line(str(name))}. The APIs are {names}.")


def api_asked(method: str, target: str, among: Iterable[Api] = RECORDED_APIS) -> Api | None:
    """The API whose model this request asks for a reply, going by its path."""
    path = target.partition("?")[0]
    return next(
        (api for api in among if method.upper() == "POST" and api.asks_for_reply(path)), None
    )


def providers_of(apis: Iterable[Api]) -> dict[Provider, Api]:
    """The providers of these APIs, each with the first of its own."""
    first: dict[Provider, Api] = {}
    for api in apis:
        first.setdefault(api.provider, api)
    return first
