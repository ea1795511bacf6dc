"""Deciding whether a report may replace a file: an earlier report always, and a log never."""

import re
from pathlib import Path

from agentloop.errors import AgentloopError
from agentloop.importers.load import NotATrace, open_log
from agentloop.importers.sources import find_sources

_HEAD_BYTES = 4096
_REPORT_OPENINGS = (
    r'\{"source":".*?","run":\d+,"name":',  # JSON
    r"# A run of an agent: |No run needs a brief",
    r'<\?xml .*\n<testsuites name="agentloop"',  # JUnit
    r"\s*<!doctype html>(?s:.*) · agentloop</title>",
    r"(?:## )?[✗?!…✓] (?:.*\b(?:runaways? in [\d,]+ runs?|No run could be read)\b"  # many runs
    r"|.*\n(?:  .*\n)+?  .*The (?:run|log) .*after [\d,]+ turns? and )",  # one run, as text
    r"::(?:error|warning|notice) .*title=|(?:Skipped, .*\n)?No runaway in ",  # GitHub
)
_LOG_SUFFIXES = {".jsonl", ".ndjson", ".json", ".har", ".traj", ".eval", ".yaml", ".yml", ".pb"}
_LOG_SUFFIXES |= {".gz", ".tgz", ".zst", ".xz", ".bz2", ".zip", ".tar"}
_JSON_OR_BINARY = re.compile(r'\A\W*[\[{]|^\{"|[\0\ufffd]', re.MULTILINE)


def is_report(path: Path) -> bool:
    """Return whether the file starts like a report of `diagnose`, in any format."""
    head = _head(path)
    return any(re.match(opening, head) for opening in _REPORT_OPENINGS)


def may_be_log(path: Path) -> bool:
    """Return whether the file is a log, or may be one that is damaged or packed.

    Such a log cannot be recognised by reading it, so a log's name or any JSON is enough. An empty
    file, such as `mktemp` makes, holds nothing to lose.
    """
    if is_report(path) or not path.stat().st_size:
        return False
    if path.suffix.lower() in _LOG_SUFFIXES or _JSON_OR_BINARY.search(_head(path)):
        return True
    try:
        for source in find_sources([str(path)]):
            with open_log(source):
                pass
    except AgentloopError as error:
        return not isinstance(error, NotATrace)
    return True


def _head(path: Path) -> str:
    with path.open("rb") as file:
        # The limit may cut the last character in two.
        return file.read(_HEAD_BYTES).decode(errors="replace").removesuffix("\ufffd")
