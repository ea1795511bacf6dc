"""The HTML report's size, how fast it opens and filters, and whether it holds every message.

python benchmarks/html_report.py [FOLDER]    FOLDER is reported on, before two generated reports
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from synthetic import SHAPES, write_trace

from agentloop.errors import AgentloopError
from agentloop.importers.load import open_log
from agentloop.importers.sources import find_sources
from agentloop.trace.events import Message

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browsers import PROGRAMS, programs_of, started

ROUNDS = 5

# Each script gives the milliseconds until what it waits for has been painted.
PAINTED = """
    const painted = async (isReady) => {
      while (!isReady()) await new Promise((resolve) => setTimeout(resolve));
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
      return performance.now();
    };
    const start = performance.now();
    const one = (selector) => document.querySelector(selector);
"""
LOAD = PAINTED + "return painted(() => one('#rows .row'));"
CHOOSE = (
    PAINTED
    + """
    const field = one(`[name=${arguments[0]}]`);
    field.value = arguments[1];
    field.dispatchEvent(new Event(field.options ? "change" : "input"));
    return painted(() => true).then((end) => end - start);"""
)
SEARCH = (
    PAINTED
    + """
    one("[name=text]").value = "traceback";
    one("[name=text]").dispatchEvent(new Event("input"));
    const isDone = () => !/Searching/.test(one("#listed").textContent);
    return painted(() => one(".hit") || isDone()).then(async (first) =>
      [first - start, (await painted(isDone)) - start]);"""
)
OPEN = (
    PAINTED
    + """
    one("#rows .name a").click();
    return painted(() => one("#passages .card")).then((end) => end - start);"""
)
LINKS = """
    const draw = async (entry) => {
      const { id } = entry.querySelector(".verdict");
      const run = new Run(id, passagesIn(await unpackedText(id)), verdictIn(entry));
      const links = run.passages.flatMap((passage) =>
        [...drawItem(passage, { run }).querySelectorAll("a.number")].map((link) => link.hash));
      const cited = [...entry.querySelectorAll("a[data-href]")]
        .map((link) => link.dataset.href).filter((link) => link.startsWith(`#${id}-`));
      const keyIn = (link) => link.slice(id.length + 2);
      const dead = [...links, ...cited].filter((link) => !run.card(keyIn(link)));
      return [entry.dataset.source, id, links.map(keyIn), cited.length, dead.length];
    };
    return Promise.all([...document.querySelectorAll("#verdicts .run")].map(draw));"""
FILTERS = [("text", "e"), ("text", "error"), ("text", ""), ("level", "sound"), ("level", "")]
FILTERS += [("sort", "name"), ("sort", "turns")]


def make_report(logs: Path, page: Path) -> Path:
    command = [sys.executable, "-m", "agentloop", "diagnose", str(logs), "-o", str(page)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    print(f"\n{logs.name}: {done.stderr.splitlines()[-1].partition(' Wrote')[0]}")
    left_out = re.search(r"The page leaves out [^,]*(?:,\d[^,]*)*", page.read_text("utf-8"))
    print(f"  {page.stat().st_size / 1e6:.1f} MB. {left_out[0] if left_out else ''}")
    return page


def time_page(browser, page: Path) -> None:
    """The best of several rounds, since the machine is shared. Of the filters, the slowest."""
    loads, filters, opens = [], defaultdict(list), []
    for _ in range(ROUNDS):
        loads.append(browser.open(page, "#runs").run(LOAD))
        for change in FILTERS:
            filters[change].append(browser.run(CHOOSE, *change))
        opens.append(browser.run(OPEN))
    browser.open(page, "#runs").sees("#listed", "run")
    first_match, whole_search = browser.run(SEARCH)
    print(
        f"  {browser.name:9} usable {min(loads):5.0f} ms, "
        f"filter or sort {max(map(min, filters.values())):4.0f} ms, "
        f"open the first run {min(opens):4.0f} ms, "
        f"first match {first_match:4.0f} ms, search every message {whole_search:5.0f} ms"
    )


def time_processor(browser, page: Path) -> None:
    """The time that Chromium's main thread ran, which other programs on the machine sway less."""

    def spent() -> float:
        metrics = browser.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return next(1000 * each["value"] for each in metrics if each["name"] == "TaskDuration")

    browser.driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
    browser.open(page, "#runs").run(LOAD)
    marks = [spent()]
    for change in FILTERS:
        browser.run(CHOOSE, *change)
        marks.append(spent())
    slowest = max(after - before for before, after in pairwise(marks))
    print(f"  {'its CPU':9} usable {marks[0]:5.0f} ms, filter or sort {slowest:4.0f} ms")


def check_links(browser, logs: Path, page: Path) -> bool:
    """Has the page draw every run, and compares its links with the messages of the logs."""
    messages = defaultdict(set)
    for source in find_sources([str(logs)]):
        try:
            with open_log(source) as log:
                for event in log.events:
                    if isinstance(event, Message):
                        messages[log.source, event.run].add(f"m{event.index}")
        except AgentloopError:
            continue  # no log, as the report says
    browser.open(page).sees("#listed", "run")
    wanted = linked = cited = dead = 0
    for source, anchor, keys, citations, dead_links in browser.run(LINKS):
        held = messages[source, int(anchor.split("-")[1].partition(".")[0])]
        wanted, linked = wanted + len(held), linked + len(held & set(keys))
        cited, dead = cited + citations, dead + dead_links
    print(f"  {linked:,} of {wanted:,} messages are drawn with a link. ", end="")
    print(f"Of those and the {cited:,} links in verdicts, {dead} lead nowhere.")
    return linked == wanted and not dead


def many_runs(folder: Path, runs: int) -> Path:
    """A tenth of them are runaways."""
    logs = folder / f"{runs}-runs"
    logs.mkdir()
    traces = [write_trace(folder / f"{shape}.jsonl", 12, shape) for shape in SHAPES]
    for number in range(runs):
        (logs / f"{number}.jsonl").hardlink_to(traces[{0: 1, 1: 2}.get(number % 20, 0)])
    return logs


def main(folder: Path, logs: str | None = None) -> bool:
    subjects = [Path(logs)] if logs else []
    subjects += [many_runs(folder, 10_000), write_trace(folder / "10000-turns.jsonl", 10_000)]
    is_whole = True
    for subject in subjects:
        page = make_report(subject, folder / "report.html")
        for name in filter(programs_of, PROGRAMS):
            with started(name, tempfile.mkdtemp(dir=folder)) as browser:
                browser.driver.set_script_timeout(600)
                time_page(browser, page)
                if name != "chromium":
                    continue  # Firefox's driver gives no CPU time, and cannot call the page's code
                time_processor(browser, page)
                if logs and subject == subjects[0]:
                    is_whole &= check_links(browser, subject, page)
    return is_whole


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not main(Path(name), *sys.argv[1:]))
