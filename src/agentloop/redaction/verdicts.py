"""Gives a redacted run the original's verdict, so that redaction never makes a CI job pass."""

from msgspec.structs import replace

from agentloop.diagnosis.per_run import Engines
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.verdict import Verdict
from agentloop.trace.events import OUR_FORMAT

_HIDDEN = "Redaction hides what shows this."
_ADVICE = "Diagnose the log without --redact for the details."


def verdict_engines(settings: Settings) -> Engines[Verdict]:
    """Return engines that diagnose events as they pass, since stdin cannot be read twice."""
    return Engines(settings, lambda engine: engine.verdict("", OUR_FORMAT))


def agree(source: Verdict, redacted: Verdict) -> bool:
    """Whether two verdicts have the same `runaway`, cause and onset."""
    return all(
        getattr(source, name) == getattr(redacted, name) for name in ("runaway", "cause", "onset")
    )


def with_source_verdict(source: Verdict, redacted: Verdict) -> Verdict:
    """Return the source's verdict, with text that quotes only the redacted run."""
    is_alike = agree(source, redacted) and source.rule == redacted.rule
    shown = {(one.rule, one.first): one for one in redacted.findings}
    findings = tuple(
        shown.get((one.rule, one.first)) or replace(one, summary=_HIDDEN, fix=_ADVICE)
        for one in source.findings
    )
    verdict = replace(redacted, findings=findings, guard=source.guard, signature=source.signature)
    verdict = replace(verdict, state=source.state, ended_itself=source.ended_itself)
    if is_alike:
        return verdict
    if source.rule == redacted.rule:  # only the onset moved, so the words still hold
        return replace(verdict, onset=source.onset, wasted=source.wasted)
    return replace(
        verdict,
        runaway=source.runaway,
        cause=source.cause,
        rule=source.rule,
        onset=source.onset,
        wasted=source.wasted,
        summary=_HIDDEN if source.runaway else "Only its stand-ins look like a runaway.",
        fix=_ADVICE if source.runaway else None,
        evidence=(),
        assumed=None,
        silence=None,
        command=None,
        tools=redacted.tools if source.runaway else (),
    )
