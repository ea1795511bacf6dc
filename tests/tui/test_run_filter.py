"""Filtering the list of runs."""

import re
import tarfile
from pathlib import Path

import pytest
from inspecting import inspecting, piloted, runaway, saved, sound
from runs import Run
from sample_logs import KEY, unreadable, write_chat
from textual.events import Paste


def failing():
    run = Run().times(9, lambda run, _: run.call("write", {"path": "a"}, "Error: Disk full."))
    return run.end("capped")


def mentioning():
    return Run().search("The disk is in aisle 4.").say("Aisle 4.").end("finished")


@pytest.fixture(params=["one file", "an archive"])
def four_runs(request):
    """0 and 3 are sound, 1 repeats `search`, and 2 repeats `write`."""
    runs = [sound(), runaway(), failing(), mentioning()]
    if request.param == "one file":
        return saved(*runs)
    Path("job").mkdir()
    for number, run in enumerate(runs):
        saved(run, path=f"job/{number}.jsonl")
    unreadable("job/new.jsonl")
    with tarfile.open("job.tar.gz", "w:gz") as archive:
        archive.add("job")
    return "job.tar.gz"


async def filtered(user, typed):
    await user.press("f")
    user.app.post_message(Paste(typed))  # Pilot takes a tenth of a second for each key
    await user.sees(f"Filter {typed}")
    await user.press("enter")
    await user.until(
        lambda: f"with “{typed}”" in user.screen and "searching" not in user.screen, typed
    )
    return [int(number) for number in re.findall(r"^\W*(\d+) [✗?!…✓] ", user.screen, re.MULTILINE)]


@piloted
async def test_by_tool_rule_and_content(four_runs):
    expected = {
        "rule:same": [2],
        "rule:repeated_calls": [1, 2],
        "tool:search": [1, 3],
        "disk": [2, 3],
        "DISK": [2, 3],
        "tool:search disk": [3],
        "disk rule:same": [2],
        "empty-res": [1],
        "[(": [],
    }
    async with inspecting(four_runs, (100, 24)) as user:
        assert {typed: await filtered(user, typed) for typed in expected} == expected
        await user.sees("0 with “[(”", "No run matches. Esc")
        await user.press("escape")
        await user.is_on("1 ✗ Repeated identical calls")


@piloted
async def test_the_match_is_shown_and_is_marked_in_the_run():
    async with inspecting(saved(sound(), runaway(), mentioning())) as user:
        assert await filtered(user, "aisle") == [2]
        await user.sees("message 6, result of search: The disk is in aisle 4.")
        await user.press("enter")
        await user.sees("Message 0")
        await user.press("n")
        await user.is_on("The disk is in aisle 4.")


@piloted
async def test_a_match_beside_a_key_does_not_show_it():
    Path("job").mkdir()
    saved(sound(), path="job/a.jsonl")
    write_chat("job/b.json", [("q", f"Bad key {KEY}")])
    async with inspecting("job") as user:
        assert await filtered(user, "bad key") == [1]
        await user.sees("Bad key [masked:")


@piloted
async def test_a_row_with_a_warning_gives_its_reason():
    async with inspecting(saved(sound(), Run().end("failed"))) as user:
        await user.is_on("! Did not finish")
