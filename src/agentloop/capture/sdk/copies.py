"""Copies an anthropic, openai or google-genai client so that its requests are recorded."""

from collections.abc import Callable
from copy import copy
from importlib import import_module
from typing import Any

from agentloop.capture.sdk.stopped import as_stopped
from agentloop.capture.sdk.tap import GetWiretap, tap_client
from agentloop.capture.sdk.versions import require_recent_anthropic
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError


def copier_for(client: Any) -> Callable[[Any, GetWiretap], Any]:
    """Return the copy function for the client's SDK. It checks module names, to import no other."""
    modules = [f"{kind.__module__}." for kind in type(client).__mro__]

    def is_from(package: str) -> bool:
        return any(module.startswith(f"{package}.") for module in modules)

    if is_from("anthropic") and hasattr(client, "copy"):
        require_recent_anthropic("agentloop.record", "`agentloop record -- COMMAND`")
        return _anthropic_copy
    if is_from("openai") and hasattr(client, "with_options"):
        return _openai_copy
    if is_from("google.genai") and hasattr(client, "models"):
        return _genai_copy
    raise AgentloopError(
        "record takes a client of the anthropic, openai or google-genai SDK, "
        f"not {type(client).__name__}. To record a framework's model, run the program unchanged "
        "with `agentloop record -- python my_agent.py`."
    )


def _anthropic_copy(client: Any, wiretap: GetWiretap) -> Any:
    from agentloop.capture.sdk.middleware import RecordingMiddleware

    return client.with_middleware(RecordingMiddleware(wiretap, client))


def _openai_copy(client: Any, wiretap: GetWiretap) -> Any:
    def refuse(response: Any, verdict: Verdict) -> None:
        """Raise from `raise_for_status`. Older SDKs take earlier errors for broken connections."""

        def raise_for_status() -> None:
            raise as_stopped(client._make_status_error_from_response(response), verdict)

        response.raise_for_status = raise_for_status

    return client.with_options(http_client=tap_client(client._client, wiretap, refuse))


def _genai_copy(client: Any, wiretap: GetWiretap) -> Any:
    """Copy a google-genai client part by part, since that SDK has no copy method."""
    connections = copy(client._api_client)
    given = {}
    for option, name in (
        ("httpx_client", "_httpx_client"),
        ("httpx_async_client", "_async_httpx_client"),
    ):
        if http := getattr(connections, name, None):
            given[option] = tap_client(http, wiretap, _genai_refuse)
            setattr(connections, name, given[option])
    # Where the options name these, the SDK neither closes them nor turns to aiohttp.
    given["aiohttp_client"] = None
    connections._http_options = connections._http_options.model_copy(update=given)
    return _with_connections(client, connections)


def _genai_refuse(response: Any, verdict: Verdict) -> None:
    kind = import_module("google.genai.errors").ClientError
    raise as_stopped(kind(response.status_code, response.json(), response), verdict)


def _with_connections(part: Any, connections: Any) -> Any:
    """Copy a genai client, or a part of one such as `models`, to use these connections."""
    clone = copy(part)
    for name, inner in vars(part).items():
        if name == "_api_client":
            clone._api_client = connections
        elif "._gaos." in f"{type(inner).__module__}.":  # lazy, and bound to the old connections
            setattr(clone, name, None)
        elif "_api_client" in getattr(inner, "__dict__", ()):
            setattr(clone, name, _with_connections(inner, connections))
    return clone
