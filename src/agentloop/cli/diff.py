"""`agentloop diff`."""

import sys
from typing import Annotated

import typer


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="A log of any supported format.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another, or the same.")],
    run_a: Annotated[int, typer.Option(min=0, metavar="N", help="The run of A, from 0.")] = 0,
    run_b: Annotated[int, typer.Option(min=0, metavar="N", help="The run of B, from 0.")] = 0,
) -> None:
    """Show where two runs part, what differs there, and how each ended.

    Ids, signatures, timing and cache markers are no difference. Exits with 0 if the runs are
    the same, 1 if they differ, and 2 if one could not be read.

    \b
    Example:
      agentloop diff traces/runaway.jsonl traces/its-fork.jsonl
    """
    from agentloop.cli.console import warn
    from agentloop.present import wording
    from agentloop.present.terminal import Terminal
    from agentloop.replay.diff import find_parting
    from agentloop.replay.recorded import Recording
    from agentloop.trace.text import count, dollars

    first = Recording.load(a, warn)
    second = first if a == b else Recording.load(b, warn)
    left, right = first.run(run_a), second.run(run_b)
    terminal, parting = Terminal.of(sys.stdout), find_parting(left, right)

    rows = [["", "Outcome", "Turns", "Calls", "Tokens", "Cost", "Verdict"]]
    for label, recording, run in (("A", first, left), ("B", second, right)):
        verdict, runs = wording.shown(recording.verdict(run)), len(recording.runs)
        print(f"{label}  {verdict.source}" + f", run {verdict.run} of {runs}" * (runs > 1))
        tokens = "unknown" if verdict.tokens is None else f"{verdict.tokens:,}"
        cost = "unknown" if verdict.usd is None else dollars(verdict.usd)
        length = f"{verdict.turns:,}", f"{verdict.calls:,}"
        rows.append([label, verdict.outcome, *length, tokens, cost, wording.title(verdict)])

    if parting is None:
        print(terminal.paint("\nThe runs are the same.", "sound"))
    else:
        heading = f"\nThe runs part at turn {parting.turn}"
        heading += f", after {count(parting.turn, 'turn')} in common." if parting.turn else "."
        if parting.since is not None:
            heading += f" Their settings first differ at turn {parting.since}."
        print(terminal.paint(heading, "strong"))
        print(*terminal.side_by_side(parting.differences, ("A", "B")), sep="\n")
    print("", *terminal.table(rows, "<<>>>><"), sep="\n")
    raise typer.Exit(int(parting is not None))
