"""A long request is read from where it parts with an earlier one, and comes out the same."""

import json
import random

import pytest

from agentloop.apis.registry import APIS
from agentloop.stitch import resent
from agentloop.stitch.runs import Stitcher
from agentloop.trace.blocks import call_block, make_message, result_block, text_block
from agentloop.trace.events import Message, Revision, RunStart
from agentloop.trace.jsontext import object_in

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
@pytest.mark.parametrize("indent", [None, 1])
def test_whatever_a_client_does_to_its_history_it_is_decoded_as_if_first_seen(api, indent):
    chance, stitcher, messages = random.Random(indent or 0), Stitcher(RunStart()), history(15)
    for number in range(15, 30):
        messages += turn(number, chance.choice([0, 1, 1, 3, 12]))
        body = body_of(api, messages)
        items = body[api.history_key]
        for _ in range(3):
            text = json.dumps(body, indent=indent).encode()
            expected = api.decode_request(api.path, json.loads(text), {})
            assert stitcher.decode(api, api.path, text) == expected
            place = -chance.randint(1, chance.choice([20, len(items)]) % len(items) + 1)
            items[place : place + 1 or None] = chance.sample(items, chance.randint(0, 2))
        assert stitcher.decode(api, api.path, text[:-1]) is None


@every_api
def test_only_the_end_is_parsed_and_one_changed_letter_is_still_a_revision(api, monkeypatch):
    parsed = []
    monkeypatch.setattr(resent, "object_in", lambda text: parsed.append(text) or object_in(text))
    stitcher = Stitcher(RunStart())

    def ask(turns, change=lambda text: text):
        text = change(json.dumps(body_of(api, history(turns))).encode())
        placement = stitcher.begin(api, stitcher.decode(api, api.path, text), None)
        reply = api.encode_reply(make_message("assistant", turn(turns)[0]["content"]), {})
        stitcher.finish(placement, api.decode_reply(reply), None)
        assert placement.run == 0
        return text, placement.news

    ask(100)
    parsed.clear()
    for turns in range(101, 130):
        text, news = ask(turns)
        assert [event.producer for event in news if type(event) is Message] == ["tool"]
    assert max(map(len, parsed)) < len(text) / 4
    _, news = ask(130, lambda text: text.replace(b"Turn 40.", b"Turn 4O."))
    assert [each.index for each in news if type(each) is Revision and each.message] == [81]


@every_api
def test_a_sliding_window_is_parsed_once_a_request_until_it_stops_sliding(api, monkeypatch):
    parsed = []
    monkeypatch.setattr(resent, "object_in", lambda text: parsed.append(text) or object_in(text))
    stitcher = Stitcher(RunStart())

    def sizes_parsed(first, turns):
        prompt, *rest = history(turns)
        parsed.clear()
        stitcher.decode(api, api.path, body_of(api, [prompt, *rest[2 * first :]]))
        return list(map(len, parsed))

    *_, sliding = [sizes_parsed(first, first + 60) for first in range(10)]
    *_, growing = [sizes_parsed(10, turns) for turns in range(70, 74)]
    assert len(sliding) == 1
    assert max(growing) < sliding[0] / 2


def test_a_history_that_another_field_repeats_is_not_mistaken_for_it():
    (api, *_), stitcher, messages = APIS, Stitcher(RunStart()), history(20)
    stitcher.decode(api, api.path, {"metadata": messages, "messages": messages})
    changed = {"metadata": messages, "messages": [*messages[:1], *messages[-8:]]}
    assert stitcher.decode(api, api.path, changed) == changed
