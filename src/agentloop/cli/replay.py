"""The `agentloop replay` command: rerun an agent against its recorded replies."""

import sys
from typing import Annotated

import typer

from agentloop.cli import options


def replay(
    context: typer.Context,
    trace: options.Trace,
    run: options.OnlyRun = None,
    api: options.Apis = None,
    host: options.Hosts = None,
    no_intercept: options.NoIntercept = False,
    tools: Annotated[
        str | None,
        typer.Option(metavar="FILE.py|MODULE", help="Really run these tools, and compare results."),
    ] = None,
    mask: Annotated[
        list[str] | None,
        typer.Option(metavar="REGEX", help="Ignore text that matches, such as an id. Repeatable."),
    ] = None,
) -> None:
    """Run the built-in loop, or your program, against the recorded replies.

    It needs no key, but --tools and COMMAND run real code. A program gets dummy keys, and its
    connections to every model host that we know lead only here. Fresh UUIDs, clock readings,
    durations and the session ids of coding agents are ignored.

    Exits with 0 if all is as recorded, 1 at the first difference, and 2 if it could not run. A
    program that behaves as recorded keeps its own output and exit status.

    \b
    Examples:
      agentloop replay traces/examples/healthy.jsonl
      agentloop replay nightly.jsonl --mask 'build \\d+' -- python my_agent.py
    """
    from agentloop.cli.console import warn
    from agentloop.cli.outcome import exit_with, print_replay_outcome
    from agentloop.replay.comparison import Comparison
    from agentloop.replay.fresh_values import FreshValues
    from agentloop.replay.recorded import LoadedLog

    command, log = options.program(context), LoadedLog.load(trace, warn)
    runs = log.runs if run is None else [log.run(run)]
    log.require_requests(runs)
    comparison = Comparison(mask or (), FreshValues(runs))

    if command:
        from agentloop.present.replays import not_found_text
        from agentloop.replay.replay_program import replay_program

        options.refuse_for_program(tools=tools)
        playback, status, caveats = replay_program(
            runs, command, comparison, options.routing(api, None, host, no_intercept), log.runs
        )
        if playback.not_found:
            warn(not_found_text(playback.not_found))
        print_replay_outcome(playback, log, sys.stderr)
        for caveat in caveats:
            warn(caveat)
        raise typer.Exit(status)

    from agentloop.agent.tools import load_tools
    from agentloop.replay.replay_loop import replay_loop, require_our_loop

    options.refuse_for_loop(host, no_intercept)
    require_our_loop(log, runs, options.loop_api(api))
    functions = load_tools(tools) if tools else None
    for each in runs:
        comparison.ignored.clear()
        playback = replay_loop(each, functions, comparison)
        print_replay_outcome(playback, log, sys.stdout)
        if playback.divergence:
            exit_with(1)
    exit_with(0)
