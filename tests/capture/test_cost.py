"""Haiku 4.5 costs $1 a million tokens in and $5 out, and Sonnet 4.5 three times that."""

import pytest
from recorded import lines_in

from agentloop.api import diagnose
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.per_run import diagnose_events
from agentloop.diagnosis.settings import Settings
from agentloop.trace.blocks import call_block, result_block, text_block
from agentloop.trace.events import End, Failure, Message, Request, Revision, RunStart, Setup

HAIKU, SONNET = "claude-haiku-4-5", "claude-sonnet-4-5"
LONG = "word " * 60_000  # 100,000 tokens at three bytes each
DEAR = {
    "input_tokens": 10_000,
    "output_tokens": 1000,
    "cache_creation_input_tokens": 50_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 50_000},
    "server_tool_use": {"web_search_requests": 5},
    "iterations": [{"type": "compaction", "input_tokens": 150_000, "output_tokens": 3000}],
}
DEAR_ON_HAIKU = 0.01 + 0.005 + 0.05 * 2 + 5 * 0.01 + 0.15 + 0.015


def user(index, *content):
    return Message(index=index, role="user", producer="user", content=list(content))


def reply(index, text="Yes.", **fields):
    content = [text_block(text)]
    return Message(index=index, role="assistant", producer="model", content=content, **fields)


def asking(first, last):
    return Request(messages=[(first, last)])


def recording(*events, prompt="Go.", max_cost=10, model=HAIKU, **settings):
    recorder = Recorder(None, "cost", Limits(max_cost=max_cost), Settings())
    setup = Setup(changed={"model": model, **settings})
    recorder.record(RunStart(origin="proxy"), setup, user(0, text_block(prompt)), *events)
    recorder.close(End(outcome="finished"))
    return recorder


def imported(*events, model=HAIKU):
    opening = RunStart(origin="chat"), Setup(changed={"model": model}), user(0, text_block("Go."))
    (verdict,) = diagnose_events([*opening, *events], "log", "chat", Settings())
    return verdict


def test_everything_billed_reaches_the_cap_the_trace_and_the_verdict(caplog):
    recorder = recording(asking(0, 0), reply(1, usage=DEAR))
    (verdict,) = diagnose(recorder.path)
    written = lines_in(recorder.path, "message")[-1]["usd"]
    assert [recorder.usd, written, verdict.usd] == pytest.approx([DEAR_ON_HAIKU] * 3)
    assert (verdict.tokens, caplog.records) == (214_000, [])


@pytest.mark.parametrize(
    "model", ["us.anthropic.claude-haiku-4-5-20251001-v1:0", f"{HAIKU}@20251001", "openai/gpt-5"]
)
def test_a_cap_is_not_refused_for_a_resellers_name(model):
    assert Limits(max_cost=1).refusal(model) is None


@pytest.mark.parametrize("usage", [None, {}, {"input_tokens": 0, "output_tokens": 0}])
def test_replies_without_usage_count_toward_the_cap_alone_and_warn_once(usage, caplog):
    first = asking(0, 0), reply(1, LONG, usage=usage)
    second = user(2, text_block("More.")), asking(0, 2), reply(3, usage=usage)
    recorder = recording(*first, *second, prompt=LONG)
    reasoning = 2 * 0.005
    assert recorder.usd == pytest.approx(0.1 + 0.5 + 0.2 + reasoning, rel=0.01)
    assert ["rests on an estimate" in record.message for record in caplog.records] == [True]
    (verdict,) = diagnose(recorder.path)
    assert (verdict.usd, verdict.tokens) == (None, None)
    assert not any(line.get("usd") for line in lines_in(recorder.path))


def test_nothing_is_estimated_without_a_cap(caplog):
    assert (recording(asking(0, 0), reply(1), max_cost=None).usd, caplog.records) == (0, [])


def test_replies_that_a_client_sends_as_history_are_not_estimated(caplog):
    answered = asking(0, 2), reply(3, usage={"input_tokens": 1000})
    recorder = recording(reply(1), user(2), *answered, user(4), reply(5))
    assert (recorder.usd, caplog.records) == (pytest.approx(0.001), [])


def test_an_estimate_counts_the_settings_and_their_tier():
    recorder = recording(
        asking(0, 0), reply(1), model="gpt-5", system=LONG, service_tier="priority"
    )
    assert recorder.usd == pytest.approx(0.1 * 2.5 + 0.001 * 20, rel=0.01)


def test_an_estimate_counts_only_what_was_sent_and_no_more_output_than_was_allowed():
    recorder = recording(
        user(1, text_block("Hi")), asking(1, 1), reply(2), prompt=LONG, max_tokens=9
    )
    assert recorder.usd < 0.0001


def test_an_estimate_counts_a_message_that_was_rewritten():
    rewritten = Revision(index=0, message={"role": "user", "content": LONG})
    assert recording(rewritten, asking(0, 0), reply(1)).usd == pytest.approx(0.105, rel=0.01)


def test_an_image_is_not_estimated_by_the_size_of_its_file():
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA" * 250_000}}
    recorder = recording(user(1, result_block("c", [image])), asking(0, 1), reply(2))
    assert recorder.usd == pytest.approx(0.005 + 0.005, rel=0.05)


@pytest.mark.parametrize(
    ("usage", "usd"), [(None, 0.505), ({"input_tokens": 200_000, "output_tokens": 1}, 0.7)]
)
def test_a_broken_stream_counts_as_far_as_it_went(usage, usd):
    broken = Failure(status=200, error="cut", usage=usage, partial={"content": [text_block(LONG)]})
    assert recording(asking(0, 0), broken).usd == pytest.approx(usd, rel=0.01)


def test_a_refused_request_costs_nothing(caplog):
    recorder = recording(asking(0, 0), Failure(status=429, error="rate_limit_error"), prompt=LONG)
    assert (recorder.usd, caplog.records) == (0, [])


def test_an_imported_log_is_priced_like_a_recording():
    verdict = imported(reply(1, usage=DEAR))
    assert (verdict.usd, verdict.tokens) == (pytest.approx(DEAR_ON_HAIKU), 214_000)


def test_each_imported_reply_is_priced_by_its_own_model_and_size():
    verdict = imported(
        reply(1, usage={"input_tokens": 10_000}),
        reply(2, usage={"input_tokens": 300_000}),
        reply(3, usage={"input_tokens": 10_000}, reply={"model": HAIKU}),
        model=SONNET,
    )
    assert verdict.usd == pytest.approx(0.01 * 3 + 0.3 * 6 + 0.01)


def test_the_waste_of_an_imported_runaway_leaves_out_its_first_attempt():
    events = []
    for turn in range(12):
        call, result = call_block(f"c{turn}", "search", {}), result_block(f"c{turn}", "[]")
        events += [
            Message(
                index=2 * turn + 1, role="assistant", producer="model", content=[call], usage=DEAR
            ),
            Message(index=2 * turn + 2, role="user", producer="tool", content=[result]),
        ]
    wasted = imported(*events).wasted
    assert (wasted.turns, wasted.usd) == (11, pytest.approx(11 * DEAR_ON_HAIKU))


def test_a_logs_own_price_is_kept():
    assert imported(reply(1, usage=DEAR), reply(2, usage=DEAR, usd=7)).usd == 7


def test_a_log_that_is_priced_only_in_part_has_no_price():
    priced = reply(1, usage=DEAR, reply={"model": HAIKU})
    assert imported(priced, reply(2, usage=DEAR), model="home-made").usd is None
