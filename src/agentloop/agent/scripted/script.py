"""Implements `--model scripted:FILE`, a fake model that plays a list of replies from a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from agentloop.agent.scripted.server import say
from agentloop.errors import AgentloopError
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json


class ScriptedCall(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    input: Json | str = {}


class Reply(msgspec.Struct, forbid_unknown_fields=True):
    text: str = ""
    calls: list[ScriptedCall] = []
    stop_reason: str | None = None


@dataclass(frozen=True)
class Script:
    """A model that gives reply N on turn N, and then repeats the last reply."""

    replies: list[Reply]

    @staticmethod
    def load(path: Path) -> "Script":
        shape = Annotated[list[Reply], msgspec.Meta(min_length=1)]
        try:
            return Script(msgspec.json.decode(path.read_text("utf-8-sig"), type=shape))
        except (OSError, ValueError) as error:
            raise AgentloopError(
                f"cannot play {path}: {error}. A script is a JSON list of replies, such as "
                '[{"calls": [{"name": "search", "input": {"query": "x"}}]}, {"text": "Done."}]'
            ) from None

    def __call__(self, request: Json) -> Message:
        turn = sum(message.get("role") == "assistant" for message in request["messages"])
        reply = self.replies[min(turn, len(self.replies) - 1)]
        calls = [(call.name, call.input) for call in reply.calls]
        return say(reply.text, calls, reply.stop_reason)
