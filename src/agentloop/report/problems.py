"""The distinct problems behind many runaways: their verdicts, grouped by signature."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from agentloop.diagnosis.verdict import BaselineStatus, Cause, Verdict
from agentloop.present import wording
from agentloop.present.facts import Fact, facts_of
from agentloop.trace.text import count, dollars, duration, some_of

_MOST_TOOLS = 3
_IN_BRIEF = {"Cause", "Began at", "Started by", "Earlier", "Fix", "Test a fix", "Caveat", "Inspect"}
_IN_BRIEF |= {"Review", "Its view", "Its fix"}
"""The labels of a verdict's facts that are worth their room where there are several problems."""
_STATUSES = ("new", "worse", "known", None)


class Amount(NamedTuple):
    """A sum over runs, of which some may not have said."""

    total: float
    is_partial: bool

    def spelled(self, text: str) -> str:
        return "at least " * self.is_partial + text


class TotalWaste(NamedTuple):
    """What some runaways wasted together. None where it is nothing, or no log says."""

    turns: int
    tokens: Amount | None
    seconds: Amount | None
    usd: Amount | None

    @classmethod
    def of(cls, runaways: Sequence[Verdict]) -> "TotalWaste":
        wastes = [verdict.wasted for verdict in runaways if verdict.wasted]

        def added(values: Iterable[float | None]) -> Amount | None:
            known = [value for value in values if value is not None]
            return Amount(sum(known), len(known) < len(runaways)) if any(known) else None

        return cls(
            sum(waste.turns for waste in wastes),
            added(waste.tokens for waste in wastes),
            added(waste.seconds for waste in wastes),
            added(waste.usd for waste in wastes),
        )

    @property
    def cost(self) -> str:
        """The dollars, or nothing if no log gives them."""
        return self.usd.spelled(dollars(self.usd.total)) if self.usd else ""

    def __str__(self) -> str:
        """Return `74 turns, at least 91,300 tokens, $0.40`, or nothing if no waste is known."""
        parts = [
            self.turns and count(self.turns, "turn"),
            self.tokens and self.tokens.spelled(count(int(self.tokens.total), "token")),
            self.seconds and self.seconds.spelled(duration(self.seconds.total)),
            self.cost,
        ]
        return ", ".join(part for part in parts if part)


class DistinctProblem(NamedTuple):
    """The runaways that share a signature."""

    signature: str
    cause: Cause
    rule: str | None
    """None for runs that a guard with stricter settings stopped."""
    tools: tuple[str, ...]
    """Those that all of these runs called in their loops. A stray call is no part of it."""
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
    def status(self) -> BaselineStatus | None:
        return self.example.baseline

    @property
    def title(self) -> str:
        return wording.problem_title(self.cause, self.rule)

    @property
    def title_with_tools(self) -> str:
        return with_tools(self.title, self.tools)

    @property
    def level(self) -> wording.Level:
        """The level of its mark. A known problem fails no job, so it is shown as a warning."""
        return "warning" if self.status == "known" else "runaway"

    def name(self, number: int) -> str:
        """Return `Problem 2`, or with a baseline, `Problem 2 (new)`."""
        return f"Problem {number}" + f" ({self.status})" * bool(self.status)

    @property
    def extent(self) -> str:
        """`3 runs, which wasted 74 turns, $0.40`."""
        return count(self.runs, "run") + f", which wasted {self.wasted}" * bool(str(self.wasted))

    def facts(self, trend: str, *, whole: bool) -> Iterator[Fact]:
        """Yield what to say below its title: with `whole`, all of the example's verdict."""
        if self.tools:
            yield Fact("Tools" if self.tools[1:] else "Tool", tool_names(self.tools))
        yield Fact("Seen in", self.extent)
        if trend:
            yield Fact("Baseline", trend)
        label = "Example" if self.runs > 1 else "Run"
        yield Fact(label, wording.place(self.example))
        if whole:
            yield Fact(label, wording.course(self.example))
        for fact in facts_of(self.example):
            # Beside the waste of all the runs, that of the example would only confuse.
            if fact.label in _IN_BRIEF or (whole and fact.label != "Wasted"):
                yield fact


def tool_names(tools: Sequence[str]) -> str:
    """Return `bash, edit, grep and 2 more`."""
    return some_of(tools, _MOST_TOOLS)


def with_tools(title: str, tools: Sequence[str]) -> str:
    """Return a problem's title, followed by its tools if it has any."""
    return f"{title} ({tool_names(tools)})" if tools else title


def distinct_problems(verdicts: Iterable[Verdict]) -> list[DistinctProblem]:
    """Group the runaways by problem, worst first. New and worse ones come before known ones.

    The text is as safe to show as the verdicts were (see `wording.shown`).
    """
    groups: dict[str, list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.runaway:
            groups[verdict.signature or ""].append(verdict)
    problems = _worst_first([_problem(signature, group) for signature, group in groups.items()])
    return sorted(problems, key=lambda problem: _STATUSES.index(problem.status))


def _worst_first(problems: list[DistinctProblem]) -> list[DistinctProblem]:
    """Sort each problem by the best of its ranks in dollars, in runs and in wasted turns.

    No one measure will do: many logs give no cost, and an outage fails runs but wastes no turn.
    """
    measures: list[Callable[[DistinctProblem], float]] = [
        lambda problem: problem.wasted.usd.total if problem.wasted.usd else 0,
        lambda problem: problem.runs,
        lambda problem: problem.wasted.turns,
    ]
    problems.sort(key=lambda problem: [-measure(problem) for measure in measures])
    ranks = dict.fromkeys((problem.signature for problem in problems), len(problems))
    for measure in measures:
        for rank, problem in enumerate(
            sorted(filter(measure, problems), key=measure, reverse=True)
        ):
            ranks[problem.signature] = min(ranks[problem.signature], rank)
    return sorted(problems, key=lambda problem: ranks[problem.signature])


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
