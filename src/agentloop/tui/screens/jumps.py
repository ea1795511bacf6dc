"""Moving the timeline's cursor to somewhere that has to be looked for."""

import re
from collections.abc import Callable, Iterable
from itertools import islice, takewhile

from textual.worker import get_current_worker

from agentloop.trace.text import one_line, printable
from agentloop.tui.model.entry import Entry
from agentloop.tui.model.search import Test, calling, containing, findings_by_place, onward
from agentloop.tui.widgets.detail import Detail
from agentloop.tui.widgets.timeline import Timeline

_MANY_ROWS = 10_000


class Jumps:
    """Searches run in a thread, since a long run takes seconds; a new one cancels the last."""

    def __init__(self, timeline: Timeline, detail: Detail) -> None:
        self._timeline, self._detail = timeline, detail
        self._run = timeline.run

    def to_turn(self, step: int) -> None:
        """A closed fold counts as one turn."""
        shown = onward(self._timeline.outline.shown, self._here, step)
        replies = (place for place in shown if Entry(self._run, place).is_reply)
        if (place := next(replies, None)) is not None:
            self._timeline.move_to(self._timeline.outline.position_of(place))

    def to_number(self, answer: str) -> None:
        asked = re.fullmatch(r"(m|t|c|)[a-z]* *([0-9]{1,18})", answer.strip().replace(",", ""))
        if asked is None:
            self._go(None, "Give a message's number, t and a turn's, or c and a call's.")
            return
        index, marks, number = self._run.index, self._run.marks, int(asked[2])
        if asked[1] in ("m", ""):
            self._go(index.place_of(number), f"There is no message {number}.")
            return
        turn = number if asked[1] == "t" else marks.turn_of(number + len(marks.written))
        place = index.turn_places[turn] if turn < len(index.turn_places) else None
        self._go(place, f"There is no {'turn' if asked[1] == 't' else 'call'} {number}.")

    def to_onset(self) -> None:
        reason = "this run is no runaway" if self._run.verdict else "the run is still being read"
        self._go(self._run.onset, f"There is no onset: {reason}.")

    def to_lead_up(self) -> None:
        found = findings_by_place(self._run).items()
        places = (place for place, own in found if any(one.rule == "lead-up" for one in own))
        self._go(next(places, None), "No unresolved failure comes before the onset.")

    def to_finding_or_breakpoint(self, step: int) -> None:
        findings, tools = findings_by_place(self._run), set(self._timeline.breakpoints)
        nothing = f"No finding or breakpoint {'after' if step > 0 else 'before'} this."
        rows = self._timeline.outline.rows if tools else sorted(findings)
        self._find(
            onward(rows, self._here, step),
            lambda entry: entry.place in findings or calling(tools)(entry),
            lambda found: self._go(found[0] if found else None, nothing),
        )

    def toggle_breakpoint(self) -> None:
        entry = Entry(self._run, self._here)
        answered = (entry.site_of(result.id) for result in entry.results)
        tools = {site.call.name for site in (*entry.all_calls, *answered) if site}
        breakpoints, names = self._timeline.breakpoints, one_line(", ".join(sorted(tools)))
        if not tools:
            self.tell("Move to a call or its result to break on that tool.")
        elif tools <= breakpoints:
            breakpoints -= tools
            self.tell(f"No longer breaking on {names}.")
        else:
            breakpoints |= tools
            self.tell(f"c and C now stop at {names}.")
        self._timeline.redraw()

    def to_match(self, step: int) -> None:
        query, outline = self._timeline.found, self._timeline.outline
        if not query:
            self.tell("Search with / first.")
            return

        def show(found: list[int]) -> None:
            self._go(found[0] if found else None, self._no_row(query))
            self._detail.scroll_to_match()

        rows = onward(outline.only or outline.rows, self._here, step, wrap=True)
        self._find(rows, containing(query), show)

    def filter(self, query: str) -> None:
        def show(found: list[int]) -> None:
            self._timeline.filter(query, found) if found else self.tell(self._no_row(query))

        if query:
            self._find(self._timeline.outline.rows, containing(query), show, most=None)
        else:
            self._timeline.filter("", None)

    def tell(self, text: str, seconds: float = 3) -> None:
        self._timeline.app.clear_notifications()
        self._timeline.notify(printable(text), markup=False, timeout=seconds)

    @property
    def _here(self) -> int:
        return self._timeline.place or 0

    def _no_row(self, query: str) -> str:
        return f"No row{'' if self._run.verdict else ' read so far'} has “{query}”."

    def _go(self, place: int | None, otherwise: str) -> None:
        self.tell(otherwise) if place is None else self._timeline.go_to(place)

    def _find(
        self,
        places: Iterable[int],
        test: Test,
        then: Callable[[list[int]], None],
        most: int | None = 1,
    ) -> None:
        def look() -> None:
            worker = get_current_worker()
            wanted = takewhile(lambda _: not worker.is_cancelled, places)
            found = list(islice((at for at in wanted if test(Entry(self._run, at))), most))
            if not worker.is_cancelled:
                self._timeline.call_later(finish, found)

        def finish(found: list[int]) -> None:
            self._timeline.app.clear_notifications()
            then(found)

        if len(self._timeline.outline.rows) > _MANY_ROWS:
            self.tell("Looking…", seconds=60)
        self._timeline.run_worker(look, thread=True, exclusive=True)
