"""Files as people save them, stray files, damage and limits."""

import bz2
import gzip
import json
import lzma
import subprocess
import sys
import zlib
from codecs import BOM_UTF8
from contextlib import suppress
from copy import deepcopy
from itertools import product
from pathlib import Path

import pytest
from foreign_logs import ASK, LOGS, Read, as_lines, calling
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_logs import written

from agentloop.errors import AgentloopError
from agentloop.importers import detection, load
from agentloop.importers.files import compression
from agentloop.importers.files.yamltext import parse_yaml
from agentloop.importers.load import NotATrace, NotUnderstoodError
from agentloop.trace.writer import as_json

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHAT = LOGS["openai-chat"]


def values_of(format):
    if format == "agentloop":
        return [json.loads(line) for line in written(*Read(CHAT).events).splitlines()]
    return LOGS[format] if type(LOGS[format]) is list else [LOGS[format]]


def refusal(content):
    with pytest.raises(AgentloopError) as raised:
        Read(content)
    return raised.value


def with_margin(margin, values, **options):
    return b"".join(margin + line for line in as_lines(values, **options).splitlines(keepends=True))


def hanging(values):
    """Indent each value, but keep its first key on the line of its opening brace."""
    return as_lines(values, indent=2).replace(b"{\n  ", b"{")


SAVED = {
    "as an array": lambda values: json.dumps(values, indent=1).encode(),
    "re-indented": lambda values: as_lines(values, indent=2),
    "indented by nothing": lambda values: as_lines(values, indent=0),
    "with hanging indents": hanging,
    "appended": lambda values: "".join(map(json.dumps, values)).encode(),
    "indented, appended": lambda values: "".join(json.dumps(v, indent=4) for v in values).encode(),
    "with CR alone": lambda values: as_lines(values).replace(b"\n", b"\r"),
    "with a BOM": lambda values: BOM_UTF8 + as_lines(values),
    "on Windows": lambda values: BOM_UTF8 + as_lines(values, indent=2).replace(b"\n", b"\r\n"),
    "with blank lines": lambda values: b"\n" + as_lines(values).replace(b"\n", b"\n \n"),
    "with no last newline": lambda values: as_lines(values).rstrip(),
    "gzipped": lambda values: gzip.compress(as_lines(values)),
    "as xz": lambda values: lzma.compress(as_lines(values)),
    "as bzip2": lambda values: bz2.compress(as_lines(values)),
    "as Zstandard": lambda values: zstd.compress(as_lines(values)),
    "by PowerShell": lambda values: (
        as_lines(values).decode().replace("\n", "\r\n").encode("utf-16")
    ),
    "by a CI job": lambda values: with_margin(b"2026-03-01T02:03:04.1234567Z ", values),
    "indented, by a CI job": lambda values: with_margin(b"[02:03:04] ", values, indent=2),
    "by GitLab": lambda values: with_margin(b"2026-03-01T02:03:04.123456Z 01O ", values),
    "by gh": lambda values: with_margin(b"test\tRun it\t2026-03-01T02:03:04.1Z ", values),
    "by Docker Compose": lambda values: with_margin(b"\x1b[36magent-1  | \x1b[0m", values),
    "in colour": lambda values: as_lines(values, indent=2).replace(b'": ', b'"\x1b[0m: \x1b[1;32m'),
}


# Every way of saving is tried on a trace, entries, messages and a document. Only the layout of the
# JSON could matter to any other format.
@pytest.mark.parametrize(
    ("format", "way"),
    [
        *product(["agentloop", "claude-code", "openai-chat", "atif"], list(SAVED)[2:]),
        *product([*LOGS, "agentloop"], ["as an array", "re-indented"]),
    ],
)
def test_however_it_was_saved_a_log_reads_the_same(format, way):
    values = values_of(format)
    clean, saved = Read(as_lines(values)), Read(SAVED[way](values))
    assert list(map(as_json, saved.events)) == list(map(as_json, clean.events))
    assert (saved.format, saved.problems) == (format, [])


def test_only_a_trace_as_it_was_written_can_be_read_at_random():
    values = values_of("agentloop")
    assert Read(as_lines(values)).path == Path("log").absolute()
    assert [Read(SAVED[way](values)).path for way in ("gzipped", "re-indented")] == [None, None]


def test_every_prefix_of_a_trace_opens():
    content = written(*Read(CHAT).events)
    assert {Read(content[:end]).format for end in range(1, len(content))} == {"agentloop"}


def test_a_gzip_file_that_is_cut_off_is_read_up_to_there():
    content = gzip.compress(written(*Read(CHAT * 5).events))
    for end in range(len(content) * 3 // 4, len(content)):
        whole = zlib.decompressobj(wbits=31).decompress(content[:end])
        log = Read(content[:end])
        assert log.events == Read(whole).events[: len(log.events)]
        assert len(log.events) >= len(Read(whole[:-256]).events)
        assert "the compressed file is cut off" in log.problems[0].text
    assert "cannot be unpacked" in str(refusal(content[:12]))


def test_a_trace_of_ours_loads_no_importer():
    Read(as_lines(values_of("agentloop")))
    program = """if True:
        import sys
        from agentloop.importers import load, sources
        with load.open_log(*sources.find_sources(["log"])) as log:
            assert list(log.events)
        print(*sys.modules)
    """
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"agentloop.importers.registry", "yaml", "tarfile", "gzip"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (b"\n" + as_lines(CHAT), [2, 3, 4]),
        (json.dumps([ASK, ASK], indent=2).encode(), [2, 6]),
        (json.dumps({"messages": [ASK]}, indent=2).encode(), [None]),
    ],
)
def test_messages_know_their_lines(content, lines):
    assert [message.line for message in Read(content).messages] == lines


@pytest.mark.parametrize(
    ("content", "found"),
    [
        (b"", "an empty file"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary data"),
        (b"[INFO] started\n", "text that starts with '[INFO] started'"),
        (b"# Use\n\nLike\nso:\n" + as_lines([ASK]), "text that starts with '# Use"),
        (b"interactions: 3\n", "text"),
        (b"\0\0\0\x18ftypmp42" + bytes(range(128, 256)), "binary data"),
        (b"```yaml\ninteractions:\n- request: {}\n```", "text that starts with '```yaml"),
        (b'// settings\r\n{"strict": true}', "text that starts with '// settings"),
        (b'{"name": "app", "version": "1"}', "an object with the keys name, version"),
        (b'{"name": "app", "vers', "the JSON is cut off"),
        (as_lines([{"role": "admin", "content": "x"}] * 2), "the keys role, content"),
    ],
)
def test_a_stray_file_is_named_for_what_it_is(content, found):
    error = refusal(content)
    assert type(error) is NotATrace
    assert found in str(error)
    assert ("Codex rollouts" in str(error)) == bool(content)


def test_big_stray_json_is_not_read_to_its_end(monkeypatch):
    monkeypatch.setattr(detection, "_MAX_SEARCH_BYTES", 1000)
    assert "no messages in its first" in str(refusal({"numbers": list(range(1000))}))
    assert len(Read({"messages": [ASK] * 1000}).messages) == 1000


@pytest.mark.parametrize("format", LOGS)
def test_a_truncated_document_is_an_error_that_names_the_line(format):
    content = json.dumps(LOGS[format], indent=2).encode()[:-12]
    error = refusal(content)
    assert type(error) is AgentloopError
    assert str(error).startswith(f"log: line {len(content.rstrip().splitlines())}: ")


def test_a_document_in_another_encoding_is_an_error_that_says_so():
    content = json.dumps([ASK, {**ASK, "content": "é"}], indent=1, ensure_ascii=False)
    assert "line 8: byte 0xe9 is not UTF-8" in str(refusal(content.encode("cp1252")))


@pytest.mark.parametrize("format", ["agentloop", "claude-code", "openai-chat"])
def test_damaged_lines_that_end_in_a_carriage_return_are_an_error_that_says_so(format):
    content = as_lines(values_of(format), separators=(",", ":")).replace(b"\n", b"\r")
    assert "its lines end in CR alone" in str(refusal(content[:-5]))


@pytest.mark.parametrize(("slip", "words"), [(b",", "comma before"), (b" // hm", "a comment")])
def test_a_slip_of_the_hand_is_named(slip, words):
    assert words in str(refusal(json.dumps(CHAT).encode()[:-1] + slip + b"]"))
    (problem,) = Read(written(*Read(CHAT).events)[:-2] + slip + b"}\n").problems
    assert words in problem.text


@pytest.mark.parametrize("place", range(4))
def test_a_damaged_line_is_reported_and_the_rest_is_read(place):
    lines = as_lines(CHAT).splitlines(keepends=True)
    lines.insert(place, b'{"role": "us\n')
    log = Read(b"".join(lines))
    assert (len(log.messages), [problem.line for problem in log.problems]) == (3, [place + 1])


@pytest.mark.parametrize("before", [b"", as_lines([CHAT])])
def test_indented_lists_that_follow_each_other_are_each_a_run(before):
    log = Read(before + as_lines([CHAT] * 2, indent=2))
    assert (len(log.messages), log.problems) == (9 if before else 6, [])


@pytest.mark.parametrize("way", ["indented by nothing", "appended", "indented, appended"])
def test_damage_that_indentation_cannot_confine_refuses_the_log(way):
    content = SAVED[way]([{"messages": CHAT * 40}] * 2).rstrip(b'"]}\n ')
    for end in range(-30, 0):
        assert "openai-chat log cannot be read" in str(refusal(content[:end]))


@pytest.mark.parametrize("way", ["re-indented", "with hanging indents"])
def test_an_indented_value_that_is_cut_off_among_others_is_one_error(way):
    whole = SAVED[way]([{"messages": CHAT}])
    cut = b"".join(whole.splitlines(keepends=True)[:-3])
    log = Read(whole + cut + whole)
    assert (len(log.messages), [problem.unread for problem in log.problems]) == (6, [True])


def test_stream_json_is_found_among_a_jobs_output():
    log = Read(b"[INFO] installing\n" * 300 + as_lines(LOGS["claude-code-stream"]))
    assert [message.line for message in log.messages] == [302, 303]


def test_a_log_with_no_run_says_so_once(cli):
    Path("log").write_text('{"eval": {"task": "files"}}')
    assert cli("diagnose", "log").stderr.count("holds no run") == 1


@pytest.mark.parametrize("depth", [300, 100_000])
def test_deep_nesting_is_refused(depth):
    content = b'[{"role": "user", "content": "", "deep": ' + b"[" * depth + b"]" * depth + b"}]"
    error = refusal(content)
    assert (type(error), "nested" in str(error)) == (AgentloopError, True)


def test_deep_argument_text_is_refused_too():
    assert "nested" in str(refusal([calling("c1", arguments='{"a":' * 300 + "1" + "}" * 300)]))


@pytest.mark.parametrize(
    ("module", "limit", "content"),
    [
        (compression, "MAX_UNPACKED_BYTES", gzip.compress(as_lines(CHAT), mtime=0)),
        (compression, "MAX_WHOLE_BYTES", as_lines(CHAT, indent=2)),
        (detection, "_MAX_RECORDS", as_lines(CHAT)),
    ],
)
def test_size_limits(monkeypatch, module, limit, content):
    monkeypatch.setattr(module, limit, 2)
    assert "the limit of" in str(refusal(content))


def test_a_log_of_nothing_but_damage_is_given_up(monkeypatch):
    monkeypatch.setattr(load, "_MAX_PROBLEMS", 10)
    assert "entries cannot be read, from line 4" in str(refusal(as_lines(CHAT) + b"x\n" * 11))


def test_packed_white_space_is_refused():
    assert "white space" in str(refusal(gzip.compress(as_lines(CHAT) + b"\n" * 2**21)))


def test_yaml_tags_build_nothing():
    text = b"a: !!python/object/apply:os.mkdir [made]\nb: 2026-01-01\nc: !!binary aGk="
    assert parse_yaml(text) == {"a": ["made"], "b": "2026-01-01", "c": b"hi"}
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("- " + "[" * 100_000, "nest"),
        ("- &a [*a]", "expands"),
        ("- &0 x\n" + "".join(f"- &{n + 1} [*{n}, *{n}]\n" for n in range(40)), "expands"),
        ("- request: 'cut off", "line 3: not valid YAML"),
    ],
    ids=["deep", "endless", "doubling", "cut"],
)
def test_a_cassette_that_cannot_be_built_is_refused(rest, reason):
    assert reason in str(refusal(f"interactions:\n{rest}\n".encode()))


garbage = st.recursive(
    st.sampled_from([None, True, -1, 10**30, float("nan"), "", "\ud800", "assistant", "tool_use"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "id", "content"]), inner, max_size=2)
    ),
    max_leaves=3,
)


def fields_of(value):
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from fields_of(value[key])


@pytest.mark.parametrize("format", LOGS)
@given(st.data())
def test_garbage_in_any_field_is_tolerated_and_exports_whole(format, data):
    value = deepcopy(LOGS[format])
    for holder, key in data.draw(st.lists(st.sampled_from(list(fields_of(value))), max_size=3)):
        holder[key] = data.draw(garbage)
    with suppress(NotATrace, NotUnderstoodError):
        events = Read(value).events
        back = Read(written(*events))
        assert (list(map(type, back.events)), back.problems) == (list(map(type, events)), [])


@settings(max_examples=300)
@given(st.sampled_from([*LOGS, "agentloop"]), st.sampled_from(list(SAVED)), st.data())
def test_damaged_bytes_are_read_or_refused_by_name(format, way, data):
    content = SAVED[way](values_of(format))
    start = data.draw(st.integers(0, len(content)))
    end = data.draw(st.integers(start, len(content)))
    try:
        outcome = Read(content[:start] + data.draw(st.binary(max_size=3)) + content[end:]).format
    except AgentloopError as error:
        outcome = str(error).partition(": ")[0]
    assert outcome in [*LOGS, "agentloop", "log"]


@pytest.mark.parametrize(
    ("format", "call"),
    [
        ("anthropic-chat", {"type": "tool_use", "id": "c", "name": "ls", "input": {}}),
        ("ai-sdk", {"type": "tool-call", "toolCallId": "c", "toolName": "ls", "input": {}}),
    ],
)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda plain, telling: plain * 40 + telling,
        lambda plain, telling: [{"messages": each} for each in [plain] * 20 + [telling]],
        lambda plain, telling: [{"messages": json.dumps(e)} for e in [plain] * 20 + [telling]],
        lambda plain, telling: [{"a": {"b": {"c": {"d": e}}}} for e in [plain] * 20 + [telling]],
    ],
)
def test_one_message_among_many_that_are_alike_tells_the_format(format, call, wrap):
    ask, text = {"role": "user", "content": "Go."}, {"type": "text", "text": "Yes."}
    plain, telling = ([ask, {"role": "assistant", "content": [part]}] for part in (text, call))
    assert Read(wrap(plain, telling)).format == format
