"""VCR cassettes: vcrpy's, Ruby's and Go's, and as pydantic-ai and LangChain rearrange them."""

from base64 import b64decode
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any
from urllib.parse import urlsplit

from agentloop.importers.exchanges import (
    Exchange,
    each_readable,
    read_exchanges,
    stored_body,
    stored_response,
)
from agentloop.trace.events import Event
from agentloop.trace.fields import list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.reader import Report


def read(document: Any, report: Report) -> Iterator[Event]:
    pairs = zip_longest(list_at(document, "requests"), list_at(document, "responses"))
    interactions = list_at(document, "interactions", "http_interactions") or [
        {"request": request, "response": response} for request, response in pairs
    ]
    return read_exchanges(each_readable(interactions, _exchange, report), "cassette", report)


def _exchange(interaction: Json) -> Exchange:
    request, response = interaction["request"], interaction["response"]
    status = value_at(response, "status.code", "status_code", "code")
    lines = object_at(response, "headers")
    headers = {str(name): text_at(lines, f"{name}.0", str(name)) for name in lines}
    return Exchange(
        str(request["method"]),
        urlsplit(str(request.get("url") or request["uri"])),
        _body(request),
        stored_response(status, headers, _body(response)),
    )


def _body(holder: Json) -> bytes:
    if "parsed_body" in holder:
        return dumps(holder["parsed_body"])
    body = holder.get("body", holder.get("content"))
    if isinstance(body, dict):
        body = b64decode(body["base64_string"]) if "base64_string" in body else body.get("string")
    return stored_body(body)
