"""The Message and Raw tabs: one row in full, with who produced it and why control moved."""

from collections.abc import Iterator
from functools import partial

from agentloop.present.parts import (
    ToolCall,
    ToolResult,
    gist,
    is_error,
    parts_of,
)
from agentloop.present.wording import (
    failure_label,
    intervention,
    tool_choice,
)
from agentloop.trace.blocks import result_of
from agentloop.trace.events import (
    End,
    Failure,
    Intervention,
    Message,
    Note,
    Request,
    ToolEnd,
    ToolStart,
)
from agentloop.trace.jsontext import dumps, show
from agentloop.trace.text import count, dollars, duration, one_line
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import was_cut_off
from agentloop.trace.usage import tokens_in
from agentloop.trace.writer import as_json
from agentloop.tui.model.entry import CallSite, Entry
from agentloop.tui.model.search import findings_by_place
from agentloop.tui.pages.content import (
    call_lines,
    content_lines,
    json_lines,
    part_lines,
    result_heading,
)
from agentloop.tui.pages.control import explain_control_flow
from agentloop.tui.pages.lines import (
    BAD,
    BLANK,
    DOT,
    MUTED,
    NAME,
    STRONG,
    WARNING,
    Line,
    Page,
    Styled,
    joined,
    line,
    paragraphs,
)
from agentloop.tui.pages.rows import subagent_link
from agentloop.tui.pages.sent import sent_page

_RESULT_PREVIEW_WIDTH = 400


def message_page(entry: Entry) -> Page:
    yield heading(entry)
    yield from remarks(entry)
    yield from body(entry)
    for site in entry.calls:
        call = entry.with_result(site)
        if result := call.result:
            origin = f"of {call_label(site)}, in message {call.result_message}"
            yield from (BLANK, result_heading(is_error(result), (origin, MUTED)))
            yield line((gist(result, _RESULT_PREVIEW_WIDTH) or "(empty)", MUTED), margin="  ")


def remarks(entry: Entry) -> Iterator[Line]:
    """Yield why control moved, this row's findings other than errors, and its sub-agents."""
    yield line((explain_control_flow(entry), "italic"), margin=("» ", MUTED))
    for finding in findings_by_place(entry.run).get(entry.place, ()):
        if finding.severity != "error":
            yield line((finding.summary, WARNING), margin=("! ", WARNING))
    for number, subagent in enumerate(entry.subagents):
        yield line(subagent_link(subagent), ("  (s opens it)" * (not number), MUTED))


def title(entry: Entry) -> str:
    match entry.event:
        case Message() as message:
            return f"Message {message.index}"
        case Failure():
            return "Failed attempt"
        case Request():
            return "Unanswered request"
        case ToolStart():
            return "Tool with no result"
        case ToolEnd(timed_out=timed_out):
            return "Tool timed out" if timed_out else "Result held back"
        case Intervention() as ours:
            return intervention(ours)
        case End():
            return "End of the run"
    return "Note"


def heading(entry: Entry) -> Line:
    facts: list[Styled] = [(title(entry), STRONG)]
    if isinstance(entry.event, Message):
        facts += [f"from {entry.speaker}", *[f"turn {entry.turn}"] * (entry.turn >= 0)]
    spans = joined(facts)
    reply = entry.reply.event if entry.reply else None
    if isinstance(entry.event, Message) and isinstance(reply, Message):
        fields = {
            "tool_choice": tool_choice(reply) or _missing_choice_label(entry),
            "stop_reason": one_line(reply.stop_reason or ""),
        }
        for name, value in fields.items():
            spans += [DOT, (f"{name} ", MUTED), value] if value else []
        if lacking := [name for name, value in fields.items() if not value]:
            spans += [DOT, (f"{' and '.join(lacking)} not recorded", MUTED)]
    return line(*spans)


def call_label(site: CallSite) -> str:
    return "call" if site.number is None else f"call {site.number}"


def body(entry: Entry) -> Page:
    match entry.event:
        case Message() as message:
            yield from _message_lines(entry, message)
            yield from _cost_lines(entry, message)
        case Failure() as failure:
            yield from _failure_lines(failure)
        case ToolStart(id=call_id) | ToolEnd(id=call_id):
            if site := entry.site_of(call_id):
                yield from call_lines(site.call, call_label(site))
            if isinstance(entry.event, ToolEnd) and (block := entry.event.result):
                yield from _result_lines(entry, ToolResult(result_of(block), block.get("content")))
        case Note() as note:
            yield from paragraphs(note.text)
            yield from json_lines(note.data) if note.data is not None else ()
        case Intervention() as ours:
            yield from paragraphs(ours.text)
        case End() as end:
            yield from paragraphs(end.detail or "")
            yield from json_lines(end.work) if end.work else ()


def _missing_choice_label(entry: Entry) -> str:
    """Return `unset` if the request is fully recorded and offered no tools, or else nothing."""
    settings = entry.run.index.settings_at(entry.place)
    is_whole = "max_tokens" in settings or entry.run.index.request_places
    return "unset" if is_whole and not settings.get("tools") else ""


def _message_lines(entry: Entry, message: Message) -> Page:
    if not message.content:
        yield from content_lines(None)
    calls = iter(entry.calls)
    parts = list(parts_of(message.content))
    for part in parts:
        if isinstance(part, ToolCall) and not part.by_server:
            site = next(calls)
            declared = entry.run.index.settings_at(entry.place).get("tools")
            toolbox = Toolbox(declared, entry.run.marks.added_tools)
            cut_off = was_cut_off(message) and part is parts[-1]
            fault = toolbox.fault(site.call, cut_off=cut_off) if entry.is_reply else None
            yield from call_lines(site.call, call_label(site), fault)
        elif isinstance(part, ToolResult) and not part.by_server:
            yield from _result_lines(entry, part)
        else:
            yield from part_lines(part)


def _result_lines(entry: Entry, part: ToolResult) -> Page:
    result = part.result
    if site := entry.site_of(result.id):
        origin: list[Styled] = [f"of {call_label(site)} ", (site.call.describe(60), NAME)]
        yield result_heading(is_error(result), *origin, (f" in message {site.message}", MUTED))
    else:
        orphan = f"for {one_line(result.id)}, which is the id of no recent call"
        yield result_heading(result.is_error, (orphan, WARNING))
    yield from content_lines(part.content or None)
    if (ended := entry.tool_ends.get(result.id)) and ended.traceback:
        yield line(("traceback, which the model did not see", MUTED), margin=("~ ", MUTED))
        yield from paragraphs(ended.traceback, MUTED)


def _cost_lines(entry: Entry, message: Message) -> Iterator[Line]:
    if not entry.is_reply:
        return
    tokens = tokens_in(message.usage)
    cached = f" ({tokens.cache_read:,} cached)" if tokens.cache_read else ""
    used = f"{count(tokens.context, 'token')} in{cached}, {tokens.output:,} out"
    facts = [
        used if tokens.total else "tokens not recorded",
        "time not recorded" if entry.seconds is None else duration(entry.seconds),
        *([dollars(message.usd)] if message.usd else []),
    ]
    yield line((" · ".join(facts), MUTED), margin="  ")


def _failure_lines(failure: Failure) -> Page:
    yield line((failure_label(failure), f"bold {BAD}"), margin=("✗ ", BAD))
    yield from paragraphs(failure.message)
    for name in ("headers", "body", "partial"):
        if value := getattr(failure, name):
            yield from (BLANK, line((name, MUTED), margin="  "))
            yield from json_lines(value) if name != "headers" else paragraphs(show(value))


def raw_page(entry: Entry) -> Page:
    """Yield the row as it was logged, and then its request as it was sent."""
    number = entry.event.line
    if entry.run.index.file:
        source = f"Line {number} of the trace"
    else:
        origin = f", read from line {number} of the log" if number else ""
        source = f"As a line of a trace{origin}"
    yield line((source, MUTED))
    yield from paragraphs(raw_text(entry), margin="")
    yield from (BLANK, partial(sent_page, entry))


def raw_text(entry: Entry) -> str:
    file, number = entry.run.index.file, entry.event.line
    raw = file.raw_line(number) if file and number else dumps(as_json(entry.event))
    return raw.decode(errors="replace").rstrip("\r\n")
