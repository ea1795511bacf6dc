"""The run screen's actions that jump to a row: go to, search, findings and breakpoints."""

import re
from collections.abc import Callable, Iterable
from itertools import islice, takewhile

from textual.screen import Screen
from textual.worker import get_current_worker

from agentloop.trace.text import one_line, printable
from agentloop.tui import keys
from agentloop.tui.model.entry import Entry
from agentloop.tui.model.search import RowTest, calling, containing, findings_by_place, rows_from
from agentloop.tui.widgets.detail import Detail
from agentloop.tui.widgets.timeline import Timeline

_MANY_ROWS = 10_000


class JumpingScreen(Screen[None]):
    """The base screen with the jump actions. Searches run in a thread, as they can be slow."""

    BINDINGS = keys.JUMPING

    def __init__(self, timeline: Timeline, detail: Detail) -> None:
        super().__init__()
        self.timeline, self.detail = timeline, detail
        self.run = timeline.run

    def action_turn(self, step: int) -> None:
        """Move to the next or previous reply. A closed fold counts as one turn."""
        shown = rows_from(self.timeline.outline.shown, self._cursor_place, step)
        replies = (place for place in shown if Entry(self.run, place).is_reply)
        if (place := next(replies, None)) is not None:
            self.timeline.move_to(self.timeline.outline.position_of(place))

    def go_to_number(self, answer: str) -> None:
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

    def action_onset(self) -> None:
        reason = "this run did not get stuck" if self.run.verdict else "the run is still being read"
        self._go_or_notify(self.run.onset, f"There is no loop to go to: {reason}.")

    def action_lead_up(self) -> None:
        found = findings_by_place(self.run).items()
        places = (place for place, own in found if any(one.rule == "lead-up" for one in own))
        self._go_or_notify(next(places, None), "No unresolved failure comes before the loop.")

    def action_carry_on(self, step: int) -> None:
        """Jump to the next or previous finding or breakpoint."""
        findings, tools = findings_by_place(self.run), set(self.timeline.breakpoints)
        nothing = "Nothing more is marked " + ("below. C goes back." if step > 0 else "above.")
        rows = self.timeline.outline.rows if tools else sorted(findings)
        self._find_in_thread(
            rows_from(rows, self._cursor_place, step),
            lambda entry: entry.place in findings or calling(tools)(entry),
            lambda found: self._go_or_notify(found[0] if found else None, nothing),
        )

    def action_breakpoint(self) -> None:
        entry = Entry(self.run, self._cursor_place)
        answered = (entry.site_of(result.id) for result in entry.results)
        tools = {site.call.name for site in (*entry.all_calls, *answered) if site}
        breakpoints, names = self.timeline.breakpoints, one_line(", ".join(sorted(tools)))
        if not tools:
            self.toast("Move to a call or its result to break on that tool.")
        elif tools <= breakpoints:
            breakpoints -= tools
            self.toast(f"No longer breaking on {names}.")
        else:
            breakpoints |= tools
            self.toast(f"c and C now stop at {names}.")
        self.timeline.redraw()

    def action_search_on(self, step: int) -> None:
        query, outline = self.timeline.found, self.timeline.outline
        if not query:
            self.toast("Search with / first.")
            return

        def show(found: list[int]) -> None:
            self._go_or_notify(found[0] if found else None, self._no_match(query))
            self.detail.scroll_to_match()

        rows = rows_from(outline.only or outline.rows, self._cursor_place, step, wrap=True)
        self._find_in_thread(rows, containing(query), show)

    def show_only(self, query: str) -> None:
        def show(found: list[int]) -> None:
            self.timeline.filter(query, found) if found else self.toast(self._no_match(query))

        if query:
            self._find_in_thread(self.timeline.outline.rows, containing(query), show, most=None)
        else:
            self.timeline.filter("", None)

    def toast(self, text: str, seconds: float = 3) -> None:
        self.app.clear_notifications()
        self.notify(printable(text), markup=False, timeout=seconds)

    @property
    def _cursor_place(self) -> int:
        return self.timeline.place or 0

    def _no_match(self, query: str) -> str:
        return f"No row{'' if self.run.verdict else ' read so far'} has “{query}”."

    def _go_or_notify(self, place: int | None, otherwise: str) -> None:
        self.toast(otherwise) if place is None else self.timeline.go_to(place)

    def _find_in_thread(
        self,
        places: Iterable[int],
        test: RowTest,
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

        if len(self.timeline.outline.rows) > _MANY_ROWS:
            self.toast("Looking…", seconds=60)
        self.run_worker(search, thread=True, exclusive=True)
