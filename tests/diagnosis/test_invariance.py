"""Whether a run is a runaway, and its onset, survive changes that leave it the same run."""

import json
import os
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import pytest
from diagnosis.stories import (
    FORMATS,
    HEALTHY,
    LAST_WORDS,
    RUNAWAYS,
    TASK,
    THOUGHTS,
    Noise,
    Phrase,
    Story,
    anthropic_messages,
    examples,
    noises,
    stamped,
    stories,
    verdict_on,
)
from hypothesis import given
from hypothesis import strategies as st

TOOL_NAMES = "Bash Read run_shell_command mcp__shop__lookup webSearch t suche 查询".split()
ARGUMENT_NAMES = "q cmd file_path input value Arg x1 anfrage 内容".split()

LONG = st.integers(12, 24)
"""Enough turns for a loop of any of the shapes to be beyond doubt."""
ANY_LENGTH = st.integers(1, 24)
each_shape = pytest.mark.parametrize("shape", RUNAWAYS + HEALTHY)

renamings = st.tuples(st.permutations(TOOL_NAMES), st.permutations(ARGUMENT_NAMES))
thoughts = st.lists(st.sampled_from(THOUGHTS), min_size=2, unique=True)
formats = st.sampled_from(FORMATS)


def onset(turns, *how):
    """The turn and the call at which the run ran away, or None if it did not."""
    verdict = verdict_on(turns, *how)
    return (verdict.onset.turn, verdict.onset.call) if verdict.runaway else None


def renamed(turns, tool_names, argument_names):
    calls = [call for turn in turns for call in turn.calls]
    tools = dict(zip(sorted({call.tool for call in calls}), tool_names, strict=False))
    keys = sorted({key for call in calls for key in call.arguments})
    names = dict(zip(keys, argument_names, strict=False))

    def rename(call):
        arguments = {names[key]: value for key, value in call.arguments.items()}
        return replace(call, tool=tools[call.tool], arguments=arguments)

    return [replace(turn, calls=tuple(map(rename, turn.calls))) for turn in turns]


def with_prose(turns, remarks):
    """A remark before each call, and a thought written out before each answer."""
    return [
        replace(turn, prose=remark if turn.calls else f"<think>{remark}</think>\n{turn.prose}")
        for turn, remark in zip(turns, cycle(remarks))
    ]


@each_shape
@examples(6)
@given(data=st.data())
def test_a_loop_is_found_where_it_begins_and_a_healthy_run_is_let_be(shape, data):
    story = data.draw(stories([shape], LONG))
    first_attempt = (story.lead_in, story.lead_in)
    assert onset(story.turns) == (first_attempt if shape in RUNAWAYS else None)


@each_shape
@examples(6)
@given(data=st.data(), names=renamings)
def test_renaming_tools_and_arguments(shape, data, names):
    turns = data.draw(stories([shape], ANY_LENGTH)).turns
    assert onset(renamed(turns, *names)) == onset(turns)


@each_shape
@examples(8)
@given(data=st.data(), noise=noises)
def test_a_counter_clock_or_id_in_every_result_and_reminder(shape, data, noise):
    turns = data.draw(stories([shape], LONG)).turns
    assert onset(stamped(turns, noise)) == onset(turns)


@each_shape
@examples(6)
@given(data=st.data(), remarks=thoughts)
def test_varying_prose_around_the_same_action(shape, data, remarks):
    story = data.draw(stories([shape], ANY_LENGTH))
    assert onset(with_prose(story.turns, list(map(story.say, remarks)))) == onset(story.turns)


@each_shape
@examples(6)
@given(data=st.data())
def test_another_language(shape, data):
    story = data.draw(stories([shape], LONG, ["german", "chinese"]))
    assert onset(story.turns, anthropic_messages, story.say(TASK)) == onset(story.in_english.turns)


@each_shape
@examples(4)
@given(data=st.data())
def test_another_log_format_or_api(shape, data):
    turns = data.draw(stories([shape], ANY_LENGTH)).turns
    onsets = {write.__name__: onset(turns, write) for write in FORMATS}
    assert len(set(onsets.values())) == 1, onsets


@pytest.mark.parametrize("shape", RUNAWAYS)
@examples(8)
@given(data=st.data(), last_word=st.sampled_from(LAST_WORDS), write=formats)
def test_a_last_message_from_someone_else(shape, data, last_word, write):
    story = data.draw(stories([shape], LONG, Phrase._fields))
    *earlier, last = story.turns
    interrupted = [*earlier, replace(last, reminder=story.say(last_word))]
    assert onset(interrupted, write, story.say(TASK)) == (story.lead_in, story.lead_in)


@examples(40)
@given(stories(RUNAWAYS + HEALTHY, LONG, Phrase._fields), renamings, noises, formats)
def test_all_the_changes_at_once(story, names, noise, write):
    turns = with_prose(renamed(story.turns, *names), list(map(story.say, THOUGHTS)))
    assert onset(stamped(turns, noise), write, story.say(TASK)) == onset(story.in_english.turns)


def test_every_process_gives_the_same_verdicts(cli):
    Path("logs").mkdir()
    for shape in RUNAWAYS + HEALTHY:
        for variant, (language, write) in enumerate(zip(cycle(Phrase._fields), FORMATS)):
            story = Story(shape, variant, lead_in=2, length=14, language=language)
            turns = stamped(story.turns, Noise("call")) if variant % 2 else story.turns
            write(Path(f"logs/{shape.__name__}-{variant}.json"), turns, story.say(TASK))

    def report(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return cli("diagnose", "logs", "--format", "json", "--jobs", 1, env=environment).stdout

    first, second = map(report, ["0", "1"])
    verdicts = list(map(json.loads, first.splitlines()))
    assert len(verdicts) == len(RUNAWAYS + HEALTHY) * len(FORMATS)
    assert {verdict["runaway"] for verdict in verdicts} == {True, False}
    assert second == first
