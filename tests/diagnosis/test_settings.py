import http.server
import threading

import pytest
from runs import tool

from agentloop.diagnosis.settings import Settings, load_settings
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import Call
from agentloop.trace.toolbox import Toolbox


def test_the_nearest_pyproject_is_used_as_windows_saves_it(tmp_path, monkeypatch):
    text = '[tool.agentloop]\r\nrepeats = 8\r\nignore = ["lead-up"]\r\npolling = { a = 9 }\r\n'
    (tmp_path / "pyproject.toml").write_text(text, "utf-8-sig")
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    ignored = frozenset({"lead-up", "hung-tool"})
    assert load_settings(["hung-tool"]) == Settings(repeats=8, ignore=ignored, polling={"a": 9})


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("repeat = 3", "unknown field `repeat`"),
        ("repeats = 1", ">= 2"),
        ('ignore = ["empty-results"]', "Did you mean empty-result"),
        ('noise = ["("]', "unterminated"),
        ('noise = ["a{99999999999}"]', "too large"),
        ("repeats =", "line 2"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, line, complaint):
    (tmp_path / "pyproject.toml").write_text(f"[tool.agentloop]\n{line}\n")
    with pytest.raises(AgentloopError, match=f"pyproject.toml.*{complaint}"):
        load_settings()


def test_a_tool_key_that_is_no_table_holds_no_settings(tmp_path):
    (tmp_path / "pyproject.toml").write_text('tool = "agentloop"')
    assert load_settings() == Settings()


def fault(schema, arguments):
    return Toolbox([tool("t", schema)]).fault(Call("c", "t", arguments, None))


def test_a_violation_names_the_field_and_what_is_allowed():
    found = fault({"properties": {"op": {"enum": list("abcdefgh")}}}, {"op": "z"})
    assert (found.rule, found.path) == ("schema-violation", ("op",))
    assert "'h'" in found.message


def test_a_schema_from_a_log_cannot_hang_or_crash_us():
    hostile = {"properties": {"a": {"pattern": "^(a+)+$"}}, "patternProperties": {"(a+)+$": {}}}
    assert fault(hostile, {"a": "a" * 60 + "!", "a" * 60 + "!": 1}) is None
    assert fault({"type": 7}, {}) is None
    assert fault({"$ref": "#"}, {}) is None


def test_a_reference_in_a_schema_is_never_fetched(tmp_path):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)

    (tmp_path / "schema.json").write_text('{"type": "string"}')
    assert fault({"$ref": (tmp_path / "schema.json").as_uri()}, {}) is None
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert fault({"$ref": f"http://127.0.0.1:{server.server_port}/schema"}, {}) is None
        server.shutdown()
    assert asked == []


def test_explain_prints_a_rules_manual_and_refuses_an_unknown_one(cli):
    assert "20 unchanged checks" in " ".join(cli("explain", "busy-polling").stdout.split())
    assert "missing_stop_signal\n  forced-tool-choice" in cli("explain").stdout
    assert "provider-outage, " in cli("explain", "transient_failure").stderr
    assert "your settings accept" in cli("explain", "accepted-loop").stdout
    refused = cli("explain", "polling")
    assert (refused.returncode, "busy-polling" in refused.stderr) == (2, True)
