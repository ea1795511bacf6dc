"""Emits recording warnings through `logging`, since a program may not want them on its stderr."""

import logging

from agentloop.diagnosis.verdict import Verdict
from agentloop.trace.text import one_line, printable


def log_warning(text: str) -> None:
    logging.getLogger("agentloop").warning("agentloop: %s", printable(text))


def warn_of_runaway(verdict: Verdict, remark: str = "") -> None:
    """Log a runaway, with its run's name, which may identify the affected customer."""
    name = f", named {one_line(verdict.name, 80)}" if verdict.name else ""
    where = f"{verdict.source}, run {verdict.run}{name}"
    log_warning(f"a runaway in {where}{remark}: {verdict.summary}")
