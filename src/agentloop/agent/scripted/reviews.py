"""The scripted model's answer to a review request: a fixed template filled in from the brief."""

import re

from agentloop.agent.scripted.server import say
from agentloop.trace.blocks import as_blocks, prose_in
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json, show


def is_review(request: Json) -> bool:
    return '"quotes"' in prose_in(as_blocks(request.get("system")))


def reply(request: Json) -> Message:
    """Agree with the rules, and blame the last result in the brief."""
    brief = prose_in(as_blocks(request["messages"][0]["content"]))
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
    if '"changes"' in prose_in(as_blocks(request["system"])):
        answer["changes"] = changes
    return say(show(answer))
