"""`prove --review`: a reviewer's changes are tested beside the built-in remedies."""

import json
from pathlib import Path

import pytest
from loopback import KEY, Loopback, calls
from reviewed import MODEL, ROOT, answer
from runs import TOPICS, about

import agentloop

CURE = "The handbook has it."
AGAIN = calls(("search", {"query": "refunds"}))


def change(kind, text=CURE, tool=None):
    return {"kind": kind, "tool": tool, "text": text}


def model(reviewed):
    """Reviews when it is asked to. As the agent, it searches again until it has seen the cure."""

    def reply(request):
        if "output_config" in request:
            return reviewed
        is_cured = CURE in json.dumps(request) or request.get("tool_choice") == {"type": "any"}
        return "Done." if is_cured else AGAIN(request)

    return reply


def search(query: str) -> str:
    """Search."""
    return about(TOPICS.index(query)) if query in TOPICS else "[]"


@pytest.fixture
def prove(cli, monkeypatch):
    """Records a run that takes these steps, and proves it with this review."""

    def run(steps, reviewed, *options):
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        with Loopback(*steps) as api:
            given = {"model": MODEL, "max_steps": 8, "base_url": api.url, "path": "run.jsonl"}
            agentloop.run("Find the refund policy.", tools=[search], **given)
        with Loopback(model(reviewed)) as api:
            done = cli("prove", "run.jsonl", "--review", "--samples", "8", *options, env=api.env)
        return done, api.requests

    return run


def suggesting(*changes):
    return answer(quotes=[(5, "search(query")], changes=changes)


@pytest.mark.parametrize(
    "suggested",
    [
        change("note"),
        change("result", tool="search"),
        change("system"),
        change("description", tool="search"),
        change("tool_choice", "always"),
    ],
    ids=lambda suggested: suggested["kind"],
)
def test_each_kind_of_change_is_measured_against_the_control(prove, suggested):
    done, _ = prove([AGAIN], suggesting(suggested), "--format", "json")
    proof, name = json.loads(done.stdout), f"review-{suggested['kind'].replace('_', '-')}"
    stuck = {arm["name"]: arm["stuck"] for arm in proof["arms"]}
    assert (stuck["control"], stuck["note"], stuck[name]) == (8, 8, 0)
    assert (done.returncode, proof["best"], proof["review"]["root"]) == (0, name, ROOT)


def test_it_tests_three_at_most_and_names_one_that_it_cannot_make(prove):
    changes = [change("description", tool="missing"), *(change("note", n * "x") for n in (1, 2, 3))]
    done, _ = prove([AGAIN], suggesting(*changes), "--format", "json")
    names = [arm["name"] for arm in json.loads(done.stdout)["arms"]]
    assert [name for name in names if "review" in name] == ["review-note", "review-note-2"]
    assert (done.returncode, "description cannot be tested" in done.stderr) == (1, True)


def test_it_proves_a_fix_for_a_run_that_only_the_review_found(prove):
    steps = [calls(("search", {"query": topic})) for topic in TOPICS]
    done, _ = prove(steps, answer(quotes=[(2, about(0))], changes=[change("system")]))
    printed = " ".join(done.stdout.split())
    assert f"The model {MODEL} says that the agent was stuck" in printed
    assert (done.returncode, "review-system helps" in printed) == (0, True)
    assert "In a model's words" in printed


def test_no_sample_is_taken_after_a_failed_review(prove):
    done, requests = prove([AGAIN], "No idea.")
    assert (done.returncode, len(requests), "no review" in done.stderr) == (2, 1, True)


def test_a_finished_sound_run_is_never_sent(prove):
    done, requests = prove([AGAIN, "Done."], suggesting(), "--turn", "1")
    assert (done.returncode, requests) == (2, [])


def test_fixed_code_is_still_the_change_under_test(prove):
    Path("fixed.py").write_text(
        f'def search(query: str) -> str:\n    """Search."""\n    return "{CURE}"'
    )
    given = ("--tools", "fixed.py", "--format", "json")
    done, _ = prove([AGAIN], suggesting(change("note")), *given)
    assert (done.returncode, json.loads(done.stdout)["best"]) == (0, "tools")
    assert "are not tested" in done.stderr
