"""No private word reaches any output, and what is left is still the same run."""

import base64
import contextlib
import io
import json
import re
import typing
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from inspecting import inspecting, piloted
from sample_logs import KEY, runaway, sound, unreadable, write_trace, written

from agentloop.cli import build_app
from agentloop.trace import events as ours
from agentloop.trace.blocks import result_block, text_block

REPORTS = ["text", "json", "junit", "github", "markdown", "html"]
EXPORTS = [("agentloop", "jsonl"), ("atif", "json"), ("otlp", "json"), ("otlp", "pb")]


def spelled(alphabet, size):
    return st.text(alphabet, min_size=size, max_size=size + 3)


# The `q` keeps them from being general words, or a part of a report's own text.
latin = st.builds("{}q{}".format, spelled("abcdeghilmnorst", 3), spelled("abcdeghilmnorst", 4))
words = st.one_of(
    latin,
    latin.map(str.title),
    spelled("бгджзийлмп", 7),
    spelled("张王李赵陈刘", 4),
    spelled("23456789", 9),
)
mailboxes = st.builds("{}@{}.org".format, latin, latin)
frames = st.sampled_from(
    ["{}", "see {}.", "/home/x/ {}", '{{"to": "a\\n{}"}}', "\x1b[31m{}\x1b[0m", "error: <{}>"]
)


def every_place(said):
    """A runaway with something that `said` gives wherever a trace can hold text."""

    def nested():
        return {said(): [said(), {"name": said(), "model": said(), "type": said()}]}

    key, query, answer = said(), said(), said()
    schema = {"properties": {key: {"description": said(), "enum": [query]}}, "title": said()}
    tool = {"name": "search", "description": said(), "input_schema": schema, "wire": nested()}
    media = {"type": "text", "media_type": said(), "data": said(), "url": said()}
    prompt = [text_block(said()), {"type": "document", "source": media, "name": said()}]
    events = [
        ours.RunStart(
            name=said(),
            options={"command": [said(), f"--user={said()}"], **nested()},
            parent=ours.Parent(trace=said(), run=0),
        ),
        ours.Setup(
            changed={"system": said(), "model": f"scripted:/a/{said()}", "tools": [tool]}
            | nested(),
            removed=(said(),),
        ),
        ours.Message(role="user", producer="user", content=prompt, extra=nested(), logged=nested()),
    ]
    for turn in range(7):
        id, index = f"{said()} {turn}", 2 * turn + 1
        call = {"type": "tool_use", "id": id, "name": "search", "input": {key: query}}
        thought = {"type": "thinking", "thinking": said(), "signature": said()}
        events += [
            ours.Request(messages=[(0, index - 1)], held_settings=(said(),)),
            ours.Message(
                index=index,
                role="assistant",
                producer="model",
                content=[thought, call | {"wire": nested()}],
                agent=said(),
                stop_reason=said(),
                raw_arguments={said(): said()},
                usage={"input_tokens": 9, said(): said()},
                reply={"id": said(), "wire": nested()},
            ),
            ours.ToolStart(id=id, name="search"),
            ours.ToolEnd(id=id, traceback=said(), result=result_block(id, said())),
            ours.Message(
                index=index + 1, role="user", producer="tool", content=[result_block(id, answer)]
            ),
        ]
    edit = ours.BlockEdit(0, changed=nested(), removed=(said(),))
    events += [
        ours.Revision(index=0, message={"role": "user", "content": said()}, extra=nested()),
        ours.Revision(index=1, edits=(edit,)),
        ours.Failure(
            error=said(),
            message=said(),
            headers={"retry-after": said(), said(): said()},
            body=nested(),
            partial={"content": [text_block(said())]},
        ),
        ours.Note(text=said(), data=nested()),
        *of_other_kinds(events, said),
        ours.End(outcome="capped", reason=said(), detail=said(), work=nested()),
    ]
    damaged = json.dumps({"type": "note", "text": {said(): said()}}, separators=(",", ":"))
    return written(*events) + f'{{"type": {json.dumps(said())}, "run": 7}}\n{damaged}\n'.encode()


def of_other_kinds(events, said):
    """One of each kind of event that is not spelled out above, with every text field filled."""
    known = {*map(type, events), ours.Revision, ours.Failure, ours.Note, ours.End}
    for kind in (kind for kind in typing.get_args(ours.Event) if kind not in known):
        fields = {}
        for field in msgspec.structs.fields(kind):
            options = typing.get_args(field.type) or (field.type,)
            if typing.get_origin(field.type) is typing.Literal:
                fields[field.name] = options[0]
            elif str in options and typing.get_origin(field.type) not in (dict, tuple):
                fields[field.name] = said()
            elif field.required:
                fields[field.name] = options[0]()
        yield kind(**fields)


def readable(path):
    """The file's text, with its escapes undone and whatever it holds compressed unpacked."""
    text = Path(path).read_bytes().decode(errors="replace")
    for packed in re.findall(r"[A-Za-z0-9+/]{40,}=*", text):
        for header in (47, -15):
            with contextlib.suppress(ValueError, zlib.error):
                text += zlib.decompress(base64.b64decode(packed), header).decode(errors="replace")
    return re.sub(r"\\+u([0-9a-f]{4})", lambda code: chr(int(code[1], 16)), text).lower()


def outputs(log, *flags):
    """Every report and export of a folder that holds this log and two that cannot be read."""
    app, folder = build_app("diagnose", "export"), log.parent
    Path(f"{log}.newer").write_text('{"type": "trace", "version": 99}\n')
    Path(f"{log}.stray").write_text("no log")
    commands = {f"{kind}.out": ["diagnose", folder, "--format", kind] for kind in REPORTS}
    commands |= {f"{kind}.{end}": ["export", log, "--format", kind] for kind, end in EXPORTS}
    with TemporaryDirectory(dir=".") as out:
        for name, command in commands.items():
            with contextlib.redirect_stderr(io.StringIO()) as errors:
                app([*map(str, command), *flags, "-o", f"{out}/{name}"], standalone_mode=False)
            yield name, readable(f"{out}/{name}") + errors.getvalue().lower()


def survivors(private, frame, *flags):
    supply = iter(private * 1000)
    with TemporaryDirectory(dir=".") as folder:
        log = Path(folder, private[0], f"{private[-1]}.jsonl")
        log.parent.mkdir()
        log.write_bytes(every_place(lambda: frame.format(next(supply))))
        parts = {part.lower() for one in private for part in one.removesuffix(".org").split("@")}
        return {
            name: {part for part in parts if part in text} for name, text in outputs(log, *flags)
        }


def leaks(found):
    return {name: parts for name, parts in found.items() if parts}


@settings(max_examples=5, phases=[Phase.generate])  # shrinking would take minutes
@given(st.lists(words, min_size=3, max_size=7, unique=True), frames)
def test_no_private_word_survives_in_any_output(private, frame):
    assert not leaks(survivors(private, frame, "--redact", "all"))


@settings(max_examples=3, phases=[Phase.generate])
@given(st.lists(mailboxes, min_size=3, max_size=5, unique=True), frames)
def test_no_mailbox_survives_in_any_output(private, frame):
    assert not leaks(survivors(private, frame, "--redact", "personal"))


def test_without_redaction_the_same_search_finds_them_in_every_output():
    found = survivors(["Zanaqbert", "пароходы", "480213975526"], "see {}.")
    assert all(found.values())


def test_the_search_sees_messages_that_the_page_holds():
    Path("logs").mkdir()
    log = write_trace("logs/a.jsonl", [("a", "b"), ("c", "zanaqbert"), ("e", "f")], "finished")
    assert "zanaqbert" in dict(outputs(Path(log)))["html.out"]


def verdicts(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_workers_share_stand_ins_and_the_next_output_has_others(cli):
    for number, name in enumerate(["Hollis", "Hollis", "Marlow", "Hollis"]):
        sound(f"logs/{number}.jsonl", name=name)
    first, second = (
        verdicts(cli("diagnose", "logs", "--redact", "all", "--jobs", 2, "--format", "json"))
        for _ in range(2)
    )
    names = [verdict["name"] for verdict in first]
    assert names[0] == names[1] == names[3] != names[2]
    assert len({verdict["source"] for verdict in first}) == 4
    assert second[0]["name"] not in (names[0], "Hollis")


@pytest.mark.parametrize("format", ["agentloop", "atif", "otlp"])
def test_a_redacted_export_is_diagnosed_inspected_and_exported(cli, format):
    source = runaway("log.jsonl", result=f"HTTP 503 from ledger, with {KEY}")
    done = cli("export", source, "--redact", "all", "--format", format, "-o", "shared")
    assert (done.returncode, done.stderr) == (0, "")
    before, after = verdicts(cli("diagnose", source, "shared", "--format", "json"))
    for field in ("rule", "tools", "signature", "turns", "tokens", "seconds", "usd", "model"):
        assert before[field] == after[field]
    assert (after["rule"], after["onset"]["message"]) == ("tool-outage", 5)
    assert re.search(r"[A-Z]{4} 503 from (?!ledger)\w{6}, with \[masked:", after["summary"])
    assert "search" in cli("inspect", "shared", "--plain").stdout
    assert cli("export", "shared").returncode == 0


def test_the_setting_adds_patterns_and_personal_says_what_it_misses(cli):
    Path("pyproject.toml").write_text("[tool.agentloop]\nredact = ['ACME-\\d+']\n")
    done = cli("diagnose", runaway("a.jsonl", query="Ada on ACME-2291"), "--redact", "personal")
    assert re.search(r"Ada on (?!ACME-2291)[A-Z]{4}-\d{4}", done.stdout)
    assert (done.returncode, "does not find names" in done.stderr) == (1, True)


def test_a_bad_pattern_is_refused(cli):
    Path("pyproject.toml").write_text("[tool.agentloop]\nredact = ['(']\n")
    done = cli("export", runaway("a.jsonl"), "--redact", "personal")
    assert (done.returncode, done.stdout, "pyproject.toml" in done.stderr) == (2, "", True)


def test_the_users_noise_patterns_still_apply(cli):
    Path("pyproject.toml").write_text("[tool.agentloop]\nnoise = ['mood: [a-z]+']\n")
    moods = "calm angry happy sleepy hungry tired eager proud shy bold wary glum".split()
    log = write_trace("a.jsonl", [("q", f"mood: {mood}") for mood in moods], "capped")
    assert cli("export", log, "--redact", "all", "-o", "shared").stderr == ""
    assert cli("diagnose", "shared").returncode == 1


def test_redaction_that_hides_a_runaway_does_not_turn_the_job_green(cli):
    Path("pyproject.toml").write_text("[tool.agentloop]\nnoise = ['Q[a-z]+']\nredact = ['Q.+']\n")
    steps = [("q", f"Q{letter * 30}") for letter in "abcdefghijklmnop"]
    log = write_trace("a.jsonl", steps, "capped")
    done = cli("diagnose", log, "--redact", "personal", "--format", "json")
    (source,), (shown,) = verdicts(cli("diagnose", log, "--format", "json")), verdicts(done)
    assert (done.returncode, shown["rule"], shown["onset"]) == (1, source["rule"], source["onset"])
    assert "Redaction hides" in shown["summary"]
    assert "once redacted no runaway" in cli("export", log, "--redact", "personal").stderr


PHONES = [
    "1-415-867-5309",
    "1 (415) 8675309",
    "row 12 415 867 5309 7",
    "415\u2011867\u20115309",
    "0044 7911 123456",
    "011 44 7911 123456",
    "07911 123 456",
    "+49 30/12345678",
    "https://wa.me/447911123456?text=hi",
    "https://crm.example/calls/7/415-867-5309/notes",
    "https://sms.example/send?to=%2B14158675309&n=2",
    "https://sms.example/?q=call%20%28415%29%20867-5309",
    "https://sms.example/?q=0044+7911+123456",
    "tel:+1.415.867.5309",
]


def test_personal_replaces_phone_numbers_however_they_are_written(cli):
    log = write_trace("a.jsonl", [("q", f"see {each} now") for each in PHONES], "finished")
    cli("export", log, "--redact", "personal", "-o", "shared")
    lines = Path("shared").read_text().splitlines()
    results = [json.loads(line)["content"][0]["content"] for line in lines if "tool_result" in line]
    for before, after in zip((f"see {each} now" for each in PHONES), results, strict=True):
        assert not re.search(r"867\W?5309|123 ?456", after), after
        assert re.sub(r"\d", "0", before) == re.sub(r"\d", "0", after)
        assert re.findall("%..", before) == re.findall("%..", after)


@pytest.mark.parametrize("level", ["personal", "all"])
def test_the_names_of_beta_features_are_kept(cli, level):
    betas = ["x-2025-05-14", "context-1m-2025-08-07", "claude-code-20250219"]
    setup = ours.Setup(changed={"anthropic_beta": betas})
    request = ours.Request(messages=[], betas=",".join(betas))
    Path("a.jsonl").write_bytes(
        written(ours.RunStart(), setup, request, ours.End(outcome="failed"))
    )
    lines = verdicts(cli("export", "a.jsonl", "--redact", level))
    assert (lines[2]["changed"], lines[3]["betas"]) == (setup.changed, request.betas)


@pytest.mark.parametrize(
    ("logs", "level"),
    [([runaway], "all"), ([sound], "personal"), ([sound, runaway], "all"), ([unreadable], "all")],
)
def test_every_redacted_report_says_so(cli, logs, level):
    paths = [write(f"{number}.jsonl") for number, write in enumerate(logs)]
    for kind in REPORTS:
        report = cli("diagnose", *paths, "--format", kind, "--redact", level).stdout
        said = f'"redacted":"{level}"' if kind == "json" else f"redacted ({level})"
        assert said in report or (not report and logs == [unreadable]), kind


def test_no_other_report_says_that_it_is_redacted():
    Path("logs").mkdir()
    sound("logs/b.jsonl")
    for name, text in outputs(Path(runaway("logs/a.jsonl"))):
        assert not re.search(r'"redacted":"|redacted \((all|personal)', text), name


@pytest.mark.parametrize(("format", "extension"), EXPORTS)
def test_a_redacted_export_says_so_wherever_it_goes(cli, format, extension):
    shared = f"shared.{extension}"
    cli("export", runaway("a.jsonl"), "--redact", "all", "--format", format, "-o", shared)
    assert b"redacted" in Path(shared).read_bytes()
    assert "redacted (all)" in cli("diagnose", shared).stdout
    assert "redacted (all)" in cli("diagnose", shared, "--redact", "personal").stdout


@piloted
async def test_the_inspector_says_that_a_run_is_redacted(cli):
    cli("export", runaway("a.jsonl"), "--redact", "personal", "-o", "shared")
    async with inspecting("shared", (80, 24)) as user:
        await user.sees("redacted (personal)")


@pytest.mark.parametrize(
    "command",
    [
        "diagnose {0} --list-skipped -o {0}/report.md",
        "diagnose {0}/missing",
        "diagnose {0} -o {0}/a.jsonl",
        "export {0}",
        "export {0}/a.jsonl",
        "export {0}/a.jsonl --run 9",
        "export {0}/a.jsonl -o {0}/a.jsonl",
    ],
)
def test_standard_error_is_redacted_too(cli, command):
    folder = Path("x/home/zanaqbert")
    with Path(runaway(folder / "a.jsonl")).open("a") as log:
        log.write('{"type": "zanaqbert@hollis.org", "run": 0}\n{"type": "no')
    unreadable(folder / "b.jsonl")
    (folder / "a.txt").write_text('{"zanaqbert@hollis.org": 1}')
    arguments = command.format(folder).split()
    assert "zanaqbert" in cli(*arguments).stderr
    for level in ("personal", "all"):
        assert "zanaqbert" not in cli(*arguments, "--redact", level).stderr
