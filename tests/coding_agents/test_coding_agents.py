"""The real Claude Code, Codex, Gemini CLI and opencode, with a key and no other setup.

`make test-agents` runs these in a network namespace that has only loopback. The agents connect to
their providers' real host names, and the test's own proxy answers for those with a scripted model.
"""

import json
import platform
import socket
from pathlib import Path
from subprocess import DEVNULL
from typing import NamedTuple

import pytest
from internet import PROVIDER_HOSTS, Internet
from providers import Provider, calls
from recorded import lines_in

import agentloop

MODULES = Path(__file__).parents[2] / ".venv/agents/node_modules"
ARCH = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
TRACE, FORK = Path("../trace.jsonl"), Path("../fork.jsonl")
TASK = "Read the notes."
READ = "cat notes.txt"
NOTE = "Do not read it again."
GAVE_UP = "There are no notes."
# Gemini CLI first asks which model suits the task, and opencode asks for a title.
ASIDE = '{"complexity_reasoning": "Simple.", "complexity_score": 80}'

GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "model": {"disableLoopDetection": True},  # or it would end the loop before our guard can
}
FILES = {
    ".codex/config.toml": "check_for_update_on_startup = false\n[analytics]\nenabled = false\n",
    ".gemini/settings.json": json.dumps(GEMINI_SETTINGS),
}
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
}


class Agent(NamedTuple):
    program: str
    flags: str
    key: str
    host: str
    call: tuple

    @property
    def command(self):
        return ["--", MODULES / self.program, *self.flags.split(), TASK]


AGENTS = {
    "claude": Agent(
        f"@anthropic-ai/claude-code-linux-{ARCH}/claude",
        "--allowedTools Bash -p",
        "ANTHROPIC_API_KEY",
        "api.anthropic.com",
        ("Bash", {"command": READ}),
    ),
    "codex": Agent(
        ".bin/codex",
        "exec --skip-git-repo-check --sandbox danger-full-access",
        "CODEX_API_KEY",
        "api.openai.com",
        ("exec", f'text(await tools.exec_command({{cmd: "{READ}"}}));'),
    ),
    "gemini": Agent(
        ".bin/gemini",
        "--yolo -p",
        "GEMINI_API_KEY",
        "generativelanguage.googleapis.com",
        ("run_shell_command", {"command": READ}),
    ),
    "opencode": Agent(
        f"opencode-linux-{ARCH}/bin/opencode",
        "run --model anthropic/claude-sonnet-4-5",
        "ANTHROPIC_API_KEY",
        "api.anthropic.com",
        ("bash", {"command": READ, "description": "Read the notes"}),
    ),
}
each_agent = pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)


@pytest.fixture(autouse=True)
def home(isolated, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Use `make test-agents`."
    for name, text in FILES.items():
        (Path.home() / name).parent.mkdir()
        (Path.home() / name).write_text(text)
    # Agents list their folder in their prompts, so the traces are kept above it.
    Path("project").mkdir()
    monkeypatch.chdir("project")
    monkeypatch.setenv("PWD", str(Path.cwd()))


def model(agent, *, turns=99, heeds_notes=False):
    """Reads the notes for so many turns, unless it has been told to stop."""

    def step(view):
        if not view.tools:
            return ASIDE
        is_told = heeds_notes and any(NOTE in each for each in view.results)
        if view.forbidden or is_told or view.turns >= turns:
            return GAVE_UP
        return calls(agent.call)

    return step


@pytest.fixture
def run(cli):
    """Runs agentloop with the agent's key, and with this model behind every provider's host."""

    def run(agent, step, *arguments, keys=()):
        with Provider(step, reasoning=True) as api, Internet.of(api) as internet:
            env = (
                internet.env
                | QUIET
                | dict.fromkeys((agent.key, *keys), "sk-dummy-key-for-loopback")
            )
            done = cli(*arguments, env=env, stdin=DEVNULL)
        refused = [each.reply for each in api.turns if each.status >= 400]
        assert refused == [], done.stderr
        done.turns, done.hosts = api.turns, internet.hosts
        return done

    return run


def main_run(path):
    return max(agentloop.diagnose(path), key=lambda verdict: verdict.calls)


def offers_tools(exchange):
    return '"tools"' in json.dumps(exchange.body)


@each_agent
def test_it_is_recorded_and_replays_offline(run, agent):
    done = run(agent, model(agent, turns=2), "record", "-o", TRACE, *agent.command)
    assert (done.returncode, GAVE_UP in done.stdout) == (0, True), done.stderr
    verdict = main_run(TRACE)
    assert (verdict.outcome, verdict.turns, verdict.calls) == ("finished", 3, 2)
    assert {line["host"] for line in lines_in(TRACE, "run")} == {agent.host}
    assert len(lines_in(TRACE, "request")) == len(done.turns)
    assert "\nagentloop:" not in "\n" + done.stderr

    replayed = run(agent, 500, "replay", TRACE, *agent.command)
    assert (replayed.returncode, GAVE_UP in replayed.stdout) == (0, True), replayed.stderr
    assert "The same as recorded" in replayed.stderr
    assert not set(replayed.hosts) & set(PROVIDER_HOSTS)

    changed = run(agent, 500, "replay", TRACE, *agent.command[:-1], "Read the other notes.")
    assert (changed.returncode, "Diverged" in changed.stderr) == (1, True)


@each_agent
def test_the_guard_stops_it(run, agent):
    flags = ["--guard", "--max-steps", 9]  # Claude Code adds a reminder, which delays the guard
    done = run(agent, model(agent), "record", "-o", TRACE, *flags, *agent.command)
    verdict = main_run(TRACE)
    assert (done.returncode, verdict.runaway, verdict.outcome) == (1, True, "stopped")
    assert verdict.calls <= 8
    assert "terminated" not in done.stderr


@each_agent
def test_the_guard_only_observes_it(run, agent):
    flags = ["--guard-mode", "observe"]
    done = run(agent, model(agent, turns=10), "record", "-o", TRACE, *flags, *agent.command)
    assert (done.returncode, main_run(TRACE).calls) == (0, 10)
    assert "(observe)" in done.stderr


@each_agent
def test_the_guard_steers_it_to_an_answer_and_that_replays(run, agent):
    flags = ["--guard-mode", "steer"]
    done = run(agent, model(agent), "record", "-o", TRACE, *flags, *agent.command)
    assert GAVE_UP in done.stdout, done.stderr
    assert [line["action"] for line in lines_in(TRACE, "intervention")] == ["note", "wrap_up"]
    assert main_run(TRACE).outcome == "stopped"

    replayed = run(agent, 500, "replay", TRACE, *agent.command)
    assert "The same as recorded" in replayed.stderr


def test_a_steered_claude_code_session_resumes_without_the_note(run):
    agent = AGENTS["claude"]
    run(agent, model(agent), "record", "-o", TRACE, "--guard-mode", "steer", *agent.command)
    resumed = run(agent, "Hello.", "record", "-o", FORK, *agent.command[:-1], "-c", "Go on.")
    assert (resumed.returncode, resumed.stdout.strip()) == (0, "Hello.")
    (sent,) = resumed.turns
    assert '"thinking"' in json.dumps(sent.body["messages"])


@each_agent
def test_it_is_forked_and_a_fix_is_proved(run, agent):
    run(agent, model(agent), "record", "-o", TRACE, "--guard", *agent.command)
    heeding, note = model(agent, heeds_notes=True), ["--note", NOTE]

    size = ["--samples", 6, "--max-cost", 5]
    proved = run(agent, heeding, "prove", TRACE, *note, *size, keys=["OPENAI_API_KEY"])
    assert proved.returncode == 0, proved.stdout + proved.stderr
    assert all(map(offers_tools, proved.turns))
    if agent.host == "api.anthropic.com":
        assert all(each.headers["anthropic-beta"] for each in proved.turns)
        assert all(json.dumps(each.body).count("cache_control") == 3 for each in proved.turns)

    forked = run(agent, heeding, "fork", TRACE, "-o", FORK, *note, *agent.command)
    assert (forked.returncode, "The run now ends" in forked.stderr) == (0, True), forked.stderr
    assert len(list(filter(offers_tools, forked.turns))) == 1


@pytest.mark.parametrize(
    ("name", "flags", "format"),
    [
        ("claude", "--output-format stream-json --verbose", "claude-code-stream"),
        ("codex", "--json", "codex-exec"),
        ("gemini", "--output-format stream-json", "gemini-cli-stream"),
        ("opencode", "--format json", "opencode-stream"),
    ],
)
def test_what_it_prints_is_read(run, name, flags, format):
    agent = AGENTS[name]
    done = run(agent, model(agent, turns=3), "record", "-o", TRACE, *agent.command, *flags.split())
    Path("../printed").write_text(done.stdout)
    (verdict,) = agentloop.diagnose("../printed")
    assert (verdict.format, verdict.calls, verdict.outcome) == (format, 3, "finished")
