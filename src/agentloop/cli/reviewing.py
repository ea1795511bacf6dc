"""Runs reviews for the CLI, and prints their expected cost, progress and failures."""

import logging
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from agentloop.agent.run import raising_on_sigterm, signal_behind
from agentloop.batch import LogResult
from agentloop.capture.limits import Limits
from agentloop.cli.console import progress_bar, tell, warn
from agentloop.diagnosis.settings import Settings, load_settings
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.importers.load import Log
from agentloop.present import wording
from agentloop.replay.fork import ForkPoint
from agentloop.report.proof import cost_text
from agentloop.review.answer import Change
from agentloop.review.reviewer import Reviewer, ReviewOptions
from agentloop.review.verdicts import masked, to_review, with_briefs, with_review, with_reviews
from agentloop.trace.text import count, dollars, printable


class Suggestions(NamedTuple):
    verdict: Verdict
    changes: tuple[Change, ...]
    limits: Limits
    """What the review has left of the caps."""


def review_logs(
    results: list[LogResult], options: ReviewOptions, settings: Settings
) -> tuple[list[LogResult], int]:
    """Add reviews to the results. Also return an exit status: 2 if any failed, or a signal's."""
    runs, status = to_review(results), 0
    reviewer = Reviewer(runs, options)
    try:
        _ask(reviewer)
    except (KeyboardInterrupt, SystemExit) as interruption:
        status = 128 + signal_behind(interruption)
    reviews = dict(reviewer.reviewed)  # after Ctrl-C, a request may still add its answer
    missing = defaultdict(list)
    for verdict, brief in runs:
        if brief.digest not in reviews:
            missing[reviewer.failures.get(brief.digest, "it was interrupted.")].append(verdict)
    for reason, (first, *others) in missing.items():
        more = f" and {count(len(others), 'more run')}" if others else ""
        warn(wording.inline(f"no review of {wording.place(first)}{more}: {reason}"))
    results = [with_reviews(result, reviews, settings) for result in results]
    return results, status or (2 if missing else 0)


def suggest_changes(point: ForkPoint, options: ReviewOptions) -> Suggestions:
    """Have the run of a fork reviewed, and ask for changes to test."""
    settings, source = load_settings(), point.log.source
    (brief,) = with_briefs(Log(source, events=masked(point.logged)), settings).briefs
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
