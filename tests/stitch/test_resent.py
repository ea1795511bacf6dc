"""A long history is resent with each request, and only what is new in it is recorded."""

import json

import pytest

from agentloop.apis.registry import APIS
from agentloop.stitch.runs import Stitcher
from agentloop.trace.blocks import call_block, make_message, result_block, text_block
from agentloop.trace.events import Message, Revision, RunStart

every_api = pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)


def turn(number, calls=1):
    ids = [f"call_{number}_{each}" for each in range(calls)]
    asked = [call_block(name, "read", {"page": name}) for name in ids]
    results = [result_block(name, f'Page "{name}": {{é}}') for name in ids]
    return [
        {"role": "assistant", "content": [text_block(f"Turn {number}."), *asked]},
        {"role": "user", "content": results or [text_block("Go on.")]},
    ]


def history(turns):
    opening = {"role": "user", "content": [text_block("Read on.")]}
    return [opening, *(message for number in range(turns) for message in turn(number))]


def body_of(api, messages, **settings):
    request = {"model": "m", "system": "Be brief.", "messages": messages, **settings}
    return api.encode_request(api.path, request)[1]


@every_api
def test_one_changed_letter_in_a_long_history_is_a_revision(api):
    stitcher = Stitcher(RunStart())

    def ask(turns, change=lambda text: text):
        text = change(json.dumps(body_of(api, history(turns))).encode())
        placement = stitcher.begin(api, stitcher.decode(api, api.path, text), None)
        reply = api.encode_reply(make_message("assistant", turn(turns)[0]["content"]), {})
        stitcher.finish(placement, api.decode_reply(reply), None)
        assert placement.run == 0
        return placement.news

    ask(60)
    assert [event.producer for event in ask(61) if type(event) is Message] == ["tool"]
    news = ask(62, lambda text: text.replace(b"Turn 40.", b"Turn 4O."))
    assert [each.index for each in news if type(each) is Revision and each.message] == [81]


def test_a_request_is_kept_as_it_was_sent_though_its_client_then_changes_it():
    body = {"messages": history(1)}
    request = Stitcher(RunStart()).decode(APIS[0], APIS[0].path, body)
    body["messages"][1]["content"].clear()
    assert request["messages"] == history(1)


@every_api
def test_a_request_that_is_cut_off_is_not_decoded(api):
    text = json.dumps(body_of(api, history(3))).encode()
    assert Stitcher(RunStart()).decode(api, api.path, text[:-1]) is None
