import json
from pathlib import Path

from sample_logs import progress, runaway, sound, unreadable, write_chat, write_trace


def stats(cli, path):
    text = " ".join(cli("stats", path).stdout.split())
    return json.loads(cli("stats", path, "--format", "json").stdout), text


def test_a_cap_and_what_it_would_change(cli):
    for turns in [*range(2, 21), 40]:
        sound(f"runs/{turns}.jsonl", turns)
    runaway("runs/loop.jsonl", repeats=48)
    write_trace("runs/slow.jsonl", progress(50), "capped")
    write_trace("runs/killed.jsonl", progress(4), None)
    figures, text = stats(cli, "runs")

    assert (figures["runs"], figures["finished"], figures["assumed_finished"]) == (23, 20, 0)
    assert figures["turns"] == {"p50": 11, "p95": 20, "max": 40}
    assert [each["runs"] for each in figures["histogram"]] == [4, 5, 5, 5, 0, 0, 0, 1]
    assert figures["histogram"][1] == {"first": 6, "last": 10, "runs": 5}
    assert figures["recommended_cap"] == 30
    assert [tuple(cap.values()) for cap in figures["candidates"]] == [
        (11, 22, 0.11, 10, 39, 0.39),
        (20, 40, 0.2, 1, 30, 0.3),
        (30, 60, 0.3, 1, 20, 0.2),
        (40, 80, 0.4, 0, 10, 0.1),
        (60, 120, 0.6, 0, 0, 0),
    ]
    assert figures["capped"] == {"repeated_calls": 1, "progressing": 1}
    assert "Recommended cap: 30 turns" in text
    assert "takes about 60.0 s and costs about $0.30" in text
    assert "Raising the cap would not help the 1 runaway" in text
    assert "may help the 1 run cut off while progressing" in text


def test_a_few_runs_with_no_recorded_ending(cli):
    write_chat("a.json", progress(4))
    write_chat("b.json", [("refund policy", "[]")] * 12)
    figures, text = stats(cli, ".")
    assert (figures["finished"], figures["assumed_finished"]) == (1, 1)
    assert (figures["recommended_cap"], figures["runaways"]) == (None, {"repeated_calls": 1})
    assert {(cap["seconds"], cap["usd"], cap["usd_saved"]) for cap in figures["candidates"]} == {
        (None, None, None)
    }
    assert "Too few finished runs" in text
    assert "does not say how 1 of these ended" in text


def test_a_cap_that_the_logs_do_not_record(cli):
    for number, turns in enumerate([3, 4, 12, 12, 12]):
        write_chat(f"{number}.json", progress(turns))
    assert stats(cli, ".")[0]["apparent_cap"] is None
    for name in ("a.json", "b.json"):
        write_chat(name, [("refund policy", "[]")] * 12)
    figures, text = stats(cli, ".")
    assert figures["apparent_cap"] == {"turns": 12, "runs": {"progressing": 3, "repeated_calls": 2}}
    assert "do not record: 3 still progressing, 2 with repeated identical calls" in text


def test_no_finished_run(cli):
    figures, text = stats(cli, runaway("a.jsonl"))
    assert (figures["turns"], figures["candidates"]) == (None, [])
    assert "0 of 1 run finished" in text


def test_status(cli):
    Path("empty").mkdir()
    assert cli("stats", "empty").returncode == 2
    done = cli("stats", sound("a.jsonl"), unreadable("b.jsonl"))
    assert done.returncode == 2
    assert "b.jsonl" in done.stderr


def test_a_possible_stall_is_not_counted_as_progressing(cli):
    sound("a.jsonl")
    runaway("b.jsonl", repeats=4)
    figures, text = stats(cli, ".")
    assert (sum(figures["capped"].values()), figures["runaways"]) == (1, {})
    assert "progressing" not in figures["capped"]
    assert "may help" not in text
