"""Converting actions that a model wrote as text, and their answers, to tool calls and results."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from agentloop.trace.blocks import (
    WRITTEN,
    call_block,
    closing_of,
    is_call,
    is_result,
    prose_in,
    result_block,
    result_of,
    text_block,
)
from agentloop.trace.events import Event, Message, Setup
from agentloop.trace.fields import text_at
from agentloop.trace.turns import is_reply
from agentloop.trace.written_calls import Action, action_in, command_in, is_refusal, label_of

_RESPONSE_TAG = "<tool_response>"
_LONGEST_COMMAND = 200
_USUAL_SHARE = 0.9
_PERSONAL = re.compile(
    r"(?is)(?=.{,300}\Z)(?:(?:now|also|and|but|still|ok|great|thanks?|can|could)\b"
    r"|.*(?:\?\s*\Z|\b(?:i|me|my|we|our)\s))"
)
"""Matches a person's words: a short question, a further request, or the first person."""


class _Step(NamedTuple):
    """A reply, and the messages that answer it."""

    reply: Message
    answers: list[Message]
    action: Action | None
    is_labelled: bool
    """Whether the answer's role or its first words say that it is a result."""

    @property
    def tool(self) -> str:
        return self.action.calls[0].name if self.action else ""


def convert_written_actions(events: list[Event]) -> None:
    """Convert, in place, the actions that the harness ran. Any other action stays text.

    A tool was run if any answer to it is labelled as a result. Where a harness labels none, the
    whole run has to look like a loop of actions. A run with real calls is left alone.
    """
    messages = [event for event in events if type(event) is Message]
    if not any(is_call(block) for each in messages for block in each.content):
        _convert_steps(messages, has_tools=any(map(_offers_tools, events)))
    reply = None
    for message in messages:
        reply = message if is_reply(message) else reply
        if _is_from_environment(message) and not (reply and any(map(is_call, reply.content))):
            message.producer, message.content = "loop", [text_block(_text_of(message))]


def _offers_tools(event: Event) -> bool:
    return type(event) is Setup and "tools" in event.changed


def _convert_steps(messages: list[Message], *, has_tools: bool) -> None:
    steps = list(_answered_replies(messages))
    acted = [step for step in steps if step.action]
    labelled = {step.tool for step in acted if step.is_labelled}
    ran = [step for step in acted if step.tool in labelled or (labelled and _is_error(step))]
    if not (ran or has_tools) and _is_action_loop(steps):
        ran = acted
    for step in ran:
        _convert_step(step)
    if ran and is_reply(messages[-1]):
        _convert_last(messages[-1], {step.tool for step in ran})


def _convert_last(reply: Message, tools: set[str]) -> None:
    """Convert the action in a run's last reply. As text, it would pass for the final answer."""
    last = _Step(reply, [], action_in(prose_in(reply.content)), is_labelled=False)
    if last.action and last.action.is_certain and last.tool in tools:
        _convert_step(last)


def _is_error(step: _Step) -> bool:
    """Return whether the answer is a tool's error, which a harness may leave unlabelled."""
    return bool(re.match(r"(?i)\W*(\w*(error|exception)|traceback)\b", _text_of(step.answers[0])))


def _is_action_loop(steps: list[_Step]) -> bool:
    """Return whether nearly all replies are actions, answered by a harness and not a person."""
    actions = [step.action for step in steps if step.action]
    certain = sum(action.is_certain for action in actions)
    personal = sum(bool(_PERSONAL.match(_text_of(step.answers[0]))) for step in steps)
    return len(actions) >= _USUAL_SHARE * len(steps) and 2 * certain > len(steps) > 3 * personal


def _answered_replies(messages: list[Message]) -> Iterator[_Step]:
    places = [at for at, message in enumerate(messages) if is_reply(message)]
    for start, end in pairwise([*places, len(messages)]):
        reply = messages[start]
        answers = [each for each in messages[start + 1 : end] if each.role == "user"]
        if not answers:
            continue
        prose, text = prose_in(reply.content), _text_of(answers[0])
        is_labelled = answers[0].producer == "tool" or bool(label_of(text))
        if answers[0].producer == "loop" or (not is_labelled and is_refusal(text, prose)):
            continue
        action = action_in(prose)
        is_command = 0 < len(prose) < _LONGEST_COMMAND and "\n" not in prose.strip()
        if not action and is_command and _is_from_environment(answers[0]):
            action = Action([command_in(prose)])
        yield _Step(reply, answers, action, is_labelled)


def _convert_step(step: _Step) -> None:
    assert step.action
    calls = step.action.calls
    step.reply.content += [call_block("", *call) | {WRITTEN: ""} for call in calls]
    if step.reply.stop_reason in ("end_turn", "stop_sequence"):
        step.reply.stop_reason = "tool_use"
    waiting = len(calls)
    for answer in step.answers:
        text = _text_of(answer)
        if waiting <= 0 or not (answer is step.answers[0] or answer.producer == "tool"):
            break
        before, *tagged = text.split(_RESPONSE_TAG)
        texts = (
            [_RESPONSE_TAG + each for each in tagged] if tagged and not before.strip() else [text]
        )
        failed = any(block.get("is_error") for block in answer.content)
        results = [
            result_block("", _without_label(each), is_error=failed) | {WRITTEN: label_of(each)}
            for each in texts[:waiting]
        ]
        rest = [one for one in answer.content if not is_result(one) and one.get("type") != "text"]
        if rest:  # such as a screenshot
            results[0]["content"] = [text_block(results[0]["content"]), *rest]
        answer.producer, answer.content = "tool", results
        waiting -= len(results)


def _without_label(text: str) -> str:
    text = text.removeprefix(label := label_of(text))
    return text.rstrip().removesuffix(closing_of(label).strip()).rstrip() if "<" in label else text


def _is_from_environment(message: Message) -> bool:
    """Return whether the role is `env` or the like, which carries prompts as well as results."""
    return message.producer == "tool" and bool(text_at(message.logged, "role"))


def _text_of(message: Message) -> str:
    results = [result_of(block).text for block in message.content if is_result(block)]
    return "\n".join(results) if results else prose_in(message.content)
