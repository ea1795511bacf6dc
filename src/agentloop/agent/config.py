"""Defines `Agent`, the built-in loop's configuration: a model, its instructions and its tools."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from agentloop.agent.calculator import calculator
from agentloop.agent.defaults import MAX_TOKENS, MODEL, TOOL_TIMEOUT, ToolChoice
from agentloop.agent.tools import Tool, check_names, finish
from agentloop.capture.limits import require_positive
from agentloop.errors import AgentloopError
from agentloop.trace.jsontext import Json
from agentloop.trace.toolbox import Toolbox


@dataclass(frozen=True, kw_only=True)
class Agent:
    model: str = MODEL
    system: str | list[Json] | None = None
    tools: tuple[Tool, ...] = ()
    server_tools: tuple[Json, ...] = ()
    """A forked run's nameless tool definitions, which its provider runs."""
    tool_choice: ToolChoice = "auto"
    forced_tool: str | None = None
    """The tool that a forced call must use, if a forked run named one."""
    finish_tool: str | None = None
    tool_timeout: float | None = TOOL_TIMEOUT
    max_tokens: int | None = MAX_TOKENS
    settings: Json = field(default_factory=dict)
    """Extra fields for each request, which a fork keeps from the original run."""

    def __post_init__(self) -> None:
        if self.tool_choice not in get_args(ToolChoice):
            raise AgentloopError(f"tool-choice is auto, first or always, not {self.tool_choice!r}.")
        require_positive("tool_timeout", self.tool_timeout)
        require_positive("max_tokens", self.max_tokens)

    @cached_property
    def definitions(self) -> list[Json]:
        return [*(tool.definition for tool in self.tools), *self.server_tools]

    @cached_property
    def toolbox(self) -> Toolbox:
        return Toolbox(self.definitions)

    def with_tools(self, functions: Iterable[Callable[..., Any]] | None) -> "Agent":
        """Return a copy with these tools (the calculator for None), plus its finish tool."""
        tools = list(map(Tool.of, [calculator] if functions is None else functions))
        if self.finish_tool and all(tool.name != self.finish_tool for tool in tools):
            tools.append(Tool.of(finish, name=self.finish_tool))
        check_names([tool.name for tool in tools])
        forced = next((tool.name for tool in tools if tool.name == self.forced_tool), None)
        return replace(self, tools=tuple(tools), forced_tool=forced)
