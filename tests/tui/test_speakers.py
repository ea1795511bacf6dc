"""Where several agents share a run, the inspector says which one is speaking."""

import pytest
from inspecting import inspecting, piloted, saved
from runs import Run


def named(first="Triage", second="Billing"):
    run = Run(warm_up=False).search("Found.", agent=first)
    return run.say("Refunds take a month.", agent=second)


def prompted():
    run = Run(warm_up=False, system="You are Triage. Route the request.").search("Found.")
    return run.set_up(system="You are Billing. Handle refunds.").say("Refunds take a month.")


@pytest.mark.parametrize("run", [named(), prompted()], ids=["by name", "by system prompt"])
def test_the_walk_names_the_agent_of_each_reply(cli, run):
    printed = cli("inspect", "--plain", saved(run)).stdout
    assert "Message 1 · from Triage · turn 0" in printed
    assert "Message 3 · from Billing · turn 1" in printed


def test_a_lone_agent_is_not_named_by_its_prompt(cli):
    printed = cli("inspect", "--plain", saved(Run(system="You are Triage."))).stdout
    assert "Message 3 · from model · turn 1" in printed


def test_an_agents_name_cannot_steer_the_terminal(cli):
    printed = cli("inspect", "--plain", saved(named(second="\x1b[2J[/b]"))).stdout
    assert ("[2J[/b]" in printed, "\x1b" in printed) == (True, False)


@piloted
async def test_the_timeline_names_the_agent_of_each_reply():
    async with inspecting(saved(named())) as user:
        await user.sees("Triage    search", "Billing   Refunds take a month.")
