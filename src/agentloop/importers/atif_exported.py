"""Restoring the original events from an ATIF trajectory that agentloop exported.

The steps hold the messages' content, and `extra` holds the rest of each event (`remainders.py`).
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

from agentloop.importers.remainders import (
    CALL,
    REASONING,
    RESULT,
    TEXT,
    Restored,
    check_order,
    check_version,
    rebuild_event,
)
from agentloop.trace.fields import has, list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

REASONING_SEPARATOR = "\n\n"
"""Joins a reply's thinking blocks, since an ATIF step has a single reasoning text."""


def is_agentloop_export(trajectory: Any) -> bool:
    return bool(list_at(trajectory, "extra.agentloop.events"))


def restore(trajectory: Json, line: int | None) -> list[Restored]:
    """Return the run and its sub-agents' runs.

    Raises `LookupError`, `TypeError` or `ValueError` if the trajectory was edited after export.
    """
    ours = object_at(trajectory, "extra.agentloop")
    check_version(ours["version"])
    steps = list_at(trajectory, "steps")
    marks = [step["extra"]["agentloop"] for step in steps]
    by_message = {
        mark["message"]: step for mark, step in zip(marks, steps, strict=True) if "message" in mark
    }
    results = (result for step in steps for result in list_at(step, "observation.results"))
    # A result with no content only refers to a sub-agent.
    observed = deque(result for result in results if has(result, "content"))

    def observation(kind: str) -> Json:
        content = observed.popleft()["content"]
        if kind == TEXT:
            return {"content": content}
        return {"response": content if type(content) is str else list(_texts(content))}

    events = []
    for remainder in ours["events"]:
        is_message = text_at(remainder, "type") == "message"
        step = by_message.pop(remainder.get("index", 0), None) if is_message else None
        if step is None:
            events.append(rebuild_event(remainder, observation, line))
        else:
            parts = _StepParts(step)
            events.append(rebuild_event(remainder, parts.take, line))
            parts.check_all_used()
    if observed or by_message:
        raise ValueError("it has more steps or results than were exported")
    check_order(events)
    sub_agents = list_at(trajectory, "subagent_trajectories")
    run = Restored(text_at(ours, "export"), int(ours["run"]), events)
    return [run, *(each for inner in sub_agents for each in restore(inner, line))]


class _StepParts:
    def __init__(self, step: Json) -> None:
        calls = (
            {"name": call["function_name"], "arguments": call["arguments"]}
            for call in list_at(step, "tool_calls")
        )
        self._unused: dict[str, deque[Json]] = {
            TEXT: deque(_texts(step["message"])),
            REASONING: deque(_thoughts(step)),
            CALL: deque(calls),
            RESULT: deque(),
        }

    def take(self, kind: str) -> Json:
        return self._unused[kind].popleft()

    def check_all_used(self) -> None:
        """Raise `ValueError` if a part is unused. The empty `message` of a step does not count."""
        if any(part != {"content": ""} for parts in self._unused.values() for part in parts):
            raise ValueError("a step holds more than was exported")


def _texts(content: Any) -> Iterator[Json]:
    for text in [content] if type(content) is str else (part["text"] for part in content):
        yield {"content": text}


def _thoughts(step: Json) -> Iterator[Json]:
    text = value_at(step, "reasoning_content") or ""
    for length in list_at(step, "extra.agentloop.thought_lengths"):
        yield {"content": text[:length]}
        text = text[length + len(REASONING_SEPARATOR) :]
    yield {"content": text}
