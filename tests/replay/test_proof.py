"""The test behind "helps": its false alarms and its power, in seeded simulations."""

from random import Random

import pytest

from agentloop.agent.defaults import SAMPLES
from agentloop.replay.prove.proof import ArmCount, compare_arms, fewest_samples

TRIALS = 2000


def arm(stuck, samples=8, failed=0, answered=0, name="note"):
    moved_on = samples - stuck - failed - answered
    return ArmCount(name, None, samples, stuck, moved_on, answered, failed)


def share_that_finds(rates, wanted=None):
    """`rates` say how often each arm sticks, the control first."""
    random, found = Random(0), 0
    for _ in range(TRIALS):
        counts = [sum(random.random() < rate for _ in range(SAMPLES)) for rate in rates]
        conclusion, best, _ = compare_arms(
            *(arm(n, SAMPLES, name=str(i)) for i, n in enumerate(counts))
        )
        found += conclusion == "helps" and wanted in (None, best)
    return found / TRIALS


@pytest.mark.parametrize("changes", [1, 2, 3])
@pytest.mark.parametrize("rate", [0.3, 0.5, 0.7, 0.9])
def test_where_no_change_matters_it_seldom_says_that_one_helps(changes, rate):
    assert share_that_finds([rate] * (1 + changes)) <= 0.05


@pytest.mark.parametrize("others", [0, 1, 2])
def test_a_change_that_cuts_sticking_from_90_to_20_percent_is_found(others):
    assert share_that_finds([0.9, 0.2, *[0.9] * others], wanted="1") >= 0.8


def test_p_is_fishers_and_allows_for_the_number_of_changes():
    assert compare_arms(arm(8), arm(2))[2][1].p == pytest.approx(45 / 12870, rel=0.01)
    assert compare_arms(arm(8), arm(2), arm(8))[2][1].p == pytest.approx(90 / 12870, rel=0.01)


def test_failed_requests_count_for_nothing():
    assert compare_arms(arm(8), arm(1, failed=7))[0] == "no_evidence"
    assert compare_arms(arm(8), arm(0, failed=8))[2][1].p is None
    assert compare_arms(arm(3, failed=5), arm(3, failed=5))[0] == "no_evidence"


def test_a_control_that_seldom_sticks_proves_nothing():
    assert compare_arms(arm(3), arm(0))[:2] == ("not_reproduced", None)


def test_of_changes_that_help_alike_the_best_is_the_one_that_answers():
    assert compare_arms(arm(8), arm(0, name="busy"), arm(0, answered=8, name="done"))[1] == "done"


@pytest.mark.parametrize("changes", [1, 2, 3])
def test_the_fewest_samples_are_just_enough(changes):
    def conclusion(size):
        return compare_arms(arm(size, size), *[arm(0, size)] * changes)[0]

    fewest = fewest_samples(changes)
    assert (conclusion(fewest - 1), conclusion(fewest)) == ("no_evidence", "helps")
