"""Translating Google's generateContent API, on the Gemini API and on Vertex.

The URL gives the model and whether it streams. `gemini_contents.py` translates the messages.
"""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from agentloop.apis.base import Memory
from agentloop.apis.content import stop_reason, tokens
from agentloop.apis.gemini_contents import (
    PartReader,
    decode_contents,
    decode_message,
    encode_contents,
    field,
    join_text_parts,
    parts_of,
    snake_case,
)
from agentloop.apis.providers import GOOGLE_PROVIDER
from agentloop.apis.streams import EventReader, Folded, server_sent_event
from agentloop.apis.wire import (
    TranslatedApi,
    apply_wire,
    cached_decoder,
    own_settings,
    strip_wire,
    wire_at,
    with_wire,
    with_wire_diff,
    without_keys,
)
from agentloop.trace.blocks import as_blocks, as_sent, is_call
from agentloop.trace.events import Message
from agentloop.trace.fields import (
    has,
    list_at,
    non_empty_fields,
    number_at,
    object_at,
    text_at,
    value_at,
)
from agentloop.trace.jsontext import Json, dumps, loads, object_in
from agentloop.trace.usage import tokens_in

_METHOD = re.compile(
    r"/(?P<model>[^/?]+?)(:|%3A)(?P<method>generate|streamGenerate)Content/?(?=\?|$)"
)
_AS_ARRAY = "~array"
"""The hint that a stream was asked for without `alt=sse`."""
_NO_LIST = "~single"
"""The hint that `contents` was a single object, and not a list."""
_TRANSLATED = ("contents", "systemInstruction", "toolConfig", "generationConfig")
_IN_CONFIG = {"max_tokens": "maxOutputTokens", "stop_sequences": "stopSequences"}
_NO_SIGNATURE = "skip_thought_signature_validator"
"""The placeholder signature that Google accepts on a call that its model did not make."""
_BARE_ERROR = re.compile(rb'^\{\s*"error".*', re.MULTILINE | re.DOTALL)
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[['"](.*?)['"]\]""")
_MAX_PATH_DEPTH = 100
"""The most steps of a JSON path that are followed, since each takes a recursive call."""
_BEGINS_GROUP = "~group"
"""The hint on a function that begins a further list of declarations."""
_OWN_SCHEMA = "~parameters"
"""The hint that the schema was in Gemini's own dialect, with types in `upper` or `lower` case."""
_MODES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "any", "NONE": "none"}


class Gemini(TranslatedApi):
    name = "gemini"
    provider = GOOGLE_PROVIDER
    path = "/v1beta/models/model:generateContent"
    history_key = "contents"
    choice_keys = ("toolConfig", "tool_config")
    stop_event = re.compile(rb'"finishReason"')

    def asks_for_reply(self, path: str) -> bool:
        return _METHOD.search(path) is not None

    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        contents, called = body.get("contents"), _METHOD.search(target)
        hints = {} if isinstance(contents, list) else {_NO_LIST: 1}
        contents = contents if isinstance(contents, list) else [contents]
        if not called or not all(isinstance(content, dict) for content in contents):
            return None
        streams = called["method"] != "generate"
        config, system = field(body, "generationConfig"), field(body, "systemInstruction")
        in_config = {ours: field(config, name) for ours, name in _IN_CONFIG.items()}
        request = own_settings(_without(body, *_TRANSLATED), "model", "stream") | non_empty_fields(
            model=unquote(called["model"]),
            stream=streams or None,
            system=decode_contents([system])[0]["content"] if isinstance(system, dict) else None,
            tools=decode_tools(body.get("tools")),
            tool_choice=decode_choice(field(body, "toolConfig")),
            generationConfig=_without(config, *_IN_CONFIG.values()),
            **in_config,
        )
        if streams and not re.search(r"[?&](\$|%24)?alt=sse", target):
            hints[_AS_ARRAY] = 1
        request = self.with_settings_diff(with_wire(request, hints), body)
        return {**request, "messages": decode_contents(contents)}

    def answer_format(self, schema: Json) -> Json:
        config = {"responseMimeType": "application/json", "responseJsonSchema": schema}
        return {"generationConfig": config}

    def encode_request(self, target: str, request: Json) -> tuple[str, Json]:
        method = "streamGenerate" if request.get("stream") else "generate"
        model = quote(text_at(request, "model").removeprefix("models/"), safe="@")
        target = _METHOD.sub(lambda _: f"/{model}:{method}Content", target)
        if request.get("stream") and not wire_at(request, _AS_ARRAY) and "alt=sse" not in target:
            target += "&alt=sse" if "?" in target else "?alt=sse"
        contents = encode_contents(request["messages"])
        sent = contents[0] if wire_at(request, _NO_LIST) and len(contents) == 1 else contents
        return target, {**self.encode_settings(request), "contents": sent}

    def usual_settings(self, request: Json) -> Json:
        (system,) = encode_contents([{"role": "user", "content": request.get("system")}])
        in_config = {name: request.get(ours) for ours, name in _IN_CONFIG.items()}
        return own_settings(request, "model", "stream", "generationConfig") | non_empty_fields(
            systemInstruction=non_empty_fields(parts=system["parts"]),
            tools=encode_tools(as_blocks(request.get("tools"))),
            toolConfig=encode_choice(request.get("tool_choice")),
            generationConfig=object_at(request, "generationConfig") | non_empty_fields(**in_config),
        )

    def choice_fields(self, request: Json, sent: Json) -> Json:
        """Merge the choice into `toolConfig`, but only with a function, or the API refuses it."""
        config: Json = {}
        for key in self.choice_keys:
            config |= _without(sent.get(key), "functionCallingConfig")
        if any("name" in tool for tool in as_blocks(request.get("tools"))):
            config |= encode_choice(request["tool_choice"]) or {}
        return non_empty_fields(toolConfig=config)

    def decode_reply(self, body: Json) -> Message | None:
        finish = text_at(body, "candidates.0.finishReason")
        is_blocked = bool(text_at(body, "promptFeedback.blockReason"))
        if not object_at(body, "candidates.0") and not is_blocked:
            return None
        content = {"role": "model", "parts": value_at(body, "candidates.0.content.parts") or []}
        message = decode_message([content], PartReader())
        stop = "refusal" if is_blocked else stop_reason(finish, message["content"])
        about = non_empty_fields(
            id=body.get("responseId"), model=body.get("modelVersion"), finishReason=finish
        )
        stop, usage = stop or finish.lower() or None, _decode_usage(body)
        return self.build_reply(body, message, stop_reason=stop, usage=usage, reply=about)

    def usual_reply(self, reply: Message) -> Json:
        about = reply.reply or {}
        usual = "MAX_TOKENS" if reply.stop_reason == "max_tokens" else "STOP"
        candidate = {
            "content": encode_contents([as_sent(reply)])[0],
            "finishReason": about.get("finishReason") or usual,
        }
        return {"candidates": [candidate]} | non_empty_fields(
            responseId=about.get("id"),
            modelVersion=about.get("model"),
            usageMetadata=reply.usage and _encode_usage(reply.usage),
        )

    def is_stream(self, body: bytes) -> bool:
        return super().is_stream(body) or body.lstrip().startswith(b"[")

    def fold(self, stream: bytes) -> Folded:
        if stream.lstrip().startswith(b"["):  # without `alt=sse`, the chunks are one JSON array
            with suppress(ValueError):
                stream = b"".join(map(server_sent_event, loads(stream)))
        events = EventReader(stream)
        body = _join_chunks([chunk for _, chunk in events])
        if bare := _BARE_ERROR.search(stream):
            events.error = events.error or object_in(bare[0]) or bare[0].decode(errors="replace")
        has_ended = text_at(body, "candidates.0.finishReason", "promptFeedback.blockReason")
        return Folded(body or None, bool(has_ended), events.error)

    def unfold(self, folded: Folded, request: Json) -> bytes:
        chunks = [folded.reply] if folded.reply else []
        errors = [folded.error] if isinstance(folded.error, dict) else []
        if wire_at(request, _AS_ARRAY):
            return dumps(chunks + errors)
        return b"".join([*map(server_sent_event, chunks), *map(dumps, errors)])

    def decode_error(self, body: Any) -> tuple[str, str] | None:
        error = object_at(body, "error", "0.error")
        return (text_at(error, "status"), str(error["message"])) if "message" in error else None

    def encode_error(self, status: int, kind: str, message: str) -> Json:
        return {"error": {"code": status, "message": message, "status": kind}}

    def adopted(self, message: Json) -> Json:
        """Add a placeholder signature to the first call, which newer models require."""
        blocks = as_blocks(message.get("content"))
        first = next(filter(is_call, blocks), None)
        signed = [
            {**each, "signature": _NO_SIGNATURE} if each is first else each for each in blocks
        ]
        return {**message, "content": signed}


GEMINI = Gemini()


def _without(fields: Any, *names: str) -> Json:
    """Return an object without these fields, in camel case or in snake case."""
    return without_keys(fields, *names, *map(snake_case, names)) if type(fields) is dict else {}


def _decode_usage(body: Json) -> Json | None:
    """Decode token usage. Gemini's prompt count includes the cache; its reply's omits thoughts."""
    prompt, cached, tools, reply, thoughts = (
        int(number_at(body, f"usageMetadata.{kind}TokenCount") or 0)
        for kind in ("prompt", "cachedContent", "toolUsePrompt", "candidates", "thoughts")
    )
    counts = tokens(prompt + tools, reply + thoughts, cached, None)
    # Vertex AI calls the service tier a traffic type.
    tier = text_at(body, "usageMetadata.serviceTier", "usageMetadata.trafficType")
    return counts and counts | non_empty_fields(service_tier=tier)


def _encode_usage(usage: Json) -> Json:
    counts = tokens_in(usage)
    return non_empty_fields(
        promptTokenCount=counts.context,
        cachedContentTokenCount=counts.cache_read or None,
        candidatesTokenCount=counts.output,
        totalTokenCount=counts.total,
    )


def _join_chunks(chunks: list[Json]) -> Json:
    """Join a stream's chunks, each of which is a partial response, into one body."""
    body: Json = {}
    candidates: dict[str, Json] = defaultdict(dict)
    parts: dict[str, list[Json]] = defaultdict(list)
    for chunk in chunks:
        body |= chunk
        for given in list_at(chunk, "candidates"):
            if isinstance(given, dict):
                number = text_at(given, "index") or "0"
                candidates[number] |= given
                for part in parts_of(given.get("content")):
                    _add_part(parts[number], part)
    for number, given_parts in parts.items():
        whole = [part for part, _ in join_text_parts(given_parts)]
        candidates[number]["content"] = {"role": "model", "parts": whole}
    return body | non_empty_fields(candidates=list(candidates.values()))


def _add_part(parts: list[Json], part: Json) -> None:
    """Append a part, or merge it into the last call if that call's arguments are streamed."""
    piece = object_at(part, "functionCall")
    if parts and value_at(parts[-1], "functionCall.willContinue") and "functionCall" in part:
        call = parts[-1]["functionCall"]
        parts[-1] = part | parts[-1]
        if not piece.get("willContinue"):
            del call["willContinue"]
    else:
        call = piece
        parts.append(part)
    for argument in list_at(piece, "partialArgs"):
        path = _PATH_STEP.findall(text_at(argument, "jsonPath"))[:_MAX_PATH_DEPTH]
        steps = [int(index) if index else name or quoted for name, index, quoted in path]
        call["args"] = _with_piece(call.get("args"), steps, argument)
    call.pop("partialArgs", None)


def _with_piece(value: Any, steps: list[str | int], piece: Any) -> Any:
    """Return `value` with a streamed piece of an argument added at the path `steps`."""
    if not steps:
        if has(piece, "stringValue"):
            return (value if isinstance(value, str) else "") + text_at(piece, "stringValue")
        return value_at(piece, "numberValue", "boolValue")
    step, *rest = steps
    if isinstance(step, str):
        known = value if isinstance(value, dict) else {}
        return {**known, step: _with_piece(known.get(step), rest, piece)}
    items = value if isinstance(value, list) else []
    old = items[step] if step < len(items) else None
    return [*items[:step], _with_piece(old, rest, piece), *items[step + 1 :]]


def decode_tools(sent: Any) -> list[Json]:
    """Flatten all groups of functions into one list. Other tools stay as they are, unnamed."""
    tools: list[Json] = []
    for group in sent if isinstance(sent, list) else [sent]:
        declared = field(group, "functionDeclarations")
        if isinstance(declared, list) and declared:
            hint = {_BEGINS_GROUP: 1} if tools else {}
            first, *rest = (
                _decode_function(each if type(each) is dict else {}) for each in declared
            )
            tools += [with_wire(first, hint), *rest]
        elif isinstance(group, dict):
            tools.append(group)
    return tools


def encode_tools(tools: list[Json]) -> list[Json]:
    groups: list[Json] = []
    declared: list[Json] = []
    for tool in tools:
        if "name" not in tool:
            groups.append(strip_wire(tool))
            continue
        if not declared or wire_at(tool, _BEGINS_GROUP):
            groups.append({"functionDeclarations": (declared := [])})
        declared.append(apply_wire(tool, _usual_function(tool)))
    return groups


@cached_decoder
def _decode_function(sent: Json) -> Json:
    tool = {"name": text_at(sent, "name")} | non_empty_fields(description=sent.get("description"))
    if isinstance(schema := sent.get("parameters"), dict):
        case = "upper" if text_at(schema, "type").isupper() else "lower"
        tool["input_schema"] = _convert_types(schema, to_gemini=False)
        tool = with_wire(tool, {_OWN_SCHEMA: case})
    elif isinstance(schema := field(sent, "parametersJsonSchema"), dict):
        tool["input_schema"] = schema
    return with_wire_diff(tool, _usual_function(tool), sent)


def _usual_function(tool: Json) -> Json:
    declared: Json = {key: tool[key] for key in ("name", "description") if key in tool}
    if (schema := tool.get("input_schema")) is None:
        return declared
    if case := wire_at(tool, _OWN_SCHEMA):
        schema = _convert_types(schema, to_gemini=True) if case == "upper" else schema
        return {**declared, "parameters": schema}
    return {**declared, "parametersJsonSchema": schema}


def _convert_types(schema: Any, *, to_gemini: bool) -> Any:
    """Convert a schema's types to Gemini's dialect, or to JSON Schema's for validating calls."""
    if isinstance(schema, list):
        return [_convert_types(each, to_gemini=to_gemini) for each in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {key: _convert_types(value, to_gemini=to_gemini) for key, value in schema.items()}
    if isinstance(kind := schema.get("type"), str):
        standard = [kind.lower(), "null"] if schema.get("nullable") else kind.lower()
        converted["type"] = kind.upper() if to_gemini else standard
    return converted


def decode_choice(tool_config: Any) -> Json | None:
    config = field(tool_config, "functionCallingConfig")
    kind = _MODES.get(text_at(config, "mode").upper())
    match field(config, "allowedFunctionNames"):
        case [str(name)] if kind == "any":
            return {"type": "tool", "name": name}
    return {"type": kind} if kind else None


def encode_choice(choice: Any) -> Json | None:
    kind, name = text_at(choice, "type"), text_at(choice, "name")
    config = {"mode": "ANY", "allowedFunctionNames": [name]} if name else {"mode": kind.upper()}
    return {"functionCallingConfig": config} if kind else None
