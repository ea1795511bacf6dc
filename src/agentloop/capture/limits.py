"""Defines a recording's limits on steps, time and cost, and its guard mode."""

from dataclasses import asdict, dataclass, replace
from typing import Literal, get_args

from agentloop.errors import AgentloopError
from agentloop.trace.events import End
from agentloop.trace.jsontext import Json
from agentloop.trace.prices import has_price
from agentloop.trace.text import count, dollars, duration

GuardMode = Literal["stop", "steer", "observe"]

TOKEN_CAP = "max_unpriced_tokens"
"""The reason in the `End` of a run that the token cap stopped."""


@dataclass(frozen=True)
class Limits:
    """Step, time and cost limits; None is no limit. Steps count per run, the others per trace."""

    max_steps: int | None = None
    deadline: float | None = None
    max_cost: float | None = None
    guard: bool = False
    guard_mode: GuardMode = "stop"
    max_unpriced_tokens: int | None = None
    """Caps the tokens of models with no known price, which a cost cap would otherwise refuse."""

    def __post_init__(self) -> None:
        for name in ("max_steps", "deadline", "max_cost"):
            require_positive(name, getattr(self, name))

    @property
    def need_requests(self) -> bool:
        """True if a limit or the guard works only on requests that we see, unlike a deadline."""
        return bool(self.guard or self.max_steps or self.max_cost)

    def as_options(self) -> Json:
        """Return the limits as a trace holds them, which is without a token cap that is not set."""
        return {key: value for key, value in asdict(self).items() if value or key != TOKEN_CAP}

    def guards_by(self, mode: GuardMode) -> bool:
        return self.guard and self.guard_mode == mode

    def or_else(self, max_steps: int, deadline: float) -> "Limits":
        """Return a copy with these defaults for `max_steps` and `deadline`."""
        return replace(
            self, max_steps=self.max_steps or max_steps, deadline=self.deadline or deadline
        )

    def reached(self, steps: int, seconds: float, usd: float) -> End | None:
        """Return the run's `End` if this usage reaches a limit, or else None."""
        if self.deadline is not None and seconds >= self.deadline:
            return self.out_of_time()
        if self.max_steps is not None and steps >= self.max_steps:
            reason, limit = "max_steps", f"limit of {count(self.max_steps, 'step')}"
        elif self.max_cost is not None and usd >= self.max_cost:
            reason, limit = "max_cost", f"cost cap of {dollars(self.max_cost)}"
        else:
            return None
        return End(outcome="capped", reason=reason, detail=f"The run reached its {limit}.")

    def out_of_time(self, circumstances: str = "") -> End:
        detail = f"The deadline of {duration(self.deadline or 0)} ended the run. {circumstances}"
        return End(outcome="capped", reason="deadline", detail=detail.strip())

    def out_of_tokens(self) -> End:
        cap = count(self.max_unpriced_tokens or 0, "token")
        detail = (
            f"The next request could pass the cap of {cap} for a model with no known price. "
            "Raise it with --max-unpriced-tokens."
        )
        return End(outcome="capped", reason=TOKEN_CAP, detail=detail)

    def refusal(self, model: str | None) -> str | None:
        """Return an error message if a cost cap is the only cap, and the model has no price."""
        if self.max_cost is None or self.max_unpriced_tokens or has_price(model):
            return None
        return (
            f"No price is known for the model {model!r}, so a cost cap could not be kept. "
            "Limit its steps or its time instead, or upgrade genai-prices."
        )


def require_positive(name: str, value: float | None) -> None:
    if value is not None and not value > 0:
        raise AgentloopError(f"{name.replace('_', '-')} must be more than 0, not {value:g}.")


def guard_fields(guard: bool | GuardMode) -> tuple[bool, GuardMode]:
    """Convert the public API's `guard` argument to `Limits.guard` and `Limits.guard_mode`."""
    if not isinstance(guard, str):
        return bool(guard), "stop"
    if guard not in get_args(GuardMode):
        raise AgentloopError(f'guard is True, False, "stop", "steer" or "observe", not {guard!r}.')
    return True, guard
