"""Checks that the anthropic SDK is recent enough for the built-in loop and the wrapper."""

import re

from agentloop.errors import AgentloopError

_OLDEST = (2, 18)


def require_recent_anthropic(user: str, alternative: str) -> None:
    """Raise if the SDK is too old. We install beside any version, since frameworks pin old ones."""
    import anthropic

    if tuple(map(int, re.findall(r"\d+", anthropic.__version__)[:2])) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise AgentloopError(
            f"{user} needs anthropic {oldest} or later, and {anthropic.__version__} is installed. "
            f"Upgrade it with: pip install 'anthropic>={oldest}'. If something here needs the "
            f"older one, use {alternative}."
        )
