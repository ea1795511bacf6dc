"""The distinct calls, or the distinct results, and how often each came."""

from dataclasses import dataclass
from typing import Literal

from textual.message import Message
from textual.strip import Strip

from agentloop.present.wording import is_error
from agentloop.trace.text import count
from agentloop.tui.model.entry import find_call
from agentloop.tui.model.run import Run
from agentloop.tui.model.turns import Tally
from agentloop.tui.pages.lines import BAD, MUTED, STRONG, WARY, Span
from agentloop.tui.pages.rows import call_preview, result_preview
from agentloop.tui.widgets.drawing import cell, one_row
from agentloop.tui.widgets.lines import Listing


class Tallies(Listing):
    @dataclass
    class Picked(Message):
        message: int

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self._of: Literal["call", "result"] = "call"
        self._tallies: list[Tally] = []
        self._total = self._turns = -1

    def show(self, of: Literal["call", "result"]) -> None:
        turns = len(self._run.turns.repeats)
        if (of, turns) != (self._of, self._turns):
            cursor = self.cursor if of == self._of else 0
            self._of, self._turns, self._tallies = of, turns, self._run.turns.tally(of)
            self._total = sum(tally.times for tally in self._tallies)
            self.reset(len(self._tallies), cursor)

    def action_choose(self) -> None:
        if self.length:
            self.post_message(self.Picked(self._first(self._tallies[self.cursor])[0]))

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

    def _first(self, tally: Tally) -> tuple[int, list[Span]]:
        """The message where it first came, and a preview."""
        reply, asked = find_call(self._run, tally.first)
        result, judged = reply.answer(asked), reply.judged(asked)
        if self._of == "call" or result is None or judged is None:
            return asked.message, list(call_preview(asked.call))
        sign = [("✗ ", BAD)] if is_error(result) else []
        return judged.result_message, [*sign, result_preview(result)]

    def _kind(self) -> str:
        reply, asked = find_call(self._run, self._tallies[0].first)
        result = reply.answer(asked)
        return "error" if self._of == "result" and result and is_error(result) else self._of
