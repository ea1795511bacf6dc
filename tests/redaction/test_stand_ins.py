import json
import re
from ipaddress import ip_address
from itertools import pairwise, product
from re import _parser
from string import ascii_lowercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentloop.diagnosis.features import phrases
from agentloop.redaction.redactor import Redaction
from agentloop.redaction.vocabulary import STATUSES, UNSPACED, WORDS
from agentloop.trace import reminders
from agentloop.trace.blocks import Call, image_block
from agentloop.trace.events import Message, RunStart, Setup
from agentloop.trace.toolbox import Toolbox

ALL, PERSONAL = Redaction("all", b"a made-up key"), Redaction("personal", b"a made-up key")
keys = st.binary(min_size=1, max_size=4)


def shape(text):
    return re.sub("[A-Z]", "A", re.sub("[a-z]", "a", re.sub(r"\d", "0", text)))


def redacted(value, redaction=ALL):
    call = {"type": "tool_use", "id": "c", "name": "t", "input": value}
    (event,) = redaction.events([Message(role="assistant", producer="model", content=[call])])
    return event.content[0]["input"]


def test_different_words_get_different_stand_ins():
    words = ["".join(each) for size in (1, 2) for each in product(ascii_lowercase, repeat=size)]
    assert sorted(map(ALL.text, words)) == sorted(words)


@pytest.mark.parametrize("length", [6, 23, 24, 500])
def test_ids_that_differ_in_one_place_get_unrelated_stand_ins(length):
    ids = [("q7" * length)[: length - 1] + last for last in ascii_lowercase]
    changed = list(map(ALL.text, ids))
    assert list(map(shape, changed)) == list(map(shape, ids))
    assert len(set(changed) - set(ids)) == len(ids)
    assert len({each[:3] for each in changed}) > len(ids) / 2


@pytest.mark.parametrize(
    "text",
    ["Hollis O'Marlow-QUIST", "getPayrollRow", "3f9c2b1e-77aa-4c01-9d3e-0b5f6a7c8d9e", "ZFA04Y"],
)
def test_a_stand_in_has_the_shape_of_its_word(text):
    assert shape(ALL.text(text)) == shape(text)
    assert ALL.text(text) != text


def test_a_word_has_one_stand_in_however_it_is_spelled():
    plain = ALL.text("Zoë")
    assert ALL.text("ZOË") == plain.upper()
    assert json.loads(ALL.text(json.dumps("a\nZoë"))) == f"a\n{plain}"
    assert next(iter(redacted({"Zoë": 1}))) == plain != "Zoë"


@pytest.mark.parametrize(
    "text", ["HTTP 503: service unavailable", "ValueError: exit code 0", "sleep 30", "稍后"]
)
def test_general_words_are_kept(text):
    assert ALL.text(text) == text


def literals(pattern):
    """The runs of letters that a parsed pattern spells out."""
    run = ""
    for operation, argument in [*pattern, (None, None)]:
        if operation is _parser.LITERAL and chr(argument).isalpha():
            run += chr(argument)
            continue
        yield run
        run = ""
        inner = argument[-1] if isinstance(argument, tuple) else None
        for each in inner if isinstance(inner, list) else [inner]:
            if isinstance(each, _parser.SubPattern):
                yield from literals(each)


def test_every_word_that_a_rule_rests_on_is_in_the_vocabulary():
    known = " ".join([*WORDS, *UNSPACED])
    values = [*vars(phrases).values(), *vars(reminders).values(), *phrases._REJECTIONS.values()]
    patterns = [each.pattern.pattern for each in values if isinstance(each, reminders.PhraseSet)]
    needed = {word for pattern in patterns for word in literals(_parser.parse(pattern))}
    assert "throttl" in needed
    assert {word for word in needed if word not in known} == set()
    assert phrases.COMMENTARY_FIELDS | phrases.OPERATIVE_FIELDS | phrases.RUNNABLE_FIELDS <= WORDS


@given(keys, st.sets(st.integers(1, 10**9 - 1), min_size=2))
def test_numbers_keep_their_order_and_none_stands_for_itself(key, numbers):
    numbers = sorted(numbers.difference(STATUSES))
    changed = redacted(numbers, Redaction("all", key))
    assert changed == sorted(set(changed))
    assert all(new > old and new not in STATUSES for old, new in zip(numbers, changed, strict=True))


@pytest.mark.parametrize("first", [1, 48_210, 7_100_450_981_200])
def test_a_counter_still_counts(first):
    steps = [new - old for old, new in pairwise(redacted([*range(first, first + 60)]))]
    assert steps.count(1) >= len(steps) - 1


@pytest.mark.parametrize("number", [17, -17, 19.99, 0.5, 4815162342108])
def test_a_number_in_json_gets_the_stand_in_that_it_has_in_text(number):
    assert number != redacted(number) == json.loads(ALL.text(json.dumps(number)))


@given(
    keys,
    st.fixed_dictionaries(
        {},
        optional={
            "colour": st.sampled_from(["teal", "Teal", "mauve", 3]),
            "maxLength": st.sampled_from([0, 1, 450, 500, 501, 2.5]),
            "guests": st.lists(st.sampled_from(["Ada", "Hollis"]), max_size=3),
            "stray": st.none(),
        },
    ),
)
def test_the_same_calls_break_a_schema(key, arguments):
    properties = {
        "colour": {"$ref": "#/$defs/Colour"},
        "maxLength": {"type": "integer", "minimum": 1, "maximum": 500},
        "guests": {"type": "array", "maxItems": 2, "items": {"maxLength": 4}},
    }
    schema = {"properties": properties, "required": ["colour"], "additionalProperties": False}
    schema["$defs"] = {"Colour": {"enum": ["teal", "mauve"]}}
    tools, redaction = [{"name": "book", "input_schema": schema}], Redaction("all", key)
    (setup,) = redaction.events([Setup(changed={"tools": tools})])
    before = Toolbox(tools).fault(Call("c", "book", arguments, None))
    call = Call("c", "book", redacted(arguments, redaction), None)
    assert bool(Toolbox(setup.changed["tools"]).fault(call)) == bool(before)


@pytest.mark.parametrize("redaction", [ALL, PERSONAL])
def test_images_are_replaced(redaction):
    images = [
        image_block("image/png", data * 9) for data in ("+4155550134/", "+4155550134/", "A" * 9)
    ]
    message = Message(role="user", producer="user", content=images)
    (replaced,) = redaction.events([message])
    first, second, third = (block["source"]["data"] for block in replaced.content)
    assert first == second != third
    assert "4155550134" not in first


@pytest.mark.parametrize(
    ("before", "private", "after"),
    [
        ("to ", "ada.quist+x@mail.hollis", ".org, please"),
        ("?to=", "ada%40hollis", ".org"),
        ("Hello\\n", "ada@hollis", ".org"),
        ("(venv) ", "aquist@thinkpad", ":~/src$ ls"),
        ("[", "aquist@thinkpad", " src]$ ls"),
        ("", "aquist@Adas-MacBook", " src % ls"),
        ("call ", "+44 20 7946 0958", " 12 times"),
        ("call ", "(415) 555-0134", "."),
        ("call ", "555-123-4567", ""),
        ("appelez le ", "06 12 34 56 78", ""),
        ("ligue ", "(11) 96123-4567", ""),
        ('"mobile": "', "5550134", '"'),
        ("card ", "4111 1111 1111 1111", " 12/29"),
        ("card ", "378282246310005", ""),
        ("card ", "3782 822463 10005", " 1234"),
        ("card No.", "4111111111111111", ""),
        ("Tel.", "415-555-2671", ""),
        ("order 2024 ", "4111 1111 1111 1111", ""),
        ("sms ", "+14155552671", " 3f9c2b1e-77aa-4c01-9d3e-0b5f6a7c8d9e"),
        ("/calls/", "+14155552671", "/5eb63bbbe01"),
        ("tel:", "555-0134", "%20550e8400"),
        ("from ", "2001:db8::8a2e:370:7334", " on"),
        ("/home/", "aquist", "/src"),
        ("/home/\x1b[01;31m", "aquist", "\x1b[m/src"),
        ("/mnt/c/users/", "aquist", "/src"),
        ("C%3A%5CUsers%5C", "aquist", "%5Csrc"),
        ("/tmp/pytest-of-", "aquist", "/pytest-0"),
        ("route ", "2001:db8:85a3:77::", "/64"),
        ("card_", "4111111111111111", ".png"),
        ("calls/to_", "4155552671", ".wav"),
        ("C:\\Users\\", "nina", "\\temp"),
        ("C:\\\\Users\\\\", "Ada Quist", "\\\\notes"),
        ("projects/-Users-", "aquist", "-src"),
    ],
)
def test_personal_data_is_replaced_by_its_like_and_the_rest_is_kept(before, private, after):
    changed = PERSONAL.text(before + private + after)
    assert shape(changed) == shape(before + private + after)
    assert changed.startswith(before)
    assert changed.endswith(after)
    assert private not in changed


@pytest.mark.parametrize(
    "text",
    [
        "Ada Quist paid 1,299.50 on 2025-03-04 12:30:45 for order 48213",
        "127.0.0.1:8080 and 0.0.0.0, version 3.11.7, x[1::2], std::bad, pi 3.141592653",
        "uses: actions/checkout@v4 and nginx@sha256:ab12, y = w@x % 2",
        "0000 03 00 20 10 25 70 80 01 and 500 + 250 + 250 + 198, on 2025-03-04 12 or 0.123 0.4567",
        "commit 4155552671abcd, id 41555526-7100-4c01-9d3e-0b5f6a7c8d9e",
        "at 1735689600 or 1735689600123, @decorator and react@18.2.0, 4111 1111 1111 1112",
    ],
)
def test_personal_leaves_look_alikes(text):
    assert PERSONAL.text(text) == text


def test_an_address_stays_an_address_and_a_card_a_card():
    assert ip_address(PERSONAL.text("203.0.113.7")) != ip_address("203.0.113.7")
    card = redacted(4111111111111111, PERSONAL)
    assert card != 4111111111111111
    assert redacted(card, PERSONAL) != card


def test_an_account_name_with_an_escaped_letter_is_replaced_whole():
    path = json.dumps("C:\\Users\\Éloise\\notes")
    changed = [json.loads(Redaction("personal", key).text(path)) for key in (b"1", b"2", b"3")]
    names = [re.fullmatch(r"C:\\Users\\(\w)(?!loise)\w{5}\\notes", each) for each in changed]
    assert len({name[1] for name in names}) > 1  # under one key, a letter may stay by chance


def test_a_field_says_that_its_value_is_a_phone_number():
    changed = redacted({"phone": "555 0134", "count": 5550134}, PERSONAL)
    assert (changed["phone"] != "555 0134", changed["count"]) == (True, 5550134)


def test_personal_replaces_the_command_line():
    options = {"command": ["python", "payroll.py"], "max_steps": 20}
    (start,) = PERSONAL.events([RunStart(options=options)])
    assert ("payroll" in str(start.options), start.options["max_steps"]) == (False, 20)


pieces = st.sampled_from(
    [
        *'\\u"@.:-+() 0159aFZé\n中İß٣',
        "\ud800",
        "\\u00e9",
        "\\ud83d",
        "\x1b[1m",
        "/home/",
        "tmp",
        "tel",
    ]
)
texts = st.text() | st.lists(pieces).map("".join)
values = st.recursive(
    texts | st.integers() | st.floats(allow_nan=False) | st.none() | st.booleans(),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=8,
)


@given(values, st.sampled_from([ALL, PERSONAL]))
def test_any_value_keeps_its_structure_and_json_in_text_stays_json(value, redaction):
    def outline(value):
        if isinstance(value, dict | list):
            return [*map(outline, value.values() if isinstance(value, dict) else value)]
        return type(value)

    assert outline(redacted(value, redaction)) == outline(value)
    if isinstance(value, str | dict):
        assert type(json.loads(redaction.text(json.dumps(str(value))))) is str


@pytest.mark.parametrize(
    "unit", ["a", "1", "1.", "1 ", "a@", "a.", ":", "\\", "+1", "aB", "\\u0041"]
)
def test_a_long_run_of_one_thing_does_not_hang(unit):
    assert ALL.text(unit * 20_000)


def test_a_long_row_of_numbers_that_ends_in_a_hash_does_not_hang():
    text = "1 " * 50_000 + "1abcd"
    assert PERSONAL.text(text) == text


@pytest.mark.parametrize("word", UNSPACED)
def test_a_general_word_is_kept_inside_text_without_spaces(word):
    assert ALL.text(f"Zo{word}Zo") == ALL.text("Zo") + word + ALL.text("Zo")


def test_a_letter_of_four_bytes_beside_an_escape_stays_one_letter():
    redacted = ALL.text('"\U00020bb7Zo\\u00eb"')
    assert len(json.loads(redacted)) == 4
