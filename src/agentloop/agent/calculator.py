"""The built-in calculator tool. It does one operation per call, so a sum takes several turns."""

import operator
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import WithJsonSchema

Operation = Literal["add", "subtract", "multiply", "divide"]
Number = Annotated[int | float, WithJsonSchema({"type": "number"})]  # keeps long integers exact

_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


def calculator(operation: Operation, a: Number, b: Number) -> str:
    """Do one arithmetic operation on two numbers. For a longer sum, call it once per step.

    Args:
        operation: What to do with a and b.
        a: The left operand.
        b: The right operand.
    """
    if operation == "divide" and b == 0:
        raise ZeroDivisionError("division by zero is undefined, so trying again cannot help")
    # From the decimal spelling, so that 0.1 + 0.2 is 0.3.
    value = _OPERATORS[operation](Fraction(str(a)), Fraction(str(b)))
    return str(value.numerator if value.denominator == 1 else float(value))
