"""The fake models behind `--model scripted` and `--model scripted:FILE`."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec

from agentloop.agent.scripted import arithmetic
from agentloop.agent.scripted.server import Model, say
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import as_blocks, prose_in, results_in
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json, show

RETURN = "Can I still return order A-1042?"
REFUND = "Order A-1042 arrived broken. Please refund it."
TRACK = "Where is order A-1042?"
SAVE = "Save a receipt for order A-1042."

_LOOK_UP = ("I'll look the order up first.", "get_order", {"order_id": "A-1042"})
_SHOP_TRIES = {
    RETURN: [("Let me find the policy.", "search_help", {"query": "return policy"})],
    REFUND: [("Refunding it.", "refund", {"order_id": "A-1042", "reason": "broken"})],
    TRACK: [("I'll ask the carrier.", "track", {"parcel": "PX-2210"})],
    SAVE: [
        ("", "save_receipt", {"path": f"{folder}/{name}"})
        for folder in ("receipts", "out", "tmp", ".")
        for name in ("A-1042.txt", "receipt.txt", "order.md")
    ],
}
"""For each demo task, the text, tool and arguments of the model's tries. The last repeats."""


class _Call(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    input: Json | str = {}


class _Reply(msgspec.Struct, forbid_unknown_fields=True):
    text: str = ""
    calls: list[_Call] = []
    stop_reason: str | None = None


def load_model(name: str) -> Model:
    """Return the model that plays the file in `scripted:FILE`, or else the built-in one."""
    _, has_file, file = name.partition(":")
    if not has_file:
        return built_in_reply
    shape = Annotated[list[_Reply], msgspec.Meta(min_length=1)]
    try:
        return partial(_play, msgspec.json.decode(Path(file).read_text("utf-8-sig"), type=shape))
    except (OSError, ValueError) as error:
        raise AgentloopError(
            f"cannot play {file}: {error}. A script is a JSON list of replies, such as "
            '[{"calls": [{"name": "search", "input": {"query": "x"}}]}, {"text": "Done."}]'
        ) from None


def built_in_reply(request: Json) -> Message:
    """Answer a request for a review, or one of the demo's tasks. Treat any other as arithmetic."""
    system = prose_in(as_blocks(request.get("system")))
    task = prose_in(as_blocks(request["messages"][0]["content"]))
    if '"quotes"' in system:
        return say(show(_review(task, with_changes='"changes"' in system)))
    if task in _SHOP_TRIES:
        return _shop_reply(task, request["messages"])
    return arithmetic.reply(request)


def _play(script: list[_Reply], request: Json) -> Message:
    """Give reply N on turn N, and then repeat the last reply."""
    turn = sum(message.get("role") == "assistant" for message in request["messages"])
    reply = script[min(turn, len(script) - 1)]
    return say(reply.text, [(call.name, call.input) for call in reply.calls], reply.stop_reason)


def _shop_reply(task: str, messages: list[Json]) -> Message:
    """Look the order up, and then go on trying until a result is useful or changes."""
    results = [result for each in messages for result in results_in(as_blocks(each["content"]))]
    if answers := results[1:]:
        last = answers[-1]
        if (not last.is_error and last.text.strip("[] ")) or last.text != answers[0].text:
            return say(f"I will stop here. The tool said: {last.text}")
    steps = [_LOOK_UP, *_SHOP_TRIES[task]]
    turn = sum(message["role"] == "assistant" for message in messages)
    text, tool, arguments = steps[min(turn, len(steps) - 1)]
    return say(text, [(tool, arguments)])


def _review(brief: str, *, with_changes: bool) -> Json:
    """Fill in a review that agrees with the rules, and blames the last result in the brief."""
    calls = re.findall(r"(?m)^\[(\d+)\] call: (([^(\n]+)\(.*)", brief)
    results = re.findall(r"(?m)^\[\d+\] (?:result|error): (.*)", brief)
    found = re.search(r"(?m)^- The rules' verdict: runaway \((\w+) .*?from message (\d+)", brief)
    answer: Json = dict.fromkeys(("cause", "onset", "fix"))
    answer |= {"quotes": [], "root": "The scripted model cannot read this run.", "state": "unclear"}
    changes = []
    if found and calls and results:
        number, call, tool = calls[-1]
        answer |= {
            "quotes": [{"message": int(number), "text": call}],
            "root": f"{tool} answers {results[-1]}, which does not tell the model what to do next.",
            "state": "runaway",
            "cause": found[1],
            "onset": int(found[2]),
            "fix": f"Make {tool} say that there is no more to learn from it.",
        }
        changes = [
            {"kind": "result", "tool": tool, "text": "There is no more to learn here. Say so."},
            {"kind": "description", "tool": tool, "text": "Call this at most once."},
        ]
    return answer | {"changes": changes} if with_changes else answer
