"""Values under the name of a secret. In each case, the part between « and » must be masked."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled_texts import ORDINARY, SECRETS, clear
from loopback import Loopback, calls
from sample_logs import write_chat

from agentloop.trace.events import Message
from agentloop.trace.secret_names import END_OF_A_STEM, STEMS
from agentloop.trace.secrets import PLACEHOLDER, Masker, mask_keys


def masked_by(masker, case):
    return re.sub("«(.*?)»", lambda secret: masker.placeholder(secret[1]), case)


@pytest.mark.parametrize("case", SECRETS)
def test_the_value_is_masked_and_nothing_else(case):
    masker = Masker()
    masked = masker.text(clear(case))
    assert masked == masked_by(masker, case)
    assert Masker().text(masked) == masked
    assert masker.text(json.dumps({"out": clear(case)})) == json.dumps({"out": masked})


def test_the_fast_search_finds_every_stem():
    assert all(re.search(f"(?:{END_OF_A_STEM})$", stem) for stem in STEMS.split("|"))


@pytest.mark.parametrize("text", ORDINARY)
def test_code_prose_and_references_are_left_alone(text):
    assert mask_keys(text) == text


@pytest.mark.parametrize(
    "case",
    [
        {"user": "ada", "password": "«two words»", "max_tokens": "100000", "token": "the"},
        {"headers": {"Authorization": "Bearer «abc»", "Cookie": "a=«bcd»; c=«def»"}},
        {"env": [{"name": "SMTP_PASS", "value": "«winter»"}, {"name": "PORT", "value": "smtp25"}]},
        {"cookies": {"session": "«abc123»"}, "passwords": ["«hunter2»"]},
        {"cookies": [{"name": "session1", "value": "«abc123»", "domain": "web-01"}]},
        {"command": ["mysql", "-u", "root", "-p«two words»", "shop"]},
        {"command": ["curl", "-u", "ada:«a&b»", "--password", "«c d»", "-H", "Cookie: a=«bcd»"]},
        {"properties": {"password": {"type": "string", "description": "What to log in with"}}},
    ],
)
def test_a_field_or_an_option_labels_its_value(case):
    masker, text = Masker(), json.dumps(case, ensure_ascii=False)
    assert masker.value(json.loads(clear(text))) == json.loads(masked_by(masker, text))


def test_a_labelled_value_is_masked_where_it_stands_bare_unless_it_is_an_ordinary_word():
    masker = Masker()
    texts = ["Trying hunter2-Winter on postgres.", "A_PASS=hunter2-Winter B_PASS=postgres"]
    content = [{"type": "text", "text": text} for text in texts]
    first, _ = masker.event(Message(role="user", producer="user", content=content)).content
    assert first["text"] == masked_by(masker, "Trying «hunter2-Winter» on postgres.")


def test_a_text_that_was_clean_is_masked_once_its_secret_is_known():
    masker, text = Masker(), "told-0001 found-0001"
    assert masker.text(text) == text
    masker.learn("told-0001")
    assert masker.text(text) == masked_by(masker, "«told-0001» found-0001")
    masker.text("password=found-0001")
    assert masker.text(text) == masked_by(masker, "«told-0001» «found-0001»")
    assert Masker().text(text) == mask_keys(text) == text


def test_a_masker_remembers_the_secrets_that_threads_meet_at_once(request):
    interval = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(interval))
    sys.setswitchinterval(1e-6)
    secrets = [f"found-{number:04}" for number in range(100)]
    with ThreadPoolExecutor(4) as threads:
        for masker in (Masker() for _ in range(40)):
            list(threads.map(masker.text, [f"password={secret}" for secret in secrets]))
            assert "found" not in masker.text(" ".join(secrets))


def test_a_masker_remembers_only_its_first_keys_and_the_latest_secrets():
    masker = Masker()
    for number in range(1000):
        masker.learn(f"told-{number:04}")
        masker.text(f"password=found-{number:04}")
    case = "«told-0000» told-0500 «told-0999» found-0500 «found-0999»"
    assert masker.text(clear(case)) == masked_by(masker, case)


@pytest.mark.parametrize(
    "unit",
    [
        "pass",
        "password=",
        "token=a(",
        'secret="',
        "Cookie: a=",
        "cookie=a=1;",
        " -p",
        " -u a:",
        "{",
    ],
)
def test_a_long_run_of_labels_does_not_hang_the_masking(unit):
    assert mask_keys(f"secret={unit * 30_000}\nDB_PASS=hunter2").endswith("[masked:00000000]")


@given(st.lists(st.sampled_from(SECRETS + ORDINARY), max_size=6))
def test_a_secret_is_masked_whatever_lines_stand_around_it(cases):
    masked = mask_keys("\n".join(map(clear, cases)))
    assert masked == re.sub("«.*?»", "[masked:00000000]", "\n".join(cases))


def test_a_recording_holds_no_secret_and_has_placeholders_of_its_own(cli):
    Path("tools.py").write_text(
        "import os\n\ndef shell(command: str) -> str:\n"
        '    """Run a command."""\n'
        '    return "DB_PASSWORD=hunter2-Winter, or " + os.environ["SMTP_PASS"]\n'
    )
    placeholders = []
    for path in ("one.jsonl", "two.jsonl"):
        with Loopback(calls(("shell", {"command": "mysql -phunter2-Winter"})), "Done.") as api:
            env = api.env | {"SMTP_PASS": "letter-box-9"}
            cli("record", "Go.", "--tools", "tools.py", "-o", path, env=env)
        trace = Path(path).read_text()
        assert not re.search("hunter2|letter-box", trace)
        assert "hunter2-Winter, or letter-box-9" in str(api.requests[-1])
        placeholders.append(set(re.findall(PLACEHOLDER, trace)))
    assert list(map(len, placeholders)) == [2, 2]
    assert not placeholders[0] & placeholders[1]


@pytest.mark.parametrize("format", ["text", "json", "html"])
def test_the_verdict_on_a_log_with_secrets_is_the_same_every_time(cli, format):
    write_chat("chat.json", [("mysql -phunter2", "Denied: DB_PASSWORD=hunter2")] * 9)
    first, second = (cli("diagnose", "chat.json", "--format", format).stdout for _ in range(2))
    assert first == second
    assert ("[masked:" in first, "hunter2" in first) == (True, False)
