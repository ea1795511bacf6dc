"""What a rule is. Its function's name is its name, and its docstring is its manual page."""

from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from agentloop.diagnosis.phrases import telling_line
from agentloop.diagnosis.steps import Action
from agentloop.diagnosis.verdict import Cause
from agentloop.trace.text import one_line

Need = Literal["requests", "tools", "stop reasons", "tool choice", "tool starts"]
"""Something that not every log holds."""

Check = TypeVar("Check", bound=Callable[..., Any])


class Reason(NamedTuple):
    """What a rule says when it fits."""

    summary: str
    fix: str
    assumed: str | None = None
    silence: str | None = None
    """A narrower line for the settings than ignoring the rule."""
    fork: tuple[str, ...] = ()
    """The options with which `agentloop fork` would test the fix."""


class Rule(Generic[Check]):
    def __init__(self, check: Check, cause: Cause | None, needs: Need | None) -> None:
        self.check = check
        self.cause = cause
        self.needs = needs
        self.name = check.__name__.replace("_", "-")

    @property
    def manual(self) -> str:
        from inspect import cleandoc

        return cleandoc(self.check.__doc__ or "")


def rule(cause: Cause | None = None, needs: Need | None = None) -> Callable[[Check], Rule[Check]]:
    """Make a function a rule: of this cause, or one that only ever reports a finding."""
    return lambda check: Rule(check, cause, needs)


def quote(text: str, width: int = 90) -> str:
    return f'"{one_line(text, width)}"'


def answer_to(action: Action, width: int = 90) -> str:
    """What came back. Of a long failure it is the end that tells."""
    if action.result is None:
        return "no result"
    text = action.result.text.strip()
    if not text:
        return "nothing"
    if action.failed and len(text) > width:
        text = telling_line(text)
    return one_line(text, width) if text[0] in "[{" else quote(text, width)
