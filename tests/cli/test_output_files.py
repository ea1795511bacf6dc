"""What `-o` may replace, and who may read the file that it writes."""

import gzip
import json
import os
import resource
import shutil
import stat
import subprocess
import sys
import tarfile
from itertools import product
from pathlib import Path

import pytest
from sample_logs import conversation, progress, runaway, sound, unreadable, write_trace

COMMAND = f"{sys.executable} -m agentloop"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def shell(command):
    done = subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def with_mode(path, mode):
    Path(path).chmod(mode)
    return path


LOGS = {
    "night.jsonl": lambda trace: trace,
    "misnamed.html": lambda trace: trace,
    "header-only": lambda trace: trace.partition(b"\n")[0],
    "torn": lambda trace: trace[:9],
    "without-its-start": lambda trace: trace[30:],
    "zeroed": lambda trace: bytes(len(trace)),
    "packed": gzip.compress,
    "packed-and-cut": lambda trace: gzip.compress(trace)[:20],
    "newer": lambda trace: b'{"type": "trace", "version": 99}\n',
    "chat.txt": lambda trace: json.dumps(conversation(progress(3))).encode("utf-16"),
    "job.txt": lambda trace: b"".join(
        b"2026-01-02T03:04:05.0000000Z " + line for line in trace.splitlines(keepends=True)
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_report_never_replaces_a_log(cli, name):
    content = LOGS[name](Path(sound("traces/day.jsonl")).read_bytes())
    for folder in ("traces", "."):
        Path(folder, name).write_bytes(content)
        done = cli("diagnose", "traces", "-o", Path(folder, name))
        assert (done.returncode, Path(folder, name).read_bytes()) == (2, content)
        assert "never replaces a log" in done.stderr


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("command", ["diagnose", "export"])
def test_a_log_is_safe_behind_a_link(cli, link, command):
    before = Path(sound("night.jsonl")).read_bytes()
    link("night.jsonl", "report.html")
    assert cli(command, runaway("day.jsonl"), "-o", "report.html").returncode == 2
    assert Path("night.jsonl").read_bytes() == before


def test_a_recording_never_replaces_a_log(cli):
    before = Path(sound("night.jsonl")).read_bytes()
    done = cli("record", "What is 2 + 2?", "--model", "scripted", "-o", "night.jsonl")
    assert (done.returncode, "never overwrites" in done.stderr) == (2, True)
    assert Path("night.jsonl").read_bytes() == before


def test_other_text_is_replaced_unless_it_is_to_be_read(cli):
    sound("traces/a.jsonl")
    for name, text in {
        "made-by-mktemp.md": "",
        "made-by-mktemp.json": "",
        "notes.md": "To do.",
        "traces/night": "",
    }.items():
        Path(name).write_text(text)
        is_replaced = "/" not in name
        assert cli("diagnose", "traces", "-o", name).returncode == (0 if is_replaced else 2)
        assert ("a.jsonl" in Path(name).read_text()) == is_replaced


def capped(path):
    return write_trace(path, progress(4), "capped")


MIXED = [runaway, unreadable] * 2
NIGHTS = [[sound], [runaway], [capped], [sound] * 2, [sound, capped], MIXED]


@pytest.mark.parametrize(
    ("format", "logs"),
    [
        *product(["text", "github", "markdown"], NIGHTS),  # their first line depends on the logs
        *product(["json", "junit", "html"], [MIXED]),
    ],
)
def test_a_report_in_the_folder_being_read_is_replaced_by_the_next(cli, format, logs):
    Path("traces").mkdir()
    for number, write in enumerate(logs):
        write(f"traces/{number}.jsonl")
    command = ["diagnose", "traces", "--format", format, "-o", "traces/report.jsonl"]
    first, report = cli(*command), Path("traces/report.jsonl").read_text()
    second = cli(*command)
    assert (second.returncode, second.stderr) == (first.returncode, first.stderr)
    assert Path("traces/report.jsonl").read_text() == report
    assert len(list(Path("traces").iterdir())) == len(logs) + 1


def test_a_link_to_a_report_stays_a_link(cli):
    cli("diagnose", sound("a.jsonl"), "-o", "monday.md")
    Path("latest.md").symlink_to("monday.md")
    assert cli("diagnose", runaway("b.jsonl"), "-o", "latest.md").returncode == 1
    assert Path("latest.md").is_symlink()
    assert "b.jsonl" in Path("monday.md").read_text()


def test_an_export_into_the_folder_being_read_does_not_read_itself(cli):
    sound("traces/a.jsonl")
    done = cli("export", "traces", "-o", "traces/more/all.jsonl")
    assert (done.returncode, done.stderr) == (0, "")
    assert Path("traces/more/all.jsonl").read_text().count('"type":"run"') == 1


def test_a_failure_to_write_keeps_the_earlier_report(cli, monkeypatch):
    def with_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    cli("diagnose", runaway("a.jsonl"), "-o", "r.xml")
    before = Path("r.xml").read_bytes()
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    full = cli("diagnose", "a.jsonl", "-o", "r.xml", preexec_fn=with_no_room)
    assert (full.returncode, Path("r.xml").read_bytes()) == (2, before)
    assert {path.name for path in Path().iterdir()} == {"a.jsonl", "r.xml"}


def test_a_night_with_no_run_leaves_no_green_report_and_does_not_block_the_next(cli):
    for name in ("r.jsonl", "r.xml"):
        assert cli("diagnose", sound("a.jsonl"), "-o", name).returncode == 0
        assert cli("diagnose", "missing", "-o", name).returncode == 2
    assert ("<error" in Path("r.xml").read_text(), Path("r.jsonl").exists()) == (True, False)
    for name in ("r.jsonl", "r.xml"):
        assert cli("diagnose", sound("a.jsonl"), "-o", name).returncode == 0


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("diagnose", "{} -o /dev/stdout | cat >> seen"),
        ("export", "{} -o /dev/stdout >> seen"),
        ("diagnose", "{} -o - >> seen"),
        ("export", "{} -o /dev/fd/3 3>> seen"),
        ("export", "mkfifo pipe; cat pipe >> seen & {0} -o pipe; wait; test -p pipe"),
        ("diagnose", "{0} -o /dev/null && test -c /dev/null && {0} >> seen"),
    ],
)
def test_devices_and_pipes_are_written_to_as_they_are(cli, command, script):
    Path("seen").write_text("before\n")
    assert shell(script.format(f"{COMMAND} {command} {sound('a.jsonl')}")).returncode == 0
    assert Path("seen").read_text() == "before\n" + cli(command, "a.jsonl").stdout


@pytest.mark.parametrize(
    ("command", "modes", "flags", "expected"),
    [
        ("export", [0o644], [], 0o644),
        ("diagnose", [0o666], [], 0o644),
        ("diagnose", [0o444], [], 0o644),
        ("export", [0o644, 0o640], [], 0o640),
        ("diagnose", [0o644, 0o600], [], 0o600),
        ("diagnose", [0o600], ["--redact", "personal"], 0o600),
        ("export", [0o600], ["--redact", "personal"], 0o600),
        ("diagnose", [0o600], ["--redact", "all"], 0o644),
        ("export", [0o600], ["--redact", "all"], 0o644),
    ],
)
def test_an_output_is_no_more_open_than_its_sources(cli, command, modes, flags, expected):
    for number, mode in enumerate(modes):
        with_mode(sound(f"traces/{number}.jsonl"), mode)
    assert cli(command, "traces", *flags, "-o", "out").returncode == 0
    assert mode_of("out") == expected


@pytest.mark.parametrize(("command", "mode"), [("diagnose", 0o644), ("export", 0o600)])
def test_an_archive_decides_for_its_members(cli, command, mode):
    with tarfile.open("logs.tar.gz", "w:gz") as archive:
        archive.add(sound("a.jsonl"))
    with_mode("logs.tar.gz", mode)
    for number, source in enumerate([".", "logs.tar.gz", "logs.tar.gz!a.jsonl"]):
        cli(command, source, "-o", f"{number}.out")
        assert mode_of(f"{number}.out") == mode


@pytest.mark.parametrize(
    ("command", "script", "mode", "expected"),
    [
        ("diagnose", "cat a | {}", 0o644, 0o600),
        ("export", "{} < a", 0o600, 0o600),
        ("export", "{} < a", 0o644, 0o644),
    ],
)
def test_standard_input_is_private_unless_it_is_an_open_file(command, script, mode, expected):
    with_mode(sound("a"), mode)
    shell(script.format(f"{COMMAND} {command} - -o out"))
    assert mode_of("out") == expected


def test_a_private_folder_counts_unless_the_output_is_in_it_too(cli):
    sound("private/a.jsonl")
    with_mode("private", 0o700)
    for output, expected in {"out": 0o600, "private/out": 0o644}.items():
        cli("diagnose", "private/a.jsonl", "-o", output)
        assert mode_of(output) == expected


def test_a_replaced_report_is_never_opened_up_even_to_an_earlier_reader(cli):
    cli("diagnose", sound("open.jsonl"), "-o", "r.md")
    with Path("r.md").open() as earlier_reader:
        cli("diagnose", with_mode(sound("secret.jsonl"), 0o600), "-o", "r.md")
        assert (mode_of("r.md"), "secret" in earlier_reader.read()) == (0o600, False)
    cli("diagnose", "open.jsonl", "-o", "r.md")
    assert mode_of("r.md") == 0o600


@pytest.mark.parametrize("command", ["diagnose", "export"])
def test_a_file_is_private_from_the_moment_it_is_created(command):
    """Python's audit hook looks at the folder before every operation on a file."""
    watcher = """
import os, sys
from agentloop.cli import main
def look(event, arguments):
    if event in ("open", "os.chmod", "os.chown", "os.rename"):
        for name in os.listdir("out"):
            print("mode", oct(os.stat(f"out/{name}").st_mode & 0o777), file=sys.stderr)
sys.addaudithook(look)
main()
"""
    Path("out").mkdir()
    arguments = [command, with_mode(sound("a.jsonl"), 0o600), "-o", "out/file"]
    done = subprocess.run(
        [sys.executable, "-c", watcher, *arguments], capture_output=True, text=True, check=True
    )
    assert {line for line in done.stderr.split("\n") if line.startswith("mode")} == {"mode 0o600"}


@as_root
def test_another_group_gains_no_access(cli):
    shutil.chown(with_mode(sound("a.jsonl"), 0o640), group=4321)
    cli("diagnose", "a.jsonl", "-o", "out")
    assert mode_of("out") == 0o600


@as_root
def test_what_a_job_writes_as_root_belongs_to_the_owner_of_its_workspace(cli):
    os.chown(".", 4321, 4321)
    cli("record", "What is 2 + 2?", "--model", "scripted")
    for name in ("report.xml", "report.html", "report.html", "new/report.md"):
        assert cli("diagnose", "traces/", "-o", name).returncode == 0
    assert cli("export", "traces/", "-o", "all.jsonl").returncode == 0
    made = list(Path().rglob("*"))
    assert {path.stat().st_uid for path in made} == {4321}
    assert [mode_of(path) for path in made if path.is_file()] == [0o600] * 5
