"""A summary is a claim: each count and quotation in a verdict can be checked against the run."""

import json
import re
from itertools import pairwise
from operator import mul
from typing import NamedTuple

import pytest
from diagnosis.stories import (
    ERRORS,
    FACTS,
    HEALTHY,
    PAGES,
    RUNAWAYS,
    Call,
    Phrase,
    Story,
    Turn,
    anthropic_messages,
    calling,
    capped_trace,
    examples,
    noises,
    request_log,
    stamped,
    stories,
    verdict_on,
)
from hypothesis import given
from hypothesis import strategies as st

LONG_PAGE = "\n".join(f"  -  {fact.english}" for fact in FACTS)
LONG_COMMAND = "cd /srv/shop/backend/current && python manage.py export --table orders --as "
NOTHING = Call("search", {"query": "refunds"}, "[]")
TERMS = Call("read", {"path": "terms.md"}, LONG_PAGE)
DENIED = Call("read", {"path": "secret.md"}, ERRORS[0].english, failed=True)
AT_LIMIT = Call("send", {"to": "ann"}, "Error: tool call limit reached", failed=True)
NO_QUOTA = Call("translate", {"into": "fr"}, "Error: insufficient_quota", failed=True)
NO_TOOL = Call("lookup", {"topic": "terms"}, "Error: unknown tool", failed=True)
BAD_DATE = Call("book", {"day": "next week"}, "Error: invalid date format", failed=True)
REJECTED = Turn(prose="I would look it up.", reminder="Format error: give exactly one action.")
POLLING = [calling("status", {"job": "export"}, "The job is still running.")] * 24
CALLS = [
    AT_LIMIT,
    NO_QUOTA,
    NO_TOOL,
    BAD_DATE,
    NOTHING,
    Call("search", {"query": "Refunds?"}, "[]"),
    TERMS,
    Call("read", {"path": "blank.md"}, ""),
    DENIED,
    Call("bash", {"command": LONG_COMMAND + "csv"}, ERRORS[0].english, failed=True),
    Call("bash", {"command": LONG_COMMAND + "xml"}, f"{LONG_PAGE}\nKeyError: 'xml'", failed=True),
    Call("fetch", {"url": "shop/terms"}, ERRORS[2].english, failed=True),
    Call("fetch", {"url": "shop/terms"}, 'The page says "gone".'),
    Call("finish", {"answer": "A week."}, "Accepted."),
]
ODD_TURNS = [
    *(Turn((call,)) for call in CALLS),
    Turn((NOTHING, TERMS)),
    Turn((DENIED, DENIED)),
    Turn(prose="It takes\na week.", reminder="Reminder: you are not done."),
    Turn(prose="Shall I go on?", reminder="Yes."),
    REJECTED,
]


@st.composite
def runs(draw):
    """Loops and healthy stretches one after another, with stray turns and perhaps with noise."""
    shaped = stories(RUNAWAYS + HEALTHY, st.integers(3, 14), Phrase._fields)
    jumble = st.lists(st.sampled_from(ODD_TURNS), min_size=1, max_size=3)
    stretch = st.one_of(
        shaped.map(lambda story: story.turns),
        st.builds(mul, jumble, st.integers(3, 9)),
        st.sampled_from([POLLING, *([turn] * 8 for turn in ODD_TURNS)]),
    )
    turns = [turn for each in draw(st.lists(stretch, min_size=1, max_size=3)) for turn in each]
    for page in draw(st.lists(st.sampled_from(PAGES), max_size=3, unique=True)):
        stray = calling("browse", {"site": page}, f"All about the {page[::-1]} forest.")
        turns.insert(len(turns) - draw(st.integers(0, len(turns))), stray)
    return stamped(turns, draw(noises)) if draw(st.booleans()) else turns


formats = st.sampled_from([anthropic_messages, capped_trace, request_log])


CALL = r"\w+\(.*?\)"
WHEN = r"On (?:(\d+) of )?the (?:last )?(\d+) turns?(?: up to message (\d+))?"


def flat(text):
    return " ".join(text.split())


def is_excerpt(quoted, text):
    """An ellipsis stands for what was left out."""
    return flat(quoted.strip("…")) in flat(text)


def says(quoted, text):
    """Whether this is the text: all of a short one, or part of a long one. JSON goes unquoted."""
    if quoted in ("nothing", "an empty result"):
        return not text.strip()
    quoted = re.sub("^the (?:error|result) ", "", quoted)
    quoted = quoted[1:-1] if quoted.startswith('"') else quoted
    if text.startswith("{") and not quoted.startswith("{"):  # its fields, without their syntax
        return is_excerpt(quoted, in_words(json.loads(text)))
    return is_excerpt(quoted, text) if len(text) > 60 else quoted == flat(text)


def in_words(fields):
    return ", ".join(
        f"{key}: {json.dumps(value) if value == '' else value}" for key, value in fields.items()
    )


def describes(quoted, call):
    tool, arguments = quoted.removesuffix(")").split("(", 1)
    return tool == call.tool and is_excerpt(arguments, in_words(call.arguments))


def calls_in(turns):
    return [call for turn in turns for call in turn.calls]


def turn_at(message):
    return (message - 1) // 2


def is_outage(call):
    return call.meaning in ERRORS[2]


def is_sent_back(turn):
    return bool(turn.reminder)


class Span(NamedTuple):
    """The part of a run that a summary is about."""

    run: list[Turn]
    first: int = 0
    end: int | None = None

    @property
    def turns(self):
        return self.run[self.first : self.end]

    @property
    def calls(self):
        return calls_in(self.turns)

    def counted_turns(self, when, test):
        """Asserts that `when` counts the turns that pass `test`, and returns them."""
        times, size, message = re.fullmatch(WHEN, when).groups()
        until = self.run[: turn_at(int(message)) + 1] if message else self.run
        passing = list(filter(test, until[-int(size) :]))
        assert int(size) <= len(until)
        assert len(passing) == int(times or size)
        return passing

    def counted_calls(self, when, test):
        """The same for the turns with a call that passes. Returns those calls."""
        passing = self.counted_turns(when, lambda turn: any(map(test, turn.calls)))
        return list(filter(test, calls_in(passing)))


def times_made(span, call, answer, *, to_the_letter):
    """How often the call got that answer. A shortened quotation may have several readings."""
    made = [each for each in span.calls if describes(call, each)]
    readings = [each for each in made if says(answer, each.result)]
    if to_the_letter:
        return {made.count(each) for each in readings}
    return {sum(map(each.is_like, made)) for each in readings}


SLOTS = {
    "when": WHEN,
    "call": CALL,
    "other_call": CALL,
    "tool": r"\w+",
    "times": r"\d+",
    "size": r"\d+",
    "message": r"\d+",
}
CLAIMS = {}


def claim(sentence):
    """Registers the check of a sentence. A slot that `SLOTS` does not list takes any text."""
    pattern = re.sub(
        r"<(\w+)>", lambda slot: f"(?P<{slot[1]}>{SLOTS.get(slot[1], '.+?')})", sentence
    )
    return lambda check: CLAIMS.setdefault(pattern, check)


def check(summary, span):
    """A sentence with no check fails, so that new wording cannot slip through unchecked."""
    for pattern, check_it in CLAIMS.items():
        if found := re.fullmatch(pattern, summary):
            slots = found.groupdict()
            numbers = {name: int(text) for name, text in slots.items() if text.isdigit()}
            return check_it(span, **slots | numbers)
    pytest.fail(f"Nothing checks this claim: {summary}")


@claim(r"Stuck on <answer>\. <rest>\. (?=\d+ calls went round)<cycle>")
def cycle_of(span, answer, rest, cycle):
    check(f"Stuck on {answer}. {rest}", span)
    check(cycle, span)


@claim(r"<rest>\. New attempts, such as <call>, did not change that")
def new_attempts(span, call, rest):
    assert any(describes(call, each) for each in span.calls)
    check(rest, span)


@claim(r"An earlier loop wasted <size> turns?\. <rest>")
def escaped(span, size, rest):
    assert size == len(span.turns) - 1
    check(rest, span)


@claim(r"Stuck on <answer>\. <call> got nearly the same answer <times> times")
def repeated_with_noise(span, call, times, answer):
    assert times in times_made(span, call, answer, to_the_letter=False)


@claim(r"Stuck on <answer>\. <call> got it <times> times")
def repeated_to_the_letter(span, call, answer, times):
    assert times in times_made(span, call, answer, to_the_letter=True)


@claim(r"Stuck on <answer>\. <when> the model called <call>")
def repeated_with_other_results(span, when, call, answer):
    made = span.counted_calls(when, lambda each: describes(call, each))
    assert any(says(answer, each.result) for each in made)


@claim("<size> calls went round with nothing new: <listed>")
def cycle(span, size, listed):
    made, named = span.calls, re.findall(CALL, listed)
    assert len(set(named)) == len(named)
    assert len(named) < size if listed.endswith(", …") else len(named) == size
    assert size <= len({(call.tool, str(call.arguments)) for call in made})
    assert all(any(describes(quoted, call) for call in made) for quoted in named)


@claim(
    r"Stuck on <answer>\. <when> the model called <tool> in varying ways, "
    "as in <call> and <other_call>"
)
def reworded(span, when, tool, call, other_call, answer):
    made = span.counted_calls(when, lambda each: each.tool == tool)
    assert call != other_call
    assert all(any(describes(quoted, each) for each in made) for quoted in (call, other_call))
    assert any(says(answer, each.result) for each in made)


def about_the_last(sentence, test):
    """Registers a claim that counts the calls which pass `test`, and quotes the last of them."""

    @claim(rf"Stuck on <answer>\. <when> {sentence}")
    def check_it(span, answer, when, call=None):
        last = span.counted_calls(when, test)[-1]
        assert says(answer, last.result)
        assert call is None or describes(call, last)


about_the_last("the model tried again and it failed, lastly with <call>", is_outage)
about_the_last("a call was refused, and the loop went on", AT_LIMIT.is_like)
about_the_last("a call was refused, lastly <call>", NO_QUOTA.is_like)
about_the_last("the model called a tool that does not exist, as in <call>", NO_TOOL.is_like)
about_the_last("the arguments were invalid, as in <call>", BAD_DATE.is_like)


@claim(
    r"Stuck on <answer>\. <when> the model made calls that differ only in a number, such as <call>"
)
def counting(span, when, call, answer):
    """A page that was asked for before is a plain repeat."""
    pages = {}
    for each in calls_in(span.run):
        if "page" in each.arguments:
            pages.setdefault(each.arguments["page"], each)
    paged = span.counted_calls(when, lambda each: any(each is one for one in pages.values()))
    assert any(describes(call, each) and says(answer, each.result) for each in paged)


@claim(r"Stuck on the complaint <reminder>\. <when> the reply was rejected")
def rejected(span, when, reminder):
    refused = span.counted_turns(when, lambda turn: turn.prose == REJECTED.prose)
    assert says(reminder, refused[-1].reminder)


@claim(r"Stuck on <answer>\. <times> calls to <tools> got this error, the last being <call>")
def failed_alike(span, times, tools, answer, call):
    *_, last = (call for call in span.calls if says(answer, call.result))
    alike = [call for call in span.calls if call.meaning == last.meaning]
    assert (len(alike), {call.tool for call in alike}) == (times, set(tools.split(" or ")))
    assert says(answer, alike[-1].result)
    assert describes(call, alike[-1])


@claim(r"Stuck on the reminder <reminder>\. <when> the model answered and was sent back")
def sent_back(span, when, reminder):
    assert says(reminder, span.counted_turns(when, is_sent_back)[-1].reminder)


@claim("<when> both sides said what they had said before, such as <reply> and then <reminder>")
def exchanged(span, when, reply, reminder):
    talk = span.counted_turns(when, is_sent_back)
    assert any(says(reply, turn.prose) and says(reminder, turn.reminder) for turn in talk)


@claim(
    "<tool> succeeded at message <message> with <answer>, and the run went on for <size> more .*"
)
def finish_ignored(span, tool, message, answer, size):
    (call,) = span.run[turn_at(message)].calls
    assert turn_at(message) + size == span.first + len(span.turns) - 1
    assert (call.tool, call.failed) == (tool, False)
    assert says(answer, call.result)


@claim("Before the loop began, <call> failed with <answer>, and no call like it succeeded")
def lead_up(span, call, answer):
    assert any(
        each.failed and describes(call, each) and says(answer, each.result) for each in span.calls
    )


@claim(".* <times> of the last <size> (?:turns )?that were answered brought .*")
def share_of_the_last_turns(span, times, size):
    """What is new is a judgement, so only the bounds can be checked."""
    assert 0 < times <= size <= len(span.turns)


@claim(r"[\w ]+ after <size> turns? and <times> calls?\b.*")
def how_it_ended(span, size, times):
    assert (size, times) == (len(span.turns), len(span.calls))


def check_summaries(verdict, turns):
    check(
        verdict.summary.removesuffix("."), Span(turns, verdict.onset.turn if verdict.runaway else 0)
    )
    for finding in verdict.findings:
        assert 0 < finding.first <= finding.last <= 2 * len(turns)
        span = Span(turns, turn_at(finding.first), turn_at(finding.last) + 1)
        is_of_the_run = finding.rule in ("possible-stall", "cap-while-progressing")
        check(finding.summary.removesuffix("."), Span(turns) if is_of_the_run else span)


def check_evidence(evidence, turns, since):
    asked, answer = evidence.text.split(" → ")
    stall, shown = turns[since:], [turns[turn_at(message)] for message in evidence.messages]
    assert all(message % 2 and turn_at(message) >= since for message in evidence.messages)
    assert 0 < len(shown) <= evidence.times
    if reply := re.fullmatch("Replies such as (.+)", asked):
        assert any(says(reply[1], each.prose) and says(answer, each.reminder) for each in stall)
        assert evidence.times == sum(map(is_sent_back, stall))
        assert all(map(is_sent_back, shown))
        return
    call, quoted = asked.removeprefix("Calls such as "), answer.removeprefix("much like ")
    examples = [
        each for each in shown[0].calls if describes(call, each) and says(quoted, each.result)
    ]
    assert examples

    def is_alike(each):
        same_call = call != asked or each.arguments == examples[0].arguments
        if quoted == answer:
            return same_call and each.result == examples[0].result
        return same_call and each.meaning == examples[0].meaning

    assert evidence.times == sum(map(is_alike, calls_in(stall)))
    assert all(any(map(is_alike, turn.calls)) for turn in shown)


@examples(100)
@given(runs(), formats)
def test_all_that_a_verdict_says_of_a_run_is_true(turns, write):
    verdict = verdict_on(turns, write)
    check_summaries(verdict, turns)
    check_sizes_and_places(verdict, turns)
    check_no_turn_is_wasted_twice(verdict, turns)
    assert bool(verdict.evidence) == verdict.runaway
    for evidence in verdict.evidence:
        check_evidence(evidence, turns, verdict.onset.turn)


def check_sizes_and_places(verdict, turns):
    assert (verdict.turns, verdict.calls) == (len(turns), len(calls_in(turns)))
    if onset := verdict.onset:
        assert onset.message == 2 * onset.turn + 1
        assert onset.call == len(calls_in(turns[: onset.turn]))
        assert set(verdict.tools) <= {call.tool for call in calls_in(turns[onset.turn :])}


def check_no_turn_is_wasted_twice(verdict, turns):
    loops = [each for each in verdict.findings if each.rule in ("escaped-loop", verdict.rule)]
    spans = sorted((each.first, each.last) for each in loops)
    assert all(last < first for (_, last), (first, _) in pairwise(spans))
    earlier = re.findall(r"wasted (\d+) turn", " ".join(each.summary for each in loops))
    final = verdict.wasted.turns if verdict.runaway else 0
    assert final == (len(turns) - verdict.onset.turn - 1 if verdict.runaway else 0)
    assert sum(map(int, earlier)) + final < len(turns)


@examples(30)
@given(stories(RUNAWAYS, st.integers(12, 20)), noises)
def test_a_value_that_varies_is_quoted_only_as_an_example(story, noise):
    verdict = verdict_on(stamped(story.turns, noise))
    assert verdict.runaway
    assert not re.search(r"(?<!nearly the same answer) \d+ times", verdict.summary)
    assert all(re.search("→ much like|^Replies such as", each.text) for each in verdict.evidence)


@pytest.mark.parametrize("shape", RUNAWAYS)
def test_counts_stay_true_in_a_loop_too_long_to_remember(shape):
    turns = Story(shape, variant=1, lead_in=2, length=300).turns
    verdict = verdict_on(turns)
    assert verdict.onset.turn + verdict.wasted.turns == len(turns) - 1
    check_summaries(verdict, turns)
    for evidence in verdict.evidence:
        check_evidence(evidence, turns, verdict.onset.turn)
