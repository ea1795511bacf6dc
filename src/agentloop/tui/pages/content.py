"""Formats a message's content and JSON values as styled lines."""

from collections.abc import Iterator, Mapping
from typing import Any

from agentloop.present.parts import (
    Attachment,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Unknown,
    legible,
    parts_of,
)
from agentloop.trace.blocks import Call
from agentloop.trace.jsontext import Json, show
from agentloop.trace.text import one_line
from agentloop.trace.toolbox import Fault
from agentloop.tui.pages.lines import (
    BAD,
    GOOD,
    KEY,
    LITERAL,
    MUTED,
    NAME,
    Block,
    Line,
    Page,
    Styled,
    lazy_page,
    line,
    paragraphs,
)

_LONGEST_INLINE = 500
_WIDEST_LINE = 74
_MAX_DEPTH = 24

_THINKING = f"italic {MUTED}"


def content_lines(content: Any, raw_arguments: Mapping[str, str] | None = None) -> Page:
    """Yield lines for content as it was sent, with calls and results labelled by their ids."""
    parts = list(parts_of(content, raw_arguments))
    if not parts:
        yield line(("(empty)", MUTED), margin="  ")
    for part in parts:
        yield from part_lines(part)


def part_lines(part: Part) -> Page:
    match part:
        case Text(text):
            yield from paragraphs(legible(text) or "(empty text)")
        case Thinking(text):
            yield line(("thinking" if text else "thinking, not shown", MUTED), margin=("~ ", MUTED))
            yield from paragraphs(text, _THINKING)
        case ToolCall(call, by_server):
            yield from call_lines(call, "server's call" if by_server else "call")
        case ToolResult(result, content):
            yield result_heading(result.is_error, (f"for {one_line(result.id)}", MUTED))
            yield from content_lines(content or None)
        case Attachment(description):
            yield line((description, MUTED), margin="  ")
        case Unknown(kind, fields):
            yield line((one_line(kind), MUTED), margin=("? ", MUTED))
            yield from json_lines(fields)


def call_lines(call: Call, label: str, fault: Fault | None = None) -> Page:
    name = (one_line(call.name, 200), f"bold {NAME}")
    yield line(f"{label} ", name, (f"  {one_line(call.id)}", MUTED), margin=("→ ", NAME))
    if call.raw is not None:
        yield from paragraphs(call.raw)
        if fault:
            yield line((f"▲ {_fault_note(fault)}", f"bold {BAD}"), margin="  ")
    elif call.arguments is None:
        yield line(("arguments not recorded", MUTED), margin="  ")
    else:
        yield from json_lines(call.arguments, fault)


def _fault_note(fault: Fault) -> str:
    """Return a fault's message, labelled as ours so that it is not mistaken for the log's."""
    is_cut_off = fault.rule == "truncated-call"  # its message gives orders to the model
    words = "The token limit cut this call short." if is_cut_off else fault.message
    return f"agentloop's note: {words}"


def result_heading(failed: bool, *details: Styled) -> Line:
    if failed:
        return line(("error ", f"bold {BAD}"), *details, margin=("✗ ", BAD))
    return line("result ", *details, margin=("← ", NAME))


def json_lines(value: Any, fault: Fault | None = None) -> Page:
    """Format a value as indented JSON. A long or multi-line string goes between triple quotes."""
    if fault is None and _fits_a_line(value):
        return [line(*_inline_json(value), margin="  ")]
    return lazy_page(_indented_json(value, (), [], "", fault))


def _fits_a_line(value: Any) -> bool:
    if not isinstance(value, dict) or len(value) > _WIDEST_LINE:
        return False
    short = all(
        len(item) < _WIDEST_LINE if isinstance(item, str) else not isinstance(item, dict | list)
        for item in value.values()
    )
    return short and len(show(value)) <= _WIDEST_LINE


def _inline_json(value: Json) -> Iterator[Styled]:
    yield "{"
    for number, (key, item) in enumerate(value.items()):
        yield from (", " * bool(number), (show(key), KEY), ": ", _scalar(item))
    yield "}"


def _scalar(value: Any) -> Styled:
    return show(value), GOOD if isinstance(value, str) else LITERAL


def _indented_json(
    value: Any, path: tuple[str | int, ...], lead: list[Styled], comma: str, fault: Fault | None
) -> Iterator[Block]:
    margin = "  " * (len(path) + 1)
    remark = [(f"  ◀ {_fault_note(fault)}", f"bold {BAD}")] if fault and fault.path == path else []
    if value and isinstance(value, dict | list) and len(path) < _MAX_DEPTH:
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        yield line(*lead, opening, *remark, margin=margin)
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for number, (key, item) in enumerate(items, start=1):
            label: list[Styled] = [(show(key), KEY), ": "] if isinstance(value, dict) else []
            yield from _indented_json(item, (*path, key), label, "," * (number < len(value)), fault)
        yield line(closing + comma, margin=margin)
    elif isinstance(value, str) and (len(value) > _LONGEST_INLINE or "\n" in value):
        yield line(*lead, ('"""', GOOD), *remark, margin=margin)
        yield from paragraphs(value, GOOD, margin + "  ")
        yield line(('"""', GOOD), comma, margin=margin)
    else:
        yield line(*lead, _scalar(value), comma, *remark, margin=margin)
