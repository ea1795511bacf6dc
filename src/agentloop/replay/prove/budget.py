"""Sharing a trial's cost and token caps among its samples, so that the total stays within them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from typing import NamedTuple

from agentloop.errors import AgentloopError
from agentloop.replay.spending import ForkLimits
from agentloop.trace.text import count, dollars


class Estimate(NamedTuple):
    """What one request of an arm takes from a budget, as if nothing were read from a cache."""

    expected: float = 0
    longest_reply: float = 0
    """What a reply adds if it takes all of its `max_tokens`."""


@dataclass
class TrialBudget:
    """One cap. Each sample reserves its allowance, and returns what it has not spent."""

    name: str
    flag: str
    format: Callable[[float], str]
    cap: float
    estimates: dict[str, Estimate]
    """By the arm's name."""
    turns: int
    """The expected length of a sample."""
    _taken = 0.0
    """What has been spent or reserved."""
    _correction = 1.0
    """The most by which the requests of a sample have exceeded their estimate."""
    _unexpected = 0.0
    """The most that a request has taken in an arm that was expected to take nothing."""

    def __str__(self) -> str:
        return f"the {self.name} cap of {self.format(self.cap)} ({self.flag})"

    def worst_case(self, arm: str, turns: int | None = None) -> float:
        """Return the cost of a sample, or of `turns` turns, if its last reply is the longest."""
        expected, longest_reply = self.estimates[arm]
        request = expected * self._correction or self._unexpected
        return request * (turns or self.turns) + longest_reply

    def has_room(self, arm: str) -> bool:
        return self._taken + self.worst_case(arm) < self.cap

    def reserve(self, arm: str, free_slots: int) -> float:
        """Return a sample's allowance: its worst case, and an even share of the rest."""
        needed = self.worst_case(arm)
        allowance = needed + (self.cap - self._taken - needed) / free_slots
        self._taken += allowance
        return allowance

    def settle(self, arm: str, allowance: float, spent: float, replies: int) -> None:
        self._taken += spent - allowance
        request = spent / max(replies, 1)
        if expected := self.estimates[arm].expected:
            self._correction = max(self._correction, request / expected)
        else:
            self._unexpected = max(self._unexpected, request)


def budgets_for(
    limits: ForkLimits, tokens: dict[str, Estimate], usd: dict[str, Estimate], turns: int
) -> list[TrialBudget]:
    """Return the budget in dollars, and any in tokens. `usd` lacks the arms with no known price."""
    assert limits.max_cost is not None
    priced = {name: usd.get(name, Estimate()) for name in tokens}
    budgets = [TrialBudget("cost", "--max-cost", dollars, limits.max_cost, priced, turns)]
    if cap := limits.max_unpriced_tokens:
        unpriced = tokens | dict.fromkeys(usd, Estimate())
        budgets.append(TrialBudget("token", "--max-unpriced-tokens", _tokens, cap, unpriced, turns))
    return budgets


def require_room(budgets: Sequence[TrialBudget], arms: Sequence[str]) -> None:
    """Raise if a cap is too low for one sample of each of `arms`, and suggest higher caps."""
    problems, flags = [], []
    for budget in budgets:
        expected = budget.turns * sum(budget.estimates[arm].expected for arm in arms)
        worst = max(map(budget.worst_case, arms))
        if expected > budget.cap:
            amount = budget.format(expected)
            problems.append(f"the samples are expected to take {amount}, which is above {budget}")
        elif worst >= budget.cap:
            amount = budget.format(worst)
            problems.append(f"one long reply could take {amount}, which is above {budget}")
        if expected:
            enough = Context(prec=2, rounding=ROUND_UP).create_decimal(expected + worst)
            flags.append(f"{budget.flag} {enough:f}")
    if problems:
        raise AgentloopError(f"{problems[0]}. No sample was taken. To allow it: {' '.join(flags)}")


def _tokens(amount: float) -> str:
    return count(round(amount), "token")
