"""Builds the cells of each one-line row of the timeline."""

from collections.abc import Iterator
from typing import NamedTuple

from agentloop.diagnosis.verdict import SubAgent
from agentloop.present.parts import (
    Part,
    Thinking,
    ToolCall,
    gist,
    is_error,
    legible,
    parts_of,
    text_of,
)
from agentloop.present.wording import (
    failure_label,
    intervention,
    producer,
    subagent_name,
    tool_choice,
)
from agentloop.trace.blocks import Call, Result, prose_in
from agentloop.trace.events import End, Failure, Intervention, Message, Note, ToolEnd, ToolStart
from agentloop.trace.jsontext import show
from agentloop.trace.text import duration, one_line
from agentloop.trace.usage import tokens_in
from agentloop.tui.model.entry import CallSite, Entry, find_call
from agentloop.tui.model.outline import Fold
from agentloop.tui.model.run import InspectedRun
from agentloop.tui.pages.control import outcome_of
from agentloop.tui.pages.lines import BAD, DOT, KEY, LITERAL, MUTED, NAME, STRONG, WARNING, Styled

PREVIEW = 200
_PRODUCER_STYLES = {"model": KEY, "user": LITERAL, "tool": MUTED}
_MOST_PARTS = 8


class Row(NamedTuple):
    """The cells of a row. Those from `turn` on are empty where the log has nothing to say."""

    who: Styled
    preview: list[Styled]
    number: str = ""
    turn: str = ""
    tool_choice: str = ""
    stop_reason: str = ""
    tokens: str = ""
    time: str = ""


def row_of(entry: Entry) -> Row:
    time = "" if entry.seconds is None else duration(entry.seconds)
    match entry.event:
        case Message() as message:
            return _message_row(entry, message)._replace(time=time)
        case Failure() as failure:
            detail = (f"  {one_line(failure.message, PREVIEW)}", MUTED)
            return Row(("failed", BAD), [(f"✗ {failure_label(failure)}", BAD), detail], time=time)
        case ToolStart() | ToolEnd() as tool:
            return Row(("tool", WARNING), _unanswered_preview(entry, tool), time=time)
        case Note() as note:
            return Row(("note", MUTED), [(f"  {one_line(note.text, PREVIEW)}", MUTED)])
        case Intervention() as ours:
            detail = (f"  {one_line(ours.text, PREVIEW)}", MUTED)
            return Row(("guard", WARNING), [(f"◆ {intervention(ours)}", WARNING), detail])
        case End() as end:
            return Row(("end", STRONG), [(f"■ {outcome_of(end)}", STRONG)])
    return Row(("model", WARNING), [("… request sent, no reply", WARNING)])


def fold_row(run: InspectedRun, fold: Fold) -> Row:
    times: Styled = (f"▸ {fold.times:,}", f"bold {WARNING}")
    hint: Styled = (" (enter opens) ", MUTED)
    if fold.turns is None:
        last = row_of(Entry(run, fold.places[-1]))
        return Row(last.who, [times, (" more attempts", WARNING), hint, *last.preview])
    calls = run.marks.tally_calls(fold.turns)
    distinct = [find_call(run, tally.first)[1].call for tally in calls[:_MOST_PARTS]]
    look_alike = len({tuple(call_preview(call)) for call in distinct}) < len(distinct)
    shown = [[*call_preview(call, with_names=look_alike)] for call in distinct]
    first = Entry.of_turn(run, fold.turns.start)
    row = row_of(first)
    preview = _join_with_dots(shown) or row.preview[1:]
    return Row(
        ("repeat", WARNING),
        [times, (" turns, nothing new", WARNING), hint, *preview],
        row.number,
        row.turn,
    )


def call_preview(call: Call, *, with_names: bool = False) -> Iterator[Styled]:
    """Yield the tool's name and its arguments. A lone argument's name is given only on request."""
    yield one_line(call.name, 40), NAME
    arguments = call.arguments
    if call.raw is not None or not isinstance(arguments, dict):
        yield f" {_preview(call.raw or arguments)}" if call.raw or arguments is not None else ""
    elif len(arguments) == 1 and not with_names:
        yield f" {_preview(*arguments.values())}"
    else:
        for key, value in list(arguments.items())[:_MOST_PARTS]:
            yield from ((f" {one_line(key, 40)}=", MUTED), _preview(value))


def result_preview(result: Result) -> Styled:
    text = gist(result, PREVIEW)
    return (text or "(empty)", BAD if is_error(result) else "" if text else MUTED)


def _message_row(entry: Entry, message: Message) -> Row:
    who = (entry.speaker, _PRODUCER_STYLES.get(producer(message), WARNING))
    shown = [[subagent_link(each)] for each in entry.subagents[:_MOST_PARTS]]
    shown += [[*_call_number(site), *call_preview(site.call)] for site in entry.calls[:_MOST_PARTS]]
    shown += [_labelled_result(entry, result) for result in entry.results[:_MOST_PARTS]]
    if prose := one_line(prose_in(message.content), PREVIEW):
        shown.append([(legible(prose), MUTED if shown else "")])
    shown = shown or [[_part_preview(part)] for part in parts_of(message.content[:_MOST_PARTS])]
    preview = [_status_mark(entry), *(_join_with_dots(shown) or [("(empty)", MUTED)])]
    row = Row(who, preview, str(message.index))
    if not entry.is_reply:
        return row
    return row._replace(
        turn=str(entry.turn),
        tool_choice=tool_choice(message),
        stop_reason=one_line(message.stop_reason or ""),
        tokens=short_number(tokens_in(message.usage).total),
    )


def subagent_link(subagent: SubAgent) -> Styled:
    """Return the label that links a call to the sub-agent that it started."""
    stuck, style = (" got stuck", f"bold {BAD}") if subagent.runaway else ("", KEY)
    return f"↳ {subagent_name(subagent.agent)}{stuck} (run {subagent.run})", style


def _part_preview(part: Part) -> Styled:
    label = "thinking: " * isinstance(part, Thinking)
    name = f"{part.call.name} " if isinstance(part, ToolCall) else ""
    return one_line(label + name + text_of(part), PREVIEW) or "(empty)", MUTED


def _status_mark(entry: Entry) -> Styled:
    if entry.results:
        return ("✗ ", BAD) if any(map(is_error, entry.results)) else ("└ ", MUTED)
    repeated = entry.is_reply and entry.run.marks.is_repeat(entry.turn)
    return ("= ", f"bold {WARNING}") if repeated else "  "


def _call_number(site: CallSite) -> list[Styled]:
    """Return the `#7` label that links a call to its result, in a turn with several calls."""
    return [(f"#{site.number} ", MUTED)] if site.parallel else []


def _labelled_result(entry: Entry, result: Result) -> list[Styled]:
    site = entry.site_of(result.id)
    if site is None:
        return [("no such call: ", WARNING), result_preview(result)]
    return [
        *_call_number(site),
        (f"{one_line(site.call.name, 40)}: ", MUTED),
        result_preview(result),
    ]


def _unanswered_preview(entry: Entry, tool: ToolStart | ToolEnd) -> list[Styled]:
    state = "no result"
    if isinstance(tool, ToolEnd):
        state = "timed out" if tool.timed_out else "returned, held back"
    site = entry.site_of(tool.id)
    call = [*_call_number(site), *call_preview(site.call)] if site else [one_line(tool.id)]
    return [(f"… {state}: ", f"bold {WARNING}"), *call]


def _join_with_dots(parts: list[list[Styled]]) -> list[Styled]:
    return [span for part in parts for span in (DOT, *part)][1:]


def _preview(value: object) -> str:
    text = one_line(value if isinstance(value, str) else show(value), PREVIEW)
    return text or '""'


def short_number(number: int) -> str:
    """Format a number as `1,234`, `61k` or `1.2M`, and 0 as empty text."""
    if number < 10_000:
        return f"{number:,}" if number else ""
    return f"{number / 1e3:.0f}k" if number < 999_500 else f"{number / 1e6:.1f}M"
