"""What the page holds. `test_html_in_browsers.py` tests what a reader can do with it."""

import base64
import json
import re
import shlex
import tarfile
import zlib
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

from inspecting import saved
from runs import Run, family
from sample_logs import KEY, progress, runaway, sound, unreadable, write_chat, write_trace

from agentloop.batch import examine_and_link, sweep
from agentloop.diagnosis.settings import Settings
from agentloop.importers.sources import find_sources
from agentloop.report import html
from agentloop.report.html import packing
from agentloop.trace.blocks import call_block, result_block
from agentloop.trace.events import Setup, ToolEnd


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self.text = source, [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, **dict(attributes)})

    def handle_data(self, data):
        if self.cdata_elem:
            self.elements[-1]["text"] = self.elements[-1].get("text", "") + data
        else:
            self.text += f" {data}"

    def having(self, name):
        return [each for each in self.elements if name in each.get("class", "").split()]

    @property
    def cards(self):
        """By log, the cards of its last run that has any."""
        packed = {
            each["id"]: each["text"] for each in self.elements if "text" in each and "id" in each
        }
        return {
            run["data-source"]: cards_in(text)
            for run, verdict in zip(self.having("run"), self.having("verdict"), strict=True)
            if (text := packed.get(f"packed-{verdict['id']}"))
        }


def cards_in(packed):
    lines = b"".join(zlib.decompress(base64.b64decode(bundle)) for bundle in packed.split())
    return [card for line in lines.splitlines() for card in json.loads(line)["cards"]]


def page_of(*paths):
    examine = partial(examine_and_link, html.examine)
    results, warnings = sweep(find_sources(paths), Settings(), 1, examine), []
    page = Page("".join(html.report(results, warn=warnings.append)))
    page.warnings = warnings
    return page


def numbers_of(cards):
    return [card["message"] for card in cards if "message" in card]


def test_the_page_leads_with_its_problems():
    paths = [runaway(f"{number}.jsonl", repeats=10 + number) for number in range(3)]
    page = page_of(sound("s.jsonl"), runaway("e.jsonl", result="Error: no such index"), *paths)
    lead = " ".join(page.text[: page.text.index("Any verdict")].split())
    assert re.search(
        r"2 problems worst first.* 3 runs 1. Repeated identical calls: an empty result each time "
        r"search · wasted 30 turns.* Fix \w.* Example: 2.jsonl .* 1 run 2. .* Run: e.jsonl",
        lead,
    )


def test_every_message_of_a_long_run_is_there_and_whole():
    steps = [*progress(1000), ("q", "x " * 490 + KEY + " y" * 5000 + " boom")]
    cards = page_of(write_chat("a.json", steps)).cards["a.json"]
    assert numbers_of(cards) == list(range(2003))
    assert re.fullmatch(r"(x ){490}\[masked:\w+\]( y){5000} boom", cards[-1]["parts"][0]["text"])


def test_a_credential_in_the_settings_is_masked_wherever_it_stands():
    run = Run().add(Setup(changed={"mcp_servers": [{"authorization_token": "open-sesame-42"}]}))
    path = saved(run.search("Signed in with open-sesame-42"))
    text = re.sub(r"\[masked:\w+\]", "open-sesame-42", Path(path).read_text())
    Path(path).write_text(text)  # as another program would have written it
    cards = json.dumps(page_of(path).cards)
    assert ("open-sesame" in cards, cards.count("[masked:")) == (False, 2)


def test_a_secret_that_only_its_place_in_a_value_gives_away_is_masked():
    arguments = {
        "fields": [{"name": "Password", "type": "textbox", "value": "hunter2-a"}],
        "command": ["mysql", "-u", "root", "-phunter2-b"],
        "passphrase": "three whole hunter2-c",
        "secrets": {"db": "hunter2-d"},
    }
    blocks = [call_block("a", "run", arguments), {"type": "x", "secrets": {"db": "hunter2-e"}}]
    messages = [{"role": "user", "content": "Log in."}, {"role": "assistant", "content": blocks}]
    Path("a.json").write_text(json.dumps({"messages": messages}))
    cards = json.dumps(page_of("a.json").cards)
    assert ("hunter2" in cards, cards.count("[masked:")) == (False, 5)


def test_a_closing_answer_is_no_repeat_and_an_unflagged_error_is_an_error():
    run = Run().search("Error: the index is missing").say("Sorry.").end("finished", "end_turn")
    page = page_of(saved(run))
    assert page.having("shape")[0]["aria-label"] == "4 turns: 0 with nothing new, 1 failed"
    parts = [part for card in page.cards["run.jsonl"] for part in card["parts"]]
    assert [part["label"] for part in parts if part["kind"] == "error"] == ["error of search"]


def test_a_run_killed_among_its_tools_shows_what_had_returned():
    run = Run(warm_up=False).reply(call_block("a", "search", {}), call_block("b", "bash", {}))
    run.add(ToolEnd(id="b", seconds=2, traceback="Boom", result=result_block("b", "It broke")))
    parts = page_of(saved(run)).cards["run.jsonl"][-1]["parts"]
    assert [(part["label"], part.get("text"), part["call"]) for part in parts] == [
        ("search", None, 0),
        ("bash", None, 1),
        ("returned, and never sent", "It broke", 1),
        ("traceback", "Boom", 1),
    ]


def test_every_mark_has_its_reason():
    page = page_of(write_trace("a.jsonl", progress(2), "failed"), runaway("b.jsonl"), sound("c"))
    text = " ".join(page.text.split())
    assert "✗ b.jsonl Repeated identical calls model-a" in text
    assert "! a.jsonl Did not finish model-a" in text
    assert len(page.having("why")) == 2


def test_unreadable_files_share_a_banner_and_skipped_ones_are_named():
    sound("job/a.jsonl")
    Path("job/notes.txt").write_text("hello\n")
    names = [unreadable(f"job/new-{number}.jsonl") for number in range(20)]
    page = page_of("job")
    assert len(page.having("unreadable")) == 1
    assert "20 logs could not be read in full" in page.text
    assert [name for name in [*names, "job/notes.txt"] if name not in page.text] == []


def test_notes_from_reading_stand_below_the_problems():
    with Path(runaway("job/a.jsonl")).open("a") as killed:
        killed.write('{"type": "mess')
    unreadable("job/b.jsonl")
    Path("job/notes.txt").write_text("hello\n")
    page = page_of("job")
    problem = page.elements.index(page.having("problem")[0])
    assert [page.elements.index(each) > problem for each in page.having("notice")] == [True] * 3


def test_two_logs_of_one_name_both_stay_and_each_links_to_its_own_runs():
    with tarfile.open("job.tar", "w") as archive:
        archive.add(saved(*family()), "a.jsonl")
        archive.add(saved(Run(), Run(), Run()), "a.jsonl")
    page = page_of("job.tar")
    stuck, parent, *_ = anchors = [verdict["id"] for verdict in page.having("verdict")]
    assert len(set(anchors)) == 6
    assert page.having("example")[0]["href"] == f"#{stuck}"
    assert f"#{parent}-m5" in [each.get("data-href") for each in page.elements]
    assert json.loads(page.having("run")[1]["data-marks"])["subagents"][1]["id"] == stuck


def test_with_too_little_room_sound_runs_go_first_and_each_problems_example_last(monkeypatch):
    paths = [sound(f"sound-{number}.jsonl") for number in range(5)]
    paths += [runaway(f"empty-{repeats}.jsonl", repeats) for repeats in (20, 19, 18)]
    paths += [runaway("error.jsonl", result="Error: no such index")]
    packed = [
        len(each["text"]) for each in page_of(*paths).elements if "packed-" in each.get("id", "")
    ]
    assert len(packed) == 9

    monkeypatch.setattr(packing, "ROOM", sum(packed[:4]))
    page = page_of(*paths)
    assert sorted(page.cards) == sorted(paths[5:])
    (warning,) = page.warnings
    assert warning.startswith("The page leaves out all messages of 5 runs")
    assert warning in page.text
    assert len(page.having("verdict")) == len(page.having("shape")) == 9

    monkeypatch.setattr(packing, "ROOM", packed[0] + packed[3])
    assert sorted(page_of(*paths).cards) == ["empty-20.jsonl", "error.jsonl"]


def test_the_advice_for_a_run_that_was_left_out_works(monkeypatch, cli):
    monkeypatch.setattr(packing, "ROOM", 1500)
    runs = [Run().times(12, lambda run, _: run.search("[]")).end("capped") for _ in range(3)]
    advice = re.findall(r"agentloop diagnose .*html", page_of(saved(*runs)).text)[-1]
    cli(*shlex.split(advice)[1:])
    page = Page(Path("run.html").read_text("utf-8"))
    assert "run.jsonl , run 2" in page.text
    assert numbers_of(page.cards["run.jsonl"]) == list(range(29))


def test_a_run_too_long_for_a_page_keeps_its_ends_and_its_onset(monkeypatch):
    monkeypatch.setattr(packing, "_BUNDLE", 2000)
    monkeypatch.setattr(packing, "LONGEST_RUN", 20_000)
    page = page_of(write_trace("a.jsonl", progress(200) + [("q", "[]")] * 200, "capped"))
    cards = page.cards["a.jsonl"]
    kept = set(numbers_of(cards))
    assert {0, 401, 800} <= kept
    gaps = [card["parts"][0]["text"] for card in cards if card["who"] == "gap"]
    spans = [re.match(r"Messages (\d+) to (\d+) are left out", gap).groups() for gap in gaps]
    named = [number for first, last in spans for number in range(int(first), int(last) + 1)]
    assert len(gaps) == 2
    assert page.warnings[0].startswith("The page leaves out some messages of 1 run")
    assert named == sorted(set(range(801)) - kept)
