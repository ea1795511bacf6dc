"""The Diff tab: compares a turn's calls and results with the latest similar ones."""

from difflib import SequenceMatcher

from agentloop.trace.blocks import Call, prose_in
from agentloop.trace.escapes import without_colours
from agentloop.trace.events import Message
from agentloop.trace.jsontext import show
from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import count, one_line, shared_ends, shared_start
from agentloop.tui.entry import CallSite, Entry, find_call
from agentloop.tui.pages.lines import (
    BAD,
    BLANK,
    GOOD,
    MUTED,
    NAME,
    STRONG,
    WARNING,
    Line,
    Page,
    field,
    line,
)
from agentloop.tui.run import InspectedRun

_CONTEXT_LINES = 2
_LOOK_AHEAD = 200
_MOST_CHARACTERS = 20_000
_MOST_LINES = 300
"""Matching lines takes quadratic time, so only this much is compared, from the first change."""


def diff_page(entry: Entry) -> Page:
    calls = entry.answered or entry.all_calls
    if not calls:
        yield from _compare_prose(entry)
    for position, site in enumerate(calls):
        yield from [BLANK] * bool(position)
        yield from _compare_call(entry, site)


def _compare_prose(entry: Entry) -> Page:
    """Diff a message's text against the previous message from the same producer."""
    message = entry.event
    if isinstance(message, Message):
        for earlier in (other.event for other in entry.earlier()):
            if isinstance(earlier, Message) and earlier.producer == message.producer:
                yield line((f"From message {earlier.index} to message {message.index}", STRONG))
                yield from _section("Text", prose_in(earlier.content), prose_in(message.content))
                return
    yield line(("There is nothing like this to compare it with.", MUTED))


def _compare_call(entry: Entry, site: CallSite) -> Page:
    name, marks = (site.call.name, f"bold {NAME}"), entry.run.marks
    slots = None if site.slot is None else _similar_pair(entry.run, site.slot, site.message)
    if slots is None:
        yield line(name, (f" in message {site.message} is like no call near it.", MUTED))
        return
    then, now = (find_call(entry.run, slot)[1] for slot in slots)
    yield line(name, (f" from message {then.message} to message {now.message}", STRONG))
    alike = len({marks.call_keys[slot] for slot in slots}) == 1
    yield from _section("Arguments", _arguments_text(then.call), _arguments_text(now.call), alike)
    old, new = entry.with_result(then).result, entry.with_result(now).result
    if old and new:
        alike = len({marks.result_keys[slot] for slot in slots}) == 1
        yield from _section("Result", old.text, new.text, alike)
    else:
        yield field("Result", ("not recorded for both", MUTED), width=11)


def _similar_pair(run: InspectedRun, slot: int, message: int) -> tuple[int, int] | None:
    """Return the slots of the call that this one repeats and of this, or of this and its repeat."""
    for later, echo in enumerate(run.marks.echoes[slot : slot + _LOOK_AHEAD], start=slot):
        earlier = _repeated_by(run, later) if later == slot or echo == message else None
        if earlier is not None and slot in (earlier, later):
            return earlier, later
    return None


def _repeated_by(run: InspectedRun, slot: int) -> int | None:
    """Return the slot of the most similar call in the earlier reply that this call repeats."""
    if (place := run.index.place_of(run.marks.echoes[slot])) is None:
        return None
    keys, tool = run.marks.call_keys, find_call(run, slot)[1].call.name
    calls = Entry(run, place).all_calls
    names = {site.slot: site.call.name for site in calls if site.slot is not None}
    return max(names, key=lambda at: (keys[at] == keys[slot], names[at] == tool), default=None)


def _arguments_text(call: Call) -> str:
    if not isinstance(call.arguments, dict) or call.raw is not None:
        return call.raw or show(call.arguments)
    return "\n".join(
        f"{key}: {value if isinstance(value, str) and chr(10) in value else show(value)}"
        for key, value in call.arguments.items()
    )


def _section(name: str, old: str, new: str, alike: bool = False) -> Page:
    old, new = (mask_keys(without_colours(text)) for text in (old, new))  # before they are cut
    if old == new:
        yield field(
            name, ("identical", f"bold {WARNING}"), (f"  {one_line(new, 200)}", MUTED), width=11
        )
        return
    verdict = ("the same but for noise", f"bold {WARNING}") if alike else ("different", STRONG)
    yield field(name, verdict, width=11)
    start = _first_difference(old, new)
    befores, afters = (
        text[start : start + _MOST_CHARACTERS].split("\n")[:_MOST_LINES] for text in (old, new)
    )
    if start:
        yield line((f"… {count(start, 'character')} the same", MUTED), margin="  ")
    yield from _hunks(befores, afters)
    if (hidden := len(new) - start - len("\n".join(afters))) > 0:
        yield line((f"… {count(hidden, 'more character')} not compared", MUTED), margin="  ")


def _first_difference(old: str, new: str) -> int:
    """Return the offset to diff from: 0, unless the texts share a long prefix."""
    step = _MOST_CHARACTERS // 4
    start = 0
    while old[start : start + step] == new[start : start + step]:
        start += step
    if start == 0 and new.count("\n", 0, step) < _MOST_LINES:
        return 0
    start += shared_start(old[start : start + step], new[start : start + step])
    return max(new.rfind("\n", 0, start) + 1, start - 200, 0)


def _hunks(old: list[str], new: list[str]) -> Page:
    groups = SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)
    for number, group in enumerate(groups):
        yield from [line(("…", MUTED), margin="  ")] * bool(number)
        for tag, old_start, old_stop, new_start, new_stop in group:
            minus, plus = old[old_start:old_stop], new[new_start:new_stop]
            if tag == "equal":
                yield from (line((text, MUTED), margin="  ") for text in plus)
                continue
            same_count = len(minus) == len(plus)
            for sign, style, own, others in (("- ", BAD, minus, plus), ("+ ", GOOD, plus, minus)):
                for position, text in enumerate(own):
                    yield _changed_line(text, others[position] if same_count else text, sign, style)


def _changed_line(text: str, other: str, sign: str, style: str) -> Line:
    """Return a diff line, highlighting the part that differs from its counterpart."""
    start, tail = shared_ends(text, other)
    stop = len(text) - tail
    parts = (text[:start], style), (text[start:stop], f"reverse {style}"), (text[stop:], style)
    return line(*parts, margin=(sign, style))
