"""The arms to compare with the control: the user's change, or the remedies that fit the verdict."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from agentloop.agent.config import Agent
from agentloop.capture.limits import GuardMode
from agentloop.diagnosis.remedies import remedies_for
from agentloop.replay.fork import ForkPoint
from agentloop.trace.blocks import as_blocks, text_block
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line
from agentloop.trace.turns import results_came_as_text

_MAX_TOKENS_FACTOR = 4
_LOOK_BACK = 4
"""A tool's result is replaced only if it came within so many turns."""
_HOW_TO_NOTE = "Once the run repeats itself, add this to the result"


class Arm(NamedTuple):
    """One condition of a trial: the control, or a change to test against it."""

    name: str
    point: ForkPoint
    change: str | None = None
    """The change in a form that can be pasted: a text, or a setting."""
    how: str = ""
    """How to apply the change, as the start of a sentence."""
    settings: Json = {}  # noqa: RUF012 - never changed
    """The fields of `Agent` that this arm overrides."""
    guard_mode: GuardMode = "stop"
    runs_code: bool = True
    """Whether the user's tools or program are run, if any were given."""
    is_forkable: bool = True
    """Whether `agentloop fork` has options for its change."""

    @property
    def fork_options(self) -> list[str] | None:
        """The options with which `agentloop fork` takes one more sample, if it can."""
        options = ["--note", self.point.note] if self.point.note else []
        for each in self.point.replacements:
            options += ["--result", f"{each.number}={each.text}"]
        for name, value in self.settings.items():
            options += [f"--{name.replace('_', '-')}", str(value)]
        options += ["--guard-mode", "steer"] * (self.guard_mode == "steer")
        return options if self.is_forkable else None


def control_of(point: ForkPoint) -> Arm:
    return Arm("control", point._replace(replacements=(), note=None))


def given_change(point: ForkPoint, settings: Json, *, steers: bool) -> Arm | None:
    """Combine the changes on the command line into one arm, named after their options."""
    arm = Arm("", point, settings=settings, guard_mode="steer" if steers else "stop")
    if not (options := arm.fork_options):
        return None
    name = "+".join(dict.fromkeys(option.removeprefix("--") for option in options[::2]))
    if name == "note":
        return Arm("note", point, point.note, _HOW_TO_NOTE)
    return arm._replace(name=name, change=shlex.join(options), how="Make this change")


def remedies(point: ForkPoint, agent: Agent, *, for_program: bool) -> list[Arm]:
    """Return up to three arms that fit the verdict. More would make significance harder."""
    return list(filter(None, _remedies(point, agent, for_program)))


def _remedies(point: ForkPoint, agent: Agent, for_program: bool) -> Iterator[Arm | None]:
    rule = point.verdict.rule
    wordings = remedies_for(rule, point.stall)
    if rule == "forced-tool-choice":  # no words help a model that cannot stop
        yield tool_choice_arm(point, "auto")
        return
    if rule == "truncated-call" and agent.max_tokens:
        room = agent.max_tokens * _MAX_TOKENS_FACTOR
        yield Arm("max-tokens", point, f"max_tokens to {room}", "Raise", {"max_tokens": room})
    yield note_arm(point, wordings.note)
    if wordings.result:
        yield result_arm(point, wordings.result)
    if not for_program:  # its thinking is signed together with its own system prompt
        yield instruction_arm(point, agent, wordings.instruction)


def tool_choice_arm(point: ForkPoint, choice: str) -> Arm:
    change, how = f'tool_choice to "{choice}"', "After the first turn, set"
    return Arm("tool-choice", point, change, how, {"tool_choice": choice})


def note_arm(point: ForkPoint, text: str) -> Arm | None:
    """Return an arm that adds a note to the latest result, or None if there is no result."""
    last = point.run.turn(point.turn - 1) if point.turn else None
    if not last or last.last_message == last.reply.index:
        return None
    return Arm("note", point._replace(note=text), text, _HOW_TO_NOTE)


def result_arm(point: ForkPoint, text: str, tool: str | None = None) -> Arm | None:
    """Return an arm that replaces the latest result (of `tool`, if given), or else None."""
    for number in reversed(range(max(point.turn - (_LOOK_BACK if tool else 1), 0), point.turn)):
        turn = point.run.turn(number)
        for place, call in reversed([*enumerate(() if results_came_as_text(turn) else turn.calls)]):
            if tool in (None, call.name):
                replaced = point.with_result(f"{turn.calls_before + place}={text}")
                return Arm(
                    "result", replaced, text, f"Make {one_line(call.name)} return this instead"
                )
    return None


def instruction_arm(point: ForkPoint, agent: Agent, text: str) -> Arm:
    system, how = _with_instruction(agent.system, text), "Add this to the system prompt"
    return Arm("instruction", point, text, how, {"system": system}, is_forkable=False)


def _with_instruction(system: str | list[Json] | None, instruction: str) -> str | list[Json]:
    if isinstance(system, list):
        return [*as_blocks(system), text_block(instruction)]
    return f"{system}\n\n{instruction}" if system else instruction
