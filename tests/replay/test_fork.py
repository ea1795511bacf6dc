from pathlib import Path

import bare_agent
import pytest
from loopback import Loopback, calls
from recorded import lines_in
from threads import threaded

import agentloop
from agentloop.agent.scripted.server import say
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.errors import AgentloopError
from agentloop.replay.comparison import Comparison
from agentloop.replay.edits import stale_thinking
from agentloop.replay.fork import ForkPoint
from agentloop.replay.fork_loop import LoopFork
from agentloop.replay.recorded import LoadedLog
from agentloop.replay.replay_loop import replay_loop

FRUITLESS = calls(("search", {"query": "refunds"}))
USEFUL = calls(("search", {"query": "returns"}))


def search(query: str) -> str:
    """Search."""
    return {"refunds": "[]", "keys": "sk-ant-abcdefgh12345"}.get(query, f"All about {query}.")


def thinking(signature, query):
    def step(_request):
        reply = say(calls=[("search", {"query": query})])
        reply.content.insert(0, {"type": "thinking", "thinking": "", "signature": signature})
        return reply

    return step


def blocks(request, kind):
    contents = (each["content"] for each in request["messages"] if type(each["content"]) is list)
    return [block for content in contents for block in content if block["type"] == kind]


def replays(path):
    playback = replay_loop(LoadedLog.load(str(path), print).run(0), None, Comparison())
    return playback.replies and not playback.divergence


@pytest.fixture
def fork(cli):
    """Forks into `fork.jsonl` against a server. Returns the process and the live requests."""

    def run(arguments, *steps):
        with Loopback(*steps) as api:
            return cli("fork", "-o", "fork.jsonl", *arguments, env=api.env), api.requests

    return run


def test_a_fork_with_the_fix_that_a_verdict_names_ends(examples, cli):
    commands = {
        "forced-tool-choice": ["--tool-choice", "auto"],
        "empty-result": ["--result", "1=Nothing matched."],
        "tool-outage": ["--result", "1=Still down. Do not retry."],
    }
    for rule, change in commands.items():
        done = cli("fork", examples / f"{rule}.jsonl", *change)
        assert (done.returncode, "The run now ends" in done.stderr) == (0, True), done.stderr
        assert rule != "forced-tool-choice" or done.stdout == "The answer is 33021.\n"
    assert [bool(replays(path)) for path in Path("traces").iterdir()] == [True] * len(commands)


def test_a_fork_stands_alone_names_its_parent_and_counts_limits_anew(examples, fork):
    parent = examples / "forced-tool-choice.jsonl"
    done, _ = fork([parent, "--max-steps", "7"])
    assert (done.returncode, "still runs away" in done.stderr) == (1, True)
    (start,) = lines_in("fork.jsonl", "run")
    assert start["parent"] == {"trace": str(parent), "run": 0, "turn": 2}
    (old,), (new,) = agentloop.load(parent), agentloop.load("fork.jsonl")
    assert new.turns == 2 + 7
    assert [new.request(turn) for turn in range(3)] == [old.request(turn) for turn in range(3)]


def test_a_fork_with_no_change_runs_away_again_and_does_not_count_the_time_between(examples, fork):
    done, _ = fork([examples / "empty-result.jsonl"])
    (verdict,) = agentloop.diagnose("fork.jsonl")
    assert (done.returncode, verdict.rule) == (1, "empty-result")
    times = [line["time"] for line in lines_in("fork.jsonl")[1:]]
    assert times[0] > lines_in(examples / "empty-result.jsonl")[-1]["time"]


def test_what_is_not_changed_is_as_recorded(looped, fork):
    options = {"system": "Be brief.", "model": "old", "max_tokens": 77, "max_steps": 7}
    path = looped(USEFUL, FRUITLESS, tools=[search], **options)
    done, requests = fork([path, "--model", "new"], USEFUL, FRUITLESS)
    assert requests[0] == agentloop.load(path)[0].request(1) | {"model": "new"}
    results = [block["content"] for block in blocks(requests[-1], "tool_result")]
    assert results[:3] == ["All about returns.", "All about returns.", "[]"]
    assert (done.returncode, len(requests)) == (1, 7)


def test_a_replaced_result_stands_and_a_new_call_needs_the_tools(looped, fork):
    path = looped(USEFUL, FRUITLESS, tools=[search], max_steps=7)
    first = agentloop.load(path)[0].messages[1].content[0]["id"]
    options = ["--result", "1=No match: a=b.", "--result", f"{first}=By id."]
    done, requests = fork([path, *options], FRUITLESS, calls(("search", {"query": "other"})))
    results = [block["content"] for block in blocks(requests[1], "tool_result")]
    assert results == ["By id.", "No match: a=b.", "No match: a=b."]
    assert done.returncode == 1
    assert 'search({"query": "other"}), for which the trace has no result' in done.stderr
    (run,) = agentloop.load("fork.jsonl")
    assert run.request(1) == agentloop.load(path)[0].request(1)
    assert [run.request(2), run.request(3)] == requests
    assert replays("fork.jsonl")


def test_fixed_tools_are_run(looped, fork):
    Path("fixed.py").write_text('def search(query: str):\n    "Search."\n    return "No match."')
    path = looped(FRUITLESS, tools=[search], max_steps=7)
    done, requests = fork([path, "--tools", "fixed.py"], FRUITLESS, "There is none.")
    assert (done.returncode, done.stdout) == (0, "There is none.\n")
    assert [block["content"] for block in blocks(requests[1], "tool_result")] == ["No match."]


def test_a_call_that_never_returned_can_be_given_a_result(examples, fork):
    lines = (examples / "healthy.jsonl").read_text().splitlines(keepends=True)
    hung = [n for n, line in enumerate(lines) if '"tool_start"' in line][1]
    Path("killed.jsonl").write_text("".join(lines[: hung + 1]))
    with pytest.raises(AgentloopError, match="--result 1=TEXT, or fork at --turn 0"):
        LoopFork(ForkPoint.choose(LoadedLog.load("killed.jsonl", print), 0, 1, []), {}, None)
    assert fork(["killed.jsonl", "--result", "1=72"])[0].stdout == "The answer is 150.\n"


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--tool-choice", "auto", "--max-tokens", "9"], ["a", "b"]),
        (["--result", "0=Other."], ["a"]),
        (["--system", "Other."], []),
    ],
)
def test_thinking_is_dropped_after_an_edit_or_a_secret(looped, fork, options, kept):
    steps = thinking("a", "returns"), thinking("b", "keys"), thinking("c", "refunds"), "Done."
    _, (request,) = fork([looped(*steps, tools=[search]), "--turn", "3", *options], "Done.")
    assert [block["signature"] for block in blocks(request, "thinking")] == kept
    assert agentloop.load("fork.jsonl")[0].request(3) == request


def test_a_moved_cache_marker_spoils_no_signature():
    reply = {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "d"}]}
    recorded = {"system": "Hi.", "messages": [reply]}
    marked = [{"type": "text", "text": "Hi.", "cache_control": {"type": "ephemeral"}}]
    assert stale_thinking(ANTHROPIC, recorded, recorded | {"system": marked}) == set()
    assert stale_thinking(ANTHROPIC, recorded, recorded | {"tools": [{"name": "new"}]}) == {"d"}


@pytest.mark.parametrize(
    ("turn", "results", "message"),
    [
        (None, [], "has no onset"),
        (4, [], "from 0 to 3"),
        (None, ["9=x"], "there is no call 9"),
        (None, ["x"], "CALL=TEXT"),
        (1, ["2=x"], "does not keep"),
    ],
)
def test_a_fork_that_cannot_start(examples, turn, results, message):
    log = LoadedLog.load(str(examples / "healthy.jsonl"), print)
    with pytest.raises(AgentloopError, match=message):
        ForkPoint.choose(log, None, turn, results)


def test_a_file_that_the_trace_names_is_not_opened(examples, fork):
    text = (examples / "empty-result.jsonl").read_text()
    Path("t.jsonl").write_text(text.replace('"model":"scripted"', '"model":"scripted:s.json"'))
    done, _ = fork(["t.jsonl"])
    assert (done.returncode, "add --model scripted:s.json" in done.stderr) == (2, True)
    assert not Path("fork.jsonl").exists()


def test_a_fixed_program_is_served_up_to_the_onset_and_then_goes_live(proxied, program, fork):
    aside = "print(plain(anthropic.Anthropic(), 'An aside.')); "
    steps = "Aside.", thinking("a", "returns"), FRUITLESS
    proxied(program(aside + "run('plain')"), *steps, options=["--max-steps", "7"])
    fixed = aside + "SETTINGS['system'] = 'Give up.'; print(run('plain'))"
    done, requests = fork(["t.jsonl", *program(fixed)], thinking("b", "refunds"), "No policy.")
    assert (done.returncode, done.stdout) == (0, "Aside.\nNo policy.\n")
    assert [len(request["messages"]) for request in requests] == [3, 5]
    assert [block["signature"] for block in blocks(requests[1], "thinking")] == ["b"]
    assert "differs from the recording in system" in done.stderr
    assert "The run now ends: finished after 3 turns (before: capped after 7 turns)" in done.stderr
    assert "--run-a 1 --run-b 1" in done.stderr
    assert [run.turns for run in agentloop.load("fork.jsonl")] == [1, 3]


def test_a_thread_that_no_server_holds_is_sent_in_full(proxied, program, fork):
    agent = program("print(run('tool_runner'))")
    proxied(agent, *threaded(USEFUL, FRUITLESS), options=["--max-steps", "7"])
    steps = threaded(USEFUL, "No policy.")
    done, (first, second) = fork(["t.jsonl", "--result", "1=No match.", *agent], *steps)
    assert (done.returncode, done.stdout) == (0, "No policy.\n")
    assert (first["thread"], first["tools"][0]["name"]) == ({"type": "create"}, "search")
    results = [block["content"] for block in blocks(first, "tool_result")]
    assert results == ["All about returns.", "No match."]
    assert (second["thread"]["type"], len(second["messages"])) == ("continue", 1)
    assert [run.turns for run in agentloop.load("fork.jsonl")] == [4]

    Path("fork.jsonl").unlink()
    done, (request,) = fork(["t.jsonl", "--result", "1=No match."], "From our loop.")
    assert (done.stdout, len(request["messages"])) == ("From our loop.\n", 5)


def test_a_fault_of_the_users_loop_is_not_called_mended_by_ours(proxied, fork):
    forgets = """said = [{'role': 'user', 'content': 'Go.'}]
said.append({'role': 'assistant', 'content': (reply := post(said))})
said.append({'role': 'user', 'content': [{'type': 'tool_result', 'tool_use_id': reply[0]['id']}]})
for _ in range(9):
    post(said)"""
    proxied(["--", *bare_agent.command(forgets)], FRUITLESS)
    done, requests = fork(["t.jsonl", "--turn", "5"], "Done.")
    assert [len(request["messages"]) for request in requests] == [3]
    assert ("now ends" in done.stderr, "your own loop" in done.stderr) == (False, True)


def test_a_reply_that_ended_nothing_in_the_log_does_not_end_its_fork(proxied, fork):
    goes_on = """said = [{'role': 'user', 'content': 'Go.'}]
for _ in range(9):
    said += [{'role': 'assistant', 'content': post(said)}, {'role': 'user', 'content': 'Go on.'}]"""
    without_a_call = calls(text="I will search now.", stop_reason="tool_use")
    proxied(["--", *bare_agent.command(goes_on)], without_a_call)
    done, _ = fork(["t.jsonl"], without_a_call)
    assert (done.returncode, "continues the stall" in done.stderr) == (1, True)


def test_the_provider_is_not_asked_to_call_the_users_servers(proxied):
    remote = {"type": "mcp_toolset", "mcp_server_name": "crm"}
    code = f"solve('Go.', '[]', tools=[*TOOLS, {remote}])"
    proxied(["--", *bare_agent.command(code)], FRUITLESS)
    forked = LoopFork(ForkPoint.choose(LoadedLog.load("t.jsonl", print), None, None, []), {}, None)
    assert forked.agent.definitions == bare_agent.TOOLS
    assert "MCP servers are left out" in forked.assumed[-1]
