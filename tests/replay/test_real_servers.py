"""Where `fork` and `prove` send a run, and that they ask as the recorded request did."""

import json
import sys
from pathlib import Path

import pytest
from internet import PROVIDER_HOSTS, Internet
from providers import Provider, calls
from recorded import lines_in
from warm import PYTHON

import agentloop

TESTS = Path(__file__).parents[1]
TRACE = Path("trace.jsonl")
GATEWAY = "llm.corp.test"
KEYS = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], "dummy-own-key")
STUCK = calls(("search", {"query": "refunds"}))
# A client on the standard library starts at once, where an SDK takes a second.
CLIENT = """
import json, os, sys, urllib.request as web
sys.tracebacklimit = 0
history = [{"role": "user", "content": "Find the policy."}]
def turn(url):
    body = json.dumps({"model": "claude-haiku-4-5", "max_tokens": 9, "messages": history}).encode()
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
    reply = json.load(web.urlopen(web.Request(url + "/v1/messages", body, headers)))["content"]
    result = {"type": "tool_result", "tool_use_id": reply[0]["id"], "content": "[]"}
    history.extend([{"role": "assistant", "content": reply}, {"role": "user", "content": [result]}])
"""
LOOPING = "while 1: turn(sys.argv[1].replace('default', '') or os.environ['ANTHROPIC_BASE_URL'])"
MOVING = CLIENT + "for host in sys.argv[1:]: turn('https://' + host)"
APP = ["--", sys.executable, "-c", CLIENT + LOOPING]


@pytest.fixture
def internet():
    with Provider(STUCK) as api, Internet(dict.fromkeys([*PROVIDER_HOSTS, GATEWAY], api)) as proxy:
        proxy.api = api
        yield proxy


@pytest.fixture
def run(cli, internet):
    def run(*arguments, **variables):
        internet.hosts.clear()
        internet.api.seen.clear()
        return cli(*arguments, env=internet.env | KEYS | variables)

    return run


@pytest.fixture
def private(run, record_once):
    arguments = ("record", "-o", TRACE, "--guard", *APP, "default")
    record_once(TRACE, GATEWAY, lambda: run(*arguments, ANTHROPIC_BASE_URL=f"https://{GATEWAY}"))


@pytest.mark.usefixtures("private")
@pytest.mark.parametrize("command", ["fork", "prove"])
@pytest.mark.parametrize("rest", [[], ["--model", "claude-opus-4-5"], [*APP, "default"]])
def test_a_run_from_a_private_server_is_refused_by_its_name(run, internet, command, rest):
    done = run(command, TRACE, *rest)
    assert (done.returncode, internet.hosts, list(Path().iterdir())) == (2, [], [TRACE])
    assert f"recorded against {GATEWAY}" in done.stderr


@pytest.mark.usefixtures("private")
def test_it_goes_where_the_user_says(run, internet):
    run("fork", TRACE, "-o", "a.jsonl", "--base-url", f"https://me:hunter2@{GATEWAY}")
    assert (set(internet.hosts), lines_in("a.jsonl", "run")[0]["host"]) == ({GATEWAY}, GATEWAY)
    run("prove", TRACE, "--samples", 1, ANTHROPIC_BASE_URL="https://api.anthropic.com")
    assert set(internet.hosts) == {"api.anthropic.com"}
    run("fork", TRACE, "--host", GATEWAY, *APP, f"https://{GATEWAY}")
    assert set(internet.hosts) == {GATEWAY}
    assert run("fork", TRACE, "--model", "scripted").returncode != 2


@pytest.mark.usefixtures("private")
@pytest.mark.parametrize("flags", [[], ["--base-url", f"https://{GATEWAY}"]])
def test_a_program_that_turns_to_the_provider_after_all_is_stopped(run, internet, flags):
    Path(".env").write_text(f"ANTHROPIC_BASE_URL=https://{GATEWAY}")
    done = run("fork", TRACE, "--turn", 3, *flags, *APP, "https://api.anthropic.com")
    assert (done.returncode, internet.hosts) == (2, [])
    assert f"recorded against {GATEWAY}" in done.stderr


def test_a_run_on_one_providers_compatible_server_is_not_sent_to_another(run, internet):
    google = "generativelanguage.googleapis.com"
    app = [*PYTHON, TESTS / "configured_agent.py", "openai-chat", f"https://{google}/v1"]
    run("record", "-o", TRACE, "--guard", "--", *app)
    done = run("prove", TRACE)
    assert (done.returncode, internet.hosts, f"against {google}" in done.stderr) == (2, [], True)


def test_every_server_of_a_run_counts(run, internet):
    command = ["--", sys.executable, "-c", MOVING, "api.anthropic.com", GATEWAY]
    run("record", "-o", TRACE, "--host", GATEWAY, *command)
    assert GATEWAY in run("fork", TRACE, "--turn", 1).stderr
    assert internet.hosts == []
    assert (run("replay", TRACE, *command).returncode, internet.hosts) == (0, [])


def test_a_replay_of_one_run_is_offline_for_the_others_too(run, internet):
    script = f'$0 -c "$1" {GATEWAY} 2>/dev/null; $0 -c "$1" api.anthropic.com 2>/dev/null'
    command = ["--", "sh", "-c", script, sys.executable, MOVING]
    run("record", "-o", TRACE, "--host", GATEWAY, *command)
    assert (run("replay", TRACE, "--run", 1, *command).returncode, internet.hosts) == (1, [])


def test_a_fork_names_the_apis_that_its_recording_did(run, internet):
    command = [*APP, "default"]  # it fails unless its variable is set
    run("record", "-o", TRACE, "--guard", "--api", "anthropic", *command)
    assert "still runs away" in run("fork", TRACE, *command).stderr


def test_the_loop_and_the_wrapper_record_their_server(internet):
    import anthropic

    url = internet.api.url.replace("//", "//me:hunter2@")
    with agentloop.record(anthropic.Anthropic(base_url=url, api_key="k"), path=TRACE) as client:
        client.messages.create(
            model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}]
        )
    agentloop.run("What is 2 + 2?", model="scripted", path="scripted.jsonl")
    assert lines_in(TRACE, "run")[0]["host"] == internet.api.url.removeprefix("http://")
    assert "host" not in lines_in("scripted.jsonl", "run")[0]


def chat_log(model):
    messages = [{"role": "user", "content": "Find the policy."}]
    for turn in range(6):
        function = {"name": "search", "arguments": '{"query": "refunds"}'}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "[]"},
        ]
    Path("log.json").write_text(json.dumps({"model": model, "messages": messages}))
    return "log.json"


@pytest.mark.parametrize(
    "model", ["Qwen/Qwen3-32B", "openai/gpt-oss-120b", "our-claude-tune", "azure/gpt-4o"]
)
def test_a_log_of_another_makers_model_is_refused(run, internet, model):
    done = run("prove", chat_log(model))
    assert (done.returncode, internet.hosts, model in done.stderr) == (2, [], True)


@pytest.mark.parametrize(
    ("logged", "asked", "path"),
    [
        ("gpt-5-mini", "gpt-5-mini", "/v1/chat/completions"),
        ("gpt-5.6", "gpt-5.6", "/v1/responses"),
        ("openai/gpt-6.3-astra", "gpt-6.3-astra", "/v1/responses"),
        ("openai:gpt-5.2-codex", "gpt-5.2-codex", "/v1/responses"),
        ("openrouter/anthropic/claude-haiku-4-5", "claude-haiku-4-5", "/v1/messages"),
        ("ft:gpt-4o:acme::x1", "ft:gpt-4o:acme::x1", "/v1/chat/completions"),
    ],
)
def test_a_logs_model_is_asked_by_its_own_name_on_an_api_that_takes_it(
    run, internet, logged, asked, path
):
    run("prove", chat_log(logged), "--samples", 1)
    assert {(each.body["model"], each.target) for each in internet.api.seen} == {(asked, path)}
    assert internet.api.rejected == []


MARKING = """
import anthropic, sys
marker = {"cache_control": {"type": "ephemeral"}}
messages = [{"role": "user", "content": "Find it."}]
tools = [{"name": "search", "input_schema": {"type": "object"}, "defer_loading": False, **marker}]
system = [{"type": "text", "text": "Be brief.", **marker}, {"type": "text", "text": "Today."}]
try:
    while True:
        reply = anthropic.Anthropic().beta.messages.create(
            model="claude-haiku-4-5", max_tokens=9, betas=["one-2026", "oauth-2025", "two-2026"],
            tools=tools, system=system, messages=messages)
        if len(messages) > 1: del messages[-1]["content"][0]["cache_control"]
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "[]"}
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": [result | marker]})
except anthropic.BadRequestError: sys.exit(1)
"""


def test_beta_headers_and_cache_markers_are_sent_again_and_move_with_the_history(run, internet):
    run("record", "-o", TRACE, "--guard", "--", *PYTHON, "-c", MARKING)
    recorded = internet.api.seen[2].body
    run("fork", TRACE, "--turn", 2, "--max-steps", 2)
    first, second = internet.api.seen
    assert first.headers["anthropic-beta"] == "one-2026,two-2026"
    assert [first.body[key] for key in ("system", "tools")] == [
        recorded["system"],
        recorded["tools"],
    ]
    for sent in (first.body["messages"], second.body["messages"]):
        assert ["cache_control" in json.dumps(each) for each in sent][-3:] == [False, False, True]


LISTING = f"""
import sys; sys.path.append({str(TESTS)!r})
import openai
from providers.agents import *
listing = {{"type": "additional_tools", "role": "developer", "tools": RESPONSES["tools"]}}
items = [listing, {{"role": "developer", "content": SYSTEM}}, {{"role": "user", "content": TASK}}]
client = openai.OpenAI()
try:
    while responses_carries_on(items, client.responses.create(model="gpt-5-mini", input=items)):
        pass
except openai.BadRequestError: sys.exit(1)
"""


def test_tools_in_the_input_are_tools_however_long_the_run(run, internet):
    run("record", "-o", TRACE, "--max-steps", 40, "--", *PYTHON, "-c", LISTING)
    (setup,) = lines_in(TRACE, "setup")
    assert [tool["name"] for tool in setup["changed"]["tools"]] == ["search"]
    assert setup["changed"]["system"] == "Answer from the handbook."
    listing = internet.api.seen[0].body["input"][0]

    run("prove", TRACE, "--samples", 1)
    assert [each.body["input"][0] for each in internet.api.seen] == [listing] * 4

    run("record", "--guard-mode", "steer", "--", *PYTHON, "-c", LISTING)
    last = internet.api.seen[-1].body
    assert (last["tool_choice"], last["input"][0], "tools" in last) == ("none", listing, False)
