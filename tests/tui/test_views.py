"""What each part of the screen says."""

import json
import re
from pathlib import Path

import pytest
from inspecting import NARROW, WIDE, inspecting, piloted, runaway, saved, sound
from rich.cells import cell_len
from runs import Run, tool

import agentloop
from agentloop.trace.blocks import result_block, text_block
from agentloop.trace.events import Note, Revision, ToolEnd, ToolStart
from agentloop.tui.keys import SECTIONS, TABS

HOSTILE = "[/x] list[int] [@click=app.quit]a[/] :smile: \x1b[2J \x9b \u202e 漢字 \ud800"
SHOWN = "[/x] list[int] [@click=app.quit]a[/] :smile: \\x1b[2J \\x9b \\u202e 漢字 \\ud800"


def use(call_id, name, **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


@pytest.mark.parametrize("size", [NARROW, WIDE])
@piloted
async def test_it_opens_on_the_verdict_with_the_cursor_on_the_onset(size):
    async with inspecting(saved(runaway()), size) as user:
        await user.sees(
            "Repeated identical calls: an empty result each time", "message 5 (◆)", "Fix"
        )
        await user.sees("wasted 38 turns", "38 turns, nothing new (enter opens) search refunds")
        await user.sees("j/k step", "1-6 tabs", "Message 5 · from model")
        assert re.search(r"◆ +5 .*model +search refunds.* auto +tool_use +100", user.cursor)
        assert re.search(r"Turns +•+=+ ", user.screen)


@piloted
async def test_a_long_cause_leaves_room_for_the_whole_fix():
    def step(run, number):
        run.call("bash", {"command": f"{'abc'[number % 3] * 9} {'x ' * 40}"}, "xyz"[number % 3])

    run = Run().call("write", {"path": "a"}, "Error: timed out", error=True).times(21, step)
    async with inspecting(saved(run), NARROW) as user:
        assert run.verdict().fix.partition(" (")[0] in " ".join(user.screen.split())


@piloted
async def test_a_sound_run_says_so_and_has_no_onset():
    async with inspecting(saved(sound()), NARROW) as user:
        await user.sees("✓ Ended normally")
        await user.press("o")
        await user.sees("There is no loop to go to")
        await user.is_on("0 user")


@piloted
async def test_the_answer_after_an_escaped_loop_is_no_repeat():
    run = Run().times(5, lambda run, _: run.search("[]")).say("I found none.").end("finished")
    async with inspecting(saved(run)) as user:
        await user.sees("4 turns, nothing new", "I found none.")
        assert re.search(r"Turns +•+=+•+ ", user.screen)


@piloted
async def test_the_strip_marks_unflagged_errors_to_the_end_of_a_long_run():
    run = Run().times(1800, lambda run, n: run.search("Error: no index" if n > 1500 else "[]"))
    async with inspecting(saved(run), NARROW) as user:
        assert re.search(r"Turns +=+✗+ ", user.screen)


@piloted
async def test_a_cap_hit_while_progressing_is_a_warning_with_its_fix():
    async with inspecting(saved(Run().end("capped", "max_steps")), NARROW) as user:
        await user.sees("! Did not finish, but was not stuck. Warning: cut off", "Found", "Fix")


@piloted
async def test_parallel_results_are_tied_to_their_calls_in_whatever_order_they_come():
    run = Run(warm_up=False).reply(use("a", "search", query="x"), use("b", "bash", command="ls"))
    run.results(result_block("b", "a.txt"), result_block("a", "none", is_error=True))
    async with inspecting(saved(run)) as user:
        await user.sees("#0 search x · #1 bash ls", "#1 bash: a.txt · #0 search: none")
        await user.press("G")
        await user.sees("result of call 1 bash(", "error of call 0 search(")


@piloted
async def test_failed_attempts_and_hung_tools_stand_in_place():
    run = Run().fail(529, "overloaded_error").use("bash", {"command": "make"})
    run.add(ToolStart(id="c", name="bash"), ToolEnd(id="c", timed_out=True))
    run.results(result_block("c", "Timed out.", is_error=True)).use("bash", {"command": "serve"})
    async with inspecting(saved(run.add(ToolStart(id="c", name="bash")))) as user:
        order = "529 overloaded_error.*bash make.*timed out: bash make.*no result: bash serve"
        assert re.search(order, user.screen, re.DOTALL)


@piloted
async def test_an_outage_opens_on_its_first_failure_and_folds_the_retries():
    run = Run().times(12, lambda run, _: run.fail(529, "overloaded_error")).end("failed")
    async with inspecting(saved(run)) as user:
        await user.is_on("◆ failed ✗ 529 overloaded_error")
        await user.sees("11 more attempts", "so the request was sent again")


@piloted
async def test_a_message_shows_thinking_images_and_the_schema_error_beside_its_field():
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "A" * 8000},
    }
    thinking = {"type": "thinking", "thinking": "Try a number.", "signature": "s"}
    run = Run(warm_up=False).reply(thinking, use("c", "search", query=7))
    async with inspecting(saved(run.results(result_block("c", [image])))) as user:
        await user.press("j")
        await user.sees("Try a number.", '"query": 7  ◀ agentloop\'s note: Invalid query')
        await user.press("j")
        await user.sees("[image: image/png, 6 KB]")


@piloted
async def test_the_context_marks_what_was_dropped_and_rewritten():
    run = Run(tools=[tool("bash")], system="Be brief.")
    run.shown[1:3] = []
    run.add(Revision(index=4, message={"role": "user", "content": [text_block("(trimmed)")]}))
    async with inspecting(saved(run.say("Done."))) as user:
        await user.press("G", "]")
        await user.sees("At turn 2, the model saw messages 0, 3-4", "Be brief.", "input_schema")
        await user.sees(
            "- dropped since turn 1: messages 1-2", "~ rewritten since turn 1: message 4"
        )
        await user.sees("(trimmed)", "messages 1-2 dropped at this turn")


@piloted
async def test_the_diff_compares_with_the_previous_similar_call():
    run = Run().search("Policy\nfetched at 10:00:01").search("Policy\nfetched at 10:00:02")
    async with inspecting(saved(run)) as user:
        await user.press("G", "]", "]")
        await user.sees("from message 5 to message 7", "Arguments  identical")
        await user.sees("- fetched at 10:00:01", "+ fetched at 10:00:02")
        await user.press("h", "h")  # the first of them is compared with its repeat
        await user.is_on("5 2 model")
        await user.sees("from message 5 to message 7")


@piloted
async def test_with_no_call_the_diff_compares_what_was_said():
    run = Run(warm_up=False).say("Goodbye.").hear("Bye.").say("Goodbye.")
    async with inspecting(saved(run)) as user:
        await user.press("G", "]", "]")
        await user.sees("From message 1 to message 3", "identical  Goodbye.")


@piloted
async def test_the_diff_leaves_out_colour_codes():
    run = Run().times(2, lambda run, n: run.search(f"\x1b[31mFAILED\x1b[0m in {n}.2s"))
    async with inspecting(saved(run)) as user:
        await user.press("G", "3")
        await user.sees("- FAILED in 0.2s", "+ FAILED in 1.2s")


@piloted
async def test_an_action_written_in_prose_is_counted_and_compared_like_a_call():
    run = Run([], requests=False, warm_up=False)
    run.times(6, lambda run, _: run.say("Try:\n```bash\nls a\n```").hear("ls: a: No such file"))
    async with inspecting(saved(run)) as user:
        await user.press("]", "]")
        await user.sees("Arguments  identical", "Result     identical  ls: a")
        await user.press("]")
        await user.sees("6 calls, all alike")


@piloted
async def test_the_raw_tab_shows_and_copies_the_line_of_the_file():
    path = saved(sound())
    async with inspecting(path) as user:
        await user.press("5", "y")
        await user.sees("Line 4 of the trace")
        assert user.app.clipboard == Path(path).read_text().split("\n")[3]


@piloted
async def test_the_raw_tab_shows_the_request_in_its_apis_own_spelling():
    path = agentloop.run("What's 6 times 7?", api="gemini", model="scripted").path
    async with inspecting(path) as user:
        await user.press("G", "5")
        await user.sees("to gemini: POST", "…/v1beta/models/scripted:streamGenerateContent?alt=sse")
        await user.press("R")
        sent = json.loads(user.app.clipboard)
        assert sent["contents"][-1]["parts"][0]["functionResponse"]["response"] == {"result": "42"}


@piloted
async def test_the_tables_count_calls_and_results_and_lead_to_the_first():
    run = Run(warm_up=False)
    run.times(9, lambda run, n: run.call("write", {"path": f"{n % 3}"}, "Disk full", error=True))
    async with inspecting(saved(run)) as user:
        await user.click("Repeats")
        await user.sees("9 calls, in 3 groups; 9 results, all alike")
        await user.sees("9      2  error  Disk full", "3      5  call   write path=2")
        await user.press("tab", "G", "enter")
        await user.sees("Message 5 · from model")


@piloted
async def test_a_key_that_an_older_release_wrote_is_neither_drawn_nor_copied():
    body = "Qk9EWU9GQUtFWQ" * 4
    pem = f"-----BEGIN PRIVATE KEY-----\n{body}\n{body}\n-----END PRIVATE KEY-----"
    key = "sk-ant-" + "a1" * 20
    run = Run(warm_up=False).search(f"one\n{pem}", key).search(f"two\n{pem}", key).say("Done.")
    async with inspecting(saved(run)) as user:
        for message in "34":
            await user.answer(":", message)
            await user.sees(f"Message {message}", "[masked:")
            for _ in TABS:
                await user.press("]", "y")
                assert not re.search("sk-ant-|Qk9EWU", user.screen + user.app.clipboard)


@piloted
async def test_a_password_that_an_older_release_wrote_is_neither_drawn_nor_copied():
    run = Run(warm_up=False).call("login", {"password": "hunter2-a"}, "No.")
    run.call("login", {"user": "ann", "password": "hunter2-b"}, "No.")
    async with inspecting(saved(run)) as user:
        await user.answer(":", "3")
        await user.sees("login [masked:", "password=[masked:", '"password": "[masked:')
        for _ in TABS:
            await user.press("]", "y")
            assert "hunter2" not in user.screen + user.app.clipboard


@piloted
async def test_an_imported_log_says_what_it_lacks_and_shows_no_key():
    key = "sk-ant-" + "a1" * 20
    chat = [{"role": "user", "content": f"Use {key}"}, {"role": "assistant", "content": "No."}]
    Path("chat.json").write_text(json.dumps(chat))
    async with inspecting("chat.json") as user:
        await user.sees("Use [masked:", "size not recorded")
        for _ in TABS:
            await user.press("]", "y")
            assert key not in user.screen + user.app.clipboard
        await user.press("j")
        await user.sees("tool_choice and stop_reason not recorded", "tokens not recorded")


@piloted
async def test_a_huge_message_can_be_read_to_its_end_and_back():
    text = "\n".join(f"row {number}" for number in range(400_000))
    async with inspecting(saved(Run(warm_up=False).search(text)), NARROW) as user:
        await user.press("G", "enter", "G")
        await user.sees("row 399999\n".strip())
        top = int(re.search(r"row (\d+)", user.screen)[1])
        await user.press(*["pageup"] * 20, *["pagedown"] * 19, "k")
        assert int(re.search(r"row (\d+)", user.screen)[1]) == top - 20
        await user.press("g")
        await user.sees("Message 2 · from tool")


@piloted
async def test_help_has_every_key():
    async with inspecting(saved(sound()), (100, 40)) as user:
        await user.press("?")
        seen = user.screen
        await user.press("space")
        seen += user.screen
        await user.press("G")
        for binding in (binding for section in SECTIONS.values() for binding in section):
            assert binding.id
            assert binding.tooltip in seen + user.screen
        await user.press("escape")
        await user.sees("Ended normally")


@piloted
async def test_no_color_draws_with_no_colour_and_keeps_the_signs(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with inspecting(saved(runaway()), NARROW) as user:
        await user.press("t")
        await user.is_on("▶◆ 5")
        styles = {part.style for row in user.app.screen._compositor.render_strips() for part in row}
        colours = {colour for style in styles if style for colour in (style.color, style.bgcolor)}
        assert all(colour is None or colour.is_default for colour in colours)


@pytest.mark.parametrize("size", [NARROW, WIDE])
@piloted
async def test_hostile_text_in_any_field_stays_text(size):
    run = Run(
        [tool(HOSTILE, {"title": HOSTILE}, HOSTILE)], warm_up=False, system=HOSTILE, model=HOSTILE
    )
    run.events[0].name = HOSTILE
    run.hear(HOSTILE).fail(500, HOSTILE, HOSTILE).add(Note(text=HOSTILE, data={HOSTILE: HOSTILE}))
    run.reply({"type": HOSTILE}, {"type": "thinking", "thinking": HOSTILE}, stop=HOSTILE).hear(
        "On."
    )
    run.times(9, lambda run, _: run.call(HOSTILE, {HOSTILE: HOSTILE}, HOSTILE, error=True))
    path = saved(run.end("capped", HOSTILE), sound(), path="[bold] \x1b \u202e 漢.jsonl")

    def check():
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ud800]", user.screen)
        assert {cell_len(row) for row in user.screen.split("\n")} == {size[0]}

    async with inspecting(path, size) as user:
        check()
        await user.press("enter", "b")
        await user.sees("stop at [/x] list[int]")
        for _ in TABS:
            for row in range(user.app.screen.timeline.length):
                user.app.screen.timeline.move_to(row)
                await user.pilot.pause()
                check()
            await user.press("]")
        await user.answer(":", "1")
        user.app.clear_notifications()
        await user.sees(SHOWN[:60])
        await user.press("y")
        assert SHOWN in user.app.clipboard


@piloted
async def test_a_results_row_shows_what_it_says_and_not_its_header():
    header = "Chunk ID: 7a01f1\nWall time: 0.0510 seconds\nProcess exited with code {}\nOutput:\n"
    run = Run(warm_up=False).call("bash", {"command": "ls"}, header.format(0) + "a.txt")
    failure = "collecting tests\n" * 40 + "\x1b[31mModuleNotFoundError\x1b[0m: no module named app"
    run.call("bash", {"command": "pytest"}, header.format(1) + failure)
    async with inspecting(saved(run), (120, 40)) as user:
        await user.sees("└ bash: a.txt", "✗ bash: ModuleNotFoundError: no module named app")


@pytest.mark.parametrize("turns", [3, 25])
@piloted
async def test_the_strip_has_one_mark_for_each_turn(turns):
    async with inspecting(saved(runaway(turns - 2))) as user:
        assert len(re.search(r"Turns +(\S+)", user.screen)[1]) == turns


@piloted
async def test_a_list_names_a_run_with_no_name_by_its_task():
    named = sound()
    named.events[0].name = "test_refunds"
    async with inspecting(saved(runaway(), named), NARROW) as user:
        await user.is_on("Find the refund")
        await user.sees("test_refunds", "A runaway is a run in which")


@pytest.mark.parametrize("logged", ["CAFÉ", '{"name": "caf\\u00e9"}', "\x1b[1mca\x1b[0mfé"])
@piloted
async def test_search_finds_text_however_the_log_spells_it(logged):
    async with inspecting(saved(Run().search(logged))) as user:
        await user.answer("/", "Café")
        await user.is_on("6 tool")


@piloted
async def test_results_that_are_counted_together_but_differ_are_called_alike():
    run = Run(warm_up=False).search("Nothing yet, request 5f3a9c1e7b")
    run.times(5, lambda run, _: run.search("Nothing yet, request 7c2d4e8a1f"))
    async with inspecting(saved(run)) as user:
        await user.press("4")
        await user.sees("6      4  result alike, such as: Nothing yet, request 7c2d4e8a1f")


@piloted
async def test_a_fold_names_the_argument_where_only_that_differs():
    run = Run().times(
        12, lambda run, n: run.call("search", {"qt"[n % 2]: "x"}, "KeyError", error=True)
    )
    async with inspecting(saved(run)) as user:
        await user.sees("search t=x · search q=x")


@piloted
async def test_the_row_of_a_long_failure_with_no_error_line_shows_its_start():
    text = "The start of it\n" + "and more of the same\n" * 5000
    async with inspecting(saved(Run().search(text, error=True))) as user:
        await user.sees("✗ search: The start of it")
