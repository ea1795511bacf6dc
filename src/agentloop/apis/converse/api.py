"""Decoding Bedrock Converse requests and replies. The URL gives the model and if it streams."""

import re
from typing import Any, NoReturn
from urllib.parse import unquote

from agentloop.apis.base import Api, Folded, Memory, Response
from agentloop.apis.converse import messages as converse
from agentloop.apis.converse import stream as streams
from agentloop.apis.providers import BEDROCK_PROVIDER
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import are_messages, is_call
from agentloop.trace.events import Failure, Message
from agentloop.trace.fields import non_empty_fields, text_at
from agentloop.trace.jsontext import Json

_PATH = re.compile(r"/model/(?P<model>[^?]+)/converse(?P<stream>-stream)?/?(?=\?|$)")


class Converse(Api):
    name = "converse"
    provider = BEDROCK_PROVIDER
    path = ""
    is_read_only = True

    def asks_for_reply(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        if not (called := _PATH.search(target)) or not are_messages(body.get("messages")):
            return None
        messages = [
            {"role": message.role, "content": message.content}
            for sent in body["messages"]
            for message in converse.messages_of(sent)
        ]
        named = non_empty_fields(
            model=unquote(called["model"]), stream=bool(called["stream"]) or None
        )
        return {**converse.settings(body), **named, "messages": messages}

    def decode_reply(self, body: Json) -> Message | None:
        reply = converse.reply_in(body)
        for call in filter(is_call, reply.content) if reply else ():
            call.setdefault("input", {})  # a stream gives nothing for a call with no arguments
        return reply

    def is_stream(self, body: bytes) -> bool:
        return streams.is_framed(body)

    def fold(self, stream: bytes) -> Folded:
        return streams.fold(stream)

    def decode_error(self, body: Any) -> tuple[str, str] | None:
        message = text_at(body, "message", "Message")
        return (text_at(body, "__type").rpartition("#")[2], message) if message else None

    def read_reply(
        self, response: Response, error: BaseException | None = None
    ) -> Message | Failure:
        """Parse a response, taking an error's kind from the `x-amzn-errortype` header."""
        answer = super().read_reply(response, error)
        if isinstance(answer, Failure):
            kind = text_at(answer.headers, "x-amzn-errortype").partition(":")[0]
            answer.error = kind or answer.error
        return answer

    def encode_error(self, status: int, kind: str, message: str) -> Json:
        return {"__type": kind, "message": message}

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise AgentloopError("Bedrock's Converse API can be recorded, but not sent or replayed.")

    encode_request = encode_reply = unfold = _refuse


CONVERSE = Converse()
