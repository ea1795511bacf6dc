"""The manual is true: its commands run, its links lead somewhere, its generated pages are fresh."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from loopback import Loopback
from warm import PYTHON

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATOR = runpy.run_path(str(ROOT / "docs/generate.py"))

MY_AGENT = """
import anthropic
message = {"role": "user", "content": "Hello"}
anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=[message])
"""


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "traces/examples", tmp_path / "traces/examples")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "my_agent.py").write_text(MY_AGENT)


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (
            "README.md",
            "record 0, record 0, diagnose 1, diagnose 1, inspect 0, fork 0, replay 0, diagnose 1, "
            "export 0",
        ),
        ("docs/prove.md", "fork 0, diff 1"),
        ("docs/loop.md", "record 0, record 0"),
    ],
)
def test_a_pages_commands_run(clone, cli, page, expected):
    statuses = []
    with Loopback() as api:
        for line in re.findall(r"agentloop [a-z]+ [^`\n]*", commands_in(page)):
            words = shlex.split(line.replace("-- claude", "-- python my_agent.py"))
            if "python" in words:
                place = words.index("python")
                words[place : place + 1] = PYTHON
            statuses.append(f"{words[1]} {cli(*words[1:], env=api.env).returncode}")
    assert ", ".join(statuses) == expected


def commands_in(page):
    """Its shell blocks and the rows of its tables."""
    return "\n".join(re.findall(r"(?m)```sh\n[^`]*|^\|.*", (ROOT / page).read_text("utf-8")))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "$ agentloop" in page.read_text("utf-8")],
    ids=lambda page: page.name,
)
def test_the_output_that_a_page_shows_is_the_real_one(clone, cli, page):
    text = page.read_text("utf-8")
    for command, shown in re.findall(r"\$ agentloop (.*)\n((?s:.*?))(?=```|\$ agentloop)", text):
        done = cli(*shlex.split(command))
        parts = shown.split("  ...\n")
        assert [part for part in parts if part not in done.stdout + done.stderr] == [], command


def test_the_options_that_the_pages_name_exist():
    named = {
        name for page in PAGES for name in re.findall(r"`(--[a-z-]+)", page.read_text("utf-8"))
    }
    offered = re.findall(r"--[a-z-]+", (ROOT / "docs/commands.md").read_text("utf-8"))
    assert named - set(offered) == set()


@pytest.mark.parametrize("name", GENERATOR["PAGES"])
def test_a_generated_page_is_fresh(name):
    written = (ROOT / "docs" / name).read_text("utf-8")
    assert written == GENERATOR["text_of"](name), "run docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{file}#{anchor}"
