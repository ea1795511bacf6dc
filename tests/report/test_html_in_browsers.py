"""The page as a reader meets it, in Chromium and in Firefox, mostly from `file://`."""

import os
import re
import subprocess
import sys
import threading
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import pytest
from browsers import DESKTOP, PHONE, PROGRAMS, programs_of, started
from inspecting import saved
from runs import TOPICS, Run, about, family
from sample_logs import NASTY, progress, runaway, sound, unreadable, write_trace
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from agentloop.trace.blocks import call_block, result_block
from agentloop.trace.events import Intervention
from agentloop.trace.text import printable

FOLDER = "artifacts/nightly/integration-tests"
NIGHT = "a-folder-with-a-rather-long-name/and-another-one-inside-it"
TEST_OUTPUT = "\n".join(
    "AssertionError: 3 != 4" if number == 150 else f"case {number} passed" for number in range(300)
)
HOSTILE = (
    '"\'></pre></title></style></script><script>document.title = "ran"</script>'
    '<img src="/image" onerror="document.title = \'ran\'"><link rel="stylesheet" href="/style">'
)


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request, tmp_path_factory):
    if not programs_of(request.param):
        needed = " and ".join(names[0] for names in PROGRAMS[request.param])
        give_up = pytest.fail if os.environ.get("REQUIRE_BROWSERS") else pytest.skip
        give_up(f"{needed} must be on PATH")
    with started(request.param, tmp_path_factory.mktemp("browser")) as browser:
        yield browser


def write_logs():
    runaway(f"{FOLDER}/empty-long.jsonl", repeats=897, name="test_refund_policy_is_found")
    runaway(f"{FOLDER}/empty-short.jsonl", model="model-b")
    write_trace(f"{FOLDER}/long.jsonl", progress(300), "finished", model="model-b")
    sound(f"{FOLDER}/seven.jsonl", turns=7)
    unreadable(f"{FOLDER}/newer.jsonl")

    outage = Run().times(30, lambda run, _: run.fail(529, "overloaded_error", "Overloaded"))
    with Path(saved(outage, path=f"{FOLDER}/outage.jsonl")).open("a") as killed:
        killed.write('{"type": "fail')

    tools = Run().reply(
        *(call_block(city, "search", {"query": city}) for city in ("Oslo", "Lima", "Pune"))
    )
    tools.results(*(result_block(city, f"Weather in {city}") for city in ("Pune", "Lima", "Oslo")))
    tools.call("bash", {"command": "pytest"}, TEST_OUTPUT).search(about(1))
    saved(tools.say("Done.").end("finished"), path=f"{FOLDER}/tools.jsonl")

    steered = Run().times(5, lambda run, _: run.search("[]"))
    steered.add(Intervention(action="note", text="Try something else.", message=14))
    steered.times(4, lambda run, _: run.search("[]"))
    steered.add(Intervention(action="stop", text="The run is stuck."))
    saved(steered.end("stopped"), path="steered.jsonl")

    runaway("one/stuck.jsonl")
    Path("one/notes.txt").write_text("hello\n")

    hostile = Run().hear(HOSTILE)
    hostile.times(12, lambda run, _: run.call(HOSTILE, {HOSTILE: HOSTILE}, NASTY + HOSTILE))
    hostile.events[0].name = hostile.events[1].changed["model"] = HOSTILE
    saved(hostile.end("capped", HOSTILE), path="<img src=x>.jsonl")


def write_night():
    """Nine common problems, a rare and costly one, awkward text, and a sub-agent."""
    Path(NIGHT).mkdir(parents=True)

    def stuck(name, repeats=8, **fields):
        run = Run(model=f"a-provider/a-model-with-a-long-name-{len(name) % 2}")
        return run.times(repeats, lambda run, _: run.call(name, {}, "[]", **fields)).end("capped")

    common = [stuck(name) for name in TOPICS[:9] for _ in range(3)]
    saved(*common, path=f"{NIGHT}/a-file-with-many-runs-and-a-long-name.jsonl")
    saved(stuck("status", usd=1.5), path=f"{NIGHT}/costly.jsonl")
    texts = {
        "upper": "ReadTimeout",
        "lower": "a timeout occurred",
        "plain": "Café Müller",
        "escaped": 'Found {"name": "caf\\u00e9"}',
        "accent": "cafe\u0301",
        "coloured": "\x1b[31mFAILED\x1b[0m test_refund",
    }
    for name, text in texts.items():
        saved(Run().search(text).say("Done.").end("finished"), path=f"{NIGHT}/{name}.jsonl")

    def both(run, _):
        run.reply(
            call_block("a", "search", {"query": "x"}), call_block("b", "write", {"path": "y"})
        )
        run.results(result_block("a", "[]"), result_block("b", "Saved."))

    saved(Run().times(12, both).end("capped"), path=f"{NIGHT}/parallel.jsonl")
    saved(*family(), path=f"{NIGHT}/family.jsonl")


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """A folder with `sweep.html` and `night.html`, of many runs, and some reports of one run."""
    folder = tmp_path_factory.mktemp("pages")
    with chdir(folder):
        write_logs()
        write_night()
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    logs = {"sweep": FOLDER, "steered": "steered.jsonl", "hostile": "<img src=x>.jsonl"}
    logs |= {"one": "one", "night": NIGHT}
    for page, log in logs.items():
        command = [sys.executable, "-m", "agentloop", "diagnose", log, "-o", f"{page}.html"]
        subprocess.run(command, cwd=folder, env=kept | {"HOME": str(folder)}, check=False)
    return folder


@pytest.fixture
def visit(browser, pages):
    """Opens the report of many runs, and in it the run of a log."""

    def visit(log=None, size=DESKTOP):
        browser.open(pages / "sweep.html", size=size).sees("#listed", "6 runs")
        if log:
            browser.click("#rows .name a", log)
            browser.sees(".card")
        return browser

    return visit


def listed(browser):
    return [name.removesuffix(".jsonl") for name in browser.texts("#rows .file")]


def is_on(browser, key):
    """Waits until the cursor and the address are both at a message."""
    browser.sees(f'.current[data-key="{key}"]')
    return browser.fragment.split("?")[0].endswith(f"-{key}")


def choose(page, menu, label):
    element = page.driver.find_element("css selector", f"[name={menu}]")
    next(each for each in Select(element).options if each.text.startswith(label)).click()


def test_a_problem_a_cause_and_a_model_each_lead_to_their_runs(visit):
    page = visit()
    page.click(".problem .all")
    page.sees("#listed", "2 of 6 runs")
    assert listed(page) == ["empty-long", "empty-short"]
    choose(page, "model", "model-b")
    page.sees("#listed", "1 of 6 runs")
    page.driver.refresh()
    page.sees("#listed", "1 of 6 runs")
    assert listed(page) == ["empty-short"]
    page.click("#show-all")
    page.sees("#rows", "outage")
    choose(page, "cause", "Transient failure")
    page.until(lambda: listed(page) == ["outage"])


def test_filtering_sorting_and_searching_the_runs(visit):
    page = visit()
    page.press("/", "model-b")
    page.until(lambda: listed(page) == ["empty-short", "long"])
    page.run("document.querySelector('[name=sort]').focus()")
    page.press("Most tu")
    page.until(lambda: listed(page) == ["long", "empty-short"])

    page.click("#show-all")
    page.sees("#listed", "6 runs")
    page.press("/", "case 200 p")
    page.until(lambda: page.texts("#listed, .hit") == ["1 of 6 runs", "1 message: case 200 passed"])
    page.press(Keys.ENTER, Keys.ENTER)
    assert is_on(page, "m8")
    assert page.is_on_screen(".current mark")


def test_a_runaway_opens_at_its_onset_with_its_fix_in_view_and_a_way_back(visit):
    page = visit("empty-long")
    assert is_on(page, "m5")
    assert page.is_on_screen(".badge.onset")
    assert page.is_on_screen("#run .fix")
    page.sees(".fold", "896 turns 3 to 898 brought nothing new")
    page.sees(".fold code", "search(q: refund policy) → []")
    page.press("Z", "G", "k")
    assert is_on(page, "m1798")
    assert [page.is_on_screen(each) for each in ("#run .fix", "#back", "#run-name b")] == [True] * 3
    page.click("#back")
    page.sees("#listed")
    assert page.is_on_screen("#rows a:focus")
    assert "empty-long" in page.texts("#rows a:focus")[0]


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_link_leads_into_a_fold_and_a_reload_keeps_the_place(visit, pages, size):
    page = visit("empty-long", size)
    run = page.fragment.split("-")[0] + "-0"
    page.open(pages / "sweep.html", f"{run}-m1001", size)
    assert is_on(page, "m1001")
    assert page.is_on_screen(".current .number")
    assert page.is_on_screen("#run-name b")

    page.run("scrollBy(0, 2000)")
    page.until(lambda: not page.fragment.endswith("m1001"))
    key = page.fragment.split("-")[-1]
    page.driver.refresh()
    assert is_on(page, key)
    assert int(key[1:]) > 1010
    assert page.is_on_screen(".current .number")


def test_scrolling_reaches_every_message(visit):
    page = visit("/long.jsonl")
    script = """
        const later = document.querySelector("#passages > :last-child");
        if (!later.hidden) return void later.scrollIntoView();
        return [...document.querySelectorAll("#passages .number")].map((link) => link.text);"""
    links = page.until(lambda: page.run(script))
    assert [link for link in links if link != "event"] == [
        f"message {number}" for number in range(602)
    ]


def test_by_keyboard_alone(visit):
    page = visit()
    page.press(Keys.TAB, Keys.ENTER, "j", "j", "k", Keys.ENTER)
    assert is_on(page, "m5")
    steps = [("k", "m4"), ("hh", "m1"), ("l", "m3"), ("c", "m5"), ("j", "m6"), ("jzj", "m7")]
    steps += [(":t500\n", "m1001"), (":c7\n", "m15"), ("bc", "m17"), (":0\n", "m0"), ("o", "m5")]
    steps += [("/chapter\n", "m2"), ("n", "m4"), ("N", "m2")]
    for keys, key in steps:
        page.press(keys.replace("\n", Keys.ENTER))
        assert is_on(page, key), keys
    page.press("f")
    assert page.texts("#passages .number") == [f"message {n}" for n in range(1, 5)]
    page.press("?")
    page.sees("#help", "Next turn")
    page.press(Keys.ESCAPE, Keys.ESCAPE, "]")
    page.sees("#run-name", "empty-short")
    page.press("q")
    page.sees("#rows a:focus", "empty-short")


def test_each_result_is_with_its_call_and_a_long_one_keeps_its_error_line(visit):
    page = visit("tools")
    exchanges = [" ".join(text.split()) for text in page.texts(".exchange")]
    assert exchanges[2:5] == [
        f"search call {number} query: {city} result of search message 6 Weather in {city}"
        for number, city in enumerate(("Oslo", "Lima", "Pune"), start=2)
    ]
    assert "AssertionError: 3 != 4" in exchanges[5]
    assert "case 100 " not in exchanges[5]
    page.click("[data-key=m8] .cut")
    assert page.until(lambda: page.texts("[data-key=m8] pre") == [TEST_OUTPUT])


def test_an_outage_begins_at_its_first_failure(visit):
    page = visit("outage")
    assert "529 overloaded_error" in page.sees(".card.provider.onset.current")
    assert len(page.texts(".badge.onset")) == 1
    page.sees(".fold", "29 more requests failed in the same way")
    page.click("#run-verdict summary", "Notes from reading this log")
    page.sees("#run-verdict li", "cut off")


def test_what_the_guard_did_stands_where_it_happened(browser, pages):
    page = browser.open(pages / "steered.html")
    page.sees(".card.guard")
    outline = [" ".join(text.split()) for text in page.texts(".fold > span, .guard .part")]
    assert [
        text.lstrip("\N{MULTIPLICATION SIGN}").removesuffix("Show them") for text in outline
    ] == [
        "4 turns 3 to 6 brought nothing new",
        "Note added to message 14 Try something else.",
        "4 turns 7 to 10 brought nothing new",
        "Request refused The run is stuck.",
    ]
    page.press("c")
    page.sees(".guard.current", "Try something else.")


def test_a_sound_run_shows_its_messages_and_what_was_not_checked(visit):
    page = visit("seven")
    page.sees("#run-verdict", "This log does not show")
    page.sees("[data-key=m13]", "Refunds take a week.")


def test_the_map_leads_to_a_turn_and_a_command_can_be_copied(visit):
    page = visit("empty-long")
    page.click("#map svg")
    page.sees(".folded .current")
    assert 440 < int(page.run("return document.getElementById('map').ariaValueNow")) < 460
    page.click(".inspect button")
    assert pasted(page) == f"agentloop inspect {FOLDER}/empty-long.jsonl"


def test_on_a_phone_nothing_is_clipped(visit):
    clipped = """
        const right = document.documentElement.clientWidth;
        return [document.documentElement, ...document.querySelectorAll(arguments[0])]
          .filter((each) => each.scrollWidth > each.clientWidth + 1 && each.clientWidth
            || each.getBoundingClientRect().right > right)
          .map((each) => each.textContent);"""
    page = visit(size=PHONE)
    assert page.run("return innerWidth") == 390
    page.click("#totals summary")
    page.sees("#totals td", "896")
    assert (
        page.run(clipped, "#rows :is(.name, .turns, .finding), th, td, .problem, .filters *") == []
    )
    page.click("#rows .name a", "empty-long")
    page.sees(".card")
    assert page.is_on_screen("#run .fix")
    assert page.run(clipped, "#run-name b, #run button:not(.fold), .fact, .card") == []


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_every_view_is_accessible(visit, size):
    """On the desktop in the light, and on the phone in the dark."""
    page = visit(size=size)
    colour = "return getComputedStyle(document.body).backgroundColor"
    light = page.run(colour)
    if size == PHONE:
        page.click("[data-action=theme]")
        assert page.run(colour) != light
    page.click("#totals summary")
    assert page.accessibility_faults() == []
    page.click("#rows .name a", "outage")
    page.sees(".card")
    page.press("/", "overloaded", Keys.ENTER)
    assert page.accessibility_faults() == []
    page.press("?")
    assert page.accessibility_faults() == []
    page.run("sessionStorage.clear()")


def test_with_scripts_off_the_verdicts_and_their_evidence_read(browser, pages):
    with browser.scripts_off():
        browser.open(pages / "sweep.html", size=PHONE)
        assert browser.texts("#rows, button") == []
        browser.sees(".unreadable", "newer.jsonl")
        browser.click(".problem a[href]", "empty-long")
        verdict = " ".join(browser.sees(".verdict", "Repeated identical calls").split())
        assert "got it 897 times. BEGAN AT message 5 " in verdict
        browser.sees(".verdict .fix", "search")
        browser.click(".run summary", "outage")
        browser.sees(".verdict .cause", "overloaded_error")


@pytest.fixture
def night(browser, pages):
    """Opens the report of `write_night`, and in it the run with this in its name."""

    def visit(name=None, size=DESKTOP):
        browser.open(pages / "night.html", size=size).sees("#listed", "38 runs")
        if name:
            browser.run("location.hash = arguments[0]", f"#runs?text={name}")
            browser.until(lambda: "Searching" not in browser.sees("#listed", " of 38"))
            browser.click("#rows .name a", name)
            browser.sees(".card")
        return browser

    return visit


def test_a_page_of_one_run_shows_the_file_that_was_skipped(browser, pages):
    page = browser.open(pages / "one.html")
    page.sees(".skipped li", "one/notes.txt")
    assert page.is_on_screen(".skipped li")


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("Timeout", ["lower", "upper"]),
        ("café", ["accent", "escaped", "plain"]),
        ("FAILED test_refund", ["coloured"]),
    ],
)
def test_a_search_finds_every_match(night, typed, found):
    page = night()
    page.press("/", typed)
    page.until(lambda: page.texts("#listed") == [f"{len(found)} of 38 runs"])
    assert sorted(listed(page)) == found
    assert len(page.texts(".hit mark")) == len(found)
    page.click("#rows .name a")
    page.sees("#passages .current mark")


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_costliest_problem_is_on_the_first_screen(night, size):
    page = night(size=size)
    assert "$10.50" in page.texts(".problem summary")[0]
    assert page.is_on_screen(".problem summary")


@pytest.mark.parametrize("way_back", ["link", "history"])
def test_a_narrowed_list_is_still_there_after_a_run_was_reloaded(night, way_back):
    page = night()
    choose(page, "tool", "birch")
    page.sees("#listed", "3 of 38 runs")
    page.click("#rows .name a")
    page.sees(".card")
    page.press("j")
    page.driver.refresh()
    page.sees(".card")
    page.click("#back") if way_back == "link" else page.driver.back()
    page.sees("#listed", "3 of 38 runs: birch")


def test_the_menus_count_what_is_shown_and_a_chosen_problem_is_named(night):
    def choices(menu):
        script = "return [...document.querySelector(arguments[0]).options].map((each) => each.text)"
        return page.run(script, f"[name={menu}]")[1:]

    page = night()
    assert "not recorded (10)" in choices("model")
    choose(page, "level", "Runaway")
    page.sees("#listed", "30 of 38 runs")
    assert "not recorded (2)" in choices("model")
    assert choices("level") == ["Runaway (30)", "With a warning (1)", "Ended normally (7)"]
    page.click(".problem .all")
    page.sees("#listed", "3 of 38 runs: 2. Malformed arguments: the tool does not exist (alder)")
    assert choices("level") == ["Runaway (3)", "With a warning (0)", "Ended normally (0)"]


def pasted(page):
    page.sees("#toast", "Copied")
    page.run("document.getElementById('find').select()")
    command = Keys.COMMAND if sys.platform == "darwin" else Keys.CONTROL
    page.driver.find_element("id", "find").send_keys(command, "v")
    return page.run("return document.getElementById('find').value")


@pytest.mark.parametrize("way", ["key", "button"])
def test_the_link_that_is_copied_is_that_of_the_message_that_was_clicked(visit, way):
    page = visit("seven")
    page.click("[data-key=m4] pre")
    page.press("Y") if way == "key" else page.click(".current .copy-link")
    assert re.fullmatch(r"file:.*sweep\.html#r\w+-0-m4", pasted(page))


def test_on_a_phone_the_middle_of_a_row_opens_its_run_whose_number_can_be_read(night):
    page = night(size=PHONE)
    page.click("#rows .row", "run 11")  # in its middle
    page.sees("#run-name", "run 11")
    assert page.is_on_screen("#run-name .run-number")
    number = "document.querySelector('#run-name .run-number')"
    assert page.run(f"return {number}.scrollWidth <= {number}.clientWidth + 1")


@pytest.mark.parametrize("way", [".began-at a", "#to-onset"])
def test_on_a_phone_back_from_a_message_leads_to_the_verdict(visit, way):
    page = visit("empty-long", PHONE)
    page.click(f"#run {way}")
    assert is_on(page, "m5")
    assert not page.is_on_screen("#verdict-title")
    page.driver.back()
    page.until(lambda: page.is_on_screen("#verdict-title"))


def test_a_link_is_followed_although_the_page_has_just_been_scrolled(visit):
    page = visit("empty-long", PHONE)
    page.run("""
        dispatchEvent(new Event("scroll"));
        setTimeout(() => document.querySelector("#run .began-at a").click(), 100);
        for (const busyUntil = Date.now() + 200; Date.now() < busyUntil; );""")
    assert is_on(page, "m5")


def test_turning_a_phone_keeps_the_message(visit, pages):
    page = visit("empty-long", PHONE)
    page.open(pages / "sweep.html", page.fragment.split("-")[0] + "-0-m1001", PHONE)
    assert is_on(page, "m1001")
    page.run("scrollBy(0, 6000)")  # past many messages, which all wrap anew
    page.until(lambda: not page.fragment.endswith("m1001"))
    key = page.fragment.split("-")[-1]
    for size in (PHONE[::-1], PHONE):
        page.resize(size)
        page.until(lambda size=size: page.run("return innerWidth") == size[0])
        page.until(lambda: page.is_on_screen(".current .number"))
        assert is_on(page, key)


@pytest.mark.parametrize("width", [375, 320])
def test_a_narrow_screen_never_scrolls_sideways(night, width):
    overflow = "return document.documentElement.scrollWidth - document.documentElement.clientWidth"
    page = night(size=(width, 700))
    page.run("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.run(overflow) == 0
    page = night("parallel", (width, 700))
    page.press("/", "saved", Keys.ENTER)
    page.sees("#found-count", "12 messages")
    assert page.run(overflow) == 0


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_coloured_bar_and_the_map_have_legends(night, size):
    legend = night(size=size).sees(".shares + .legend")
    assert " ".join(legend.split()) == "Runaway: 30 With a warning: 1 Ended normally: 7"
    night("parallel", size).sees("#map + .legend", "something new nothing new error the loop")


def test_a_fold_over_parallel_calls_shows_each_call(night):
    assert night("parallel").texts(".fold code") == [
        "11\N{MULTIPLICATION SIGN} search(query: x) → []",
        "11\N{MULTIPLICATION SIGN} write(path: y) → Saved.",
    ]


def test_a_call_leads_to_its_sub_agent_and_back(night):
    page = night("family")
    page.sees("#run-name", "sub-agent researcher")
    assert page.texts(".who")[1:3] == ["parent agent", "researcher"]
    page.click("#run .started-by a")
    page.sees("#verdict-title", "a sub-agent got stuck")
    assert is_on(page, "m5")
    page.click(".current .subagent.runaway a", "researcher (run 2)")
    page.sees("#verdict-title", "Repeated identical calls")


@pytest.fixture
def server(pages):
    """Serves the hostile report at every path, and keeps the paths that were asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(Path(pages, "hostile.html").read_bytes())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_hostile_text_stays_text_and_the_page_asks_for_nothing(browser, server):
    page = browser.open(f"{server.url}/report.html")
    page.sees(".card.user", HOSTILE)
    assert printable(NASTY + HOSTILE).replace("\\x1b[31m", "") in page.texts(".onset pre")
    assert HOSTILE in page.texts("#run-name")[0]
    page.run("location.hash = arguments[0]", f"#runs?text={quote(HOSTILE)}")
    page.sees(".hit mark", HOSTILE)
    assert page.driver.title == "1 runaway in 1 run · agentloop"
    assert (
        page.run(
            "return document.querySelectorAll('body :is(img, link, script:not([type]))').length"
        )
        == 0
    )

    # Should markup ever get in, the policy still lets it neither run nor load.
    attempts = """
        const script = document.createElement("script");
        script.append("document.title = 'ran'");
        document.body.append(script);
        const image = Object.assign(new Image(), { src: "/image" });
        return image.decode().then(() => "loaded", () => document.title);"""
    assert page.run(attempts) == "1 runaway in 1 run · agentloop"
    assert server.asked == ["/report.html"]
