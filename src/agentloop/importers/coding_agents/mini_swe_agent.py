"""Imports mini-swe-agent trajectories, whose actions are tool calls or, in v1, bash blocks."""

import re
from collections.abc import Iterator

from agentloop.importers.messages import add_completion, says_error
from agentloop.importers.reader.format import document_format
from agentloop.importers.reader.run_builder import RunBuilder, outcome_of
from agentloop.importers.reader.shapes import Shape, ShapeError
from agentloop.importers.responses_items import item_event
from agentloop.trace.blocks import call_block, prose_in
from agentloop.trace.events import Message, Note
from agentloop.trace.fields import has, list_at, number_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

_BASH_BLOCK = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)
_FAILED = re.compile(r"<returncode>-?[1-9]")


class _Entry(Shape):
    role: str = ""
    extra: Json = {}


class _Trajectory(Shape):
    messages: list[_Entry]
    info: Json = {}


def _read(logged: _Trajectory) -> Iterator[RunBuilder]:
    run, status = RunBuilder(logged.raw.get("instance_id")), text_at(logged.info, "exit_status")
    run.at(logged.line)
    run.configure(model=text_at(logged.info, "config.model.model_name"))
    for entry in logged.messages:
        run.at(entry.line, value_at(entry.raw, "extra.timestamp", "timestamp"))
        if entry.role == "exit":
            status = status or text_at(entry.extra, "exit_status")
            run.add(Note(text="The harness ended the run.", data=entry.raw))
        else:
            _add_entry(run, entry)
    if status:
        end = run.close(outcome_of(status), status)
        end.usd = number_at(logged.info, "model_stats.instance_cost") or None
    yield run


def _add_entry(run: RunBuilder, entry: _Entry) -> None:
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


def _add_reply_metadata(reply: Message, entry: _Entry) -> None:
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


def _is_trajectory(value: Json) -> bool:
    return (
        text_at(value, "trajectory_format").startswith("mini-swe-agent")
        or has(value, "info.mini_version")
        or has(value, "info.model_stats", "messages")
    )


MINI_SWE_AGENT = document_format(
    "mini-swe-agent", "mini-swe-agent", _is_trajectory, _Trajectory, _read
)
"""A mini-swe-agent `.traj.json` file. In version 1, a reply's one bash block is its call."""
