"""The tabbed pane that shows the row at the cursor, or the run as a whole."""

from collections.abc import Callable
from functools import partial

from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.strip import Strip
from textual.style import Style
from textual.widget import Widget

from agentloop.present.parts import is_error
from agentloop.trace.text import count
from agentloop.tui.entry import Entry, find_call
from agentloop.tui.keys import TABS
from agentloop.tui.pages.context import context_page, raw_page, raw_text
from agentloop.tui.pages.diff import diff_page
from agentloop.tui.pages.lines import (
    BAD,
    MUTED,
    STRONG,
    WARNING,
    Page,
    Styled,
    as_text,
    line,
    sanitise,
)
from agentloop.tui.pages.message import message_page
from agentloop.tui.pages.rows import call_preview, result_preview
from agentloop.tui.pages.verdict import verdict_page
from agentloop.tui.run import Frequency, InspectedRun
from agentloop.tui.scan import LogScan
from agentloop.tui.widgets.drawing import cell, one_row
from agentloop.tui.widgets.views import Lines, Listing, Pager

_ROW_PAGES: dict[str, Callable[[Entry], Page]] = {
    "Message": message_page,
    "Context": context_page,
    "Diff": diff_page,
    "Raw": raw_page,
}


class Detail(Widget):
    """The tabbed detail pane. It builds only the visible tab."""

    def __init__(self, log_scan: LogScan, run: InspectedRun, picked: Callable[[int], None]) -> None:
        """`picked` is called with the number of a message that is chosen in the Repeats tab."""
        super().__init__(classes="pane")
        self.tab = TABS[0]
        self._log_scan, self._run = log_scan, run
        self._pager, self._repeats = Pager(), _Repeats(run, picked)
        self._place: int | None = None
        self._found = ""

    def compose(self) -> ComposeResult:
        yield from (self._pager, self._repeats)

    def on_mount(self) -> None:
        self.switch_to(self.tab)

    @property
    def view(self) -> Lines:
        return self._repeats if self.tab == "Repeats" else self._pager

    def point_at(self, place: int | None, found: str, *, reload: bool = False) -> None:
        """Show the row at `place`. `reload` rebuilds even the same page, unless scrolled."""
        moved = (place, found) != (self._place, self._found) and self.tab in _ROW_PAGES
        self._place, self._found = place, found
        if moved or (reload and (self.view is self._repeats or not self._pager.scroll_y)):
            self._rebuild_tab()

    def switch_to(self, tab: str) -> None:
        had_focus, self.tab = self.has_focus_within, tab
        self.view.display = True
        if had_focus:
            self.screen.set_focus(self.view)
        (self._pager if self.view is self._repeats else self._repeats).display = False
        self.border_title = Content("").join(map(self._label, TABS))
        self._rebuild_tab()

    def scroll_to_match(self) -> None:
        if self.tab in ("Message", "Raw"):
            self._pager.scroll_to_match()

    def as_text(self) -> str:
        """Return what is on show, in full. For Raw and Repeats, it is the row as logged."""
        if self._place is not None and (self.tab == "Raw" or self.view is self._repeats):
            return sanitise(raw_text(Entry(self._run, self._place)))
        return as_text(self._pager.page())

    def on_click(self, event: events.Click) -> None:
        if tab := event.style.meta.get("tab"):
            self.switch_to(tab)

    def _label(self, tab: str) -> Content:
        chosen = tab == self.tab
        style = Style(bold=chosen, reverse=chosen, dim=not chosen) + Style.from_meta({"tab": tab})
        return Content(f" {TABS.index(tab) + 1} {tab} ").stylize(style)

    def _rebuild_tab(self) -> None:
        if self.view is self._repeats:
            self._repeats.update()
        else:
            self._pager.show(partial(self._page, self.tab, self._place), self._found)

    def _page(self, tab: str, place: int | None) -> Page:
        if tab in _ROW_PAGES and place is not None:
            return _ROW_PAGES[tab](Entry(self._run, place))
        if tab == "Verdict" and self._run.verdict:
            return verdict_page(self._run.verdict, self._log_scan.problems(), live=self._run.live)
        return [line(("Nothing to show yet.", MUTED))]


class _Repeats(Listing):
    """The Repeats tab: a run's distinct calls and results, and how often each occurred."""

    def __init__(self, run: InspectedRun, picked: Callable[[int], None]) -> None:
        super().__init__()
        self._run, self._picked = run, picked
        self._tallies: list[Frequency] = []
        self._summary = ""
        self._turns = -1

    def update(self) -> None:
        """Count again if more turns have been read."""
        marks = self._run.marks
        if len(marks.repeats) != self._turns:
            self._turns = len(marks.repeats)
            calls, results = marks.tally_calls(range(self._turns)), marks.tally_results()
            self._summary = f"{_summary(calls, 'call')}; {_summary(results, 'result')}"
            self._tallies = sorted(calls + results, key=lambda each: (-each.times, each.first))
            self.reset(len(self._tallies), self.cursor)

    def action_choose(self) -> None:
        if self.length:
            self._picked(self._first_occurrence(self._tallies[self.cursor])[0])

    def draw_heading(self, width: int) -> Strip:
        return one_row([f"  times  first  {self._summary}"], width)

    def draw_row(self, position: int, width: int) -> Strip:
        tally = self._tallies[position]
        message, preview = self._first_occurrence(tally)
        times = (f"{tally.times:,}", f"{STRONG} {WARNING}" if tally.times > 1 else MUTED)
        numbers = [cell(times, 6, right=True), cell((str(message), MUTED), 6, right=True)]
        return one_row([*numbers, " ", *preview], width)

    def _first_occurrence(self, tally: Frequency) -> tuple[int, list[Styled]]:
        """Return the number of the message where it first occurred, and a preview."""
        reply, site = find_call(self._run, tally.first)
        call = reply.with_result(site)
        if not tally.is_result or call.result is None or call.result_message is None:
            return site.message, [("call   ", MUTED), *call_preview(site.call, with_names=True)]
        label = ("error  ", BAD) if is_error(call.result) else ("result ", MUTED)
        alike = ("alike, such as: " * tally.varies, MUTED)
        return call.result_message, [label, alike, result_preview(call.result)]


def _summary(tallies: list[Frequency], noun: str) -> str:
    total = sum(tally.times for tally in tallies)
    groups = f"in {len(tallies):,} groups" if tallies[1:] else "all alike"
    return count(total, noun) + f", {groups}" * (total > 1)
