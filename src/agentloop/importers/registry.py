"""Every format that is read."""

from agentloop.importers import (
    atif,
    cassette,
    chat,
    claude_code,
    codex,
    har,
    inspect_ai,
    mini_swe_agent,
    reformatted,
    swe_agent,
    tau2,
)

# The first that detects a file reads it. Most formats hold chat messages, so plain chat is last.
FORMATS = (
    reformatted.TRACE,
    har.HAR,
    cassette.CASSETTE,
    claude_code.TRANSCRIPT,
    claude_code.STREAM_JSON,
    codex.CODEX,
    atif.ATIF,
    inspect_ai.INSPECT,
    tau2.TAU2,
    mini_swe_agent.MINI_SWE_AGENT,
    swe_agent.SWE_AGENT,
    chat.RESPONSES,
    chat.ANTHROPIC_CHAT,
    chat.OPENAI_CHAT,
)
