"""Where a program's requests go: each to its own server, and nothing else disturbed."""

import json
import os
import sys
from pathlib import Path

import pytest
from loopback import KEY, Loopback
from providers import GEMINI_KEY, OPENAI_KEY, Provider
from recorded import lines_in

from agentloop.apis.registry import api_named
from agentloop.capture.program import Job, record_program
from agentloop.capture.proxy.routes import RoutingOptions
from agentloop.capture.recorder import Recorder
from agentloop.errors import AgentloopError

TRACE = Path("trace.jsonl")
RECORD = ["record", "-o", TRACE]
CLIENT = """
import json, os, sys, urllib.request as web
sys.tracebacklimit = 0
HI = [{"role": "user", "content": "Hi."}]
def post(variable, path, body, **headers):
    request = web.Request(os.environ[variable] + path, json.dumps(body).encode(), headers)
    return json.load(web.urlopen(request))
def claude(variable="ANTHROPIC_BASE_URL", path="/v1/messages"):
    key = "Bearer " + os.environ["ANTHROPIC_API_KEY"]
    return post(variable, path, {"model": "m", "max_tokens": 9, "messages": HI}, authorization=key)
def openai(path="/chat/completions", **body):
    key = "Bearer " + os.environ.get("OPENAI_API_KEY", "none")
    body = {"model": "m", **(body or {"messages": HI})}
    return post("OPENAI_BASE_URL", path, body, authorization=key)
def gemini():
    key = os.environ["GEMINI_API_KEY"]
    body = {"contents": [{"role": "user", "parts": [{"text": "My key is " + key}]}]}
    return post("GOOGLE_GEMINI_BASE_URL", "/v1beta/models/m:generateContent?key=" + key, body)
"""


def program(code):
    return ["--", sys.executable, "-c", CLIENT + code]


@pytest.fixture
def plan(monkeypatch):
    """By variable, where it leads. Nothing is sent."""

    def planned(*names, base_url=None, command=(), **environment):
        for name in [name for name in os.environ if name.endswith(("_BASE_URL", "_API_BASE"))]:
            monkeypatch.delenv(name)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        options = RoutingOptions(list(map(api_named, names)), base_url)
        routing = Job.plan(list(command), options).routing
        leads = {name: str(route.server) for name, route in routing.variables.items()}
        return leads, " ".join(routing.warnings)

    return planned


def test_only_the_variables_that_the_caller_set_are_redirected(plan):
    assert plan() == ({}, "")
    assert plan(OPENAI_API_BASE="http://own.test/v1")[0] == {
        "OPENAI_API_BASE": "http://own.test/v1"
    }


def test_the_providers_own_url_gets_the_version_that_the_ai_sdk_would_have_added(monkeypatch):
    for url, adds_version in [("https://api.anthropic.com", True), ("https://own.test", False)]:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        route = Job.plan([], RoutingOptions()).routing.variables["ANTHROPIC_BASE_URL"]
        assert route.adds_version == adds_version


def test_a_named_api_has_its_variables_lead_to_its_provider(plan):
    assert plan("anthropic", "openai-chat", "gemini") == (
        {
            "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
            "OPENAI_BASE_URL": "https://api.openai.com/v1",
            "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
            "GEMINI_API_BASE": "https://generativelanguage.googleapis.com/v1beta",
        },
        "",
    )


@pytest.mark.parametrize(
    "name",
    ["OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "OPENAI_API_VERSION"],
)
def test_a_variable_that_would_send_another_servers_key_to_openai_stays_unset(plan, name):
    is_url = name.endswith(("BASE", "POINT"))
    leads, why = plan("openai-chat", **{name: "http://own.test/v1"})
    assert leads == ({name: "http://own.test/v1"} if is_url else {})
    assert (name in why) != is_url


@pytest.mark.parametrize("file", [".env", ".env.production", "prod.env"])
@pytest.mark.parametrize(
    ("line", "is_left"),
    [
        ("OPENAI_BASE_URL=https://own.test/v1", True),
        ("export AZURE_OPENAI_ENDPOINT = 'https://own.test'", True),
        ("# OPENAI_BASE_URL=https://own.test/v1", False),
        ("OPENAI_BASE_URL=\nOPENAI_API_KEY=dummy", False),
    ],
)
def test_a_server_in_a_dotenv_file_is_not_hidden_by_a_named_api(plan, file, line, is_left):
    Path(file).write_text(f"{line}\r\n", "utf-8-sig")
    leads, why = plan("openai-chat")
    assert ("OPENAI_BASE_URL" not in leads, bool(why)) == (is_left, is_left)
    assert "own.test" not in why


def test_a_dotenv_file_beside_the_script_counts_too_and_an_example_does_not(plan):
    Path("agent").mkdir()
    Path("agent/main.py").touch()
    Path("agent/.env").write_text("OPENAI_BASE_URL=https://own.test/v1")
    Path(".env.example").write_text("OPENAI_BASE_URL=https://own.test/v1")
    assert "OPENAI_BASE_URL" in plan("openai-chat")[0]
    assert plan("openai-chat", command=["python", "agent/main.py", "x" * 9000])[0] == {}


@pytest.mark.parametrize(("value", "is_left"), [("true", True), ("FALSE", False), ("0", False)])
def test_a_client_that_the_environment_sends_to_vertex_stays_there(plan, value, is_left):
    assert (not plan("gemini", GOOGLE_GENAI_USE_VERTEXAI=value)[0]) == is_left


def test_a_setting_that_is_no_url_is_left_as_it_is(plan):
    assert plan(OPENAI_BASE_URL="localhost:8000")[0] == {}
    assert plan("openai-chat", OPENAI_BASE_URL="localhost:8000")[0] == {}


@pytest.mark.parametrize(
    ("names", "variables"),
    [
        ((), {"ANTHROPIC_BASE_URL": ""}),
        (("anthropic", "gemini"), {"ANTHROPIC_BASE_URL": ""}),
        (("openai-chat", "openai-responses"), {"OPENAI_BASE_URL": ""}),
        (("gemini",), {"GOOGLE_GEMINI_BASE_URL": "", "GEMINI_API_BASE": "/v1beta"}),
    ],
)
def test_the_base_url_is_that_of_the_one_api_named_and_otherwise_anthropics(plan, names, variables):
    leads, _ = plan(*names, base_url="http://own.test")
    own = {name: url.partition("own.test")[2] for name, url in leads.items() if "own.test" in url}
    assert own == variables


def test_a_base_url_for_several_providers_is_refused(plan):
    with pytest.raises(AgentloopError, match="one provider"):
        plan("gemini", "openai-chat", base_url="http://own.test")


def test_each_key_reaches_only_its_own_server_and_is_not_stored(cli):
    with Loopback("Hello.") as anthropic, Provider() as openai, Provider() as google:
        env = openai.env | {"ANTHROPIC_BASE_URL": anthropic.url, "ANTHROPIC_API_KEY": KEY}
        env["GOOGLE_GEMINI_BASE_URL"] = google.url
        done = cli(*RECORD, *program("gemini(); openai(); claude()"), env=env)
    assert done.returncode == 0
    assert [headers["authorization"] for headers in anthropic.headers] == [f"Bearer {KEY}"]
    assert [each.headers["authorization"] for each in openai.seen] == [f"Bearer {OPENAI_KEY}"]
    assert [each.target.partition("?")[2] for each in google.seen] == [f"key={GEMINI_KEY}"]
    assert [run["api"] for run in lines_in(TRACE, "run")] == ["gemini", "openai-chat", "anthropic"]
    assert not any(key in TRACE.read_text() + done.stderr for key in (KEY, OPENAI_KEY, GEMINI_KEY))


def test_apis_that_are_not_named_and_other_paths_are_left_alone(cli):
    code = """
openai(); openai("/responses", input="Hi."); openai("/embeddings", input="Hi."); gemini()
print(os.environ["GOOGLE_GEMINI_BASE_URL"])
"""
    with Provider() as api:
        done = cli(*RECORD, "--api", "openai-responses", *program(code), env=api.env)
    assert (done.stdout.strip(), len(api.seen), api.rejected) == (api.url, 4, [])
    assert [run["api"] for run in lines_in(TRACE, "run")] == ["openai-responses"]


def test_an_unknown_api_is_refused_with_the_known_ones(cli):
    done = cli("record", "--api", "openai", "--", "true")
    assert done.returncode == 2
    assert "openai-chat, openai-responses" in done.stderr


def test_a_login_in_the_base_url_is_sent_as_the_sdks_send_it(cli):
    with Loopback("Hello.") as api:
        url = api.url.replace("//", "//me:p%40ssword@")
        done = cli(*RECORD, *program("claude()"), env=api.env | {"ANTHROPIC_BASE_URL": url})
    assert done.returncode == 0
    assert api.headers[0].get_all("authorization") == ["Basic bWU6cEBzc3dvcmQ="]
    assert "ssword" not in TRACE.read_text()


@pytest.mark.parametrize(("flags", "status"), [((), 2), (("--no-require-run",), 0)])
def test_a_program_that_made_no_request_fails_unless_that_is_allowed(cli, flags, status):
    done = cli(*RECORD, "--guard", *flags, *program("pass"))
    assert (done.returncode, TRACE.exists()) == (status, False)
    assert "nothing was recorded, so nothing was guarded" in done.stderr
    assert "add --api" in done.stderr


def test_a_run_is_required_only_of_a_program_that_succeeds(cli):
    assert cli(*RECORD, "--require-run", *program("sys.exit(7)")).returncode == 7
    with Provider() as api:
        assert cli(*RECORD, "--require-run", *program("openai()"), env=api.env).returncode == 0


@pytest.fixture
def recorded(monkeypatch):
    with Loopback("Hello.") as api, monkeypatch.context() as patch:
        patch.setenv("ANTHROPIC_BASE_URL", api.url)
        patch.setenv("ANTHROPIC_API_KEY", KEY)
        job = Job.plan(program("claude()")[1:], RoutingOptions())
        assert record_program(job, Recorder(TRACE)).status == 0


@pytest.mark.usefixtures("recorded")
@pytest.mark.parametrize("other", ["openai()", "gemini()"])
def test_a_replay_that_calls_another_api_diverges_and_sends_nothing(cli, other):
    code = f"claude()\ntry: {other}\nexcept OSError: pass"
    with Provider() as api:
        done = cli("replay", TRACE, *program(code), env=api.env)
    assert (done.returncode, api.seen) == (1, [])
    assert "API, and the recording has none" in done.stderr


@pytest.mark.usefixtures("recorded")
@pytest.mark.parametrize("in_file", [False, True])
def test_a_replay_redirects_the_variables_of_other_clients(cli, in_file):
    with Loopback("Live.") as api:
        Path(".env").write_text(f"ANTHROPIC_API_BASE={api.url}" * in_file)
        env = os.environ | ({} if in_file else {"ANTHROPIC_API_BASE": api.url})
        done = cli("replay", TRACE, *program("claude('ANTHROPIC_API_BASE')"), env=env)
    assert (done.returncode, api.requests) == (0, [])


@pytest.mark.usefixtures("recorded")
def test_a_replay_also_opens_an_exported_server_that_the_program_has_in_its_code(cli):
    with Loopback("Live.") as api:
        code = f"os.environ['OWN'] = {api.url!r}; claude('OWN')"
        done = cli("replay", TRACE, *program(code), env=api.env)
    assert (done.returncode, api.requests) == (0, [])


@pytest.mark.usefixtures("recorded")
def test_a_replay_blanks_the_keys_that_are_set_and_adds_only_those_of_the_trace(cli):
    keys = dict.fromkeys(["OPENAI_API_KEY", "AZURE_API_KEY", "GOOGLE_API_KEY"], "the-users-own")
    code = "claude(); print(json.dumps({k: v for k, v in os.environ.items() if 'API_KEY' in k}))"
    given = json.loads(cli("replay", TRACE, *program(code), env=os.environ | keys).stdout)
    assert given.keys() == {*keys, "ANTHROPIC_API_KEY"}
    assert all("dummy" in key for key in given.values())


@pytest.mark.usefixtures("recorded")
def test_a_replay_of_one_api_says_that_the_others_were_live(cli):
    with Provider() as api:
        done = cli(
            "replay", TRACE, "--api", "anthropic", *program("claude(); openai()"), env=api.env
        )
    assert (done.returncode, len(api.seen), api.rejected) == (0, 1, [])
    assert "was live: openai-chat, openai-responses, gemini" in done.stderr


def test_a_stray_azure_variable_does_not_open_a_replay(cli):
    with Provider() as api:
        cli(*RECORD, *program("openai()"), env=api.env)
    env = {name: value for name, value in os.environ.items() if name != "OPENAI_BASE_URL"}
    done = cli("replay", TRACE, *program("openai()"), env=env | {"AZURE_OPENAI_API_KEY": "dummy"})
    assert (done.returncode, "left unset" in done.stderr) == (0, False)


def test_credentials_for_the_servers_own_tools_are_masked_and_replay(cli):
    headers = {"X-Api-Key": "second-credential", "Accept": "application/json"}
    mcp = {"type": "mcp", "authorization": "first-credential", "headers": headers}
    asking = program(
        f"\ntry: openai('/responses', input='Hi.', tools=[{mcp}])\nexcept OSError: pass"
    )
    with Provider() as api:
        cli(*RECORD, *asking, env=api.env)
    assert api.seen[0].body["tools"] == [mcp]
    stored = json.dumps(lines_in(TRACE, "setup"))
    assert ("credential" in stored, "application/json" in stored) == (False, True)
    assert cli("replay", TRACE, *asking).returncode == 0


def test_a_divergence_is_shown_in_the_apis_own_spelling(cli):
    with Provider() as api:
        cli(*RECORD, *program("openai('/responses', input='Hi.', instructions='A')"), env=api.env)
    done = cli("replay", TRACE, *program("openai('/responses', input='Hi.', instructions='B')"))
    assert done.returncode == 1
    assert "\n  instructions\n" in done.stderr
