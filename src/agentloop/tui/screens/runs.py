"""The runs of a file, a folder or an archive, runaways first."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.message import Message
from textual.screen import Screen
from textual.strip import Strip

from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.trace.text import count
from agentloop.tui import keys
from agentloop.tui.model.scan import Scan
from agentloop.tui.pages.lines import MUTED, STRONG, Styled, joined, line
from agentloop.tui.pages.verdict import marked, verdict_in_brief, warning_lines
from agentloop.tui.widgets.banner import Banner
from agentloop.tui.widgets.drawing import cell, one_row
from agentloop.tui.widgets.keybar import KeyBar
from agentloop.tui.widgets.lines import Listing
from agentloop.tui.widgets.prompt import ask

_WIDTHS = (4, 23, 6, 6, 11)
_ROOMY = 100


@dataclass
class RunPicked(Message):
    """The user wants to see this run."""

    scan: Scan
    number: int


class RunList(Listing):
    def __init__(self, scan: Scan, moved: Callable[[], None]) -> None:
        super().__init__(moved, classes="pane")
        self._scan = scan
        self.runs: list[tuple[int, Verdict | None]] = []
        self.query_text = ""

    def update(self) -> None:
        """The cursor stays with its run, unless it is at the top, which goes to the worst."""
        number = self.runs[self.cursor][0] if self.cursor else None
        self.runs = [run for run in self._scan.ranked() if self._matches(run[1])]
        numbers = [number for number, _ in self.runs]
        self.reset(len(numbers), numbers.index(number) if number in numbers else 0)

    def action_choose(self) -> None:
        if self.runs:
            self.post_message(RunPicked(self._scan, self.runs[self.cursor][0]))

    def draw_heading(self, width: int) -> Strip:
        return self._draw([" "], ["#", "verdict", "turns", "wasted", "outcome", "run"], width)

    def draw_row(self, position: int, width: int) -> Strip:
        number, verdict = self.runs[position]
        if verdict is None:
            return self._draw([], [str(number), ("being read", MUTED), "", "", "", ""], width)
        source = verdict.source.removeprefix(self._scan.name).lstrip("/!")
        cells: list[Styled] = [
            (str(number), MUTED),
            marked(verdict, wording.rule(verdict) or "no runaway"),
            f"{verdict.turns:,}",
            f"{verdict.wasted.turns:,}" if verdict.wasted else "",
            ("running" if self._scan.is_live(number) else verdict.outcome, MUTED),
            "  ".join(filter(None, [source, verdict.name])),
        ]
        return self._draw([], cells, width)

    def _draw(self, start: list[Styled], cells: list[Styled], width: int) -> Strip:
        fixed = [
            cell(span, room, right=column in (0, 2, 3))
            for column, (span, room) in enumerate(zip(cells, _WIDTHS, strict=False))
        ]
        shown = fixed if self.width >= _ROOMY else fixed[:-1]
        return one_row([*start, *shown, cells[-1]], width)

    def _matches(self, verdict: Verdict | None) -> bool:
        said = f"{wording.title(verdict)} {wording.place(verdict)}" if verdict else ""
        return self.query_text.lower() in said.lower()


class RunsScreen(Screen[None]):
    BINDINGS = keys.LISTING

    def __init__(self, scan: Scan) -> None:
        super().__init__()
        self._scan = scan
        self._totals, self._chosen = Banner(share=0), Banner(id="chosen")
        self._list = RunList(scan, self._preview)

    def compose(self) -> ComposeResult:
        yield from (self._totals, self._list, self._chosen, KeyBar())

    def on_screen_resume(self) -> None:
        self.update()

    def update(self) -> None:
        scan = self._scan
        verdicts = scan.verdicts
        runaways = sum(verdict.runaway for verdict in verdicts if verdict)
        filtered = self._list.query_text and f"only “{self._list.query_text}”"
        facts = [count(len(verdicts), "run"), count(runaways, "runaway"), scan.progress, filtered]
        title = line(*joined([*filter(None, facts), (scan.name, STRONG)]))
        self._totals.show([title, *warning_lines(scan.warnings, "--plain lists")])
        self._list.update()
        self._preview()

    def _preview(self) -> None:
        number, verdict = self._list.runs[self._list.cursor] if self._list.runs else (0, None)
        lines = verdict_in_brief(verdict, live=self._scan.is_live(number)) if verdict else ()
        self._chosen.show(lines)

    def action_open(self) -> None:
        self._list.action_choose()

    async def action_filter(self) -> None:
        await ask(self, "Filter", "a rule, a cause or part of a name", self.action_show_only)

    def action_show_only(self, query: str) -> None:
        self._list.query_text = query
        self.update()
