"""The very bodies that steering sends, for clients that spell their requests in rarer ways."""

import json
from pathlib import Path

import pytest

import agentloop
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.gemini import GEMINI
from agentloop.apis.openai.chat import OPENAI_CHAT
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.apis.registry import APIS
from agentloop.capture.hooks import Stop
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.capture.wiretap import Wiretap, run_blocking
from agentloop.diagnosis.settings import Settings
from agentloop.stitch.runs import Envelope
from agentloop.trace.blocks import call_block, image_block, make_message, result_block, text_block
from agentloop.trace.canonical import canonical_message
from agentloop.trace.events import End, RunStart

TRACE = Path("trace.jsonl")
VOICE = "[agentloop]"
TOOLS = [{"name": "search", "input_schema": {"type": "object"}}]
TALK = "I shall now look into the matter of the refund policy."
every_api = pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)


class Client:
    """Gets the same reply and result each turn, unless it is `healthy`. `respell` edits a body."""

    def __init__(self, wiretap, api, *, result="[]", calls=1, healthy=False, respell=dict):
        self.wiretap, self.api, self.respell = wiretap, api, respell
        self.result, self.calls, self.healthy = result, calls, healthy
        self.messages = [{"role": "user", "content": "Find the policy."}]
        self.sent, self.is_stopped = [], False

    def ask(self):
        request = {"model": "m", "tools": TOOLS, "messages": self.messages}
        body = self.respell(self.api.encode_request(self.api.path, request)[1])
        sent = json.dumps(body).encode()
        exchange = run_blocking(self.wiretap.begin("POST", self.api.path, sent, Envelope()))
        self.is_stopped = isinstance(exchange.decision, Stop)
        if not self.is_stopped:
            edited = exchange.decision.edited
            self.sent.append(self.api.encode_request(self.api.path, edited)[1] if edited else body)
        return exchange

    def take_turn(self):
        exchange, turn = self.ask(), len(self.sent)
        if self.is_stopped:
            return
        topic = TOPICS[turn] if self.healthy else "refunds"
        ids = [f"{topic}_{turn}_{each}" for each in range(self.calls)]
        calls = [call_block(name, "search", {"query": topic + name[-1]}) for name in ids]
        reply = make_message("assistant", calls or [text_block(TALK)])
        reply.stop_reason = "tool_use" if calls else "end_turn"
        exchange.start(200, {})
        exchange.add(self.api.write_reply(reply, {}).body)
        exchange.finish()
        results = [
            result_block(name, f"On {topic}." if self.healthy else self.result) for name in ids
        ]
        self.messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results or "Go on."},
        ]

    def until_stopped(self):
        for _ in range(20):
            if not self.is_stopped:
                self.take_turn()
        assert self.is_stopped
        return self.sent


TOPICS = "delivery returns warranty payment privacy cookies gifts sizes stores jobs press".split()


@pytest.fixture
def verdicts():
    return []


@pytest.fixture
def wiretap(verdicts):
    limits = Limits(guard=True, guard_mode="steer")
    recorder = Recorder(TRACE, "", limits, Settings(), on_runaway=verdicts.append)
    yield (wiretap := Wiretap(recorder, RunStart(origin="sdk")))
    wiretap.close(End(outcome="unknown"), cut_short=False)


def notes_in(body):
    return json.dumps(body).count(VOICE)


@every_api
def test_of_two_runs_with_one_opening_only_the_stuck_one_is_touched(wiretap, verdicts, api):
    stuck, healthy = Client(wiretap, api, calls=3), Client(wiretap, api, healthy=True)
    for _ in range(10):
        stuck.take_turn()
        healthy.take_turn()
    assert (stuck.is_stopped, list(map(notes_in, stuck.sent[-4:]))) == (True, [0, 1, 1, 2])
    assert (len(healthy.sent), notes_in(healthy.sent)) == (10, 0)
    assert [each.run for each in verdicts] == [0]
    assert [each.runaway for each in agentloop.diagnose(TRACE)] == [True, False]


@pytest.mark.parametrize(
    "api", [ANTHROPIC, OPENAI_CHAT, OPENAI_RESPONSES], ids=lambda api: api.name
)
def test_a_string_stays_a_string_in_talk_without_calls(wiretap, api):
    last = Client(wiretap, api, calls=0).until_stopped()[-1][api.history_key][-1]
    assert last["content"].startswith(f"Go on.\n\n{VOICE}")


@pytest.mark.parametrize("api", [ANTHROPIC, OPENAI_RESPONSES], ids=lambda api: api.name)
def test_a_picture_is_kept_in_front_of_the_note(wiretap, api):
    sent = Client(wiretap, api, result=[image_block("image/png", "AAAA")]).until_stopped()
    (result,) = api.decode_request(api.path, sent[-1], {})["messages"][-1]["content"]
    assert [block["type"] for block in result["content"]] == ["image", "text"]


def test_search_results_are_not_mixed_with_text(wiretap):
    found = [{"type": "search_result", "source": "a", "title": "A", "content": [text_block("No.")]}]
    result, note = Client(wiretap, ANTHROPIC, result=found).until_stopped()[-1]["messages"][-1][
        "content"
    ]
    assert (result["content"], note["text"].startswith(VOICE)) == (found, True)


def test_a_noted_result_stays_the_same_when_its_cache_marker_moves_on(wiretap):
    def marking(body):
        body = json.loads(json.dumps(body))
        if len(body["messages"]) > 1:
            (result,) = body["messages"][-1]["content"]
            result["content"] = [text_block(result["content"]) | {"cache_control": {}}]
        return body

    noted, following = Client(wiretap, ANTHROPIC, respell=marking).until_stopped()[-3:-1]
    first, again = noted["messages"][-1], following["messages"][-3]
    assert (notes_in(first), canonical_message(first)) == (1, canonical_message(again))


def test_a_prefilled_reply_stays_last(wiretap):
    prefill = {"role": "assistant", "content": "Next,"}
    client = Client(
        wiretap, ANTHROPIC, respell=lambda b: b | {"messages": [*b["messages"], prefill]}
    )
    *_, result, last = client.until_stopped()[-1]["messages"]
    assert (notes_in(result), last) == (1, prefill)


@pytest.mark.parametrize("own", [{}, {"function_call": "auto"}])
def test_the_first_form_of_chat_has_its_tools_turned_off_in_its_own_words(wiretap, own):
    def legacy(body):
        return {"functions": [tool["function"] for tool in body.pop("tools")], **body, **own}

    last = Client(wiretap, OPENAI_CHAT, respell=legacy).until_stopped()[-1]
    assert last.keys() == {"model", "messages", "functions", "function_call"}
    assert last["function_call"] == "none"


@pytest.mark.parametrize("key", ["toolConfig", "tool_config"])
@pytest.mark.parametrize("own", [{}, {"function_calling_config": {"mode": "VALIDATED"}}])
def test_geminis_other_tool_settings_are_kept(wiretap, key, own):
    config = {"retrievalConfig": {"languageCode": "en"}}
    last = Client(wiretap, GEMINI, respell=lambda body: body | {key: config | own}).until_stopped()[
        -1
    ]
    assert last.keys() == {"contents", "tools", "toolConfig"}
    assert last["toolConfig"] == config | {"functionCallingConfig": {"mode": "NONE"}}


def test_gemini_is_given_no_choice_of_functions_where_it_has_none(wiretap):
    searching = {"tools": [{"googleSearch": {}}]}
    last = Client(wiretap, GEMINI, calls=0, respell=lambda body: body | searching).until_stopped()[
        -1
    ]
    assert (notes_in(last), last.keys()) == (2, {"contents", "tools"})


def test_a_last_turn_that_is_tried_again_without_tools_has_no_choice(wiretap):
    client = Client(wiretap, OPENAI_CHAT)
    for _ in range(7):
        client.take_turn()
    client.ask().finish(TimeoutError())
    client.respell = lambda body: {key: body[key] for key in ("model", "messages")}
    client.ask()
    assert [(notes_in(body), body.get("tool_choice")) for body in client.sent[-2:]] == [
        (2, "none"),
        (2, None),
    ]
