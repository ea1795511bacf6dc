import random

import pytest
from exported import exported, lines, log_of, started_by, stuck
from foreign_logs import Read
from runs import Run, about, tool

from agentloop.diagnosis.per_run import diagnose_events
from agentloop.diagnosis.settings import Settings
from agentloop.trace.blocks import image_block, result_block, text_block
from agentloop.trace.events import Message, Note, Revision, RunStart, ToolEnd, ToolStart

pytestmark = pytest.mark.parametrize("format", ["atif", "otlp"])

TEXTS = ["", "No results", "a\n\nb", "é\u2028😀", "\ud83d", '{"a": 1}', "[image]", "null"]
KEY = "sk-ant-" + "a1" * 20


def any_block(chance):
    text = chance.choice(TEXTS)
    inner = [text_block(text), image_block("image/png", "AAAA")][: chance.randrange(3)]
    return chance.choice(
        [
            text_block(text),
            {"type": "text", "text": None},
            {"type": "thinking", "thinking": text, "signature": "s"},
            {"type": "redacted_thinking", "data": "x"},
            {"type": "tool_use", "id": chance.choice(["c", "d", ""]), "name": "bash"},
            {"type": "tool_use", "id": "c", "name": text, "input": {"n": 2**70, text: None}},
            {"type": "tool_use", "id": 7, "name": None, "input": text},
            {"type": "server_tool_use", "id": "s", "input": {}},
            {"type": "tool_result"},
            result_block(chance.choice("cd"), chance.choice([text, inner, [1], {"a": 1}, None])),
            {"type": ["odd"]},
        ]
    )


def any_run(chance):
    def blocks():
        return [any_block(chance) for _ in range(chance.randrange(4))]

    def anyone():
        role = chance.choice(["user", "system", "assistant"])
        return Message(role=role, producer=chance.choice(["loop", "tool"]), content=blocks())

    run = Run(requests=chance.random() < 0.7, warm_up=chance.random() < 0.5)
    steps = [
        lambda: run.search(about(chance.randrange(99))),
        lambda: run.times(6, lambda run, _: run.search("Timed out", error=True)),
        lambda: run.use("search", {}, raw_arguments={"c": '{"query": '}, stop="max_tokens"),
        lambda: run.reply(*blocks(), usd=0.01, seconds=chance.random()),
        lambda: run.results(*blocks()),
        lambda: run.add(anyone()),
        lambda: run.say("Done.").hear("Go on.", "loop"),
        lambda: run.times(chance.randrange(7), lambda run, _: run.fail(529, "overloaded_error")),
        lambda: run.set_up(tool_choice={"type": "any"}, system=chance.choice(TEXTS)),
        lambda: run.set_up(tools=chance.choice([None, [tool("search")]])),
        lambda: run.add(Revision(index=0, message={"role": "user", "content": "Shorter."})),
        lambda: run.shown and run.shown.pop(),
        lambda: run.add(
            ToolStart(id="c", name="bash"), ToolEnd(id="c", seconds=0.5), Note(text="")
        ),
        lambda: run.wait(chance.choice([-5000, 0.25, 900])).ask(),
    ]
    for _ in range(chance.randrange(12)):
        chance.choice(steps)()
    if chance.random() < 0.6:
        run.end(chance.choice(["finished", "capped", "failed"]))
    share = chance.choice([0, 0, 0.5, 1])
    for event in run.events:
        event.time = None if chance.random() < share else event.time
    return run


def any_log(chance):
    runs = [any_run(chance) for _ in range(chance.randint(1, 4))]
    for run in runs[1:]:
        if chance.random() < 0.5:
            started_by(chance.randrange(len(runs)), chance.choice([None, 0, 1, 99]), run)
    return log_of(*runs)


def verdicts(events):
    for event in events:
        event.line = None
    return diagnose_events(events, "log", "any", Settings())


def test_any_log_reads_back_to_its_events_and_its_verdicts(format):
    runaways = set()
    for seed in range(60):
        back = Read(exported(any_log(random.Random(seed)), format))
        source = Read(exported(any_log(random.Random(seed)), "agentloop"))
        assert (back.problems, lines(back.events)) == ([], lines(source.events)), seed
        assert verdicts(back.events) == verdicts(source.events), seed
        runaways |= {verdict.runaway for verdict in verdicts(back.events)}
    assert runaways == {True, False}


def test_the_verdict_comes_from_what_is_read_and_not_from_the_one_attached(format):
    run = Run().times(8, lambda run, number: run.search(about(number)))
    export = exported(run.events, format)
    assert not verdicts(Read(export).events)[0].runaway
    for number in range(8):
        export = export.replace(about(number).encode(), b"Nothing")
    assert verdicts(Read(export).events)[0].runaway


def test_keys_are_masked_everywhere(format):
    run = stuck(system=KEY).times(6, lambda run, _: run.search(f"bad key {KEY}", query=KEY))
    run.events[0].name = KEY
    export = exported(run.fail(401, message=KEY).end("failed", KEY).events, format)
    assert (KEY.encode() in export, b"[masked:" in export) == (False, True)


def test_it_grows_in_step_with_the_run(format):
    short, long = (len(exported(stuck(turns).events, format)) for turns in (100, 400))
    assert 3 * short < long < 4.2 * short


def test_two_exports_joined_keep_their_own_families(format):
    one, other = (
        exported(log_of(stuck(turns), Run(), started_by(0, 1, Run())), format) for turns in (1, 2)
    )
    starts = Read(one + other).all(RunStart)
    assert [start.parent and start.parent.run for start in starts] == [None, None, 0, None, None, 3]


def test_a_sub_agent_alone_has_no_parent(format):
    (start,) = Read(exported(log_of(Run(), started_by(0, 1, Run())), format, run=1)).all(RunStart)
    assert (start.run, start.parent) == (0, None)


def test_sub_agents_may_nest_deeper_than_json_can(format):
    chain = [started_by(number, 0, Run(warm_up=False)) for number in range(150)]
    log = log_of(Run(), *chain)
    assert lines(Read(exported(log, format)).events) == lines(log)


def test_a_run_with_nothing_in_it(format):
    assert lines(Read(exported([RunStart()], format)).events) == lines([RunStart()])


def test_a_run_with_no_turn_is_not_given_a_pass(format):
    export = exported(Run(warm_up=False).events, format)
    assert (b"Find the refund policy." in export, b"runaway" in export) == (True, False)
