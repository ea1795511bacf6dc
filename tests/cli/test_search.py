import json
import shlex
import shutil
from pathlib import Path

import pytest
from inspecting import saved
from runs import Run
from sample_logs import KEY, NASTY, runaway, sound, unreadable, write_chat

from agentloop import batch
from agentloop.importers.sources import find_sources
from agentloop.present.terminal import Terminal
from agentloop.search import Query, SearchHit, compile_regex, search_logs
from agentloop.trace.blocks import call_block, image_block, result_block, text_block, thinking


def hits(regex, *paths, tools=()):
    found = search_logs(Query(compile_regex(regex), frozenset(tools)), list(find_sources(paths)))
    return [each for each in found if isinstance(each, SearchHit)]


@pytest.fixture
def everywhere():
    """The word `needle` in each part of a message, with two results that come back in reverse."""
    run = Run(warm_up=False).hear("Mind the needle.")
    run.reply(
        *thinking("A needle?"),
        text_block("I will find the needle."),
        call_block("a", "bash", {"command": 'echo "needle"\nls', "lines": 20}),
        call_block("b", "search", {"query": "hay"}),
    )
    run.results(result_block("b", [text_block("No needle.")]), result_block("a", "needle\nx.txt"))
    run.results(image_block("image/png", "AAneedleAA"))
    return saved(run)


def test_each_part_of_a_message_is_searched(everywhere):
    assert [(hit.message, hit.label) for hit in hits("needle", everywhere)] == [
        (1, "user"),
        (2, "thinking"),
        (2, "model"),
        (2, "arguments of bash"),
        (3, "result of search"),
        (3, "result of bash"),
    ]


def test_a_tool_has_its_own_arguments_and_results_only(everywhere):
    found = hits("needle", everywhere, tools=["bash"])
    assert [(hit.part, hit.before + hit.match + hit.after) for hit in found] == [
        ("arguments", 'echo "needle"'),
        ("result", "needle"),
    ]


@pytest.mark.parametrize("regex", ['echo "needle"$', "^ls$", '"lines": 20', r'echo \\"needle'])
def test_arguments_match_as_the_tool_got_them_and_as_json(everywhere, regex):
    assert [hit.label for hit in hits(regex, everywhere)] == ["arguments of bash"]


def test_text_is_found_under_its_escapes():
    path = saved(Run().search('Found {"name": "caf\\u00e9"}'))
    assert [hit.match for hit in hits("café", path)] == ["café"]


def test_each_place_that_is_printed_opens_its_message(cli):
    Path("job").mkdir()
    saved(Run(), Run().search("Policy: zebras only."), path="job/it's two.jsonl")
    write_chat("job/chat.json", [("lamps", "None."), ("stripes", "Two zebras.")])
    shutil.copy("job/chat.json", "-dashed.json")
    archive = shutil.make_archive("bundle", "zip", base_dir="job")
    done = cli("search", "--", "zebras", archive, "-dashed.json")
    commands = done.stdout.splitlines()[::2]
    assert (done.returncode, len(commands)) == (0, 3)
    assert "found in 3 messages, in 3 of 4 runs" in done.stderr
    for command in commands:
        shown = cli(*shlex.split(command)[1:]).stdout
        assert "zebras" in shown.partition("\nMessage ")[2][:200], shown


def test_json(cli):
    done = cli("search", "chapter on", sound("a.jsonl", turns=2, name="t"), "--format", "json")
    assert json.loads(done.stdout) == {
        "source": "a.jsonl",
        "run": 0,
        "name": "t",
        "message": 2,
        "line": 6,
        "producer": "tool",
        "part": "result",
        "tool": "search",
        "before": "The ",
        "match": "chapter on",
        "after": " heef.",
    }


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("refund a.jsonl", 0, "found in 1 message"),
        ("refund a.jsonl new.jsonl", 0, "1 log not read in full"),
        ("zebra .", 2, "2 logs not read in full"),
        ("zebra a.jsonl", 1, "not found in 1 run."),
        ("refund a.jsonl --tool serch", 1, "no run calls serch (try search)"),
        ("zebra a.jsonl missing.jsonl", 2, "missing.jsonl"),
        ("zebra a.jsonl damaged.jsonl", 2, "not all of its turns were read"),
        ("zebra empty", 2, "nothing was searched"),
        ("zebra( a.jsonl", 2, "not a regular expression in Python's syntax: missing )"),
        ("[[:digit:]] a.jsonl", 2, "not a regular expression"),
    ],
)
def test_not_found_is_said_only_of_logs_that_were_read(cli, arguments, status, said):
    Path("empty").mkdir()
    lines = Path(sound("a.jsonl")).read_text().splitlines(keepends=True)
    Path("damaged.jsonl").write_text("".join([*lines[:4], lines[4][9:], *lines[5:]]))
    unreadable("new.jsonl")
    done = cli("search", *arguments.split())
    assert (done.returncode, said in done.stderr) == (status, True), done.stderr
    assert ("not found" in done.stderr) == (status == 1)


@pytest.mark.parametrize("format", ["text", "json"])
@pytest.mark.parametrize("regex", ["k3y", "Error", r"(?s).+"])
def test_a_key_can_be_found_and_is_never_shown(cli, format, regex):
    chat = write_chat("a.json", [(KEY, f"Error: {'x' * 80} {KEY} {NASTY}")])
    done = cli("search", regex, chat, "--format", format)
    assert done.returncode == 0
    assert "k3yk3y" not in done.stdout
    assert all(line.isprintable() for line in done.stdout.split("\n"))


def test_a_password_that_another_message_labels_is_not_shown():
    chat = write_chat("a.json", [("env", "DB_PASSWORD=x7Qp2mLw9z"), ("login", "Bad x7Qp2mLw9z")])
    (hit,) = hits("Bad", chat)
    assert hit.after == " [masked:00000000]"


def test_workers_find_the_same_in_the_same_order(monkeypatch):
    paths = [runaway(f"{number}.jsonl", repeats=number) for number in range(1, 6)]
    alone = [hit for path in paths for hit in hits("refund", path)]
    monkeypatch.setattr(batch, "_SECONDS_ALONE", 0)
    assert hits("refund", *paths) == alone != []


def test_on_a_screen_the_match_stays_in_view():
    found = hits("needle", write_chat("a.json", [("q", f"{'a ' * 200}needle{' z' * 200}")]))
    excerpt = found[0].as_text(Terminal(width=60, screen=True))
    assert (len(excerpt), " a needle z " in excerpt) == (60, True)
