"""Sharing a trial's cost and token caps among its samples, so that the total stays within them."""

from collections.abc import Callable, Sequence
from decimal import ROUND_UP, Context
from typing import NamedTuple

from agentloop.errors import AgentloopError
from agentloop.replay.spending import ForkLimits
from agentloop.trace.text import count, dollars


class Unit(NamedTuple):
    """What a cap is measured in."""

    name: str
    flag: str
    format: Callable[[float], str]


DOLLARS = Unit("cost", "--max-cost", dollars)
TOKENS = Unit("token", "--max-unpriced-tokens", lambda tokens: count(round(tokens), "token"))


class Estimate(NamedTuple):
    """What one request of an arm takes from a budget, as if nothing were read from a cache."""

    expected: float = 0
    longest_reply: float = 0
    """What a reply adds if it takes all of its `max_tokens`."""


class TrialBudget:
    """One cap. Each sample reserves its allowance, and returns what it has not spent."""

    def __init__(self, unit: Unit, cap: float, estimates: dict[str, Estimate], turns: int) -> None:
        """Set up a cap. `estimates` are by arm name, and `turns` is a sample's expected length."""
        self.unit, self.cap = unit, cap
        self._estimates, self._turns = estimates, turns
        self._left = cap
        self._correction = 1.0
        """The most by which the requests of a sample have exceeded their estimate."""
        self._unexpected = 0.0
        """The most that a request has taken in an arm that was expected to take nothing."""

    def __str__(self) -> str:
        return f"the {self.unit.name} cap of {self.unit.format(self.cap)} ({self.unit.flag})"

    def expected(self, arms: Sequence[str]) -> float:
        """Return what one sample of each of these arms should take in all."""
        return self._turns * sum(self._estimate(arm).expected for arm in arms)

    def worst_case(self, arm: str, turns: int | None = None) -> float:
        """Return the cost of a sample, or of `turns` turns, if its last reply is the longest."""
        expected, longest_reply = self._estimate(arm)
        request = expected * self._correction or self._unexpected
        return request * (turns or self._turns) + longest_reply

    def has_room(self, arm: str) -> bool:
        return self._left > self.worst_case(arm)

    def reserve(self, arm: str, free_slots: int) -> float:
        """Return a sample's allowance: its worst case, and an even share of the rest."""
        needed = self.worst_case(arm)
        allowance = needed + (self._left - needed) / free_slots
        self._left -= allowance
        return allowance

    def settle(self, arm: str, allowance: float, spent: float, replies: int) -> None:
        self._left += allowance - spent
        request = spent / max(replies, 1)
        if expected := self._estimate(arm).expected:
            self._correction = max(self._correction, request / expected)
        else:
            self._unexpected = max(self._unexpected, request)

    def _estimate(self, arm: str) -> Estimate:
        """Return an arm's estimate. One that is added to try the user's code gets the control's."""
        return self._estimates.get(arm) or self._estimates["control"]


def budgets_for(
    limits: ForkLimits, tokens: dict[str, Estimate], usd: dict[str, Estimate], turns: int
) -> list[TrialBudget]:
    """Return the budget in dollars, and any in tokens. `usd` lacks the arms with no known price."""
    assert limits.max_cost is not None
    priced = {name: usd.get(name, Estimate()) for name in tokens}
    budgets = [TrialBudget(DOLLARS, limits.max_cost, priced, turns)]
    if limits.max_unpriced_tokens:
        unpriced = tokens | dict.fromkeys(usd, Estimate())
        budgets.append(TrialBudget(TOKENS, limits.max_unpriced_tokens, unpriced, turns))
    return budgets


def require_room(budgets: Sequence[TrialBudget], arms: Sequence[str]) -> None:
    """Raise if a cap is too low for one sample of each of `arms`, and suggest higher caps."""
    problems, flags = [], []
    for budget in budgets:
        expected, worst = budget.expected(arms), max(map(budget.worst_case, arms))
        if expected > budget.cap:
            amount = budget.unit.format(expected)
            problems.append(f"the samples are expected to take {amount}, which is above {budget}")
        elif worst >= budget.cap:
            amount = budget.unit.format(worst)
            problems.append(f"one long reply could take {amount}, which is above {budget}")
        if expected:
            enough = Context(prec=2, rounding=ROUND_UP).create_decimal(expected + worst)
            flags.append(f"{budget.unit.flag} {enough:f}")
    if problems:
        raise AgentloopError(f"{problems[0]}. No sample was taken. To allow it: {' '.join(flags)}")
