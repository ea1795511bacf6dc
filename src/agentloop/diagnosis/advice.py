"""Chooses a runaway's fix, and adapts it where the user cannot change what a tool returns."""

import re
from typing import NamedTuple

from agentloop.diagnosis.facts import Facts
from agentloop.diagnosis.rules import RULES
from agentloop.diagnosis.rules.rule import RuleMatch
from agentloop.diagnosis.rules.summaries import name_of


class _Agent(NamedTuple):
    instructions: str
    """The file or setting that holds the user's instructions to the agent."""
    cap: str = ""
    """The agent's own option for limiting turns, if it has one."""


_AGENTS = {
    "claude": _Agent("CLAUDE.md", "--max-turns"),
    "cline": _Agent(".clinerules"),
    "codex": _Agent("AGENTS.md"),
    "copilot": _Agent("AGENTS.md"),
    "cursor": _Agent("AGENTS.md"),
    "gemini": _Agent("GEMINI.md", "model.maxSessionTurns"),
    "goose": _Agent(".goosehints", "--max-turns"),
    "mini-swe-agent": _Agent("the system_template of its configuration", "step_limit"),
    "opencode": _Agent("AGENTS.md", "the agent's steps setting"),
    "openhands": _Agent("AGENTS.md", "max_iterations"),
    "pi": _Agent("AGENTS.md"),
    "swe-agent": _Agent("the system_template of its configuration", "per_instance_call_limit"),
}
_NAME = rf"({'|'.join(_AGENTS)})(?!-contents)\b"
_INTRODUCTION = (
    r"(?:you are|running in the) (claude(?= code)|gemini(?= cli)|codex|opencode|cline)\b"
)

_GIVE_UP = "Take another approach, or stop and report it."
_INSTRUCTIONS = {
    "repeated_calls": f"Do not repeat a call that has brought nothing new twice. {_GIVE_UP}",
    "malformed_arguments": "When a tool refuses a call, correct what the error names before you "
    "call it again. After three refusals, stop and report the error.",
    "busy-polling": "To wait for something, run one command that blocks until it is done.",
    "empty-result": "An empty result means that the call ran and had nothing to report. Do not "
    "repeat it: go on to the next step, or take another approach.",
    "evicted-result": "Read large files in parts, and write down what you need from each.",
    "same-error": f"When a call fails twice with one error, act on that error first. {_GIVE_UP}",
    "permanent-error": "When different commands fail with one error, stop and report it.",
    "tool-outage": "Run slow commands in the background, or in smaller parts. When a service is "
    "still down after two tries, stop and report it.",
    "hung-tool": "Run servers and watchers in the background, and give each command a timeout.",
    "truncated-call": "Write large files in several small edits.",
    "unparsed-action": "End every reply with exactly one action in the required format, even when "
    "you are done.",
    "unchanged-outcome": f"When three edits leave a check unchanged, stop editing. {_GIVE_UP}",
}
"""Lines for an agent's instructions, by rule or cause. They are prompts, so none quotes the log."""
_END_IT_EARLY = (
    "To end such a loop early, run the agent under agentloop record --guard-mode steer, which "
    "warns the model and then stops it."
)
_CHANGE_A_RESULT = (
    "busy-polling counting-arguments empty-result ignored-result permanent-error reworded-call "
    "same-error tool-outage"
).split()
"""The rules whose own fix changes what the tool returns, which a shell does not decide."""
_SETUP_FIXES = {
    "provider-outage": "Run it again when the provider is back, or switch to another model.",
    "not-retryable": "Deal with what the error names, such as the plan's limit, and run it again.",
    "stop-vetoed": "Look for a stop hook or a script that sends it back, and make that let it stop "
    "when it reports that it is done or blocked.",
    "futile-compaction": "Start a new session, with shorter instructions or fewer MCP servers.",
}
"""Fixes for the rules whose problem no instruction to the model can solve."""
_DEFAULT_SETUP_FIX = (
    "The fault is in the agent or its model, and not in your task. Update the agent or choose "
    "another model, and check any proxy between the two."
)
GENERAL_ADVICE_NOTE = "(This advice is general. diagnose --review asks a model for the root cause.)"


def fix_for(match: RuleMatch) -> str:
    """Return the rule's fix, adapted if the run is a coding agent's or its tool is a shell."""
    rule, reason, run = match
    step = match.stall.culprit() if match.stall.calls else None
    if step and step.failed and rule.name in ("call-cycle", "reworded-call"):
        rule = RULES["same-error"]  # the error matters more than the shape of the loop
    fix = rule.fix_for(reason)
    line = _INSTRUCTIONS.get(rule.name) or _INSTRUCTIONS.get(str(rule.cause))
    if agent := _coding_agent(run.facts):
        if rule.name in _SETUP_FIXES or rule.name == "broken-history" or not line:
            return _SETUP_FIXES.get(rule.name, _DEFAULT_SETUP_FIX)
        cap = f" The agent's own limit is {agent.cap}." if agent.cap else ""
        fix = f'Add this to {agent.instructions}: "{line}" {_END_IT_EARLY}{cap}'
    elif rule.name in _CHANGE_A_RESULT and not reason.fix and step and step.runs_command:
        repair = "If the error comes from the environment, repair that. Otherwise, have"
        fix = (
            f"{name_of(step)} only passes on the output of the model's own command. "
            f"{repair if step.failed else 'So have'} the loop add a note to a result that repeats, "
            f'such as: "{line}" {_END_IT_EARLY}'
        )
    return f"{fix} {GENERAL_ADVICE_NOTE}" if rule.is_symptom else fix


def _coding_agent(facts: Facts) -> _Agent | None:
    """Return the agent that the log's format, the recorded command or the system prompt names."""
    start = facts.start
    command = (start.options or {}).get("command")
    program = str(command[0]).rpartition("/")[2] if isinstance(command, list) and command else ""
    found = (
        re.match(_NAME, start.origin or "")
        or re.fullmatch(_NAME, program)
        or re.search(_INTRODUCTION, facts.system_prompt[:600].lower())
    )
    return _AGENTS[found[1]] if found else None
