"""Formats the result of `agentloop prove` as text or as JSON."""

import shlex
from collections.abc import Iterator

import msgspec

from agentloop.diagnosis.remedies import remedies_for
from agentloop.present import wording
from agentloop.present.facts import review_facts
from agentloop.present.joblog import inert
from agentloop.present.terminal import Terminal
from agentloop.replay.prove.arms import Arm
from agentloop.replay.prove.proof import ArmCount, Proof, fewest_samples
from agentloop.report.text import fact_lines
from agentloop.trace.text import count, dollars, printable


def proof_json(proof: Proof) -> str:
    """Return a proof as JSON, with control characters made visible, as JSON lets some through."""
    return msgspec.json.encode(wording.with_texts(proof, printable)).decode()


def proof_text(
    proof: Proof, arms: list[Arm], fork: list[str], terminal: Terminal, *, ran_code: bool
) -> str:
    """Format a proof for a terminal. `fork` is the command for one more unchanged sample."""
    point = arms[0].point
    where = wording.place(wording.shown(point.verdict))
    heading = wording.inline(f"{where}: turn {proof.turn}, asked again of {proof.model}")
    best = next((arm for arm in arms if arm.name == proof.best), None)
    parts = [
        [terminal.paint(inert(heading), "strong")],
        list(fact_lines(review_facts(wording.shown(point.verdict), whole=True), terminal)),
        terminal.table(list(_rows(proof)), "<>>>>><"),
        [
            line
            for text in proof.assumed
            for line in _wrapped(f"Assumed: {text}", terminal, "quiet")
        ],
        _wrapped(_spent_text(proof), terminal, "quiet"),
        _conclusion(proof, terminal),
    ]
    if point.is_fault_of_their_loop and not ran_code:
        advice = "The verdict's own fix is in your loop, and takes -- COMMAND to test"
        parts.append(_wrapped(f"{advice}: {point.verdict.fix}", terminal))
    if best and best.how:
        parts += _snippets_to_paste(best, fork, terminal)
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _rows(proof: Proof) -> Iterator[list[str]]:
    yield ["Arm", "Stuck", "Moved on", "Answered", "Failed", "p", ""]
    for arm in proof.arms:
        counts = map(str, (arm.moved_on, arm.answered, arm.failed))
        p = "" if arm.p is None else "<0.001" if arm.p < 0.001 else f"{arm.p:.3f}"
        yield [arm.name, _stuck(arm), *counts, p, "helps" * arm.helps]


def _conclusion(proof: Proof, terminal: Terminal) -> list[str]:
    control, *changes = proof.arms
    if best := next((arm for arm in changes if arm.name == proof.best), None):
        result = f"✓ {best.name} helps: {_stuck(best)} stuck, against {_stuck(control)} unchanged."
        caveats = [
            f"{best.answered} answered, rightly or not." * bool(best.answered),
            f"{best.moved_on} did something new, which need not solve the task."
            * bool(best.moved_on),
        ]
        return [
            *_wrapped(result, terminal, "sound"),
            *_wrapped(" ".join(caveats), terminal, indent=2),
        ]
    if proof.conclusion == "not_reproduced":
        result = f"? Not reproduced: unchanged, only {_stuck(control)} stuck."
        advice = (
            "The model leaves this turn by itself, so no change can be shown to help. Try a later "
            "--turn, and the model and the settings of the run."
        )
    else:
        result = f"✗ No change was shown to help. Unchanged, {_stuck(control)} stuck."
        advice = "Try a --note or a --result of your own."
        if min(arm.replies for arm in proof.arms) < (fewest := fewest_samples(len(changes))):
            advice = f"That takes at least {fewest} replies in each arm."
        elif any(arm.stuck * control.replies < control.stuck * arm.replies for arm in changes):
            advice = "The difference could be chance. More --samples would tell."
    return [*_wrapped(result, terminal, "warning"), *_wrapped(advice, terminal, indent=2)]


def _snippets_to_paste(arm: Arm, fork: list[str], terminal: Terminal) -> Iterator[list[str]]:
    """Yield the commands and the text that apply an arm's change, unwrapped for pasting."""

    def snippet(lead: str, text: str) -> list[str]:
        lines = printable(text).split("\n")
        return [
            *_wrapped(f"{lead}:", terminal),
            *(f"  {terminal.paint(inert(line), 'code')}" for line in lines),
        ]

    is_for_prove_only = "--" in fork and arm.settings  # `fork` edits no setting of a program's
    if (options := arm.fork_options) is not None and not is_for_prove_only:
        split = fork.index("--") if "--" in fork else len(fork)
        yield snippet(
            "To see one such run through", shlex.join([*fork[:split], *options, *fork[split:]])
        )
    if arm.point.note == remedies_for(arm.point.verdict.rule, arm.point.stall).note:
        yield snippet("To have the guard say it", "agentloop record --guard-mode steer -- COMMAND")
    yield snippet(arm.how, str(arm.change))


def cost_text(tokens: int, usd: float | None) -> str:
    """Return an expected cost in words."""
    price = "at a price that is not known" if usd is None else f"or {dollars(usd)}"
    return f"about {count(round(tokens, -2), 'token')}, {price}"


def _spent_text(proof: Proof) -> str:
    amounts = [proof.tokens and count(proof.tokens, "token"), proof.usd and dollars(proof.usd)]
    return f"Spent: {spent}." if (spent := ", ".join(each for each in amounts if each)) else ""


def _stuck(arm: ArmCount) -> str:
    return f"{arm.stuck} of {arm.replies}"


def _wrapped(text: str, terminal: Terminal, style: str | None = None, indent: int = 0) -> list[str]:
    return terminal.wrap(wording.inline(text), indent, style)
