"""The providers' APIs on loopback, as strict as the real ones, with a scripted model.

    with Provider(calls(("search", {"query": "x"})), "Done.", reasoning=True) as api:
        cli(..., env=api.env)
    api.seen, api.rejected

The number of assistant turns already in a conversation picks the step, and the last step repeats,
so concurrent runs and forks need no care. A step is text, `calls(...)`, an error status, or a
function from a `View` to any of those.

Nothing here imports agentloop, since this is the independent check of what it reads and writes.
"""

from providers.model import View, calls
from providers.server import AZURE_KEY, GEMINI_KEY, OPENAI_KEY, Provider

__all__ = ["AZURE_KEY", "GEMINI_KEY", "OPENAI_KEY", "Provider", "View", "calls"]
