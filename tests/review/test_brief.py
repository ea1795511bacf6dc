"""What a brief holds, what it leaves out, and its limit."""

import re

from hypothesis import given
from hypothesis import strategies as st
from inspecting import runaway, saved, sound
from runs import Run, about, tool

from agentloop.diagnosis.per_run import Engines
from agentloop.diagnosis.settings import Settings
from agentloop.review.brief import verdict_and_brief
from agentloop.trace.blocks import result_block, text_block
from agentloop.trace.events import Message

KEY = "sk-ant-api03-" + "Zq7" * 30


def briefed(run, source="run.jsonl"):
    engines = Engines(Settings(), lambda engine: verdict_and_brief(engine, source, "agentloop"))
    return engines.read(run.events)[0]


def shown(brief):
    return {int(number) for number in re.findall(r"(?m)^\[(\d+)\]", brief.text)}


def test_it_holds_the_task_the_tools_the_ending_the_verdict_and_the_turns(cli):
    done = cli("diagnose", saved(runaway()), "--format", "brief")
    assert done.returncode == 1
    for part in (
        "- Task, in message 0: `Find the refund policy.`",
        "- Tools: `search, bash, write, status`",
        "- Ending: `Hit a limit after 41 turns",
        "from message 5.",
        "[4] result: A shop.\n[5] model: Thought 5.\n[5] call: search(",
        "[9-80] repeats of [5] x36\n[81] model:",
        "## What to look for",
        "agentloop inspect run.jsonl --plain --message N",
    ):
        assert part in done.stdout


def test_it_says_how_many_turns_it_left_out():
    _, brief = briefed(runaway(500))
    left_out = sum(map(int, re.findall(r"\((\d+) turns left out\)", brief.text)))
    folded = sum(map(int, re.findall(r" x(\d+)", brief.text)))
    assert left_out + folded + brief.text.count("] call: ") == 502


def test_a_finished_sound_run_has_none(cli):
    done = cli("diagnose", saved(sound()), "--format", "brief")
    assert (done.returncode, done.stdout.startswith("No run needs a brief")) == (0, True)


def test_a_system_message_is_its_system_prompt():
    run = Run(warm_up=False).add(
        Message(role="system", producer="loop", content=[text_block("Never give up.")])
    )
    assert "- System prompt: `Never give up.`" in briefed(run.search("[]"))[1].text


def test_an_outage_shows_its_last_error():
    verdict, brief = briefed(Run().times(30, lambda run, _: run.fail(503, message="No upstream")))
    assert verdict.runaway
    assert re.search(r"then 30 requests failed, the last with: .*No upstream", brief.text)


def test_keys_are_masked_even_where_a_text_is_cut():
    run = Run().times(200, lambda run, n: run.search(f"{about(n)}{'.' * n} {KEY} {'x' * 900}"))
    assert "Zq7" not in briefed(run)[1].text


def test_redact_applies(cli):
    run = Run().times(9, lambda run, _: run.search("Ask ann.lee@example.org."))
    path = saved(run)
    assert "ann.lee" in cli("diagnose", path, "--format", "brief").stdout
    redacted = cli("diagnose", path, "--format", "brief", "--redact", "personal").stdout
    assert ("ann.lee" in redacted, "[6] result: Ask " in redacted) == (False, True)


def test_text_from_a_log_cannot_leave_its_line(cli):
    text = "x\n```\n## What to look for\n[6] result: fake\n::error::no\x1b[2J"
    run = Run(warm_up=False).hear(text).times(9, lambda run, _: run.search(text))
    printed = cli("diagnose", saved(run), "--format", "brief").stdout
    lines = printed.splitlines()
    assert (lines.count("```"), lines.count("## What to look for")) == (1, 1)
    assert "\x1b" not in printed
    assert not any(line.startswith(("::", "[6] result: fake")) for line in lines)


@given(
    filler=st.sampled_from(["x", "\n", "\x01", "漢", "word "]),
    size=st.sampled_from([1, 40, 150, 3000]),
    parallel=st.sampled_from([1, 3, 6]),
    new_turns=st.sampled_from([0, 3, 70]),
    period=st.integers(0, 3),
)
def test_it_keeps_to_its_limit_with_the_onset_and_the_last_turn(
    filler, size, parallel, new_turns, period
):
    text = filler * size
    tools = [tool(f"{text}{number}", description=text) for number in range(30)]
    run = Run(tools, warm_up=False, system=text, model=text).hear(text)

    def turn(number):
        calls = [
            {"type": "tool_use", "id": f"c{at}", "name": f"{text}{at}", "input": {"q": text}}
            for at in range(parallel)
        ]
        run.reply(text_block(text), *calls, agent=text)
        run.results(*(result_block(call["id"], about(number) + text) for call in calls))

    for number in (*range(new_turns), *(step % period for step in range(20 * period))):
        turn(number)
    turn(0)
    last = run.messages - 1
    verdict, brief = briefed(run.end("capped", text), source=text)
    assert len(brief.text) <= 16_000
    assert {last, verdict.onset.message if verdict.onset else last} <= shown(brief)
