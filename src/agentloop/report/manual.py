"""Formats the rules' docstrings for `agentloop explain`."""

from itertools import groupby
from textwrap import fill

from agentloop.diagnosis.rules import RULES, rule_named

_WIDTH = 88
_NO_CAUSE = "findings that are never the cause"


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
    rule = rule_named(name)
    paragraphs = [f"{rule.name} ({rule.cause or 'a finding'})", *rule.manual.split("\n\n")]
    if rule.needs:
        paragraphs.append(f"It needs a log that holds {rule.needs}.")
    entry = f'ignore = ["{rule.name}{":TOOL" if rule.cause else ""}"]'
    paragraphs.append(f"To accept it: {entry} under [tool.agentloop].")
    return "\n\n".join(fill(paragraph, _WIDTH) for paragraph in paragraphs)
