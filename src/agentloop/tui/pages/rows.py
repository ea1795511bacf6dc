"""Builds the one-line rows of the timeline, and finds those that can be folded into one."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentloop.diagnosis.verdict import SubAgent
from agentloop.present.parts import (
    Data,
    Part,
    Text,
    Thinking,
    ToolCall,
    gist,
    is_error,
    legible,
    text_of,
)
from agentloop.present.wording import subagent_name, tool_choice
from agentloop.trace.blocks import Call, Result, prose_in
from agentloop.trace.events import Message, ToolEnd, ToolStart
from agentloop.trace.jsontext import show
from agentloop.trace.secrets import Masker, uniform_placeholder
from agentloop.trace.text import duration, one_line
from agentloop.trace.usage import tokens_in
from agentloop.tui.entry import CallSite, Entry, find_call
from agentloop.tui.pages.lines import (
    BAD,
    DOT,
    KEY,
    LITERAL,
    MUTED,
    NAME,
    STRONG,
    WARNING,
    Styled,
    short_number,
)
from agentloop.tui.run import InspectedRun

_PREVIEW = 200
_PRODUCER_STYLES = {"model": KEY, "user": LITERAL, "tool": MUTED}
_EVENT_STYLES = {
    "provider": ("failed", "✗ ", BAD),
    "guard": ("guard", "◆ ", WARNING),
    "note": ("note", "", MUTED),
    "end": ("end", "■ ", STRONG),
    "tool": ("tool", "… ", WARNING),
    "model": ("model", "… ", WARNING),
}
"""For a row that is not a message, by who it came from: its name, its mark and its style."""
_MOST_PARTS = 8
_FEWEST_FOLDED = 3
_STALE_TURNS = re.compile(b"\1{%d,}" % _FEWEST_FOLDED)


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


class Fold(NamedTuple):
    """Rows that can be collapsed: consecutive stale turns, or retries of a failed request."""

    places: range
    times: int
    turns: range | None = None


def row_of(entry: Entry) -> Row:
    event, card = entry.event, entry.card
    time = "" if entry.seconds is None else duration(entry.seconds)
    if isinstance(event, Message):
        return _message_row(entry, event)._replace(time=time)
    who, mark, style = _EVENT_STYLES[card.who]
    if isinstance(event, ToolStart | ToolEnd):
        site = entry.site_of(event.id)
        call = _numbered_call(site) if site else [one_line(event.id)]
        return Row((who, style), [(f"{mark}{card.label}: ", f"bold {style}"), *call], time=time)
    texts = [f"  {one_line(part.text, _PREVIEW)}" for part in card.parts if isinstance(part, Text)]
    return Row((who, style), [(mark + card.label, style), ("".join(texts), MUTED)], time=time)


def folds_of(run: InspectedRun, rows: Sequence[int]) -> list[Fold]:
    """Return the folds among a run's rows, in order, without any that overlaps an earlier one."""
    folds: list[Fold] = []
    found = [*_stale_turn_folds(run), *_retry_folds(run, rows)]
    for fold in sorted(found, key=lambda fold: fold.places.start):
        if not folds or fold.places.start >= folds[-1].places.stop:
            folds.append(fold)
    return folds


def _stale_turn_folds(run: InspectedRun) -> Iterator[Fold]:
    index, verdict = run.index, run.latest_verdict
    repeats = bytearray(run.marks.repeats)
    if verdict and verdict.onset and verdict.onset.turn < len(repeats):
        repeats[verdict.onset.turn] = 0  # it is what the others repeat, so it stays in view
    # The guard's notes stay in view, and so do the replies to them.
    for place in index.intervention_places[:]:
        if (turn := index.turn_at(place) + 1) < len(repeats):
            repeats[turn] = 0
    for stale in _STALE_TURNS.finditer(repeats):
        turns = range(*stale.span())
        last = index.place_of(run.marks.last_messages[turns[-1]]) or 0
        yield Fold(range(index.turn_places[turns.start], last + 1), len(turns), turns)


def _retry_folds(run: InspectedRun, rows: Sequence[int]) -> Iterator[Fold]:
    for streak in run.failure_streaks[:]:
        second = bisect_right(rows, streak.start)
        times = bisect_left(rows, streak.stop) - second
        if times >= _FEWEST_FOLDED:
            yield Fold(range(rows[second], streak.stop), times)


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
    row = row_of(Entry.of_turn(run, fold.turns.start))
    preview = _join_with_dots(shown) or row.preview[1:]
    preview = [times, (" turns, nothing new", WARNING), hint, *preview]
    return Row(("repeat", WARNING), preview, row.number, row.turn)


def call_preview(call: Call, *, with_names: bool = False) -> Iterator[Styled]:
    """Yield the tool's name and its arguments. A lone argument's name is given only on request."""
    yield one_line(call.name, 40), NAME
    arguments = call.arguments
    if call.raw is not None or not isinstance(arguments, dict):
        yield f" {_preview(call.raw or arguments)}" if call.raw or arguments is not None else ""
    elif len(arguments) == 1 and not with_names:
        ((key, value),) = arguments.items()
        yield f" {_preview(value, key)}"
    else:
        for key, value in list(arguments.items())[:_MOST_PARTS]:
            yield from ((f" {one_line(key, 40)}=", MUTED), _preview(value, key))


def result_preview(result: Result) -> Styled:
    text = gist(result, _PREVIEW)
    return (text or "(empty)", BAD if is_error(result) else "" if text else MUTED)


def _message_row(entry: Entry, message: Message) -> Row:
    who = (entry.speaker, _PRODUCER_STYLES.get(entry.card.who, WARNING))
    shown = [[subagent_link(each)] for each in entry.subagents[:_MOST_PARTS]]
    shown += [_numbered_call(site) for site in entry.calls[:_MOST_PARTS]]
    shown += [_labelled_result(entry, result) for result in entry.results[:_MOST_PARTS]]
    if prose := one_line(prose_in(message.content), _PREVIEW):
        shown.append([(legible(prose), MUTED if shown else "")])
    shown = shown or [[_part_preview(part)] for part in entry.card.parts[:_MOST_PARTS]]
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
    if isinstance(part, ToolCall | Data):
        label = f"{part.label if isinstance(part, Data) else part.call.name} "
    return one_line(label + text_of(part), _PREVIEW) or "(empty)", MUTED


def _status_mark(entry: Entry) -> Styled:
    if entry.results:
        return ("✗ ", BAD) if any(map(is_error, entry.results)) else ("└ ", MUTED)
    repeated = entry.is_reply and entry.run.marks.is_repeat(entry.turn)
    return ("= ", f"bold {WARNING}") if repeated else "  "


def _call_number(site: CallSite) -> list[Styled]:
    """Return the `#7` label that links a call to its result, in a turn with several calls."""
    return [(f"#{site.number} ", MUTED)] if site.parallel else []


def _numbered_call(site: CallSite) -> list[Styled]:
    return [*_call_number(site), *call_preview(site.call)]


def _labelled_result(entry: Entry, result: Result) -> list[Styled]:
    site = entry.site_of(result.id)
    if site is None:
        return [("no such call: ", WARNING), result_preview(result)]
    name = (f"{one_line(site.call.name, 40)}: ", MUTED)
    return [*_call_number(site), name, result_preview(result)]


def _join_with_dots(parts: list[list[Styled]]) -> list[Styled]:
    return [span for part in parts for span in (DOT, *part)][1:]


def _preview(value: object, name: str = "") -> str:
    """Return the start of an argument's value, masked if `name` labels it as a secret."""
    text = one_line(value if isinstance(value, str) else show(value), _PREVIEW)
    return Masker(uniform_placeholder).value(text, name) or '""'
