"""How real harnesses and tools behave, where that could hide a loop or look like one."""

import json

import pytest
from runs import TOOLS, TOPICS, Run, tool

from agentloop.trace.blocks import Call, result_block, text_block
from agentloop.trace.toolbox import Toolbox

HITS = "1. Shipping times and carriers, in the help centre\n2. About us, and our long history"


def twelve(step, **options):
    return Run(**options).times(12, step).verdict()


def left_alone(verdict):
    return (verdict.runaway, verdict.guard) == (False, None)


def test_a_meter_beside_the_results_is_not_a_person():
    def step(run, n):
        meter = text_block(f"Context: {9000 + n * 417} tokens")
        run.use("search", {"query": "a"}).results(result_block("c", "[]"), meter)

    assert twelve(step).rule == "empty-result"


def test_a_complaint_that_quotes_each_reply_is_one_complaint():
    def step(run, n):
        reply = " ".join(topic + "s" * n for topic in TOPICS)
        run.say(reply).hear(f"Error in code parsing. You wrote: {reply}")

    assert twelve(step, tools=[]).rule == "unparsed-action"


def test_reading_everything_again_after_a_stall_does_not_change_its_cause():
    def read(run, n):
        run.search(f"About {TOPICS[n]}.", TOPICS[n])

    run = Run().times(14, read).times(6, lambda run, n: run.search("[]")).times(14, read)
    assert run.verdict().rule == "empty-result"


def test_an_old_hand_off_is_not_blamed_for_a_later_loop():
    run = Run([tool("transfer_to_billing")], warm_up=False).call("transfer_to_billing", {}, "Ok.")
    run.say("Hello.").hear("Refund order 5521.")
    assert (
        run.times(9, lambda run, n: run.say("Done.").hear("Keep going.")).verdict().rule
        == "stop-vetoed"
    )


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"src/{TOPICS[n]}.py:7:@rate_limit(per_user=3)",
        lambda n: f'{{"type": "maintenance", "site": "{TOPICS[n]}"}}',
        lambda n: "ERROR 503 " + " ".join(topic + "s" * n for topic in TOPICS).upper(),
    ],
)
def test_content_about_outages_is_no_outage(result):
    assert left_alone(twelve(lambda run, n: run.search(result(n), TOPICS[n])))


@pytest.mark.parametrize(
    ("name", "description", "field"),
    [
        ("complete_task", "Tick off a to-do.", "title"),
        ("run_statement", "Runs it, and returns when done.", "statement"),
    ],
)
def test_a_batch_is_not_a_finish_that_went_unheard(name, description, field):
    tools = [*TOOLS, tool(name, description=description)]
    assert left_alone(twelve(lambda run, n: run.call(name, {field: TOPICS[n]}, "Ok."), tools=tools))


@pytest.mark.parametrize("output", ["WeatherReport", "respond_to_user"])
def test_an_output_tool_is_a_way_to_stop(output):
    options = {"tools": [*TOOLS, tool(output)], "tool_choice": {"type": "any"}}
    assert left_alone(twelve(lambda run, n: run.search(TOPICS[n], TOPICS[n]), **options))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write", {"path": "w.py", "content": "time.sleep(60)"}),
        ("bash", {"command": "cat > w.py <<EOF\ntime.sleep(60)\nEOF"}),
        ("pause_subscription", {"customer": 4411}),
    ],
)
def test_a_call_that_only_mentions_waiting_does_not_wait(name, arguments):
    verdict = twelve(lambda run, n: run.call(name, arguments, "Saved."), tools=[])
    assert verdict.rule == "ignored-result"


def test_a_slow_call_has_less_patience_than_a_pending_job():
    assert Run(pace=130).times(25, lambda run, n: run.search("412 passed")).verdict().runaway


def test_polling_names_the_check_and_not_the_sleep_between():
    def step(run, n):
        run.call("status", {}, "queued").call("bash", {"command": "sleep 2"}, "")

    assert (
        Run().times(30, step).verdict().summary.startswith('Stuck on the result "queued". status()')
    )


@pytest.mark.parametrize(
    "command",
    [
        lambda n: f"# attempt {n}\ncat config.yml",
        lambda n: ["SELECT a FROM t WHERE id = 7", "select a\nfrom t where (id=7);"][n % 2],
    ],
)
def test_comments_and_spelling_are_cosmetic(command):
    assert (
        twelve(lambda run, n: run.call("bash", {"command": command(n)}, "8080")).rule
        == "reworded-call"
    )


def test_a_result_that_echoes_the_query_is_not_new_for_that():
    def step(run, n):
        query = f'"Acme" refund policy {TOPICS[n]}'
        run.search(json.dumps({"query": query, "results": HITS}), query)

    assert twelve(step).rule == "reworded-call"


def test_an_edit_and_its_undoing_are_two_calls():
    def step(run, n):
        old, new = [("int", "float"), ("float", "int")][n % 2]
        run.call("write", {"old": old, "new": new}, "Saved.")

    assert "2 calls went round" in twelve(step).summary


def test_a_summary_does_not_put_varied_calls_down_to_one():
    verdict = twelve(lambda run, n: run.search("503 Service Unavailable", TOPICS[n], error=True))
    assert "On the last 12 turns the model tried again" in verdict.summary


def test_a_schema_that_would_take_for_ever_is_not_checked():
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    for level in levels.values():
        level["$schema"] = "https://json-schema.org/draft/2020-12/schema"
    schema = {"$ref": "#/$defs/d0", "$defs": {**levels, "d60": {"type": "integer"}}}
    assert Toolbox([tool("t", schema)]).fault(Call("c", "t", {}, None)) is None


@pytest.mark.parametrize(
    ("refusal", "rule"),
    [
        (
            "Error invoking tool 'tag' with kwargs {'q': 1}:\n query: Field required",
            "schema-violation",
        ),
        ("Argument q is not in the tool's input schema", "schema-violation"),
        ("The following mandatory input parameters are not present: query", "schema-violation"),
        ("The arguments provided to the tool are invalid", "schema-violation"),
        ("Model tried to call unavailable tool 'tag'", "unknown-tool"),
    ],
)
def test_a_frameworks_refusal_is_believed_where_the_log_has_no_tools(refusal, rule):
    verdict = twelve(lambda run, _: run.call("tag", {"q": 1}, refusal, error=True), tools=None)
    assert (verdict.cause, verdict.rule) == ("malformed_arguments", rule)


def test_a_refused_call_of_which_only_the_complaint_is_kept_is_malformed():
    complaint = 'Missing required argument "command" in tool call bash'
    verdict = twelve(lambda run, _: run.reply(stop=None).hear(complaint, "loop"), requests=False)
    assert verdict.cause == "malformed_arguments"


@pytest.mark.parametrize(
    ("repeats", "reason", "onset"),
    [(4, "stuck", 2), (3, "loop detected", 2), (2, "stuck", None), (4, "SIGTERM", None)],
)
def test_a_harness_that_stops_a_loop_itself_is_believed_if_one_had_begun(repeats, reason, onset):
    verdict = (
        Run().times(repeats, lambda run, _: run.search("[]")).end("interrupted", reason).verdict()
    )
    assert (verdict.runaway, verdict.onset and verdict.onset.call) == (onset is not None, onset)
