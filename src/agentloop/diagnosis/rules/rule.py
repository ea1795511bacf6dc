"""Defines `Rule`, and the decorators that make one from a function, its name and its docstring."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agentloop.diagnosis.run_status import RunStatus
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import Start
from agentloop.diagnosis.verdict import Cause, Severity

Need = Literal[
    "requests", "requests or API errors", "tools", "stop reasons", "tool choice", "tool starts"
]
"""Data that a rule needs, and that not every log holds."""


class Reason(NamedTuple):
    """What a rule returns when it matches: a summary, and details for the verdict."""

    summary: str
    fix: str = ""
    """Given only where this run calls for another fix than the rule's own."""
    tool: str = "the tool"
    """The tool that the fix is about."""
    assumed: str | None = None
    silence: str | None = None
    """A narrower line for the settings than ignoring the rule."""
    start: Start | None = None
    """Where the trouble began, if it is not the stall."""
    messages: tuple[int, int] | None = None
    """The first and last message that a finding is about. The default is the run's last."""
    culprit: str | None = None
    """What identifies the problem in its signature, when the stall's calls are irrelevant."""


Check = Callable[[RunStatus], Reason | None]


@dataclass(frozen=True)
class Rule:
    check: Check
    cause: Cause | None
    rank: int
    title: str
    """What it found, as a short phrase for headings and lists."""
    needs: Need | None
    severity: Severity
    is_symptom: bool = False
    """Whether it sees only how the run loops, and not why. Its fix is then a general one."""
    calls_differ: bool = False
    """Whether the repeated calls are only similar, so that a heading must not say identical."""

    @property
    def name(self) -> str:
        return self.check.__name__.replace("_", "-")

    @property
    def manual(self) -> str:
        from inspect import cleandoc

        return cleandoc(self.check.__doc__ or "")

    def fix_for(self, reason: Reason) -> str:
        """Return the reason's fix, or else the last paragraph of the manual with the tool named."""
        own = " ".join((self.check.__doc__ or "").rpartition("Fix: ")[2].split())
        return reason.fix or (own[:1].upper() + own[1:]).replace("the tool", reason.tool, 1)


class RuleMatch(NamedTuple):
    """A rule that fits a run, and the reason that it gave."""

    rule: Rule
    reason: Reason
    run: RunStatus

    @property
    def stall(self) -> Stall:
        """The run's stall, or an empty one if the rule found another trouble."""
        return Stall() if self.reason.start else self.run.stall

    @property
    def tools(self) -> list[str]:
        """The tools that the trouble involves, the most frequent first."""
        run, called = self.run, self.stall.tools
        if not self.stall and not run.outage:
            last = (call.name for call in run.stalls.recent[-1].turn.calls if call.result is None)
            called = Counter(run.forcing.called if run.forcing else last)
        return [name for name, _ in called.most_common()]


def rule(
    cause: Cause,
    rank: int,
    title: str,
    needs: Need | None = None,
    *,
    is_symptom: bool = False,
    calls_differ: bool = False,
) -> Callable[[Check], Rule]:
    """Make a function a rule. Of those that fit a runaway, the lowest `rank` names its cause."""
    return lambda check: Rule(check, cause, rank, title, needs, "error", is_symptom, calls_differ)


def finding(severity: Severity, title: str, needs: Need | None = None) -> Callable[[Check], Rule]:
    """Make a function a rule that reports something, and is never a runaway's cause."""
    return lambda check: Rule(check, None, 0, title, needs, severity)
