"""The scoring table, which gives each call, or reply without calls, its weight towards a stall."""

from functools import cache
from typing import Literal, NamedTuple

CallFact = Literal["same", "renumbered", "varied", "redraft", "attempt", "listed", "new"]
"""How a call compares with the earlier ones."""
ResultFact = Literal["same", "moved", "new", "none"]
"""How its result compares with the earlier ones."""
KindFact = Literal[
    "refused", "failed", "reminder", "waiting", "empty", "blank", "receipt", "answer", "document"
]
"""What kind of thing the result says."""


class ScoreRow(NamedTuple):
    """One row of the table. An empty condition holds for every call."""

    name: str
    meaning: str
    calls: tuple[CallFact, ...] = ()
    results: tuple[ResultFact, ...] = ()
    kinds: tuple[KindFact, ...] = ()
    after_change: bool | None = None
    """Whether the run has done or learnt something new since it last made this call."""
    weight: float | None = None
    """None for progress. A row of weight 0 neither builds a stall nor relieves one."""
    guard_weight: float = 0
    """The guard can end a healthy run, so it never weighs a turn more than the verdict does."""


FULL, HALF, THIRD = 1, 1 / 2, 1 / 3
_OLD: tuple[ResultFact, ...] = ("same", "moved")
_VARIED: tuple[CallFact, ...] = ("renumbered", "varied", "redraft")

# fmt: off
TABLE = (
    OPEN := ScoreRow(
        "open", "a last turn that nothing has answered",
        results=("none",), weight=0),
    ScoreRow("refused again", "another call or reply that was refused",
        results=_OLD, kinds=("refused",), weight=FULL, guard_weight=FULL),
    WAITING := ScoreRow(
        "waiting", "an unchanged check of something that takes time",
        ("same",), _OLD, ("waiting",), weight=FULL, guard_weight=FULL),
    REPEAT := ScoreRow(
        "repeat", "the same call with the same result",
        ("same",), ("same",), after_change=False, weight=FULL, guard_weight=FULL),
    ScoreRow("near repeat", "the same call with nearly the same result",
        ("same",), ("moved",), after_change=False, weight=HALF, guard_weight=THIRD),
    ScoreRow("failed again", "the same failure after a change",
        ("same",), ("same",), ("failed",), after_change=True, weight=HALF, guard_weight=THIRD),
    ScoreRow("sent back", "a new call or reply that was sent back",
        kinds=("refused", "reminder"), weight=HALF, guard_weight=THIRD),
    ScoreRow("same failure", "the same failure from a different call",
        (*_VARIED, "attempt", "new"), _OLD, ("failed",), weight=HALF, guard_weight=HALF),
    ScoreRow("same answer", "the same answer to a question in other words",
        ("varied",), ("same",), ("answer", "document"), weight=HALF, guard_weight=HALF),
    ScoreRow("nothing found", "a variation of an earlier call, which found nothing",
        _VARIED, ("same",), ("empty",), weight=HALF, guard_weight=THIRD),
    ScoreRow("redraft", "another draft, with nothing new back",
        ("redraft",), ("same",), weight=HALF, guard_weight=THIRD),
    ScoreRow("no effect", "a variation of an earlier call, to no effect",
        _VARIED, ("same",), ("blank", "document"), weight=HALF),
    REREAD := ScoreRow(
        "reread", "a result that the run had had before",
        ("same", "attempt"), ("same",), ("document",), weight=HALF),
    ScoreRow("attempt", "another attempt after a check that came out as before",
        ("attempt",), weight=0),
    NEW_RESULT := ScoreRow(
        "new result", "a result that the run had not seen",
        results=("new",)),
    ScoreRow("inconclusive", "a call that showed nothing new",
        kinds=("failed", "empty", "waiting", "document"), weight=0),
    ScoreRow("new work", "work on another target"),
)
# fmt: on
CHECKS = ("repeat", "failed again", "reread")
"""The rows of a call that got an earlier result again. Edits soon after one count as attempts."""


@cache
def row_for(call: CallFact, result: ResultFact, kind: KindFact, after_change: bool) -> ScoreRow:
    """Return the first row whose conditions all hold."""
    return next(
        row
        for row in TABLE
        if call in (row.calls or (call,))
        and result in (row.results or (result,))
        and kind in (row.kinds or (kind,))
        and row.after_change in (None, after_change)
    )
