"""The parts of a run that went nowhere, summed up in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from agentloop.diagnosis.memory import WINDOW
from agentloop.diagnosis.steps import Action, Spent, Step
from agentloop.diagnosis.verdict import Onset
from agentloop.trace.events import Failure
from agentloop.trace.jsontext import Json, show
from agentloop.trace.text import duration

_FINAL_PHASE = 12
"""How many of a stretch's last turns or attempts decide what it was about."""
_EXAMPLES = 3

Key = TypeVar("Key")


class Stretch:
    """From an onset to the latest message."""

    def __init__(self, onset: Onset, first_attempt: Spent) -> None:
        self.onset = onset
        self.first_attempt = first_attempt
        self.last = onset.message
        self.last_attempt = first_attempt


class Outage(Stretch):
    """Requests that failed one after another."""

    def __init__(self, onset: Onset, first_attempt: Spent) -> None:
        super().__init__(onset, first_attempt)
        self.attempts = 0
        self.recent: deque[Failure] = deque(maxlen=_FINAL_PHASE)

    def add(self, failure: Failure) -> None:
        self.attempts += 1
        self.recent.append(failure)


class Forcing(Stretch):
    """Turns on which `tool_choice` left the model no way to stop."""

    def __init__(self, first: Step, choice: Json) -> None:
        super().__init__(first.onset, first.spent)
        self.choice = choice
        self.turns = 0
        self._called: deque[str] = deque(maxlen=WINDOW)

    def add(self, step: Step) -> None:
        self.turns += 1
        self._called += (action.call.name for action in step.actions)

    def as_finish_tool(self) -> str | None:
        """The setting that declares the last tool called to be a finish tool, if it could be."""
        if self._called and self._called.count(self._called[-1]) == 1:
            return f"finish-tools = [{show(self._called[-1])}]"
        return None


class Wait(NamedTuple):
    """How long something had been under way when the run was cut off, if the trace says."""

    seconds: float | None

    def __str__(self) -> str:
        return f"after {duration(self.seconds)}" if self.seconds else "when the trace ends"


class Hang(Stretch):
    """A call that was started and never came back."""

    def __init__(self, step: Step, action: Action, wait: Wait) -> None:
        super().__init__(step.onset, step.spent)
        self.action = action
        self.wait = wait


class Tally:
    """How often one thing happened, and where it first did."""

    def __init__(self, action: Action) -> None:
        self.action = action
        self.times = 0
        self.messages: list[int] = []


class Stall(Stretch):
    """Turns that brought nothing new, but for a stray one."""

    def __init__(self, steps: list[Step]) -> None:
        super().__init__(steps[0].onset, steps[0].spent)
        self.turns = 0
        self.recent: deque[Step] = deque(maxlen=_FINAL_PHASE)
        """The final phase: the last turns that counted against the run."""
        self.pairs: dict[tuple[int, int], Tally] = {}
        self.results: dict[int, Tally] = {}
        self.first_replies: list[int] = []
        self.extend(steps)

    def extend(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._add(step)

    def _add(self, step: Step) -> None:
        self.turns += 1
        self.last, self.last_attempt = step.last, step.spent
        if step.weight:
            self.recent.append(step)
        if self.turns <= _EXAMPLES:
            self.first_replies.append(step.first)
        for action in step.actions:
            if action.result or step.weight:  # a last call that never ran is no evidence
                _count(self.pairs, (action.key, action.result_key), action)
                _count(self.results, action.result_key, action)

    @property
    def actions(self) -> list[Action]:
        """The calls of the final phase."""
        return [action for step in self.recent for action in step.actions]

    def mostly(self, test: Callable[[Action], object], share: float = 0.5) -> Action | None:
        """The latest call that passes `test`, if more than `share` of the final phase's do."""
        actions = self.actions
        passing = list(filter(test, actions))
        return passing[-1] if len(passing) > share * len(actions) else None

    def mostly_turns(self, test: Callable[[Step], object]) -> Step | None:
        passing = list(filter(test, self.recent))
        return passing[-1] if len(passing) * 2 > len(self.recent) else None

    def fork_with_result(self, text: str) -> tuple[str, ...]:
        """The options for `agentloop fork` that give the first call this result instead."""
        return ("--result", f"{self.onset.call}={text}")

    def example(self, action: Action) -> str:
        """The call in words, which say so if it stands for others too."""
        alone = all(other.key == action.key for other in self.actions)
        return action.call.describe() if alone else f"calls such as {action.call.describe()}"

    def times(self, action: Action) -> int:
        """How often this call got this result."""
        tally = self.pairs.get((action.key, action.result_key))
        return tally.times if tally else 1

    def times_answered(self, action: Action) -> int:
        """How often any call got this result."""
        tally = self.results.get(action.result_key)
        return tally.times if tally else 1


def _count(tallies: dict[Key, Tally], key: Key, action: Action) -> None:
    tally = tallies.get(key)
    if tally is None:
        if len(tallies) >= WINDOW:
            del tallies[min(tallies, key=lambda known: tallies[known].times)]
        tally = tallies[key] = Tally(action)
    tally.times += 1
    if tally.times <= _EXAMPLES:
        tally.messages.append(action.reply.index)
