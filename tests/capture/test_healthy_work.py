"""The guard refuses the stuck stretch of one conversation, and nothing else."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import anthropic
import pytest
from bare_agent import command
from chats import Chat, model, new_words, plain_client
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback import Loopback, calls, overloaded
from recorded import lines_in

from agentloop import Stopped, diagnose, record
from agentloop.capture import conversations

TRACE = Path("trace.jsonl")


class Provider:
    """Fails the next so many requests."""

    failures = 0

    def __call__(self, request):
        self.failures -= 1
        return overloaded() if self.failures >= 0 else model(request)


@contextmanager
def guarded(step=model, path=TRACE, **options):
    with (
        Loopback(step) as api,
        record(plain_client(api.url), path=path, **{"guard": True} | options) as client,
    ):
        client.api = api
        yield client


def endings(path=TRACE):
    return [(verdict.outcome, verdict.runaway) for verdict in diagnose(path)]


STOPPED, FINISHED = ("stopped", True), ("finished", False)


@pytest.mark.parametrize("mode", ["stop", "steer"])
def test_a_person_who_asks_something_else_gets_an_answer(mode):
    with guarded(guard=mode) as client:
        chat = Chat(client)
        with suppress(Stopped):
            chat.ask("Loop on the refund.")
        chat.ask("Find the opening hours instead.").ask("Thanks. And on Sundays?")
        assert "tool_choice" not in client.api.requests[-1]
    assert endings() == [STOPPED, FINISHED]
    assert [run.get("after") for run in lines_in(TRACE, "run")] == [None, "guard"]
    assert diagnose(TRACE)[1].findings == ()


def test_a_conversation_that_loops_again_is_stopped_again():
    with guarded() as client:
        chat = Chat(client)
        for task in ("Loop on the refund.", "Loop on the invoice, then."):
            with pytest.raises(Stopped):
                chat.ask(task)
    assert endings() == [STOPPED, STOPPED]


@pytest.mark.parametrize("push", ["Continue.", "Please try again", "Loop.", "Error: {error}"])
def test_a_harness_that_pushes_on_stays_refused(push):
    with guarded() as client:
        chat = Chat(client)
        with pytest.raises(Stopped) as stop:
            chat.ask("Loop.")
        sent = len(client.api.requests)
        for _ in range(3):
            with pytest.raises(Stopped):
                chat.ask(push.format(error=stop.value))
        assert len(client.api.requests) == sent


@pytest.mark.parametrize("first", [0, 0xA3F09C])
def test_a_harness_that_counts_its_pushes_is_soon_refused_for_good(first):
    with guarded() as client:
        chat = Chat(client)
        for attempt in range(first, first + 10):
            with pytest.raises(Stopped):
                chat.ask(f"Loop, attempt {attempt:x}.")
    assert endings() == [STOPPED] * 3


def test_a_new_request_does_not_reset_the_step_limit():
    with guarded(max_steps=7) as client:
        chat = Chat(client)
        with pytest.raises(Stopped):
            chat.ask("Loop.")
        with pytest.raises(Stopped, match="limit of 7 steps"):
            chat.ask("Hello?").ask("Find shoes.").ask("Find hats.")
        assert len(client.api.requests) == 7


def test_a_conversation_that_went_on_after_a_stop_can_be_replayed(cli):
    agent = command("""
history = [{"role": "user", "content": "Loop."}]
try:
    while True: answer(history, "[]")
except OSError:
    history.append({"role": "user", "content": "What time is it?"})
    print(answer(history, "")[0]["text"])
""")
    with Loopback(model) as api:
        recorded = cli("record", "--guard", "-o", TRACE, "--", *agent, env=api.env)
        replayed = cli("replay", TRACE, "--", *agent, env=api.env)
    assert "That is answer" in recorded.stdout
    assert (replayed.stdout, "same as recorded" in replayed.stderr) == (recorded.stdout, True)


def test_jobs_with_one_prompt_succeed_once_an_outage_is_over():
    provider = Provider()
    provider.failures = 60 * 3
    with guarded(provider) as client:
        for _ in range(60):
            with pytest.raises(anthropic.APIStatusError, match="529"):
                Chat(client).ask("Find the news.")
        for _ in range(3):
            Chat(client).ask("Find the news.")
    assert endings() == [FINISHED] * 3


def test_a_run_that_was_stopped_in_an_outage_may_try_again_later(monkeypatch):
    provider = Provider()
    with guarded(provider) as client:
        chat = Chat(client.with_options(max_retries=20)).ask("Hello.").say("Find hats.")
        provider.failures = 99
        for _ in range(2):
            with pytest.raises(Stopped, match="provider-outage"):
                chat.step()
        provider.failures = 0
        monkeypatch.setattr(conversations, "OUTAGE_PAUSE", 0)
        assert (chat.step(), chat.step()) == (False, True)
    assert endings() == [STOPPED, FINISHED]


@pytest.mark.parametrize("workers", [1, 6])
def test_each_branch_from_a_shared_exchange_is_a_run(workers):
    with guarded(max_steps=5) as client, ThreadPoolExecutor(workers) as pool:
        trunk = Chat(client).ask("Hello.")
        list(pool.map(lambda n: trunk.branch().ask(f"Find topic {n}."), range(12)))
    assert endings() == [FINISHED] * 12


@pytest.mark.parametrize("workers", [1, 10])
@pytest.mark.parametrize("question", ["Write a slogan.", "Find a slogan."])
def test_the_best_of_ten_on_a_second_turn_is_not_refused(workers, question):
    with guarded(max_steps=5) as client, ThreadPoolExecutor(workers) as pool:
        chat = Chat(client).ask("Hello.").say(question)
        list(pool.map(lambda _: chat.sample(), range(10)))
    assert [verdict.runaway for verdict in diagnose(TRACE)] == [False] * 10


def test_overlapping_jobs_with_one_prompt_are_no_resent_request():
    with guarded() as client:
        earlier = Chat(client).say("Find the news.")
        earlier.step()
        for _ in range(140):
            later = Chat(client).say("Find the news.")
            assert (later.step(), earlier.step()) == (False, True)
            earlier = later
    assert not any(verdict.runaway for verdict in diagnose(TRACE))


def replace_the_result(chat, turn):
    chat.messages[-1]["content"][0]["content"] = f"Nothing, after {turn} ms."


@pytest.mark.parametrize(
    ("settings", "change"),
    [({}, replace_the_result), ({"tool_choice": {"type": "any"}}, lambda *_: None)],
    ids=["replaced result", "forced tool"],
)
def test_a_loop_that_loses_its_turns_is_no_branch_or_sample(settings, change):
    with guarded(max_steps=12) as client:
        chat = Chat(client, **settings).say("Loop.")
        chat.step()
        with suppress(Stopped):
            for turn in range(20):
                change(chat, turn)
                chat.sample()
    assert (len(diagnose(TRACE)), len(client.api.requests) <= 12) == (1, True)


RESENDING = command("""
try:
    for _ in range(300): post([{"role": "user", "content": "Look."}])
except OSError: pass
""")
LOOK = calls(("search", {"query": "it"}))


def test_an_agent_that_only_resends_its_first_request_is_stopped(cli):
    with Loopback(LOOK) as api:
        done = cli("record", "--guard", "-o", TRACE, "--", *RESENDING, env=api.env)
    assert (done.returncode, len(api.requests)) == (1, 127)
    assert "1 runaway in 127 runs" in done.stderr
    assert done.stderr.count("\n") < 60
    assert diagnose(TRACE)[-1].rule == "resent-request"


def test_without_a_guard_it_is_diagnosed(cli):
    with Loopback(LOOK) as api:
        cli("record", "-o", TRACE, "--", *RESENDING, env=api.env)
    done = cli("diagnose", TRACE)
    assert (done.returncode, "sent 300 times in a row" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("step", "settings"),
    [
        ("Yes.", lambda _: {}),
        (LOOK, lambda _: {"tool_choice": {"type": "tool", "name": "search"}}),
        (LOOK, lambda n: {"metadata": {"user_id": f"user-{n}"}}),
    ],
    ids=["answered", "forced", "named"],
)
def test_any_number_of_samples_is_no_runaway(step, settings):
    with guarded(step) as client:
        for number in range(140):
            Chat(client, **settings(number)).say("Look.").sample()
    assert [verdict.runaway for verdict in diagnose(TRACE)] == [False] * 140


def test_runs_are_named_as_their_requests_name_them_and_never_merged(caplog):
    alerts = []
    with guarded(guard="observe", on_runaway=alerts.append) as client:
        first = Chat(client, metadata={"user_id": "customer-1"}).say("Loop.")
        for _ in range(6):
            first.step()
        Chat(client, first.messages, metadata={"user_id": "customer-2"}).ask("Hello.")
    assert [verdict.name for verdict in diagnose(TRACE)] == ["customer-1", "customer-2"]
    assert (alerts[0].name, "named customer-1" in caplog.text) == ("customer-1", True)


class Traffic:
    """What healthy programs and people do. Each move takes a conversation and a number up to 9."""

    def __init__(self, client, provider):
        self.client, self.provider = client, provider
        self.chats = [Chat(client).ask("Hello.")]

    def open(self, _, times):
        self.chats += [Chat(self.client).ask("Find the news.") for _ in range(times)]

    def branch(self, chat, times):
        self.chats += [chat.branch().ask(question()) for _ in range(times)]

    def sample(self, chat, times):
        asked = chat.branch().say("Write a slogan.")
        for _ in range(times):
            asked.sample()

    def retry(self, _, times):
        self.provider.failures = times % 3

    def outage(self, _, times):
        self._fail(Chat(self.client).say("Find the news."), 7 * times)

    def give_up(self, chat, times):
        self._fail(chat.say(question()), times)

    def interrupt(self, chat, _):
        chat.say(question()).step()

    def loop(self, chat, _):
        """Only this may be refused, and even then the conversation goes on."""
        with suppress(Stopped):
            chat.ask(f"Loop on {new_words(3)}.")

    def _fail(self, chat, failures):
        self.provider.failures = failures
        while self.provider.failures > 0:
            with suppress(anthropic.OverloadedError):
                chat.sample()


def question():
    return f"Find {new_words(3)}."


@pytest.fixture(scope="module")
def server():
    with Loopback(provider := Provider()) as api:
        yield provider, plain_client(api.url)


MOVES = st.sampled_from([name for name in vars(Traffic) if not name.startswith("_")])


@settings(max_examples=30)
@given(
    st.lists(st.tuples(MOVES, st.integers(0, 9), st.integers(1, 9)), max_size=8),
    st.sampled_from(["stop", "steer"]),
)
def test_no_healthy_traffic_is_refused(server, moves, mode):
    provider, plain = server
    provider.failures = 0
    with record(plain, guard=mode, max_steps=100) as client:
        traffic = Traffic(client, provider)
        for move, which, times in moves:
            chat = traffic.chats[which % len(traffic.chats)]
            getattr(traffic, move)(chat, times)
            assert "answered" in chat.ask(question()).messages[-1]["content"][0]["text"]
