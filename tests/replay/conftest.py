from pathlib import Path

import pytest
from loopback import KEY, Loopback
from warm import PYTHON

import agentloop

TESTS = Path(__file__).parents[1]


@pytest.fixture
def examples():
    return TESTS.parent / "traces" / "examples"


@pytest.fixture
def looped(monkeypatch):
    """Records our loop against a server that is stopped afterwards, and returns the path."""

    def record(*steps, prompt="Go.", **options):
        with Loopback(*steps) as api, monkeypatch.context() as patch:
            patch.setenv("ANTHROPIC_API_KEY", KEY)
            return agentloop.run(prompt, base_url=api.url, **options).path

    return record


@pytest.fixture
def program():
    """The command for some Python that has the SDK agents of `foreign_agent` at hand."""
    preamble = f"import sys; sys.path.append({str(TESTS)!r}); from foreign_agent import *\n"
    preamble += "sys.tracebacklimit = 0\n"  # `cli` would take the program's traceback for ours
    return lambda code: ["--", *PYTHON, "-c", preamble + code]


@pytest.fixture
def proxied(cli):
    """Records a command against a server that is stopped afterwards, into `t.jsonl`."""

    def record(command, *steps, options=()):
        with Loopback(*steps) as api:
            return cli("record", "-o", "t.jsonl", *options, *command, env=api.env)

    return record


@pytest.fixture(scope="session")
def record_once():
    """Calls `record` to write `path` the first time for a key, and later copies what it wrote."""
    traces = {}

    def write(path, key, record):
        path.unlink(missing_ok=True)
        if key not in traces:
            record()
            traces[key] = path.read_bytes()
        path.write_bytes(traces[key])

    return write
