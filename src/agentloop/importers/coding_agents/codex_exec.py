"""Imports the output of `codex exec --json`: items that start, may be updated, and complete."""

from collections.abc import Iterator
from typing import Any, Literal

from agentloop.apis.content import server_call
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape
from agentloop.trace.blocks import make_message, stand_in, text_block, thinking
from agentloop.trace.fields import has, non_empty_fields, text_at, value_at
from agentloop.trace.jsontext import Json


class _Item(Shape):
    type: str
    id: str = ""
    text: str = ""
    status: str = ""


class _Command(_Item):
    type: Literal["command_execution"]
    command: str
    aggregated_output: str = ""
    exit_code: int = 0


class _Patch(_Item):
    type: Literal["file_change"]
    changes: list[Json]


class _ToolCall(_Item):
    type: Literal["mcp_tool_call", "collab_tool_call"]
    tool: str
    arguments: Any = None


class _Entry(Shape):
    type: str
    thread_id: str = ""


class _Progress(_Entry):
    type: Literal["item.started", "item.updated", "item.completed"]
    item: _Item


def _read(entries: Iterator[_Entry]) -> Iterator[RunBuilder]:
    run = RunBuilder()
    for entry in entries:
        if entry.type == "thread.started" and entry.thread_id != run.start.name:
            yield run
            run = RunBuilder(entry.thread_id)
        run.at(entry.line)
        if isinstance(entry, _Progress):
            _add_item(run, entry.item, is_complete=entry.type == "item.completed")
        elif entry.type == "error":
            run.add_failure("error", text_at(entry.raw, "message"))
        elif entry.type == "turn.failed":
            run.close("failed", entry.type, text_at(entry.raw, "error.message"))
        elif entry.type == "turn.completed":
            run.close("finished", entry.type)
            run.is_reply_open = False
    yield run


def _add_item(run: RunBuilder, item: _Item, *, is_complete: bool) -> None:
    if found := _call_and_result(item):
        name, arguments, output = found
        run.add_call_once(item.id, name, arguments)
        if is_complete:
            run.add_result(item.id, output, is_error=item.status in ("failed", "declined"))
    elif is_complete and item.type in ("agent_message", "reasoning"):
        content = thinking(item.text) if item.type == "reasoning" else [text_block(item.text)]
        run.add_part(make_message("assistant", content))
    elif is_complete and item.type == "web_search":
        query = {"query": item.raw.get("query")}
        run.add_part(make_message("assistant", [server_call(item.id, item.type, query)]))
    elif is_complete:
        run.add_note(item.raw)


def _call_and_result(item: _Item) -> tuple[str, Any, Any] | None:
    match item:
        case _Command():
            return "shell", {"command": item.command}, item.aggregated_output
        case _Patch():  # the patch is not printed, and two edits of one file must not look alike
            return (
                "apply_patch",
                {"changes": item.changes, "patch": stand_in("not_logged", item.id.encode())},
                item.status,
            )
        case _ToolCall():
            output = value_at(item.raw, "error.message", "result.content", "agents_states")
            return (
                item.tool,
                item.arguments or non_empty_fields(prompt=item.raw.get("prompt")),
                output,
            )
    return None


def _is_exec_output(value: Json) -> bool:
    is_item = value.get("type") == "item.completed" and has(value, "item.type")
    return is_item or (value.get("type") == "thread.started" and "thread_id" in value)


CODEX_EXEC = entry_format(
    "codex-exec", "Codex's JSON output", _is_exec_output, _Entry, _read, among_text=True
)
"""What `codex exec --json` prints. It lacks the prompt, tools, patches, times and usage."""
