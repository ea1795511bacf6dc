"""Groups runaways by signature into distinct problems, and ranks those worst first."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from agentloop.diagnosis.significance import Rate
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.facts import Fact, facts_of
from agentloop.report.baseline import format_share
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.trace.text import count, dollars, duration

_IN_BRIEF = {"Cause", "Began at", "Started by", "Earlier", "Fix", "Test a fix", "Caveat", "Inspect"}
_IN_BRIEF |= {"Review", "Its view", "Its fix"}
"""The labels of a verdict's facts that are worth their room where there are several problems."""
_STATUSES = ("new", "worse", "known", None)


class TotalWaste:
    """What some runaways wasted together. `str()` gives `74 turns, at least 9 tokens, $0.40`."""

    def __init__(self, runaways: Sequence[Verdict]) -> None:
        def total(field: str, spell: Callable[[Any], str]) -> str:
            values = [getattr(verdict.wasted, field, None) for verdict in runaways]
            known = [value for value in values if value is not None]
            return "at least " * (None in values) + spell(sum(known)) if any(known) else ""

        wastes = [verdict.wasted for verdict in runaways if verdict.wasted]
        self.turns = sum(waste.turns for waste in wastes)
        self.usd = sum(waste.usd or 0 for waste in wastes)
        self.cost = total("usd", dollars)
        """The dollars as text, or nothing if no log gives them."""
        self._amounts = [
            count(self.turns, "turn") if self.turns else "",
            total("tokens", partial(count, noun="token")),
            total("seconds", duration),
            self.cost,
        ]

    def __str__(self) -> str:
        return ", ".join(filter(None, self._amounts))


class DistinctProblem:
    """The runaways that share a signature, among `all_runs` runs."""

    def __init__(self, runaways: list[Verdict], all_runs: int, criteria: Criteria) -> None:
        self.verdicts = tuple(sorted(runaways, key=wording.urgency))
        self.example = example = self.verdicts[0]
        """The most wasteful run."""
        self.number = 0
        """Its place in the report, from 1. It is set once all the problems are ranked."""
        self.signature, self.status = example.signature or "", example.baseline
        self.cause = example.cause or "other"
        self.runs, self.wasted = len(runaways), TotalWaste(runaways)
        shared = set(example.tools).intersection(*(verdict.tools for verdict in runaways))
        self.tools = tuple(name for name in example.tools if name in shared)
        """The tools that every one of these runs called in its loop."""
        self.title = wording.problem_title(self.cause, example.rule)
        self.title_with_tools = wording.with_tools(self.title, self.tools)
        self.level: wording.Level = "runaway" if criteria.fails(example) else "warning"
        """The level of its mark. Only a problem that fails the job has a cross."""
        self.rate = Rate(self.runs, all_runs)
        self.earlier_rate = criteria.baseline and criteria.baseline.rate_of(self.signature)

    @property
    def name(self) -> str:
        """`Problem 2`, or with a baseline, `Problem 2 (new)`."""
        return f"Problem {self.number}" + f" ({self.status})" * bool(self.status)

    @property
    def extent(self) -> str:
        """`3 runs, which wasted 74 turns, $0.40`."""
        return count(self.runs, "run") + f", which wasted {self.wasted}" * bool(str(self.wasted))

    @property
    def trend(self) -> str:
        """A sentence on how it compares with the baseline, or nothing if there is none."""
        if not self.earlier_rate:
            return ""
        now = format_share(self.rate)
        if self.status == "new":
            return f"New: it is in {now}, and was in none of the earlier runs."
        rates = f"it is in {now}, and was in {format_share(self.earlier_rate)}"
        if self.status == "worse":
            return f"Worse: {rates}. That rise is too large to be chance."
        return f"Known: {rates}. It is not clearly more common now."

    def facts(self, *, whole: bool) -> Iterator[Fact]:
        """Yield what to say below its title: with `whole`, all of the example's verdict."""
        if self.tools:
            yield Fact("Tools" if self.tools[1:] else "Tool", wording.tool_names(self.tools))
        yield Fact("Seen in", self.extent)
        if self.trend:
            yield Fact("Baseline", self.trend)
        label = "Example" if self.runs > 1 else "Run"
        yield Fact(label, wording.place(self.example))
        if whole:
            yield Fact(label, wording.course(self.example))
        for fact in facts_of(self.example):
            # Beside the waste of all the runs, that of the example would only confuse.
            if fact.label in _IN_BRIEF or (whole and fact.label != "Wasted"):
                yield fact


def distinct_problems(
    verdicts: Sequence[Verdict], criteria: Criteria = DEFAULT_CRITERIA
) -> list[DistinctProblem]:
    """Group the runaways by problem, worst first. New and worse ones come before known ones.

    The text is as safe to show as the verdicts were (see `wording.shown`).
    """
    groups: dict[str, list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.runaway:
            groups[verdict.signature or ""].append(verdict)
    problems = [DistinctProblem(group, len(verdicts), criteria) for group in groups.values()]
    problems = sorted(_worst_first(problems), key=lambda problem: _STATUSES.index(problem.status))
    for number, problem in enumerate(problems, start=1):
        problem.number = number
    return problems


def _worst_first(problems: list[DistinctProblem]) -> list[DistinctProblem]:
    """Sort each problem by the best of its ranks in dollars, in runs and in wasted turns.

    No one measure will do: many logs give no cost, and an outage fails runs but wastes no turn.
    """
    measures = [attrgetter(name) for name in ("wasted.usd", "runs", "wasted.turns")]
    problems.sort(key=lambda problem: [-measure(problem) for measure in measures])
    ranks = dict.fromkeys(problems, len(problems))
    for measure in measures:
        ranked = sorted(filter(measure, problems), key=measure, reverse=True)
        for rank, problem in enumerate(ranked):
            ranks[problem] = min(ranks[problem], rank)
    return sorted(problems, key=ranks.__getitem__)
