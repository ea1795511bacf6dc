"""The distinct calls, or the distinct results, and how often each came."""

from dataclasses import dataclass
from typing import Literal

from textual.message import Message
from textual.strip import Strip

from agentloop.present.wording import is_error
from agentloop.trace.text import count
from agentloop.tui.model.entry import find_call
from agentloop.tui.model.marks import Frequency
from agentloop.tui.model.run import InspectedRun
from agentloop.tui.pages.lines import BAD, MUTED, STRONG, WARY, Styled
from agentloop.tui.pages.rows import call_preview, result_preview
from agentloop.tui.widgets.drawing import cell, one_row
from agentloop.tui.widgets.lines import Listing


class Tallies(Listing):
    @dataclass
    class MessagePicked(Message):
        message: int

    def __init__(self, run: InspectedRun) -> None:
        super().__init__()
        self._run = run
        self._of: Literal["call", "result"] = "call"
        self._tallies: list[Frequency] = []
        self._total = self._turns = -1

    def show(self, of: Literal["call", "result"]) -> None:
        turns = len(self._run.marks.repeats)
        if (of, turns) != (self._of, self._turns):
            cursor = self.cursor if of == self._of else 0
            self._of, self._turns, self._tallies = of, turns, self._run.marks.tally(of)
            self._total = sum(tally.times for tally in self._tallies)
            self.reset(len(self._tallies), cursor)

    def action_choose(self) -> None:
        if self.length:
            self.post_message(self.MessagePicked(self._first(self._tallies[self.cursor])[0]))

    def draw_heading(self, width: int) -> Strip:
        different = f"{self.length:,} different"
        if self.length == 1 and self._total > 1:
            different = f"all this one {self._kind()}"
        return one_row([f"   times  first  {count(self._total, self._of)}, {different}"], width)

    def draw_row(self, position: int, width: int) -> Strip:
        tally = self._tallies[position]
        message, preview = self._first(tally)
        times = (f"x{tally.times:,}", f"{STRONG} {WARY}" if tally.times > 1 else MUTED)
        numbers = [cell(times, 7, right=True), cell((str(message), MUTED), 6, right=True)]
        return one_row([*numbers, " ", *preview], width)

    def _first(self, tally: Frequency) -> tuple[int, list[Styled]]:
        """The message where it first came, and a preview."""
        reply, site = find_call(self._run, tally.first)
        call = reply.paired(site)
        if self._of == "call" or call.result is None or call.result_message is None:
            return site.message, list(call_preview(site.call))
        sign = [("✗ ", BAD)] if is_error(call.result) else []
        return call.result_message, [*sign, result_preview(call.result)]

    def _kind(self) -> str:
        reply, site = find_call(self._run, self._tallies[0].first)
        result = reply.paired(site).result
        return "error" if self._of == "result" and result and is_error(result) else self._of
