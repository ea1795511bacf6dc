"""Prints runs step by step as plain text (`--plain`), for a pipe, a log or a screen reader."""

from bisect import bisect_right
from collections.abc import Iterator

from agentloop.present import wording
from agentloop.trace.events import Failure, Request
from agentloop.tui.entry import Entry
from agentloop.tui.pages.context import context_page, request_changes
from agentloop.tui.pages.lines import BLANK, Block, Page, Paragraph, as_text, line
from agentloop.tui.pages.message import body, heading, message_page, remarks
from agentloop.tui.pages.verdict import verdict_page
from agentloop.tui.run import InspectedRun
from agentloop.tui.scan import LogScan, Scan


def print_runs(scan: Scan) -> None:
    """Print one line for each run, runaways first."""
    for number, verdict in scan.ranked():
        if verdict:
            summary = f"{wording.MARKS[wording.level(verdict)]} {wording.title(verdict)}"
            _print([line(f"{number:>4}  {summary}  {wording.place(verdict)}")])


def print_run(run: InspectedRun) -> None:
    _print_verdict(run)
    for place in run.rows():
        _print(_row_lines(Entry(run, place)))
    _print([BLANK])


def print_message(run: InspectedRun, place: int) -> None:
    """Print the verdict, one message, and all that the model saw at that point."""
    _print_verdict(run)
    entry = Entry(run, place)
    _print([BLANK, *message_page(entry), BLANK, *context_page(entry)])


def follow_run(log: LogScan, run: InspectedRun) -> None:
    """Print each row once it is known where control went from there, until the run ends."""
    printed = -1

    def print_settled() -> bool:
        nonlocal printed
        if not log.caught_up:
            return False
        rows, over = run.settled_rows, run.index.end is not None
        for place in rows[bisect_right(rows, printed) :]:
            if not over and run.row_after(place) is None:
                break
            _print(_row_lines(Entry(run, place)), flush=True)
            printed = place
        return over

    log.read(until=print_settled)
    _print([BLANK])
    _print_verdict(run)


def _print_verdict(run: InspectedRun) -> None:
    if run.verdict:
        _print(verdict_page(run.verdict, [], live=run.live))


def _row_lines(entry: Entry) -> Iterator[Block]:
    yield from (BLANK, heading(entry))
    if entry.is_reply or isinstance(entry.event, Failure | Request):
        yield Paragraph(as_text(request_changes(entry)), "", margin="| ")
    yield from body(entry)
    yield from remarks(entry)


def _print(page: Page, *, flush: bool = False) -> None:
    print(as_text(page), flush=flush)
