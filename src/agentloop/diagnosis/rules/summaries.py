"""Builds the sentences of the rules' summaries. Each count and quote can be checked in the run."""

from collections.abc import Callable
from contextlib import suppress

from agentloop.diagnosis.features.envelopes import strip_envelope
from agentloop.diagnosis.features.phrases import error_line
from agentloop.diagnosis.rules.rule import Reason
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import ScoredTurn, Step
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import Call
from agentloop.trace.jsontext import loads, show
from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import count, one_line, shared_start

_WIDTH = 160


def quote(text: str, width: int = 90) -> str:
    return f'"{one_line(text, width)}"'


def name_of(step: Step) -> str:
    return one_line(step.name) or "the tool"


def show_call(call: Call, width: int = 80) -> str:
    """Format a call as `search(query: refunds, page: 2)`."""
    return f"{one_line(call.name, width)}({one_line(arguments_of(call), width)})"


def show_result(step: Step, width: int = _WIDTH) -> str:
    """Format a call's result on one line: the message of an error, or the fields of long JSON."""
    if step.call.result is None:
        return "no result"
    if not (text := mask_keys(step.text).strip()):  # first, while each secret has its label
        return "nothing"
    text = strip_envelope(text, failed=step.failed)
    if step.failed and len(text) > width:
        text = error_line(text)
    if text.startswith(("[", "{")) and len(text) > width:
        with suppress(ValueError, RecursionError):
            text = _plain_json(loads(text))
    is_json = text.startswith(("[", "{")) and text.endswith(("]", "}")) and len(text) <= width
    return one_line(text, width) if is_json else quote(text, width)


def stuck_on(step: Step) -> str:
    """Return the sentence that opens a summary: the error or the result that keeps coming."""
    if not step.text.strip():
        return f"Stuck on {'an empty result' if step.call.result else 'a call with no result'}."
    return f"Stuck on the {'error' if step.failed else 'result'} {show_result(step)}."


def turns_where(stall: Stall, test: Callable[[ScoredTurn], object]) -> str:
    """Return `On 7 of the last 9 turns`, or `On the last 9 turns` if it holds for them all."""
    passing, turns = sum(map(bool, map(test, stall.turns))), count(len(stall.turns), "turn")
    some = f"{passing} of " if passing < len(stall.turns) else ""
    if stall.is_ongoing:
        return f"On {some}the last {turns}"
    return f"On {some}the {turns} up to message {stall.turns[-1].turn.last_message}"


def calls_where(stall: Stall, test: Callable[[Step], object]) -> str:
    """Return the phrase of `turns_where` for the turns with a call that passes `test`."""
    return turns_where(stall, lambda turn: any(map(test, turn.calls)))


def most_calls(
    stall: Stall,
    test: Callable[[Step], object],
    claim: str,
    share: float = Thresholds.most,
    assumed: str = "",
) -> Reason | None:
    """Return a reason if most calls pass `test`. `claim` may name the last of them as `{call}`."""
    if not (step := stall.mostly(test, share)):
        return None
    summary = (
        f"{stuck_on(step)} {calls_where(stall, test)} {claim.format(call=show_call(step.call))}."
    )
    return Reason(summary, tool=name_of(step), assumed=assumed or None)


def most_turns(stall: Stall, test: Callable[[ScoredTurn], object], claim: str) -> Reason | None:
    """Return a reason if most turns pass `test`."""
    return Reason(f"{turns_where(stall, test)} {claim}.") if stall.mostly_turns(test) else None


def repeated(stall: Stall, step: Step, more: str = "") -> Reason:
    """Return the reason `Stuck on the result []. search(query: refunds) got it 12 times.`"""
    repeats, call = stall.repeats_of(step), show_call(step.call)
    answer = "it" if repeats.identical else "nearly the same answer"
    claim = f"{call} got {answer} {repeats.times:,} times"
    if repeats.times == 1:  # the result changed each time, so no two are counted as one
        made = calls_where(stall, lambda other: other.fingerprint.key == step.fingerprint.key)
        claim = f"{made} the model called {call}"
    return Reason(f"{stuck_on(step)} {claim}. {more}".strip(), tool=name_of(step))


def show_calls(steps: list[Step], width: int = 40) -> list[str]:
    """Format calls. Long ones that would look the same are quoted from where they differ."""
    whole = [show_call(step.call, width) for step in steps]
    if len(set(whole)) == len(whole):
        return whole
    texts = [" ".join(arguments_of(step.call).split()) for step in steps]
    calls = []
    for step, text in zip(steps, texts, strict=True):
        start = max((shared_start(text, other) for other in texts if other != text), default=0)
        start = start - 10 if start > width - 10 else 0
        calls.append(f"{name_of(step)}({'…' * bool(start)}{one_line(text[start:], width)})")
    return calls


def arguments_of(call: Call) -> str:
    """Format a call's arguments as `key: value` text, with secrets masked."""
    if call.raw or call.arguments is None:
        return mask_keys(call.raw or "…")
    text = mask_keys(show(call.arguments))  # as JSON, in which each secret has its label
    with suppress(ValueError, RecursionError):
        return _plain_json(loads(text))
    return text


def _plain_json(value: object) -> str:
    """Format JSON without braces, quotes and escapes, so that it reads well when truncated."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_plain_json(item) or show(item)}" for key, item in value.items())
    if isinstance(value, list):
        is_flat = all(isinstance(item, str) for item in value)  # as the words of a command are
        return (" " if is_flat else "; ").join(map(_plain_json, value))
    return value if isinstance(value, str) else show(value)
