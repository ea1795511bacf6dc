"""Which of a program's runs a fork takes for the forked one, and what it says of it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import NamedTuple

import anthropic
import pytest
from bare_agent import command
from loopback import HANG, KEY, Loopback, calls, overloaded

import agentloop
from agentloop.agent.scripted.server import say
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Response
from agentloop.capture.limits import Limits
from agentloop.capture.program import Background, Job, record_program
from agentloop.capture.proxy.routes import RoutingOptions
from agentloop.capture.recorder import Recorder
from agentloop.replay.fork import ForkPoint
from agentloop.replay.fork_program import ProgramFork
from agentloop.replay.recorded import LoadedLog

STUCK, HEALTHY = "'Find the refund policy.', '[]'", "'Find the opening hours.'"
SEARCH = [("search", {"query": "it"})]


def model(request):
    """Searches until something is found, or it is told to give up."""
    latest = str(request["messages"][-1])
    return "Done." if "Found" in latest or "Give up" in str(request) else say(calls=SEARCH)


def stamped(arguments):
    task, _, rest = arguments.partition(",")
    return f"solve(stamped({task}),{rest})"


def record(code, step=model):
    with Loopback(step) as api:
        job = Job.plan(command(code), RoutingOptions(base_url=api.url))
        record_program(job, Recorder(Path("t.jsonl"), "", Limits()))


class Forked(NamedTuple):
    verdict: object
    doubt: object
    requests: list


def fork(code, *steps, run=None, turn=None, results=(), edit=None):
    point = ForkPoint.choose(LoadedLog.load("t.jsonl", print), run, turn, results)
    with Loopback(*steps or [model]) as api:
        program = ProgramFork(point, print, edit)
        job = Job.plan(command(code), RoutingOptions(base_url=api.url))
        _, verdict = program.carry_out(job, Recorder(None, "fork", Limits()))
    return Forked(verdict, program.doubt, api.requests)


def with_note(_api, request):
    *earlier, latest = request["messages"]
    content = latest["content"]
    content = [{"type": "text", "text": content}] if isinstance(content, str) else content
    noted = {**latest, "content": [*content, {"type": "text", "text": "Give up."}]}
    return {**request, "messages": [*earlier, noted]}


@pytest.mark.parametrize("turn", [0, 3])
@pytest.mark.parametrize(
    "tasks",
    [
        (STUCK, HEALTHY),
        ("'Refund order 17.', '[]'", "'Refund order 18.'"),
        ("'Fly from Oslo to Rome.', '[]'", "'Fly from Rome to Oslo.'"),
        ("'Go.', '[]', max_tokens=1", "'Go.', max_tokens=2"),
        ("'查找退款政策', '[]'", "'查找营业时间'"),
        (
            "'Open 0b0e8c1e-1111-4111-8111-111111111111', '[]'",
            "'Open 0b0e8c1e-2222-4222-8222-222222222222'",
        ),
    ],
)
def test_stamped_tasks_in_another_order_are_told_apart(tasks, turn):
    record("\n".join(map(stamped, tasks)))
    forked = fork("\n".join(map(stamped, reversed(tasks))), turn=turn)
    assert (forked.verdict.run, forked.verdict.runaway) == (1, True)
    assert forked.doubt is None


def test_a_fix_is_confirmed_whatever_the_order():
    record(f"{stamped(STUCK)}; {stamped(HEALTHY)}")
    fixed = stamped(STUCK + ", system='Give up.'")
    forked = fork(f"{stamped(HEALTHY)}; {fixed}")
    assert (forked.verdict.run, forked.verdict.outcome, forked.doubt) == (1, "finished", None)
    assert len(forked.requests) == 1


def test_a_new_task_that_comes_first_is_not_taken_for_the_forked_one():
    record(f"solve({STUCK})")
    forked = fork(f"solve({HEALTHY}); {stamped(STUCK)}")
    assert (forked.verdict.run, forked.verdict.runaway, forked.doubt) == (1, True, None)


@pytest.mark.parametrize("instead", ["'Find the branch manager.'", "'Say hello.'"])
def test_another_task_in_its_place_leaves_a_doubt(instead):
    record(f"solve({HEALTHY}); solve({STUCK})")
    forked = fork(f"solve({HEALTHY}); solve({instead})")
    assert "No run opened with" in forked.doubt


def test_a_healthy_task_alone_or_twice_forks_nothing():
    record(f"{stamped(STUCK)}; {stamped(HEALTHY)}")
    assert fork(f"{stamped(HEALTHY)}; {stamped(HEALTHY)}").verdict is None


@pytest.mark.parametrize("turn", [0, 1, 3])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("change", ["", ", system='Be brief.'"])
def test_one_opening_with_different_results_is_never_called_fixed(order, turn, change):
    record("solve('Go.', '[]'); solve('Go.')")
    runs = [f"solve('Go.', '[]'{change})", f"solve('Go.'{change})"][::order]
    forked = fork("; ".join(runs), turn=turn)
    assert (forked.verdict.run, forked.verdict.runaway) == (int(order < 0), True)
    assert forked.doubt is None or not turn


@pytest.mark.parametrize("order", [1, -1])
def test_a_result_is_replaced_in_the_twin_that_had_it(order):
    record("solve('Go.', '[]'); solve('Go.', 'Found one.')")
    runs = ["solve('Go.', '[]')", "solve('Go.', 'Found one.')"][::order]
    forked = fork("; ".join(runs), results=["1=Found none."])
    assert (forked.verdict.run, forked.verdict.outcome) == (int(order < 0), "finished")
    assert (forked.doubt, len(forked.requests)) == (None, 1)


def test_the_command_says_so_when_it_is_unsure(cli):
    record("solve('Go.', '[]'); solve('Go.')")
    with Loopback(model) as api:
        done = cli("fork", "t.jsonl", "--", *command("solve('Go.')"), env=api.env)
    assert "Not sure which run is the forked one. It opens like 1 other" in done.stderr
    assert "now ends" not in done.stderr


@pytest.mark.parametrize("task", ["f'Task {n}.'", "stamped(f'Task {n}.')", "'The same.'"])
def test_only_the_forked_run_of_many_goes_live(task):
    code = f"for n in range(40): solve({task})"
    record(code)
    forked = fork(code, run=0, turn=1)
    assert (len(forked.requests), forked.verdict.run, forked.verdict.outcome) == (1, 0, "finished")


@pytest.mark.parametrize("turn", [0, 2])
def test_an_edit_reaches_each_live_request_of_the_forked_run_alone(turn):
    record(f"solve({STUCK}); solve({HEALTHY})")
    code = f"""
try: solve({STUCK}, turns=3)
except OSError: pass
solve({HEALTHY}, 'Found another.')
"""
    forked = fork(code, turn=turn, edit=with_note)
    assert ["Give up" in str(request) for request in forked.requests] == [True, False]
    assert (forked.verdict.outcome, forked.verdict.turns) == ("finished", turn + 1)


def test_the_retry_of_an_edited_opening_is_the_same_run():
    record(f"solve({STUCK})")
    code = f"try: solve({STUCK})\nexcept OSError: solve({STUCK})"
    forked = fork(code, overloaded(), model, turn=0, edit=with_note)
    assert (forked.verdict.outcome, forked.doubt) == ("finished", None)
    assert forked.requests[0] == forked.requests[1]


@pytest.mark.parametrize(
    ("name", "description", "outcome"),
    [
        ("final_answer", "", "finished"),
        ("deliver", "Call this when you are done.", "finished"),
        ("declared", "", "finished"),
        ("lookup", "Look something up.", "unknown"),
    ],
)
def test_a_run_may_end_by_a_finish_tool(name, description, outcome):
    Path("pyproject.toml").write_text('[tool.agentloop]\nfinish-tools = ["declared"]')
    tool = {"name": name, "description": description, "input_schema": {"type": "object"}}
    code = f"solve({STUCK}, tools=[*TOOLS, {tool}], ends_with={name!r})"
    record(code)
    forked = fork(code, calls((name, {"answer": "None."})), turn=2)
    assert (forked.verdict.outcome, forked.verdict.runaway) == (outcome, False)
    assert agentloop.diagnose(forked.verdict.source)[0].outcome == outcome


def test_a_finish_tool_that_is_ignored_ends_nothing():
    record(f"solve({STUCK})")
    forked = fork(f"solve({STUCK})", calls(("final_answer", {"answer": "None."})))
    assert forked.verdict.runaway


def test_forks_run_side_by_side_in_the_background_until_cancelled(capfd):
    record(f"solve({STUCK})")
    point = ForkPoint.choose(LoadedLog.load("t.jsonl", print), None, None, [])
    cancelled, numbers = threading.Event(), count()

    def sample(api, output):
        job = Job.plan(
            command(f"print('Hi.', flush=True); solve({STUCK})"), RoutingOptions(base_url=api.url)
        )
        recorder = Recorder(Path(f"{next(numbers)}.jsonl"), "", Limits())
        job = job._replace(background=Background(cancelled, output))
        recording, verdict = ProgramFork(point, print).carry_out(job, recorder)
        return recording.status, verdict.outcome

    with (
        Loopback("Done.") as quick,
        Loopback(HANG) as slow,
        Path("output").open("wb") as output,
        ThreadPoolExecutor() as pool,
    ):
        samples = pool.submit(sample, quick, output), pool.submit(sample, slow, None)
        assert samples[0].result(60) == (0, "finished")
        assert slow.hanging.wait(60)
        cancelled.set()
        assert samples[1].result(60) == (130, "interrupted")
    assert (Path("output").read_text(), capfd.readouterr().out) == ("Hi.\n", "")


def test_a_reply_that_was_cut_short_is_never_asked_for_again_as_a_kept_turn(cli):
    stream = ANTHROPIC.write_reply(say("Read on."), {"stream": True}).body
    cut = stream.partition(b"event: content_block_stop")[0]
    messages = [{"role": "user", "content": "Read the book."}]
    with Loopback(Response(200, {"content-type": "text/event-stream"}, cut)) as api:
        plain = anthropic.Anthropic(base_url=api.url, api_key=KEY)
        with agentloop.record(plain, path="t.jsonl") as client:
            for page in "abcd":
                asked = {"model": "m", "max_tokens": 9, "messages": messages, "stream": True}
                with client.messages.create(**asked) as events:
                    next(each for each in events if each.type == "content_block_delta")
                messages.append({"role": "assistant", "content": "Read on."})
                messages.append({"role": "user", "content": page})

    program = ["--", *command(f"post({messages[:1]})")]
    with Loopback("Done.") as api:
        done = cli("fork", "t.jsonl", "--turn", 2, *program, env=api.env)
        assert (done.returncode, api.requests) == (2, [])
        assert "the reply of turn 0 was cut short" in done.stderr
        assert cli("fork", "t.jsonl", "--turn", 0, *program, env=api.env).returncode == 0
        assert cli("fork", "t.jsonl", "--turn", 2, env=api.env).returncode == 0
