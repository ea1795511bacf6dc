"""What a diagnosis says. Its fields are those of `diagnose --format json`."""

from typing import Literal

from msgspec import Struct

from agentloop.trace.events import Outcome

Cause = Literal[
    "repeated_calls", "malformed_arguments", "transient_failure", "missing_stop_signal", "other"
]
Severity = Literal["error", "warning", "note"]


class Onset(Struct, frozen=True):
    """Where the final stall begins."""

    message: int
    turn: int
    call: int
    """Where the stall has no call, the number of calls before it."""
    line: int | None


class GuardPoint(Struct, frozen=True):
    """The last turn and call before the guard would have ended the run; -1 for none."""

    turn: int
    call: int


class Waste(Struct, frozen=True):
    """What was spent after the first attempt. None where the log does not say."""

    turns: int
    tokens: int | None
    cached_tokens: int | None
    seconds: float | None
    usd: float | None


class Finding(Struct, frozen=True):
    """Something that a rule saw, from message `first` to message `last`."""

    rule: str
    severity: Severity
    first: int
    last: int
    summary: str
    fix: str


class Evidence(Struct, frozen=True):
    """One of the things that kept happening, and the first few messages that show it."""

    text: str
    times: int
    messages: tuple[int, ...]


class Verdict(Struct, frozen=True, kw_only=True):
    """Whether one run ran away and, if it did, why."""

    source: str
    run: int
    name: str | None
    format: str
    model: str | None
    outcome: Outcome
    turns: int
    calls: int
    runaway: bool
    cause: Cause | None = None
    rule: str | None = None
    onset: Onset | None = None
    guard: GuardPoint | None
    summary: str
    fix: str | None = None
    wasted: Waste | None = None
    findings: tuple[Finding, ...]
    """The cause first, if there is one, and then the rest in the order of the run."""
    unchecked: tuple[str, ...]
    """The rules that need something that this log does not hold."""
    evidence: tuple[Evidence, ...] = ()
    assumed: str | None = None
    """What was read from wording, and so could be wrong."""
    silence: str | None = None
    """The line for `[tool.agentloop]` that would accept this run, should we be wrong."""
    command: str | None = None
    """The command that would test the fix."""
    tools: tuple[str, ...] = ()
    """Those called in the stall, the most frequent first."""
    signature: str | None = None
    """The same for one problem in any run, file or machine."""
    started: str | None = None
    """In ISO 8601."""
    tokens: int | None
    seconds: float | None
    usd: float | None
    """This and the two above are the whole run's."""
