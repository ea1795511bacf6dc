"""Rebuilding a logged run as if it had been recorded, with a request for each turn."""

import os
import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from agentloop.agent import defaults
from agentloop.agent.tools import escape_surrogates
from agentloop.apis.base import Api
from agentloop.apis.registry import APIS, DEFAULT_API, api_named
from agentloop.replay.rebuild.messages import RepairedMessages
from agentloop.replay.rebuild.tools import described_tools, inferred_tools, tool_name
from agentloop.trace.blocks import WRITTEN, as_blocks, as_sent, make_message, prose_in
from agentloop.trace.events import Event, Message, RunStart
from agentloop.trace.history import History
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json
from agentloop.trace.turns import Turn, forces_call

_MAKERS = {
    "claude": "anthropic",
    "gemini": "gemini",
    # These refuse function tools on Chat Completions.
    r"\bgpt-(5\.([6-9]|\d\d)|[6-9]|.*-(codex|pro)\b)": "openai-responses",
    r"\bgpt-(?!oss)|\bo\d\b": "openai-chat",
}


class Rebuilt(NamedTuple):
    run: RunIndex
    assumed: list[str]
    """What the log did not say, and what had to be changed, as sentences."""


def rebuild(run: RunIndex, logged_model: str | None, api: Api | None, model: str | None) -> Rebuilt:
    """Rebuild a run with a request for each turn. `api` and `model` are the user's choices."""
    api = api or likely_api(run.start, model or logged_model)
    run = _with_actions_as_text(run)
    builder = _Builder(
        run, api, model or _without_router(logged_model) or defaults.MODELS[api.name]
    )
    rebuilt = RunIndex(builder.start)
    for event in builder.events():
        rebuilt.add(replace(event, run=run.start.run, line=None))
    assumed = ["The log holds no exact request, so the model is sent every earlier message."]
    if not logged_model:
        assumed.append(f"The log names no model, so {builder.model} is asked.")
    elif builder.model != logged_model:
        assumed.append(f"{builder.model} is asked in place of the log's {logged_model}.")
    return Rebuilt(rebuilt, [*assumed, *builder.assumed])


def _with_actions_as_text(run: RunIndex) -> RunIndex:
    """Return the run with written actions as text again, since their harness offers no tools."""
    plain = RunIndex(run.start)
    for event in run:
        if type(event) is Message and any(WRITTEN in block for block in event.content):
            message = make_message(event.role, as_sent(event)["content"])
            plain.add(replace(message, index=event.index, run=event.run, usage=event.usage))
        elif type(event) is not RunStart:
            plain.add(event)
    return plain


def _without_router(model: str | None) -> str | None:
    """Strip a router's prefix, as in LiteLLM's `openai/gpt-5`, from a known provider's model."""
    own = re.sub(r"^(?:(?!ft:)[\w-]+[/:])+", "", model or "")
    return own if any(re.match(api.provider.models, own) for api in APIS) else model


def makers_api(model: str | None) -> Api | None:
    """Return the API of the provider that the model's name points to, if it points to one."""
    found = (name for pattern, name in _MAKERS.items() if re.search(pattern, model or ""))
    return next(map(api_named, found), None)


def likely_api(start: RunStart, model: str | None) -> Api:
    """Guess the API: the model maker's, or else one whose key is set, preferring the log's."""
    if api := makers_api(model):
        return api
    own = [api for api in APIS if api.name in (start.api, start.origin)]
    likely = [*own, DEFAULT_API, *APIS]
    with_keys = (api for api in likely if any(map(os.environ.get, api.provider.key_variables)))
    return next(with_keys, likely[0])


class _Builder:
    def __init__(self, run: RunIndex, api: Api, model: str) -> None:
        self._run, self._api, self.model = run, api, model
        self._turns = list(run.turns())
        self._inferred = inferred_tools(call for turn in self._turns for call in turn.calls)
        self._messages = RepairedMessages(run)
        self.assumed = self._messages.assumed
        self._system, self._opening = self._messages.opening()
        finish_tool = tool_name(run.start.finish_tool or "")
        self.start = RunStart(
            run=run.start.run,
            name=run.start.name,
            origin=run.start.origin,
            api=api.name,
            host=run.start.host,
            finish_tool=finish_tool if finish_tool in self._inferred else None,
        )

    def events(self) -> Iterator[Event]:
        history, indexes = History(), count()
        last = self._numbered(self._opening, next(indexes))
        yield last
        turns: list[Turn | None] = [*self._turns] or [None]
        for turn in turns:
            yield from history.setup(self._settings(turn))
            yield history.request([(0, last.index)])
            for message in self._messages.of_turn(turn) if turn else ():
                yield (last := self._numbered(message, next(indexes)))
        if self._run.end:
            yield self._run.end

    def _numbered(self, message: Message, index: int) -> Message:
        return replace(message, index=index, content=self._api.adopted(as_sent(message))["content"])

    def _settings(self, turn: Turn | None) -> Json:
        logged = self._run.settings_at(
            self._run.turn_places[turn.number] if turn else len(self._run)
        )
        most = logged.get("max_tokens")
        settings: Json = {
            "model": self.model,
            "max_tokens": most if type(most) is int and most > 0 else defaults.MAX_TOKENS,
        }
        if (
            system := escape_surrogates(prose_in(as_blocks(logged.get("system")))).strip()
            or self._system
        ):
            settings["system"] = system
        else:
            self.assumed["The log holds no system prompt, so none is sent."] = None
        if not (tools := described_tools(logged.get("tools"), self._inferred)) and self._inferred:
            self.assumed["The log holds no tool schemas; they were inferred from the calls."] = None
            tools = list(self._inferred.values())
        if tools:
            choice = (turn and turn.reply.tool_choice) or logged.get("tool_choice")
            settings["tools"] = tools
            settings["tool_choice"] = {"type": "any" if forces_call(choice) else "auto"}
        return settings
