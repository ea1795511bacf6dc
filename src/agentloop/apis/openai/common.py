"""Translation shared by Chat Completions and Responses: tools, usage, arguments and parts."""

import json
import re
from typing import Any, NamedTuple

from agentloop.apis.providers import OPENAI_PROVIDER
from agentloop.apis.wire import (
    LAYOUT,
    TranslatedApi,
    apply_wire,
    cached_decoder,
    wire_at,
    with_wire,
    with_wire_diff,
)
from agentloop.trace.blocks import SYSTEM_WIRE, WIRE, as_blocks, image_block, is_call, text_block
from agentloop.trace.events import Message
from agentloop.trace.fields import non_empty_fields, number_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, dumps, object_in, show
from agentloop.trace.usage import tokens_in

_CACHE_READS = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cached_input_tokens",
    "cached_tokens",
)
_CACHE_WRITES = (
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",
    "input_tokens_cache_write",
    "cache_write_input_tokens",
    "cache_write_tokens",
)
_BILLED = (
    *("cache_creation", "server_tool_use", "iterations"),
    *("speed", "service_tier", "inference_geo"),
)
"""The other fields of the Messages API's usage that affect the price."""
_FUNCTION_FIELDS = {"name": "name", "description": "description", "parameters": "input_schema"}
"""The trace's name for each field of a function's definition."""
_TEXT = "~text"
"""The hint that holds argument text which is no JSON object."""
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


def usage(logged: Json) -> Json | None:
    """Decode token usage. OpenAI counts cached tokens as input; Anthropic and Inspect do not."""
    if not logged:
        return None
    included = number_at(logged, *_CACHE_READS)
    read = included or number_at(logged, "cache_read_input_tokens", "input_tokens_cache_read")
    written = number_at(logged, *_CACHE_WRITES)
    fresh = number_at(logged, "prompt_tokens", "input_tokens")
    output = number_at(logged, "completion_tokens", "output_tokens")
    if fresh and "prompt_tokens" in logged:
        # xAI and Gemini bill reasoning as output, but count it only in the total.
        uncounted = (number_at(logged, "total_tokens") or 0) - fresh - (output or 0)
        if uncounted > 0 and uncounted not in (read, written, (read or 0) + (written or 0)):
            output = (output or 0) + uncounted
    if fresh is not None and (included is not None or "prompt_tokens" in logged):
        for cached in (read, written):
            if cached and cached <= fresh:  # else this writer had already left it out
                fresh -= cached
    counts = non_empty_fields(
        input_tokens=fresh,
        output_tokens=output,
        cache_read_input_tokens=read,
        cache_creation_input_tokens=written,
    )
    if not any(counts.values()):
        return None
    billed = non_empty_fields(**{key: logged[key] for key in _BILLED if key in logged})
    return {name: int(count) for name, count in counts.items()} | billed


def tool_choice(logged: Any) -> Json | None:
    """Decode a tool choice, which is a word or an object."""
    kind = logged if type(logged) is str else text_at(logged, "mode", "allowed_tools.mode", "type")
    if name := text_at(logged, "function.name", "custom.name", "name"):
        return {"type": "tool", "name": name}
    return {"type": "any" if kind == "required" else kind} if kind else None


class OpenAi(TranslatedApi):
    """The base of both APIs, which hold the same fields under different names."""

    provider = OPENAI_PROVIDER
    incidental_settings = ("stream_options", "prompt_cache_key", "conversation")
    nests: bool
    """Whether a function's fields are in an inner object under `function`, or beside its `type`."""
    usage_words: tuple[str, str]
    """The API's words for input and output tokens."""

    def decode_tools(self, tools: list[Any]) -> list[Json]:
        return [_decode_tool(tool, self.nests) for tool in tools if type(tool) is dict]

    def tool_fields(self, request: Json) -> Json:
        """Return the default encoding of a request's tools and tool choice."""
        tools, kind = as_blocks(request.get("tools")), text_at(request, "tool_choice.type")
        named = _function({"name": value_at(request, "tool_choice.name")}, self.nests)
        return non_empty_fields(
            tools=[apply_wire(tool, _usual_tool(tool, self.nests)) for tool in tools],
            tool_choice={"tool": named, "any": "required"}.get(kind, kind),
        )

    def reply_from(
        self, body: Json, message: Json, stop: str | None, billed: Json, **about: Any
    ) -> Message:
        """Build a reply. `billed` is added to its usage, and `about` to its id and model."""
        counts = usage(object_at(body, "usage"))
        billed = non_empty_fields(service_tier=body.get("service_tier"), **billed)
        return self.build_reply(
            body,
            message,
            stop_reason=stop,
            raw_arguments=invalid_arguments(message["content"]) or None,
            usage=counts and counts | billed,
            reply=non_empty_fields(id=body.get("id"), model=body.get("model"), **about),
        )

    def reply_fields(self, reply: Message) -> Json:
        """Return the default encoding of a reply's id, model and usage."""
        counts, (read, written) = tokens_in(reply.usage), self.usage_words
        encoded = {
            f"{read}_tokens": counts.context,
            f"{written}_tokens": counts.output,
            "total_tokens": counts.total,
            f"{read}_tokens_details": {"cached_tokens": counts.cache_read},
            f"{written}_tokens_details": {"reasoning_tokens": 0},
        }
        return non_empty_fields(
            id=value_at(reply.reply, "id"),
            model=value_at(reply.reply, "model"),
            usage=reply.usage and encoded,
            service_tier=value_at(reply.usage, "service_tier"),
        )

    def is_free_text(self, result: Json) -> bool:
        """Rule out screenshots, shell output, and content that the wire diff would overwrite."""
        return not {"~output", "output", "content"} & object_at(result, WIRE).keys()

    def decode_error(self, body: Any) -> tuple[str, str] | None:
        # Gemini's compatible endpoint puts its error in a list; vLLM and streams at the top level.
        details = object_at(body, "error", "response.error") or object_at([body], "0.0.error", "0")
        if "message" not in details:
            return None
        kind = text_at(details, "type")
        code = text_at(details, "code", "status")
        return code if kind in ("", "error") else kind, str(details["message"])

    def encode_error(self, status: int, kind: str, message: str) -> Json:
        return {"error": {"message": message, "type": kind, "param": None, "code": kind}}


@cached_decoder
def _decode_tool(sent: Json, nests: bool) -> Json:
    """Decode a tool definition. One that is not a function stays as it is, and keeps its `type`."""
    is_function = sent.get("type", "function") == "function"
    spec = object_at(sent, "function") if nests else sent if is_function else None
    tool = decode_function(spec) if spec else sent
    return with_wire_diff(tool, _usual_tool(tool, nests), sent)


def decode_function(spec: Json) -> Json:
    return {ours: spec[key] for key, ours in _FUNCTION_FIELDS.items() if spec.get(key) is not None}


def _usual_tool(tool: Json, nests: bool) -> Json:
    """Encode a tool. Responses needs `strict` off, or it would make every argument required."""
    if "type" in tool:
        return tool
    spec = {key: tool[ours] for key, ours in _FUNCTION_FIELDS.items() if ours in tool}
    return _function(spec if nests else {**spec, "strict": False}, nests)


def _function(fields: Json, nests: bool) -> Json:
    return {"type": "function", "function": fields} if nests else {"type": "function", **fields}


def with_messages(request: Json, messages: list[Json]) -> Json:
    """Return the request with these messages, moving a leading system message to `system`."""
    if len(messages) < 2 or messages[0]["role"] != "system" or not messages[0]["content"]:
        return {**request, "messages": messages}
    system = {"system": messages[0]["content"], SYSTEM_WIRE: messages[0].get(WIRE, {})}
    return {**request, **system, "messages": messages[1:]}


def system_message(request: Json) -> list[Json]:
    """Return the system prompt as a list of one system message, or of none."""
    wire = non_empty_fields(wire=request.get(SYSTEM_WIRE))
    content = as_blocks(request.get("system") or None)
    return [{"role": "system", "content": content, **wire}] if content else []


def with_arguments(call: Json, arguments: Any) -> Json:
    """Return the call with `arguments` parsed as its `input`, or `{}` if they are no object.

    Text that is not compact JSON is kept as a layout hint, with its strings emptied.
    """
    if isinstance(arguments, dict | None):  # some servers send the object itself
        return {**call, "input": arguments or {}}
    arguments = arguments if isinstance(arguments, str) else show(arguments)
    parsed = object_in(arguments)
    call = {**call, "input": parsed or {}}
    if parsed is None:
        return with_wire(call, {_TEXT: arguments})
    if (compact := dumps(parsed).decode()) == arguments:
        return call
    strings = iter(_JSON_STRING.findall(compact))
    layout = _JSON_STRING.sub(lambda match: _placeholder(match[0], next(strings, "")), arguments)
    return with_wire(call, {LAYOUT: layout})


def _placeholder(string: str, usual: str) -> str:
    """Replace a JSON string with a placeholder, if `argument_text` can rebuild it from `usual`."""
    if string == usual:
        return '""'
    return '"\\u"' if usual and string == _to_ascii(usual) else string


def _to_ascii(string: str) -> str:
    return json.dumps(json.loads(string))


def argument_text(call: Json) -> str:
    """Return a call's arguments as JSON text, laid out as they were sent."""
    if type(text := wire_at(call, _TEXT)) is str:
        return text
    compact = dumps(call.get("input", {})).decode()
    if type(layout := wire_at(call, LAYOUT)) is not str:
        return compact
    strings = iter(_JSON_STRING.findall(compact))

    def filled(match: re.Match[str]) -> str:
        usual = next(strings, '""')
        return usual if match[0] == '""' else _to_ascii(usual) if match[0] == '"\\u"' else match[0]

    return _JSON_STRING.sub(filled, layout)


def blocks_of(reply: Message) -> list[Json]:
    """Return a reply's blocks, with a scripted reply's `raw_arguments` copied onto its calls."""
    raw = reply.raw_arguments or {}
    return [
        with_wire(block, {_TEXT: raw[block["id"]]})
        if is_call(block) and WIRE not in block and block.get("id") in raw
        else block
        for block in reply.content
    ]


def invalid_arguments(blocks: list[Json]) -> dict[str, str]:
    """Map call ids to the text of arguments that are neither a JSON object nor blank."""
    texts = [(text_at(call, "id"), wire_at(call, _TEXT)) for call in filter(is_call, blocks)]
    return {call_id: text for call_id, text in texts if type(text) is str and text.strip()}


class Parts(NamedTuple):
    """A codec for content that is a string, or a list of parts with these type names."""

    text: str
    image: str

    def decode(self, content: Any) -> list[Json]:
        if isinstance(content, str):
            return [text_block(content)] if content else []
        parts = content if isinstance(content, list) else []
        blocks = [self.block(part) for part in parts if isinstance(part, dict)]
        return [with_wire(blocks[0], {LAYOUT: "list"})] if _is_string(blocks) else blocks

    def encode(self, blocks: list[Json]) -> str | list[Json]:
        if not blocks:
            return ""
        return blocks[0]["text"] if _is_string(blocks) else list(map(self.part, blocks))

    def block(self, part: Json) -> Json:
        """Decode a part as a block. A part of an unknown kind stays as it is."""
        kind = part.get("type")
        if kind in ("text", "input_text", "output_text", "refusal"):
            block = text_block(text_at(part, "text", "refusal"))
        elif url := text_at(part, "image_url.url", "image_url"):
            block = image_at(url)
        else:
            return part
        if "cache_control" in part:  # where the trace looks for it, since clients move it around
            block["cache_control"] = part["cache_control"]
        return with_wire_diff(block, self._usual(block), part)

    def part(self, block: Json) -> Json:
        return apply_wire(block, self._usual(block))

    def _usual(self, block: Json) -> Json:
        marker = {key: block[key] for key in ("cache_control",) if key in block}
        if block.get("type") == "text":
            return {"type": self.text, "text": block.get("text"), **marker}
        if block.get("type") != "image" or not (source := object_at(block, "source")):
            return block
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
        spelled = {"url": url} if self.image == "image_url" else url
        return {"type": self.image, "image_url": spelled, **marker}


def _is_string(blocks: list[Json]) -> bool:
    """Whether these blocks are encoded as a plain string by default."""
    return len(blocks) == 1 and blocks[0].keys() == {"type", "text"} and blocks[0]["type"] == "text"


def image_at(url: str) -> Json:
    """Build an image block from a web URL or a `data:` URL."""
    media_type, is_inline, data = url.removeprefix("data:").partition(";base64,")
    if is_inline:
        return image_block(media_type, data)
    return {"type": "image", "source": {"type": "url", "url": url}}
