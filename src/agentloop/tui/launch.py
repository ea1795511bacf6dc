"""Opens a path in the inspector, or prints it as text where there is no terminal."""

import gc
import os
import sys
import time

from agentloop.diagnosis.settings import load_settings
from agentloop.errors import AgentloopError
from agentloop.importers.sources import find_sources
from agentloop.trace.text import count, printable
from agentloop.tui import plain as text
from agentloop.tui.run import InspectedRun
from agentloop.tui.scan import FolderScan, LogScan, Scan

_HEAD_START_SECONDS = 0.15
"""Most logs are read in this many seconds, and so never show as being read."""


def on_terminal() -> bool:
    """Return whether stdout and stderr are a usable terminal. Textual draws on stderr."""
    return sys.stdout.isatty() and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def inspect_path(
    path: str,
    *,
    run: int | None = None,
    message: int | None = None,
    plain: bool = False,
    follow: bool = False,
) -> None:
    """Show the runs at `path` in the inspector or as text, and return when that ends."""
    with open_scan(path, follow=follow) as scan:
        # With no run given, the message is looked for in the first run.
        number = 0 if run is None and message is not None else run
        if plain or not on_terminal() or not _attach_keyboard():
            _print_as_text(scan, number, message)
        else:
            _run_app(scan, number, message)
        _fail_if_unread(scan)


def open_scan(path: str, *, follow: bool = False) -> Scan:
    """Open a path and read up to its first run. Raises if it has none, before any drawing."""
    sources, settings = list(find_sources([path])), load_settings()
    scan: Scan
    if len(sources) == 1:
        scan = LogScan(sources[0], settings, follow=follow)
    elif follow:
        raise AgentloopError(f"{path}: --follow needs one trace, not a folder or an archive")
    else:
        scan = FolderScan(path, sources, settings)
    scan.read(until=lambda: scan.verdicts)
    if not scan.verdicts:
        scan.close()
        _fail_if_unread(scan)
        raise AgentloopError(
            "; ".join(filter(None, [f"{path} holds no run", scan.progress, *scan.problems()[:3]]))
        )
    return scan


def _print_as_text(scan: Scan, number: int | None, message: int | None) -> None:
    scan.read(until=lambda: scan.caught_up)
    if number is None and isinstance(scan, FolderScan) and len(scan.verdicts) > 1:
        text.print_runs(scan)
        _warn([*scan.warnings(), "Add --run N to walk through one of these."])
        return
    log, run = scan.open(number or 0)
    log.read(until=lambda: log.caught_up)
    if message is not None:
        text.print_message(run, _read_to_message(log, run, message))
    elif log.follow:
        text.follow_run(log, run)
    elif number is None and len(log.runs) > 1:
        text.print_runs(log)
        print()
        for run in log.runs:
            text.print_run(run)
    else:
        text.print_run(run)
    _warn(log.warnings())


def _run_app(scan: Scan, number: int | None, message: int | None) -> None:
    until = time.monotonic() + _HEAD_START_SECONDS
    scan.read(until=lambda: scan.has_enough_to_show or time.monotonic() > until)
    if number is None and isinstance(scan, FolderScan):
        scan.read(until=lambda: len(scan.verdicts) > 1)
    if message is not None:
        _read_to_message(*scan.open(number or 0), message)
    elif number is not None:
        scan.open(number)

    os.environ.setdefault("TEXTUAL_FPS", "240")  # a key waits for the next frame to be drawn
    from agentloop.tui.app import Inspector

    gc.freeze()  # or a key press would sometimes wait while the GC scans Textual's objects
    app = Inspector(scan, number, message)
    sys.setswitchinterval(0.002)  # so that a key soon gets its turn beside a reading thread
    app.run()
    if app.error:
        raise app.error


def _read_to_message(log: LogScan, run: InspectedRun, message: int) -> int:
    """Read until this message is indexed, and return its place. Raises if there is none."""
    log.read(until=lambda: log.caught_up or run.index.place_of(message) is not None)
    place = run.index.place_of(message)
    if place is None:
        messages = count(len(run.index.message_places), "message")
        raise AgentloopError(
            f"{log.name} has no message {message}: the run has {messages}, numbered from 0"
        )
    return place


def _attach_keyboard() -> bool:
    """Reopen stdin on the terminal if the log was piped in. Return whether keys can be read."""
    if os.isatty(0):
        return True
    try:
        os.dup2(os.open(os.ttyname(sys.stdout.fileno()), os.O_RDONLY), 0)
    except OSError:
        return False
    return True


def _fail_if_unread(scan: Scan) -> None:
    if errors := scan.errors():
        _warn(errors[:-1])
        raise AgentloopError(errors[-1])


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"agentloop: {printable(warning)}", file=sys.stderr)
