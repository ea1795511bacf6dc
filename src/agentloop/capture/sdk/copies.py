"""Copies an anthropic, openai or google-genai client so that its requests are recorded."""

from collections.abc import Callable
from copy import copy
from functools import partial
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any

from agentloop.apis.base import Api
from agentloop.apis.providers import host_of
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.sdk.send import GetWiretap, Sender, as_stopped, library_of, served_response
from agentloop.capture.sdk.versions import require_recent_anthropic
from agentloop.capture.wiretap import run_blocking
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.stitch.runs import Envelope
from agentloop.trace.jsontext import Json, dumps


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

    return client.with_options(http_client=_HttpxSender(wiretap, refuse).wrap(client._client))


def _genai_copy(client: Any, wiretap: GetWiretap) -> Any:
    """Copy a google-genai client part by part, since that SDK has no copy method."""
    connections = copy(client._api_client)
    given = {}
    for option, name in (
        ("httpx_client", "_httpx_client"),
        ("httpx_async_client", "_async_httpx_client"),
    ):
        if http := getattr(connections, name, None):
            given[option] = _HttpxSender(wiretap, _genai_refuse).wrap(http)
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


class _HttpxSender(Sender):
    """Adapts the requests of an httpx client, or of an httpx2 one in newer SDKs.

    `refuse` is given the response to a refused request, and must cause `Stopped` to be raised.
    """

    def __init__(self, wiretap: GetWiretap, refuse: Callable[[Any, Verdict], None]) -> None:
        super().__init__(wiretap)
        self._refuse = refuse

    def wrap(self, http: Any) -> Any:
        """Return a recorded copy of the client, which shares its connections and closes none."""

        def send(request: Any, **options: Any) -> Any:
            return run_blocking(self.send(request, partial(http.send, **options), is_async=False))

        async def send_async(request: Any, **options: Any) -> Any:
            return await self.send(request, partial(http.send, **options), is_async=True)

        async def stay_open() -> None:
            pass

        clone = copy(http)
        clone.send = send_async if iscoroutinefunction(http.send) else send
        clone.close, clone.aclose = lambda: None, stay_open
        return clone

    def describe(self, request: Any) -> tuple[str, str, bytes | None, Envelope]:
        try:
            body = request.content
        except library_of(request).RequestNotRead:  # an upload
            body = None
        envelope = Envelope(host_of(str(request.url)), request.headers)
        return request.method, request.url.raw_path.decode(), body, envelope

    def with_edit(self, request: Any, api: Api, edited: Json) -> Any:
        target, body = api.encode_request(request.url.raw_path.decode(), edited)
        return library_of(request).Request(
            request.method,
            request.url.copy_with(raw_path=target.encode()),
            headers=[pair for pair in request.headers.multi_items() if pair[0] != "content-length"],
            content=dumps(body),
            extensions=request.extensions,
        )

    def with_time_limit(self, request: Any, seconds: float) -> Any:
        given, kinds = request.extensions.get("timeout") or {}, ("connect", "read", "write")
        waits = {kind: min(given.get(kind) or seconds, seconds) for kind in kinds}
        request.extensions = {**request.extensions, "timeout": given | waits}
        return request

    def answer(self, request: Any, exchange: LiveExchange, *, is_async: bool) -> Any:
        response = served_response(request, exchange)
        if exchange.verdict:
            self._refuse(response, exchange.verdict)
        return response
