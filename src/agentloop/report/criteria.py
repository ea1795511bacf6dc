"""Which results fail the job, under `--fail-on` and `--baseline`."""

from typing import Literal, NamedTuple

from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.report.baseline import Baseline

FailOn = Literal["runaway", "unclear", "warning"]


class Criteria(NamedTuple):
    fail_on: FailOn = "runaway"
    """The mildest level that fails."""
    baseline: Baseline | None = None

    def fails(self, verdict: Verdict) -> bool:
        level = wording.level(verdict)
        if self.baseline and level == "warning" and not wording.has_own_warning(verdict):
            return False  # its sub-agent's problem may be known, so that run decides
        if self.baseline and verdict.runaway:
            return (verdict.signature or "") not in self.baseline.excused
        return wording.LEVELS.index(level) <= wording.LEVELS.index(self.fail_on)


DEFAULT_CRITERIA = Criteria()
