"""`agentloop export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agentloop.cli import options


def export(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A log, or - for standard input.")],
    run: options.OnlyRun = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A new file. Default: standard output."
        ),
    ] = None,
) -> None:
    """Write any supported log as a trace of ours, with keys masked.

    Example: agentloop export results.json --run 3 -o run3.jsonl
    """

    from agentloop.cli.console import warn
    from agentloop.exporters.trace import export_runs, new_file

    if output is None or str(output) == "-":
        export_runs(path, run, sys.stdout.buffer, warn)
    else:
        with new_file(output) as file:
            export_runs(path, run, file, warn)
