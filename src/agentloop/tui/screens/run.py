"""The screen for one run: its verdict, overview strip, timeline and detail pane."""

from collections.abc import Iterator

from textual import on
from textual.app import ComposeResult
from textual.containers import Container
from textual.message import Message
from textual.reactive import var

from agentloop.errors import AgentloopError
from agentloop.present import wording
from agentloop.trace.events import Failure
from agentloop.trace.text import count, printable
from agentloop.tui import keys
from agentloop.tui.keys import TABS
from agentloop.tui.model.entry import Entry
from agentloop.tui.model.run import InspectedRun
from agentloop.tui.model.scan import LogScan
from agentloop.tui.pages.lines import MUTED, STRONG, Line, line, sanitise
from agentloop.tui.pages.sent import sent_request
from agentloop.tui.pages.verdict import provisional_in_brief, verdict_in_brief, warning_lines
from agentloop.tui.screens.jumps import JumpingScreen
from agentloop.tui.screens.runs import RunPicked
from agentloop.tui.widgets.banner import Banner
from agentloop.tui.widgets.detail import Detail
from agentloop.tui.widgets.drawing import title
from agentloop.tui.widgets.keybar import KeyBar
from agentloop.tui.widgets.prompt import ask
from agentloop.tui.widgets.shape import RunShape
from agentloop.tui.widgets.tallies import Tallies
from agentloop.tui.widgets.timeline import Timeline


class RunScreen(JumpingScreen):
    BINDINGS = keys.VIEWING
    AUTO_FOCUS = "Timeline"

    runs = var(0, init=False)
    """How many runs there are to go back to."""

    class Left(Message):
        """The user wants the list of runs."""

    def __init__(self, log_scan: LogScan, run: InspectedRun, place: int | None = None) -> None:
        super().__init__(Timeline(run, self._cursor_moved), Detail(log_scan, run))
        self.log_scan = log_scan
        self._banner, self._shape = Banner(), RunShape(run)
        self._keybar = KeyBar()
        self._start_place = place
        self._zoomed = False
        self._last_state: object = None
        self._tab_before_verdict = TABS[0]
        self.came_from: int | None = None
        """The sub-agent that the user has just left, so that `s` opens the next one."""
        self.user_moved = place is not None
        """Whether the user has placed the cursor. If so, it no longer jumps to the onset."""
        self._tailing = log_scan.follow and place is None

    def compose(self) -> ComposeResult:
        yield from (self._banner, self._shape)
        yield Container(self.timeline, self.detail, id="panes")
        yield self._keybar

    def on_mount(self) -> None:
        self.update()

    def update(self) -> None:
        """Refresh the widgets with what has been read since the last update."""
        run, timeline = self.run, self.timeline
        self._banner.show(self._banner_lines())
        if (state := (len(run.index), run.verdict)) == self._last_state:
            return
        self._last_state = state
        timeline.update()
        timeline.border_title = title(
            wording.place(run.verdict) if run.verdict else self.log_scan.name
        )
        if self._start_place is not None:
            timeline.put(self._start_place)
        elif self._tailing:
            timeline.reset(timeline.length, timeline.length)
        elif not self.user_moved and run.onset is not None:
            timeline.put(run.onset)
        self._start_place = None
        self._shape.update()
        self._sync_to_cursor(reload=self.log_scan.caught_up)

    def _banner_lines(self) -> Iterator[Line]:
        verdict, log_scan = self.run.verdict, self.log_scan
        if verdict:
            yield from verdict_in_brief(verdict, live=self.run.live)
        elif so_far := self.run.provisional:
            yield from provisional_in_brief(so_far, log_scan.progress)
        else:
            turns = count(len(self.run.index.turn_places), "turn")
            yield line(("No verdict yet", STRONG), (f" · {log_scan.progress}, {turns}", MUTED))
        yield from warning_lines(log_scan.warnings, "v shows")

    def _sync_to_cursor(self, *, reload: bool = False) -> None:
        place = self.timeline.place
        self.detail.point_at(place, self.timeline.found, reload=reload)
        entry = Entry(self.run, place or 0)
        self._shape.point_at(entry.turn + isinstance(entry.event, Failure))

    def _cursor_moved(self) -> None:
        at_end = self.timeline.cursor == self.timeline.length - 1
        self.user_moved, self._tailing = True, self._tailing and at_end
        self._sync_to_cursor()

    @on(Timeline.Chosen)
    def _focus_detail(self) -> None:
        self._focus_pane(self.detail, zoomed=self._zoomed or self.has_class("-narrow"))

    def _focus_pane(self, pane: Timeline | Detail, *, zoomed: bool = False) -> None:
        self._zoomed = zoomed
        for widget in (self._banner, self.timeline, self.detail):
            widget.display = widget is pane or not zoomed
        self.set_focus(pane.view if isinstance(pane, Detail) else pane)
        self.watch_runs()

    def watch_runs(self) -> None:
        to_list = f"all {self.runs:,} runs" if self.runs > 1 else ""
        self._keybar.escape_label = "back" if self._zoomed else to_list

    @on(RunShape.TurnPicked)
    def _go_to_turn(self, event: RunShape.TurnPicked) -> None:
        self.go_to_number(f"t{min(event.turn, len(self.run.index.turn_places) - 1)}")

    @on(Tallies.MessagePicked)
    def _go_to_first(self, event: Tallies.MessagePicked) -> None:
        self.go_to_number(str(event.message))
        self._focus_pane(self.timeline)
        self.detail.switch_to(TABS[0])

    async def action_go_to(self) -> None:
        await ask(self, "Go to", "12 for a message, t12 a turn, c12 a call", self.go_to_number)

    async def action_search(self) -> None:
        await ask(self, "Search", "text in any message", self._search)

    def _search(self, query: str) -> None:
        self.timeline.found = query
        self.timeline.redraw()
        self._sync_to_cursor()
        if query:
            self.action_search_on(1)

    async def action_filter(self) -> None:
        await ask(self, "Filter", "text, a tool, a producer, or error", self.show_only)

    def action_verdict(self) -> None:
        if self.detail.tab == "Verdict":
            self.detail.switch_to(self._tab_before_verdict)
            self._focus_pane(self.timeline)
        else:
            self._tab_before_verdict = self.detail.tab
            self.detail.switch_to("Verdict")
            self._focus_detail()

    def action_show_tab(self, number: int) -> None:
        self.detail.switch_to(TABS[number])

    def action_tab(self, step: int) -> None:
        self.detail.switch_to(TABS[(TABS.index(self.detail.tab) + step) % len(TABS)])

    def action_scroll_detail(self, step: int) -> None:
        self.detail.view.action_page(step / 2)

    def action_other_pane(self) -> None:
        other = self.detail if self.focused is self.timeline else self.timeline
        self._focus_pane(other, zoomed=self._zoomed)

    def action_zoom(self) -> None:
        pane = self.timeline if self.focused is self.timeline else self.detail
        self._focus_pane(pane, zoomed=not self._zoomed)

    def action_fold(self) -> None:
        self.timeline.fold()

    def action_fold_all(self) -> None:
        self.timeline.fold(everywhere=True)

    def action_copy(self) -> None:
        text = self.detail.as_text()
        self.app.copy_to_clipboard(text)
        self.toast(f"Copied {count(len(text), 'character')}.")

    def action_copy_command(self) -> None:
        if command := self.run.verdict and self.run.verdict.command:
            self.app.copy_to_clipboard(printable(command))
        self.toast(f"Copied: {printable(command)}" if command else "This run has no fix to test.")

    def action_copy_request(self) -> None:
        try:
            _, body = sent_request(Entry(self.run, self._cursor_place))
        except AgentloopError as error:
            self.toast(str(error))
        else:
            self.app.copy_to_clipboard(sanitise(body))
            self.toast(f"Copied the request: {count(len(body), 'character')}.")

    def action_open_subagent(self) -> None:
        """Open a sub-agent of this call, or else of this run. One that got stuck comes first."""
        subagents = Entry(self.run, self._cursor_place).subagents
        if not subagents and self.run.verdict:
            subagents = wording.subagents_stuck_first(self.run.verdict)
        runs = [each.run for each in subagents]
        if not runs:
            self.toast("This log holds no sub-agent of this run.")
            return
        following = runs.index(self.came_from) + 1 if self.came_from in runs else 0
        self.post_message(RunPicked(self.log_scan, runs[following % len(runs)]))

    def action_open_parent(self) -> None:
        verdict = self.run.verdict
        if not (verdict and (parent := verdict.parent)):
            self.toast("This log holds no run that started this one.")
            return
        self.post_message(RunPicked(self.log_scan, parent.run, "", parent.message, verdict.run))

    def action_follow(self) -> None:
        if self.run.index.end:
            self.toast("This log is complete: nothing to follow.")
        elif not self.log_scan.follow:
            self.post_message(RunPicked(self.log_scan.followed, self.run.index.start.run))
        else:
            self._tailing = not self._tailing
            self.toast("Staying on the newest row." if self._tailing else "Staying here.")
            if self._tailing:
                self.timeline.action_bottom()

    def action_back(self) -> None:
        if self.detail.tab == "Verdict":
            self.action_verdict()
        elif self._zoomed or self.focused is not self.timeline:
            self._focus_pane(self.timeline)
        elif self.timeline.outline.only is not None:
            self.show_only("")
        elif self.timeline.found:
            self._search("")
        else:
            self.post_message(self.Left())
