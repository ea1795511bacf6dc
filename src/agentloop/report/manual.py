"""Formats the rules' docstrings for `agentloop explain`."""

from itertools import groupby
from textwrap import fill

from agentloop.diagnosis.rules import RULES, rule_named
from agentloop.diagnosis.verdict import ACCEPTED_LOOP, REVIEWED

_WIDTH = 88
_NO_CAUSE = "findings that are never the cause"
_OTHER_NAMES = {
    ACCEPTED_LOOP: "It reports a loop that your settings accept, and it cannot be ignored.",
    REVIEWED: "It marks a run that the rules passed and that a model's --review called a runaway.",
}
"""The names that a verdict shows where a rule's would be."""


def rule_list() -> str:
    lines = []
    for cause, rules in groupby(RULES.values(), key=lambda rule: rule.cause):
        lines += ["", cause or _NO_CAUSE]
        lines += [
            fill(
                rule.manual.partition("\n")[0],
                _WIDTH,
                initial_indent=f"  {rule.name:23}",
                subsequent_indent=" " * 25,
            )
            for rule in rules
        ]
    return "\n".join([*lines[1:], "", "`agentloop explain RULE` says more."])


def rule_page(name: str) -> str:
    if name in _OTHER_NAMES:
        return fill(f"{name} is not a rule. {_OTHER_NAMES[name]}", _WIDTH)
    rule = rule_named(name)
    paragraphs = [f"{rule.name} ({rule.cause or 'a finding'})", *rule.manual.split("\n\n")]
    if rule.needs:
        paragraphs.append(f"It needs a log that holds {rule.needs}.")
    entry = f'ignore = ["{rule.name}{":TOOL" if rule.cause else ""}"]'
    paragraphs.append(f"To accept it: {entry} under [tool.agentloop].")
    return "\n\n".join(fill(paragraph, _WIDTH) for paragraph in paragraphs)
