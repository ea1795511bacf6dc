"""The `agentloop inspect` command: step through a run in the terminal."""

from typing import Annotated

import typer


def inspect(
    path: Annotated[
        str,
        typer.Argument(
            metavar="PATH", help="A log, a folder, an archive, or - for standard input."
        ),
    ] = "traces/",
    run: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Open this run, counted from 0.")
    ] = None,
    message: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Open at this message, not where the loop began."),
    ] = None,
    plain: Annotated[
        bool, typer.Option("--plain", help="Print the walk as text, as it is off a terminal.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep reading a trace that is being recorded.")
    ] = False,
) -> None:
    """Step through a run, starting from its verdict. Press ? there for the keys.

    With no PATH, it opens the folder traces/, where `record` writes.

    Example: agentloop inspect traces/examples/empty-result.jsonl
    """
    from agentloop.tui.launch import inspect_path

    inspect_path(path, run=run, message=message, plain=plain, follow=follow)
