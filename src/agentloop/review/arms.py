"""Turns the changes that a reviewer suggests into arms for `prove` to test."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from agentloop.agent.config import Agent
from agentloop.replay.fork import ForkPoint
from agentloop.replay.prove import arms
from agentloop.replay.prove.arms import Arm
from agentloop.review.answer import Change
from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import one_line


def suggested_arms(
    changes: Sequence[Change], point: ForkPoint, agent: Agent, *, has_program: bool, has_tools: bool
) -> tuple[list[Arm], list[Change]]:
    """Return an arm for each change that can be made at this turn, and the changes that cannot."""
    made, left_out, names = [], [], Counter[str]()
    for change in changes:
        # A program sends its own prompt and tools, and functions bring their own descriptions.
        is_set_by_user_code = (
            change.kind in ("system", "description")
            if has_program
            else (change.kind == "description" and has_tools)
        )
        text = mask_keys(change.text).strip()
        if is_set_by_user_code or not text or not (arm := _arm(change, text, point, agent)):
            left_out.append(change)
            continue
        names[name := f"review-{change.kind.replace('_', '-')}"] += 1
        name += f"-{names[name]}" * (names[name] > 1)
        made.append(arm._replace(name=name, how=f"In a model's words. {arm.how}"))
    return made, left_out


def _arm(change: Change, text: str, point: ForkPoint, agent: Agent) -> Arm | None:
    match change.kind:
        case "note":
            return arms.note_arm(point, text)
        case "result":
            return arms.result_arm(point, text, change.tool)
        case "system":
            return arms.instruction_arm(point, agent, text)
        case "tool_choice" if text in ("auto", "always") and agent.tools:
            return arms.tool_choice_arm(point, text) if text != agent.tool_choice else None
        case "description" if change.tool in agent.toolbox.tools:
            tools = tuple(
                replace(tool, definition=tool.definition | {"description": text})
                if tool.name == change.tool
                else tool
                for tool in agent.tools
            )
            how = f"Describe {one_line(str(change.tool))} like this"
            return Arm("description", point, text, how, {"tools": tools}, is_forkable=False)
    return None
