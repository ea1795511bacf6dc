"""The exception that agentloop raises for expected failures."""


class AgentloopError(Exception):
    """An expected failure. Its message names what went wrong, where, and what to do."""
