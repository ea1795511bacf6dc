"""Rebuilds and formats a row's request as it was sent to the API."""

import json

from agentloop.apis.registry import APIS, DEFAULT_API
from agentloop.errors import AgentloopError
from agentloop.trace.text import one_line
from agentloop.tui.model.entry import Entry
from agentloop.tui.pages.context import RequestView
from agentloop.tui.pages.lines import MUTED, WARNING, Page, line, paragraphs


def sent_page(entry: Entry) -> Page:
    try:
        heading, body = sent_request(entry)
    except AgentloopError as error:
        yield line((str(error), MUTED))
        return
    yield line((heading, MUTED))
    if not entry.run.index.start.has_exact_requests:
        yield line(("Rebuilt from what the log holds, which is not the request itself.", WARNING))
    yield from paragraphs(body, margin="")


def sent_request(entry: Entry) -> tuple[str, str]:
    """Return a heading with the request's turn and URL, and its body. Raises if it cannot."""
    view = RequestView(entry)
    if (request := view.now.request) is None:
        raise AgentloopError(
            "The log holds no request. Context shows what the model will have seen."
        )
    name = request.api or entry.run.index.start.api or DEFAULT_API.name
    if (api := next((api for api in APIS if api.name == name), None)) is None:
        raise AgentloopError(f"This agentloop does not know the API {one_line(name)}.")
    sent = view.now.sent()
    if any(each.tool_choice for each in view.now.interventions):
        sent = api.with_choice(sent, sent["tool_choice"])
    target, body = api.encode_request(api.path, sent)
    which = f"The {'next request, at' if view.is_later else 'request at'} turn {view.turn}"
    heading = f"{which}, to {name}: POST …{one_line(target, 200)}"
    return heading, json.dumps(body, ensure_ascii=False, indent=2)
