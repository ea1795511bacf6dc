"""`--baseline` and `--fail-on`: what fails the job, what each report says, and the CI recipes."""

import gzip
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from itertools import chain
from math import comb
from pathlib import Path
from statistics import mean
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from inspecting import runaway, saved, sound
from runs import Run, family

from agentloop.diagnosis.significance import Rate, p_higher

ROOT = Path(__file__).parents[2]


def stuck(tool):
    return Run().times(8, lambda run, _: run.call(tool, {"query": "x"}, "[]")).end("capped")


def night(path, runs=40, **problems):
    """Save so many runs, of which some are stuck on each of these tools."""
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    bad = [stuck(tool) for tool, times in problems.items() for _ in range(times)]
    return saved(*bad, *(sound() for _ in range(runs - len(bad))), path=path)


def statuses(done):
    verdicts = map(json.loads, done.stdout.splitlines())
    return {"".join(each["tools"]): each["baseline"] for each in verdicts}


@pytest.fixture
def changed():
    """`search` got worse, `status` is known, `write` is new, and `bash` is gone."""
    night("before/a.jsonl", search=1, status=2, bash=12)
    return night("now.jsonl", search=20, status=3, write=1), "--baseline", "before"


def test_each_problem_is_new_worse_or_known(cli, changed):
    done = cli("diagnose", *changed, "--format", "json")
    assert statuses(done) == {"search": "worse", "status": "known", "write": "new", "": None}
    assert done.returncode == 1
    assert set(statuses(cli("diagnose", "now.jsonl", "--format", "json")).values()) == {None}


@pytest.mark.parametrize(
    ("tonight", "status"), [({"search": 5}, 0), ({}, 0), ({"search": 20}, 1), ({"write": 1}, 1)]
)
def test_only_a_new_or_worse_problem_fails_the_job(cli, tonight, status):
    night("before.jsonl", search=2)
    done = cli("diagnose", night("now.jsonl", **tonight), "--baseline", "before.jsonl")
    assert (done.returncode, done.stdout[0]) == (status, "✗" if status else "!" if tonight else "✓")


@pytest.mark.parametrize("format", ["text", "markdown", "github", "junit", "html"])
def test_every_report_leads_with_what_changed(cli, changed, format):
    report = " ".join(cli("diagnose", *changed, "--format", format).stdout.split())
    in_order = [
        "New: it is in 1 of 40 runs (2.5%), and was in none",
        "Worse: it is in 20 of 40 runs (50%), and was in 1 of 40 runs (2.5%)",
        "Known: it is in 3 of 40 runs (7.5%), and was in 2 of 40 runs (5%)",
        "(bash). It was in 12 of 40 runs (30%).",
    ]
    report = report.replace("%25", "%").replace("%0A ", "")
    assert re.search(".*".join(map(re.escape, in_order)), report)
    assert "1 new, 1 worse, 1 known and 1 gone" in report


def test_a_known_problem_is_no_failure_in_junit_and_no_error_on_github(cli, changed):
    (suite,) = ElementTree.fromstring(cli("diagnose", *changed, "--format", "junit").stdout)
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["40", "21", "3"]
    kinds = re.findall(r"(?m)^::(\w+)", cli("diagnose", *changed, "--format", "github").stdout)
    assert kinds == ["error", "error", "warning", "notice", *["error"] * 19]


def test_one_run_is_compared_too_and_a_rare_problem_is_not_called_fixed(cli):
    night("before.jsonl", search=1, bash=1)
    report = cli("diagnose", saved(stuck("search")), "--baseline", "before.jsonl").stdout
    assert report.startswith("! No new or worse problem")
    assert "so its absence may be chance" in " ".join(report.split())


SAVED_AS = {
    "as written": lambda lines: "\n".join(lines).encode(),
    "with a brace in a name": lambda lines: (
        "\n".join(lines).replace('"name":null', '"name":"{"').encode()
    ),
    "gzip": lambda lines: gzip.compress("\n".join(lines).encode()),
    "PowerShell": lambda lines: "\r\n".join(lines).encode("utf-16"),
    "with a BOM": lambda lines: "\n".join(lines).encode("utf-8-sig"),
    "jq .": lambda lines: "\n".join(json.dumps(json.loads(x), indent=2) for x in lines).encode(),
    "jq -sS": lambda lines: json.dumps([*map(json.loads, lines)], sort_keys=True).encode(),
}


def test_verdicts_are_as_good_as_their_logs(cli):
    before, now = (
        night("before.jsonl", 4, search=1, bash=2),
        night("now.jsonl", 3, search=1, write=1),
    )
    lines = cli("diagnose", before, "--format", "json").stdout.splitlines()
    expected = cli("diagnose", now, "--baseline", before).stdout
    for name, save in SAVED_AS.items():
        Path("verdicts").write_bytes(save(lines))
        assert cli("diagnose", now, "--baseline", "verdicts").stdout == expected, name


def test_redaction_does_not_change_the_comparison(cli, changed):
    done = cli("diagnose", *changed, "--format", "json", "--redact", "all")
    assert statuses(done) == {"search": "worse", "status": "known", "write": "new", "": None}


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: text[:-30], "line 3"),
        (lambda text: text + '{"level": "info"}\n', "line 4 is not a verdict"),
        (lambda text: "", "an empty file"),
        (lambda text: "hello", "found text that starts with"),
    ],
)
def test_a_baseline_that_cannot_be_read_is_refused(cli, damage, complaint):
    now = night("now.jsonl", 3, search=1)
    Path("old.jsonl").write_text(damage(cli("diagnose", now, "--format", "json").stdout))
    done = cli("diagnose", now, "--baseline", "old.jsonl", "--exit-zero")
    assert (done.returncode, done.stdout) == (2, "")
    assert "the baseline cannot be used: old.jsonl" in done.stderr
    assert complaint in done.stderr


def test_an_empty_folder_makes_every_problem_new_and_a_missing_one_is_refused(cli):
    path = saved(runaway())
    assert cli("diagnose", path, "--baseline", "nights").returncode == 2
    assert cli("diagnose", path, "--baseline", "").returncode == 2
    Path("nights").mkdir()
    Path("nights/.gitkeep").touch()
    done = cli("diagnose", path, "--baseline", "nights")
    assert (done.returncode, done.stdout[:15]) == (1, "✗ 1 new problem")


def test_runs_that_lie_inside_the_baselines_folder_do_not_excuse_themselves(cli):
    night("runs/monday/a.jsonl")
    night("runs/tuesday/a.jsonl", write=1)
    assert cli("diagnose", "runs/tuesday", "--baseline", "runs").returncode == 1
    assert "in 1 of 40 runs" in cli("diagnose", "runs", "--baseline", "runs/monday").stdout
    assert cli("diagnose", "runs/tuesday", night("a.jsonl"), "--baseline", "runs").returncode == 1
    assert (
        cli("diagnose", "runs/monday", "--baseline", Path("runs/monday").resolve()).returncode == 0
    )
    shutil.rmtree("runs/tuesday")
    assert cli("diagnose", "runs", "--baseline", "runs/monday").returncode == 2


def test_a_young_baseline_lets_a_new_problem_pass_only_if_it_may_be_rare(cli):
    night("monday.jsonl"), night("tuesday.jsonl")
    baseline = "--baseline", "monday.jsonl", "--baseline", "tuesday.jsonl"
    rare, common = night("rare.jsonl", write=1), night("common.jsonl", write=9)
    done = cli("diagnose", rare, *baseline, "--learn", 3)
    assert (done.returncode, done.stdout[:15]) == (0, "! 1 new problem")
    assert "\n! Problem 1 (new)." in done.stdout
    assert cli("diagnose", common, *baseline, "--learn", 3).returncode == 1
    assert cli("diagnose", rare, *baseline, "--learn", 2).returncode == 1
    worse = cli("diagnose", common, *baseline, "--baseline", rare, "--learn", 4)
    assert (worse.returncode, worse.stdout[:17]) == (1, "✗ 1 worse problem")


def test_what_would_make_a_comparison_false_is_refused(cli, changed):
    cli("diagnose", "before", "-o", "last.jsonl")
    kept = Path("last.jsonl").read_bytes()
    for options in (("-o", "last.jsonl"), ("--run", 0)):
        assert cli("diagnose", "now.jsonl", "--baseline", "last.jsonl", *options).returncode == 2
    assert Path("last.jsonl").read_bytes() == kept


@pytest.mark.parametrize(
    ("run", "failing"),
    [
        (sound, []),
        (lambda: Run().end("capped", "max_steps"), ["warning"]),
        (lambda: Run().times(3, lambda run, _: run.search("[]")), ["unclear", "warning"]),
        (runaway, ["runaway", "unclear", "warning"]),
    ],
)
def test_fail_on_names_the_mildest_result_that_fails(cli, run, failing):
    for level in ("runaway", "unclear", "warning"):
        done = cli("diagnose", saved(run()), "--fail-on", level, "--format", "junit")
        assert (done.returncode, done.stdout.count("<failure")) == (level in failing,) * 2
    assert cli("diagnose", "run.jsonl", "--fail-on", "warning", "--exit-zero").returncode == 0


def test_a_known_problem_of_a_sub_agent_does_not_fail_its_parent(cli):
    path = saved(*family())
    assert cli("diagnose", path, "--baseline", path, "--fail-on", "warning").returncode == 0


@given(*[st.tuples(st.integers(0, 60), st.integers(1, 60)).map(sorted)] * 2)
def test_the_test_is_fishers(one, other):
    (a, n), (b, m) = one, other
    ways = sum(comb(n, k) * comb(m, a + b - k) for k in range(a, a + b + 1))
    assert p_higher(Rate(a, n), Rate(b, m)) == pytest.approx(ways / comb(n + m, a + b), rel=0.01)


def test_the_recipe_seldom_fails_an_unchanged_agent_and_finds_a_regression():
    simulation = runpy.run_path(str(ROOT / "benchmarks/baselines.py"))
    rates = simulation["AGENTS"]["3 common and 5 rare problems"]
    teams = [simulation["simulate"](rates, seed, 40, 10) for seed in range(20)]
    failed, found = (mean(chain(*column)) for column in zip(*teams, strict=True))
    assert failed <= 0.05
    assert found >= 0.9


def github_job(recipe, run):
    diagnose, add = (step["run"] for step in recipe["jobs"]["agent"]["steps"][5:7])
    return run(diagnose) and run(add)


def gitlab_job(recipe, run):
    job = recipe["agent"]
    steps = [step for step in job["script"] if not step.startswith(("pip", "agentloop record"))]
    is_green = run("\n".join(steps), **job["variables"])
    status = "success" if is_green else "failed"
    assert run("\n".join(job["after_script"]), CI_JOB_STATUS=status, **job["variables"])
    return is_green


@pytest.mark.parametrize(("number", "job"), [(0, github_job), (1, gitlab_job)])
def test_a_recipe_learns_for_a_month_and_then_keeps_failing_for_a_new_problem(number, job):
    recipes = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text("utf-8"))
    nights = Path("baseline/nights")

    def run(script, **variables):
        variables |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        variables |= {"GITHUB_STEP_SUMMARY": "summary.md"}
        variables |= dict.fromkeys(["GITHUB_RUN_ID", "CI_JOB_ID"], os.urandom(4).hex())
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, check=False)
        return done.returncode == 0

    def is_green(**problems):
        night("traces/tonight.jsonl", 4, **problems)
        return job(yaml.safe_load(recipes[number]), run), len([*nights.iterdir()])

    assert is_green(search=1) == (True, 1)
    (first,) = nights.iterdir()
    for day in range(179):
        shutil.copy(first, nights / f"2000-{day:03}.jsonl.gz")
    assert is_green(search=1, write=1) == (False, 180)
    assert (nights / "2000-000.jsonl.gz").exists()
    shutil.copy("verdicts.jsonl", "baseline/accepted.jsonl")
    assert is_green(search=1, write=1) == (True, 180)
    assert not (nights / "2000-000.jsonl.gz").exists()
    assert "No new or worse problem" in Path("report.html").read_text("utf-8")
