"""Puts real values back in place of a recording's placeholders, before any tool can get them.

A placeholder cannot be decoded. But a model knows a secret only from its requests, and a replayed
program makes those again, with the value where the recording has the placeholder.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

import msgspec

from agentloop.agent.config import Agent
from agentloop.agent.messages import Halt
from agentloop.agent.tools import Tool
from agentloop.trace.blocks import Call, is_call, is_thinking
from agentloop.trace.events import NO_RECORDED_RESULT, End, Message
from agentloop.trace.jsontext import Json, object_in, show
from agentloop.trace.secrets import PLACEHOLDER, Masker

T = TypeVar("T")

_PREFIX = "AGENTLOOP_MASKED_"
"""Followed by a placeholder's digits, it names the variable in which the user gives the value."""
_WORD = r"""[^\s"'\0]+?"""
_CONTEXT = 40
"""How many characters on each side of a placeholder are looked for in the live request."""


class ReversibleMasker(Masker):
    """A masker that remembers the secret behind each placeholder, in memory only."""

    def __init__(self) -> None:
        super().__init__(self._kept_placeholder)
        self.values: dict[str, str] = {}

    def _kept_placeholder(self, secret: str) -> str:
        self.values[placeholder := self._keyed_placeholder(secret)] = secret
        return placeholder


class LiveSecrets:
    """The values that one live run has for the recording's placeholders."""

    def __init__(self, logged: Mapping[str, str] | None = None) -> None:
        """Start with the user's values and `logged`, the secrets that the log held unmasked."""
        self.values = {**(logged or {}), **_given_by_user()}

    def learn(self, recorded: Any, live: Any) -> None:
        """Note what a live request or result has where the recorded one has placeholders."""
        text = _as_text(recorded)
        if set(re.findall(PLACEHOLDER, text)) <= self.values.keys():
            return
        masker = ReversibleMasker()  # it shows where a value with spaces or quotes ends
        live_text = _as_text(masker.value(live))

        @cache
        def pairs(pattern: str) -> dict[str, str]:
            old, new = (re.findall(pattern, each) for each in (text, live_text))
            return dict(zip(old, new, strict=True)) if len(old) == len(new) else {}

        pieces = re.split(f"({PLACEHOLDER})", text)
        for at in range(1, len(pieces), 2):
            before, placeholder, after = pieces[at - 1 : at + 2]
            for pattern in _patterns_between(before, after):
                if placeholder not in self.values and (word := pairs(pattern).get(placeholder)):
                    value = _substituted(word, masker.values)
                    self.values |= {} if "[masked:" in value else {placeholder: value}

    def restored(self, recorded: T) -> T:
        """Return a copy of a message or of any JSON, with each known value in its place."""
        restored: T = _substituted(recorded, self.values)
        return restored

    def with_tools(self, agent: Agent, functions: Sequence[Callable[..., Any]]) -> Agent:
        """Give an agent tools that get real values, or else end the run without being called."""
        agent = agent.with_tools(functions)
        own, built_in = agent.tools[: len(functions)], agent.tools[len(functions) :]
        guarded = (Tool(tool.definition, partial(self._perform, tool)) for tool in own)
        return replace(agent, tools=(*guarded, *built_in))

    def _perform(self, tool: Tool, call: Call) -> Any:
        call = self.restored(call)
        if why := refusal(call.arguments, f"{call.name} was not run: its call"):
            raise Halt(End(outcome="failed", reason=NO_RECORDED_RESULT, detail=why))
        return tool.perform(call)


def actions_in(reply: Message, request: Json, *, goes_on: bool) -> list[object]:
    """Return the parts of a reply that a program may run.

    Those are its calls. Some agents run a reply's text, so without calls that counts too, unless
    it is the final answer of a model that was offered tools.
    """
    if calls := list(filter(is_call, reply.content)):
        return [calls, reply.raw_arguments]
    is_answer = bool(request.get("tools")) and not goes_on
    return [block for block in reply.content if not (is_answer or is_thinking(block))]


def refusal(restored: Any, subject: str) -> str | None:
    """Return an error message if a value meant for a tool still holds a placeholder."""
    given = _given_by_user()  # a value may itself be spelled like a placeholder
    held = re.findall(PLACEHOLDER, _as_text(restored))
    placeholder = next((each for each in held if each not in given), None)
    if not placeholder:
        return None
    variable = _PREFIX + placeholder.removeprefix("[masked:").rstrip("]").upper()
    return (
        f"{subject} holds the masked secret {placeholder}, whose value is in no live request. "
        f"Set {variable} to the value that the tool should get."
    )


def _given_by_user() -> dict[str, str]:
    """Return the values that the environment gives, by placeholder."""
    names = (name for name in os.environ if name.startswith(_PREFIX))
    return {f"[masked:{name.removeprefix(_PREFIX).lower()}]": os.environ[name] for name in names}


def _patterns_between(before: str, after: str) -> Iterator[str]:
    """Yield patterns for the value between two texts. The second allows for a changed prompt."""
    yield f"{re.escape(before[-_CONTEXT:])}({_WORD})(?={re.escape(after[:_CONTEXT])})"
    if label := re.search(r"\w[\w.-]*\W+\Z", before[-_CONTEXT:]):
        yield rf"{re.escape(label[0])}({PLACEHOLDER}|{_WORD}(?={re.escape(after[:1])}))"


def _as_text(value: Any) -> str:
    """Join every key and string of some JSON, each ended by NUL, with the keys in order."""
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        return "".join(map(_as_text, value))
    return f"{value}\0" if isinstance(value, str) else ""


def _substituted(value: Any, values: Mapping[str, str]) -> Any:
    if isinstance(value, msgspec.Struct):
        fields = _substituted(msgspec.structs.asdict(value), values)
        return msgspec.structs.replace(value, **fields)
    if isinstance(value, dict):
        return dict(_substituted(list(value.items()), values))
    if isinstance(value, list | tuple):
        return type(value)(_substituted(item, values) for item in value)
    if not isinstance(value, str) or "[masked:" not in value:
        return value
    is_json = object_in(value) is not None

    def spelled(placeholder: re.Match[str]) -> str:
        secret = values.get(placeholder[0], placeholder[0])
        return show(secret)[1:-1] if is_json else secret

    return re.sub(PLACEHOLDER, spelled, value)
