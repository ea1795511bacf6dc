"""The screen for one run: its verdict, overview strip, timeline and detail pane, and their keys."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, takewhile

from textual.app import ComposeResult
from textual.containers import Container
from textual.message import Message
from textual.reactive import var
from textual.screen import Screen
from textual.worker import get_current_worker

from agentloop.errors import AgentloopError
from agentloop.present import wording
from agentloop.search import literal
from agentloop.trace.events import Failure
from agentloop.trace.text import count, one_line, printable
from agentloop.tui import keys
from agentloop.tui.entry import Entry
from agentloop.tui.filters import row_matches
from agentloop.tui.keys import TABS
from agentloop.tui.pages.context import sent_request
from agentloop.tui.pages.lines import MUTED, STRONG, Line, line, sanitise
from agentloop.tui.pages.verdict import provisional_in_brief, verdict_in_brief, warning_lines
from agentloop.tui.screens.runs import RunPicked
from agentloop.tui.widgets.detail import Detail
from agentloop.tui.widgets.drawing import title
from agentloop.tui.widgets.footer import KeyBar, ask
from agentloop.tui.widgets.strip import TurnStrip
from agentloop.tui.widgets.timeline import Timeline
from agentloop.tui.widgets.views import Banner

_MANY_ROWS = 10_000


class RunScreen(Screen[None]):
    BINDINGS = keys.JUMPING + keys.VIEWING
    AUTO_FOCUS = "Timeline"

    runs = var(0, init=False)
    """How many runs there are to go back to."""

    class Left(Message):
        """The user wants the list of runs."""

    def __init__(self, picked: RunPicked) -> None:
        super().__init__()
        self.log_scan, self.run = log_scan, run = picked.scan.open(picked.number)
        run.came_from = picked.came_from
        self.timeline = Timeline(run, self._cursor_moved, self._focus_detail)
        self.timeline.found = picked.text
        self.detail = Detail(log_scan, run, self._read_message)
        self._banner, self._strip = Banner(), TurnStrip(run, self._go_to_turn)
        self._keybar = KeyBar()
        self._start_place = None if picked.message is None else run.index.place_of(picked.message)
        self.user_moved = self._start_place is not None
        """Whether the user has placed the cursor. If so, it no longer jumps to the onset."""
        self._tailing = log_scan.follow and not self.user_moved
        self._zoomed = False
        self._last_state: object = None
        self._tab_before_verdict = TABS[0]

    def compose(self) -> ComposeResult:
        yield from (self._banner, self._strip)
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
        self._strip.update()
        self._sync_to_cursor(reload=self.log_scan.caught_up)

    def _banner_lines(self) -> Iterator[Line]:
        verdict, log_scan = self.run.verdict, self.log_scan
        if verdict:
            opens = self._entry.next_subagent
            yield from verdict_in_brief(verdict, live=self.run.live, next_subagent=opens)
        elif so_far := self.run.provisional:
            yield from provisional_in_brief(so_far, log_scan.progress)
        else:
            turns = count(len(self.run.index.turn_places), "turn")
            yield line(("No verdict yet", STRONG), (f" · {log_scan.progress}, {turns}", MUTED))
        yield from warning_lines(log_scan.problems(), "v shows")

    @property
    def _entry(self) -> Entry:
        """The row at the cursor. In a run with no rows, it is the run's start."""
        return Entry(self.run, self.timeline.place or 0)

    def _sync_to_cursor(self, *, reload: bool = False) -> None:
        entry = self._entry
        self.detail.point_at(self.timeline.place, self.timeline.found, reload=reload)
        self._strip.point_at(entry.turn + isinstance(entry.event, Failure))
        if entry.next_subagent is not None:
            self._banner.show(self._banner_lines())

    def _cursor_moved(self) -> None:
        at_end = self.timeline.cursor == self.timeline.length - 1
        self.user_moved, self._tailing = True, self._tailing and at_end
        self._sync_to_cursor()

    def watch_runs(self) -> None:
        to_list = f"all {self.runs:,} runs" if self.runs > 1 else ""
        self._keybar.escape_label = "back" if self._zoomed else to_list

    def _toast(self, text: str, seconds: float = 3) -> None:
        self.app.clear_notifications()
        self.notify(printable(text), markup=False, timeout=seconds)

    # Jumping

    def action_turn(self, step: int) -> None:
        """Move to the next or previous reply. A closed fold counts as one turn."""
        shown = self.timeline.shown
        replies = (at for at in self._rows_from_cursor(shown, step) if Entry(self.run, at).is_reply)
        if (place := next(replies, None)) is not None:
            self.timeline.move_to(bisect_left(shown, place))

    async def action_go_to(self) -> None:
        await ask(self, "Go to", "12 for a message, t12 a turn, c12 a call", self._go_to_number)

    def _go_to_number(self, answer: str) -> None:
        asked = re.fullmatch(r"(m|t|c|)[a-z]* *([0-9]{1,18})", answer.strip().replace(",", ""))
        if asked is None:
            self._go_or_notify(None, "Give a message's number, t and a turn's, or c and a call's.")
            return
        index, marks, number = self.run.index, self.run.marks, int(asked[2])
        if asked[1] in ("m", ""):
            self._go_or_notify(index.place_of(number), f"There is no message {number}.")
            return
        turn = number if asked[1] == "t" else marks.turn_of(number + len(marks.written))
        place = index.turn_places[turn] if turn < len(index.turn_places) else None
        self._go_or_notify(place, f"There is no {'turn' if asked[1] == 't' else 'call'} {number}.")

    def _go_to_turn(self, turn: int) -> None:
        self._go_to_number(f"t{min(turn, len(self.run.index.turn_places) - 1)}")

    def _read_message(self, message: int) -> None:
        self._go_to_number(str(message))
        self._focus_pane(self.timeline)
        self.detail.switch_to(TABS[0])

    def action_onset(self) -> None:
        reason = "this run did not get stuck" if self.run.verdict else "the run is still being read"
        self._go_or_notify(self.run.onset, f"There is no loop to go to: {reason}.")

    def action_lead_up(self) -> None:
        found = self.run.findings().items()
        places = (place for place, own in found if any(one.rule == "lead-up" for one in own))
        self._go_or_notify(next(places, None), "No unresolved failure comes before the loop.")

    def action_carry_on(self, step: int) -> None:
        """Jump to the next or previous finding or breakpoint."""
        findings, tools = self.run.findings(), set(self.timeline.breakpoints)
        nothing = "Nothing more is marked " + ("below. C goes back." if step > 0 else "above.")
        rows = self.timeline.rows if tools else sorted(findings)
        self._find_in_thread(
            self._rows_from_cursor(rows, step),
            lambda entry: entry.place in findings or entry.calls_any(tools),
            lambda found: self._go_or_notify(found[0] if found else None, nothing),
        )

    def action_breakpoint(self) -> None:
        entry = self._entry
        tools = {site.call.name for site in (*entry.all_calls, *entry.answered)}
        breakpoints, names = self.timeline.breakpoints, one_line(", ".join(sorted(tools)))
        if not tools:
            self._toast("Move to a call or its result to break on that tool.")
        elif tools <= breakpoints:
            breakpoints -= tools
            self._toast(f"No longer breaking on {names}.")
        else:
            breakpoints |= tools
            self._toast(f"c and C now stop at {names}.")
        self.timeline.redraw()

    async def action_search(self) -> None:
        await ask(self, "Search", "text in any message", self._search)

    def _search(self, query: str) -> None:
        self.timeline.found = query
        self.timeline.redraw()
        self._sync_to_cursor()
        if query:
            self.action_search_on(1)

    def action_search_on(self, step: int) -> None:
        query = self.timeline.found
        if not query:
            self._toast("Search with / first.")
            return

        def show(found: list[int]) -> None:
            self._go_or_notify(found[0] if found else None, self._no_match(query))
            self.detail.scroll_to_match()

        rows = self._rows_from_cursor(self.timeline.only or self.timeline.rows, step, wrap=True)
        self._find_in_thread(rows, partial(row_matches, literal(query)), show)

    async def action_filter(self) -> None:
        await ask(self, "Filter", "text, a tool, a producer, or error", self._show_only)

    def _show_only(self, query: str) -> None:
        def show(found: list[int]) -> None:
            self.timeline.filter(query, found) if found else self._toast(self._no_match(query))

        if query:
            test = partial(row_matches, literal(query))
            self._find_in_thread(self.timeline.rows, test, show, most=None)
        else:
            self.timeline.filter("", None)

    def _no_match(self, query: str) -> str:
        return f"No row{'' if self.run.verdict else ' read so far'} has “{query}”."

    def _go_or_notify(self, place: int | None, otherwise: str) -> None:
        self._toast(otherwise) if place is None else self.timeline.go_to(place)

    def _rows_from_cursor(
        self, rows: Sequence[int], step: int, *, wrap: bool = False
    ) -> Iterator[int]:
        """Iterate over the rows below the cursor, or above it if `step` < 0. `wrap` gives all."""
        place = self._entry.place
        start = bisect_right(rows, place) if step > 0 else bisect_left(rows, place) - 1
        left = len(rows) if wrap else (len(rows) - start if step > 0 else start + 1)
        return (rows[(start + step * moved) % len(rows)] for moved in range(left))

    def _find_in_thread(
        self,
        places: Iterable[int],
        test: Callable[[Entry], bool],
        then: Callable[[list[int]], None],
        most: int | None = 1,
    ) -> None:
        """Pass up to `most` matching places to `then`, cancelling any earlier search."""

        def search() -> None:
            worker = get_current_worker()
            wanted = takewhile(lambda _: not worker.is_cancelled, places)
            found = list(islice((at for at in wanted if test(Entry(self.run, at))), most))
            if not worker.is_cancelled:
                self.call_later(finish, found)

        def finish(found: list[int]) -> None:
            self.app.clear_notifications()
            then(found)

        if len(self.timeline.rows) > _MANY_ROWS:
            self._toast("Looking…", seconds=60)
        self.run_worker(search, thread=True, exclusive=True)

    # Viewing

    def _focus_detail(self) -> None:
        self._focus_pane(self.detail, zoomed=self._zoomed or self.has_class("-narrow"))

    def _focus_pane(self, pane: Timeline | Detail, *, zoomed: bool = False) -> None:
        self._zoomed = zoomed
        for widget in (self._banner, self.timeline, self.detail):
            widget.display = widget is pane or not zoomed
        self.set_focus(pane.view if isinstance(pane, Detail) else pane)
        self.watch_runs()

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
        self._toast(f"Copied {count(len(text), 'character')}.")

    def action_copy_command(self) -> None:
        if command := self.run.verdict and self.run.verdict.command:
            self.app.copy_to_clipboard(printable(command))
        self._toast(f"Copied: {printable(command)}" if command else "This run has no fix to test.")

    def action_copy_request(self) -> None:
        try:
            _, body = sent_request(self._entry)
        except AgentloopError as error:
            self._toast(str(error))
        else:
            self.app.copy_to_clipboard(sanitise(body))
            self._toast(f"Copied the request: {count(len(body), 'character')}.")

    # Leaving

    def action_open_subagent(self) -> None:
        if (number := self._entry.next_subagent) is None:
            self._toast("This log holds no sub-agent of this run.")
        else:
            self.post_message(RunPicked(self.log_scan, number))

    def action_open_parent(self) -> None:
        verdict = self.run.verdict
        if not (verdict and (parent := verdict.parent)):
            self._toast("This log holds no run that started this one.")
            return
        self.post_message(RunPicked(self.log_scan, parent.run, "", parent.message, verdict.run))

    def action_follow(self) -> None:
        if self.run.index.end:
            self._toast("This log is complete: nothing to follow.")
        elif not self.log_scan.follow:
            self.post_message(RunPicked(self.log_scan.followed, self.run.index.start.run))
        else:
            self._tailing = not self._tailing
            self._toast("Staying on the newest row." if self._tailing else "Staying here.")
            if self._tailing:
                self.timeline.action_bottom()

    def action_back(self) -> None:
        if self.detail.tab == "Verdict":
            self.action_verdict()
        elif self._zoomed or self.focused is not self.timeline:
            self._focus_pane(self.timeline)
        elif self.timeline.only is not None:
            self._show_only("")
        elif self.timeline.found:
            self._search("")
        else:
            self.post_message(self.Left())
