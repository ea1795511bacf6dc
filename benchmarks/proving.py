"""For how many labelled runaways `prove` builds requests that the strict servers accept.

    python benchmarks/proving.py FOLDER...

Each folder has a `labels.jsonl`. A runaway counts if the control and every remedy are accepted.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from loopback import KEY, Loopback
from providers import Provider

from agentloop.apis.base import Api
from agentloop.apis.registry import APIS
from agentloop.capture.limits import Limits
from agentloop.errors import AgentloopError
from agentloop.replay.budget import with_caps
from agentloop.replay.fork import ForkPoint
from agentloop.replay.prove.samples import Sampler
from agentloop.replay.prove.trial import Trial
from agentloop.replay.recorded import LoadedLog


def runaways(folder: Path) -> Iterator[tuple[LoadedLog, int | None]]:
    for label in map(json.loads, (folder / "labels.jsonl").read_text().splitlines()):
        if label["state"] == "runaway":
            log = LoadedLog.load(str(folder / label["file"]), lambda _: None)
            if log.run(label.get("run") or 0).turn_places:
                yield log, label.get("run")


def fault(log: LoadedLog, run: int | None, api: Api) -> str | None:
    with TemporaryDirectory() as folder:
        sampler = Sampler(Limits(), to_the_end=False, shared={}, api=api)
        try:
            point = ForkPoint.choose(log, run, None, [], deep=True, api=api)
            trial = Trial(point, sampler, {}, with_caps(Limits(), 1000, 10**9), Path(folder))
            trial.sample(1, lambda: None)
        except AgentloopError as error:
            return str(error)
        finally:
            sampler.close()
        return next((each.failure for each in trial.sampling.samples if each.failure), None)


def main(*folders: str) -> None:
    runs = [each for folder in folders for each in runaways(Path(folder))]
    with Loopback("Done.") as anthropic, Provider("Done.") as others:
        os.environ |= others.variables
        os.environ |= {"ANTHROPIC_BASE_URL": anthropic.url, "ANTHROPIC_API_KEY": KEY}
        for api in APIS:
            faults = [(log.source, why) for log, run in runs if (why := fault(log, run, api))]
            print(f"{api.name}: {len(runs) - len(faults)} of {len(runs)} accepted", flush=True)
            for source, why in faults:
                print(f"  {source}: {why[:200]}")
            anthropic.requests.clear()
            others.seen.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
