"""Counts the labelled runs that keep their state, cause and onset under `--redact all`.

python benchmarks/redaction.py SHARED [KEYS]

It diagnoses each run as it is and as redacted, under KEYS random keys (default 3). This is what a
reader of the exported trace would get: a report is also held to the source's verdict, and is not
measured here. Logs that cannot be read are counted, and left out. It fails below 99%.
"""

import json
import sys
import time
from pathlib import Path

from agentloop.diagnosis.per_run import diagnose_events
from agentloop.diagnosis.settings import Settings
from agentloop.errors import AgentloopError
from agentloop.importers.load import events_at
from agentloop.redaction.redactor import Redaction
from agentloop.redaction.verdicts import agree

TARGET = 0.99


def labelled(shared: Path) -> dict[Path, set[int | None]]:
    """The runs of each file. None stands for all of them."""
    runs: dict[Path, set[int | None]] = {}
    for labels in sorted(shared.glob("*/labels.jsonl")):
        for label in map(json.loads, labels.read_bytes().splitlines()):
            runs.setdefault(labels.parent / label["file"], set()).add(label.get("run"))
    return runs


def main(shared: Path, keys: int = 3) -> str | None:
    settings, files = Settings(), labelled(shared)
    shares = []
    for _ in range(keys):
        redaction = Redaction.fresh("all", settings)
        kept, total, seconds, unread = [0, 0], [0, 0], 0.0, set()
        for path, runs in files.items():
            try:
                events = list(events_at(str(path), lambda _: None))
            except AgentloopError:
                unread.add(path)
                continue
            began = time.process_time()
            redacted = list(redaction.events(events))
            seconds += time.process_time() - began
            before, after = (diagnose_events(one, "", "", settings) for one in (events, redacted))
            for source, shown in zip(before, after, strict=True):
                if runs.isdisjoint((None, source.run)):
                    continue
                total[source.runaway] += 1
                kept[source.runaway] += agree(source, shown)
                if not agree(source, shown):
                    said = (
                        f"{one.rule} at {one.onset and one.onset.turn}" for one in (source, shown)
                    )
                    print(f"  {path.relative_to(shared)} run {source.run}:", " became ".join(said))
        shares.append(sum(kept) / sum(total))
        size = sum(path.stat().st_size for path in files.keys() - unread) / 1e6
        print(
            f"{sum(kept):,} of {sum(total):,} runs ({shares[-1]:.1%}), and {kept[1]} of {total[1]} "
            f"runaways; {seconds:.0f} s of CPU to redact {size:.0f} MB of logs; "
            f"{len(unread)} logs could not be read",
            flush=True,
        )
    return f"Below {TARGET:.0%}." if min(shares) < TARGET else None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), *map(int, sys.argv[2:])) if sys.argv[1:] else __doc__)
