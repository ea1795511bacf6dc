"""Never falsely green: a log is read or named with the cause, and a stray file is harmless."""

import gzip
import json
import pickle
import pprint
import shutil
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from foreign_logs import ASK, FUNCTION_CALL, FUNCTION_OUTPUT, Read, answering, as_lines, calling
from sample_logs import conversation, progress, runaway, sound, written

import agentloop
from agentloop.batch import sweep
from agentloop.diagnosis.settings import Settings
from agentloop.importers.load import events_at
from agentloop.importers.sources import find_sources
from agentloop.trace.blocks import calls_in, results_in
from agentloop.trace.events import Parent, RunStart


def steps(reply, result, times=10):
    return [ASK, *(one for n in range(times) for one in (reply(f"c{n}"), result(f"c{n}")))]


LOOP = steps(calling, answering)
BLOCKS = conversation([("refund", "[]")] * 10)
HEALTHY = conversation(progress(4), "Done.")


def changed(messages, role, change):
    return [{**one, **change(one)} if one["role"] == role else one for one in messages]


def result_of(content):
    """What comes of a file that lies in a folder."""
    Path("job").mkdir(exist_ok=True)
    data = content if type(content) in (bytes, str) else json.dumps(content)
    Path("job/log").write_bytes(data if type(data) is bytes else data.encode())
    (result,) = sweep(find_sources(["job"]), Settings())
    return result


def requests(messages, first=1):
    return [
        {"model": "m", "messages": messages[:end]} for end in range(first, len(messages) + 1, 2)
    ]


def completion(message):
    return {
        "choices": [{"message": message}],
        "usage": {"prompt_tokens": 5, "completion_tokens": 2},
    }


def answered(messages):
    return [
        {"request": request, "response": completion(reply)}
        for request, reply in zip(requests(messages), messages[1::2], strict=False)
    ]


def cache_marked(request):
    *before, last = request["messages"]
    blocks = [{**block, "cache_control": {"type": "ephemeral"}} for block in last["content"]]
    return {"messages": [*before, {**last, "content": blocks}]}


def stamped(text):
    return textwrap.indent(text, "2026-03-01T02:03:04.1234567Z ")


NOISE = "Installing a package\n" * 100
ITEMS = [
    {key: one[key] for key in one if key != "call_id"} for one in (FUNCTION_CALL, FUNCTION_OUTPUT)
]
READ = {
    "content as JSON text": [{**one, "content": json.dumps(one["content"])} for one in BLOCKS],
    "each call as JSON text": changed(
        LOOP, "assistant", lambda one: {"tool_calls": list(map(json.dumps, one["tool_calls"]))}
    ),
    "all calls as JSON text": changed(
        LOOP, "assistant", lambda one: {"tool_calls": json.dumps(one["tool_calls"])}
    ),
    "all messages as JSON text": {"messages": json.dumps(LOOP)},
    "a prompt and a completion": {"prompt": [ASK] * 30, "completion": LOOP[1:]},
    "calls with no message and no id": {"input": [ASK], "output": ITEMS * 10},
    "among a job's output": stamped(NOISE + as_lines(LOOP).decode() + NOISE),
    "after a program's output": NOISE + json.dumps(LOOP),
    "one late line in colour": as_lines([{**ASK, "content": "x" * 70_000}, *LOOP[1:-1]])
    + b"\x1b[32m%s\x1b[0m\n" % json.dumps(LOOP[-1]).encode(),
    "a request a line": as_lines(requests(LOOP)),
    "a bare list a line": as_lines(one["messages"] for one in requests(LOOP)),
    "each request twice": as_lines(one for one in requests(LOOP) for _ in range(2)),
    "requests from the middle on": as_lines(requests(LOOP, first=9)),
    "requests with cache marks": as_lines(map(cache_marked, requests(BLOCKS))),
    "requests with a window": as_lines(
        {"messages": [ASK, *one["messages"][1:][-6:]]} for one in requests(LOOP)
    ),
    "requests with their responses": as_lines(answered(LOOP)),
    "responses on lines of their own": as_lines(
        half for one in answered(LOOP) for half in one.values()
    ),
    "a step a line": as_lines(
        [{"messages": [ASK]}, *({"messages": LOOP[at : at + 2]} for at in range(1, 21, 2))]
    ),
    "requests that the server threads": as_lines(
        {
            "request": {
                "input": [FUNCTION_OUTPUT if n else ASK],
                "previous_response_id": f"r{n - 1}" if n else None,
            },
            "response": {"id": f"r{n}", "output": [FUNCTION_CALL]},
        }
        for n in range(10)
    ),
}


@pytest.mark.parametrize("way", READ)
def test_ten_identical_calls_are_one_runaway(way):
    result = result_of(READ[way])
    assert [(one.calls, one.cause) for one in result.verdicts] == [(10, "repeated_calls")]
    assert result.error is None


def test_requests_of_two_conversations_may_alternate():
    other = [{**ASK, "content": "Another task."}, *LOOP[1:]]
    lines = [line for pair in zip(answered(LOOP), answered(other), strict=True) for line in pair]
    verdicts = result_of(as_lines(lines)).verdicts
    assert [(one.turns, one.tokens) for one in verdicts] == [(10, 70), (10, 70)]


@pytest.mark.parametrize(
    "runs",
    [
        [{"messages": LOOP}] * 2,
        [{"messages": HEALTHY}] * 2,
        [{"task_id": 1, "messages": LOOP[:-2]}, {"task_id": 2, "messages": LOOP}],
        [[ASK, {"role": "assistant", "content": "No."}], LOOP[:4]],
        [[ASK, {"role": "assistant", "content": "No."}]] * 2,
    ],
)
def test_trials_of_one_task_stay_apart(runs):
    assert len(result_of(as_lines(runs)).verdicts) == 2


@pytest.mark.parametrize("error", ["No such file", {"message": "No such file"}])
def test_an_error_beside_empty_content_is_the_result(error):
    log = Read([ASK, calling("c1"), {**answering("c1", ""), "error": error}])
    (result,) = results_in(log.messages[2].content)
    assert (result.text, result.is_error) == ("No such file", True)


def test_json_that_was_said_stays_text():
    said = '[{"type": "invoice", "id": 3}]'
    assert (
        Read([ASK, {"role": "assistant", "content": said}]).messages[1].content[0]["text"] == said
    )


def test_a_program_is_a_call_with_its_output():
    program = {"type": "program", "id": "p", "call_id": "c1", "code": "ls()"}
    output = {"type": "program_output", "id": "o", "call_id": "c1", "result": "a.txt"}
    _, reply, answer = Read([ASK, program, output]).messages
    (call,), (result,) = calls_in(reply), results_in(answer.content)
    assert (call.name, call.arguments) == ("program", {"code": "ls()"})
    assert (result.id, result.text) == (call.id, "a.txt")


def har(url):
    request = {"method": "POST", "url": url, "postData": {"text": "<scrubbed>"}}
    return {"log": {"entries": [{"request": request, "response": {"status": 200}}]}}


def in_cp1252(messages):
    accented = ({**one, "name": "René"} if place else one for place, one in enumerate(messages))
    return "\n".join(json.dumps(one, ensure_ascii=False) for one in accented).encode("cp1252")


def wrapped(text):
    lines = text.splitlines()
    return "\n".join(line[at : at + 80] for line in lines for at in range(0, len(line), 80))


def without_line(path, number):
    lines = Path(path).read_bytes().splitlines(keepends=True)
    lines[number] = lines[number][:60] + b"\n"
    return b"".join(lines)


SAVE = "default=lambda value: value.model_dump()"
BLOCK = "ToolUseBlock(id='c1', input={'q': 'x'}, name='search', type='tool_use')"
REPLY = "ChatCompletionMessage(content=None, role='assistant', tool_calls=[Call(id='c1')])"
REFUSED = {
    "blocks by default=str": (changed(BLOCKS, "assistant", lambda _: {"content": [BLOCK]}), SAVE),
    "replies by default=str": (steps(lambda _: REPLY, answering), SAVE),
    "calls by default=str": (
        changed(LOOP, "assistant", lambda _: {"tool_calls": ["ChatToolCall(id='c1')"]}),
        SAVE,
    ),
    "all by default=str": ([REPLY] * 3, SAVE),
    "printed": (str(LOOP), SAVE),
    "pretty-printed": (pprint.pformat(LOOP), SAVE),
    "printed by a job": (stamped(f"{NOISE}{LOOP}\n"), SAVE),
    "pickled": (pickle.dumps(LOOP), SAVE),
    "in cp1252": (in_cp1252(LOOP), "0xe9 is not UTF-8"),
    "wrapped": (wrapped(as_lines(LOOP).decode()), "write the log straight to a file"),
    "wrapped, of one value": (wrapped(json.dumps(LOOP)), "write the log straight to a file"),
    "fenced": (f"```json\n{json.dumps(LOOP)}\n```", "a line of backticks"),
    "with a comment": (f"// saved\n{json.dumps(LOOP, indent=1)}", "after a comment"),
    "by a logger": (textwrap.indent(as_lines(LOOP).decode(), "INFO:agent:"), "among other text"),
    "indented, among a job's output": (stamped(NOISE + json.dumps(LOOP, indent=2)), "among other"),
    "as YAML": (yaml.dump(LOOP), "as text, YAML or a table"),
    "as CSV": ("role,content\nuser,Go\nassistant,ls\nassistant,ls\n", "as text, YAML or a table"),
    "of its own making": (as_lines([{"tool": "ls", "args": {"a": 1}}] * 3), "the keys tool, args"),
    "an unknown speaker": ([ASK, *[{"role": "robot", "content": "ls"}] * 3], "'robot' is unknown"),
    "one caller unknown": ([*HEALTHY, {**calling("c"), "role": "helper"}], "`tool_calls` holds"),
    "an unknown key": (
        changed(LOOP, "assistant", lambda one: {"tool_calls": None, "steps": ["ls"]}),
        "none of their calls",
    ),
    "no names": (changed(LOOP, "assistant", lambda _: {"tool_calls": [{"do": "ls"}]}), "no `name`"),
    "entries of their own": ([*HEALTHY, {"event": "tool_call", "do": "ls"}], "has no `role`"),
    "calls beside the prose": (
        {"messages": [ASK, HEALTHY[-1]], "log": [{"tool": "ls", "args": {"a": 1}}]},
        "beside its messages",
    ),
    "requests all left out": (har("https://llm.example/v1/chat/completions"), "request left out"),
    "a damaged line": (as_lines(HEALTHY).replace(b'"c2", "name"', b'"c2" "name"'), "line 6"),
}


@pytest.mark.parametrize("way", REFUSED)
def test_what_was_not_read_has_no_verdict_and_is_named_with_its_cause(way):
    content, cause = REFUSED[way]
    result = result_of(content)
    assert (result.verdicts, result.skipped) == ((), False)
    assert result.error.startswith("job/log: ")
    assert cause in result.error


def test_a_runaway_in_what_was_read_stands():
    result = result_of(without_line(runaway("a.jsonl"), 4))
    assert [one.runaway for one in result.verdicts] == [True]
    assert "line 5: damaged" in result.error
    with pytest.warns(UserWarning, match="not all of its turns were read"):
        assert agentloop.diagnose("job")[0].runaway


def test_a_trace_with_times_in_milliseconds_gets_the_same_verdict():
    lines = list(map(json.loads, Path(runaway("a")).read_bytes().splitlines()))
    slow = [{**line, "time": line["time"] * 1000} if "time" in line else line for line in lines]
    (verdict,), (clean,) = result_of(as_lines(slow)).verdicts, agentloop.diagnose("a")
    assert (verdict.rule, verdict.seconds) == (clean.rule, clean.seconds)


def test_messages_of_a_trace_under_another_type_are_not_taken_for_notes():
    result = result_of(Path(sound("a")).read_bytes().replace(b'"type":"message"', b'"type":"m"'))
    assert (result.verdicts, "a message under a type" in result.error) == ((), True)


def test_a_lost_line_takes_the_verdict_of_its_own_run_alone():
    first, third = (Path(sound(name)).read_bytes() for name in "ac")
    result = result_of(first + without_line(sound("b"), 4) + third)
    assert [one.run for one in result.verdicts] == [0, 2]
    line = as_lines([{"messages": HEALTHY}])
    for content in (line + line[:300] + b"\n" + line, line + line + line[:300]):
        result = result_of(content)
        assert (len(result.verdicts), "cut off" in result.error) == (2, True)


@pytest.mark.parametrize("of_ours", [True, False])
def test_a_torn_last_line_costs_no_verdict_but_does_not_pass(of_ours):
    content = Path(sound("a")).read_bytes() if of_ours else as_lines(HEALTHY)
    result = result_of(content[:-9])
    assert (len(result.verdicts), len(result.warnings), bool(result.error)) == (1, 1, True)


def test_a_run_with_no_turn_gets_no_tick(cli):
    result = result_of(as_lines([{"id": 0, "messages": HEALTHY}, {"messages": [ASK, ASK]}]))
    assert ([one.run for one in result.verdicts], result.error) == ([0], None)
    assert result.warnings == ("job/log: run 1 has no turn, and no verdict",)
    assert (result_of([ASK]).verdicts, result_of([ASK]).error) == ((), None)
    done = cli("diagnose", "job/log", sound("a"))
    assert (done.returncode, "holds no reply of a model" in done.stderr) == (2, True)


EXAMPLE = json.dumps(LOOP, indent=2)
STRAYS = {
    "package.json": {"name": "app", "scripts": {"test": "jest"}, "type": "module"},
    "coverage": {"files": {"assistant.py": {"functions": {"tool_call": {"missing_lines": [3]}}}}},
    "metrics": as_lines([{"tool_calls": 3}] * 5),
    "staff": [{"name": "Ann", "role": "assistant"}, {"name": "Bo", "role": "assistant"}],
    "schema": {"properties": {"tool_calls": [{"type": "array"}]}, "a": {"example": calling("c")}},
    "tools": [{"type": "function", "function": {"name": name, "parameters": {}}} for name in "ab"],
    "notebook": {"cells": [{"source": [f"messages = {LOOP}\n"]}] * 3},
    "Python": f"MESSAGES = {EXAMPLE}\n",
    "Python on one line": f"import json\nMESSAGES = {LOOP}\n",
    "Python with a comment": f"# A fixture.\nMESSAGES = {EXAMPLE}\n",
    "JavaScript": f"// A fixture.\nexport default {json.dumps(LOOP)};\n",
    "prose": f"# Logs\n\nLike so:\n\n```json\n{EXAMPLE}\n```\n",
    "prose with lines": "# Logs\n\n" + NOISE + f"```\n{as_lines(LOOP).decode()}```\n",
    "JUnit": f"<testsuite><failure>\nmessages = {LOOP}\n</failure></testsuite>",
    "pytest": stamped(f"{NOISE}messages = {LOOP}\nE   assert {LOOP} == []\n"),
    "CI text": stamped(f'\x1b[36m{NOISE}\x1b[0m{{"level": "info", "type": "model"}}\n'),
    "compressed text": gzip.compress(NOISE.encode()),
    "UTF-16 text": NOISE.encode("utf-16"),
    "a browser's HAR": har("https://shop.example/api/messages"),
}


@pytest.mark.parametrize("kind", STRAYS)
def test_a_stray_file_is_harmless(kind):
    result = result_of(STRAYS[kind])
    assert (result.verdicts, result.error) == ((), None)


@pytest.mark.parametrize("format", ["text", "json", "junit", "github", "markdown", "html"])
def test_no_report_looks_green_and_none_is_taken_for_a_log(cli, format):
    result_of(REFUSED["a damaged line"][0])
    sound("job/a.jsonl")
    done = cli("diagnose", "job", "--format", format, "--exit-zero")
    assert (done.returncode, "job/log: not all of its turns" in done.stderr) == (2, True)
    if format == "junit":
        suite = ElementTree.fromstring(done.stdout)
        assert (suite.get("tests"), suite.get("errors")) == ("2", "1")
    elif format != "json":
        assert "Not all was read" in done.stdout
    assert result_of_report(cli, format).skipped


def result_of_report(cli, format):
    shutil.rmtree("job")
    Path("loop.json").write_text(json.dumps(LOOP))
    return result_of(cli("diagnose", "loop.json", runaway("b.jsonl"), "--format", format).stdout)


@pytest.mark.parametrize("way", ["a damaged line", "blocks by default=str", "printed"])
@pytest.mark.parametrize("command", ["diagnose", "stats", "inspect", "export"])
def test_every_command_fails(cli, command, way):
    content, cause = REFUSED[way]
    result_of(content)
    done = cli(command, "job/log")
    assert (done.returncode, cause in done.stderr) == (2, True)
    assert not any(word in done.stdout for word in ("✓", "✗", "Sound", "No runaway"))


@pytest.mark.parametrize("way", ["a damaged line", "printed"])
def test_an_unread_log_in_an_archive_fails_beside_a_sound_one(cli, way):
    result_of(REFUSED[way][0])
    sound("job/a.jsonl")
    archive = shutil.make_archive("bundle", "xztar", "job")
    assert [cli(name, archive).returncode for name in ("diagnose", "inspect", "export")] == [2] * 3
    for function in (agentloop.load, agentloop.diagnose):
        with pytest.raises(agentloop.AgentloopError, match="!log: "):
            function(archive)


def test_skipped_files_can_be_listed(cli):
    result_of(STRAYS["package.json"])
    sound("job/a.jsonl")
    assert not cli("diagnose", "job").stderr
    done = cli("diagnose", "job", "--list-skipped")
    assert done.returncode == 0
    assert "skipped job/log: not a trace: found an object with the keys name" in done.stderr


@pytest.mark.parametrize(("name", "pack"), [("log.gz", bytes), ("log.zst", gzip.compress)])
def test_compression_is_told_by_content_and_never_by_name(name, pack):
    Path(name).write_bytes(pack(b"\n" + as_lines(LOOP)))
    assert agentloop.diagnose(name)[0].calls == 10


def test_a_sub_agent_keeps_its_parent_when_runs_are_numbered_on():
    fork = Parent(trace="other.jsonl", run=0)
    trace = written(RunStart(), RunStart(run=1, parent=Parent(run=0)), RunStart(run=2, parent=fork))
    Path("job").mkdir()
    for name, content in (("job/a", trace), ("job/b", trace), ("joined", trace * 2)):
        Path(name).write_bytes(content)
    for path in ("job", "joined"):
        parents = [start.parent and start.parent.run for start in events_at(path, pytest.fail)]
        assert parents == [None, 0, 0, None, 3, 0]
