"""The list of supported log formats, in the order in which detection tries them."""

from agentloop.importers import atif, cassette, chat, har, inspect_ai, reformatted, tau2
from agentloop.importers.coding_agents import (
    claude_code,
    cline,
    codex,
    copilot,
    cursor,
    gemini_cli,
    goose,
    opencode,
    openhands,
    openhands_sdk,
    pi,
    swe_agent,
)
from agentloop.importers.frameworks import (
    ai_sdk,
    autogen,
    gemini,
    langchain,
    pydantic_ai,
    smolagents,
)
from agentloop.importers.tracing import exported, langfuse, langsmith

SPAN_FORMATS = (langfuse.LANGFUSE, langsmith.LANGSMITH, exported.OTEL)

# The first format that detects a file reads it, so one that holds another's messages comes first.
FORMATS = (
    reformatted.TRACE,
    har.HAR,
    cassette.CASSETTE,
    atif.ATIF,
    inspect_ai.INSPECT,
    tau2.TAU2,
    *SPAN_FORMATS,
    cursor.STREAM_JSON,
    cursor.TRANSCRIPT,
    claude_code.TRANSCRIPT,
    claude_code.STREAM_JSON,
    codex.CODEX,
    codex.CODEX_EXEC,
    copilot.COPILOT,
    gemini_cli.SESSION,
    gemini_cli.STREAM_JSON,
    opencode.EXPORT,
    opencode.STREAM,
    pi.PI,
    swe_agent.MINI_SWE_AGENT,
    swe_agent.SWE_AGENT,
    openhands.OPENHANDS,
    openhands_sdk.OPENHANDS_SDK,
    goose.GOOSE,
    smolagents.SMOLAGENTS,
    smolagents.SMOLAGENTS_MESSAGES,
    ai_sdk.AI_SDK_STEPS,
    gemini.ADK,
    autogen.AUTOGEN,
    langchain.LANGCHAIN_STEPS,
    langchain.LANGCHAIN,
    pydantic_ai.PYDANTIC_AI,
    ai_sdk.AI_SDK,
    gemini.GEMINI_CONTENTS,
    chat.CONVERSE,
    chat.SHAREGPT,
    cline.CLINE,
    chat.RESPONSES,
    chat.ANTHROPIC_CHAT,
    chat.OPENAI_CHAT,
)
