"""The `agentloop explain` command: list the diagnosis rules, or describe one."""

from typing import Annotated

import typer


def explain(
    rule: Annotated[str | None, typer.Argument(help="Leave it out to list the rules.")] = None,
) -> None:
    """Say what a rule looks for, and what fixes it.

    Example: agentloop explain empty-result
    """
    from agentloop.report.manual import rule_list, rule_page

    print(rule_page(rule) if rule else rule_list())
