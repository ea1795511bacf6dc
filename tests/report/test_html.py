import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from inspecting import saved
from runs import Run
from sample_logs import KEY, NASTY, progress, runaway, sound, unreadable, write_chat, write_trace

from agentloop.batch import sweep
from agentloop.diagnosis.settings import Settings
from agentloop.importers.sources import find_sources
from agentloop.report import html
from agentloop.trace.events import Failure
from agentloop.trace.jsontext import dumps
from agentloop.trace.text import printable
from agentloop.trace.writer import as_json

CHROMIUM = next(filter(None, map(shutil.which, ["google-chrome", "chromium"])), None)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self.text = source, [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, **dict(attributes)})

    def handle_data(self, data):
        self.text += data

    def having(self, name):
        return [each for each in self.elements if name in each.get("class", "").split()]


def page_of(*paths):
    return Page("".join(html.report(sweep(find_sources(paths), Settings(), 1, html.examine))))


def test_a_runaway_shows_its_verdict_shape_and_folded_messages():
    page = page_of(runaway("a.jsonl", repeats=40))
    assert "Runaway: repeated_calls / empty-result" in page.text
    assert page.having("shape")[0]["aria-label"].startswith("42 turns: 39 with nothing new")
    (fold,) = page.having("fold")
    assert (fold["tag"], "open" in fold) == ("details", False)
    assert re.search(r"39 turns 3.41 brought nothing new search\(q: refund policy\)", page.text)
    assert "33 more of these turns left out" in page.text
    (link,) = [each["href"] for each in page.elements if "href" in each]
    assert ["#" + each["id"] for each in page.having("onset")] == [link]


def test_a_closing_answer_is_no_repeat_and_an_unflagged_error_is_an_error():
    run = Run().search("Error: the index is missing").say("Sorry.").end("finished", "end_turn")
    page = page_of(saved(run))
    assert page.having("shape")[0]["aria-label"] == "4 turns: 0 with nothing new, 1 failed"
    assert len(page.having("error")) == 1


def test_a_long_text_is_cut_and_a_key_across_the_cut_is_masked():
    page = page_of(write_chat("a.json", [("q", "x " * 490 + KEY + " y" * 5000 + " boom")]))
    assert re.search(r"x \[masked:\w+\].*\n.* 9,502 characters left out .*\n.* boom", page.text)
    assert "sk-ant" not in page.text


def test_a_long_run_keeps_both_ends():
    steps = progress(1000)
    page = page_of(write_trace("a.jsonl", steps, "capped"))
    assert [steps[turn][1] in page.text for turn in (0, 500, -1)] == [True, False, True]
    assert "600 more turns" in page.text


def test_a_run_killed_in_an_outage():
    path = Path(write_trace("a.jsonl", progress(1), None))
    failure = dumps(as_json(Failure(status=529, error="overloaded_error"))) + b"\n"
    path.write_bytes(path.read_bytes() + failure * 30 + failure[:9])
    page = page_of("a.jsonl")
    assert "line 37: cut off" in page.text
    assert len(page.having("provider")) == 1
    assert re.search(r"provider\s+30 times\s+529 overloaded_error", page.text)


def test_in_a_sweep_runaways_come_first_and_keep_their_messages(monkeypatch):
    monkeypatch.setattr(html, "_ROOM_FOR_MESSAGES", 12_000)
    paths = [sound(f"{number}.jsonl") for number in range(20)]
    page = page_of(*paths, runaway("last.jsonl"), unreadable("new.jsonl"))
    assert [each["class"] for each in page.having("run")] == ["run runaway"] + ["run sound"] * 20
    assert (len(page.having("shape")), len(page.having("fold"))) == (21, 1)
    assert "no room for these messages" in page.text
    assert len(page.having("unreadable")) == 1


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_in_chromium_trace_text_is_text(tmp_path):
    script = "</pre></title></style><script>document.title = 'ran'</script>"
    trace = runaway("a.jsonl", query=script, result=NASTY + script, name=f'">{script}')
    (tmp_path / "report.html").write_text(page_of(trace).source, "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.getuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "report.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    page = Page(done.stdout)
    assert "<title>1 runaway in 1 run" in page.source
    assert printable(NASTY + script) in page.text
    assert not [each for each in page.elements if each["tag"] in ("script", "img", "link")]
    assert "default-src 'none'" in page.source
    assert len(page.having("fold")) == 1
