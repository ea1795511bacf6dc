"""A replay ignores what cannot be the same twice, and nothing else."""

import sys
import time
from datetime import datetime, timedelta
from pathlib import Path
from uuid import NAMESPACE_DNS, uuid4, uuid5

import pytest
from providers import Provider

from agentloop.replay.comparison import Comparison
from agentloop.replay.fresh_values import FreshValues
from agentloop.trace.blocks import make_message, result_block, text_block
from agentloop.trace.events import RunStart
from agentloop.trace.index import RunIndex

WEEK = timedelta(days=7)
KNOWN = "0b0e3b0c-6f0e-4c57-9d53-0f3f1f6f8a11"


def is_same(recorded, replayed, age=WEEK):
    """`{then}` and `{now}` are the times of the recording and of the replay."""
    run = RunIndex(RunStart(time=time.time() - age.total_seconds()))
    run.add(make_message("user", [text_block(f"{KNOWN} 2020-02-02T10:00:02Z")]))
    comparison, now = Comparison(fresh=FreshValues([run])), datetime.now().astimezone()
    times = {"then": now - age, "now": now, "later": now + WEEK, "uuid": uuid4()}
    return comparison.is_same(
        recorded.format(**times), replayed.format(**times | {"uuid": uuid4()})
    )


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%A, %B %-d, %Y", "%a %b %d %Y", "%-m/%-d/%Y", "%d.%m.%Y", "%d %B %Y"),
        *("%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M", "%b %e %H:%M", "%I:%M %p"),
        *("%a, %d %b %Y %H:%M:%S", "%s", "%s.%f"),
    ],
)
def test_the_present_time_is_ignored_in_any_usual_spelling(spelling):
    age = WEEK + timedelta(minutes=1, seconds=7)
    assert is_same(f"It is {{then:{spelling}}}.", f"It is {{now:{spelling}}}.", age)


@pytest.mark.parametrize(
    ("recorded", "replayed"),
    [
        ("request {uuid} failed", "request {uuid} failed"),
        ("msg_{uuid.hex}", "msg_{uuid.hex}"),
        ("saved 2020-02-02T10:00:01Z", "saved 2021-03-03T11:12:13Z"),
        ("3 passed in 0.53s", "3 passed in 0.61s"),
        ("took 12 ms", "took 9 ms"),
        ('"elapsed": 0.5, "duration_ms": 12', '"elapsed": 0.25, "duration_ms": 8'),
        (
            "Chunk ID: a45356\nWall time: 0.0000 seconds",
            "Chunk ID: 06910b\nWall time: 0.0001 seconds",
        ),
        (
            '{{"chunk_id":"793fb5","wall_time_seconds":0.000038}}',
            '{{"chunk_id":"8e4fd7","wall_time_seconds":7.7e-6}}',
        ),
        ("Process Group PGID: 30", "Process Group PGID: 4133"),
    ],
)
def test_what_cannot_be_the_same_twice_is_ignored(recorded, replayed):
    assert is_same(recorded, replayed)


@pytest.mark.parametrize(
    ("recorded", "replayed"),
    [
        ("order 1042", "order 1043"),
        ("order 1042 took 0.5s", "order 1043 took 0.6s"),
        ("order 1042000001", "order 1042000002"),
        ("3 passed in 0.53s", "2 passed in 0.53s"),
        ('{{"chunk_id":"793fb5","score":1}}', '{{"chunk_id":"8e4fd7","score":1}}'),
        ("$12.50", "$13.50"),
        ("time out after 30s", "time out after 60s"),
        ('"duration": 120', '"duration": 95'),
        ("fly on 2020-03-05", "fly on 2020-03-06"),
        ("fly on {then:%F}", "fly on {later:%F}"),
        ("fly on {later:%F}", "fly on {now:%F}"),
        ("meet at 2030-03-05T10:00:00Z", "meet at 2030-03-05T11:00:00Z"),
        ("event 2020-02-02T10:00:01Z", "event 2020-02-02T10:00:02Z"),
        ("customer {uuid}", f"customer {KNOWN}"),
        (str(uuid5(NAMESPACE_DNS, "a")), str(uuid5(NAMESPACE_DNS, "b"))),
        ("commit 3a1a5d2c0ffee", "commit e83f551c0ffee"),
        ("request {uuid} failed", "request failed"),
        ("due 2027-03-01T23:59:59Z", "due 2031-12-31T23:59:59Z"),
        ("took 2 tablets", "took 20 tablets"),
        ("set the timeout to 500 ms", "set the timeout to 5 ms"),
        ("runtime_version: 3.11, duration_hours: 1.5", "runtime_version: 3.9, duration_hours: 1.5"),
        ("elapsed_days: 3", "elapsed_days: 90"),
        (
            "made {uuid}, deleted {uuid}",
            "made {uuid}, deleted 6d2192a7-2fdf-45db-ab2c-bd3877d28918",
        ),
    ],
)
def test_any_other_change_is_a_difference(recorded, replayed):
    assert not is_same(recorded, replayed)


def test_a_recording_may_hold_half_of_an_emoji():
    run = RunIndex(RunStart())
    run.add(make_message("user", [text_block("Cut off at \ud83d")]))
    assert Comparison(fresh=FreshValues([run])).is_same(str(uuid4()), str(uuid4()))


def test_a_bare_duration_is_a_measurement_only_in_a_result():
    comparison = Comparison(fresh=FreshValues())
    assert comparison.is_same(result_block("a", "ok (12 ms)"), result_block("a", "ok (7 ms)"))
    assert not comparison.is_same(text_block("wait 12 ms"), text_block("wait 7 ms"))


@pytest.fixture
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("in_utc")
def test_a_date_cannot_have_moved_on_within_one_day():
    tomorrow = datetime.now().astimezone() + timedelta(days=1)
    assert not is_same(f"due {tomorrow:%F}", "due {now:%F}", age=timedelta())


def test_the_replay_says_how_much_it_ignored(cli):
    code = """
import datetime, json, os, sys, urllib.request as web, uuid
text = f"Order {sys.argv[1]}, {uuid.uuid4()} and {uuid.uuid4()} at {datetime.datetime.now()}"
body = json.dumps({"model": "m", "input": text, "client_metadata": {"pid": os.getpid()}}).encode()
try: web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/responses", body, {"api-key": "k"}))
except OSError: pass
"""
    command, trace = ["--", sys.executable, "-c", code], Path("trace.jsonl")
    with Provider() as api:
        cli("record", "-o", trace, *command, 1042, env=api.env)
    same, other = (cli("replay", trace, *command, order) for order in (1042, 1043))
    assert (same.returncode, other.returncode) == (0, 1)
    assert "be the same twice: 2 UUIDs, 1 session field, 1 timestamp." in same.stderr
    assert ("Order 1042" in other.stderr, "Order 1043" in other.stderr) == (True, True)
