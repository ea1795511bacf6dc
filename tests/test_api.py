import pickle
import shutil
from pathlib import Path

import psutil
import pytest
from sample_logs import conversation, progress, runaway, sound, unreadable, write_chat

from agentloop import AgentloopError, diagnose, load

EXAMPLES = Path(__file__).parents[1] / "traces" / "examples"


def test_a_loaded_run():
    (run,) = load(Path(sound("a.jsonl", name="test_refunds")))
    assert (run.source, run.number, run.name) == ("a.jsonl", 0, "test_refunds")
    assert (run.format, run.outcome, run.turns) == ("agentloop", "finished", 3)
    assert [message.producer for message in run.messages][:3] == ["user", "model", "tool"]
    assert run.request(1) == {"model": "model-a", "messages": conversation(progress(1))}
    assert run.request(-1) == run.request(2)
    with pytest.raises(IndexError, match="no turn 3"):
        run.request(3)


def test_a_request_that_was_never_answered_can_be_read():
    lines = (EXAMPLES / "healthy.jsonl").read_bytes().splitlines(keepends=True)
    last = max(number for number, line in enumerate(lines) if b'"type":"request"' in line)
    Path("cut.jsonl").write_bytes(b"".join(lines[: last + 1]))
    (cut,), (whole,) = load("cut.jsonl"), load(EXAMPLES / "healthy.jsonl")
    assert cut.request(cut.turns) == whole.request(-1)


def test_a_run_and_its_file_get_the_same_verdict():
    Path("joined.jsonl").write_bytes(
        Path(sound("a.jsonl")).read_bytes() + Path(runaway("b.jsonl")).read_bytes()
    )
    verdicts = diagnose("joined.jsonl")
    assert [(verdict.run, verdict.rule) for verdict in verdicts] == [(0, None), (1, "empty-result")]
    assert [diagnose(run) for run in load("joined.jsonl")] == verdicts


def test_folders_and_archives_of_any_format():
    runaway("job/a.jsonl")
    write_chat("job/b.json", progress(3))
    Path("job/build.log").write_text("collected 3 items\n")
    for path in ("job", shutil.make_archive("bundle", "zip", "job")):
        assert sorted(verdict.runaway for verdict in diagnose(path)) == [False, True]
        assert len(load(path)) == 2


def open_files():
    """Without their positions, since that of the test run's own output keeps moving."""
    return {(file.fd, file.path) for file in psutil.Process().open_files()}


@pytest.mark.parametrize("function", [load, diagnose])
def test_no_file_is_left_open(function):
    runaway("job/a.jsonl")
    write_chat("job/b.json", progress(3))
    Path("job/package.json").write_text('{"name": "app"}')
    paths = ["job", *(shutil.make_archive("bundle", kind, "job") for kind in ("zip", "gztar"))]
    before = open_files()
    assert [len(function(path)) for path in paths] == [2, 2, 2]
    assert open_files() - before == set()


def test_everything_pickles():
    verdicts = pickle.loads(pickle.dumps(diagnose))(runaway("a.jsonl"))
    assert pickle.loads(pickle.dumps(verdicts)) == verdicts
    assert [diagnose(run) for run in pickle.loads(pickle.dumps(load("a.jsonl")))] == verdicts


def test_the_settings_apply():
    Path("pyproject.toml").write_text('[tool.agentloop]\nignore = ["empty-result"]\n')
    assert not diagnose(runaway("a.jsonl"))[0].runaway


@pytest.mark.parametrize("function", [load, diagnose])
def test_what_cannot_be_read_is_never_passed_over(function):
    Path("job").mkdir()
    Path("job/build.log").write_text("collected 3 items\n")
    with pytest.raises(AgentloopError, match="no run was found"):
        function("job")
    with pytest.raises(AgentloopError, match="not a trace"):
        function("job/build.log")
    unreadable("job/b.jsonl")
    with pytest.raises(AgentloopError, match="Upgrade"):
        function("job/b.jsonl")


def torn(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-9])
    return path


def test_a_torn_trace_can_be_loaded_but_is_never_called_sound():
    path = torn(sound("a.jsonl"))
    with pytest.warns(UserWarning, match="a.jsonl: line 10: cut off"):
        (run,) = load(path)
    with pytest.raises(AgentloopError, match="cut short"):
        diagnose(run)
    with pytest.raises(AgentloopError, match="cut short"), pytest.warns(match="cut off"):
        diagnose(path)


def test_a_runaway_is_returned_beside_logs_that_were_not_all_read():
    torn(runaway("job/a.jsonl"))
    unreadable("job/b.jsonl")
    with pytest.warns(UserWarning, match="job/") as warned:
        assert [verdict.runaway for verdict in diagnose("job")] == [True]
    said = " ".join(str(each.message) for each in warned)
    assert ("cut short" in said, "Upgrade" in said) == (True, True)
