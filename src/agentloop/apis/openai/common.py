"""Translation shared by Chat Completions and Responses: errors, usage, arguments and parts."""

import json
import re
from typing import Any, NamedTuple

from agentloop.apis.providers import OPENAI_PROVIDER
from agentloop.apis.translated import TranslatedApi
from agentloop.apis.wire import LAYOUT, apply_wire, wire_at, with_wire, with_wire_diff
from agentloop.trace.blocks import WIRE, image_block, is_call, text_block
from agentloop.trace.events import Message
from agentloop.trace.fields import non_empty_fields, number_at, object_at, text_at
from agentloop.trace.jsontext import Json, dumps, object_in, show

_STOP_REASONS = {
    "stop": "end_turn",
    "endTurn": "end_turn",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "toolUse": "tool_use",
    "length": "max_tokens",
    "max_output_tokens": "max_tokens",
    "model_length": "model_context_window_exceeded",
    "content_filter": "refusal",
    "unknown": "",
}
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
_TEXT = "~text"
"""The hint that holds argument text which is no JSON object."""
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_CACHE_READS = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cached_input_tokens",
    "cached_tokens",
)


def stop_reason(word: str, content: list[Json]) -> str | None:
    """Translate a finish reason to the trace's stop reason. An unknown one is kept as it is."""
    reason = _STOP_REASONS.get(word, word)
    # OpenAI says `stop` for a call that was forced.
    is_forced = word == "stop" and any(map(is_call, content))
    return "tool_use" if is_forced else reason or None


def usage(logged: Json) -> Json | None:
    """Decode token usage. OpenAI counts cached tokens as input; Anthropic and Inspect do not."""
    if not logged:
        return None
    included = number_at(logged, *_CACHE_READS)
    read = included or number_at(logged, "cache_read_input_tokens", "input_tokens_cache_read")
    written = number_at(logged, *_CACHE_WRITES)
    fresh = number_at(logged, "prompt_tokens", "input_tokens")
    if fresh is not None and (included is not None or "prompt_tokens" in logged):
        for cached in (read, written):
            if cached and cached <= fresh:  # else this writer had already left it out
                fresh -= cached
    counts = non_empty_fields(
        input_tokens=fresh,
        output_tokens=number_at(logged, "completion_tokens", "output_tokens"),
        cache_read_input_tokens=read,
        cache_creation_input_tokens=written,
    )
    if not any(counts.values()):
        return None
    billed = non_empty_fields(**{key: logged[key] for key in _BILLED if key in logged})
    return {name: int(count) for name, count in counts.items()} | billed


def tool_choice(logged: Any) -> Json | None:
    kind = (
        logged if isinstance(logged, str) else text_at(logged, "mode", "allowed_tools.mode", "type")
    )
    if name := text_at(logged, "function.name", "custom.name", "name"):
        return {"type": "tool", "name": name}
    return {"type": "any" if kind == "required" else kind} if kind else None


class OpenAi(TranslatedApi):
    provider = OPENAI_PROVIDER
    incidental_settings = ("stream_options", "prompt_cache_key", "conversation")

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


def encode_usage(counts: Json | None, read: str, written: str) -> Json:
    """Encode token usage. `read` and `written` are the API's words for input and output."""
    fresh, output, cached, stored = (
        int(number_at(counts, f"{kind}_tokens") or 0)
        for kind in ("input", "output", "cache_read_input", "cache_creation_input")
    )
    return {
        f"{read}_tokens": fresh + cached + stored,
        f"{written}_tokens": output,
        "total_tokens": fresh + cached + stored + output,
        f"{read}_tokens_details": {"cached_tokens": cached},
        f"{written}_tokens_details": {"reasoning_tokens": 0},
    }


def with_arguments(call: Json, arguments: Any) -> Json:
    """Return the call with `arguments` parsed as its `input`, or `{}` if they are no object.

    Text that is not compact JSON is kept as a layout hint, with its strings emptied.
    """
    if not isinstance(arguments, str):  # some servers send the object itself
        return {**call, "input": arguments if isinstance(arguments, dict) else {}}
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


def invalid_arguments(arguments: Any) -> str | None:
    """Return the text of arguments that are not a JSON object. None if they are, or are blank."""
    if arguments is None or isinstance(arguments, dict):
        return None
    text = arguments if isinstance(arguments, str) else show(arguments)
    return text if text.strip() and object_in(text) is None else None


def decode_function(spec: Json) -> Json:
    names = {"name": "name", "description": "description", "parameters": "input_schema"}
    return {ours: spec[key] for key, ours in names.items() if spec.get(key) is not None}


def encode_function(tool: Json) -> Json:
    names = {"name": "name", "description": "description", "input_schema": "parameters"}
    return {theirs: tool[key] for key, theirs in names.items() if key in tool}


def encode_tool_choice(choice: Any, named: Json) -> Any:
    """Encode a tool choice. `named` is the API's value for forcing the tool that it names."""
    kind = text_at(choice, "type")
    return named if kind == "tool" else "required" if kind == "any" else kind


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
    media_type, is_inline, data = url.removeprefix("data:").partition(";base64,")
    if is_inline:
        return image_block(media_type, data)
    return {"type": "image", "source": {"type": "url", "url": url}}
