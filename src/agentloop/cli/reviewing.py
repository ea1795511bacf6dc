"""Running reviews for the CLI: printing their expected cost, progress and failures."""

import logging
from collections import Counter
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from agentloop.agent.run import raising_on_sigterm, signal_behind
from agentloop.batch import LogResult
from agentloop.cli.console import progress_bar, tell, warn
from agentloop.diagnosis.per_run import Engines
from agentloop.diagnosis.settings import Settings, load_settings
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.present import wording
from agentloop.replay.fork import ForkPoint
from agentloop.replay.spending import ForkLimits
from agentloop.report.proof import cost_text
from agentloop.review.answer import Change
from agentloop.review.brief import Brief, verdict_and_brief
from agentloop.review.reviewer import Reviewer, ReviewOptions
from agentloop.review.verdicts import masked, to_review, with_review, with_reviews
from agentloop.trace.events import OUR_FORMAT
from agentloop.trace.text import count, dollars, printable


class ReviewedLogs(NamedTuple):
    results: list[LogResult]
    failures: int
    """How many runs should have had a review, and have none."""
    signalled: int | None
    """The signal that cut the reviews short, if one did."""


class Suggestions(NamedTuple):
    verdict: Verdict
    changes: tuple[Change, ...]
    limits: ForkLimits
    """What the review has left of the caps."""


def review_logs(
    results: list[LogResult], options: ReviewOptions, settings: Settings
) -> ReviewedLogs:
    runs, signalled = to_review(results), None
    reviewer = Reviewer(runs, options)
    try:
        _ask(reviewer)
    except (KeyboardInterrupt, SystemExit) as interruption:
        signalled = signal_behind(interruption)
    reviews = reviewer.reviews()
    missing = [(verdict, brief) for verdict, brief in runs if brief.digest not in reviews]
    _warn_of_failures(missing, reviewer)
    return ReviewedLogs(
        [with_reviews(result, reviews, settings) for result in results], len(missing), signalled
    )


def suggest_changes(point: ForkPoint, options: ReviewOptions) -> Suggestions:
    """Have the run of a fork reviewed, and ask for changes to test."""
    settings, source = load_settings(), point.log.source
    engines = Engines(settings, lambda engine: verdict_and_brief(engine, source, OUR_FORMAT))
    ((_, brief),) = engines.read(masked(point.logged))
    if brief is None:
        raise AgentloopError(f"{source}: the run finished and is sound, so it is never reviewed.")
    reviewer = Reviewer([(point.verdict, brief)], options._replace(wants_changes=True))
    _ask(reviewer)
    if not (reviewed := reviewer.reviewed.get(brief.digest)):
        raise AgentloopError(f"the run got no review: {reviewer.failures[brief.digest]}")
    limits = options.limits
    assert limits.max_cost is not None
    left = replace(limits, max_cost=max(limits.max_cost - reviewer.usd, 1e-9))
    if left.max_unpriced_tokens and reviewer.questions and reviewed.review.usd is None:
        tokens = left.max_unpriced_tokens - (reviewed.review.tokens or reviewer.expected()[0])
        left = replace(left, max_unpriced_tokens=max(tokens, 1))
    verdict = with_review(point.verdict, brief, reviewed.review, settings)
    return Suggestions(verdict, reviewed.changes, left)


def _ask(reviewer: Reviewer) -> None:
    logging.getLogger("agentloop").setLevel(logging.ERROR)  # or each request would report itself
    if kept := len(reviewer.reviewed):
        tell(f"{count(kept, 'review')} kept from before, at no cost.")
    if not (asked := len(reviewer.questions)):
        return
    readers, cost = ", ".join(reviewer.readers), cost_text(*reviewer.expected())
    tell(printable(f"Sending {count(asked, 'brief')} to {readers}. Expected cost: {cost}."))
    with closing(reviewer), raising_on_sigterm(), progress_bar("Reviewing", asked) as advance:
        reviewer.ask(advance)
    if reviewer.usd:
        tell(f"Spent {dollars(reviewer.usd)}.")


def _warn_of_failures(missing: list[tuple[Verdict, Brief]], reviewer: Reviewer) -> None:
    """Print each reason for a missing review once, with the first run that it applies to."""
    reasons = [reviewer.failures.get(brief.digest, "it was interrupted.") for _, brief in missing]
    for reason, runs in Counter(reasons).items():
        first = wording.place(missing[reasons.index(reason)][0])
        others = f" and {count(runs - 1, 'more run')}" * (runs > 1)
        warn(wording.inline(f"no review of {first}{others}: {reason}"))
