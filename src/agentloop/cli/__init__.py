"""The `agentloop` command: parse, call, print, exit status.

Each command has a module, and imports what does the work only when it runs.
"""

import atexit
import gc
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, TextIO

import typer
from typer.core import TyperGroup

from agentloop import __version__
from agentloop.errors import AgentloopError
from agentloop.present.joblog import InertStream

COMMANDS = "demo record inspect diagnose search prove replay fork diff stats export explain".split()
_TAKE_A_PROGRAM = ("record", "replay", "fork", "prove")


def main() -> None:
    gc.set_threshold(50_000)  # starting up and reading a log make many objects and few cycles
    atexit.register(gc.freeze)  # the last collection is a fifth of a short command's time
    sys.stdout = InertStream.over(sys.stdout or _devnull(), "replace")
    sys.stderr = InertStream.over(sys.stderr or _devnull(), "backslashreplace")
    arguments, program = sys.argv[1:], None
    # Typer cannot tell `record pytest` from `record -- pytest`.
    if "--" in arguments and arguments[0] in _TAKE_A_PROGRAM:
        split = arguments.index("--")
        arguments, program = arguments[:split], arguments[split + 1 :]
    named = [name for name in COMMANDS if arguments[:1] == [name]]
    build_app(*named or COMMANDS)(arguments, prog_name="agentloop", obj=program)


@cache
def _devnull() -> TextIO:
    """Open /dev/null to replace a closed standard stream. It is cached so that it stays open."""
    return open(os.devnull, "w")  # noqa: PTH123


class _Commands(TyperGroup):
    def make_context(self, *arguments: Any, **options: Any) -> Any:
        with _failures_reported():  # `--help` and `--version` print here
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: Any) -> Any:
        with _failures_reported():
            return super().invoke(ctx)


@contextmanager
def _failures_reported() -> Iterator[None]:
    """Turn what a command raises into a message and an exit status."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # left to Typer it would be status 1, which means a runaway
        _drop_output()
        raise typer.Exit(128 + signal.SIGPIPE) from None
    except (AgentloopError, OSError) as error:
        problem = str(error)
    except RecursionError:
        problem = "a value in the input is nested too deeply to work with."
    except MemoryError:
        problem = "there is not enough memory for this input."
    else:
        return
    from agentloop.trace.text import printable

    _drop_output()
    print(f"agentloop: {printable(problem)}", file=sys.stderr)
    raise typer.Exit(2)


def _drop_output() -> None:
    """Point stdout at /dev/null, or a failed flush would recur at exit and change the status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def build_app(*commands: str) -> typer.Typer:
    """Build the Typer app with these commands. Each finds what followed `--` in `context.obj`."""
    app = typer.Typer(
        cls=_Commands,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_agentloop)
    for name in commands:
        command = getattr(import_module(f"agentloop.cli.{name}"), name)
        # Left to itself, Typer cuts a description at the end of its line rather than wrap it.
        first_sentence = re.split(r"(?<=\.)\s", command.__doc__ or "", maxsplit=1)[0]
        app.command(name, short_help=" ".join(first_sentence.split()))(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"agentloop {__version__}")
        raise typer.Exit


def _agentloop(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Record LLM agent runs, step through them, and learn why one did not stop.

    Start with `agentloop demo`, or with `agentloop diagnose LOG` on a log that you have.
    """
