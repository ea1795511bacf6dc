import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentloop.errors import AgentloopError
from agentloop.replay.comparison import Comparison
from agentloop.trace.secrets import Masker

HIDDEN = "[masked:0123abcd]"
VALUES = st.recursive(
    st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def differences(left, right, *masks):
    return list(Comparison(masks).differences(left, right))


@given(VALUES, VALUES)
def test_values_differ_only_if_they_are_not_equal(left, right):
    assert not differences(left, left)
    assert differences(left, right) or left == right


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [
        (f"key {HIDDEN} ok", "key hunter2-hunter2 ok"),
        (f"key={HIDDEN}", "key="),
        (f"{HIDDEN} and {HIDDEN}.", "sk-ant-another-key-1 and dummy."),
        ("sk-ant-left-in-a-har-file", "dummy"),
        ({"a": 1.0, "b": None}, {"a": 1}),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    ],
)
def test_no_difference(recorded, sent):
    assert differences(recorded, sent) == []


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [
        (f"key {HIDDEN} ok", "key dummy not ok"),
        (f'{{"key":"{HIDDEN}"}}', '{"key":"x","more":"y"}'),
        (HIDDEN, None),
        (f"{HIDDEN}a" * 200 + "b", "a" * 5000),
        (1, True),
        (1, "1"),
        ("a b", "a  b"),
    ],
    ids=range(7),
)
def test_a_difference(recorded, sent):
    assert len(differences(recorded, sent)) == 1


def test_long_values_are_cut_to_the_part_that_differs():
    left, right = ({"m": [{"text": "a" * 5000 + word + "z" * 5000}]} for word in ("old", "new"))
    assert differences(left, right) == [
        ("m[0].text", f"…{'a' * 30}old{'z' * 30}…", f"…{'a' * 30}new{'z' * 30}…")
    ]


def test_masks_hide_only_what_they_match():
    masks = (r"\d{4}-\d\d-\d\d", r"pid \d*")
    assert not differences("2026-01-01, pid 7", "2027-12-31, pid 812", *masks)
    assert differences("2026-01-01 rain", "2027-12-31 sun", *masks) == [
        ("", '"[ignored] rain"', '"[ignored] sun"')
    ]
    with pytest.raises(AgentloopError, match="not a regular expression"):
        Comparison(["("])


def test_a_key_is_never_shown():
    assert differences("x", "x sk-ant-abcdefgh12345") == [("", '"x"', '"x [masked]"')]


def with_skills(*names):
    """The three places in which Gemini CLI lists its skills."""
    listed = "\n".join(f"  <skill>\n    <name>{name}</name>\n  </skill>" for name in names)
    tool = {
        "description": f"Activates a skill (Available: {', '.join(map(repr, names))}).",
        "input_schema": {"properties": {"name": {"enum": [*names]}}, "required": [*names]},
    }
    return {"system": f"<available_skills>\n{listed}\n</available_skills>", "tools": [tool]}


def test_the_order_of_skills_and_of_a_schema_s_sets_is_no_difference():
    assert differences(with_skills(*"abc"), with_skills(*"cab")) == []
    assert len(differences(with_skills(*"abc"), with_skills(*"abd"))) == 4
    assert differences({"messages": [{"enum": [1, 2]}]}, {"messages": [{"enum": [2, 1]}]})
    assert differences({"system": "<step>a</step> <step>b"}, {"system": "<step>b</step> <step>a"})


def tool(description, enum):
    schema = {"properties": {"mode": {"enum": enum}}}
    return {"tools": [{"description": description, "input_schema": schema}]}


def test_any_description_may_follow_the_order_of_its_enum():
    assert not differences(tool("Use a|b|c.", [*"abc"]), tool("Use c|a|b.", [*"cab"]))


@pytest.mark.parametrize(
    "request_with",
    [
        lambda a, b: {"system": f"Try each in turn. Available: '{a}', '{b}'"},
        lambda a, b: {"system": f"<skill>Run 'x', '{a}', '{b}', 'y'.</skill>"},
        lambda a, b: {"system": f"Use <skill>{a}</skill> before <skill>{b}</skill>"},
        lambda a, b: {"messages": [f"<skill>{a}</skill> <skill>{b}</skill>"]},
        lambda a, b: {"messages": [{"input": {"tools": [{"enum": [a, b]}]}}]},
        lambda a, b: tool(f"Best first (Available: '{a}', '{b}')", ["fast", "slow"]),
        lambda a, b: tool(f"Prefer {a} to {b}.", [a, b]),
    ],
    ids=range(7),
)
def test_any_other_change_of_order_is_a_difference(request_with):
    assert differences(request_with("fast", "slow"), request_with("slow", "fast"))


@pytest.mark.parametrize(
    "argv",
    [
        ["curl", "-H", "Authorization: Bearer abcdef123456"],
        ["mysql", "--password=two words"],
        ["docker", "run", "-e", "DB_PASSWORD=two words"],
    ],
)
def test_a_command_s_arguments_match_their_masked_form(argv):
    recorded = Masker().value(argv)
    assert recorded != argv
    assert not differences(recorded, argv)
    assert differences(recorded, [*argv, "--force"])
    assert differences([*argv[:-1], "other"], argv)
