"""`agentloop replay`."""

import sys
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from agentloop.cli import options

if TYPE_CHECKING:
    from agentloop.replay.playback import Playback
    from agentloop.replay.recorded import LoadedLog


def replay(
    context: typer.Context,
    trace: Annotated[
        str,
        typer.Argument(metavar="TRACE [-- COMMAND...]", help="A trace, a HAR file or a cassette."),
    ],
    run: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only this run, counted from 0.")
    ] = None,
    tools: Annotated[
        str | None,
        typer.Option(metavar="FILE.py|MODULE", help="Really run these tools, and compare results."),
    ] = None,
    mask: Annotated[
        list[str] | None,
        typer.Option(metavar="REGEX", help="Ignore text that matches, such as a date. Repeatable."),
    ] = None,
) -> None:
    """Run the built-in loop, or your program, against the recorded replies.

    It needs no key and calls no provider, but --tools and COMMAND run real code. Exits with 0 if
    all is as recorded, 1 at the first difference, and 2 if it could not run. A program that does
    as recorded keeps its own output and exit status.

    \b
    Examples:
      agentloop replay traces/examples/healthy.jsonl
      agentloop replay nightly.jsonl --mask '\\d{4}-\\d\\d-\\d\\d' -- python my_agent.py
    """
    from agentloop.cli.console import warn
    from agentloop.cli.outcome import leave
    from agentloop.replay.comparison import Comparison
    from agentloop.replay.recorded import LoadedLog

    command, comparison = options.program(context), Comparison(mask or ())
    log = LoadedLog.load(trace, warn)
    runs = log.runs if run is None else [log.run(run)]
    log.require_requests(runs)

    if command:
        from agentloop.replay.replay import replay_program

        options.refuse_for_program(tools=tools)
        playback, status, refused = replay_program(runs, command, comparison)
        if refused:
            warn(f"only replies are recorded, so these got a 404: {', '.join(refused[:5])}")
        _show(playback, log, sys.stderr)
        raise typer.Exit(status)

    from agentloop.agent.tools import load_tools
    from agentloop.replay.replay import replay_loop, require_our_loop

    require_our_loop(log, runs)
    functions = load_tools(tools) if tools else None
    for each in runs:
        playback = replay_loop(each, functions, comparison)
        _show(playback, log, sys.stdout)
        if playback.divergence:
            leave(1)
    leave(0)


def _show(playback: "Playback", log: "LoadedLog", stream: TextIO) -> None:
    from agentloop.present.terminal import Terminal
    from agentloop.present.wording import inline
    from agentloop.replay.recorded import was_cut_short
    from agentloop.trace.text import count

    terminal = Terminal.of(stream)
    if divergence := playback.divergence:
        where = f"run {divergence.run}, " * (len(log.runs) > 1) + f"turn {divergence.turn}"
        heading = (
            f"{terminal.paint(f'✗ Diverged at {where}:', 'runaway')} {inline(divergence.what)}"
        )
        lines = terminal.side_by_side(divergence.differences, ("recorded", "replayed"))
        print(heading, *lines, sep="\n", file=stream)
        return
    runs = [tape.run for tape in playback.tapes]
    played = count(playback.replies, "turn")
    if playback.failures:
        played += f" and {count(playback.failures, 'failed attempt')}"
    if len(runs) > 1:
        played += f" in {len(runs)} runs"
    elif runs and (parent := runs[0].start.parent) and runs[0].start.made_by_our_loop:
        played += f" from the fork at turn {parent.turn}"
    if any(map(was_cut_short, runs)):
        played += ", up to where the recording was cut short"
    print(f"{terminal.paint('✓ The same as recorded:', 'sound')} {played}.", file=stream)
