"""Imports SWE-agent's `.traj` files by their `trajectory`, as `history` may be trimmed or stale."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from agentloop.apis.content import texts
from agentloop.importers.messages import blocks, chat_event
from agentloop.importers.reader.format import document_format
from agentloop.importers.reader.run_builder import RunBuilder, outcome_of
from agentloop.importers.reader.shapes import Shape
from agentloop.trace.blocks import call_block
from agentloop.trace.events import Note
from agentloop.trace.fields import has, number_at, object_at, text_at
from agentloop.trace.jsontext import Json, object_in

_MODEL_EXITS = ("exit_forfeit", "exit_command")


class _Step(Shape):
    action: str
    observation: Any = None
    response: str = ""
    thought: str = ""


class _Trajectory(Shape):
    trajectory: list[_Step]
    history: list[Json] = []
    info: Json = {}
    replay_config: Json | str = ""


def _read(logged: _Trajectory) -> Iterator[RunBuilder]:
    config = object_in(c) if isinstance(c := logged.replay_config, str) else c
    run = RunBuilder(text_at(config, "problem_statement.id"))
    run.at(logged.line)
    run.configure(model=text_at(config, "agent.model.name"))
    if demonstration := [item for item in logged.history if item.get("is_demo")]:
        run.add(Note(text="The model was first shown a demonstration.", data=demonstration))
    own = (item for item in logged.history if not item.get("is_demo"))
    for item in takewhile(lambda item: item.get("role") != "assistant", own):
        run.add(chat_event(item))
    for step in logged.trajectory:
        _add_step(run, step)
    if status := text_at(logged.info, "exit_status"):
        # `submitted (exit_cost)`: a limit ended the run, and the harness submitted what it found.
        word = status.removesuffix(")").rpartition("(")[2]
        end = run.close("finished" if word in _MODEL_EXITS else outcome_of(word), status)
        end.usd = number_at(logged.info, "model_stats.instance_cost") or None
    yield run


def _add_step(run: RunBuilder, step: _Step) -> None:
    action, thought = step.action.strip(), step.thought or step.response
    if re.fullmatch(r"(exit_\w+)?", action) and thought.startswith("Exit"):
        run.add(Note(text=thought, data=step.raw))  # written by the harness, not the model
    elif action:
        run.add_reply([*texts(step.thought), call_block("", "bash", {"command": action})])
        run.add_result("", step.observation)
    else:
        run.add_reply(step.response or step.thought)
        run.add_reminder(blocks(step.observation))


def _is_trajectory(value: Json) -> bool:
    """Detect SWE-agent's `trajectory`. In other agents' steps, the observation comes first."""
    keys = list(object_at(value, "trajectory.0"))
    if has(value, "trajectory", "history", "info") and (not keys or has(value, "info.model_stats")):
        return True
    is_action_first = "action" in keys and "observation" not in keys[: keys.index("action")]
    is_own = has(value, "history", "info") or not {"state", "execution_time"}.isdisjoint(keys)
    return is_action_first and "response" in keys and is_own


SWE_AGENT = document_format("swe-agent", "SWE-agent", _is_trajectory, _Trajectory, _read)
"""A SWE-agent `.traj` file, with each step as a call of `bash`. It lacks times and usage."""
