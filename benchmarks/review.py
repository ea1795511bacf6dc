"""How much a model's review adds to the rules, on a labelled folder.

python benchmarks/review.py FOLDER ANSWERS [--model NAME --base-url URL]

Each labelled run that has a brief gets a file ANSWERS/NAME.prompt, with the very text that
`diagnose --review` would send. NAME tells nothing of the label. A model's reply belongs in
ANSWERS/NAME.reply. With --base-url, an OpenAI-compatible server is asked for the missing ones, in
the order of their names, through the real reviewer. Stop it at any time.

Then the replies are checked and applied as `--review` would, and compared with the labels. Every
run is reviewed here, and not just one of each problem.
"""

import argparse
import json
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from agentloop.apis.registry import api_named
from agentloop.cli.reading import read_all
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.verdict import Review, Verdict
from agentloop.report.totals import Counts
from agentloop.review.answer import INSTRUCTIONS, Answer, check_answer, parse_answer
from agentloop.review.brief import Brief
from agentloop.review.reviewer import Reviewer, ReviewOptions
from agentloop.review.verdicts import with_briefs, with_review

Labelled = tuple[dict, Verdict, Brief | None]


def labelled_runs(folder: Path) -> list[Labelled]:
    """Return each label with its run. One that names no run gets the file's likeliest runaway."""
    lines = (folder / "labels.jsonl").read_text("utf-8").splitlines()
    labels = [label for label in map(json.loads, lines) if label.get("state")]
    paths = sorted({str(folder / label["file"]) for label in labels})
    results = read_all(paths, Settings(), Counts(), jobs=1, examine=with_briefs, progress=False)
    by_path = {each.source: list(zip(each.verdicts, each.briefs, strict=True)) for each in results}
    found = []
    for label in labels:
        runs = by_path[str(folder / label["file"])]
        runs = [run for run in runs if label.get("run") in (None, run[0].run)]
        found.append((label, *max(runs, key=lambda run: (run[0].runaway, bool(run[1])))))
    return found


def ask(verdict: Verdict, brief: Brief, options: ReviewOptions) -> str:
    """Return the checked review as JSON, or why there is none."""
    with closing(Reviewer([(verdict, brief)], options)) as reviewer:
        reviewer.ask()
    if reviewed := reviewer.reviewed.get(brief.digest):
        return msgspec.json.encode(reviewed.review).decode()
    return reviewer.failures[brief.digest]


def review_in(reply: str, brief: Brief) -> Review | None:
    with suppress(ValueError):
        return msgspec.json.decode(reply, type=Review)
    with suppress(ValueError):
        return check_answer(parse_answer(reply, Answer), brief, "", None, None).review
    return None


def score(runs: list[Labelled], replies: dict[str, str]) -> None:
    counts: dict[str, Counter[str]] = {}
    for label, verdict, brief in runs:
        if brief and brief.digest not in replies:
            continue
        review = review_in(replies[brief.digest], brief) if brief else None
        after = with_review(verdict, brief, review, Settings()) if brief and review else verdict
        accuses = bool(review and review.state == "runaway")
        facts = {
            "runs": True,
            "with a brief": bool(brief),
            "with no usable answer": bool(brief and not review),
            "with quotations that fail": bool(review and not review.verified),
            "runaways by the rules": verdict.runaway,
            "runaways by the model": accuses,
            "of those, with quotations that fail": accuses and not review.verified,
            "of those, with a labelled cause": accuses and review.cause in label.get("causes", ()),
            "runaways by both together": after.runaway,
        }
        counts.setdefault(label["state"], Counter()).update(facts)
    for state, counted in counts.items():
        print(f"Labelled {state}:", *(f"  {n:4d} {fact}" for fact, n in counted.items()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("answers", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--base-url")
    given = parser.parse_args()
    options = ReviewOptions(given.model, api_named("openai-chat"), given.base_url)
    given.answers.mkdir(exist_ok=True)
    runs, replies = labelled_runs(given.folder), {}
    for _, verdict, brief in sorted((run for run in runs if run[2]), key=lambda run: run[2].digest):
        prompt = given.answers / f"{brief.digest[:10]}.prompt"
        prompt.write_text(f"{INSTRUCTIONS}\n\n{brief.text}\n", "utf-8")
        reply = prompt.with_suffix(".reply")
        if given.base_url and not reply.exists():
            reply.write_text(ask(verdict, brief, options), "utf-8")
        if reply.exists():
            replies[brief.digest] = reply.read_text("utf-8")
    score(runs, replies)


if __name__ == "__main__":
    main()
