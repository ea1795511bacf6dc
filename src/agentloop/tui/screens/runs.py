"""The screen that lists the runs of a file, a folder or an archive, runaways first."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.message import Message
from textual.screen import Screen
from textual.strip import Strip

from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.search import SearchHit
from agentloop.trace.text import count
from agentloop.tui import keys
from agentloop.tui.filters import RunFilter
from agentloop.tui.pages.lines import MUTED, NAME, STRONG, Line, Styled, field, joined, line
from agentloop.tui.pages.verdict import BRIEF_LABEL_WIDTH, marked, verdict_in_brief, warning_lines
from agentloop.tui.scan import Scan
from agentloop.tui.widgets.drawing import cell, one_row
from agentloop.tui.widgets.footer import KeyBar, ask
from agentloop.tui.widgets.views import Banner, Listing

_COLUMNS = {"#": 4, "verdict": 28, "turns": 6, "wasted": 6, "tool": 12}
_WIDTHS_FOR_LAST_COLUMNS = (90, 105)
_BEFORE_MATCH = 20


@dataclass
class RunPicked(Message):
    """The user wants to see this run."""

    scan: Scan
    number: int
    text: str = ""
    """The text to highlight in its messages."""
    message: int | None = None
    came_from: int | None = None
    """The sub-agent whose screen this replaces."""


class RunList(Listing):
    def __init__(self, scan: Scan, moved: Callable[[], None]) -> None:
        super().__init__(moved, classes="pane")
        self._scan = scan
        self.runs: list[tuple[int, Verdict | None]] = []
        self.run_filter = RunFilter("", scan.sources)

    def update(self) -> None:
        """Sort and filter again. The cursor follows its run, unless it is on the top row."""
        number = self.runs[self.cursor][0] if self.cursor else None
        self.runs = [run for run in self._scan.ranked() if self.run_filter.matches(run[1])]
        numbers = [number for number, _ in self.runs]
        self.reset(len(numbers), numbers.index(number) if number in numbers else 0)

    def action_choose(self) -> None:
        if self.runs:
            number, verdict = self.runs[self.cursor]
            text = self.run_filter.text if verdict and self.run_filter.hit_in(verdict) else ""
            self.post_message(RunPicked(self._scan, number, text))

    def draw_heading(self, width: int) -> Strip:
        return self._draw_cells([" "], [*_COLUMNS, "run"], width)

    def draw_row(self, position: int, width: int) -> Strip:
        number, verdict = self.runs[position]
        if verdict is None:
            return self._draw_cells([], [str(number), ("being read", MUTED), *[""] * 4], width)
        running = "running: " * self._scan.is_live(number)
        cells: list[Styled] = [
            (str(number), MUTED),
            marked(verdict, running + wording.short_title(verdict)),
            f"{verdict.turns:,}",
            f"{verdict.wasted.turns:,}" if verdict.wasted else "",
            (verdict.tools[0] if verdict.tools else "", NAME),
            self._scan.name_of(number),
        ]
        return self._draw_cells([], cells, width)

    def _draw_cells(self, start: list[Styled], cells: list[Styled], width: int) -> Strip:
        fixed = [
            cell(span, room, right=column in (0, 2, 3))
            for column, (span, room) in enumerate(zip(cells, _COLUMNS.values(), strict=False))
        ]
        left_out = sum(self.width < needed for needed in _WIDTHS_FOR_LAST_COLUMNS)
        return one_row([*start, *fixed[: len(fixed) - left_out], cells[-1]], width)


class RunsScreen(Screen[None]):
    BINDINGS = keys.LISTING

    class Filtered(Message):
        """There is a new filter, which may have logs to read."""

    def __init__(self, scan: Scan) -> None:
        super().__init__()
        self._scan = scan
        self._totals, self._chosen = Banner(share=0), Banner(id="chosen")
        self._list = RunList(scan, self._update_preview)

    def compose(self) -> ComposeResult:
        yield from (self._totals, self._list, self._chosen, KeyBar())

    @property
    def run_filter(self) -> RunFilter:
        return self._list.run_filter

    def on_screen_resume(self) -> None:
        self.update()

    def update(self) -> None:
        scan = self._scan
        verdicts = scan.verdicts
        runaways = sum(verdict.runaway for verdict in verdicts if verdict)
        self._list.update()
        unclear = sum(verdict.state == "unclear" for verdict in verdicts if verdict)
        facts = [count(len(verdicts), "run"), count(runaways, "runaway")]
        facts += [f"{unclear:,} unclear" * bool(unclear), scan.progress or ""]
        if typed := self.run_filter.typed:
            facts += [self.run_filter.progress or "", f"{len(self._list.runs):,} with “{typed}”"]
        title = line(*joined([*filter(None, facts), (scan.name, STRONG)]))
        definition = line((wording.RUNAWAY_DEFINITION, MUTED))
        self._totals.show([title, definition, *warning_lines(scan.problems(), "--plain lists")])
        self._update_preview()

    def _update_preview(self) -> None:
        number, verdict = self._list.runs[self._list.cursor] if self._list.runs else (0, None)
        is_live = verdict is not None and self._scan.is_live(number)
        lines = list(verdict_in_brief(verdict, live=is_live, keys=False)) if verdict else []
        if verdict and (hit := self.run_filter.hit_in(verdict)):
            lines.insert(1, _match_line(hit))
        elif not self._list.runs and self.run_filter.typed:
            is_final = self.run_filter.done and self._scan.caught_up
            lines = [line(f"No run matches{'' if is_final else ' so far'}. Esc shows all again.")]
        self._chosen.show(lines)

    def action_open(self) -> None:
        self._list.action_choose()

    async def action_filter(self) -> None:
        hint = "tool:NAME, rule:NAME, and text in a name or a message"
        await ask(self, "Filter", hint, self.action_show_only)

    def action_show_only(self, query: str) -> None:
        self.run_filter.cancel()
        self._list.run_filter = RunFilter(query, self._scan.sources)
        self.post_message(self.Filtered())


def _match_line(hit: SearchHit) -> Line:
    before, match, after = hit.on_one_line()
    before = before if len(before) <= _BEFORE_MATCH else f"…{before[-_BEFORE_MATCH:]}"
    where = f"message {hit.message}, {hit.label}: "
    return field(
        "Match", (where, MUTED), before, (match, "reverse bold"), after, width=BRIEF_LABEL_WIDTH
    )
