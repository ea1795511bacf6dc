"""Formats a replay's divergence and refused requests, for both the command and a failed test."""

from collections.abc import Iterable, Sequence

from agentloop.present.terminal import Terminal
from agentloop.present.wording import inline


def divergence_text(
    terminal: Terminal,
    run: int | None,
    turn: int,
    what: str,
    differences: Sequence[tuple[str, str, str]],
) -> str:
    """Format where a replay diverged, and how. `run` is None if the log has only one run."""
    where = f"turn {turn}" if run is None else f"run {run}, turn {turn}"
    heading = terminal.paint(f"✗ Diverged at {where}:", "runaway")
    lines = terminal.side_by_side(differences, ("recorded", "replayed"))
    return "\n".join([f"{heading} {inline(what)}", *lines])


def not_found_text(requests: Iterable[str]) -> str:
    """Return a warning that names the first few requests which a replay answered with a 404."""
    return f"only replies are recorded, so these got a 404: {inline(', '.join([*requests][:5]))}"
