"""Runs to review, and a reviewer's answers."""

import json

from runs import TOPICS, Run, about

MODEL = "claude-haiku-4-5"
ROOT, FIX = "The index holds no policies.", "Search the handbook in its place."
QUOTES = [(6, about(0))]


def wandering(first=0):
    """Every call and every result is new, so the rules find nothing. The searches start at 5."""
    run = Run()
    for number in range(first, first + 8):
        run.search(about(number), query=TOPICS[number % len(TOPICS)])
    return run.end("capped", "max_steps")


def answer(state="runaway", quotes=QUOTES, **fields):
    accusation = {"cause": "other", "onset": 5, "fix": FIX}
    return json.dumps(
        {
            "quotes": [{"message": message, "text": text} for message, text in quotes],
            "root": ROOT,
            "state": state,
            **(accusation if state == "runaway" else dict.fromkeys(accusation)),
            **fields,
        }
    )
