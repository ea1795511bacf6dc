"""The registry of rules, tried in an order that finds the one fix that would have ended the run."""

from agentloop.diagnosis.rules import findings, malformed, other, repeated, stop, transient
from agentloop.diagnosis.rules.rule import Rule, RuleMatch
from agentloop.diagnosis.run_status import RunStatus
from agentloop.errors import AgentloopError

RULES: dict[str, Rule] = {
    found.name: found
    for module in (repeated, malformed, transient, stop, other, findings)
    for found in vars(module).values()
    if isinstance(found, Rule)
}
_BY_RANK = sorted((rule for rule in RULES.values() if rule.cause), key=lambda rule: rule.rank)


def first_match(run: RunStatus) -> RuleMatch | None:
    """Return the rule that names the cause of a runaway, or None if the run is not one."""
    if not (run.stall or run.outage or run.forcing or run.resending or run.is_over):
        return None
    matches = (RuleMatch(rule, reason, run) for rule in _BY_RANK if (reason := rule.check(run)))
    return next(matches, None)


def rule_named(name: str) -> Rule:
    if name in RULES:
        return RULES[name]
    if of_cause := [rule.name for rule in RULES.values() if rule.cause == name]:
        raise AgentloopError(f"{name} is a cause. Name one of its rules: {', '.join(of_cause)}.")
    from difflib import get_close_matches

    hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, RULES, 1))
    raise AgentloopError(f"there is no rule {name!r}.{hint} `agentloop explain` lists them.")
