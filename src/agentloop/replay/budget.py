"""The caps on what a fork, a trial or a review spends, and how samples share them.

There are two: dollars, and tokens for a model with no known price.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from decimal import ROUND_UP, Context
from math import ceil
from typing import NamedTuple

from agentloop.agent.defaults import MAX_COST, MAX_UNPRICED_TOKENS
from agentloop.capture.limits import Limits
from agentloop.errors import AgentloopError
from agentloop.trace.events import End
from agentloop.trace.jsontext import Json
from agentloop.trace.prices import price
from agentloop.trace.text import count, dollars


class _CommandLimits(Limits):
    """Limits whose messages name the flags of `fork`, `prove` and `--review`."""

    def reached(self, steps: int, seconds: float, usd: float) -> End | None:
        """Return the limit that was reached, if any. For the cost cap, say how to raise it."""
        end = super().reached(steps, seconds, usd)
        if end and end.reason == "max_cost":  # the user may not know of the default cap
            end.detail = f"{end.detail} Raise it with --max-cost."
        return end

    def refusal(self, model: str | None) -> str | None:
        if not super().refusal(model):
            return None
        return (
            f"No price is known for the model {model!r}, so --max-cost could not be enforced. "
            "To cap its tokens instead, add --max-unpriced-tokens N."
        )


def with_caps(
    limits: Limits, max_cost: float | None = None, max_unpriced_tokens: int | None = None
) -> Limits:
    """Add the given caps to `limits`. With no `max_cost` given, both caps have their defaults."""
    if max_cost is None:
        max_cost = min(limits.max_cost or MAX_COST, MAX_COST)
        max_unpriced_tokens = max_unpriced_tokens or MAX_UNPRICED_TOKENS
    capped = _CommandLimits(**asdict(limits))
    return replace(capped, max_cost=max_cost, max_unpriced_tokens=max_unpriced_tokens)


class _Amount(NamedTuple):
    """The dollars or tokens that one request is expected to take."""

    expected: float = 0
    longest_reply: float = 0
    """What a reply adds if it takes all of its `max_tokens`."""


class Estimate(NamedTuple):
    """What one request is expected to take, as if nothing were read from a cache."""

    tokens: _Amount
    usd: _Amount | None
    """None if the model has no known price."""

    @staticmethod
    def of(
        settings: Json, read: int, usual: int, longest: int, host: str | None = None
    ) -> "Estimate":
        """Price a request of `read` tokens, given the tokens of its usual and longest reply."""
        usd, most = (
            price({"input_tokens": read, "output_tokens": written}, settings, host=host)
            for written in (usual, longest)
        )
        priced = None if usd is None or most is None else _Amount(usd, most - usd)
        return Estimate(_Amount(read + usual, longest - usual), priced)


def expected_total(requests: Sequence[Estimate]) -> tuple[int, float | None]:
    """Return the expected tokens of these requests and, if every price is known, their dollars."""
    usd = [each.usd.expected for each in requests if each.usd]
    tokens = round(sum(each.tokens.expected for each in requests))
    return tokens, sum(usd) if len(usd) == len(requests) else None


@dataclass
class _Cap:
    """One cap. Each sample reserves its allowance, and returns what it has not spent."""

    name: str
    flag: str
    format: Callable[[float], str]
    limit: float
    amounts: dict[str, _Amount]
    """By the arm's name."""
    taken: float = 0
    """What has been spent or reserved."""
    _correction = 1.0
    """The most by which the requests of a sample have exceeded their estimate."""
    _unexpected = 0.0
    """The most that a request has taken in an arm that was expected to take nothing."""

    def __str__(self) -> str:
        return f"the {self.name} cap of {self.format(self.limit)} ({self.flag})"

    def worst_case(self, arm: str, turns: int) -> float:
        """Return what these turns take if the last reply is the longest."""
        expected, longest_reply = self.amounts[arm]
        return (expected * self._correction or self._unexpected) * turns + longest_reply

    def reserve(self, arm: str, turns: int, free_slots: int) -> float:
        """Return a sample's allowance: its worst case, and an even share of the rest."""
        needed = self.worst_case(arm, turns)
        allowance = needed + (self.limit - self.taken - needed) / free_slots
        self.taken += allowance
        return allowance

    def settle(self, arm: str, allowance: float, spent: float, replies: int) -> None:
        self.taken += spent - allowance
        request = spent / max(replies, 1)
        if expected := self.amounts[arm].expected:
            self._correction = max(self._correction, request / expected)
        else:
            self._unexpected = max(self._unexpected, request)


class Allowance(NamedTuple):
    """What one sample has reserved, and the caps that keep it within that."""

    arm: str
    reserved: list[float]
    caps: Limits


class SharedBudget:
    """Shares the caps among the samples of a trial, or among reviews, so that the total holds."""

    def __init__(self, limits: Limits, estimates: dict[str, Estimate], turns: int = 1) -> None:
        """`estimates` are by the arm's name, and `turns` is the expected length of a sample."""
        assert limits.max_cost is not None
        self._turns = turns
        usd = {arm: each.usd or _Amount() for arm, each in estimates.items()}
        self._caps = [_Cap("cost", "--max-cost", dollars, limits.max_cost, usd)]
        if limit := limits.max_unpriced_tokens:
            tokens = {arm: _Amount() if one.usd else one.tokens for arm, one in estimates.items()}
            self._caps.append(_Cap("token", "--max-unpriced-tokens", _tokens, limit, tokens))

    def require_room(self, arms: Sequence[str]) -> None:
        """Raise if a cap is too low for one sample of each of `arms`, and suggest higher caps."""
        problems, flags = [], []
        for cap in self._caps:
            expected = self._turns * sum(cap.amounts[arm].expected for arm in arms)
            worst = max(cap.worst_case(arm, self._turns) for arm in arms)
            if expected > cap.limit:
                amount = cap.format(expected)
                problems.append(f"the samples are expected to take {amount}, which is above {cap}")
            elif worst >= cap.limit:
                amount = cap.format(worst)
                problems.append(f"one long reply could take {amount}, which is above {cap}")
            if expected:
                enough = Context(prec=2, rounding=ROUND_UP).create_decimal(expected + worst)
                flags.append(f"{cap.flag} {enough:f}")
        if problems:
            advice = f"To allow it: {' '.join(flags)}"
            raise AgentloopError(f"{problems[0]}. No sample was taken. {advice}")

    def cap_reached(self, arm: str) -> str | None:
        """Describe the cap that has no room for another sample of this arm, if there is one."""
        for cap in self._caps:
            if cap.taken + cap.worst_case(arm, self._turns) >= cap.limit:
                return str(cap)
        return None

    def reserve(self, arm: str, free_slots: int) -> Allowance:
        """Set aside a sample's share, given how many samples may start now."""
        usd, *tokens = reserved = [cap.reserve(arm, self._turns, free_slots) for cap in self._caps]
        if self._turns > 1:
            # A run sends requests until its own cap is spent, so the last of them has to fit too.
            usd -= self._caps[0].worst_case(arm, turns=1)
        caps = with_caps(Limits(), usd, ceil(tokens[0]) if tokens else None)
        return Allowance(arm, reserved, caps)

    def settle(self, allowance: Allowance, usd: float, unpriced_tokens: int, replies: int) -> None:
        """Replace a sample's reservation with what it spent on this many replies."""
        amounts = zip(self._caps, allowance.reserved, (usd, unpriced_tokens), strict=False)
        for cap, reserved, spent in amounts:
            cap.settle(allowance.arm, reserved, spent, replies)


def _tokens(amount: float) -> str:
    return count(round(amount), "token")
