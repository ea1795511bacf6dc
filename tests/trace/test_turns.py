from runs import Run

from agentloop.trace.blocks import call_block, make_message, result_block
from agentloop.trace.index import index_runs
from agentloop.trace.turns import TurnBuilder


def turns_of(run):
    return list(index_runs(iter(run.events))[0].turns())


def two_calls():
    return Run(warm_up=False).reply(call_block("a", "bash", {}), call_block("b", "status", {}))


def test_each_call_has_its_result_in_whatever_order_they_came():
    run = two_calls().results(result_block("b", "B")).results(result_block("a", "A")).hear("Go on.")
    first, second = turns_of(run.search("[]"))
    assert [(call.name, call.result.text, call.result_message) for call in first.calls] == [
        ("bash", "A", 3),
        ("status", "B", 2),
    ]
    assert (first.followup_text, first.last_message) == ("Go on.", 4)
    assert (second.number, second.calls_before) == (1, 2)


def test_a_turn_is_closed_by_the_next_request():
    (turn,) = turns_of(two_calls().fail(400).results(result_block("a", "Late.")))
    assert [call.result for call in turn.calls] == [None, None]


def test_stray_results_are_reported_and_one_under_an_unknown_id_still_answers():
    builder = TurnBuilder()
    builder.open(two_calls().events[-1], {})
    results = [result_block("a", "1"), result_block("a", "2"), result_block("x", "3")]
    assert builder.add(make_message("user", results)) == [("a", True), ("x", False)]
    assert [(call.result.id, call.result.text) for call in builder.close().calls] == [
        ("a", "1"),
        ("x", "3"),
    ]
