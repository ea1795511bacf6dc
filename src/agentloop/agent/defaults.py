"""The loop's defaults, in their own module so that `--help` need not load the SDK.

`docs/loop.md` gives the reason for each.
"""

from typing import Literal

ToolChoice = Literal["auto", "first", "always"]

MODEL = "claude-haiku-5-5"
MODELS = {
    "anthropic": MODEL,
    "openai-chat": "gpt-5.4-mini",
    "openai-responses": "gpt-5.4-mini",
    "gemini": "gemini-3.8-flash",
}
"""The default model for each API."""
MAX_STEPS = 25
DEADLINE = 600.0
TOOL_TIMEOUT = 60.0
MAX_TOKENS = 8192
MAX_COST = 2.0
"""Dollars for one `fork` or `prove`."""
MAX_UNPRICED_TOKENS = 1_000_000
"""Tokens for one `fork` or `prove`, of models with no known price."""
SAMPLES = 12
"""Samples per arm of `prove`: enough to tell 9 stuck in 10 from 2 in 10, among three arms."""


def tool_choice(chosen: ToolChoice | None, *, own_tools: bool) -> ToolChoice:
    """Return `chosen`, or a default that forces a first calculator call, which models skip."""
    return chosen or ("auto" if own_tools else "first")
