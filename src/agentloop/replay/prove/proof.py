"""The result of `prove` and its significance test. The fields are those of `--format json`."""

from math import comb
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from agentloop.diagnosis.significance import Rate, p_higher
from agentloop.diagnosis.verdict import Review

Conclusion = Literal["helps", "no_evidence", "not_reproduced"]

SIGNIFICANCE = 0.05
_MIN_STUCK_SHARE = 0.5


class ArmCount(Struct, frozen=True):
    """What came of one arm's samples."""

    name: str
    change: str | None
    """Null for the control."""
    samples: int = 0
    stuck: int = 0
    moved_on: int = 0
    answered: int = 0
    failed: int = 0
    p: float | None = None
    """The chance that some arm would beat the control by this much, if no change mattered."""

    @property
    def replies(self) -> int:
        return self.samples - self.failed

    @property
    def helps(self) -> bool:
        return self.p is not None and self.p <= SIGNIFICANCE


class Proof(Struct, frozen=True, kw_only=True):
    """Whether a change helps one turn of one run."""

    source: str
    run: int
    turn: int
    """The turn that was asked again."""
    model: str
    conclusion: Conclusion
    """Where no change helps, it is `not_reproduced` if under half of the control stuck."""
    best: str | None
    """The name of the arm that helps most."""
    arms: list[ArmCount]
    """The control first."""
    assumed: list[str]
    """What had to be assumed to make the request."""
    tokens: int | None
    usd: float | None
    review: Review | None = None
    """With `--review`. Its tokens and dollars are not among those of the samples."""


def compare_arms(
    control: ArmCount, *changed: ArmCount
) -> tuple[Conclusion, str | None, list[ArmCount]]:
    """Return the conclusion, the name of the arm that helps most, and every arm with its `p`."""
    tested = [replace(arm, p=_p_value(control, arm, len(changed))) for arm in changed]
    arms = [control, *tested]
    if helping := [arm for arm in tested if arm.helps]:
        best = min(helping, key=lambda arm: (arm.stuck / arm.replies, -arm.answered / arm.replies))
        return "helps", best.name, arms
    is_seldom = control.stuck < _MIN_STUCK_SHARE * control.replies
    return "not_reproduced" if is_seldom else "no_evidence", None, arms


def fewest_samples(changes: int) -> int:
    """Return the fewest samples per arm at which a change that always works is significant."""
    return next(size for size in range(1, 99) if changes / comb(2 * size, size) <= SIGNIFICANCE)


def _p_value(control: ArmCount, arm: ArmCount, changes: int) -> float | None:
    if not (control.replies and arm.replies):
        return None
    return p_higher(Rate(control.stuck, control.replies), Rate(arm.stuck, arm.replies), changes)
