"""A sub-agent is named, linked to the call that started it, and marks its parent if it loops."""

import json
import re

import pytest
from inspecting import inspecting, piloted, saved
from runs import Run, family

import agentloop
from agentloop.diagnosis.verdict import ParentCall
from agentloop.trace.events import Parent


def verdicts(cli, *arguments):
    printed = cli("diagnose", *arguments, "--format", "json").stdout
    return [json.loads(line) for line in printed.splitlines()]


def test_the_verdicts_link_each_sub_agent_to_its_call(cli):
    parent, writer, researcher = verdicts(cli, saved(*family()))
    assert (parent["state"], parent["parent"], parent["agent"]) == ("sound", None, None)
    assert writer["parent"] == researcher["parent"] == {"run": 0, "message": 5}
    assert parent["subagents"] == [
        {"run": 1, "message": 5, "agent": "writer", "runaway": False},
        {"run": 2, "message": 5, "agent": "researcher", "runaway": True},
    ]


def test_the_python_api_links_them_too():
    path = saved(*family())
    assert agentloop.diagnose(path)[0].subagents[1].runaway
    alone = agentloop.diagnose(agentloop.load(path)[2])
    assert (alone.parent, alone.agent) == (ParentCall(0, 5), "researcher")


def test_a_loop_marks_every_run_above_it_and_an_agent_that_is_a_tool_has_its_name(cli):
    parent, writer, researcher = family()
    middle = Run(warm_up=False).call("ask_librarian", {}, "No luck.").say("None.").end("finished")
    middle.events[0].parent, researcher.events[0].parent = Parent(run=0), Parent(run=2, turn=0)
    researcher.events[2].content[0]["text"] = "Look on the shelves."
    top, _, between, bottom = verdicts(cli, saved(parent, writer, middle, researcher))
    assert [each["runaway"] for each in top["subagents"]] == [False, True]
    assert between["parent"] == {"run": 0, "message": None}
    assert (bottom["agent"], bottom["parent"]) == ("ask_librarian", {"run": 2, "message": 1})


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"subagent_type": "writer", "prompt": "Find the policy."}, [None, None]),
        ({"prompt": "Draft a reply."}, ["task", "researcher"]),
        ({"subagent_type": "writer", "prompt": "Draft a"}, ["writer", "researcher"]),
    ],
    ids=["one task for both", "a call that names no agent", "a task that was added to"],
)
def test_a_name_is_never_taken_from_the_call_beside_it(arguments, names):
    parent, writer, researcher = family()
    reply = next(each for each in parent.events if getattr(each, "index", None) == 5)
    reply.content[1]["input"] = arguments
    _, *children = agentloop.diagnose(saved(parent, writer, researcher))
    assert [child.agent for child in children] == names


@pytest.mark.parametrize("format", ["text", "markdown", "github", "junit", "html"])
def test_every_report_names_the_agent_and_marks_its_parent(cli, format):
    report = " ".join(cli("diagnose", saved(*family()), "--format", format).stdout.split())
    assert "sub-agent researcher, started by run 0" in report
    assert "run 0, in its message 5" in report
    assert " sub-agent got stuck" in report
    assert "a1b2c3d" not in report


def test_a_parent_alone_has_no_tick_and_fails_on_a_warning(cli):
    done = cli("diagnose", saved(*family()), "--run", 0, "--fail-on", "warning")
    assert (done.stdout[0], done.returncode) == ("!", 1)
    assert "researcher (run 2) got stuck. It was started by message 5" in done.stdout


def test_redaction_hides_the_name_and_keeps_the_mark(cli):
    parent, *_ = found = verdicts(cli, saved(*family()), "--redact", "all")
    assert [each["runaway"] for each in parent["subagents"]] == [False, True]
    assert "researcher" not in json.dumps(found)


@piloted
async def test_the_inspector_goes_from_a_call_to_its_sub_agents_and_back():
    async with inspecting(saved(*family())) as user:
        await user.sees("0 ! A sub-agent got stuck")
        await user.is_on("sub-agent researcher, started by run 0")
        await user.press("enter")
        await user.is_on("5 2 researcher")
        await user.sees("parent agent   Find the policy.")
        await user.press("p")
        await user.is_on("5 2 model ↳ sub-agent researcher got stuck (run 2)")
        await user.sees("↳ sub-agent writer (run 1)  (s opens it)", "by message 5  (s opens it)")
        assert not re.search(r"got stuck.{0,30}\(s opens it", user.screen)
        await user.press("s")
        await user.sees("run 1 (sub-agent writer")
        await user.press("p", "s")
        await user.sees("run 2 (sub-agent researcher")
