from msgspec.structs import replace
from runs import Run, about

from agentloop.report.problems import distinct_problems


def stuck(tool, result, repeats=8, **fields):
    run = Run().times(repeats, lambda run, _: run.call(tool, {"query": "x"}, result, **fields))
    return run.end("capped").verdict()


def test_one_problem_is_one_group_and_the_commonest_leads():
    sound = Run().search(about(0)).say("Done.").end("finished").verdict()
    short, long = stuck("search", "[]"), stuck("search", "[]", 12)
    other_tool, other_rule = stuck("status", "[]", 40), stuck("search", "Denied", error=True)
    first, second, third = distinct_problems([other_rule, short, sound, other_tool, long])
    assert first.verdicts == (long, short)
    assert (first.title_with_tools, first.runs) == (
        "Repeated identical calls: an empty result each time (search)",
        2,
    )
    assert (first.example, str(first.wasted)) == (long, "18 turns, 1,800 tokens, 18.0 s")
    assert (second.verdicts, third.verdicts) == ((other_tool,), (other_rule,))


def test_a_stray_call_of_one_run_is_no_part_of_the_problem():
    plain = stuck("search", "[]")
    (problem,) = distinct_problems([replace(plain, tools=("search", "bash")), plain])
    assert problem.tools == ("search",)


def test_waste_that_a_log_does_not_hold_is_not_taken_for_none():
    known = stuck("search", "[]")
    priced = replace(known, wasted=replace(known.wasted, usd=0.5, tokens=None, seconds=None))
    (problem,) = distinct_problems([known, priced])
    assert str(problem.wasted) == "14 turns, at least 700 tokens, at least 7.0 s, at least $0.50"


def test_the_costliest_the_commonest_and_the_longest_come_before_the_rest():
    def problem(name, runs, turns, usd=None):
        verdict = stuck("search", "[]")
        wasted = replace(verdict.wasted, turns=turns, usd=usd)
        return [replace(verdict, signature=name, wasted=wasted)] * runs

    verdicts = [*problem("middling", 5, 10), *problem("small", 1, 5), *problem("common", 9, 0)]
    verdicts += [*problem("long", 1, 900), *problem("costly", 1, 20, usd=12.0)]
    order = [each.signature for each in distinct_problems(verdicts)]
    assert order == ["costly", "common", "long", "middling", "small"]
