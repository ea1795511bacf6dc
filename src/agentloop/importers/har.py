"""Imports HAR (HTTP Archive) files, as browsers, mitmproxy, Playwright and Polly write them."""

from base64 import b64decode
from typing import Any
from urllib.parse import urlsplit

from agentloop.apis.base import Response
from agentloop.importers.exchanges import LoggedExchange, http_format, stored_body, stored_response
from agentloop.trace.events import Failure
from agentloop.trace.fields import has, list_at, number_at, object_at, text_at, time_at
from agentloop.trace.jsontext import Json, loads


def _entries(document: Any) -> list[Any]:
    return list_at(document, "log.entries")


def _exchange(entry: Json) -> LoggedExchange:
    request, milliseconds = entry["request"], number_at(entry, "time")
    return LoggedExchange(
        str(request["method"]),
        urlsplit(str(request["url"])),
        _body(object_at(request, "postData")),
        _response(object_at(entry, "response")),
        time_at(entry, "startedDateTime"),
        None if milliseconds is None or milliseconds < 0 else milliseconds / 1000,
        _headers(request),
    )


def _response(response: Json) -> Response | Failure | None:
    status = response.get("status", 0)
    if status in (0, -1):
        return Failure(error="no_response", message=text_at(response, "_error", "_failureText"))
    if status == 200 and "text" not in object_at(response, "content"):
        return None  # browsers leave out streams and large bodies
    return stored_response(status, _headers(response), _body(object_at(response, "content")))


def _headers(message: Json) -> dict[str, str]:
    return {text_at(one, "name"): text_at(one, "value") for one in list_at(message, "headers")}


def _body(content: Json) -> bytes:
    text = text_at(content, "text")
    if content.get("encoding") != "base64":
        return stored_body(text)
    # Polly keeps a compressed body as a JSON list of the chunks in which it came.
    return stored_body(b"".join(map(b64decode, loads(text) if text.startswith("[") else [text])))


HAR = http_format("har", "HAR", lambda value: has(value, "log.entries"), _entries, _exchange)
"""HAR, with requests to any of the four APIs or to Bedrock Converse.

A request is known by its path, so one whose URL was scrubbed is reported and left out. Of
compressed bodies, only gzip is read.
"""
