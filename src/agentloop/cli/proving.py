"""Running a `prove` trial for the CLI: printing its expected cost, progress and result."""

import logging
import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from pathlib import Path

from agentloop.agent.run import raising_on_sigterm, signal_behind
from agentloop.capture.limits import Limits
from agentloop.cli.console import progress_bar, tell, warn
from agentloop.errors import AgentloopError
from agentloop.present.terminal import Terminal
from agentloop.replay.fork import ForkPoint
from agentloop.replay.prove.arms import Arm, control_of
from agentloop.replay.prove.samples import Sampler
from agentloop.replay.prove.trial import Trial
from agentloop.report.proof import cost_text, proof_json, proof_text
from agentloop.review.answer import Change
from agentloop.review.arms import suggested_arms
from agentloop.trace.jsontext import Json
from agentloop.trace.secrets import Masker, uniform_placeholder
from agentloop.trace.text import count, one_line, printable


def run_trial(
    point: ForkPoint,
    sampler: Sampler,
    changes: Json,
    limits: Limits,
    samples: int,
    output: Path | None,
    format: str,
    fork: list[str],
    suggested: Sequence[Change] = (),
) -> int:
    """Run a trial, print its result, and return the exit status."""
    logging.getLogger("agentloop").setLevel(logging.ERROR)  # or each sample would report itself
    if output and (output.is_file() or [*output.glob("control-0.*"), *output.glob("probe-0.*")]):
        raise AgentloopError(
            f"{output} is in use, and samples never overwrite. Choose a new folder."
        )
    arms = _suggested_arms(suggested, point, sampler)
    # What the user's tools print is no part of the result.
    with closing(sampler), redirect_stdout(sys.stderr), raising_on_sigterm():
        trial, signalled = Trial(point, sampler, changes, limits, output, arms), None
        trial.require_room(samples)
        try:
            _announce(trial, samples)
            if trial.probe_program():
                _announce(trial, samples)
            if trial.changed_code and suggested:
                tell("The reviewer's changes are for the recorded code, and are not tested.")
            with progress_bar("Sampling", samples * len(trial.arms)) as advance:
                trial.sample(samples, advance)
        except (KeyboardInterrupt, SystemExit) as interruption:
            trial.sampling.abandon()
            signalled = signal_behind(interruption)
            if not trial.count(trial.arms[0]).replies:
                raise
        proof = trial.proof()
    _print_sample_notes(trial, output)
    if format == "json":
        print(proof_json(proof))
    else:
        terminal = Terminal.of(sys.stdout)
        print(proof_text(proof, trial.arms, fork, terminal, ran_code=sampler.job is not None))
    return 128 + signalled if signalled else int(proof.conclusion != "helps")


def _suggested_arms(changes: Sequence[Change], point: ForkPoint, sampler: Sampler) -> list[Arm]:
    if not changes:
        return []
    agent = sampler.fork(control_of(point)).agent
    arms, left_out = suggested_arms(
        changes, point, agent, has_program=bool(sampler.job), has_tools=bool(sampler.functions)
    )
    for change in left_out:
        warn(f"the reviewer's {change.kind} cannot be tested here: {one_line(change.text, 200)}")
    return arms


def fork_command(point: ForkPoint, sampler: Sampler, tools: str | None) -> list[str]:
    """Return the `agentloop fork` command that takes one more control sample, without secrets."""
    words = ["agentloop", "fork", point.log.source]
    words += ["--run", str(point.run.start.run)] if len(point.log.runs) > 1 else []
    words += ["--turn", str(point.turn)]
    url, job = sampler.base_url, sampler.job
    named = [sampler.api] if sampler.api else job.options.apis if job else []
    words += (word for api in named for word in ("--api", api.name))
    if job:
        words += (word for host in job.options.hosts for word in ("--host", host))
        words += [] if job.options.intercept else ["--no-intercept"]
    given = {
        "--model": sampler.shared.get("model"),
        # Left out, it would send the pasted command to the provider.
        "--base-url": "URL" if url and set(url) & set("@?") else url,
        "--tools": tools,
    }
    words += (word for option, value in given.items() if value for word in (option, value))
    return [*words, "--", *Masker(uniform_placeholder).value(job.command)] if job else words


def _announce(trial: Trial, samples: int) -> None:
    """Print the arms that are about to be sampled, and their expected cost."""
    if trial.changed_code:
        tell(
            f"Your {trial.changed_code} did not behave as recorded, so that is the change to test."
        )
    point, cost = trial.arms[0].point, cost_text(*trial.expected(samples))
    names = ", ".join(arm.name for arm in trial.arms)
    tell(
        printable(
            f"Asking turn {point.turn} again of {one_line(trial.model)}, at {trial.server}: "
            f"{count(samples, 'sample')} each of {names}.\nExpected cost: {cost}.\n"
        )
    )
    if not (point.stall or point.verdict.rule == "forced-tool-choice"):
        warn("the model does not repeat itself there, so the control is unlikely to be stuck.")


def _print_sample_notes(trial: Trial, output: Path | None) -> None:
    sampling = trial.sampling
    if failures := [sample.failure for sample in sampling.samples if sample.reaction == "failed"]:
        last = one_line(str(failures[-1]), 200)
        warn(f"{count(len(failures), 'sample')} failed and counted for nothing. The last: {last}")
    counted = (sample for arm in trial.arms for sample in sampling.taken[arm.name])
    if early := sum(sample.reaction != "failed" and not sample.replies for sample in counted):
        warn(f"in {count(early, 'sample')} the program left the run before that turn.")
    if sampling.cut_short:
        warn(
            f"{sampling.cut_short} ended the trial after {count(len(sampling.samples), 'sample')}."
        )
    if output:
        tell(printable(f"Samples: {output}"))
