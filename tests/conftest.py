"""Every test runs with no credentials, no way out, a temporary home and a folder of its own."""

import gc
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings
from internet import TRUST_VARIABLES
from warm import PATIENCE, Warm

PROVIDERS = ("ANTHROPIC_", "OPENAI_", "GOOGLE_", "GEMINI_", "AWS_", "AZURE_", "CLAUDE_", "CODEX_")
BASE_URLS = ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the programs that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a process or for the screen."""
    return min((os.cpu_count() or 1) + 1, 9)


def pytest_collection_finish():
    """Or each full collection would go through three SDKs and every test."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)  # as the command does


@pytest.fixture(scope="session")
def dead_end():
    """The URL of a port that we hold and do not listen on, so that connecting is refused."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch, dead_end):
    for name in list(os.environ):
        upper = name.upper()
        if upper.startswith((*PROVIDERS, *TRUST_VARIABLES, "SSL_CERT_", "XDG_")) or upper.endswith(
            "_PROXY"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", home := str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("SSL_CERT_DIR", home)  # or each new client spends 30 ms on the real roots
    for name in (*BASE_URLS, "HTTPS_PROXY"):  # for a request that escapes a test
        monkeypatch.setenv(name, dead_end)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pointed_at(monkeypatch):
    """Sets the variables that lead every SDK to a loopback server, and returns that server."""

    def point(api):
        for name, value in api.variables.items():
            monkeypatch.setenv(name, value)
        return api

    return point


@pytest.fixture(scope="session")
def warm():
    with closing(Warm()) as process:
        yield process


@pytest.fixture
def cli(warm):
    """Runs the real command, and fails the test on a traceback."""

    def run(*arguments, **options):
        arguments = list(map(str, arguments))
        if warm.can_run(options):
            done = warm.run(arguments, **options)
        else:
            options = {"capture_output": True, "text": True, "timeout": PATIENCE, **options}
            command = [sys.executable, "-m", "agentloop", *arguments]
            done = subprocess.run(command, check=False, **options)
        assert done.returncode != -signal.SIGALRM, done.stderr
        assert "Traceback (most recent call last)" not in str(done.stderr), done.stderr
        return done

    return run
