import os
from pathlib import Path

import pytest
from sample_logs import KEY, sound

from agentloop.batch import diagnose_log, sweep
from agentloop.diagnosis.settings import Settings
from agentloop.errors import AgentloopError
from agentloop.importers.sources import find_sources


def test_a_fault_of_ours_hides_no_other_file():
    def examine(log, settings):
        if log.source == "b.jsonl":
            raise KeyError(KEY)
        return diagnose_log(log, settings)

    sources = find_sources(sound(f"{name}.jsonl") for name in "abc")
    first, second, third = sweep(sources, Settings(), 1, examine)
    assert (len(first.verdicts), len(second.verdicts), len(third.verdicts)) == (1, 0, 1)
    assert second.error.startswith("b.jsonl: a fault in agentloop")
    assert KEY not in second.error


def test_warnings_are_few_and_an_empty_trace_gets_one():
    Path("a.jsonl").write_text('{"type": "trace", "version": 1}\n' + "junk\n" * 30)
    (reading,) = sweep(find_sources(["a.jsonl"]), Settings())
    first, second, *_, last = reading.warnings
    assert (first, last) == ("a.jsonl: it holds no run", "a.jsonl: and 21 more warnings")
    assert second.startswith("a.jsonl: line 2: damaged")


def test_workers_take_only_a_few_files_ahead():
    sources = iter(list(find_sources([sound("a.jsonl")] * 100)))
    readings = sweep(sources, Settings(), 2)
    assert next(readings).verdicts[0].outcome == "finished"
    readings.close()
    assert len(list(sources)) > 80


def test_a_worker_that_dies_is_an_error_and_no_hang():
    sources = find_sources([sound("a.jsonl")] * 3)
    with pytest.raises(AgentloopError, match="fewer --jobs"):
        list(sweep(sources, Settings(), 2, _Fatal()))


class _Fatal:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (1,)
