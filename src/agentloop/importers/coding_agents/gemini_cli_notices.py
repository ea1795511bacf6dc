"""Handles the messages and notices that Gemini CLI itself writes, in any of its log formats."""

from typing import Any

from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.trace.blocks import prose_in
from agentloop.trace.events import Note, Outcome
from agentloop.trace.jsontext import Json

_HARNESS_PREFIXES = (
    *("<session_context>", "<state_snapshot>", "<hook_context>"),
    *("This is the Gemini CLI.", "System: ", "[System: "),
)
_OUTCOMES: dict[tuple[str, ...], tuple[Outcome, str]] = {
    ("request cancelled", "operation cancelled"): ("interrupted", "cancelled"),
    ("loop detected", "potential loop was detected"): ("interrupted", "loop detected"),
    ("session turns", "maximum number of turns"): ("capped", "maxSessionTurns"),
}


def add_user_message(run: RunBuilder, content: list[Json]) -> None:
    if prose_in(content).lstrip().startswith(_HARNESS_PREFIXES):
        run.add_reminder(content)
    elif content:
        run.add_prompt(content)


def add_notice(run: RunBuilder, severity: str, text: str, entry: Any) -> None:
    """Add a CLI notice, and end the run if its wording says so. The log has no other sign."""
    if "[API Error" in text[:40]:
        run.add_failure("api_error", text)
        run.close("failed", "api_error", text)
        return
    run.add(Note(text=f"Log entry: {severity}", data=entry))
    for phrases, (outcome, reason) in _OUTCOMES.items():
        if any(phrase in text[:100].lower() for phrase in phrases):
            run.close(outcome, reason, text)
