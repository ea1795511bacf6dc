"""How often the CI recipe fails an unchanged agent, and how often it finds a regression.

    python benchmarks/baselines.py [TEAMS]

Each simulated team runs the recipe of docs/ci.md for a year. The runs are drawn at random, and
the product's own code compares them and decides whether the job fails.
"""

import random
import sys
from collections import deque
from itertools import chain
from statistics import mean

from msgspec.structs import replace

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.report.baseline import Baseline, EarlierRun
from agentloop.report.criteria import Criteria
from agentloop.report.totals import Counts

RUNS, LEARNING_NIGHTS, KEPT_NIGHTS = 200, 30, 180
AGENTS = {
    "3 common and 5 rare problems": [0.05, 0.02, 0.01, 0.002, 0.001, 0.0005, 0.0002, 0.0001],
    "20 problems, the nth in 5%/n² of runs": [0.05 / n**2 for n in range(1, 21)],
}
"""For each agent, the chance that a run has each of its problems."""

_SOUND = Verdict(
    **dict.fromkeys(["name", "model", "guard", "tokens", "seconds", "usd"]),
    **dict.fromkeys(["source", "format", "summary"], ""),
    **dict.fromkeys(["run", "turns", "calls"], 0),
    outcome="finished",
    state="sound",
    runaway=False,
    findings=(),
    unchecked=(),
)


class Team:
    """A team that follows the recipe."""

    def __init__(self, rates, seed):
        self.rates, self._random = rates, random.Random(seed)
        self._nights, self._accepted = deque(maxlen=KEPT_NIGHTS), []
        runaway = replace(_SOUND, state="runaway", runaway=True)
        self._verdicts = [*(replace(runaway, signature=str(n)) for n in range(len(rates))), _SOUND]
        self._earlier = {
            each.signature: EarlierRun(each.runaway, each.signature, None, None)
            for each in self._verdicts
        }

    @property
    def has_a_month(self):
        return len(self._nights) >= LEARNING_NIGHTS

    def night(self, rates=None, *, accepts_new=False):
        """Return whether the job fails. With other `rates`, the night is a trial, not kept."""
        weights = rates or self.rates
        verdicts = self._random.choices(self._verdicts, [*weights, 1 - sum(weights)], k=RUNS)
        baseline = Baseline(chain(self._accepted, *self._nights), is_learning=not self.has_a_month)
        results = baseline.compare([LogResult("", tuple(verdicts))])
        is_worse = any(verdict.baseline == "worse" for verdict in results[0].verdicts)
        fails = bool(Counts(results, Criteria(baseline=baseline)).failing)
        runs = [self._earlier[verdict.signature] for verdict in verdicts]
        if not (fails or rates):
            self._nights.append(runs)
        elif accepts_new and not (is_worse or rates):
            self._accepted += runs
        return fails


def simulate(rates, seed, nights, trials, *, accepts_new=False):
    """After the first month, return which ordinary nights fail, and which rises to 20% do."""
    team = Team(rates, seed)
    while not team.has_a_month:
        team.night()
    found = [team.night([0.2, *rates[1:]]) for _ in range(trials)]
    return [team.night(accepts_new=accepts_new) for _ in range(nights)], found


if __name__ == "__main__":
    teams = int(sys.argv[1]) if sys.argv[1:] else 40
    for name, rates in AGENTS.items():
        for accepts_new in (False, True):
            years = [simulate(rates, n, 335, 25, accepts_new=accepts_new) for n in range(teams)]
            failed, found = zip(*years, strict=True)
            print(
                f"{name}; new problems {'accepted' if accepts_new else 'never accepted'}: "
                f"{mean(mean(year[:30]) for year in failed):.1%} of nights fail in the second "
                f"month, and {mean(map(mean, failed)):.1%} in the rest of the year with it; "
                f"the rise is found in {mean(chain(*found)):.1%} of {25 * teams} trials"
            )
