import json
import sys
from pathlib import Path
from uuid import uuid4

import pytest
from bare_agent import command
from loopback import KEY, Loopback, calls, error, overloaded
from threads import threaded

from agentloop.agent.scripted.server import say
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Response
from agentloop.capture.proxy.routes import RoutingOptions
from agentloop.replay import replay_program
from agentloop.replay.comparison import Comparison
from agentloop.replay.recorded import LoadedLog

SEARCH = calls(("search", {"query": "refunds"}), ("search", {"query": "returns"}), text="Looking.")

# A client on the standard library starts at once, where the SDK takes a second.
BARE = """
import json, os, sys, time, urllib.request as web
sys.tracebacklimit = 0
def post(path="/v1/messages", **body):
    body = json.dumps({"model": "m", "max_tokens": 9, **body}).encode()
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
    url = os.environ["ANTHROPIC_BASE_URL"] + path
    return json.load(web.urlopen(web.Request(url, body, headers)))
def chat(turns, task="Go.", **settings):
    messages = [{"role": "user", "content": task}]
    for _ in range(turns):
        reply = post(messages=messages, **settings)["content"]
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": "More."}]
    os.write(1, f"{task} {reply[0]['text']}{os.linesep}".encode())  # whole, among threads
"""


def bare(code):
    return ["--", sys.executable, "-c", BARE + code]


def replayed(words):
    """Replays `t.jsonl` in this process, where a test can shorten the time that a program gets."""
    runs = LoadedLog.load("t.jsonl", print).runs
    return replay_program.replay_program(runs, words, Comparison(), RoutingOptions())


def test_each_style_of_sdk_agent_replays_with_the_server_stopped(proxied, program, cli):
    agents = program("for style in STYLES: print(run(style))")
    steps = [step for n in range(5) for step in (SEARCH, overloaded(), SEARCH, f"Answer {n}.")]
    recorded = proxied(agents, *threaded(*steps))
    assert '"previous_message_id"' in Path("t.jsonl").read_text()
    done = cli("replay", "t.jsonl", *agents)
    assert (done.returncode, done.stdout) == (0, recorded.stdout)
    assert done.stdout.split() == [word for n in range(5) for word in ("Answer", f"{n}.")]
    assert "15 turns and 5 failed attempts in 5 runs" in done.stderr
    assert list(Path().iterdir()) == [Path("t.jsonl")]


def test_a_changed_tool_is_shown_by_turn_field_and_values(proxied, cli):
    code = "sys.tracebacklimit = 0; solve('Go.', iter(['Thirty days.', {!r}]).__next__)"
    proxied(["--", *command(code.format("All about returns."))], SEARCH, SEARCH, "Done.")
    done = cli("replay", "t.jsonl", "--", *command(code.format("[]")))
    assert done.returncode == 1
    assert done.stderr.splitlines()[-7:-3] == [
        "✗ Diverged at turn 2: the request differs.",
        "  messages[4].content[0].content",
        '    recorded  "All about returns."',
        '    replayed  "[]"',
    ]


def test_a_failure_fails_again_without_its_wait(proxied, program, cli):
    """One program meets a broken stream, and then a broken connection in each style."""
    streamed, plain = (ANTHROPIC.write_reply(say("Cut."), {"stream": s}) for s in (True, False))
    broken = streamed.body[: streamed.body.index(b"event: content_block_stop")]
    broken += b'event: error\ndata: {"type":"error","error":{"type":"api_error","message":"x"}}\n\n'
    steps = [error(429, "rate_limit_error", "Wait.", retry_after_ms="1")]
    steps.append(streamed._replace(body=broken))
    for whole in (streamed, plain):
        headers = {**whole.headers, "content-length": str(len(whole.body))}
        steps.append(Response(200, headers, whole.body[:-60]))
    agent = program("""
for number, style in enumerate([streaming, streaming, plain]):
    try: print(style(anthropic.Anthropic(), f"Task {number}."))
    except Exception as error: print(type(error).__name__, getattr(error, "body", ""))
""")
    recorded = proxied(agent, *steps, "Second try.")
    trace = Path("t.jsonl")
    trace.write_text(trace.read_text().replace('"retry-after-ms":"1"', '"retry-after":"3600"'))
    done = cli("replay", trace, *agent)
    assert (done.returncode, done.stdout) == (0, recorded.stdout)
    assert ("api_error" in done.stdout, "4 failed attempts" in done.stderr) == (True, True)


def test_runs_are_served_in_any_order_or_one_alone(proxied, cli):
    proxied(bare("for task in 'abc': chat(2, task)"), *"123456")
    threads = (
        "from concurrent.futures import *; list(ThreadPoolExecutor().map(chat, [2] * 3, 'cba'))"
    )
    together = cli("replay", "t.jsonl", *bare(threads))
    assert (together.returncode, sorted(together.stdout.split())) == (0, list("246abc"))
    alone = cli("replay", "t.jsonl", "--run", "1", *bare("chat(2, 'b'); sys.exit(7)"))
    assert (alone.returncode, alone.stdout) == (7, "b 4\n")
    changed = cli("replay", "t.jsonl", *bare("chat(2, 'a'); chat(2, 'c', top_k=1)"))
    assert "Diverged at run 2, turn 0" in changed.stderr


def test_concurrent_runs_with_one_opening_are_told_apart_by_their_results(proxied, cli):
    code = """
everyone = threading.Barrier(4)
def work(n):
    results = iter(["The same.", f"Half {n % 2}.", f"Number {n}."])
    reply = solve("Go.", lambda: (everyone.wait(), next(results))[1])
    assert f"Number {n}." in reply[0]["text"]
    os.write(1, b"+")
together(*[lambda n=n: work(n) for n in ORDER])
"""

    def model(request):
        messages = request["messages"]
        if len(messages) > 5:
            return messages[-1]["content"][0]["content"]
        return say(f"Thought {uuid4()}.", [("search", {"query": "it"})])

    proxied(["--", *command("ORDER = 0, 1, 2, 3" + code)], model)
    done = cli("replay", "t.jsonl", "--", *command("ORDER = 3, 0, 2, 1" + code))
    assert (done.returncode, done.stdout) == (0, "++++")
    assert "16 turns in 4 runs" in done.stderr


def test_runs_whose_openings_differ_only_in_fresh_values_are_told_apart_too(proxied, cli):
    code = "for result in {}: solve(stamped('Go.'), result)"
    steps = calls(("search", {"query": "it"})), "Done."
    proxied(["--", *command(code.format(["One.", "Two."]))], *steps * 2)
    done = cli("replay", "t.jsonl", "--", *command(code.format(["Two.", "One."])))
    assert (done.returncode, "4 turns in 2 runs" in done.stderr) == (0, True), done.stderr


def test_a_program_that_ends_early_or_asks_for_more(proxied, cli):
    proxied(bare("chat(2)"), "One.", "Two.")
    early = cli("replay", "t.jsonl", *bare("chat(1)"))
    more = cli("replay", "t.jsonl", *bare("try: chat(3)\nexcept OSError: time.sleep(600)"))
    assert (early.returncode, more.returncode) == (1, 1)
    assert "turn 1: the program ended (status 0), with 1 recorded request not made" in early.stderr
    assert "turn 2: there is a request, and the recording has no more" in more.stderr


def test_secrets_markers_and_masked_text_are_no_difference(proxied, cli):
    key = "os.environ['ANTHROPIC_API_KEY']"
    proxied(bare(f"chat(2, system='On 2026-01-01, pid 1, ' + {key})"), "Hello.")
    assert KEY not in Path("t.jsonl").read_text()
    marked = (
        "{'type': 'text', 'cache_control': {}, 'text': 'On 2027-02-02, pid 22, ' + " + key + "}"
    )
    agent = bare(f"chat(2, system=[{marked}])")
    masks = ["--mask", r"\d{4}-\d\d-\d\d", "--mask", r"pid \d+"]
    assert cli("replay", "t.jsonl", *masks, *agent).returncode == 0
    assert cli("replay", "t.jsonl", *masks[:2], *agent).returncode == 1


def test_nothing_goes_live_and_the_real_key_is_withheld(proxied, cli):
    proxied(bare("chat(1)"), "Hello.")
    code = "print(os.environ['ANTHROPIC_API_KEY']); chat(1)\n"
    code += "try: post('/v1/messages/count_tokens')\nexcept OSError as error: print(error.code)"
    with Loopback() as api:
        done = cli("replay", "t.jsonl", *bare(code), env=api.env)
    assert (api.requests, KEY in done.stdout, done.stdout.split()[-1]) == ([], False, "404")
    assert "POST /v1/messages/count_tokens" in done.stderr


def test_a_capped_run_is_the_same_up_to_its_end_even_if_the_program_stays(
    proxied, cli, monkeypatch
):
    code = "try: chat(99)\nexcept OSError: "
    proxied(bare(code + "sys.exit(3)"), "Again.", options=["--max-steps", "3"])
    done = cli("replay", "t.jsonl", *bare(code + "sys.exit(3)"))
    assert (done.returncode, "3 turns, up to where" in done.stderr) == (0, True)
    monkeypatch.setattr(replay_program, "GRACE", 0.01)
    playback, status, _ = replayed(bare(code + "time.sleep(600)")[1:])
    assert (status, playback.replies, playback.divergence) == (0, 3, None)


def test_a_run_inside_a_tool_outlives_the_end_of_a_capped_one(proxied, monkeypatch):
    code = """
def capped():
    try: solve("Loop.", "[]")
    except OSError: return "Found."
solve("Work.", lambda: (capped(), time.sleep(0.3))[0])
"""
    steps = *[calls(("search", {"query": "it"}))] * 3, "Done."
    proxied(["--", *command(code)], *steps, options=["--max-steps", "2"])
    monkeypatch.setattr(replay_program, "GRACE", 0.01)
    playback = replayed(command(code)).playback
    assert (playback.divergence, playback.replies) == (None, 4)


def test_a_har_file_is_replayed(cli):
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]}
    reply = ANTHROPIC.write_reply(say("From the file."), {}).body.decode()
    entry = {
        "request": {
            "method": "POST",
            "url": "https://api.anthropic.com/v1/messages",
            "postData": {"text": json.dumps(request)},
        },
        "response": {"status": 200, "headers": [], "content": {"text": reply}},
    }
    Path("x.har").write_text(json.dumps({"log": {"entries": [entry]}}))
    done = cli("replay", "x.har", *bare("chat(1)"))
    assert (done.returncode, done.stdout) == (0, "Go. From the file.\n")


@pytest.mark.parametrize(
    "fault",
    [
        "messages[1]['content'][-1]['id'] = messages[2]['content'][0]['tool_use_id'] = 'mine'",
        "messages[1:] = messages[3:] + messages[1:3]",
    ],
    ids=["other_ids", "turns_out_of_order"],
)
def test_a_run_that_had_its_twin_s_replies_is_compared_as_strictly(proxied, cli, fault):
    code = """
sys.tracebacklimit = 0
for result in {}:
    messages = [{{"role": "user", "content": "Go."}}]
    for each in ("Same.", "Same.", result):
        answer(messages, each)
    last, messages = messages[5:], messages[:5]
    if result == "Two.": {}
    post(messages + last)
"""
    steps = *(calls(("search", {"query": query})) for query in "abc"), "Done."
    proxied(["--", *command(code.format(["One.", "Two."], "pass"))], *steps * 2)
    for change, status in (("pass", 0), (fault, 1)):
        done = cli("replay", "t.jsonl", "--", *command(code.format(["Two.", "One."], change)))
        assert done.returncode == status, done.stderr


def test_a_secret_in_a_list_of_arguments_is_no_difference(proxied, cli):
    words = ["--", *command("""solve('Log in with password="two words".')""")]
    proxied(words, calls(("search", {"argv": ["mysql", "--password=two words"]})), "Done.")
    done = cli("replay", "t.jsonl", *words)
    assert (done.returncode, "The same as recorded" in done.stderr) == (0, True), done.stderr
