"""Gives a log's verdicts their briefs, chooses which to review, and adds the reviews to them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from agentloop.batch import Examine, LogResult, diagnose_log, engines_for
from agentloop.diagnosis.advice import GENERAL_ADVICE_NOTE
from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.judgement import signature_of
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.subagents import mark_parents
from agentloop.diagnosis.verdict import REVIEWED, Finding, Review, Verdict
from agentloop.importers.load import Log
from agentloop.present import wording
from agentloop.review import store
from agentloop.review.answer import Reviewed
from agentloop.review.brief import Brief, verdict_and_brief
from agentloop.trace.events import OUR_FORMAT, Event
from agentloop.trace.secrets import Masker

_SUPERSEDED = ("possible-stall", "cap-while-progressing")


def masked(events: Iterable[Event]) -> Iterator[Event]:
    """Mask a log as a recording would have been, since a brief leaves the machine.

    This also catches a secret where it appears again without its label.
    """
    masker = Masker()
    masker.learn_environment(os.environ)
    return map(masker.event, events)


def with_briefs(log: Log, settings: Settings, examine: Examine = diagnose_log) -> LogResult:
    """Run `examine` on a log, and add a brief for each run that needs one."""
    engines = engines_for(log, settings, verdict_and_brief)
    events = log.events if log.format == OUR_FORMAT else masked(log.events)
    if examine is diagnose_log:  # these engines give the same verdicts, so no second set is needed
        result = LogResult(log.source, tuple(verdict for verdict, _ in engines.read(events)))
    else:
        log.events = engines.watching(events)
        result = examine(log, settings)
    briefs = (engines.concluded[verdict.run][1] for verdict in result.verdicts)
    return replace(result, briefs=tuple(briefs))


def to_review(results: Iterable[LogResult]) -> list[tuple[Verdict, Brief]]:
    """Choose the runs to review: one runaway per problem, then unclear, then unfinished ones."""
    pairs = [
        pair for result in results for pair in zip(result.verdicts, result.briefs, strict=True)
    ]
    chosen: dict[object, tuple[Verdict, Brief]] = {}
    for verdict, brief in sorted(pairs, key=lambda pair: wording.urgency(pair[0])):
        is_worth_it = verdict.runaway or (verdict.turns and not wording.has_accepted_loop(verdict))
        if brief and is_worth_it:
            # A run from a private server may be refused, so it stands for no other server's.
            problem = (verdict.signature, brief.hosts) if verdict.rule else brief.digest
            chosen.setdefault(problem, (verdict, brief))
    return list(chosen.values())


def with_reviews(
    result: LogResult, reviews: Mapping[str, Reviewed], settings: Settings
) -> LogResult:
    """Add reviews to a log's verdicts. `reviews` is keyed by the digest of the brief."""
    verdicts = (
        with_review(verdict, brief, reviews[brief.digest].review, settings)
        if brief and brief.digest in reviews
        else verdict
        for verdict, brief in zip(result.verdicts, result.briefs, strict=True)
    )
    return replace(result, verdicts=mark_parents(list(verdicts)))


def with_review(verdict: Verdict, brief: Brief, review: Review, settings: Settings) -> Verdict:
    """Return the verdict with this review, which can make the run a runaway.

    It never clears one, since a log can address the reviewer.
    """
    fix = verdict.fix and verdict.fix.removesuffix(GENERAL_ADVICE_NOTE).rstrip()
    verdict = replace(verdict, review=review, fix=fix)
    confirms_runaway = (
        review.state == "runaway" and review.verified and REVIEWED not in settings.ignore
    )
    if verdict.runaway or not confirms_runaway or not brief.onsets:
        return verdict
    cited = (review.onset, *sorted(quote.message for quote in review.quotes), max(brief.onsets))
    onset, wasted = next(brief.onsets[message] for message in cited if message in brief.onsets)
    summary = f"In a model's words: {review.root}"
    fix = f"In a model's words: {review.fix}" if review.fix else "The review gives no fix."
    cause = Finding(REVIEWED, "error", onset.message, max(brief.onsets), summary, fix)
    return replace(
        verdict,
        state="runaway",
        runaway=True,
        cause=review.cause,
        rule=REVIEWED,
        onset=onset,
        summary=summary,
        fix=fix,
        wasted=wasted,
        findings=(cause, *(each for each in verdict.findings if each.rule not in _SUPERSEDED)),
        silence=f'ignore = ["{REVIEWED}"]',
        command=brief.command and f"{brief.command} --review",
        tools=brief.tools,
        signature=signature_of(REVIEWED, str(review.cause), *brief.tools),
    )


def verdict_with_cached_review(
    engine: Engine, source: str, format: str, settings: Settings
) -> Verdict:
    """Return a run's verdict, with its newest cached review. No model is called."""
    if not store.folder().is_dir():
        return engine.verdict(source, format)
    verdict, brief = verdict_and_brief(engine, source, format)
    kept = brief and store.latest(brief)
    return with_review(verdict, brief, kept.review, settings) if brief and kept else verdict


def with_cached_reviews(log: Log, settings: Settings) -> LogResult:
    """Diagnose a log, and give each run its newest cached review."""
    engines = engines_for(log, settings, partial(verdict_with_cached_review, settings=settings))
    is_masked = log.format != OUR_FORMAT and store.folder().is_dir()  # as it was for its review
    events = masked(log.events) if is_masked else log.events
    return LogResult(log.source, tuple(engines.read(events)))
