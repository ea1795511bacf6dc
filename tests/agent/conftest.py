import pytest
from loopback import KEY, Loopback

import agentloop


@pytest.fixture
def play(monkeypatch):
    """Runs the loop against a strict server. Returns the result and the requests that it sent."""
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)

    def play(*steps, prompt="Go.", **options):
        with Loopback(*steps) as server:
            return agentloop.run(prompt, base_url=server.url, **options), server.requests

    return play
