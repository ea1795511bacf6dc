"""JUnit, annotations and Markdown, each read back as its consumer would read it."""

import re
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace
from sample_logs import NASTY, progress, runaway, sound, write_trace

from agentloop.api import diagnose
from agentloop.batch import LogResult
from agentloop.present.wording import inline
from agentloop.report import github, junit, markdown

PIECES = [*NASTY.split(" "), *"\\`*_[]()<>|~&#!$:,\r\t ", "&amp;", "http://a.b", "www.a.b", "x"]
hostile = st.lists(st.sampled_from(PIECES), max_size=12).map(lambda parts: f"a{''.join(parts)}z")


@pytest.fixture
def readings():
    paths = [sound("a.jsonl"), write_trace("b.jsonl", progress(9), "capped"), runaway("c.jsonl")]
    found = [LogResult(path, tuple(diagnose(path))) for path in paths]
    found[0] = replace(found[0], warnings=("a.jsonl: line 9: cut off",))
    return [*found, LogResult("d.jsonl", error="d.jsonl: broken"), LogResult("e.png", skipped=True)]


def holding(text, readings):
    """A sweep with `text` wherever a trace or a file's name can put it."""
    texts = {"source": text, "name": text, "model": text, "summary": text, "tools": (text,)}
    verdict = replace(readings[2].verdicts[0], **texts)
    return [readings[0], LogResult(text, (verdict,)), LogResult(text, error=text)]


def render(format, readings):
    return "".join(format.report(readings))


def test_junit(readings):
    (suite,) = ElementTree.fromstring(render(junit, readings).encode())
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["4", "1", "1"]
    cases = {case.get("classname"): case[0] for case in suite.iter("testcase")}
    assert {name: body.tag for name, body in cases.items()} == {
        "a.jsonl": "system-out",
        "b.jsonl": "system-out",
        "c.jsonl": "failure",
        "d.jsonl": "error",
    }
    assert cases["c.jsonl"].get("type") == "repeated_calls"
    assert suite.find("system-err").text.endswith("cut off\ne.png: skipped, since it is not a log")
    assert "message 5" in cases["c.jsonl"].text


@given(text=hostile)
def test_junit_keeps_text_as_text(readings, text):
    root = ElementTree.fromstring(render(junit, holding(text, readings)).encode())
    assert root.find(".//failure").get("message").endswith(inline(text))
    assert root.find(".//error").text == inline(text)


def annotations(report):
    for command in (line for line in report.splitlines() if line.startswith("::")):
        kind, properties, message = re.fullmatch(r"::(\w+) (.*?)::(.*)", command).groups()
        pairs = (pair.split("=", 1) for pair in properties.split(","))
        yield {"kind": kind, "message": unquote(message)} | {k: unquote(v) for k, v in pairs}


def test_annotations(readings):
    found = list(annotations(render(github, readings)))
    assert [(each["kind"], each.get("file"), each.get("line")) for each in found] == [
        ("error", "c.jsonl", "9"),
        ("error", "d.jsonl", None),
        ("warning", "b.jsonl", None),
        ("notice", None, None),
    ]
    assert "\n  Fix " in found[0]["message"]


@given(text=hostile)
def test_annotations_keep_text_as_text(readings, text):
    first, second, _ = annotations(render(github, holding(text, readings)))
    assert first["file"] == second["file"] == second["message"] == inline(text)
    assert first["line"] == "9"


@pytest.fixture
def sweep(readings):
    """Twelve runs with one problem, one with another, sound runs, and twenty unreadable files."""
    fine, common = readings[0].verdicts[0], readings[2].verdicts[0]
    (rare,) = diagnose(runaway("rare.jsonl", repeats=40, result="Error: no such index."))
    verdicts = [rare, *(replace(common, run=n) for n in range(12))]
    verdicts += [replace(fine, run=n) for n in range(50)]
    broken = [LogResult(f"{n}.json", error=f"{n}.json: line {n}: broken") for n in range(20)]
    return [LogResult("", tuple(verdicts)), *broken]


def test_each_problem_and_one_summary_of_errors_are_among_the_first_annotations(sweep):
    found = list(annotations(render(github, sweep)))
    assert [each["title"] for each in found[:4]] == [
        "Problem 1, in 12 runs. Repeated identical calls: an empty result each time (search)",
        "Problem 2, in 1 run. Repeated identical calls: the same error each time (search)",
        "20 unreadable files",
        "Problem 1 again. Repeated identical calls: an empty result each time (search)",
    ]
    assert len(found) == 13 + 1


def test_junit_leads_with_the_problems(sweep):
    (suite,) = ElementTree.fromstring(render(junit, sweep).encode())
    first, second = (entry.get("value") for entry in suite[0])
    assert "an empty result each time (search). 12 runs, which wasted 132 " in first
    assert "Example: rare.jsonl. Fix: " in second
    assert [case.get("classname") for case in suite[1:3]] == ["c.jsonl", "rare.jsonl"]
    assert (suite.get("tests"), suite.get("skipped")) == ("83", "0")


@pytest.mark.parametrize("most_bytes", [4000, 6000, 9000, 13_000, 16_000, 25_000, 60_000])
def test_junit_keeps_to_its_bound_says_what_it_cut_and_hides_no_failure(sweep, most_bytes):
    whole, written = render(junit, sweep), "".join(junit.report(sweep, most_bytes=most_bytes))
    assert len(written.encode()) <= most_bytes
    (suite,) = ElementTree.fromstring(written.encode())

    def accounted_for(tag):
        cases = suite.findall(f"testcase[{tag}]")
        assert suite.get(f"{tag}s") == str(len(cases))
        together = [case for case in cases if case[0].get("type") == "cut"]
        return len(cases) + sum(int(case.get("name").split()[0]) - 1 for case in together)

    assert (accounted_for("failure"), accounted_for("error")) == (13, 20)
    assert written == whole or f"To stay under {most_bytes:,} bytes" in written
    if suite.find("testcase[@classname='a.jsonl']") is not None:
        assert 'type="cut"' not in written


def test_markdown_leads_with_the_problems(sweep):
    texts, _ = paragraphs(render(markdown, sweep))
    expected = [
        "✗ Problem 1. Repeated identical calls: an empty result each time",
        "✗ Problem 2. Repeated identical calls: the same error each time",
        "Logs that could not be read in full",
        "Runs",
        "50 runs not listed: 50 ended normally.",
    ]
    headings = texts[texts.index(expected[0]) :]
    assert [text for text in headings if text in expected] == expected
    assert sum(text.startswith("Not read: ") for text in texts) == 1


def paragraphs(report):
    """The text of each heading, item and cell, and every kind of inline markup among them."""
    spans = [token.children for token in MarkdownIt("gfm-like").parse(report) if token.children]
    kinds = {child.type for children in spans for child in children}
    return ["".join(child.content for child in children) for children in spans], kinds


def test_markdown(readings):
    texts, _ = paragraphs(render(markdown, readings))
    assert texts[0] == "✗ 1 runaway in 3 runs"
    assert {"Not read: d.jsonl: broken", "Repeated identical calls", "a.jsonl"} < set(texts)
    assert "Inspect: agentloop inspect c.jsonl" in texts
    assert texts[-3::2] == ["Skipped: e.png", "Note: a.jsonl: line 9: cut off"]


@given(text=hostile)
def test_markdown_keeps_text_as_text(readings, text):
    texts, kinds = paragraphs(render(markdown, holding(text, readings)))
    shown = inline(text)
    assert {f"Cause: {shown}", f"Not read: {shown}", shown, f"{shown} ({shown})"} < set(texts)
    assert f"Tool: {shown}" in texts
    assert kinds <= {"text", "strong_open", "strong_close", "code_inline"}


def test_markdown_of_a_large_sweep_fits_a_job_summary(readings):
    report = render(markdown, [readings[2]] * 3000)
    assert len(report.encode()) < 2**20
    assert report.endswith("And 2,000 more rows.\n")
