"""Imports the trajectories of SWE-agent and of mini-swe-agent.

SWE-agent's are read by their `trajectory`, as their `history` may be trimmed or stale.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from agentloop.apis.content import texts
from agentloop.importers.messages import add_completion, blocks, chat_event, item_event, says_error
from agentloop.importers.reader.format import document_format
from agentloop.importers.reader.run_builder import RunBuilder, outcome_of
from agentloop.importers.reader.shapes import Shape, ShapeError
from agentloop.trace.blocks import call_block, prose_in
from agentloop.trace.events import Message, Note
from agentloop.trace.fields import has, list_at, number_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, object_in

_MODEL_EXITS = ("exit_forfeit", "exit_command")
_BASH_BLOCK = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)
_FAILED = re.compile(r"<returncode>-?[1-9]")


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


def _read_swe_agent(logged: _Trajectory) -> Iterator[RunBuilder]:
    config = object_in(c) if isinstance(c := logged.replay_config, str) else c
    run = RunBuilder(text_at(config, "problem_statement.id"))
    run.at(logged.line)
    run.configure(model=text_at(config, "agent.model.name"))
    if demonstration := [item for item in logged.history if item.get("is_demo")]:
        run.add_note(demonstration, "The model was first shown a demonstration.")
    own = (item for item in logged.history if not item.get("is_demo"))
    for item in takewhile(lambda item: item.get("role") != "assistant", own):
        run.add(chat_event(item))
    for step in logged.trajectory:
        _add_step(run, step)
    _close_run(run, text_at(logged.info, "exit_status"), logged.info)
    yield run


def _close_run(run: RunBuilder, status: str, info: Json) -> None:
    if status:
        # `submitted (exit_cost)`: a limit ended the run, and the harness submitted what it found.
        word = status.removesuffix(")").rpartition("(")[2]
        end = run.close("finished" if word in _MODEL_EXITS else outcome_of(word), status)
        end.usd = number_at(info, "model_stats.instance_cost") or None


def _add_step(run: RunBuilder, step: _Step) -> None:
    action, thought = step.action.strip(), step.thought or step.response
    if re.fullmatch(r"(exit_\w+)?", action) and thought.startswith("Exit"):
        run.add_note(step.raw, thought)  # written by the harness, not the model
    elif action:
        run.add_reply([*texts(step.thought), call_block("", "bash", {"command": action})])
        run.add_result("", step.observation)
    else:
        run.add_reply(step.response or step.thought)
        run.add_reminder(blocks(step.observation))


def _is_swe_agent(value: Json) -> bool:
    """Detect SWE-agent's `trajectory`. In other agents' steps, the observation comes first."""
    keys = list(object_at(value, "trajectory.0"))
    if has(value, "trajectory", "history", "info") and (not keys or has(value, "info.model_stats")):
        return True
    is_action_first = "action" in keys and "observation" not in keys[: keys.index("action")]
    is_own = has(value, "history", "info") or not {"state", "execution_time"}.isdisjoint(keys)
    return is_action_first and "response" in keys and is_own


SWE_AGENT = document_format("swe-agent", "SWE-agent", _is_swe_agent, _Trajectory, _read_swe_agent)
"""A SWE-agent `.traj` file, with each step as a call of `bash`. It lacks times and usage."""


class _MiniEntry(Shape):
    role: str = ""
    extra: Json = {}


class _MiniTrajectory(Shape):
    messages: list[_MiniEntry]
    info: Json = {}


def _read_mini(logged: _MiniTrajectory) -> Iterator[RunBuilder]:
    run, status = RunBuilder(logged.raw.get("instance_id")), text_at(logged.info, "exit_status")
    run.at(logged.line)
    run.configure(model=text_at(logged.info, "config.model.model_name"))
    for entry in logged.messages:
        run.at(entry.line, value_at(entry.raw, "extra.timestamp", "timestamp"))
        if entry.role == "exit":
            status = status or text_at(entry.extra, "exit_status")
            run.add_note(entry.raw, "The harness ended the run.")
        else:
            _add_mini_entry(run, entry)
    _close_run(run, status, logged.info)
    yield run


def _add_mini_entry(run: RunBuilder, entry: _MiniEntry) -> None:
    interruption = text_at(entry.extra, "interrupt_type")
    if interruption == "FormatError":
        # From version 2 on, a rejected reply is kept only inside the format error.
        text = text_at(entry.extra, "model_response", "response.choices.0.message.content")
        _add_reply_metadata(run.add_reply(text), entry)
    # A whole reply of the Responses API is one entry.
    for event in map(item_event, list_at(entry.raw, "output") or [entry.raw]):
        if type(event) is not Message or event.producer != "user":
            if type(event) is Note and "content" in entry.raw:
                raise ShapeError("a message has no `role`", "messages")
            run.add_part(event)
        elif run.is_reply_open and run.unanswered:
            text = prose_in(event.content)
            run.add_result("", text, is_error=says_error(entry.extra) or bool(_FAILED.match(text)))
        else:
            event.producer = "loop" if run.turns and not interruption.startswith("User") else "user"
            run.add(event)
    if run.is_reply_open and run.reply:
        _add_reply_metadata(run.reply, entry)
        if not run.unanswered:
            run.extend_reply(_commands(prose_in(run.reply.content), entry.extra))


def _add_reply_metadata(reply: Message, entry: _MiniEntry) -> None:
    add_completion(reply, object_at(entry.extra, "response") or entry.raw)
    reply.usd = number_at(entry.extra, "cost") or None


def _commands(text: str, extra: Json) -> list[Json]:
    """Return bash calls for the logged `actions`, or else for the reply's only bash block."""
    if "actions" in extra:
        commands = [value_at(action, "command") for action in list_at(extra, "actions")]
    else:
        # Stop at the last fence: past it, each search for a block's end would scan in vain.
        found = _BASH_BLOCK.findall(text, 0, text.rfind("\n```") + 4)
        commands = [found[0].strip()] if len(found) == 1 else []
    return [call_block("", "bash", {"command": command}) for command in commands]


def _is_mini(value: Json) -> bool:
    return (
        text_at(value, "trajectory_format").startswith("mini-swe-agent")
        or has(value, "info.mini_version")
        or has(value, "info.model_stats", "messages")
    )


MINI_SWE_AGENT = document_format(
    "mini-swe-agent", "mini-swe-agent", _is_mini, _MiniTrajectory, _read_mini
)
"""A mini-swe-agent `.traj.json` file. In version 1, a reply's one bash block is its call."""
