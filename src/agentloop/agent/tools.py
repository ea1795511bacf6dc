"""Turns Python functions into tools, and loads those that `--tools` names."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

import pydantic
from pydantic_core import to_json

from agentloop.capture.sdk.versions import require_recent_anthropic
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import Call, result_block
from agentloop.trace.jsontext import Json

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "__agentloop_tool__"


def tool(function: Function) -> Function:
    """Mark a function, sync or async, as a tool. It stays an ordinary function.

    The model is told its name, its docstring, and a schema made from its type hints.
    `--tools` takes the marked functions of a file, or all the public ones if none is marked.
    """
    setattr(function, _MARK, True)
    return function


@dataclass(frozen=True)
class Tool:
    """A tool's definition for the model, and the function that runs its calls."""

    definition: Json
    perform: Callable[[Call], Any]
    """Returns the result block, or a coroutine that does. It may raise."""

    @property
    def name(self) -> str:
        return str(self.definition["name"])

    @staticmethod
    def of(function: Callable[..., Any], name: str | None = None) -> "Tool":
        """Build a tool from a function's signature and docstring."""
        try:
            from anthropic.lib.tools import BetaFunctionTool
        except ImportError:
            require_recent_sdk()
            raise

        label = getattr(function, "__name__", repr(function))
        if inspect.isasyncgenfunction(function):
            raise AgentloopError(f"{label} cannot be a tool: it must return its result, not yield.")
        if hasattr(function, "__wrapped__"):  # pydantic refuses objects such as `@cache` makes
            decorated = function
            function = wraps(decorated)(lambda **arguments: decorated(**arguments))
        try:
            definition: Json = dict(BetaFunctionTool(function, name=name).to_dict())
        except (pydantic.PydanticUserError, NameError, AttributeError) as error:
            reason = str(error).partition(". ")[0].partition("\n")[0]
            raise AgentloopError(f"{label} cannot be a tool: {reason}") from None
        if definition["input_schema"].get("type") != "object":
            raise AgentloopError(f"{label} cannot be a tool: every parameter must take a keyword.")
        typed = pydantic.validate_call(function)  # turns JSON into dates, enums and models

        def perform(call: Call) -> Any:
            value = typed(**call.arguments)
            return (_await_result if inspect.isawaitable(value) else _result)(call, value)

        return Tool(definition, perform)


def require_recent_sdk() -> None:
    """Raise if the anthropic SDK, which also makes the tools' schemas, is too old for the loop."""
    require_recent_anthropic("the built-in loop", "an agentloop installed by pipx or uv tool")


async def _await_result(call: Call, value: Any) -> Json:
    return _result(call, await value)


def _result(call: Call, value: object) -> Json:
    text = value if isinstance(value, str) else to_json(value, fallback=str).decode()
    return result_block(call.id, escape_surrogates(text))


def escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which file names and arguments can hold but UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()


def check_names(names: list[str]) -> None:
    """Raise if a tool name is one that the API would reject, or is used twice."""
    for name in names:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
            raise AgentloopError(
                f"{name!r} cannot name a tool: use 1 to 64 ASCII letters, digits, _ or -."
            )
        if names.count(name) > 1:
            raise AgentloopError(f"Two tools are named {name!r}. Tool names must be unique.")


def finish(status: Literal["finished", "gave_up"], answer: str) -> str:
    """End the run. Call this once, when the task is done or cannot be done.

    Args:
        status: Whether the task was done.
        answer: The final answer, or what stood in the way.
    """
    return "The run is over."


def load_tools(name: str) -> list[Callable[..., Any]]:
    """Return a file's or module's `@tool` functions or, if it has none, its public functions."""
    if not name.endswith(".py") and ("/" in name or name.startswith(".")):
        raise AgentloopError(f"--tools takes a FILE.py or a module's name, and {name} is neither.")
    try:
        module = _import_file(Path(name)) if name.endswith(".py") else _import(name)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
        why = f"{type(error).__name__}: {error}{where}"
        raise AgentloopError(f"cannot load tools from {name}: {why}") from None
    members = vars(module).items()
    functions = [value for _, value in members if getattr(value, _MARK, None) is True] or [
        value
        for key, value in members
        if key[0] != "_" and inspect.isroutine(value) and value.__module__ == module.__name__
    ]
    if not functions:
        raise AgentloopError(f"{name} has no tools. Define a typed, documented function in it.")
    return list(dict.fromkeys(functions))


def _import(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` does
    return import_module(name)


def _import_file(path: Path) -> ModuleType:
    # Under a name of its own, so that a file called `calendar.py` displaces no loaded module.
    spec = spec_from_file_location(f"agentloop_tools_{path.stem}", path)
    assert spec is not None and spec.loader is not None  # noqa: PT018
    sys.path.append(str(path.resolve().parent))  # for the files beside it
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
