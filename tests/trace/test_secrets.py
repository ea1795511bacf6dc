import re

import pytest

from agentloop.trace.events import Message
from agentloop.trace.secrets import PLACEHOLDER, Masker, mask_keys
from agentloop.trace.text import printable

FILLER = "a1B2c3D4" * 5


@pytest.mark.parametrize(
    "prefix", ["sk-ant-api03-", "sk-proj-", "sk_live_", "ghp_", "glpat-", "xoxb-", "hf_", "AIza"]
)
def test_recognisable_keys_are_masked(prefix):
    key = prefix + FILLER[:35]
    assert re.fullmatch(f"use {PLACEHOLDER} now", Masker().text(f"use {key} now"))


@pytest.mark.parametrize("text", [f"Authorization: Bearer {FILLER}", f"pg://app:{FILLER}@db/x"])
def test_only_the_secret_part_is_masked_and_only_once(text):
    masked = Masker().text(text)
    assert re.sub(PLACEHOLDER, FILLER, masked) == text != masked
    assert Masker().text(masked) == masked


@pytest.mark.parametrize(
    "text",
    ["task-queue-worker-2024-a1B2c3D4a1B2c3D4", "Bearer authentication-scheme", "http://a:8080/@b"],
)
def test_look_alikes_are_left_alone(text):
    assert Masker().text(text) == text


def test_each_secret_has_its_own_placeholder():
    masker = Masker()
    masker.learn("correct horse")
    masker.learn("test")
    first, second, third, dummy = masker.value(
        ["correct horse", f"sk-ant-{FILLER}", "correct horse", "test test test"]
    )
    assert first == third != second
    assert (bool(re.fullmatch(PLACEHOLDER, first)), dummy) == (True, "test test test")


def test_signatures_and_binary_data_are_kept_but_arguments_of_those_names_are_not():
    key = f"AIza{FILLER[:35]}"
    content = [
        {"type": "thinking", "thinking": "", "signature": key},
        {"type": "image", "source": {"type": "base64", "data": key}},
        {"type": "tool_use", "input": {"signature": key, "data": key}},
    ]
    masked = Masker().event(Message(role="assistant", producer="model", content=content))
    assert masked.content[:2] == content[:2]
    assert key not in str(masked.content[2])


def test_controls_become_visible():
    assert printable("\x1b[2J\u202e\ud800\x9b ok\r\n日本") == "\\x1b[2J\\u202e\\ud800\\x9b ok\n日本"


def test_a_long_run_of_what_starts_a_key_does_not_hang_the_masking():
    assert mask_keys("sk-" * 100_000) == "sk-" * 100_000
