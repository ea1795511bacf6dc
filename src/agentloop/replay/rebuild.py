"""Rebuilding a logged run as if it had been recorded, with requests that any provider accepts.

The rebuilt run keeps the log's turns and calls, and their numbers.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from msgspec.structs import replace

from agentloop.agent import defaults
from agentloop.agent.tools import escape_surrogates
from agentloop.apis.base import Api
from agentloop.apis.registry import APIS, DEFAULT_API, api_named
from agentloop.diagnosis.features.phrases import rejection_in, result_kind
from agentloop.trace.blocks import (
    WRITTEN,
    Call,
    Result,
    as_blocks,
    as_sent,
    call_block,
    is_call,
    is_result,
    is_thinking,
    make_message,
    prose_in,
    result_block,
    results_in,
    text_block,
)
from agentloop.trace.events import Event, Message, RunStart
from agentloop.trace.fields import non_empty_fields
from agentloop.trace.history import History
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import Turn, forces_call, usual_stop_reason

_MAKERS = {
    "claude": "anthropic",
    "gemini": "gemini",
    # These refuse function tools on Chat Completions.
    r"\bgpt-(5\.([6-9]|\d\d)|[6-9]|.*-(codex|pro)\b)": "openai-responses",
    r"\bgpt-(?!oss)|\bo\d\b": "openai-chat",
}
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", dict: "object"}


def rebuild(
    run: RunIndex, logged_model: str | None, api: Api | None, model: str | None
) -> tuple[RunIndex, list[str]]:
    """Return the run with a request for each turn, and the assumptions that this took.

    `api` and `model` are the user's choices.
    """
    api = api or likely_api(run.start, model or logged_model)
    model = model or _without_router(logged_model) or defaults.MODELS[api.name]
    assumed = ["The log holds no exact request, so the model is sent every earlier message."]
    if not logged_model:
        assumed.append(f"The log names no model, so {model} is asked.")
    elif model != logged_model:
        assumed.append(f"{model} is asked in place of the log's {logged_model}.")
    builder = _Builder(_with_actions_as_text(run), api, model, assumed)
    rebuilt = RunIndex(builder.start())
    for event in builder.events():
        rebuilt.add(replace(event, run=run.start.run, line=None))
    return rebuilt, list(dict.fromkeys(assumed))


def makers_api(model: str | None) -> Api | None:
    """Return the API of the provider that the model's name points to, if it points to one."""
    found = (name for pattern, name in _MAKERS.items() if re.search(pattern, model or ""))
    return next(map(api_named, found), None)


def likely_api(start: RunStart, model: str | None) -> Api:
    """Guess the API: the model maker's, or else one whose key is set, preferring the log's."""
    own = [api for api in APIS if api.name in (start.api, start.origin)]
    likely = [*own, DEFAULT_API, *APIS]
    with_keys = (api for api in likely if any(map(os.environ.get, api.provider.key_variables)))
    return makers_api(model) or next(with_keys, likely[0])


def _without_router(model: str | None) -> str | None:
    """Strip a router's prefix, as in LiteLLM's `openai/gpt-5`, from a known provider's model."""
    own = re.sub(r"^(?:(?!ft:)[\w-]+[/:])+", "", model or "")
    return own if any(re.match(api.provider.models, own) for api in APIS) else model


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


class _Builder:
    """Makes the rebuilt run's events. It adds a sentence to `assumed` for each repair."""

    def __init__(self, run: RunIndex, api: Api, model: str, assumed: list[str]) -> None:
        self._run, self._api, self._model, self._assume = run, api, model, assumed.append
        self._turns = list(run.turns())
        self._inferred = _inferred_tools(call for turn in self._turns for call in turn.calls)
        self._ids: set[str] = set()
        self._indexes, self._id_numbers = count(), count()
        results = [result for each in run.messages() for result in results_in(each.content)]
        uses = Counter(result.id for result in results)
        self._results_by_id = {result.id: result for result in results if uses[result.id] == 1}
        """Results by id. Some logs give parallel calls a reply each, and all results afterwards."""

    def start(self) -> RunStart:
        logged = self._run.start
        finish_tool = _tool_name(logged.finish_tool or "")
        return RunStart(
            run=logged.run,
            name=logged.name,
            origin=logged.origin,
            api=self._api.name,
            host=logged.host,
            finish_tool=finish_tool if finish_tool in self._inferred else None,
        )

    def events(self) -> Iterator[Event]:
        """Yield the opening as one user message, and then each turn's request and messages."""
        messages = self._run.messages(0, next(iter(self._run.turn_places), None))
        system = "\n\n".join(prose_in(each.content) for each in messages if each.role == "system")
        if not (content := self._texts_of([each for each in messages if each.role != "system"])):
            self._assume("The log does not begin with a user's message, so one says only: Begin.")
        last = self._numbered(make_message("user", content or [text_block("Begin.")]))
        last.time = messages[0].time if messages else None
        yield last
        history = History()
        turns: list[Turn | None] = [*self._turns] or [None]
        for turn in turns:
            yield from history.setup(self._settings(turn, system))
            yield history.request([(0, last.index)])
            for message in self._messages_of(turn) if turn else ():
                yield (last := self._numbered(message))
        if self._run.end:
            yield self._run.end

    def _numbered(self, message: Message) -> Message:
        content = self._api.adopted(as_sent(message))["content"]
        return replace(message, index=next(self._indexes), content=content)

    def _settings(self, turn: Turn | None, opening_system: str) -> Json:
        run = self._run
        logged = run.settings_at(run.turn_places[turn.number] if turn else len(run))
        most = logged.get("max_tokens")
        most = most if type(most) is int and most > 0 else defaults.MAX_TOKENS
        system = prose_in(as_blocks(logged.get("system"))).strip() or opening_system.strip()
        if not system:
            self._assume("The log holds no system prompt, so none is sent.")
        if not (tools := _logged_tools(logged.get("tools"), self._inferred)) and self._inferred:
            self._assume("The log holds no tool schemas; they were inferred from the calls.")
            tools = list(self._inferred.values())
        settings = non_empty_fields(
            model=self._model, max_tokens=most, system=escape_surrogates(system), tools=tools
        )
        if tools:
            choice = (turn and turn.reply.tool_choice) or logged.get("tool_choice")
            settings["tool_choice"] = {"type": "any" if forces_call(choice) else "auto"}
        return settings

    def _messages_of(self, turn: Turn) -> Iterator[Message]:
        """Yield a turn's reply and, unless the log ends there, one user message that answers it."""
        calls = list(map(self._call, turn.calls))
        yield self._reply(turn, calls)

        later = self._run.messages(*self._run.turn_places[turn.number : turn.number + 2])
        results = [call.result or self._results_by_id.get(call.id) for call in turn.calls]
        texts = self._texts_of(later[1:])
        if turn is self._turns[-1] and not (texts or any(results)):
            return
        if results and texts and not any(results):  # the harness retold them as text
            results[0], texts = Result("", prose_in(texts), False), []
        if not (results or texts):
            self._assume("Where the log has nothing between two replies, the user says: Continue.")
            texts = [text_block("Continue.")]
        answer = make_message("user", [*map(self._result, calls, results), *texts])
        answer.time = later[-1].time
        yield replace(answer, producer="loop") if turn.from_harness and not results else answer

    def _reply(self, turn: Turn, calls: list[Json]) -> Message:
        reply, unplaced, content = turn.reply, iter(calls), []
        for block in reply.content:
            content += [next(unplaced)] if is_call(block) else self._text(block)
        pairs = zip(calls, turn.calls, strict=True)
        return replace(
            reply,
            role="assistant",
            content=content or [text_block("(nothing)")],
            stop_reason=reply.stop_reason or usual_stop_reason(has_calls=bool(calls)),
            raw_arguments={new["id"]: old.raw for new, old in pairs if old.raw is not None} or None,
            extra=None,
            reply=None,
        )

    def _call(self, call: Call) -> Json:
        """Return a call's block, with a valid and unused id, and an object for its arguments."""
        call_id, name, arguments = call.id, _tool_name(call.name), call.arguments
        while call_id in self._ids or not re.fullmatch(r"[a-zA-Z0-9_-]{1,40}", call_id):
            call_id = f"call_{next(self._id_numbers)}"
        self._ids.add(call_id)
        if (call_id, name) != (call.id, call.name):
            self._assume("Call ids or tool names that a provider would refuse were changed.")
        if call.raw is not None:
            arguments = {"invalid_json": escape_surrogates(call.raw)}
        elif type(arguments) is not dict:
            arguments = {} if arguments is None else {"input": arguments}
        if arguments is not call.arguments:
            self._assume("Arguments that were missing or not a JSON object were wrapped in one.")
        return call_block(call_id, name, arguments)

    def _result(self, call: Json, result: Result | None) -> Json:
        if result is None:
            self._assume("Calls with no result in the log were given one that says so.")
            return result_block(call["id"], "(The log holds no result for this call.)")
        text = escape_surrogates(result.text) or ("Error" if result.is_error else "")
        return result_block(call["id"], text, is_error=result.is_error)

    def _texts_of(self, messages: list[Message]) -> list[Json]:
        if any(message.role == "system" for message in messages):
            self._assume("System messages in mid-run are sent as the user's.")
        blocks = (block for message in messages for block in message.content)
        return [text for block in blocks if not is_result(block) for text in self._text(block)]

    def _text(self, block: Json) -> list[Json]:
        """Return a text block as a list of one, or an empty list for any other or blank block."""
        if is_thinking(block):
            self._assume(
                "Thinking was left out, since a provider accepts it only with a signature."
            )
        elif block.get("type") != "text":
            self._assume("Content other than text, calls and results was left out.")
        text = escape_surrogates(prose_in([block]))
        return [text_block(text)] if text.strip() else []


def _tool_name(logged: str) -> str:
    """Return a logged tool name in the characters and length that every provider accepts."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", logged)[-64:] or "unnamed"


def _logged_tools(logged: object, inferred: dict[str, Json]) -> list[Json]:
    """Return the logged tools in a form that every provider accepts. A bad schema is inferred."""
    tools = {}
    for name, tool in Toolbox(logged).tools.items():
        name, schema, about = _tool_name(name), tool.get("input_schema"), tool.get("description")
        if type(schema) is not dict or schema.keys() & {"anyOf", "oneOf", "allOf"}:
            schema = inferred[name]["input_schema"] if name in inferred else {}
        tools[name] = {"name": name, "input_schema": {**schema, "type": "object"}}
        tools[name] |= {"description": about} if about and type(about) is str else {}
    return list(tools.values())


def _inferred_tools(calls: Iterable[Call]) -> dict[str, Json]:
    """Infer tool definitions, by name, from the calls that the harness did not refuse."""
    accepted: dict[str, list[Json]] = defaultdict(list)
    unknown: dict[str, list[Json]] = {}
    for call in calls:
        failure = call.result.text if call.result and result_kind(call.result) == "error" else ""
        if (refusal := rejection_in(failure)) == "unknown-tool":
            unknown[_tool_name(call.name)] = []
        else:
            is_valid = type(call.arguments) is dict and call.raw is None and not refusal
            accepted[_tool_name(call.name)] += [call.arguments] if is_valid else []
    # A history with calls is refused without any tool, so even an unknown one is better than none.
    examples = (accepted or unknown).items()
    return {name: {"name": name, "input_schema": _object_schema(each)} for name, each in examples}


def _object_schema(examples: list[Json]) -> Json:
    keys = dict.fromkeys(key for example in examples for key in example)
    properties = {key: _schema([each[key] for each in examples if key in each]) for key in keys}
    required = [key for key in keys if all(key in example for example in examples)]
    return {"type": "object", "properties": properties, **non_empty_fields(required=required)}


def _schema(values: list[Any]) -> Json:
    """Infer a JSON schema for these values. It allows anything unless they share one type."""
    if values and all(type(value) is list for value in values):
        return {"type": "array", "items": _schema([item for value in values for item in value])}
    types = {_TYPES.get(type(value)) for value in values}
    return {"type": types.pop()} if len(types) == 1 and None not in types else {}
