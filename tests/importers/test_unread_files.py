"""Beside a sound log, a file that may hide a run is read or is an error. It is never skipped."""

import bz2
import gzip
import json
import lzma
import zipfile
from pathlib import Path

import pytest
from foreign_logs import ASK, Read, as_lines
from sample_logs import conversation, progress, runaway, sound

from agentloop.batch import sweep
from agentloop.diagnosis.settings import Settings
from agentloop.errors import AgentloopError
from agentloop.importers.files import compression
from agentloop.importers.sources import find_sources

REACT = "Thought: I should look.\nAction: search\nAction Input: refunds\nObservation: none\n" * 6
SHOWN = [{"ts": 1, "type": "say", "say": "api_req_started", "text": "{}"}] * 6
OBSERVED_FIRST = [{"observation": "A door.", "response": "Go.", "action": "open door"}] * 6
UNREAD = {
    "run.jsonl": b"",
    "zeroed.jsonl": bytes(4096),
    "garbled.jsonl": b"\x9c\xfe not JSON at all\n" * 5,
    "cut.jsonl": b'{"name": "app", "vers',
    "empty.jsonl.gz": gzip.compress(b""),
    "agent.log": REACT.encode(),
    "history.md": b"\n# aider chat started at 2026-03-01 02:03:04\n\n#### Fix it\n\nDone.\n",
    "ui_messages.json": json.dumps(SHOWN).encode(),
    "episode.json": json.dumps({"trajectory": OBSERVED_FIRST, "history": [], "info": {}}).encode(),
    "cursor.txt": b"user:\nFix it\n\nassistant:\n[Tool call] Shell\n",
    "logs.rar": b"Rar!\x1a\x07\x01\x00",
}
SKIPPED = {
    "metrics.jsonl": as_lines([{"loss": 0.5}] * 3),
    "._run.jsonl": b"\0\5\x16\7",
    "empty.txt": b"",
    "policy.yaml": b"Action: s3:GetObject\nAction: s3:PutObject\n",
    "prompt.txt": f"{REACT}Question: {{input}}\n".encode(),
    "prompt.py": f'PROMPT = """\n{REACT}"""\n'.encode(),
    "README.md": f"# Agent\n\n```\n{REACT}```\n".encode(),
    ".coverage": b"SQLite format 3\0",
}


@pytest.fixture(autouse=True)
def job():
    Path("job").mkdir()
    sound("job/sound.jsonl")


def results():
    return {result.source: result for result in sweep(find_sources(["job"]), Settings(), jobs=1)}


@pytest.mark.parametrize("name", UNREAD)
def test_a_file_that_may_be_a_log_is_an_error_with_advice(name):
    Path("job", name).write_bytes(UNREAD[name])
    result = results()[f"job/{name}"]
    assert (result.skipped, result.verdicts) == (False, ())
    assert any(advice in result.error for advice in (": save ", ": check ", ": unpack "))


@pytest.mark.parametrize("name", SKIPPED)
def test_a_file_that_is_no_log_is_skipped(name):
    Path("job", name).write_bytes(SKIPPED[name])
    assert results()[f"job/{name}"].skipped


@pytest.mark.parametrize("command", [["stats"], ["diagnose", "--exit-zero"]])
@pytest.mark.parametrize("with_a_runaway", [False, True])
def test_an_unread_log_makes_the_status_2(cli, command, with_a_runaway):
    Path("job/run.jsonl").touch()
    if with_a_runaway:
        runaway("job/stuck.jsonl")
    assert cli(*command, "job").returncode == 2


def test_a_link_to_a_folder_is_followed_once():
    Path("elsewhere").mkdir()
    runaway("elsewhere/stuck.jsonl")
    for name, target in {"again": "../elsewhere", "linked": "../elsewhere", "self": "."}.items():
        Path("job", name).symlink_to(target)
    Path("elsewhere/up").symlink_to("..")
    assert list(results()) == ["job/sound.jsonl", "job/again/stuck.jsonl"]


def test_a_dangling_link_is_an_error():
    Path("job/latest").symlink_to("gone.jsonl")
    assert "a link to a file that does not exist" in results()["job/latest"].error


def test_a_gzip_file_that_is_cut_off_never_passes():
    Path("job/sound.jsonl").unlink()
    for content in (Path(runaway("a")).read_bytes(), as_lines(conversation(progress(40), "Done."))):
        packed = gzip.compress(content)
        for end in range(12, len(packed), 7):
            Path("job/cut.gz").write_bytes(packed[:end])
            result = results()["job/cut.gz"]
            assert result.error
            assert all(verdict.runaway for verdict in result.verdicts)


def test_a_trace_whose_middle_lines_are_missing_gets_no_tick():
    lines = Path(runaway("a")).read_bytes().splitlines(keepends=True)
    Path("job/cut").write_bytes(b"".join(lines[:6] + lines[-3:]))
    result = results()["job/cut"]
    assert (result.verdicts, "skip from" in result.error) == ((), True)


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress])
def test_a_small_file_that_unpacks_past_the_limit_is_refused_before_it_is_read(monkeypatch, pack):
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", 15 * 2**20)
    monkeypatch.setattr(compression, "_SUSPECT_RATIO", 2)
    Path("bomb").write_bytes(pack(as_lines([ASK]) * 2000) * 250)
    with Path("bomb").open("rb") as file, pytest.raises(AgentloopError, match="the limit of"):
        compression.decompressed(file).read(2**20)


def test_a_member_of_an_archive_is_refused_by_its_stated_size(monkeypatch):
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile("job/a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big", b"x" * 2**21)
    assert "the limit of" in results()["job/a.zip!big"].error


def test_a_well_compressed_log_within_the_limit_is_read_whole(monkeypatch):
    monkeypatch.setattr(compression, "_SUSPECT_RATIO", 2)
    assert len(Read(lzma.compress(as_lines([ASK] * 9000))).messages) == 9000
