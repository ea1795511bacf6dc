"""`agentloop stats`."""

import sys
from typing import Annotated, Literal

import typer


def stats(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Logs, folders, .zip or .tar.gz; - for stdin."),
    ],
    format: Annotated[Literal["text", "json"], typer.Option(help="The kind of report.")] = "text",
) -> None:
    """Choose a step cap from how many turns the finished runs took.

    \b
    Example:
      agentloop stats traces/
    """
    import msgspec

    from agentloop.cli.console import read_all
    from agentloop.diagnosis.settings import load_settings
    from agentloop.present.terminal import Terminal
    from agentloop.report.caps import measure
    from agentloop.report.stats import stats_text
    from agentloop.report.totals import Tally

    tally = Tally()
    readings = read_all(paths, load_settings(), tally)
    verdicts = [verdict for reading in readings for verdict in reading.verdicts]
    if not verdicts:
        raise typer.Exit(2)
    if tally.unreadable or tally.skipped:
        typer.echo(tally, err=True)
    measured = measure(verdicts)
    if format == "json":
        typer.echo(msgspec.json.encode(measured))
    else:
        typer.echo(stats_text(measured, Terminal.of(sys.stdout)))
