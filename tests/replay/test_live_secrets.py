"""A tool that really runs gets the real value of a masked secret, or is not run."""

import json
import re
from pathlib import Path

import anthropic
import bare_agent
import foreign_agent
import providers
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled_texts import ORDINARY, SECRETS, clear
from loopback import Loopback, calls
from providers import agents

import agentloop
from agentloop.replay.comparison import Comparison
from agentloop.replay.live_secrets import LiveSecrets
from agentloop.trace.secrets import PLACEHOLDER, Masker

SECRET = "hunter2-Winter"
TRACE = "t.jsonl"
READ = calls(("search", {"query": ".env"}))
LOG_IN = calls(("search", {"query": f"login {SECRET}"}))
INVENT = calls(("search", {"query": "echo NEW_PASSWORD=made-up-1"}))

TOOL = '''
import os

def search(query: str) -> str:
    """Search."""
    with open("ran.txt", "a") as ran:
        print(query, file=ran)
    secret = os.environ.get("LIVE", "hunter2-Winter")
    return f"A_PASS=other-one-1\\nDB_PASSWORD={secret}\\n" if query == ".env" else "Denied."
'''
AGENT = """
from tools import search
sys.tracebacklimit = 0
messages = [{"role": "user", "content": os.environ.get("TASK", "Go.")}]
for _ in range(9):
    reply = post(messages)
    if reply[-1]["type"] != "tool_use":
        break
    result = {"type": "tool_result", "tool_use_id": reply[-1]["id"]}
    result["content"] = search(**reply[-1]["input"])
    messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": [result]}]
"""
PROGRAM = ["--", *bare_agent.command(AGENT)]
OWN_TOOLS = ["--tools", "tools.py"]
BOTH = pytest.mark.parametrize("code", [PROGRAM, OWN_TOOLS], ids=["program", "loop"])


def ran():
    """The queries that the tool has had since this was last asked."""
    path = Path("ran.txt")
    queries = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return queries


@pytest.fixture
def record(cli):
    def record(code, *steps):
        Path("tools.py").write_text(TOOL)
        prompt = ["Go.", "--max-steps", "9"] if code is OWN_TOOLS else []
        with Loopback(*steps) as api:
            cli("record", *prompt, "-o", TRACE, *code, env=api.env)
        assert not re.search("hunter2|made-up", Path(TRACE).read_text())
        return ran()

    return record


@BOTH
def test_a_replay_gives_the_tool_the_live_value(record, cli, monkeypatch, code):
    recorded = record(code, READ, LOG_IN, "Done.")
    assert (cli("replay", TRACE, *code).returncode, ran()) == (0, recorded)
    monkeypatch.setenv("LIVE", "dummy")
    assert (cli("replay", TRACE, *code).returncode, ran()) == (0, [".env", "login dummy"])


@BOTH
def test_a_replay_stops_at_a_value_that_it_cannot_know_until_that_is_given(
    record, cli, monkeypatch, code
):
    recorded = record(code, READ, INVENT, "Done.")
    done = cli("replay", TRACE, *code)
    assert (done.returncode, ran()) == (1, [".env"])
    said = re.search(r"turn 1: .* holds the masked secret .* Set (\w+)", done.stdout + done.stderr)
    monkeypatch.setenv(said[1], "made-up-1")
    assert (cli("replay", TRACE, *code).returncode, ran()) == (0, recorded)


def test_a_replay_that_runs_no_tool_needs_no_value(record, cli):
    record(OWN_TOOLS, READ, INVENT, "Done.")
    assert (cli("replay", TRACE).returncode, ran()) == (0, [])


@pytest.mark.parametrize(("tools", "status"), [("TOOLS", 0), ("[]", 1)])
def test_text_counts_as_an_action_where_no_tool_is_offered(proxied, cli, tools, status):
    code = f"sys.tracebacklimit = 0; post([{{'role': 'user', 'content': 'Go.'}}], tools={tools})"
    command = ["--", *bare_agent.command(code)]
    proxied(command, "```sh\nmysql -pmade-up-1\n```")
    assert cli("replay", TRACE, *command).returncode == status


def test_a_trace_of_an_earlier_release_replays_with_its_clear_values_and_its_hashes(record, cli):
    recorded = record(PROGRAM, READ, LOG_IN, "Done.")
    trace = Path(TRACE).read_text()
    other, secret = dict.fromkeys(re.findall(PLACEHOLDER, trace.partition('"role"')[2]))
    Path(TRACE).write_text(trace.replace(other, "other-one-1").replace(secret, "[masked:0123abcd]"))
    assert (cli("replay", TRACE, *PROGRAM).returncode, ran()) == (0, recorded)


def test_a_forked_program_gets_live_values_and_its_trace_keeps_the_placeholders(record, cli):
    record(PROGRAM, READ, LOG_IN, "Done.")
    with Loopback(LOG_IN, "Done.") as api:
        env = api.env | {"TASK": "Go on, please."}
        done = cli("fork", TRACE, "--turn", "2", "-o", "fork.jsonl", *PROGRAM, env=env)
    assert (done.returncode, ran()) == (0, [".env", f"login {SECRET}", f"login {SECRET}"])
    assert "[masked:" not in str(api.requests)
    fork, parent = Path("fork.jsonl").read_text(), Path(TRACE).read_text()
    assert SECRET not in fork
    assert set(re.findall(f"login ({PLACEHOLDER})", fork)) < set(re.findall(PLACEHOLDER, parent))


def test_a_forked_program_is_stopped_at_a_value_that_cannot_be_known(record, cli):
    record(PROGRAM, READ, INVENT, "Done.")
    with Loopback("Done.") as api:
        done = cli("fork", TRACE, "--turn", "2", *PROGRAM, env=api.env)
    assert (done.returncode, ran(), api.requests) == (2, [".env"], [])
    assert "the reply of turn 1 was not served" in done.stderr


def repeats_its_call(request):
    call = next(each for each in request["messages"][-2]["content"] if each["type"] == "tool_use")
    return calls((call["name"], call["input"]))(request)


def test_a_placeholder_that_a_live_model_copies_is_not_given_to_a_tool(record, cli):
    record(OWN_TOOLS, READ, LOG_IN, "Done.")
    with Loopback(repeats_its_call) as api:
        done = cli("fork", TRACE, "--turn", "2", *OWN_TOOLS, env=api.env)
    assert (done.returncode, ran()) == (1, [])
    assert "search was not run" in done.stdout + done.stderr


def test_a_log_in_clear_is_masked_for_the_model_and_not_for_the_tool(record, cli):
    record(OWN_TOOLS, READ, LOG_IN, "Done.")
    trace = re.sub(f"(?<=D=|n ){PLACEHOLDER}", SECRET, Path(TRACE).read_text())
    Path(TRACE).write_text(trace)
    with Loopback(repeats_its_call, "Done.") as api:
        done = cli("fork", TRACE, "--turn", "2", *OWN_TOOLS, env=api.env)
    assert (done.returncode, ran(), SECRET in str(api.requests)) == (0, [f"login {SECRET}"], False)


def test_prove_sees_that_a_program_repeats_a_call_with_a_secret(record, cli):
    record(PROGRAM, READ, LOG_IN)
    options = ["--note", "Stop.", "--samples", "1", "--format", "json"]
    with Loopback(LOG_IN) as api:
        done = cli("prove", TRACE, *options, *PROGRAM, env=api.env)
    assert [arm["stuck"] for arm in json.loads(done.stdout)["arms"]] == [1, 1]
    assert set(ran()) == {".env", f"login {SECRET}"}


def test_prove_runs_no_tool_on_a_placeholder(record, cli):
    record(OWN_TOOLS, READ, LOG_IN)
    with Loopback(repeats_its_call) as api:
        done = cli("prove", TRACE, "--samples", "1", *OWN_TOOLS, env=api.env)
    assert (done.returncode, ran(), "search was not run" in done.stderr) == (2, [], True)


def test_prove_does_not_take_a_masked_result_for_a_changed_tool(record, cli):
    record(OWN_TOOLS, READ)
    with Loopback(READ) as api:
        done = cli("prove", TRACE, "--samples", "1", "--format", "json", *OWN_TOOLS, env=api.env)
    names = [arm["name"] for arm in json.loads(done.stdout)["arms"]]
    assert (names[0], "tools" in names) == ("control", False)


@pytest.mark.parametrize("style", ["chat_streaming", "responses_chained", "gemini_plain"])
def test_the_fixture_restores_a_value_on_each_api(
    agentloop_recorder, pointed_at, monkeypatch, style
):
    queries, value = [], 'pass "phrase\\ 1'

    def search(query: str) -> str:
        """Search the handbook."""
        queries.append(query)
        return f"password: '{value}'"

    monkeypatch.setattr(agents, "search", search)
    steps = [providers.calls(("search", {"query": q})) for q in ("a", f"--password '{value}'")]
    with providers.Provider(*steps, "Done.") as server:
        pointed_at(server)
        agents.run(style, lambda client: agentloop.record(client, path=TRACE))
    assert "phrase" not in Path(TRACE).read_text()
    agents.run(style, lambda client: agentloop_recorder.replay(client, TRACE))
    assert queries == ["a", f"--password '{value}'"] * 2


def test_runs_that_differ_only_in_a_secret_each_get_their_own(agentloop_recorder, monkeypatch):
    def log_in(request):
        task = request["messages"][0]["content"]
        return calls(("search", {"query": task}))(request) if request["messages"][1:] == [] else "."

    tasks, queries = ["password='one 1'", "password='two 2'"], []
    monkeypatch.setattr(foreign_agent, "search", lambda query: queries.append(query) or "In.")
    with Loopback(log_in) as api:
        client = anthropic.Anthropic(base_url=api.url, api_key="dummy")
        with agentloop.record(client, path=TRACE) as recorded:
            for task in tasks:
                foreign_agent.plain(recorded, task)
    replayed = agentloop_recorder.replay(client, TRACE)
    for task in reversed(tasks):
        foreign_agent.plain(replayed, task)
    assert queries == [*tasks, *reversed(tasks)]


def test_a_placeholder_does_not_break_the_schema_that_the_value_kept(cli):
    schema = {"type": "object", "properties": {"password": {"type": "string", "maxLength": 14}}}
    code = f"solve('Go.', 'Denied.', tools=[{{'name': 'login', 'input_schema': {schema}}}])"
    with Loopback(calls(("login", {"password": SECRET}))) as api:
        cli("record", "-o", TRACE, "--", *bare_agent.command(code), env=api.env)
    assert agentloop.diagnose(TRACE)[0].cause == "repeated_calls"


@given(st.lists(st.sampled_from(SECRETS + ORDINARY), min_size=1, max_size=5))
def test_any_masked_request_matches_the_live_one_and_is_restored_from_it(cases):
    live = {"system": clear(cases[0]), "messages": [{"content": "\n".join(map(clear, cases))}]}
    recorded, secrets = Masker().value(live), LiveSecrets()
    assert Comparison().is_same(recorded, live)
    secrets.learn(recorded, live)
    assert secrets.restored(recorded) == live
