"""The caps on what a fork spends: dollars, and tokens for a model with no known price."""

from collections import defaultdict
from dataclasses import asdict, dataclass, replace

from agentloop.agent.defaults import MAX_COST, MAX_TOKENS, MAX_UNPRICED_TOKENS
from agentloop.capture.estimate import estimate_tokens
from agentloop.capture.hooks import Decision, PendingRequest, Send, Stop
from agentloop.capture.limits import Limits
from agentloop.trace.events import End, Event, Failure, Request
from agentloop.trace.prices import has_price
from agentloop.trace.text import count
from agentloop.trace.turns import is_reply
from agentloop.trace.usage import count_in, tokens_used

TOKEN_CAP = "max_unpriced_tokens"
"""The reason in the `End` of a run that the token cap stopped."""


@dataclass(frozen=True)
class ForkLimits(Limits):
    """Limits that allow a model with no known price, as long as its tokens are capped."""

    max_unpriced_tokens: int | None = None

    def reached(self, steps: int, seconds: float, usd: float) -> End | None:
        end = super().reached(steps, seconds, usd)
        if end and end.reason == "max_cost":  # the user may not know of the default cap
            end.detail = f"{end.detail} Raise it with --max-cost."
        return end

    def refusal(self, model: str | None) -> str | None:
        if self.max_unpriced_tokens or not super().refusal(model):
            return None
        return (
            f"No price is known for the model {model!r}, so --max-cost could not be enforced. "
            "To cap its tokens instead, add --max-unpriced-tokens N."
        )


def with_caps(
    limits: Limits, max_cost: float | None = None, max_unpriced_tokens: int | None = None
) -> ForkLimits:
    """Add the given caps to `limits`. With no `max_cost` given, both caps have their defaults."""
    if max_cost is None:
        max_cost = min(limits.max_cost or MAX_COST, MAX_COST)
        max_unpriced_tokens = max_unpriced_tokens or MAX_UNPRICED_TOKENS
    capped = ForkLimits(**asdict(limits))
    return replace(capped, max_cost=max_cost, max_unpriced_tokens=max_unpriced_tokens)


class TokenCap:
    """Counts the tokens of models with no known price, over all the runs of one recorder.

    `check` is a hook, and `count` must be given the recorder's events.
    """

    def __init__(self, limits: ForkLimits) -> None:
        self.used = 0
        """The tokens so far, estimated where a server reported no usage."""
        self._limit = limits.max_unpriced_tokens
        self._checked: tuple[int, int] | None = None
        """The estimated input and the longest reply of the request that was last let through."""
        self._in_flight: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._reported: dict[int, int] = {}
        """By run, the tokens of its latest exchange, which include any history the server holds."""

    def check(self, request: PendingRequest) -> Decision:
        """Stop a request that could exceed the cap, together with those in flight."""
        self._checked = None
        if self._limit is None or has_price(request.record().model):
            return Send()
        assert request.placement is not None
        read = max(estimate_tokens(request.body), self._reported.get(request.placement.run, 0))
        self._checked = read, count_in(request.body, "max_tokens") or MAX_TOKENS
        reserved = sum(sum(each) for run in self._in_flight.values() for each in run)
        if self.used + reserved + sum(self._checked) <= self._limit:
            return Send()
        detail = (
            f"The next request could pass the cap of {count(self._limit, 'token')} for a model "
            "with no known price. Raise it with --max-unpriced-tokens."
        )
        return Stop(End(outcome="capped", reason=TOKEN_CAP, detail=detail))

    def count(self, event: Event) -> None:
        in_flight = self._in_flight[event.run]
        if isinstance(event, Request) and self._checked:
            in_flight.append(self._checked)
        elif in_flight and (is_reply(event) or isinstance(event, Failure)):
            read, _ = in_flight.pop(0)
            written = event.partial if isinstance(event, Failure) else event.content
            if tokens := tokens_used(event.usage).total:
                self._reported[event.run] = tokens
                self.used += tokens
            elif written is not None:
                self.used += read + estimate_tokens(written)
