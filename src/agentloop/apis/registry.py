"""The APIs that are recorded, replayed and read from HTTP logs."""

from typing import Any

from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Api
from agentloop.trace.jsontext import Json, object_in

APIS: list[Api] = [ANTHROPIC]
DEFAULT_API: Api = ANTHROPIC
"""The one that the built-in loop speaks, and that `--base-url` is for."""


def identify_request(method: str, path: str, body: Any) -> tuple[Api, Json] | None:
    """The API that this asks for a reply, and the request in the trace's spelling.

    `body` is the bytes that were sent, or the JSON value that an SDK is about to send.
    """
    for api in APIS if method.upper() == "POST" else ():
        if api.asks_for_reply(path):
            request = api.decode_request(path, object_in(body) if type(body) is bytes else body)
            if request is not None:
                return api, request
    return None


def base_url_variables() -> dict[str, Api]:
    """Each variable that points clients at a server, with the first API that is served there."""
    return {variable: api for api in reversed(APIS) for variable in api.base_urls}
