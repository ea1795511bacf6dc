"""The distinct problems behind many runaways: their verdicts, grouped by signature."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentloop.diagnosis.verdict import Cause, Verdict
from agentloop.present import wording
from agentloop.trace.text import count, dollars, duration

_MOST_TOOLS = 3
_IN_BRIEF: tuple[str, ...] = ("Cause", "Onset", "Lead-up", "Fix", "Test it", "Assumed", "Inspect")
_IN_BRIEF += ("Review", "Its root", "Its view", "Its fix")
"""The labels of a verdict's facts that are worth their room where there are several problems."""


class Amount(NamedTuple):
    """A sum over runs, of which some may not have said."""

    total: float
    is_partial: bool

    def spelled(self, text: str) -> str:
        return "≥ " * self.is_partial + text


class TotalWaste(NamedTuple):
    """What some runaways wasted together. None where none of their logs says."""

    turns: int
    tokens: Amount | None
    seconds: Amount | None
    usd: Amount | None

    @classmethod
    def of(cls, runaways: Sequence[Verdict]) -> "TotalWaste":
        wastes = [verdict.wasted for verdict in runaways if verdict.wasted]

        def added(values: Iterable[float | None]) -> Amount | None:
            known = [value for value in values if value is not None]
            return Amount(sum(known), len(known) < len(runaways)) if known else None

        return cls(
            sum(waste.turns for waste in wastes),
            added(waste.tokens for waste in wastes),
            added(waste.seconds for waste in wastes),
            added(waste.usd for waste in wastes),
        )

    @property
    def cost(self) -> str:
        return self.usd.spelled(dollars(self.usd.total)) if self.usd else "unknown"

    def __str__(self) -> str:
        """`74 turns, ≥ 91,300 tokens, 12 min, $0.40`, or nothing if no waste is known."""
        parts = [
            self.turns and count(self.turns, "turn"),
            self.tokens and self.tokens.spelled(count(int(self.tokens.total), "token")),
            self.seconds and self.seconds.spelled(duration(self.seconds.total)),
            self.usd and self.cost,
        ]
        return ", ".join(part for part in parts if part)


class DistinctProblem(NamedTuple):
    """The runaways that share a signature."""

    signature: str
    cause: Cause
    rule: str | None
    """None for runs that a guard with stricter settings stopped."""
    tools: tuple[str, ...]
    """Those that all of these runs called in their stalls. A stray call is no part of it."""
    verdicts: tuple[Verdict, ...]
    """The most wasteful first."""
    wasted: TotalWaste

    @property
    def runs(self) -> int:
        return len(self.verdicts)

    @property
    def example(self) -> Verdict:
        return self.verdicts[0]

    @property
    def fix(self) -> str | None:
        return self.example.fix

    @property
    def tool_names(self) -> str:
        """`bash, edit, grep and 2 more`, or nothing if no tool was called."""
        rest = len(self.tools) - _MOST_TOOLS
        return ", ".join(self.tools[:_MOST_TOOLS]) + f" and {rest:,} more" * (rest > 0)

    @property
    def diagnosis(self) -> str:
        return f"{self.cause} / {wording.reason(self.example)}"

    @property
    def title(self) -> str:
        """`search: repeated_calls / empty-result`."""
        return f"{self.tool_names}: {self.diagnosis}" if self.tools else self.diagnosis

    @property
    def extent(self) -> str:
        """`3 runs, which wasted 74 turns, $0.40`."""
        return count(self.runs, "run") + f", which wasted {self.wasted}" * bool(str(self.wasted))

    def facts(self, *, whole: bool) -> Iterator[wording.Fact]:
        """What to say below its title: with `whole`, all of the example's verdict."""
        if self.tools:
            yield wording.Fact("Tools" if self.tools[1:] else "Tool", self.tool_names)
        yield wording.Fact("Seen in", self.extent)
        yield wording.Fact("Example", wording.place(self.example))
        if whole:
            yield wording.Fact("Example", wording.course(self.example))
        for fact in wording.facts(self.example):
            # Beside the waste of all the runs, that of the example would only confuse.
            if fact.label in _IN_BRIEF or (whole and fact.label != "Wasted"):
                yield fact


def distinct_problems(verdicts: Iterable[Verdict]) -> list[DistinctProblem]:
    """Worst first: the one that took the most runs, and then the one that wasted most turns.

    Runs count before turns because an outage or a hang fails a run without wasting a turn.
    The text is as safe to show as the verdicts were (see `wording.shown`).
    """
    groups: dict[str, list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.runaway:
            groups[verdict.signature or ""].append(verdict)
    problems = [_problem(signature, group) for signature, group in groups.items()]
    return sorted(problems, key=lambda problem: (-problem.runs, -problem.wasted.turns))


def _problem(signature: str, group: list[Verdict]) -> DistinctProblem:
    verdicts = tuple(sorted(group, key=wording.urgency))
    example = verdicts[0]
    shared = set(example.tools).intersection(*(verdict.tools for verdict in verdicts))
    return DistinctProblem(
        signature,
        example.cause or "other",
        example.rule,
        tuple(name for name in example.tools if name in shared),
        verdicts,
        TotalWaste.of(verdicts),
    )
