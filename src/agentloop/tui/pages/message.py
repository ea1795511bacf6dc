"""The Message tab: one row in full, with who produced it and why control moved."""

from collections.abc import Iterator, Mapping
from typing import Any

from agentloop.present.parts import (
    Attachment,
    Data,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    gist,
    is_error,
    legible,
    parts_of,
)
from agentloop.present.wording import outcome_of, tool_choice
from agentloop.trace.blocks import Call
from agentloop.trace.events import (
    End,
    Event,
    Failure,
    Intervention,
    Message,
    Request,
    ToolEnd,
    ToolStart,
)
from agentloop.trace.text import count, dollars, duration, one_line
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import forces_call, is_reply, was_cut_off, was_paused
from agentloop.trace.usage import tokens_in
from agentloop.tui.entry import CallSite, Entry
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
    Remark,
    Styled,
    joined,
    json_lines,
    line,
    paragraphs,
)
from agentloop.tui.pages.rows import subagent_link

_RESULT_PREVIEW_WIDTH = 400
_ASIDE = ("~ ", MUTED)


def message_page(entry: Entry) -> Page:
    yield heading(entry)
    yield from remarks(entry)
    yield from body(entry)
    for site in entry.calls:
        call = entry.with_result(site)
        if result := call.result:
            origin = f"of {_call_label(site)}, in message {call.result_message}"
            yield from (BLANK, _result_heading(is_error(result), (origin, MUTED)))
            yield line((gist(result, _RESULT_PREVIEW_WIDTH) or "(empty)", MUTED), margin="  ")


def heading(entry: Entry) -> Line:
    facts: list[Styled] = [(entry.card.title, STRONG)]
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


def _missing_choice_label(entry: Entry) -> str:
    """Return `unset` if the request is fully recorded and offered no tools, or else nothing."""
    settings = entry.run.index.settings_at(entry.place)
    is_whole = "max_tokens" in settings or entry.run.index.request_places
    return "unset" if is_whole and not settings.get("tools") else ""


def remarks(entry: Entry) -> Iterator[Line]:
    """Yield why control moved, this row's findings other than errors, and its sub-agents."""
    yield line((_explain_control_flow(entry), "italic"), margin=("» ", MUTED))
    for finding in entry.run.findings().get(entry.place, ()):
        if finding.severity != "error":
            yield line((finding.summary, WARNING), margin=("! ", WARNING))
    subagents = entry.subagents
    opened = entry.next_subagent if subagents else None
    for each in subagents:
        yield line(subagent_link(each), ("  (s opens it)" * (each.run == opened), MUTED))


def body(entry: Entry) -> Page:
    """Yield the parts of a row, with each call numbered and each result tied to its call."""
    event, parts, calls = entry.event, entry.card.parts, iter(entry.calls)
    if isinstance(event, Failure):
        yield line((entry.card.label, f"bold {BAD}"), margin=("✗ ", BAD))
    elif isinstance(event, ToolStart | ToolEnd) and (site := entry.site_of(event.id)):
        yield from _call_lines(site.call, _call_label(site))
    elif isinstance(event, Message) and not parts:
        yield from content_lines(None)
    for part in parts:
        if isinstance(part, ToolCall) and not part.by_server:
            site = next(calls)
            fault = _fault_in(entry, site.call, is_last=part is parts[-1])
            yield from _call_lines(site.call, _call_label(site), fault)
        elif isinstance(part, ToolResult) and not part.by_server:
            yield from _result_lines(entry, part)
        else:
            yield from _part_lines(part)
    if is_reply(event):
        yield _cost_line(event, entry.seconds)


def content_lines(content: Any, raw_arguments: Mapping[str, str] | None = None) -> Page:
    """Yield lines for content as it was sent, with calls and results labelled by their ids."""
    parts = list(parts_of(content, raw_arguments))
    if not parts:
        yield line(("(empty)", MUTED), margin="  ")
    for part in parts:
        yield from _part_lines(part)


def _part_lines(part: Part) -> Page:
    match part:
        case Text(text):
            yield from paragraphs(legible(text) or "(empty text)")
        case Thinking(text):
            yield line(("thinking" if text else "thinking, not shown", MUTED), margin=_ASIDE)
            yield from paragraphs(text, f"italic {MUTED}")
        case ToolCall(call, by_server):
            yield from _call_lines(call, "server's call" if by_server else "call")
        case ToolResult(result, content):
            yield _result_heading(result.is_error, (f"for {one_line(result.id)}", MUTED))
            yield from content_lines(content or None)
        case Attachment(description):
            yield line((description, MUTED), margin="  ")
        case Data(label, value):
            yield line((one_line(label), MUTED), margin=_ASIDE)
            yield from paragraphs(value) if isinstance(value, str) else json_lines(value)


def _call_label(site: CallSite) -> str:
    return "call" if site.number is None else f"call {site.number}"


def _call_lines(call: Call, label: str, fault: Remark | None = None) -> Page:
    name = (one_line(call.name, 200), f"bold {NAME}")
    yield line(f"{label} ", name, (f"  {one_line(call.id)}", MUTED), margin=("→ ", NAME))
    if call.raw is not None:
        yield from paragraphs(call.raw)
        if fault:
            yield line((f"▲ {fault.text}", f"bold {BAD}"), margin="  ")
    elif call.arguments is None:
        yield line(("arguments not recorded", MUTED), margin="  ")
    else:
        yield from json_lines(call.arguments, fault)


def _fault_in(entry: Entry, call: Call, *, is_last: bool) -> Remark | None:
    """Return what is wrong with a reply's call, labelled so that it is not taken for the log's."""
    if not is_reply(entry.event):
        return None
    if is_last and was_cut_off(entry.event):
        return Remark((), "agentloop's note: The token limit cut this call short.")
    declared = entry.run.index.settings_at(entry.place).get("tools")
    fault = Toolbox(declared, entry.run.marks.added_tools).fault(call)
    return fault and Remark(fault.path, f"agentloop's note: {fault.message}")


def _result_heading(failed: bool, *details: Styled) -> Line:
    if failed:
        return line(("error ", f"bold {BAD}"), *details, margin=("✗ ", BAD))
    return line("result ", *details, margin=("← ", NAME))


def _result_lines(entry: Entry, part: ToolResult) -> Page:
    result = part.result
    if site := entry.site_of(result.id):
        origin: list[Styled] = [f"of {_call_label(site)} ", (site.call.describe(60), NAME)]
        yield _result_heading(is_error(result), *origin, (f" in message {site.message}", MUTED))
    else:
        orphan = f"for {one_line(result.id)}, which is the id of no recent call"
        yield _result_heading(result.is_error, (orphan, WARNING))
    yield from content_lines(part.content or None)
    if traceback := entry.traceback_of(result.id):
        yield line(("traceback, which the model did not see", MUTED), margin=_ASIDE)
        yield from paragraphs(legible(traceback), MUTED)


def _cost_line(reply: Message, seconds: float | None) -> Line:
    tokens = tokens_in(reply.usage)
    cached = f" ({tokens.cache_read:,} cached)" if tokens.cache_read else ""
    used = f"{count(tokens.context, 'token')} in{cached}, {tokens.output:,} out"
    facts = [
        used if tokens.total else "tokens not recorded",
        "time not recorded" if seconds is None else duration(seconds),
        *([dollars(reply.usd)] if reply.usd else []),
    ]
    return line((" · ".join(facts), MUTED), margin="  ")


def _explain_control_flow(entry: Entry) -> str:
    """Return a sentence on why control moved from this row to the model, a tool or the user."""
    match entry.event:
        case Message(producer="model") as reply:
            return _after_calls(entry, reply) if entry.calls else _after_answer(entry, reply)
        case Message() as message:
            return _after_input(entry, message)
        case Failure() as failure:
            wait = f" after {duration(failure.wait)}" if failure.wait else ""
            retried = f"so the request was sent again{wait}"
            return f"This attempt brought no reply, {_effect_or_ending(entry.following, retried)}."
        case Request():
            return "This request was sent and no reply is recorded: control is with the provider."
        case ToolStart():
            return "The call was handed over and no result is recorded: control is with the tool."
        case ToolEnd(timed_out=True):
            return "The tool outlasted its time-out, so the loop stopped waiting for it."
        case ToolEnd():
            return "The tool returned, but its result is waiting for the turn's other calls."
        case Intervention(action="stop"):
            return "The guard refused the next request, so the model was not asked."
        case Intervention():
            return "This was added on the way to the model. The agent's own history lacks it."
        case End() as end:
            return f"Control went back to the caller: {outcome_of(end)}."
    return "Control did not move: this is a note, which the model never saw."


def _after_calls(entry: Entry, reply: Message) -> str:
    calls, following = entry.calls, entry.following
    asked = one_line(calls[0].call.name) if len(calls) == 1 else count(len(calls), "call")
    if was_cut_off(reply):
        cause = f"The reply was cut off ({reply.stop_reason}) while asking for {asked}"
    elif reply.tool_choice and forces_call(reply.tool_choice):
        forced = reply.tool_choice["type"]
        cause = f"Under tool_choice {forced} the model could not stop, and asked for {asked}"
    else:
        cause = f"The model asked for {asked}"
    if isinstance(following, End) and following.outcome == "finished":
        return f"{cause}, and with that the run finished."
    if _goes_to_model(following):
        return f"{cause}, but the model was asked again with no result in between."
    if isinstance(following, Message) and following.producer != "tool":
        return f"{cause}, but what came next was a message from the {following.producer}."
    return f"{cause}, {_effect_or_ending(following, 'so control went to the tools')}."


def _after_answer(entry: Entry, reply: Message) -> str:
    following = entry.following
    if was_paused(reply):
        effect = _effect_or_ending(following, "so the loop sent it back for the model to go on")
        return f"The server paused the reply ({reply.stop_reason}), {effect}."
    stop = f" (stop_reason {one_line(reply.stop_reason)})" if reply.stop_reason else ""
    cause = f"The reply holds no call{stop}"
    if following is None:
        return f"{cause}, and the log ends here."
    if isinstance(following, End):
        exited = following.outcome == "finished"
        return f"{cause}, {'so the loop exited' if exited else f'and {outcome_of(following)}'}."
    if _goes_to_model(following):
        return f"{cause}, yet the loop asked the model again with nothing new."
    if isinstance(following, Message) and following.producer == "user":
        return f"{cause}, so control went to the user."
    return f"{cause}, yet the loop answered it and kept going."


def _after_input(entry: Entry, message: Message) -> str:
    following = entry.following
    if message.producer == "tool":
        errors = sum(map(is_error, entry.results))
        cause = "The tool returned an error" if errors else "The tool returned"
        if len(entry.results) > 1:
            cause = f"{len(entry.results)} results are in"
    elif message.role == "system":
        cause = "These are instructions for the model"
    else:
        cause = (
            f"The {entry.speaker} spoke"
            if message.producer == "user"
            else "The loop itself wrote this"
        )
    if isinstance(following, Message) and following.producer != "model":
        return f"{cause}, but the model's turn waits for a message from the {following.producer}."
    return f"{cause}, {_effect_or_ending(following, 'so control went to the model')}."


def _goes_to_model(event: Event | None) -> bool:
    return is_reply(event) or isinstance(event, Failure | Request)


def _effect_or_ending(following: Event | None, effect: str) -> str:
    """Return `effect`, or a clause that says so if the log or the run ends here."""
    if following is None:
        return "and the log ends here"
    if isinstance(following, End):
        return f"but nothing followed: {outcome_of(following)}"
    return effect
