"""Parses the tool calls that a model wrote as text, such as ReAct actions or XML tags."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from agentloop.trace.blocks import Call
from agentloop.trace.jsontext import object_in
from agentloop.trace.reminders import sounds_scripted

_MAX_CHARS = 200_000
_MOST_TAGS = 40
_THOUGHT = re.compile(r"(?i)think|thought|reason|scratchpad|reflect|memory|plan\b|summary|analysis")
_OPENING_TAG = re.compile(r"<([A-Za-z_][\w:.-]{0,60})(?:[ =]([^<>\n]{0,200}))?>")
_NAME_IN_TAG = re.compile(r"""\A[\w.-]+\Z|(?<=name=["'])[\w.-]+""")
_CALL_TAGS = ("tool_call", "function", "invoke", "function_call", "tool_use")
_ACTION_TAGS = ("action", "execute", "command", "code")
_ACTION = re.compile(r"(?m)(?:^[ \t*#]*|(?<=\. ))A(?:ction|CTION)(?: \d+)?\**:\**[ \t]*")
_ACTION_INPUT = re.compile(r"(?im)^[ \t*#]*action[ _](?:input|parameters)(?: \d+)?\**:\**")
_MADE_UP_OBSERVATION = re.compile(r"(?m)^Observation(?: \d+)?:")
_FENCE = re.compile(r"(?s)```([\w+-]*)[ \t]*\n(.*?)(?:```|\Z)")
_FUNCTION = re.compile(r"(?s)([A-Za-z_][\w.-]{0,60})(?:\((.*)\)|\[(.*)\])")
_COMMAND = re.compile(r"(?s)(?:\w+: )?([A-Za-z_][\w.-]{0,60});?(?:\s+(.*))?")
_NAME_KEYS = ("name", "tool", "tool_name", "action", "function", "command")
_ARGUMENT_KEYS = ("arguments", "args", "parameters", "input", "action_input", "tool_input")
_LABEL = re.compile(
    r"(?i)\s*(?:<(?:tool_response|tool_result|observation|output|result|function_results)>"
    r"|\[\w+\b(?s:.{0,9999}?)\] Result:|execution result of [^\n]{0,80}"
    r"|(?:observation(?: \d+)?|(?:api|tool|code|execution) (?:output|result|response)):)\s*"
)


class WrittenCall(NamedTuple):
    name: str
    arguments: Any
    """An object, or the text of one that is not valid JSON."""


class Action(NamedTuple):
    """What a reply asks its harness to run."""

    calls: list[WrittenCall]
    is_certain: bool = True
    """False for a block of code or markup with prose after it, which may be only an example."""


def label_of(followup: str) -> str:
    """Return the words with which a harness opens a result, such as `Observation:`, if it does."""
    found = _LABEL.match(followup)
    return found[0] if found else ""


def is_refusal(followup: str, prose: str) -> bool:
    """Return whether the follow-up to a reply shows that the reply's action was not run."""
    is_parroted = len(followup) > 20 and followup in prose
    return is_parroted or (not label_of(followup) and sounds_scripted(followup))


def action_in(prose: str) -> Action | None:
    """Parse a reply's action: `<tool_call>`, `Action:`, an XML tag, fenced code or a bare call."""
    text = prose[-_MAX_CHARS:].rpartition("</think>")[2].replace("<function_calls>", "").strip()
    everywhere = _elements(text)
    if calls := [_call_of(element) for element in everywhere if element.tag in _CALL_TAGS]:
        return Action(calls)
    # A file that the model writes may hold any of the other forms, so only the outermost counts.
    fences = list(_FENCE.finditer(text))
    elements = [
        each for each in everywhere if not _is_inside(each.start, map(re.Match.span, fences))
    ]
    spans = [(each.start, each.end) for each in elements]
    fences = [fence for fence in fences if not _is_inside(fence.start(), spans)]
    spans += map(re.Match.span, fences)
    for label in islice(_ACTION.finditer(text), _MOST_TAGS):
        # A harness runs the first action, and ignores an observation that the model made up.
        action = _MADE_UP_OBSERVATION.split(text[label.end() :], maxsplit=1)[0].strip()
        if action and not _is_inside(label.end() - 1, spans):
            return Action([_parse_react_action(action)])
    return _pick_action(text, [each for each in elements if not _THOUGHT.match(each.tag)], fences)


def written_calls(prose: str) -> list[Call]:
    """Return the tool calls that a reply wrote as text. They have no ids."""
    action = action_in(prose)
    return [Call("", *call, None) for call in action.calls] if action else []


def command_in(text: str) -> WrittenCall:
    """Parse a call from JSON with a tool's name, `name(args)`, `name[args]` or `verb rest`."""
    text = _strip_fence(text)
    if call := _json_call(text):
        return call
    if found := _FUNCTION.fullmatch(text) or _COMMAND.fullmatch(text):
        name, *given = found.groups("")
        return WrittenCall(name, _parse_arguments("".join(given)))
    named = re.search(r'"(?:name|tool)":\s*"([\w.-]+)"', text)
    return WrittenCall(named[1], text) if named else WrittenCall("action", {"input": text})


def _strip_fence(text: str) -> str:
    fenced = _FENCE.match(text.strip())
    return (fenced[2] if fenced else text).strip()


def _parse_arguments(text: str) -> Any:
    text = _strip_fence(text)
    if (parsed := object_in(text)) is not None:
        return parsed
    return {"input": text} if text else {}


def _json_call(text: str) -> WrittenCall | None:
    fields = object_in(text[: text.rfind("}") + 1]) if text.startswith("{") else None
    key = next((key for key in _NAME_KEYS if fields and type(fields.get(key)) is str), None)
    if not (fields and key):
        return None
    rest = {
        name: value for name, value in fields.items() if name != key and not _THOUGHT.match(name)
    }
    if not re.fullmatch(r"[\w. -]{1,60}", name := fields[key]):
        return WrittenCall(key, rest | {key: name})
    given = next((rest[each] for each in _ARGUMENT_KEYS if each in rest), rest)
    return WrittenCall(name, given if type(given) is dict else _parse_arguments(str(given)))


class _Element(NamedTuple):
    tag: str
    name: str
    """From `<function=name>` or `<invoke name="name">`."""
    body: str
    start: int
    end: int


def _elements(text: str) -> list[_Element]:
    """Return the outermost elements. A stop sequence may have taken the last one's closing tag."""
    found: list[_Element] = []
    start = 0
    for _ in range(_MOST_TAGS):
        if not (opening := _OPENING_TAG.search(text, start)):
            break
        start, closing = opening.end(), f"</{opening[1]}>"
        end = text.find(closing, start)
        is_block = text[start : start + 1] == "\n" and text[opening.start() - 1 :][:1] in ("\n", "")
        if end >= 0 or is_block or opening[1] in _CALL_TAGS:
            body = text[start : end if end >= 0 else None]
            start += len(body) + len(closing)
            name = _NAME_IN_TAG.search(opening[2] or "")
            tag, span = opening[1], (opening.start(), start)
            found.append(_Element(tag, name[0] if name else "", body.strip(), *span))
    return found


def _call_of(element: _Element) -> WrittenCall:
    inner = _elements(element.body) if element.body.startswith("<") else []
    if inner and inner[0].tag in _CALL_TAGS:
        return _call_of(inner[0])
    if inner:
        return WrittenCall(
            element.name or element.tag, {one.name or one.tag: one.body for one in inner}
        )
    if not element.name and element.tag in (*_CALL_TAGS, "action"):
        return _parse_react_action(element.body)
    return WrittenCall(element.name or element.tag, _parse_arguments(element.body))


def _is_inside(place: int, spans: Iterable[tuple[int, int]]) -> bool:
    return any(start <= place < end for start, end in spans)


def _parse_react_action(action: str) -> WrittenCall:
    """Parse a ReAct action, and the `Action Input:` that may follow it."""
    command, *given = _ACTION_INPUT.split(action, maxsplit=1)
    call = command_in(command)
    arguments = _parse_arguments(given[0]) if given else {}
    return call._replace(arguments=arguments) if arguments and not call.arguments else call


def _pick_action(text: str, elements: list[_Element], fences: list[re.Match[str]]) -> Action | None:
    """Pick the action: a call-like element, else fenced code, any element, or the bare text."""
    plain = [each for each in elements if each.tag in _ACTION_TAGS or each.body.startswith("<")]
    ends = [each.end for each in elements] + [fence.end() for fence in fences]
    is_certain = max(ends, default=0) >= len(text)
    if plain or (elements and not fences):
        element = max(plain or elements, key=lambda each: len(each.body))
        return Action([_call_of(element)], is_certain)
    if fences:
        code, language = "\n".join(fence[2].strip() for fence in fences), fences[0][1]
        is_one_call = language in ("", "json") and (_json_call(code) or _FUNCTION.fullmatch(code))
        call = command_in(code) if is_one_call else WrittenCall(language or "code", {"code": code})
        return Action([call], is_certain)
    return Action([command_in(text)]) if _json_call(text) or _FUNCTION.fullmatch(text) else None
