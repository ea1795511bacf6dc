"""A fake model that solves arithmetic prompts with the calculator, behaving like a real one.

Like a real one it keeps no state, and learns what has been done from the request alone.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from agentloop.agent.calculator import Operation
from agentloop.agent.scripted.server import say
from agentloop.trace.blocks import Result, as_blocks, is_call, prose_in, results_in
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json, loads, show
from agentloop.trace.turns import forces_call


class Sum(NamedTuple):
    operation: Operation
    a: "Sum | float"
    b: "Sum | float"


_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_OPERAND = rf"(-?(?:{_NUMBER}))"
_THAT = r"(?: it| that| the result)?"
# In order: whole phrases first, then steps that act on the result so far, then single words.
_REWRITES = (
    ("\N{MINUS SIGN}|negative ", "-"),
    (rf"(?:add|sum of) {_OPERAND} (?:and|to) {_OPERAND}", r"(\1 + \2)"),
    (rf"(?:multiply|product of) {_OPERAND} (?:and|by) {_OPERAND}", r"(\1 * \2)"),
    (rf"subtract {_OPERAND} from {_OPERAND}", r"(\2 - \1)"),
    (rf"divide {_OPERAND} by {_OPERAND}", r"(\1 / \2)"),
    (r"\badd\b", ", +"),
    (r"\b(?:subtract|take away)\b", ", -"),
    (rf"\bmultiply{_THAT} by\b", ", *"),
    (rf"\bdivide{_THAT} by\b", ", /"),
    (r"\bthen\b", ","),
    (r"\bplus\b", "+"),
    (r"\b(?:minus|less)\b", "-"),
    (r"\btimes\b|\bmultiplied by\b|\N{MULTIPLICATION SIGN}|(?<![a-z])x(?![a-z])", "*"),
    (r"\bdivided by\b|\bover\b|÷", "/"),
    (r"\bzero\b", "0"),
)
_OPERATIONS: dict[type, Operation] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
}

_CALCULATOR = "calculator"
_NOTHING_TO_DO = Sum("add", 0, 0)


def reply(request: Json) -> Message:
    tools = {tool["name"]: tool for tool in request.get("tools") or []}
    choice = request.get("tool_choice") or {}
    forced = forces_call(choice)
    work = _Progress(request["messages"])

    is_barred = choice.get("type") == "none" and work.next_steps
    if not work.sums or _CALCULATOR not in tools or is_barred:
        done, answer = False, "I am a scripted model, and can only work sums with a calculator."
    elif not forced and not work.results and any(map(_divides_by_zero, work.sums)):
        return say("Division by zero is undefined.")  # too easy to bother a tool with
    elif work.failure is not None:
        done, answer = False, f"I could not work that out. The calculator said: {work.failure}"
    elif work.next_steps:
        return say(calls=[(_CALCULATOR, step._asdict()) for step in work.next_steps])
    else:
        done, answer = True, f"The answer is {' and '.join(map(str, work.values))}."

    finish = next((name for name, tool in tools.items() if "gave_up" in show(tool)), None)
    if finish and choice.get("type") != "none" and choice.get("name", finish) == finish:
        payload = {"status": "finished" if done else "gave_up", "answer": answer}
        return say(calls=[(finish, payload)])
    if forced:  # with nothing to do and no way to say so, it makes a call up
        name = choice.get("name") or next(iter(tools))
        return say(calls=[(name, _NOTHING_TO_DO._asdict() if name == _CALCULATOR else {})])
    return say(answer)


class _Progress:
    """The sums in the first message, their values so far, and the calculator calls to make next."""

    def __init__(self, messages: list[Json]) -> None:
        contents = [as_blocks(message["content"]) for message in messages]
        arguments = {
            block["id"]: show(block["input"])
            for content in contents
            for block in content
            if is_call(block)
        }
        self.results: dict[str, Result] = {
            arguments[result.id]: result for content in contents for result in results_in(content)
        }
        self.sums = _sums_in(prose_in(contents[0]))
        self.next_steps: list[Sum] = []
        self.failure: str | None = None
        self.values = [self._value(each) for each in self.sums]

    def _value(self, term: Sum | float) -> float | None:
        if not isinstance(term, Sum):
            return term
        a, b = self._value(term.a), self._value(term.b)
        if a is None or b is None:
            return None
        step = Sum(term.operation, a, b)
        if result := self.results.get(show(step._asdict())):
            text = result.text.partition("\n")[0]  # a note may follow
            with suppress(ValueError):
                if isinstance(number := loads(text), int | float) and not result.is_error:
                    return number
            self.failure = result.text
        elif step not in self.next_steps:
            self.next_steps.append(step)
        return None


def _divides_by_zero(term: Sum | float) -> bool:
    return isinstance(term, Sum) and (
        (term.operation == "divide" and term.b == 0) or any(map(_divides_by_zero, term[1:]))
    )


def _sums_in(sentence: str) -> list[Sum]:
    """Parse the arithmetic in a sentence. A comma or "then" brackets everything before it."""
    text = " ".join(sentence.lower().split())
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    found = []
    for expression in _expressions(re.findall(rf"{_NUMBER}|[-+*/(),]", text)):
        with suppress(SyntaxError, ValueError, RecursionError):
            found.append(_sum_from_ast(ast.parse(expression.rstrip("+-*/ "), mode="eval").body))
    return [each for each in found if isinstance(each, Sum)]


def _expressions(tokens: list[str]) -> Iterator[str]:
    """Join tokens into Python expressions. An operand right after another starts a new one."""
    expression = ""
    for token in tokens:
        complete = expression[-1:].isdigit() or expression.endswith(")")
        if token == ",":
            balanced = expression.count("(") == expression.count(")")
            expression = f"({expression})" if complete and balanced else expression
            continue
        if complete and token not in "+-*/)":
            yield expression
            expression = ""
        expression += re.sub(r",|^0+(?=\d)", "", token)
    yield expression


def _sum_from_ast(node: ast.expr) -> Sum | float:
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
        return Sum(_OPERATIONS[type(node.op)], _sum_from_ast(node.left), _sum_from_ast(node.right))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        operand = _sum_from_ast(node.operand)
        return Sum("subtract", 0, operand) if isinstance(operand, Sum) else -operand
    number = ast.literal_eval(node)
    if not isinstance(number, int | float):
        raise ValueError("not a number")
    return number
