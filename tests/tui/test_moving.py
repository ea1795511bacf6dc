"""Getting about: keys, the mouse, lists of runs, and logs that are still arriving."""

import threading
import zipfile
from pathlib import Path

import pytest
from inspecting import NARROW, inspecting, piloted, runaway, saved, sound
from runs import Run, about

from agentloop.errors import AgentloopError
from agentloop.trace.events import RunStart
from agentloop.tui.scan import Scan


@piloted
async def test_by_message_by_turn_and_to_a_number():
    async with inspecting(saved(runaway())) as user:
        for key, row in [("k", "4 tool"), ("h", "3 1 model"), ("g", "0 user"), ("l", "1 0 model")]:
            await user.press(key)
            await user.is_on(row)
        for answer, row in [("40", "40 tool"), ("t7", "15 7 model"), ("c 30", "61 30 model")]:
            await user.answer(":", answer)
            await user.is_on(row)
        await user.answer(":", "999")
        await user.sees("There is no message 999.")
        await user.press("o")
        await user.is_on("◆ 5")


@piloted
async def test_a_cycle_folds_into_one_row_that_opens_and_closes():
    run = Run().times(20, lambda run, n: run.call("bash", {"command": "ab"[n % 2]}, "xy"[n % 2]))
    async with inspecting(saved(run)) as user:
        await user.press("G")
        await user.is_on("18 turns, nothing new (enter opens) bash a · bash b")
        await user.press("enter", "j", "j")
        await user.is_on("│ 11 5 model = bash b")
        await user.press("z")
        await user.is_on("18 turns")
        await user.press("Z", "G")
        await user.is_on("44 tool")


@piloted
async def test_findings_and_breakpoints():
    run = Run().call("write", {"path": "a"}, "Error: timed out", error=True).hear("Go on.", "loop")
    run.times(9, lambda run, _: run.search("[]"))
    async with inspecting(saved(run)) as user:
        await user.sees("a failure before the loop, at message")
        await user.press("O")
        await user.sees("! Before the loop began")
        await user.press("c")
        await user.is_on("◆ 8")
        await user.press("g", "j", "b", "c")
        await user.is_on("● 3 1 model bash")
        await user.press("C")
        await user.is_on("● 1 0 model bash")


@piloted
async def test_search_wraps_opens_folds_and_takes_keys_as_text():
    async with inspecting(saved(runaway())) as user:
        await user.answer("/", "fund p")  # f, n and the rest are keys too
        await user.is_on("0 user")
        await user.answer("/", "ght 2")
        await user.is_on("21 10 model")
        await user.press("n")
        await user.is_on("23 11 model")
        await user.press("N")
        await user.is_on("21 10 model")
        await user.answer("/", "q:/")
        await user.sees("No row has “q:/”.")


@piloted
async def test_search_scrolls_a_long_message_to_its_match():
    text = "\n".join(f"row {number} {'of words ' * 20}" for number in range(3000))
    async with inspecting(saved(Run().search(text)), NARROW) as user:
        await user.answer("/", "w 2500")
        await user.sees("row 2500 of words")


@piloted
async def test_a_filter_keeps_a_tools_calls_and_results_until_escape():
    async with inspecting(saved(runaway())) as user:
        await user.answer("f", "bash")
        await user.sees("4 with “bash”")
        assert "search refunds" not in user.screen
        await user.press("escape")
        await user.sees("38 turns, nothing new")


@piloted
async def test_the_full_verdict_is_one_key_away_and_back():
    async with inspecting(saved(runaway()), NARROW) as user:
        await user.press("v")
        await user.sees("Began at", "Stop early", "esc back")
        await user.press("v", "k")
        await user.sees("Message 4 · from tool", "Repeated identical calls")


@piloted
async def test_the_mouse():
    async with inspecting(saved(runaway())) as user:
        await user.click("bash ls")
        await user.is_on("1 0 model")
        await user.click("38 turns, nothing new", times=2)
        await user.is_on("7 3 model =")
        await user.click("•")
        await user.is_on("1 0 model")
        await user.click("loop start")
        await user.is_on("◆ 5")


@piloted
async def test_many_runs_open_as_a_list_with_runaways_first():
    async with inspecting(saved(sound(), runaway(), sound()), NARROW) as user:
        await user.sees("3 runs · 1 runaway")
        await user.is_on("1 ✗ Repeated identical calls")
        await user.press("j", "enter")
        await user.sees("Ended normally", "Message 0", "esc all 3 runs")
        await user.press("escape")
        await user.is_on("0 ✓ Ended normally")
        await user.answer("f", "empty")
        await user.is_on("1 ✗ Repeated identical calls")


@piloted
async def test_an_archive_lists_its_runs_and_what_it_could_not_read():
    with zipfile.ZipFile("logs.zip", "w") as archive:
        archive.write(saved(sound()), "a.jsonl")
        archive.write(saved(runaway()), "b.jsonl")
        archive.writestr("c.jsonl", '{"type": "trace", "version": 99}\n')
        archive.writestr("notes.txt", "hello")
    async with inspecting("logs.zip", read=False) as user:
        await user.sees("2 runs · 1 runaway · 1 other file skipped", "format version 99")
        await user.press("enter")
        await user.sees("logs.zip!b.jsonl", "38 turns, nothing new")
        await user.press("escape", "j", "enter")
        await user.sees("logs.zip!a.jsonl", "Refunds take 30 days.")


@piloted
async def test_a_late_verdict_moves_the_cursor_only_if_the_user_has_not(monkeypatch):
    may_read, read = threading.Event(), Scan.read

    def held_back(scan, until=lambda: False):
        if threading.current_thread() is not threading.main_thread():
            may_read.wait(30)
        read(scan, until)

    monkeypatch.setattr(Scan, "read", held_back)
    for keys, row in [((), "◆ 5"), (("j",), "1 0 model")]:
        may_read.clear()
        async with inspecting(saved(runaway()), read=False) as user:
            await user.sees("No verdict yet")
            await user.press(*keys)
            may_read.set()
            await user.sees("Repeated identical calls")
            await user.is_on(row)


@piloted
async def test_a_long_run_shows_what_is_known_so_far_until_its_verdict_replaces_it(monkeypatch):
    may_read, read = threading.Event(), Scan.read

    def held_back(scan, until=lambda: False):
        if threading.current_thread() is threading.main_thread():
            return read(scan, lambda: scan.runs and scan.runs[0].provisional)
        may_read.wait(30)
        return read(scan, until)

    def looping(run, _):
        run.search("[]")

    def finding(run, number):
        run.search(about(number), query=f"page {number}")

    monkeypatch.setattr(Scan, "read", held_back)
    recovers = Run().times(90, looping).times(90, finding).say("Done.").end("finished")
    async with inspecting(saved(recovers), NARROW, read=False) as user:
        await user.sees("So far: Repeated identical calls", "reading", "Fix")
        await user.is_on("◆ 5")
        may_read.set()
        await user.sees("Ended normally")
        assert ("So far" in user.screen, "◆" in user.screen) == (False, False)

    may_read.clear()
    stalls_late = Run().times(90, finding).times(20, looping).end("capped")
    async with inspecting(saved(stalls_late), NARROW, read=False) as user:
        await user.sees("No verdict yet · no loop in the first")
        assert "✓" not in user.screen
        may_read.set()
        await user.sees("Repeated identical calls: an empty result each time")


@piloted
async def test_following_waits_for_half_a_line_and_updates_the_verdict():
    whole = Path(saved(runaway())).read_bytes()
    half = whole.index(b"cat README")
    with Path("live.jsonl").open("wb", buffering=0) as file:
        file.write(whole[:half])
        async with inspecting("live.jsonl", follow=True) as user:
            await user.sees("following, 1 turn so far")
            await user.is_on("request sent, no reply")
            await user.press("v")
            await user.sees("read as agentloop")
            assert user.screen.count("following, 1 turn so far") == 2
            assert "ended" not in user.screen
            await user.press("v")
            file.write(whole[half:])
            await user.sees("Repeated identical calls", "38 turns, nothing new")
            await user.is_on("the run hit a limit")
            assert "Warning" not in user.screen


@piloted
async def test_a_trace_that_was_opened_as_it_stood_can_be_followed():
    whole = Path(saved(runaway())).read_bytes()
    half = whole.index(b"cat README")
    Path("runs").mkdir()
    saved(sound(), path="runs/over.jsonl")
    with Path("runs/live.jsonl").open("wb", buffering=0) as file:
        file.write(whole[:half])
        async with inspecting("runs") as user:
            await user.press("enter")
            await user.sees("log ends after 1 turn", "cut off in mid-write")
            await user.press("F")
            await user.sees("following, 1 turn so far")
            file.write(whole[half:])
            await user.is_on("the run hit a limit")
            assert "Warning" not in user.screen
            await user.press("escape", "j", "enter")
            await user.sees("Refunds take 30 days.")
            await user.press("F")
            await user.sees("nothing to follow")


@piloted
async def test_damage_is_a_warning_and_the_rest_is_shown():
    lines = Path(saved(runaway())).read_bytes().split(b"\n")
    lines[5] = b"{oops"
    Path("run.jsonl").write_bytes(b"\n".join(lines)[:-20])
    async with inspecting("run.jsonl") as user:
        await user.sees("skip from 0 to 2", "38 turns, nothing new")
        await user.press("v")
        await user.sees("line 6: damaged", "cut off in mid-write")


@piloted
async def test_a_run_with_no_messages_takes_every_key():
    run = Run()
    run.events = [RunStart()]
    async with inspecting(saved(run), NARROW) as user:
        await user.sees("no messages")
        await user.press(*"jklhgGoOcCbnzZyRspFJK+]]]]]]]", "enter", "tab", "escape", "escape")
        assert user.app.is_running


@piloted
async def test_a_trace_that_is_overwritten_ends_in_a_plain_error():
    async def overwrite():
        async with inspecting(saved(runaway(400))) as user:
            Path("run.jsonl").write_text("")
            user.app.screen.run.index.file.event_at.cache_clear()
            user.app.simulate_key("g")
            await user.until(lambda: user.app.error, "an error")

    with pytest.raises(AgentloopError, match="changed while it was open"):
        await overwrite()
