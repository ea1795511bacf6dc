"""The `Verdict` on a run and its parts, whose fields are those of `diagnose --format json`."""

from typing import Literal

from msgspec import Struct

from agentloop.trace.events import Outcome, RedactionLevel

Cause = Literal[
    "repeated_calls", "malformed_arguments", "transient_failure", "missing_stop_signal", "other"
]
State = Literal["runaway", "unclear", "sound"]
BaselineStatus = Literal["new", "worse", "known"]
Severity = Literal["error", "warning", "note"]
ACCEPTED_LOOP = "accepted-loop"
"""The finding that a setting accepted a loop. It is not a rule, so that it cannot be ignored."""
REVIEWED = "reviewed"
"""The rule of a run that a model's review made a runaway."""


class Onset(Struct, frozen=True):
    """Where the final stall begins."""

    message: int
    turn: int
    call: int
    """Where the stall has no call, the number of calls before it."""
    line: int | None
    """In the log, counted from 1."""


class GuardPoint(Struct, frozen=True):
    """The last turn and call before the guard would have ended the run; -1 for none."""

    turn: int
    call: int


class Waste(Struct, frozen=True):
    """What a run spent after the first attempt of its loop."""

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


class Quote(Struct, frozen=True, forbid_unknown_fields=True):
    """Words that a reviewer says are in a message."""

    message: int
    text: str


class Review(Struct, frozen=True, kw_only=True):
    """A model's review of the run's brief. All of its text is the model's."""

    model: str
    state: State
    cause: Cause | None
    onset: int | None
    """The number of a message."""
    root: str
    """Why the run did not end, or why it is sound."""
    fix: str | None
    quotes: tuple[Quote, ...]
    verified: bool
    """Whether it has quotations, and each is in the message that it cites."""
    tokens: int | None
    usd: float | None


class ParentCall(Struct, frozen=True):
    """The call that started a sub-agent, in another run of the same log."""

    run: int
    message: int | None
    """Null if the log does not say which call it was."""


class SubAgent(Struct, frozen=True):
    """A run that this one started."""

    run: int
    message: int | None
    """The message of this run that holds the call."""
    agent: str | None
    runaway: bool
    """Whether it ran away, or any sub-agent below it did."""


class Verdict(Struct, frozen=True, kw_only=True):
    """Whether one run ran away and, if it did, why."""

    source: str
    """The path as it was given, or `bundle.zip!inner/path` inside an archive."""
    run: int
    """The run's place in that file, from 0."""
    name: str | None
    """Its test, task or sample id."""
    format: str
    """What the log was recognised as."""
    model: str | None
    """The model that the last request named, or else the last reply."""
    outcome: Outcome
    """How the run ended. `stopped` is by the guard, and so always a runaway."""
    turns: int
    """How many times the model replied."""
    calls: int
    """The model's calls. Those of the server or of a simulated user do not count."""
    state: State
    """`sound` if the agent ended the run itself, or its last turns show progress.

    Any other run that is no runaway is `unclear`.
    """
    runaway: bool
    """Whether `state` is `runaway`."""
    ended_itself: bool = False
    """Whether the agent ended the run, by an answer or a finish call that nobody forced."""
    cause: Cause | None = None
    """Why it ran away. This, `rule`, `onset`, `fix` and `wasted` are null for any other run."""
    rule: str | None = None
    """The rule that named the cause."""
    onset: Onset | None = None
    guard: GuardPoint | None
    """Null if the guard would not have ended the run."""
    summary: str
    """What a runaway was stuck on, or how any other run ended."""
    fix: str | None = None
    wasted: Waste | None = None
    findings: tuple[Finding, ...]
    """The cause first, and then the rest in the order of the run. It keeps 20 escaped loops."""
    unchecked: tuple[str, ...]
    """The rules that need something that this log does not hold."""
    evidence: tuple[Evidence, ...] = ()
    assumed: str | None = None
    """What the rule inferred from wording, and so may have got wrong.

    Wording that only helped to score the turns, or to pass over another rule, is not mentioned.
    """
    silence: str | None = None
    """The line for `[tool.agentloop]` that would accept this loop, should we be wrong."""
    command: str | None = None
    """The `prove` or `fork` command that would test the fix."""
    tools: tuple[str, ...] = ()
    """The tools called in the stall, the most frequent first."""
    signature: str | None = None
    """A short id that is the same for one problem in any run, file or machine.

    It is made from the rule, the tools and the kind of failure, and not from the arguments.
    """
    started: str | None = None
    """When the run began, in ISO 8601."""
    tokens: int | None
    """For the whole run."""
    seconds: float | None
    """For the whole run."""
    usd: float | None
    """For the whole run, at the list prices in genai-prices."""
    redacted: RedactionLevel | None = None
    """The level of `--redact`, if the text of this verdict or of its log holds stand-ins."""
    review: Review | None = None
    """With `--review`, for a run that did not finish and for one runaway of each problem."""
    agent: str | None = None
    """The agent that gave the last reply, if the log names it or it is a sub-agent."""
    parent: ParentCall | None = None
    """For a sub-agent, the call that started it."""
    subagents: tuple[SubAgent, ...] = ()
    """The runs of the same log that this one started, and whether each ran away."""
    baseline: BaselineStatus | None = None
    """With `--baseline`, how a runaway's problem compares with the earlier runs."""
