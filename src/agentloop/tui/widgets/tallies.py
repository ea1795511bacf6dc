"""The Repeats tab: a run's distinct calls and results, and how often each occurred."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from textual.message import Message
from textual.strip import Strip

from agentloop.present.parts import is_error
from agentloop.trace.text import count
from agentloop.tui.model.entry import find_call
from agentloop.tui.model.run import InspectedRun
from agentloop.tui.pages.lines import BAD, MUTED, STRONG, WARNING, Styled
from agentloop.tui.pages.rows import call_preview, result_preview
from agentloop.tui.widgets.drawing import cell, one_row
from agentloop.tui.widgets.lines import Listing


class _Tally(NamedTuple):
    kind: Literal["call", "result"]
    times: int
    first: int
    """The slot of the first such call, or of the first call with such a result."""
    varies: bool


class Tallies(Listing):
    @dataclass
    class MessagePicked(Message):
        message: int

    def __init__(self, run: InspectedRun) -> None:
        super().__init__()
        self._run = run
        self._tallies: list[_Tally] = []
        self._summary = ""
        self._turns = -1

    def update(self) -> None:
        """Count again if more turns have been read."""
        marks = self._run.marks
        if len(marks.repeats) != self._turns:
            calls = [_Tally("call", *each) for each in marks.tally_calls()]
            results = [_Tally("result", *each) for each in marks.tally_results()]
            self._turns = len(marks.repeats)
            self._summary = f"{_summary(calls, 'call')}; {_summary(results, 'result')}"
            self._tallies = sorted(calls + results, key=lambda each: (-each.times, each.first))
            self.reset(len(self._tallies), self.cursor)

    def action_choose(self) -> None:
        if self.length:
            self.post_message(
                self.MessagePicked(self._first_occurrence(self._tallies[self.cursor])[0])
            )

    def draw_heading(self, width: int) -> Strip:
        return one_row([f"  times  first  {self._summary}"], width)

    def draw_row(self, position: int, width: int) -> Strip:
        tally = self._tallies[position]
        message, preview = self._first_occurrence(tally)
        times = (f"{tally.times:,}", f"{STRONG} {WARNING}" if tally.times > 1 else MUTED)
        numbers = [cell(times, 6, right=True), cell((str(message), MUTED), 6, right=True)]
        return one_row([*numbers, " ", *preview], width)

    def _first_occurrence(self, tally: _Tally) -> tuple[int, list[Styled]]:
        """Return the number of the message where it first occurred, and a preview."""
        reply, site = find_call(self._run, tally.first)
        call = reply.with_result(site)
        if tally.kind == "call" or call.result is None or call.result_message is None:
            return site.message, [("call   ", MUTED), *call_preview(site.call, with_names=True)]
        label = ("error  ", BAD) if is_error(call.result) else ("result ", MUTED)
        return call.result_message, [
            label,
            ("alike, such as: " * tally.varies, MUTED),
            result_preview(call.result),
        ]


def _summary(tallies: list[_Tally], noun: str) -> str:
    total = sum(tally.times for tally in tallies)
    groups = f"in {len(tallies):,} groups" if tallies[1:] else "all alike"
    return count(total, noun) + f", {groups}" * (total > 1)
