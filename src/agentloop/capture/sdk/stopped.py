"""Defines `agentloop.Stopped`, which tells our refusals apart from the provider's own errors."""

from functools import cache

from agentloop.diagnosis.verdict import Verdict


class Stopped(Exception):  # noqa: N818 - the agent was stopped, which is no fault in its request
    """The guard or a limit has ended the run. It is also the SDK's own error for a bad request."""

    verdict: Verdict
    """The run's verdict when it ended."""


def as_stopped(error: Exception, verdict: Verdict | None) -> Exception:
    """Make an SDK error an instance of `Stopped` too, if there is a verdict, and return it."""
    if verdict is not None:
        error.__class__ = _stopped_subclass(error.__class__)  # type: ignore[arg-type]
        assert isinstance(error, Stopped)
        error.verdict = verdict
    return error


@cache
def _stopped_subclass(kind: type[Exception]) -> type[Exception]:
    """Return a subclass of `kind` and `Stopped`. It keeps the name, which frameworks check."""
    members = {"__module__": kind.__module__, "__reduce__": _reduce_to_stopped}
    return type(kind.__name__, (kind, Stopped), members)


def _reduce_to_stopped(error: Stopped) -> tuple[object, ...]:
    """Pickle the error as a plain `Stopped`. A pool cannot unpickle an SDK's error, and hangs."""
    return Stopped, (str(error),), {"verdict": error.verdict}
