"""Translating generateContent requests and replies. The URL gives the model and if it streams."""

import re
from typing import Any
from urllib.parse import quote, unquote

from agentloop.apis.base import Folded, Memory
from agentloop.apis.gemini import stream as streams
from agentloop.apis.gemini.contents import decode_contents, decode_message, encode_contents
from agentloop.apis.gemini.parts import PartReader, field, snake_case
from agentloop.apis.gemini.tools import decode_choice, decode_tools, encode_choice, encode_tools
from agentloop.apis.providers import GOOGLE_PROVIDER
from agentloop.apis.translated import TranslatedApi, own_settings, reply_of
from agentloop.apis.wire import wire_at, with_wire
from agentloop.trace.blocks import as_blocks, as_sent, is_call
from agentloop.trace.events import Message
from agentloop.trace.fields import non_empty_fields, number_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

_METHOD = re.compile(
    r"/(?P<model>[^/?]+?)(:|%3A)(?P<method>generate|streamGenerate)Content/?(?=\?|$)"
)
_AS_ARRAY = "~array"
"""The hint that a stream was asked for without `alt=sse`."""
_NO_LIST = "~single"
"""The hint that `contents` was a single object, and not a list."""
_TRANSLATED = ("contents", "systemInstruction", "toolConfig", "generationConfig")
_IN_CONFIG = {"max_tokens": "maxOutputTokens", "stop_sequences": "stopSequences"}
_REFUSALS = """SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR IMAGE_SAFETY
    IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION""".split()
_STOP_REASONS = {
    "STOP": "end_turn",
    "MAX_TOKENS": "max_tokens",
    "CONTINUATION": "pause_turn",
    **dict.fromkeys(_REFUSALS, "refusal"),
}
_NO_SIGNATURE = "skip_thought_signature_validator"
"""The placeholder signature that Google accepts on a call that its model did not make."""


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
        request = own_settings(
            body, "model", "stream", *_both_cases(*_TRANSLATED)
        ) | non_empty_fields(
            model=unquote(called["model"]),
            stream=streams or None,
            system=decode_contents([system])[0]["content"] if isinstance(system, dict) else None,
            tools=decode_tools(body.get("tools")),
            tool_choice=decode_choice(field(body, "toolConfig")),
            generationConfig=_without(config, _both_cases(*_IN_CONFIG.values())),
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
            config |= _without(sent.get(key), _both_cases("functionCallingConfig"))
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
        stop_reason = "refusal" if is_blocked else _STOP_REASONS.get(finish, finish.lower() or None)
        if stop_reason == "end_turn" and any(map(is_call, message["content"])):
            stop_reason = "tool_use"
        about = non_empty_fields(
            id=body.get("responseId"), model=body.get("modelVersion"), finishReason=finish
        )
        reply = reply_of(message, stop_reason=stop_reason, usage=_decode_usage(body), reply=about)
        return self.with_reply_diff(reply, body)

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
        return streams.fold(stream)

    def unfold(self, folded: Folded, request: Json) -> bytes:
        return streams.unfold(folded, as_array=bool(wire_at(request, _AS_ARRAY)))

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


def _both_cases(*names: str) -> list[str]:
    return [*names, *map(snake_case, names)]


def _without(fields: Any, names: list[str]) -> Json:
    return {key: fields[key] for key in fields if key not in names} if type(fields) is dict else {}


def _decode_usage(body: Json) -> Json | None:
    """Decode token usage. Gemini's prompt count includes the cache; its reply's omits thoughts."""
    prompt, cached, tools, reply, thoughts = (
        int(number_at(body, f"usageMetadata.{kind}TokenCount") or 0)
        for kind in ("prompt", "cachedContent", "toolUsePrompt", "candidates", "thoughts")
    )
    counts = {"input_tokens": prompt + tools - cached, "output_tokens": reply + thoughts}
    # Vertex AI calls the service tier a traffic type.
    tier = text_at(body, "usageMetadata.serviceTier") or text_at(body, "usageMetadata.trafficType")
    billed = non_empty_fields(cache_read_input_tokens=cached or None, service_tier=tier)
    return counts | billed if prompt or reply else None


def _encode_usage(counts: Json) -> Json:
    fresh, cached, output = (
        int(number_at(counts, f"{kind}_tokens") or 0)
        for kind in ("input", "cache_read_input", "output")
    )
    return non_empty_fields(
        promptTokenCount=fresh + cached,
        cachedContentTokenCount=cached or None,
        candidatesTokenCount=output,
        totalTokenCount=fresh + cached + output,
    )
