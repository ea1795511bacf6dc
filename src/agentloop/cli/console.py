"""Printing live events, warnings and progress to standard error."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from agentloop.present.parts import Text, ToolCall, ToolResult, gist, is_error, parts_of
from agentloop.present.terminal import Terminal
from agentloop.trace.events import Event, Failure, Intervention, Message, Note
from agentloop.trace.text import duration, one_line, printable

_LABEL_WIDTH = 11
_LONGEST_LINE = 400


def show_event(event: Event) -> None:
    """Print a live event. A message has the number that verdicts and the inspector use."""
    terminal = Terminal.of(sys.stderr)
    number = str(event.index) if isinstance(event, Message) else ""
    for label, text, style in _event_lines(event):
        margin = terminal.paint(f"{number:>3} {label}".ljust(_LABEL_WIDTH), "quiet")
        line = printable(one_line(text, max(terminal.width - _LABEL_WIDTH, 20)))
        tell(margin + terminal.paint(line, style))
        number = ""


def tell(text: str) -> None:
    """Print to standard error. A closed pipe, as after `2>&1 | head`, does not end the run."""
    try:
        print(text, file=sys.stderr)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def warn(text: str) -> None:
    tell(f"agentloop: {printable(text)}")


def _event_lines(event: Event) -> Iterator[tuple[str, str, str | None]]:
    if isinstance(event, Note):
        yield "note", event.text, "warning"
    elif isinstance(event, Intervention) and event.action != "stop":  # the verdict says that
        yield "added", event.text, "warning"
    elif isinstance(event, Failure):
        wait = f" (wait {duration(event.wait)})" if event.wait else ""
        yield "failed", f"{event.status or ''} {event.error}{wait}: {event.message}", "warning"
    elif isinstance(event, Message):
        yield from _message_lines(event)


def _message_lines(message: Message) -> Iterator[tuple[str, str, str | None]]:
    lines: list[tuple[str, str, str | None]] = []
    for part in parts_of(message.content, message.raw_arguments):
        match part:
            case ToolResult(result) if is_error(result):
                lines.append(("error", gist(result, _LONGEST_LINE), "warning"))
            case ToolResult(result):
                lines.append(("result", gist(result, _LONGEST_LINE) or "(empty)", None))
            case ToolCall(call):
                lines.append(("call", call.describe(), "code"))
            case Text(text) if text.strip() and message.producer == "tool":
                lines.append(("guard", text, "warning"))
            case Text(text) if text.strip():
                lines.append((message.producer, text, None))
    return iter(lines or [(message.producer, f"(no text; {message.stop_reason})", "quiet")])


@contextmanager
def progress_bar(work: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar if stderr is a terminal, and yield a function that advances it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        yield partial(bar.advance, bar.add_task(work, total=total))
