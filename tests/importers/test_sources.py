import gzip
import io
import json
import os
import pickle
import random
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from foreign_logs import LOGS

from agentloop.errors import AgentloopError
from agentloop.importers import sources
from agentloop.importers.load import NotATrace, open_log
from agentloop.importers.sources import find_sources

CHAT = json.dumps(LOGS["openai-chat"]).encode()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(files, mode="w:gz"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def outcome(source):
    try:
        with open_log(pickle.loads(pickle.dumps(source))) as log:
            assert list(log.events)
            return log.format
    except NotATrace:
        return "stray"
    except AgentloopError as error:
        return str(error).removeprefix(f"{source.name}: ")


def outcomes(*paths):
    return {source.name: outcome(source) for source in find_sources(paths)}


def of_bundle(content):
    Path("b").write_bytes(content)
    return outcomes("b")


def test_a_folder_is_walked_in_order_and_names_stay_as_given():
    for name in ("logs/z/2.json", "logs/1.json", "logs/.git/3.json"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(CHAT)
    os.mkfifo("logs/pipe")
    assert [(one.name, one.named) for one in find_sources(["./logs", "logs/1.json"])] == [
        ("./logs/1.json", False),
        ("./logs/z/2.json", False),
        ("logs/1.json", True),
    ]


def test_a_missing_file_hides_no_other():
    Path("a").write_bytes(CHAT)
    assert outcomes("gone", "a") == {"gone": "No such file or directory", "a": "openai-chat"}


@pytest.mark.parametrize("inner", [zipped, tarred])
@pytest.mark.parametrize("outer", [zipped, tarred])
def test_archives_are_read_in_place(outer, inner):
    sample = json.dumps(LOGS["inspect"]["samples"][0])
    evaluation = zipped({"header.json": '{"eval": {}}', "samples/1_epoch_1.json": sample})
    files = {
        "a/cut.json": CHAT[:-9],
        "a/run.json.gz": gzip.compress(CHAT),
        "build.log": b"ok\n",
        "more": inner({"./run.json": CHAT}),
        "x.eval": evaluation,
        "x.eval.gz": gzip.compress(evaluation),
    }
    assert of_bundle(outer(files)) == {
        "b!a/cut.json": "line 1: the JSON is cut off, so this openai-chat log cannot be read: "
        "fix that, or have the program write the log straight to a file",
        "b!a/run.json.gz": "openai-chat",
        "b!build.log": "stray",
        "b!more!run.json": "openai-chat",
        "b!x.eval": "inspect",
        "b!x.eval.gz": "inspect",
    }
    assert [path.name for path in Path().iterdir()] == ["b"]


def test_a_member_can_be_asked_for_by_its_name():
    Path("b!").write_bytes(zipped({"a": b"", "more": tarred({"run": CHAT})}))
    (source,) = find_sources(["b!!more!run"])
    assert (source.named, outcome(source)) == (True, "openai-chat")
    assert outcomes("b!!gone") == {"b!!gone": "No such file or directory"}


def test_a_damaged_zip_member_hides_no_other():
    found = of_bundle(zipped({"1": CHAT, "2": CHAT}).replace(b"List", b"Lost", 1))
    assert "cannot be unpacked (Bad CRC" in found["b!1"]
    assert found["b!2"] == "openai-chat"


def test_a_damaged_tar_header_hides_no_later_member():
    content = tarred({"first": CHAT, "second": CHAT, "third": CHAT}, "w")
    assert of_bundle(content.replace(b"second", b"broken"))["b!third"] == "openai-chat"


def test_a_truncated_tar_file_gives_what_is_whole_and_says_so():
    content = tarred({"1": CHAT, "2": random.Random(0).randbytes(500_000), "3": CHAT})
    found = of_bundle(content[:300_000])
    assert found["b!1"] == "openai-chat"
    assert "cannot be unpacked" in found["b"]


def test_archives_nested_without_end_are_refused():
    content = CHAT
    for _ in range(5):
        content = zipped({"x": content})
    assert of_bundle(content) == {
        "b!x!x!x": "archives are nested deeper than the limit of 3: unpack the outer one first"
    }


class Counted(io.FileIO):
    bytes_read = 0

    def readinto(self, buffer):
        size = super().readinto(buffer)
        Counted.bytes_read += size
        return size


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_is_read_a_few_times_however_many_members_it_has(pack, monkeypatch):
    noise = random.Random(0).randbytes
    content = pack({f"{number:03}": noise(10_000) for number in range(200)})
    monkeypatch.setattr(sources.io, "FileIO", Counted)
    monkeypatch.setattr(Counted, "bytes_read", 0)
    assert list(of_bundle(content).values()) == ["stray"] * 200
    assert 0 < Counted.bytes_read < 4 * len(content)


def test_a_long_pipe_waits_in_a_file_that_goes_at_the_end():
    program = """if True:
        import os, pickle
        from agentloop.importers import sources
        sources._PIPED_BYTES_IN_MEMORY = 10
        (source,) = sources.find_sources(["-"])
        assert b"List" not in pickle.dumps(source) and os.listdir()
        print(source.open().read().decode(), end="")
    """
    Path("empty").mkdir()
    environment = {**os.environ, "TMPDIR": str(Path("empty").absolute())}
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, input=CHAT, cwd="empty", env=environment) == CHAT
    assert not list(Path("empty").iterdir())


def said(number, **fields):
    args = {"content": f"Message {number}"}
    return {"source": "user", "action": "message", "args": args, **fields}


def sdk_said(number, **fields):
    message = {"role": "user", "content": [{"text": f"Message {number}"}]}
    return {"id": "x", "source": "user", "kind": "MessageEvent", "llm_message": message, **fields}


def as_files(values, **options):
    return {name: json.dumps(value, **options).encode() for name, value in values.items()}


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def events_in(path):
    (source,) = find_sources([path])
    with open_log(pickle.loads(pickle.dumps(source))) as log:
        return source.name, list(log.events)


@pytest.mark.parametrize(
    "events",
    [
        {f"{n}.json": said(n, id=n) for n in (10, 2, 1)},
        {f"event-{n:05}-f.json": sdk_said(n, id=f"e{n}") for n in (10, 2, 1)},
        {
            f"{name}.json": sdk_said(n, id=name, timestamp=f"2026-01-{n:02}")
            for name, n in (("a", 10), ("b", 2), ("c", 1))
        },
    ],
)
def test_a_folder_of_events_is_one_log_in_their_order(events):
    files = as_files(events, indent=2)
    inside = {f"run/{name}": content for name, content in files.items()}
    write(inside | {"a.zip": zipped(inside), "a.tgz": tarred(inside), "top.zip": zipped(files)})
    for path, source in [
        ("run/", "run/"),
        ("a.zip", "a.zip!run"),
        ("a.zip!run", "a.zip!run"),
        ("a.tgz", "a.tgz!run"),
        ("top.zip", "top.zip"),
    ]:
        name, (_, *messages) = events_in(path)
        assert name == source
        assert [one.content[0]["text"] for one in messages] == [f"Message {n}" for n in (1, 2, 10)]


def test_what_lies_among_and_beside_events():
    large = said(1, id=1, message="x" * 100_000)
    write({"a/events/chat.json": CHAT})
    write(
        as_files(
            {
                "a/events/0.json": said(0, id=0),
                "a/events/1.json": large,
                "a/event_cache/0-25.json": [said(0, id=0), large],
                "b/event_cache/0-25.json": [said(0, id=0), large],
            }
        )
    )
    assert outcomes("a", "b") == {
        "a/events": "openhands",
        "a/events/chat.json": "openai-chat",
        "b/event_cache/0-25.json": "openhands",
    }


def test_the_state_beside_a_folder_of_events_gives_its_ending():
    state = {"agent": {"llm": {"model": "m"}}, "execution_status": "stuck"}
    write(as_files({"run/base_state.json": state, "run/events/event-00000-f.json": sdk_said(0)}))
    name, events = events_in("run")
    assert (name, events[-1].reason) == ("run/events", "stuck")
