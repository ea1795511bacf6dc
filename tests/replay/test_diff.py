import json
from pathlib import Path

from loopback import calls, overloaded
from runs import Run

from agentloop.replay.comparison import Divergence
from agentloop.replay.diff import find_divergence
from agentloop.replay.recorded import LoadedLog
from agentloop.trace.events import End
from agentloop.trace.index import index_runs

ADD = calls(("calculator", {"operation": "add", "a": 1, "b": 2}))


def divergence(*runs):
    return find_divergence(*(index_runs(iter(run.events))[0] for run in runs))


def divergence_of(*paths):
    return find_divergence(*(LoadedLog.load(str(path), print).run(0) for path in paths))


def test_diff_shows_why_the_fork_ended(examples, cli):
    parent = examples / "forced-tool-choice.jsonl"
    cli("fork", parent, "--tool-choice", "auto", "-o", "fork.jsonl")
    done = cli("diff", parent, "fork.jsonl")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 1
    assert lines[3:10] == [
        "The runs diverge at turn 2, after 2 turns in common.",
        "tool_choice.type",
        'A "any"',
        'B "auto"',
        "message",
        'A calculator({"operation": "add", "a": 0, "b": 0})',
        'B text "The answer is 33021."',
    ]
    assert [line.split()[:3] for line in lines[-2:]] == [
        ["A", "capped", "12"],
        ["B", "finished", "3"],
    ]
    assert cli("diff", parent, parent).returncode == 0
    assert cli("diff", parent, parent, "--run-b", "1").returncode == 2


def test_ids_timing_and_retries_are_no_difference(looped):
    assert divergence_of(looped(ADD, "3"), looped(overloaded(), ADD, "3")) is None


def test_a_run_is_the_same_in_another_format(looped):
    function = {"name": "calculator", "arguments": '{"b": 2, "a": 1, "operation": "add"}'}
    chat = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "tool_calls": [{"id": "x", "function": function}]},
        {"role": "tool", "tool_call_id": "x", "content": "3"},
        {"role": "assistant", "content": "It is 3."},
    ]
    Path("chat.json").write_text(json.dumps(chat))
    assert divergence_of("chat.json", looped(ADD, "It is 3.")) is None
    assert divergence_of("chat.json", looped(ADD, "It is 4.")).differences == [
        ("text", '"It is 3."', '"It is 4."')
    ]


def test_a_result_parts_the_runs_at_its_own_turn():
    left, right = (Run().call("search", {"query": "x"}, result) for result in ("[]", "No match."))
    assert divergence(left, right) == Divergence(2, [("result", '"[]"', '"No match."')])


def test_settings_that_differed_earlier_are_still_shown():
    left, right = Run(model="a"), Run(model="b")
    assert divergence(left, right) == Divergence(0, [("model", '"a"', '"b"')])
    found = divergence(left.use("search", {"query": "x"}), right.use("search", {"query": "y"}))
    assert (found.turn, found.since) == (2, 0)
    assert [difference.field for difference in found.differences] == ["model", "call"]


def test_a_trimmed_history_is_shown():
    left, right = Run(), Run()
    del left.shown[1:3]
    found = divergence(left.use("search", {"query": "x"}), right.use("search", {"query": "y"}))
    assert found.differences[0] == ("history", "4 blocks sent", "7 blocks sent")


def test_one_run_ends_first_or_otherwise():
    def capped():
        return Run().add(End(outcome="capped", detail="Its cap."))

    (difference,) = divergence(capped(), Run().use("status", {})).differences
    assert (difference.left, difference.right.endswith("status({})")) == ("(none: Its cap.)", True)
    assert divergence(capped(), Run().add(End(outcome="failed"))).differences == [
        ("outcome", '"capped"', '"failed"')
    ]
