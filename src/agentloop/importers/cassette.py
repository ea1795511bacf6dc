"""Imports VCR cassettes: vcrpy's, Ruby's, Go's, and the pydantic-ai and LangChain variants."""

import io
import re
from base64 import b64decode
from itertools import zip_longest
from typing import Any
from urllib.parse import urlsplit

from agentloop.importers.exchanges import LoggedExchange, http_format, stored_body, stored_response
from agentloop.importers.files.compression import read_whole
from agentloop.importers.files.records import Record
from agentloop.trace.fields import has, list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.reader import Report

_YAML_KEY = rb"^((http_)?interactions:\s+-\s|requests:\s+- body:)"


def _interactions(document: Any) -> list[Any]:
    pairs = zip_longest(list_at(document, "requests"), list_at(document, "responses"))
    return list_at(document, "interactions", "http_interactions") or [
        {"request": request, "response": response} for request, response in pairs
    ]


def _exchange(interaction: Json) -> LoggedExchange:
    request, response = interaction["request"], interaction["response"]
    status = value_at(response, "status.code", "status_code", "code", "status")
    return LoggedExchange(
        str(request["method"]),
        urlsplit(str(request.get("url") or request["uri"])),
        _body(request),
        stored_response(status, _headers(response), _body(response)),
        headers=_headers(request),
    )


def _headers(message: Json) -> dict[str, str]:
    lines = object_at(message, "headers")
    return {str(name): text_at(lines, f"{name}.0", str(name)) for name in lines}


def _body(holder: Json) -> bytes:
    if "parsed_body" in holder:
        return dumps(holder["parsed_body"])
    body = holder.get("body", holder.get("content"))
    if isinstance(body, dict):
        body = b64decode(body["base64_string"]) if "base64_string" in body else body.get("string")
    return stored_body(body)


def _is_cassette(value: Any) -> bool:
    is_paired = value_at(value, "interactions.0.request", "http_interactions.0.request") is not None
    return is_paired or has(value, "requests.0.method", "requests.0.uri", "responses")


def _yaml_records(file: io.BufferedReader, _report: Report) -> list[Record] | None:
    if b"\0" in file.peek() or not re.search(_YAML_KEY, file.peek(), re.MULTILINE):
        return None
    from agentloop.importers.files.yamltext import parse_yaml

    document = parse_yaml(read_whole(file))
    return [Record(document)] if _is_cassette(document) else None


_JSON = http_format("cassette", "VCR cassettes", _is_cassette, _interactions, _exchange)
CASSETTE = _JSON._replace(unpack=_yaml_records)
"""A cassette of vcrpy, Ruby's VCR or go-vcr, in YAML or JSON. It is read as HAR is."""
