"""A setting accepts one tool's loop and no other, and every output says that it did."""

from pathlib import Path

import anthropic
import loopback
import msgspec
import pytest
from inspecting import inspecting, piloted, saved
from runs import Run, about

import agentloop
from agentloop.agent.scripted.server import say
from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.settings import Settings
from agentloop.trace.events import ToolStart

ERROR = "Error: the widget is misaligned"


def configure(line):
    Path("pyproject.toml").write_text(f"[tool.agentloop]\n{line}\n")


def failing(run, *tools, times=12):
    for _ in range(times):
        for name in tools:
            run.call(name, {"query": "widget"}, f"{ERROR} in {name}", error=True)
    return run


def capped(run):
    return run.end("capped", "max_steps")


def finished(run):
    return run.say("It is done.").end("finished", "end_turn")


def diagnosis(run):
    """Return whether the run fails a job, and its verdict, under the settings in the folder."""
    (verdict,) = agentloop.diagnose(saved(run))
    return verdict.runaway, msgspec.json.decode(msgspec.json.encode(verdict))


def accepted(verdict):
    return [each for each in verdict["findings"] if each["rule"] == "accepted-loop"]


@pytest.mark.parametrize("name", ["status", 'mcp:odd "näme"'])
def test_the_suggested_setting_accepts_that_tool_alone(name):
    run = capped(failing(Run(tools=[]), name))
    _, verdict = diagnosis(run)
    assert verdict["silence"].startswith(f'ignore = ["same-error:{name[:7]}')
    configure(verdict["silence"])
    fails, verdict = diagnosis(run)
    assert (fails, verdict["guard"], accepted(verdict)[0]["severity"]) == (False, None, "warning")
    fails, verdict = diagnosis(capped(failing(Run(), "search")))
    assert (fails, verdict["rule"], accepted(verdict)) == (True, "same-error", [])


@pytest.mark.parametrize(("times", "tools"), [(3, []), (5, ["search"])])
def test_another_tool_after_an_accepted_loop_is_judged_by_itself(times, tools):
    configure('ignore = ["same-error:status"]')
    run = failing(failing(Run(), "status", times=30), "search", times=times)
    fails, verdict = diagnosis(capped(failing(run, "status", times=8)))
    assert (fails, verdict["tools"], len(accepted(verdict))) == (bool(tools), tools, 1)


def test_an_accepted_tool_does_not_cover_one_that_takes_turns_with_it():
    run = capped(failing(Run(), "status", "status", "search"))
    rule = diagnosis(run)[1]["rule"]
    configure(f'ignore = ["{rule}:status"]')
    fails, verdict = diagnosis(run)
    assert (fails, verdict["tools"]) == (True, ["search"])


@pytest.mark.parametrize(("name", "is_stopped"), [("status", False), ("search", True)])
def test_the_guard_still_stops_the_same_loop_on_another_tool(name, is_stopped):
    configure('ignore = ["same-error:status"]')
    messages = [{"role": "user", "content": "Align the widget."}]
    with loopback.Loopback(lambda request: say("", [(name, {"query": "widget"})])) as api:
        client = anthropic.Anthropic(base_url=api.url, api_key=loopback.KEY)
        client = agentloop.record(client, path="trace.jsonl", guard=True)
        try:
            for _ in range(15):
                reply = client.messages.create(model="m", max_tokens=9, messages=messages)
                result = {"type": "tool_result", "tool_use_id": reply.content[-1].id}
                result |= {"content": ERROR, "is_error": True}
                messages.append({"role": "assistant", "content": reply.content})
                messages.append({"role": "user", "content": [result]})
        except agentloop.Stopped:
            pass
    assert (len(messages) < 15) == is_stopped


def forced():
    run = Run(warm_up=False, tool_choice={"type": "any"})
    run.times(4, lambda run, number: run.search(about(number), query=about(number + 9)))
    return capped(run.call("write", {"text": "A week."}, "Saved."))


@pytest.mark.parametrize(
    ("line", "run"),
    [
        ('ignore = ["same-error"]', capped(failing(Run(), "status"))),
        ('ignore = ["same-error:status"]', finished(failing(Run(), "status"))),
        ('ignore = ["escaped-loop"]', finished(failing(Run(), "status"))),
        ("polling = { status = 50 }", failing(Run(), "status")),
        ("polling = { status = 50 }", finished(failing(Run(), "status"))),
        ("repeats = 50", finished(failing(Run(), "status"))),
        ('finish-tools = ["write"]', forced()),
    ],
)
def test_any_setting_that_accepts_a_loop_is_named(line, run):
    configure(line)
    fails, verdict = diagnosis(run)
    (finding,) = accepted(verdict)
    assert (fails, line.split()[0] in finding["summary"]) == (False, True)
    assert not accepted(diagnosis(finished(failing(Run(), "status", times=2)))[1])


@pytest.mark.parametrize("others", [0, 2])
@pytest.mark.parametrize(
    "command",
    [
        *(f"diagnose --format {kind}" for kind in "text json junit github markdown html".split()),
        *(f"export --format {kind}" for kind in ("atif", "otlp")),
        "diagnose --redact all",
        "inspect --plain",
    ],
)
def test_every_output_says_that_a_loop_was_accepted(cli, command, others):
    log = saved(finished(failing(Run(), "status")), *(finished(Run()) for _ in range(others)))
    configure("polling = { status = 50 }")
    done = cli(*command.split(), log)
    assert done.returncode == 0
    assert "accepted-loop" in done.stdout or "a setting accepted a loop" in done.stdout
    if not others:
        configure("")
        assert "accepted-loop" not in cli(*command.split(), log).stdout


@pytest.mark.parametrize("others", [0, 2])
@piloted
async def test_the_inspector_says_that_a_loop_was_accepted(others):
    configure('ignore = ["same-error:status"]')
    log = saved(finished(failing(Run(), "status")), *(finished(Run()) for _ in range(others)))
    async with inspecting(log) as user:
        await user.sees(" setting accepted a loop")


@pytest.mark.parametrize(
    "entry", ["same-error:", "same-error: status", "same-eror:a", "lead-up:a", "accepted-loop"]
)
def test_an_entry_that_could_never_apply_is_refused(entry):
    configure(f'ignore = ["{entry}"]')
    with pytest.raises(agentloop.AgentloopError, match="cannot use"):
        diagnosis(finished(Run()))


def test_the_option_is_checked_like_the_setting(cli):
    done = cli("diagnose", saved(finished(Run())), "--ignore", "same-error:")
    assert (done.returncode, done.stdout) == (2, "")


def test_the_guards_note_is_about_the_loop_that_is_not_accepted():
    run = failing(Run(), "search", "status", "status")
    engine = Engine(run.events[0], Settings(ignore=frozenset({f"{run.verdict().rule}:status"})))
    for event in run.events[1:]:
        engine.feed(event)
    engine.expect_request()
    assert "This call to search fails" in engine.remedies().note


def rate_limited(run):
    return run.times(6, lambda run, _: run.fail(429)).end("failed")


def given_up_on(run):
    complaint = "Your output was not formatted correctly. You must always include one action."
    run.times(3, lambda run, n: run.say(about(n)).hear(complaint))
    return run.end("failed", "exit_format")


def hanging(run):
    run.use("bash", {"command": "npm start"}).add(ToolStart(id="c", name="bash"))
    return run.wait(600).end("capped", "deadline")


@pytest.mark.parametrize(
    ("ending", "entry", "left"),
    [
        (rate_limited, "provider-outage", "same-error"),
        (given_up_on, "same-error:status", "unparsed-action"),
        (given_up_on, "same-error", "unparsed-action"),
        (hanging, "same-error:status", "hung-tool"),
        (hanging, "same-error", "hung-tool"),
    ],
)
def test_accepting_one_trouble_leaves_the_runs_other(ending, entry, left):
    run = ending(failing(Run(), "status", times=30))
    suggested = "provider-outage" if ending is rate_limited else "same-error:status"
    assert diagnosis(run)[1]["silence"] == f'ignore = ["{suggested}"]'
    configure(f'ignore = ["{entry}"]')
    _, verdict = diagnosis(run)
    assert (verdict["rule"], len(accepted(verdict))) == (left, 1)
    configure(f'ignore = ["{entry}", "{left}"]')
    fails, verdict = diagnosis(run)
    assert (fails, verdict["state"], len(accepted(verdict))) == (False, "unclear", 2)


def test_a_loop_and_the_ending_that_it_led_to_are_accepted_once():
    configure('ignore = ["unparsed-action"]')
    run = Run().times(9, lambda run, _: run.say("ls").hear("Invalid format: no action found."))
    fails, verdict = diagnosis(run.end("failed", "exit_format"))
    assert (fails, len(accepted(verdict))) == (False, 1)
