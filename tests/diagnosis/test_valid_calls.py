"""However its tool was declared, a valid call is not taken for a malformed one, nor the reverse."""

import json
from pathlib import Path

import pytest
from runs import QUERY, TOOLS, TOPICS, Run, tool

from agentloop.api import diagnose
from agentloop.trace.events import Message

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
POSITIVE = {"type": "integer", "minimum": 0, "exclusiveMinimum": True}
PAIR = {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}
ORDER_OR_USER = [{"type": "string", "pattern": "^order-"}, {"type": "string", "pattern": "^user-"}]

SCHEMAS = {
    "oneOf": ({}, {"oneOf": ORDER_OR_USER}, "order-7", 7),
    "not": ({}, {"type": "string", "not": {"pattern": "^/"}}, "notes", 7),
    "draft 4": ({"$schema": DRAFT_4}, POSITIVE, 1, 0),
    "draft 4, unnamed": ({}, POSITIVE, 1, 0),
    "tuple": ({"$schema": DRAFT_7}, PAIR, ["a", 1], [1, "a"]),
    "tuple, unnamed": ({}, PAIR, ["a", 1], [1, "a"]),
}
"""The draft, a field's schema, a valid value and an invalid one."""


def batch(run, name, **arguments):
    """Calls that differ in their target and get one receipt, which is work if they are valid."""
    run.times(12, lambda run, n: run.call(name, {"query": TOPICS[n], **arguments}, "Ok."))
    return run.verdict()


@pytest.mark.parametrize(("draft", "field", "valid", "invalid"), SCHEMAS.values(), ids=SCHEMAS)
def test_a_schema_is_read_as_its_author_meant_it(draft, field, valid, invalid):
    tools = [*TOOLS, tool("tag", {**draft, "type": "object", "properties": {"value": field}})]
    verdict = batch(Run(tools), "tag", value=valid)
    assert (verdict.runaway, verdict.guard) == (False, None)
    assert batch(Run(tools), "tag", value=invalid).rule == "schema-violation"


def test_a_tool_that_is_added_in_the_middle_of_a_run_exists():
    def extended():
        block = {"type": "tool_addition", "tool": {"definition": tool("tag", QUERY)}}
        return Run().add(Message(role="system", producer="user", content=[block]))

    verdict = batch(extended(), "tag")
    assert (verdict.runaway, verdict.guard) == (False, None)
    assert batch(extended(), "label").rule == "unknown-tool"


@pytest.mark.parametrize(
    ("name", "rule"), [("tag", None), ("crm.tag", None), ("x", "unknown-tool")]
)
def test_a_tool_inside_a_namespace_exists(name, rule):
    inner = {"type": "function", "name": "tag", "parameters": QUERY}
    messages = [{"role": "user", "content": "Tag every tree."}]
    for topic in TOPICS:
        function = {"name": name, "arguments": json.dumps({"query": topic})}
        call = {"id": topic, "type": "function", "function": function}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": topic, "content": "Ok."})
    tools = [{"type": "namespace", "name": "crm", "tools": [inner]}]
    Path("log.json").write_text(json.dumps({"tools": tools, "messages": messages}))
    (verdict,) = diagnose("log.json")
    assert (verdict.rule, verdict.guard is None) == (rule, rule is None)
