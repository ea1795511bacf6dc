"""Chat Completions: OpenAI's, Azure's, and those of vLLM, Ollama, OpenRouter and the like."""

import re
from typing import Any

from agentloop.apis.base import Folded, Memory
from agentloop.apis.openai import chat_stream
from agentloop.apis.openai.chat_messages import (
    calls_of,
    decode_message,
    decode_messages,
    encode_message,
    encode_messages,
)
from agentloop.apis.openai.common import (
    OpenAi,
    blocks_of,
    decode_function,
    encode_function,
    encode_tool_choice,
    encode_usage,
    invalid_arguments,
    stop_reason,
    tool_choice,
    usage,
)
from agentloop.apis.translated import (
    cached_decoder,
    own_settings,
    reply_of,
    system_message,
    with_messages,
)
from agentloop.apis.wire import apply_wire, with_wire_diff
from agentloop.trace.blocks import are_messages, as_blocks, as_sent
from agentloop.trace.events import Message
from agentloop.trace.fields import list_at, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

_TRANSLATED = ("functions", "function_call", "max_completion_tokens", "stop")
_FINISH_REASONS = {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}


class OpenAiChat(OpenAi):
    name = "openai-chat"
    path = "/chat/completions"
    choice_keys = ("tool_choice", "function_call")
    stop_event = re.compile(rb'"finish_reason": ?"\w')
    last_event = re.compile(rb"data: ?\[DONE\]")

    def asks_for_reply(self, path: str) -> bool:
        return path.rstrip("/").endswith(self.path)

    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        if not are_messages(body.get("messages")):
            return None
        stop, deployment = body.get("stop"), re.search(r"/deployments/([^/?]+)/chat/", target)
        request = own_settings(body, *_TRANSLATED) | non_empty_fields(
            model=body.get("model") or (deployment and deployment[1]),
            tools=[_decode_tool(tool) for tool in list_at(body, "tools") if type(tool) is dict]
            or [decode_function(tool) for tool in list_at(body, "functions") if type(tool) is dict],
            tool_choice=tool_choice(value_at(body, "tool_choice", "function_call")),
            max_tokens=value_at(body, "max_completion_tokens", "max_tokens"),
            stop_sequences=[stop] if isinstance(stop, str) else stop,
        )
        return self.with_settings_diff(
            with_messages(request, decode_messages(body["messages"])), body
        )

    def answer_format(self, schema: Json) -> Json:
        named = {"name": "answer", "strict": True, "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    def encode_request(self, target: str, request: Json) -> tuple[str, Json]:
        messages = encode_messages([*system_message(request), *request["messages"]])
        return target, {**self.encode_settings(request), "messages": messages}

    def usual_settings(self, request: Json) -> Json:
        choice = request.get("tool_choice")
        named = {"type": "function", "function": {"name": value_at(choice, "name")}}
        return own_settings(request) | non_empty_fields(
            tools=[apply_wire(tool, _usual_tool(tool)) for tool in as_blocks(request.get("tools"))],
            tool_choice=encode_tool_choice(choice, named),
            max_completion_tokens=request.get("max_tokens"),
            stop=request.get("stop_sequences"),
        )

    def choice_fields(self, request: Json, sent: Json) -> Json:
        """Use `function_call` with legacy `functions`. It can only force a call by name."""
        if sent.get("tools") or not sent.get("functions"):
            return super().choice_fields(request, sent)
        choice = request["tool_choice"]
        named = non_empty_fields(name=choice.get("name"))
        return {"function_call": named or ("none" if choice["type"] == "none" else "auto")}

    def streaming(self) -> Json:
        return {"stream": True, "stream_options": {"include_usage": True}}

    def decode_reply(self, body: Json) -> Message | None:
        sent = value_at(body, "choices.0.message")
        if not isinstance(sent, dict):
            return None
        message = decode_message({**sent, "role": "assistant"})
        word = text_at(body, "choices.0.finish_reason")
        raw_arguments = {
            text_at(call, "id"): text
            for call in calls_of(sent)
            if (text := invalid_arguments(value_at(call, "function.arguments"))) is not None
        }
        counts = usage(object_at(body, "usage"))
        reply = reply_of(
            message,
            stop_reason="refusal" if sent.get("refusal") else stop_reason(word, message["content"]),
            raw_arguments=raw_arguments or None,
            usage=counts and counts | non_empty_fields(service_tier=body.get("service_tier")),
            reply=non_empty_fields(id=body.get("id"), model=body.get("model"), finish_reason=word),
        )
        return self.with_reply_diff(reply, body)

    def usual_reply(self, reply: Message) -> Json:
        about = reply.reply or {}
        word = about.get("finish_reason") or _FINISH_REASONS.get(reply.stop_reason or "", "stop")
        message = encode_message({**as_sent(reply), "content": blocks_of(reply)})
        choice = {"index": 0, "message": message, "finish_reason": word}
        return {"object": "chat.completion", "choices": [choice]} | non_empty_fields(
            id=about.get("id"),
            model=about.get("model"),
            usage=reply.usage and encode_usage(reply.usage, "prompt", "completion"),
            service_tier=value_at(reply.usage, "service_tier"),
        )

    def fold(self, stream: bytes) -> Folded:
        return chat_stream.fold(stream)

    def unfold(self, folded: Folded, request: Json) -> bytes:
        return chat_stream.unfold(folded, bool(value_at(request, "stream_options.include_usage")))


OPENAI_CHAT = OpenAiChat()


@cached_decoder
def _decode_tool(sent: Json) -> Json:
    """Decode a tool definition. One that is not a function stays as it is, and keeps its `type`."""
    spec = object_at(sent, "function")
    tool = decode_function(spec) if spec else sent
    return with_wire_diff(tool, _usual_tool(tool), sent)


def _usual_tool(tool: Json) -> Any:
    return tool if "type" in tool else {"type": "function", "function": encode_function(tool)}
