"""The `agentloop diff` command: show where two runs first differ."""

import sys
from typing import Annotated

import typer


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="A log of any supported format.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another, or the same.")],
    run_a: Annotated[int, typer.Option(min=0, metavar="N", help="The run of A, from 0.")] = 0,
    run_b: Annotated[int, typer.Option(min=0, metavar="N", help="The run of B, from 0.")] = 0,
) -> None:
    """Show where two runs diverge, what differs there, and how each ended.

    Ids, signatures, timing and cache markers are no difference. Exits with 0 if the runs are
    the same, 1 if they differ, and 2 if one could not be read.

    \b
    Example:
      agentloop diff traces/runaway.jsonl traces/its-fork.jsonl
    """
    from agentloop.cli.console import warn
    from agentloop.present import wording
    from agentloop.present.terminal import Terminal
    from agentloop.replay.diff import find_divergence
    from agentloop.replay.recorded import LoadedLog
    from agentloop.trace.text import count, dollars

    first = LoadedLog.load(a, warn)
    second = first if a == b else LoadedLog.load(b, warn)
    left, right = first.run(run_a), second.run(run_b)
    terminal, divergence = Terminal.of(sys.stdout), find_divergence(left, right)

    rows = [["", "Outcome", "Turns", "Calls", "Tokens", "Cost", "Verdict"]]
    for label, log, run in (("A", first, left), ("B", second, right)):
        verdict, runs = wording.shown(log.verdict(run)), len(log.runs)
        print(f"{label}  {verdict.source}" + f", run {verdict.run} of {runs}" * (runs > 1))
        tokens = "unknown" if verdict.tokens is None else f"{verdict.tokens:,}"
        cost = "unknown" if verdict.usd is None else dollars(verdict.usd)
        length = f"{verdict.turns:,}", f"{verdict.calls:,}"
        rows.append([label, verdict.outcome, *length, tokens, cost, wording.title(verdict)])

    if divergence is None:
        print(terminal.paint("\nThe runs are the same.", "sound"))
    else:
        common = f", after {count(divergence.turn, 'turn')} in common" if divergence.turn else ""
        heading = f"\nThe runs diverge at turn {divergence.turn}{common}."
        if divergence.since is not None:
            heading += f" Their settings first differ at turn {divergence.since}."
        print(terminal.paint(heading, "strong"))
        print(*terminal.side_by_side(divergence.differences, ("A", "B")), sep="\n")
    print("", *terminal.table(rows, "<<>>>><"), sep="\n")
    raise typer.Exit(int(divergence is not None))
