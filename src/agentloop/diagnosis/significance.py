"""Tests whether one rate is significantly higher than another, for `prove` and for baselines."""

from math import exp, lgamma
from typing import NamedTuple


class Rate(NamedTuple):
    """How many of some trials had an outcome."""

    hits: int
    trials: int


def p_higher(one: Rate, other: Rate, comparisons: int = 1) -> float:
    """Return the chance that `one` would exceed `other` by this much, with equal true rates.

    This is Fisher's exact test, one-sided, with Bonferroni's allowance for the `comparisons` made.
    It works in logarithms, since a baseline may hold a million runs.
    """
    hits = one.hits + other.hits
    all_ways = _log_comb(one.trials + other.trials, hits)
    p = sum(
        exp(_log_comb(one.trials, in_one) + _log_comb(other.trials, hits - in_one) - all_ways)
        for in_one in range(one.hits, min(one.trials, hits) + 1)
    )
    return float(f"{min(comparisons * p, 1):.3g}")


def _log_comb(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
