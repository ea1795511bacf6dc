"""A runaway in every family of log, damaged at random. It may be refused, but never passes."""

import json
from copy import deepcopy
from functools import partial
from random import Random

import pytest
from foreign_logs import as_lines
from long_logs import LOGS, Turn

from agentloop.batch import sweep
from agentloop.diagnosis.settings import Settings
from agentloop.importers.files.compression import in_memory
from agentloop.importers.sources import Source

QUERY = "refund rules"
TURNS = [Turn(number, QUERY, "nothing found") for number in range(9)]
ROUNDS = 12
ENOUGH_TO_HIDE_A_LOOP = 3


def diagnosed(content):
    (result,) = sweep([Source("log", True, partial(in_memory, content))], Settings(), jobs=1)
    assert "a fault in agentloop" not in (result.error or ""), content
    return result


def places(value, path=()):
    """Each field and item within a value: its path without the numbers, its holder and its key."""
    if type(value) in (dict, list):
        for key in value if type(value) is dict else range(len(value)):
            inner = (*path, key if type(key) is str else "*")
            yield inner, value, key
            yield from places(value[key], inner)


def drop(holder, key, _random):
    del holder[key]


def rename(holder, key, _random):
    if type(holder) is dict:
        holder[f"{key}_2"] = holder.pop(key)


def retype(holder, key, random):
    value = holder[key]
    holder[key] = random.choice([None, True, -1.5, [], {}, [value], json.dumps(value)])


def duplicate(holder, key, _random):
    if type(holder) is list:
        holder.insert(key, deepcopy(holder[key]))


def reorder(holder, key, random):
    if type(holder) is dict:
        holder[key] = holder.pop(key)
    else:
        holder.insert(random.randrange(len(holder)), holder.pop(key))


def damage(values, random):
    """In one place, or from some turn on, as when a program is upgraded while it writes."""
    found = list(places(values))
    path = random.choice(list(dict.fromkeys(path for path, _, _ in found)))
    alike = [place for at, *place in found if at == path]
    first = random.randrange(min(len(alike), 5))
    change, seed = random.choice([drop, rename, retype, duplicate, reorder]), random.random()
    for holder, key in reversed(random.choice([alike[first:], [random.choice(alike)]])):
        change(holder, key, Random(seed))


def damaged(content, random):
    if random.random() < 0.1:
        return content[: random.randrange(len(content))]
    values = [json.loads(line) for line in content.splitlines()]
    damage(values, random)
    return as_lines(values)


def passes_silently(sound, content):
    """Whether it is clean although calls that it still holds were lost in the reading."""
    result = diagnosed(content)
    if result.error or any(verdict.runaway for verdict in result.verdicts):
        return False
    held = len(TURNS) * min(content.count(QUERY.encode()) / sound.count(QUERY.encode()), 1)
    read = max((verdict.calls for verdict in result.verdicts), default=0)
    return held - read >= ENOUGH_TO_HIDE_A_LOOP


@pytest.mark.parametrize("family", LOGS)
def test_a_damaged_runaway_is_found_or_refused(family):
    sound, random = as_lines(LOGS[family](TURNS)), Random(family)
    (verdict,) = diagnosed(sound).verdicts
    assert (verdict.format, verdict.runaway) == (family.partition("/")[0], True)
    for _ in range(ROUNDS):
        content = damaged(sound, random)
        assert not passes_silently(sound, content), content


@pytest.mark.parametrize(
    ("family", "field"),
    [
        ("langchain", "type"),
        ("pydantic-ai", "parts"),
        ("ai-sdk-steps", "finishReason"),
        ("smolagents", "observations"),
        ("smolagents-messages", "role"),
        ("adk", "content"),
        ("converse", "role"),
        ("claude-code", "type"),
        ("claude-code-stream", "message"),
        ("codex", "payload"),
        ("opencode", "parts"),
        ("opencode-stream", "type"),
        ("mini-swe-agent", "role"),
        ("otel/genai", "spanId"),
        ("otel/genai", "attributes"),
        ("langfuse", "startTime"),
    ],
)
def test_turns_whose_format_changes_midway_are_an_error(family, field):
    values = json.loads(json.dumps(LOGS[family](TURNS)))
    found = [(path, holder) for path, holder, key in places(values) if key == field]
    for holder in [holder for path, holder in found if path == found[0][0]][3:]:
        rename(holder, field, None)
    result = diagnosed(as_lines(values))
    assert "not all of its turns were read" in result.error


def test_replies_whose_parts_have_no_kind_are_an_error():
    content = as_lines(LOGS["pydantic-ai"](TURNS)).replace(b"part_kind", b"sort")
    assert "missing required field `part_kind`, at `parts.0`" in diagnosed(content).error


def test_a_loop_shows_where_a_server_gives_every_reply_one_id():
    lines = LOGS["claude-code-stream"](TURNS)
    for number, line in enumerate(lines[2::2], 1):
        line["message"] |= {"id": "chatcmpl", "usage": {"input_tokens": 100 * number}}
    (verdict,) = diagnosed(as_lines(lines)).verdicts
    assert (verdict.turns, verdict.runaway) == (len(TURNS), True)
