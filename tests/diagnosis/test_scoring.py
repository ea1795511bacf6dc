"""The scoring table, and the rows that the turns of a run get from it."""

import re
from itertools import product
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import Run, about

from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.features import phrases
from agentloop.diagnosis.scoring import TABLE, CallFact, KindFact, ResultFact, row_for
from agentloop.diagnosis.settings import Settings
from agentloop.trace import reminders


def rows_of(run):
    turns = []
    engine = Engine(run.events[0], Settings(), turns.append)
    for event in run.events[1:]:
        engine.feed(event)
    engine.finish()
    return [turn.row.name for turn in turns]


def test_all_facts_have_a_row_and_no_row_is_hidden_by_those_above_it():
    facts = product(*map(get_args, (CallFact, ResultFact, KindFact)), (False, True))
    assert {row_for(*each) for each in facts} == set(TABLE)


def test_the_guard_never_weighs_a_turn_more_than_the_verdict_does():
    assert all(row.guard_weight <= (row.weight or 0) for row in TABLE)


def test_the_rows_of_a_run_that_edits_and_tests():
    def test(run, failing=3):
        return run.call("bash", {"command": "pytest"}, f"{failing} failed", error=True)

    def edit(run, number):
        return run.call("write", {"path": "a.py", "text": f"title = {about(number)!r}"}, "Saved.")

    run = test(test(edit(test(edit(test(Run(warm_up=False)), 0)), 1)))
    test(edit(run, 2), failing=1).use("bash", {"command": "git diff"})
    assert rows_of(run) == [
        *("new result", "new result", "failed again", "attempt", "failed again", "repeat"),
        *("attempt", "new result", "open"),
    ]


GATED = {
    name: family
    for name, family in (vars(phrases) | vars(reminders)).items()
    if isinstance(family, reminders.PhraseSet) and any(family.cues)
}


@pytest.mark.parametrize("name", GATED)
@settings(max_examples=10)
@given(data=st.data())
def test_every_match_of_a_family_holds_one_of_its_cues(name, data):
    family = GATED[name]
    for phrasing in family.phrasings:
        bare = re.sub(
            r"\\[bA]|\(\?<?!(?:[^()]|\([^()]*\))*\)", "", phrasing
        )  # Hypothesis only filters by these
        text = data.draw(st.from_regex(re.compile(bare, re.ASCII), fullmatch=True))
        assert any(cue in text for cue in family.cues), (phrasing, text)
