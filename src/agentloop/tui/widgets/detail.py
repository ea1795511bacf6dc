"""The tabbed pane that shows the row at the cursor, or the run as a whole."""

from collections.abc import Callable
from functools import partial

from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.style import Style
from textual.widget import Widget

from agentloop.tui.keys import TABS
from agentloop.tui.model.entry import Entry
from agentloop.tui.model.run import InspectedRun
from agentloop.tui.model.scan import LogScan
from agentloop.tui.pages.context import context_page
from agentloop.tui.pages.diff import diff_page
from agentloop.tui.pages.lines import MUTED, Page, as_text, line, sanitise
from agentloop.tui.pages.message import message_page, raw_page, raw_text
from agentloop.tui.pages.verdict import verdict_page
from agentloop.tui.widgets.lines import Lines
from agentloop.tui.widgets.pager import Pager
from agentloop.tui.widgets.tallies import Tallies

_ROW_PAGES: dict[str, Callable[[Entry], Page]] = {
    "Message": message_page,
    "Context": context_page,
    "Diff": diff_page,
    "Raw": raw_page,
}


class Detail(Widget):
    """The tabbed detail pane. It builds only the visible tab."""

    def __init__(self, log_scan: LogScan, run: InspectedRun) -> None:
        super().__init__(classes="pane")
        self.tab = TABS[0]
        self._log_scan, self._run = log_scan, run
        self._pager, self._tallies = Pager(), Tallies(run)
        self._place: int | None = None
        self._found = ""

    def compose(self) -> ComposeResult:
        yield from (self._pager, self._tallies)

    def on_mount(self) -> None:
        self.switch_to(self.tab)

    @property
    def view(self) -> Lines:
        return self._tallies if self.tab == "Repeats" else self._pager

    def point_at(self, place: int | None, found: str, *, reload: bool = False) -> None:
        """Show the row at `place`. `reload` rebuilds even the same page, unless scrolled."""
        moved = (place, found) != (self._place, self._found) and self.tab in _ROW_PAGES
        self._place, self._found = place, found
        if moved or (reload and (self.view is self._tallies or not self._pager.scroll_y)):
            self._rebuild_tab()

    def switch_to(self, tab: str) -> None:
        had_focus, self.tab = self.has_focus_within, tab
        self.view.display = True
        if had_focus:
            self.screen.set_focus(self.view)
        (self._pager if self.view is self._tallies else self._tallies).display = False
        self.border_title = Content("").join(map(self._label, TABS))
        self._rebuild_tab()

    def scroll_to_match(self) -> None:
        if self.tab in ("Message", "Raw"):
            self._pager.scroll_to_match()

    def as_text(self) -> str:
        """Return what is on show, in full. For Raw and Repeats, it is the row as logged."""
        if self._place is not None and (self.tab == "Raw" or self.view is self._tallies):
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
        if self.view is self._tallies:
            self._tallies.update()
        else:
            self._pager.show(partial(self._page, self.tab, self._place), self._found)

    def _page(self, tab: str, place: int | None) -> Page:
        if tab in _ROW_PAGES and place is not None:
            return _ROW_PAGES[tab](Entry(self._run, place))
        if tab == "Verdict" and self._run.verdict:
            return verdict_page(self._run.verdict, self._log_scan.warnings, live=self._run.live)
        return [line(("Nothing to show yet.", MUTED))]
