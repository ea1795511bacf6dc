import errno
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from recorded import lines_in

from agentloop.api import diagnose
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.capture.destination import Destination
from agentloop.capture.guard import GUARDS
from agentloop.capture.hooks import PendingRequest, Stop
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.settings import Settings
from agentloop.errors import AgentloopError
from agentloop.stitch.runs import Placement
from agentloop.trace.blocks import result_block
from agentloop.trace.events import End, Message, Request, RunStart, Setup


def turns(run, number, first=0):
    for turn in range(first, first + number):
        call = {"type": "tool_use", "id": f"c{turn}", "name": "search", "input": {}}
        yield Request(run=run, messages=[(0, 2 * turn)])
        yield Message(
            run=run,
            index=2 * turn + 1,
            role="assistant",
            producer="model",
            content=[call],
            usage={"input_tokens": 1000 + turn, "output_tokens": 0},
        )
        content = [result_block(call["id"], "[]")]
        yield Message(run=run, index=2 * turn + 2, role="user", producer="tool", content=content)


def opening(run, model="claude-haiku-4-5"):
    prompt = Message(
        run=run, role="user", producer="user", content=[{"type": "text", "text": "Go"}]
    )
    return RunStart(run=run), prompt, Setup(run=run, changed={"model": model})


def stop_for(recorder, run):
    """The end that the limits or the guard give a run that is about to make a request."""
    placement = Placement(run, [], Request(run=run, messages=[]))
    decision = PendingRequest(ANTHROPIC, {}, recorder, lambda _: placement).decide(GUARDS)
    return decision.end if isinstance(decision, Stop) else None


def test_runs_from_many_threads_get_the_verdicts_of_their_file():
    recorder = Recorder(None, "many", Limits(), Settings())
    for run in range(8):
        recorder.record(*opening(run))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda run: [*map(recorder.record, turns(run, 10 + run))], range(8)))
    recorder.close(End(outcome="capped"))
    verdicts = recorder.verdicts()
    assert [(v.turns, v.rule) for v in verdicts] == [(10 + n, "empty-result") for n in range(8)]
    assert verdicts == list(diagnose(recorder.path))


def test_with_no_path_and_no_name_a_run_is_diagnosed_and_no_file_is_written():
    recorder = Recorder(None)
    recorder.record(*opening(0), *turns(0, 10))
    recorder.close(End(outcome="capped"))
    assert recorder.verdicts()[0].rule == "empty-result"
    assert (recorder.destination.incomplete, Path("traces").exists()) == (False, False)


def test_steps_count_by_run_and_cost_over_the_recording():
    recorder = Recorder(None, "limits", Limits(max_steps=3, max_cost=0.0045), Settings())
    recorder.record(*opening(0), *opening(1), *turns(0, 3), *turns(1, 1))
    assert (stop_for(recorder, 0).reason, stop_for(recorder, 1)) == ("max_steps", None)
    recorder.record(*turns(1, 1, first=1))
    assert (stop_for(recorder, 1).reason, recorder.runs[1].end.run) == ("max_cost", 1)


def test_an_inherited_past_is_written_but_not_counted():
    recorder = Recorder(None, "fork", Limits(max_steps=1, max_cost=0.001), Settings())
    recorder.inherit(*opening(0), *turns(0, 3))
    assert (stop_for(recorder, 0), len(lines_in(recorder.path, "message"))) == (None, 7)


def test_a_cost_cap_ends_a_run_whose_model_has_no_price():
    recorder = Recorder(None, "unpriced", Limits(max_cost=1), Settings())
    recorder.record(*opening(0, "home-made"))
    assert "No price is known" in stop_for(recorder, 0).detail


def test_a_run_ends_once():
    recorder = Recorder(None, "ended", Limits(), Settings())
    recorder.record(*opening(0), End(outcome="finished"), *turns(0, 1))
    recorder.close(End(outcome="interrupted"))
    assert lines_in(recorder.path)[-1]["outcome"] == "finished"


def test_recorders_started_at_once_get_different_files():
    with ThreadPoolExecutor(8) as pool:
        paths = set(
            pool.map(
                lambda _: Recorder(None, "What's ../up?", Limits(), Settings()).path, range(16)
            )
        )
    assert paths == set(Path("traces").glob("*-whats-up*.jsonl"))
    assert len(paths) == 16


def test_an_existing_file_is_refused_and_left_alone():
    Path("kept.jsonl").write_text("kept")
    with pytest.raises(AgentloopError, match="never overwrites"):
        Recorder(
            Path("kept.jsonl"),
            "",
            Limits(),
            Settings(),
            destination=partial(Destination, required=False),
        )
    assert Path("kept.jsonl").read_text() == "kept"


@pytest.fixture
def read_only(monkeypatch):
    """By substitution, since the tests may run as root, whom no file mode stops."""

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", refuse)


@pytest.mark.usefixtures("read_only")
def test_a_read_only_folder_is_an_error_or_only_a_warning(caplog):
    with pytest.raises(AgentloopError, match=r"cannot write the trace .* Read-only file system"):
        Recorder(None, "", Limits(), Settings())
    recorder = Recorder(
        None, "", Limits(guard=True), Settings(), destination=partial(Destination, required=False)
    )
    recorder.record(*opening(0), *turns(0, 9))
    assert (stop_for(recorder, 0).outcome, len(caplog.records)) == ("stopped", 1)
