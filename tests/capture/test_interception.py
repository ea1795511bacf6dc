"""A program is recorded where it really connects. The mock is the outer HTTPS proxy."""

import json
import os
import re
import signal
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError

import psutil
import pytest
import trustme
from internet import PROVIDER_HOSTS, TRUST_VARIABLES, Internet
from providers import Provider, calls
from recorded import lines_in, started, wait_until
from warm import PYTHON

import agentloop
from agentloop.capture import program as supervision
from agentloop.capture.limits import Limits
from agentloop.capture.program import Job, record_program
from agentloop.capture.proxy.routes import RoutingOptions
from agentloop.capture.recorder import Recorder
from agentloop.capture.unread import makes_model_generate

TESTS = Path(__file__).parents[1]
TRACE = Path("trace.jsonl")
RECORD = ["record", "-o", TRACE]
GATEWAY = "llm.corp.test"
KEYS = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"], "dummy-own-key")
SERVERS = {
    "anthropic": ("ANTHROPIC_BASE_URL", "api.anthropic.com", ""),
    "openai-chat": ("OPENAI_BASE_URL", "api.openai.com", "/v1"),
    "openai-responses": ("OPENAI_BASE_URL", "api.openai.com", "/v1"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "generativelanguage.googleapis.com", ""),
}
STUCK = calls(("search", {"query": "refunds"}))
CLIENT = """
import json, os, ssl, sys, time, urllib.request as web
sys.tracebacklimit = 0
def post(url, **body):
    headers = {"authorization": "Bearer dummy", "content-type": "application/json"}
    return json.load(web.urlopen(web.Request(url, json.dumps(body).encode(), headers)))
def chat(base="https://api.openai.com/v1"):
    messages = [{"role": "user", "content": "Hi."}]
    return post(base + "/chat/completions", model="gpt-5-mini", messages=messages)
"""


def program(code):
    return ["--", sys.executable, "-c", CLIENT + code]


def app(api, how):
    return ["--", *PYTHON, TESTS / "configured_agent.py", api, how]


@contextmanager
def online(*steps, **options):
    """The providers, a gateway, and the proxy through which both are reached."""
    with Provider(*steps) as provider, Provider(*steps) as gateway:
        servers = {**dict.fromkeys(PROVIDER_HOSTS, provider), GATEWAY: gateway}
        with Internet(servers, **options) as internet:
            internet.provider, internet.gateway = provider, gateway
            yield internet


def hosts_in(path):
    return [line.get("host") for line in lines_in(path, "run")]


@pytest.mark.parametrize("api", SERVERS)
@pytest.mark.parametrize("how", ["code", ".env"])
def test_an_app_with_its_own_server_is_recorded_guarded_and_replayed_offline(cli, api, how):
    variable, provider, path = SERVERS[api]
    if how == "code":
        command, host = app(api, f"https://{provider}{path}"), provider
    else:
        Path(".env").write_text(f"{variable}=https://{GATEWAY}{path}\n")
        command, host = app(api, ".env!"), GATEWAY
    with online(STUCK) as internet:
        done = cli(*RECORD, "--guard", *command, env=internet.env | KEYS)
        (verdict,) = agentloop.diagnose(TRACE)
        assert (done.returncode, verdict.outcome, verdict.turns) == (1, "stopped", 5)
        assert (set(internet.hosts), hosts_in(TRACE)) == ({host}, [host])
        internet.hosts.clear()
        replayed = cli("replay", TRACE, *command, env=internet.env | KEYS | {"NO_PROXY": host})
    assert (replayed.returncode, "The same as recorded" in replayed.stderr) == (0, True)
    assert internet.hosts == []


@pytest.mark.parametrize("file", [".env", ".env.production"])
@pytest.mark.parametrize("flags", [[], ["--api", "anthropic"]])
def test_the_key_for_a_gateway_in_a_dotenv_file_goes_only_to_that(cli, file, flags):
    Path(file).write_text(f"ANTHROPIC_BASE_URL=https://{GATEWAY}\nANTHROPIC_API_KEY=gateway-key\n")
    code = f"""
import dotenv; dotenv.load_dotenv({file!r})
url = os.getenv("ANTHROPIC_BASE_URL", "https://api.anthropic.com") + "/v1/messages"
body = dict(model="m", max_tokens=9, messages=[dict(role="user", content="Hi.")])
headers = {{"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}}
web.urlopen(web.Request(url, json.dumps(body).encode(), headers)).read()
"""
    with online("Hello.") as internet:
        done = cli(*RECORD, *flags, *program(code), env=internet.env)
    assert (done.returncode, set(internet.hosts), hosts_in(TRACE)) == (0, {GATEWAY}, [GATEWAY])
    assert ["gateway-key" in str(each.headers) for each in internet.gateway.seen] == [True]


def test_a_programs_own_default_server_is_kept_and_host_reaches_it(cli):
    with online() as internet:
        local = internet.gateway
        command = program(f"chat(os.getenv('OPENAI_BASE_URL', '{local.url}/v1'))")
        unseen = cli(*RECORD, *command, env=internet.env)
        host, env = local.url.removeprefix("http://"), internet.env | {"NO_PROXY": "127.0.0.0/8"}
        seen = cli(*RECORD, "--host", host, *command, env=env)
        replayed = cli("replay", TRACE, *command, env=env)
    assert (unseen.returncode, "add --host" in unseen.stderr) == (2, True)
    assert (seen.returncode, replayed.returncode, hosts_in(TRACE)) == (0, 0, [host])
    assert (len(local.seen), internet.hosts) == (2, [])


def test_a_local_server_in_a_dotenv_file_is_recorded(cli):
    with online("Hello.") as internet:
        Path(".env").write_text(f"OPENAI_BASE_URL={internet.gateway.url}/v1")
        done = cli(*RECORD, *app("openai-chat", ".env"), env=internet.env | KEYS)
    assert (done.returncode, done.stdout, len(lines_in(TRACE, "run"))) == (0, "Hello.\n", 1)


@pytest.mark.parametrize("entry", ["localhost,127.0.0.1", "http://127.0.0.1"])
def test_no_proxy_in_a_dotenv_file_is_named_and_does_not_open_a_replay(cli, entry):
    with online("Hello.") as internet:
        url, env, command = internet.gateway.url, internet.env | KEYS, app("openai-chat", ".env")
        Path(".env").write_text(f"OPENAI_BASE_URL={url}/v1\nNO_PROXY={entry}")
        host = url.removeprefix("http://")
        assert f"add --host {host}." in cli(*RECORD, *command, env=env).stderr
        assert cli(*RECORD, "--host", host, *command, env=env).returncode == 0
        assert cli("replay", TRACE, *command, env=env).returncode == 0
    assert len(internet.gateway.seen) == 2


def test_roots_in_a_dotenv_file_are_kept(cli):
    with online("Hello.") as internet:
        Path(".env").write_text(
            f"OPENAI_BASE_URL=https://{GATEWAY}/v1\nSSL_CERT_FILE={internet.roots}"
        )
        env = {name: value for name, value in internet.env.items() if name not in TRUST_VARIABLES}
        assert cli(*RECORD, *app("openai-chat", ".env"), env=env | KEYS).returncode == 0


def test_a_client_that_ignores_the_base_url_is_not_redirected_but_named(cli):
    with online() as internet:
        flags = ["--api", "openai-chat", "--base-url", f"https://{GATEWAY}/v1"]
        done = cli(*RECORD, *flags, *program("chat()"), env=internet.env)
    assert (internet.hosts, hosts_in(TRACE)) == (["api.openai.com"], ["api.openai.com"])
    assert "a client ignores OPENAI_BASE_URL" in done.stderr


def test_an_api_that_was_left_out_is_named_and_fails_a_guard(cli):
    code = "chat(); post(os.environ['OPENAI_BASE_URL'] + '/responses', model='m', input='Hi.')"
    with online() as internet:
        done = cli(*RECORD, "--guard", "--api", "openai-chat", *program(code), env=internet.env)
    assert (done.returncode, "--api does not name openai-responses" in done.stderr) == (2, True)


def test_an_unknown_gateway_is_tunnelled_and_named_and_a_setting_opens_it(cli):
    code = f"""
chat('https://{GATEWAY}/v1')
import http.client
proxy = web.urlsplit(os.environ['HTTPS_PROXY'])
login = 'Basic ' + web.base64.b64encode(f'{{proxy.username}}:{{proxy.password}}'.encode()).decode()
connection = http.client.HTTPSConnection(proxy.hostname, proxy.port)
connection.set_tunnel('{GATEWAY}', headers={{'Proxy-Authorization': login}})
connection.connect()
print(connection.sock.getpeercert()['issuer'])
"""
    with online() as internet:
        tunnelled = cli(*RECORD, *program(code), env=internet.env)
        Path("pyproject.toml").write_text(f'[tool.agentloop]\nhosts = ["{GATEWAY}"]')
        opened = cli(*RECORD, *program(code), env=internet.env)
    assert (tunnelled.returncode, "The tests' internet" in tunnelled.stdout) == (2, True)
    assert f"It connected to {GATEWAY}: name a model's server with --host" in tunnelled.stderr
    assert (opened.returncode, "agentloop recording" in opened.stdout) == (0, True)


def test_no_session_ticket_arrives_while_a_threaded_client_writes_its_request(cli):
    code = """
json.load = lambda response: print(response.fp.raw._sock.session.has_ticket)
chat()
"""
    with online() as internet:
        assert cli(*RECORD, *program(code), env=internet.env).stdout == "False\n"


def test_without_interception_the_programs_proxy_and_roots_are_its_own(cli):
    code = "chat(); print(os.environ['HTTPS_PROXY'], os.environ['SSL_CERT_FILE'])"
    with online() as internet:
        done = cli(*RECORD, "--no-intercept", *program(code), env=internet.env)
    assert (done.returncode, done.stdout.split()) == (2, [internet.url, str(internet.roots)])


def test_the_users_proxy_gets_its_login_and_that_stays_out_of_the_trace(cli):
    with online(login="me:proxy-password") as internet:
        done = cli(*RECORD, *program(f"chat(); chat('https://{GATEWAY}/v1')"), env=internet.env)
        assert (done.returncode, len(internet.gateway.seen)) == (0, 1)
        wrong = {"HTTPS_PROXY": internet.url.replace("proxy-password", "wrong-password")}
        failed = cli("record", "-o", "failed.jsonl", *program("chat()"), env=internet.env | wrong)
    assert "your own proxy answered 407" in failed.stderr
    assert "-password" not in failed.stderr + Path("failed.jsonl").read_text() + TRACE.read_text()


@pytest.mark.parametrize("name", ["ALL_PROXY", "https_proxy"])
def test_a_socks_proxy_is_refused_before_the_program_starts(cli, monkeypatch, name):
    monkeypatch.delenv("HTTPS_PROXY")
    monkeypatch.setenv(name, "socks5://me:secret@127.0.0.1:9")
    done = cli(*RECORD, "--", "touch", "ran")
    assert (done.returncode, list(Path().iterdir())) == (2, [])
    assert f"{name.upper()} is not an HTTP proxy" in done.stderr
    assert "secret" not in done.stderr


def test_a_proxy_in_a_dotenv_file_is_not_cut_out(cli, monkeypatch):
    monkeypatch.delenv("HTTPS_PROXY")
    Path(".env").write_text("HTTPS_PROXY=http://proxy.corp.test:3128")
    done = cli(*RECORD, "--", "touch", "ran")
    assert (done.returncode, Path("ran").exists()) == (2, False)
    assert "a .env file sets HTTPS_PROXY" in done.stderr


def test_a_server_with_an_untrusted_certificate_is_sent_nothing(cli):
    with online(authority=trustme.CA()) as internet:
        done = cli(*RECORD, *program("chat()"), env=internet.env)
    assert (done.returncode, internet.provider.seen) == (1, [])
    assert "the certificate of api.openai.com is not trusted" in done.stderr


def test_a_client_that_distrusts_us_is_told_what_to_do_and_that_works(cli):
    with online() as internet:
        own_roots = f"ssl.create_default_context(cafile={str(internet.roots)!r})"
        code = f"""
web.install_opener(web.build_opener(web.HTTPSHandler(context={own_roots})))
chat(os.getenv('OPENAI_BASE_URL', 'https://api.openai.com/v1'))
"""
        done = cli(*RECORD, *program(code), env=internet.env)
        flags = ["--api", "openai-chat", "--no-intercept"]
        advised = cli(*RECORD, *flags, *program(code), env=internet.env)
    assert done.stderr.count("a client of api.openai.com does not trust") == 1
    assert (advised.returncode, hosts_in(TRACE)) == (0, ["api.openai.com"])


def test_no_private_key_is_on_the_disk(cli):
    Path("temporary").mkdir()
    code = "chat(); os.system('cat $TMPDIR/*/* | grep -o \"BEGIN .*-----\" | sort -u')"
    with online() as internet:
        env = internet.env | {"TMPDIR": str(Path("temporary").resolve())}
        done = cli(*RECORD, *program(code), env=env, input="")
    assert (done.stdout, list(Path("temporary").iterdir())) == ("BEGIN CERTIFICATE-----\n", [])


def test_a_client_without_the_secret_is_refused_by_both_proxies():
    code = "print(json.dumps(dict(os.environ)), flush=True); time.sleep(60)"
    with online() as internet:
        login = internet.gateway.url.replace("//", "//me:password@")
        env = internet.env | {"OPENAI_BASE_URL": f"{login}/v1"}
        with started(*RECORD, *program(code), env=env) as process:
            given = json.loads(process.stdout.readline())
            port = given["HTTPS_PROXY"].rpartition(":")[2]
            door, guess = (
                f"http://127.0.0.1:{port}",
                f"http://agentloop:{'0' * 32}@127.0.0.1:{port}",
            )
            for proxy, url, status in [
                (None, f"{door}/v1/chat/completions", "403"),
                (None, f"{door}/{'0' * 32}-0/v1/chat/completions", "403"),
                (door, f"{internet.gateway.url}/v1/chat/completions", "407"),
                (door, "https://api.openai.com/v1/chat/completions", "407"),
                (guess, f"https://{GATEWAY}/v1/chat/completions", "407"),
            ]:
                proxies = dict.fromkeys(["http", "https"], proxy) if proxy else {}
                opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
                with pytest.raises(OSError, match=status) as refusal:
                    opener.open(url, b"{}")
                if isinstance(refusal.value, HTTPError):
                    refusal.value.close()
            process.terminate()
            process.wait()
    assert (internet.hosts, internet.gateway.seen) == ([], [])
    assert "password" not in given["OPENAI_BASE_URL"]


def test_the_secret_is_masked_when_a_tool_shows_it_to_the_model(cli):
    code = """
post("https://api.openai.com/v1/responses", model="m", input=os.environ["HTTPS_PROXY"][17:49])
print(os.environ["HTTPS_PROXY"][17:49])
"""
    with online() as internet:
        secret = cli(*RECORD, *program(code), env=internet.env).stdout.strip()
    assert re.fullmatch("[0-9a-f]{32}", secret)
    assert secret not in TRACE.read_text()


def test_a_daemon_is_named_and_left_running_and_can_reach_no_model(cli):
    daemon = """
while not os.path.exists('go'): time.sleep(0.01)
try: chat()
except OSError as error: open('outcome', 'w').write(str(error))
"""
    code = f"""
import subprocess
quiet = dict.fromkeys(['stdin', 'stdout', 'stderr'], subprocess.DEVNULL)
chat(); print(subprocess.Popen({program(daemon)[1:]}, start_new_session=True, **quiet).pid)
"""
    with online() as internet:
        done = cli(*RECORD, "--guard", *program(code), env=internet.env)
        pid = int(done.stdout)
        try:
            assert (done.returncode, psutil.pid_exists(pid)) == (0, True)
            assert re.search(rf"left processes running: \S+ \({pid}\)", done.stderr)
        except AssertionError:
            os.kill(pid, signal.SIGKILL)
            raise
        Path("go").touch()
        wait_until(lambda: Path("outcome").exists() and Path("outcome").read_text())
    assert ("refused" in Path("outcome").read_text(), len(internet.provider.seen)) == (True, 1)


@pytest.mark.parametrize(("limits", "is_told"), [(Limits(guard=True), True), (Limits(), False)])
def test_a_guard_that_has_seen_nothing_says_so_meanwhile(monkeypatch, caplog, limits, is_told):
    monkeypatch.setattr(supervision, "QUIET_SECONDS", 0)
    job = Job.plan(["sleep", "0.2"], RoutingOptions())
    record_program(job, Recorder(TRACE, "", limits))
    assert ("Node 20 and aiohttp: --api reaches those" in caplog.text) == is_told


def test_a_client_that_ignores_proxies_is_reached_by_api(cli):
    code = "web.install_opener(web.build_opener(web.ProxyHandler({})))\n"
    command = program(code + "chat(os.environ['OPENAI_BASE_URL'])")
    with online() as internet:
        done = cli(*RECORD, "--api", "openai-chat", *command, env=internet.env)
        replayed = cli("replay", TRACE, *command, env=internet.env)
    assert (done.returncode, replayed.returncode, len(internet.provider.seen)) == (0, 0, 1)


INTERACT = "post('https://generativelanguage.googleapis.com/v1beta/interactions', model='m')"


@pytest.mark.parametrize(("flags", "status"), [(["--max-steps", 3], 2), (["--guard"], 2), ([], 0)])
def test_generation_that_we_cannot_read_is_named_at_once_and_fails_a_limit(cli, flags, status):
    code = f"chat()\nfor _ in range(20): {INTERACT}\nprint('The end.', file=sys.stderr)"
    with online() as internet:
        done = cli(*RECORD, *flags, *program(code), env=internet.env)
    named = "cannot read POST generativelanguage.googleapis.com/v1beta/interactions"
    assert (done.returncode, done.stderr.count(named)) == (status, 1)
    assert done.stderr.index(named) < done.stderr.index("The end.")
    assert ("did not see 20 requests" in done.stderr) == bool(status)


@pytest.mark.parametrize(
    ("request_line", "body", "generates"),
    [
        ("POST /v1/completions", {}, True),
        ("POST /v1/messages/batches", {}, True),
        ("POST /v1/images/generations", {}, True),
        ("POST /v1/threads/t/runs", {}, True),
        ("POST /v1internal:streamGenerateContent", {}, True),
        ("POST /model/anthropic.claude/invoke-with-response-stream", {}, True),
        ("POST /v2/next-years-api", {"model": "m"}, True),
        ("WEBSOCKET /ws/google.ai.GenerativeService.BidiGenerateContent", {}, True),
        ("POST /v1/embeddings", {"model": "m"}, False),
        ("POST /v1/messages/count_tokens", {"model": "m"}, False),
        ("POST /v1/responses/input_tokens", {"model": "m"}, False),
        ("POST /v1beta/models/m:countTokens", {}, False),
        ("POST /v1beta/models/m:batchEmbedContents", {}, False),
        ("POST /model/amazon.titan-embed-text-v2:0/invoke", {}, False),
        ("POST /v1/traces/ingest", {"data": [{"model": "m"}]}, False),
        ("POST /v1/files", {}, False),
        ("POST /api/show", {"model": "m"}, False),
        ("GET /v1/batches", {}, False),
    ],
)
def test_which_unread_requests_generate(request_line, body, generates):
    assert makes_model_generate(*request_line.split(), json.dumps(body).encode()) == generates


def test_embeddings_pass_under_a_guard(cli):
    code = "chat(); post('https://api.openai.com/v1/embeddings', model='m', input='Hi.')"
    with online() as internet:
        done = cli(*RECORD, "--guard", *program(code), env=internet.env)
    assert (done.returncode, len(internet.provider.seen), "agentloop:" in done.stderr) == (
        0,
        2,
        False,
    )


def test_endless_compaction_is_capped(cli):
    code = """chat()
for n in range(20):
    post('https://api.openai.com/v1/responses/compact', model='gpt-5-mini', input=f'Task {n}.')
"""
    with online() as internet:
        done = cli(*RECORD, "--max-steps", 3, *program(code), env=internet.env)
    assert (done.returncode, len(internet.provider.seen)) == (1, 4)
    assert [verdict.outcome for verdict in agentloop.diagnose(TRACE)] == ["finished", "capped"]


def test_a_compaction_is_part_of_its_run_and_of_its_cost_and_replays(cli):
    code = """
import openai
client, items = openai.OpenAI(), [{"role": "user", "content": "Find the policy."}]
items += client.responses.create(model="gpt-5-mini", input=items).output
items = client.responses.compact(model="gpt-5-mini", input=items).output
items = [item.to_dict() for item in items] + [{"role": "user", "content": "Go on."}]
print([item.get("type") for item in items])
print(client.responses.create(model="gpt-5-mini", input=items).output_text)
"""
    with online("It is in the handbook, on page one.") as internet:
        done = cli(*RECORD, "--", *PYTHON, "-c", code, env=internet.env | KEYS)
        replayed = cli("replay", TRACE, "--", *PYTHON, "-c", code, env=internet.env)
    (verdict,) = agentloop.diagnose(TRACE)
    replies = [line for line in lines_in(TRACE, "message") if line["producer"] == "model"]
    assert [line["stop_reason"] for line in replies] == ["end_turn", "compaction", "end_turn"]
    assert all(line["usd"] > 0 for line in replies)
    assert (verdict.outcome, verdict.runaway, verdict.findings) == ("finished", False, ())
    assert (replayed.returncode, replayed.stdout) == (0, done.stdout)


@pytest.mark.parametrize("host", ["https://gateway.test/v1", "me:hunter2@gateway.test", "a:b"])
def test_a_host_that_is_not_one_is_refused(cli, host):
    done = cli(*RECORD, "--host", host, "--", "true")
    assert (done.returncode, "HOST or HOST:PORT" in done.stderr) == (2, True)
    assert "hunter2" not in done.stderr
